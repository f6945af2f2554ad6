//! Two connected queue pairs on one port, for a rule to try things on.

use std::time::{Duration, Instant};

use model::hardware::{Opcode, Pages, Transport};

use crate::memory::HostView;
use crate::*;

pub const LEN: usize = 8192;
pub const ALL: AccessFlags = AccessFlags { read: true, write: true, atomic: true, ..AccessFlags::LOCAL };
pub const HOST: MemoryKind = MemoryKind::Host(Pages::Normal);
pub const INLINE_BYTES: usize = 32;
pub const TIMEOUT: Duration = Duration::from_secs(20);

/// Breaks the rule, unless the condition holds.
macro_rules! ensure {
    ($condition:expr) => { ensure!($condition, "not so: {}", stringify!($condition)) };
    ($condition:expr, $($text:tt)+) => {
        if !$condition {
            return Err(model::error::failed!($($text)+));
        }
    };
}

macro_rules! ensure_eq {
    ($found:expr, $expected:expr) => { ensure_eq!($found, $expected, "{}", stringify!($found)) };
    ($found:expr, $expected:expr, $($text:tt)+) => {{
        let (found, expected) = ($found, $expected);
        ensure!(found == expected, "{} is {found:?}, and should be {expected:?}", format_args!($($text)+));
    }};
}
pub(super) use {ensure, ensure_eq};

/// One QP with its memory.
pub struct Side<P> {
    pub path: P,
    pub memory: MemoryRegion,
}

/// A requester and a responder, connected.
pub struct Pair<P> {
    pub near: Side<P>,
    pub far: Side<P>,
    pub route: QpPath,
}

pub fn await_completion<C: WorkCompletion>(mut poll: impl FnMut(&mut [C]) -> Result<usize>) -> Result<C> {
    let deadline = Instant::now() + TIMEOUT;
    let mut found = [C::default()];
    while poll(&mut found)? == 0 {
        ensure!(Instant::now() < deadline, "no completion came");
        std::thread::yield_now();
    }
    Ok(found[0])
}

impl<P: DataPath> Side<P> {
    pub fn sent(&mut self) -> Result<P::Completion> {
        await_completion(|found| self.path.poll_send_cq(found))
    }

    pub fn received(&mut self) -> Result<P::Completion> {
        await_completion(|found| self.path.poll_recv_cq(found))
    }

    pub fn bytes(&self, offset: usize, len: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.memory.buffer().read(offset, &mut bytes)?;
        Ok(bytes)
    }

    pub fn inline_source(&self, is_inline: bool) -> Option<&HostView> {
        if is_inline { self.memory.buffer().host_view() } else { None }
    }
}

/// A device, and the kind of queue pair to try on it.
pub struct Subject<P: DataPath> {
    pub device: P::Device,
    pub base: QpSpec,
}

impl<P: DataPath> Subject<P> {
    pub fn new(device: P::Device, thread_domain: bool) -> Self {
        let inline_bytes = INLINE_BYTES as u32;
        Self { device, base: QpSpec { events: true, inline_bytes, thread_domain, ..QpSpec::rc(1, 4, 4, ALL) } }
    }

    pub fn spec(&self, transport: Transport) -> QpSpec {
        self.base.clone().on(transport)
    }
}

impl<P: DataPath> Pair<P> {
    pub fn rc(subject: &Subject<P>) -> Result<Self> {
        Self::new(&subject.device, &subject.base, HOST, ALL)
    }

    pub fn new(device: &P::Device, spec: &QpSpec, kind: MemoryKind, far_access: AccessFlags) -> Result<Self> {
        let near = Side { memory: device.new_region(kind, LEN, AccessFlags::LOCAL)?, path: P::create(device, spec)? };
        let far = Side { memory: device.new_region(kind, LEN, far_access)?, path: P::create(device, spec)? };
        near.memory.buffer().write(0, &(0..LEN).map(|at| (at % 251 + 1) as u8).collect::<Vec<_>>())?;
        let route = QpPath::plain(device.endpoint().clone(), 1024);
        let mut pair = Self { near, far, route };
        pair.connect()?;
        Ok(pair)
    }

    /// From any state.
    pub fn restart(&mut self) -> Result<()> {
        self.near.path.connector().reset(0)?;
        self.far.path.connector().reset(0)?;
        self.connect()
    }

    fn connect(&mut self) -> Result<()> {
        let near = self.near.path.connector();
        let far = self.far.path.connector();
        near.connect(0, &self.route, &far.address(0))?;
        far.connect(0, &self.route, &near.address(0))
    }

    /// Its id is its length.
    pub fn wr(&self, op: Opcode, len: usize, signaled: bool) -> P::SendWr {
        let mut wr = self.near.path.new_send_wr(op);
        wr.set_local(self.near.memory.local().part(0, len), None);
        wr.set_remote(self.far.memory.remote().part(0, len));
        wr.set_id(len as u64, signaled);
        wr
    }

    /// The status of one signaled request.
    pub fn run(&mut self, op: Opcode, len: usize, adjust: impl FnOnce(&mut P::SendWr)) -> Result<Option<WcStatus>> {
        let mut wr = self.wr(op, len, true);
        adjust(&mut wr);
        self.near.path.post_send(0, &mut [wr])?;
        let completion = self.near.sent()?;
        ensure_eq!(completion.id(), len as u64);
        Ok(completion.error().map(|error| error.status))
    }

    pub fn post_recv(&mut self, len: usize) -> Result<()> {
        let mut wr = P::RecvWr::default();
        wr.set(77, self.far.memory.local().part(0, len));
        self.far.path.post_recv(0, &mut [wr])
    }
}
