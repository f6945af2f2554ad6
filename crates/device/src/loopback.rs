//! A short verified exchange between two queue pairs of one port, for a data path to prove itself by.

use std::time::{Duration, Instant};

use model::error::failed;
use model::hardware::{Opcode, Pages, Transport};

use super::*;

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
        for round in 0..ROUNDS {
            loopback.exchange(op, round, Posting::Alone)?;
        }
        for round in 0..ROUNDS {
            // Each half goes around the queue with one kind of WQE, as a run does.
            loopback.exchange(op, round, Posting::Burst { list_len: 1 + 2 * round / ROUNDS })?;
        }
        loopback.exchange(op, ROUNDS, Posting::Copies)?;
    }
    Ok(())
}

#[derive(Clone, Copy, PartialEq)]
enum Posting {
    /// One signaled message.
    Alone,
    /// A full queue of small messages, every second of which is signaled.
    Burst { list_len: usize },
    /// The same, with one doorbell.
    Copies,
}

impl<P: DataPath> Loopback<P> {
    fn exchange(&mut self, op: Opcode, round: usize, posting: Posting) -> Result<()> {
        let Self { requester, responder, header, has_events, timeout } = self;
        let (count, size, is_inline) = match posting {
            Posting::Alone => (1, SIZES[round % SIZES.len()], round % SIZES.len() < 2),
            Posting::Burst { .. } | Posting::Copies => (DEPTH.into(), 8, false),
        };
        let size = if op.is_atomic() { 8 } else { size };
        let pattern: Vec<_> = (0..size).map(|at| (round * 31 + at) as u8 | 1).collect();
        let (source, destination) = match op.fetches() {
            true => (responder.region.buffer(), requester.region.buffer()),
            false => (requester.region.buffer(), responder.region.buffer()),
        };
        destination.clear(0, REGION_BYTES)?;
        source.write(0, &pattern)?;
        let ids = round as u64 * count..(round as u64 + 1) * count;
        let receives = || if op.consumes_receive() { ids.clone() } else { 0..0 };
        for id in receives() {
            let mut receive = [P::RecvWr::default()];
            receive[0].set(id, responder.region.local());
            responder.path.post_recv(0, &mut receive)?;
        }
        let immediate = if posting == Posting::Alone { round as u32 } else { u32::MAX };
        let inline = if is_inline && !op.fetches() { source.host_view() } else { None };
        let [request, to_copy] = [(); 2].map(|()| {
            let mut wr = requester.path.new_send_wr(op);
            wr.set_local(requester.region.local().part(0, size), inline);
            wr.set_remote(responder.region.remote().part(0, size));
            wr.set_immediate(immediate);
            if op.is_atomic() {
                wr.set_operands(0, 0);
            }
            wr
        });
        let mut request = [request];
        let is_signaled = |id: &u64| (ids.end - id) % 2 == 1;
        let mut posted = ids.start;
        if *has_events {
            requester.path.request_event(false)?;
        }
        if let Posting::Burst { list_len } = posting {
            let mut burst = Burst {
                next: ids.start,
                end: ids.end,
                list_len: list_len as u64,
                next_signaled: ids.start + 1,
                signal_every: 2,
                slots: SlotCycle::FIXED,
                id_of: |id| id,
            };
            requester.path.send_queue(0)?.post_burst(&request[0], &mut burst)?;
            posted = burst.next;
        } else if let (Posting::Copies, Some(mut copies)) = (posting, Copies::new(to_copy, DEPTH, 2, SlotCycle::FIXED))
        {
            copies.first_id = ids.start;
            if requester.path.send_queue(0)?.post_copies(&mut copies)? {
                posted = ids.end;
            }
        }
        for id in posted..ids.end {
            request[0].set_id(id, is_signaled(&id));
            requester.path.post_send(0, &mut request)?;
        }
        if *has_events && !requester.path.await_event(*timeout)? {
            return Err(failed!("a {op} raised no completion event"));
        }
        for id in ids.clone().filter(is_signaled) {
            await_completion(op, id, *timeout, |found| requester.path.poll_send_cq(found))?;
        }
        for id in receives() {
            let arrival = await_completion(op, id, *timeout, |found| responder.path.poll_recv_cq(found))?;
            if arrival.byte_len() != *header + size || arrival.immediate() != op.has_immediate().then_some(immediate) {
                return Err(failed!("a {op} arrived with the wrong length or immediate value"));
            }
        }
        // A write on UC may land after its completion.
        let deadline = Instant::now() + if op == Opcode::Write { *timeout } else { Duration::ZERO };
        let mut landed = vec![0; size];
        while destination.read(*header, &mut landed).map(|()| landed != pattern)? {
            if Instant::now() >= deadline {
                return Err(failed!("a {op} of {size} bytes delivered other bytes than were sent"));
            }
            std::thread::yield_now();
        }
        Ok(())
    }
}

fn await_completion<C: WorkCompletion>(
    op: Opcode,
    id: u64,
    timeout: Duration,
    mut poll: impl FnMut(&mut [C]) -> Result<usize>,
) -> Result<C> {
    let deadline = Instant::now() + timeout;
    let mut found = [C::default()];
    while poll(&mut found)? == 0 {
        if Instant::now() >= deadline {
            return Err(failed!("a {op} never completed"));
        }
        std::thread::yield_now();
    }
    match found[0].error() {
        Some(error) => Err(error.explain(&op.to_string(), 0)),
        None if found[0].id() != id => Err(failed!("a {op} completed under another request's id")),
        None => Ok(found[0]),
    }
}
