//! A rendezvous: the server advertises buffers, and the client gets or puts them. For comparison, the
//! same bytes then go as plain sends, copied through buffers that were registered beforehand.

use std::sync::Arc;

use super::stage::{Stage, goes_on};
use crate::device::{Access, Device, Op, Region, Span};
use crate::engine::{Audit, Errand, Layout, Meter, Pipe, PipeSpec, Tally};
use crate::error::{Result, failed};
use crate::host::memory::Buffer;
use crate::plan::Case;
use crate::plan::workload::{Registering, Rendezvous};
use crate::report::{Flow, Outcome, Phase};
use crate::scenario::Session;
use crate::stats::{Definition, Recorder};
use crate::units::Length;

const DONE: u8 = 1;
const STOP: u8 = 2;
/// Enough plain sends for a median.
const MOST_COMPARISONS: u64 = 1000;

/// One end's buffers.
struct Batch<'a, D: Device> {
    stage: &'a Stage<'a, D>,
    buffer: Arc<Buffer>,
    layout: Layout,
    regions: Vec<Region>,
    registers_each: bool,
    registering: Recorder,
    /// The data starts at this end.
    is_source: bool,
    audit: Option<Audit>,
    transfers: u64,
}

impl<D: Device> Batch<'_, D> {
    fn offsets(&self) -> impl Iterator<Item = (usize, usize)> + use<D> {
        let layout = self.layout;
        (0..layout.slots).map(move |slot| (slot, layout.offset(0, slot)))
    }

    fn register(&mut self, meter: &Meter) -> Result<()> {
        if self.regions.is_empty() || self.registers_each {
            let stage = self.stage;
            let start = meter.clock.now();
            let access = stage.access(Access::for_ops((!stage.session.is_client()).then_some(stage.params.op)));
            self.regions.clear();
            for (_, offset) in self.offsets() {
                self.regions.push(stage.device.register(&self.buffer, offset..offset + self.layout.size, access)?);
            }
            self.registering.record(meter.clock.nanos_since(start));
        }
        Ok(())
    }

    /// Making and checking bytes takes longer than moving them, so the ends meet after it, untimed.
    fn get_ready(&self, pipe: &mut Pipe<D::Queues>, meter: &mut Meter) -> Result<()> {
        let Some(audit) = &self.audit else { return Ok(()) };
        if self.is_source {
            self.offsets()
                .for_each(|(slot, offset)| audit.fill(&self.buffer, offset, self.layout.size, slot, self.transfers));
        }
        if self.stage.session.is_client() { pipe.hear(meter, &mut [0]) } else { pipe.say(meter, &[DONE]) }
    }

    fn check(&mut self, pipe: &mut Pipe<D::Queues>, meter: &mut Meter) -> Result<()> {
        let offsets = self.offsets();
        let number = self.transfers;
        self.transfers += 1;
        let Some(audit) = &mut self.audit else { return Ok(()) };
        if self.stage.session.is_client() {
            pipe.say(meter, &[DONE])?
        } else {
            pipe.hear(meter, &mut [0])?
        }
        if !self.is_source {
            offsets.for_each(|(slot, offset)| audit.check(&self.buffer, offset, self.layout.size, slot, number));
        }
        Ok(())
    }

    fn advertise(&mut self, pipe: &mut Pipe<D::Queues>) -> Result<()> {
        let mut meter = self.stage.meter(self.stage.session.control().alarm(), None);
        let mut answer = [STOP];
        loop {
            self.get_ready(pipe, &mut meter)?;
            pipe.hear(&mut meter, &mut answer)?;
            if answer != [DONE] {
                return pipe.settle(&mut meter);
            }
            self.register(&meter)?;
            pipe.say_with(&mut meter, self.regions.len() * Span::ENCODED_LEN, |message, start| {
                let places = (start..).step_by(Span::ENCODED_LEN);
                places.zip(&self.regions).for_each(|(place, region)| message.write(place, &region.remote().encode()));
            })?;
            self.check(pipe, &mut meter)?;
        }
    }

    /// Returns the whole cycles, then the waits for an advertisement and the transfers themselves.
    fn fetch(&mut self, pipe: &mut Pipe<D::Queues>, length: Length) -> Result<(Tally, [Recorder; 2])> {
        let mut advertisement = vec![0; self.layout.slots * Span::ENCODED_LEN];
        let [mut waits, mut transfers] = [(); 2].map(|()| Recorder::default());
        let mut meter = self.stage.meter(self.stage.session.control().alarm(), Some(length));
        let clock = meter.clock;
        self.get_ready(pipe, &mut meter)?;
        while goes_on(&mut meter, length) {
            let start = clock.now();
            pipe.say(&mut meter, &[DONE])?;
            pipe.hear(&mut meter, &mut advertisement)?;
            let heard = clock.now_ordered();
            self.register(&meter)?;
            for (encoded, region) in advertisement.as_chunks().0.iter().zip(&self.regions) {
                let remote = Some(Span::decode(*encoded)).filter(|remote| remote.size() == self.layout.size);
                let remote = remote.ok_or_else(|| failed!("the peer advertises other buffers than were agreed"))?;
                pipe.push(Errand::new(self.stage.params.op, region.local(), remote));
            }
            let posted = clock.now();
            pipe.settle(&mut meter)?;
            let end = clock.now_ordered();
            waits.record(clock.nanos_between(start, heard));
            transfers.record(clock.nanos_between(posted, end));
            meter.record(start, end);
            meter.count(1);
            self.check(pipe, &mut meter)?;
            self.get_ready(pipe, &mut meter)?;
        }
        pipe.say(&mut meter, &[STOP])?;
        pipe.settle(&mut meter)?;
        Ok((meter.finish(), [waits, transfers]))
    }

    /// The client asks and the data answers, or the data goes and the server answers.
    fn send_plainly(&mut self, pipe: &mut Pipe<D::Queues>, count: u64) -> Result<Tally> {
        let mut meter = self.stage.meter(self.stage.session.control().alarm(), None);
        let size = self.layout.size;
        let is_source = self.is_source;
        let is_get = self.stage.params.op == Op::Read;
        let signal = |pipe: &mut Pipe<_>, meter: &mut Meter| {
            if is_source { pipe.hear(meter, &mut [0]) } else { pipe.say(meter, &[DONE]) }
        };
        for _ in 0..count {
            self.get_ready(pipe, &mut meter)?;
            let start = meter.clock.now();
            if is_get {
                signal(pipe, &mut meter)?;
            }
            for (_, own) in self.offsets() {
                match is_source {
                    true => {
                        pipe.say_with(&mut meter, size, |message, at| message.copy_from(at, &self.buffer, own, size))?
                    }
                    false => pipe.hear_with(&mut meter, |message, at| self.buffer.copy_from(own, message, at, size))?,
                }
            }
            if !is_get {
                signal(pipe, &mut meter)?;
            }
            meter.record(start, meter.clock.now_ordered());
            self.check(pipe, &mut meter)?;
        }
        pipe.settle(&mut meter)?;
        Ok(meter.finish())
    }
}

pub fn play<D: Device>(session: &Session, device: &D, case: &Case, rendezvous: &Rendezvous) -> Result<Outcome> {
    let control = session.control();
    let params = &case.params;
    let slots = rendezvous.batch as usize;
    let layout = Layout::new(params.size_bytes as usize, slots);
    let stage = Stage::for_two(session, device, case, 3 * Layout::new(layout.size, slots + 1).bytes(1) as u64)?;
    let mut batch = Batch {
        stage: &stage,
        buffer: Arc::new(D::allocate(layout.bytes(1), params.pages())?),
        layout,
        regions: Vec::with_capacity(slots),
        registers_each: rendezvous.register == Registering::Each,
        registering: Recorder::default(),
        is_source: session.is_client() == (params.op == Op::Write),
        audit: params.verify.then(|| Audit::new(true)),
        transfers: 0,
    };
    let depth = rendezvous.batch + 1;
    let spec = PipeSpec {
        depth,
        signal_every: depth,
        post_list: rendezvous.batch,
        messages: Layout::new(slots * Span::ENCODED_LEN, 2),
    };
    let mut pipe = stage.pipe(spec, Access::for_ops((!session.is_client()).then_some(params.op)))?;
    let mut plain =
        stage.pipe(PipeSpec { post_list: 1, messages: Layout::new(layout.size, slots + 1), ..spec }, Access::LOCAL)?;
    control.guard(|| {
        let joined = stage.join(session.peer(), &mut pipe.queues, 0..1)?;
        stage.join(session.peer(), &mut plain.queues, 0..1)?;
        let mut opening = stage.open();
        let mut fetched = None;
        for length in stage.lengths() {
            if batch.registers_each {
                batch.registering = Recorder::default();
            }
            opening = stage.open();
            control.meet()?;
            fetched = if session.is_client() {
                Some(batch.fetch(&mut pipe, length)?)
            } else {
                batch.advertise(&mut pipe).map(|()| None)?
            };
        }
        let mut account = stage.account(&opening, Default::default(), batch.registering.clone());
        control.meet()?;
        let comparisons = batch.transfers.min(MOST_COMPARISONS);
        let sends = batch.send_plainly(&mut plain, comparisons)?;
        account.findings = batch.audit.take().unwrap_or_default().findings;
        let (mut outcome, registrations) = stage.settle(&joined, account)?;
        if let Some((cycles, [waits, transfers])) = fetched {
            let messages = cycles.messages * slots as u64;
            outcome.flow = Flow::new(messages, messages * params.size_bytes, cycles.latency.total_ns());
            outcome.latency = cycles.latency.summary(Definition::Step);
            let names = [
                "register at the client",
                "register at the server",
                "await the advertisement",
                "transfer",
                "plain send instead",
            ];
            let steps = [&registrations[0], &registrations[1], &waits, &transfers, &sends.latency];
            outcome
                .details
                .phases
                .extend(names.into_iter().zip(steps).map(|(name, times)| Phase::repeated(name, times)));
            let median = |tally: &Tally| tally.latency.summary(Definition::Step)?.p50_ns;
            outcome.details.beats_send = median(&cycles).zip(median(&sends)).map(|(cycle, send)| cycle < send);
        }
        Ok(outcome)
    })
}
