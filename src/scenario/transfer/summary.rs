//! What each end saw, and the result that the two accounts add up to.

use serde::{Deserialize, Serialize};

use super::offered::Offered;
use super::resources::Resources;
use super::workers::WorkerResult;
use crate::device::{CounterKind, Counters};
use crate::engine::Verification;
use crate::error::{Result, failed};
use crate::host::clock::{Clock, Ticks};
use crate::host::cpu::Usage;
use crate::plan::Role;
use crate::plan::{Case, Params, Wait};
use crate::report::{Direction, Outcome, ThreadFigures, Throughput, WarningKind};
use crate::scenario::End;
use crate::stats::{Definition, Intervals, Latency, Recorder};

/// Less time off the core than this is the kernel's ordinary housekeeping.
const TOLERATED_SHARE_OFF_CORE: f64 = 0.01;

/// Messages over one end's clock, with all its threads together.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Traffic {
    messages: u64,
    elapsed_ns: u64,
    intervals: Intervals,
}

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

    fn flow(&self, params: &Params, offered: Option<&Offered>) -> Throughput {
        let mixed =
            offered.filter(|_| !params.load.mix.is_empty()).map(|offered| offered.sum(params, |part| part.size_bytes));
        Throughput::new(
            self.messages,
            mixed.unwrap_or(self.messages.saturating_mul(params.traffic.size_bytes)),
            self.elapsed_ns,
        )
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct SendSummary {
    #[serde(rename = "stretch")]
    traffic: Traffic,
    latency: Recorder,
    posted: u64,
    completions: u64,
    unanswered: u64,
    sample_every: Option<u64>,
    threads: Vec<ThreadFigures>,
    offered: Option<Offered>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TransferSummary {
    sent: Option<SendSummary>,
    received: Option<u64>,
    /// Where sending proves nothing.
    arrivals: Option<Traffic>,
    counters: Counters,
    #[serde(rename = "findings")]
    verification: Verification,
    usages: Vec<Usage>,
    crowded_core: Option<usize>,
}

/// In an open loop, the latency that counts is that from when a message was due.
fn latency(resources: &Resources, measured: &Recorder, offered: Option<&Offered>) -> Option<Latency> {
    match offered {
        Some(offered) => offered.latency().summary(Definition::DueToCompletion),
        None => {
            measured.summary(if resources.ping_pong { Definition::RoundTrip } else { Definition::PostToCompletion })
        }
    }
}

impl SendSummary {
    fn of(role: Role, resources: &Resources, results: &[WorkerResult], is_software: bool) -> Self {
        let traffic = |results: &[WorkerResult]| {
            Traffic::of(results.iter().map(|WorkerResult { measurement, .. }| {
                (measurement.messages, measurement.start, measurement.end, &measurement.intervals)
            }))
        };
        let figures = |result: &WorkerResult| ThreadFigures {
            role,
            cpu: result.core,
            flow: traffic(std::slice::from_ref(result)).flow(resources.params, result.offered.as_ref()),
            latency: latency(resources, &result.measurement.latency, result.offered.as_ref())
                .map(|latency| Latency { histogram: None, ..latency }),
        };
        let sum = |count: fn(&WorkerResult) -> u64| results.iter().map(count).sum();
        Self {
            traffic: traffic(results),
            latency: results.iter().map(|result| &result.measurement.latency).collect(),
            posted: sum(|result| result.counts.posted),
            completions: sum(|result| result.counts.completions),
            unanswered: sum(|result| result.counts.unanswered),
            sample_every: resources.sample_every(is_software),
            offered: results.iter().map(|result| result.offered.as_ref()).collect(),
            threads: if results.len() > 1 { results.iter().map(figures).collect() } else { Vec::new() },
        }
    }
}

impl TransferSummary {
    pub fn new(
        end: &End,
        resources: &Resources,
        results: &[WorkerResult],
        counters: Counters,
        verification: Verification,
        crowded_core: Option<usize>,
    ) -> Self {
        let arrivals = results.iter().filter_map(|result| {
            let arrivals = result.arrivals.as_ref()?;
            Some((result.counts.received, arrivals.first?, arrivals.last, &arrivals.intervals))
        });
        let sees_arrivals = if resources.ping_pong { !resources.initiates } else { resources.receives() };
        Self {
            sent: resources
                .initiates
                .then(|| SendSummary::of(end.role, resources, results, end.endpoint.port.software)),
            received: sees_arrivals.then(|| results.iter().map(|result| result.counts.received).sum()),
            arrivals: results.iter().any(|result| result.arrivals.is_some()).then(|| Traffic::of(arrivals)),
            counters,
            verification,
            usages: results.iter().map(|result| result.usage).collect(),
            crowded_core,
        }
    }
}

fn total(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    values.into_iter().reduce(u64::saturating_add)
}

/// `summaries` are the client's and the server's.
pub fn combine(
    case: &Case,
    resources: &Resources,
    summaries: [TransferSummary; 2],
    shares_port: bool,
) -> Result<Outcome> {
    let mut outcome = Outcome::new(case);
    let params = &case.params;
    let [client, server] = &summaries;

    let ways = [(Role::Client, client, server), (Role::Server, server, client)];
    let ways: Vec<_> = ways.into_iter().filter_map(|(role, from, to)| Some((role, from.sent.as_ref()?, to))).collect();
    if ways.len() != 1 + usize::from(params.run.bidirectional) {
        return Err(failed!("the peer's account of the run does not fit the case"));
    }
    let mut all = Traffic::default();
    for (from, sent, to) in &ways {
        // What arrived counts, over no less time than it took to send.
        let slowest = |arrivals: &Traffic| Traffic {
            elapsed_ns: arrivals.elapsed_ns.max(sent.traffic.elapsed_ns),
            ..arrivals.clone()
        };
        let carried = to.arrivals.as_ref().map_or_else(|| sent.traffic.clone(), slowest);
        all.messages = all.messages.saturating_add(carried.messages);
        all.elapsed_ns = all.elapsed_ns.max(carried.elapsed_ns);
        all.intervals.merge(&carried.intervals);
        outcome.details.threads.extend(sent.threads.iter().cloned());
        if params.run.bidirectional {
            outcome.details.directions.push(Direction {
                from: *from,
                flow: carried.flow(params, sent.offered.as_ref()),
                latency: latency(resources, &sent.latency, sent.offered.as_ref()),
            });
        }
    }
    let sent = || ways.iter().map(|(_, sent, _)| *sent);
    let measured: Recorder = sent().map(|sent| &sent.latency).collect();
    let offered: Option<Offered> = sent().map(|sent| sent.offered.as_ref()).collect();
    outcome.flow = all.flow(params, offered.as_ref());
    let mean_size = outcome.flow.bytes.unwrap_or(0) as f64 / all.messages.max(1) as f64;
    outcome.intervals = all.intervals.series(all.elapsed_ns.max(1), mean_size);
    outcome.latency = latency(resources, &measured, offered.as_ref());
    let posted = total(sent().map(|sent| sent.posted)).unwrap_or(0);
    outcome.details.posted = Some(posted);
    outcome.details.completions = total(sent().map(|sent| sent.completions));
    outcome.details.received = total(summaries.iter().filter_map(|summary| summary.received));
    outcome.details.sample_every = sent().find_map(|sent| sent.sample_every);
    if !resources.is_reliable() {
        let unanswered = total(sent().map(|sent| sent.unanswered)).filter(|_| resources.ping_pong);
        outcome.lost_messages = unanswered.or(outcome.details.received.map(|received| posted.saturating_sub(received)));
    }
    let ports = &summaries[..if shares_port { 1 } else { 2 }];
    let packets = ports
        .iter()
        .map(|summary| CounterKind::PacketsSent.total(&summary.counters))
        .collect::<Option<Vec<_>>>()
        .and_then(total);
    outcome.details.packets_per_message = packets.map(|packets| packets as f64 / posted.max(1) as f64);
    for (role, summary) in [Role::Client, Role::Server].into_iter().zip(&summaries) {
        outcome.counters.insert(role, summary.counters.clone());
        outcome.details.cpu_ns.insert(role, total(summary.usages.iter().map(|usage| usage.cpu_ns)).unwrap_or(0));
    }
    if params.run.verify {
        let verification: Verification = summaries.iter().map(|summary| summary.verification.clone()).collect();
        outcome.details.verified_messages = Some(verification.checked);
        outcome.set_verdict(
            verification.fault.or_else(|| (verification.checked == 0).then(|| "no message arrived".into())),
        );
    }
    if all.messages == 0 {
        return Err(failed!("none of {posted} messages arrived; check the path with `rdmabench check`"));
    }
    if let Some(offered) = offered {
        offered.describe(&mut outcome, &measured);
    }
    add_warnings(&mut outcome, &summaries, shares_port);
    Ok(outcome)
}

fn add_warnings(outcome: &mut Outcome, summaries: &[TransferSummary; 2], shares_port: bool) {
    let params = &outcome.params;
    let mut warnings = WarningKind::about_counters(&outcome.counters, shares_port);
    match outcome.lost_messages {
        Some(lost @ 1..) => warnings.push(WarningKind::Loss { lost, sent: outcome.details.posted.unwrap_or(lost) }),
        None if !params.traffic.transport.is_reliable() => warnings.push(WarningKind::LossUnknown),
        _ => {}
    }
    let crowded_core = summaries.iter().find_map(|summary| summary.crowded_core);
    warnings.extend(crowded_core.map(WarningKind::SharedCore));
    for (role, summary) in [Role::Client, Role::Server].into_iter().zip(summaries) {
        let preempted = summary.usages.iter().filter(|usage| usage.preemptions > 0);
        let worst = preempted.max_by(|a, b| a.share_off_core().total_cmp(&b.share_off_core()));
        let worst = worst.filter(|usage| usage.share_off_core() > TOLERATED_SHARE_OFF_CORE);
        if let (Some(usage), None, Wait::Poll) = (worst, crowded_core, params.run.wait) {
            warnings.push(WarningKind::Preempted { role, share: usage.share_off_core(), times: usage.preemptions });
        }
    }
    warnings.extend(outcome.latency.as_ref().and_then(WarningKind::about_samples));
    warnings.extend(params.run.verify.then_some(WarningKind::VerifyInTiming));
    warnings.into_iter().for_each(|warning| outcome.warn(warning));
}
