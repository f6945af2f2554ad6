//! Bytes that can be checked on arrival, and the record of checking them.

use serde::{Deserialize, Serialize};

use crate::host::memory::Buffer;

const BLOCK: usize = 1024;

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
    pub verification: Verification,
}

impl Verifier {
    pub fn new(ordered: bool) -> Self {
        Self { ordered, verification: Verification::default() }
    }

    /// The blocks of a message, each with its offset. No word starts with the 0 of untouched memory.
    fn generate(&self, len: usize, qp: usize, number: u64, mut take: impl FnMut(usize, &[u8]) -> bool) {
        let seed = if self.ordered { (qp as u64) << 48 ^ number } else { 0 };
        let mut random = fastrand::Rng::with_seed(seed);
        let mut block = [0; BLOCK];
        for start in (0..len).step_by(BLOCK) {
            let used = BLOCK.min(len - start);
            for word in block[..used.next_multiple_of(8)].chunks_exact_mut(8) {
                word.copy_from_slice(&(random.u64(..) | 2).to_le_bytes());
            }
            if !take(start, &block[..used]) {
                return;
            }
        }
    }

    pub fn fill(&self, buffer: &Buffer, offset: usize, len: usize, qp: usize, number: u64) {
        self.generate(len, qp, number, |start, block| {
            buffer.write(offset + start, block);
            true
        });
    }

    pub fn check(&mut self, buffer: &Buffer, offset: usize, len: usize, qp: usize, number: u64) {
        let mut found = [0; BLOCK];
        let mut wrong = None;
        self.generate(len, qp, number, |start, block| {
            let found = &mut found[..block.len()];
            buffer.read(offset + start, found);
            if found != block {
                wrong =
                    (0..block.len()).find(|at| found[*at] != block[*at]).map(|at| (start + at, found[at], block[at]));
            }
            wrong.is_none()
        });
        self.verification.checked += 1;
        if let Some((at, found, sent)) = wrong {
            self.object(|| format!("byte {at} of a message on queue pair {qp} is {found:#04x}, not {sent:#04x}"));
        }
    }

    pub fn compare(&mut self, what: &str, qp: usize, found: u64, expected: u64) {
        if found != expected {
            self.object(|| format!("{what} on queue pair {qp} is {found}, not {expected}"));
        }
    }

    #[cold]
    pub fn object(&mut self, fault: impl FnOnce() -> String) {
        self.verification.fault.get_or_insert_with(fault);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::memory::Pages;

    fn fault(len: usize, number: u64, damage: impl Fn(&Buffer)) -> Option<String> {
        let buffer = Buffer::private(8192, Pages::Normal).unwrap();
        let mut verifier = Verifier::new(true);
        verifier.fill(&buffer, 3, len, 1, 7);
        damage(&buffer);
        verifier.check(&buffer, 3, len, 1, number);
        verifier.verification.fault
    }

    #[test]
    fn only_the_right_bytes_pass() {
        for len in [1, 7, 1024, 1025, 5000] {
            assert_eq!(fault(len, 7, |_| ()), None);
            assert!(fault(len, 8, |_| ()).is_some(), "another message of {len} bytes");
            assert!(fault(len, 7, |buffer| buffer.clear(3, len)).is_some(), "untouched memory");
            let flip_last =
                |buffer: &Buffer| _ = buffer.byte(2 + len).fetch_xor(1, std::sync::atomic::Ordering::Relaxed);
            assert!(fault(len, 7, flip_last).unwrap().starts_with(&format!("byte {} ", len - 1)));
        }
    }
}
