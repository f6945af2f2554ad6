//! From the workers' results to an end's summary, and from the two summaries to the case's figures.

use device::host::clock::{Clock, Ticks};
use engine::{Measurement, Verification};
use model::error::{Result, failed};
use model::hardware::{Api, CounterKind, Transport};
use model::plan::{Params, Role, Scenario, Wait};
use model::report::{Direction, Outcome, ThreadFigures, Throughput, WarningKind};
use model::stats::{Intervals, Latency, Recorder, Stalls, TimestampAccuracy};

use super::plan::TransferPlan;
use super::worker::WorkerResult;
use crate::control::messages::{OfferedLoad, SendSummary, Traffic, TransferSummary};
use crate::scenario::End;
use crate::scenario::harness::EndSummary;

impl Traffic {
    /// From the earliest start to the latest end.
    fn of<'a>(parts: impl Iterator<Item = (u64, Ticks, Ticks, &'a Intervals)>) -> Self {
        let mut all = Self::default();
        let mut first = Ticks::MAX;
        let mut last = 0;
        for (messages, start, end, intervals) in parts {
            all.messages += messages;
            all.intervals.merge(intervals);
            first = first.min(start);
            last = last.max(end);
        }
        Self { elapsed_ns: Clock::get().nanos_between(first.min(last), last), ..all }
    }

    pub(in crate::scenario) fn measured<'a>(measurements: impl Iterator<Item = &'a Measurement>) -> Self {
        let started = measurements.filter(|each| each.start != 0);
        Self::of(started.map(|each| (each.messages, each.start, each.end, &each.intervals)))
    }

    /// The other direction, which ran at the same time.
    pub(in crate::scenario) fn add(&mut self, other: &Self) {
        self.messages = self.messages.saturating_add(other.messages);
        self.elapsed_ns = self.elapsed_ns.max(other.elapsed_ns);
        self.intervals.merge(&other.intervals);
    }

    pub(super) fn flow(&self, params: &Params, offered: Option<&OfferedLoad>) -> Throughput {
        let mixed =
            offered.filter(|_| !params.load.mix.is_empty()).map(|offered| offered.sum(params, |part| part.size_bytes));
        Throughput::new(
            self.messages,
            mixed.unwrap_or(self.messages.saturating_mul(params.traffic.size_bytes)),
            self.elapsed_ns,
        )
    }
}

/// In an open loop, the latency that counts is that from when a message was due.
pub(super) fn latency(plan: &TransferPlan, measured: &Recorder, offered: Option<&OfferedLoad>) -> Option<Latency> {
    let definition = plan.case.latency_definition();
    let offered = offered.filter(|_| plan.case.scenario.is_open_loop());
    offered.map_or_else(|| measured.summary(definition), |offered| offered.latency().summary(definition))
}

impl SendSummary {
    fn of(end: &End, plan: &TransferPlan, results: &[&WorkerResult]) -> Self {
        let traffic = |results: &[&WorkerResult]| Traffic::measured(results.iter().map(|result| &result.measurement));
        let mut stalls = Stalls::default();
        results.iter().for_each(|result| stalls.merge(&result.measurement.stalls));
        let figures = |result: &&WorkerResult| ThreadFigures {
            role: end.role,
            cpu: result.placement.core,
            device: (end.ports.len() > 1).then(|| end.ports[result.placement.port].port.device.clone()),
            flow: traffic(std::slice::from_ref(result)).flow(plan.params, result.offered.as_ref()),
            latency: latency(plan, &result.measurement.latency, result.offered.as_ref())
                .map(|latency| Latency { histogram: None, ..latency }),
        };
        let sum = |count: fn(&WorkerResult) -> u64| results.iter().copied().map(count).sum();
        Self {
            traffic: traffic(results),
            stalls,
            latency: results.iter().map(|result| &result.measurement.latency).collect(),
            posted: sum(|result| result.counts.posted),
            completions: sum(|result| result.counts.completions),
            unanswered: sum(|result| result.counts.unanswered),
            sample_every: plan
                .sample_every()
                .map(|every| every.next_multiple_of(plan.params.traffic.signal_every.unwrap_or(1).into())),
            offered: results
                .iter()
                .map(|result| result.offered.as_ref())
                .collect::<Option<_>>()
                .filter(|_| !results.is_empty()),
            empty_polls: Some(sum(|result| result.measurement.empty_polls)),
            timestamps: results
                .iter()
                .filter_map(|result| result.measurement.timestamps)
                .reduce(TimestampAccuracy::merge),
            threads: if plan.params.traffic.threads > 1 { results.iter().map(figures).collect() } else { Vec::new() },
        }
    }
}

/// What this end tells the other.
pub fn summarise(
    end: &End,
    plan: &TransferPlan,
    results: &[&WorkerResult],
    own: &EndSummary,
    verification: Verification,
) -> TransferSummary {
    let arrivals = results.iter().filter_map(|result| {
        let arrivals = result.arrivals.as_ref()?;
        Some((result.counts.received, arrivals.first?, arrivals.last, &arrivals.intervals))
    });
    let sees_arrivals = if plan.ping_pong { !plan.initiates } else { plan.receives() };
    TransferSummary {
        sent: plan.initiates.then(|| SendSummary::of(end, plan, results)),
        received: sees_arrivals.then(|| results.iter().map(|result| result.counts.received).sum()),
        arrivals: results.iter().any(|result| result.arrivals.is_some()).then(|| Traffic::of(arrivals)),
        counters: own.total_counters(),
        verification,
        usages: results.iter().map(|result| result.usage).collect(),
        shared_core: own.shared_core,
        may_reorder_writes: false,
        gpus: Vec::new(),
        footprint: None,
    }
}

/// Only what arrived counts, and over no less time than it took to send.
pub(super) fn arrived(sent: &SendSummary, at: &TransferSummary) -> Traffic {
    let slowest = |arrivals: &Traffic| Traffic {
        elapsed_ns: arrivals.elapsed_ns.max(sent.traffic.elapsed_ns),
        ..arrivals.clone()
    };
    at.arrivals.as_ref().map_or_else(|| sent.traffic.clone(), slowest)
}

fn total(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    values.into_iter().reduce(u64::saturating_add)
}

/// `summaries` are the client's and the server's.
pub fn describe(
    plan: &TransferPlan,
    summaries: &[TransferSummary; 2],
    shares_port: bool,
    outcome: &mut Outcome,
) -> Result<()> {
    let params = plan.params;
    let [client, server] = summaries;
    let ways = [(Role::Client, client, server), (Role::Server, server, client)];
    let ways: Vec<_> = ways.into_iter().filter_map(|(role, from, to)| Some((role, from.sent.as_ref()?, to))).collect();
    if ways.len() != 1 + usize::from(params.run.bidirectional) {
        return Err(failed!("the peer's summary of the run does not fit the case"));
    }
    let mut all = Traffic::default();
    let mut stalls = Stalls::default();
    for (from, sent, to) in &ways {
        let carried = arrived(sent, to);
        all.add(&carried);
        stalls.merge(&sent.stalls);
        outcome.details.threads.extend(sent.threads.iter().cloned());
        if params.run.bidirectional {
            outcome.details.directions.push(Direction {
                from: *from,
                flow: carried.flow(params, sent.offered.as_ref()),
                latency: latency(plan, &sent.latency, sent.offered.as_ref()),
            });
        }
    }
    let sent = || ways.iter().map(|(_, sent, _)| *sent);
    let measured: Recorder = sent().map(|sent| &sent.latency).collect();
    let offered: Option<OfferedLoad> = sent().map(|sent| sent.offered.as_ref()).collect();
    outcome.flow = all.flow(params, offered.as_ref());
    let mean_size = outcome.flow.bytes.unwrap_or(0) as f64 / all.messages.max(1) as f64;
    outcome.intervals = all.intervals.series(all.elapsed_ns.max(1), mean_size);
    outcome.latency = latency(plan, &measured, offered.as_ref());
    outcome.set_stalls(&stalls);
    let posted = total(sent().map(|sent| sent.posted)).unwrap_or(0);
    outcome.details.posted = Some(posted);
    let footprints = Role::BOTH.into_iter().zip(summaries);
    outcome.details.footprint = footprints.filter_map(|(role, end)| Some((role, end.footprint?))).collect();
    outcome.details.completions = total(sent().map(|sent| sent.completions));
    outcome.details.received = total(summaries.iter().filter_map(|summary| summary.received));
    outcome.details.sample_every = sent().find_map(|sent| sent.sample_every);
    outcome.details.empty_polls = total(sent().filter_map(|sent| sent.empty_polls));
    outcome.details.timestamps = sent().filter_map(|sent| sent.timestamps).reduce(TimestampAccuracy::merge);
    if !plan.is_reliable() {
        let unanswered = total(sent().map(|sent| sent.unanswered)).filter(|_| plan.ping_pong);
        outcome.lost_messages = unanswered.or(outcome.details.received.map(|received| posted.saturating_sub(received)));
    }
    let ports = &summaries[..if shares_port { 1 } else { 2 }];
    let counted = |kind: CounterKind| {
        ports.iter().map(|summary| kind.total(&summary.counters)).collect::<Option<Vec<_>>>().and_then(total)
    };
    outcome.details.packets_per_message =
        counted(CounterKind::PacketsSent).map(|packets| packets as f64 / posted.max(1) as f64);
    if let Some(ratio) = other_traffic(plan, posted, counted) {
        outcome.warn(WarningKind::OtherTraffic(ratio));
    }
    if summaries.iter().any(|summary| summary.may_reorder_writes) {
        outcome.warn(WarningKind::WriteOrder);
    }
    // A background may be stopped before its first message is due.
    if all.messages == 0 && (posted > 0 || !plan.case.scenario.is_open_loop()) {
        return Err(failed!("none of {posted} messages arrived").blaming_the_path());
    }
    if let Some(offered) = offered {
        offered.describe(outcome, &measured);
    }
    match outcome.lost_messages {
        Some(lost @ 1..) => outcome.warn(WarningKind::Loss { lost, sent: posted }),
        None if !plan.is_reliable() => outcome.warn(WarningKind::LossUnknown),
        _ => {}
    }
    let median = outcome.latency.as_ref().and_then(|latency| latency.p50_ns).unwrap_or(0);
    let is_doubtful = |accuracy: &TimestampAccuracy| accuracy.misplaced > 0 || accuracy.uncertainty_ns > median / 10;
    if let Some(accuracy) = outcome.details.timestamps.filter(is_doubtful) {
        outcome.warn(WarningKind::TimestampsUncertain(accuracy));
    }
    if params.run.verify {
        outcome.warn(WarningKind::VerifyInTiming);
    }
    Ok(())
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
pub fn cpu_bound_warning(plan: &TransferPlan, ports: usize, outcome: &Outcome) -> Option<WarningKind> {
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
