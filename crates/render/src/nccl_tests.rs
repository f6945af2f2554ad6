//! A collective's results in the table of nccl-tests, which health checks read.
//!
//! They take the lines between "out-of-place" and "Out of bounds values", count the columns from the right, and look for
//! the first line with the word "bandwidth". So those words stand nowhere else, and neither does any text of the user's.

use model::plan::collective::{CollectiveOp, ELEMENT_BYTES};
use model::report::Outcome;

fn line(start: [&str; 5], figures: [&str; 4]) -> String {
    let ([size, count, kind, reduction, root], [time, algbw, busbw, wrong]) = (start, figures);
    let figures = format!("  {time:>7}  {algbw:>6}  {busbw:>6}  {wrong:>6}");
    format!("{size:>12}  {count:>12}  {kind:>8}  {reduction:>6}  {root:>6}{figures}{figures}\n")
}

/// Up to the first row. `caveat` is the report's.
pub fn headings(op: CollectiveOp, ranks: u32, gpus: u64, caveat: Option<&str>) -> String {
    let mut text = format!("# rdmabench: {op} on the bare network, with {ranks} ranks that stand for {gpus} GPUs\n");
    text += "# This is the network's ceiling for a ring, with no NVLink or SHARP.\n";
    text += "# Both halves of a row are one measurement, since the traffic is the same.\n";
    text.extend(caveat.map(|caveat| format!("# {caveat}\n")));
    text += &format!("#\n#{:62}out-of-place{:23}in-place\n", "", "");
    for words in [
        line(["size", "count", "type", "redop", "root"], ["time", "algbw", "busbw", "#wrong"]),
        line(["(B)", "(elements)", "", "", ""], ["(us)", "(GB/s)", "(GB/s)", ""]),
    ] {
        text += &format!("#{}\n", words[1..].trim_end());
    }
    text
}

/// Its time, its algbw and its busbw, if it ran to its end.
fn figures(outcome: &Outcome) -> Option<[f64; 3]> {
    let collective = outcome.collective.as_ref().filter(|_| outcome.is_ok() || outcome.verified == Some(false))?;
    Some([collective.time_ns? / 1e3, collective.algbw_gbytes_per_sec?, collective.busbw_gbytes_per_sec?])
}

/// `None` for a run that has no result.
pub fn row(outcome: &Outcome) -> Option<String> {
    let (shape, [time, algbw, busbw]) = outcome.params.shape().zip(figures(outcome))?;
    let count = shape.size / ELEMENT_BYTES / shape.op.blocks(shape.gpus());
    let reduction = if shape.op.adds() || shape.op == CollectiveOp::Sendrecv { "sum" } else { "none" };
    let root = if shape.op == CollectiveOp::Broadcast { "0" } else { "-1" };
    let time = format!(
        "{time:.*}",
        if time >= 1e4 {
            0
        } else if time >= 100.0 {
            1
        } else {
            2
        }
    );
    let wrong = outcome.verified.map_or("N/A", |is_right| if is_right { "0" } else { "1" });
    Some(line(
        [&shape.size.to_string(), &count.to_string(), "float", reduction, root],
        [&time, &format!("{algbw:.2}"), &format!("{busbw:.2}"), wrong],
    ))
}

/// For a run that came to its end. One that broke off has none, so that no reader takes it for whole.
pub fn ending(results: &[Outcome]) -> Option<String> {
    let busbws = Vec::from_iter(results.iter().filter_map(figures).map(|[.., busbw]| busbw));
    let wrong = results.iter().filter(|outcome| outcome.verified == Some(false)).count();
    let verdict = if wrong > 0 { "FAILED" } else { "OK" };
    let mean = busbws.iter().sum::<f64>() / busbws.len() as f64;
    (!busbws.is_empty())
        .then(|| format!("# Out of bounds values : {wrong} {verdict}\n# Avg bus bandwidth    : {mean:.6}\n#\n"))
}
