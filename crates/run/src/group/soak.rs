//! A step in intervals. Its queue pairs stay and its traffic never rests, unless a failure makes it connect again.

use std::rc::Rc;
use std::time::{Duration, Instant, SystemTime};

use device::host::signals;
use link::FlowMeasurement;
use link::figures::Extent;
use model::error::{Error, Kind, Reason, failed};
use model::plan::Soak;
use model::report::{Outcome, Status, WarningKind};

use super::job_result::{JobMeasurement, Planned};
use super::soak_log::SoakLog;
use super::{Ranks, name_ends};
use crate::{Job, OnInterval, Results, Step, timestamp};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// Connecting again rests the flows that still run, so they get this long between attempts.
const LEAST_TIME_CONNECTED: Duration = Duration::from_secs(10);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// One job's part in the soak.
#[derive(Default)]
struct SoakedJob {
    /// As it first ran.
    planned: Option<Planned>,
    /// Of its connections before the current one.
    earlier: JobMeasurement,
    current: JobMeasurement,
    /// The losses that the intervals have told of, as [`losses`] lists them: on the current connection, and in all.
    told_now: Vec<u64>,
    told: Vec<u64>,
    current_intervals: u64,
    /// One of its connections ended with messages in flight.
    was_cut_short: bool,
    /// It has failed on the current connection, and has more intervals there only while it carries.
    is_out: bool,
    /// It cannot run at all, or its rank is lost.
    is_given_up: bool,
    /// Given while it has never run.
    refusal: Option<Outcome>,
    log: SoakLog,
}

struct Soaking<'a> {
    step: &'a Step,
    soak: Soak,
    jobs: Vec<SoakedJob>,
    number: u64,
    /// When the interval before ended, or the connection began.
    since: SystemTime,
    /// Outcomes with the places of their jobs.
    tell: &'a mut dyn FnMut(u64, Vec<(usize, Outcome)>),
}

pub fn run(ranks: &mut Ranks, step: &Step, soak: Soak, on_interval: OnInterval) -> Results {
    let facts = ranks.facts.clone();
    let tell = &mut |number, outcomes: Vec<(usize, Outcome)>| {
        let named = |(place, mut outcome): (usize, Outcome)| {
            name_ends(&facts, &step.jobs[place].route, &mut outcome);
            outcome
        };
        on_interval(number, outcomes.into_iter().map(named).collect());
    };
    let jobs = step.jobs.iter().map(|_| SoakedJob::default()).collect();
    let mut soaking = Soaking { step, soak, jobs, number: 0, since: SystemTime::now(), tell };
    let (began, whole) = (Instant::now(), step.jobs[0].case.params.known_time());
    let shortest = soak.interval.min(LONGEST_RETRY_PAUSE) / 4;
    let left = || whole.saturating_sub(began.elapsed()).max(shortest);
    let mut is_first = true;
    let cause = loop {
        let tried_at = Instant::now();
        let cause = soaking.connect_and_run(ranks, if is_first { None } else { Some(&left) });
        is_first = false;
        let is_final = cause.as_ref().is_some_and(|cause| cause.kind() == Kind::Interrupted || ranks.again.is_none());
        if is_final || !soak.keeps_going || !soaking.jobs.iter().any(|job| job.is_out && !job.is_given_up) {
            break cause;
        }
        ranks.forget_ports();
        while tried_at.elapsed() < soak.interval.min(LONGEST_RETRY_PAUSE) && signals::check().is_ok() {
            std::thread::sleep(POLL_INTERVAL);
        }
        if left() == shortest || signals::check().is_err() {
            break signals::check().err();
        }
    };
    let outcomes = soaking.jobs.into_iter().zip(&step.jobs).map(|(soaked, job)| soaked.total(job, soak)).collect();
    Results { outcomes, cause }
}

impl Ranks {
    /// After a failure. A pair closes its devices too, since an open one keeps its driver from being reset.
    fn forget_ports(&mut self) {
        match &mut self.session {
            Some(session) if session.leader.group.is_mesh => session.pairings.clear(),
            Some(session) if !session.has_ended => {
                self.session.take().iter().for_each(|session| session.leader.group.dismiss())
            }
            _ => self.session = None,
        }
    }
}

impl Soaking<'_> {
    /// Runs on one connection, for the time that is `left` if it is not the first. Returns why the session ended.
    fn connect_and_run(&mut self, ranks: &mut Ranks, left: Option<&dyn Fn() -> Duration>) -> Option<Error> {
        self.since = SystemTime::now();
        let session = ranks.session();
        let (left, connected_at) = (left.map(|left| left()), Instant::now());
        let places = Vec::from_iter((0..self.jobs.len()).filter(|place| !self.jobs[*place].is_given_up));
        let mut step = Step { jobs: Vec::new(), ..*self.step };
        for &place in &places {
            let Job { route, case } = self.step.jobs[place].clone();
            step.jobs
                .push(Job { route, case: left.map_or(case.clone(), |left| Rc::new(case.resumed(self.number, left))) });
            self.jobs[place].begin_connection();
        }
        let connected = session.and_then(|session| match session.prepare(&step) {
            Ok((order, prepared)) => Ok((session, order, prepared)),
            Err(error) => Err(session.fail(error)),
        });
        let (session, order, prepared) = match connected {
            Ok(connected) => connected,
            Err(cause) => {
                self.end_interval(
                    places.into_iter().zip(Results::failed(&step, cause.clone()).outcomes).collect(),
                    SystemTime::now(),
                );
                return Some(cause);
            }
        };
        let (mut running, mut unready) = (Vec::new(), Vec::new());
        for (&place, job) in places.iter().zip(prepared) {
            match job {
                Ok(planned) => running.push((place, planned)),
                Err(outcome) => unready.push((place, *outcome)),
            }
        }

        let (mut flows, mut cause) = session.run_flows(&order, &mut |mut flows, ended_at| {
            let mut outcomes = std::mem::take(&mut unready);
            outcomes.extend(self.read(&running, &mut flows, None, false));
            let has_carried = outcomes.iter().any(|(_, outcome)| outcome.flow.messages > Some(0));
            self.end_interval(outcomes, ended_at);
            if self.soak.keeps_going && self.jobs.iter().any(|job| job.is_out && !job.is_given_up) {
                return has_carried && connected_at.elapsed() < LEAST_TIME_CONNECTED;
            }
            running.iter().any(|(place, _)| !self.jobs[*place].is_out)
        });
        let mut outcomes = unready;
        outcomes.extend(self.read(&running, &mut flows, cause.as_ref(), true));
        self.end_interval(outcomes, SystemTime::now());
        for (place, planned) in &running {
            let job = &mut self.jobs[*place];
            job.was_cut_short |= cause.is_some();

            if !session.leader.group.is_mesh && cause.is_none() {
                let (outcome, fault) = planned.describe(&job.current, Extent::Whole, None);
                session.settle(outcome, &job.current, fault, &mut cause);
            }
        }
        cause
    }

    /// Adds an interval to each job's sum, and returns the outcomes of those that are still in, or still carry.
    fn read(
        &mut self,
        running: &[(usize, Planned)],
        flows: &mut [FlowMeasurement],
        cause: Option<&Error>,
        is_last: bool,
    ) -> Vec<(usize, Outcome)> {
        let mut outcomes = Vec::new();
        for (place, planned) in running {
            let job = &mut self.jobs[*place];
            let mut measured = planned.take(flows);
            let (mut outcome, _) = planned.describe(&measured, Extent::Part, cause);
            // A warm-up's figures stand for the soak only if it has no others.
            if outcome.details.ended_in_warmup && !job.log.is_empty() {
                measured.rails.iter_mut().for_each(|(_, flow)| flow.ends.clear());
            }
            job.planned.get_or_insert_with(|| planned.clone());
            job.current.merge(&measured);
            // The last interval may be too short for the ports' counters to show that the path is still dead.
            if is_last && job.is_out && outcome.counts_only_what_was_sent() {
                continue;
            }
            if !job.is_out || outcome.flow.messages > Some(0) {
                job.count_losses(planned, &mut outcome, is_last && cause.is_none());
                if is_last && outcome.is_ok() {
                    let (whole, _) = planned.describe(&job.current, Extent::Whole, None);
                    (outcome.status, outcome.error) = (whole.status, whole.error);
                }
                outcomes.push((*place, outcome));
            }
        }
        outcomes
    }

    fn end_interval(&mut self, mut outcomes: Vec<(usize, Outcome)>, now: SystemTime) {
        // The first interval of a connection starts after its set-up and its warm-up.
        let longest = outcomes.iter().filter_map(|(_, outcome)| outcome.flow.elapsed_ns).max();
        let is_first = outcomes.iter().all(|(place, _)| self.jobs[*place].current_intervals == 0);
        let measured_from = longest.and_then(|nanos| now.checked_sub(Duration::from_nanos(nanos)));
        let started = measured_from.filter(|from| is_first && *from > self.since).unwrap_or(self.since);
        self.since = now;
        outcomes.sort_by_key(|(place, _)| *place);
        outcomes.retain_mut(|(place, outcome)| {
            let job = &mut self.jobs[*place];
            job.is_out |= !outcome.is_ok();
            job.current_intervals += 1;
            if job.log.is_empty() && outcome.status == Status::Skipped {
                (job.refusal, job.is_given_up) = (Some(outcome.clone()), true);
                return false;
            }
            job.is_given_up |= outcome.cause.as_ref().is_some_and(|cause| cause.reason() == Some(Reason::RankLost));
            (outcome.started_at, outcome.ended_at) = (Some(timestamp(started)), Some(timestamp(now)));
            job.log.add(outcome);
            true
        });
        if !outcomes.is_empty() {
            (self.tell)(self.number, outcomes);
            self.number += 1;
        }
    }
}

/// An outcome's own count of lost messages, and then each rail's and each receiver's.
fn losses(outcome: &mut Outcome) -> Vec<&mut u64> {
    let mut counts = vec![outcome.lost_messages.get_or_insert(0)];
    counts.extend(outcome.rails.iter_mut().map(|rail| rail.lost_messages.get_or_insert(0)));
    counts.extend(outcome.details.receivers.iter_mut().map(|receiver| &mut receiver.lost_messages));
    counts
}

impl SoakedJob {
    fn begin_connection(&mut self) {
        self.earlier.append(std::mem::take(&mut self.current));
        (self.told_now, self.current_intervals, self.is_out) = (Vec::new(), 0, false);
    }

    /// On UC and UD, an interval tells of the losses that have become certain in it. Until the ends have drained, as
    /// many messages as the queues hold may only be late.
    fn count_losses(&mut self, planned: &Planned, interval: &mut Outcome, has_drained: bool) {
        let case = &planned.resolved.case;
        let params = &case.params;
        if params.traffic.transport.is_reliable() || interval.details.received.is_none() {
            return;
        }
        if !case.is_ping_pong() {
            let (mut so_far, _) = planned.describe(&self.current, Extent::Whole, None);
            let queued =
                u64::from(params.traffic.depth + params.queues.recv_depth.unwrap_or(0)) * u64::from(params.traffic.qps);
            let unsure = if has_drained { 0 } else { queued * u64::from(params.senders()) };
            let (certain, counts) = (losses(&mut so_far), losses(interval));
            self.told_now.resize(counts.len(), 0);
            self.told.resize(counts.len(), 0);
            for (place, (count, certain)) in counts.into_iter().zip(certain).enumerate() {
                *count = certain.saturating_sub(unsure).saturating_sub(self.told_now[place]);
                self.told_now[place] += *count;
                self.told[place] += *count;
            }
        }
        if let (Some(lost @ 1..), Some(0), Status::Ok) =
            (interval.lost_messages, interval.flow.messages, interval.status)
        {
            let fault = failed!(
                "{lost} messages were lost, and none arrived; {}",
                planned.pairing.rails[0].endpoints[0].port.path_advice()
            );
            *interval = interval.clone().cut_short(Status::Failed, &fault);
        }
    }

    fn total(mut self, job: &Job, soak: Soak) -> Outcome {
        if let Some(refusal) = self.refusal {
            return refusal;
        }
        self.begin_connection();
        let mut total = Outcome::new(&job.case);
        if let Some(planned) = &self.planned {
            // The log has the failures, and the figures are of all that was measured.
            let faults: Vec<_> = self.earlier.rails.iter_mut().map(|(_, flow)| flow.fault.take()).collect();
            let is_whole = !self.was_cut_short && faults.iter().all(Option::is_none);
            total = planned.describe(&self.earlier, if is_whole { Extent::Whole } else { Extent::Part }, None).0;
            for (rail, fault) in total.rails.iter_mut().zip(faults) {
                if let Some(fault) = fault {
                    (rail.status, rail.error) = (Status::Failed, Some(fault.words()));
                }
            }
            if !is_whole && !self.told.is_empty() {
                losses(&mut total).into_iter().zip(&self.told).for_each(|(count, told)| *count = *told);
                if let (lost @ 1.., Some(sent)) = (self.told[0], total.details.posted) {
                    total.warn(WarningKind::Loss { lost, sent });
                }
            }
            total.params.set_length(job.case.params.length());
        }
        self.log.conclude(&mut total, soak.keeps_going);
        total
    }
}
