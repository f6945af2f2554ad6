//! One set of rules that every data path must keep, on `shm` and on real verbs alike, so that a test on
//! either means something.

use std::time::{Duration, Instant};

use super::route::{PortSelection, pair};
use super::shm::{self, ShmDataPath};
use super::verbs::{Mlx5DataPath, PostDataPath, VerbsDevice, WrDataPath};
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

/// A device, and the kind of queue pair to try on it.
struct Subject<P: DataPath> {
    device: P::Device,
    base: QpSpec,
}

impl<P: DataPath> Subject<P> {
    fn open(name: &str, thread_domain: bool) -> Self {
        let candidates = PortSelection { device: Some(name.into()), ..Default::default() }.candidates(None).unwrap();
        let device = P::Device::open(candidates[pair(&candidates, &candidates).unwrap().0].clone()).unwrap();
        let inline_bytes = INLINE_BYTES as u32;
        Self { device, base: QpSpec { events: true, inline_bytes, thread_domain, ..QpSpec::rc(1, 4, 4, ALL) } }
    }

    fn spec(&self, transport: Transport) -> QpSpec {
        self.base.clone().on(transport)
    }
}

impl<P: DataPath> Pair<P> {
    fn rc(subject: &Subject<P>) -> Self {
        Self::new(&subject.device, &subject.base, HOST, ALL)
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

fn writes_and_reads_move_exactly_their_bytes<P: DataPath>(subject: &Subject<P>, kind: MemoryKind, most_sges: u32) {
    let device = &subject.device.with_new_pd().unwrap();
    for sges in 1..=most_sges {
        let mut pair = Pair::<P>::new(device, &QpSpec { sges, ..subject.spec(Transport::Rc) }, kind, ALL);
        assert_eq!(pair.run(Opcode::Write, 3001, |_| ()), None);
        assert_eq!((pair.far.bytes(0, 3001), pair.far.bytes(3001, 1)), (pair.near.bytes(0, 3001), vec![0]));
        assert_eq!(pair.run(Opcode::Read, 3002, |_| ()), None);
        assert_eq!(pair.near.bytes(0, 3002), pair.far.bytes(0, 3002));
        assert_eq!(pair.run(Opcode::Write, 0, |_| ()), None);
    }
}

fn inline_data_arrives<P: DataPath>(subject: &Subject<P>) {
    let mut pair = Pair::<P>::rc(subject);
    let local = pair.near.memory.local().part(100, INLINE_BYTES);
    let view = pair.near.memory.buffer().require_host_view().unwrap();
    assert_eq!(pair.run(Opcode::Write, INLINE_BYTES, |wr| wr.set_local(local, Some(&view))), None);
    assert_eq!(pair.far.bytes(0, INLINE_BYTES), pair.near.bytes(100, INLINE_BYTES));
}

fn receives_tell_length_and_immediate<P: DataPath>(subject: &Subject<P>) {
    for (transport, op, header) in [
        (Transport::Rc, Opcode::SendImm, 0),
        (Transport::Uc, Opcode::WriteImm, 0),
        (Transport::Ud, Opcode::SendImm, GRH_BYTES),
    ] {
        let mut pair = Pair::<P>::new(&subject.device, &subject.spec(transport), HOST, ALL);
        pair.post_recv(LEN);
        assert_eq!(pair.run(op, 100, |wr| wr.set_immediate(0x0102_0304)), None);
        let arrival = pair.far.received();
        assert_eq!((arrival.id(), arrival.byte_len(), arrival.immediate()), (77, header + 100, Some(0x0102_0304)));
        assert_eq!(pair.far.bytes(header, 100), pair.near.bytes(0, 100));
    }
}

fn atomics_return_the_old_value<P: DataPath>(subject: &Subject<P>) {
    let mut pair = Pair::<P>::rc(subject);
    for (op, operands, old, new) in
        [(Opcode::FetchAdd, (5, 0), 0u64, 5u64), (Opcode::CmpSwap, (4, 9), 5, 5), (Opcode::CmpSwap, (5, 9), 5, 9)]
    {
        assert_eq!(pair.run(op, 8, |wr| wr.set_operands(operands.0, operands.1)), None);
        assert_eq!((pair.near.bytes(0, 8), pair.far.bytes(0, 8)), (old.to_ne_bytes().into(), new.to_ne_bytes().into()));
    }
}

fn a_list_posts_just_its_own_requests_and_only_signaled_ones_complete<P: DataPath>(subject: &Subject<P>) {
    let mut pair = Pair::<P>::rc(subject);
    let mut list = [(1, true), (2, false), (3, true)].map(|(len, signaled)| pair.wr(Opcode::Write, len, signaled));
    pair.near.path.post_send(0, &mut list).unwrap();
    assert_eq!([pair.near.sent().id(), pair.near.sent().id()], [1, 3]);
    // Its place in the first list is forgotten.
    pair.near.path.post_send(0, &mut list[..1]).unwrap();
    assert_eq!(pair.near.sent().id(), 1);
    assert_eq!(pair.run(Opcode::Write, 4, |_| ()), None);
    assert_eq!(pair.near.path.poll_send_cq(&mut [Default::default()]).unwrap(), 0);
}

/// What a data path leaves of the burst is posted singly.
fn a_burst_signals_the_requests_that_it_names<P: DataPath>(subject: &Subject<P>) {
    for (list_len, is_inline) in [(1, false), (2, false), (1, true), (2, true)] {
        let mut pair = Pair::<P>::rc(subject);
        let mut list = [pair.wr(Opcode::Write, 20, true)];
        let view = pair.near.memory.buffer().host_view().filter(|_| is_inline);
        list[0].set_local(pair.near.memory.local().part(0, 20), view);
        let id_of = |number| 100 + number;
        let mut burst = Burst { next: 10, end: 14, list_len, next_signaled: 11, signal_every: 2, id_of };
        pair.near.path.send_queue(0).unwrap().post_burst(&list[0], &mut burst).unwrap();
        assert!([(10, 11), (14, 15)].contains(&(burst.next, burst.next_signaled)));
        for number in burst.next..14 {
            list[0].set_id(id_of(number), number % 2 == 1);
            pair.near.path.post_send(0, &mut list).unwrap();
        }
        assert_eq!([pair.near.sent().id(), pair.near.sent().id()], [111, 113]);
        assert_eq!(pair.far.bytes(0, 21), [pair.near.bytes(0, 20), vec![0]].concat());
        assert_eq!(pair.run(Opcode::Write, 4, |_| ()), None);
    }
}

fn keys_bounds_and_access_are_checked_and_errors_flush<P: DataPath>(subject: &Subject<P>) {
    type Spoil = fn(RemoteBuffer) -> RemoteBuffer;
    let wrong_key: Spoil = |remote| RemoteBuffer { key: Rkey(remote.key.0 ^ 0x1_0001), ..remote };
    let past_the_end: Spoil = |remote| RemoteBuffer { address: remote.address + LEN as u64 - 7, ..remote };
    for (access, spoil) in [(ALL, wrong_key), (ALL, past_the_end), (AccessFlags::READ, |remote| remote)] {
        let mut pair = Pair::<P>::new(&subject.device, &subject.spec(Transport::Rc), HOST, access);
        let target = spoil(pair.far.memory.remote());
        assert_eq!(pair.run(Opcode::Write, 8, |wr| wr.set_remote(target)), Some(WcStatus::RemoteAccess));
        assert_eq!(pair.run(Opcode::Read, 8, |_| ()), Some(WcStatus::Flushed));
        assert_eq!(pair.far.bytes(0, LEN), vec![0; LEN]);
    }
}

fn memory_that_has_gone_is_an_error_and_no_crash<P: DataPath>(subject: &Subject<P>) {
    let mut pair = Pair::<P>::rc(subject);
    let stale = subject.device.new_region(HOST, LEN, AccessFlags::LOCAL).unwrap().local().part(0, 8);
    let status = pair.run(Opcode::Write, 8, |wr| wr.set_local(stale, None));
    // rxe flushes the request that failed along with those behind it.
    assert!(matches!(status, Some(WcStatus::LocalProtection | WcStatus::Flushed)), "{status:?}");
    assert_eq!(pair.far.bytes(0, 8), [0; 8]);
}

fn a_revoked_qp_refuses_and_restarts<P: DataPath>(subject: &Subject<P>) {
    let mut pair = Pair::<P>::rc(subject);
    pair.far.path.connector().set_access(0, AccessFlags::READ).unwrap();
    let status = pair.run(Opcode::Write, 8, |_| ());
    assert!(matches!(status, Some(WcStatus::RemoteInvalidRequest | WcStatus::RemoteAccess)), "{status:?}");
    [&mut pair.near, &mut pair.far].into_iter().for_each(|side| side.path.connector().reset(0).unwrap());
    pair.connect();
    assert_eq!(pair.run(Opcode::Write, 8, |_| ()), None);
}

fn only_a_solicited_message_raises_a_solicited_event<P: DataPath>(subject: &Subject<P>) {
    let mut pair = Pair::<P>::rc(subject);
    pair.far.path.request_event(true).unwrap();
    for (solicited, timeout) in [(false, Duration::from_millis(100)), (true, TIMEOUT)] {
        pair.post_recv(0);
        assert_eq!(pair.run(Opcode::WriteImm, 0, |wr| wr.set_solicited(solicited)), None);
        assert_eq!(pair.far.path.await_event(timeout).unwrap(), solicited);
    }
}

/// Only for data paths on which the CPU reads inline data by its address.
fn an_inline_request_keeps_its_memory<P: DataPath>(subject: &Subject<P>) {
    let mut pair = Pair::<P>::rc(subject);
    let mut wr = pair.wr(Opcode::Write, 8, true);
    let region = subject.device.new_region(HOST, LEN, AccessFlags::LOCAL).unwrap();
    region.buffer().write(0, b"outlives").unwrap();
    wr.set_local(region.local().part(0, 8), region.buffer().host_view());
    drop(region);
    pair.near.path.post_send(0, &mut [wr]).unwrap();
    assert_eq!((pair.near.sent().error(), pair.far.bytes(0, 8)), (None, b"outlives".into()));
}

fn a_small_send_lands_in_its_receive_and_a_large_one_fails_there<P: DataPath>(subject: &Subject<P>) {
    for srq in [false, true] {
        let mut pair = Pair::<P>::new(&subject.device, &QpSpec { srq, ..subject.spec(Transport::Rc) }, HOST, ALL);
        // Often enough to take the receive queue around.
        for len in 1..=40 {
            pair.post_recv(len);
            assert_eq!(pair.run(Opcode::Send, len, |_| ()), None);
            let arrival = pair.far.received();
            assert_eq!((arrival.error(), arrival.byte_len(), arrival.immediate()), (None, len, None));
            assert_eq!(pair.far.bytes(0, len + 1), [pair.near.bytes(0, len), vec![0]].concat());
        }
        pair.post_recv(100);
        assert!(pair.run(Opcode::Send, 101, |_| ()).is_some());
        assert!(pair.far.received().error().is_some());
    }
}

fn an_unsignaled_request_completes_if_it_fails<P: DataPath>(subject: &Subject<P>) {
    let mut pair = Pair::<P>::new(&subject.device, &subject.base, HOST, AccessFlags::READ);
    let mut list = [pair.wr(Opcode::Write, 8, false)];
    pair.near.path.post_send(0, &mut list).unwrap();
    let completion = pair.near.sent();
    assert_eq!((completion.id(), completion.error().map(|error| error.status)), (8, Some(WcStatus::RemoteAccess)));
}

/// rxe keeps the completions, and frees the slots of unsignaled requests at once.
fn a_full_queue_refuses_and_a_reset_forgets_completions<P: DataPath>(subject: &Subject<P>) {
    let mut pair = Pair::<P>::rc(subject);
    let mut list = [pair.wr(Opcode::Write, 8, true)];
    pair.near.path.request_event(false).unwrap();
    pair.near.path.post_send(0, &mut list).unwrap();
    assert!(pair.near.path.await_event(TIMEOUT).unwrap());
    list[0].set_id(8, false);
    let accepted = (1..1000).take_while(|_| pair.near.path.post_send(0, &mut list).is_ok()).count();
    assert!((3..64).contains(&accepted), "{accepted}");
    [&mut pair.near, &mut pair.far].into_iter().for_each(|side| side.path.connector().reset(0).unwrap());
    pair.connect();
    assert_eq!(pair.run(Opcode::Write, 9, |_| ()), None);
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

fn conforms<P: DataPath>(subject: &Subject<P>, most_sges: u32) {
    writes_and_reads_move_exactly_their_bytes(subject, HOST, most_sges);
    inline_data_arrives(subject);
    receives_tell_length_and_immediate(subject);
    a_small_send_lands_in_its_receive_and_a_large_one_fails_there(subject);
    atomics_return_the_old_value(subject);
    a_list_posts_just_its_own_requests_and_only_signaled_ones_complete(subject);
    a_burst_signals_the_requests_that_it_names(subject);
    keys_bounds_and_access_are_checked_and_errors_flush(subject);
    an_unsignaled_request_completes_if_it_fails(subject);
    memory_that_has_gone_is_an_error_and_no_crash(subject);
    a_revoked_qp_refuses_and_restarts(subject);
    only_a_solicited_message_raises_a_solicited_event(subject);
    for transport in Transport::ALL {
        check_data_path::<P>(&subject.device, &subject.spec(transport), TIMEOUT).unwrap();
    }
}

#[test]
fn shm_conforms() {
    let subject = Subject::<ShmDataPath>::open(shm::NAME, false);
    conforms(&subject, 3);
    a_full_queue_refuses_and_a_reset_forgets_completions(&subject);
    writes_and_reads_move_exactly_their_bytes(&subject, MemoryKind::DmaBufStandIn, 3);
}

fn conforms_on_the_model_card<P: DataPath>(thread_domain: bool) {
    let subject = Subject::<P>::open("mlx5_0", thread_domain);
    conforms(&subject, 3);
    a_full_queue_refuses_and_a_reset_forgets_completions(&subject);
    an_inline_request_keeps_its_memory(&subject);
    writes_and_reads_move_exactly_their_bytes(&subject, MemoryKind::DmaBufStandIn, 3);
}

#[test]
fn the_mlx5_provider_conforms() {
    rerun_under("modelcard", || {
        for thread_domain in [false, true] {
            conforms_on_the_model_card::<PostDataPath>(thread_domain);
            conforms_on_the_model_card::<WrDataPath>(thread_domain);
        }
    });
}

#[test]
fn direct_wqes_conform() {
    rerun_under("modelcard", || conforms_on_the_model_card::<Mlx5DataPath>(true));
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn rxe_conforms() {
    rerun_under("rxe-lab", || {
        let subject = Subject::<PostDataPath>::open("rxe0", false);
        conforms(&subject, 3);
        an_inline_request_keeps_its_memory(&subject);
        rdma_cm_rejects_strangers_and_agrees_on_the_lower_read_depth(&subject.device);
        let subject = Subject::<WrDataPath>::open("rxe0", false);
        conforms(&subject, 1);
        an_inline_request_keeps_its_memory(&subject);
    });
}

#[test]
#[should_panic = "inline data outside its buffer"]
fn inline_data_must_lie_in_the_view_given_for_it() {
    let view = HOST.allocate(LEN, crate::memory::Sharing::Private).unwrap().require_host_view().unwrap();
    InlineSource::default().hold(&view, Sge { address: view.address() + 1, len: view.size() as u64, key: Lkey(0) });
}
