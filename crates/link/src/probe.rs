//! Proving with a small message that two ports reach each other. Several pairs are tried at once, since a
//! failure takes the device a while to find.

use std::time::{Duration, Instant};

use device::memory::MemoryKind;
use device::verbs::{DeviceCall, PostDataPath, VerbsDevice};
use device::{
    AccessFlags, DataPath, Device, MemoryRegion, QpPath, QpSpec, RecvWr, RemoteBuffer, SendWr, WorkCompletion,
};
use model::error::{Error, Kind, Result, failed};
use model::hardware::{Endpoint, Opcode, Pages, Probing, Transport};
use model::plan::{MTUS, Role};
use serde::{Deserialize, Serialize};

use crate::group::Patience;
use crate::qp_link::{QpLink, QpOffer};
use crate::team::Team;
use crate::{FarPort, Group, Order, OwnSettings, Rank};

const BYTES: usize = 8;
/// With the usual 67 ms for each, the device gives up after about a third of a second.
const RETRIES: u8 = 3;
/// For rdma_cm, and for a device that never gives up.
const TIMEOUT: Duration = Duration::from_secs(3);

/// On RoCE each takes another path, so that a dead one does not pass for a dead port.
fn qps_for(endpoint: &Endpoint, how: Probing) -> usize {
    if endpoint.chooses_its_paths() && !how.rdma_cm { 8 } else { 1 }
}

/// Fields are dropped in this order.
struct ProbeEnd {
    path: PostDataPath,
    region: MemoryRegion,
    device: VerbsDevice,
    /// Not every EFA card can write.
    op: Opcode,
    qps: usize,
}

impl ProbeEnd {
    fn open(endpoint: Endpoint, pkey_index: u16, qps: usize) -> Result<Self> {
        let name = endpoint.port.device.clone();
        let device = DeviceCall::start(&name, move || VerbsDevice::open_plainly(endpoint)).finish(TIMEOUT)?;
        // An index that the port lacks is refused with the case, which can say more.
        let pkey_index = if pkey_index < device.endpoint().port.limits.pkeys { pkey_index } else { 0 };
        let transport = device.endpoint().port.usual_transport();
        let op = if transport == Transport::Srd { Opcode::Send } else { Opcode::Write };
        let access = AccessFlags::for_ops([op]);
        let region = device.new_region(MemoryKind::Host(Pages::Normal), BYTES, access)?;
        let spec = QpSpec { pkey_index, transport, ops: vec![op], ..QpSpec::rc(qps, 1, 1, access) };
        let mut path = PostDataPath::create(&device, &spec)?;
        if op.is_send() {
            let mut receive = [Default::default()];
            RecvWr::set(&mut receive[0], 0, region.local());
            path.post_recv(0, &mut receive)?;
        }
        Ok(Self { path, region, device, op, qps })
    }

    fn post(&mut self, target: RemoteBuffer) -> Result<()> {
        let mut request = [self.path.new_send_wr(self.op)];
        request[0].set_local(self.region.local(), None);
        request[0].set_remote(target);
        request[0].set_id(0, true);
        (0..self.qps).try_for_each(|qp| self.path.post_send(qp, &mut request))
    }

    fn await_completion(&mut self, deadline: Instant) -> Result<()> {
        let mut completion = [Default::default()];
        let mut failures = 0;
        while failures < self.qps {
            match self.path.poll_send_cq(&mut completion)? {
                0 if Instant::now() >= deadline => break,
                0 => std::thread::sleep(Duration::from_micros(200)),
                _ if completion[0].has_failed() => failures += 1,
                _ => return Ok(()),
            }
        }
        Err(failed!("a {} was not acknowledged", self.op))
    }
}

/// A port that was opened for a probe, with its queue pair and the memory to write to.
#[derive(Clone, Serialize, Deserialize)]
struct ProbeOffer {
    endpoint: Endpoint,
    memory: RemoteBuffer,
    qps: QpOffer,
}

/// Every rank of the order calls this. The leader gets why each flow does not connect, if it does not.
pub fn run(rank: &Rank, group: &Group, order: &Order, how: Probing) -> Result<Vec<Option<Error>>> {
    let team = Team::new(group, order);
    let check = || group.check();
    let own = &OwnSettings::default();
    let settle = |flow: u32, step: Result<()>| match step {
        Err(error) if error.kind() == Kind::Interrupted => Err(error),
        Err(error) => {
            team.report(flow, error.into_refusal());
            Ok(())
        }
        Ok(()) => Ok(()),
    };
    let link = |role, local, far: &FarPort, peer: &Endpoint| {
        let mut path = QpPath::plain(peer.clone(), MTUS[0]);
        path.settings.retry_count = RETRIES;
        // On EFA, rdma_cm is refused with the case, which can say more.
        let uses_cm = how.rdma_cm && !peer.port.attachment.efa || peer.port.attachment.iwarp;
        let qps = qps_for(local, how);
        let cancellation = group.cancellation(far.end.rank);
        QpLink {
            role,
            local,
            local_ip: rank.local_ip,
            path,
            own,
            uses_cm,
            first_label: (qps > 1).then_some(1),
            sound_labels: &[],
            qps: 0..qps,
            cancellation,
            timeout: TIMEOUT,
        }
    };
    let mut ends = Vec::new();
    let mut offers = Vec::new();
    for (flow, role, own_end) in order.own_flows() {
        let (local, far) = (rank.offered_port(own_end.port)?, order.far_port(flow.far_ends(role)[0])?);
        let pkey_index =
            if how.pkey_index == 0 { local.port.usual_pkey_index(&far.endpoint.port) } else { how.pkey_index };
        let own_fault = |error: Error| error.in_setting_up().on(&role.on(&device::host::facts::hostname()));
        let opened =
            ProbeEnd::open(local.clone(), pkey_index, qps_for(local, how)).map_err(own_fault).and_then(|mut end| {
                let qps = link(role, local, far, &far.endpoint).offer(end.path.connector())?;
                offers.push((
                    flow.id,
                    ProbeOffer { endpoint: end.device.endpoint().clone(), memory: end.region.remote(), qps },
                ));
                ends.push((flow.id, role, local, far, end));
                Ok(())
            });
        settle(flow.id, opened)?;
    }
    let offers = team.exchange(offers, Patience::Short, &check)?;
    let offer_of = |flow: u32| if team.fault(flow).is_none() { offers.get(&flow)?.first() } else { None };
    for (flow, role, local, far, end) in &mut ends {
        if let Some(theirs) = offer_of(*flow) {
            settle(
                *flow,
                link(*role, local, far, &theirs.endpoint).connect(end.path.connector(), &theirs.qps).map(drop),
            )?;
        }
    }
    team.exchange::<()>(Vec::new(), Patience::Short, &check)?;
    let mut posted = Vec::new();
    for (flow, role, .., end) in &mut ends {
        if let (Some(theirs), Role::Client) = (offer_of(*flow), role) {
            match end.post(theirs.memory) {
                Ok(()) => posted.push((*flow, end)),
                failure => settle(*flow, failure)?,
            }
        }
    }
    let deadline = Instant::now() + TIMEOUT;
    for (flow, end) in posted {
        settle(flow, end.await_completion(deadline))?;
    }
    // Their other writes may still be under way, and must not outlive the queue pairs that they are for.
    ends.retain(|(_, role, .., end)| *role == Role::Server || end.qps == 1);
    team.exchange::<()>(Vec::new(), Patience::Short, &check)?;
    Ok(order.flows.iter().map(|flow| team.fault(flow.id)).collect())
}
