//! Rank 0's other job: starting each step, and writing the one report.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use judge::limits::verdict;
use judge::peers::Tolerance;
use model::error::{Result, failed};
use model::hardware::Transport;
use model::plan::{Case, Metric, Pair, Pattern};
use model::report::mesh::{Ends, Mesh};
use model::report::{Outcome, Status};
use socket2::Socket;

use super::MeshConfig;
use super::ranks::Ranks;
use super::results::MeshResults;
use super::rounds::Rounds;
use crate::control::messages::{FlowOrder, FlowResults, MeshCommand};
use crate::soak::soak_flows;
use crate::sweep::{close, show_saved};
use crate::{Journal, Observer};

pub fn run(
    config: &MeshConfig,
    (pattern, tolerance): (Pattern, Option<f64>),
    listener: Socket,
    journal: &mut Journal,
    observer: &mut impl Observer,
) -> Result<()> {
    let mut ranks = Ranks::gather(config, listener)?;
    journal.report.hosts = ranks.hosts();
    let rounds = Rounds::new(pattern, config.membership.ranks, &journal.report.hosts);
    if rounds.rails() > 1 {
        model::notes::note(&format!(
            "note: the ranks are on {} rails, and are paired only within each",
            rounds.rails()
        ));
    }
    let tolerance = Tolerance::on(tolerance, journal.report.hosts.iter().map(|host| &host.device));
    let first = &config.plan.cases[0];
    let shape = Mesh {
        pattern,
        ranks: config.membership.ranks,
        tolerance: tolerance.of(Metric::main(first.scenario, &first.params)),
        omitted_results: 0,
        lost_ranks: Vec::new(),
        cases: Vec::new(),
    };
    let mut kept_results = MeshResults::new(shape, &config.plan, &rounds, tolerance);
    // Flows are held against each other, and so must all have the same settings.
    let as_first = ranks.has_first_release().then(|| config.plan.with_first_defaults());
    if as_first.is_some() {
        model::notes::note("note: some ranks run the first release, so all use its defaults");
    }
    let plan = as_first.as_ref().unwrap_or(&config.plan);
    let runs = plan.runs();
    let steps = rounds.steps();
    journal.report.suite = plan.suite.clone();
    journal.report.add_labels(&plan.labels);
    let usual = Transport::usual(journal.report.hosts.iter().any(|host| host.device.efa));
    let shown = Vec::from_iter(plan.cases.iter().map(|case| case.with_usual_transport(usual)));
    observer.connected(&journal.report, &shown, &runs.repeat(steps as usize), Default::default());
    let mut unsaved = Vec::new();
    let mut save_at = Instant::now();
    let mut run_steps = || {
        journal.begin()?;
        for ((place, run), step) in runs.iter().enumerate().flat_map(|run| (0..steps).map(move |step| (run, step))) {
            let case = plan.cases[run.case].for_repeat(run.repeat);
            observer.starting(&case);
            let mut measure = |case: &Case, pairs: &[Pair], is_brief| {
                let (mut results, ending) = run_step(&mut ranks, case, pairs, is_brief);
                for ((from, to), outcome) in &mut results {
                    outcome.case = run.case;
                    outcome.repeat = run.repeat;
                    outcome.ends = Some(Ends { client: ranks.member(*from), server: ranks.member(*to) });
                    // Other flows move the same port's counters.
                    outcome.details.packets_per_message = None;
                }
                (results, ending)
            };
            let (mut results, ending) = match plan.soak {
                None => measure(&case, &rounds.step(step), kept_results.is_brief()),
                Some(soak) => {
                    soak_flows(soak, &case, rounds.step(step), &journal.report.hosts, observer, |case, pairs| {
                        measure(case, pairs, false)
                    })
                }
            };
            results.iter_mut().for_each(|(_, outcome)| outcome.expectations = outcome.judge(&case.limits));
            unsaved.extend(kept_results.add(run.case, step == 0, results));
            ending?;
            // A large mesh's matrices take long to write, so that gets a twentieth of the time at most.
            let now = Instant::now();
            // Another case's steps may be far longer, and these results must not wait for one.
            let ends_case = step + 1 == steps && runs.get(place + 1).is_some_and(|next| next.case != run.case);
            if now >= save_at || ends_case {
                journal.report.mesh = Some(kept_results.summary(ranks.lost_ranks()));
                journal.report.results.append(&mut unsaved);
                journal.save_before(Duration::MAX)?;
                show_saved(journal, observer);
                save_at = now + 20 * now.elapsed();
            }
        }
        Ok(())
    };
    let ending: Result<()> = run_steps();
    ranks.dismiss(&ending);
    let lost_ranks = ranks.lost_ranks();
    let first_loss = lost_ranks.first().map(|first| {
        failed!("{} of the ranks were lost; the first is {}: {}", lost_ranks.len(), first.member, first.reason)
    });
    journal.report.mesh = Some(kept_results.summary(lost_ranks));
    journal.report.results.extend(unsaved);
    close(journal, observer, ending.is_ok() && first_loss.is_none())?;
    ending.and(first_loss.map_or_else(|| verdict(&journal.report), Err))
}

/// One step: every flow gets an outcome, whatever becomes of its ranks. Only a signal ends the mesh.
fn run_step(ranks: &mut Ranks, case: &Case, pairs: &[Pair], is_brief: bool) -> (Vec<(Pair, Outcome)>, Result<()>) {
    ranks.note_losses();
    let live: Vec<_> =
        pairs.iter().copied().filter(|(from, to)| ranks.loss(*from).or(ranks.loss(*to)).is_none()).collect();
    let mut orders = BTreeMap::<u32, (Vec<u32>, Vec<FlowOrder>)>::new();
    for ((from, to), core_slots) in live.iter().zip(ranks.core_slots(case.polling_ends(), &live)) {
        if let Some(server) = ranks.address(*from, *to) {
            let (servers, flows) = orders.entry(*from).or_default();
            servers.push(*to);
            flows.push(FlowOrder { server, core_slots, ports: None });
        }
    }
    let step = |flows| MeshCommand::Step { case: Box::new(case.clone()), flows, is_brief, open: case.open_settings() };
    let commands = orders.iter_mut().map(|(rank, (_, flows))| (*rank, step(std::mem::take(flows)))).collect();
    let mut received = HashMap::new();
    let ending = ranks.start_together(commands, &mut received);
    match &ending {
        Ok(()) => ranks.note_losses(),
        Err(error) => ranks.abort_all(error),
    }
    let silent: Vec<_> = orders.keys().copied().filter(|rank| !received.contains_key(rank)).collect();
    received.extend(ranks.last_results(&silent));
    let of_rank =
        |(rank, FlowResults(outcomes))| orders[&rank].0.iter().map(move |server| (rank, *server)).zip(outcomes);
    let mut outcomes: HashMap<_, _> = received.into_iter().flat_map(of_rank).collect();
    let result = |pair: &Pair| {
        let cause = ranks.loss(pair.0).or(ranks.loss(pair.1)).or(ending.clone().err());
        let outcome = match (outcomes.remove(pair), cause) {
            (Some(outcome), _) if !outcome.is_broken() => outcome,
            (Some(outcome), Some(cause)) => outcome.cut_short(Status::Failed, &cause),
            // Another rank's Ctrl-C is this mesh's failure.
            (Some(outcome), None) => Outcome { status: Status::Failed, ..outcome },
            (None, cause) => {
                Outcome::ended_by(case, Status::Failed, &cause.unwrap_or_else(|| failed!("its client gave no result")))
            }
        };
        (*pair, outcome)
    };
    (pairs.iter().map(result).collect(), ending)
}
