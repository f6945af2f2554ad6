//! A WQE that is worked out once, and then copied into a ring.

use std::sync::atomic::{AtomicU64, Ordering};

use super::barrier;
use super::copies::Writers;
use super::sq::{Ring, Sq};
use super::wqe::{self, BLOCK_SEGMENTS, INLINE_HEADER_BYTES, Mlx5SendWr, Outline, SEGMENT_BYTES, Segment};
use crate::SlotCycle;

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Block([Segment; BLOCK_SEGMENTS]);

/// A loop over a chain needs no setting up, which matters where most have one link or none.
struct Link {
    block: Block,
    next: Option<Box<Link>>,
}

/// One that moves from slot to slot.
#[derive(Clone, Copy, Default)]
pub struct Address {
    /// From the start of the WQE.
    pub byte: usize,
    pub of_first_slot: u64,
}

impl Address {
    #[inline(always)]
    pub fn at(&self, offset: u64) -> u64 {
        self.of_first_slot.wrapping_add(offset).to_be()
    }
}

/// Unsignaled, without an index, and for the first slot.
pub struct Image {
    first: Block,
    rest: Option<Box<Link>>,
    pub blocks: u64,
    /// Never 0. It tells a queue that the WQEs in its ring are of this image.
    pub serial: u64,
    /// None where there is one slot.
    pub addresses: Box<[Address]>,
    /// The same, where they differ from one lap of the ring to the next. One alone is given twice.
    pub unsettled: Option<[Address; 2]>,
    /// Each WQE can lie where one lay a lap before, and has two such addresses at most.
    pub can_stay: bool,
    /// Where it has the last of its inline bytes, and where that comes from.
    pub last_byte: Option<(usize, usize)>,
    pub writers: &'static Writers,
}

impl Image {
    /// `None` unless the request fits the queue, and may go through these slots.
    pub fn new(sq: &Sq, wr: &Mlx5SendWr, slots: &SlotCycle) -> Option<Self> {
        static NEXT_SERIAL: AtomicU64 = AtomicU64::new(1);
        let Outline { data_index, inline_bytes, inline_source, blocks, .. } = wr.outline;
        let lacks_destination = data_index as usize == BLOCK_SEGMENTS && sq.address_vector.is_none();
        let is_admitted = slots.admits(wr.local_address, wr.first_slot.local.len, wr.first_slot.is_inline);
        if sq.check_size_of(wr).is_err() || lacks_destination || !is_admitted {
            return None;
        }
        // An empty datagram is written with the segment that follows it.
        let mut whole = vec![Block::default(); (blocks as usize + 1).next_power_of_two()];
        // SAFETY: this ring holds the WQE, and a power of two of blocks.
        unsafe { sq.write_wqe(Ring::over(whole.as_mut_ptr().cast(), whole.len()), 0, wr, 0) };
        let addresses = if *slots == SlotCycle::FIXED { Vec::new() } else { addresses_in(&whole, &wr.outline) };
        let (ring_blocks, blocks) = (sq.ring.blocks(), u64::from(blocks));
        let is_settled = addresses.is_empty() || slots.repeats_after(ring_blocks / blocks);
        let unsettled = (!is_settled).then(|| [addresses[0], addresses[addresses.len() - 1]]);
        let inline_start = data_index as usize * SEGMENT_BYTES + INLINE_HEADER_BYTES;
        let last = (inline_bytes as usize).checked_sub(1);
        Some(Self {
            first: whole[0],
            rest: whole[1..blocks as usize]
                .iter()
                .rfold(None, |next, block| Some(Box::new(Link { block: *block, next }))),
            blocks,
            serial: NEXT_SERIAL.fetch_add(1, Ordering::Relaxed),
            can_stay: ring_blocks.is_multiple_of(blocks) && (is_settled || addresses.len() <= 2),
            addresses: addresses.into(),
            unsettled,
            last_byte: last.map(|last| (inline_start + last, inline_source as usize + last)),
            writers: Writers::choose(!is_settled),
        })
    }

    #[inline(always)]
    pub fn control(&self) -> &Segment {
        &self.first.0[0]
    }

    /// The first eight bytes of its WQE at this position, which are also that one's doorbell.
    #[inline(always)]
    pub fn head_at(&self, position: u64) -> u64 {
        self.control()[0] | wqe::index_field(position)
    }

    /// Returns the position after it.
    #[inline(always)]
    pub fn copy_to(&self, ring: Ring, position: u64, is_signaled: bool) -> u64 {
        let wqe = ring.block(position);
        // SAFETY: each block lies within the ring, which is aligned to one.
        unsafe {
            wqe.cast::<Block>().copy_from_nonoverlapping(&self.first, 1);
            wqe.byte_add(wqe::INDEX_OFFSET).cast::<u16>().write_unaligned((position as u16).to_be());
            if is_signaled {
                barrier::for_the_compiler();
                (*wqe)[1] |= wqe::SIGNALED;
            }
            let (mut end, mut rest) = (position + 1, self.rest.as_deref());
            while let Some(Link { block, next }) = rest {
                ring.block(end).cast::<Block>().copy_from_nonoverlapping(block, 1);
                (end, rest) = (end + 1, next.as_deref());
            }
            end
        }
    }

    /// Moves its copy at this position on to the slot at `offset`.
    #[inline(always)]
    pub fn move_copy(&self, ring: Ring, position: u64, offset: u64) {
        for address in &self.addresses {
            // SAFETY: a ring's bytes go on at its start, and an address does not span two blocks.
            unsafe { ring.byte(position, address.byte).cast::<u64>().write(address.at(offset)) };
            barrier::for_the_compiler();
        }
    }
}

fn addresses_in(wqe: &[Block], outline: &Outline) -> Vec<Address> {
    let address = |segment: usize, word: usize| Address {
        byte: segment * SEGMENT_BYTES + word * size_of::<u64>(),
        of_first_slot: u64::from_be(wqe[segment / BLOCK_SEGMENTS].0[segment % BLOCK_SEGMENTS][word]),
    };
    let mut addresses = Vec::new();
    if matches!(outline.data_index, 2 | 3) {
        addresses.push(address(1, 0));
    }
    if outline.inline_bytes == 0 {
        addresses.extend((outline.data_index..outline.segments).map(|segment| address(segment as usize, 1)));
    }
    addresses
}
