//! Moving a request from slot to slot without setting it again.

use super::Sge;

/// Moves each copy of a request on to the next slot, in local and remote memory alike.
/// Where inline data comes from shows only if the cycle outgrows the nearest cache. Until then it is the first slot.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SlotCycle {
    /// Of the next message, from the first slot.
    pub(super) offset: u64,
    pub(super) stride: u64,
    pub(super) lap_bytes: u64,
    first_address: u64,
}

impl SlotCycle {
    pub const FIXED: Self = Self { offset: 0, stride: 0, lap_bytes: 1, first_address: 0 };

    /// Through as many slots as `memory` holds.
    pub fn over(memory: Sge, stride: usize) -> Self {
        let stride = stride as u64;
        match memory.len.checked_div(stride) {
            Some(slots @ 2..) => Self { offset: 0, stride, lap_bytes: slots * stride, first_address: memory.address },
            _ => Self::FIXED,
        }
    }

    #[inline(always)]
    pub(super) fn of_indices(count: u64, number: u64) -> Self {
        Self { offset: number % count, stride: 1, lap_bytes: count, first_address: 0 }
    }

    /// Whether the cycle may move copies of a request for this local range. Their inline data never moves.
    pub(super) fn admits(&self, address: u64, len: u64, is_inline: bool) -> bool {
        self.starts_with(address, len) && (!is_inline || self.is_cached())
    }

    /// A request must stay within the memory, since a provider may copy to its address.
    #[inline(always)]
    fn starts_with(&self, address: u64, len: u64) -> bool {
        self.stride == 0 || address == self.first_address && len <= self.stride
    }

    #[inline(always)]
    fn is_cached(&self) -> bool {
        self.lap_bytes <= 4096
    }

    /// Makes this message's slot the next.
    pub fn skip_to(&mut self, number: u64) {
        self.offset = number % self.lap_bytes.checked_div(self.stride).unwrap_or(1) * self.stride;
    }

    /// The next message's offset.
    #[inline(always)]
    pub fn advance(&mut self) -> u64 {
        let offset = self.offset;
        self.offset = self.after(offset);
        offset
    }

    #[inline(always)]
    pub(super) fn after(&self, offset: u64) -> u64 {
        let next = offset + self.stride;
        if next < self.lap_bytes {
            return next;
        }
        // A branch that is not taken has fewer instructions than a conditional move, and this keeps it one.
        std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::Release);
        0
    }

    /// Whether it is back where it started after this many messages.
    pub fn repeats_after(&self, messages: u64) -> bool {
        (messages * self.stride).is_multiple_of(self.lap_bytes)
    }
}

/// What a request names as it was last set, from which [`crate::SendWr::move_to_next_slot`] counts.
#[derive(Clone, Copy, Default)]
pub(super) struct FirstSlot {
    pub local: Sge,
    pub is_inline: bool,
    /// How many bytes from there on may be read as inline data.
    pub inline_room: u64,
    pub remote_address: u64,
}

impl FirstSlot {
    /// The local offset and the remote address of the cycle's next slot, if the cycle admits this request.
    #[inline(always)]
    pub fn next_of(&self, slots: &mut SlotCycle) -> Option<(u64, u64)> {
        let stays = self.is_inline && slots.is_cached();
        let lacks_room = self.is_inline && !stays && slots.lap_bytes > self.inline_room;
        if lacks_room || !slots.starts_with(self.local.address, self.local.len) {
            return None;
        }
        let offset = slots.advance();
        Some((if stays { 0 } else { offset }, self.remote_address.wrapping_add(offset)))
    }
}
