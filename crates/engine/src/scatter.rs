//! Slots that are taken in a random order, or lie in many memory regions.

use std::ops::Range;
use std::sync::Arc;

/// Where a thread's slots lie. Those of all its queue pairs are numbered through, so each roams over all the memory.
#[derive(Clone, Debug)]
pub struct Scatter {
    slots: usize,
    regions: usize,
    /// The place of each slot. Without it, they are in order.
    places: Option<Arc<[u32]>>,
}

impl Scatter {
    /// There are at least as many slots as regions. Both ends of a flow get the same order from the same seed.
    pub fn new(slots: usize, regions: usize, seed: Option<u64>) -> Self {
        let shuffled = |seed| {
            let mut places = Arc::from_iter(0..slots as u32);
            fastrand::Rng::with_seed(seed).shuffle(Arc::make_mut(&mut places));
            places
        };
        Self { slots, regions, places: seed.map(shuffled) }
    }

    #[inline]
    pub fn place_of(&self, slot: usize) -> usize {
        self.places.as_ref().map_or(slot, |places| places[slot] as usize)
    }

    pub fn region_of(&self, place: usize) -> usize {
        ((place + 1) * self.regions - 1) / self.slots
    }

    /// The places that each region holds.
    pub fn regions(slots: usize, regions: usize) -> impl Iterator<Item = Range<usize>> {
        (0..regions).map(move |region| region * slots / regions..(region + 1) * slots / regions)
    }
}

#[test]
fn every_place_is_taken_once_and_lies_in_its_region() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let slots = random.usize(1..300);
        let count = random.usize(1..=slots);
        let (scatter, regions) =
            (Scatter::new(slots, count, Some(random.u64(..))), Vec::from_iter(Scatter::regions(slots, count)));
        let mut places = Vec::from_iter((0..slots).map(|slot| scatter.place_of(slot)));
        assert!(slots < 20 || !places.is_sorted());
        places.sort_unstable();
        assert_eq!(places, Vec::from_iter(regions.iter().cloned().flatten()));
        assert!(places.iter().all(|place| regions[scatter.region_of(*place)].contains(place)));
    }
}
