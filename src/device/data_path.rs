//! Posting work requests and polling for their completions.

use std::sync::Arc;
use std::time::Duration;

use super::{AccessFlags, Connector, Device, Opcode, RemoteBuffer, Sge, Transport, WcError};
use crate::error::Result;
use crate::memory::HostView;

/// One thread's queue pairs, indexed from 0, with the completion queues that they share and one way
/// to post to them.
///
/// Posting is safe for any request. The device checks each SGE against its key, and memory that was
/// registered stays mapped for as long as the data path. An [`InlineSource`] does that for inline data.
pub trait DataPath: Sized + Send {
    type Device: Device;
    type SendQueue<'a>: SendQueue<Self::SendWr>
    where
        Self: 'a;
    type SendWr: SendWr;
    type RecvWr: RecvWr;
    type Completion: WorkCompletion;

    /// The queue pairs start in INIT.
    fn create(device: &Self::Device, spec: &QpSpec) -> Result<Self>;
    fn connector(&mut self) -> &mut dyn Connector;
    /// An empty request with as many SGEs as the spec asked for. It can be posted again and again.
    fn new_send_wr(&self, op: Opcode) -> Self::SendWr;

    /// Looks a connected queue pair up once for many posts.
    fn send_queue(&mut self, qp: usize) -> Result<Self::SendQueue<'_>>;
    /// With a shared receive queue, `qp` is 0.
    fn post_recv(&mut self, qp: usize, list: &mut [Self::RecvWr]) -> Result<()>;
    /// Returns how many of `completions` it filled.
    fn poll_send_cq(&mut self, completions: &mut [Self::Completion]) -> Result<usize>;
    fn poll_recv_cq(&mut self, completions: &mut [Self::Completion]) -> Result<usize>;

    /// Asks for an event at the next completion. Poll once more before waiting for it.
    fn request_event(&mut self, solicited_only: bool) -> Result<()>;
    /// Whether an event, and not the timeout, ended the wait.
    fn await_event(&mut self, timeout: Duration) -> Result<bool>;

    #[inline(always)]
    fn post_send(&mut self, qp: usize, list: &mut [Self::SendWr]) -> Result<()> {
        self.send_queue(qp)?.post(list)
    }
}

/// One queue pair's send queue, borrowed from its data path.
pub trait SendQueue<Wr> {
    /// Posts the list with one doorbell. A UD request goes to the peer that the queue pair was connected to.
    fn post(&mut self, list: &mut [Wr]) -> Result<()>;
}

/// A send work request, in whatever form its data path posts fastest. Each field stays until it is set again.
pub trait SendWr: Send {
    fn set_id(&mut self, id: u64, signaled: bool);
    /// Set the remote buffer and the operands again afterwards.
    fn set_opcode(&mut self, op: Opcode);
    /// Splits `local` evenly over the request's SGEs. With `inline`, which must hold `local`, the CPU
    /// copies the bytes into the queue at each post.
    fn set_local(&mut self, local: Sge, inline: Option<&HostView>);
    fn set_remote(&mut self, remote: RemoteBuffer);
    fn set_solicited(&mut self, solicited: bool);
    fn set_immediate(&mut self, value: u32);
    /// For atomics only.
    fn set_operands(&mut self, add_or_compare: u64, swap: u64);
}

/// A receive work request with one SGE.
pub trait RecvWr: Default + Send {
    fn set(&mut self, id: u64, local: Sge);
}

pub trait WorkCompletion: Copy + Default + Send {
    fn id(&self) -> u64;
    /// When this is `Some`, only the id is valid besides.
    fn error(&self) -> Option<WcError>;
    fn byte_len(&self) -> usize;
    fn immediate(&self) -> Option<u32>;
}

/// Keeps the memory of an inline request mapped for as long as the request names it.
#[derive(Default)]
pub struct InlineSource(Option<HostView>);

impl InlineSource {
    /// Panics unless `view` holds `local`.
    #[inline]
    pub fn hold(&mut self, view: &HostView, local: Sge) {
        let offset = local.address.wrapping_sub(view.address());
        let size = view.size() as u64;
        assert!(offset <= size && local.len <= size - offset, "inline data outside its buffer");
        if !self.0.as_ref().is_some_and(|held| Arc::ptr_eq(held, view)) {
            self.0 = Some(view.clone());
        }
    }
}

/// What a data path's queue pairs are created with.
#[derive(Clone, Debug)]
pub struct QpSpec {
    pub transport: Transport,
    pub count: usize,
    pub send_depth: u32,
    pub recv_depth: u32,
    /// One receive queue, of `recv_depth`, serves all the queue pairs.
    pub srq: bool,
    pub inline_bytes: u32,
    pub sges: u32,
    /// What the peer may do through these queue pairs.
    pub access: AccessFlags,
    /// They get a completion channel.
    pub events: bool,
    pub pkey_index: u16,
}

impl QpSpec {
    pub fn rc(count: usize, send_depth: u32, recv_depth: u32, access: AccessFlags) -> Self {
        Self {
            transport: Transport::Rc,
            count,
            send_depth,
            recv_depth,
            srq: false,
            inline_bytes: 0,
            sges: 1,
            access,
            events: false,
            pkey_index: 0,
        }
    }
}
