//! Noticing plain RDMA writes, which leave no completion at the target.

use std::sync::atomic::{AtomicU8, Ordering};
use std::time::Instant;

use device::memory::HostView;
use model::error::Result;

use super::slots::Cursor;
use super::stream::LOSS_TIMEOUT;
use super::{ArrivalPoller, LoneArrivals, SlotBuffer, Verifier};

/// Watches the last byte of each queue pair's next slot for the marker of a new message.
pub struct LastBytePoller {
    slots: SlotBuffer,
    view: HostView,
    reliable: bool,
    /// The device promises that the marker lands after the other bytes.
    pub is_in_order: bool,
    states: Box<[QpState]>,
    /// The queue pair that was looked at last.
    qp: usize,
    pub verifier: Option<Verifier>,
}

#[derive(Clone, Default)]
struct QpState {
    cursor: Cursor,
    /// Of the next slot's last byte.
    offset: usize,
    last_marker: u8,
    arrived: u64,
}

impl LastBytePoller {
    /// Where messages may be lost, a queue pair has one slot.
    pub fn new(slots: SlotBuffer, qps: usize, reliable: bool, verifier: Option<Verifier>) -> Result<Self> {
        let view = slots.buffer.require_host_view()?;
        let layout = slots.layout;
        let state = |qp| QpState { offset: slots.offset(qp, 0) + layout.size - 1, ..QpState::default() };
        let states = (0..qps).map(state).collect();
        Ok(Self { slots, view, reliable, is_in_order: true, states, qp: 0, verifier })
    }

    /// Before the first message: its markers count from 1.
    pub fn count_in_markers(&mut self) {
        self.states.iter_mut().for_each(|state| state.cursor = Cursor::COUNTING);
    }

    #[inline(never)]
    fn verify(&mut self) {
        let (Some(verifier), qp) = (&mut self.verifier, self.qp) else { return };
        let SlotBuffer { buffer, layout, .. } = &self.slots;
        let state = &mut self.states[qp];
        let offset = self.slots.offset(qp, state.cursor.slot);
        let deadline = Instant::now() + LOSS_TIMEOUT;
        let may_wait = !self.is_in_order && verifier.result.fault.is_none();
        while may_wait
            && !verifier.matches(buffer, offset, layout.size - 1, qp, state.arrived)
            && Instant::now() < deadline
        {
            std::hint::spin_loop();
        }
        verifier.check(buffer, offset, layout.size - 1, qp, state.arrived);
        state.arrived += 1;
    }
}

impl QpState {
    #[inline(always)]
    fn is_new(&self, marker: u8, reliable: bool) -> bool {
        if reliable { marker == self.cursor.marker() } else { marker != self.last_marker }
    }
}

struct LoneByte<'a> {
    byte: &'a AtomicU8,
    state: &'a mut QpState,
    reliable: bool,
}

impl<P> LoneArrivals<P> for LoneByte<'_> {
    #[inline(always)]
    fn poll_lone(&mut self, _: &mut P) -> Result<Option<u8>> {
        let marker = self.byte.load(Ordering::Acquire);
        if !self.state.is_new(marker, self.reliable) {
            return Ok(None);
        }
        self.state.last_marker = marker;
        Ok(Some(marker))
    }

    #[inline(always)]
    fn release_lone(&mut self, _: &mut P) -> Result<()> {
        self.state.cursor.next_lap();
        Ok(())
    }
}

impl<P> ArrivalPoller<P> for LastBytePoller {
    #[inline(always)]
    fn lone(&mut self) -> impl LoneArrivals<P> {
        let state = &mut self.states[0];
        LoneByte { byte: self.view.byte(state.offset), state, reliable: self.reliable }
    }
    /// Finds one message at a time, from the queue pairs in turn.
    #[inline(always)]
    fn poll(&mut self, _: &mut P) -> Result<usize> {
        let last = self.qp;
        loop {
            self.qp = if self.qp + 1 < self.states.len() { self.qp + 1 } else { 0 };
            let state = &mut self.states[self.qp];
            let marker = self.view.byte(state.offset).load(Ordering::Acquire);
            if state.is_new(marker, self.reliable) {
                state.last_marker = marker;
                return Ok(1);
            } else if self.qp == last {
                return Ok(0);
            }
        }
    }

    #[inline(always)]
    fn qp(&self, _: usize) -> usize {
        self.qp
    }

    fn marker(&self, _: usize) -> u8 {
        self.states[self.qp].last_marker
    }

    #[inline(always)]
    fn release(&mut self, _: &mut P, _: usize) -> Result<()> {
        if self.verifier.is_some() {
            self.verify();
        }
        let (state, layout) = (&mut self.states[self.qp], &self.slots.layout);
        state.cursor.advance(layout);
        if layout.slots > 1 {
            state.offset = self.slots.offset(self.qp, state.cursor.slot) + layout.size - 1;
        }
        Ok(())
    }
}

#[test]
fn verification_waits_for_bytes_that_the_marker_overtook() {
    use device::memory::MemoryKind;
    use device::shm::ShmDevice;
    use device::{AccessFlags, Device, PortSelection};
    use model::hardware::Pages;
    let selection = PortSelection { device: Some(model::hardware::shm::NAME.into()), ..Default::default() };
    let device = ShmDevice::open(selection.candidates(None).unwrap().remove(0)).unwrap();
    for (is_in_order, bytes_come, passes) in [(false, true, true), (false, false, false), (true, false, false)] {
        let region = device.new_region(MemoryKind::Host(Pages::Normal), 128, AccessFlags::WRITE).unwrap();
        let slots = SlotBuffer::new(&region, super::SlotLayout::new(100, 1));
        let mut poller =
            LastBytePoller { is_in_order, ..LastBytePoller::new(slots, 1, true, Some(Verifier::new(true))).unwrap() };
        region.buffer().write(99, &[Cursor::default().marker()]).unwrap();
        assert_eq!(poller.poll(&mut ()), Ok(1));
        let started = Instant::now();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                std::thread::sleep(LOSS_TIMEOUT / 50);
                bytes_come.then(|| Verifier::new(true).fill(region.buffer(), 0, 99, 0, 0))
            });
            poller.release(&mut (), 0).unwrap();
        });
        assert_eq!(poller.verifier.unwrap().result.fault.is_none(), passes);
        assert!(passes || is_in_order || started.elapsed() >= LOSS_TIMEOUT);
    }
}
