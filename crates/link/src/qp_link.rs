//! Connecting queue pairs to a far end's: by numbers that the two exchange, through rdma_cm, or to a multicast group.

use std::net::IpAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use device::{CmAddress, CmListening, Connector, Deadline, Groups, QpAddress, QpPath};
use engine::Cancellation;
use model::error::{Result, failed, unsupported};
use model::hardware::{Endpoint, PathInEffect};
use model::plan::{Params, Role};
use model::report::{Outcome, Phase, WarningKind};
use serde::{Deserialize, Serialize};

use crate::OwnSettings;

/// The switches learn of a new member a moment after it has joined. What was sent before then would count as lost.
pub const JOIN_DELAY: Duration = Duration::from_millis(100);

/// One thread's queue pairs.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct QpOffer {
    addresses: Vec<QpAddress>,
    /// From a server that connects through rdma_cm.
    cm_address: Option<CmAddress>,
    /// With multicast, the group that each sends to.
    groups: Vec<IpAddr>,
}

crate::messages!(QpOffer);

/// One end's queue pairs, on their way to RTS. The two ends exchange their offers, and then both connect.
pub struct QpLink<'a> {
    pub role: Role,
    pub local: &'a Endpoint,
    /// That of the control connection.
    pub local_ip: Option<IpAddr>,
    pub path: QpPath,
    pub own: &'a OwnSettings,
    pub uses_cm: bool,
    /// Given where each queue pair has a flow label of its own: that of number 0.
    pub first_label: Option<u32>,
    /// The queue pairs take these in turn, in place of any other label.
    pub sound_labels: &'a [u32],
    pub qps: Range<usize>,
    pub cancellation: &'a Cancellation,
    /// For each queue pair.
    pub timeout: Duration,
}

impl QpLink<'_> {
    pub fn for_one_qp(&self) -> Self {
        Self { qps: 0..1, path: self.path.clone(), ..*self }
    }

    /// rdma_cm binds to the port's own address, which need not be the one that the host was reached at.
    fn cm_source(&self) -> Result<Option<IpAddr>> {
        if !self.uses_cm {
            return Ok(None);
        }
        let source = self.local.address_towards(&self.path.peer, self.local_ip);
        let name = self.local.port.name();
        source.map(Some).ok_or_else(|| unsupported!("rdma_cm needs an IP address on {name}; give its interface one"))
    }

    pub fn offer(&self, connector: &mut dyn Connector) -> Result<QpOffer> {
        let mut offer = QpOffer::default();
        if let (Some(address), Role::Server) = (self.cm_source()?, self.role) {
            offer.cm_address = Some(connector.cm_listen(CmListening::WithSecret(address), &self.path)?);
        }
        connector.open_targets(&self.own.path_of(0, &self.path))?;
        offer.addresses = self.qps.clone().map(|qp| connector.address(qp)).collect();
        Ok(offer)
    }

    pub fn connect(&self, connector: &mut dyn Connector, theirs: &QpOffer) -> Result<Connection> {
        self.connect_each(connector, theirs, |_| ())
    }

    /// `on_each` is told how long each queue pair took.
    pub fn connect_each(
        &self,
        connector: &mut dyn Connector,
        theirs: &QpOffer,
        mut on_each: impl FnMut(Duration),
    ) -> Result<Connection> {
        let source = self.cm_source()?;
        let expects_listener = self.uses_cm && self.role == Role::Client;
        if theirs.addresses.len() != self.qps.len() || theirs.cm_address.is_some() != expects_listener {
            return Err(failed!("the peer offers other queue pairs than were agreed"));
        }
        let check = || self.cancellation.check();
        let mut path = self.path.clone();
        for (qp, address) in self.qps.clone().zip(&theirs.addresses) {
            let (deadline, started) = (Deadline::after(self.timeout, &check), Instant::now());
            if !self.sound_labels.is_empty() && !self.uses_cm {
                path.settings.flow_label = self.sound_labels[qp % self.sound_labels.len()];
            } else if let Some(first) = self.first_label {
                path.settings.flow_label = spread_label(first, qp);
            }
            match (source, &theirs.cm_address) {
                (Some(source), Some(listener)) => {
                    path = connector.cm_connect(qp, source, listener, &path, &deadline)?
                }
                (Some(_), None) => path = connector.cm_accept(qp, &path, &deadline)?,
                (None, _) => connector.connect(qp, &self.own.path_of(qp, &path), address)?,
            }
            on_each(started.elapsed());
        }
        Ok(Connection::along(&path))
    }

    /// In place of [`Self::offer`], for a multicast's sender.
    pub fn name_groups(&self) -> QpOffer {
        let cm_source = self.cm_source().ok().flatten();
        let mut groups = Vec::new();
        if self.role == Role::Client {
            groups.extend(self.own.group);
        }
        while groups.len() < self.qps.len() {
            let group = device::new_group(self.local, cm_source);
            if !groups.contains(&group) {
                groups.push(group);
            }
        }
        QpOffer { groups, ..QpOffer::default() }
    }

    /// In place of [`Self::connect`], for multicast. Wait for [`JOIN_DELAY`] once all have joined.
    pub fn join(
        &self,
        connector: &mut dyn Connector,
        ours: &QpOffer,
        theirs: &QpOffer,
        receives: bool,
    ) -> Result<Connection> {
        let expected = if receives { self.qps.len() } else { 0 };
        if theirs.groups.len() != expected || !theirs.groups.iter().all(IpAddr::is_multicast) {
            return Err(failed!("the peer offers other multicast groups than were agreed"));
        }
        let cm_source = self.cm_source().ok().flatten();
        let check = || self.cancellation.check();
        for qp in self.qps.clone() {
            let groups = Groups {
                sent_to: ours.groups.get(qp).copied(),
                received_from: theirs.groups.get(qp).copied(),
                cm_source,
            };
            let deadline = Deadline::after(self.timeout, &check);
            connector.connect_multicast(qp, &self.own.path_of(qp, &self.path), groups, &deadline)?;
        }
        Ok(Connection::along(&self.path))
    }
}

/// No label is 0, which would leave the choice to the driver.
pub(crate) fn spread_label(first: u32, qp: usize) -> u32 {
    ((first as usize - 1 + qp) % ((1 << 20) - 1) + 1) as u32
}

/// The path that a case asks for between two ports.
pub fn path_between(local: &Endpoint, far: &Endpoint, params: &Params) -> QpPath {
    let most_reads = local.port.limits.max_outstanding_reads.min(far.port.limits.max_outstanding_reads);
    QpPath {
        peer: far.clone(),
        mtu: params.traffic.mtu_bytes.unwrap_or(local.port.mtu_bytes),
        outstanding_reads: params.queues.outstanding_reads.unwrap_or(most_reads).min(255) as u8,
        promised_reads: 0,
        settings: params.path.attr(),
        in_effect: None,
    }
}

/// A connection between queue pairs, as it took effect.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Connection {
    mtu: u32,
    outstanding_reads: u8,
    in_effect: Option<PathInEffect>,
    /// How long it took to make, where that is one of the case's figures.
    pub elapsed_ns: Option<u64>,
}

impl Connection {
    pub fn along(path: &QpPath) -> Self {
        Self { mtu: path.mtu, outstanding_reads: path.outstanding_reads, in_effect: path.in_effect, elapsed_ns: None }
    }

    /// rdma_cm may have agreed on less than the case asked for.
    pub fn describe(&self, outcome: &mut Outcome) {
        outcome.details.phases.extend(self.elapsed_ns.map(|nanos| Phase::lasting("connect", nanos)));
        let Params { traffic, queues, path, .. } = &mut outcome.params;
        let mut changes = Vec::new();
        for (setting, value, agreed) in [
            ("MTU", &mut traffic.mtu_bytes, self.mtu),
            ("read depth", &mut queues.outstanding_reads, self.outstanding_reads.into()),
        ] {
            if let Some(asked) = value {
                changes.push((setting, std::mem::replace(asked, agreed), agreed));
            }
        }
        if let Some(PathInEffect { service_level, traffic_class, flow_label, .. }) = self.in_effect {
            let (traffic_class, flow_label) = (traffic_class.unwrap_or(0), flow_label.unwrap_or(0));
            changes.push(("service level", path.service_level.into(), service_level.into()));
            changes.push(("traffic class", path.traffic_class.into(), traffic_class.into()));
            changes.push(("flow label", path.flow_label, flow_label));
            (path.service_level, path.traffic_class, path.flow_label) = (service_level, traffic_class, flow_label);
        }
        outcome.details.path = self.in_effect;
        for (setting, asked, agreed) in changes {
            if asked == 0 && agreed != 0 {
                outcome.chosen.push(setting.replace(' ', "_"));
            } else if asked != agreed {
                outcome.warn(WarningKind::Negotiated { setting, asked, agreed });
            }
        }
    }
}
