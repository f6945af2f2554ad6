//! One set of rules that `shm` and real verbs must both keep, so that a test on either means something.

use std::time::{Duration, Instant};

use super::route::{PortSelection, pair};
use super::shm::{self, ShmDevice};
use super::verbs::VerbsDevice;
use super::*;

const PATH: PathAttr = PathAttr { service_level: 0, traffic_class: 0, flow_label: 0, qp_timeout: 14, retry_count: 7 };
const LEN: usize = 8192;
const ALL: AccessFlags = AccessFlags { read: true, write: true, atomic: true, ..AccessFlags::LOCAL };

struct End<D: Device> {
    queues: D::Queues,
    memory: MemoryRegion,
}

struct Rig<D: Device> {
    near: End<D>,
    far: End<D>,
    path: QpPath,
}

impl<D: Device> End<D> {
    fn await_one(&mut self, received: bool) -> <D::Queues as Queues>::WorkCompletion {
        let deadline = Instant::now() + Duration::from_secs(20);
        let mut found = [Default::default()];
        let poll = if received { D::Queues::poll_recv_cq } else { D::Queues::poll_send_cq };
        while poll(&mut self.queues, &mut found).unwrap() == 0 {
            assert!(Instant::now() < deadline, "no completion came");
            std::thread::yield_now();
        }
        found[0]
    }

    fn bytes(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.memory.buffer().read(offset, &mut bytes);
        bytes
    }
}

impl<D: Device> Rig<D> {
    fn new(device: &D, transport: Transport, region_access: AccessFlags) -> Self {
        let spec = QpSpec { transport, events: true, ..QpSpec::reliable(1, 4, 4, ALL) };
        let memories =
            [AccessFlags::LOCAL, region_access].map(|access| device.region(LEN, Pages::Normal, access).unwrap());
        let [near, far] = memories.map(|memory| End { queues: device.create_queues(&spec).unwrap(), memory });
        let path = QpPath { peer: device.endpoint().clone(), mtu: 1024, outstanding_reads: 1, settings: PATH };
        let mut rig = Self { near, far, path };
        rig.near.memory.buffer().write(0, &(0..LEN).map(|at| (at % 251 + 1) as u8).collect::<Vec<_>>());
        rig.connect();
        rig
    }

    fn connect(&mut self) {
        self.near.queues.connect(0, &self.path, &self.far.queues.address(0)).unwrap();
        self.far.queues.connect(0, &self.path, &self.near.queues.address(0)).unwrap();
    }

    fn post_with(&mut self, op: Opcode, len: usize, flags: SendFlags, adjust: impl Fn(&mut Request)) {
        let mut chain = Chain::sends(op, 1, 1);
        let request = &mut chain.all()[0];
        request.set_local(self.near.memory.local().part(0, len));
        request.set_remote(self.far.memory.remote().part(0, len));
        request.tag(len as u64, flags);
        self.near.queues.aim(0, request);
        adjust(request);
        self.near.queues.post_send(0, chain.all()).unwrap();
    }

    /// The status of one signaled request.
    fn run(&mut self, op: Opcode, len: usize, adjust: impl Fn(&mut Request)) -> Option<WcStatus> {
        self.post_with(op, len, SendFlags::SIGNALED, adjust);
        let completion = self.near.await_one(false);
        assert_eq!(completion.id(), len as u64);
        completion.failure().map(|failure| failure.status)
    }

    fn expect_receive(&mut self, len: usize) {
        let mut chain = Chain::receives(1);
        chain.all()[0].set(77, self.far.memory.local().part(0, len));
        self.far.queues.post_recv(0, chain.all()).unwrap();
    }
}

fn writes_and_reads_move_exactly_their_bytes<D: Device>(device: &D) {
    let mut rig = Rig::new(device, Transport::Rc, ALL);
    assert_eq!(rig.run(Opcode::Write, 3000, |_| ()), None);
    assert_eq!((rig.far.bytes(0, 3000), rig.far.bytes(3000, 1)), (rig.near.bytes(0, 3000), vec![0]));
    assert_eq!(rig.run(Opcode::Read, 3001, |_| ()), None);
    assert_eq!(rig.near.bytes(0, 3001), rig.far.bytes(0, 3001));
    assert_eq!(rig.run(Opcode::Write, 0, |_| ()), None);
}

fn receives_tell_length_and_immediate<D: Device>(device: &D) {
    for (transport, op, header) in [
        (Transport::Rc, Opcode::SendImm, 0),
        (Transport::Uc, Opcode::WriteImm, 0),
        (Transport::Ud, Opcode::SendImm, GRH_BYTES),
    ] {
        let mut rig = Rig::new(device, transport, ALL);
        rig.expect_receive(LEN);
        assert_eq!(rig.run(op, 100, |request| request.set_immediate(0x0102_0304)), None);
        let arrival = rig.far.await_one(true);
        assert_eq!((arrival.id(), arrival.bytes(), arrival.immediate()), (77, header + 100, Some(0x0102_0304)));
        assert_eq!(rig.far.bytes(header, 100), rig.near.bytes(0, 100));
    }
}

fn atomics_return_the_old_value<D: Device>(device: &D) {
    let mut rig = Rig::new(device, Transport::Rc, ALL);
    for (op, operands, old, new) in
        [(Opcode::FetchAdd, (5, 0), 0u64, 5u64), (Opcode::CmpSwap, (4, 9), 5, 5), (Opcode::CmpSwap, (5, 9), 5, 9)]
    {
        assert_eq!(rig.run(op, 8, |request| request.set_operands(operands.0, operands.1)), None);
        assert_eq!((rig.near.bytes(0, 8), rig.far.bytes(0, 8)), (old.to_ne_bytes().into(), new.to_ne_bytes().into()));
    }
}

fn only_signaled_requests_complete<D: Device>(device: &D) {
    let mut rig = Rig::new(device, Transport::Rc, ALL);
    rig.post_with(Opcode::Write, 1, SendFlags::NONE, |_| ());
    assert_eq!(rig.run(Opcode::Write, 2, |_| ()), None);
    assert_eq!(rig.near.queues.poll_send_cq(&mut [Default::default()]).unwrap(), 0);
}

fn keys_bounds_and_access_are_checked_and_errors_flush<D: Device>(device: &D) {
    let wrong_key: fn(Span) -> Span = |span| Span { key: span.key ^ 0x1_0001, ..span };
    let past_the_end: fn(Span) -> Span = |span| Span { address: span.address + LEN as u64 - 7, ..span };
    for (access, spoil) in [(ALL, wrong_key), (ALL, past_the_end), (AccessFlags::READ, |span| span)] {
        let mut rig = Rig::new(device, Transport::Rc, access);
        let target = spoil(rig.far.memory.remote());
        assert_eq!(rig.run(Opcode::Write, 8, |request| request.set_remote(target)), Some(WcStatus::RemoteAccess));
        assert_eq!(rig.run(Opcode::Read, 8, |_| ()), Some(WcStatus::Flushed));
        assert_eq!(rig.far.bytes(0, LEN), vec![0; LEN]);
    }
}

fn a_revoked_pair_refuses_and_restarts<D: Device>(device: &D) {
    let mut rig = Rig::new(device, Transport::Rc, ALL);
    rig.far.queues.set_access(0, AccessFlags::READ).unwrap();
    assert_eq!(rig.run(Opcode::Write, 8, |_| ()), Some(WcStatus::RemoteInvalidRequest));
    [&mut rig.near, &mut rig.far].into_iter().for_each(|end| end.queues.reset(0).unwrap());
    rig.connect();
    assert_eq!(rig.run(Opcode::Write, 8, |_| ()), None);
}

fn only_a_solicited_message_wakes_such_a_sleeper<D: Device>(device: &D) {
    let mut rig = Rig::new(device, Transport::Rc, ALL);
    rig.far.queues.arm(true).unwrap();
    for (solicited, patience_ms) in [(false, 100), (true, 20_000)] {
        rig.expect_receive(0);
        rig.post_with(Opcode::WriteImm, 0, SendFlags::SIGNALED.with(SendFlags::SOLICITED, solicited), |_| ());
        rig.near.await_one(false);
        assert_eq!(rig.far.queues.sleep(Duration::from_millis(patience_ms)).unwrap(), solicited);
    }
}

fn rdma_cm_rejects_strangers_and_agrees_on_the_lower_read_depth(device: &VerbsDevice) {
    let address = device.endpoint().gid.as_ref().unwrap().ip();
    let [mut near, mut far] = [(); 2].map(|()| device.create_queues(&QpSpec::reliable(1, 1, 1, ALL)).unwrap());
    let path =
        |outstanding_reads| QpPath { peer: device.endpoint().clone(), mtu: 2048, outstanding_reads, settings: PATH };
    let time_limit = || Patience { timeout: Duration::from_secs(20), check: &|| Ok(()) };
    let doorway = far.listen(address).unwrap();
    std::thread::scope(|scope| {
        let accepted = scope.spawn(|| far.accept(0, &path(3), &time_limit()).unwrap());
        let stranger = near.connect_to(0, address, &CmAddress { secret: [0; 16], ..doorway }, &path(8), &time_limit());
        assert!(stranger.unwrap_err().to_string().contains("rejected by the program there"));
        let connections = near.connect_to(0, address, &doorway, &path(8), &time_limit()).unwrap();
        assert_eq!(
            [connections, accepted.join().unwrap()].map(|path| (path.mtu, path.outstanding_reads)),
            [(2048, 3); 2]
        );
    });
    let nobody = CmAddress { address: ([192, 0, 2, 77], 9).into(), ..doorway };
    let brief = Patience { timeout: Duration::from_secs(1), ..time_limit() };
    assert!(near.connect_to(0, address, &nobody, &path(1), &brief).unwrap_err().to_string().contains("192.0.2.77"));
}

fn conforms<D: Device>(name: Option<&str>) -> D {
    let candidates =
        PortSelection { device: name.map(Into::into), ..PortSelection::default() }.candidates(None).unwrap();
    let device = D::open(candidates[pair(&candidates, &candidates).unwrap().0].clone()).unwrap();
    writes_and_reads_move_exactly_their_bytes(&device);
    receives_tell_length_and_immediate(&device);
    atomics_return_the_old_value(&device);
    only_signaled_requests_complete(&device);
    keys_bounds_and_access_are_checked_and_errors_flush(&device);
    a_revoked_pair_refuses_and_restarts(&device);
    only_a_solicited_message_wakes_such_a_sleeper(&device);
    device
}

#[test]
fn shm_conforms() {
    conforms::<ShmDevice>(Some(shm::NAME));
}

/// Runs itself again in a lab guest.
#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn rxe_conforms() {
    if std::env::var_os("RXE_LAB").is_some() {
        return rdma_cm_rejects_strangers_and_agrees_on_the_lower_read_depth(&conforms(None));
    }
    let this = crate::units::shell_word(&std::env::current_exe().unwrap().to_string_lossy());
    let mut lab = std::process::Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/rxe-lab"));
    let output =
        lab.arg(format!("{this} --include-ignored --exact device::conformance::rxe_conforms")).output().unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && said.contains("1 passed"), "{said}");
}
