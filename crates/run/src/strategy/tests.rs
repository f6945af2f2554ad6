//! The driver and each strategy, against made-up links.

use std::time::Duration;

use clap::Parser;
use judge::fabric;
use model::error::{Error, Kind, Result, failed};
use model::plan::acceptance::{Acceptance, Check};
use model::plan::load::{CapacityOptions, LoadOptions};
use model::plan::options::{CaseOptions, TransferOptions};
use model::plan::tuning::TuneOptions;
use model::plan::{ExpectOptions, HIGHEST_RATE, Pattern, Plan, Scenario};
use model::report::{Load, Outcome, Report, Status};
use model::units::join;

use super::{Accept, FabricAcceptance, PatternSweep, Sweep, Tune};
use crate::Job;
use crate::fake::{Fake, carry};

#[derive(Parser)]
struct Line<Options: clap::Args> {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    expect: ExpectOptions,
}

fn plan<Options: CaseOptions>(scenario: Scenario, words: &str) -> Plan {
    let line = Line::<Options>::parse_from(format!("{scenario} {words}").split(' '));
    let mut plan = Plan::new(None, line.options.cases(scenario).unwrap()).unwrap();
    plan.expect(&line.expect.expect);
    plan
}

fn sweep(fake: &mut Fake, plan: &Plan) -> (Report, Result<()>) {
    fake.drive(&mut Sweep::new(plan, &Report::new(String::new())).unwrap())
}

fn kind(ending: Result<()>) -> Option<Kind> {
    ending.err().map(|error| error.kind())
}

fn steady(_: &Job, outcome: &mut Outcome) -> Result<()> {
    carry(outcome, 1000.0, 2000);
    Ok(())
}

/// It carries a million messages a second, and its queue makes a message take 1 µs / (1 - load).
fn queue(_: &Job, outcome: &mut Outcome) -> Result<()> {
    let offered = outcome.params.load.rate_per_sec.unwrap();
    let achieved = offered.min(1e6);
    carry(outcome, achieved, (1e3 / (1.0 - achieved / 1e6).max(1e-6)) as u64);
    // The first message finds no queue.
    outcome.latency.as_mut().unwrap().min_ns = Some(1000);
    outcome.load = Some(Load {
        offered_per_sec: offered,
        achieved_per_sec: achieved,
        unsent_messages: 0,
        sustained: offered < 1e6,
        post_to_completion: None,
        slo_met: None,
        parts: Vec::new(),
        peak_per_sec: None,
    });
    Ok(())
}

#[test]
fn a_sweep_runs_every_case_before_any_repeat_and_shows_each_result_once() {
    let mut fake = Fake::pair(steady);
    let (report, ending) = sweep(&mut fake, &plan::<TransferOptions>(Scenario::Lat, "send,read --repeat 2"));
    let runs = Vec::from_iter(report.results.iter().map(|result| (result.case, result.repeat)));
    assert_eq!((runs, report.complete, ending), (vec![(0, 1), (1, 1), (0, 2), (1, 2)], true, Ok(())));
    assert_eq!((fake.shown.join(", "), fake.ending), ("lat send, lat read, lat send, lat read".into(), Some(Ok(()))));
}

#[test]
fn a_missed_limit_completes_the_report_and_a_broken_session_does_not() {
    let mut fake = Fake::pair(steady);
    let (report, ending) = sweep(&mut fake, &plan::<TransferOptions>(Scenario::Lat, "send,read --expect p50<=1us"));
    assert_eq!(
        (report.results.len(), report.complete, kind(ending), fake.ending),
        (2, true, Some(Kind::Unmet), Some(Ok(())))
    );
    for (cause, status) in [(failed!("gone"), Status::Failed), (Error::interrupted(), Status::Interrupted)] {
        let told = cause.clone();
        let mut fake = Fake::pair(move |job, outcome| {
            steady(job, outcome).and(if job.case.name == "lat read" { Err(told.clone()) } else { Ok(()) })
        });
        let (report, ending) = sweep(&mut fake, &plan::<TransferOptions>(Scenario::Lat, "send,read,write"));
        let kept = Vec::from_iter(report.results.iter().map(|result| (result.status, result.flow.messages)));
        assert_eq!((kept, report.complete), (vec![(Status::Ok, Some(1000)), (status, Some(1000))], false));
        assert_eq!((ending, fake.ending), (Err(cause.clone()), Some(Err(cause))));
    }
}

#[test]
fn a_case_that_the_ports_cannot_run_is_skipped_unless_it_is_the_only_one() {
    let (report, ending) = sweep(&mut Fake::pair(steady), &plan::<TransferOptions>(Scenario::Bw, "write -t 8,1000000"));
    assert_eq!((join(report.results.iter().map(|result| result.status), " "), ending), ("ok skipped".into(), Ok(())));
    let mut fake = Fake::pair(steady);
    let (report, ending) = sweep(&mut fake, &plan::<TransferOptions>(Scenario::Bw, "write -t 1000000"));
    assert_eq!((report.results.len(), fake.steps.len(), kind(ending)), (0, 0, Some(Kind::Unsupported)));
}

#[test]
fn shares_of_a_peak_are_all_of_one_flood() {
    let mut fake = Fake::pair(queue);
    let (report, _) = sweep(&mut fake, &plan::<LoadOptions>(Scenario::Load, "read --rate 10%,50%"));
    let rates = Vec::from_iter(fake.steps.iter().map(|step| step.jobs[0].case.params.load.rate_per_sec.unwrap()));
    assert_eq!(rates, [HIGHEST_RATE, 1e5, 5e5]);
    assert_eq!(
        Vec::from_iter(report.results.iter().map(|result| result.load.as_ref().unwrap().peak_per_sec)),
        [Some(1e6); 2]
    );
}

#[test]
fn a_search_finds_the_knee_of_a_queue_and_keeps_every_rate_that_it_tried() {
    let mut fake = Fake::pair(queue);
    let (report, ending) = sweep(&mut fake, &plan::<CapacityOptions>(Scenario::Capacity, "read --slo p99=5us"));
    let (answer, tries) = report.results.split_last().unwrap();
    // 5 µs is a load of 80%, and this is the last step below that of halving from 50% to 100%.
    assert_eq!((answer.capacity.as_ref().unwrap().max_rate_per_sec, ending), (Some(796_875.0), Ok(())));
    assert!(tries.iter().all(Outcome::is_search_step) && report.results.len() == fake.steps.len() - 1);
    let (report, ending) =
        sweep(&mut Fake::pair(queue), &plan::<CapacityOptions>(Scenario::Capacity, "read --slo p99=900ns"));
    assert_eq!(
        (report.results.last().unwrap().capacity.as_ref().unwrap().max_rate_per_sec, kind(ending)),
        (None, Some(Kind::Unmet))
    );
}

#[test]
fn tuning_ends_at_the_cheapest_depth_that_fills_the_link() {
    let plan = Line::<TuneOptions>::parse_from("tune write -s 64 -Q 1 -l 1 -I 0 -q 1 --threads 1 -t 1..256".split(' '))
        .options
        .plan()
        .unwrap();
    let mut fake = Fake::pair(|_, outcome| {
        carry(outcome, 1e5 * f64::from(outcome.params.traffic.depth.min(16)), 2000);
        Ok(())
    });
    let (report, ending) = fake.drive(&mut Tune {
        plan: &plan,
        limits: &[],
        commands: &|params| (params.traffic.depth.to_string(), None),
    });
    let tuning = report.tuning.unwrap();
    assert_eq!((tuning.command.as_deref(), tuning.best.unwrap().messages_per_sec, ending), (Some("16"), 16e5, Ok(())));
    assert_eq!((tuning.runs as usize, report.results.len()), (fake.steps.len(), fake.steps.len()));
}

fn at_gbits(outcome: &mut Outcome, gbits: f64) {
    carry(outcome, gbits * 1e9 / 8.0 / outcome.params.traffic.size_bytes as f64, 2000);
}

/// The fake's ports have no counters and no slot.
fn acceptance() -> Acceptance {
    Acceptance::new(Duration::from_secs(1), vec![Check::Counters, Check::Pcie])
}

fn findings(report: &Report) -> String {
    join(
        report.verdict.as_ref().unwrap().findings.iter().map(|finding| format!("{}: {}", finding.place, finding.code)),
        ", ",
    )
}

#[test]
fn acceptance_checks_data_first_and_has_a_verdict_even_if_the_link_dies() {
    let acceptance = acceptance();
    let accept = |back_gbits: Option<f64>| {
        let mut fake = Fake::pair(move |job, outcome| {
            at_gbits(
                outcome,
                if job.case.params.run.reversed { back_gbits.ok_or_else(|| failed!("gone"))? } else { 97.0 },
            );
            Ok(())
        });
        let (report, ending) = fake.drive(&mut Accept { acceptance: &acceptance, target: String::new() });
        let codes = join(report.verdict.unwrap().findings.iter().map(|finding| finding.code), " ");
        (fake.shown.join(", "), codes, report.complete, kind(ending))
    };
    let names = "data, data, data, latency, pilot out, bandwidth out, reads out, pilot back";
    assert_eq!(accept(Some(97.0)), (format!("{names}, bandwidth back, reads back"), String::new(), true, None));
    assert_eq!(
        accept(Some(80.0)),
        (format!("{names}, bandwidth back, reads back"), "slow".into(), true, Some(Kind::Unmet))
    );
    assert_eq!(accept(None), (names.into(), "unreachable".into(), false, Some(Kind::Unmet)));
}

fn with_slow_rank(ranks: u32, slow: u32) -> Fake {
    Fake::mesh(ranks, move |job, outcome| {
        at_gbits(outcome, if job.route.ranks().any(|rank| rank == slow) { 50.0 } else { 97.0 });
        Ok(())
    })
}

#[test]
fn a_pattern_names_a_slow_rank_and_goes_on_without_a_lost_one() {
    let plan = plan::<TransferOptions>(Scenario::Bw, "write");
    let mut fake = with_slow_rank(7, 2);
    fake.ranks[5].loss = Some(failed!("killed"));
    let (report, ending) =
        fake.drive(&mut PatternSweep { plan: &plan, pattern: Pattern::Pairs, tolerance: None, topology: None });
    let failed = report.results.iter().filter(|result| !result.is_ok()).count();
    assert_eq!((fake.steps.len(), report.results.len(), failed, report.complete), (14, 42, 12, false));
    assert!(
        report.mesh.unwrap().cases[0].slow_hosts.iter().any(|host| host.rank == 2 && host.as_client && host.as_server)
    );
    assert_eq!(ending.unwrap_err().message(), "1 of the ranks were lost; the first is rank 5 (n5): killed");
    assert_eq!(fake.ending, Some(Ok(())));
}

#[test]
fn a_survey_retests_its_suspects_and_drains_only_the_bad_hosts() {
    let strategy = fabric::Strategy { tolerance: None, is_thorough: false, seed: 1 };
    let acceptance = acceptance();
    let mut survey = FabricAcceptance {
        acceptance,
        strategy,
        topology: None,
        shares_one_host: false,
        lists_rails: false,
        has_retested: false,
    };
    let (report, ending) = with_slow_rank(8, 99).drive(&mut survey);
    assert_eq!((findings(&report), ending), (String::new(), Ok(())));
    let healthy_steps = report.verdict.unwrap().steps;
    let mut fake = with_slow_rank(8, 3);
    fake.ranks[6].loss = Some(failed!("killed"));
    let (report, ending) = fake.drive(&mut survey);
    assert_eq!((findings(&report), kind(ending)), ("n3 card0: slow, n6: unreachable".into(), Some(Kind::Unmet)));
    assert!(!report.complete && survey.has_retested);
    let verdict = report.verdict.unwrap();
    assert_eq!((verdict.hosts_to_drain, verdict.steps > healthy_steps), (vec!["n3".into(), "n6".into()], true));
}

/// It carries a million messages a second, each in a millisecond, as far as the depth allows.
fn long_link(job: &Job, outcome: &mut Outcome) -> Result<()> {
    let (offered, most) = (outcome.params.load.rate_per_sec.unwrap(), 1e3 * f64::from(outcome.params.traffic.depth));
    queue(job, outcome)?;
    carry(outcome, offered.min(most).min(1e6), 1_000_000);
    outcome.load.as_mut().unwrap().sustained &= offered <= most;
    Ok(())
}

#[test]
fn a_default_depth_grows_until_the_link_is_the_limit_and_a_given_one_is_named() {
    let answer = |options: &str| {
        let plan = plan::<CapacityOptions>(Scenario::Capacity, &format!("read --slo p99=2ms{options}"));
        let answer = sweep(&mut Fake::pair(long_link), &plan).0.results.pop().unwrap();
        (answer.params.traffic.depth, answer.capacity.unwrap().peak_per_sec, answer.warnings.len())
    };
    assert_eq!([answer(""), answer(" -t 128")], [(2048, 1e6, 0), (128, 128e3, 1)]);
}

#[test]
fn a_peak_that_was_measured_in_a_bad_moment_does_not_bound_the_search() {
    let plan = plan::<CapacityOptions>(Scenario::Capacity, "read --slo p99=1s");
    let mut runs = 0;
    let mut fake = Fake::pair(move |job, outcome| {
        runs += 1;
        queue(job, outcome)?;
        if runs == 1 {
            carry(outcome, 6e5, 1000);
        }
        Ok(())
    });
    let found = sweep(&mut fake, &plan).0.results.pop().unwrap().capacity.unwrap();
    assert!(found.peak_per_sec == 1e6 && found.max_rate_per_sec > Some(0.97e6), "{found:?}");
}

#[test]
fn a_search_whose_link_changes_says_what_had_held() {
    let plan = plan::<CapacityOptions>(Scenario::Capacity, "read --slo p99=5us");
    for is_dead in [false, true] {
        let mut runs = 0;
        let mut fake = Fake::pair(move |job, outcome| {
            runs += 1;
            queue(job, outcome)?;
            if runs > 7 {
                carry(outcome, 1000.0, 9000);
            }
            if runs > 7 && is_dead { Err(failed!("gone")) } else { Ok(()) }
        });
        let last = sweep(&mut fake, &plan).0.results.pop().unwrap();
        let said = last.capacity.map_or_else(|| last.error.unwrap().to_string(), |capacity| capacity.conclusion());
        assert!(said.starts_with("the search failed") && said.contains("750.0 k/s had met p99"), "{said}");
    }
}
