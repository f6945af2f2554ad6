//! The usual ping-pong: one queue pair, one slot, and one message in flight. These loops look nothing up for a message,
//! and hand over to the general ones for all that is rare: errors, losses, pauses and the end.

use device::DataPath;
use model::error::Result;

use super::{AnswerHooks, PingPong, PingPongParts, TimestampHooks, poll_sends};
use crate::{ArrivalPoller, LoneArrivals, Meter};

/// Of the meter's, before the general loop gets a turn.
const PAUSES: u32 = 16;

/// The loops return whether they have waited for so long that the send CQ is to be polled.
impl PingPong {
    pub(super) fn is_alone<P: DataPath, I: ArrivalPoller<P>>(
        &self,
        parts: &PingPongParts<P, I>,
        meter: &Meter,
    ) -> bool {
        let has_one_in_flight = self.depth == 1 && self.settled.len() == 1;
        has_one_in_flight && parts.send_buffers.only_marks() && parts.poller.can_go_alone() && !meter.sleeps()
    }

    #[inline(never)]
    pub(super) fn ping_alone<P: DataPath, I: ArrivalPoller<P>>(
        &mut self,
        PingPongParts { path, sender, send_buffers, poller }: &mut PingPongParts<P, I>,
        meter: &mut Meter,
    ) -> Result<bool> {
        let (path, reliable) = (&mut **path, self.reliable);
        while !meter.has_news() {
            let (settled, awaited, stamp) = (&mut self.settled[0], &mut self.awaited[0], self.stamps.times.of(0, 0));
            let Some(mut lone) = sender.lone() else { break };
            let (mut arrivals, mut marker) = (poller.lone(), send_buffers.lone_marker());
            if !lone.has_room() || *settled + 1 != lone.posted() {
                break;
            }
            while lone.has_room() {
                let Some((answered, empty_polls)) = await_message(path, &mut arrivals, meter)? else { return Ok(true) };
                if !reliable && answered != *awaited {
                    return arrivals.release_lone(path).map(|()| false);
                }
                meter.complete_one(*stamp, empty_polls)?;
                *settled += 1;
                arrivals.release_lone(path)?;
                *awaited = marker.mark();
                lone.post(path, || *stamp = meter.clock.now())?;
            }
            drop(arrivals);
            poll_sends(path, sender, &mut TimestampHooks(send_buffers, &mut self.stamps), meter)?;
        }
        Ok(false)
    }

    #[inline(never)]
    pub(super) fn echo_alone<P: DataPath, I: ArrivalPoller<P>>(
        &mut self,
        PingPongParts { path, sender, send_buffers, poller }: &mut PingPongParts<P, I>,
        meter: &mut Meter,
    ) -> Result<bool> {
        let (path, reliable) = (&mut **path, self.reliable);
        while !meter.has_news() {
            let settled = &mut self.settled[0];
            let Some(mut lone) = sender.lone() else { break };
            let (mut arrivals, mut marker) = (poller.lone(), send_buffers.lone_marker());
            if !lone.has_room() || *settled != lone.posted() {
                break;
            }
            while lone.has_room() {
                let Some((asked, _)) = await_message(path, &mut arrivals, meter)? else { return Ok(true) };
                if !reliable {
                    marker.cursor.lap = asked;
                }
                marker.mark();
                *settled += 1;
                lone.post(path, || ())?;
                arrivals.release_lone(path)?;
            }
            drop(arrivals);
            poll_sends(path, sender, &mut AnswerHooks(send_buffers), meter)?;
        }
        Ok(false)
    }
}

/// Returns its marker and the empty polls before it, or `None` after a long wait.
#[inline(always)]
fn await_message<P: DataPath>(
    path: &mut P,
    arrivals: &mut impl LoneArrivals<P>,
    meter: &mut Meter,
) -> Result<Option<(u8, u64)>> {
    let (mut pauses, mut empty_polls) = (0, 0);
    loop {
        if let Some(marker) = arrivals.poll_lone(path)? {
            return Ok(Some((marker, empty_polls)));
        }
        empty_polls += 1;
        if meter.idle(path)? {
            pauses += 1;
            if pauses == PAUSES || meter.has_news() {
                return Ok(None);
            }
        }
    }
}
