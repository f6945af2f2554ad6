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
        if self.transport == Transport::Dc && !self.is_open {
            self.is_open = true;
            for target in &self.qps {
                target.open_dc_target(local, path)?;
            }
        }
        Ok(())
    }

    /// An XRC target answers one sender, and a DC target any.
    pub fn connect(&self, qp: usize, local: &Endpoint, path: &QpPath, sender: &QpAddress) -> Result<()> {
        if self.transport == Transport::Xrc
            && let Some(target) = self.of(qp)
        {
            target.make_ready_to_receive(local, self.transport, path, sender, None)?;
        }
        Ok(())
    }
}
