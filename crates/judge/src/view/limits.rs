//! For each case and limit, whether it was met.

use model::report::{Expectation, Report};

use super::MOST_LINES;

pub fn conclusions(report: &Report) -> Vec<String> {
    let mut groups: Vec<(String, Vec<&Expectation>)> = Vec::new();
    let mut has_more = false;
    for outcome in &report.results {
        for expectation in &outcome.expectations {
            let title = format!("{}: {}", outcome.name, expectation.limit);
            match groups.iter().position(|(known, _)| *known == title) {
                Some(at) => groups[at].1.push(expectation),
                None if groups.len() < MOST_LINES => groups.push((title, vec![expectation])),
                None => has_more = true,
            }
        }
    }
    let mut lines: Vec<_> = groups.iter().map(|(title, runs)| line(title, runs)).collect();
    if has_more {
        lines.push("more limits are in the report".into());
    }
    lines
}

fn line(title: &str, runs: &[&Expectation]) -> String {
    let figures = || runs.iter().filter_map(|expectation| expectation.measured);
    let ends = [figures().reduce(f64::min), figures().reduce(f64::max)].into_iter().flatten();
    let mut ends: Vec<_> = ends.map(|figure| runs[0].limit.metric.format(figure)).collect();
    ends.dedup();
    let range = if ends.is_empty() { String::new() } else { format!(", at {}", ends.join(" to ")) };
    let count = |met| runs.iter().filter(|expectation| expectation.met == Some(met)).count();
    match (count(true), count(false)) {
        (0, 0) => format!("limit not judged: {title}, since no run ended well"),
        (met, 0) if met < runs.len() => {
            format!("limit met in the {met} of {} runs that ended well: {title}{range}", runs.len())
        }
        (_, 0) => format!("limit met: {title}{range}"),
        (0, _) => format!("limit MISSED: {title}{range}"),
        (met, missed) => format!("limit MISSED in {missed} of {} runs: {title}{range}", met + missed),
    }
}
