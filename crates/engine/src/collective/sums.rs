//! `--verify` in a collective. Each host adds its own inputs to what has arrived, or copies it, and sends the result on.
//!
//! An input is a function of its GPU, its place and the round, and so is any sum of inputs. So no buffer need be kept,
//! and each slice is checked as it arrives, which names the hop that damaged it.

use std::sync::{MutexGuard, PoisonError};

use model::error::Result;
use model::plan::collective::{ELEMENT_BYTES, Lane, Shape, Slice, Terms};

use super::HopSpec;
use crate::Verification;

pub(super) struct Sums {
    /// One slice, on its way to or from a slot.
    bytes: Vec<u8>,
}

/// For each element of a slice, the sum of these terms' inputs. GPU g's is a + g times b.
fn elements(slice: &Slice, terms: Terms, round: u64) -> impl Iterator<Item = u32> {
    let first = slice.offset / ELEMENT_BYTES;
    (first..first + slice.bytes / ELEMENT_BYTES).map(move |place| {
        let mixed = ((place + 1) ^ (round << 44)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let mixed = (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let (a, b) = ((mixed >> 32) as u32, (mixed >> 16) as u32 | 1);
        a.wrapping_mul(terms.count as u32).wrapping_add(b.wrapping_mul(terms.sum as u32))
    })
}

/// What the host keeps for the slice that it will send as this one, if it passes slices on.
fn held(spec: &HopSpec, channel: usize, number: u64) -> Option<MutexGuard<'_, Vec<u32>>> {
    let relay = spec.rounds.relays(spec.end.rail).get(channel)?;
    Some(relay.held[(number % spec.slices_held) as usize].lock().unwrap_or_else(PoisonError::into_inner))
}

impl Sums {
    pub fn new(shape: &Shape) -> Self {
        Self { bytes: vec![0; shape.slot_bytes() as usize] }
    }

    /// Fills the slot of a slice that is about to be sent.
    #[inline(never)]
    pub fn make(&mut self, spec: &HopSpec, channel: usize, lane: &Lane, number: u64) -> Result<()> {
        let (round, place) = (number / lane.slices, number % lane.slices);
        let slice = spec.shape.slice(lane, place);
        let bytes = &mut self.bytes[..slice.bytes as usize];
        let (words, _) = bytes.as_chunks_mut::<4>();
        match held(spec, channel, number) {
            Some(arrived) if slice.is_forwarded => {
                let mut before = *lane;
                before.hop.from = ((u64::from(lane.hop.from) + spec.shape.hosts - 1) % spec.shape.hosts) as u32;
                let theirs = spec.shape.slice(&before, place - spec.lag).terms;
                let own = Terms { count: slice.terms.count - theirs.count, sum: slice.terms.sum - theirs.sum };
                for ((word, arrived), own) in words.iter_mut().zip(arrived.iter()).zip(elements(&slice, own, round)) {
                    *word = arrived.wrapping_add(own).to_le_bytes();
                }
            }
            _ => {
                for (word, own) in words.iter_mut().zip(elements(&slice, slice.terms, round)) {
                    *word = own.to_le_bytes();
                }
            }
        }
        spec.slots.buffer().write(spec.slot_offset(channel, number), bytes)
    }

    /// Checks a slice that has arrived, and keeps it for the hop that leaves.
    #[inline(never)]
    pub fn take(
        &mut self,
        spec: &HopSpec,
        channel: usize,
        lane: &Lane,
        number: u64,
        result: &mut Verification,
    ) -> Result<()> {
        let (round, place) = (number / lane.slices, number % lane.slices);
        let slice = spec.shape.slice(lane, place);
        let bytes = &mut self.bytes[..slice.bytes as usize];
        spec.slots.buffer().read(spec.slot_offset(channel, number), bytes)?;
        let (words, _) = bytes.as_chunks_mut::<4>();
        for (at, (word, right)) in words.iter_mut().zip(elements(&slice, slice.terms, round)).enumerate() {
            let found = u32::from_le_bytes(*word);
            if found != right {
                let describe =
                    || format!("element {at} of slice {place} of round {round} is {found:#x}, not {right:#x}");
                result.fault.get_or_insert_with(describe);
                // Or every later hop would seem to have damaged it too.
                *word = right.to_le_bytes();
            }
        }
        result.checked += 1;
        if let Some(mut kept) = held(spec, channel, number + spec.lag) {
            kept.iter_mut().zip(words).for_each(|(element, word)| *element = u32::from_le_bytes(*word));
        }
        Ok(())
    }
}
