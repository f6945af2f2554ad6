//! The ways to post work requests, and which of them a device has.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Opcode, Transport};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Api {
    /// `ibv_post_send`.
    Post,
    /// `ibv_wr_*`.
    Wr,
    /// WQEs and CQEs, written and read directly.
    Mlx5,
}

impl Api {
    pub const ALL: [Self; 3] = [Self::Post, Self::Wr, Self::Mlx5];
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a provider has beyond `ibv_post_send` and `ibv_poll_cq`. Only an open device can tell.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProviderFeatures {
    /// Those that a queue pair could be made for. `None` where that is not known.
    pub transports: Option<Vec<Transport>>,
    /// The verbs that `ibv_wr_*` can post on each transport.
    pub wr_verbs: Vec<(Transport, Vec<Opcode>)>,
    /// Whether `ibv_wr_*` can be given a request with several SGEs.
    pub wr_sge_lists: bool,
    /// Whether it can be given several requests for one doorbell.
    pub wr_lists: bool,
    /// Whether it can be given inline data.
    pub wr_inline: bool,
    /// Whether it is known to be right on this provider, and so is the default.
    pub wr_is_proven: bool,
    /// Thread domains and single-threaded CQs, which take no locks.
    pub thread_domains: bool,
    pub mlx5dv: bool,
    /// Completions can carry the time on a clock that the CPU can read.
    pub timestamps: bool,
    /// The driver can neither change a connected queue pair's access, nor use the queue pair again after a reset.
    pub rigid_qps: bool,
}

/// What a case will post.
pub struct PostingNeeds {
    pub transport: Transport,
    pub ops: Vec<Opcode>,
    pub sge_lists: bool,
    pub lists: bool,
    pub inline: bool,
}

impl ProviderFeatures {
    pub fn can_post(&self, api: Api, needs: &PostingNeeds) -> bool {
        let has_all =
            |(on, verbs): &(_, Vec<_>)| *on == needs.transport && needs.ops.iter().all(|op| verbs.contains(op));
        let has_shapes = (self.wr_sge_lists || !needs.sge_lists)
            && (self.wr_lists || !needs.lists)
            && (self.wr_inline || !needs.inline);
        match api {
            Api::Post => match needs.transport {
                Transport::Dc => false,
                Transport::Srd => needs.ops.iter().all(|op| op.is_send()),
                _ => true,
            },
            Api::Wr => self.wr_verbs.iter().any(has_all) && has_shapes,
            Api::Mlx5 => self.mlx5dv && Transport::CLASSIC.contains(&needs.transport),
        }
    }

    pub fn transports(&self) -> &[Transport] {
        self.transports.as_deref().unwrap_or(&Transport::CLASSIC)
    }

    /// On SRD, reads and writes depend on the card and on its provider.
    pub fn verbs_of(&self, transport: Transport) -> Vec<Opcode> {
        let can_post = |op: &Opcode| {
            let needs = PostingNeeds { transport, ops: vec![*op], sge_lists: false, lists: false, inline: false };
            Api::ALL.into_iter().any(|api| self.can_post(api, &needs))
        };
        transport.verbs().into_iter().filter(can_post).collect()
    }

    /// Those that can post anything at all.
    pub fn apis(&self) -> impl Iterator<Item = Api> + use<> {
        let has_each = [true, !self.wr_verbs.is_empty(), self.mlx5dv];
        Api::ALL.into_iter().zip(has_each).filter_map(|(api, has)| has.then_some(api))
    }
}
