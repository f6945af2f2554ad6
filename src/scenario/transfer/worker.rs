//! One thread's queues and memory, and the loop that its part calls for.

use std::sync::Arc;
use std::time::Duration;

use super::resources::Resources;
use crate::device::{Device, MemoryRegion, Opcode, QpPath, Queues, Spans};
use crate::engine::ping_pong::{Parts, PingPong};
use crate::engine::{
    ArrivalTimes, LastBytePoller, Meter, NoHooks, OpenLoop, PeerTotal, Receiver, SendBuffers, SendHooks, Sender,
    SlotBuffer, SlotLayout, Verification, stream,
};
use crate::error::{Result, failed};
use crate::host::clock::Clock;
use crate::host::cpu::pin;
use crate::scenario::End;
use crate::scenario::connect::connect;
use crate::units::Length;

/// Totals since the queues were made.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counts {
    pub posted: u64,
    pub completions: u64,
    pub received: u64,
    pub unanswered: u64,
}

pub struct Worker<Q: Queues> {
    // Dropped first: the device stops before its memory goes.
    queues: Q,
    pub core: usize,
    source: Option<Vec<MemoryRegion>>,
    target: Option<Vec<MemoryRegion>>,
    sending: Option<(Sender<Q>, SendBuffers)>,
    receiver: Option<Receiver<Q>>,
    markers: Option<LastBytePoller>,
    ping_pong_state: Option<PingPong>,
}

impl<Q: Queues> Worker<Q> {
    /// Allocates from `core`, so that the memory is near it.
    pub fn new<D: Device<Queues = Q>>(device: &D, resources: &Resources, core: usize) -> Result<Self> {
        let _pinned = pin(core)?;
        let region = |layout: SlotLayout, qps: usize, is_target| {
            let buffer = Arc::new(D::allocate(layout.bytes(qps), resources.params.pages())?);
            let (count, each) =
                if resources.params.tuning.region_per_qp { (qps, layout.bytes(1)) } else { (1, layout.bytes(qps)) };
            (0..count)
                .map(|part| device.register(&buffer, part * each..(part + 1) * each, resources.access(is_target)))
                .collect::<Result<Vec<_>>>()
        };
        let (target_layout, target_qps) = resources.target_layout();
        let source = resources.posts().then(|| region(resources.layout(), resources.qps, false)).transpose()?;
        let target = resources.is_targeted.then(|| region(target_layout, target_qps, true)).transpose()?;
        if let (Some(target), Some(verifier), Opcode::Read) =
            (&target, resources.verifier(), resources.params.traffic.op)
        {
            SlotBuffer::over(target, target_layout).offer(target_qps, &verifier);
        }
        let queues = device.create_queues(&resources.queues())?;
        let ping_pong_state = resources
            .ping_pong
            .then(|| PingPong::new(resources.qps, resources.params.traffic.depth, resources.is_reliable()));
        Ok(Self { queues, core, source, target, sending: None, receiver: None, markers: None, ping_pong_state })
    }

    /// The memory that the peer's thread may name.
    pub fn offer(&self, resources: &Resources) -> Option<Spans> {
        self.target
            .as_ref()
            .filter(|_| resources.is_one_sided())
            .map(|regions| Spans::of(regions.iter().map(MemoryRegion::remote)))
    }

    pub fn connect(&mut self, end: &End, resources: &Resources, remote: Option<Spans>) -> Result<QpPath> {
        let _pinned = pin(self.core)?;
        let op = resources.params.traffic.op;
        let layout = resources.layout();
        let is_software = end.endpoint.port.software;
        let remote = remote.filter(|target| resources.is_one_sided() && target.size() >= layout.bytes(resources.qps));
        if resources.posts() && resources.is_one_sided() && remote.is_none() {
            return Err(failed!("the peer offers less memory than was agreed"));
        }
        let path = connect(end, end.peer(), resources.params, &mut self.queues, 0..resources.qps)?;
        let target = self.target.as_ref().map(|region| SlotBuffer::over(region, resources.target_layout().0));
        match target {
            Some(slots) if resources.receives() => {
                self.receiver =
                    Some(Receiver::new(&mut self.queues, resources.receiver(), slots, resources.verifier())?);
            }
            Some(slots) if resources.ping_pong => {
                self.markers =
                    Some(LastBytePoller::new(slots, resources.qps, resources.is_reliable(), resources.verifier()))
            }
            _ => {}
        }
        if let Some(source) = &self.source {
            let mut send_buffers = SendBuffers::new(
                op,
                resources.qps,
                SlotBuffer::over(source, layout),
                remote,
                resources.marks(),
                resources.verifier(),
            );
            send_buffers.gap = Clock::get().ticks(Duration::from_nanos(
                resources.params.tuning.gap_ns.filter(|_| resources.initiates).unwrap_or(0),
            ));
            let mut sender = Sender::new(&self.queues, resources.sender(is_software), |qp, request| {
                send_buffers.aim(qp, 0, request)
            });
            if !resources.initiates {
                (0..resources.qps).try_for_each(|qp| sender.allow(&mut self.queues, &mut send_buffers, qp, 0))?;
            }
            self.sending = Some((sender, send_buffers));
        }
        Ok(path)
    }

    pub fn counts(&self) -> Counts {
        let sender = self.sending.as_ref().map(|(sender, _)| sender);
        let ping_pong_state = self.ping_pong_state.as_ref();
        Counts {
            posted: sender.map_or(0, Sender::posted),
            completions: sender.map_or(0, Sender::completions),
            received: ping_pong_state
                .map(PingPong::settled)
                .or(self.receiver.as_ref().map(Receiver::received))
                .unwrap_or(0),
            unanswered: ping_pong_state.map_or(0, |ping_pong_state| ping_pong_state.lost),
        }
    }

    pub fn posted_by_qp(&self) -> Vec<u64> {
        self.sending.iter().flat_map(|(sender, _)| (0..sender.qps()).map(|qp| sender.window(qp).posted())).collect()
    }

    /// Starts or ends the timing of arrivals, and returns what was timed before.
    pub fn swap_arrivals(&mut self, arrivals: Option<ArrivalTimes>) -> Option<ArrivalTimes> {
        std::mem::replace(&mut self.receiver.as_mut()?.arrivals, arrivals)
    }

    /// This end's own messages, from first to last.
    pub fn initiate(&mut self, meter: &mut Meter, length: Length, open_loop: Option<&mut OpenLoop>) -> Result<()> {
        let Self { queues, sending: Some((sender, send_buffers)), receiver, markers, ping_pong_state, .. } = self
        else {
            return Ok(());
        };
        if let Some(open_loop) = open_loop {
            return open_loop.run(queues, sender, send_buffers, meter, |queues| {
                receiver.as_mut().map_or(Ok(0), |receiver| receiver.absorb(queues))
            });
        }
        match (ping_pong_state, receiver, markers) {
            (Some(ping_pong_state), Some(arrivals_in), _) => {
                ping_pong_state.ping(Parts { queues, sender, send_buffers, arrivals_in }, meter, length)
            }
            (Some(ping_pong_state), _, Some(arrivals_in)) => {
                ping_pong_state.ping(Parts { queues, sender, send_buffers, arrivals_in }, meter, length)
            }
            (_, receiver, _) if send_buffers.never_changes() => {
                flood(queues, sender, &mut NoHooks, receiver, meter, length)
            }
            (_, receiver, _) => flood(queues, sender, send_buffers, receiver, meter, length),
        }
    }

    /// The peer's messages, until it has finished. `already` had arrived before this run.
    pub fn respond(&mut self, meter: &mut Meter, finish: &PeerTotal, already: u64) -> Result<()> {
        let Self { queues, sending, receiver, markers, ping_pong_state, .. } = self;
        match (ping_pong_state, sending, receiver, markers) {
            (Some(ping_pong_state), Some((sender, send_buffers)), Some(arrivals_in), _) => {
                ping_pong_state.echo(Parts { queues, sender, send_buffers, arrivals_in }, meter, finish)
            }
            (Some(ping_pong_state), Some((sender, send_buffers)), _, Some(arrivals_in)) => {
                ping_pong_state.echo(Parts { queues, sender, send_buffers, arrivals_in }, meter, finish)
            }
            (_, _, Some(receiver), _) => stream::sink(queues, receiver, meter, finish, already),
            _ => Ok(()),
        }
    }

    /// `peer_posted` is what the peer has sent on each lane in all.
    pub fn verification(&self, resources: &Resources, peer_posted: &[u64]) -> Verification {
        let mut remains = resources.verifier();
        if let (Some(verifier), Some(target), false) = (&mut remains, &self.target, resources.ping_pong) {
            let slots = SlotBuffer::over(target, resources.target_layout().0);
            for (qp, count) in peer_posted.iter().enumerate().take(resources.qps) {
                slots.check_remains(resources.params.traffic.op, qp, *count, verifier);
            }
        }
        let verifiers = [
            self.sending.as_ref().and_then(|(_, send_buffers)| send_buffers.verifier.as_ref()),
            self.receiver.as_ref().and_then(|receiver| receiver.verifier.as_ref()),
            self.markers.as_ref().and_then(|markers| markers.verifier.as_ref()),
            remains.as_ref(),
        ];
        verifiers.into_iter().flatten().map(|verifier| verifier.verification.clone()).collect()
    }
}

fn flood<Q: Queues>(
    queues: &mut Q,
    sender: &mut Sender<Q>,
    traffic: &mut impl SendHooks,
    receiver: &mut Option<Receiver<Q>>,
    meter: &mut Meter,
    length: Length,
) -> Result<()> {
    match receiver {
        Some(receiver) => stream::flood(queues, sender, traffic, meter, length, |queues| receiver.absorb(queues)),
        None => stream::flood(queues, sender, traffic, meter, length, |_| Ok(0)),
    }
}
