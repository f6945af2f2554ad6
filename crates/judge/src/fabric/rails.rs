//! Which rail each port of each host is on.
//!
//! One host's ports define the rails. Every other host probes one that is mapped already, and what does
//! not connect is placed by its name.

use std::collections::{BTreeSet, HashMap, HashSet};

use model::hardware::{Card, UnusablePort};
use model::report::{DeviceFacts, Finding, FindingCode, Place};

/// The most hosts that probe one at a time.
const FAN_OUT: usize = 16;

pub struct HostPorts {
    pub rank: u32,
    pub host: Place,
    /// Those that it takes for rails.
    pub rails: Vec<DeviceFacts>,
    /// Its other active ports. One of them may be a rail that has trained down.
    pub others: Vec<DeviceFacts>,
    pub unusable: Vec<UnusablePort>,
}

#[derive(Clone, Debug)]
pub struct FabricPort {
    pub rank: u32,
    pub host: Place,
    pub rail: usize,
    /// Empty for a card that is missing, if another card of its host has taken the name that it has elsewhere.
    pub name: String,
    pub card: Card,
    /// Given for a port that is active.
    pub facts: Option<DeviceFacts>,
    /// Why it cannot run.
    pub fault: Option<Finding>,
}

impl FabricPort {
    pub fn place(&self) -> Place {
        self.host.port(Some(self.name.clone()).filter(|name| !name.is_empty()), &self.card)
    }
}

pub struct RailMap {
    pub hosts: Vec<HostPorts>,
    /// The host whose ports define the rails.
    reference: usize,
    /// Its names for them.
    usual: Vec<String>,
    are_listed: bool,
    /// For each host that is mapped, the name of its port on each rail.
    names: Vec<Option<Vec<Option<String>>>>,
}

fn names_of(ports: &[DeviceFacts]) -> Vec<String> {
    ports.iter().map(DeviceFacts::port_name).collect()
}

/// Why a host has no active port on a rail.
fn absence(unusable: Option<&UnusablePort>, elsewhere: Option<&DeviceFacts>) -> Finding {
    let name = elsewhere.map_or("a port".into(), DeviceFacts::port_name);
    let address = elsewhere.and_then(|port| port.card.pci_address.as_ref()).map(|address| format!(" at {address}"));
    let expected = name + &address.unwrap_or_default();
    match unusable {
        Some(port) => Finding::fail(FindingCode::Unreachable, format!("the port is {}", port.state))
            .with_figures(&port.state, "active")
            .with_remedy("check its cable and its switch port, and on InfiniBand the subnet manager"),
        None => Finding::fail(
            FindingCode::Unreachable,
            format!("the host has no port on the rail where others have {expected}"),
        )
        .with_figures("no port", expected)
        .with_remedy("look for the card in lspci and dmesg"),
    }
}

/// The host may only number its cards differently, so this drains nobody.
fn other_kind(port: &DeviceFacts) -> Finding {
    let seen =
        format!("{}, which --rails names, is on another kind of network here than on other hosts", port.port_name());
    Finding::fail(FindingCode::NotMeasured, seen)
        .with_figures("another kind of port", "a rail")
        .with_remedy("leave out --rails, or give this host's rank its own names")
}

impl RailMap {
    /// There is at least one host. The reference has the longest list of rails that a quarter of them have.
    /// With `are_listed`, the hosts have only the ports that `--rails` names.
    pub fn new(hosts: Vec<HostPorts>, are_listed: bool) -> Self {
        // A host that has lost its rails may have taken its storage ports for them.
        let shape = |host: &HostPorts| (host.rails.len(), host.rails.first().map(|port| port.link_layer));
        let mut counts = HashMap::<_, usize>::new();
        for host in &hosts {
            *counts.entry(shape(host)).or_default() += 1;
        }
        let weight = |at: &usize| {
            let (length, count) = (hosts[*at].rails.len(), counts[&shape(&hosts[*at])]);
            let is_common = 4 * count >= hosts.len() && (count > 1 || hosts.len() == 2);
            (if is_common { length } else { 0 }, count, length, hosts[*at].others.len())
        };
        let reference = (0..hosts.len()).rev().max_by_key(weight).unwrap_or(0);
        let mut usual = names_of(&hosts[reference].rails);
        // A port that is down may have no cable. It is a rail if it is listed, is one elsewhere, or has a link.
        let anywhere: HashSet<_> = hosts.iter().flat_map(|host| names_of(&host.rails)).collect();
        let slowest = hosts[reference].rails.iter().filter_map(|port| port.link_gbits).reduce(f64::min).unwrap_or(0.0);
        let is_rail = |port: &&UnusablePort| {
            are_listed || anywhere.contains(&port.name) || port.has_link_of((slowest * 500.0) as u64)
        };
        usual.extend(hosts[reference].unusable.iter().filter(is_rail).map(|port| port.name.clone()));
        let mut map = Self { names: vec![None; hosts.len()], hosts, reference, usual, are_listed };
        map.names[reference] = Some(map.usual.iter().cloned().map(Some).collect());
        if map.hosts.iter().all(|host| host.rails.len() == 1) {
            for host in (0..map.hosts.len()).filter(|host| *host != reference) {
                map.record([host, reference], &[]);
            }
        }
        map
    }

    /// Each is a host to be mapped, and the one that it is to probe. Empty once all are mapped.
    pub fn next_wave(&self) -> Vec<[usize; 2]> {
        let (mapped, unmapped): (Vec<_>, Vec<_>) = (0..self.hosts.len()).partition(|host| self.names[*host].is_some());
        let servers = mapped.iter().cycle().take(mapped.len() * FAN_OUT);
        unmapped.into_iter().zip(servers).map(|(host, server)| [host, *server]).collect()
    }

    /// `connected` has the names of the host's ports and of the server's that they reached.
    pub fn record(&mut self, [at, server]: [usize; 2], connected: &[[String; 2]]) {
        let host = &self.hosts[at];
        let usual = &self.usual;
        let of_reference = &self.hosts[self.reference].rails;
        let could_be_a_rail = |port: &&DeviceFacts| of_reference.iter().any(|rail| rail.link_layer == port.link_layer);
        let [mut free, mut spare] = [&host.rails, &host.others]
            .map(|ports| Vec::from_iter(ports.iter().filter(could_be_a_rail).map(DeviceFacts::port_name)));
        spare.extend(host.unusable.iter().map(|port| port.name.clone()));
        let take = |from: &mut Vec<String>, name: &String| Some(from.remove(from.iter().position(|own| own == name)?));
        let mut reached = |theirs: &Option<String>| {
            let [own, _] = connected.iter().find(|[_, far]| Some(far) == theirs.as_ref())?;
            take(&mut free, own).or_else(|| take(&mut spare, own))
        };
        let mut names: Vec<_> = self.names[server].iter().flatten().take(usual.len()).map(&mut reached).collect();
        // Names shift when a card is missing, so addresses come first.
        for (name, theirs) in names.iter_mut().zip(&self.hosts[self.reference].rails).filter(|(name, _)| name.is_none())
        {
            let is_same =
                |own: &&DeviceFacts| own.card.pci_address == theirs.card.pci_address && own.port == theirs.port;
            let own = host.rails.iter().chain(&host.others).filter(|own| own.card.pci_address.is_some()).find(is_same);
            *name = own
                .map(DeviceFacts::port_name)
                .and_then(|own| take(&mut free, &own).or_else(|| take(&mut spare, &own)));
        }
        for (name, usual) in names.iter_mut().zip(usual).filter(|(name, _)| name.is_none()) {
            *name = take(&mut free, usual).or_else(|| take(&mut spare, usual));
        }
        free.reverse();
        for name in names.iter_mut().filter(|name| name.is_none()) {
            *name = free.pop();
        }
        names.extend(free.into_iter().rev().map(Some));
        self.names[at] = Some(names);
    }

    pub fn ports(&self) -> Vec<FabricPort> {
        let usual = &self.usual;
        let mut ports = Vec::new();
        for (host, names) in self.hosts.iter().zip(&self.names) {
            for (rail, name) in names.iter().flatten().enumerate() {
                let facts = host.rails.iter().chain(&host.others).find(|port| Some(&port.port_name()) == name.as_ref());
                let unusable = host.unusable.iter().find(|port| Some(&port.name) == name.as_ref());
                let elsewhere = self.hosts[self.reference].rails.get(rail);
                let namesake =
                    host.rails.iter().find(|port| self.are_listed && usual.get(rail) == Some(&port.port_name()));
                let fault = facts.is_none().then(|| namesake.map_or_else(|| absence(unusable, elsewhere), other_kind));
                let mut card = facts.map(|facts| facts.card.clone()).unwrap_or_default();
                let present = || host.rails.iter().chain(&host.others);
                if name.is_none() {
                    let is_free =
                        |address: &String| present().all(|port| port.card.pci_address.as_ref() != Some(address));
                    card.pci_address = elsewhere.and_then(|port| port.card.pci_address.clone()).filter(is_free);
                }
                let is_taken = |name: &String| {
                    names.iter().flatten().flatten().any(|own| own == name)
                        || present().any(|port| port.port_name() == *name)
                };
                let name = name.clone().or_else(|| Some(usual[rail].clone()).filter(|name| !is_taken(name)));
                ports.push(FabricPort {
                    rank: host.rank,
                    host: host.host.clone(),
                    rail,
                    name: name.unwrap_or_default(),
                    card,
                    facts: facts.cloned(),
                    fault,
                });
            }
        }
        ports
    }

    /// What a person should know of the rails.
    pub fn notes(&self) -> Vec<String> {
        let usual = &self.usual;
        let ports = self.ports();
        let is_crossed = |port: &&FabricPort| {
            usual.contains(&port.name) && usual.get(port.rail).is_some_and(|name| *name != port.name)
        };
        let crossed = ports.iter().find(is_crossed).map(|port| {
            format!(
                "Ports on another rail than their names suggest, where they were tested: {}. The first is {}, on the rail of {}'s {}.",
                ports.iter().filter(is_crossed).count(),
                port.place(),
                self.hosts[self.reference].host,
                usual[port.rail]
            )
        });
        let mut left_out = BTreeSet::new();
        for (host, names) in self.hosts.iter().zip(&self.names) {
            let is_rail = |name: &String| names.iter().flatten().flatten().any(|rail| rail == name);
            left_out
                .extend(names_of(&host.others).into_iter().chain(names_of(&host.rails)).filter(|name| !is_rail(name)));
            for port in host.unusable.iter().filter(|port| !is_rail(&port.name)) {
                left_out.insert(format!("{} ({})", port.name, port.state));
            }
        }
        let left_out = (!left_out.is_empty()).then(|| {
            let names = model::units::join(left_out.iter().take(16), ", ");
            format!("These ports were not taken for rails, and were not tested: {names}. To test them, list every rail in --rails.")
        });
        crossed.into_iter().chain(left_out).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each host is a word, with a letter for each port's network. A capital is a port that is down, and - none at all.
    fn mapped(hosts: &[&str]) -> (Vec<String>, usize) {
        let host = |(rank, networks): (u32, &&str)| {
            let named = |is: fn(&char) -> bool| {
                networks.chars().enumerate().filter(move |(_, c)| is(c)).map(|(at, _)| format!("p{at}"))
            };
            HostPorts {
                rank,
                host: Place::default(),
                rails: named(char::is_ascii_lowercase)
                    .map(|name| DeviceFacts { name: Some(name), ..Default::default() })
                    .collect(),
                others: Vec::new(),
                unusable: named(char::is_ascii_uppercase).map(UnusablePort::not_answering).collect(),
            }
        };
        let mut map = RailMap::new((0..).zip(hosts).map(host).collect(), false);
        let mut waves = 0;
        while let wave @ [_, ..] = &map.next_wave()[..] {
            waves += 1;
            for [host, server] in wave {
                let reach = |(at, network): (usize, char)| {
                    if !network.is_lowercase() {
                        return None;
                    }
                    Some([at, hosts[*server].find(network)?].map(|at| format!("p{at}")))
                };
                map.record([*host, *server], &Vec::from_iter(hosts[*host].chars().enumerate().filter_map(reach)));
            }
        }
        let word = |port: &FabricPort| {
            port.name.get(1..).unwrap_or("?").to_owned() + if port.fault.is_some() { "!" } else { "" }
        };
        (map.ports().chunk_by(|a, b| a.rank == b.rank).map(|ports| ports.iter().map(word).collect()).collect(), waves)
    }

    #[test]
    fn ports_are_placed_by_what_they_reach_and_else_by_name() {
        assert_eq!(
            mapped(&["aBc", "abc", "cab", "ab-", "xbc", "cBa"]).0,
            ["01!2", "012", "120", "012!", "012", "21!0"]
        );
        assert_eq!(mapped(&["xbc", "abc", "acb"]).0, ["012", "012", "021"]);
    }

    #[test]
    fn a_rail_that_is_down_on_most_hosts_is_still_one_and_a_lone_card_is_not() {
        assert_eq!(mapped(&["aB", "aB", "aB", "aB", "ab"]).0, ["01!", "01!", "01!", "01!", "01"]);
        assert_eq!(mapped(&["aB", "aB"]).0, ["0", "0"]);
        assert_eq!(mapped(&["abc", "ab", "ab", "ab"]).0, ["012", "01", "01", "01"]);
    }

    #[test]
    fn the_largest_mesh_takes_three_waves() {
        assert_eq!(mapped(&vec!["ab"; 4096]).1, 3);
    }
}
