use model::plan::{Params, Scenario};
use model::stats::Waits;

use super::*;

const SECOND: f64 = 1e9;

/// A run of a second on two rails. `busy` gives a hop's share of it with slices in flight, by its ranks and its rail.
fn run(op: CollectiveOp, hosts: u32, busy: impl Fn(u32, u32, u32) -> f64) -> (Case, Vec<HopFigures>) {
    let mut params = Params::default();
    (params.collective.collective, params.collective.ranks, params.data_path.rails) = (Some(op), Some(hosts), Some(2));
    params.traffic.size_bytes = 1 << 30;
    let mut hops = Vec::new();
    for (hop, rail) in op.hops(hosts).into_iter().flat_map(|hop| [(hop, 0), (hop, 1)]) {
        let member = |rank| Member { rank, hostname: None, device: Some(format!("r{rail}")) };
        let completions_ns = (busy(hop.from, hop.to, rail) * SECOND) as u64;
        hops.push(HopFigures {
            from: member(hop.from),
            to: member(hop.to),
            batch: hop.batch,
            bytes: 1_000_000_000,
            gbits_per_sec: Some(8e9 / completions_ns as f64),
            waits: Waits { completions_ns, upstream_ns: SECOND as u64 - completions_ns, ..Waits::default() },
            receiver_off_core_ns: 0,
        });
    }
    (Case::new(Scenario::Collective, params), hops)
}

fn named((case, hops): &(Case, Vec<HopFigures>)) -> String {
    model::units::join(slow_hops(case, hops, false, false), "; ").replace(", at 70% of the typical hop's rate", "")
}

fn busy_if(is_slow: bool) -> f64 {
    if is_slow { 1.0 } else { 0.7 }
}

#[test]
fn the_hops_that_are_slow_tell_a_port_from_a_link_and_from_a_rail() {
    type IsSlow = fn(u32, u32, u32) -> bool;
    let (ring, all) = (CollectiveOp::AllReduce, CollectiveOp::AllToAll);
    let cases: [(_, IsSlow, _); 10] = [
        (ring, |from, to, rail| rail == 1 && (from == 0 || to == 0), "slow port: rank 0 r1, both ways"),
        (ring, |from, _, rail| rail == 0 && from == 4, "slow hop: rank 4 r0 to rank 5 r0"),
        (ring, |_, _, rail| rail == 1, "slow rail: every hop between the ports r1"),
        (
            ring,
            |from, _, rail| rail == 0 && from < 4,
            "slow port: rank 1 r0, both ways; slow port: rank 3 r0, both ways",
        ),
        (ring, |from, to, _| from == 1 || to == 1, "slow port: rank 1 r0, both ways; slow port: rank 1 r1, both ways"),
        (all, |from, to, rail| rail == 1 && (from == 2 || to == 2), "slow port: rank 2 r1, both ways"),
        (all, |from, _, rail| rail == 0 && from == 4, "slow port: rank 4 r0, as it sends"),
        (all, |_, to, rail| rail == 0 && to == 4, "slow port: rank 4 r0, as it receives"),
        (all, |from, to, _| (from, to) == (1, 2), ""),
        (ring, |_, _, _| true, ""),
    ];
    for (op, is_slow, words) in cases {
        assert_eq!(named(&run(op, 6, |from, to, rail| busy_if(is_slow(from, to, rail)))), words);
    }
    assert_eq!(named(&run(ring, 2, |_, _, rail| busy_if(rail == 1))), "slow hop: rank 0 r1 to rank 1 r1");
}

#[test]
fn a_hop_is_not_blamed_unless_it_was_watched_and_was_the_limit() {
    let mut seen = run(CollectiveOp::AllReduce, 4, |from, _, _| busy_if(from == 1));
    seen.1.iter_mut().filter(|hop| hop.from.rank == 1).for_each(|hop| hop.waits.unwatched_ns = 290_000_000);
    assert_eq!(named(&seen), "");
    assert_eq!(named(&run(CollectiveOp::AllReduce, 4, |from, _, _| busy_if(from == 1) / 2.0)), "");
    let (case, mut hops) = run(CollectiveOp::AllToAll, 11, |_, _, _| 0.8);
    hops.iter_mut().filter(|hop| hop.batch == 1).for_each(|hop| hop.waits.completions_ns /= 4);
    assert_eq!(named(&(case, hops)), "");
}

#[test]
fn a_rank_off_its_core_is_named_where_that_left_the_links_idle() {
    for (busy, words) in [(0.6, "slow rank: rank 2 r1 was off its core for 40% of the time"), (0.95, "")] {
        let mut seen = run(CollectiveOp::AllReduce, 4, |_, _, _| busy);
        for hop in &mut seen.1 {
            hop.waits.off_core_ns = if hop.from.rank == 2 { 400_000_000 } else { 0 };
            hop.receiver_off_core_ns = if hop.to.rank == 2 { 400_000_000 } else { 0 };
        }
        assert_eq!(named(&seen), words);
    }
}
