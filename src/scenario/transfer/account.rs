//! What each end saw, and the result that the two accounts add up to.

use serde::{Deserialize, Serialize};

use super::crew::Shift;
use super::offered::Offered;
use super::shape::Shape;
use crate::device::{Counters, Tallied};
use crate::engine::Findings;
use crate::error::{Result, failed};
use crate::host::clock::{Clock, Ticks};
use crate::host::cpu::Usage;
use crate::plan::Role;
use crate::plan::{Case, Params, Wait};
use crate::report::{Direction, Doubt, Flow, Outcome, ThreadFigures};
use crate::scenario::Session;
use crate::stats::{Definition, Intervals, Latency, Recorder};

/// Less time off the core than this is the kernel's ordinary housekeeping.
const TOLERATED_SHARE_OFF_CORE: f64 = 0.01;

/// Messages over one end's clock, with all its threads together.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Stretch {
    messages: u64,
    elapsed_ns: u64,
    intervals: Intervals,
}

impl Stretch {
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

    fn flow(&self, params: &Params, offered: Option<&Offered>) -> Flow {
        let mixed =
            offered.filter(|_| !params.mix.is_empty()).map(|offered| offered.sum(params, |part| part.size_bytes));
        Flow::new(self.messages, mixed.unwrap_or(self.messages.saturating_mul(params.size_bytes)), self.elapsed_ns)
    }
}

#[derive(Clone, Serialize, Deserialize)]
struct Sent {
    stretch: Stretch,
    latency: Recorder,
    posted: u64,
    completions: u64,
    unanswered: u64,
    sample_every: Option<u64>,
    threads: Vec<ThreadFigures>,
    offered: Option<Offered>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Account {
    sent: Option<Sent>,
    received: Option<u64>,
    /// Where sending proves nothing.
    arrivals: Option<Stretch>,
    counters: Counters,
    findings: Findings,
    usages: Vec<Usage>,
    crowded_core: Option<usize>,
}

/// In an open loop, the latency that counts is that from when a message was due.
fn latency(shape: &Shape, measured: &Recorder, offered: Option<&Offered>) -> Option<Latency> {
    match offered {
        Some(offered) => offered.latency().summary(Definition::DueToCompletion),
        None => measured.summary(if shape.ping_pong { Definition::RoundTrip } else { Definition::PostToCompletion }),
    }
}

impl Sent {
    fn of(role: Role, shape: &Shape, shifts: &[Shift], is_software: bool) -> Self {
        let stretch = |shifts: &[Shift]| {
            Stretch::of(
                shifts.iter().map(|Shift { tally, .. }| (tally.messages, tally.start, tally.end, &tally.intervals)),
            )
        };
        let figures = |shift: &Shift| ThreadFigures {
            role,
            cpu: shift.core,
            flow: stretch(std::slice::from_ref(shift)).flow(shape.params, shift.offered.as_ref()),
            latency: latency(shape, &shift.tally.latency, shift.offered.as_ref())
                .map(|latency| Latency { histogram: None, ..latency }),
        };
        let sum = |count: fn(&Shift) -> u64| shifts.iter().map(count).sum();
        Self {
            stretch: stretch(shifts),
            latency: shifts.iter().map(|shift| &shift.tally.latency).collect(),
            posted: sum(|shift| shift.counts.posted),
            completions: sum(|shift| shift.counts.completions),
            unanswered: sum(|shift| shift.counts.unanswered),
            sample_every: shape.sample_every(is_software),
            offered: shifts.iter().map(|shift| shift.offered.as_ref()).collect(),
            threads: if shifts.len() > 1 { shifts.iter().map(figures).collect() } else { Vec::new() },
        }
    }
}

impl Account {
    pub fn new(
        session: &Session,
        shape: &Shape,
        shifts: &[Shift],
        counters: Counters,
        findings: Findings,
        crowded_core: Option<usize>,
    ) -> Self {
        let arrivals = shifts.iter().filter_map(|shift| {
            let arrivals = shift.arrivals.as_ref()?;
            Some((shift.counts.received, arrivals.first?, arrivals.last, &arrivals.intervals))
        });
        let sees_arrivals = if shape.ping_pong { !shape.initiates } else { shape.receives() };
        Self {
            sent: shape.initiates.then(|| Sent::of(session.role, shape, shifts, session.endpoint.port.software)),
            received: sees_arrivals.then(|| shifts.iter().map(|shift| shift.counts.received).sum()),
            arrivals: shifts.iter().any(|shift| shift.arrivals.is_some()).then(|| Stretch::of(arrivals)),
            counters,
            findings,
            usages: shifts.iter().map(|shift| shift.usage).collect(),
            crowded_core,
        }
    }
}

fn total(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    values.into_iter().reduce(u64::saturating_add)
}

/// `accounts` are the client's and the server's.
pub fn settle(case: &Case, shape: &Shape, accounts: [Account; 2], shares_port: bool) -> Result<Outcome> {
    let mut outcome = Outcome::new(case);
    let params = &case.params;
    let [client, server] = &accounts;

    let ways = [(Role::Client, client, server), (Role::Server, server, client)];
    let ways: Vec<_> = ways.into_iter().filter_map(|(role, from, to)| Some((role, from.sent.as_ref()?, to))).collect();
    if ways.len() != 1 + usize::from(params.bidirectional) {
        return Err(failed!("the peer's account of the run does not fit the case"));
    }
    let mut all = Stretch::default();
    for (from, sent, to) in &ways {
        // What arrived counts, over no less time than it took to send.
        let slowest = |arrivals: &Stretch| Stretch {
            elapsed_ns: arrivals.elapsed_ns.max(sent.stretch.elapsed_ns),
            ..arrivals.clone()
        };
        let carried = to.arrivals.as_ref().map_or_else(|| sent.stretch.clone(), slowest);
        all.messages = all.messages.saturating_add(carried.messages);
        all.elapsed_ns = all.elapsed_ns.max(carried.elapsed_ns);
        all.intervals.merge(&carried.intervals);
        outcome.details.threads.extend(sent.threads.iter().cloned());
        if params.bidirectional {
            outcome.details.directions.push(Direction {
                from: *from,
                flow: carried.flow(params, sent.offered.as_ref()),
                latency: latency(shape, &sent.latency, sent.offered.as_ref()),
            });
        }
    }
    let sent = || ways.iter().map(|(_, sent, _)| *sent);
    let measured: Recorder = sent().map(|sent| &sent.latency).collect();
    let offered: Option<Offered> = sent().map(|sent| sent.offered.as_ref()).collect();
    outcome.flow = all.flow(params, offered.as_ref());
    let mean_size = outcome.flow.bytes.unwrap_or(0) as f64 / all.messages.max(1) as f64;
    outcome.intervals = all.intervals.series(all.elapsed_ns.max(1), mean_size);
    outcome.latency = latency(shape, &measured, offered.as_ref());
    let posted = total(sent().map(|sent| sent.posted)).unwrap_or(0);
    outcome.details.posted = Some(posted);
    outcome.details.completions = total(sent().map(|sent| sent.completions));
    outcome.details.received = total(accounts.iter().filter_map(|account| account.received));
    outcome.details.sample_every = sent().find_map(|sent| sent.sample_every);
    if !shape.is_reliable() {
        let unanswered = total(sent().map(|sent| sent.unanswered)).filter(|_| shape.ping_pong);
        outcome.lost_messages = unanswered.or(outcome.details.received.map(|received| posted.saturating_sub(received)));
    }
    let ports = &accounts[..if shares_port { 1 } else { 2 }];
    let packets = ports
        .iter()
        .map(|account| Tallied::PacketsSent.total(&account.counters))
        .collect::<Option<Vec<_>>>()
        .and_then(total);
    outcome.details.packets_per_message = packets.map(|packets| packets as f64 / posted.max(1) as f64);
    for (role, account) in [Role::Client, Role::Server].into_iter().zip(&accounts) {
        outcome.counters.insert(role, account.counters.clone());
        outcome.details.cpu_ns.insert(role, total(account.usages.iter().map(|usage| usage.cpu_ns)).unwrap_or(0));
    }
    if params.verify {
        let findings: Findings = accounts.iter().map(|account| account.findings.clone()).collect();
        outcome.details.verified_messages = Some(findings.checked);
        outcome.set_verdict(findings.fault.or_else(|| (findings.checked == 0).then(|| "no message arrived".into())));
    }
    if all.messages == 0 {
        return Err(failed!("none of {posted} messages arrived; check the path with `rdmabench check`"));
    }
    if let Some(offered) = offered {
        offered.describe(&mut outcome, &measured);
    }
    add_doubts(&mut outcome, &accounts, shares_port);
    Ok(outcome)
}

fn add_doubts(outcome: &mut Outcome, accounts: &[Account; 2], shares_port: bool) {
    let params = &outcome.params;
    let mut doubts = Doubt::about_counters(&outcome.counters, shares_port);
    match outcome.lost_messages {
        Some(lost @ 1..) => doubts.push(Doubt::Loss { lost, sent: outcome.details.posted.unwrap_or(lost) }),
        None if !params.transport.is_reliable() => doubts.push(Doubt::LossUnknown),
        _ => {}
    }
    let crowded_core = accounts.iter().find_map(|account| account.crowded_core);
    doubts.extend(crowded_core.map(Doubt::SharedCore));
    for (role, account) in [Role::Client, Role::Server].into_iter().zip(accounts) {
        let preempted = account.usages.iter().filter(|usage| usage.preemptions > 0);
        let worst = preempted.max_by(|a, b| a.share_off_core().total_cmp(&b.share_off_core()));
        let worst = worst.filter(|usage| usage.share_off_core() > TOLERATED_SHARE_OFF_CORE);
        if let (Some(usage), None, Wait::Poll) = (worst, crowded_core, params.wait) {
            doubts.push(Doubt::Preempted { role, share: usage.share_off_core(), times: usage.preemptions });
        }
    }
    doubts.extend(outcome.latency.as_ref().and_then(Doubt::about_samples));
    doubts.extend(params.verify.then_some(Doubt::VerifyInTiming));
    doubts.into_iter().for_each(|doubt| outcome.warn(doubt));
}
