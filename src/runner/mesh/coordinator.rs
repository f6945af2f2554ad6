//! Rank 0's other job: starting each step, and writing the one report.

use std::collections::{BTreeMap, HashMap};

use std::time::Instant;

use socket2::Socket;

use super::MeshConfig;
use super::ranks::Ranks;
use super::results::MeshResults;
use crate::analysis::limits::verdict;
use crate::control::messages::{FlowOrder, FlowResults, MeshCommand, Ready};
use crate::error::{Result, failed};
use crate::plan::{Case, CoreSlot, Pair};
use crate::report::mesh::Ends;
use crate::report::{Journal, Outcome, Status};
use crate::runner::Observer;

pub fn run(config: &MeshConfig, listener: Socket, journal: &mut Journal, observer: &mut impl Observer) -> Result<()> {
    let mut ranks = Ranks::gather(config, listener)?;
    let mut kept_results = MeshResults::new(config);
    // Flows are held against each other, and so must all have the same settings.
    let as_first = ranks.has_first_release().then(|| config.plan.with_first_defaults());
    if as_first.is_some() {
        crate::host::console::note("note: some ranks run the first release, so all use its defaults");
    }
    let plan = as_first.as_ref().unwrap_or(&config.plan);
    let runs = plan.runs();
    let steps = config.pattern.steps(config.membership.ranks);
    journal.report.hosts = ranks.hosts();
    journal.report.suite = plan.suite.clone();
    observer.connected(&journal.report, &plan.cases, &runs.repeat(steps as usize), Default::default());
    let mut unsaved = Vec::new();
    let mut save_at = Instant::now();
    let mut run_steps = || {
        journal.begin()?;
        for (run, step) in runs.iter().flat_map(|run| (0..steps).map(move |step| (run, step))) {
            let case = plan.cases[run.case].for_repeat(run.repeat);
            observer.starting(&case);
            let mut results = run_step(
                &mut ranks,
                &case,
                &config.pattern.step(config.membership.ranks, step),
                kept_results.is_brief(),
            )?;
            for ((from, to), outcome) in &mut results {
                outcome.case = run.case;
                outcome.repeat = run.repeat;
                outcome.expectations = outcome.judge(&case.limits);
                outcome.ends = Some(Ends { client: ranks.member(*from), server: ranks.member(*to) });
                // Other flows move the same port's counters.
                outcome.details.packets_per_message = None;
            }
            let kept = kept_results.add(run.case, step == 0, results);
            kept.iter().for_each(|outcome| observer.finished(outcome));
            unsaved.extend(kept);
            // A large mesh's matrices take long to write, so that gets a twentieth of the time at most.
            let now = Instant::now();
            if now >= save_at {
                journal.report.mesh = Some(kept_results.summary(ranks.lost_ranks()));
                journal.add_all(unsaved.drain(..))?;
                save_at = now + 20 * now.elapsed();
            }
        }
        Ok(())
    };
    let ending: Result<()> = run_steps();
    ranks.note_losses();
    let lost_ranks = ranks.lost_ranks();
    ranks.send_to_all(&MeshCommand::End);
    let first_loss = lost_ranks.first().map(|first| {
        failed!("{} of the ranks were lost; the first is {}: {}", lost_ranks.len(), first.member, first.reason)
    });
    journal.report.mesh = Some(kept_results.summary(lost_ranks));
    journal.report.results.extend(unsaved);
    journal.end(ending.is_ok(), crate::analysis::summarise)?;
    ending.and(first_loss.map_or_else(|| verdict(&journal.report), Err))
}

/// Gives each polling end of a step a place among those that share its cores.
fn core_slots(ranks: &Ranks, case: &Case, pairs: &[Pair]) -> Vec<[CoreSlot; 2]> {
    let polls = case.polling_ends();
    let mut counts = HashMap::<&str, u32>::new();
    let mut take = |rank, polls: bool| {
        let count = counts.entry(ranks.cores(rank)).or_default();
        std::mem::replace(count, *count + u32::from(polls))
    };
    let places: Vec<_> =
        pairs.iter().map(|(from, to)| [(*from, take(*from, polls[0])), (*to, take(*to, polls[1]))]).collect();
    places.into_iter().map(|ends| ends.map(|(rank, place)| CoreSlot { place, of: counts[ranks.cores(rank)] })).collect()
}

/// One step: every flow gets an outcome, whatever becomes of its ranks.
fn run_step(ranks: &mut Ranks, case: &Case, pairs: &[Pair], is_brief: bool) -> Result<Vec<(Pair, Outcome)>> {
    ranks.note_losses();
    let live: Vec<_> =
        pairs.iter().copied().filter(|(from, to)| ranks.loss(*from).or(ranks.loss(*to)).is_none()).collect();
    let mut orders = BTreeMap::<u32, (Vec<u32>, Vec<FlowOrder>)>::new();
    for ((from, to), core_slots) in live.iter().zip(core_slots(ranks, case, &live)) {
        if let Some(server) = ranks.address(*from, *to) {
            let (servers, flows) = orders.entry(*from).or_default();
            servers.push(*to);
            flows.push(FlowOrder { server, core_slots });
        }
    }
    for (rank, (_, flows)) in &mut orders {
        ranks.send(
            *rank,
            &MeshCommand::Step {
                case: Box::new(case.clone()),
                flows: std::mem::take(flows),
                is_brief,
                open: case.open_settings(),
            },
        )?;
    }
    orders.keys().try_for_each(|rank| ranks.receive::<Ready>(*rank).map(drop))?;
    orders.keys().try_for_each(|rank| ranks.send(*rank, &MeshCommand::Go))?;
    let mut outcomes = HashMap::new();
    for (rank, (servers, _)) in &orders {
        let received = ranks.receive(*rank)?.map_or(Vec::new(), |FlowResults(outcomes)| outcomes);
        outcomes.extend(servers.iter().map(|server| (*rank, *server)).zip(received));
    }
    crate::host::signals::check()?;
    ranks.note_losses();
    let result = |pair: &Pair| {
        let outcome = match (outcomes.remove(pair), ranks.loss(pair.0).or(ranks.loss(pair.1))) {
            (Some(outcome), loss) if outcome.is_ok() || loss.is_none() => outcome,
            (_, loss) => {
                Outcome::ended_by(case, Status::Failed, &loss.unwrap_or_else(|| failed!("its client gave no result")))
            }
        };
        (*pair, outcome)
    };
    Ok(pairs.iter().map(result).collect())
}
