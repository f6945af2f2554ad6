//! The end of a hop that makes room for the slices, and takes them.

use std::sync::atomic::Ordering::{Acquire, Release};

use device::memory::HostView;
use device::{DataPath, RecvWr, RemoteBuffer, SendWr, Sge, WorkCompletion};
use model::error::Result;
use model::hardware::Opcode;
use model::plan::collective::Lane;

use super::clear_to_send::{self, ENTRIES, ENTRY_BYTES};
use super::sending::MOST_DEPTH;
use super::sums::Sums;
use super::{Advance, HopSpec, POLL_BATCH};
use crate::Verification;
use crate::sender::phantom;

struct Connection<P: DataPath> {
    lane: Lane,
    /// Both count slices from the first round on.
    cleared: u64,
    taken: u64,
    /// For each slice that was cleared, its pieces that have not arrived.
    missing: [u32; MOST_DEPTH],
    /// Of its signaled clear-to-sends.
    uncompleted: u64,
    /// One for each slot. Its source is free again once that slot's slice has arrived.
    clear_to_sends: [P::SendWr; MOST_DEPTH],
    receive: [P::RecvWr; 1],
}

pub(super) struct SliceReceiver<P: DataPath> {
    connections: Box<[Connection<P>]>,
    uncompleted: u64,
    /// A power of two, which a send queue holds twice.
    signal_every: u64,
    most_uncompleted: u64,
    batch: [P::Completion; POLL_BATCH],
    slots: RemoteBuffer,
    sources: HostView,
    far_fifos: RemoteBuffer,
    sums: Option<Sums>,
    pub verification: Verification,
}

impl<P: DataPath> SliceReceiver<P> {
    pub fn new(path: &P, spec: &HopSpec, far_fifos: RemoteBuffer) -> Result<Self> {
        let sources = spec.fifos.local();
        let connection = |(channel, lane): (usize, Lane)| {
            let clear_to_send = |slot| {
                let mut request = path.new_send_wr(Opcode::Write);
                request.set_local(sources.part(clear_to_send::offset_of(channel, slot as u64), ENTRY_BYTES), None);
                request
            };
            let mut receive = P::RecvWr::default();
            // A write-with-immediate puts nothing in it.
            receive.set(channel as u64, if spec.is_efa { sources.part(0, 1) } else { Sge::default() });
            let (clear_to_sends, receive) = (std::array::from_fn(clear_to_send), [receive]);
            Connection {
                lane,
                cleared: 0,
                taken: 0,
                missing: Default::default(),
                uncompleted: 0,
                clear_to_sends,
                receive,
            }
        };
        let depth = u64::from(spec.send_depth);
        let signal_every = if spec.is_efa { 1 } else { ENTRIES.min(1 << (depth / 2).max(1).ilog2()) };
        Ok(Self {
            connections: spec.lanes().into_iter().enumerate().map(connection).collect(),
            uncompleted: 0,
            signal_every,
            most_uncompleted: depth / signal_every,
            batch: [P::Completion::default(); POLL_BATCH],
            slots: spec.slots.remote(),
            sources: spec.fifos.buffer().require_host_view()?,
            far_fifos,
            sums: spec.verifies.then(|| Sums::new(&spec.shape)),
            verification: Verification::default(),
        })
    }

    /// It may take the slices of the first `open_rounds`.
    #[inline]
    pub fn advance(&mut self, path: &mut P, spec: &HopSpec, open_rounds: u64) -> Result<Advance> {
        let mut advance =
            Advance { has_progressed: self.poll(path, spec)?, has_ended_round: true, ..Advance::default() };
        // NCCL's thread runs ahead of the GPU, as far as the buffers allow. All-to-all shares them among its peers.
        let rounds_to_clear = if spec.rounds.has_batches { open_rounds } else { spec.rounds.limit() };
        let relays = spec.rounds.relays(spec.end.rail);
        for channel in 0..self.connections.len() {
            let (connection, relay) = (&mut self.connections[channel], relays.get(channel));
            let last = open_rounds * connection.lane.slices;
            // A slice leaves its slot only once the host has room for what is made of it.
            let room = relay.map_or(u64::MAX, |relay| relay.sent.load(Acquire) + spec.slices_held - spec.lag);
            while connection.taken < last.min(room).min(connection.cleared)
                && connection.missing[connection.taken as usize % MOST_DEPTH] == 0
            {
                if let Some(sums) = &mut self.sums {
                    sums.take(spec, channel, &connection.lane, connection.taken, &mut self.verification)?;
                }
                connection.taken += 1;
                relay.inspect(|relay| relay.taken.store(connection.taken, Release));
                advance.has_progressed = true;
            }
            advance.has_ended_round &= connection.taken == last;
            let to_clear = (connection.taken + spec.depth).min(rounds_to_clear.saturating_mul(connection.lane.slices));
            while self.connections[channel].cleared < to_clear
                && self.connections[channel].uncompleted < self.most_uncompleted
            {
                self.clear(path, spec, channel)?;
                advance.has_progressed = true;
            }
        }
        Ok(advance)
    }

    /// Whether a slice, or a piece of one, has arrived.
    #[inline]
    fn poll(&mut self, path: &mut P, spec: &HopSpec) -> Result<bool> {
        // One that fails unsignaled also flushes the receives, and so is not missed.
        if self.uncompleted > 0 {
            self.retire(path, spec)?;
        }
        let found = path.poll_recv_cq(&mut self.batch)?;
        for completion in &self.batch[..found] {
            let channel = completion.id() as usize;
            if let Some(failure) = completion.error() {
                self.retire(path, spec)?;
                return Err(failure.explain("receive", channel * spec.qps));
            }
            let connection = self.connections.get_mut(channel).ok_or_else(phantom)?;
            let missing = &mut connection.missing[completion.immediate().ok_or_else(phantom)? as usize % MOST_DEPTH];
            *missing = missing.checked_sub(1).ok_or_else(phantom)?;
        }
        Ok(found > 0)
    }

    fn retire(&mut self, path: &mut P, spec: &HopSpec) -> Result<()> {
        let found = path.poll_send_cq(&mut self.batch)?;
        for completion in &self.batch[..found] {
            let channel = completion.id() as usize;
            if let Some(failure) = completion.error() {
                return Err(failure.explain("clear-to-send", channel * spec.qps));
            }
            let connection = self.connections.get_mut(channel).ok_or_else(phantom)?;
            connection.uncompleted = connection.uncompleted.checked_sub(1).ok_or_else(phantom)?;
            self.uncompleted -= 1;
        }
        Ok(())
    }

    #[inline]
    fn clear(&mut self, path: &mut P, spec: &HopSpec, channel: usize) -> Result<()> {
        let connection = &mut self.connections[channel];
        let number = connection.cleared;
        connection.cleared += 1;
        connection.missing[number as usize % MOST_DEPTH] = spec.pieces() as u32;
        let qp = spec.first_qp(channel, number);
        for piece in 0..spec.pieces() {
            path.post_recv(qp + piece, &mut connection.receive)?;
        }

        let (source, slot) =
            (number as usize % MOST_DEPTH, self.slots.part(spec.slot_offset(channel, number), spec.slot_bytes));
        clear_to_send::write(&self.sources, clear_to_send::offset_of(channel, source as u64), number, slot);
        let is_signaled = connection.cleared & (self.signal_every - 1) == 0;
        if is_signaled {
            connection.uncompleted += 1;
            self.uncompleted += 1;
        }
        let request = &mut connection.clear_to_sends[source];
        request.set_id(channel as u64, is_signaled);
        request.set_remote(self.far_fifos.part(clear_to_send::offset_of(channel, number), ENTRY_BYTES));
        path.post_send(channel * spec.qps, std::slice::from_mut(request))
    }
}
