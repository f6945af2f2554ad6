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
use crate::report::{Doubt, Flow, Outcome, Phase};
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
            let (stage, start) = (self.stage, meter.clock.now());
            let access = stage.access(Access::for_ops((!stage.session.is_client()).then_some(stage.params.op)));
            self.regions.clear();
            for (_, offset) in self.offsets() {
                self.regions.push(stage.device.register(&self.buffer, offset..offset + self.layout.size, access)?);
            }
            self.registering.record(meter.clock.nanos_since(start));
        }
        Ok(())
    }

    fn before_transfer(&self) {
        if let (Some(audit), true) = (&self.audit, self.is_source) {
            self.offsets()
                .for_each(|(slot, offset)| audit.fill(&self.buffer, offset, self.layout.size, slot, self.transfers));
        }
    }

    fn after_transfer(&mut self) {
        let offsets = self.offsets();
        if let (Some(audit), false) = (&mut self.audit, self.is_source) {
            offsets
                .for_each(|(slot, offset)| audit.check(&self.buffer, offset, self.layout.size, slot, self.transfers));
        }
        self.transfers += 1;
    }

    fn advertise(&mut self, pipe: &mut Pipe<D::Queues>) -> Result<()> {
        let (mut meter, mut answer) = (self.stage.meter(self.stage.session.control().alarm(), None), [DONE]);
        while answer == [DONE] {
            self.register(&meter)?;
            self.before_transfer();
            pipe.say_with(&mut meter, self.regions.len() * Span::ENCODED_LEN, |message, start| {
                let places = (start..).step_by(Span::ENCODED_LEN);
                places.zip(&self.regions).for_each(|(place, region)| message.write(place, &region.remote().encode()));
            })?;
            pipe.hear(&mut meter, &mut answer)?;
            self.after_transfer();
        }
        pipe.settle(&mut meter).map(|()| _ = meter.finish())
    }

    /// Returns the whole cycles, then the waits for an advertisement and the transfers themselves.
    fn fetch(&mut self, pipe: &mut Pipe<D::Queues>, length: Length) -> Result<(Tally, [Recorder; 2])> {
        let (mut advertisement, [mut waits, mut transfers]) =
            (vec![0; self.layout.slots * Span::ENCODED_LEN], [(); 2].map(|()| Recorder::default()));
        let mut meter = self.stage.meter(self.stage.session.control().alarm(), Some(length));
        let (clock, mut is_last) = (meter.clock, false);
        while !is_last {
            let start = clock.now();
            pipe.hear(&mut meter, &mut advertisement)?;
            waits.record(clock.nanos_since(start));
            self.register(&meter)?;
            self.before_transfer();
            for (encoded, region) in advertisement.as_chunks().0.iter().zip(&self.regions) {
                let remote = Some(Span::decode(*encoded)).filter(|remote| remote.size() == self.layout.size);
                let remote = remote.ok_or_else(|| failed!("the peer advertises other buffers than were agreed"))?;
                pipe.push(Errand::new(self.stage.params.op, region.local(), remote));
            }
            let posted = clock.now();
            pipe.settle(&mut meter)?;
            transfers.record(clock.nanos_since(posted));
            self.after_transfer();
            meter.count(1);
            is_last = !goes_on(&mut meter, length);
            pipe.say(&mut meter, &[if is_last { STOP } else { DONE }])?;
            meter.record(start, clock.now_ordered());
        }
        pipe.settle(&mut meter)?;
        Ok((meter.finish(), [waits, transfers]))
    }

    /// Each batch is answered, as in the rendezvous.
    fn send_plainly(&mut self, pipe: &mut Pipe<D::Queues>, count: u64) -> Result<Tally> {
        let (mut meter, size) = (self.stage.meter(self.stage.session.control().alarm(), None), self.layout.size);
        for _ in 0..count {
            let start = meter.clock.now();
            self.before_transfer();
            for (_, own) in self.offsets() {
                match self.is_source {
                    true => {
                        pipe.say_with(&mut meter, size, |message, at| message.copy_from(at, &self.buffer, own, size))?
                    }
                    false => pipe.hear_with(&mut meter, |message, at| self.buffer.copy_from(own, message, at, size))?,
                }
            }
            self.after_transfer();
            if self.is_source {
                pipe.hear(&mut meter, &mut [0])?
            } else {
                pipe.say(&mut meter, &[DONE])?
            }
            meter.record(start, meter.clock.now_ordered());
        }
        pipe.settle(&mut meter)?;
        Ok(meter.finish())
    }
}

pub fn play<D: Device>(session: &Session, device: &D, case: &Case, rendezvous: &Rendezvous) -> Result<Outcome> {
    let (control, params, slots) = (session.control(), &case.params, rendezvous.batch as usize);
    let layout = Layout::new(params.size_bytes as usize, slots);
    let stage = Stage::for_two(session, device, case, 3 * layout.bytes(1) as u64)?;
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
    let mut pipe = stage.pipe(spec, Access::for_ops((!session.is_client()).then_some(params.op)), false)?;
    let mut plain = stage.pipe(PipeSpec { post_list: 1, messages: layout, ..spec }, Access::LOCAL, false)?;
    control.guard(|| {
        let joined = stage.join(session.peer(), &mut pipe.queues, 0..1)?;
        stage.join(session.peer(), &mut plain.queues, 0..1)?;
        let (mut opening, mut fetched) = (stage.open(), None);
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
            outcome.flow = Flow::new(messages, messages * params.size_bytes, cycles.elapsed_ns());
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
            params.verify.then(|| outcome.warn(Doubt::VerifyInTiming));
        }
        Ok(outcome)
    })
}
