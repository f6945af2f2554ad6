//! A rendezvous: the server advertises buffers, and the client gets or puts them. For comparison, the
//! same bytes then go as plain sends, copied through buffers that were registered beforehand.

use device::memory::Buffer;
use device::{AccessFlags, DataPath, MemoryRegion, RemoteBuffer};
use engine::{MessageQp, MessageQpSpec, Meter, Operation, SlotLayout, Tally, Verifier};
use model::error::{Result, failed};
use model::hardware::Opcode;
use model::plan::workload::{RegistrationMode, Rendezvous};
use model::report::{Outcome, Phase, Throughput};
use model::stats::{Definition, Recorder};

use link::workload::harness::{
    self, End, FirstStep, Harness, PartialResult, Pass, Requirements, ScenarioSteps, Threading,
};
use link::{Connection, EndSummary};

const DONE: u8 = 1;
const STOP: u8 = 2;
/// Enough plain sends for a median.
const MOST_COMPARISONS: u64 = 1000;

/// One end's buffers.
struct Batch {
    buffer: Buffer,
    layout: SlotLayout,
    regions: Vec<MemoryRegion>,
    granted: AccessFlags,
    registers_each: bool,
    registrations: Recorder,
    is_client: bool,
    /// The data starts at this end.
    is_source: bool,
    verifier: Option<Verifier>,
    transfers: u64,
}

impl Batch {
    fn offsets(&self) -> impl Iterator<Item = (usize, usize)> + use<> {
        let layout = self.layout;
        (0..layout.slots).map(move |slot| (slot, layout.offset(0, slot)))
    }

    fn register(&mut self, harness: &Harness, meter: &Meter) -> Result<()> {
        if self.regions.is_empty() || self.registers_each {
            let start = meter.clock.now();
            self.regions.clear();
            for (_, offset) in self.offsets() {
                self.regions.push(harness.port.register(
                    &self.buffer,
                    offset..offset + self.layout.size,
                    self.granted,
                )?);
            }
            self.registrations.record(meter.clock.nanos_since(start));
        }
        Ok(())
    }

    /// Making the bytes takes longer than moving them, so the client waits for it before it starts timing.
    fn fill<P: DataPath>(&self, qp: &mut MessageQp<P>, meter: &mut Meter) -> Result<()> {
        let Some(verifier) = &self.verifier else { return Ok(()) };
        // First, since Soft-iWARP reads an unsignaled write's bytes until the server has them.
        if self.is_client {
            qp.receive(meter, &mut [0])?;
        }
        for (slot, offset) in self.offsets().filter(|_| self.is_source) {
            verifier.fill(&self.buffer, offset, self.layout.size, slot, self.transfers)?;
        }
        if self.is_client { Ok(()) } else { qp.send(meter, &[DONE]) }
    }

    /// Ends a transfer.
    fn check<P: DataPath>(&mut self, qp: &mut MessageQp<P>, meter: &mut Meter) -> Result<()> {
        let offsets = self.offsets();
        let number = self.transfers;
        self.transfers += 1;
        let Some(verifier) = &mut self.verifier else { return Ok(()) };
        if self.is_client {
            qp.send(meter, &[DONE])?
        } else {
            qp.receive(meter, &mut [0])?
        }
        if !self.is_source {
            offsets.for_each(|(slot, offset)| verifier.check(&self.buffer, offset, self.layout.size, slot, number));
        }
        Ok(())
    }
}

struct Getput<P: DataPath> {
    rendezvous_qp: MessageQp<P>,
    plain_qp: MessageQp<P>,
    batch: Batch,
}

/// What the client measured.
struct CycleTimes {
    cycles: Tally,
    advertisement_waits: Recorder,
    transfers: Recorder,
}

pub fn run<P: DataPath>(end: &End, rendezvous: &Rendezvous) -> Result<Outcome> {
    let params = &end.case.params;
    let op = params.traffic.op;
    let is_client = end.is_client();
    let layout = SlotLayout::new(params.traffic.size_bytes as usize, rendezvous.batch as usize);
    let plain_slots = SlotLayout::new(layout.size, layout.slots + 1);
    let requirements = Requirements {
        demand: end.demand(3 * plain_slots.bytes(1) as u64, 2, rendezvous.batch + 1),
        threading: Threading::Caller,
        first_step: FirstStep::PollingCore,
        warms_up: true,
    };
    harness::run(end, requirements, |harness| {
        let batch = Batch {
            buffer: harness.port.allocate(layout.bytes(1))?,
            layout,
            regions: Vec::with_capacity(layout.slots),
            granted: AccessFlags::for_ops((!is_client).then_some(op)),
            registers_each: rendezvous.register == RegistrationMode::Each,
            registrations: Recorder::default(),
            is_client,
            is_source: is_client == (op == Opcode::Write),
            verifier: params.run.verify.then(|| Verifier::new(true)),
            transfers: 0,
        };
        let advertisement_len = layout.slots * RemoteBuffer::ENCODED_LEN;
        let spec = MessageQpSpec {
            depth: rendezvous.batch + 1,
            signal_every: rendezvous.batch + 1,
            post_list: rendezvous.batch,
            inline_bytes: harness.inline_room(advertisement_len.max(layout.size)),
            messages: SlotLayout::new(advertisement_len, 2),
        };
        Ok(Getput {
            rendezvous_qp: harness.message_qp::<P>(spec, batch.granted)?,
            plain_qp: harness
                .message_qp(MessageQpSpec { post_list: 1, messages: plain_slots, ..spec }, AccessFlags::LOCAL)?,
            batch,
        })
    })
}

impl<P: DataPath> Getput<P> {
    /// The server's part.
    fn advertise(&mut self, harness: &Harness) -> Result<()> {
        let Self { rendezvous_qp: qp, batch, .. } = self;
        let mut meter = harness.start_meter(None);
        let mut answer = [STOP];
        loop {
            batch.fill(qp, &mut meter)?;
            qp.receive(&mut meter, &mut answer)?;
            if answer != [DONE] {
                qp.drain(&mut meter)?;
                meter.stop();
                return Ok(());
            }
            batch.register(harness, &meter)?;
            qp.send_with(&mut meter, batch.regions.len() * RemoteBuffer::ENCODED_LEN, |message, start| {
                let offsets = (start..).step_by(RemoteBuffer::ENCODED_LEN);
                offsets.zip(&batch.regions).for_each(|(at, region)| message.write(at, &region.remote().encode()));
            })?;
            batch.check(qp, &mut meter)?;
        }
    }

    /// The client's part.
    fn transfer(&mut self, harness: &Harness, pass: Pass) -> Result<CycleTimes> {
        let Self { rendezvous_qp: qp, batch, .. } = self;
        let traffic = &harness.params.traffic;
        let mut advertisement = vec![0; batch.layout.slots * RemoteBuffer::ENCODED_LEN];
        let mut advertisement_waits = Recorder::default();
        let mut transfers = Recorder::default();
        let mut meter = harness.start_meter(Some(pass));
        let clock = meter.clock;
        batch.fill(qp, &mut meter)?;
        while meter.has_more(pass.length) {
            let start = clock.now();
            qp.send(&mut meter, &[DONE])?;
            qp.receive(&mut meter, &mut advertisement)?;
            let advertised = clock.now_ordered();
            batch.register(harness, &meter)?;
            for (encoded, region) in advertisement.as_chunks().0.iter().zip(&batch.regions) {
                let remote = Some(RemoteBuffer::decode(*encoded)).filter(|remote| remote.size() == batch.layout.size);
                let remote = remote.ok_or_else(|| failed!("the peer advertises other buffers than were agreed"))?;
                let operation = Operation::new(traffic.op, region.local(), remote);
                qp.push(operation.inline_up_to(traffic.inline_bytes.unwrap_or(0), &batch.buffer));
            }
            let posted = clock.now();
            qp.drain(&mut meter)?;
            let end = clock.now_ordered();
            advertisement_waits.record(clock.nanos_between(start, advertised));
            transfers.record(clock.nanos_between(posted, end));
            meter.record(start, end);
            meter.count(1);
            batch.check(qp, &mut meter)?;
            batch.fill(qp, &mut meter)?;
        }
        qp.send(&mut meter, &[STOP])?;
        qp.drain(&mut meter)?;
        Ok(CycleTimes { cycles: meter.finish(), advertisement_waits, transfers })
    }

    /// For a get the client asks and the data answers. For a put the data goes and the server answers.
    fn send_plainly(&mut self, harness: &Harness) -> Result<Tally> {
        let Self { plain_qp: qp, batch, .. } = self;
        let memory = batch.buffer.require_host_view()?;
        let size = batch.layout.size;
        let is_source = batch.is_source;
        let is_get = harness.params.traffic.op == Opcode::Read;
        let signal = |qp: &mut MessageQp<P>, meter: &mut Meter| {
            if is_source { qp.receive(meter, &mut [0]) } else { qp.send(meter, &[DONE]) }
        };
        let mut meter = harness.start_meter(None);
        for _ in 0..batch.transfers.min(MOST_COMPARISONS) {
            batch.fill(qp, &mut meter)?;
            let start = meter.clock.now();
            if is_get {
                signal(qp, &mut meter)?;
            }
            for (_, own) in batch.offsets() {
                if is_source {
                    qp.send_with(&mut meter, size, |message, at| message.copy_from(at, &memory, own, size))?;
                } else {
                    qp.receive_with(&mut meter, |message, at| memory.copy_from(own, message, at, size))?;
                }
            }
            if !is_get {
                signal(qp, &mut meter)?;
            }
            meter.record(start, meter.clock.now_ordered());
            batch.check(qp, &mut meter)?;
        }
        qp.drain(&mut meter)?;
        Ok(meter.finish())
    }
}

impl<P: DataPath> ScenarioSteps for Getput<P> {
    type Measured = Option<CycleTimes>;

    fn connect(&mut self, harness: &Harness) -> Result<Connection> {
        let connection = harness.connect_timed(harness.end.peer(), &mut self.rendezvous_qp.path, 0..1)?;
        harness.connect_timed(harness.end.peer(), &mut self.plain_qp.path, 0..1)?;
        Ok(connection)
    }

    fn run(&mut self, harness: &Harness, pass: Pass) -> Result<Self::Measured> {
        if self.batch.registers_each {
            self.batch.registrations = Recorder::default();
        }
        harness.control().barrier()?;
        if self.batch.is_client {
            self.transfer(harness, pass).map(Some)
        } else {
            self.advertise(harness).map(|()| None)
        }
    }

    fn adjust_partial(&mut self, _: &Harness, part: &mut PartialResult) {
        // The meter counts transfers, each of a whole batch.
        let batch = self.batch.layout.slots as u64;
        part.sent.counts.messages *= batch;
        part.sent.intervals = part.sent.intervals.times(batch);
        part.sent.counts.bytes *= batch;
    }

    fn finish(
        &mut self,
        harness: &Harness,
        times: Self::Measured,
        mut own: EndSummary,
        outcome: &mut Outcome,
    ) -> Result<Vec<EndSummary>> {
        harness.control().barrier()?;
        let sends = self.send_plainly(harness)?;
        own.verification = self.batch.verifier.take().unwrap_or_default().result;
        let (ends, [at_client, at_server]) = harness.exchange_summaries(own, self.batch.registrations.clone())?;
        if let Some(CycleTimes { cycles, advertisement_waits, transfers }) = times {
            let messages = cycles.messages * self.batch.layout.slots as u64;
            outcome.flow =
                Throughput::new(messages, messages * self.batch.layout.size as u64, cycles.latency.total_ns());
            outcome.latency = cycles.latency.summary(Definition::Step);
            outcome.details.phases.extend([
                Phase::repeated("register at the client", &at_client),
                Phase::repeated("register at the server", &at_server),
                Phase::repeated("await the advertisement", &advertisement_waits),
                Phase::repeated("transfer", &transfers),
                Phase::repeated("plain send instead", &sends.latency),
            ]);
            let median = |measurement: &Tally| measurement.latency.summary(Definition::Step)?.p50_ns;
            outcome.details.beats_send = median(&cycles).zip(median(&sends)).map(|(cycle, send)| cycle < send);
        }
        Ok(ends)
    }
}
