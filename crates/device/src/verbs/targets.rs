//! The queue pairs that XRC and DC requests are sent to. They have no queues of their own.

use model::error::Result;
use model::hardware::{Endpoint, Transport};

use super::qp::QueuePair;
use crate::{QpAddress, QpPath, TargetAddress};

pub struct Targets {
    transport: Transport,
    /// On XRC, one for each of the peer's queue pairs. On DC, one for all.
    pub qps: Vec<QueuePair>,
    srqn: u32,
    is_open: bool,
}

impl Targets {
    pub fn new(transport: Transport, qps: Vec<QueuePair>, srqn: u32) -> Self {
        Self { transport, qps, srqn, is_open: false }
    }

    pub fn of(&self, qp: usize) -> Option<&QueuePair> {
        self.qps.get(if self.transport == Transport::Dc { 0 } else { qp })
    }

    pub fn address(&self, qp: usize) -> Option<TargetAddress> {
        self.of(qp).map(|target| TargetAddress { qpn: target.address().qpn, srqn: self.srqn })
    }

    pub fn open(&mut self, local: &Endpoint, path: &QpPath) -> Result<()> {
        let is_due = self.transport == Transport::Dc && !std::mem::replace(&mut self.is_open, true);
        self.qps.iter().filter(|_| is_due).try_for_each(|target| target.open_dc_target(local, path))
    }

    /// An XRC target answers one sender, and a DC target any.
    pub fn connect(&self, qp: usize, local: &Endpoint, path: &QpPath, sender: &QpAddress) -> Result<()> {
        match self.of(qp).filter(|_| self.transport == Transport::Xrc) {
            Some(target) => target.make_ready_to_receive(local, self.transport, path, sender, None).map(drop),
            None => Ok(()),
        }
    }
}
