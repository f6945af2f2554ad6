//! One-way traffic: a sender that keeps its queues full, and the receiver that takes it all.

use std::time::Duration;

use device::DataPath;
use device::host::clock::Ticks;
use model::error::{Result, failed};
use model::units::Length;

use super::{ArrivalPoller, Meter, PeerTotal, Receiver, SendHooks, Sender};

/// How long a message may take, on a transport that loses them, before it counts as lost.
pub const LOSS_TIMEOUT: Duration = Duration::from_millis(250);

/// Starts a run of `length`. A count is for each queue pair.
pub(super) fn begin<P: DataPath>(sender: &mut Sender<P>, meter: &mut Meter, length: Length) {
    let (each, goal) = match length {
        Length::Count(count) => (count, Length::Count(count.saturating_mul(sender.qps() as u64))),
        Length::Time(_) => (u64::MAX, length),
    };
    sender.extend(each);
    meter.start(Some(goal));
}

/// Measures from the first post to the last completion. `also` serves the other direction, and says
/// how much it found to do.
#[inline(never)]
pub fn send<P: DataPath>(
    path: &mut P,
    sender: &mut Sender<P>,
    hooks: &mut impl SendHooks,
    meter: &mut Meter,
    length: Length,
    also: impl FnMut(&mut P) -> Result<usize>,
) -> Result<()> {
    begin(sender, meter, length);
    drain(path, sender, hooks, meter, also)?;
    meter.stop();
    Ok(())
}

/// Posts all the remaining messages, and waits for them to complete.
#[inline(always)]
pub fn drain<P: DataPath>(
    path: &mut P,
    sender: &mut Sender<P>,
    hooks: &mut impl SendHooks,
    meter: &mut Meter,
    mut also: impl FnMut(&mut P) -> Result<usize>,
) -> Result<()> {
    sender.fill(path, hooks)?;
    while !sender.is_drained() {
        let completed = sender.poll_and_refill(path, hooks, meter)?;
        meter.count(completed);
        if also(path)? > 0 {
            meter.observe(meter.clock.now())?;
        } else if completed == 0 {
            meter.idle(path)?;
        }
        if meter.take_expiry() {
            sender.stop();
        }
    }
    Ok(())
}

/// Receives until the peer has finished, and its messages have arrived or are lost. `already` is how
/// many had arrived before this run.
pub fn receive<P: DataPath>(
    path: &mut P,
    receiver: &mut Receiver<P>,
    meter: &mut Meter,
    peer_total: &PeerTotal,
    already: u64,
) -> Result<()> {
    meter.expect_silence(true);
    let sent = loop {
        if let Some(sent) = peer_total.get() {
            break sent;
        }
        if receiver.poll_and_release(path)? == 0 {
            meter.idle(path)?;
        } else {
            meter.observe(meter.clock.now())?;
        }
    };
    let loses = receiver.arrivals.is_some();
    meter.expect_silence(loses);
    let loss_timeout = meter.clock.ticks(LOSS_TIMEOUT);
    let mut received_at = meter.clock.now();
    while receiver.received() - already < sent {
        if receiver.poll_and_release(path)? > 0 {
            received_at = meter.clock.now();
        } else if meter.idle(path)? && loses && meter.clock.now() > received_at + loss_timeout {
            break;
        }
    }
    match receiver.received() - already {
        received if received > sent && !loses => {
            Err(failed!("{received} messages arrived, but the peer sent only {sent}"))
        }
        _ => Ok(()),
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
            return (0..found).try_for_each(|index| poller.release(path, index)).map(|()| (found, empty_at));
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
