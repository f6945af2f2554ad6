//! When each message of an open loop is due. Nothing that happens in a run shifts it.

use device::host::clock::Ticks;
use model::plan::Spacing;

/// A fixed number of messages over a fixed span, so that the offered rate is exact.
pub struct Schedule {
    spacing: Spacing,
    random: fastrand::Rng,
    span: f64,
    gap: f64,
    phase: f64,
    count: u64,
    burst: u64,
    left: u64,
    /// From the start to the next message.
    offset: f64,
}

impl Schedule {
    /// Uniform messages come `phase` of a gap late, so that several senders interleave.
    pub fn new(spacing: Spacing, count: u64, span: Ticks, phase: f64, seed: u64) -> Self {
        let span = span as f64;
        let random = fastrand::Rng::with_seed(seed);
        let gap = span / count.max(1) as f64;
        let offset = if spacing == Spacing::Uniform { gap * phase } else { 0.0 };
        let mut schedule = Self { spacing, random, span, gap, phase, count, burst: 1, left: count, offset };
        if spacing == Spacing::Poisson {
            schedule.draw();
        }
        schedule
    }

    /// Uniform messages are due with the first of each `burst`.
    pub fn in_bursts(self, burst: u64) -> Self {
        Self { burst, ..self }
    }

    /// Ticks from the start to the next message, if there is one.
    #[inline(always)]
    pub fn due(&self) -> Option<Ticks> {
        (self.left > 0).then_some(self.offset as Ticks)
    }

    #[inline(always)]
    pub fn advance(&mut self) {
        self.left -= 1;
        match self.spacing {
            Spacing::Uniform if self.burst > 1 && !(self.count - self.left).is_multiple_of(self.burst) => {}
            // Worked out afresh each time, so that rounding cannot add up.
            Spacing::Uniform => self.offset = self.gap * ((self.count - self.left) as f64 + self.phase),
            Spacing::Poisson => self.draw(),
        }
    }

    /// Given their number, Poisson arrivals are uniform points in order. This is the least of those left.
    #[inline]
    fn draw(&mut self) {
        let share = -((1.0 - self.random.f64()).ln() / self.left.max(1) as f64).exp_m1();
        self.offset += (self.span - self.offset) * share;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn times(spacing: Spacing, count: u64, seed: u64) -> Vec<Ticks> {
        let mut schedule = Schedule::new(spacing, count, count * 1000, 0.25, seed);
        std::iter::from_fn(|| schedule.due().inspect(|_| schedule.advance())).collect()
    }

    #[test]
    fn uniform_messages_are_evenly_spaced() {
        assert_eq!(times(Spacing::Uniform, 4, 1), [250, 1250, 2250, 3250]);
        assert!(times(Spacing::Uniform, 0, 1).is_empty());
    }

    #[test]
    fn poisson_gaps_are_exponential_and_follow_the_seed() {
        let due = times(Spacing::Poisson, 100_000, 1);
        assert!(due.len() == 100_000 && due.is_sorted() && due[99_999] <= 100_000_000);
        for multiple in [0.1, 1.0, 3.0f64] {
            let longer = due.windows(2).filter(|pair| (pair[1] - pair[0]) as f64 > 1000.0 * multiple).count();
            assert!((longer as f64 / 1e5 - (-multiple).exp()).abs() < 0.005, "{longer} gaps above {multiple} means");
        }
        assert!(due == times(Spacing::Poisson, 100_000, 1) && due != times(Spacing::Poisson, 100_000, 2));
    }
}
