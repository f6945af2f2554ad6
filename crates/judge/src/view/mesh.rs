//! A mesh's summary in sentences.

use std::collections::BTreeMap;

use model::document::Line;
use model::report::Report;
use model::report::mesh::{Mesh, MeshCase};
use model::units::{format_gbits, format_size};

use super::MOST_LINES;
use crate::rules::suspects_of_case;
use crate::settings::distinction;

const ADVICE: &str =
    "`rdmabench mesh accept` also retests the suspects, looks for stalls and loss, and gives a verdict";

pub fn conclusions(mesh: &Mesh, report: &Report) -> Vec<Line> {
    let specimens: BTreeMap<_, _> =
        report.results.iter().filter(|run| run.is_ok()).map(|run| (run.case, run)).collect();
    let mut lines = Vec::new();
    for lost in &mesh.lost_ranks {
        lines.push(format!("lost {}: {}", lost.member, lost.reason).into());
    }
    for case in &mesh.cases {
        let settings = specimens.get(&case.case).map(|run| distinction(run, specimens.values().copied()));
        let title = format!("{}, {}{}", case.name, format_size(case.size_bytes), settings.unwrap_or_default());
        lines.push(format!("{title}: {}", facts(case, mesh).join(", ")).into());
        let suspects = suspects_of_case(case, report).into_iter().take(case.slow_hosts.len() + MOST_LINES);
        lines.extend(suspects.map(|finding| Line::nested(finding.message)));
        if case.slow_links.len() > MOST_LINES {
            lines.push(Line::nested("more slow links are in the report".into()));
        }
    }
    if !mesh.cases.is_empty() {
        lines.push(ADVICE.to_owned().into());
    }
    lines
}

fn facts(case: &MeshCase, mesh: &Mesh) -> Vec<String> {
    let mut facts = vec![match case.typical {
        Some(typical) => format!("typically {}", case.metric.format(typical)),
        None => "no flow finished".into(),
    }];
    facts.extend(case.total_gbits_per_sec.map(|total| format!("{} in all", format_gbits(total))));
    facts.extend(case.fairness.map(|fairness| format!("fairness {fairness:.3}")));
    if case.failed_flows > 0 {
        facts.push(format!("{} flows failed", case.failed_flows));
    }
    if case.slow_hosts.is_empty() && case.slow_links.is_empty() && case.typical.is_some() {
        facts.push(format!("no host or link stands out by {:.0}%", case.tolerance.unwrap_or(mesh.tolerance) * 100.0));
    }
    facts
}
