//! The counts of a case, which need no clock and so no statistics.

use model::plan::Metric;
use model::stats::ChangeKind;

use super::series::CaseSeries;
use crate::compare::FigureCheck;

/// With fewer, nothing shows that a count for each message is steady on this link.
const FEWEST_STEADY: usize = 2;

/// The place from which on a count has been worse than it always was before, and that in words.
pub fn first_rise(series: &CaseSeries) -> Option<(usize, String)> {
    Metric::EXACT.into_iter().enumerate().rev().find_map(|(column, metric)| {
        let known = series.iter().enumerate().filter_map(|(place, (_, case))| Some((place, case.counts[column]?)));
        let (places, values): (Vec<_>, Vec<_>) = known.unzip();
        let rise = rise_in(metric, &values)?;
        let (once, now) = (metric.format(values[0]), metric.format(values[values.len() - 1]));
        let words = match metric {
            Metric::LostMessages => format!("{now} messages were lost, and once none were"),
            _ => format!("{metric} is {now}, and once was {once}"),
        };
        Some((places[rise], words))
    })
}

/// By the rule of `compare`, so that a link has begun to lose is a finding, and how much it loses is chance.
fn rise_in(metric: Metric, values: &[f64]) -> Option<usize> {
    let change = |value: &f64| FigureCheck::of_counts(metric, &values[..1], &[*value]).map(|check| check.verdict);
    let steady = values.iter().take_while(|value| change(value) == Some(ChangeKind::Unchanged)).count();
    let is_a_loss = matches!(metric, Metric::Retransmits | Metric::LostMessages);
    let has_risen = values[steady..].iter().all(|value| change(value) == Some(ChangeKind::Regressed));
    (has_risen && steady < values.len() && steady >= if is_a_loss { 1 } else { FEWEST_STEADY }).then_some(steady)
}

#[test]
fn a_count_has_risen_only_if_it_was_steady_and_has_not_come_back() {
    let retransmits = |values: &[f64]| rise_in(Metric::Retransmits, values);
    assert_eq!(
        [&[0.0, 0.0, 7.0, 3.0][..], &[0.0, 7.0, 0.0], &[2.0, 90.0], &[]].map(retransmits),
        [Some(2), None, None, None]
    );
    let packets = |values: &[f64]| rise_in(Metric::PacketsPerMessage, values);
    assert_eq!([&[5.0, 5.01, 9.0][..], &[5.0, 9.0], &[5.0, 5.0, 4.0, 9.0]].map(packets), [Some(2), None, None]);
}
