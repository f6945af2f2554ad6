//! When each message of an open loop is due. Nothing that happens in a run shifts it.

use std::convert::Infallible;

use device::host::clock::Ticks;
use model::plan::Spacing;
use rand_distr::{Distribution, Exp1};

/// A fixed number of messages over a fixed span, so that the offered rate is exact.
pub struct Schedule {
    spacing: Spacing,
    random: Bits,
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
        let random = Bits(fastrand::Rng::with_seed(seed));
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
        (self.left > 0).then_some(self.offset as i64 as Ticks)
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
    #[inline(always)]
    fn draw(&mut self) {
        /// With more left, the short form is right to seven digits.
        const FEW: u64 = 10_000;
        let gap: f64 = Exp1.sample(&mut self.random);
        let share =
            if self.left > FEW { gap / (self.left as i64 as f64 + 0.5 * gap) } else { exact_share(gap, self.left) };
        self.offset += (self.span - self.offset) * share;
    }
}

#[cold]
fn exact_share(gap: f64, left: u64) -> f64 {
    -(-gap / left.max(1) as f64).exp_m1()
}

/// The cheapest generator, as a distribution takes it.
struct Bits(fastrand::Rng);

impl rand::TryRng for Bits {
    type Error = Infallible;

    fn try_next_u32(&mut self) -> Result<u32, Infallible> {
        Ok(self.0.u32(..))
    }

    #[inline(always)]
    fn try_next_u64(&mut self) -> Result<u64, Infallible> {
        Ok(self.0.u64(..))
    }

    fn try_fill_bytes(&mut self, bytes: &mut [u8]) -> Result<(), Infallible> {
        self.0.fill(bytes);
        Ok(())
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
