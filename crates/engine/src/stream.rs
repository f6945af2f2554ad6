//! One-way traffic: a sender that keeps its queues full, and the receiver that takes it all.

use std::time::Duration;

use device::DataPath;
use device::host::clock::Ticks;
use model::error::{Result, failed};
use model::units::Length;

use super::{ArrivalPoller, Meter, PeerTotal, Receiver, SendBuffers, Sender};

/// How long a message may take, on a transport that loses them, before it counts as lost.
pub const LOSS_TIMEOUT: Duration = Duration::from_millis(250);

/// How a call of a loop ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Turn {
    /// Its meter asked for that, and it goes on when it is called again.
    Paused,
    Finished,
}

/// Starts a run of `length`. A count is for each queue pair.
pub(super) fn begin<P: DataPath>(sender: &mut Sender<P>, meter: &mut Meter, length: Length) {
    let (each, goal) = match length {
        Length::Count(count) => (count, Length::Count(count.saturating_mul(sender.qps() as u64))),
        Length::Time(_) => (u64::MAX, length),
    };
    sender.extend(each);
    meter.start(Some(goal));
}

/// Posts the messages of a run that has begun, and measures until the last has completed. `receiver` serves the other
/// direction.
#[inline(never)]
pub(super) fn send<P: DataPath>(
    path: &mut P,
    sender: &mut Sender<P>,
    hooks: &mut SendBuffers,
    meter: &mut Meter,
    mut receiver: Option<&mut Receiver<P>>,
) -> Result<Turn> {
    sender.fill(path, hooks)?;
    let goes_one_by_one = receiver.is_none() && sender.goes_one_by_one(hooks, meter);
    let goes_in_order = receiver.is_none() && !goes_one_by_one && sender.goes_in_order(hooks, meter);
    while !sender.is_drained() {
        if goes_in_order && !meter.has_news() {
            sender.run_in_order(path, hooks, meter)?;
        } else {
            if goes_one_by_one {
                sender.run_one_by_one(path, meter)?;
            }
            let completed = sender.poll_and_refill(path, hooks, meter)?;
            meter.count(completed);
            if let Some(receiver) = &mut receiver
                && let arrived @ 1.. = receiver.poll_and_release(path)?
            {
                meter.note_arrivals(arrived);
                meter.observe(meter.clock.now())?;
            } else if completed == 0 {
                meter.idle(path)?;
            }
        }
        if meter.has_news() {
            if meter.take_expiry() {
                sender.stop();
            }
            if meter.take_pause() && !sender.is_drained() {
                return Ok(Turn::Paused);
            }
        }
    }
    meter.stop();
    Ok(Turn::Finished)
}

/// A receiver's place in a run.
#[derive(Default)]
pub(super) struct Receiving {
    /// The messages that had arrived before this run.
    pub already: u64,
    /// Once the peer has finished, when the last message came.
    pub received_at: Option<Ticks>,
}

/// Receives until the peer has finished, and its messages have arrived or are lost.
#[inline(never)]
pub(super) fn receive<P: DataPath>(
    path: &mut P,
    receiver: &mut Receiver<P>,
    meter: &mut Meter,
    peer_total: &PeerTotal,
    place: &mut Receiving,
) -> Result<Turn> {
    meter.expect_silence(true);
    let sent = loop {
        if let Some(sent) = peer_total.get() {
            break sent;
        }
        if let arrived @ 1.. = receiver.poll_and_release(path)? {
            meter.note_arrivals(arrived);
            meter.observe(meter.clock.now())?;
        } else {
            meter.idle(path)?;
        }
        if meter.has_news() && meter.take_pause() {
            return Ok(Turn::Paused);
        }
    };
    let loses = receiver.arrivals.is_some();
    meter.expect_silence(loses);
    let loss_timeout = meter.clock.ticks(LOSS_TIMEOUT);
    let received_at = place.received_at.get_or_insert_with(|| meter.clock.now());
    while receiver.received() - place.already < sent {
        if receiver.poll_and_release(path)? > 0 {
            *received_at = meter.clock.now();
        } else if meter.idle(path)? && loses && meter.clock.now() > *received_at + loss_timeout {
            break;
        } else if meter.take_pause() {
            return Ok(Turn::Paused);
        }
    }
    match receiver.received() - place.already {
        received if received > sent && !loses => {
            Err(failed!("{received} messages arrived, but the peer sent only {sent}"))
        }
        _ => Ok(Turn::Finished),
    }
}

/// Waits for a peer that does not say when it starts. Returns how many messages it took, and a time before they came.
/// None can have come before `since`.
pub fn await_arrival<P: DataPath>(
    path: &mut P,
    poller: &mut impl ArrivalPoller<P>,
    meter: &mut Meter,
    since: Ticks,
) -> Result<(usize, Ticks)> {
    let mut empty_at = since;
    meter.start(None);
    loop {
        let polled_at = meter.clock.now();
        if let found @ 1.. = poller.poll(path)? {
            for index in 0..found {
                poller.release(path, index)?;
            }
            return Ok((found, empty_at));
        }
        empty_at = polled_at;
        meter.idle(path)?;
    }
}

/// Counts what a peer sends that does not say how much. It ends at `length`, or in a silence for which `has_ended`
/// holds, which is told how many have come in all. Returns the time of the last arrival.
pub fn count_arrivals<P: DataPath>(
    path: &mut P,
    receiver: &mut Receiver<P>,
    meter: &mut Meter,
    length: Length,
    mut has_ended: impl FnMut(u64) -> bool,
) -> Result<Ticks> {
    let silence = meter.clock.ticks(LOSS_TIMEOUT);
    let mut received_at = meter.start(Some(length));
    let mut asked_at = received_at;
    while meter.has_more(length) {
        if let found @ 1.. = receiver.poll_and_release(path)? {
            received_at = meter.clock.now();
            meter.observe(received_at)?;
            meter.count(found as u64);
        } else if meter.idle(path)? && meter.clock.now() > received_at.max(asked_at) + silence {
            asked_at = meter.clock.now();
            if has_ended(receiver.received()) {
                break;
            }
        }
    }
    meter.stop();
    Ok(received_at)
}
