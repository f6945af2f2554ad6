//! Every rule, with a file for each. A rule holds a part of a report to a reference, and returns what it finds.

mod baseline;
mod blind_counters;
mod failed_run;
mod failed_traffic;
mod fec;
mod flaps;
mod gpu_path;
mod gpus;
mod history;
mod knees;
mod lagging_rails;
mod latency;
mod limits;
mod line;
mod link_errors;
mod link_rate;
mod mesh_suspects;
mod mtu;
mod never_ran;
mod numa;
mod objective;
mod pcie;
mod pcie_errors;
mod qos;
mod retransmits;
mod slow_hops;
mod stalls;
mod unsettled;
mod untested;
mod versions;

use model::report::{Finding, FindingCode, Outcome, Report};

pub(crate) use self::knees::find as knees;
pub(crate) use self::mesh_suspects::of_case as suspects_of_case;
pub(crate) use self::retransmits::loss_of;
pub(crate) use self::slow_hops::find as slow_hops;
use crate::acceptance::{OneWay, Ports, Symptom};
use crate::compare::{CaseComparison, Gate};
use crate::history::CaseHistory;

/// What a rule is given, which also says which commands apply it.
enum Rule {
    /// One result, with its limits and its rails. Every command that measures applies it.
    Run(fn(&Outcome) -> Vec<Finding>),
    /// Likewise, for what only all the results together show.
    Report(fn(&Report) -> Vec<Finding>),
    /// One direction of a pair of ports, with its limits and its line, in `accept` and `mesh accept`.
    OneWay(fn(&OneWay) -> Vec<Symptom>),
    /// What each port says of itself, beside its peers, in the same commands.
    Ports(fn(&Ports) -> Vec<Finding>),
    /// One case beside its baseline, in `compare`.
    Baseline(fn(&CaseComparison, &Gate) -> Vec<Finding>),
    /// One figure of one case over many reports, with the threshold, in `history`.
    History(fn(&CaseHistory, f64) -> Vec<Finding>),
}

const RULES: &[Rule] = &[
    Rule::Run(failed_run::find),
    Rule::Run(objective::of_capacity),
    Rule::Run(limits::find),
    Rule::Run(lagging_rails::find),
    Rule::Report(never_ran::find),
    Rule::Report(objective::of_tuning),
    Rule::Report(mesh_suspects::find),
    Rule::Report(slow_hops::find),
    Rule::Report(knees::find),
    Rule::OneWay(failed_traffic::find),
    Rule::OneWay(latency::find),
    Rule::OneWay(line::find),
    Rule::OneWay(stalls::find),
    Rule::OneWay(retransmits::find),
    Rule::OneWay(link_errors::find),
    Rule::OneWay(blind_counters::find),
    Rule::OneWay(gpu_path::find),
    Rule::Ports(link_rate::find),
    Rule::Ports(mtu::find),
    Rule::Ports(pcie::find),
    Rule::Ports(pcie_errors::find),
    Rule::Ports(untested::find),
    Rule::Ports(versions::find),
    Rule::Ports(flaps::find),
    Rule::Ports(fec::find),
    Rule::Ports(qos::find),
    Rule::Ports(numa::find),
    Rule::Ports(gpus::find),
    Rule::Baseline(baseline::find),
    Rule::History(history::find),
];

fn apply<T>(applied: impl Fn(&Rule) -> Option<Vec<T>>) -> Vec<T> {
    RULES.iter().filter_map(applied).flatten().collect()
}

pub(crate) fn on_run(outcome: &Outcome) -> Vec<Finding> {
    apply(|rule| if let Rule::Run(find) = rule { Some(find(outcome)) } else { None })
}

pub(crate) fn on_report(report: &Report) -> Vec<Finding> {
    apply(|rule| if let Rule::Report(find) = rule { Some(find(report)) } else { None })
}

pub(crate) fn on_traffic(traffic: &OneWay) -> Vec<Symptom> {
    apply(|rule| if let Rule::OneWay(find) = rule { Some(find(traffic)) } else { None })
}

pub(crate) fn on_ports(ports: &Ports) -> Vec<Finding> {
    apply(|rule| if let Rule::Ports(find) = rule { Some(find(ports)) } else { None })
}

pub(crate) fn on_baseline(case: &CaseComparison, gate: &Gate) -> Vec<Finding> {
    apply(|rule| if let Rule::Baseline(find) = rule { Some(find(case, gate)) } else { None })
}

pub(crate) fn on_history(case: &CaseHistory, threshold: f64) -> Vec<Finding> {
    apply(|rule| if let Rule::History(find) = rule { Some(find(case, threshold)) } else { None })
}

/// What fails a candidate, or the newest report of a history, whatever it is held against: it was cut short, or it
/// missed its own limits. A run that broke is left to its case.
pub(crate) fn on_newest(report: &Report) -> Vec<Finding> {
    let mut own = findings(report);
    own.retain(|finding| finding.fails() && !matches!(finding.code, FindingCode::RunFailed | FindingCode::NothingRan));
    own
}

/// A gate that has no figure to look at could never fail.
pub(crate) fn nothing_to_judge() -> Finding {
    Finding::fail(FindingCode::NotMeasured, "no case has the figure that was to be judged")
        .with_remedy("choose another with --metric")
}

/// For a summary, of the findings about no one case of `subject`.
pub(crate) fn in_a_phrase(subject: &str, findings: &[Finding]) -> Option<String> {
    let what = match findings.iter().find(|finding| finding.code != FindingCode::Incomplete) {
        Some(first) => format!("fails by itself ({})", first.code),
        None => findings.first().map(|_| "is incomplete".to_owned())?,
    };
    Some(format!("{subject} {what}"))
}

/// Likewise, of the findings about cases.
pub(crate) fn looking_worse<'a>(findings: impl Iterator<Item = &'a Finding>) -> Option<String> {
    let unsettled = findings.filter(|finding| finding.code == FindingCode::Inconclusive && finding.measured.is_some());
    match unsettled.count() {
        0 => None,
        1 => Some("1 figure looks worse".into()),
        count => Some(format!("{count} figures look worse")),
    }
}

/// For a saved report. The command that was writing it has ended with the cause already.
pub(crate) fn incomplete(report: &Report) -> Option<Finding> {
    if report.complete {
        return None;
    }
    Some(Finding::fail(FindingCode::Incomplete, report.why_incomplete()))
}

/// All that there is to say of a saved report.
pub fn findings(report: &Report) -> Vec<Finding> {
    let mut findings = match &report.verdict {
        // It has judged the results by its own limits.
        Some(verdict) => verdict.findings.clone(),
        None => report.results.iter().flat_map(on_run).chain(on_report(report)).collect(),
    };
    // A verdict that fails has said why the run was cut short.
    findings.extend(incomplete(report).filter(|_| report.verdict.as_ref().is_none_or(|verdict| verdict.passed)));
    findings
}

#[cfg(test)]
mod tests;
