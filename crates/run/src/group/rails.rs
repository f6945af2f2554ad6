//! What a run's rails say of the whole: which failed, and whose each warning is.

use model::plan::Scenario;
use model::report::{Outcome, Rail, Status, Throughput, Warning, WarningKind};
use model::stats::Latency;
use model::units::{join, printable};

/// The sum of the rails' rates may be this much above their rate from first start to last end.
const MOST_SUM_OVER_SPAN: f64 = 1.1;

/// `whole` has the messages of `parts` already. Its time becomes the mean of theirs, by which its rates are the sum.
fn sum_of(whole: Throughput, parts: impl Iterator<Item = Throughput>) -> Throughput {
    let sum: f64 = parts.filter_map(|part| part.messages_per_sec).sum();
    match whole.messages.zip(whole.bytes).filter(|_| sum > 0.0) {
        Some((messages, bytes)) => Throughput::new(messages, bytes, (messages as f64 * 1e9 / sum).round() as u64),
        None => whole,
    }
}

/// Makes the result's rates the sum of those of the rails at `places`, whose messages it has counted already.
pub fn add_up(outcome: &mut Outcome, places: &[usize]) {
    let rails: Vec<_> = places.iter().filter_map(|at| outcome.rails.get(*at)).collect();
    if outcome.kv.is_some() {
        // A request is whole once every rail's share has arrived.
        let mean_ns = |latency: &&Latency| latency.mean_ns.unwrap_or(0.0) as u64;
        outcome.latency = rails.iter().filter_map(|rail| rail.latency.as_ref()).max_by_key(mean_ns).cloned();
    }
    let over_span = outcome.flow.messages_per_sec;
    outcome.flow = sum_of(outcome.flow, rails.iter().map(|rail| rail.flow));
    for (at, way) in outcome.details.directions.iter_mut().enumerate() {
        way.flow = sum_of(way.flow, rails.iter().filter_map(|rail| Some(rail.directions.get(at)?.flow)));
    }
    let Some((sum, over_span)) = outcome.flow.messages_per_sec.zip(over_span).filter(|_| !rails.is_empty()) else {
        return;
    };
    if let Some(load) = &mut outcome.load {
        load.achieved_per_sec = sum;
        let renewed = load.shortfall_warning().warning();
        outcome
            .warnings
            .iter_mut()
            .filter(|known| known.code == renewed.code)
            .for_each(|known| *known = renewed.clone());
    }
    if sum > over_span * MOST_SUM_OVER_SPAN && outcome.scenario != Scenario::Lat {
        outcome.warn(WarningKind::RailsApart(over_span / sum));
    }
}

pub fn name_failures_and_warnings(outcome: &mut Outcome) {
    name_warnings(outcome);

    let failed: Vec<_> = outcome.rails.iter().filter(|rail| !rail.is_ok()).collect();
    if let Some(first) = failed.first() {
        let names = join(failed.iter().map(|rail| rail.name()), ", ");
        let which = if failed.len() > 1 { "Of the first: " } else { "" };
        let cause = first.error.as_deref().unwrap_or_default();
        let error = format!("{} of {} rails failed ({names}): {which}{cause}", failed.len(), outcome.rails.len());
        outcome.error = Some(printable(&error).into());
        outcome.status = Status::Failed;
    }
}

/// A warning that only some rails have says which.
fn name_warnings(outcome: &mut Outcome) {
    let finished: Vec<_> = outcome.rails.iter().filter(|rail| rail.is_ok()).collect();
    let mut named: Vec<Warning> = Vec::new();
    for warning in finished.iter().flat_map(|rail| &rail.warnings) {
        let has_it = |rail: &&&Rail| rail.warnings.iter().any(|own| own.code == warning.code);
        let names: Vec<_> = finished.iter().filter(has_it).filter_map(|rail| rail.client_device.clone()).collect();
        if names.len() < finished.len() && !named.iter().any(|known| known.code == warning.code) {
            let rails = if names.len() == 1 { "rail" } else { "rails" };
            let message = model::words!["on the {rails} of ", names.join(", "), ": ", &warning.message];
            named.push(Warning { message, ..warning.clone() });
        }
    }
    outcome.warnings.retain(|warning| !named.iter().any(|known| known.code == warning.code));
    outcome.warnings.extend(named);
}

#[cfg(test)]
mod tests {
    use super::*;
    use model::plan::{Case, Params};

    fn judged(rails: &[(u64, u64)], change: impl Fn(usize, &mut Outcome)) -> Outcome {
        let blank = Outcome::new(&Case::new(Scenario::Bw, Params::default()));
        let rail = |(at, (messages, nanos)): (usize, &(u64, u64))| {
            let mut own = Outcome { flow: Throughput::new(*messages, messages * 8, *nanos), ..blank.clone() };
            change(at, &mut own);
            Rail::of([format!("c{at}"), format!("s{at}")], own)
        };
        let messages = rails.iter().map(|rail| rail.0).sum();
        let flow = Throughput::new(messages, messages * 8, rails.iter().map(|rail| rail.1).max().unwrap());
        let mut outcome = Outcome { flow, rails: rails.iter().enumerate().map(rail).collect(), ..blank.clone() };
        add_up(&mut outcome, &Vec::from_iter(0..rails.len()));
        name_failures_and_warnings(&mut outcome);
        judge::find_lagging(&mut outcome);
        outcome
    }

    fn codes(outcome: &Outcome) -> String {
        join(outcome.warnings.iter().map(|warning| &warning.code), " ")
    }

    #[test]
    fn only_a_much_slower_rail_lags() {
        assert_eq!(codes(&judged(&[(100, 64), (80, 64), (97, 64)], |_, _| ())), "");
        let timed = judged(&[(100, 64), (50, 64)], |_, _| ());
        assert_eq!((codes(&timed), timed.rails[1].lags, timed.status), ("rail_lags".into(), true, Status::Ok));
        let counted = judged(&[(100, 600), (100, 1200)], |_, _| ());
        assert_eq!((codes(&counted), counted.flow), ("rails_apart rail_lags".into(), Throughput::new(200, 1600, 800)));
    }

    #[test]
    fn a_warning_of_one_rail_names_it() {
        let outcome = judged(&[(9, 64), (9, 64)], |at, rail| (0..at).for_each(|_| rail.warn(WarningKind::LossUnknown)));
        assert!(outcome.warnings[0].message.starts_with("on the rail of c1: "), "{:?}", outcome.warnings);
    }
}
