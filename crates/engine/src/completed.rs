//! Which of a queue pair's messages have completed, where they do so in any order.

const WORD: usize = size_of::<u64>();

/// Messages take the slots of a ring in turn, and a slot counts its completions. So noting one takes no branch, nothing
/// is ever cleared, and the oldest message in flight is found a word at a time.
#[derive(Clone, Debug, Default)]
pub struct CompletedMessages {
    /// The length is a power of two.
    counts: Box<[u8]>,
}

impl CompletedMessages {
    /// `span` is the most messages from the oldest in flight to the newest.
    pub fn new(span: u32) -> Self {
        // The slots that share a word with the oldest must not be in their next lap yet.
        Self { counts: vec![0; (span as usize + WORD).next_power_of_two()].into() }
    }

    #[inline(always)]
    pub fn add<C>(&mut self, completions: &[C], number_of: impl Fn(&C) -> u32) {
        let counts = &mut self.counts[..];
        let Some(mask) = counts.len().checked_sub(1) else { return };
        let mut add = |completion| {
            let count = &mut counts[number_of(completion) as usize & mask];
            *count = count.wrapping_add(1);
        };
        // The loop's own steps would cost as much as its body.
        let (fours, rest) = completions.as_chunks::<4>();
        fours.iter().for_each(|four| four.iter().for_each(&mut add));
        rest.iter().for_each(add);
    }

    /// The first from `oldest` on that has not completed. `None` if one was found to have done so twice.
    #[inline(always)]
    pub fn first_missing(&self, oldest: u64) -> Option<u64> {
        let (words, _) = self.counts.as_chunks::<WORD>();
        let (mask, lap_shift) = (words.len().checked_sub(1)?, self.counts.len().trailing_zeros());
        let mut first = oldest - oldest % WORD as u64;
        loop {
            let (word, lap) = (words[(first as usize / WORD) & mask], (first >> lap_shift) as u8);
            let differences = u64::from_le_bytes(word) ^ u64::from_le_bytes([lap.wrapping_add(1); WORD]);
            if differences != 0 {
                let at = differences.trailing_zeros() as usize / 8;
                return Some(first + at as u64).filter(|missing| word[at] == lap && *missing >= oldest);
            }
            first += WORD as u64;
        }
    }

    /// As if all before `number` had completed.
    #[cfg(test)]
    pub fn skip_to(&mut self, number: u64) {
        let len = self.counts.len() as u64;
        self.counts.iter_mut().zip(0..).for_each(|(count, slot)| *count = ((number + len - 1 - slot) / len) as u8);
    }
}
