//! Ping-pong: one end times each round trip, and the other answers each message with the same verb.

mod alone;

use device::host::clock::{Clock, Ticks};
use device::{DataPath, SendWr};
use model::error::Result;

use crate::per_message::PerMessage;
use crate::stream::{LOSS_TIMEOUT, Turn};
use crate::{ArrivalPoller, Meter, PeerTotal, SendBuffers, SendHooks, SendWindow, Sender};

/// Either end's state, which lasts from the warm-up into the measured run.
pub struct PingPong {
    depth: u64,
    reliable: bool,
    /// For each queue pair, the messages that have arrived or were given up on.
    settled: Box<[u64]>,
    /// Where messages may be lost, the marker that the answer in flight will bear.
    awaited: Box<[u8]>,
    stamps: PostTimes,
    /// The next call of [`Self::ping`] or [`Self::echo`] is the first of its run.
    pub(super) is_starting: bool,
    polls_sends_next: bool,
    pub lost: u64,
}

/// Reads the clock once a message is ready to go.
struct TimestampHooks<'a>(&'a mut SendBuffers, &'a mut PostTimes);

struct PostTimes {
    clock: Clock,
    times: PerMessage,
}

impl SendHooks for TimestampHooks<'_> {
    #[inline(always)]
    fn prepare(&mut self, qp: usize, number: u64, wr: &mut impl SendWr) {
        self.0.prepare(qp, number, wr);
        let stamp = self.1.times.of(qp, number);
        *stamp = self.1.clock.now();
    }
}

/// Each answer goes by itself.
struct AnswerHooks<'a>(&'a mut SendBuffers);

impl SendHooks for AnswerHooks<'_> {
    #[inline(always)]
    fn prepare(&mut self, qp: usize, number: u64, wr: &mut impl SendWr) {
        self.0.prepare(qp, number, wr);
    }
}

/// What either end of a ping-pong posts and polls with.
pub struct PingPongParts<'a, P: DataPath, I> {
    pub path: &'a mut P,
    pub sender: &'a mut Sender<P>,
    pub send_buffers: &'a mut SendBuffers,
    pub poller: &'a mut I,
}

impl PingPong {
    /// Where messages may be lost, `depth` is 1.
    pub fn new(qps: usize, depth: u32, reliable: bool) -> Self {
        let stamps = PostTimes { clock: Clock::get(), times: PerMessage::new(qps, depth) };
        Self {
            depth: depth.into(),
            reliable,
            settled: vec![0; qps].into(),
            awaited: vec![0; qps].into(),
            stamps,
            is_starting: false,
            polls_sends_next: false,
            lost: 0,
        }
    }

    pub fn settled(&self) -> u64 {
        self.settled.iter().sum()
    }

    #[inline(never)]
    pub fn ping<P: DataPath, I: ArrivalPoller<P>>(
        &mut self,
        mut parts: PingPongParts<P, I>,
        meter: &mut Meter,
    ) -> Result<Turn> {
        // After a pause, each queue pair has its message out already.
        if std::mem::take(&mut self.is_starting) {
            (0..self.settled.len()).try_for_each(|qp| self.post_next(&mut parts, qp))?;
        }
        let mut poll_sends_anyway = self.polls_sends_next;
        let is_alone = self.is_alone(&parts, meter) && meter.is_plain();
        while !parts.sender.is_drained() || self.settled() < parts.sender.posted() {
            if is_alone && !poll_sends_anyway {
                poll_sends_anyway = self.ping_alone(&mut parts, meter)?;
                meter.forget_empty_polls();
            }
            let found = parts.poller.poll(parts.path)?;
            if found > 0 {
                let now = meter.completion_time();
                meter.observe(now)?;
                poll_sends_anyway = false;
                for index in 0..found {
                    self.take_answer(&mut parts, meter, index, now)?;
                }
            } else if poll_sends_if_due(
                parts.path,
                parts.sender,
                &mut TimestampHooks(parts.send_buffers, &mut self.stamps),
                meter,
                poll_sends_anyway,
            )? == 0
            {
                let has_waited = poll_sends_anyway;
                poll_sends_anyway = meter.idle(parts.path)?;
                if has_waited && !self.reliable {
                    self.give_up_overdue(&mut parts, meter.clock)?;
                }
            }
            if meter.has_news() {
                if meter.take_expiry() {
                    parts.sender.stop();
                }
                if meter.take_pause() && self.settled() < parts.sender.posted() {
                    self.polls_sends_next = poll_sends_anyway;
                    return Ok(Turn::Paused);
                }
            }
        }
        meter.stop();
        Ok(Turn::Finished)
    }

    #[inline(always)]
    fn take_answer<P: DataPath, I: ArrivalPoller<P>>(
        &mut self,
        parts: &mut PingPongParts<P, I>,
        meter: &mut Meter,
        index: usize,
        now: Ticks,
    ) -> Result<()> {
        let qp = parts.poller.qp(index);
        let in_flight = self.settled[qp] < parts.sender.window(qp).posted();
        let is_awaited = in_flight && (self.reliable || parts.poller.marker(index) == self.awaited[qp]);
        parts.poller.release(parts.path, index)?;
        if !is_awaited {
            return Ok(());
        }
        let posted = *self.stamps.times.of(qp, self.settled[qp]);
        let end = meter.sample_end(posted, now, || parts.poller.timestamp(index))?;
        meter.record(posted, end);
        meter.count(1);
        self.settled[qp] += 1;
        self.post_next(parts, qp)
    }

    #[inline(always)]
    fn post_next<P: DataPath, I>(&mut self, parts: &mut PingPongParts<P, I>, qp: usize) -> Result<()> {
        if !self.reliable {
            self.awaited[qp] = parts.send_buffers.next_marker(qp);
        }
        parts.sender.allow(
            parts.path,
            &mut TimestampHooks(parts.send_buffers, &mut self.stamps),
            qp,
            self.settled[qp] + self.depth,
        )
    }

    fn give_up_overdue<P: DataPath, I>(&mut self, parts: &mut PingPongParts<P, I>, clock: Clock) -> Result<()> {
        let overdue = clock.now().saturating_sub(clock.ticks(LOSS_TIMEOUT));
        for qp in 0..self.settled.len() {
            let number = self.settled[qp];
            if number < parts.sender.window(qp).posted() && *self.stamps.times.of(qp, number) < overdue {
                self.settled[qp] = number + 1;
                self.lost += 1;
                self.post_next(parts, qp)?;
            }
        }
        Ok(())
    }

    #[inline(never)]
    pub fn echo<P: DataPath, I: ArrivalPoller<P>>(
        &mut self,
        mut parts: PingPongParts<P, I>,
        meter: &mut Meter,
        peer_total: &PeerTotal,
    ) -> Result<Turn> {
        if std::mem::take(&mut self.is_starting) {
            parts.sender.extend(u64::MAX);
        }
        meter.expect_silence(true);
        let mut poll_sends_anyway = self.polls_sends_next;
        let is_alone = self.is_alone(&parts, meter);
        loop {
            if is_alone && !poll_sends_anyway {
                poll_sends_anyway = self.echo_alone(&mut parts, meter)?;
            }
            let PingPongParts { path, sender, send_buffers, poller } = &mut parts;
            let (path, sender) = (&mut **path, &mut **sender);
            let found = poller.poll(path)?;
            for index in 0..found {
                let qp = poller.qp(index);
                if !self.reliable {
                    send_buffers.set_next_marker(qp, poller.marker(index));
                }
                self.settled[qp] += 1;
                sender.allow(path, &mut AnswerHooks(send_buffers), qp, self.settled[qp])?;
                poller.release(path, index)?;
                poll_sends_anyway = false;
            }
            if found == 0
                && poll_sends_if_due(path, sender, &mut AnswerHooks(send_buffers), meter, poll_sends_anyway)? == 0
            {
                if peer_total.get().is_some() {
                    return Ok(Turn::Finished);
                }
                poll_sends_anyway = meter.idle(path)?;
                if meter.has_news() && meter.take_pause() {
                    self.polls_sends_next = poll_sends_anyway;
                    return Ok(Turn::Paused);
                }
            }
        }
    }
}

/// Polling the send CQ delays noticing an arrival. So it is done only for many completions at once,
/// and now and then to find errors.
#[inline(always)]
fn poll_sends_if_due<P: DataPath>(
    path: &mut P,
    sender: &mut Sender<P>,
    hooks: &mut impl SendHooks,
    meter: &mut Meter,
    anyway: bool,
) -> Result<u64> {
    let is_due = anyway || meter.sleeps() || sender.windows().any(SendWindow::needs_completion);
    if is_due { poll_sends(path, sender, hooks, meter) } else { Ok(0) }
}

#[inline(never)]
fn poll_sends<P: DataPath>(
    path: &mut P,
    sender: &mut Sender<P>,
    hooks: &mut impl SendHooks,
    meter: &mut Meter,
) -> Result<u64> {
    sender.poll_and_refill(path, hooks, meter)
}
