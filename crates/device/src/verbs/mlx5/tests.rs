//! The WQEs of `--api mlx5` against those that the provider writes for the same requests.

use std::time::Instant;

use model::hardware::{Pages, PathAttr, Transport};
use testing::rerun_under;

use super::wqe::{BLOCK_BYTES, INLINE_FLAG, SEGMENT_BYTES};
use super::*;
use crate::memory::MemoryKind;
use crate::verbs::PostDataPath;
use crate::{Burst, Device, MemoryRegion, PortSelection, RecvWr, SendQueue, SendWr, SlotCycle, WorkCompletion};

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
        wr.set_id(self.numbers[0], self.is_signaled);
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
    posted_in_bursts: u64,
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
        Self { path, list, responder, layout, position: 0, wraps_within_a_wqe: 0, posted_in_bursts: 0 }
    }

    /// Posts them as one list, or as a burst where they are alike and every second is signaled. It waits for all their completions, and returns their WQEs.
    fn run(
        &mut self,
        requests: &[Request],
        is_burst: bool,
        local: &MemoryRegion,
        remote: &MemoryRegion,
    ) -> Vec<Vec<u8>> {
        for (request, wr) in requests.iter().zip(&mut self.list) {
            request.write_into(wr, local, remote);
            if request.op.consumes_receive() {
                let mut receive = [<PostDataPath as DataPath>::RecvWr::default()];
                receive[0].set(0, remote.local());
                self.responder.post_recv(0, &mut receive).unwrap();
            }
        }
        let mut burst = Burst {
            next: 0,
            end: requests.len() as u64,
            list_len: 1,
            next_signaled: requests.iter().position(|request| request.is_signaled).unwrap() as u64,
            signal_every: 2,
            slots: SlotCycle::FIXED,
            id_of: |number| requests[number as usize].numbers[0],
        };
        if is_burst {
            self.path.send_queue(0).unwrap().post_burst(&self.list[0], &mut burst).unwrap();
        }
        self.posted_in_bursts += burst.next;
        self.path.post_send(0, &mut self.list[burst.next as usize..requests.len()]).unwrap();
        for request in requests {
            if request.is_signaled {
                assert_eq!(next_id(|found| self.path.poll_send_cq(found)), request.numbers[0]);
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
                    let is_burst = random.u8(..4) == 0;
                    if is_burst {
                        let first = requests[0];
                        let copy = |after: u32| Request { is_signaled: after.is_multiple_of(2), ..first };
                        requests = (0..count).rev().map(copy).collect();
                    }
                    random.fill(&mut payload);
                    // A read in the list would change the bytes that the second one sends inline.
                    local.buffer().write(0, &payload).unwrap();
                    let ours = direct.run(&requests, is_burst, &local, &remote);
                    local.buffer().write(0, &payload).unwrap();
                    assert_eq!(ours, provider.run(&requests, false, &local, &remote), "{transport} {requests:?}");
                }
                assert!(inline_bytes < INLINE_BYTES || direct.wraps_within_a_wqe > 0);
                assert!(transport == Transport::Ud || direct.posted_in_bursts > 0);
                assert!(lists == 200 || direct.position > 1 << 16);
            }
        }
    });
}
