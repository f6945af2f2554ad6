//! One thread's queue pairs for one flow, and the loop that its part calls for. Nothing above this is generic over
//! the data path, but for the workloads.

use std::time::Duration;

use device::host::clock::Ticks;
use device::{Connector, DataPath, MemoryRegion, QpSpec, RemoteBuffer};
use model::error::Result;
use model::hardware::Api;
use model::plan::Params;
use model::stats::Counts;
use model::units::Length;

use crate::collective::{HopLoop, HopSpec};
use crate::ping_pong::{PingPong, PingPongParts};
use crate::stream::{self, Receiving, Turn};
use crate::{
    ArrivalTimes, CreditWriter, LastBytePoller, Meter, MixDraw, OpenDevice, OpenLoop, PeerTotal, Receiver,
    ReceiverSpec, RequestLoop, SendBuffers, SendWindow, Sender, SenderPlace, SenderSpec, SlotBuffer, Snapshot,
    Verification, Verifier, with_data_path,
};

/// What an end sends in a run.
pub struct Traffic {
    /// Without it, there is one kind of message.
    mix: Option<MixDraw>,
    /// Without it, messages go as fast as the queues or the answers allow.
    open_loop: Option<Box<OpenLoop>>,
}

impl Traffic {
    pub fn of(params: &Params, length: Length, place: SenderPlace) -> Self {
        let mix = MixDraw::new(&params.load.mix, !place.random(params).u64(..));
        Self { mix, open_loop: OpenLoop::new(params, length, place).map(Box::new) }
    }
}

/// How an end that posts is set up.
pub struct Sending {
    pub spec: SenderSpec,
    pub buffers: SendBuffers,
    pub ping_pong: Option<PingPong>,
    pub requests: Option<RequestLoop>,
    /// It posts only in answer to the peer.
    pub only_answers: bool,
}

/// How a receiver tells its sender of new receives, on iWARP.
pub struct Granting {
    pub values: MemoryRegion,
    pub remote: RemoteBuffer,
    pub receives_per_grant: u32,
    pub timeout: Duration,
}

/// The state lasts from the warm-up into the measured run.
pub trait Loops: Send {
    fn connector(&mut self) -> &mut dyn Connector;
    /// Makes the queue pair that credits go through, if that has not been made yet.
    fn credit_connector(&mut self, device: &OpenDevice, spec: &QpSpec) -> Result<&mut dyn Connector>;
    /// Receives that an earlier size has posted stay.
    fn start_receiving(&mut self, spec: ReceiverSpec, slots: SlotBuffer, verifier: Option<Verifier>) -> Result<()>;
    fn start_granting(&mut self, granting: Granting) -> Result<()>;
    fn watch_last_bytes(&mut self, poller: LastBytePoller);
    /// Nothing may be in flight.
    fn start_sending(&mut self, sending: Sending) -> Result<()>;
    /// In place of those, at either end of a collective's hop. Both ends then run as senders do.
    fn start_hop(&mut self, spec: HopSpec, far_memory: [RemoteBuffer; 2]) -> Result<()>;

    /// Readies the receiving half for a run. With `times_arrivals`, it keeps when they came.
    fn begin_receiving(&mut self, times_arrivals: bool);
    /// Starts the meter, and a run of this end's own messages.
    fn begin_sending(&mut self, meter: &mut Meter, length: Length, traffic: Traffic) -> Result<()>;
    fn send(&mut self, meter: &mut Meter) -> Result<Turn>;
    /// Takes or answers the peer's messages, until it has finished.
    fn respond(&mut self, meter: &mut Meter, peer_total: &PeerTotal) -> Result<Turn>;
    /// Trades what was sampled so far for the empty parts of `spare`, which also gets the totals.
    fn snapshot(&mut self, spare: &mut Snapshot);
    /// The messages of an open loop that were due by `now` and did not complete.
    fn unsent(&self, now: Ticks) -> u64;

    /// The first messages of a peer that does not say when it starts: how many, and a time before they came.
    fn await_arrival(&mut self, meter: &mut Meter, since: Ticks) -> Result<(usize, Ticks)>;
    /// See [`stream::count_arrivals`].
    fn count_arrivals(
        &mut self,
        meter: &mut Meter,
        length: Length,
        has_ended: &mut dyn FnMut(u64) -> bool,
    ) -> Result<Ticks>;
    /// Polls once for arrivals that nobody times.
    fn drop_arrivals(&mut self) -> Result<usize>;
    /// The last message of a ping-pong, which gets no answer.
    fn send_unanswered(&mut self, meter: &mut Meter) -> Result<()>;

    /// Since the queue pairs were made. `messages` are those that have arrived, or were given up on.
    fn totals(&self) -> Counts;
    /// How far each queue pair has got.
    fn windows(&self) -> Vec<SendWindow>;
    /// Those of each part of a mix that have completed in this run.
    fn part_messages(&self) -> Vec<u64>;
    /// Where it has receives: how many have completed, and the payload of the last.
    fn received(&self) -> Option<(u64, usize)>;
    fn verification(&self) -> Verification;
}

pub fn new_loops(device: &OpenDevice, api: Option<Api>, spec: &QpSpec) -> Result<Box<dyn Loops>> {
    fn create<P: DataPath>(device: &OpenDevice, spec: &QpSpec) -> Result<Box<dyn Loops>> {
        Ok(Box::new(LoopsOn::<P> {
            path: device.create_qps(spec)?,
            credit_path: None,
            sending: None,
            open_loop: None,
            receiver: None,
            receiving: Receiving::default(),
            last_byte: None,
            ping_pong: None,
            requests: None,
            hop: None,
        }))
    }
    with_data_path!(device, api, create(device, spec))
}

struct LoopsOn<P: DataPath> {
    // Dropped first, so that no request meets a key that has gone.
    path: P,
    /// It stays here at an end that only sends.
    credit_path: Option<P>,
    sending: Option<(Sender<P>, SendBuffers)>,
    open_loop: Option<Box<OpenLoop>>,
    receiver: Option<Receiver<P>>,
    receiving: Receiving,
    last_byte: Option<LastBytePoller>,
    ping_pong: Option<PingPong>,
    requests: Option<RequestLoop>,
    hop: Option<Box<HopLoop<P>>>,
}

impl<P: DataPath> Loops for LoopsOn<P> {
    fn connector(&mut self) -> &mut dyn Connector {
        self.path.connector()
    }

    fn credit_connector(&mut self, device: &OpenDevice, spec: &QpSpec) -> Result<&mut dyn Connector> {
        let path = self.credit_path.take().map_or_else(|| device.create_qps(spec), Ok)?;
        Ok(self.credit_path.insert(path).connector())
    }

    fn start_receiving(&mut self, spec: ReceiverSpec, slots: SlotBuffer, verifier: Option<Verifier>) -> Result<()> {
        if self.receiver.is_none() {
            self.receiver = Some(Receiver::new(&mut self.path, spec, slots, verifier)?);
        }
        Ok(())
    }

    fn start_granting(&mut self, Granting { values, remote, receives_per_grant, timeout }: Granting) -> Result<()> {
        if let Some(receiver) = &mut self.receiver
            && let Some(path) = self.credit_path.take()
        {
            receiver.credits = Some(CreditWriter::new(path, values, remote, receives_per_grant, timeout)?);
        }
        Ok(())
    }

    fn watch_last_bytes(&mut self, poller: LastBytePoller) {
        self.last_byte = Some(poller);
    }

    fn start_sending(
        &mut self,
        Sending { spec, mut buffers, ping_pong, requests, only_answers }: Sending,
    ) -> Result<()> {
        let mut sender = Sender::over_slots(&self.path, spec, &buffers);
        sender.take_credits(&mut self.path, &mut buffers)?;
        if only_answers {
            for qp in 0..spec.qps {
                sender.allow(&mut self.path, &mut buffers, qp, 0)?;
            }
        }
        (self.ping_pong, self.requests) = (ping_pong, requests);
        self.sending = Some((sender, buffers));
        Ok(())
    }

    fn start_hop(&mut self, spec: HopSpec, far_memory: [RemoteBuffer; 2]) -> Result<()> {
        self.hop = Some(Box::new(HopLoop::new(&self.path, spec, far_memory)?));
        Ok(())
    }

    fn begin_receiving(&mut self, times_arrivals: bool) {
        self.receiving = Receiving { already: self.totals().messages, received_at: None };
        if let Some(receiver) = &mut self.receiver {
            receiver.arrivals = times_arrivals.then(ArrivalTimes::default);
        }
        if let Some(ping_pong) = &mut self.ping_pong {
            ping_pong.is_starting = true;
        }
    }

    fn begin_sending(&mut self, meter: &mut Meter, length: Length, traffic: Traffic) -> Result<()> {
        if let Some(hop) = &mut self.hop {
            hop.begin(meter, length);
        }
        let Some((sender, buffers)) = &mut self.sending else { return Ok(()) };
        if let Some(mut mix) = traffic.mix {
            mix.begin(sender.windows().map(SendWindow::posted));
            sender.ready_parts(&self.path, mix.parts.len(), |qp, part, wr| {
                buffers.point_at_part(qp, mix.parts[part], wr)
            });
            buffers.draw_from(mix);
        }
        self.open_loop = traffic.open_loop;
        if let Some(ping_pong) = &mut self.ping_pong {
            ping_pong.is_starting = true;
        }
        match (&mut self.open_loop, &mut self.requests) {
            (Some(open_loop), _) => open_loop.begin(&mut self.path, sender, buffers, meter)?,
            (_, Some(requests)) => requests.begin(meter, length),
            _ => stream::begin(sender, meter, length),
        }
        Ok(())
    }

    fn send(&mut self, meter: &mut Meter) -> Result<Turn> {
        if let Some(hop) = &mut self.hop {
            return hop.run(&mut self.path, meter);
        }
        let Self { path, sending: Some((sender, send_buffers)), open_loop, receiver, last_byte, ping_pong, .. } = self
        else {
            return Ok(Turn::Finished);
        };
        if let Some(open_loop) = open_loop {
            return open_loop.run(path, sender, send_buffers, meter, receiver.as_mut());
        }
        if let Some(requests) = &mut self.requests {
            return requests.run(path, sender, send_buffers, meter);
        }
        match (ping_pong, receiver, last_byte) {
            (Some(ping_pong), Some(poller), _) => {
                ping_pong.ping(PingPongParts { path, sender, send_buffers, poller }, meter)
            }
            (Some(ping_pong), _, Some(poller)) => {
                ping_pong.ping(PingPongParts { path, sender, send_buffers, poller }, meter)
            }
            (_, receiver, _) => stream::send(path, sender, send_buffers, meter, receiver.as_mut()),
        }
    }

    fn respond(&mut self, meter: &mut Meter, peer_total: &PeerTotal) -> Result<Turn> {
        let Self { path, sending, receiver, receiving, last_byte, ping_pong, .. } = self;
        match (ping_pong, sending, receiver, last_byte) {
            (Some(ping_pong), Some((sender, send_buffers)), Some(poller), _) => {
                ping_pong.echo(PingPongParts { path, sender, send_buffers, poller }, meter, peer_total)
            }
            (Some(ping_pong), Some((sender, send_buffers)), _, Some(poller)) => {
                ping_pong.echo(PingPongParts { path, sender, send_buffers, poller }, meter, peer_total)
            }
            (_, _, Some(receiver), _) => stream::receive(path, receiver, meter, peer_total, receiving),
            _ => Ok(Turn::Finished),
        }
    }

    fn snapshot(&mut self, spare: &mut Snapshot) {
        spare.totals = self.totals();
        spare.hop = self.hop.as_ref().map(|hop| hop.totals);
        spare.first_completion_ns = self.requests.as_ref().and_then(|requests| requests.first_completion_ns);
        self.count_parts(&mut spare.part_messages);
        if let Some(open_loop) = &mut self.open_loop {
            open_loop.snapshot(spare);
        }
        if let Some(arrivals) = self.receiver.as_mut().and_then(|receiver| receiver.arrivals.as_mut()) {
            (spare.arrivals.first, spare.arrivals.last) = (arrivals.first, arrivals.last);
            std::mem::swap(&mut arrivals.intervals, &mut spare.arrivals.intervals);
        }
    }

    fn unsent(&self, now: Ticks) -> u64 {
        self.open_loop.as_ref().map_or(0, |open_loop| open_loop.unsent(now))
    }

    fn await_arrival(&mut self, meter: &mut Meter, since: Ticks) -> Result<(usize, Ticks)> {
        match (&mut self.receiver, &mut self.last_byte) {
            (Some(poller), _) => stream::await_arrival(&mut self.path, poller, meter, since),
            (_, Some(poller)) => stream::await_arrival(&mut self.path, poller, meter, since),
            _ => Ok((0, since)),
        }
    }

    fn count_arrivals(
        &mut self,
        meter: &mut Meter,
        length: Length,
        has_ended: &mut dyn FnMut(u64) -> bool,
    ) -> Result<Ticks> {
        let Some(receiver) = &mut self.receiver else { return Ok(0) };
        stream::count_arrivals(&mut self.path, receiver, meter, length, has_ended)
    }

    fn drop_arrivals(&mut self) -> Result<usize> {
        self.receiver.as_mut().map_or(Ok(0), |receiver| receiver.poll_and_release(&mut self.path))
    }

    fn send_unanswered(&mut self, meter: &mut Meter) -> Result<()> {
        let Self { path, sending: Some((sender, send_buffers)), .. } = self else { return Ok(()) };
        sender.allow(path, send_buffers, 0, u64::MAX)?;
        stream::begin(sender, meter, Length::Count(1));
        while stream::send(path, sender, send_buffers, meter, None)? == Turn::Paused {}
        Ok(())
    }

    fn totals(&self) -> Counts {
        let sender = self.sending.as_ref().map(|(sender, _)| sender);
        let ping_pong = self.ping_pong.as_ref();
        Counts {
            messages: ping_pong.map(PingPong::settled).or(self.receiver.as_ref().map(Receiver::received)).unwrap_or(0),
            posted: sender.map_or(0, Sender::posted),
            completions: sender.map_or(0, Sender::completions),
            unanswered: ping_pong.map_or(0, |ping_pong| ping_pong.lost),
            ..Counts::default()
        }
    }

    fn windows(&self) -> Vec<SendWindow> {
        self.sending.iter().flat_map(|(sender, _)| sender.windows().cloned()).collect()
    }

    fn part_messages(&self) -> Vec<u64> {
        let mut counts = Vec::new();
        self.count_parts(&mut counts);
        counts
    }

    fn received(&self) -> Option<(u64, usize)> {
        self.receiver.as_ref().map(|receiver| (receiver.received(), receiver.last_len()))
    }

    fn verification(&self) -> Verification {
        let verifiers = [
            self.sending.as_ref().and_then(|(_, send_buffers)| send_buffers.verifier.as_ref()),
            self.receiver.as_ref().and_then(|receiver| receiver.verifier.as_ref()),
            self.last_byte.as_ref().and_then(|last_byte| last_byte.verifier.as_ref()),
        ];
        let of_hop = self.hop.as_ref().map(|hop| hop.verification());
        verifiers.into_iter().flatten().map(|verifier| verifier.result.clone()).chain(of_hop).collect()
    }
}

impl<P: DataPath> LoopsOn<P> {
    fn count_parts(&self, counts: &mut Vec<u64>) {
        if let Some(open_loop) = &self.open_loop {
            counts.clear();
            counts.extend(open_loop.part_messages());
        } else if let Some((sender, send_buffers)) = &self.sending
            && let Some(mix) = &send_buffers.mix
        {
            mix.count_completed(sender.windows(), counts);
        }
    }
}
