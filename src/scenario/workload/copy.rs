//! A pipelined copy: the client offers chunks in a ring of slots, and the server pulls them.
//!
//! After the opening message, each end tells the other only a running count of chunks: the client of
//! those it has filled, and the server of those whose slots it returns.

use std::collections::VecDeque;
use std::fs::File;
use std::io::Read;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::stage::Stage;
use super::store::IncomingFile;
use crate::device::{AccessFlags, Device, MemoryRegion, Opcode, Span};
use crate::engine::{Measurement, MessageQp, MessageQpSpec, Meter, Operation, SlotLayout, Verification};
use crate::error::{Result, failed, unsupported, usage};
use crate::host::memory::Buffer;
use crate::plan::Case;
use crate::plan::workload::FileCopy;
use crate::report::{Outcome, Phase, Throughput, WarningKind};
use crate::scenario::End;
use crate::units::Length;

/// The length of the whole, and where the slots are.
const OPENING_LEN: usize = 8 + Span::ENCODED_LEN;

/// The time that one end spent.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Spent {
    disk_ns: u64,
    /// With reads in flight and nothing else to do.
    network_ns: u64,
}

struct Ring {
    region: MemoryRegion,
    layout: SlotLayout,
    total: u64,
    chunks: u64,
    /// One chunk: on its way between a slot and the disk, or else the pattern that both ends know.
    staging: Vec<u8>,
    hasher: Xxh3,
    verifies: bool,
    has_wrong_chunk: bool,
    spent: Spent,
}

fn count_in(message: &Buffer, offset: usize) -> u64 {
    let mut bytes = [0; 8];
    message.read(offset, &mut bytes);
    u64::from_le_bytes(bytes)
}

impl Ring {
    /// The offset of a chunk's slot, and the chunk's length.
    fn place(&self, chunk: u64) -> (usize, usize) {
        let size = self.layout.size as u64;
        (
            self.layout.offset(0, (chunk % self.layout.slots as u64) as usize),
            size.min(self.total - chunk * size) as usize,
        )
    }

    /// Counts travel for this many chunks at once, since each costs packets.
    fn stride(&self) -> u64 {
        self.layout.slots.div_ceil(4) as u64
    }

    /// Makes the pattern differ from chunk to chunk, and returns how many of its bytes that took.
    fn stamp(&mut self, chunk: u64, len: usize) -> usize {
        let stamp = &(chunk + 1).to_le_bytes()[..len.min(8)];
        self.staging[..stamp.len()].copy_from_slice(stamp);
        stamp.len()
    }

    fn fill(&mut self, chunk: u64, file: Option<&mut File>, meter: &Meter) -> Result<()> {
        let (offset, mut len) = self.place(chunk);
        if let Some(file) = file {
            let bytes = &mut self.staging[..len];
            let start = meter.clock.now();
            file.read_exact(bytes).map_err(|error| failed!("cannot read the file ({error}); has it shrunk?"))?;
            self.spent.disk_ns += meter.clock.nanos_since(start);
            self.hasher.update(bytes);
        } else {
            len = self.stamp(chunk, len);
        }
        self.region.buffer().write(offset, &self.staging[..len]);
        Ok(())
    }

    fn offer<D: Device>(
        &mut self,
        pipe: &mut MessageQp<D::Queues>,
        meter: &mut Meter,
        mut file: Option<File>,
    ) -> Result<()> {
        pipe.say(meter, &[&self.total.to_le_bytes()[..], &self.region.remote().encode()].concat())?;
        let mut filled = 0;
        while meter.messages() < self.chunks {
            let fillable = (meter.messages() + self.layout.slots as u64).min(self.chunks).min(filled + self.stride());
            if filled < fillable {
                (filled..fillable).try_for_each(|chunk| self.fill(chunk, file.as_mut(), meter))?;
                filled = fillable;
                meter.note_progress()?;
                pipe.say(meter, &filled.to_le_bytes())?;
                continue;
            }
            let returned = pipe.hear_with(meter, count_in)?;
            if !(meter.messages()..=filled).contains(&returned) {
                return Err(failed!("the peer returned slots that it never had"));
            }
            meter.count(returned - meter.messages());
        }
        pipe.settle(meter)
    }

    fn empty(&mut self, chunk: u64, file: Option<&mut IncomingFile>, meter: &Meter) -> Result<()> {
        let (offset, len) = self.place(chunk);
        if let Some(file) = file {
            let bytes = &mut self.staging[..len];
            self.region.buffer().read(offset, bytes);
            self.hasher.update(bytes);
            let start = meter.clock.now();
            file.write(bytes)?;
            self.spent.disk_ns += meter.clock.nanos_since(start);
        } else if self.verifies {
            self.stamp(chunk, len);
            self.has_wrong_chunk |= !self.region.buffer().holds(offset, &self.staging[..len]);
        }
        Ok(())
    }

    fn pull<D: Device>(
        &mut self,
        pipe: &mut MessageQp<D::Queues>,
        meter: &mut Meter,
        mut file: Option<&mut IncomingFile>,
    ) -> Result<()> {
        let mut opening = [0; OPENING_LEN];
        pipe.hear(meter, &mut opening)?;
        let remote = opening.last_chunk().map(|span| Span::decode(*span)).unwrap_or_default();
        if !opening.starts_with(&self.total.to_le_bytes()) || remote.size() < self.layout.bytes(1) {
            return Err(failed!("the peer offers another file than was agreed"));
        }
        let mut reads = VecDeque::with_capacity(self.layout.slots);
        let mut emptied = 0;
        let mut returned = 0;
        while returned < self.chunks {
            let start = meter.clock.now();
            if let Some(filled) = pipe.try_hear(meter, count_in)? {
                if filled > (returned + self.layout.slots as u64).min(self.chunks) {
                    return Err(failed!("the peer offers more chunks than it has slots"));
                }
                for (offset, len) in (emptied + reads.len() as u64..filled).map(|chunk| self.place(chunk)) {
                    reads.push_back(pipe.push(Operation::new(
                        Opcode::Read,
                        self.region.local().part(offset, len),
                        remote.part(offset, len),
                    )));
                }
                pipe.flush()?;
            } else if reads.front().is_some_and(|read| *read <= pipe.completed()) {
                reads.pop_front();
                self.empty(emptied, file.as_deref_mut(), meter)?;
                emptied += 1;
                if emptied - returned >= self.stride() || reads.is_empty() {
                    returned = emptied;
                    pipe.say(meter, &returned.to_le_bytes())?;
                }
                continue;
            } else {
                pipe.turn(meter)?;
            }
            self.spent.network_ns += if reads.is_empty() { 0 } else { meter.clock.nanos_since(start) };
        }
        pipe.settle(meter)
    }
}

/// The file that the client reads, and the one that the server writes.
fn open_files<'a>(end: &'a End, case: &Case, copy: &FileCopy) -> Result<(Option<File>, Option<IncomingFile<'a>>)> {
    match (&case.source, &copy.name, &end.store) {
        (Some(path), ..) => File::open(path)
            .map(|file| (Some(file), None))
            .map_err(|error| usage!("cannot read {}: {error}", path.display())),
        (None, Some(name), Some(store)) => Ok((None, Some(store.receive(name, copy.total_bytes)?))),
        (None, Some(_), None) => {
            Err(unsupported!("the server stores no files; start it with --dir FOLDER, or use --bytes"))
        }
        (None, None, _) => Ok((None, None)),
    }
}

pub fn play<D: Device>(end: &End, device: &D, case: &Case, copy: &FileCopy) -> Result<Outcome> {
    let control = end.control();
    let params = &case.params;
    let is_sender = end.is_client();
    let layout = SlotLayout::new(params.traffic.size_bytes as usize, params.traffic.depth as usize);
    let stage = Stage::new(end, device, case, layout.bytes(1) as u64 + params.traffic.size_bytes);
    let stage = control.exchange_part(stage, |_| ())?.0.asleep(is_sender);
    let ((source, mut incoming), ()) = control.exchange_part(open_files(end, case, copy), |_| ())?;
    let granted = if is_sender { AccessFlags::READ } else { AccessFlags::LOCAL };
    let mut ring = Ring {
        region: stage.region(layout.bytes(1), granted)?,
        layout,
        total: copy.total_bytes,
        chunks: copy.total_bytes.div_ceil(params.traffic.size_bytes),
        staging: vec![0; layout.size],
        hasher: Xxh3::new(),
        verifies: params.run.verify,
        has_wrong_chunk: false,
        spent: Spent::default(),
    };
    fastrand::Rng::with_seed(copy.total_bytes).fill(&mut ring.staging);
    if is_sender && source.is_none() {
        (0..layout.slots).for_each(|slot| ring.region.buffer().write(layout.offset(0, slot), &ring.staging));
    }
    let spec = MessageQpSpec {
        depth: params.traffic.depth + 8,
        signal_every: 1,
        post_list: 1,
        messages: SlotLayout::new(OPENING_LEN, 16),
    };
    let mut pipe = stage.pipe(spec, granted)?;
    control.guard(|| {
        let joined = stage.join(end.peer(), &mut pipe.queues, 0..1)?;
        let opening = stage.open();
        control.barrier()?;
        let mut meter = stage.meter(control.cancellation(), is_sender.then_some(Length::Count(ring.chunks.max(1))));
        if is_sender {
            ring.offer::<D>(&mut pipe, &mut meter, source)?
        } else {
            ring.pull::<D>(&mut pipe, &mut meter, incoming.as_mut())?
        }
        let measurement = meter.finish();
        let hash = copy.name.as_ref().map(|_| ring.hasher.digest128());
        let is_intact = control.exchange(Ok((hash, ring.has_wrong_chunk)))? == (hash, false) && !ring.has_wrong_chunk;
        let started = std::time::Instant::now();
        incoming.take().filter(|_| is_intact).map_or(Ok(()), IncomingFile::keep)?;
        let stored_ns = started.elapsed().as_nanos() as u64;
        // Flushing a large file to a slow disk has no bound but the server's limit on a case.
        control.send(&())?;
        control.await_end::<()>()?;
        let verification = Verification {
            checked: ring.chunks,
            fault: (!is_intact).then(|| "the copy differs from its source, so nothing was stored".into()),
        };
        let account = stage.account(
            &opening,
            if is_sender { verification } else { Verification::default() },
            (ring.spent.clone(), stored_ns),
        );
        let (mut outcome, [(sender, _), (receiver, stored_ns)]) = stage.settle(&joined, account)?;
        outcome.details.checksum = hash.map(|hash| format!("{hash:032x}"));
        outcome.details.phases.push(Phase::lasting("await the network", receiver.network_ns));
        let on_disk =
            [("read the disk", sender.disk_ns), ("write the disk", receiver.disk_ns), ("flush and rename", stored_ns)];
        outcome.details.phases.extend(
            on_disk.into_iter().filter(|_| copy.name.is_some()).map(|(name, nanos)| Phase::lasting(name, nanos)),
        );
        describe(&mut outcome, copy, &measurement);
        Ok(outcome)
    })
}

fn describe(outcome: &mut Outcome, copy: &FileCopy, measurement: &Measurement) {
    outcome.flow = Throughput::new(measurement.messages, copy.total_bytes, measurement.elapsed_ns());
    outcome.intervals = measurement
        .intervals
        .series(measurement.elapsed_ns().max(1), copy.total_bytes as f64 / measurement.messages.max(1) as f64);
    if outcome.params.run.verify && copy.name.is_none() {
        outcome.warn(WarningKind::VerifyInTiming);
    }
}
