//! The answer of `tune`, in words.

use model::document::Line;
use model::plan::tuning::Knob;
use model::report::{Cliff, Tuned, Tuning};
use model::units::{format_gbits, format_rate, join};

fn in_words(tuned: &Tuned) -> String {
    let options =
        Knob::ALL.into_iter().filter_map(|knob| Some(format!("{} {}", knob.option(), knob.of(&tuned.params)?)));
    format!(
        "{} ({}) with {}",
        format_gbits(tuned.gbits_per_sec),
        format_rate(tuned.messages_per_sec),
        join(options, " ")
    )
}

fn cliff(Cliff { setting, values: [low, high], messages_per_sec, beside }: &Cliff) -> String {
    let [below, above] = messages_per_sec.map(format_rate);
    format!("cliff: from {setting} {low} to {high}, the rate goes from {below} to {above}, with {beside}")
}

pub fn conclusions(tuning: &Tuning) -> Vec<Line> {
    let mut lines = vec![format!("tried {} runs, where a sweep would take {}", tuning.runs, tuning.grid_runs).into()];
    lines.extend(tuning.cliffs.iter().map(cliff).map(Line::from));
    if let Some(best) = &tuning.best {
        let within =
            if tuning.slo.is_empty() { String::new() } else { format!(" with {}", join(&tuning.slo, " and ")) };
        lines.push(format!("best{within}: {}", in_words(best)).into());
    }
    let Some(cheapest) = &tuning.cheapest else { return lines };
    let found = if tuning.best.as_ref() == Some(cheapest) { "the same".into() } else { in_words(cheapest) };
    lines.push(format!("cheapest within 5%: {found}").into());
    lines.extend(tuning.command.iter().chain(&tuning.perftest_command).cloned().map(Line::nested));
    if cheapest.params.traffic.threads > 1 && tuning.perftest_command.is_some() {
        lines.push("perftest has one thread, which that line gives all the queue pairs".to_owned().into());
    }
    lines
}
