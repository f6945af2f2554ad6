//! The live migration of a virtual machine's memory, from the client to the server.

use std::ops::Range;
use std::time::{Duration, Instant};

use device::memory::HostView;
use device::{AccessFlags, DataPath, MemoryRegion, RemoteBuffer, Sge};
use engine::{Cancellation, MessageQp, MessageQpSpec, Operation, SlotLayout, Verification};
use model::error::{Result, failed};
use model::hardware::Opcode;
use model::plan::workload::{DirtyModel, Migration};
use model::report::{Outcome, Phase, Throughput, WarningKind};
use xxhash_rust::xxh3::Xxh3;

use link::workload::harness::{
    self, End, FirstStep, Harness, PartialResult, Pass, Requirements, ScenarioSteps, Threading,
};
use link::workload::messages::{MigrationDetails, RemoteBuffers};
use link::{Connection, EndSummary};

const BLOCK: usize = 64 << 10;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The machine's memory. A page that belongs to no region follows each one.
struct Image {
    memory: HostView,
    page: usize,
    /// The pages of each region, numbered without the gaps.
    pages: Vec<Range<usize>>,
    regions: Vec<MemoryRegion>,
    registration_ns: u64,
}

impl Image {
    fn new(harness: &Harness, migration: &Migration, granted: AccessFlags) -> Result<Self> {
        let page = migration.page_bytes as usize;
        let count = migration.regions as usize;
        let total = migration.memory_bytes as usize / page;
        let pages: Vec<_> = (0..count).map(|region| total * region / count..total * (region + 1) / count).collect();
        let buffer = harness.port.allocate((total + count) * page)?;
        let register = |(gaps, pages): (usize, &Range<usize>)| {
            harness.port.register(&buffer, (pages.start + gaps) * page..(pages.end + gaps) * page, granted)
        };
        let started = Instant::now();
        let regions = pages.iter().enumerate().map(register).collect::<Result<_>>()?;
        Ok(Self {
            registration_ns: started.elapsed().as_nanos() as u64,
            memory: buffer.require_host_view()?,
            page,
            pages,
            regions,
        })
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
            self.memory.write(self.offset(page), &bytes);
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
            self.memory.write(self.offset(page) + random.usize(..self.page - 8), &random.u64(..).to_ne_bytes());
        }
        is_dirty
    }

    /// One write for each run of dirty pages, split at a region's end and at `largest`.
    fn writes(&self, is_dirty: &[bool], targets: &[RemoteBuffer], largest: usize) -> Vec<Operation> {
        let mut writes = Vec::new();
        for ((pages, region), target) in self.pages.iter().zip(&self.regions).zip(targets) {
            let mut offset = 0;
            for run in is_dirty[pages.clone()].chunk_by(|a, b| a == b).flat_map(|run| run.chunks(largest / self.page)) {
                let len = run.len() * self.page;
                writes.extend(run[0].then(|| {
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
            self.memory.read(start, block);
            hasher.update(block);
            cancellation.check()?;
        }
        Ok(hasher.digest128())
    }
}

struct Migrate<'a, P: DataPath> {
    qp: MessageQp<P>,
    migration: &'a Migration,
    image: Image,
    targets: Vec<RemoteBuffer>,
    random: fastrand::Rng,
    /// At the source, as far as they have come.
    rounds: Vec<Phase>,
}

pub fn run<P: DataPath>(end: &End, migration: &Migration) -> Result<Outcome> {
    let is_source = end.is_client();
    // A page lies between regions. Each also has its key, and each page a mark of whether it is dirty.
    let of_regions = u64::from(migration.regions) * (migration.page_bytes + 512);
    let image_bytes = migration.memory_bytes + of_regions + migration.memory_bytes / migration.page_bytes;
    let requirements = Requirements {
        demand: end.demand(image_bytes, 1, end.case.params.traffic.depth),
        threading: if is_source { Threading::Caller } else { Threading::SleepingCaller },
        first_step: FirstStep::Ready,
        warms_up: false,
    };
    harness::run(end, requirements, |harness| {
        let traffic = &harness.params.traffic;
        let granted = if is_source { AccessFlags::LOCAL } else { AccessFlags::WRITE };
        let mut random = fastrand::Rng::with_seed(harness.params.load.seed.unwrap_or(0));
        let image = Image::new(harness, migration, granted).and_then(|image| {
            if is_source {
                image.fill(&mut random, harness.control().cancellation())?;
            }
            Ok(image)
        });
        let offer = |image: &Image| RemoteBuffers(image.regions.iter().map(MemoryRegion::remote).collect());
        let (image, RemoteBuffers(targets)) = harness.control().exchange_part(image, offer)?;
        let spec = MessageQpSpec {
            depth: traffic.depth,
            signal_every: traffic.signal_every.unwrap_or(1),
            post_list: traffic.post_list,
            inline_bytes: 0,
            messages: SlotLayout::new(8, 1),
        };
        Ok(Migrate {
            qp: harness.message_qp::<P>(spec, granted)?,
            migration,
            image,
            targets,
            random,
            rounds: Vec::new(),
        })
    })
}

impl<P: DataPath> Migrate<'_, P> {
    fn send_rounds(&mut self, harness: &Harness) -> Result<()> {
        let mut is_dirty = vec![true; self.image.page_count()];
        let last = self.migration.rounds + 1;
        for round in 0..=last {
            let writes = self.image.writes(&is_dirty, &self.targets, harness.params.traffic.size_bytes as usize);
            let sizes: Vec<_> = writes.iter().map(Operation::size).collect();
            let completed_before = self.qp.completed();
            let wake = Operation::new(Opcode::WriteImm, Sge::default(), self.targets[0]).solicited();
            writes.into_iter().chain((round == last).then_some(wake)).for_each(|write| _ = self.qp.push(write));
            let mut meter = harness.start_meter(None);
            let drained = self.qp.drain(&mut meter);
            let elapsed_ns = meter.finish().elapsed_ns();
            let done = &sizes[..sizes.len().min((self.qp.completed() - completed_before) as usize)];
            let bytes = done.iter().sum::<usize>() as u64;
            let name = match round {
                0 => "full pass".into(),
                _ if round == last => "final round".into(),
                _ => format!("round {round}"),
            };
            let flow = Throughput::new(done.len() as u64, bytes, elapsed_ns);
            self.rounds.push(Phase { name, flow, pages: Some(bytes / self.migration.page_bytes), latency: None });
            drained?;
            harness.control().cancellation().check()?;
            harness.end.rank.progress.set(f64::from(round + 1) / f64::from(last + 1));
            if round < last {
                is_dirty = self.image.dirty(self.migration.dirty, elapsed_ns, &mut self.random);
            }
        }
        Ok(())
    }

    /// Polls only once the event has come. The source's watchdog bounds the wait.
    fn await_last_write(&mut self, harness: &Harness) -> Result<()> {
        let cancellation = harness.control().cancellation();
        // Once the source has finished, the meter's watchdog takes over.
        while !self.qp.path.await_event(POLL_INTERVAL)? && !cancellation.is_peer_waiting() {
            cancellation.check()?;
        }
        let mut meter = harness.start_meter(None);
        self.qp.receive(&mut meter, &mut [])?;
        meter.stop();
        Ok(())
    }
}

impl<P: DataPath> ScenarioSteps for Migrate<'_, P> {
    type Measured = ();

    fn connect(&mut self, harness: &Harness) -> Result<Connection> {
        let sizes = self.image.regions.iter().map(|region| region.local().size());
        if !self.targets.iter().map(|target| target.size()).eq(sizes) {
            return Err(failed!("the peer offers other memory than was agreed"));
        }
        if !harness.end.is_client() {
            self.qp.path.request_event(true)?;
        }
        harness.connect_timed(harness.end.peer(), &mut self.qp.path, 0..1)
    }

    fn run(&mut self, harness: &Harness, _: Pass) -> Result<()> {
        harness.control().barrier()?;
        if harness.end.is_client() { self.send_rounds(harness) } else { self.await_last_write(harness) }
    }

    fn adjust_partial(&mut self, _: &Harness, part: &mut PartialResult) {
        [part.sent.counts.messages, part.sent.counts.bytes, part.sent.elapsed_ns] = totals(&self.rounds);
        part.phases.clone_from(&self.rounds);
    }

    fn finish(&mut self, harness: &Harness, (): (), own: EndSummary, outcome: &mut Outcome) -> Result<Vec<EndSummary>> {
        let hash = harness.params.run.verify.then(|| self.image.hash(harness.control().cancellation())).transpose()?;
        let details = MigrationDetails { registration_ns: self.image.registration_ns, hash };
        let (mut ends, [source, target]) = harness.exchange_summaries(own, details)?;
        outcome.details.phases.extend([
            Phase::lasting("register at the client", source.registration_ns),
            Phase::lasting("register at the server", target.registration_ns),
        ]);
        describe(outcome, self.migration, self.rounds.clone());
        outcome.details.checksum = source.hash.map(|hash| format!("{hash:032x}"));
        ends[0].verification = Verification {
            checked: outcome.flow.messages.unwrap_or(0),
            fault: (target.hash != source.hash).then(|| "the two images hash differently".into()),
        };
        Ok(ends)
    }
}

/// Messages, bytes and nanoseconds.
fn totals(rounds: &[Phase]) -> [u64; 3] {
    let total = |figure: fn(&Throughput) -> Option<u64>| rounds.iter().filter_map(|round| figure(&round.flow)).sum();
    [total(|flow| flow.messages), total(|flow| flow.bytes), total(|flow| flow.elapsed_ns)]
}

fn describe(outcome: &mut Outcome, migration: &Migration, rounds: Vec<Phase>) {
    let Some(downtime_ns) = rounds.last().and_then(|round| round.flow.elapsed_ns) else { return };
    let [messages, bytes, elapsed_ns] = totals(&rounds);
    outcome.flow = Throughput::new(messages, bytes, elapsed_ns);
    outcome.details.downtime_ns = Some(downtime_ns);
    outcome.details.converged = Some(downtime_ns <= migration.max_downtime_ns);
    outcome.details.phases.extend(rounds);
    if downtime_ns > migration.max_downtime_ns {
        outcome.warn(WarningKind::NotConverged { downtime_ns });
    }
}
