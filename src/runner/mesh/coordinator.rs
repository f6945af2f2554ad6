//! Rank 0's other job: calling each step, and writing the one report.

use std::collections::{BTreeMap, HashMap};

use std::time::Instant;

use socket2::Socket;

use super::ledger::Ledger;
use super::roster::Roster;
use super::{Cue, Flow, Setup};
use crate::analysis::limits::verdict;
use crate::error::{Result, failed};
use crate::plan::{Case, Pair, Seat};
use crate::report::mesh::Ends;
use crate::report::{Journal, Outcome, Status};
use crate::runner::Observer;

pub fn run(setup: &Setup, listener: Socket, journal: &mut Journal, observer: &mut impl Observer) -> Result<()> {
    let mut roster = Roster::gather(setup, listener)?;
    let mut ledger = Ledger::new(setup);
    let plan = &setup.plan;
    let runs = plan.runs();
    let steps = setup.pattern.steps(setup.membership.ranks);
    journal.report.hosts = roster.hosts();
    journal.report.suite = plan.suite.clone();
    observer.connected(&journal.report, &plan.cases, &runs.repeat(steps as usize), Default::default());
    let mut unsaved = Vec::new();
    let mut save_at = Instant::now();
    let mut conduct = || {
        journal.begin()?;
        for (run, step) in runs.iter().flat_map(|run| (0..steps).map(move |step| (run, step))) {
            let case = plan.cases[run.case].for_repeat(run.repeat);
            observer.starting(&case);
            let mut results =
                play(&mut roster, &case, &setup.pattern.step(setup.membership.ranks, step), ledger.is_brief())?;
            for ((from, to), outcome) in &mut results {
                outcome.case = run.case;
                outcome.repeat = run.repeat;
                outcome.expectations = outcome.judge(&case.limits);
                outcome.ends = Some(Ends { client: roster.member(*from), server: roster.member(*to) });
                // Other flows move the same port's counters.
                outcome.details.packets_per_message = None;
            }
            let kept = ledger.enter(run.case, step == 0, results);
            kept.iter().for_each(|outcome| observer.finished(outcome));
            unsaved.extend(kept);
            // A large mesh's matrices take long to write, so that gets a twentieth of the time at most.
            let now = Instant::now();
            if now >= save_at {
                journal.report.mesh = Some(ledger.summary(roster.lost_ranks()));
                journal.add_all(unsaved.drain(..))?;
                save_at = now + 20 * now.elapsed();
            }
        }
        Ok(())
    };
    let ending: Result<()> = conduct();
    roster.notice_deaths();
    let lost_ranks = roster.lost_ranks();
    roster.dismiss(&Cue::End);
    let first_loss = lost_ranks.first().map(|first| {
        failed!("{} of the ranks were lost; the first is {}: {}", lost_ranks.len(), first.member, first.reason)
    });
    journal.report.mesh = Some(ledger.summary(lost_ranks));
    journal.report.results.extend(unsaved);
    journal.end(ending.is_ok(), crate::analysis::summarise)?;
    ending.and(first_loss.map_or_else(|| verdict(&journal.report), Err))
}

/// Gives each polling end of a step a place among those that share its cores.
fn seats(roster: &Roster, case: &Case, pairs: &[Pair]) -> Vec<[Seat; 2]> {
    let polls = case.polling_ends();
    let mut counts = HashMap::<&str, u32>::new();
    let mut take = |rank, polls: bool| {
        let count = counts.entry(roster.cores(rank)).or_default();
        std::mem::replace(count, *count + u32::from(polls))
    };
    let places: Vec<_> =
        pairs.iter().map(|(from, to)| [(*from, take(*from, polls[0])), (*to, take(*to, polls[1]))]).collect();
    places.into_iter().map(|ends| ends.map(|(rank, place)| Seat { place, of: counts[roster.cores(rank)] })).collect()
}

/// One step: every flow gets an outcome, whatever becomes of its ranks.
fn play(roster: &mut Roster, case: &Case, pairs: &[Pair], is_brief: bool) -> Result<Vec<(Pair, Outcome)>> {
    roster.notice_deaths();
    let live: Vec<_> =
        pairs.iter().copied().filter(|(from, to)| roster.loss(*from).or(roster.loss(*to)).is_none()).collect();
    let mut duties = BTreeMap::<u32, (Vec<u32>, Vec<Flow>)>::new();
    for ((from, to), seats) in live.iter().zip(seats(roster, case, &live)) {
        if let Some(server) = roster.address(*from, *to) {
            let (servers, flows) = duties.entry(*from).or_default();
            servers.push(*to);
            flows.push(Flow { server, seats });
        }
    }
    for (rank, (_, flows)) in &mut duties {
        roster.tell(*rank, &Cue::Step { case: Box::new(case.clone()), flows: std::mem::take(flows), is_brief })?;
    }
    duties.keys().try_for_each(|rank| roster.hear::<()>(*rank).map(drop))?;
    duties.keys().try_for_each(|rank| roster.tell(*rank, &Cue::Go))?;
    let mut outcomes = HashMap::new();
    for (rank, (servers, _)) in &duties {
        let heard: Vec<Outcome> = roster.hear(*rank)?.unwrap_or_default();
        outcomes.extend(servers.iter().map(|server| (*rank, *server)).zip(heard));
    }
    crate::host::signals::check()?;
    roster.notice_deaths();
    let result = |pair: &Pair| {
        let outcome = match (outcomes.remove(pair), roster.loss(pair.0).or(roster.loss(pair.1))) {
            (Some(outcome), loss) if outcome.is_ok() || loss.is_none() => outcome,
            (_, loss) => {
                Outcome::ended_by(case, Status::Failed, &loss.unwrap_or_else(|| failed!("its client gave no result")))
            }
        };
        (*pair, outcome)
    };
    Ok(pairs.iter().map(result).collect())
}
