//! Requests whose failure is part of the experiment: each is signaled, and fails only its own lane.

use super::{Meter, Operation, SendWindow};
use crate::device::{Chain, Opcode, Queues, Request, SendFlags, WcError, WorkCompletion};
use crate::error::{Result, failed};

/// A request's id is its lane, and the low half of its number.
const QP_SHIFT: u32 = 32;

pub struct FanoutSender {
    qps: Vec<(SendWindow, Chain<Request>)>,
}

/// What one completion says.
pub struct FanoutCompletion {
    pub qp: usize,
    /// Which of the lane's requests it is, or why that failed.
    pub outcome: Result<u64, WcError>,
}

impl FanoutSender {
    pub fn new(op: Opcode, qps: usize, depth: u32) -> Self {
        let qp = |_| {
            let mut window = SendWindow::new(depth, 1, 1);
            window.extend(u64::MAX);
            (window, Chain::sends(op, 1, 1))
        };
        Self { qps: (0..qps).map(qp).collect() }
    }

    /// The lane's next request, to be filled in before [`Self::post`].
    pub fn request(&mut self, qp: usize) -> &mut Request {
        &mut self.qps[qp].1.all()[0]
    }

    #[inline]
    pub fn post(&mut self, queues: &mut impl Queues, qp: usize) -> Result<()> {
        let (window, chain) = &mut self.qps[qp];
        assert!(window.has_room(), "a post beyond the depth");
        chain.all()[0].tag((qp as u64) << QP_SHIFT | u64::from(window.posted() as u32), SendFlags::SIGNALED);
        window.post(false);
        queues.post_send(qp, chain.all())
    }

    #[inline]
    pub fn poll<Q: Queues>(&mut self, queues: &mut Q) -> Result<Option<FanoutCompletion>> {
        let mut found = [Q::WorkCompletion::default()];
        if queues.poll_send_cq(&mut found)? == 0 {
            return Ok(None);
        }
        let qp = (found[0].id() >> QP_SHIFT) as usize;
        let freed = self.qps.get_mut(qp).and_then(|(window, _)| window.retire(found[0].id() as u32));
        let freed =
            freed.ok_or_else(|| failed!("the device completed a request that was not in flight; update its driver"))?;
        Ok(Some(FanoutCompletion { qp, outcome: found[0].failure().map_or(Ok(freed.end - 1), Err) }))
    }

    /// Runs one request while no other is in flight, and returns its failure.
    pub fn attempt(
        &mut self,
        queues: &mut impl Queues,
        meter: &mut Meter,
        qp: usize,
        operation: Operation,
    ) -> Result<Option<WcError>> {
        operation.write_into(self.request(qp));
        self.post(queues, qp)?;
        loop {
            match self.poll(queues)? {
                Some(answer) => return meter.note_progress().map(|()| answer.outcome.err()),
                None => _ = meter.idle(queues)?,
            }
        }
    }
}
