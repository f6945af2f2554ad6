//! Carrying out one request against a peer's memory.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::fence;

use super::fault::{Damage, Fault};
use super::keys::{KeyView, access_bits};
use super::mailbox::{Delivery, Mailbox, State};
use super::{Location, MAX_PIECES};
use crate::device::verbs::work::Fields;
use crate::device::{Access, DATAGRAM_HEADER, Flags, Op, Request, Span, Status, Transport};
use crate::host::memory::Buffer;

/// A posted request, copied as a device would copy it.
pub struct Work {
    pub fields: Fields,
    pieces: [Span; MAX_PIECES],
}

impl Work {
    pub fn new(request: &Request) -> Self {
        let mut pieces = [Span::default(); MAX_PIECES];
        pieces.iter_mut().zip(request.pieces()).for_each(|(slot, piece)| *slot = piece);
        Self { fields: request.fields(), pieces }
    }

    fn pieces(&self) -> impl Iterator<Item = Span> {
        self.pieces.into_iter().take_while(|piece| piece.len > 0)
    }
}

pub struct Peer {
    pub location: Location,
    pub mailbox: Mailbox,
    keys: KeyView,
}

pub enum Obstacle {
    NoReceive,
    Local(Status),
    Remote(Status),
}

impl Peer {
    pub fn open(location: Location) -> std::io::Result<Self> {
        let mailbox = Mailbox::open(location.pid, location.mailbox_fd)?;
        Ok(Self { location, mailbox, keys: KeyView::open(location.pid, location.keys_fd)? })
    }

    pub fn carry_out(
        &mut self,
        qp: usize,
        transport: Transport,
        work: &Work,
        local: &mut KeyView,
        fault: Option<&Fault>,
    ) -> Result<(), Obstacle> {
        let Fields { op, flags, remote, immediate, .. } = work.fields;
        if !work.pieces().all(|piece| local.resolve(piece, Access::LOCAL).is_some()) {
            return Err(Obstacle::Local(Status::LocalProtection));
        }
        if self.mailbox.state(qp) != State::Ready {
            return Err(Obstacle::Remote(Status::RetryExceeded));
        }
        let needed = Access::for_ops([op]);
        let misaligned = op.is_atomic() && (remote.address % 8 != 0 || remote.len != 8);
        if !self.mailbox.access(qp).load(Acquire) & access_bits(needed) != 0 || misaligned {
            return Err(Obstacle::Remote(Status::RemoteInvalidRequest));
        }
        let ring = self.mailbox.ring(qp);
        let receive = op.consumes_receive().then(|| ring.waiting().ok_or(Obstacle::NoReceive)).transpose()?;
        let header = if transport == Transport::Ud { DATAGRAM_HEADER } else { 0 };
        let target = match receive.filter(|_| op.is_send()) {
            Some(receive) if receive.size() < header + remote.size() => {
                ring.consume(Delivery { too_long: true, ..Delivery::default() });
                return Err(Obstacle::Remote(Status::RemoteInvalidRequest));
            }
            Some(receive) => receive.part(header, remote.size()),
            None => remote,
        };
        if target.len > 0 {
            let (far, offset) = self.keys.resolve(target, needed).ok_or(Obstacle::Remote(Status::RemoteAccess))?;
            move_bytes(work, local, far, offset, fault.and_then(|fault| fault.strikes(op))).map_err(Obstacle::Local)?;
        }
        if receive.is_some() {
            let bytes = (header + remote.size()) as u32;
            ring.consume(Delivery { too_long: false, bytes, immediate: op.has_immediate().then_some(immediate) });
            self.mailbox.ring_bell(flags.has(Flags::SOLICITED));
        }
        Ok(())
    }
}

fn move_bytes(
    work: &Work,
    local: &mut KeyView,
    far: &Buffer,
    mut far_offset: usize,
    damage: Option<Damage>,
) -> Result<(), Status> {
    let Fields { op, operands: (operand, swap), .. } = work.fields;
    let mut flip = u8::from(damage == Some(Damage::Corrupt));
    for piece in work.pieces().filter(|_| damage != Some(Damage::Drop)) {
        let (near, near_offset) = local.resolve(piece, Access::LOCAL).ok_or(Status::LocalProtection)?;
        match op {
            Op::FetchAdd | Op::CmpSwap if !far_offset.is_multiple_of(8) => return Err(Status::RemoteInvalidRequest),
            Op::FetchAdd => near.write(near_offset, &far.word(far_offset).fetch_add(operand, AcqRel).to_ne_bytes()),
            Op::CmpSwap => {
                let (Ok(old) | Err(old)) = far.word(far_offset).compare_exchange(operand, swap, AcqRel, Acquire);
                near.write(near_offset, &old.to_ne_bytes());
            }
            Op::Read => near.copy_from(near_offset, far, far_offset, piece.size()),
            _ => {
                // A reader that polls the last byte must find all the others in place.
                let last = piece.size() - 1;
                far.copy_from(far_offset, near, near_offset, last);
                fence(Release);
                far.copy_from(far_offset + last, near, near_offset + last, 1);
            }
        }
        if flip != 0 {
            let (written, offset) = if op == Op::Read { (near, near_offset) } else { (far, far_offset) };
            written.byte(offset).fetch_xor(std::mem::take(&mut flip), Relaxed);
        }
        far_offset += piece.size();
    }
    Ok(())
}
