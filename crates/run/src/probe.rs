//! Proving with one message that two ports reach each other. Several pairs are tried at once, since a
//! failure takes the device a while to find.

use std::time::{Duration, Instant};

use device::memory::MemoryKind;
use device::verbs::{DeviceCall, PostDataPath, VerbsDevice};
use device::{AccessFlags, DataPath, Device, MemoryRegion, QpPath, QpSpec, RecvWr, SendWr, WorkCompletion};
use model::error::{Error, Result, failed};
use model::hardware::{Endpoint, Opcode, Pages, Probing, Transport};
use model::plan::{MTUS, Role};

use crate::control::Control;
use crate::control::messages::{ProbeTarget, Ready};
use crate::scenario::QpLink;

const BYTES: usize = 8;
/// With the usual 67 ms for each, the device gives up after about a third of a second.
const RETRIES: u8 = 3;
/// For rdma_cm, and for a device that never gives up.
const TIMEOUT: Duration = Duration::from_secs(3);

/// Fields are dropped in this order.
struct ProbeEnd {
    path: PostDataPath,
    region: MemoryRegion,
    device: VerbsDevice,
    /// Not every EFA card can write.
    op: Opcode,
}

impl ProbeEnd {
    fn open(endpoint: Endpoint, pkey_index: u16) -> Result<Self> {
        let name = endpoint.port.device.clone();
        let device = DeviceCall::start(&name, move || VerbsDevice::open_plainly(endpoint)).finish(TIMEOUT)?;
        // An index that the port lacks is refused with the case, which can say more.
        let pkey_index = if pkey_index < device.endpoint().port.limits.pkeys { pkey_index } else { 0 };
        let transport = device.endpoint().port.usual_transport();
        let op = if transport == Transport::Srd { Opcode::Send } else { Opcode::Write };
        let access = AccessFlags::for_ops([op]);
        let region = device.new_region(MemoryKind::Host(Pages::Normal), BYTES, access)?;
        let spec = QpSpec { pkey_index, transport, ops: vec![op], ..QpSpec::rc(1, 1, 1, access) };
        let mut path = PostDataPath::create(&device, &spec)?;
        if op.is_send() {
            let mut receive = [Default::default()];
            RecvWr::set(&mut receive[0], 0, region.local());
            path.post_recv(0, &mut receive)?;
        }
        Ok(Self { path, region, device, op })
    }

    fn post(&mut self, target: &ProbeTarget) -> Result<()> {
        let mut request = [self.path.new_send_wr(self.op)];
        request[0].set_local(self.region.local(), None);
        request[0].set_remote(target.memory);
        request[0].set_id(0, true);
        self.path.post_send(0, &mut request)
    }

    fn await_completion(&mut self, deadline: Instant) -> Result<()> {
        let mut completion = [Default::default()];
        let mut polled = self.path.poll_send_cq(&mut completion)?;
        while polled == 0 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_micros(200));
            polled = self.path.poll_send_cq(&mut completion)?;
        }
        let is_done = polled > 0 && completion[0].error().is_none();
        is_done.then_some(()).ok_or_else(|| failed!("a {} was not acknowledged", self.op))
    }
}

fn as_refusal<T>(step: Result<T>) -> Result<T> {
    step.map_err(Error::into_refusal)
}

/// At the client, the message has been posted.
fn start(control: &Control, role: Role, endpoint: Endpoint, how: Probing) -> Result<ProbeEnd> {
    let target_of =
        |end: &ProbeEnd| ProbeTarget { endpoint: end.device.endpoint().clone(), memory: end.region.remote() };
    let (mut end, target) = control.exchange_part(as_refusal(ProbeEnd::open(endpoint, how.pkey_index)), target_of)?;
    let local = end.device.endpoint().clone();
    let mut path = QpPath::plain(target.endpoint.clone(), MTUS[0]);
    path.settings.retry_count = RETRIES;
    // On EFA, rdma_cm is refused with the case, which can say more.
    let uses_cm = how.rdma_cm && !local.port.attachment.efa || local.port.attachment.iwarp;
    let own = &Default::default();
    let mut link =
        QpLink { control, role, local: &local, path, own, uses_cm, connector: end.path.connector(), qps: 0..1 };
    let theirs = control.exchange(as_refusal(link.offer()))?;
    control.exchange(as_refusal(link.connect(&theirs, TIMEOUT).map(|_| Ready)))?;
    let posted = if role == Role::Client { end.post(&target) } else { Ok(()) };
    control.exchange(as_refusal(posted.map(|()| Ready))).map(|Ready| end)
}

/// Both ends call this together. Returns why each pair of ports does not connect, if it does not. An error ends
/// the session.
pub fn probe(
    control: &Control,
    role: Role,
    endpoints: impl Iterator<Item = Endpoint>,
    how: Probing,
) -> Result<Vec<Option<Error>>> {
    let fault = |error: Error| if control.take_refusal() { Ok(error) } else { Err(error) };
    let start = |endpoint| start(control, role, endpoint, how).map(Ok).or_else(|error| fault(error).map(Err));
    let started = endpoints.map(start).collect::<Result<Vec<_>>>()?;
    let deadline = Instant::now() + TIMEOUT;
    let finish = |started: Result<ProbeEnd>| match started {
        Ok(mut end) => {
            let written = if role == Role::Client { end.await_completion(deadline) } else { Ok(()) };
            control.exchange(as_refusal(written.map(|()| Ready))).err().map(fault).transpose()
        }
        Err(cause) => Ok(Some(cause)),
    };
    started.into_iter().map(finish).collect()
}
