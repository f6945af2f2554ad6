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

use crate::ping_pong::{PingPong, PingPongParts};
use crate::stream::{self, Receiving, Turn};
use crate::{
    ArrivalTimes, CreditWriter, LastBytePoller, Meter, MixedStream, OpenDevice, OpenLoop, PeerTotal, Receiver,
    ReceiverSpec, SamePayload, SendBuffers, SendHooks, Sender, SenderPlace, SenderSpec, SlotBuffer, Snapshot,
    Verification, Verifier, with_data_path,
};

/// What an end sends in a run.
pub enum Traffic {
    /// One kind of message, as fast as the queues or the answers allow.
    Plain,
    Mixed(MixedStream),
    Scheduled(Box<OpenLoop>),
}

impl Traffic {
    pub fn of(params: &Params, length: Length, place: SenderPlace) -> Self {
        match OpenLoop::new(params, length, place) {
            Some(open_loop) => Self::Scheduled(Box::new(open_loop)),
            None => MixedStream::new(params, place.index).map_or(Self::Plain, Self::Mixed),
        }
    }
}

/// How an end that posts is set up.
pub struct Sending {
    pub spec: SenderSpec,
    pub buffers: SendBuffers,
    pub ping_pong: Option<PingPong>,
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
    fn posted_by_qp(&self) -> Vec<u64>;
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
            traffic: Traffic::Plain,
            receiver: None,
            receiving: Receiving::default(),
            last_byte: None,
            ping_pong: None,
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
    traffic: Traffic,
    receiver: Option<Receiver<P>>,
    receiving: Receiving,
    last_byte: Option<LastBytePoller>,
    ping_pong: Option<PingPong>,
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

    fn start_sending(&mut self, Sending { spec, mut buffers, ping_pong, only_answers }: Sending) -> Result<()> {
        let mut sender = Sender::new(&self.path, spec, |qp, wr| buffers.point_at_slot(qp, 0, wr));
        sender.cycle_through(&SamePayload(&buffers), |qp| buffers.slot_cycle(qp));
        sender.take_credits(&mut self.path, &mut buffers)?;
        if only_answers {
            for qp in 0..spec.qps {
                sender.allow(&mut self.path, &mut buffers, qp, 0)?;
            }
        }
        self.ping_pong = ping_pong;
        self.sending = Some((sender, buffers));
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
        let Some((sender, buffers)) = &mut self.sending else { return Ok(()) };
        self.traffic = traffic;
        if let Some(ping_pong) = &mut self.ping_pong {
            ping_pong.is_starting = true;
        }
        match &mut self.traffic {
            Traffic::Scheduled(open_loop) => open_loop.begin(&mut self.path, sender, buffers, meter)?,
            Traffic::Plain | Traffic::Mixed(_) => stream::begin(sender, meter, length),
        }
        Ok(())
    }

    fn send(&mut self, meter: &mut Meter) -> Result<Turn> {
        let Self { path, sending: Some((sender, send_buffers)), traffic, receiver, last_byte, ping_pong, .. } = self
        else {
            return Ok(Turn::Finished);
        };
        let receive = |path: &mut P| receiver.as_mut().map_or(Ok(0), |receiver| receiver.poll_and_release(path));
        match traffic {
            Traffic::Mixed(mixed) => return stream::send(path, sender, &mut mixed.hooks(send_buffers), meter, receive),
            Traffic::Scheduled(open_loop) => return open_loop.run(path, sender, send_buffers, meter, receive),
            Traffic::Plain => {}
        }
        match (ping_pong, receiver, last_byte) {
            (Some(ping_pong), Some(poller), _) => {
                ping_pong.ping(PingPongParts { path, sender, send_buffers, poller }, meter)
            }
            (Some(ping_pong), _, Some(poller)) => {
                ping_pong.ping(PingPongParts { path, sender, send_buffers, poller }, meter)
            }
            (_, receiver, _) if send_buffers.never_changes() => {
                send_stream(path, sender, &mut SamePayload(send_buffers), receiver, meter)
            }
            (_, receiver, _) => send_stream(path, sender, send_buffers, receiver, meter),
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
        match &mut self.traffic {
            Traffic::Plain => {}
            Traffic::Mixed(mixed) => spare.part_messages.clone_from(&mixed.messages),
            Traffic::Scheduled(open_loop) => open_loop.snapshot(spare),
        }
        if let Some(arrivals) = self.receiver.as_mut().and_then(|receiver| receiver.arrivals.as_mut()) {
            (spare.arrivals.first, spare.arrivals.last) = (arrivals.first, arrivals.last);
            std::mem::swap(&mut arrivals.intervals, &mut spare.arrivals.intervals);
        }
    }

    fn unsent(&self, now: Ticks) -> u64 {
        if let Traffic::Scheduled(open_loop) = &self.traffic { open_loop.unsent(now) } else { 0 }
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
        while send_stream(path, sender, send_buffers, &mut None, meter)? == Turn::Paused {}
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

    fn posted_by_qp(&self) -> Vec<u64> {
        self.sending.iter().flat_map(|(sender, _)| (0..sender.qps()).map(|qp| sender.window(qp).posted())).collect()
    }

    fn part_messages(&self) -> Vec<u64> {
        match &self.traffic {
            Traffic::Plain => Vec::new(),
            Traffic::Mixed(mixed) => mixed.messages.clone(),
            Traffic::Scheduled(open_loop) => open_loop.part_messages().collect(),
        }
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
        verifiers.into_iter().flatten().map(|verifier| verifier.result.clone()).collect()
    }
}

fn send_stream<P: DataPath>(
    path: &mut P,
    sender: &mut Sender<P>,
    hooks: &mut impl SendHooks,
    receiver: &mut Option<Receiver<P>>,
    meter: &mut Meter,
) -> Result<Turn> {
    match receiver {
        Some(receiver) => stream::send(path, sender, hooks, meter, |path| receiver.poll_and_release(path)),
        None => stream::send(path, sender, hooks, meter, |_| Ok(0)),
    }
}
