//! Drawing each message of a mix.
//!
//! Its part is a function of its queue pair and its number, so nothing need be kept of a message in flight.

use std::cell::Cell;

use model::plan::Part;

use super::SendWindow;

const CARD_BITS: u32 = 16;
const CARDS: usize = 1 << CARD_BITS;

/// The parts are laid along a line, each as long as its weight. The line is cut into equal cards, which are shuffled.
struct Deck {
    /// A card's part. For a card that several parts share: the number of parts, and then its index in `shared`.
    cards: Box<[u16; CARDS]>,
    /// Where each of those cards starts on the line.
    shared: Vec<u64>,
    /// Where each part ends on it.
    lasts: Vec<u64>,
}

pub struct MixDraw {
    pub(super) parts: Vec<Part>,
    deck: Deck,
    random: fastrand::Rng,
    lanes: Box<[Lane]>,
    /// Of each part.
    drawn: Box<[Cell<u64>]>,
}

/// A queue pair goes round the deck from a place of its own. Places count on from lap to lap.
struct Lane {
    /// That of the message with the number 0.
    origin: u64,
    next: Cell<u64>,
}

/// Gives the parts of a queue pair's next messages.
pub(super) struct Drawer<'a> {
    place: u64,
    lane: &'a Lane,
    deck: &'a Deck,
    cards: &'a [u16; CARDS],
    drawn: &'a [Cell<u64>],
}

impl MixDraw {
    /// `None` without a mix.
    pub fn new(parts: &[Part], seed: u64) -> Option<Self> {
        if parts.is_empty() {
            return None;
        }
        let mut random = fastrand::Rng::with_seed(seed);
        let (deck, drawn) = (Deck::shuffled(parts, &mut random), vec![Cell::new(0); parts.len()].into());
        Some(Self { parts: parts.to_vec(), deck, random, lanes: Box::default(), drawn })
    }

    /// Takes the number of each queue pair's first message.
    pub(super) fn begin(&mut self, firsts: impl Iterator<Item = u64>) {
        let mut random = self.random.clone();
        let lane = |first| {
            let place = random.u64(..);
            Lane { origin: place.wrapping_sub(first), next: Cell::new(place) }
        };
        self.lanes = firsts.map(lane).collect();
    }

    #[inline(always)]
    pub(super) fn drawer(&self, qp: usize) -> Drawer<'_> {
        let (lane, deck) = (&self.lanes[qp], &self.deck);
        Drawer { place: lane.next.get(), lane, deck, cards: &deck.cards, drawn: &self.drawn }
    }

    #[inline(always)]
    pub(super) fn draw(&self, qp: usize) -> usize {
        self.drawer(qp).draw(self.drawn.len())
    }

    #[inline(always)]
    pub(super) fn part_of(&self, qp: usize, number: u64) -> usize {
        self.deck.part_at(self.lanes[qp].origin.wrapping_add(number))
    }

    /// Of each part, those that have completed. `windows` are the queue pairs'.
    pub(super) fn count_completed<'a>(&self, windows: impl Iterator<Item = &'a SendWindow>, counts: &mut Vec<u64>) {
        counts.clear();
        counts.extend(self.drawn.iter().map(Cell::get));
        for (lane, window) in self.lanes.iter().zip(windows) {
            let mut place = lane.origin.wrapping_add(window.retired());
            while place != lane.next.get() {
                counts[self.deck.part_at(place)] -= 1;
                place = place.wrapping_add(1);
            }
        }
    }
}

impl Drawer<'_> {
    /// With the caller's own number of parts, one test serves for both indices, and finds a shared card.
    #[inline(always)]
    pub fn draw(&mut self, parts: usize) -> usize {
        let mut part = usize::from(self.cards[self.place as usize % CARDS]);
        let drawn = &self.drawn[..parts.min(self.drawn.len())];
        if let Some(count) = drawn.get(part) {
            count.update(|count| count + 1);
        } else {
            part = self.deck.draw_within_card(part, self.place);
            drawn[part].update(|count| count + 1);
        }
        self.place = self.place.wrapping_add(1);
        part
    }
}

impl Drop for Drawer<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.lane.next.set(self.place);
    }
}

impl Deck {
    fn shuffled(parts: &[Part], random: &mut fastrand::Rng) -> Self {
        assert!(2 * parts.len() <= CARDS, "a card cannot name so many parts");
        let total: u128 = parts.iter().map(|part| u128::from(part.weight)).sum();
        let (mut lasts, mut sum) = (Vec::new(), 0);
        for part in parts {
            sum += u128::from(part.weight);
            lasts.push(((sum << u64::BITS) / total).saturating_sub(1) as u64);
        }
        let (mut cards, mut shared, mut part) = (Box::new([0; CARDS]), Vec::new(), 0);
        for (index, card) in cards.iter_mut().enumerate() {
            let start = (index as u64) << (u64::BITS - CARD_BITS);
            while lasts[part] < start {
                part += 1;
            }
            if lasts[part] >= start | u64::MAX >> CARD_BITS {
                *card = part as u16;
            } else {
                *card = (parts.len() + shared.len()) as u16;
                shared.push(start);
            }
        }
        random.shuffle(&mut cards[..]);
        Self { cards, shared, lasts }
    }

    #[inline(always)]
    fn part_at(&self, place: u64) -> usize {
        let card = usize::from(self.cards[place as usize % CARDS]);
        if card < self.lasts.len() { card } else { self.draw_within_card(card, place) }
    }

    /// Each lap draws anew, so a part gets its share however little of a card it has.
    #[inline(always)]
    fn draw_within_card(&self, card: usize, place: u64) -> usize {
        model::seldom();
        let start = self.shared[card - self.lasts.len()];
        let point = start | fastrand::Rng::with_seed(place).u64(..) >> CARD_BITS;
        self.lasts.partition_point(|last| *last < point)
    }
}

#[cfg(test)]
mod tests {
    use model::hardware::Opcode;
    use proptest::prelude::*;

    use super::*;

    fn parts(weights: &[u32]) -> Vec<Part> {
        weights.iter().map(|weight| Part { op: Opcode::Write, size_bytes: 8, weight: *weight }).collect()
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn a_lap_gives_each_part_its_weight(weights in prop::collection::vec(prop_oneof![1..9u32, 1..u32::MAX], 1..40), seed: u64) {
            let counts = draw(&weights, seed, CARDS);
            let total: f64 = weights.iter().map(|weight| f64::from(*weight)).sum();
            for (count, weight) in counts.iter().zip(&weights) {
                // A part shares a card at each of its ends.
                prop_assert!((*count as f64 - CARDS as f64 * f64::from(*weight) / total).abs() < 2.0);
            }
        }
    }

    fn draw(weights: &[u32], seed: u64, messages: usize) -> Vec<u64> {
        let mut mix = MixDraw::new(&parts(weights), seed).unwrap();
        mix.begin([0].into_iter());
        (0..messages).for_each(|_| _ = mix.draw(0));
        mix.drawn.iter().map(Cell::get).collect()
    }

    #[test]
    fn parts_with_a_fraction_of_a_card_get_their_shares() {
        const LAPS: usize = 100;
        // Each of the small ones has a tenth or three tenths of a card.
        let mut weights = [1, 3].repeat(500);
        weights.push(10 * CARDS as u32 - 2000);
        let counts = draw(&weights, 1, LAPS * CARDS);
        let tenths: u64 = counts[..1000].iter().step_by(2).sum();
        assert_eq!(counts[1000], (LAPS * (CARDS - 200)) as u64);
        // Its standard deviation is about 60.
        assert!(tenths.abs_diff(5000) < 250, "{tenths}");
        assert!(counts.iter().all(|count| *count > 0));
    }

    #[test]
    fn the_order_is_random_and_only_those_that_completed_count() {
        let mut mix = MixDraw::new(&parts(&[1, 3]), 7).unwrap();
        let mut window = SendWindow::new(0, 200_000, 1, 1);
        window.extend(200_000);
        mix.begin([0].into_iter());
        let drawn = Vec::from_iter((0..200_000).map(|_| (window.post_one(), mix.draw(0)).1));
        assert!((0..200_000).all(|number| mix.part_of(0, number) == drawn[number as usize]));
        let twice = drawn.windows(2).filter(|pair| *pair == [0, 0]).count();
        assert!((twice as f64 / 2e5 - 1.0 / 16.0).abs() < 0.003, "{twice}");
        window.retire(99_999);
        let mut counts = Vec::new();
        mix.count_completed([&window].into_iter(), &mut counts);
        let ones: usize = drawn[..100_000].iter().sum();
        assert_eq!(counts, [100_000 - ones as u64, ones as u64]);
        assert!(ones.abs_diff(75_000) < 500, "{ones}");
    }
}
