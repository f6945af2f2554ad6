//! What limits each transfer of a KV cache, in a sentence.

use model::report::kv::KvLimit;
use model::report::{Outcome, Report};
use model::units::{format_gbits, format_nanos, format_rate};

/// One for each mode and limit, from the last run that has them.
pub fn conclusions(report: &Report) -> Vec<String> {
    let (mut known, mut lines) = (Vec::new(), Vec::new());
    let is_software = report.hosts.iter().any(|host| host.device.is_software());
    for run in report.results.iter().rev() {
        let Some(limit) = run.kv.as_ref().and_then(|kv| kv.limit) else { continue };
        if !known.contains(&(run.params.traffic.op, limit)) {
            known.push((run.params.traffic.op, limit));
            lines.splice(..0, sentence(run, limit, is_software));
        }
    }
    lines
}

fn sentence(run: &Outcome, limit: KvLimit, is_software: bool) -> Option<String> {
    let (kv, rate) = (run.kv.as_ref()?, run.flow.messages_per_sec?);
    let contiguous = kv.contiguous_gbits_per_sec?;
    let cause = match limit {
        KvLimit::Link if run.share_of_line(contiguous).is_some_and(|share| share < 0.8) => {
            "the link is the limit, below its line rate. If more --requests fill it, that is its round trip; otherwise run `rdmabench accept`"
                .into()
        }
        KvLimit::Link => "the link is the limit".into(),
        KvLimit::Core if is_software => {
            "the posting core is the limit, since it does a software device's work too".into()
        }
        KvLimit::Core => format!(
            "the posting core is the limit, at {} a descriptor; try larger pages, --api mlx5 or more --threads",
            format_nanos(1e9 * f64::from(run.params.senders()) / rate)
        ),
        KvLimit::Card => format!(
            "the card's message rate is the limit, at {}; try larger pages, more -q or --hugepages",
            format_rate(rate)
        ),
        KvLimit::Depth => "the depth is the limit, since the round trip is long; raise -t or -q".into(),
    };
    Some(format!(
        "{}: pages move at {:.0}% of the contiguous rate ({}), and {cause}",
        run.name,
        run.flow.gbits_per_sec? / contiguous * 100.0,
        format_gbits(contiguous)
    ))
}
