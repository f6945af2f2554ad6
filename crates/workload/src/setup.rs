//! What setting RDMA up costs the client. The server only gives its queue pairs something to connect to.

use std::thread;
use std::time::Instant;

use device::memory::MemoryKind;
use device::{AccessFlags, DataPath, Device, QpSpec};
use engine::{Meter, Tally, with_device};
use link::workload::harness::{self, End, FirstStep, Harness, Pass, Requirements, ScenarioSteps, Threading};
use link::workload::messages::{NextBatch, QpOffers};
use link::{Connection, Demand, EndSummary};
use model::error::{Result, failed};
use model::plan::Wait;
use model::plan::workload::setup::SetupStep;
use model::report::{Outcome, Setup};
use model::stats::Definition;
use model::units::Length;

/// The queue pairs that a thread has at once.
const BATCH: usize = 16;
/// Of a thread's steps on memory, between two looks at the time and at signals.
const BATCH_BYTES: u64 = 16 << 20;

/// How long each step took, in nanoseconds.
type Times = Vec<u64>;

struct Steps<P> {
    step: SetupStep,
    path: std::marker::PhantomData<P>,
}

pub fn run<P: DataPath>(end: &End, step: SetupStep) -> Result<Outcome> {
    let traffic = &end.case.params.traffic;
    let each = match step.is_of_memory() {
        true => Demand::of_memory(if end.is_client() { traffic.size_bytes } else { 0 }),
        false => end.demand(0, BATCH, traffic.depth),
    };
    let demand = each.times(traffic.threads).and(Demand::of_thread(0).times(traffic.threads - 1));
    // Threads would take on the one core of a caller that is pinned.
    let requirements =
        Requirements { demand, threading: Threading::NoThreads, first_step: FirstStep::Ready, warms_up: true };
    harness::run(end, requirements, |_| Ok(Steps::<P> { step, path: std::marker::PhantomData }))
}

fn timed<T>(times: &mut Times, step: impl FnOnce() -> T) -> T {
    let started = Instant::now();
    let made = step();
    times.push(started.elapsed().as_nanos() as u64);
    made
}

/// Calls `work` with each of `parts`, on threads that start together.
fn on_threads<A: Send, T: Send>(
    parts: impl IntoIterator<Item = A>,
    work: impl Fn(A) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let gate = std::sync::RwLock::new(());
    thread::scope(|scope| {
        let closed = gate.write();
        let start = |part| {
            let pass_gate_and_work = || {
                drop(gate.read());
                work(part)
            };
            thread::Builder::new()
                .spawn_scoped(scope, pass_gate_and_work)
                .map_err(|error| failed!("cannot start a thread ({error}); lower --threads"))
        };
        let threads = Vec::from_iter(parts.into_iter().map(start));
        drop(closed);
        threads.into_iter().map(|thread| thread?.join().map_err(|_| failed!("a thread has panicked"))?).collect()
    })
}

impl<P: DataPath> Steps<P> {
    /// Each thread has memory of its own.
    fn on_memory<D: Device + Sync>(&self, harness: &Harness, device: &D, meter: &mut Meter, pass: Pass) -> Result<()> {
        let (size, threads, step) =
            (harness.params.traffic.size_bytes as usize, harness.params.traffic.threads, self.step);
        let (kind, access) = (
            MemoryKind::Host(harness.params.pages()),
            harness.port.access(AccessFlags::for_ops(harness.params.posted_ops())),
        );
        let buffers =
            on_threads(0..threads, |_| (step != SetupStep::Fault).then(|| D::allocate(kind, size)).transpose())?;
        meter.start(Some(of_all_threads(pass.length, threads)));
        while let count @ 1.. = next_count(meter, pass.length, threads, (BATCH_BYTES / size as u64).clamp(1, 256)) {
            let times = on_threads(&buffers, |buffer| {
                let (mut times, mut untimed) = (Times::new(), Times::new());
                for _ in 0..count {
                    let Some(buffer) = buffer else {
                        timed(&mut times, || D::allocate(kind, size))?;
                        continue;
                    };
                    let [before, after] = if step == SetupStep::Register {
                        [&mut times, &mut untimed]
                    } else {
                        [&mut untimed, &mut times]
                    };
                    let region = timed(before, || device.register(buffer, 0..size, access))?;
                    timed(after, || drop(region));
                }
                Ok(times)
            })?;
            record(meter, times)?;
        }
        Ok(())
    }

    /// Both ends make `count` queue pairs on each thread, connect them and destroy them.
    fn on_queue_pairs(&self, harness: &Harness, count: usize) -> Result<Vec<Times>> {
        let (control, device, depth) = (harness.control(), &*harness.port.device, harness.params.traffic.depth);
        let spec =
            QpSpec { inline_bytes: harness.inline_room(usize::MAX), ..QpSpec::rc(1, depth, depth, AccessFlags::WRITE) };
        let spec = QpSpec { events: harness.params.run.wait == Wait::Event, ..harness.port.settle(spec) };
        let link = harness.link(harness.end.peer(), 0..1);
        let (created, mut paths): (Vec<_>, Vec<_>) = on_threads(0..harness.params.traffic.threads, |_| {
            let mut times = Times::new();
            let paths =
                (0..count).map(|_| timed(&mut times, || device.create_qps::<P>(&spec))).collect::<Result<Vec<_>>>()?;
            Ok((times, paths))
        })?
        .into_iter()
        .unzip();
        if self.step == SetupStep::Create {
            return Ok(created);
        }
        let ours = paths.iter_mut().flatten().map(|path| link.offer(path.connector())).collect::<Result<_>>();
        let QpOffers(theirs) = control.exchange(ours.map(QpOffers))?;
        if theirs.len() != paths.len() * count {
            return Err(failed!("the peer offers other queue pairs than were agreed"));
        }
        let connected = on_threads(paths.iter_mut().zip(theirs.chunks(count)), |(paths, offers)| {
            let mut times = Times::new();
            for (path, offer) in paths.iter_mut().zip(offers) {
                link.connect_each(path.connector(), offer, |time| times.push(time.as_nanos() as u64))?;
            }
            Ok(times)
        })?;
        control.barrier()?;
        let destroyed = on_threads(paths, |paths| {
            let mut times = Times::new();
            paths.into_iter().for_each(|path| timed(&mut times, || drop(path)));
            Ok(times)
        })?;
        Ok(if self.step == SetupStep::Destroy { destroyed } else { connected })
    }

    fn lead(&self, harness: &Harness, pass: Pass) -> Result<Tally> {
        let (control, threads) = (harness.control(), harness.params.traffic.threads);
        let mut meter = Meter::new(harness.meter_config(Some(pass))).without_watchdog();
        if self.step.is_of_memory() {
            with_device!(&*harness.port.device, |device| self.on_memory(harness, device, &mut meter, pass))?;
        } else {
            meter.start(Some(of_all_threads(pass.length, threads)));
            while let count @ 1.. = next_count(&mut meter, pass.length, threads, BATCH as u64) {
                if self.step != SetupStep::Create {
                    control.send(&NextBatch(count))?;
                }
                record(&mut meter, self.on_queue_pairs(harness, count)?)?;
            }
        }
        control.send(&NextBatch(0))?;
        Ok(meter.finish())
    }
}

fn of_all_threads(length: Length, threads: u32) -> Length {
    if let Length::Count(count) = length { Length::Count(count.saturating_mul(threads.into())) } else { length }
}

/// The steps that each thread is to take next, which are none at the end.
fn next_count(meter: &mut Meter, length: Length, threads: u32, most: u64) -> usize {
    match length {
        Length::Count(count) => (count - meter.messages() / u64::from(threads)).min(most) as usize,
        Length::Time(_) => most as usize * usize::from(meter.has_more(length)),
    }
}

fn record(meter: &mut Meter, times: Vec<Times>) -> Result<()> {
    meter.note_progress()?;
    for nanos in times.into_iter().flatten() {
        meter.record(0, meter.clock.ticks(std::time::Duration::from_nanos(nanos)));
        meter.count(1);
    }
    Ok(())
}

impl<P: DataPath> ScenarioSteps for Steps<P> {
    type Measured = Tally;

    fn connect(&mut self, harness: &Harness) -> Result<Connection> {
        Ok(Connection::along(&harness.link(harness.end.peer(), 0..0).path))
    }

    fn run(&mut self, harness: &Harness, pass: Pass) -> Result<Tally> {
        if harness.end.is_client() {
            return self.lead(harness, pass);
        }
        while let NextBatch(count @ 1..) = harness.control().await_end()? {
            self.on_queue_pairs(harness, count.min(BATCH))?;
        }
        Ok(Tally::default())
    }

    fn finish(
        &mut self,
        harness: &Harness,
        steps: Tally,
        own: EndSummary,
        outcome: &mut Outcome,
    ) -> Result<Vec<EndSummary>> {
        outcome.flow.messages = Some(steps.messages);
        outcome.latency = steps.latency.summary(Definition::Step);
        outcome.setup = Some(Setup { step: self.step, latency: outcome.latency.clone() });
        Ok(harness.exchange_summaries(own, ())?.0)
    }

    fn adjust_partial(&mut self, _: &Harness, part: &mut harness::PartialResult) {
        part.sent.counts.bytes = 0;
    }
}
