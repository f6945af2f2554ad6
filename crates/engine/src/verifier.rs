//! Filling messages with known bytes, and checking them on arrival.

use device::memory::Buffer;
use model::error::Result;
use serde::{Deserialize, Serialize};

const BLOCK: usize = 1024;
/// For a GPU, where each copy costs microseconds whatever its size.
const COPIED_BLOCK: usize = 1 << 20;

/// The result of checking data.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Verification {
    pub checked: u64,
    /// The first thing that was wrong.
    pub fault: Option<String>,
}

impl FromIterator<Self> for Verification {
    fn from_iter<I: IntoIterator<Item = Self>>(parts: I) -> Self {
        let merge = |all: Self, part: Self| Self {
            checked: all.checked.saturating_add(part.checked),
            fault: all.fault.or(part.fault),
        };
        parts.into_iter().fold(Self::default(), merge)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Verifier {
    /// Each message has bytes of its own. That needs a receiver that knows which one comes next.
    pub ordered: bool,
    pub result: Verification,
}

impl Verifier {
    pub fn new(ordered: bool) -> Self {
        Self { ordered, result: Verification::default() }
    }

    /// Calls `take` with each block of a message, its offset, and as much room to read into. No word of a message
    /// is 0, as untouched memory is.
    fn generate(
        &self,
        buffer: &Buffer,
        len: usize,
        (qp, number): (usize, u64),
        mut take: impl FnMut(usize, &[u8], &mut [u8]) -> Result<()>,
    ) -> Result<()> {
        let seed = if self.ordered { (qp as u64) << 48 ^ number } else { 0 };
        let mut random = fastrand::Rng::with_seed(seed);
        let mut in_blocks = |room: &mut [u8]| {
            let (block, found) = room.split_at_mut(room.len() / 2);
            (0..len).step_by(block.len()).try_for_each(|start| {
                let used = block.len().min(len - start);
                for word in block[..used.next_multiple_of(8)].chunks_exact_mut(8) {
                    word.copy_from_slice(&(random.u64(..) | 2).to_le_bytes());
                }
                take(start, &block[..used], &mut found[..used])
            })
        };
        if buffer.host_view().is_some() || len <= BLOCK {
            in_blocks(&mut [0; 2 * BLOCK])
        } else {
            in_blocks(&mut vec![0; 2 * len.next_multiple_of(BLOCK).min(COPIED_BLOCK)])
        }
    }

    pub fn fill(&self, buffer: &Buffer, offset: usize, len: usize, qp: usize, number: u64) -> Result<()> {
        self.generate(buffer, len, (qp, number), |start, block, _| buffer.write(offset + start, block))
    }

    pub fn check(&mut self, buffer: &Buffer, offset: usize, len: usize, qp: usize, number: u64) {
        let mut wrong = None;
        let read = self.generate(buffer, len, (qp, number), |start, block, found| {
            buffer.read(offset + start, found)?;
            if wrong.is_none() && found != block {
                wrong =
                    (0..block.len()).find(|at| found[*at] != block[*at]).map(|at| (start + at, found[at], block[at]));
            }
            Ok(())
        });
        self.result.checked += 1;
        self.note_copy(read);
        if let Some((at, found, sent)) = wrong {
            self.fail(|| format!("byte {at} of a message on queue pair {qp} is {found:#04x}, not {sent:#04x}"));
        }
    }

    /// As [`Self::check`], without keeping the result.
    pub fn matches(&self, buffer: &Buffer, offset: usize, len: usize, qp: usize, number: u64) -> bool {
        let mut is_same = true;
        let compare = |start, block: &[u8], found: &mut [u8]| {
            buffer.read(offset + start, found).map(|()| is_same &= found == block)
        };
        self.generate(buffer, len, (qp, number), compare).is_ok() && is_same
    }

    /// Whether the bytes are as a lost write leaves them: right up to the start of a packet, and untouched after it.
    pub fn is_cut_off(&self, buffer: &Buffer, offset: usize, len: usize, qp: usize, number: u64) -> bool {
        const SMALLEST_PACKET: usize = 256;
        let (mut is_cut, mut is_damaged) = (false, false);
        let compare = |start, block: &[u8], found: &mut [u8]| {
            buffer.read(offset + start, found)?;
            for (found, sent) in found.chunks(SMALLEST_PACKET).zip(block.chunks(SMALLEST_PACKET)) {
                is_cut |= found != sent;
                is_damaged |= is_cut && found.iter().any(|byte| *byte != 0);
            }
            Ok(())
        };
        self.generate(buffer, len, (qp, number), compare).is_ok() && is_cut && !is_damaged
    }

    pub fn check_word(&mut self, what: &str, qp: usize, buffer: &Buffer, offset: usize, expected: u64) {
        let read = buffer.read_word(offset).map(|found| self.compare(what, qp, found, expected));
        self.note_copy(read);
    }

    pub fn compare(&mut self, what: &str, qp: usize, found: u64, expected: u64) {
        if found != expected {
            self.fail(|| format!("{what} on queue pair {qp} is {found}, not {expected}"));
        }
    }

    /// Data that could not be copied in or out has not been verified.
    #[inline]
    pub fn note_copy(&mut self, copied: Result<()>) {
        if let Err(error) = copied {
            self.fail(|| error.to_string());
        }
    }

    /// Keeps the first fault only.
    #[cold]
    pub fn fail(&mut self, fault: impl FnOnce() -> String) {
        self.result.fault.get_or_insert_with(fault);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use device::memory::{MemoryKind, Sharing};
    use model::hardware::Pages;

    #[test]
    fn only_the_right_bytes_pass() {
        for kind in [MemoryKind::Host(Pages::Normal), MemoryKind::DmaBufStandIn] {
            for len in [1, 7, 1024, 1025, 5000] {
                let fault = |number, damage: &dyn Fn(&Buffer)| {
                    let buffer = kind.allocate(8192, Sharing::Private).unwrap();
                    let mut verifier = Verifier::new(true);
                    verifier.fill(&buffer, 3, len, 1, 7).unwrap();
                    damage(&buffer);
                    verifier.check(&buffer, 3, len, 1, number);
                    verifier.result.fault
                };
                assert_eq!(fault(7, &|_| ()), None);
                assert!(fault(8, &|_| ()).is_some(), "another message of {len} bytes");
                assert!(fault(7, &|buffer| buffer.clear(3, len).unwrap()).is_some(), "untouched memory");
                let flip_last = |buffer: &Buffer| {
                    let mut last = [0];
                    buffer.read(2 + len, &mut last).and_then(|()| buffer.write(2 + len, &[last[0] ^ 1])).unwrap();
                };
                assert!(fault(7, &flip_last).unwrap().starts_with(&format!("byte {} ", len - 1)));
            }
        }
    }
}
