//! A scenario's connections, and what they turned out to be.

use std::net::IpAddr;
use std::ops::Range;
use std::time::{Duration, Instant};

use device::{DataPath, Deadline, Groups, QpPath};
use model::error::{Error, Result, failed};
use model::report::{Outcome, Phase, WarningKind};

use super::Harness;
use crate::control::messages::{GroupOffer, Ready};
use crate::scenario::{Peer, QpLink};

/// The switches learn of a new member a moment after it has joined. What was sent before then would count as lost.
pub const JOIN_DELAY: Duration = Duration::from_millis(100);

/// A connection between queue pairs, as it took effect.
pub struct Connection {
    pub path: QpPath,
    /// How long it took to make, where that is one of the scenario's figures.
    elapsed_ns: Option<u64>,
}

impl<P: DataPath> Harness<'_, P> {
    /// Both ends call this together.
    pub fn connect(&self, peer: &Peer, port: usize, data_path: &mut P, qps: Range<usize>) -> Result<Connection> {
        let control = &peer.control;
        let mut link = QpLink {
            control,
            role: self.end.role,
            local: &self.end.ports[port],
            path: self.end.path_to(peer, port, self.params),
            own: &self.end.own,
            uses_cm: *self.params.path.rdma_cm,
            connector: data_path.connector(),
            qps,
        };
        let theirs = control.exchange(
            link.offer().map_err(|error| if self.end.rails.is_some() { error.into_refusal() } else { error }),
        )?;
        let mut path = link.connect(&theirs, control.timeout());
        if self.end.rails.is_some() {
            // The other rails go on, so both ends must leave this one at the same step.
            path = control.exchange_part(path.map_err(Error::into_refusal), |_| Ready).map(|(path, _)| path);
        }
        Ok(Connection { path: path?, elapsed_ns: None })
    }

    /// In place of [`Self::connect`], for multicast. A sender names its groups, and each receiver joins them.
    pub fn join_groups(
        &self,
        port: usize,
        data_path: &mut P,
        qps: usize,
        [sends, receives]: [bool; 2],
    ) -> Result<Connection> {
        let (end, control) = (self.end, self.control());
        let (local, path) = (&end.ports[port], end.path_to(end.peer(), port, self.params));
        let cm_source = local.address_towards(&path.peer, control.local_ip).filter(|_| *self.params.path.rdma_cm);
        let named = end.own.group.filter(|_| end.is_client());
        let mut ours = Vec::new();
        while sends && ours.len() < qps {
            let group = named.filter(|_| ours.is_empty()).unwrap_or_else(|| device::new_group(local, cm_source));
            ours.extend(Some(group).filter(|group| !ours.contains(group)));
        }
        let GroupOffer(theirs) = end.exchange_with_each(Ok(GroupOffer(ours.clone())))?.remove(0);
        if theirs.len() != if receives { qps } else { 0 } || !theirs.iter().all(IpAddr::is_multicast) {
            return Err(failed!("the peer offers other multicast groups than were agreed"));
        }
        let check = || control.cancellation().check();
        let joined = (0..qps).try_for_each(|qp| {
            let groups = Groups { sent_to: ours.get(qp).copied(), received_from: theirs.get(qp).copied(), cm_source };
            let deadline = Deadline::after(control.timeout(), &check);
            data_path.connector().connect_multicast(qp, &end.own.path_of(qp, &path), groups, &deadline)
        });
        // With rails the others go on, so both ends must leave this one at the same step.
        let joined = joined.map_err(|error| if end.rails.is_some() { error.into_refusal() } else { error });
        end.exchange_with_each(joined.map(|()| Ready))?;
        std::thread::sleep(JOIN_DELAY);
        Ok(Connection::along(path))
    }

    /// As [`Self::connect`] on the first port, timed between two barriers.
    pub fn connect_timed(&self, peer: &Peer, data_path: &mut P, qps: Range<usize>) -> Result<Connection> {
        peer.control.barrier()?;
        let started = Instant::now();
        let connection = self.connect(peer, 0, data_path, qps)?;
        peer.control.barrier()?;
        Ok(Connection { elapsed_ns: Some(started.elapsed().as_nanos() as u64), ..connection })
    }
}

impl Connection {
    pub fn along(path: QpPath) -> Self {
        Self { path, elapsed_ns: None }
    }

    /// rdma_cm may have agreed on less than the case asked for.
    pub(super) fn describe(&self, outcome: &mut Outcome) {
        outcome.details.phases.extend(self.elapsed_ns.map(|nanos| Phase::lasting("connect", nanos)));
        let params = &mut outcome.params;
        let agreed = [
            ("MTU", &mut params.traffic.mtu_bytes, self.path.mtu),
            ("read depth", &mut params.queues.outstanding_reads, self.path.outstanding_reads.into()),
        ];
        let lowered = |(setting, value, agreed): (_, &mut Option<u32>, u32)| {
            let asked = std::mem::replace(value.as_mut()?, agreed);
            (asked != agreed).then_some(WarningKind::Negotiated { setting, asked, agreed })
        };
        let warnings: Vec<_> = agreed.into_iter().filter_map(lowered).collect();
        warnings.into_iter().for_each(|warning| outcome.warn(warning));
        outcome.details.path = self.path.in_effect;
        let Some(in_effect) = self.path.in_effect else { return };
        let asked = self.path.settings;
        for (setting, asked, agreed) in [
            ("service level", asked.service_level.into(), in_effect.service_level.into()),
            ("traffic class", asked.traffic_class.into(), in_effect.traffic_class.unwrap_or(0).into()),
            ("flow label", asked.flow_label, in_effect.flow_label.unwrap_or(0)),
        ] {
            if asked != 0 && asked != agreed {
                outcome.warn(WarningKind::Negotiated { setting, asked, agreed });
            } else if asked != agreed {
                outcome.chosen.push(setting.replace(' ', "_"));
            }
        }
        let path = &mut outcome.params.path;
        path.service_level = in_effect.service_level;
        path.traffic_class = in_effect.traffic_class.unwrap_or(0);
        path.flow_label = in_effect.flow_label.unwrap_or(0);
    }
}
