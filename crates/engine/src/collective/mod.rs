//! One end of one hop of a collective, on one rail.
//!
//! Each channel of a hop is a connection. Its receiver posts a receive, and writes a clear-to-send into a FIFO at the
//! sender. The sender writes a slice once it has that, and once the slice that it is made from has come from the host
//! before. A rank's ends take turns on one thread for each rail, and learn of each other through [`Rounds`].

mod clear_to_send;
mod receiving;
mod rounds;
mod sending;
mod sums;
mod tokens;

use std::sync::Arc;

use device::host::clock::{Clock, Ticks};
use device::{DataPath, MemoryRegion, RemoteBuffer};
use model::error::Result;
use model::plan::collective::{Lane, Shape};
use model::stats::Waits;
use model::units::Length;

pub use self::clear_to_send::FIFO_BYTES;
use self::receiving::SliceReceiver;
pub use self::rounds::{HopEnd, Rounds};
use self::sending::SliceSender;
pub use self::tokens::TokenLayout;
use self::tokens::{TokenReceiver, TokenSender};
use crate::stream::Turn;
use crate::{Meter, Verification};

/// A gap between two polls that is this long was not the thread's own doing.
const OFF_CORE_NS: u64 = 1_000_000;
const LONGEST_WATCHED_NS: u64 = 20_000_000;
/// The completions that one poll takes.
const POLL_BATCH: usize = 16;

pub struct HopSpec {
    pub shape: Shape,
    /// These four follow from the shape, and are asked for at each slice.
    pub depth: u64,
    pub slot_bytes: usize,
    pub lag: u64,
    pub slices_held: u64,
    pub end: HopEnd,
    pub rounds: Arc<Rounds>,
    /// Of each connection.
    pub qps: usize,
    pub splits_data: bool,
    pub has_adaptive_routing: bool,
    /// It signals every request, and has no empty write or receive.
    pub is_efa: bool,
    pub send_depth: u32,
    pub verifies: bool,
    /// The slots of all its connections.
    pub slots: Arc<MemoryRegion>,
    /// A FIFO for each connection. A receiver composes its clear-to-sends in its own. Among experts, it has the counts.
    pub fifos: MemoryRegion,
}

impl HopSpec {
    fn lanes(&self) -> Vec<Lane> {
        self.shape.lanes(self.end.hop, self.end.rail)
    }

    /// Where a connection's slice has its bytes.
    #[inline]
    fn slot_offset(&self, channel: usize, number: u64) -> usize {
        (channel * self.depth as usize + (number & (self.depth - 1)) as usize) * self.slot_bytes
    }

    /// The queue pairs that each slice is cut among.
    #[inline]
    fn pieces(&self) -> usize {
        if self.splits_data { self.qps } else { 1 }
    }

    /// The first that a connection's slice takes.
    #[inline]
    fn first_qp(&self, channel: usize, number: u64) -> usize {
        channel * self.qps + if self.splits_data || self.qps == 1 { 0 } else { (number % self.qps as u64) as usize }
    }
}

/// What an end has done in the measured rounds.
#[derive(Clone, Copy, Default)]
pub struct HopTotals {
    pub bytes: u64,
    pub waits: Waits,
}

/// What an end is waiting for between two of its turns.
#[derive(Clone, Copy, Default, PartialEq)]
enum Awaited {
    #[default]
    Upstream,
    ClearToSend,
    Completions,
}

/// What came of one turn.
#[derive(Default)]
struct Advance {
    has_progressed: bool,
    /// A slice was still in flight at its poll, and so has been since the turn before.
    was_in_flight: bool,
    completed_bytes: u64,
    awaited: Awaited,
    has_ended_round: bool,
}

enum Side<P: DataPath> {
    Sender(SliceSender<P>),
    Receiver(SliceReceiver<P>),
    TokenSender(TokenSender<P>),
    TokenReceiver(TokenReceiver),
}

pub struct HopLoop<P: DataPath> {
    spec: HopSpec,
    side: Side<P>,
    /// The warm-up's are counted too.
    round: u64,
    round_began: Ticks,
    is_in_round: bool,
    /// Its own part of the round is done, and it waits for the rank's other ends.
    has_done_its_part: bool,
    awaited: Awaited,
    polled_at: Ticks,
    pub totals: HopTotals,
}

impl<P: DataPath> HopLoop<P> {
    /// It is given the far end's FIFOs and slots.
    pub fn new(path: &P, spec: HopSpec, [far_fifos, far_slots]: [RemoteBuffer; 2]) -> Result<Self> {
        let side = match spec.end.sends {
            true if spec.shape.routing.is_some() => {
                Side::TokenSender(TokenSender::new(path, &spec, far_slots, far_fifos)?)
            }
            false if spec.shape.routing.is_some() => Side::TokenReceiver(TokenReceiver::new(&spec)?),
            true => Side::Sender(SliceSender::new(path, &spec)?),
            false => Side::Receiver(SliceReceiver::new(path, &spec, far_fifos)?),
        };
        Ok(Self {
            spec,
            side,
            round: 0,
            round_began: 0,
            is_in_round: false,
            has_done_its_part: false,
            awaited: Awaited::Upstream,
            polled_at: 0,
            totals: HopTotals::default(),
        })
    }

    pub fn begin(&mut self, meter: &mut Meter, length: Length) {
        self.polled_at = meter.start(self.spec.end.keeps_time.then_some(length));
        self.spec.rounds.note_activity(self.polled_at);
    }

    pub fn verification(&self) -> Verification {
        match &self.side {
            Side::Sender(_) | Side::TokenSender(_) => Verification::default(),
            Side::TokenReceiver(receiver) => receiver.verifier.result.clone(),
            Side::Receiver(receiver) => receiver.verification.clone(),
        }
    }

    pub fn run(&mut self, path: &mut P, meter: &mut Meter) -> Result<Turn> {
        loop {
            let now = meter.clock.now();
            if !self.follow_rounds(meter, now) {
                meter.stop();
                return Ok(Turn::Finished);
            }
            let advance = self.advance(path, meter)?;
            let gap_ns = self.account(&meter.clock, now, &advance);
            if gap_ns >= OFF_CORE_NS {
                self.totals.waits.off_core_ns += gap_ns;
            }
            if advance.has_progressed {
                // What it has just done is no gap.
                self.account(
                    &meter.clock,
                    meter.clock.now(),
                    &Advance { awaited: advance.awaited, ..Advance::default() },
                );
                self.spec.rounds.note_activity(now);
                meter.note_progress_at(now)?;
            } else {
                // The end whose own slices do not complete is the first to give up, and so names the right hop.
                meter.expect_silence(self.awaited != Awaited::Completions && self.spec.rounds.is_active(now));
                meter.idle(path)?;
            }
            if meter.has_news() && meter.take_pause() {
                return Ok(Turn::Paused);
            }
        }
    }

    /// Returns false once the last round has ended.
    #[inline]
    fn follow_rounds(&mut self, meter: &mut Meter, now: Ticks) -> bool {
        let rounds = &self.spec.rounds;
        if self.has_done_its_part && rounds.has_ended(self.round) {
            if self.spec.end.keeps_time && self.round >= rounds.warmup {
                meter.record(self.round_began, now);
                meter.count(1);
            }
            (self.round, self.is_in_round, self.has_done_its_part) = (self.round + 1, false, false);
        }
        if !self.is_in_round && self.round < rounds.limit() {
            (self.is_in_round, self.round_began) = (true, now);
        }
        self.is_in_round || !rounds.is_over(self.round)
    }

    #[inline]
    fn advance(&mut self, path: &mut P, meter: &mut Meter) -> Result<Advance> {
        let Self { spec, round, .. } = self;
        let is_open = self.is_in_round && spec.rounds.has_reached_batch(&spec.end, *round);
        let open_rounds = *round + u64::from(is_open);
        if !is_open && spec.rounds.has_batches {
            return Ok(Advance::default());
        }
        let advance = match &mut self.side {
            Side::Sender(sender) => sender.advance(path, spec, open_rounds)?,
            Side::Receiver(receiver) => receiver.advance(path, spec, open_rounds)?,
            Side::TokenSender(sender) => sender.advance(path, spec, meter, open_rounds)?,
            Side::TokenReceiver(receiver) => receiver.advance(spec, open_rounds),
        };
        if is_open && advance.has_ended_round && !std::mem::replace(&mut self.has_done_its_part, true) {
            spec.rounds.end_part(&spec.end);
        }
        Ok(advance)
    }

    /// Gives the time since the last call to what was awaited in it, and returns it if it was measured.
    #[inline(always)]
    fn account(&mut self, clock: &Clock, now: Ticks, advance: &Advance) -> u64 {
        let nanos = clock.nanos_between(std::mem::replace(&mut self.polled_at, now), now);
        let awaited = std::mem::replace(&mut self.awaited, advance.awaited);
        if self.round < self.spec.rounds.warmup {
            return 0;
        }
        let HopTotals { bytes, waits } = &mut self.totals;
        *bytes += advance.completed_bytes;
        match awaited {
            Awaited::Upstream => waits.upstream_ns += nanos,
            Awaited::ClearToSend => waits.clear_to_send_ns += nanos,
            Awaited::Completions => {
                waits.completions_ns += nanos;
                // What stops a thread for long may have stopped its device too, as in a virtual machine.
                if !advance.was_in_flight || nanos > LONGEST_WATCHED_NS {
                    waits.unwatched_ns += nanos;
                }
            }
        }
        nanos
    }
}
