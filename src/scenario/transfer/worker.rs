//! One thread's queues and memory, and the loop that its part calls for.

use std::sync::Arc;
use std::time::Duration;

use super::shape::Shape;
use crate::device::{Device, Op, Path, Queues, Region, Spans};
use crate::engine::rally::{Parts, Rally};
use crate::engine::{
    Arrivals, Findings, Finish, Layout, Markers, Meter, Outgoing, Pace, Receiver, Same, Sender, Slots, Traffic, stream,
};
use crate::error::{Result, failed};
use crate::host::clock::Clock;
use crate::host::cpu::pin;
use crate::scenario::Session;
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
    source: Option<Vec<Region>>,
    target: Option<Vec<Region>>,
    sending: Option<(Sender<Q>, Outgoing)>,
    receiver: Option<Receiver<Q>>,
    markers: Option<Markers>,
    rally: Option<Rally>,
}

impl<Q: Queues> Worker<Q> {
    /// Allocates from `core`, so that the memory is near it.
    pub fn new<D: Device<Queues = Q>>(device: &D, shape: &Shape, core: usize) -> Result<Self> {
        let _pinned = pin(core)?;
        let region = |layout: Layout, lanes: usize, is_target| {
            let buffer = Arc::new(D::allocate(layout.bytes(lanes), shape.params.pages())?);
            let (count, each) =
                if shape.params.region_per_qp { (lanes, layout.bytes(1)) } else { (1, layout.bytes(lanes)) };
            (0..count)
                .map(|part| device.register(&buffer, part * each..(part + 1) * each, shape.access(is_target)))
                .collect::<Result<Vec<_>>>()
        };
        let (target_layout, target_lanes) = shape.target_layout();
        let source = shape.posts().then(|| region(shape.layout(), shape.lanes, false)).transpose()?;
        let target = shape.is_targeted.then(|| region(target_layout, target_lanes, true)).transpose()?;
        if let (Some(target), Some(audit), Op::Read) = (&target, shape.audit(), shape.params.op) {
            Slots::over(target, target_layout).offer(target_lanes, &audit);
        }
        let queues = device.create_queues(&shape.queues())?;
        let rally = shape.ping_pong.then(|| Rally::new(shape.lanes, shape.params.depth, shape.is_reliable()));
        Ok(Self { queues, core, source, target, sending: None, receiver: None, markers: None, rally })
    }

    /// The memory that the peer's thread may name.
    pub fn offer(&self, shape: &Shape) -> Option<Spans> {
        self.target
            .as_ref()
            .filter(|_| shape.is_one_sided())
            .map(|regions| Spans::of(regions.iter().map(Region::remote)))
    }

    pub fn connect(&mut self, session: &Session, shape: &Shape, remote: Option<Spans>) -> Result<Path> {
        let _pinned = pin(self.core)?;
        let op = shape.params.op;
        let layout = shape.layout();
        let is_software = session.endpoint.port.software;
        let remote = remote.filter(|target| shape.is_one_sided() && target.size() >= layout.bytes(shape.lanes));
        if shape.posts() && shape.is_one_sided() && remote.is_none() {
            return Err(failed!("the peer offers less memory than was agreed"));
        }
        let path = connect(session, session.peer(), shape.params, &mut self.queues, 0..shape.lanes)?;
        let target = self.target.as_ref().map(|region| Slots::over(region, shape.target_layout().0));
        match target {
            Some(slots) if shape.receives() => {
                self.receiver = Some(Receiver::new(&mut self.queues, shape.receiver(), slots, shape.audit())?);
            }
            Some(slots) if shape.ping_pong => {
                self.markers = Some(Markers::new(slots, shape.lanes, shape.is_reliable(), shape.audit()))
            }
            _ => {}
        }
        if let Some(source) = &self.source {
            let mut outgoing =
                Outgoing::new(op, shape.lanes, Slots::over(source, layout), remote, shape.marks(), shape.audit());
            outgoing.gap =
                Clock::get().ticks(Duration::from_nanos(shape.params.gap_ns.filter(|_| shape.initiates).unwrap_or(0)));
            let mut sender =
                Sender::new(&self.queues, shape.sender(is_software), |lane, request| outgoing.aim(lane, 0, request));
            if !shape.initiates {
                (0..shape.lanes).try_for_each(|lane| sender.allow(&mut self.queues, &mut outgoing, lane, 0))?;
            }
            self.sending = Some((sender, outgoing));
        }
        Ok(path)
    }

    pub fn counts(&self) -> Counts {
        let sender = self.sending.as_ref().map(|(sender, _)| sender);
        let rally = self.rally.as_ref();
        Counts {
            posted: sender.map_or(0, Sender::posted),
            completions: sender.map_or(0, Sender::completions),
            received: rally.map(Rally::settled).or(self.receiver.as_ref().map(Receiver::received)).unwrap_or(0),
            unanswered: rally.map_or(0, |rally| rally.lost),
        }
    }

    pub fn posted_by_lane(&self) -> Vec<u64> {
        self.sending
            .iter()
            .flat_map(|(sender, _)| (0..sender.lanes()).map(|lane| sender.window(lane).posted()))
            .collect()
    }

    /// Starts or ends the timing of arrivals, and returns what was timed before.
    pub fn swap_arrivals(&mut self, arrivals: Option<Arrivals>) -> Option<Arrivals> {
        std::mem::replace(&mut self.receiver.as_mut()?.arrivals, arrivals)
    }

    /// This end's own messages, from first to last.
    pub fn initiate(&mut self, meter: &mut Meter, length: Length, pace: Option<&mut Pace>) -> Result<()> {
        let Self { queues, sending: Some((sender, outgoing)), receiver, markers, rally, .. } = self else {
            return Ok(());
        };
        if let Some(pace) = pace {
            return pace.run(queues, sender, outgoing, meter, |queues| {
                receiver.as_mut().map_or(Ok(0), |receiver| receiver.absorb(queues))
            });
        }
        match (rally, receiver, markers) {
            (Some(rally), Some(inbox), _) => rally.ping(Parts { queues, sender, outgoing, inbox }, meter, length),
            (Some(rally), _, Some(inbox)) => rally.ping(Parts { queues, sender, outgoing, inbox }, meter, length),
            (_, receiver, _) if outgoing.never_changes() => flood(queues, sender, &mut Same, receiver, meter, length),
            (_, receiver, _) => flood(queues, sender, outgoing, receiver, meter, length),
        }
    }

    /// The peer's messages, until it has finished. `already` had arrived before this run.
    pub fn respond(&mut self, meter: &mut Meter, finish: &Finish, already: u64) -> Result<()> {
        let Self { queues, sending, receiver, markers, rally, .. } = self;
        match (rally, sending, receiver, markers) {
            (Some(rally), Some((sender, outgoing)), Some(inbox), _) => {
                rally.echo(Parts { queues, sender, outgoing, inbox }, meter, finish)
            }
            (Some(rally), Some((sender, outgoing)), _, Some(inbox)) => {
                rally.echo(Parts { queues, sender, outgoing, inbox }, meter, finish)
            }
            (_, _, Some(receiver), _) => stream::sink(queues, receiver, meter, finish, already),
            _ => Ok(()),
        }
    }

    /// `peer_posted` is what the peer has sent on each lane in all.
    pub fn findings(&self, shape: &Shape, peer_posted: &[u64]) -> Findings {
        let mut remains = shape.audit();
        if let (Some(audit), Some(target), false) = (&mut remains, &self.target, shape.ping_pong) {
            let slots = Slots::over(target, shape.target_layout().0);
            for (lane, count) in peer_posted.iter().enumerate().take(shape.lanes) {
                slots.check_remains(shape.params.op, lane, *count, audit);
            }
        }
        let audits = [
            self.sending.as_ref().and_then(|(_, outgoing)| outgoing.audit.as_ref()),
            self.receiver.as_ref().and_then(|receiver| receiver.audit.as_ref()),
            self.markers.as_ref().and_then(|markers| markers.audit.as_ref()),
            remains.as_ref(),
        ];
        audits.into_iter().flatten().map(|audit| audit.findings.clone()).collect()
    }
}

fn flood<Q: Queues>(
    queues: &mut Q,
    sender: &mut Sender<Q>,
    traffic: &mut impl Traffic,
    receiver: &mut Option<Receiver<Q>>,
    meter: &mut Meter,
    length: Length,
) -> Result<()> {
    match receiver {
        Some(receiver) => stream::flood(queues, sender, traffic, meter, length, |queues| receiver.absorb(queues)),
        None => stream::flood(queues, sender, traffic, meter, length, |_| Ok(0)),
    }
}
