//! The live migration of a virtual machine's memory, from the client to the server.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::stage::Stage;
use crate::device::{AccessFlags, Device, MemoryRegion, Opcode, Queues, SendFlags, Span};
use crate::engine::{Cancellation, MessageQp, MessageQpSpec, Operation, SlotLayout, Verification};
use crate::error::{Result, failed};
use crate::host::memory::Buffer;
use crate::plan::Case;
use crate::plan::workload::{DirtyModel, Migration};
use crate::report::{Outcome, Phase, Throughput, WarningKind};
use crate::scenario::End;

const BLOCK: usize = 64 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The machine's memory. A page that belongs to no region follows each one.
struct Image {
    buffer: Arc<Buffer>,
    page: usize,
    /// The pages of each region, numbered without the gaps.
    pages: Vec<Range<usize>>,
    regions: Vec<MemoryRegion>,
    registration_ns: u64,
}

#[derive(Clone, Serialize, Deserialize)]
struct Seen {
    registration_ns: u64,
    hash: Option<u128>,
}

impl Image {
    fn new<D: Device>(stage: &Stage<D>, migration: &Migration, granted: AccessFlags) -> Result<Self> {
        let page = migration.page_bytes as usize;
        let count = migration.regions as usize;
        let total = migration.memory_bytes as usize / page;
        let pages: Vec<_> = (0..count).map(|region| total * region / count..total * (region + 1) / count).collect();
        let buffer = Arc::new(D::allocate((total + count) * page, stage.params.pages())?);
        let register = |(gaps, pages): (usize, &Range<usize>)| {
            stage.device.register(
                &buffer,
                (pages.start + gaps) * page..(pages.end + gaps) * page,
                stage.access(granted),
            )
        };
        let started = Instant::now();
        let regions = pages.iter().enumerate().map(register).collect::<Result<_>>()?;
        Ok(Self { registration_ns: started.elapsed().as_nanos() as u64, buffer, page, pages, regions })
    }

    fn page_count(&self) -> usize {
        self.pages.last().map_or(0, |pages| pages.end)
    }

    fn offset(&self, page: usize) -> usize {
        (page + self.pages.partition_point(|pages| pages.end <= page)) * self.page
    }

    fn fill(&self, random: &mut fastrand::Rng, cancellation: &Cancellation) -> Result<()> {
        let mut bytes = vec![0; self.page];
        (0..self.page_count()).try_for_each(|page| {
            random.fill(&mut bytes);
            self.buffer.write(self.offset(page), &bytes);
            cancellation.check()
        })
    }

    /// Changes the pages that the machine would have in `elapsed_ns`, and marks them.
    fn dirty(&self, how: DirtyModel, elapsed_ns: u64, random: &mut fastrand::Rng) -> Vec<bool> {
        let total = self.page_count() as f64;
        let share = match how {
            DirtyModel::Share(share) => share,
            // Writes land on random pages, so some hit one that is dirty already.
            DirtyModel::BytesPerSec(rate) => {
                -(-(rate as f64) * elapsed_ns as f64 / 1e9 / self.page as f64 / total).exp_m1()
            }
        };
        let mut is_dirty = vec![false; self.page_count()];
        for page in random.choose_multiple(0..self.page_count(), (share * total).round() as usize) {
            is_dirty[page] = true;
            self.buffer.write(self.offset(page) + random.usize(..self.page - 8), &random.u64(..).to_ne_bytes());
        }
        is_dirty
    }

    /// One write for each run of dirty pages, split at a region's end and at `largest`.
    fn writes(&self, is_dirty: &[bool], targets: &[Span], largest: usize) -> Vec<Operation> {
        let mut writes = Vec::new();
        for ((pages, region), target) in self.pages.iter().zip(&self.regions).zip(targets) {
            let mut offset = 0;
            for sge in is_dirty[pages.clone()].chunk_by(|a, b| a == b).flat_map(|run| run.chunks(largest / self.page)) {
                let len = sge.len() * self.page;
                writes.extend(sge[0].then(|| {
                    Operation::new(Opcode::Write, region.local().part(offset, len), target.part(offset, len))
                }));
                offset += len;
            }
        }
        writes
    }

    /// Covers the gaps too, which nothing may have touched.
    fn hash(&self, cancellation: &Cancellation) -> Result<u128> {
        let mut hasher = Xxh3::new();
        let mut block = vec![0; BLOCK];
        let len = self.offset(self.page_count());
        for start in (0..len).step_by(BLOCK) {
            let block = &mut block[..BLOCK.min(len - start)];
            self.buffer.read(start, block);
            hasher.update(block);
            cancellation.check()?;
        }
        Ok(hasher.digest128())
    }
}

pub fn play<D: Device>(end: &End, device: &D, case: &Case, migration: &Migration) -> Result<Outcome> {
    let control = end.control();
    let params = &case.params;
    let is_source = end.is_client();
    let memory = migration.memory_bytes + u64::from(migration.regions) * migration.page_bytes;
    let (stage, ()) = control.exchange_part(Stage::new(end, device, case, memory), |_| ())?;
    let stage = stage.asleep(!is_source);
    let granted = if is_source { AccessFlags::LOCAL } else { AccessFlags::WRITE };
    let mut random = fastrand::Rng::with_seed(params.load.seed.unwrap_or(0));
    let mut prepare = || {
        let image = Image::new(&stage, migration, granted)?;
        if is_source {
            image.fill(&mut random, control.cancellation())?;
        }
        Ok(image)
    };
    let (image, targets) =
        control.exchange_part(prepare(), |image| image.regions.iter().map(MemoryRegion::remote).collect::<Vec<_>>())?;
    let spec = MessageQpSpec {
        depth: params.traffic.depth,
        signal_every: params.traffic.signal_every.unwrap_or(1),
        post_list: params.traffic.post_list,
        messages: SlotLayout::new(8, 1),
    };
    let mut pipe = stage.pipe(spec, granted)?;
    control.guard(|| {
        if !targets.iter().map(|target| target.size()).eq(image.regions.iter().map(|region| region.local().size())) {
            return Err(failed!("the peer offers other memory than was agreed"));
        }
        if !is_source {
            pipe.queues.arm(true)?;
        }
        let joined = stage.join(end.peer(), &mut pipe.queues, 0..1)?;
        let opening = stage.open();
        control.barrier()?;
        let rounds = match is_source {
            true => send(&stage, migration, &image, &targets, &mut pipe, &mut random)?,
            false => sleep_until_told(&stage, &mut pipe).map(|()| Vec::new())?,
        };
        let mut account = stage.account(
            &opening,
            Verification::default(),
            Seen { registration_ns: image.registration_ns, hash: None },
        );
        account.own.hash = params.run.verify.then(|| image.hash(control.cancellation())).transpose()?;
        let (mut outcome, [source, target]) = stage.settle(&joined, account)?;
        let registrations = [("client", &source), ("server", &target)];
        outcome.details.phases.extend(
            registrations.map(|(role, seen)| Phase::lasting(format!("register at the {role}"), seen.registration_ns)),
        );
        describe(&mut outcome, migration, rounds);
        if let Some(hash) = source.hash {
            outcome.details.checksum = Some(format!("{hash:032x}"));
            outcome.details.verified_messages = outcome.flow.messages;
            outcome.set_verdict((target.hash != source.hash).then(|| "the two images hash differently".into()));
        }
        Ok(outcome)
    })
}

fn send<D: Device>(
    stage: &Stage<D>,
    migration: &Migration,
    image: &Image,
    targets: &[Span],
    pipe: &mut MessageQp<D::Queues>,
    random: &mut fastrand::Rng,
) -> Result<Vec<Phase>> {
    let mut rounds = Vec::new();
    let mut is_dirty = vec![true; image.page_count()];
    let last = migration.rounds + 1;
    for round in 0..=last {
        let writes = image.writes(&is_dirty, targets, stage.params.traffic.size_bytes as usize);
        let messages = writes.len() as u64;
        let pages = is_dirty.iter().filter(|is_dirty| **is_dirty).count() as u64;
        let wake =
            Operation { flags: SendFlags::SOLICITED, ..Operation::new(Opcode::WriteImm, Span::default(), targets[0]) };
        writes.into_iter().chain((round == last).then_some(wake)).for_each(|write| _ = pipe.push(write));
        let mut meter = stage.meter(stage.end.control().cancellation(), None);
        pipe.settle(&mut meter)?;
        let elapsed_ns = meter.finish().elapsed_ns();
        let name = match round {
            0 => "full pass".into(),
            _ if round == last => "final round".into(),
            _ => format!("round {round}"),
        };
        rounds.push(Phase {
            name,
            flow: Throughput::new(messages, pages * migration.page_bytes, elapsed_ns),
            pages: Some(pages),
            latency: None,
        });
        stage.end.progress.set(f64::from(round + 1) / f64::from(last + 1));
        if round < last {
            is_dirty = image.dirty(migration.dirty, elapsed_ns, random);
        }
    }
    Ok(rounds)
}

/// The completion is looked for only once its event has come. The source's watchdog bounds the wait.
fn sleep_until_told<D: Device>(stage: &Stage<D>, pipe: &mut MessageQp<D::Queues>) -> Result<()> {
    let cancellation = stage.end.control().cancellation();
    while !pipe.queues.sleep(POLL_INTERVAL)? {
        cancellation.check()?;
    }
    let mut meter = stage.meter(cancellation, None);
    pipe.hear(&mut meter, &mut []).map(|()| _ = meter.finish())
}

fn describe(outcome: &mut Outcome, migration: &Migration, rounds: Vec<Phase>) {
    let Some(downtime_ns) = rounds.last().and_then(|round| round.flow.elapsed_ns) else { return };
    let total = |figure: fn(&Throughput) -> Option<u64>| rounds.iter().filter_map(|round| figure(&round.flow)).sum();
    outcome.flow =
        Throughput::new(total(|flow| flow.messages), total(|flow| flow.bytes), total(|flow| flow.elapsed_ns));
    outcome.details.downtime_ns = Some(downtime_ns);
    outcome.details.converged = Some(downtime_ns <= migration.max_downtime_ns);
    outcome.details.phases.extend(rounds);
    if downtime_ns > migration.max_downtime_ns {
        outcome.warn(WarningKind::NotConverged { downtime_ns });
    }
}
