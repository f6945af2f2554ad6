//! Placing a card's completion stamps on the CPU's clock.
//!
//! A card stamps only completions, so a sample starts on the CPU's clock and ends on the card's. The two are
//! tied together by reading the card's clock between two readings of the CPU's.

use std::time::Duration;

use device::DeviceClock;
use device::host::clock::{Clock, Ticks};
use model::error::{Error, Result, failed};
use model::stats::TimestampAccuracy;

/// The tightest of this many is one that nothing interrupted.
const READS: usize = 3;
const FIRST_BASELINE: Duration = Duration::from_millis(10);
const LONGEST_GAP: Duration = Duration::from_millis(100);
/// No honest stamp is further than this, beyond the uncertainty, outside its message's time.
const TOLERANCE: Duration = Duration::from_millis(1);
const FRACTION_BITS: u32 = 32;

/// One moment on both clocks.
#[derive(Clone, Copy)]
struct Anchor {
    ticks: Ticks,
    cycles: u64,
    /// The card was read no further than this from `ticks`.
    error: Ticks,
}

impl Anchor {
    fn take(device: &DeviceClock, clock: Clock) -> Result<Self> {
        let read = || {
            let before = clock.now_ordered();
            let cycles = (device.read)()?;
            let after = clock.now_ordered();
            Ok(Self {
                ticks: before.midpoint(after),
                cycles,
                error: after.saturating_sub(before).div_ceil(2 * device.crossings),
            })
        };
        (1..READS).try_fold(read()?, |best, _| Ok(std::cmp::min_by_key(best, read()?, |anchor| anchor.error)))
    }
}

/// The line through two anchors, moved to the later one. Its slope is measured, since the card's stated
/// frequency may be off by a nanosecond in every ten microseconds.
#[derive(Clone, Copy)]
struct Conversion {
    anchor: Anchor,
    /// Fixed point.
    ticks_per_cycle: i64,
    /// The high bits that a stamp lacks.
    unused_bits: u32,
}

impl Conversion {
    /// `None` if the card's clock has not moved forward.
    fn between(first: Anchor, last: Anchor, mask: u64) -> Option<Self> {
        let mut conversion = Self { anchor: last, ticks_per_cycle: 0, unused_bits: mask.leading_zeros() };
        let cycles = u128::try_from(-i128::from(conversion.cycles_since_anchor(first.cycles))).ok()?;
        let ticks = u128::from(last.ticks.saturating_sub(first.ticks)) << FRACTION_BITS;
        conversion.ticks_per_cycle = ticks.checked_div(cycles)?.try_into().ok()?;
        Some(conversion)
    }

    #[inline(always)]
    fn cycles_since_anchor(&self, cycles: u64) -> i64 {
        (cycles.wrapping_sub(self.anchor.cycles) << self.unused_bits) as i64 >> self.unused_bits
    }

    #[inline(always)]
    fn ticks(&self, cycles: u64) -> Ticks {
        let offset = (i128::from(self.cycles_since_anchor(cycles)) * i128::from(self.ticks_per_cycle)) >> FRACTION_BITS;
        self.anchor.ticks.saturating_add_signed(offset as i64)
    }
}

pub struct CardClock {
    device: DeviceClock,
    clock: Clock,
    conversion: Conversion,
    /// The slope is taken from this one, at least one gap between anchors ago.
    earlier: Anchor,
    /// An anchor is due once the conversion has been used for as long as its slope was measured.
    next_anchor_at: Ticks,
    uncertainty: Ticks,
    tolerance: Ticks,
    misplaced: u64,
}

fn stands_still() -> Error {
    failed!("the card's clock does not move forward; use --timestamps cpu")
}

impl CardClock {
    /// Sleeps for the first measurement of the slope.
    pub fn calibrate(device: DeviceClock) -> Result<Self> {
        let clock = Clock::get();
        let earlier = Anchor::take(&device, clock)?;
        std::thread::sleep(FIRST_BASELINE);
        let anchor = Anchor::take(&device, clock)?;
        Ok(Self {
            conversion: Conversion::between(earlier, anchor, device.mask).ok_or_else(stands_still)?,
            device,
            clock,
            earlier,
            next_anchor_at: anchor.ticks + (anchor.ticks - earlier.ticks),
            uncertainty: earlier.error.max(anchor.error),
            tolerance: clock.ticks(TOLERANCE),
            misplaced: 0,
        })
    }

    /// Takes a new anchor if one is due. Call it every millisecond.
    pub(super) fn keep_in_step(&mut self, now: Ticks) -> Result<()> {
        if now >= self.next_anchor_at { self.renew(true) } else { Ok(()) }
    }

    /// `was_in_use` says that samples were taken with the old conversion, so that its drift counts.
    pub(super) fn renew(&mut self, was_in_use: bool) -> Result<()> {
        let anchor = Anchor::take(&self.device, self.clock)?;
        let drift = if was_in_use { self.conversion.ticks(anchor.cycles).abs_diff(anchor.ticks) } else { 0 };
        self.uncertainty = self.uncertainty.max(anchor.error + drift);
        let last = self.conversion.anchor;
        let longest_gap = self.clock.ticks(LONGEST_GAP);
        if anchor.ticks - last.ticks >= longest_gap {
            self.earlier = last;
        }
        self.conversion = Conversion::between(self.earlier, anchor, self.device.mask).ok_or_else(stands_still)?;
        self.next_anchor_at = anchor.ticks + longest_gap.min(anchor.ticks - self.earlier.ticks);
        Ok(())
    }

    /// When the card wrote a completion. A stamp that cannot be right gives way to the time of the poll.
    #[inline]
    pub(super) fn completed_at(&mut self, stamp: u64, posted: Ticks, polled: Ticks) -> Result<Ticks> {
        let ticks = self.conversion.ticks(stamp);
        let slack = self.uncertainty + self.tolerance;
        if posted < ticks && ticks <= polled {
            Ok(ticks)
        } else if ticks.saturating_add(slack) < posted || ticks > polled.saturating_add(slack) {
            Err(disagrees())
        } else {
            self.misplaced += 1;
            Ok(polled)
        }
    }

    /// As [`Self::accuracy`], and the misplaced stamps are then counted anew.
    pub(super) fn take_accuracy(&mut self) -> TimestampAccuracy {
        let accuracy = self.accuracy();
        self.misplaced = 0;
        accuracy
    }

    pub(super) fn accuracy(&self) -> TimestampAccuracy {
        TimestampAccuracy { uncertainty_ns: self.clock.nanos(self.uncertainty), misplaced: self.misplaced }
    }
}

#[cold]
fn disagrees() -> Error {
    failed!("the card stamped a completion outside the time between its post and its poll; use --timestamps cpu")
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn stamps_convert_across_the_counters_wrap() {
        const MASK: u64 = (1 << 48) - 1;
        let anchor = |ticks, cycles: u64| Anchor { ticks, cycles: cycles & MASK, error: 0 };
        let conversion = Conversion::between(anchor(10_000, MASK - 99), anchor(13_200, MASK + 101), MASK).unwrap();
        assert_eq!([MASK - 99, 0, 100, 1100].map(|stamp| conversion.ticks(stamp)), [10_000, 11_600, 13_200, 29_200]);
        assert!(Conversion::between(anchor(0, 5), anchor(100, 5), MASK).is_none());
        assert!(Conversion::between(anchor(0, 5), anchor(100, 4), MASK).is_none());
    }

    #[test]
    fn a_stamp_from_another_clock_is_refused() {
        let clock = Clock::get();
        let mut card = CardClock::calibrate(DeviceClock {
            read: Arc::new(move || Ok(clock.now() / 4)),
            mask: u64::MAX,
            crossings: 1,
        })
        .unwrap();
        let now = clock.now();
        let soon = now + card.tolerance / 2;
        assert_eq!(card.completed_at(now / 4, soon, soon + 9), Ok(soon + 9));
        assert!(card.completed_at(now / 4, 0, soon).is_ok_and(|ticks| ticks < soon) && card.misplaced == 1);
        assert!(card.completed_at(now / 2, now, now).is_err() && card.completed_at(0, now, now).is_err());
    }
}
