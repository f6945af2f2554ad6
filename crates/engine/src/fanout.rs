//! Posting where a failed request is part of the experiment. Each is signaled, and an error is
//! returned as a completion of its queue pair, and does not end the run.

use device::{DataPath, SendWr, WcError, WorkCompletion};
use model::error::{Result, failed};
use model::hardware::Opcode;

use super::{Meter, Operation, SendWindow};

/// A work request's id holds its queue pair's index, and the low half of its number.
const QP_SHIFT: u32 = 32;

pub struct FanoutSender<P: DataPath> {
    queues: Vec<(SendWindow, P::SendWr)>,
}

pub struct FanoutCompletion {
    pub qp: usize,
    /// The number of the request that completed, or why it failed.
    pub result: Result<u64, WcError>,
}

impl<P: DataPath> FanoutSender<P> {
    pub fn new(path: &P, op: Opcode, qps: usize, depth: u32) -> Self {
        let new_queue = |_| {
            let mut window = SendWindow::new(0, depth, 1, 1);
            window.extend(u64::MAX);
            (window, path.new_send_wr(op))
        };
        Self { queues: (0..qps).map(new_queue).collect() }
    }

    /// The request that [`Self::post`] posts.
    pub fn wr(&mut self, qp: usize) -> &mut P::SendWr {
        &mut self.queues[qp].1
    }

    #[inline]
    pub fn post(&mut self, path: &mut P, qp: usize) -> Result<()> {
        let (window, wr) = &mut self.queues[qp];
        assert!(window.has_room(), "a post beyond the depth");
        wr.set_id((qp as u64) << QP_SHIFT | u64::from(window.posted() as u32), window.post_one());
        path.post_send(qp, std::slice::from_mut(wr))
    }

    #[inline]
    pub fn poll(&mut self, path: &mut P) -> Result<Option<FanoutCompletion>> {
        let mut found = [P::Completion::default()];
        if path.poll_send_cq(&mut found)? == 0 {
            return Ok(None);
        }
        let qp = (found[0].id() >> QP_SHIFT) as usize;
        let freed = self.queues.get_mut(qp).and_then(|(window, _)| window.retire(found[0].id() as u32));
        let freed =
            freed.ok_or_else(|| failed!("the device completed a request that was not in flight; update its driver"))?;
        Ok(Some(FanoutCompletion { qp, result: found[0].error().map_or(Ok(freed.end - 1), Err) }))
    }

    /// Runs one request while no other is in flight, and returns its error if it failed.
    pub fn run_one(
        &mut self,
        path: &mut P,
        meter: &mut Meter,
        qp: usize,
        operation: Operation,
    ) -> Result<Option<WcError>> {
        operation.write_into(self.wr(qp));
        self.post(path, qp)?;
        loop {
            match self.poll(path)? {
                Some(completion) => return meter.note_progress().map(|()| completion.result.err()),
                None => _ = meter.idle(path)?,
            }
        }
    }
}
