//! Carrying out one request against a peer's memory.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::fence;

use super::fault::{Damage, InjectedFault};
use super::keys::{KeyView, access_bits};
use super::shared::{QpState, RecvResult, SharedQps};
use super::{MAX_SGES, ShmAddress};
use crate::device::verbs::work::Fields;
use crate::device::{AccessFlags, GRH_BYTES, Opcode, Request, SendFlags, Span, Transport, WcStatus};
use crate::host::memory::Buffer;

/// A posted request, copied as a device would copy it.
pub struct QueuedWr {
    pub fields: Fields,
    sges: [Span; MAX_SGES],
}

impl QueuedWr {
    pub fn new(request: &Request) -> Self {
        let mut sges = [Span::default(); MAX_SGES];
        sges.iter_mut().zip(request.sges()).for_each(|(slot, sge)| *slot = sge);
        Self { fields: request.fields(), sges }
    }

    fn sges(&self) -> impl Iterator<Item = Span> {
        self.sges.into_iter().take_while(|sge| sge.len > 0)
    }
}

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
        work: &QueuedWr,
        local: &mut KeyView,
        fault: Option<&InjectedFault>,
    ) -> Result<(), ExecuteError> {
        let Fields { op, flags, remote, immediate, .. } = work.fields;
        if !work.sges().all(|sge| local.resolve(sge, AccessFlags::LOCAL).is_some()) {
            return Err(ExecuteError::Local(WcStatus::LocalProtection));
        }
        if self.shared.state(qp) != QpState::Ready {
            return Err(ExecuteError::Remote(WcStatus::RetryExceeded));
        }
        let needed = AccessFlags::for_ops([op]);
        let misaligned = op.is_atomic() && (remote.address % 8 != 0 || remote.len != 8);
        if !self.shared.access(qp).load(Acquire) & access_bits(needed) != 0 || misaligned {
            return Err(ExecuteError::Remote(WcStatus::RemoteInvalidRequest));
        }
        let recv_queue = self.shared.recv_queue(qp);
        let receive = op.consumes_receive().then(|| recv_queue.waiting().ok_or(ExecuteError::NoReceive)).transpose()?;
        let header = if transport == Transport::Ud { GRH_BYTES } else { 0 };
        let target = match receive.filter(|_| op.is_send()) {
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
            move_bytes(work, local, far, offset, fault.and_then(|fault| fault.damage_to(op)))
                .map_err(ExecuteError::Local)?;
        }
        if receive.is_some() {
            let bytes = (header + remote.size()) as u32;
            recv_queue.consume(RecvResult {
                too_long: false,
                bytes,
                immediate: op.has_immediate().then_some(immediate),
            });
            self.shared.raise_event(flags.has(SendFlags::SOLICITED));
        }
        Ok(())
    }
}

fn move_bytes(
    work: &QueuedWr,
    local: &mut KeyView,
    far: &Buffer,
    mut far_offset: usize,
    damage: Option<Damage>,
) -> Result<(), WcStatus> {
    let Fields { op, operands: (operand, swap), .. } = work.fields;
    let mut flip = u8::from(damage == Some(Damage::Corrupt));
    for sge in work.sges().filter(|_| damage != Some(Damage::Drop)) {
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
