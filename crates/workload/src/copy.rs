//! A pipelined copy: the client offers chunks in a ring of slots, and the server pulls them.
//!
//! After the opening message, each end tells the other only a running count of chunks: the client of
//! those it has filled, and the server of those whose slots it returns.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;
use std::time::Instant;

use device::memory::{HostMemory, HostView};
use device::{AccessFlags, DataPath, MemoryRegion, RemoteBuffer};
use engine::{MessageQp, MessageQpSpec, Meter, Operation, SlotLayout, Tally, Verification};
use model::error::{Result, failed, unsupported, usage};
use model::hardware::Opcode;
use model::plan::Case;
use model::plan::workload::FileCopy;
use model::report::{Outcome, Phase, Throughput, WarningKind};
use model::units::Length;
use xxhash_rust::xxh3::Xxh3;

use link::control::Ready;
use link::workload::harness::{
    self, End, FirstStep, Harness, PartialResult, Pass, Requirements, ScenarioSteps, Threading,
};
use link::workload::messages::{CopyCheck, CopyDetails, CopyTimes};
use link::workload::store::IncomingFile;
use link::{Connection, EndSummary};

/// The first message holds the total length, and where the slots are.
const OPENING_LEN: usize = 8 + RemoteBuffer::ENCODED_LEN;

struct ChunkRing {
    region: MemoryRegion,
    memory: HostView,
    layout: SlotLayout,
    total: u64,
    chunks: u64,
    /// One chunk: on its way between a slot and the disk, or else the pattern that both ends know.
    staging: Vec<u8>,
    hasher: Xxh3,
    verifies: bool,
    has_wrong_chunk: bool,
    times: CopyTimes,
}

fn count_in(message: &HostMemory, offset: usize) -> u64 {
    let mut bytes = [0; 8];
    message.read(offset, &mut bytes);
    u64::from_le_bytes(bytes)
}

impl ChunkRing {
    /// The offset of a chunk's slot, and the chunk's length.
    fn slot_of(&self, chunk: u64) -> (usize, usize) {
        let size = self.layout.size as u64;
        (
            self.layout.offset(0, (chunk % self.layout.slots as u64) as usize),
            size.min(self.total - chunk * size) as usize,
        )
    }

    /// A count is sent only after this many chunks, since each costs packets.
    fn chunks_per_message(&self) -> u64 {
        self.layout.slots.div_ceil(4) as u64
    }

    /// Makes the pattern differ from chunk to chunk, and returns how many of its bytes that took.
    fn stamp(&mut self, chunk: u64, len: usize) -> usize {
        let stamp = &(chunk + 1).to_le_bytes()[..len.min(8)];
        self.staging[..stamp.len()].copy_from_slice(stamp);
        stamp.len()
    }

    fn fill(&mut self, chunk: u64, file: Option<&mut File>, meter: &Meter) -> Result<()> {
        let (offset, mut len) = self.slot_of(chunk);
        if let Some(file) = file {
            let bytes = &mut self.staging[..len];
            let start = meter.clock.now();
            file.read_exact(bytes).map_err(|error| failed!("cannot read the file ({error}); has it shrunk?"))?;
            self.times.disk_ns += meter.clock.nanos_since(start);
            self.hasher.update(bytes);
        } else {
            len = self.stamp(chunk, len);
        }
        self.memory.write(offset, &self.staging[..len]);
        Ok(())
    }

    fn offer<P: DataPath>(&mut self, qp: &mut MessageQp<P>, meter: &mut Meter, mut file: Option<File>) -> Result<()> {
        qp.send(meter, &[&self.total.to_le_bytes()[..], &self.region.remote().encode()].concat())?;
        let mut filled = 0;
        while meter.messages() < self.chunks {
            let fillable =
                (meter.messages() + self.layout.slots as u64).min(self.chunks).min(filled + self.chunks_per_message());
            if filled < fillable {
                (filled..fillable).try_for_each(|chunk| self.fill(chunk, file.as_mut(), meter))?;
                filled = fillable;
                meter.note_progress()?;
                qp.send(meter, &filled.to_le_bytes())?;
                continue;
            }
            let returned = qp.receive_with(meter, count_in)?;
            if !(meter.messages()..=filled).contains(&returned) {
                return Err(failed!("the peer returned slots that it never had"));
            }
            meter.count(returned - meter.messages());
        }
        if file.is_some_and(|mut file| file.read(&mut [0]).is_ok_and(|len| len > 0)) {
            return Err(failed!("the file has grown, so nothing was stored; copy it when nothing writes to it"));
        }
        qp.drain(meter)
    }

    fn empty(&mut self, chunk: u64, file: Option<&mut IncomingFile>, meter: &Meter) -> Result<()> {
        let (offset, len) = self.slot_of(chunk);
        if let Some(file) = file {
            let bytes = &mut self.staging[..len];
            self.memory.read(offset, bytes);
            self.hasher.update(bytes);
            let start = meter.clock.now();
            file.write(bytes)?;
            self.times.disk_ns += meter.clock.nanos_since(start);
        } else if self.verifies {
            self.stamp(chunk, len);
            self.has_wrong_chunk |= !self.memory.equals(offset, &self.staging[..len]);
        }
        Ok(())
    }

    fn pull<P: DataPath>(
        &mut self,
        qp: &mut MessageQp<P>,
        meter: &mut Meter,
        mut file: Option<&mut IncomingFile>,
    ) -> Result<()> {
        let mut opening = [0; OPENING_LEN];
        qp.receive(meter, &mut opening)?;
        let remote = opening.last_chunk().map(|bytes| RemoteBuffer::decode(*bytes)).unwrap_or_default();
        if !opening.starts_with(&self.total.to_le_bytes()) || remote.size() < self.layout.bytes(1) {
            return Err(failed!("the peer offers another file than was agreed"));
        }
        let mut reads = VecDeque::with_capacity(self.layout.slots);
        let mut emptied = 0;
        let mut returned = 0;
        while returned < self.chunks {
            let start = meter.clock.now();
            if let Some(filled) = qp.try_receive(meter, count_in)? {
                if filled > (returned + self.layout.slots as u64).min(self.chunks) {
                    return Err(failed!("the peer offers more chunks than it has slots"));
                }
                for (offset, len) in (emptied + reads.len() as u64..filled).map(|chunk| self.slot_of(chunk)) {
                    reads.push_back(qp.push(Operation::new(
                        Opcode::Read,
                        self.region.local().part(offset, len),
                        remote.part(offset, len),
                    )));
                }
                qp.flush()?;
            } else if reads.front().is_some_and(|read| *read <= qp.completed()) {
                reads.pop_front();
                self.empty(emptied, file.as_deref_mut(), meter)?;
                emptied += 1;
                if emptied - returned >= self.chunks_per_message() || reads.is_empty() {
                    returned = emptied;
                    qp.send(meter, &returned.to_le_bytes())?;
                }
                continue;
            } else {
                qp.poll(meter)?;
            }
            self.times.network_ns += if reads.is_empty() { 0 } else { meter.clock.nanos_since(start) };
        }
        qp.drain(meter)
    }
}

/// The file that the client reads, and the one that the server writes.
fn open_files<'a>(end: &'a End, case: &Case, copy: &FileCopy) -> Result<(Option<File>, Option<IncomingFile<'a>>)> {
    match (&case.source, &copy.name, &end.rank.config.store) {
        (Some(path), ..) => File::open(path)
            .map(|file| (Some(file), None))
            .map_err(|error| usage!("cannot read {}: {error}", path.display())),
        (None, Some(name), Some(store)) => Ok((None, Some(store.receive(name, copy.total_bytes, case.file_mode)?))),
        (None, Some(_), None) => {
            Err(unsupported!("the server stores no files; start it with --dir FOLDER, or use --bytes"))
        }
        (None, None, _) => Ok((None, None)),
    }
}

struct PipelinedCopy<'a, P: DataPath> {
    qp: MessageQp<P>,
    settings: &'a FileCopy,
    ring: ChunkRing,
    source: Option<File>,
    destination: Option<IncomingFile<'a>>,
}

pub fn run<'a, P: DataPath>(end: &'a End<'a>, settings: &'a FileCopy) -> Result<Outcome> {
    let params = &end.case.params;
    let is_sender = end.is_client();
    let layout = SlotLayout::new(params.traffic.size_bytes as usize, params.traffic.depth as usize);
    let requirements = Requirements {
        demand: end.demand(layout.bytes(1) as u64 + params.traffic.size_bytes, 1, params.traffic.depth + 16),
        threading: if is_sender { Threading::SleepingCaller } else { Threading::Caller },
        first_step: FirstStep::Ready,
        warms_up: false,
    };
    harness::run(end, requirements, |harness| {
        let files = open_files(harness.end, harness.case, settings);
        let ((source, destination), Ready) = harness.control().exchange_part(files, |_| Ready)?;
        let granted = if is_sender { AccessFlags::READ } else { AccessFlags::LOCAL };
        let region = harness.port.new_region(layout.bytes(1), granted)?;
        let mut ring = ChunkRing {
            memory: region.buffer().require_host_view()?,
            region,
            layout,
            total: settings.total_bytes,
            chunks: settings.total_bytes.div_ceil(params.traffic.size_bytes),
            staging: vec![0; layout.size],
            hasher: Xxh3::new(),
            verifies: params.run.verify,
            has_wrong_chunk: false,
            times: CopyTimes::default(),
        };
        fastrand::Rng::with_seed(settings.total_bytes).fill(&mut ring.staging);
        if is_sender && source.is_none() {
            (0..layout.slots).for_each(|slot| ring.memory.write(layout.offset(0, slot), &ring.staging));
        }
        let spec = MessageQpSpec {
            depth: params.traffic.depth + 8,
            signal_every: 1,
            post_list: 1,
            inline_bytes: harness.inline_room(OPENING_LEN),
            // Each count frees or fills a slot, so a receive for each means that none ever has to wait.
            messages: SlotLayout::new(OPENING_LEN, (layout.slots + 2).max(16)),
        };
        Ok(PipelinedCopy { qp: harness.message_qp::<P>(spec, granted)?, settings, ring, source, destination })
    })
}

impl<P: DataPath> ScenarioSteps for PipelinedCopy<'_, P> {
    type Measured = Tally;

    fn connect(&mut self, harness: &Harness) -> Result<Connection> {
        harness.connect_timed(harness.end.peer(), &mut self.qp.path, 0..1)
    }

    fn run(&mut self, harness: &Harness, pass: Pass) -> Result<Tally> {
        harness.control().barrier()?;
        let is_sender = harness.end.is_client();
        let all_chunks = Pass { length: Length::Count(self.ring.chunks.max(1)), ..pass };
        let mut meter = harness.start_meter(is_sender.then_some(all_chunks));
        if is_sender {
            self.ring.offer(&mut self.qp, &mut meter, self.source.take())?;
        } else {
            self.ring.pull(&mut self.qp, &mut meter, self.destination.as_mut())?;
        }
        Ok(meter.finish())
    }

    fn adjust_partial(&mut self, _: &Harness, part: &mut PartialResult) {
        part.sent.counts.bytes = part.sent.counts.bytes.min(self.settings.total_bytes);
    }

    fn finish(
        &mut self,
        harness: &Harness,
        measurement: Self::Measured,
        mut own: EndSummary,
        outcome: &mut Outcome,
    ) -> Result<Vec<EndSummary>> {
        let Self { ring, settings, .. } = self;
        let control = harness.control();
        let is_file = settings.name.is_some();
        let hash = is_file.then(|| ring.hasher.digest128());
        let peer_check = control.exchange(Ok(CopyCheck(hash, ring.has_wrong_chunk)))?;
        let is_intact = peer_check == CopyCheck(hash, false) && !ring.has_wrong_chunk;
        let started = Instant::now();
        self.destination.take().filter(|_| is_intact).map_or(Ok(()), IncomingFile::keep)?;
        let stored_ns = started.elapsed().as_nanos() as u64;
        // Flushing a large file to a slow disk has no bound but the server's limit on a case.
        control.send(&Ready)?;
        control.await_end::<Ready>()?;
        let fault = (!is_intact).then(|| "the copy differs from its source, so nothing was stored".into());
        if harness.end.is_client() {
            own.verification = Verification { checked: ring.chunks, fault };
        }
        let details: CopyDetails = (ring.times.clone(), stored_ns);
        let (ends, [(sender, _), (receiver, stored_ns)]) = harness.exchange_summaries(own, details)?;

        let elapsed_ns = measurement.elapsed_ns();
        let mean_chunk = settings.total_bytes as f64 / measurement.messages.max(1) as f64;
        outcome.flow = Throughput::new(measurement.messages, settings.total_bytes, elapsed_ns);
        outcome.intervals = measurement.intervals.series(elapsed_ns.max(1), mean_chunk);
        outcome.details.checksum = hash.map(|hash| format!("{hash:032x}"));
        outcome.details.phases.push(Phase::lasting("await the network", receiver.network_ns));
        if is_file {
            outcome.details.phases.extend([
                Phase::lasting("read the disk", sender.disk_ns),
                Phase::lasting("write the disk", receiver.disk_ns),
                Phase::lasting("flush and rename", stored_ns),
            ]);
        } else if ring.verifies {
            outcome.warn(WarningKind::VerifyInTiming);
        }
        Ok(ends)
    }
}
