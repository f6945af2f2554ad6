//! Connecting queue pairs to the peer's: by numbers sent over the control connection, or through rdma_cm.

use std::net::IpAddr;
use std::ops::Range;
use std::time::Duration;

use device::{CmListening, Connector, Deadline, QpPath};
use model::error::{Result, failed, unsupported};
use model::hardware::Endpoint;
use model::plan::Role;

use super::OwnSettings;
use crate::control::Control;
use crate::control::messages::QpOffer;

/// One end's queue pairs, on their way to RTS. The two ends exchange their offers, and then both connect.
pub struct QpLink<'a> {
    pub control: &'a Control,
    pub role: Role,
    pub local: &'a Endpoint,
    pub path: QpPath,
    pub own: &'a OwnSettings,
    pub uses_cm: bool,
    pub connector: &'a mut dyn Connector,
    pub qps: Range<usize>,
}

impl QpLink<'_> {
    /// rdma_cm binds to the port's own address, which need not be the one that the host was reached at.
    fn cm_source(&self) -> Result<Option<IpAddr>> {
        let source = || {
            self.local.address_towards(&self.path.peer, self.control.local_ip).ok_or_else(|| {
                unsupported!("rdma_cm needs an IP address on {}; give its interface one", self.local.port.name())
            })
        };
        self.uses_cm.then(source).transpose()
    }

    pub fn offer(&mut self) -> Result<QpOffer> {
        let listen_at = self.cm_source()?.filter(|_| self.role == Role::Server);
        let cm_address = listen_at
            .map(|address| self.connector.cm_listen(CmListening::WithSecret(address), &self.path))
            .transpose()?;
        self.connector.open_targets(&self.own.path_of(0, &self.path))?;
        Ok(QpOffer { addresses: self.qps.clone().map(|qp| self.connector.address(qp)).collect(), cm_address })
    }

    /// Returns the path as it took effect. `timeout` is for each queue pair.
    pub fn connect(self, theirs: &QpOffer, timeout: Duration) -> Result<QpPath> {
        let source = self.cm_source()?;
        let Self { control, role, mut path, own, uses_cm, connector, qps, .. } = self;
        if theirs.addresses.len() != qps.len() || theirs.cm_address.is_some() != (uses_cm && role == Role::Client) {
            return Err(failed!("the peer offers other queue pairs than were agreed"));
        }
        let check = || control.cancellation().check();
        for (qp, address) in qps.zip(&theirs.addresses) {
            let deadline = Deadline::after(timeout, &check);
            match (source, &theirs.cm_address) {
                (Some(source), Some(listener)) => {
                    path = connector.cm_connect(qp, source, listener, &path, &deadline)?
                }
                (Some(_), None) => path = connector.cm_accept(qp, &path, &deadline)?,
                (None, _) => connector.connect(qp, &own.path_of(qp, &path), address)?,
            }
        }
        Ok(path)
    }
}
