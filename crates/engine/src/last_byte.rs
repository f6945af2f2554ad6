//! Noticing plain RDMA writes, which leave no completion at the target.

use std::sync::atomic::Ordering;
use std::time::Instant;

use device::memory::HostView;
use model::error::Result;

use super::payload::Cursor;
use super::stream::LOSS_TIMEOUT;
use super::{ArrivalPoller, SlotBuffer, Verifier};

/// Watches the last byte of each queue pair's next slot for the marker of a new message.
pub struct LastBytePoller {
    slots: SlotBuffer,
    view: HostView,
    reliable: bool,
    /// The device promises that the marker lands after the other bytes.
    pub is_in_order: bool,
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
        Ok(Self { slots, view, reliable, is_in_order: true, states, found: Vec::with_capacity(qps), verifier })
    }

    /// Before the first message: its markers count from 1.
    pub fn count_in_markers(&mut self) {
        self.states.iter_mut().for_each(|state| state.cursor = Cursor::COUNTING);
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
            let offset = layout.offset(qp, state.cursor.slot);
            let deadline = Instant::now() + LOSS_TIMEOUT;
            let may_wait = !self.is_in_order && verifier.result.fault.is_none();
            while may_wait
                && !verifier.matches(buffer, offset, layout.size - 1, qp, state.arrived)
                && Instant::now() < deadline
            {
                std::hint::spin_loop();
            }
            verifier.check(buffer, offset, layout.size - 1, qp, state.arrived);
        }
        state.arrived += 1;
        state.cursor.advance(layout);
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
