//! A report's warnings, once for each kind.

use model::report::{Outcome, Report, Warning, WarningCode};
use model::units::printable;

/// A verdict has judged what the others would warn of, and its short cases are not meant to be quoted.
const BESIDE_A_VERDICT: [WarningCode; 5] = [
    WarningCode::PortsUnreachable,
    WarningCode::IdleOption,
    WarningCode::Fallback,
    WarningCode::Negotiated,
    WarningCode::FarGpu,
];

struct Repeated<'a> {
    warning: &'a Warning,
    first: &'a Outcome,
    /// How many later results have one like it.
    others: usize,
}

fn is_alike(a: &Warning, b: &Warning) -> bool {
    a.code == b.code && (a.code != WarningCode::IdleOption || a == b)
}

pub fn warnings(report: &Report) -> Vec<String> {
    let mut kinds: Vec<Repeated> = Vec::new();
    for outcome in report.results.iter().filter(|outcome| !outcome.is_search_step()) {
        for (place, warning) in outcome.warnings.iter().enumerate() {
            let is_judged = report.verdict.is_some() && !BESIDE_A_VERDICT.contains(&warning.code);
            if is_judged || outcome.warnings[..place].iter().any(|earlier| is_alike(earlier, warning)) {
                continue;
            }
            match kinds.iter_mut().find(|known| is_alike(known.warning, warning)) {
                Some(known) => known.others += 1,
                None => kinds.push(Repeated { warning, first: outcome, others: 0 }),
            }
        }
    }
    let line = |Repeated { warning, first, others }| {
        let mut name = first.name.clone();
        match &first.ends {
            Some(ends) => name += &format!(", from {} to {}", ends.client, ends.server),
            None if report.results.len() == 1 => return format!("warning: {}", warning.message),
            None => {}
        }
        if others > 0 {
            name += &format!(" (and {others} more)");
        }
        format!("warning: {name}: {}", warning.message)
    };
    kinds.into_iter().map(line).map(|line| printable(&line)).collect()
}
