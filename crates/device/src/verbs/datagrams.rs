//! Small datagrams to any port, on any of a RoCE fabric's paths.

use std::collections::VecDeque;
use std::os::fd::BorrowedFd;
use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use ibverbs_sys as sys;
use model::error::{Result, failed, require};
use model::hardware::{Endpoint, Opcode, Pages, PathAttr, SourcePorts, Transport};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::completion::VerbsCompletion;
use super::provider::refused;
use super::qp::UD_QKEY;
use super::request::{SIGNALED, VerbsRecvWr};
use super::{PostDataPath, Route, Router, VerbsDevice, discover, extended, newer};
use crate::host::facts;
use crate::memory::{HostView, MemoryKind};
use crate::{AccessFlags, DataPath, Device, GRH_BYTES, MemoryRegion, QpSpec, RecvWr, WorkCompletion};

pub const DATAGRAM_BYTES: usize = 64;
const SLOT_BYTES: usize = 128;
/// The sends that may be out, of all queue pairs together,
const SEND_SLOTS: usize = 128;
/// and of each where there is one for each path.
const SHALLOW: usize = 8;

#[derive(Clone, Copy)]
pub struct DatagramSpec {
    /// More than 1 only on RoCE.
    pub paths: u32,
    pub receives: u32,
    pub settings: PathAttr,
    pub pkey_index: u16,
    /// It can be waited for, and has the card's stamps if there are any.
    pub sleeps: bool,
}

pub struct Datagram {
    pub bytes: [u8; DATAGRAM_BYTES],
    /// By the card's clock.
    pub stamp: Option<u64>,
}

pub struct Departure {
    pub tag: u64,
    /// By the card's clock. One that could not be sent has none.
    pub stamp: Option<u64>,
}

struct Outgoing {
    qp: usize,
    tag: u64,
    /// The device may read it until the send completes.
    _route: Route,
}

#[derive(Clone, Copy, Default)]
struct SendQueueState {
    out: usize,
    has_failed: bool,
}

/// Fields are dropped in this order.
pub struct DatagramPort {
    senders: PostDataPath,
    receiver: PostDataPath,
    queues: Vec<SendQueueState>,
    outgoing: Vec<Option<Outgoing>>,
    free_slots: VecDeque<usize>,
    region: MemoryRegion,
    memory: HostView,
    is_armed: bool,
    pub router: Router,
    pub source_ports: SourcePorts,
    /// The bits of a stamp that count, and the clock's kHz.
    clock: Option<(u64, u64)>,
    pub device: Arc<VerbsDevice>,
}

/// Before Linux 5.17, Soft-RoCE took every source port from its queue pair's number, as it still does for datagrams.
pub fn rxe_follows_labels() -> bool {
    let kernel = facts::kernel();
    kernel.split(['.', '-']).take(2).filter_map(|part| part.parse::<u32>().ok()).ge([5, 17])
}

impl VerbsDevice {
    /// Whether one queue pair can send datagrams on every path. libmlx5 has taken a handle's label since about rdma-core 32.
    fn sends_by_label(&self) -> bool {
        self.pd.context.mlx5.is_some() && newer::query_gid_ex().is_ok()
    }

    /// Whether a connected queue pair is known to take its source port from its flow label.
    pub fn follows_labels(&self) -> bool {
        if self.endpoint.port.software { rxe_follows_labels() } else { self.sends_by_label() }
    }

    /// Adds to what sysfs has just told of this device's port what only the open device can.
    pub fn complete(&self, endpoint: &mut Endpoint) -> Result<()> {
        discover::complete(&self.pd.context, endpoint)
    }
}

impl DatagramSpec {
    /// Of the queue pairs that send, and of the one that receives.
    pub fn queues(&self, device: &VerbsDevice) -> [QpSpec; 2] {
        let count = if device.sends_by_label() { 1 } else { self.paths as usize };
        let depth = if count == 1 { SEND_SLOTS } else { SHALLOW };
        let attributes = extended::query_device(&device.pd.context);
        let timestamps = self.sleeps && attributes.timestamp_mask != 0 && attributes.clock_khz != 0;
        [(count, depth as u32, 1), (1, 1, self.receives)].map(|(count, sends, receives)| QpSpec {
            transport: Transport::Ud,
            ops: vec![Opcode::Send],
            events: self.sleeps,
            timestamps,
            pkey_index: self.pkey_index,
            ..QpSpec::rc(count, sends, receives, AccessFlags::LOCAL)
        })
    }
}

impl DatagramPort {
    pub fn open(device: VerbsDevice, spec: &DatagramSpec) -> Result<Self> {
        let port = &device.endpoint.port;
        require!(!port.attachment.iwarp, "iWARP has no datagrams");
        let slots = SEND_SLOTS + spec.receives as usize;
        let region = device.new_region(MemoryKind::Host(Pages::Normal), slots * SLOT_BYTES, AccessFlags::LOCAL)?;
        let memory = region.buffer().host_view().cloned().ok_or_else(|| failed!("host memory has no view"))?;
        let [senders, receiver] = spec.queues(&device).map(|queues| PostDataPath::create(&device, &queues));
        let (senders, receiver) = (senders?, receiver?);
        senders.set.qps.iter().chain(&receiver.set.qps).try_for_each(|qp| qp.open_to_all())?;
        let labels_paths = port.is_roce() && spec.settings.flow_label == 0;
        let source_ports = if labels_paths && device.sends_by_label() {
            SourcePorts::OfLabels
        } else if port.is_roce() && port.software {
            SourcePorts::of_rxe(senders.set.qps.iter().map(|qp| qp.address().qpn))
        } else {
            SourcePorts::Unknown
        };
        let attributes = extended::query_device(&device.pd.context);
        let mut open = Self {
            queues: vec![SendQueueState::default(); senders.set.qps.len()],
            outgoing: (0..SEND_SLOTS).map(|_| None).collect(),
            free_slots: (0..SEND_SLOTS).collect(),
            router: Router { pd: device.pd.clone(), port: port.port, settings: spec.settings, labels_paths },
            clock: senders.set.spec.timestamps.then_some((attributes.timestamp_mask, attributes.clock_khz)),
            is_armed: false,
            device: Arc::new(device),
            senders,
            receiver,
            region,
            memory,
            source_ports,
        };
        (SEND_SLOTS..slots).try_for_each(|slot| open.post_receive(slot))?;
        Ok(open)
    }

    /// What others send to.
    pub fn qpn(&self) -> u32 {
        self.receiver.set.qps[0].address().qpn
    }

    pub fn has_stamps(&self) -> bool {
        self.clock.is_some()
    }

    /// Negative if `end` came first.
    pub fn nanos_between(&self, start: u64, end: u64) -> Option<i64> {
        let (mask, khz) = self.clock?;
        let unused_bits = mask.leading_zeros();
        let cycles = (end.wrapping_sub(start) << unused_bits) as i64 >> unused_bits;
        i64::try_from(i128::from(cycles) * 1_000_000 / i128::from(khz)).ok()
    }

    fn post_receive(&mut self, slot: usize) -> Result<()> {
        let mut receive = [VerbsRecvWr::default()];
        receive[0].set(slot as u64, self.region.local().part(slot * SLOT_BYTES, SLOT_BYTES));
        self.receiver.post_recv(0, &mut receive)
    }

    /// Returns false, and sends nothing, while too many are out. `tag` comes back in its [`Departure`].
    pub fn send(&mut self, route: &Route, qpn: u32, bytes: &[u8; DATAGRAM_BYTES], tag: u64) -> Result<bool> {
        require!(Arc::ptr_eq(&route.handle.pd, &self.router.pd), "a route was made for another port");
        let qp = usize::from(route.path) % self.queues.len();
        let has_room = !self.queues[qp].has_failed && self.queues[qp].out < self.senders.set.spec.send_depth as usize;
        let (true, Some(&slot)) = (has_room, self.free_slots.front()) else { return Ok(false) };
        self.memory.write(slot * SLOT_BYTES, bytes);
        let local = self.region.local().part(slot * SLOT_BYTES, DATAGRAM_BYTES);
        let mut sge = sys::ibv_sge { addr: local.address, length: DATAGRAM_BYTES as u32, lkey: local.key.number() };
        let mut request = sys::ibv_send_wr {
            wr_id: slot as u64,
            sg_list: &raw mut sge,
            num_sge: 1,
            opcode: sys::ibv_wr_opcode::IBV_WR_SEND,
            send_flags: SIGNALED,
            ..Default::default()
        };
        (request.wr.ud.ah, request.wr.ud.remote_qpn, request.wr.ud.remote_qkey) = (route.handle.ah.raw(), qpn, UD_QKEY);
        let raw = self.senders.set.qps[qp].raw();
        // SAFETY: the queue pair is live, and making it found the function. The route is kept until the send completes.
        let code = unsafe { (*(*raw).context).ops.post_send.unwrap_unchecked()(raw, &mut request, &mut null_mut()) };
        if code != 0 {
            return Err(refused("datagram", qp, code));
        }
        self.free_slots.pop_front();
        self.queues[qp].out += 1;
        self.outgoing[slot] = Some(Outgoing { qp, tag, _route: route.clone() });
        Ok(true)
    }

    /// The next send that has completed. Call this often, since it makes room for others.
    pub fn departure(&mut self) -> Result<Option<Departure>> {
        let mut found = [VerbsCompletion::default()];
        if self.senders.poll_send_cq(&mut found)? == 0 {
            return Ok(None);
        }
        let [completion] = found;
        let slot = completion.id() as usize;
        let outgoing = self.outgoing.get_mut(slot).and_then(Option::take);
        let Outgoing { qp, tag, .. } = outgoing.ok_or_else(|| failed!("the device completed a send twice"))?;
        self.free_slots.push_back(slot);
        let queue = &mut self.queues[qp];
        queue.out -= 1;
        queue.has_failed |= completion.has_failed();
        // Soft-RoCE fails a queue pair whose packet its own host drops. A reset keeps its number, and so its path.
        if queue.has_failed && queue.out == 0 {
            queue.has_failed = false;
            let set = &mut self.senders.set;
            set.qps[qp].reset()?;
            set.qps[qp].initialise(&set.endpoint, &set.spec)?;
            set.qps[qp].open_to_all()?;
        }
        let has_stamp = self.has_stamps() && !completion.has_failed();
        Ok(Some(Departure { tag, stamp: has_stamp.then(|| completion.timestamp()) }))
    }

    /// The next that has arrived. One of another size is left out.
    pub fn receive(&mut self) -> Result<Option<Datagram>> {
        let mut found = [VerbsCompletion::default()];
        while self.receiver.poll_recv_cq(&mut found)? > 0 {
            let [completion] = found;
            if let Some(error) = completion.error() {
                return Err(failed!("a datagram could not be received ({:?}); look in dmesg", error.status));
            }
            let (slot, mut bytes) = (completion.id() as usize, [0; DATAGRAM_BYTES]);
            self.memory.read(slot * SLOT_BYTES + GRH_BYTES, &mut bytes);
            self.post_receive(slot)?;
            if completion.byte_len() == GRH_BYTES + DATAGRAM_BYTES {
                return Ok(Some(Datagram { bytes, stamp: self.has_stamps().then(|| completion.timestamp()) }));
            }
        }
        Ok(None)
    }

    /// Whether a send might be refused before the next [`Self::departure`].
    pub fn is_short_of_room(&self) -> bool {
        let out = SEND_SLOTS - self.free_slots.len();
        2 * out >= self.senders.set.spec.send_depth as usize
    }

    /// Has [`await_any`] end at the next arrival. Those that are there already are still to be received.
    pub fn arm(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.is_armed, true) { Ok(()) } else { self.receiver.request_event(false) }
    }
}

/// Sleeps until one of these armed ports has news, a signal comes, or the time is up. After news it sleeps for
/// `gathering` more, so that the rest of a burst wakes nobody. Says of each port whether it has news.
pub fn await_any(ports: &mut [&mut DatagramPort], timeout: Duration, gathering: Duration) -> Result<Vec<bool>> {
    let mut waiting = Vec::new();
    for port in ports.iter() {
        let channel =
            port.receiver.set.channel.as_ref().ok_or_else(|| failed!("the port has no completion channel"))?;
        // SAFETY: the port keeps its channel open, and is borrowed until the poll has ended.
        waiting.push(PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw((*channel.raw()).fd) }, PollFlags::IN));
    }
    if poll(&mut waiting, Timespec::try_from(timeout).ok().as_ref()).is_ok_and(|ready| ready > 0)
        && !gathering.is_zero()
    {
        std::thread::sleep(gathering);
        let _ = poll(&mut waiting, Some(&Timespec::default()));
    }
    let have_news = Vec::from_iter(waiting.iter().map(|fd| !fd.revents().is_empty()));
    for (port, _) in ports.iter_mut().zip(&have_news).filter(|(_, has_news)| **has_news) {
        port.is_armed = false;
        port.receiver.await_event(Duration::ZERO)?;
    }
    Ok(have_news)
}
