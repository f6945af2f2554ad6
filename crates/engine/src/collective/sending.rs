//! The end of a hop that writes the slices.

use std::sync::atomic::Ordering::{Acquire, Release};

use device::memory::HostView;
use device::{DataPath, RemoteBuffer, SendWr, Sge, WorkCompletion};
use model::error::{Result, failed};
use model::hardware::Opcode;
use model::plan::collective::Lane;

use super::sums::Sums;
use super::{Advance, Awaited, HopSpec, POLL_BATCH, clear_to_send};
use crate::sender::phantom;

/// No collective has more slices in flight on a connection.
pub(super) const MOST_DEPTH: usize = 8;
/// With adaptive routing, a larger slice goes as a plain write.
const ADAPTIVE_THRESHOLD: usize = 8 << 10;
/// A slice is cut among queue pairs at multiples of this.
const PIECE_ALIGNMENT: usize = 128;

struct Connection {
    lane: Lane,
    /// Both count slices from the first round on.
    posted: u64,
    completed: u64,
    /// For each slice in flight, its pieces that have not completed, and its bytes.
    in_flight: [(u32, u32); MOST_DEPTH],
}

pub(super) struct SliceSender<P: DataPath> {
    connections: Box<[Connection]>,
    slices_in_flight: u64,
    whole: [P::SendWr; 1],
    /// With adaptive routing: a write, and an empty write-with-immediate.
    in_two: [P::SendWr; 2],
    batch: [P::Completion; POLL_BATCH],
    slots: Sge,
    fifos: HostView,
    sums: Option<Sums>,
}

impl<P: DataPath> SliceSender<P> {
    pub fn new(path: &P, spec: &HopSpec) -> Result<Self> {
        let connection = |lane| Connection { lane, posted: 0, completed: 0, in_flight: Default::default() };
        let mut in_two = [Opcode::Write, Opcode::WriteImm].map(|op| path.new_send_wr(op));
        in_two[1].set_local(spec.slots.local().part(0, 0), None);
        Ok(Self {
            connections: spec.lanes().into_iter().map(connection).collect(),
            slices_in_flight: 0,
            whole: [path.new_send_wr(Opcode::WriteImm)],
            in_two,
            batch: [P::Completion::default(); POLL_BATCH],
            slots: spec.slots.local(),
            fifos: spec.fifos.buffer().require_host_view()?,
            sums: spec.verifies.then(|| Sums::new(&spec.shape)),
        })
    }

    /// It may send the slices of the first `open_rounds`.
    #[inline]
    pub fn advance(&mut self, path: &mut P, spec: &HopSpec, open_rounds: u64) -> Result<Advance> {
        let mut advance = Advance { has_ended_round: true, ..Advance::default() };
        if self.slices_in_flight > 0 {
            self.retire(path, spec, &mut advance)?;
        }
        let relays = spec.rounds.relays(spec.end.rail);
        for channel in 0..self.connections.len() {
            let Connection { lane, posted, completed, .. } = self.connections[channel];
            let last = open_rounds * lane.slices;
            advance.has_ended_round &= completed == last;
            let made = relays.get(channel).map_or(u64::MAX, |relay| relay.taken.load(Acquire) + spec.lag);
            for number in posted..last.min(made).min(completed + spec.depth) {
                let Some(far_slot) = clear_to_send::read(&self.fifos, channel, number) else {
                    advance.awaited = Awaited::ClearToSend;
                    break;
                };
                self.post(path, spec, channel, far_slot)?;
                advance.has_progressed = true;
            }
        }
        if self.slices_in_flight > 0 {
            advance.awaited = Awaited::Completions;
        }
        Ok(advance)
    }

    #[inline]
    fn retire(&mut self, path: &mut P, spec: &HopSpec, advance: &mut Advance) -> Result<()> {
        let found = path.poll_send_cq(&mut self.batch)?;
        for completion in &self.batch[..found] {
            let (channel, number) = ((completion.id() >> 32) as usize, completion.id() as usize);
            if let Some(failure) = completion.error() {
                return Err(failure.explain("slice", channel * spec.qps));
            }
            let connection = self.connections.get_mut(channel).ok_or_else(phantom)?;
            let (pieces, _) = &mut connection.in_flight[number % MOST_DEPTH];
            *pieces = pieces.checked_sub(1).ok_or_else(phantom)?;
            while connection.completed < connection.posted
                && let (0, bytes) = connection.in_flight[connection.completed as usize % MOST_DEPTH]
            {
                connection.completed += 1;
                self.slices_in_flight -= 1;
                advance.completed_bytes += u64::from(bytes);
            }
            if let Some(relay) = spec.rounds.relays(spec.end.rail).get(channel) {
                relay.sent.store(connection.completed, Release);
            }
        }
        advance.has_progressed = found > 0;
        advance.was_in_flight = self.slices_in_flight > 0 && found < POLL_BATCH;
        Ok(())
    }

    #[inline]
    fn post(&mut self, path: &mut P, spec: &HopSpec, channel: usize, far_slot: RemoteBuffer) -> Result<()> {
        let connection = &mut self.connections[channel];
        let number = connection.posted;
        let slice = spec.shape.slice(&connection.lane, number % connection.lane.slices);
        let (offset, bytes) = (spec.slot_offset(channel, number), slice.bytes as usize);
        if far_slot.size() < bytes.max(1) {
            return Err(failed!("the receiver offers less memory than was agreed"));
        }
        if let Some(sums) = &mut self.sums {
            sums.make(spec, channel, &connection.lane, number)?;
        }
        connection.in_flight[number as usize % MOST_DEPTH] = (spec.pieces() as u32, bytes as u32);
        connection.posted += 1;
        self.slices_in_flight += 1;

        let (qp, slot) = (spec.first_qp(channel, number), self.slots.part(offset, spec.slot_bytes));
        let id = (channel as u64) << 32 | u64::from(number as u32);
        let is_in_two = spec.has_adaptive_routing && bytes > ADAPTIVE_THRESHOLD;
        let mut post = |qp: usize, start: usize, len: usize| {
            // EFA has no empty write, so it sends the first byte again, which changes nothing.
            let (start, len) = if len == 0 && spec.is_efa { (0, 1) } else { (start, len) };
            let (local, remote) = (slot.part(start, len), far_slot.part(start, len));
            if is_in_two {
                let [write, last] = &mut self.in_two;
                write.set_id(id, false);
                write.set_local(local, None);
                write.set_remote(remote);
                last.set_id(id, true);
                last.set_remote(remote);
                last.set_immediate(id as u32);
                return path.post_send(qp, &mut self.in_two);
            }
            let [only] = &mut self.whole;
            only.set_id(id, true);
            only.set_local(local, None);
            only.set_remote(remote);
            only.set_immediate(id as u32);
            path.post_send(qp, &mut self.whole)
        };
        if !spec.splits_data {
            return post(qp, 0, bytes);
        }
        let each = bytes.div_ceil(spec.qps).next_multiple_of(PIECE_ALIGNMENT);
        for piece in 0..spec.qps {
            let start = bytes.min(piece * each);
            post(qp + piece, start, each.min(bytes - start))?;
        }
        Ok(())
    }
}
