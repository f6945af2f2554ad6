//! Adding a soak's intervals up to one result, in constant memory.

use std::collections::BTreeMap;
use std::time::Duration;

use model::hardware::{Counters, sum_of};
use model::plan::{Case, Role};
use model::report::{
    Details, Direction, Load, Outage, Outcome, Rail, Status, Throughput, Warning, WarningCode, WarningKind,
};
use model::stats::{Interval, Latency, Stall};

/// Of intervals, stalls and outages.
const MOST_LISTED: usize = 100;
/// These follow from the totals, and one interval's would misstate them.
const RENEWED_WARNINGS: [WarningCode; 7] = [
    WarningCode::FewSamples,
    WarningCode::Stalls,
    WarningCode::Loss,
    WarningCode::Retransmits,
    WarningCode::ReceiverNotReady,
    WarningCode::LinkErrors,
    WarningCode::Congestion,
];

#[derive(Default)]
pub struct SoakTotal {
    total: Option<Outcome>,
    intervals: u64,
    failed_intervals: u64,
    /// The first interval that did not end well.
    failure: Option<(Status, String)>,
    outages: Vec<Outage>,
    outage_count: u64,
    is_down: bool,
}

impl SoakTotal {
    pub fn add(&mut self, mut next: Outcome) {
        self.note_ending(&next);
        if next.details.ended_in_warmup && self.total.is_some() {
            next =
                Outcome { flow: Throughput::default(), latency: None, stalls: Vec::new(), rails: Vec::new(), ..next };
        }
        let offset_ns = self.total.as_ref().and_then(|total| total.flow.elapsed_ns).unwrap_or(0);
        next.stalls.iter_mut().for_each(|stall| stall.start_ns += offset_ns);
        next.intervals = Vec::from_iter(as_interval(next.flow, offset_ns));
        match &mut self.total {
            Some(total) => add_outcome(total, next),
            None => self.total = Some(next),
        }
    }

    fn note_ending(&mut self, next: &Outcome) {
        let error = next.error.as_deref().unwrap_or_default().to_owned();
        let has_failed = matches!(next.status, Status::Failed | Status::Skipped);
        self.intervals += 1;
        self.failed_intervals += u64::from(has_failed);
        if !next.is_ok() {
            self.failure.get_or_insert((next.status, error.clone()));
        }
        match (self.is_down, self.outages.last_mut()) {
            (false, _) if has_failed => {
                self.outage_count += 1;
                let outage = Outage { started_at: last_traffic(next), ended_at: None, error };
                self.outages.extend((self.outages.len() < MOST_LISTED).then_some(outage));
            }
            (true, Some(last)) if next.is_ok() => last.ended_at = last.ended_at.take().or(next.started_at.clone()),
            _ => {}
        }
        self.is_down = has_failed || self.is_down && !next.is_ok();
    }

    /// A soak with an outage has failed, though it went on. `case` is the whole one.
    pub fn finish(self, case: &Case, keeps_going: bool) -> Outcome {
        let mut total = self.total.unwrap_or_else(|| Outcome::new(case));
        if total.status == Status::Skipped && self.intervals == 1 {
            return total;
        }
        total.params.set_length(case.params.length());
        total.details.soak_intervals = Some(self.intervals);
        if total.details.receivers.len() > 1 {
            // The worst of each interval would add up to less than any of them got.
            total.take_worst_receiver();
            total.load.iter_mut().for_each(|load| load.achieved_per_sec = total.flow.messages_per_sec.unwrap_or(0.0));
        }
        if let Some((status, error)) = self.failure {
            total.status = if status == Status::Interrupted { status } else { Status::Failed };
            total.error = Some(match self.failed_intervals {
                1.. if keeps_going => {
                    format!("{} of {} intervals failed; the first: {error}", self.failed_intervals, self.intervals)
                        .into()
                }
                _ => error.into(),
            });
        }
        if keeps_going {
            total.outages = self.outages;
            total.details.outage_count = Some(self.outage_count).filter(|count| *count > 0);
        }
        if self.intervals > 1 {
            renew_warnings(&mut total);
        }
        total
    }
}

/// When messages last completed in an interval that failed, to a fiftieth of its time and no later than that.
fn last_traffic(failed: &Outcome) -> String {
    let started_at = failed.started_at.clone().unwrap_or_default();
    let last = failed.intervals.iter().rfind(|part| part.messages > 0);
    let time = humantime::parse_rfc3339(&started_at).ok().zip(last);
    let time = time.and_then(|(start, last)| start.checked_add(Duration::from_nanos(last.start_ns)));
    time.map_or(started_at, |time| humantime::format_rfc3339_millis(time).to_string())
}

fn renew_warnings(total: &mut Outcome) {
    total
        .warnings
        .retain(|warning| !RENEWED_WARNINGS.contains(&warning.code) && warning.code != WarningCode::CountersStuck);
    let Details { stall_count, longest_stall_ns, posted, .. } = total.details;
    let others = [
        total.latency.as_ref().and_then(WarningKind::about_samples),
        stall_count.zip(longest_stall_ns).map(|(count, longest_ns)| WarningKind::Stalls { count, longest_ns }),
        total.lost_messages.filter(|lost| *lost > 0).zip(posted).map(|(lost, sent)| WarningKind::Loss { lost, sent }),
    ];
    let warnings = WarningKind::about_counters(&total.counters, false).into_iter().chain(others.into_iter().flatten());
    warnings.for_each(|warning| total.warn(warning));
}

fn as_interval(flow: Throughput, start_ns: u64) -> Option<Interval> {
    Some(Interval {
        start_ns,
        elapsed_ns: flow.elapsed_ns?,
        messages: flow.messages?,
        gbits_per_sec: flow.gbits_per_sec?,
    })
}

fn add_count(total: &mut Option<u64>, next: Option<u64>) {
    *total = total.iter().copied().chain(next).reduce(u64::saturating_add);
}

fn add_flow(total: &mut Throughput, next: Throughput) {
    add_count(&mut total.messages, next.messages);
    add_count(&mut total.bytes, next.bytes);
    add_count(&mut total.elapsed_ns, next.elapsed_ns);
    if let (Some(messages), Some(bytes), Some(elapsed_ns)) = (total.messages, total.bytes, total.elapsed_ns) {
        *total = Throughput::new(messages, bytes, elapsed_ns);
    }
}

fn add_latency(total: &mut Option<Latency>, next: Option<Latency>) {
    *total = total.take().into_iter().chain(next).reduce(|total, next| total.merged(&next));
}

fn add_counters(total: &mut BTreeMap<Role, Counters>, next: BTreeMap<Role, Counters>) {
    for (role, counters) in next {
        let sum = total.entry(role).or_default();
        *sum = sum_of([&*sum, &counters]);
    }
}

fn add_verified(total: &mut Option<bool>, next: Option<bool>) {
    *total = total.iter().copied().chain(next).min();
}

fn add_warnings(total: &mut Vec<Warning>, mut next: Vec<Warning>) {
    next.retain(|new| total.iter().all(|known| known.code != new.code));
    total.extend(next);
}

/// Parts are told apart by `key`, since a connection that was made anew may have others.
fn add_parts<T, K: PartialEq>(total: &mut Vec<T>, next: Vec<T>, key: impl Fn(&T) -> K, add: impl Fn(&mut T, T)) {
    for part in next {
        match total.iter_mut().find(|known| key(known) == key(&part)) {
            Some(known) => add(known, part),
            None => total.push(part),
        }
    }
}

fn add_directions(total: &mut Vec<Direction>, next: Vec<Direction>) {
    add_parts(
        total,
        next,
        |way| way.from,
        |total, next| {
            add_flow(&mut total.flow, next.flow);
            add_latency(&mut total.latency, next.latency);
        },
    );
}

fn add_rail(total: &mut Rail, next: Rail) {
    if total.is_ok() {
        (total.status, total.error) = (next.status, next.error);
    }
    total.lags |= next.lags;
    add_flow(&mut total.flow, next.flow);
    add_count(&mut total.lost_messages, next.lost_messages);
    add_latency(&mut total.latency, next.latency);
    add_counters(&mut total.counters, next.counters);
    add_verified(&mut total.verified, next.verified);
    add_directions(&mut total.directions, next.directions);
    add_count(&mut total.stall_count, next.stall_count);
    total.longest_stall_ns = total.longest_stall_ns.max(next.longest_stall_ns);
    add_warnings(&mut total.warnings, next.warnings);
}

fn add_load(total: &mut Load, next: Load) {
    total.unsent_messages = total.unsent_messages.saturating_add(next.unsent_messages);
    total.sustained &= next.sustained;
    add_latency(&mut total.post_to_completion, next.post_to_completion);
    for (total, next) in total.parts.iter_mut().zip(next.parts) {
        add_flow(&mut total.flow, next.flow);
        add_latency(&mut total.latency, next.latency);
    }
}

fn add_details(total: &mut Details, next: Details) {
    let packets = |details: &Details| Some(details.packets_per_message? * details.posted? as f64);
    let packets = packets(total).zip(packets(&next)).map(|(total, next)| total + next);
    add_count(&mut total.posted, next.posted);
    total.packets_per_message = packets.zip(total.posted).map(|(packets, posted)| packets / posted.max(1) as f64);
    add_count(&mut total.completions, next.completions);
    add_count(&mut total.received, next.received);
    add_count(&mut total.verified_messages, next.verified_messages);
    add_count(&mut total.empty_polls, next.empty_polls);
    add_count(&mut total.stall_count, next.stall_count);
    total.longest_stall_ns = total.longest_stall_ns.max(next.longest_stall_ns);
    total.timestamps = total.timestamps.into_iter().chain(next.timestamps).reduce(|total, next| total.merge(next));
    total.ended_in_warmup &= next.ended_in_warmup;
    next.cpu_ns.into_iter().for_each(|(role, nanos)| *total.cpu_ns.entry(role).or_default() += nanos);
    add_directions(&mut total.directions, next.directions);
    total.parts.iter_mut().zip(next.parts).for_each(|(total, next)| add_flow(&mut total.flow, next.flow));
    total.background.iter_mut().zip(next.background).for_each(|(total, next)| add_flow(total, next));
    for (total, next) in total.verbs.iter_mut().zip(next.verbs) {
        add_flow(&mut total.flow, next.flow);
        add_latency(&mut total.latency, next.latency);
    }
    if total.receivers.is_empty() {
        total.receivers = next.receivers;
    } else {
        for (total, next) in total.receivers.iter_mut().zip(next.receivers) {
            add_flow(&mut total.flow, next.flow);
            total.lost_messages = total.lost_messages.saturating_add(next.lost_messages);
        }
    }
    for (total, next) in total.threads.iter_mut().zip(next.threads) {
        add_flow(&mut total.flow, next.flow);
        add_latency(&mut total.latency, next.latency);
    }
}

fn add_outcome(total: &mut Outcome, next: Outcome) {
    total.ended_at = next.ended_at;
    add_flow(&mut total.flow, next.flow);
    add_count(&mut total.lost_messages, next.lost_messages);
    add_latency(&mut total.latency, next.latency);
    add_counters(&mut total.counters, next.counters);
    add_verified(&mut total.verified, next.verified);
    add_parts(&mut total.rails, next.rails, |rail| rail.client_device.clone(), add_rail);
    add_details(&mut total.details, next.details);
    add_warnings(&mut total.warnings, next.warnings);
    match (&mut total.load, next.load) {
        (Some(load), Some(next)) => add_load(load, next),
        (load, next) => *load = load.take().or(next),
    }
    total.load.iter_mut().for_each(|load| load.achieved_per_sec = total.flow.messages_per_sec.unwrap_or(0.0));
    add_stalls(&mut total.stalls, next.stalls);
    add_intervals(&mut total.intervals, next.intervals);
}

/// Keeps the longest.
fn add_stalls(total: &mut Vec<Stall>, next: Vec<Stall>) {
    total.extend(next);
    total.sort_by_key(|stall| std::cmp::Reverse(stall.length_ns));
    total.truncate(MOST_LISTED);
    total.sort_by_key(|stall| stall.start_ns);
}

/// Joins the two neighbours that are shortest together, so that all stay of about one length.
fn add_intervals(total: &mut Vec<Interval>, next: Vec<Interval>) {
    total.extend(next);
    let shortest = (1..total.len()).min_by_key(|at| total[at - 1].elapsed_ns + total[*at].elapsed_ns);
    if let Some(at) = shortest.filter(|_| total.len() > MOST_LISTED) {
        let later = total.remove(at);
        let earlier = &mut total[at - 1];
        let bits = [&*earlier, &later].map(|part| part.gbits_per_sec * part.elapsed_ns as f64);
        earlier.elapsed_ns += later.elapsed_ns;
        earlier.messages += later.messages;
        earlier.gbits_per_sec = (bits[0] + bits[1]) / earlier.elapsed_ns as f64;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use model::error::failed;
    use model::plan::{Params, Scenario};

    fn soaked(intervals: u64, fails: impl Fn(u64) -> bool) -> Outcome {
        let case = Case::new(Scenario::Bw, Params::default());
        let mut total = SoakTotal::default();
        for number in 0..intervals {
            let mut next = Outcome::ended_by(&case, Status::Failed, &failed!("down at {number}"));
            if !fails(number) {
                next = Outcome { flow: Throughput::new(10, 1000, 100), ..Outcome::new(&case) };
                next.stalls = vec![Stall { start_ns: 7, length_ns: number }];
                next.counters.insert(Role::Server, [("packet_seq_err".into(), 2)].into());
            }
            total.add(Outcome { started_at: Some(number.to_string()), ..next });
        }
        total.finish(&case, true)
    }

    #[test]
    fn totals_are_exact_and_lists_are_bounded() {
        let total = soaked(5000, |number| number % 10 == 9);
        assert_eq!(
            (total.flow, total.counters[&Role::Server]["packet_seq_err"]),
            (Throughput::new(45_000, 4_500_000, 450_000), 9000)
        );
        assert_eq!([total.intervals.len(), total.stalls.len(), total.outages.len()], [100; 3]);
        assert_eq!(
            (total.details.outage_count, total.stalls[99]),
            (Some(500), Stall { start_ns: 449_907, length_ns: 4998 })
        );
        assert!(total.intervals.windows(2).all(|two| two[0].start_ns + two[0].elapsed_ns == two[1].start_ns));
        assert!(
            total.intervals.iter().all(|each| each.elapsed_ns < 10_000 && (each.gbits_per_sec - 80.0).abs() < 1e-9)
        );
    }

    #[test]
    fn each_receiver_has_its_own_total_and_the_worst_stands_for_all() {
        let case = Case::new(Scenario::Bw, Params::default());
        let mut total = SoakTotal::default();
        for losses in [[0, 0], [3, 0], [0, 5], [1, 0]] {
            let receiver = |lost_messages| model::report::ReceiverFigures {
                hostname: None,
                device: String::new(),
                flow: Throughput::new(10 - lost_messages, 10 - lost_messages, 100),
                lost_messages,
            };
            let mut next = Outcome::new(&case);
            next.details.receivers = losses.map(receiver).into();
            next.take_worst_receiver();
            total.add(next);
        }
        let total = total.finish(&case, false);
        let each = Vec::from_iter(total.details.receivers.iter().map(|each| (each.flow.messages, each.lost_messages)));
        assert_eq!(each, [(Some(36), 4), (Some(35), 5)]);
        assert_eq!((total.flow, total.lost_messages), (Throughput::new(35, 35, 400), Some(5)));
    }

    #[test]
    fn an_outage_starts_when_the_traffic_stopped() {
        let part = |second: u64, messages| Interval {
            start_ns: second * 1_000_000_000,
            elapsed_ns: 1,
            messages,
            gbits_per_sec: 0.0,
        };
        let mut failed = Outcome::new(&Case::new(Scenario::Bw, Params::default()));
        failed.started_at = Some("2026-01-01T00:00:00.000Z".into());
        failed.intervals = vec![part(0, 9), part(70, 9), part(140, 0)];
        assert_eq!(last_traffic(&failed), "2026-01-01T00:01:10.000Z");
    }

    #[test]
    fn an_outage_lasts_until_the_next_good_interval_and_fails_the_soak() {
        let total = soaked(9, |number| [2, 3, 4, 8].contains(&number));
        let outages: Vec<_> =
            total.outages.iter().map(|outage| (&*outage.started_at, outage.ended_at.as_deref())).collect();
        assert_eq!((outages, total.status), (vec![("2", Some("5")), ("8", None)], Status::Failed));
        assert_eq!(&*total.error.unwrap(), "4 of 9 intervals failed; the first: down at 2");
        assert!(soaked(3, |_| false).is_ok());
    }
}
