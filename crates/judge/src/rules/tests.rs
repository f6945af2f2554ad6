//! Each rule, on made-up reports.

use std::time::Duration;

use model::hardware::{PcieLink, PcieSlot};
use model::plan::acceptance::{Acceptance, Check, Purpose};
use model::plan::{Limit, Role};
use model::report::FindingCode::*;
use model::report::{Capacity, DeviceFacts, Place, Severity, Status};
use model::stats::{Definition, Recorder};

use super::*;
use crate::acceptance::RailPort;
use crate::limits::verdict;
use crate::samples::{report_of, run_at};

fn with_limit(mut run: Outcome, condition: &str) -> Outcome {
    run.expectations = run.judge(&[Limit::parse("gbits_per_sec", condition).unwrap()]);
    run
}

fn ended(status: Status, cause: &str) -> Outcome {
    Outcome { status, error: Some(cause.into()), ..run_at(1.0) }
}

fn ending(results: Vec<Outcome>) -> (u8, String) {
    verdict(&report_of(results)).map_or_else(|error| (error.exit_status(), error.to_string()), |()| (0, String::new()))
}

#[test]
fn a_missed_limit_has_both_figures() {
    let report = report_of(vec![with_limit(run_at(80.0), ">= 90"), with_limit(run_at(95.0), ">= 90")]);
    let [finding] = &findings(&report)[..] else { panic!() };
    assert_eq!((finding.code, finding.measured.as_deref()), (FindingCode::Limit, Some("80.00 Gbit/s")));
    assert_eq!(finding.expected.as_deref(), Some("gbits_per_sec >= 90.00 Gbit/s"));
}

#[test]
fn each_ending_of_a_sweep_has_its_exit_status() {
    let missed = || with_limit(run_at(80.0), ">= 90");
    let skipped = || ended(Status::Skipped, "too deep");
    let miss = "bw: expected gbits_per_sec >= 90.00 Gbit/s, but it was 80.00 Gbit/s";
    assert_eq!(ending(vec![]), (0, String::new()));
    assert_eq!(ending(vec![skipped(), run_at(1.0)]), (0, String::new()));
    assert_eq!(ending(vec![skipped(), skipped()]), (2, "too deep".into()));
    assert_eq!(ending(vec![missed()]), (3, miss.into()));
    assert_eq!(ending(vec![missed(), missed()]), (3, format!("2 runs missed a limit; the first: {miss}")));
    assert_eq!(ending(vec![missed(), ended(Status::Failed, "it broke")]), (1, "it broke".into()));
    let unjudged = "bw: it has limits, but could not run";
    assert_eq!(ending(vec![run_at(1.0), with_limit(skipped(), ">= 90")]), (3, unjudged.into()));
    assert_eq!(ending(vec![with_limit(run_at(95.0), ">= 90"), with_limit(skipped(), ">= 90")]).0, 0);
}

#[test]
fn a_search_without_an_answer_fails() {
    let search = |max_rate_per_sec| {
        let capacity = Capacity {
            slo: Vec::new(),
            max_rate_per_sec,
            max_gbits_per_sec: None,
            peak_per_sec: 9.0,
            held_per_sec: None,
        };
        ending(vec![Outcome { capacity: Some(capacity), ..run_at(1.0) }]).0
    };
    assert_eq!((search(None), search(Some(5.0))), (3, 0));
}

#[test]
fn a_report_that_was_cut_short_says_so() {
    let found = findings(&Report { complete: false, ..report_of(vec![run_at(1.0)]) });
    assert_eq!(
        Vec::from_iter(found.iter().map(|finding| (finding.code, finding.severity))),
        [(Incomplete, Severity::Fail)]
    );
}

/// Of a run on a healthy card, after `change`.
fn symptoms(purpose: Purpose, skipped: &[Check], change: impl Fn(&mut Outcome)) -> Vec<Symptom> {
    let mut run = run_at(99.0);
    let mut recorder = Recorder::default();
    recorder.record(2000);
    run.latency = recorder.summary(Definition::PostToCompletion);
    for role in Role::BOTH {
        run.counters.insert(role, [("packet_seq_err".into(), 0), ("symbol_error".into(), 0)].into());
    }
    change(&mut run);
    on_traffic(&OneWay {
        acceptance: &Acceptance::new(Duration::from_secs(1), skipped.into()),
        runs: &[(purpose, run)],
        lines: 1.0,
    })
}

fn codes(purpose: Purpose, skipped: &[Check], change: impl Fn(&mut Outcome)) -> Vec<(FindingCode, Option<Role>)> {
    symptoms(purpose, skipped, change).iter().map(|symptom| (symptom.finding.code, symptom.seen_at)).collect()
}

fn counting(name: &'static str) -> impl Fn(&mut Outcome) {
    move |run| _ = run.counters.get_mut(&Role::Server).unwrap().insert(name.into(), 3000)
}

#[test]
fn each_fault_of_the_traffic_has_its_code_and_its_end() {
    let of_writes = |change: &dyn Fn(&mut Outcome)| codes(Purpose::Bandwidth, &[], change);
    let both_ends = Role::BOTH.map(|role| (NotMeasured, Some(role)));
    assert_eq!(of_writes(&|_| ()), []);
    assert_eq!(of_writes(&|run| run.status = Status::Failed), [(Unreachable, None)]);
    assert_eq!(of_writes(&|run| run.set_verdict(Some("byte 3".into()))), [(Data, None)]);
    assert_eq!(of_writes(&|run| run.status = Status::Skipped), [(NotMeasured, None)]);
    assert_eq!(of_writes(&|run| run.details.longest_stall_ns = Some(9)), [(Stalls, None)]);
    assert_eq!(of_writes(&counting("packet_seq_err")), [(Retransmits, Some(Role::Server))]);
    assert_eq!(of_writes(&counting("symbol_error")), [(LinkErrors, Some(Role::Server))]);
    assert_eq!(of_writes(&|run| run.counters.clear()), both_ends);
    assert_eq!(of_writes(&|run| run.details.line_gbits_per_sec = None), both_ends);
}

#[test]
fn a_waived_check_and_an_untimed_case_find_nothing() {
    assert_eq!(codes(Purpose::Bandwidth, &[Check::Counters], counting("symbol_error")), []);
    assert_eq!(codes(Purpose::Bandwidth, &[Check::Stalls], |run| run.details.longest_stall_ns = Some(9)), []);
    assert_eq!(codes(Purpose::Data, &[], counting("packet_seq_err")), []);
}

#[test]
fn a_slow_read_names_loss_only_where_there_was_some() {
    assert_eq!(codes(Purpose::Latency, &[], |_| ()), []);
    for retries in [0, 1] {
        let found = symptoms(Purpose::Latency, &[Check::Counters], |run| {
            run.latency.as_mut().unwrap().p50_ns = Some(1_085_000_000);
            run.counters.insert(Role::Client, [("completer_retry_err".into(), retries)].into());
        });
        let [Symptom { finding, .. }] = &found[..] else { panic!("{found:?}") };
        assert_eq!((finding.code, finding.measured.as_deref()), (Latency, Some("1.085 s")));
        let remedy = finding.remedy.as_ref().unwrap();
        assert_eq!(remedy.contains("packets were lost"), retries > 0, "{remedy}");
        assert!(remedy.contains("a longer path") && finding.message.ends_with(remedy), "{finding}");
    }
}

/// Of ports given by their rail, rate, and PCIe lanes at 32 GT/s.
fn badly_trained(ports: &[(usize, f64, u8)]) -> Vec<(u32, FindingCode)> {
    let link = |width| PcieLink { gigatransfers_per_sec: 32.0, width };
    let facts = |(_, gbits, width): &(usize, f64, u8)| DeviceFacts {
        link_gbits: Some(*gbits),
        pcie: (*width > 0).then(|| PcieSlot { trained: link(*width), capable: Some(link(16)) }),
        ..DeviceFacts::default()
    };
    let facts: Vec<_> = ports.iter().map(facts).collect();
    let port = |at: usize| RailPort {
        place: Place { rank: Some(at as u32), ..Place::default() },
        rail: ports[at].0,
        facts: &facts[at],
    };
    let acceptance = &Acceptance::new(Duration::ZERO, Vec::new());
    let findings = on_ports(&Ports {
        acceptance,
        all: (0..ports.len()).map(port).collect(),
        hosts: Vec::new(),
        absent: Vec::new(),
    });
    findings
        .iter()
        .filter(|finding| finding.fails())
        .map(|finding| (finding.place.rank.unwrap(), finding.code))
        .collect()
}

#[test]
fn what_trained_below_its_peers_is_named() {
    assert_eq!(badly_trained(&[(0, 100.0, 8), (0, 100.0, 8)]), []);
    assert_eq!(badly_trained(&[(0, 100.0, 16), (0, 200.0, 8)]), [(0, LinkRate), (1, Pcie)]);
    assert_eq!(
        badly_trained(&[(0, 400.0, 16), (0, 400.0, 16), (1, 200.0, 16), (1, 200.0, 16)]),
        [(2, LinkRate), (3, LinkRate)]
    );
    assert_eq!(badly_trained(&[(0, 400.0, 8), (0, 400.0, 8)]), [(0, Pcie), (1, Pcie)]);
    assert_eq!(badly_trained(&[(0, 100.0, 16), (0, 100.0, 0)]), []);
}
