//! Settings that belong to one end and never go to its peer. Only perftest's flags give them.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use device::QpPath;

#[derive(Clone, Default)]
pub struct OwnSettings {
    /// In place of the peer's LID.
    pub dlid: Option<u16>,
    /// The queue pairs take these in turn.
    pub flow_labels: Vec<u32>,
    /// With multicast, the group that this end names, in place of a random one.
    pub group: Option<IpAddr>,
    pub completion_vector: u32,
    /// Messages come from and go to the card's null region, where it has one.
    pub null_mr: bool,
    /// The buffers are parts of this file, from this offset.
    pub mapped_file: Option<(PathBuf, u64)>,
    /// Repeated over each message. Never empty.
    pub payload: Option<Arc<[u8]>>,
}

impl OwnSettings {
    /// For a queue pair that is connected by its numbers.
    pub fn path_of(&self, qp: usize, shared: &QpPath) -> QpPath {
        let mut path = shared.clone();
        path.peer.port.lid = self.dlid.unwrap_or(path.peer.port.lid);
        if !self.flow_labels.is_empty() {
            path.settings.flow_label = self.flow_labels[qp % self.flow_labels.len()];
        }
        path
    }
}
