//! Requests whose failure is part of the experiment: each is signaled, and fails only its own lane.

use super::{Errand, Meter, Window};
use crate::device::{Chain, Completion, Failure, Flags, Op, Queues, Request};
use crate::error::{Result, failed};

/// A request's id is its lane, and the low half of its number.
const LANE_SHIFT: u32 = 32;

pub struct Fanout {
    lanes: Vec<(Window, Chain<Request>)>,
}

/// What one completion says.
pub struct Answer {
    pub lane: usize,
    /// Which of the lane's requests it is, or why that failed.
    pub outcome: Result<u64, Failure>,
}

impl Fanout {
    pub fn new(op: Op, lanes: usize, depth: u32) -> Self {
        let lane = |_| {
            let mut window = Window::new(depth, 1, 1);
            window.extend(u64::MAX);
            (window, Chain::sends(op, 1, 1))
        };
        Self { lanes: (0..lanes).map(lane).collect() }
    }

    /// The lane's next request, to be filled in before [`Self::post`].
    pub fn request(&mut self, lane: usize) -> &mut Request {
        &mut self.lanes[lane].1.all()[0]
    }

    #[inline]
    pub fn post(&mut self, queues: &mut impl Queues, lane: usize) -> Result<()> {
        let (window, chain) = &mut self.lanes[lane];
        assert!(window.has_room(), "a post beyond the depth");
        chain.all()[0].tag((lane as u64) << LANE_SHIFT | u64::from(window.posted() as u32), Flags::SIGNALED);
        window.post(false);
        queues.post_send(lane, chain.all())
    }

    #[inline]
    pub fn poll<Q: Queues>(&mut self, queues: &mut Q) -> Result<Option<Answer>> {
        let mut found = [Q::Completion::default()];
        if queues.poll_sent(&mut found)? == 0 {
            return Ok(None);
        }
        let lane = (found[0].id() >> LANE_SHIFT) as usize;
        let freed = self.lanes.get_mut(lane).and_then(|(window, _)| window.retire(found[0].id() as u32));
        let freed =
            freed.ok_or_else(|| failed!("the device completed a request that was not in flight; update its driver"))?;
        Ok(Some(Answer { lane, outcome: found[0].failure().map_or(Ok(freed.end - 1), Err) }))
    }

    /// Runs one request while no other is in flight, and returns its failure.
    pub fn attempt(
        &mut self,
        queues: &mut impl Queues,
        meter: &mut Meter,
        lane: usize,
        errand: Errand,
    ) -> Result<Option<Failure>> {
        errand.write_into(self.request(lane));
        self.post(queues, lane)?;
        loop {
            match self.poll(queues)? {
                Some(answer) => return meter.note_life().map(|()| answer.outcome.err()),
                None => _ = meter.idle(queues)?,
            }
        }
    }
}
