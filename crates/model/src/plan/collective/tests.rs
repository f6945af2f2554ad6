//! What every collective must keep to, whatever its hosts, rails and size.

use std::collections::BTreeSet;

use proptest::prelude::*;

use super::*;

fn slices(shape: &Shape, lane: &Lane) -> Vec<Slice> {
    (0..lane.slices).map(|number| shape.slice(lane, number)).collect()
}

fn lanes(shape: &Shape, hop: Hop) -> Vec<Lane> {
    (0..shape.rails as u32).flat_map(|rail| shape.lanes(hop, rail)).collect()
}

prop_compose! {
    fn shapes()(op in prop::sample::select(Vec::from_iter(CollectiveOp::ALL.iter().copied().filter(|op| !op.is_of_experts()))), hosts in 2..7u64, gpus_per_host in 1..5u64,
                rails in 1..5u64, channels in 1..4u64, bits in 2..27u32, random: u64) -> Shape {
        let grain = op.grain(hosts * gpus_per_host);
        Shape { op, routing: None, hosts, gpus_per_host, rails, channels, size: (random % (1 << bits) / grain).max(1) * grain }
    }
}

proptest! {
    #![proptest_config(testing::seeded())]

    #[test]
    fn the_slices_add_up_to_what_the_bus_bandwidth_counts(shape in shapes()) {
        let hops = shape.op.hops(shape.hosts as u32);
        let all: Vec<_> = hops.iter().flat_map(|hop| lanes(&shape, *hop)).flat_map(|lane| slices(&shape, &lane)).collect();
        prop_assert!(all.iter().all(|slice| slice.bytes <= shape.slot_bytes() && slice.bytes % ELEMENT_BYTES == 0));
        let senders = BTreeSet::from_iter(hops.iter().map(|hop| hop.from)).len() as f64;
        let mean = all.iter().map(|slice| slice.bytes).sum::<u64>() as f64 / senders;
        // A host skips two chunks of an all-reduce's last lap, which may be shorter than the others.
        let is_uneven = shape.op == CollectiveOp::AllReduce && shape.gpus_per_host > 1;
        let rounding = if is_uneven { 32 * shape.gpus() * shape.rails * shape.channels } else { 0 };
        prop_assert!((mean - shape.bytes_per_host()).abs() <= rounding as f64 + 1e-3, "{mean}");
    }

    #[test]
    fn a_forwarded_slice_is_the_one_that_it_waits_for_with_more_terms(shape in shapes()) {
        let hops = shape.op.hops(shape.hosts as u32);
        for pair in hops.windows(2).filter(|_| shape.lag().is_some()) {
            for (arriving, leaving) in lanes(&shape, pair[0]).iter().zip(lanes(&shape, pair[1])) {
                prop_assert_eq!(arriving.slices, leaving.slices);
                for (number, slice) in (0..).zip(slices(&shape, &leaving)).filter(|(_, slice)| slice.is_forwarded) {
                    let source = shape.slice(arriving, number - shape.lag().unwrap());
                    prop_assert_eq!((slice.offset, slice.bytes), (source.offset, source.bytes));
                    let is_growing = shape.op.adds() && source.terms.count < shape.gpus();
                    prop_assert_eq!(slice.terms != source.terms, is_growing);
                }
            }
        }
    }

    #[test]
    fn no_byte_of_a_message_goes_twice(shape in shapes()) {
        prop_assume!(shape.lag().is_none() || shape.op == CollectiveOp::Broadcast);
        let mut all: Vec<_> = lanes(&shape, Hop::default()).iter().flat_map(|lane| slices(&shape, lane)).collect();
        all.sort_by_key(|slice| slice.offset);
        prop_assert!(all.windows(2).all(|pair| pair[0].offset + pair[0].bytes == pair[1].offset));
    }
}

#[test]
fn all_to_all_reaches_each_host_once_in_the_order_of_nccl() {
    let distances = |hosts| Vec::from_iter(CollectiveOp::AllToAll.hops(hosts).into_iter().filter(|hop| hop.from == 0));
    assert_eq!(Vec::from_iter(distances(6).iter().map(|hop| hop.to)), [1, 3, 2, 5, 4]);
    assert_eq!(Vec::from_iter(distances(11).iter().map(|hop| hop.batch)), [0, 0, 0, 0, 0, 0, 0, 0, 1, 1]);
    for hosts in 2..70 {
        let pairs = BTreeSet::from_iter(CollectiveOp::AllToAll.hops(hosts).iter().map(|hop| (hop.from, hop.to)));
        assert_eq!(pairs.iter().filter(|(from, to)| from != to).count() as u32, hosts * (hosts - 1));
    }
}

#[test]
fn the_terms_of_neighbours_wrap_round_the_ring() {
    assert_eq!(Terms::ending_at(4, 3, 6), Terms { count: 3, sum: 2 + 3 + 4 });
    assert_eq!(Terms::ending_at(1, 4, 6), Terms { count: 4, sum: 4 + 5 + 1 });
}
