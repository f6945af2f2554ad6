//! Reading CQEs, and arming a completion queue. All of a CQE is big-endian.

use ibverbs_sys as sys;
use sys::ibv_wc_status as wc;

use super::barrier;
use super::library::dv;
use super::wqe::pair;

const CONSUMER_RECORD: usize = 0;
const ARM_RECORD: usize = 1;
/// The offset of the register that arms a queue.
const ARM_REGISTER: usize = 0x20;
const ARM_SOLICITED: u32 = 1 << 24;
/// Indices and QPNs have 24 bits.
const LOW_24: u32 = 0xff_ffff;

/// The high half of a CQE's last byte.
pub mod kind {
    pub const REQUEST: u8 = 0;
    pub const WRITE_IMM: u8 = 1;
    pub const SEND: u8 = 2;
    pub const SEND_IMM: u8 = 3;
    /// The card would use it for a queue that is resized, which these never are. It marks a CQE to skip.
    pub const DISCARDED: u8 = 5;
    pub const REQUEST_ERROR: u8 = 13;
    pub const RECEIVE_ERROR: u8 = 14;
    /// The card has not yet written this slot.
    pub const INVALID: u8 = 15;
}

/// The low half of that byte.
pub const OWNER_BIT: u8 = 1;
const PAYLOAD_IN_32_BYTES: u8 = 4;
const PAYLOAD_IN_64_BYTES: u8 = 8;
pub const PAYLOAD_BITS: u8 = PAYLOAD_IN_32_BYTES | PAYLOAD_IN_64_BYTES;

/// The last 64 bytes of a slot.
#[repr(C)]
pub struct Cqe {
    _unread: [u32; 9],
    pub immediate: u32,
    _application: u32,
    byte_count: u32,
    /// In an error CQE, the last two of these bytes are the vendor's code and the syndrome.
    timestamp: u64,
    opcode_and_qpn: u32,
    wqe_index: u16,
    _signature: u8,
    kind_and_owner: u8,
}

const _: () = assert!(size_of::<Cqe>() == 64);

/// What the CQEs of one lap, kind, verb and queue pair have in common.
pub type Likeness = (u8, u32);

impl Cqe {
    #[inline(always)]
    pub fn likeness(&self) -> Likeness {
        (self.kind_and_owner, self.opcode_and_qpn)
    }
    #[inline(always)]
    pub fn kind(&self) -> u8 {
        self.kind_and_owner >> 4
    }

    #[inline(always)]
    pub fn qpn(&self) -> u32 {
        u32::from_be(self.opcode_and_qpn) & LOW_24
    }

    /// The QPN is big-endian.
    #[inline(always)]
    pub fn has_qpn(&self, qpn: u32) -> bool {
        self.opcode_and_qpn & LOW_24.to_be() == qpn
    }

    #[inline(always)]
    pub fn wqe_index(&self) -> u16 {
        u16::from_be(self.wqe_index)
    }

    #[inline(always)]
    pub fn byte_len(&self) -> u32 {
        u32::from_be(self.byte_count)
    }

    #[inline(always)]
    pub fn timestamp(&self) -> u64 {
        u64::from_be(self.timestamp)
    }

    /// For one with this last byte, whose slot has a message: how far before it that starts, and its most bytes.
    #[inline(always)]
    pub fn payload_place(last_byte: u8, slot_bytes: usize) -> (usize, u32) {
        let before = slot_bytes - size_of::<Self>();
        if last_byte & PAYLOAD_IN_64_BYTES == 0 { (0, 32) } else { (before, before as u32) }
    }

    /// For an error CQE: the status, and the vendor's code.
    #[cold]
    pub fn error(&self) -> (wc::Type, u32) {
        let [.., vendor_code, syndrome] = self.timestamp.to_ne_bytes();
        let status = match syndrome {
            0x01 => wc::IBV_WC_LOC_LEN_ERR,
            0x02 => wc::IBV_WC_LOC_QP_OP_ERR,
            0x04 => wc::IBV_WC_LOC_PROT_ERR,
            0x05 => wc::IBV_WC_WR_FLUSH_ERR,
            0x10 => wc::IBV_WC_BAD_RESP_ERR,
            0x11 => wc::IBV_WC_LOC_ACCESS_ERR,
            0x12 => wc::IBV_WC_REM_INV_REQ_ERR,
            0x13 => wc::IBV_WC_REM_ACCESS_ERR,
            0x14 => wc::IBV_WC_REM_OP_ERR,
            0x15 => wc::IBV_WC_RETRY_EXC_ERR,
            0x16 => wc::IBV_WC_RNR_RETRY_EXC_ERR,
            0x22 => wc::IBV_WC_REM_ABORT_ERR,
            _ => wc::IBV_WC_GENERAL_ERR,
        };
        (status, vendor_code.into())
    }
}

pub struct Cq {
    pub raw: *mut sys::ibv_cq,
    /// In the first slot, and where one after the last would have it.
    first: *mut Cqe,
    end: *mut Cqe,
    pub slot_bytes: usize,
    /// A power of two.
    slots: u32,
    consumed: u32,
    /// From the consumer's index on.
    pub unread: NewCqes,
    records: *mut u32,
    arm_register: *mut u64,
    number: u32,
    /// The card heeds an arming only if it has the count of events so far.
    pub events: u32,
}

/// The CQEs from the consumer's index to the end of the ring, for as long as the card has written them.
#[derive(Clone, Copy)]
pub struct NewCqes {
    pub next: *mut Cqe,
    pub slot_bytes: usize,
    /// The card inverts the owner bit with each lap.
    pub owner: u8,
}

impl NewCqes {
    /// Whether the next CQE is of the same kind, verb and queue pair as one from this lap.
    ///
    /// # Safety
    /// As for [`Self::next`].
    #[inline(always)]
    pub unsafe fn is_next_like(&self, (last_byte, opcode_and_qpn): Likeness) -> bool {
        // SAFETY: the caller's promise. An equal last byte has the same owner bit.
        unsafe {
            if self.last_byte() != last_byte {
                return false;
            }
            barrier::after_reading_cqe();
            (*self.next).opcode_and_qpn == opcode_and_qpn
        }
    }

    /// As [`Self::is_next_like`], whatever the verb.
    ///
    /// # Safety
    /// As for [`Self::next`].
    #[inline(always)]
    pub unsafe fn is_next_of_same_qp(&self, (last_byte, opcode_and_qpn): Likeness) -> bool {
        // SAFETY: the caller's promise.
        unsafe {
            if self.last_byte() != last_byte {
                return false;
            }
            barrier::after_reading_cqe();
            ((*self.next).opcode_and_qpn ^ opcode_and_qpn) & LOW_24.to_be() == 0
        }
    }

    /// The next CQE, if it is of a request that succeeded.
    ///
    /// # Safety
    /// As for [`Self::next`].
    #[inline(always)]
    pub unsafe fn next_request<'a>(&mut self) -> Option<&'a Cqe> {
        // SAFETY: the caller's promise.
        unsafe {
            if self.last_byte() & (0xf0 | OWNER_BIT) != kind::REQUEST << 4 | self.owner {
                return None;
            }
            barrier::after_reading_cqe();
            Some(self.advance())
        }
    }

    /// The next CQE, if it is of a receive that succeeded.
    ///
    /// # Safety
    /// As for [`Self::next`].
    #[inline(always)]
    pub unsafe fn next_receive<'a>(&mut self) -> Option<&'a Cqe> {
        // SAFETY: the caller's promise.
        unsafe {
            // With the owner bit on top, one that differs is out of range too.
            let kind = (self.last_byte() ^ self.owner).rotate_right(1) >> 3;
            if !matches!(kind, kind::WRITE_IMM..=kind::SEND_IMM) {
                return None;
            }
            barrier::after_reading_cqe();
            Some(self.advance())
        }
    }

    /// # Safety
    /// No more have been taken than [`Cq::new_cqes`] allowed, and the queue is live.
    #[inline(always)]
    pub unsafe fn next<'a>(&mut self) -> Option<&'a Cqe> {
        // SAFETY: the caller's promise.
        unsafe {
            let last_byte = self.last_byte();
            if last_byte & OWNER_BIT != self.owner || last_byte >> 4 == kind::INVALID {
                return None;
            }
            barrier::after_reading_cqe();
            Some(self.advance())
        }
    }

    #[inline(always)]
    pub fn skip(&mut self, count: usize) {
        self.next = self.next.wrapping_byte_add(count * self.slot_bytes);
    }

    #[inline(always)]
    unsafe fn last_byte(&self) -> u8 {
        // SAFETY: the slot lies within the queue.
        unsafe { (&raw const (*self.next).kind_and_owner).read_volatile() }
    }

    /// # Safety
    /// As for [`Self::next`], and the card has written the next CQE.
    #[inline(always)]
    pub unsafe fn advance<'a>(&mut self) -> &'a Cqe {
        let cqe = self.next;
        self.next = cqe.wrapping_byte_add(self.slot_bytes);
        // SAFETY: the card leaves a slot alone from writing its owner bit until it is given back.
        unsafe { &*cqe }
    }
}

impl Cq {
    /// `None` for a layout other than those that this reads.
    ///
    /// # Safety
    /// The layout is the provider's, of that queue, which outlives the result and has no other reader.
    pub unsafe fn new(raw: *mut sys::ibv_cq, layout: &dv::mlx5dv_cq) -> Option<Self> {
        let slot_bytes = layout.cqe_size as usize;
        let is_known = [64, 128].contains(&slot_bytes) && layout.cqe_cnt.is_power_of_two() && !layout.cq_uar.is_null();
        layout.buf.expose_provenance();
        if !is_known {
            return None;
        }
        let first: *mut Cqe = layout.buf.wrapping_byte_add(slot_bytes - size_of::<Cqe>()).cast();
        Some(Self {
            raw,
            first,
            end: first.wrapping_byte_add(slot_bytes * layout.cqe_cnt as usize),
            unread: NewCqes { next: first, slot_bytes, owner: 0 },
            slot_bytes,
            slots: layout.cqe_cnt,
            consumed: 0,
            records: layout.dbrec,
            arm_register: layout.cq_uar.wrapping_byte_add(ARM_REGISTER).cast(),
            number: layout.cqn,
            events: 0,
        })
    }

    /// Also returns how many may be taken, which is at least one.
    #[inline(always)]
    pub fn new_cqes(&self) -> (NewCqes, usize) {
        let NewCqes { next, slot_bytes, owner } = self.unread;
        (NewCqes { next, slot_bytes, owner }, 1 + (!self.consumed & (self.slots - 1)) as usize)
    }

    #[inline(always)]
    fn cqes_from(&self, index: u32) -> NewCqes {
        let slot = (index & (self.slots - 1)) as usize;
        let next = self.first.wrapping_byte_add(slot * self.slot_bytes);
        let owner = u8::from(index & self.slots != 0);
        NewCqes { next, slot_bytes: self.slot_bytes, owner }
    }

    /// Gives slots back to the card.
    ///
    /// # Safety
    /// That many were taken from the last [`Self::new_cqes`], which has become `rest`.
    #[inline(always)]
    pub unsafe fn consume(&mut self, count: usize, rest: NewCqes) {
        let consumed = self.consumed.wrapping_add(count as u32);
        self.consumed = consumed;
        self.unread.next = rest.next;
        if self.ends_before(&rest) {
            self.unread.next = self.first;
            self.unread.owner ^= OWNER_BIT;
        }
        barrier::after_reading_cqe();
        // SAFETY: the records stay mapped with the queue.
        unsafe { self.records.add(CONSUMER_RECORD).write_volatile((consumed & LOW_24).to_be()) };
    }

    /// Whether the lap has no slot left for these.
    #[inline(always)]
    pub fn ends_before(&self, cqes: &NewCqes) -> bool {
        cqes.next == self.end
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        // SAFETY: one may always be taken, and this takes it from a copy.
        unsafe { { self.unread }.next().is_none() }
    }

    /// Marks the unread CQEs of a queue pair that has been reset, and shows each to `on_each` first.
    pub fn discard(&mut self, qpn: u32, mut on_each: impl FnMut(&Cqe)) {
        for ahead in 0..self.slots {
            let mut cqes = self.cqes_from(self.consumed.wrapping_add(ahead));
            let slot = cqes.next;
            // SAFETY: one may always be taken. Its slot is this end's to write until it is given back.
            unsafe {
                let Some(cqe) = cqes.next() else { break };
                if cqe.qpn() == qpn && cqe.kind() != kind::DISCARDED {
                    on_each(cqe);
                    (*slot).kind_and_owner = kind::DISCARDED << 4 | cqes.owner;
                }
            }
        }
        // Those stores must land before the slots are given back.
        barrier::after_writing_wqes();
    }

    /// `ibv_req_notify_cq` would give the card the provider's index, which has not moved.
    pub fn arm(&mut self, solicited_only: bool) {
        let command = (self.events & 3) << 28 | if solicited_only { ARM_SOLICITED } else { 0 } | self.consumed & LOW_24;
        // SAFETY: the records and the register stay mapped with the queue. Other threads write the register
        // too, but each with one store.
        unsafe {
            self.records.add(ARM_RECORD).write_volatile(command.to_be());
            barrier::around_doorbell();
            self.arm_register.write_volatile(pair(command, self.number));
            barrier::around_doorbell();
        }
    }
}
