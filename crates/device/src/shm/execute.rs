//! Executing one work request against a peer's memory.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::fence;

use model::hardware::shm::MAX_SGES;
use model::hardware::{Opcode, Transport};

use super::ShmAddress;
use super::fault::{Damage, InjectedFault};
use super::keys::{KeyView, ShmRange, access_bits};
use super::shared::{QpState, RecvResult, SharedQps};
use crate::memory::{HostMemory, HostView};
use crate::slot_cycle::FirstSlot;
use crate::{AccessFlags, GRH_BYTES, RemoteBuffer, SendWr, Sge, SlotCycle, WcStatus};

/// Posting copies it, as a device would.
#[derive(Clone, Copy)]
pub struct ShmSendWr {
    pub id: u64,
    pub op: Opcode,
    pub signaled: bool,
    pub inline: bool,
    pub local: ShmRange,
    solicited: bool,
    sges: usize,
    remote: RemoteBuffer,
    immediate: u32,
    add_or_compare: u64,
    swap: u64,
    first_slot: FirstSlot,
}

impl ShmSendWr {
    pub(super) fn new(op: Opcode, sges: u32) -> Self {
        Self {
            id: 0,
            op,
            signaled: false,
            inline: false,
            local: ShmRange::default(),
            solicited: false,
            sges: (sges as usize).clamp(1, MAX_SGES),
            remote: RemoteBuffer::default(),
            immediate: 0,
            add_or_compare: 0,
            swap: 0,
            first_slot: FirstSlot::default(),
        }
    }

    fn sges(&self) -> impl Iterator<Item = ShmRange> {
        let size = self.local.size();
        let count = self.sges.min(size);
        (0..count).map(move |index| {
            let start = size * index / count;
            self.local.part(start, size * (index + 1) / count - start)
        })
    }
}

impl SendWr for ShmSendWr {
    type Prepared = ();

    fn set_id(&mut self, id: u64, signaled: bool) {
        self.id = id;
        self.signaled = signaled;
    }

    fn set_opcode(&mut self, op: Opcode) {
        self.op = op;
    }

    /// Inline data too is read through its key, so nothing need keep it mapped.
    fn set_local(&mut self, local: Sge, inline: Option<&HostView>) {
        self.local = ShmRange { address: local.address, len: local.len, key: local.key.number() };
        self.inline = inline.is_some();
        self.first_slot = FirstSlot { local, is_inline: self.inline, inline_room: u64::MAX, ..self.first_slot };
    }

    fn set_remote(&mut self, remote: RemoteBuffer) {
        self.remote = remote;
        self.first_slot.remote_address = remote.address;
    }

    fn move_to_next_slot(&mut self, slots: &mut SlotCycle) -> bool {
        let Some((offset, remote_address)) = self.first_slot.next_of(slots) else { return false };
        self.local.address = self.first_slot.local.address + offset;
        self.remote.address = remote_address;
        true
    }

    fn set_solicited(&mut self, solicited: bool) {
        self.solicited = solicited;
    }

    fn set_immediate(&mut self, value: u32) {
        self.immediate = value;
    }

    fn set_operands(&mut self, add_or_compare: u64, swap: u64) {
        self.add_or_compare = add_or_compare;
        self.swap = swap;
    }
}

/// A peer's queue pairs and memory, as mapped into this process.
pub struct RemoteQps {
    pub location: ShmAddress,
    pub shared: SharedQps,
    keys: KeyView,
}

pub enum ExecuteError {
    NoReceive,
    Local(WcStatus),
    Remote(WcStatus),
}

impl RemoteQps {
    pub fn open(location: ShmAddress) -> std::io::Result<Self> {
        let shared = SharedQps::open(location.pid, location.qps_fd)?;
        Ok(Self { location, shared, keys: KeyView::open(location.pid, location.keys_fd)? })
    }

    pub fn execute(
        &mut self,
        qp: usize,
        transport: Transport,
        wr: &ShmSendWr,
        local: &mut KeyView,
        fault: Option<&InjectedFault>,
    ) -> Result<(), ExecuteError> {
        let ShmSendWr { op, immediate, .. } = *wr;
        let remote = ShmRange { address: wr.remote.address, len: wr.local.len, key: wr.remote.key.0 };
        if !wr.sges().all(|sge| local.resolve(sge, AccessFlags::LOCAL).is_some()) {
            return Err(ExecuteError::Local(WcStatus::LocalProtection));
        }
        if self.shared.state(qp) != QpState::Ready {
            return Err(ExecuteError::Remote(WcStatus::RetryExceeded));
        }
        let needed = AccessFlags::for_ops([op]);
        let misaligned = op.is_atomic() && (!remote.address.is_multiple_of(8) || remote.len != 8);
        if !self.shared.access(qp).load(Acquire) & access_bits(needed) != 0 || misaligned {
            return Err(ExecuteError::Remote(WcStatus::RemoteInvalidRequest));
        }
        let recv_queue = self.shared.recv_queue(qp);
        let receive = op.consumes_receive().then(|| recv_queue.waiting().ok_or(ExecuteError::NoReceive)).transpose()?;
        let header = if transport == Transport::Ud { GRH_BYTES } else { 0 };
        let target = match receive {
            _ if !op.is_send() => remote,
            Some(receive) if receive.size() < header + remote.size() => {
                recv_queue.consume(RecvResult { too_long: true, ..RecvResult::default() });
                return Err(ExecuteError::Remote(WcStatus::RemoteInvalidRequest));
            }
            Some(receive) => receive.part(header, remote.size()),
            None => remote,
        };
        if target.len > 0 {
            let (far, offset) =
                self.keys.resolve(target, needed).ok_or(ExecuteError::Remote(WcStatus::RemoteAccess))?;
            move_bytes(wr, local, far, offset, fault.and_then(|fault| fault.damage_to(op)))
                .map_err(ExecuteError::Local)?;
        }
        if receive.is_some() {
            let bytes = (header + remote.size()) as u32;
            recv_queue.consume(RecvResult {
                too_long: false,
                bytes,
                immediate: op.has_immediate().then_some(immediate),
            });
            self.shared.raise_event(wr.solicited);
        }
        Ok(())
    }
}

fn move_bytes(
    wr: &ShmSendWr,
    local: &mut KeyView,
    far: &HostMemory,
    mut far_offset: usize,
    damage: Option<Damage>,
) -> Result<(), WcStatus> {
    if damage == Some(Damage::Drop) {
        return Ok(());
    }
    let ShmSendWr { op, add_or_compare: operand, swap, .. } = *wr;
    let mut flip = u8::from(damage == Some(Damage::Corrupt));
    for sge in wr.sges() {
        let (near, near_offset) = local.resolve(sge, AccessFlags::LOCAL).ok_or(WcStatus::LocalProtection)?;
        match op {
            Opcode::FetchAdd | Opcode::CmpSwap if !far_offset.is_multiple_of(8) => {
                return Err(WcStatus::RemoteInvalidRequest);
            }
            Opcode::FetchAdd => near.write(near_offset, &far.word(far_offset).fetch_add(operand, AcqRel).to_ne_bytes()),
            Opcode::CmpSwap => {
                let (Ok(old) | Err(old)) = far.word(far_offset).compare_exchange(operand, swap, AcqRel, Acquire);
                near.write(near_offset, &old.to_ne_bytes());
            }
            Opcode::Read => near.copy_from(near_offset, far, far_offset, sge.size()),
            _ => {
                // A reader that polls the last byte must find all the others in place.
                let last = sge.size() - 1;
                far.copy_from(far_offset, near, near_offset, last);
                fence(Release);
                far.copy_from(far_offset + last, near, near_offset + last, 1);
            }
        }
        if flip != 0 {
            let (written, offset) = if op == Opcode::Read { (near, near_offset) } else { (far, far_offset) };
            written.byte(offset).fetch_xor(std::mem::take(&mut flip), Relaxed);
        }
        far_offset += sge.size();
    }
    Ok(())
}
