//! The ends of a hop of `dispatch` or `combine`.
//!
//! The receiver has room for every token of two rounds, so nothing is cleared to send: a sender cannot be further ahead,
//! since its own round ends only with the receiver's counts. A count is a word that the receiver polls.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use device::memory::HostView;
use device::{DataPath, RemoteBuffer, SendWr, Sge};
use model::error::{Result, failed};
use model::hardware::{CACHE_LINE, Opcode};

use super::{Advance, Awaited, HopEnd, HopSpec};
use crate::{Meter, SendHooks, Sender, SenderSpec, Verifier};

const COUNT_BYTES: usize = 8;
const LIST: u32 = 16;

/// Where one round's tokens and counts lie. Those of the odd rounds follow those of the even ones.
#[derive(Clone, Copy)]
pub struct TokenLayout {
    size: usize,
    tokens: usize,
    counts: usize,
}

impl TokenLayout {
    pub fn new(size: u64, counts: &[u32]) -> Self {
        Self { size: size as usize, tokens: counts.iter().map(|count| *count as usize).sum(), counts: counts.len() }
    }

    fn token_offset(&self, round: u64, token: usize) -> usize {
        (round as usize % 2 * self.tokens + token) * self.size.next_multiple_of(CACHE_LINE)
    }

    fn count_offset(&self, round: u64, place: usize) -> usize {
        (round as usize % 2 * self.counts + place) * COUNT_BYTES
    }

    /// A sender needs only one round's.
    pub fn slot_bytes(&self, sends: bool) -> usize {
        self.token_offset(u64::from(!sends), self.tokens.max(1))
    }

    pub fn count_bytes(&self) -> usize {
        self.count_offset(1, self.counts.max(1))
    }
}

fn count_word(round: u64, tokens: u32) -> u64 {
    (round + 1) << 32 | u64::from(tokens)
}

/// What sets a token's bytes apart from all others.
fn identity(spec: &HopSpec, round: u64, token: usize) -> u64 {
    let HopEnd { hop, rail, .. } = spec.end;
    u64::from(hop.from << 16 | hop.to << 8 | rail) << 40 ^ round << 28 ^ token as u64
}

#[derive(Clone, Copy)]
enum Write {
    Token(u32),
    Count(u32),
}

struct Writes {
    layout: TokenLayout,
    /// For each queue pair, a round's tokens and then their counts.
    of_qps: Box<[Vec<Write>]>,
    round: u64,
    /// The tokens, and the counts.
    own: [Sge; 2],
    far: [RemoteBuffer; 2],
}

impl SendHooks for Writes {
    #[inline(always)]
    fn prepare(&mut self, qp: usize, number: u64, wr: &mut impl SendWr) {
        let Self { layout, of_qps, round, own, far } = self;
        let (which, from, to, len) = match of_qps[qp][(number - *round * of_qps[qp].len() as u64) as usize] {
            Write::Token(token) => {
                (0, layout.token_offset(0, token as usize), layout.token_offset(*round, token as usize), layout.size)
            }
            Write::Count(place) => {
                (1, layout.count_offset(0, place as usize), layout.count_offset(*round, place as usize), COUNT_BYTES)
            }
        };
        wr.set_local(own[which].part(from, len), None);
        wr.set_remote(far[which].part(to, len));
    }
}

pub(super) struct TokenSender<P: DataPath> {
    sender: Sender<P>,
    writes: Writes,
    counts: Vec<u32>,
    count_words: HostView,
    /// For each queue pair, the writes of this round that wait until the tokens have landed.
    held_back: Box<[u64]>,
    begun: u64,
    ended: u64,
}

impl<P: DataPath> TokenSender<P> {
    pub fn new(path: &P, spec: &HopSpec, far_slots: RemoteBuffer, far_counts: RemoteBuffer) -> Result<Self> {
        let counts = spec.shape.token_counts(spec.end.hop, spec.end.rail);
        let layout = TokenLayout::new(spec.shape.size, &counts);
        if far_slots.size() < layout.slot_bytes(false) {
            return Err(failed!("the receiver offers less memory than was agreed"));
        }
        // An expert's tokens and its count share a queue pair, and so arrive in order.
        let (mut of_qps, mut first) = (vec![Vec::new(); spec.qps], 0);
        for (place, count) in counts.iter().enumerate() {
            of_qps[place % spec.qps].extend((first..first + count).map(Write::Token));
            first += count;
        }
        (0..counts.len()).for_each(|place| of_qps[place % spec.qps].push(Write::Count(place as u32)));
        let sender = SenderSpec {
            op: Some(Opcode::Write),
            qps: spec.qps,
            depth: spec.send_depth,
            signal_every: if spec.is_efa { 1 } else { (spec.send_depth / 4).max(1) },
            post_list: if spec.is_efa { 1 } else { LIST.min(spec.send_depth) },
            poll_batch: super::POLL_BATCH,
            time_every: None,
            unordered_span: spec.is_efa.then_some(spec.send_depth),
        };
        let (own, far) = ([spec.slots.local(), spec.fifos.local()], [far_slots, far_counts]);
        Ok(Self {
            sender: Sender::new(path, sender, |_, _| ()),
            writes: Writes { layout, of_qps: of_qps.into(), round: 0, own, far },
            counts,
            count_words: spec.fifos.buffer().require_host_view()?,
            held_back: vec![0; spec.qps].into(),
            begun: 0,
            ended: 0,
        })
    }

    /// It may send the tokens of the first `open_rounds`.
    pub fn advance(&mut self, path: &mut P, spec: &HopSpec, meter: &mut Meter, open_rounds: u64) -> Result<Advance> {
        let mut advance = Advance::default();
        if self.ended < self.begun {
            advance.has_progressed = self.sender.poll_and_refill(path, &mut self.writes, meter)? > 0;
            if self.sender.is_drained() {
                for (qp, count) in self.held_back.iter_mut().enumerate() {
                    self.sender.extend_and_fill(path, &mut self.writes, qp, std::mem::take(count))?;
                }
            }
            advance.was_in_flight = !self.sender.is_drained();
            if !advance.was_in_flight {
                self.ended += 1;
                advance.completed_bytes = (self.writes.layout.tokens * self.writes.layout.size) as u64;
            }
        } else if self.begun < open_rounds {
            self.begin_round(path, spec)?;
            advance.has_progressed = true;
        }
        advance.has_ended_round = self.ended == open_rounds;
        advance.awaited = if self.ended < self.begun { Awaited::Completions } else { Awaited::Upstream };
        Ok(advance)
    }

    fn begin_round(&mut self, path: &mut P, spec: &HopSpec) -> Result<()> {
        let (round, layout) = (self.begun, self.writes.layout);
        (self.writes.round, self.begun) = (round, round + 1);
        for (place, tokens) in self.counts.iter().enumerate() {
            self.count_words.word(layout.count_offset(0, place)).store(count_word(round, *tokens).to_le(), Relaxed);
        }
        if spec.verifies {
            for token in 0..layout.tokens {
                let number = identity(spec, round, token);
                Verifier::new(true).fill(spec.slots.buffer(), layout.token_offset(0, token), layout.size, 0, number)?;
            }
        }
        for qp in 0..spec.qps {
            // On EFA a count could overtake its tokens.
            self.held_back[qp] = if spec.is_efa { (layout.counts + spec.qps - 1 - qp) / spec.qps } else { 0 } as u64;
            let count = self.writes.of_qps[qp].len() as u64 - self.held_back[qp];
            self.sender.extend_and_fill(path, &mut self.writes, qp, count)?;
        }
        Ok(())
    }
}

pub(super) struct TokenReceiver {
    layout: TokenLayout,
    counts: Vec<u32>,
    count_words: HostView,
    /// The round, the count that it waits for, and that count's first token.
    round: u64,
    place: usize,
    token: usize,
    pub verifier: Verifier,
}

impl TokenReceiver {
    pub fn new(spec: &HopSpec) -> Result<Self> {
        let counts = spec.shape.token_counts(spec.end.hop, spec.end.rail);
        let (layout, count_words) =
            (TokenLayout::new(spec.shape.size, &counts), spec.fifos.buffer().require_host_view()?);
        Ok(Self { layout, counts, count_words, round: 0, place: 0, token: 0, verifier: Verifier::new(true) })
    }

    /// It may take the tokens of the first `open_rounds`.
    pub fn advance(&mut self, spec: &HopSpec, open_rounds: u64) -> Advance {
        let mut has_progressed = false;
        while self.round < open_rounds {
            let Self { layout, round, place, token, .. } = *self;
            let tokens = self.counts[place];
            if u64::from_le(self.count_words.word(layout.count_offset(round, place)).load(Acquire))
                != count_word(round, tokens)
            {
                break;
            }
            if spec.verifies {
                for token in token..token + tokens as usize {
                    let number = identity(spec, round, token);
                    self.verifier.check(spec.slots.buffer(), layout.token_offset(round, token), layout.size, 0, number);
                }
            }
            (self.place, self.token, has_progressed) = (place + 1, token + tokens as usize, true);
            if self.place == self.counts.len() {
                (self.round, self.place, self.token) = (round + 1, 0, 0);
            }
        }
        Advance { has_progressed, has_ended_round: self.round == open_rounds, ..Advance::default() }
    }
}
