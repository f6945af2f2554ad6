//! Posting work requests and polling for their completions.

use std::sync::Arc;
use std::time::Duration;

use model::error::Result;
use model::hardware::{Opcode, Transport};

use super::{AccessFlags, BlockTable, Burst, Connector, Copies, Device, RemoteBuffer, Sge, SlotCycle, WcError};
use crate::memory::HostView;

/// One thread's queue pairs, indexed from 0, with the completion queues that they share and one way
/// to post to them.
///
/// Posting is safe for any request. The device checks each SGE against its key, and memory that was registered
/// in the data path's protection domain stays mapped for as long as the data path. The CPU uses no key where it
/// copies: so an inline request keeps its own source mapped, and a receive into another domain's memory is refused.
pub trait DataPath: Sized + Send + 'static {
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
    /// For a connected queue pair. Inline bytes may be read now, and never again. `None` if the request does not suit
    /// the queue pair or the slots.
    fn new_copies(&self, qp: usize, wr: Self::SendWr, slots: SlotCycle) -> Option<Copies<Self::SendWr>>;

    /// Looks a connected queue pair up once for many posts.
    fn send_queue(&mut self, qp: usize) -> Result<Self::SendQueue<'_>>;
    /// With a shared receive queue, `qp` is 0.
    fn post_recv(&mut self, qp: usize, list: &mut [Self::RecvWr]) -> Result<()>;
    /// As [`Self::post_recv`], with a doorbell for each.
    #[inline(always)]
    fn post_recv_singly(&mut self, qp: usize, wrs: &mut [Self::RecvWr]) -> Result<()> {
        for wr in wrs {
            self.post_recv(qp, std::slice::from_mut(wr))?;
        }
        Ok(())
    }
    /// Returns how many of `completions` it filled.
    fn poll_send_cq(&mut self, completions: &mut [Self::Completion]) -> Result<usize>;
    fn poll_recv_cq(&mut self, completions: &mut [Self::Completion]) -> Result<usize>;

    /// Asks for an event at the next completion. Poll once more before waiting for it.
    fn request_event(&mut self, solicited_only: bool) -> Result<()>;
    /// Whether an event, and not the timeout, ended the wait.
    fn await_event(&mut self, timeout: Duration) -> Result<bool>;

    /// Takes the good send completions of one queue pair that come next: one, and more up to `most`.
    #[inline(always)]
    fn take_send_series(&mut self, _most: usize) -> Series {
        Series::NeedsPoll
    }

    /// Polls for one send completion. Returns its id, or why its request failed.
    #[inline(always)]
    fn poll_one_send(&mut self) -> Result<Option<Result<u64, WcError>>> {
        outcome_of(|found| self.poll_send_cq(found))
    }

    /// As [`Self::poll_one_send`], for a receive.
    #[inline(always)]
    fn poll_one_receive(&mut self) -> Result<Option<Result<u64, WcError>>> {
        outcome_of(|found| self.poll_recv_cq(found))
    }

    #[inline(always)]
    fn post_send(&mut self, qp: usize, list: &mut [Self::SendWr]) -> Result<()> {
        self.send_queue(qp)?.post(list)
    }
}

#[inline(always)]
pub(crate) fn outcome_of<C: WorkCompletion>(
    poll: impl FnOnce(&mut [C]) -> Result<usize>,
) -> Result<Option<Result<u64, WcError>>> {
    let mut found = [C::default()];
    if poll(&mut found)? == 0 {
        return Ok(None);
    }
    Ok(Some(found[0].error().map_or(Ok(found[0].id()), Err)))
}

/// What [`DataPath::take_send_series`] found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Series {
    Empty,
    Good {
        last_id: u64,
        completions: usize,
    },
    /// It has taken nothing. The next completion is unusual, or the data path has no quicker way than a poll.
    NeedsPoll,
}

#[inline(always)]
pub fn has_any_failed(completions: &[impl WorkCompletion]) -> bool {
    // The loop's own steps would cost more than its body.
    let mut rest = completions;
    while let Some((four, later)) = rest.split_first_chunk::<4>() {
        if four.iter().fold(false, |any, completion| any | completion.has_failed()) {
            break;
        }
        rest = later;
    }
    rest.iter().any(WorkCompletion::has_failed)
}

/// One queue pair's send queue, borrowed from its data path.
///
/// A data path that has no quicker way than [`Self::post`] for a kind of request posts nothing of its bursts.
pub trait SendQueue<Wr: SendWr> {
    /// Posts the list with one doorbell. Each request goes to the peer that the queue pair was connected to.
    fn post(&mut self, list: &mut [Wr]) -> Result<()>;

    /// Posts one copy, of a request with a single slot. The last of its inline bytes is read anew, and so can be a marker.
    #[inline(always)]
    fn post_copy(&mut self, copies: &mut Copies<Wr>, id: u64, signaled: bool) -> Result<()> {
        copies.wr.set_id(id, signaled);
        self.post(std::slice::from_mut(&mut copies.wr))
    }

    #[inline(always)]
    fn post_copies(&mut self, _copies: &mut Copies<Wr>, _burst: Burst) -> Result<()> {
        Ok(())
    }

    /// For reads or writes that take their places from the table, by their numbers.
    #[inline(always)]
    fn post_blocks(&mut self, _wr: &Wr, _table: &BlockTable, _burst: Burst) -> Result<()> {
        Ok(())
    }

    /// `draw` is called once for each request, with the number of parts, and says which it is. Each stays at its first
    /// slot. Panics if the queue pair was not made for a part.
    #[inline(always)]
    fn post_parts(&mut self, _parts: &[Copies<Wr>], _draw: impl FnMut(usize) -> usize, _burst: Burst) -> Result<()> {
        Ok(())
    }
}

/// A send work request, in whatever form its data path posts fastest. Each field stays until it is set again.
pub trait SendWr: Send {
    /// What its data path works out once for [`Copies`] of it.
    type Prepared: Send;

    /// If a request fails without being signaled, its completion may have the id of another on its queue pair.
    fn set_id(&mut self, id: u64, signaled: bool);
    /// Set the remote buffer and the operands again afterwards.
    fn set_opcode(&mut self, op: Opcode);
    /// Splits `local` evenly over the request's SGEs. With `inline`, which must hold `local`, the CPU
    /// copies the bytes into the queue at each post.
    fn set_local(&mut self, local: Sge, inline: Option<&HostView>);
    fn set_remote(&mut self, remote: RemoteBuffer);
    /// For a request whose ranges were set to the cycle's first slot. It is much cheaper than setting them again.
    /// Returns false, and changes nothing, where the cycle does not admit the request.
    fn move_to_next_slot(&mut self, slots: &mut SlotCycle) -> bool;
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
    /// For loops that test many at once, since it need not work out the error.
    fn has_failed(&self) -> bool;
    fn byte_len(&self) -> usize;
    fn immediate(&self) -> Option<u32>;

    /// On the device's clock, if the spec asked for it.
    fn timestamp(&self) -> u64 {
        0
    }
}

/// Keeps the memory of an inline request mapped for as long as the request names it.
#[derive(Default)]
pub(crate) struct InlineSource(Option<HostView>);

impl InlineSource {
    /// Returns how many bytes the view has from the start of `local` on. Panics unless it has all of `local`.
    #[inline]
    pub fn hold(&mut self, view: &HostView, local: Sge) -> u64 {
        let offset = local.address.wrapping_sub(view.address());
        let size = view.size() as u64;
        assert!(offset <= size && local.len <= size - offset, "inline data outside its buffer");
        if !self.0.as_ref().is_some_and(|held| Arc::ptr_eq(held, view)) {
            self.0 = Some(view.clone());
        }
        size - offset
    }
}

/// What a data path's queue pairs are created with.
#[derive(Clone, Debug)]
pub struct QpSpec {
    pub transport: Transport,
    /// The verbs that they will post. Others may be refused, and leaving them out can shrink each WQE.
    pub ops: Vec<Opcode>,
    pub count: usize,
    /// On XRC and DC, whether to make the queue pairs that send, and those that are sent to.
    pub posts: bool,
    pub is_target: bool,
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
    pub completion_vector: u32,
    pub pkey_index: u16,
    /// They belong to a thread domain, and so the provider takes no locks.
    pub thread_domain: bool,
    pub timestamps: bool,
    /// Without this, a receive's completion may lack its length and immediate value.
    pub inspects_receives: bool,
    /// Each message is posted after the one before has arrived, whether or not that was signaled.
    pub one_in_flight: bool,
}

impl QpSpec {
    /// For all the verbs that the transport carries.
    pub fn on(self, transport: Transport) -> Self {
        Self { transport, ops: transport.verbs(), ..self }
    }

    pub fn rc(count: usize, send_depth: u32, recv_depth: u32, access: AccessFlags) -> Self {
        Self {
            transport: Transport::Rc,
            ops: Transport::Rc.verbs(),
            count,
            posts: true,
            is_target: true,
            send_depth,
            recv_depth,
            srq: false,
            inline_bytes: 0,
            sges: 1,
            access,
            events: false,
            completion_vector: 0,
            pkey_index: 0,
            thread_domain: false,
            timestamps: false,
            inspects_receives: true,
            one_in_flight: false,
        }
    }
}
