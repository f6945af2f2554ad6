//! One set of rules that every data path must keep, on `shm` and on real verbs alike, so that a test on
//! either means something.

use std::time::{Duration, Instant};

use super::route::{PortSelection, pair};
use super::shm::{self, ShmDataPath};
use super::verbs::{PostDataPath, VerbsDevice};
use super::*;
use crate::memory::Pages;
use crate::testing::rerun_under;

const PATH: PathAttr = PathAttr { service_level: 0, traffic_class: 0, flow_label: 0, qp_timeout: 14, retry_count: 7 };
const LEN: usize = 8192;
const ALL: AccessFlags = AccessFlags { read: true, write: true, atomic: true, ..AccessFlags::LOCAL };
const HOST: MemoryKind = MemoryKind::Host(Pages::Normal);
const INLINE_BYTES: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(20);

/// One QP with its memory.
struct Side<P> {
    path: P,
    memory: MemoryRegion,
}

/// A requester and a responder, connected.
struct Pair<P> {
    near: Side<P>,
    far: Side<P>,
    route: QpPath,
}

fn await_completion<C: WorkCompletion>(mut poll: impl FnMut(&mut [C]) -> Result<usize>) -> C {
    let deadline = Instant::now() + TIMEOUT;
    let mut found = [C::default()];
    while poll(&mut found).unwrap() == 0 {
        assert!(Instant::now() < deadline, "no completion came");
        std::thread::yield_now();
    }
    found[0]
}

impl<P: DataPath> Side<P> {
    fn sent(&mut self) -> P::Completion {
        await_completion(|found| self.path.poll_send_cq(found))
    }

    fn received(&mut self) -> P::Completion {
        await_completion(|found| self.path.poll_recv_cq(found))
    }

    fn bytes(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.memory.buffer().read(offset, &mut bytes).unwrap();
        bytes
    }
}

fn spec(transport: Transport) -> QpSpec {
    QpSpec { transport, events: true, inline_bytes: INLINE_BYTES as u32, ..QpSpec::rc(1, 4, 4, ALL) }
}

impl<P: DataPath> Pair<P> {
    fn rc(device: &P::Device) -> Self {
        Self::new(device, &spec(Transport::Rc), HOST, ALL)
    }

    fn new(device: &P::Device, spec: &QpSpec, kind: MemoryKind, far_access: AccessFlags) -> Self {
        let [near, far] = [AccessFlags::LOCAL, far_access].map(|access| Side {
            memory: device.new_region(kind, LEN, access).unwrap(),
            path: P::create(device, spec).unwrap(),
        });
        near.memory.buffer().write(0, &(0..LEN).map(|at| (at % 251 + 1) as u8).collect::<Vec<_>>()).unwrap();
        let route = QpPath { peer: device.endpoint().clone(), mtu: 1024, outstanding_reads: 1, settings: PATH };
        let mut pair = Self { near, far, route };
        pair.connect();
        pair
    }

    fn connect(&mut self) {
        let near = self.near.path.connector();
        let far = self.far.path.connector();
        near.connect(0, &self.route, &far.address(0)).unwrap();
        far.connect(0, &self.route, &near.address(0)).unwrap();
    }

    /// Its id is its length.
    fn wr(&self, op: Opcode, len: usize, signaled: bool) -> P::SendWr {
        let mut wr = self.near.path.new_send_wr(op);
        wr.set_local(self.near.memory.local().part(0, len), None);
        wr.set_remote(self.far.memory.remote().part(0, len));
        wr.set_id(len as u64, signaled);
        wr
    }

    /// The status of one signaled request.
    fn run(&mut self, op: Opcode, len: usize, adjust: impl FnOnce(&mut P::SendWr)) -> Option<WcStatus> {
        let mut wr = self.wr(op, len, true);
        adjust(&mut wr);
        self.near.path.post_send(0, &mut [wr]).unwrap();
        let completion = self.near.sent();
        assert_eq!(completion.id(), len as u64);
        completion.error().map(|error| error.status)
    }

    fn post_recv(&mut self, len: usize) {
        let mut wr = P::RecvWr::default();
        wr.set(77, self.far.memory.local().part(0, len));
        self.far.path.post_recv(0, &mut [wr]).unwrap();
    }
}

fn writes_and_reads_move_exactly_their_bytes<P: DataPath>(device: &P::Device, kind: MemoryKind) {
    let device = &device.with_new_pd().unwrap();
    for sges in [1, 3] {
        let mut pair = Pair::<P>::new(device, &QpSpec { sges, ..spec(Transport::Rc) }, kind, ALL);
        assert_eq!(pair.run(Opcode::Write, 3001, |_| ()), None);
        assert_eq!((pair.far.bytes(0, 3001), pair.far.bytes(3001, 1)), (pair.near.bytes(0, 3001), vec![0]));
        assert_eq!(pair.run(Opcode::Read, 3002, |_| ()), None);
        assert_eq!(pair.near.bytes(0, 3002), pair.far.bytes(0, 3002));
        assert_eq!(pair.run(Opcode::Write, 0, |_| ()), None);
    }
}

fn inline_data_arrives<P: DataPath>(device: &P::Device) {
    let mut pair = Pair::<P>::rc(device);
    let local = pair.near.memory.local().part(100, INLINE_BYTES);
    let view = pair.near.memory.buffer().require_host_view().unwrap();
    assert_eq!(pair.run(Opcode::Write, INLINE_BYTES, |wr| wr.set_local(local, Some(&view))), None);
    assert_eq!(pair.far.bytes(0, INLINE_BYTES), pair.near.bytes(100, INLINE_BYTES));
}

fn receives_tell_length_and_immediate<P: DataPath>(device: &P::Device) {
    for (transport, op, header) in [
        (Transport::Rc, Opcode::SendImm, 0),
        (Transport::Uc, Opcode::WriteImm, 0),
        (Transport::Ud, Opcode::SendImm, GRH_BYTES),
    ] {
        let mut pair = Pair::<P>::new(device, &spec(transport), HOST, ALL);
        pair.post_recv(LEN);
        assert_eq!(pair.run(op, 100, |wr| wr.set_immediate(0x0102_0304)), None);
        let arrival = pair.far.received();
        assert_eq!((arrival.id(), arrival.byte_len(), arrival.immediate()), (77, header + 100, Some(0x0102_0304)));
        assert_eq!(pair.far.bytes(header, 100), pair.near.bytes(0, 100));
    }
}

fn atomics_return_the_old_value<P: DataPath>(device: &P::Device) {
    let mut pair = Pair::<P>::rc(device);
    for (op, operands, old, new) in
        [(Opcode::FetchAdd, (5, 0), 0u64, 5u64), (Opcode::CmpSwap, (4, 9), 5, 5), (Opcode::CmpSwap, (5, 9), 5, 9)]
    {
        assert_eq!(pair.run(op, 8, |wr| wr.set_operands(operands.0, operands.1)), None);
        assert_eq!((pair.near.bytes(0, 8), pair.far.bytes(0, 8)), (old.to_ne_bytes().into(), new.to_ne_bytes().into()));
    }
}

fn a_list_posts_just_its_own_requests_and_only_signaled_ones_complete<P: DataPath>(device: &P::Device) {
    let mut pair = Pair::<P>::rc(device);
    let mut list = [(1, true), (2, false), (3, true)].map(|(len, signaled)| pair.wr(Opcode::Write, len, signaled));
    pair.near.path.post_send(0, &mut list).unwrap();
    assert_eq!([pair.near.sent().id(), pair.near.sent().id()], [1, 3]);
    // Its place in the first list is forgotten.
    pair.near.path.post_send(0, &mut list[..1]).unwrap();
    assert_eq!(pair.near.sent().id(), 1);
    assert_eq!(pair.run(Opcode::Write, 4, |_| ()), None);
    assert_eq!(pair.near.path.poll_send_cq(&mut [Default::default()]).unwrap(), 0);
}

fn keys_bounds_and_access_are_checked_and_errors_flush<P: DataPath>(device: &P::Device) {
    type Spoil = fn(RemoteBuffer) -> RemoteBuffer;
    let wrong_key: Spoil = |remote| RemoteBuffer { key: Rkey(remote.key.0 ^ 0x1_0001), ..remote };
    let past_the_end: Spoil = |remote| RemoteBuffer { address: remote.address + LEN as u64 - 7, ..remote };
    for (access, spoil) in [(ALL, wrong_key), (ALL, past_the_end), (AccessFlags::READ, |remote| remote)] {
        let mut pair = Pair::<P>::new(device, &spec(Transport::Rc), HOST, access);
        let target = spoil(pair.far.memory.remote());
        assert_eq!(pair.run(Opcode::Write, 8, |wr| wr.set_remote(target)), Some(WcStatus::RemoteAccess));
        assert_eq!(pair.run(Opcode::Read, 8, |_| ()), Some(WcStatus::Flushed));
        assert_eq!(pair.far.bytes(0, LEN), vec![0; LEN]);
    }
}

fn memory_that_has_gone_is_an_error_and_no_crash<P: DataPath>(device: &P::Device) {
    let mut pair = Pair::<P>::rc(device);
    let stale = device.new_region(HOST, LEN, AccessFlags::LOCAL).unwrap().local().part(0, 8);
    let status = pair.run(Opcode::Write, 8, |wr| wr.set_local(stale, None));
    // rxe flushes the request that failed along with those behind it.
    assert!(matches!(status, Some(WcStatus::LocalProtection | WcStatus::Flushed)), "{status:?}");
    assert_eq!(pair.far.bytes(0, 8), [0; 8]);
}

fn a_revoked_qp_refuses_and_restarts<P: DataPath>(device: &P::Device) {
    let mut pair = Pair::<P>::rc(device);
    pair.far.path.connector().set_access(0, AccessFlags::READ).unwrap();
    let status = pair.run(Opcode::Write, 8, |_| ());
    assert!(matches!(status, Some(WcStatus::RemoteInvalidRequest | WcStatus::RemoteAccess)), "{status:?}");
    [&mut pair.near, &mut pair.far].into_iter().for_each(|side| side.path.connector().reset(0).unwrap());
    pair.connect();
    assert_eq!(pair.run(Opcode::Write, 8, |_| ()), None);
}

fn only_a_solicited_message_raises_a_solicited_event<P: DataPath>(device: &P::Device) {
    let mut pair = Pair::<P>::rc(device);
    pair.far.path.request_event(true).unwrap();
    for (solicited, timeout) in [(false, Duration::from_millis(100)), (true, TIMEOUT)] {
        pair.post_recv(0);
        assert_eq!(pair.run(Opcode::WriteImm, 0, |wr| wr.set_solicited(solicited)), None);
        assert_eq!(pair.far.path.await_event(timeout).unwrap(), solicited);
    }
}

/// Only for data paths on which the CPU reads inline data by its address.
fn an_inline_request_keeps_its_memory<P: DataPath>(device: &P::Device) {
    let mut pair = Pair::<P>::rc(device);
    let mut wr = pair.wr(Opcode::Write, 8, true);
    let region = device.new_region(HOST, LEN, AccessFlags::LOCAL).unwrap();
    region.buffer().write(0, b"outlives").unwrap();
    wr.set_local(region.local().part(0, 8), region.buffer().host_view());
    drop(region);
    pair.near.path.post_send(0, &mut [wr]).unwrap();
    assert_eq!((pair.near.sent().error(), pair.far.bytes(0, 8)), (None, b"outlives".into()));
}

fn rdma_cm_rejects_strangers_and_agrees_on_the_lower_read_depth(device: &VerbsDevice) {
    let address = device.endpoint().gid.as_ref().unwrap().ip();
    let [mut near, mut far] = [(); 2].map(|()| PostDataPath::create(device, &QpSpec::rc(1, 1, 1, ALL)).unwrap());
    let near = near.connector();
    let path =
        |outstanding_reads| QpPath { peer: device.endpoint().clone(), mtu: 2048, outstanding_reads, settings: PATH };
    let deadline = |timeout| Deadline::after(timeout, &|| Ok(()));
    let listener = far.connector().cm_listen(address).unwrap();
    std::thread::scope(|scope| {
        let accepted = scope.spawn(|| far.connector().cm_accept(0, &path(3), &deadline(TIMEOUT)).unwrap());
        let stranger =
            near.cm_connect(0, address, &CmAddress { secret: [0; 16], ..listener }, &path(8), &deadline(TIMEOUT));
        assert!(stranger.unwrap_err().to_string().contains("rejected by the program there"));
        let connected = near.cm_connect(0, address, &listener, &path(8), &deadline(TIMEOUT)).unwrap();
        let agreed = [connected, accepted.join().unwrap()].map(|path| (path.mtu, path.outstanding_reads));
        assert_eq!(agreed, [(2048, 3); 2]);
    });
    let nobody = CmAddress { address: ([192, 0, 2, 77], 9).into(), ..listener };
    let unanswered = near.cm_connect(0, address, &nobody, &path(1), &deadline(Duration::from_secs(1)));
    assert!(unanswered.unwrap_err().to_string().contains("192.0.2.77"));
}

fn conforms<P: DataPath>(name: &str) -> P::Device {
    let candidates = PortSelection { device: Some(name.into()), ..Default::default() }.candidates(None).unwrap();
    let device = P::Device::open(candidates[pair(&candidates, &candidates).unwrap().0].clone()).unwrap();
    writes_and_reads_move_exactly_their_bytes::<P>(&device, HOST);
    inline_data_arrives::<P>(&device);
    receives_tell_length_and_immediate::<P>(&device);
    atomics_return_the_old_value::<P>(&device);
    a_list_posts_just_its_own_requests_and_only_signaled_ones_complete::<P>(&device);
    keys_bounds_and_access_are_checked_and_errors_flush::<P>(&device);
    memory_that_has_gone_is_an_error_and_no_crash::<P>(&device);
    a_revoked_qp_refuses_and_restarts::<P>(&device);
    only_a_solicited_message_raises_a_solicited_event::<P>(&device);
    device
}

#[test]
fn shm_conforms() {
    let device = conforms::<ShmDataPath>(shm::NAME);
    writes_and_reads_move_exactly_their_bytes::<ShmDataPath>(&device, MemoryKind::DmaBufStandIn);
}

#[test]
fn the_mlx5_provider_conforms() {
    rerun_under("modelcard", || {
        let device = conforms::<PostDataPath>("mlx5_0");
        an_inline_request_keeps_its_memory::<PostDataPath>(&device);
        writes_and_reads_move_exactly_their_bytes::<PostDataPath>(&device, MemoryKind::DmaBufStandIn);
    });
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn rxe_conforms() {
    rerun_under("rxe-lab", || {
        let device = conforms::<PostDataPath>("rxe0");
        an_inline_request_keeps_its_memory::<PostDataPath>(&device);
        rdma_cm_rejects_strangers_and_agrees_on_the_lower_read_depth(&device);
    });
}

#[test]
#[should_panic = "inline data outside its buffer"]
fn inline_data_must_lie_in_the_view_given_for_it() {
    let view = HOST.allocate(LEN, crate::memory::Sharing::Private).unwrap().require_host_view().unwrap();
    InlineSource::default().hold(&view, Sge { address: view.address() + 1, len: LEN as u64, key: Lkey(0) });
}
