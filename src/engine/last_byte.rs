//! Noticing plain RDMA writes, which leave no completion at the target.

use std::sync::atomic::Ordering;

use super::payload::Cursor;
use super::{ArrivalPoller, SlotBuffer, Verifier};
use crate::error::Result;
use crate::memory::HostView;

/// Watches the last byte of each queue pair's next slot for the marker of a new message.
pub struct LastBytePoller {
    slots: SlotBuffer,
    view: HostView,
    reliable: bool,
    states: Box<[QpState]>,
    /// The queue pairs on which the last poll found a message.
    found: Vec<usize>,
    pub verifier: Option<Verifier>,
}

#[derive(Clone, Default)]
struct QpState {
    cursor: Cursor,
    last_marker: u8,
    arrived: u64,
}

impl LastBytePoller {
    /// Where messages may be lost, a queue pair has one slot.
    pub fn new(slots: SlotBuffer, qps: usize, reliable: bool, verifier: Option<Verifier>) -> Result<Self> {
        let view = slots.buffer.require_host_view()?;
        let states = vec![QpState::default(); qps].into();
        Ok(Self { slots, view, reliable, states, found: Vec::with_capacity(qps), verifier })
    }
}

impl<P> ArrivalPoller<P> for LastBytePoller {
    #[inline(always)]
    fn poll(&mut self, _: &mut P) -> Result<usize> {
        let layout = &self.slots.layout;
        self.found.clear();
        for (qp, state) in self.states.iter_mut().enumerate() {
            let marker = self.view.byte(layout.offset(qp, state.cursor.slot) + layout.size - 1).load(Ordering::Acquire);
            let is_new = if self.reliable { marker == state.cursor.marker() } else { marker != state.last_marker };
            if is_new {
                state.last_marker = marker;
                self.found.push(qp);
            }
        }
        Ok(self.found.len())
    }

    #[inline(always)]
    fn qp(&self, index: usize) -> usize {
        self.found[index]
    }

    fn marker(&self, index: usize) -> u8 {
        self.states[self.found[index]].last_marker
    }

    #[inline(always)]
    fn release(&mut self, _: &mut P, index: usize) -> Result<()> {
        let qp = self.found[index];
        let SlotBuffer { buffer, layout, .. } = &self.slots;
        let state = &mut self.states[qp];
        if let Some(verifier) = &mut self.verifier {
            verifier.check(buffer, layout.offset(qp, state.cursor.slot), layout.size - 1, qp, state.arrived);
        }
        state.arrived += 1;
        state.cursor.advance(layout);
        Ok(())
    }
}
