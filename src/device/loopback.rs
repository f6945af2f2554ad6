//! A short verified exchange between two queue pairs of one port, for a data path to prove itself by.

use std::time::{Duration, Instant};

use super::*;
use crate::error::failed;
use crate::memory::Pages;

const DEPTH: u32 = 4;
const INLINE_BYTES: usize = 150;
/// Inline in one block and in several, and by SGE. All fit the smallest MTU.
const SIZES: [usize; 4] = [8, INLINE_BYTES, 24, 200];
/// Enough to take each queue around its end.
const MESSAGES: usize = 24;
const REGION_BYTES: usize = 256;
const PATH: PathAttr = PathAttr { service_level: 0, traffic_class: 0, flow_label: 0, qp_timeout: 14, retry_count: 7 };

struct Side<P> {
    path: P,
    region: MemoryRegion,
}

struct Loopback<P> {
    requester: Side<P>,
    responder: Side<P>,
    /// The bytes of a receive that come before the payload.
    header: usize,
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
    let mut loopback = Loopback { requester: side()?, responder: side()?, header, timeout };
    let peer = device.endpoint().clone();
    let route = QpPath { mtu: peer.port.mtu_bytes, peer, outstanding_reads: 1, settings: PATH };
    let requester = loopback.requester.path.connector();
    let responder = loopback.responder.path.connector();
    requester.connect(0, &route, &responder.address(0))?;
    responder.connect(0, &route, &requester.address(0))?;
    spec.ops.iter().try_for_each(|op| (0..MESSAGES).try_for_each(|number| loopback.exchange(*op, number)))
}

impl<P: DataPath> Loopback<P> {
    fn exchange(&mut self, op: Opcode, number: usize) -> Result<()> {
        let Self { requester, responder, header, timeout } = self;
        let size = if op.is_atomic() { 8 } else { SIZES[number % SIZES.len()] };
        let pattern: Vec<_> = (0..size).map(|at| (number * 31 + at) as u8 | 1).collect();
        let (source, destination) = match op.fetches() {
            true => (responder.region.buffer(), requester.region.buffer()),
            false => (requester.region.buffer(), responder.region.buffer()),
        };
        destination.clear(0, REGION_BYTES)?;
        source.write(0, &pattern)?;
        let id = number as u64;
        if op.consumes_receive() {
            let mut receive = [P::RecvWr::default()];
            receive[0].set(id, responder.region.local());
            responder.path.post_recv(0, &mut receive)?;
        }
        let mut request = requester.path.new_send_wr(op);
        let is_inline = !op.fetches() && number % SIZES.len() < 2;
        request.set_local(requester.region.local().part(0, size), source.host_view().filter(|_| is_inline));
        request.set_remote(responder.region.remote().part(0, size));
        request.set_immediate(number as u32);
        if op.is_atomic() {
            request.set_operands(0, 0);
        }
        request.set_id(id, true);
        requester.path.post_send(0, &mut [request])?;
        await_completion(op, id, *timeout, |found| requester.path.poll_send_cq(found))?;
        if op.consumes_receive() {
            let arrival = await_completion(op, id, *timeout, |found| responder.path.poll_recv_cq(found))?;
            let immediate = op.has_immediate().then_some(number as u32);
            if arrival.byte_len() != *header + size || arrival.immediate() != immediate {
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
