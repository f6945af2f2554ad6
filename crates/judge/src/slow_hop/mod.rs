//! Which hop holds a collective back.
//!
//! All hops carry the same bytes in the same time, so their rates say nothing. But a healthy hop has slices in flight only
//! for a part of that time, and waits for the rest. So a hop is judged by its rate while it has slices in flight.

use std::collections::{BTreeMap, BTreeSet};

use model::plan::collective::{CollectiveOp, Shape};
use model::plan::{Case, Metric};
use model::report::collective::{HopFigures, SlowCause, SlowHop};
use model::report::mesh::Member;
use model::stats::median;

use crate::peers::{Peers, Tolerance};

/// A hop that has nothing in flight for much of the time is not what the others wait for.
const LEAST_BUSY_SHARE: f64 = 0.7;
/// Where the typical hop is this busy, the links are the limit, whatever the processors did.
const SATURATED_SHARE: f64 = 0.9;
/// A rank that was off its core for this much more of the time than the others has held them back.
const LEAST_SHARE_OFF_CORE: f64 = 0.1;
/// With so many hops from each port, one slow port leaves most hops healthy.
const MANY_AT_ONCE: usize = 4;
/// Less than this is a hiccup, however short the run was.
const LEAST_NS_OFF_CORE: u64 = 50_000_000;
/// With less than this for each GPU and rail, a hop's time is that of its switches, and a longer path is no fault.
const LEAST_CHUNK_BYTES: u64 = 64 << 10;

type PortName<'a> = (u32, &'a Option<String>);

fn port(member: &Member) -> PortName<'_> {
    (member.rank, &member.device)
}

/// What is certain of a hop. A sender that was not looking cannot say when its slices completed.
struct Bounds<'a> {
    hop: &'a HopFigures,
    least_rate: f64,
    most_rate: f64,
    time_ns: f64,
    /// Of the time that it could have been. A host's hops in an all-to-all take turns.
    least_busy_share: f64,
}

impl<'a> Bounds<'a> {
    /// `unsure_bytes` may have crossed in one interval of a soak, and be counted in another.
    fn of(hop: &'a HopFigures, unsure_bytes: f64, batches: f64) -> Self {
        let (waits, bytes) = (&hop.waits, hop.bytes as f64);
        let time_ns = (waits.clear_to_send_ns + waits.upstream_ns + waits.completions_ns).max(1) as f64;
        let watched_ns = waits.completions_ns.saturating_sub(waits.unwatched_ns).max(1) as f64;
        Self {
            hop,
            least_rate: (bytes - unsure_bytes).max(0.0) / waits.completions_ns.max(1) as f64,
            most_rate: (bytes + unsure_bytes) / watched_ns,
            time_ns,
            least_busy_share: watched_ns * batches / time_ns,
        }
    }
}

pub(crate) fn least_size_to_judge(shape: &Shape) -> u64 {
    // These two cut no chunk for each GPU.
    let is_whole = matches!(shape.op, CollectiveOp::Broadcast | CollectiveOp::Sendrecv);
    LEAST_CHUNK_BYTES * shape.rails * if is_whole { 16 } else { shape.gpus() }
}

/// One for each cause, the worst first. With `is_part`, slices were in flight at the start or at the end.
pub fn slow_hops(case: &Case, hops: &[HopFigures], is_software: bool, is_part: bool) -> Vec<SlowHop> {
    let Some(shape) = case.params.shape() else { return Vec::new() };
    let in_flight = (shape.channels * u64::from(shape.op.depth()) * shape.slot_bytes()) as f64;
    // A host's hops share its ports with the others of their batch, so those of a last, smaller batch look faster.
    let own = Vec::from_iter(shape.op.hops(shape.hosts as u32).into_iter().filter(|hop| hop.from == 0));
    let width = |batch: u32| own.iter().filter(|hop| hop.batch == batch).count();
    let (widest, last) = (width(0), own.last().map_or(0, |hop| hop.batch));
    let full_batches = last + u32::from(width(last) == widest);
    let batches = own.len() as f64 / widest as f64;
    let comparable = hops.iter().filter(|hop| hop.bytes > 0 && hop.batch < full_batches);
    let hops: Vec<_> = comparable.map(|hop| Bounds::of(hop, if is_part { in_flight } else { 0.0 }, batches)).collect();
    let tolerance = Tolerance { given: case.tolerance, is_software }.of(Metric::GbitsPerSec);
    let mut named = Vec::new();
    // Routed tokens load the hops unevenly, and each only for a moment.
    if shape.routing.is_none() && shape.size >= least_size_to_judge(&shape) {
        named = slow_links(&hops, tolerance, widest >= MANY_AT_ONCE).unwrap_or_default();
    }
    // Checking a slice takes a millisecond or so, which looks like a gap.
    if !case.params.run.verify {
        named.extend(off_core(&hops));
    }
    named.sort_by(|a, b| a.ratio.total_cmp(&b.ratio));
    // Hops that wait for a rank off its core may look slow, and the reverse.
    let is_off_core = named.first().is_some_and(SlowHop::is_off_core);
    named.retain(|slow| slow.is_off_core() == is_off_core);
    named
}

/// For each port that has any, its hops in one direction.
fn by_port<'a, 'b>(
    hops: &'b [Bounds<'a>],
    end: fn(&HopFigures) -> &Member,
) -> BTreeMap<PortName<'a>, Vec<&'b Bounds<'a>>> {
    let mut ports = BTreeMap::<_, Vec<_>>::new();
    for bounds in hops {
        ports.entry(port(end(bounds.hop))).or_default().push(bounds);
    }
    ports
}

/// Where many hops share a port, the fastest have only had more than their share of it.
fn peers(mut rates: Vec<f64>, tolerance: f64, share_ports: bool) -> Option<Peers> {
    if share_ports {
        rates.sort_by(f64::total_cmp);
        rates.truncate((2 * rates.len()).div_ceil(3));
    }
    Peers::of(Metric::GbitsPerSec, rates, tolerance)
}

fn slow_links(hops: &[Bounds], tolerance: f64, share_ports: bool) -> Option<Vec<SlowHop>> {
    let typical_gbits =
        peers(hops.iter().filter_map(|it| it.hop.gbits_per_sec).collect(), tolerance, share_ports)?.typical;
    let peers = peers(hops.iter().map(|hop| hop.least_rate).collect(), tolerance, share_ports)?;
    let is_limiting = |hop: &Bounds| peers.is_slow(hop.most_rate) && hop.least_busy_share >= LEAST_BUSY_SHARE;
    // A hop that is nearer to the typical one than to the worst is not what the others wait for.
    let worst = hops.iter().filter(|hop| is_limiting(hop)).map(|hop| hop.most_rate).reduce(f64::min)?;
    let is_slow = |hop: &Bounds| is_limiting(hop) && hop.most_rate <= worst.midpoint(peers.typical);
    let (sent, received) = (by_port(hops, |hop| &hop.from), by_port(hops, |hop| &hop.to));
    // In an all-to-all, the hops of a port share it unevenly, so most of them must be slow.
    let are_slow = |own: Option<&Vec<&Bounds>>| {
        own.is_some_and(|own| 2 * own.iter().filter(|hop| is_slow(hop)).count() > own.len())
    };
    let both_ways = |port: &PortName| are_slow(sent.get(port)) && are_slow(received.get(port));
    let mut slow = Vec::from_iter(hops.iter().filter(|hop| is_slow(hop)));
    slow.sort_by(|a, b| a.most_rate.total_cmp(&b.most_rate));
    // A port between two slow ones is slow both ways too. So it takes a slow hop to or from a sound port to blame one.
    let mut blamed = BTreeSet::new();
    for bounds in &slow {
        let ends = [port(&bounds.hop.from), port(&bounds.hop.to)];
        if both_ways(&ends[0]) != both_ways(&ends[1]) {
            blamed.extend(ends.into_iter().filter(both_ways));
        }
    }
    let mut of_rails = BTreeMap::<_, (usize, usize)>::new();
    for bounds in hops {
        let (all, slow) = of_rails.entry(&bounds.hop.from.device).or_default();
        (*all, *slow) = (*all + 1, *slow + usize::from(is_slow(bounds)));
    }
    let (mut named, mut known) = (Vec::new(), BTreeSet::new());
    for Bounds { hop, .. } in &slow {
        let (from, to) = (port(&hop.from), port(&hop.to));
        let (on_rail, slow_on_rail) = of_rails[&hop.from.device];
        let (cause, of) = match (are_slow(sent.get(&from)), are_slow(received.get(&to))) {
            // Between two hosts, one port is the likelier cause.
            _ if on_rail > 2 && slow_on_rail == on_rail => (SlowCause::Rail, [(0, from.1); 2]),
            _ if blamed.contains(&from) => (SlowCause::Port, [from; 2]),
            _ if blamed.contains(&to) => continue,
            (true, true) => (SlowCause::Link, [from.min(to), from.max(to)]),
            (true, false) => (SlowCause::Sending, [from; 2]),
            (false, true) => (SlowCause::Receiving, [to; 2]),
            (false, false) => continue,
        };
        if known.insert(of) {
            let (ratio, count) = (hop.gbits_per_sec? / typical_gbits, slow.len() as u32);
            named.push(SlowHop { from: hop.from.clone(), to: hop.to.clone(), ratio, cause, count });
        }
    }
    Some(named)
}

fn off_core(hops: &[Bounds]) -> Option<SlowHop> {
    if median(hops.iter().map(|hop| hop.least_busy_share).collect())? >= SATURATED_SHARE {
        return None;
    }
    // A port's ends take turns on one thread, so each sees the others' work as gaps. All see it leave its core.
    let mut least = BTreeMap::<PortName, (f64, &HopFigures, SlowCause)>::new();
    for Bounds { hop, time_ns, .. } in hops {
        for (member, nanos, cause) in [
            (&hop.from, hop.waits.off_core_ns, SlowCause::SenderOffCore),
            (&hop.to, hop.receiver_off_core_ns, SlowCause::ReceiverOffCore),
        ] {
            let own = ((nanos as f64 / time_ns).min(1.0), *hop, cause);
            let known = least.entry(port(member)).or_insert(own);
            if cause == SlowCause::SenderOffCore {
                (known.1, known.2) = (hop, cause);
            }
            known.0 = known.0.min(own.0);
        }
    }
    let (&(worst_rank, _), &(share, hop, cause)) = least.iter().max_by(|a, b| a.1.0.total_cmp(&b.1.0))?;
    let others = median(least.iter().filter(|((rank, _), _)| *rank != worst_rank).map(|(_, own)| own.0).collect())?;
    let stands_out = |share: f64| share >= 2.0 * others + LEAST_SHARE_OFF_CORE;
    let count = least.values().filter(|own| stands_out(own.0)).count() as u32;
    (stands_out(share) && hop.waits.off_core_ns.max(hop.receiver_off_core_ns) >= LEAST_NS_OFF_CORE).then(|| SlowHop {
        from: hop.from.clone(),
        to: hop.to.clone(),
        ratio: 1.0 - share,
        cause,
        count,
    })
}

#[cfg(test)]
mod tests;
