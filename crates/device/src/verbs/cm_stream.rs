//! Short messages over an RC queue pair that rdma_cm connects at a well-known port. With `-R` or `-z`, perftest
//! uses this in place of TCP.

use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use model::error::{Result, failed};
use model::hardware::{Endpoint, Opcode, Pages, Transport};
use socket2::SockAddr;

use super::cm::ConnectionManager;
use super::cm_event::{CmEvent, CmId, EventChannel, addresses_of, call, cm, reject};
use super::{PostDataPath, VerbsDevice, empty_message};
use crate::memory::MemoryKind;
use crate::{
    AccessFlags, CmAddress, DataPath, Deadline, Device, MemoryRegion, QpPath, QpSpec, RecvWr, SendWr, WorkCompletion,
};

const LONGEST_MESSAGE: usize = 1024;
/// The ends send in turn. The slot after these is for sending.
const RECEIVES: usize = 2;

/// Fields are dropped in this order: a channel goes after its ids.
pub struct CmStreamListener {
    _id: CmId,
    channel: EventChannel,
}

/// A client that waits for an answer.
pub struct CmRequest {
    event: CmEvent,
    pub local_ip: IpAddr,
    pub peer_ip: IpAddr,
}

impl CmStreamListener {
    pub fn bind(address: SocketAddr) -> Result<Self> {
        let channel = EventChannel::new()?;
        let id = channel.new_id(cm::RDMA_PS_TCP)?;
        let local = SockAddr::from(address);
        let action = format!("listen on port {}", address.port());
        // SAFETY: the id is live, and the address is only read.
        unsafe {
            call(&action, cm::rdma_bind_addr(id.raw(), local.as_ptr().cast_mut().cast()))?;
            call(&action, cm::rdma_listen(id.raw(), 16))?;
        }
        Ok(Self { _id: id, channel })
    }

    /// Does not wait. Another rdmabench is rejected, and so comes back by TCP.
    pub fn take_request(&self) -> Result<Option<CmRequest>> {
        while let Some(event) = self.channel.event_within(Duration::ZERO)? {
            match event.request.as_ref().and_then(addresses_of) {
                Some([local_ip, peer_ip]) if !event.private_data.starts_with(&CmAddress::OWN_NAME) => {
                    return Ok(Some(CmRequest { event, local_ip, peer_ip }));
                }
                _ => reject(event),
            }
        }
        Ok(None)
    }

    /// Stops listening, so that the port is free for the test's own queue pairs.
    pub fn accept(self, request: CmRequest, endpoint: Endpoint, deadline: &Deadline) -> Result<CmStream> {
        let Self { _id: id, channel } = self;
        drop(id);
        let mut manager = ConnectionManager::on(channel, Transport::Rc);
        let request = request.event;
        let (mut stream, path) = CmStream::new(endpoint)?;
        manager.accept_request(&mut stream.path.set.qps[0], request, &path, Some(deadline))?;
        stream.path.set.cm = Some(manager);
        Ok(stream)
    }
}

pub struct CmStream {
    // Dropped first, so that no request meets a key that has gone.
    path: PostDataPath,
    region: MemoryRegion,
}

impl CmStream {
    fn new(endpoint: Endpoint) -> Result<(Self, QpPath)> {
        let device = VerbsDevice::open_plainly(endpoint)?;
        let bytes = (RECEIVES + 1) * LONGEST_MESSAGE;
        let region = device.new_region(MemoryKind::Host(Pages::Normal), bytes, AccessFlags::LOCAL)?;
        let spec = QpSpec { events: true, ..QpSpec::rc(1, 1, RECEIVES as u32, AccessFlags::LOCAL) };
        let mut stream = Self { path: PostDataPath::create(&device, &spec)?, region };
        (0..RECEIVES).try_for_each(|slot| stream.post_receive(slot))?;
        let own = device.endpoint();
        Ok((stream, QpPath::plain(own.clone(), own.port.mtu_bytes)))
    }

    /// `None` if nothing there accepts it.
    pub fn connect(from: IpAddr, endpoint: Endpoint, to: SocketAddr, deadline: &Deadline) -> Result<Option<Self>> {
        let (mut stream, path) = Self::new(endpoint)?;
        let mut manager = ConnectionManager::new(Transport::Rc)?;
        let set = &mut stream.path.set;
        if !manager.try_connect(&set.qps[0], (from, &path.peer), &CmAddress::well_known(to), &path, deadline)? {
            return Ok(None);
        }
        set.cm = Some(manager);
        if path.peer.port.attachment.iwarp {
            empty_message::empty_write(&set.qps[0], deadline)?;
        }
        Ok(Some(stream))
    }

    fn post_receive(&mut self, slot: usize) -> Result<()> {
        let mut request = [<PostDataPath as DataPath>::RecvWr::default()];
        request[0].set(slot as u64, self.region.local().part(slot * LONGEST_MESSAGE, LONGEST_MESSAGE));
        self.path.post_recv(0, &mut request)
    }

    /// Returns once the peer has acknowledged it.
    pub fn send(&mut self, message: &[u8], deadline: &Deadline) -> Result<()> {
        let offset = RECEIVES * LONGEST_MESSAGE;
        self.region.buffer().write(offset, message)?;
        let mut request = [self.path.new_send_wr(Opcode::Send)];
        request[0].set_id(0, true);
        request[0].set_local(self.region.local().part(offset, message.len()), None);
        self.path.post_send(0, &mut request)?;
        let mut completion = [Default::default()];
        while self.path.poll_send_cq(&mut completion)? == 0 {
            (deadline.check)()?;
            if deadline.has_passed() {
                return Err(failed!("the peer has stopped reading the control connection"));
            }
            std::thread::yield_now();
        }
        completion[0].error().map_or(Ok(()), |failure| Err(failure.explain("control message", 0)))
    }

    /// Adds a message to `received`, if one comes in time. Says whether the connection is still open.
    pub fn receive_within(&mut self, time: Duration, received: &mut Vec<u8>) -> Result<bool> {
        let deadline = Instant::now() + time;
        let mut completion = [Default::default()];
        loop {
            // Asked first, since a last message may come just before the end.
            let has_ended = self.path.set.cm.as_ref().map_or(Ok(true), ConnectionManager::take_disconnection)?;
            if has_ended {
                self.path.set.cm = None;
            }
            self.path.request_event(false)?;
            if self.path.poll_recv_cq(&mut completion)? > 0 {
                break;
            } else if has_ended || !self.path.await_event(deadline.saturating_duration_since(Instant::now()))? {
                return Ok(!has_ended);
            }
        }
        if completion[0].error().is_some() {
            return Ok(false);
        }
        let slot = completion[0].id() as usize % RECEIVES;
        let mut message = vec![0; completion[0].byte_len().min(LONGEST_MESSAGE)];
        self.region.buffer().read(slot * LONGEST_MESSAGE, &mut message)?;
        received.extend(message);
        self.post_receive(slot).map(|()| true)
    }
}
