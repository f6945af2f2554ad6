//! A short verified exchange between two queue pairs of one port, for a data path to prove itself by.

use std::time::{Duration, Instant};

use model::error::failed;
use model::hardware::{Opcode, Pages, Transport};

use super::*;
use crate::data_path::outcome_of;

const DEPTH: u32 = 4;
const INLINE_BYTES: usize = 150;
/// Inline in one block and in several, and by SGE. All fit the smallest MTU.
const SIZES: [usize; 4] = [8, INLINE_BYTES, 24, 200];
/// Enough to take each queue around its end.
const ROUNDS: usize = 24;
const REGION_BYTES: usize = 256;

struct Side<P> {
    path: P,
    region: MemoryRegion,
}

struct Loopback<P> {
    requester: Side<P>,
    responder: Side<P>,
    /// The bytes of a receive that come before the payload.
    header: usize,
    has_events: bool,
    timeout: Duration,
}

/// Sends each of `ops` on queue pairs that are otherwise like `like`, and checks every byte and completion.
pub fn check_data_path<P: DataPath>(device: &P::Device, like: &QpSpec, timeout: Duration) -> Result<()> {
    let device = device.with_new_pd()?;
    let access = AccessFlags::for_ops(like.ops.iter().copied());
    let spec = QpSpec {
        count: 1,
        send_depth: DEPTH,
        recv_depth: DEPTH,
        inline_bytes: INLINE_BYTES as u32,
        access,
        ..like.clone()
    };
    let side = || -> Result<_> {
        let region = device.new_region(MemoryKind::Host(Pages::Normal), REGION_BYTES, access)?;
        Ok(Side { path: P::create(&device, &spec)?, region })
    };
    let header = if spec.transport == Transport::Ud { GRH_BYTES } else { 0 };
    let mut loopback = Loopback { requester: side()?, responder: side()?, header, has_events: spec.events, timeout };
    let route = QpPath::plain(device.endpoint().clone(), device.endpoint().port.mtu_bytes);
    let requester = loopback.requester.path.connector();
    let responder = loopback.responder.path.connector();
    requester.open_targets(&route)?;
    responder.open_targets(&route)?;
    requester.connect(0, &route, &responder.address(0))?;
    responder.connect(0, &route, &requester.address(0))?;
    for op in spec.ops {
        // Each goes around the queue with one kind of WQE, as a run does.
        for (list, every) in [(1, 2), (2, 2), (2, 1), (4, 2)] {
            loopback.repeat(op, Posting::InBursts, Cadence::new(0, list, every))?;
        }
        loopback.repeat(op, Posting::OneByOne, Cadence::new(0, 1, 1))?;
        for round in 0..ROUNDS {
            let size = if op.is_atomic() { 8 } else { SIZES[round % SIZES.len()] };
            let mut wr = loopback.request(op, size, round % SIZES.len() < 2, round as u32);
            wr.set_id(round as u64, true);
            let message = Message { op, bytes: pattern(size, round), immediate: round as u32 };
            loopback.exchange(&message, 1, |path| path.post_send(0, &mut [wr]).map(|()| vec![round as u64]))?;
        }
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Posting {
    /// A full queue at a time.
    InBursts,
    /// Inline, with a marker.
    OneByOne,
}

struct Message {
    op: Opcode,
    bytes: Vec<u8>,
    immediate: u32,
}

fn pattern(size: usize, round: usize) -> Vec<u8> {
    (0..size).map(|at| (round * 31 + at) as u8 | 1).collect()
}

impl<P: DataPath> Loopback<P> {
    fn request(&self, op: Opcode, size: usize, is_inline: bool, immediate: u32) -> P::SendWr {
        let Self { requester, responder, .. } = self;
        let inline = if is_inline && !op.fetches() { requester.region.buffer().host_view() } else { None };
        let mut wr = requester.path.new_send_wr(op);
        wr.set_local(requester.region.local().part(0, size), inline);
        wr.set_remote(responder.region.remote().part(0, size));
        wr.set_immediate(immediate);
        if op.is_atomic() {
            wr.set_operands(0, 0);
        }
        wr
    }

    fn repeat(&mut self, op: Opcode, posting: Posting, cadence: Cadence) -> Result<()> {
        let count = if posting == Posting::InBursts { DEPTH.into() } else { 1 };
        let wr = self.request(op, 8, posting == Posting::OneByOne, u32::MAX);
        let mut message = Message { op, bytes: pattern(8, 0), immediate: u32::MAX };
        self.requester.region.buffer().write(0, &message.bytes)?;
        let copies = self.requester.path.new_copies(0, wr, SlotCycle::FIXED);
        let mut copies = copies.ok_or_else(|| failed!("a {op} cannot be posted again and again"))?;
        for round in 0..ROUNDS as u64 / count {
            message.bytes[7] = round as u8 + 1;
            self.exchange(&message, count, |path| {
                let (first, end) = (cadence.posted.get(), cadence.posted.get() + count);
                if let (Posting::InBursts, Some(burst)) = (posting, cadence.burst(end)) {
                    path.send_queue(0)?.post_copies(&mut copies, burst)?;
                }
                while cadence.posted.get() < end {
                    let (id, is_signaled) = cadence.take_one();
                    path.send_queue(0)?.post_copy(&mut copies, id, is_signaled)?;
                }
                let every = cadence.every();
                Ok((first + every - 1..end).step_by(every as usize).map(|number| cadence.id_of(number)).collect())
            })?;
        }
        Ok(())
    }

    /// `post` posts `count` of the message, and returns the ids of those that it has signaled.
    fn exchange(&mut self, message: &Message, count: u64, post: impl FnOnce(&mut P) -> Result<Vec<u64>>) -> Result<()> {
        let Self { requester, responder, header, has_events, timeout } = self;
        let (op, pattern, size, immediate) = (message.op, &message.bytes, message.bytes.len(), message.immediate);
        let (source, destination) = match op.fetches() {
            true => (responder.region.buffer(), requester.region.buffer()),
            false => (requester.region.buffer(), responder.region.buffer()),
        };
        destination.clear(0, REGION_BYTES)?;
        source.write(0, pattern)?;
        let receives = || if op.consumes_receive() { 0..count } else { 0..0 };
        for id in receives() {
            let mut receive = [P::RecvWr::default()];
            receive[0].set(id, responder.region.local());
            responder.path.post_recv(0, &mut receive)?;
        }
        if *has_events {
            requester.path.request_event(false)?;
        }
        let signaled = post(&mut requester.path)?;
        if *has_events && !requester.path.await_event(*timeout)? {
            return Err(failed!("a {op} raised no completion event"));
        }
        for id in signaled {
            await_completion(op, id, *timeout, || match requester.path.take_send_series(1) {
                Series::Empty => Ok(None),
                Series::Good { last_id, .. } => Ok(Some(Ok(last_id))),
                Series::NeedsPoll => outcome_of(|found| requester.path.poll_send_cq(found)),
            })?;
        }
        for id in receives() {
            let mut arrival = P::Completion::default();
            await_completion(op, id, *timeout, || {
                outcome_of(|found| responder.path.poll_recv_cq(found).inspect(|_| arrival = found[0]))
            })?;
            if arrival.byte_len() != *header + size || arrival.immediate() != op.has_immediate().then_some(immediate) {
                return Err(failed!("a {op} arrived with the wrong length or immediate value"));
            }
        }
        // A write on UC may land after its completion.
        let deadline = Instant::now() + if op == Opcode::Write { *timeout } else { Duration::ZERO };
        let mut landed = vec![0; size];
        while destination.read(*header, &mut landed).map(|()| landed != *pattern)? {
            if Instant::now() >= deadline {
                return Err(failed!("a {op} of {size} bytes delivered other bytes than were sent"));
            }
            std::thread::yield_now();
        }
        Ok(())
    }
}

fn await_completion(
    op: Opcode,
    id: u64,
    timeout: Duration,
    mut poll: impl FnMut() -> Result<Option<Result<u64, WcError>>>,
) -> Result<()> {
    let deadline = Instant::now() + timeout;
    loop {
        match poll()? {
            Some(Ok(found)) if found == id => return Ok(()),
            Some(Ok(_)) => return Err(failed!("a {op} completed under another request's id")),
            Some(Err(error)) => return Err(error.explain(&op.to_string(), 0)),
            None if Instant::now() >= deadline => return Err(failed!("a {op} never completed")),
            None => std::thread::yield_now(),
        }
    }
}
