//! What a report's collectives come to, in sentences.

use model::document::Line;
use model::report::Report;
use model::report::collective::{Collective, HopFigures};
use model::units::{counted, format_size};

use super::MOST_LINES;
use crate::rules::slow_hops;
use crate::slow_hop::least_size_to_judge;

const MEANING: &str =
    "These figures are the network's ceiling for a ring: there is no NVLink, SHARP or GPU kernel in them";
const MEANING_FOR_EXPERTS: &str =
    "A round of dispatch or combine is the network's part alone, posted by a CPU. To name a slow port, run all-to-all";

pub fn conclusions(report: &Report) -> Vec<Line> {
    let timed = report.results.iter().filter(|run| run.is_ok()).filter_map(|run| Some((run, run.collective.as_ref()?)));
    let (of_experts, timed): (Vec<_>, Vec<_>) = timed.partition(|(_, figures)| figures.op.is_of_experts());
    let findings = slow_hops(report);
    let mut lines = Vec::from_iter(findings.iter().take(MOST_LINES).map(|finding| Line::from(finding.message.clone())));
    lines.extend((!of_experts.is_empty()).then(|| MEANING_FOR_EXPERTS.to_owned().into()));
    let Some((run, last)) =
        timed.into_iter().max_by_key(|(run, figures)| (figures.slowest.is_some(), run.params.traffic.size_bytes))
    else {
        return lines;
    };
    if findings.is_empty() {
        let least = run.params.shape().map_or(0, |shape| least_size_to_judge(&shape));
        lines.push(Line::from(if run.params.traffic.size_bytes < least {
            format!("To name a slow hop, this needs a size of {} or more", format_size(least))
        } else {
            format!("No hop stands out among those of {}", counted(last.ranks.into(), "rank"))
        }));
    }
    if let Some(hop) = telling_hop(last) {
        let waits = hop.waits;
        let whole = (waits.clear_to_send_ns + waits.upstream_ns + waits.completions_ns).max(1) as f64;
        let [completions, clear_to_send, upstream] =
            [waits.completions_ns, waits.clear_to_send_ns, waits.upstream_ns].map(|nanos| nanos as f64 * 100.0 / whole);
        lines.push(Line::nested(format!(
            "in {} of {}, {} waited {completions:.0}% of the time for its own completions, {clear_to_send:.0}% for a \
             clear-to-send, and {upstream:.0}% for upstream data",
            run.name,
            format_size(run.params.traffic.size_bytes),
            if last.slowest.is_some() { hop.from.to_string() } else { "the typical sender".into() }
        )));
    }
    lines.push(MEANING.to_owned().into());
    lines
}

/// The slow one, or else the typical one.
fn telling_hop(collective: &Collective) -> Option<&HopFigures> {
    if let Some(slow) = &collective.slowest {
        return collective.hops.iter().find(|hop| (&hop.from, &hop.to) == (&slow.from, &slow.to));
    }
    let mut hops = Vec::from_iter(&collective.hops);
    hops.sort_by_key(|hop| hop.waits.completions_ns);
    hops.get(hops.len() / 2).copied()
}
