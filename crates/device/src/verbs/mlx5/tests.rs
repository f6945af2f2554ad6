//! The WQEs of `--api mlx5` against those that the provider writes for the same requests.

use std::time::Instant;

use model::hardware::{Pages, PathAttr, Transport};
use testing::rerun_under;

use super::wqe::{BLOCK_BYTES, INLINE_FLAG, SEGMENT_BYTES};
use super::*;
use crate::memory::MemoryKind;
use crate::verbs::PostDataPath;
use crate::{Cadence, Device, MemoryRegion, PortSelection, RecvWr, SendQueue, SendWr, SlotCycle, WorkCompletion};

const DEPTH: u32 = 8;
const INLINE_BYTES: usize = 300;
const ALL: AccessFlags = AccessFlags { read: true, write: true, atomic: true, ..AccessFlags::LOCAL };

#[derive(Clone, Copy, Debug)]
struct Request {
    op: Opcode,
    offset: usize,
    len: usize,
    is_inline: bool,
    is_signaled: bool,
    is_solicited: bool,
    id: u64,
    numbers: [u64; 3],
}

impl Request {
    fn random(random: &mut fastrand::Rng, spec: &QpSpec) -> Self {
        let op = random.choice(spec.ops.iter().copied()).unwrap();
        let longest = random.choice([1, 40, INLINE_BYTES, 1000]).unwrap();
        let len = if op.is_atomic() { 8 } else { random.usize(..=longest) };
        Self {
            op,
            offset: random.usize(..256) * 8,
            len,
            is_inline: !op.fetches() && len <= spec.inline_bytes as usize && random.bool(),
            is_signaled: random.bool(),
            is_solicited: random.bool(),
            id: random.u64(..),
            numbers: [(); 3].map(|()| random.u64(..)),
        }
    }

    fn write_into(&self, wr: &mut impl SendWr, local: &MemoryRegion, remote: &MemoryRegion) {
        wr.set_opcode(self.op);
        let inline = if self.is_inline { local.buffer().host_view() } else { None };
        wr.set_local(local.local().part(self.offset, self.len), inline);
        wr.set_remote(remote.remote().part(self.offset, self.len));
        wr.set_solicited(self.is_solicited);
        wr.set_immediate(self.numbers[0] as u32);
        if self.op.is_atomic() {
            wr.set_operands(self.numbers[1], self.numbers[2]);
        }
        wr.set_id(self.id, self.is_signaled);
    }
}

/// A connected queue pair, and a reader of its send queue's memory.
struct Requester<P: DataPath> {
    path: P,
    list: Vec<P::SendWr>,
    responder: PostDataPath,
    layout: library::dv::mlx5dv_qp,
    position: usize,
    wraps_within_a_wqe: usize,
}

impl<P: DataPath<Device = VerbsDevice>> Requester<P> {
    fn new(device: &VerbsDevice, spec: &QpSpec, set_of: fn(&P) -> &QpSet) -> Self {
        let mut path = P::create(device, spec).unwrap();
        let mut responder = PostDataPath::create(device, spec).unwrap();
        let settings = PathAttr { service_level: 2, traffic_class: 0, flow_label: 7, qp_timeout: 14, retry_count: 7 };
        let route = QpPath {
            peer: device.endpoint().clone(),
            mtu: 1024,
            outstanding_reads: 8,
            promised_reads: 0,
            settings,
            in_effect: None,
        };
        path.connector().connect(0, &route, &responder.connector().address(0)).unwrap();
        responder.connector().connect(0, &route, &path.connector().address(0)).unwrap();
        // SAFETY: the path keeps its queue pair.
        let layout = unsafe { device.pd.context.mlx5.unwrap().qp(set_of(&path).qps[0].raw()) }.unwrap();
        let list = (0..DEPTH).map(|_| path.new_send_wr(spec.ops[0])).collect();
        Self { path, list, responder, layout, position: 0, wraps_within_a_wqe: 0 }
    }

    /// Posts them as one list, and returns their WQEs once they have completed.
    fn run(&mut self, requests: &[Request], local: &MemoryRegion, remote: &MemoryRegion) -> Vec<Vec<u8>> {
        self.exchange(requests, remote, |this| {
            requests.iter().zip(&mut this.list).for_each(|(request, wr)| request.write_into(wr, local, remote));
            this.path.post_send(0, &mut this.list[..requests.len()]).unwrap();
        })
    }

    fn exchange(&mut self, requests: &[Request], remote: &MemoryRegion, post: impl FnOnce(&mut Self)) -> Vec<Vec<u8>> {
        for _ in requests.iter().filter(|request| request.op.consumes_receive()) {
            let mut receive = [<PostDataPath as DataPath>::RecvWr::default()];
            receive[0].set(0, remote.local());
            self.responder.post_recv(0, &mut receive).unwrap();
        }
        post(self);
        for request in requests {
            if request.is_signaled {
                assert_eq!(next_id(|found| self.path.poll_send_cq(found)), request.id);
            }
            if request.op.consumes_receive() {
                next_id(|found| self.responder.poll_recv_cq(found));
            }
        }
        requests.iter().map(|request| self.next_wqe(request)).collect()
    }

    /// The bytes that the card reads, with the QPNs checked and then cleared.
    fn next_wqe(&mut self, request: &Request) -> Vec<u8> {
        let ring_bytes = self.layout.sq.wqe_cnt as usize * BLOCK_BYTES;
        // SAFETY: that is the ring, which nothing writes between posts.
        let ring = unsafe { std::slice::from_raw_parts(self.layout.sq.buf.cast::<u8>(), ring_bytes) };
        let start = self.position * BLOCK_BYTES % ring_bytes;
        let len = usize::from(ring[start + 7]) * SEGMENT_BYTES;
        let mut wqe: Vec<_> = ring.iter().cycle().skip(start).take(len).copied().collect();
        self.position += len.div_ceil(BLOCK_BYTES);
        self.wraps_within_a_wqe += usize::from(start + len > ring_bytes);
        let mut take_qpn = |at: usize, qpn: u32| {
            assert_eq!(wqe[at..at + 3], qpn.to_be_bytes()[1..]);
            wqe[at..at + 3].fill(0);
        };
        take_qpn(4, self.path.connector().address(0).qpn);
        if self.responder.set.spec.transport == Transport::Ud {
            take_qpn(25, self.responder.connector().address(0).qpn);
        } else if request.op == Opcode::FetchAdd {
            // It has no value to compare with.
            wqe[40..48].fill(0);
        }
        if request.is_inline && request.len > 0 {
            let header = len - (4 + request.len).next_multiple_of(SEGMENT_BYTES);
            assert_eq!(wqe[header..header + 4], (request.len as u32 | INLINE_FLAG).to_be_bytes());
            wqe.truncate(header + 4 + request.len);
        }
        wqe
    }
}

fn next_id<C: WorkCompletion>(mut poll: impl FnMut(&mut [C]) -> Result<usize>) -> u64 {
    let started = Instant::now();
    let mut found = [C::default()];
    while poll(&mut found).unwrap() == 0 {
        assert!(started.elapsed() < Duration::from_secs(20), "no completion came");
        std::thread::yield_now();
    }
    assert_eq!(found[0].error(), None);
    found[0].id()
}

/// Takes copies of a request around the ring more than twice, in bursts of any length.
fn compare_copies(
    direct: &mut Requester<Mlx5DataPath>,
    provider: &mut Requester<PostDataPath>,
    first: Request,
    random: &mut fastrand::Rng,
    [local, remote]: [&MemoryRegion; 2],
) {
    const STRIDE: usize = 1000;
    let (list, every) = random.choice([(1, 1), (1, 2), (2, 2), (2, 1), (4, 2), (2, 4)]).unwrap();
    let (first, slot_count) = (Request { offset: 0, ..first }, random.usize(1..=4));
    // Inline bytes come from the first slot, so all slots get the same.
    local.buffer().write(0, &Vec::from_iter((0..4 * STRIDE).map(|at| (at % STRIDE) as u8))).unwrap();
    let mut wr = direct.path.new_send_wr(first.op);
    first.write_into(&mut wr, local, remote);
    let slots = SlotCycle::over(local.local().part(0, slot_count * STRIDE), STRIDE);
    let (mut copies, cadence) = (direct.path.new_copies(0, wr, slots).unwrap(), Cadence::new(0, list, every));
    let (goal, step) = (direct.position + 5 * direct.layout.sq.wqe_cnt as usize / 2, list.max(every));
    while direct.position < goal {
        let end = cadence.posted.get() + u64::from(step * random.u32(1..=DEPTH / step));
        let copy = |number: u64| Request {
            offset: number as usize % slot_count * STRIDE,
            is_signaled: (number + 1).is_multiple_of(every.into()),
            id: cadence.id_of(number),
            ..first
        };
        let requests = Vec::from_iter((cadence.posted.get()..end).map(copy));
        let ours = direct.exchange(&requests, remote, |direct| {
            direct.path.send_queue(0).unwrap().post_copies(&mut copies, cadence.burst(end).unwrap()).unwrap();
        });
        assert_eq!(cadence.posted.get(), end);
        assert_eq!(ours, provider.run(&requests, local, remote), "lists of {list}: {requests:?}");
    }
}

#[test]
fn random_requests_give_the_providers_wqes() {
    rerun_under("modelcard", || {
        let device = VerbsDevice::open(PortSelection::default().candidates(None).unwrap().remove(0)).unwrap();
        let new_region = || device.new_region(MemoryKind::Host(Pages::Normal), 4096, ALL).unwrap();
        let local = new_region();
        let remote = new_region();
        let mut random = fastrand::Rng::with_seed(1);
        let mut payload = [0; 4096];
        for transport in Transport::CLASSIC {
            // The first has so many lists that the WQE's index passes 16 bits.
            for (sges, inline_bytes, lists) in
                [(1, INLINE_BYTES, 14_000), (1, 0, 200), (3, 28, 200), (9, INLINE_BYTES, 200)]
            {
                let lists = if transport == Transport::Rc { lists } else { 200 };
                let base = QpSpec::rc(1, DEPTH, DEPTH, ALL).on(transport);
                let mut spec = QpSpec { sges, inline_bytes: inline_bytes as u32, thread_domain: true, ..base };
                spec.ops.retain(|op| sges == 1 || !op.is_atomic());
                let mut direct = Requester::<Mlx5DataPath>::new(&device, &spec, |path| &path.set);
                let mut provider = Requester::<PostDataPath>::new(&device, &spec, |path| &path.set);
                for _ in 0..lists {
                    let count = random.u32(1..=DEPTH);
                    let mut requests: Vec<_> = (0..count).map(|_| Request::random(&mut random, &spec)).collect();
                    requests.last_mut().unwrap().is_signaled = true;
                    random.fill(&mut payload);
                    // A read in the list would change the bytes that the second one sends inline.
                    local.buffer().write(0, &payload).unwrap();
                    let ours = direct.run(&requests, &local, &remote);
                    local.buffer().write(0, &payload).unwrap();
                    assert_eq!(ours, provider.run(&requests, &local, &remote), "{transport} {requests:?}");
                    if random.u8(..if lists == 200 { 8 } else { 200 }) == 0 {
                        compare_copies(&mut direct, &mut provider, requests[0], &mut random, [&local, &remote]);
                    }
                }
                assert!(inline_bytes < INLINE_BYTES || direct.wraps_within_a_wqe > 0);
                assert!(lists == 200 || direct.position > 1 << 16);
            }
        }
    });
}
