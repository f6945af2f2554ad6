//! What limits the transfer of a KV cache.

use model::report::Outcome;
use model::report::kv::{Kv, KvLimit};

/// With this share of the contiguous rate, scattering the pages costs next to nothing.
const LEAST_SHARE_OF_CONTIGUOUS: f64 = 0.9;
/// With more, the contiguous transfer was disturbed.
const MOST_SHARE_OF_CONTIGUOUS: f64 = 1.5;
/// With more, the scheduler was the limit.
const MOST_SHARE_OFF_CORE: f64 = 0.1;
/// A thread that is at work for this much of its time hardly waits for the card.
const BUSY_SHARE: f64 = 0.7;
/// The depth is the limit where this share of it is on the wire, and not waiting in a queue.
const SHARE_ON_THE_WIRE: f64 = 0.8;

pub fn find_kv_limit(outcome: &mut Outcome) {
    let limit = outcome.kv.as_ref().and_then(|kv| limit(outcome, kv));
    if let Some(kv) = &mut outcome.kv {
        kv.limit = limit;
    }
}

fn limit(run: &Outcome, kv: &Kv) -> Option<KvLimit> {
    // Checking the bytes takes far longer than posting them.
    if !run.is_ok() || run.params.run.verify {
        return None;
    }
    let (senders, at_once) = (f64::from(run.params.senders()), run.params.kv.requests?);
    let of_each = run.flow.gbits_per_sec? / senders;
    let gbits =
        run.latency.as_ref()?.typical_gbits(kv.request_bytes, at_once).map_or(of_each, |typical| typical.max(of_each));
    let share = gbits * senders / kv.contiguous_gbits_per_sec?;
    if share >= LEAST_SHARE_OF_CONTIGUOUS {
        return (share <= MOST_SHARE_OF_CONTIGUOUS).then_some(KvLimit::Link);
    } else if run.details.off_core.values().any(|share| *share > MOST_SHARE_OFF_CORE) {
        return None;
    }
    // A thread that took turns with other flows does not know its own time.
    let busy_ns = run.details.busy_ns.values().copied().reduce(u64::saturating_add)?;
    if busy_ns as f64 >= BUSY_SHARE * senders * run.flow.elapsed_ns? as f64 {
        return Some(KvLimit::Core);
    }
    let room = f64::from(run.params.traffic.depth) * f64::from(run.params.traffic.qps);
    let on_the_wire = gbits / 8.0 / kv.descriptor_bytes as f64 * kv.first_completion_ns? as f64;
    // A short request spends more of its time on filling and draining the queue.
    let fills = run.params.descriptors_at_once()? as f64 / room;
    let is_bound = fills > 1.0 && on_the_wire >= SHARE_ON_THE_WIRE * room * fills / fills.ceil();
    Some(if is_bound { KvLimit::Depth } else { KvLimit::Card })
}
