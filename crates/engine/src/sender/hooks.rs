//! What a sender's user does for each message.

use std::ops::Range;

use device::host::clock::Ticks;
use device::{BlockTable, SendWr};

use crate::{CreditReader, MixDraw};

/// What a [`super::Sender`] calls for each message.
pub trait SendHooks {
    /// Whether a request may be posted many times in one go, unless [`Self::prepares`] holds.
    const BURSTS: bool = false;
    /// Whether [`Self::time`] takes samples of its own. Every message must then be signaled, and with
    /// the card's clock also timed.
    const TIMES_EACH: bool = false;

    /// Whether requests differ in more than their slots.
    #[inline(always)]
    fn prepares(&self) -> bool {
        true
    }

    /// Given where they differ only in which part of a mix they are.
    #[inline(always)]
    fn mix(&self) -> Option<&MixDraw> {
        None
    }

    /// Given where they differ only in which block of a table they move.
    #[inline(always)]
    fn blocks(&self, _qp: usize) -> Option<&BlockTable> {
        None
    }

    /// Just before the post. `wr` is as its last use left it.
    #[inline(always)]
    fn prepare(&mut self, _qp: usize, _number: u64, _wr: &mut impl SendWr) {}

    /// In place of [`Self::prepare`], where there is none and a request cannot move to another slot by itself.
    #[inline(always)]
    fn move_to(&self, _qp: usize, _offset: u64, _wr: &mut impl SendWr) {}

    /// On iWARP, what says how many receives the peer has posted.
    #[inline(always)]
    fn credits(&mut self) -> Option<&mut CreditReader> {
        None
    }

    /// For messages of one queue pair, by the low halves of their numbers. `end` is where their samples end.
    #[inline(always)]
    fn time(&mut self, _qp: usize, _numbers: impl ExactSizeIterator<Item = u32>, _end: Ticks) {}

    /// Once messages have completed.
    #[inline(always)]
    fn retire(&mut self, _qp: usize, _numbers: Range<u64>) {}
}
