//! From what the ends of a flow of plain verbs measured to its result.

use std::cmp::Reverse;

use model::error::{Result, failed};
use model::hardware::{Api, CounterKind, Footprint, Opcode, Transport};
use model::plan::{Case, Params, Role, Scenario, Wait};
use model::report::kv::Kv;
use model::report::{Direction, Outcome, ReceiverFigures, ThreadFigures, Throughput, WarningKind};
use model::stats::{Latency, Measurement};
use model::units::join;

use super::{PortPairs, describe_ends, describe_offered};
use crate::transfer::TransferPlan;
use crate::{EndMeasurement, FlowMeasurement, with_evidence};

/// How much of a run a measurement covers.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Both ends have drained, so what has not arrived is lost.
    Whole,
    /// Messages were in flight at its end: it is an interval of a soak, or the run was cut short.
    Part,
}

fn throughput(measurement: &Measurement) -> Throughput {
    Throughput::new(measurement.counts.messages, measurement.counts.bytes, measurement.elapsed_ns)
}

/// The figures that every kind of case has.
pub fn describe_traffic(carried: &Measurement, outcome: &mut Outcome) {
    outcome.flow = throughput(carried);
    let mean_size = carried.counts.bytes as f64 / carried.counts.messages.max(1) as f64;
    outcome.intervals = carried.intervals.series(carried.elapsed_ns.max(1), mean_size);
    outcome.latency = carried.main_latency();
    outcome.set_stalls(&carried.stalls);
}

/// On UC and UD only what arrived counts, and over no less time than it took to send.
fn carried(plan: &TransferPlan, sent: &Measurement, to: Option<&EndMeasurement>) -> Measurement {
    let mut carried = sent.clone();
    if !plan.is_reliable() && !plan.ping_pong && plan.params.any_op(Opcode::consumes_receive) {
        // Of a receiver that told nothing, nothing is known to have arrived.
        let arrived = to.and_then(EndMeasurement::arrived).unwrap_or_default();
        carried.elapsed_ns = arrived.elapsed_ns.max(sent.elapsed_ns);
        carried.counts.messages = arrived.counts.messages;
        carried.intervals = arrived.intervals;
        if plan.params.load.mix.is_empty() {
            carried.counts.bytes = arrived.counts.bytes;
        }
    }
    carried
}

/// The outcome gets what figures there are, even if they show that the flow has failed. `servers` names each server
/// of a multicast by its host and its port.
pub fn describe(
    case: &Case,
    measured: &FlowMeasurement,
    ports: &PortPairs,
    servers: &[(Option<String>, String)],
    extent: Extent,
    outcome: &mut Outcome,
) -> Result<()> {
    let plan = &TransferPlan::new(case, Role::Client, &ports.pairs[0][0].port);
    let Some((client, receivers)) = measured.ends.split_first() else { return Ok(()) };
    // Of a multicast's receivers, the one that got least, or took longest, stands for all.
    let arrivals =
        |end: &&EndMeasurement| end.arrived().map(|arrived| (arrived.counts.messages, Reverse(arrived.elapsed_ns)));
    let ends = [client.as_ref(), receivers.iter().flatten().min_by_key(arrivals)];
    if let Some(connection) = ends[0].and_then(|client| client.connection) {
        connection.describe(outcome);
    }
    outcome.set_gpus(ends.iter().flatten().flat_map(|end| end.gpus.clone()).collect());
    let sent = describe_directions(plan, ends, ports, outcome);
    outcome.kv = kv(plan.params, ends, sent.as_ref());
    if let Some(sent) = &sent {
        describe_counts(plan, sent, ends, ports, extent, outcome);
        describe_offered(sent, outcome);
        if let Some(own) = ends[0].and_then(EndMeasurement::sent) {
            describe_receivers(plan, &own, receivers, servers, extent, outcome);
        }
        warn(plan, ends, ports, outcome);
    }
    let mut summaries = Vec::from_iter(ends[0].map(|client| client.summary(Role::Client)));
    summaries.extend(ends[1].map(|end| end.summary(Role::Server)));
    if let (Some(server), true) = (summaries.last_mut(), ends[1].is_some()) {
        server.verification = receivers.iter().flatten().map(|end| end.verification.clone()).collect();
    }
    describe_ends(&summaries, ports, outcome);
    check_arrivals(plan, sent.as_ref(), ports, extent, outcome)
}

fn kv(params: &Params, ends: [Option<&EndMeasurement>; 2], sent: Option<&Measurement>) -> Option<Kv> {
    let contiguous = ends.iter().flatten().flat_map(|end| &end.contiguous_gbits).map(|(_, gbits)| *gbits);
    Some(Kv {
        model: params.kv.model.clone()?,
        descriptors: params.descriptors()?,
        descriptor_bytes: params.traffic.size_bytes,
        request_bytes: params.request_bytes()?,
        contiguous_gbits_per_sec: contiguous.reduce(|sum, more| sum + more),
        first_completion_ns: sent.and_then(|sent| sent.first_completion_ns),
        limit: None,
    })
}

/// Returns what the senders of both ends measured, unless none began.
fn describe_directions(
    plan: &TransferPlan,
    ends: [Option<&EndMeasurement>; 2],
    ports: &PortPairs,
    outcome: &mut Outcome,
) -> Option<Measurement> {
    let started = |side: usize| Some((side, ends[side]?, ends[side]?.sent().filter(|sent| sent.elapsed_ns > 0)?));
    let mut ways: Vec<_> = (0..2).filter_map(started).collect();
    // One end may have begun its measured pass just before the other was stopped.
    let is_of_warmup = ways.iter().all(|(_, end, _)| end.is_of_warmup);
    ways.retain(|(_, end, _)| end.is_of_warmup == is_of_warmup);
    let mut all = Measurement::default();
    for (side, end, sent) in &ways {
        let carried = carried(plan, sent, ends[1 - side]);
        let role = Role::BOTH[*side];
        if plan.params.run.bidirectional {
            outcome.details.directions.push(Direction {
                from: role,
                flow: throughput(&carried),
                latency: carried.main_latency(),
            });
        }
        for thread in &end.threads {
            let (Some(sent), 2..) = (&thread.sent, plan.params.traffic.threads) else { continue };
            let device = if ports.pairs.len() > 1 {
                ports.of_rail(thread.rail).map(|pair| pair[*side].port.device.clone())
            } else {
                None
            };
            let latency = sent.main_latency().map(Latency::without_histogram);
            let (cpu, flow) = (thread.core.unwrap_or(0), throughput(sent));
            outcome.details.threads.push(ThreadFigures { role, cpu, device, flow, latency });
        }
        all.merge(&carried);
    }
    if ways.is_empty() {
        return None;
    }
    outcome.details.ended_in_warmup = is_of_warmup;
    describe_traffic(&all, outcome);
    Some(all)
}

fn describe_counts(
    plan: &TransferPlan,
    sent: &Measurement,
    ends: [Option<&EndMeasurement>; 2],
    ports: &PortPairs,
    extent: Extent,
    outcome: &mut Outcome,
) {
    let posted = sent.counts.posted;
    let details = &mut outcome.details;
    details.posted = Some(posted);
    details.completions = Some(sent.counts.completions);
    details.empty_polls = Some(sent.counts.empty_polls);
    details.sample_every = plan.sampled_every();
    details.timestamps = sent.timestamps;
    for (role, end) in Role::BOTH.into_iter().zip(ends) {
        let Some(end) = end else { continue };
        let footprint = end.threads.iter().filter_map(|thread| thread.footprint).reduce(Footprint::plus);
        details.footprint.extend(footprint.map(|footprint| (role, footprint)));
        details.samples_ns.extend(end.threads.iter().flat_map(|thread| &thread.samples_ns));
        if let Some(arrived) = end.arrived() {
            details.received = Some(details.received.unwrap_or(0).saturating_add(arrived.counts.messages));
        }
    }
    if !plan.is_reliable() && plan.ping_pong {
        outcome.lost_messages = Some(sent.counts.unanswered);
    } else if !plan.is_reliable() && extent == Extent::Whole {
        outcome.lost_messages = details.received.map(|received| posted.saturating_sub(received));
    }
    let counted = |kind: CounterKind| {
        let each = ends[..if ports.are_shared() { 1 } else { 2 }].iter().map(|end| kind.total(&end.as_ref()?.counters));
        each.reduce(|sum, more| Some(sum?.saturating_add(more?)))?
    };
    details.packets_per_message =
        counted(CounterKind::PacketsSent).map(|packets| packets as f64 / posted.max(1) as f64);
    if let Some(ratio) = other_traffic(plan, posted, counted)
        && extent == Extent::Whole
        && plan.params.load.background.is_none()
    {
        outcome.warn(WarningKind::OtherTraffic(ratio));
    }
}

fn describe_receivers(
    plan: &TransferPlan,
    sent: &Measurement,
    receivers: &[Option<EndMeasurement>],
    names: &[(Option<String>, String)],
    extent: Extent,
    outcome: &mut Outcome,
) {
    if !plan.case.is_for_many_receivers() {
        return;
    }
    for (end, (hostname, device)) in receivers.iter().zip(names.iter().cloned()) {
        let Some(arrived) = end.as_ref().and_then(EndMeasurement::arrived) else { continue };
        let lost_messages =
            if extent == Extent::Whole { sent.counts.posted.saturating_sub(arrived.counts.messages) } else { 0 };
        let flow = throughput(&carried(plan, sent, end.as_ref()));
        outcome.details.receivers.push(ReceiverFigures {
            hostname,
            device,
            flow,
            lost_messages,
            latency: outcome.latency.clone(),
        });
    }
}

fn warn(plan: &TransferPlan, ends: [Option<&EndMeasurement>; 2], ports: &PortPairs, outcome: &mut Outcome) {
    if ends.iter().flatten().any(|end| end.may_reorder_writes) {
        outcome.warn(WarningKind::WriteOrder);
    }
    match (outcome.lost_messages, outcome.details.posted) {
        (Some(lost @ 1..), Some(sent)) => outcome.warn(WarningKind::Loss { lost, sent }),
        _ if !plan.is_reliable() && !plan.ping_pong && !plan.params.any_op(Opcode::consumes_receive) => {
            outcome.warn(WarningKind::LossUnknown)
        }
        _ => {}
    }
    let median = outcome.latency.as_ref().and_then(|latency| latency.p50_ns).unwrap_or(0);
    if let Some(accuracy) = outcome.details.timestamps
        && (accuracy.misplaced > 0 || accuracy.uncertainty_ns > median / 5)
    {
        outcome.warn(WarningKind::TimestampsUncertain(accuracy));
    }
    if plan.params.run.verify {
        outcome.warn(WarningKind::VerifyInTiming);
    }
    let is_mlx5 = ports.pairs.iter().flatten().all(|endpoint| endpoint.port.limits.provider.mlx5dv);
    // A thread that shares its core yields where it would have polled.
    let has_own_cores = ends.iter().flatten().all(|end| end.shared_core.is_none());
    if is_mlx5
        && has_own_cores
        && let Some(warning) = cpu_bound_warning(plan, ports.pairs.len(), outcome)
    {
        outcome.warn(warning);
    }
}

/// A flow that seemed to end well has failed if nothing of it arrived.
fn check_arrivals(
    plan: &TransferPlan,
    sent: Option<&Measurement>,
    ports: &PortPairs,
    extent: Extent,
    outcome: &mut Outcome,
) -> Result<()> {
    if let Some(sent) = sent {
        check_unseen_arrivals(plan, sent, ports, outcome)?;
    }
    // In a part of a run, they may still be on their way.
    if extent == Extent::Part {
        return Ok(());
    }
    let sent = sent.ok_or_else(|| failed!("the peer's summary of the run does not fit the case"))?;
    let posted = sent.counts.posted;
    let missed = Vec::from_iter(outcome.details.receivers.iter().filter(|each| each.flow.messages == Some(0)));
    if posted > 0 && !missed.is_empty() {
        return Err(failed!(
            "none of {posted} messages arrived at {}. If `rdmabench check` passes there, the switches do not forward the group: \
             on Ethernet, IGMP or MLD snooping needs a querier",
            join(missed.iter().map(|each| each.name()), ", ")
        ));
    }
    // A background may be stopped before its first message is due.
    if sent.counts.messages == 0 && (posted > 0 || !plan.case.scenario.is_open_loop()) {
        let changes = outcome.counters.get(&Role::Client).cloned().unwrap_or_default();
        return Err(with_evidence(
            failed!("none of {posted} messages arrived").blaming_the_path(),
            ports.pairs[0][0],
            &changes,
            0,
        ));
    }
    if plan.params.run.verify && outcome.verified.is_none() {
        outcome.details.verified_messages = Some(0);
        outcome.set_verdict(Some("no message arrived".into()));
    }
    Ok(())
}

/// A plain write on UC leaves no trace but in the ports' counters. Those count other traffic too, and may lag, so
/// they can show only that next to nothing arrived.
fn check_unseen_arrivals(
    plan: &TransferPlan,
    sent: &Measurement,
    ports: &PortPairs,
    outcome: &mut Outcome,
) -> Result<()> {
    // The kernel keeps a reading for 10 ms, which is up to 20 in its ticks.
    const LEAST_NS: u64 = 20_000_000;
    const LEAST_SHARE: f64 = 0.01;
    if !outcome.counts_only_what_was_sent() || sent.elapsed_ns < LEAST_NS || plan.params.traffic.size_bytes == 0 {
        return Ok(());
    }
    let target = if plan.params.run.reversed { Role::Client } else { Role::Server };
    let changes = outcome.counters.get(&target).cloned().unwrap_or_default();
    let posted = sent.counts.posted;
    match CounterKind::PacketsReceived.total(&changes) {
        Some(packets) if (packets as f64) < LEAST_SHARE * posted as f64 => {
            outcome.flow = Throughput::new(0, 0, sent.elapsed_ns);
            outcome.intervals.clear();
            let cause = failed!("{posted} messages were sent, and the {target}'s port received {packets} packets");
            Err(with_evidence(cause.blaming_the_path(), ports.pairs[0][0], &changes, 0))
        }
        _ => Ok(()),
    }
}

/// The most that Ethernet, a VLAN, IPv6, UDP or TCP, and RDMA's own headers add to a packet.
const MOST_HEADER_BYTES: f64 = 150.0;
/// Management traffic, and what is still in flight from the warm-up.
const STRAY_PACKETS: f64 = 200.0;

/// How many times the most that this run can explain the ports sent, if that is clearly more.
fn other_traffic(plan: &TransferPlan, posted: u64, counted: impl Fn(CounterKind) -> Option<u64>) -> Option<f64> {
    let traffic = &plan.params.traffic;
    // TCP cuts its own segments.
    let mtu = if plan.is_iwarp { 512 } else { traffic.mtu_bytes? };
    // Each of these may have a whole queue sent again.
    let repeats: u64 = [CounterKind::Retransmits, CounterKind::ReceiverNotReady].into_iter().filter_map(&counted).sum();
    let messages = (posted as f64 + repeats as f64 * f64::from(traffic.depth)) * if plan.ping_pong { 2.0 } else { 1.0 };
    // At worst every packet is acknowledged.
    let packets = messages * 2.0 * traffic.size_bytes.div_ceil(mtu.into()).max(1) as f64 + STRAY_PACKETS;
    let bytes = messages * traffic.size_bytes as f64 + packets * MOST_HEADER_BYTES;
    let ratios = [(CounterKind::PacketsSent, packets), (CounterKind::BytesSent, bytes)];
    let ratio = ratios.into_iter().filter_map(|(kind, most)| Some(counted(kind)? as f64 / most)).reduce(f64::max)?;
    (ratio >= 1.1).then_some(ratio)
}

/// An empty poll takes a fraction of the time of a post, so with fewer than this many for each message the
/// sender has hardly waited for the card.
const MOST_EMPTY_POLLS_OF_A_BUSY_CORE: f64 = 0.1;
/// A shorter run may never have filled its queues.
const FEWEST_QUEUE_FILLS: u64 = 8;

/// For a run on so many `ports` of cards that `--api mlx5` can drive.
fn cpu_bound_warning(plan: &TransferPlan, ports: usize, outcome: &Outcome) -> Option<WarningKind> {
    let Params { traffic, run, data_path, .. } = plan.params;
    let posted = outcome.details.posted?;
    let senders = u64::from(plan.params.senders() / data_path.rails.unwrap_or(1)) * ports as u64;
    let queue_entries = u64::from(traffic.depth) * u64::from(traffic.qps) * senders;
    let is_plain_stream = plan.case.scenario == Scenario::Bw && run.wait == Wait::Poll && !run.verify;
    let hardly_waited = (outcome.details.empty_polls? as f64) < MOST_EMPTY_POLLS_OF_A_BUSY_CORE * posted as f64;
    let has_no_cheaper_api = data_path.api == Some(Api::Mlx5) || !Transport::CLASSIC.contains(&traffic.transport);
    (is_plain_stream && posted >= FEWEST_QUEUE_FILLS * queue_entries && hardly_waited)
        .then_some(WarningKind::CpuBound { has_no_cheaper_api })
}
