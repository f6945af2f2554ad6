//! From what the ends of a collective's hops measured to its one result.

use std::collections::BTreeMap;

use engine::Verification;
use link::EndMeasurement;
use link::figures::Extent;
use model::error::{Error, Kind};
use model::hardware::sum_of;
use model::plan::Role;
use model::plan::collective::Shape;
use model::report::collective::{Collective, HopFigures};
use model::report::mesh::Member;
use model::report::{Outcome, Status, Throughput, WarningKind};
use model::stats::{Latency, Measurement};
use model::words::Term;

use super::job_result::{JobMeasurement, Planned};

const MOST_LISTED_HOPS: usize = 256;
const MOST_ALSO_SLOW: usize = 63;

/// An end of a hop has one thread.
fn sent(end: &Option<EndMeasurement>) -> Option<&Measurement> {
    end.as_ref()?.threads.first()?.sent.as_ref()
}

impl Planned {
    /// See [`Self::describe`].
    pub(super) fn describe_collective(
        &self,
        measured: &JobMeasurement,
        extent: Extent,
        cause: Option<&Error>,
    ) -> (Outcome, Option<Error>) {
        let case = &self.resolved.case;
        let mut outcome = Outcome::new(case);
        self.pairing.annotate(&self.resolved, &mut outcome);
        let fault = cause.or_else(|| measured.rails.iter().find_map(|(_, flow)| flow.fault.as_ref()));
        if let Some(shape) = case.params.shape() {
            let mut collective = self.figures(&shape, measured, &mut outcome);
            collective.hops = self.hops(measured);
            self.describe_ends(measured, &mut outcome);
            if fault.is_none() {
                let is_software = outcome.details.line_gbits_per_sec.is_none();
                let mut slow =
                    judge::slow_hops(case, &collective.hops, is_software, extent == Extent::Part).into_iter();
                (collective.slowest, collective.also_slow) = (slow.next(), slow.take(MOST_ALSO_SLOW).collect());
            }
            if collective.hops.len() > MOST_LISTED_HOPS {
                let rate = |hop: &HopFigures| hop.gbits_per_sec.unwrap_or(f64::MAX);
                collective.hops.sort_by(|a, b| rate(a).total_cmp(&rate(b)));
                collective.hops.truncate(MOST_LISTED_HOPS);
            }
            outcome.collective = Some(collective);
        }
        let Some(fault) = fault else { return (outcome, None) };
        (outcome.verified, outcome.details.verified_messages) = (None, None);
        let status = if fault.kind() == Kind::Unsupported { Status::Skipped } else { Status::Failed };
        let fault = fault.clone().spelled(|term| (term != Term::ServerDevice).then(|| term.native()));
        (outcome.cut_short(status, &fault), Some(fault))
    }

    /// A round's time is that of the slowest end. Those upstream in a broadcast end early, and would raise busbw above the line.
    fn figures(&self, shape: &Shape, measured: &JobMeasurement, outcome: &mut Outcome) -> Collective {
        let (mut rounds, mut elapsed_ns, mut time_ns) = (0, 0, None);
        for sent in measured.rails.iter().flat_map(|(_, flow)| &flow.ends).filter_map(sent) {
            Latency::merge(&mut outcome.latency, sent.latency.as_ref());
            let own = sent.latency.as_ref().and_then(|latency| latency.mean_ns);
            time_ns = if own > time_ns { own } else { time_ns };
            (rounds, elapsed_ns) = (rounds.max(sent.counts.messages), elapsed_ns.max(sent.elapsed_ns));
        }
        if elapsed_ns > 0 {
            let of_rounds = |each: f64| (each * rounds as f64).round() as u64;
            outcome.flow =
                Throughput::new(rounds, of_rounds(shape.bytes_per_host()), time_ns.map_or(elapsed_ns, of_rounds));
        }
        let algbw = time_ns.map(|nanos| shape.algorithm_bytes() as f64 / nanos);
        Collective {
            op: shape.op,
            ranks: shape.hosts as u32,
            gpus: shape.gpus(),
            time_ns,
            algbw_gbytes_per_sec: algbw,
            busbw_gbytes_per_sec: algbw.map(|algbw| algbw * shape.op.bus_factor(shape.gpus())),
            share_of_rails: time_ns.and(outcome.flow.gbits_per_sec).and_then(|gbits| outcome.share_of_line(gbits)),
            slowest: None,
            also_slow: Vec::new(),
            variables: self.resolved.case.variables.clone(),
            hops: Vec::new(),
        }
    }

    /// The sender and the receiver of the flow at this place.
    fn members(&self, measured: &JobMeasurement, place: usize) -> [Member; 2] {
        let (ports, hop) = (&measured.rails[place].0, self.pairing.hops[place / self.pairing.rail_count()]);
        [(0, hop.from), (1, hop.to)].map(|(side, in_ring)| Member {
            rank: ports.ends[side].rank,
            hostname: self.hostnames.get(in_ring as usize).cloned(),
            device: Some(ports.endpoints[side].port.name()),
        })
    }

    fn hops(&self, measured: &JobMeasurement) -> Vec<HopFigures> {
        let mut hops = Vec::new();
        for (place, (_, flow)) in measured.rails.iter().enumerate() {
            let [sender, receiver] = [0, 1].map(|side| flow.ends.get(side).and_then(sent));
            let Some((sender, waits)) = sender.and_then(|sender| Some((sender, sender.waits?))) else { continue };
            let ([from, to], bytes) = (self.members(measured, place), sender.counts.bytes);
            hops.push(HopFigures {
                from,
                to,
                batch: self.pairing.hops[place / self.pairing.rail_count()].batch,
                bytes,
                gbits_per_sec: (waits.completions_ns > 0).then(|| bytes as f64 * 8.0 / waits.completions_ns as f64),
                waits,
                receiver_off_core_ns: receiver.and_then(|receiver| receiver.waits).unwrap_or_default().off_core_ns,
            });
        }
        hops
    }

    fn describe_ends(&self, measured: &JobMeasurement, outcome: &mut Outcome) {
        let (mut verifications, mut of_ports, mut shared_core) = (Vec::new(), BTreeMap::new(), None);
        for (place, (ports, flow)) in measured.rails.iter().enumerate() {
            for (side, end) in flow.ends.iter().enumerate().filter_map(|(side, end)| Some((side, end.as_ref()?))) {
                let Verification { checked, fault } = end.verification.clone();
                let fault = fault.map(|fault| {
                    let [from, to] = self.members(measured, place);
                    format!("from {from} to {to}, {fault}")
                });
                verifications.push(Verification { checked, fault });
                of_ports.insert(ports.ends[side], &end.counters);
                shared_core = shared_core.or(end.shared_core);
            }
        }
        // Those of the first host stand for all.
        let first_hop = measured.rails.iter().take(self.pairing.rail_count());
        let senders = Vec::from_iter(first_hop.filter_map(|(_, flow)| flow.ends.first()?.as_ref()));
        senders
            .iter()
            .filter_map(|sender| sender.connection)
            .take(1)
            .for_each(|connection| connection.describe(outcome));
        outcome.set_gpus(senders.iter().flat_map(|sender| sender.gpus.clone()).collect());

        outcome.counters.insert(Role::Client, sum_of(of_ports.into_values()));
        let mut warnings = WarningKind::about_counters(&outcome.counters, true);
        warnings.extend(shared_core.map(WarningKind::RailsShareCore));
        let left_out = self.pairing.unpaired.as_ref().map(|unpaired| unpaired.left_out.join(", "));
        warnings.extend(left_out.filter(|ports| !ports.is_empty()).map(WarningKind::PortsLeftOut));
        let Verification { checked, fault } = verifications.into_iter().collect();
        if checked > 0 {
            outcome.details.verified_messages = Some(checked);
            outcome.set_verdict(fault);
            warnings.push(WarningKind::VerifyInTiming);
        }
        warnings.into_iter().for_each(|warning| outcome.warn(warning));
    }
}
