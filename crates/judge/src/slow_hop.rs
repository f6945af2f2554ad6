//! Which hop holds a collective back.
//!
//! All hops carry the same bytes in the same time, so their rates say nothing. But a healthy hop has slices in flight only
//! for a part of that time, and waits for the rest. So a hop is judged by its rate while it has slices in flight.

use std::collections::BTreeMap;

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
/// With less than this for each GPU and rail, a hop's time is that of its switches, and a longer path is no fault.
const LEAST_CHUNK_BYTES: f64 = 65_536.0;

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

/// With `is_part`, slices were in flight at the start or at the end.
pub fn slowest_hop(case: &Case, hops: &[HopFigures], is_software: bool, is_part: bool) -> Option<SlowHop> {
    let shape = case.params.shape()?;
    let in_flight = (shape.channels * u64::from(shape.op.depth()) * shape.slot_bytes()) as f64;
    let batches = f64::from(shape.op.hops(shape.hosts as u32).last()?.batch + 1);
    let carrying = hops.iter().filter(|hop| hop.bytes > 0);
    let hops: Vec<_> = carrying.map(|hop| Bounds::of(hop, if is_part { in_flight } else { 0.0 }, batches)).collect();
    let tolerance = Tolerance { given: case.tolerance, is_software }.of(Metric::GbitsPerSec);
    let has_large_slices = shape.size as f64 / (shape.gpus() * shape.rails) as f64 >= LEAST_CHUNK_BYTES;
    if has_large_slices && let Some(slow) = slow_link(&hops, tolerance) {
        return Some(slow);
    }
    // Checking a slice takes a millisecond or so, which looks like a gap.
    if case.params.run.verify { None } else { off_core(&hops) }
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

fn slow_link(hops: &[Bounds], tolerance: f64) -> Option<SlowHop> {
    let peers = Peers::of(Metric::GbitsPerSec, hops.iter().map(|hop| hop.least_rate).collect(), tolerance)?;
    let is_slow = |hop: &Bounds| peers.is_slow(hop.most_rate) && hop.least_busy_share >= LEAST_BUSY_SHARE;
    let (sent, received) = (by_port(hops, |hop| &hop.from), by_port(hops, |hop| &hop.to));
    // In an all-to-all, the hops of a port share it unevenly, so most of them must be slow.
    let are_slow = |own: Option<&Vec<&Bounds>>| {
        own.is_some_and(|own| 2 * own.iter().filter(|hop| is_slow(hop)).count() > own.len())
    };
    let (mut named, mut count) = (None::<(&Bounds, SlowCause)>, 0);
    for bounds in hops.iter().filter(|hop| is_slow(hop)) {
        let (from, to) = (port(&bounds.hop.from), port(&bounds.hop.to));
        let cause = match (are_slow(sent.get(&from)), are_slow(received.get(&to))) {
            (true, _) if are_slow(received.get(&from)) => SlowCause::Port,
            (true, true) => SlowCause::Link,
            (true, false) => SlowCause::Sending,
            (false, true) => SlowCause::Receiving,
            (false, false) => continue,
        };
        count += 1;
        // A port that is slow both ways also explains the hop that leads to it.
        let rank = |(bounds, cause): (&Bounds, SlowCause)| (cause != SlowCause::Port, bounds.most_rate);
        if named.is_none_or(|worst| rank((bounds, cause)) < rank(worst)) {
            named = Some((bounds, cause));
        }
    }
    let (Bounds { hop, most_rate, .. }, mut cause) = named?;
    let mut of_its_rail = hops.iter().filter(|other| other.hop.from.device == hop.from.device);
    if of_its_rail.clone().count() > 1 && of_its_rail.all(is_slow) {
        cause = SlowCause::Rail;
    }
    Some(SlowHop { from: hop.from.clone(), to: hop.to.clone(), ratio: most_rate / peers.typical, cause, count })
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
    stands_out(share).then(|| SlowHop { from: hop.from.clone(), to: hop.to.clone(), ratio: 1.0 - share, cause, count })
}
