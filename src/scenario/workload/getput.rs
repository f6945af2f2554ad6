//! A rendezvous: the server advertises buffers, and the client gets or puts them. For comparison, the
//! same bytes then go as plain sends, copied through buffers that were registered beforehand.

use std::sync::Arc;

use super::stage::{Stage, goes_on};
use crate::device::{AccessFlags, Device, MemoryRegion, Opcode, Span};
use crate::engine::{Measurement, MessageQp, MessageQpSpec, Meter, Operation, SlotLayout, Verifier};
use crate::error::{Result, failed};
use crate::host::memory::Buffer;
use crate::plan::Case;
use crate::plan::workload::{RegistrationMode, Rendezvous};
use crate::report::{Outcome, Phase, Throughput};
use crate::scenario::End;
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
    layout: SlotLayout,
    regions: Vec<MemoryRegion>,
    registers_each: bool,
    registering: Recorder,
    /// The data starts at this end.
    is_source: bool,
    verifier: Option<Verifier>,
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
            let access =
                stage.access(AccessFlags::for_ops((!stage.end.is_client()).then_some(stage.params.traffic.op)));
            self.regions.clear();
            for (_, offset) in self.offsets() {
                self.regions.push(stage.device.register(&self.buffer, offset..offset + self.layout.size, access)?);
            }
            self.registering.record(meter.clock.nanos_since(start));
        }
        Ok(())
    }

    /// Making and checking bytes takes longer than moving them, so the ends meet after it, untimed.
    fn get_ready(&self, pipe: &mut MessageQp<D::Queues>, meter: &mut Meter) -> Result<()> {
        let Some(verifier) = &self.verifier else { return Ok(()) };
        if self.is_source {
            self.offsets()
                .for_each(|(slot, offset)| verifier.fill(&self.buffer, offset, self.layout.size, slot, self.transfers));
        }
        if self.stage.end.is_client() { pipe.hear(meter, &mut [0]) } else { pipe.say(meter, &[DONE]) }
    }

    fn check(&mut self, pipe: &mut MessageQp<D::Queues>, meter: &mut Meter) -> Result<()> {
        let offsets = self.offsets();
        let number = self.transfers;
        self.transfers += 1;
        let Some(verifier) = &mut self.verifier else { return Ok(()) };
        if self.stage.end.is_client() {
            pipe.say(meter, &[DONE])?
        } else {
            pipe.hear(meter, &mut [0])?
        }
        if !self.is_source {
            offsets.for_each(|(slot, offset)| verifier.check(&self.buffer, offset, self.layout.size, slot, number));
        }
        Ok(())
    }

    fn advertise(&mut self, pipe: &mut MessageQp<D::Queues>) -> Result<()> {
        let mut meter = self.stage.meter(self.stage.end.control().cancellation(), None);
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
    fn fetch(&mut self, pipe: &mut MessageQp<D::Queues>, length: Length) -> Result<(Measurement, [Recorder; 2])> {
        let mut advertisement = vec![0; self.layout.slots * Span::ENCODED_LEN];
        let [mut waits, mut transfers] = [(); 2].map(|()| Recorder::default());
        let mut meter = self.stage.meter(self.stage.end.control().cancellation(), Some(length));
        let clock = meter.clock;
        self.get_ready(pipe, &mut meter)?;
        while goes_on(&mut meter, length) {
            let start = clock.now();
            pipe.say(&mut meter, &[DONE])?;
            pipe.hear(&mut meter, &mut advertisement)?;
            let received_from_peer = clock.now_ordered();
            self.register(&meter)?;
            for (encoded, region) in advertisement.as_chunks().0.iter().zip(&self.regions) {
                let remote = Some(Span::decode(*encoded)).filter(|remote| remote.size() == self.layout.size);
                let remote = remote.ok_or_else(|| failed!("the peer advertises other buffers than were agreed"))?;
                pipe.push(Operation::new(self.stage.params.traffic.op, region.local(), remote));
            }
            let posted = clock.now();
            pipe.settle(&mut meter)?;
            let end = clock.now_ordered();
            waits.record(clock.nanos_between(start, received_from_peer));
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
    fn send_plainly(&mut self, pipe: &mut MessageQp<D::Queues>, count: u64) -> Result<Measurement> {
        let mut meter = self.stage.meter(self.stage.end.control().cancellation(), None);
        let size = self.layout.size;
        let is_source = self.is_source;
        let is_get = self.stage.params.traffic.op == Opcode::Read;
        let signal = |pipe: &mut MessageQp<_>, meter: &mut Meter| {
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

pub fn play<D: Device>(end: &End, device: &D, case: &Case, rendezvous: &Rendezvous) -> Result<Outcome> {
    let control = end.control();
    let params = &case.params;
    let slots = rendezvous.batch as usize;
    let layout = SlotLayout::new(params.traffic.size_bytes as usize, slots);
    let stage = Stage::for_two(end, device, case, 3 * SlotLayout::new(layout.size, slots + 1).bytes(1) as u64)?;
    let mut batch = Batch {
        stage: &stage,
        buffer: Arc::new(D::allocate(layout.bytes(1), params.pages())?),
        layout,
        regions: Vec::with_capacity(slots),
        registers_each: rendezvous.register == RegistrationMode::Each,
        registering: Recorder::default(),
        is_source: end.is_client() == (params.traffic.op == Opcode::Write),
        verifier: params.run.verify.then(|| Verifier::new(true)),
        transfers: 0,
    };
    let depth = rendezvous.batch + 1;
    let spec = MessageQpSpec {
        depth,
        signal_every: depth,
        post_list: rendezvous.batch,
        messages: SlotLayout::new(slots * Span::ENCODED_LEN, 2),
    };
    let mut pipe = stage.pipe(spec, AccessFlags::for_ops((!end.is_client()).then_some(params.traffic.op)))?;
    let mut plain = stage.pipe(
        MessageQpSpec { post_list: 1, messages: SlotLayout::new(layout.size, slots + 1), ..spec },
        AccessFlags::LOCAL,
    )?;
    control.guard(|| {
        let joined = stage.join(end.peer(), &mut pipe.queues, 0..1)?;
        stage.join(end.peer(), &mut plain.queues, 0..1)?;
        let mut opening = stage.open();
        let mut fetched = None;
        for length in stage.lengths() {
            if batch.registers_each {
                batch.registering = Recorder::default();
            }
            opening = stage.open();
            control.barrier()?;
            fetched = if end.is_client() {
                Some(batch.fetch(&mut pipe, length)?)
            } else {
                batch.advertise(&mut pipe).map(|()| None)?
            };
        }
        let mut account = stage.account(&opening, Default::default(), batch.registering.clone());
        control.barrier()?;
        let comparisons = batch.transfers.min(MOST_COMPARISONS);
        let sends = batch.send_plainly(&mut plain, comparisons)?;
        account.verification = batch.verifier.take().unwrap_or_default().verification;
        let (mut outcome, registrations) = stage.settle(&joined, account)?;
        if let Some((cycles, [waits, transfers])) = fetched {
            let messages = cycles.messages * slots as u64;
            outcome.flow = Throughput::new(messages, messages * params.traffic.size_bytes, cycles.latency.total_ns());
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
            let median = |measurement: &Measurement| measurement.latency.summary(Definition::Step)?.p50_ns;
            outcome.details.beats_send = median(&cycles).zip(median(&sends)).map(|(cycle, send)| cycle < send);
        }
        Ok(outcome)
    })
}
