//! Whether a lost probe was its path's fault: that path is probed again, in turn with one that has answered.

use link::monitor::Fate;
use model::stats::paths::Misses;

/// Of each of the two paths.
const IN_A_TICK: u32 = 6;
const IN_A_BATCH: u32 = 10 * IN_A_TICK;
const MOST_BATCHES: u32 = 6;

pub struct Retest {
    pub suspect: u16,
    control: u16,
    launched: u32,
    /// The suspect's, and the control's.
    losses: [Misses; 2],
}

impl Retest {
    pub fn new(suspect: u16, control: u16) -> Self {
        Self { suspect, control, launched: 0, losses: Default::default() }
    }

    /// A loss is known later than an answer, so nothing is judged while any probe is out.
    fn has_all_fates(&self) -> bool {
        self.losses.iter().all(|losses| losses.of == u64::from(self.launched))
    }

    /// The paths to probe in this tick.
    pub fn due(&mut self) -> Vec<u16> {
        if self.launched.is_multiple_of(IN_A_BATCH) && !self.has_all_fates() {
            return Vec::new();
        }
        self.launched += IN_A_TICK;
        [self.suspect, self.control].repeat(IN_A_TICK as usize)
    }

    /// Returns whether the suspect is bad, once that is decided.
    pub fn record(&mut self, path: u16, fate: Fate) -> Option<bool> {
        let own = &mut self.losses[usize::from(path != self.suspect)];
        *own = own.and(Misses { of: 1, missed: u64::from(fate == Fate::Lost) });
        if !self.launched.is_multiple_of(IN_A_BATCH) || !self.has_all_fates() {
            return None;
        }
        let [suspect, control] = self.losses;
        let is_bad = suspect.surely_loses_more_than(control);
        (is_bad || suspect.missed <= 2 * control.missed || self.launched >= MOST_BATCHES * IN_A_BATCH).then_some(is_bad)
    }
}

#[test]
fn only_a_path_that_loses_far_more_than_its_control_is_bad() {
    let verdicts = |shares: [f64; 2]| {
        let verdict = |seed| {
            let (mut retest, mut random) = (Retest::new(0, 1), fastrand::Rng::with_seed(seed));
            loop {
                for path in retest.due() {
                    let fate = if random.f64() < shares[usize::from(path)] { Fate::Lost } else { Fate::Answered(None) };
                    if let Some(is_bad) = retest.record(path, fate) {
                        return is_bad;
                    }
                }
            }
        };
        (0..200).filter(|seed| verdict(*seed)).count()
    };
    assert_eq!([[1.0, 0.0], [0.2, 0.0], [1.0, 0.05]].map(verdicts), [200; 3]);
    assert_eq!([[0.0, 0.0], [0.02, 0.02], [0.3, 0.3], [1.0, 1.0]].map(verdicts), [0; 4]);
}
