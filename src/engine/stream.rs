//! One-way traffic: a sender that keeps its queues full, and the receiver that takes it all.

use std::time::Duration;

use super::{Meter, PeerTotal, Receiver, SendHooks, Sender};
use crate::device::Queues;
use crate::error::{Result, failed};
use crate::units::Length;

/// How long a message may take, on a transport that loses them, before it counts as lost.
pub const LOSS_TIMEOUT: Duration = Duration::from_millis(250);

/// Sets `sender` and `meter` out on a run of `length`, whose count is for each lane.
pub(super) fn begin<Q: Queues>(sender: &mut Sender<Q>, meter: &mut Meter, length: Length) {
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
pub fn flood<Q: Queues>(
    queues: &mut Q,
    sender: &mut Sender<Q>,
    traffic: &mut impl SendHooks,
    meter: &mut Meter,
    length: Length,
    also: impl FnMut(&mut Q) -> Result<usize>,
) -> Result<()> {
    begin(sender, meter, length);
    drain(queues, sender, traffic, meter, also)?;
    meter.stop();
    Ok(())
}

/// Posts and completes all that `sender` has set out to.
#[inline(always)]
pub fn drain<Q: Queues>(
    queues: &mut Q,
    sender: &mut Sender<Q>,
    traffic: &mut impl SendHooks,
    meter: &mut Meter,
    mut also: impl FnMut(&mut Q) -> Result<usize>,
) -> Result<()> {
    sender.fill(queues, traffic)?;
    while !sender.is_drained() {
        let completed = sender.reap(queues, traffic, meter)?;
        meter.count(completed);
        if also(queues)? > 0 {
            meter.observe(meter.clock.now())?;
        } else if completed == 0 {
            meter.idle(queues)?;
        }
        if meter.take_expiry() {
            sender.stop();
        }
    }
    Ok(())
}

/// Receives until the peer has finished and its messages, `already` excepted, are in or lost.
pub fn sink<Q: Queues>(
    queues: &mut Q,
    receiver: &mut Receiver<Q>,
    meter: &mut Meter,
    finish: &PeerTotal,
    already: u64,
) -> Result<()> {
    meter.expect_silence(true);
    let sent = loop {
        if let Some(sent) = finish.sent() {
            break sent;
        }
        if receiver.absorb(queues)? == 0 {
            meter.idle(queues)?;
        } else {
            meter.observe(meter.clock.now())?;
        }
    };
    let loses = receiver.arrivals.is_some();
    meter.expect_silence(loses);
    let time_limit = meter.clock.ticks(LOSS_TIMEOUT);
    let mut heard_at = meter.clock.now();
    while receiver.received() - already < sent {
        if receiver.absorb(queues)? > 0 {
            heard_at = meter.clock.now();
        } else if meter.idle(queues)? && loses && meter.clock.now() > heard_at + time_limit {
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
