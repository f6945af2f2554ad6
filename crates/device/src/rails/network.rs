//! Which of the networks that join two hosts `--rails all` means.

use model::hardware::{Endpoint, LinkLayer, Port, UnusablePort};

/// The link layer and the rate of the rails.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct RailNetwork {
    pub link_layer: LinkLayer,
    /// Not known of a port that cannot be used.
    name: Option<&'static str>,
    mbits: u64,
}

/// One endpoint for each port.
fn ports(ends: &[Endpoint]) -> impl Iterator<Item = &Endpoint> {
    let is_first = |(at, end): &(usize, &Endpoint)| !ends[..*at].iter().any(|other| other.port.is_same(&end.port));
    ends.iter().enumerate().filter(is_first).map(|(_, end)| end)
}

impl RailNetwork {
    /// The one that could carry most. Ports that are down count, so that a dead fabric is not
    /// replaced by the management network. Each pair is the client's and the server's.
    pub fn between(ends: [&[Endpoint]; 2], unusable: &[Vec<UnusablePort>; 2]) -> Option<Self> {
        let of_active = ends.into_iter().flatten().map(|end| Self {
            link_layer: end.port.link_layer,
            name: Some(end.port.network()),
            mbits: end.mbits(),
        });
        let of_unusable =
            |port: &UnusablePort| Some(Self { link_layer: port.link_layer?, name: None, mbits: port.mbits? });
        let capacity = |network: &Self| {
            let count = |side: usize| {
                let is_as_fast = |end: &&Endpoint| network.has(&end.port) && end.mbits() >= network.mbits;
                let may_be = |port: &&UnusablePort| {
                    network.may_have(port) && port.mbits.is_none_or(|mbits| mbits >= network.mbits)
                };
                ports(ends[side]).filter(is_as_fast).count() + unusable[side].iter().filter(may_be).count()
            };
            (count(0).min(count(1)) as u64).saturating_mul(network.mbits.max(1))
        };
        let networks = of_active.chain(unusable.iter().flatten().filter_map(of_unusable));
        networks.rev().max_by_key(|network| (capacity(network), network.mbits))
    }

    fn has(&self, port: &Port) -> bool {
        port.link_layer == self.link_layer && self.name.map_or(!port.attachment.iwarp, |name| name == port.network())
    }

    pub fn may_have(&self, port: &UnusablePort) -> bool {
        port.link_layer.is_none_or(|layer| layer == self.link_layer)
    }

    /// A link that has trained at half its rate is still a rail.
    pub fn is_fast(&self, mbits: u64) -> bool {
        mbits.saturating_mul(2) >= self.mbits
    }

    /// A slower port that carries the control connection is the management network's.
    pub fn may_be_rail(&self, end: &Endpoint) -> bool {
        self.has(&end.port) && !(end.on_route && end.mbits() < self.mbits)
    }

    pub fn is_rail(&self, end: &Endpoint) -> bool {
        self.may_be_rail(end) && self.is_fast(end.mbits())
    }
}
