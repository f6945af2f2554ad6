//! The part of a group of queue pairs that its peers touch: states, receive queues and the
//! completion event.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};
use std::time::Duration;

use model::error::Result;
use model::hardware::{CACHE_LINE, Pages};
use rustix::thread::futex;

use super::keys::ShmRange;
use crate::QpSpec;
use crate::memory::HostMemory;

#[derive(Clone, Copy, PartialEq)]
pub enum QpState {
    Init,
    Ready,
    Failed,
}

/// What a message left in the receive that it consumed.
#[derive(Clone, Copy, Default)]
pub struct RecvResult {
    pub too_long: bool,
    pub bytes: u32,
    pub immediate: Option<u32>,
}

const EVENT: usize = 0;
const DISARMED: u32 = 0;
const ARMED_FOR_ALL: u32 = 1;
const ARMED_FOR_SOLICITED: u32 = 2;
const RAISED: u32 = 3;

/// The layout is in cache lines: a header, one line for each queue pair, and then each receive queue as two
/// lines of cursors and one line for each receive.
pub struct SharedQps {
    memory: HostMemory,
    qps: usize,
    recv_queues: usize,
    /// A power of two.
    recv_queue_len: usize,
}

impl SharedQps {
    pub fn create(spec: &QpSpec) -> Result<Self> {
        let qps = spec.count;
        let recv_queues = if spec.srq { 1 } else { spec.count };
        let recv_queue_len = (spec.recv_depth as usize).next_power_of_two();
        let memory = HostMemory::shared((1 + qps + recv_queues * (2 + recv_queue_len)) * CACHE_LINE, Pages::Normal)?;
        [qps, recv_queues, recv_queue_len]
            .into_iter()
            .zip(1..)
            .for_each(|(value, word)| memory.word(word * 8).store(value as u64, Release));
        Ok(Self { memory, qps, recv_queues, recv_queue_len })
    }

    pub fn open(pid: u32, fd: i32) -> std::io::Result<Self> {
        let memory = HostMemory::open_shared(pid, fd)?;
        let malformed = || std::io::Error::other("its queues are malformed");
        if memory.size() < CACHE_LINE {
            return Err(malformed());
        }
        let [qps, recv_queues, recv_queue_len] =
            [1, 2, 3].map(|word| memory.word(word * 8).load(Acquire).min(1 << 24) as usize);
        let fits = (1 + qps + recv_queues * (2 + recv_queue_len)) * CACHE_LINE <= memory.size();
        (fits && recv_queues > 0 && recv_queue_len.is_power_of_two())
            .then_some(Self { memory, qps, recv_queues, recv_queue_len })
            .ok_or_else(malformed)
    }

    pub fn descriptor(&self) -> i32 {
        self.memory.descriptor().unwrap_or(-1)
    }

    pub fn qps(&self) -> usize {
        self.qps
    }

    pub fn recv_queues(&self) -> usize {
        self.recv_queues
    }

    fn word(&self, line: usize, word: usize) -> &AtomicU64 {
        self.memory.word(line * CACHE_LINE + word * 8)
    }

    pub fn state(&self, qp: usize) -> QpState {
        *[QpState::Init, QpState::Ready].get(self.word(1 + qp, 0).load(Acquire) as usize).unwrap_or(&QpState::Failed)
    }

    pub fn set_state(&self, qp: usize, state: QpState) {
        self.word(1 + qp, 0).store(state as u64, Release);
    }

    pub fn access(&self, qp: usize) -> &AtomicU64 {
        self.word(1 + qp, 1)
    }

    pub fn recv_queue(&self, qp: usize) -> RecvQueue<'_> {
        RecvQueue { shared: self, line: 1 + self.qps + qp.min(self.recv_queues - 1) * (2 + self.recv_queue_len) }
    }

    pub fn arm(&self, solicited_only: bool) {
        self.memory.half_word(EVENT).store(if solicited_only { ARMED_FOR_SOLICITED } else { ARMED_FOR_ALL }, SeqCst);
        fence(SeqCst);
    }

    pub fn raise_event(&self, solicited: bool) {
        let event = self.memory.half_word(EVENT);
        fence(SeqCst);
        let armed = event.load(Relaxed);
        if armed == ARMED_FOR_ALL || (armed == ARMED_FOR_SOLICITED && solicited) {
            event.store(RAISED, SeqCst);
            let _ = futex::wake(event, futex::Flags::empty(), 1);
        }
    }

    pub fn sleep(&self, timeout: Duration) -> bool {
        let event = self.memory.half_word(EVENT);
        let armed = event.load(SeqCst);
        if armed != RAISED {
            let _ = futex::wait(event, futex::Flags::empty(), armed, futex::Timespec::try_from(timeout).ok().as_ref());
        }
        event.compare_exchange(RAISED, DISARMED, SeqCst, SeqCst).is_ok()
    }
}

/// A receive queue. Its owner posts and polls, and between those a peer consumes.
pub struct RecvQueue<'a> {
    shared: &'a SharedQps,
    line: usize,
}

impl RecvQueue<'_> {
    fn posted(&self) -> &AtomicU64 {
        self.shared.word(self.line, 0)
    }

    fn polled(&self) -> &AtomicU64 {
        self.shared.word(self.line, 1)
    }

    fn consumed(&self) -> &AtomicU64 {
        self.shared.word(self.line + 1, 0)
    }

    fn entry(&self, position: u64, word: usize) -> &AtomicU64 {
        self.shared.word(self.line + 2 + (position as usize & (self.shared.recv_queue_len - 1)), word)
    }

    /// Whether there was room.
    pub fn post(&self, depth: u32, id: u64, range: ShmRange) -> bool {
        let position = self.posted().load(Relaxed);
        if position.wrapping_sub(self.polled().load(Relaxed)) >= depth.into() {
            return false;
        }
        for (word, value) in [id, range.address, range.len, range.key.into()].into_iter().enumerate() {
            self.entry(position, word).store(value, Relaxed);
        }
        self.posted().store(position.wrapping_add(1), Release);
        true
    }

    /// The buffer that the next message lands in.
    pub fn waiting(&self) -> Option<ShmRange> {
        let position = self.consumed().load(Relaxed);
        (position != self.posted().load(Acquire)).then(|| {
            let [address, len, key] = [1, 2, 3].map(|word| self.entry(position, word).load(Relaxed));
            ShmRange { address, len, key: key as u32 }
        })
    }

    pub fn consume(&self, result: RecvResult) {
        let position = self.consumed().load(Relaxed);
        self.entry(position, 4).store(u64::from(result.too_long) << 32 | u64::from(result.bytes), Relaxed);
        self.entry(position, 5).store(result.immediate.map_or(u64::MAX, u64::from), Relaxed);
        self.consumed().store(position.wrapping_add(1), Release);
    }

    /// The next consumed receive; or, when `flush` is set, an unconsumed one without a delivery.
    pub fn poll(&self, flush: bool) -> Option<(u64, Option<RecvResult>)> {
        let position = self.polled().load(Relaxed);
        let consumed = position < self.consumed().load(Acquire);
        if !(consumed || flush) || position >= self.posted().load(Relaxed) {
            return None;
        }
        self.polled().store(position + 1, Relaxed);
        let [id, outcome, immediate] = [0, 4, 5].map(|word| self.entry(position, word).load(Relaxed));
        let result =
            RecvResult { too_long: outcome >> 32 != 0, bytes: outcome as u32, immediate: immediate.try_into().ok() };
        Some((id, consumed.then_some(result)))
    }

    pub fn clear(&self) {
        [self.posted(), self.polled(), self.consumed()].iter().for_each(|cursor| cursor.store(0, Release));
    }
}
