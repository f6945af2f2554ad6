//! A change of leader. The server is a replica with one log. The client plays both leaders, each on a
//! queue pair of its own, and they take turns.

use std::sync::Arc;

use super::stage::{Joined, Stage, goes_on};
use crate::control::Control;
use crate::device::{AccessFlags, Device, MemoryRegion, Opcode, Queues, Span, WcStatus};
use crate::engine::{FanoutSender, Measurement, Operation, Verifier};
use crate::error::{Kind, Result, failed, unsupported};
use crate::host::clock::Clock;
use crate::host::memory::Buffer;
use crate::plan::Case;
use crate::plan::workload::FailoverMethod;
use crate::report::{Outcome, Phase, Throughput};
use crate::scenario::End;
use crate::stats::{Definition, Recorder};
use crate::units::Length;

const LEADING: AccessFlags = AccessFlags { write: true, ..AccessFlags::READ };

struct Failover<'a, D: Device> {
    // Dropped first: the device stops before its memory goes.
    queues: D::Queues,
    stage: &'a Stage<'a, D>,
    method: FailoverMethod,
    buffer: Arc<Buffer>,
    /// At the replica, each leader's view of the one log. At the client, each leader's own bytes.
    regions: [Option<MemoryRegion>; 2],
    /// Each leader's key to the log.
    keys: [Span; 2],
    cycles: u64,
    verifier: Verifier,
}

impl<'a, D: Device> Failover<'a, D> {
    /// Leader 0 leads.
    fn new(stage: &'a Stage<'a, D>, method: FailoverMethod) -> Result<Self> {
        let size = stage.params.traffic.size_bytes as usize;
        let is_replica = !stage.end.is_client();
        let buffer = Arc::new(D::allocate(2 * size, stage.params.pages())?);
        let register = |leader: usize| match is_replica {
            true => stage.device.register(
                &buffer,
                0..size,
                stage.access(if leader == 0 || method == FailoverMethod::QpFlags {
                    LEADING
                } else {
                    AccessFlags::READ
                }),
            ),
            false => {
                stage.device.register(&buffer, leader * size..(leader + 1) * size, stage.access(AccessFlags::LOCAL))
            }
        };
        let mut regions = [register(0)?, register(1)?];
        if is_replica && method == FailoverMethod::Rereg {
            regions[1].change_access(stage.access(AccessFlags::READ)).map_err(|error| match error.kind() {
                Kind::Unsupported => {
                    unsupported!("--method rereg is not possible: {error}; use qp-flags or reregister")
                }
                _ => error,
            })?;
        }
        let granted = if !is_replica {
            AccessFlags::LOCAL
        } else if method == FailoverMethod::QpFlags {
            AccessFlags::READ
        } else {
            LEADING
        };
        let queues = stage.device.create_queues(&stage.queues_spec(2, 1, 0, granted))?;
        let keys = regions.each_ref().map(MemoryRegion::remote);
        Ok(Self {
            queues,
            stage,
            method,
            buffer,
            regions: regions.map(Some),
            keys,
            cycles: 0,
            verifier: Verifier::new(true),
        })
    }

    fn control(&self) -> &'a Control {
        self.stage.end.control()
    }

    /// The old leader and the new one.
    fn leaders(&self) -> (usize, usize) {
        ((self.cycles % 2) as usize, 1 - (self.cycles % 2) as usize)
    }

    fn permit(&mut self, leader: usize, granted: AccessFlags) -> Result<()> {
        let stage = self.stage;
        let region = &mut self.regions[leader];
        match self.method {
            FailoverMethod::QpFlags => self.queues.set_access(leader, granted)?,
            FailoverMethod::Rereg => {
                region.iter_mut().try_for_each(|region| region.change_access(stage.access(granted)))?
            }
            FailoverMethod::Reregister => {
                *region = None;
                *region = Some(stage.device.register(
                    &self.buffer,
                    0..stage.params.traffic.size_bytes as usize,
                    stage.access(granted),
                )?);
            }
        }
        self.keys[leader] = region.as_ref().map(MemoryRegion::remote).unwrap_or_default();
        Ok(())
    }

    /// A refused write fails the queue pair at both ends.
    fn restart(&mut self, leader: usize, joined: &Joined) -> Result<()> {
        self.queues.reset(leader)?;
        let address = self.control().exchange(Ok(self.queues.address(leader)))?;
        self.control().exchange(self.queues.connect(leader, &joined.path, &address))
    }

    /// Returns how long each switch took.
    fn replicate(&mut self, joined: &Joined) -> Result<Recorder> {
        let clock = Clock::get();
        let mut switches = Recorder::default();
        while self.control().receive()? {
            let (old, new) = self.leaders();
            let start = clock.now();
            self.permit(old, AccessFlags::READ).and_then(|()| self.permit(new, LEADING))?;
            switches.record(clock.nanos_since(start));
            self.control().send(&self.keys)?;
            // Until the old leader has been refused.
            self.control().receive::<()>()?;
            self.restart(old, joined)?;
            self.control().receive::<()>()?;
            if self.stage.params.run.verify {
                self.verifier.check(&self.buffer, 0, self.stage.params.traffic.size_bytes as usize, new, self.cycles);
            }
            self.cycles += 1;
            self.control().send(&())?;
        }
        Ok(switches)
    }

    /// Returns the times until the new leader has written, then the detections and the recoveries.
    fn lead(&mut self, joined: &Joined, length: Length) -> Result<(Measurement, [Recorder; 2])> {
        let stage = self.stage;
        let size = self.stage.params.traffic.size_bytes as usize;
        let mut fanout = FanoutSender::new(Opcode::Write, 2, 1);
        let [mut detections, mut recoveries] = [(); 2].map(|()| Recorder::default());
        let own = self.regions.each_ref().map(|region| region.as_ref().map(MemoryRegion::local).unwrap_or_default());
        let mut meter = stage.meter(self.control().cancellation(), Some(length));
        while goes_on(&mut meter, length) {
            let (old, new) = self.leaders();
            let stale_keys = self.keys;
            let clock = meter.clock;
            [old, new]
                .into_iter()
                .for_each(|leader| self.verifier.fill(&self.buffer, leader * size, size, leader, self.cycles));
            let start = clock.now();
            self.control().send(&true)?;
            self.keys = self.control().receive()?;
            let refusal = fanout.attempt(
                &mut self.queues,
                &mut meter,
                new,
                Operation::new(Opcode::Write, own[new], self.keys[new]),
            )?;
            refusal.map_or(Ok(()), |failure| Err(failure.explain("write of the new leader", new)))?;
            meter.record(start, clock.now_ordered());
            let written = clock.now();
            match fanout.attempt(
                &mut self.queues,
                &mut meter,
                old,
                Operation::new(Opcode::Write, own[old], stale_keys[old]),
            )? {
                Some(failure) if matches!(failure.status, WcStatus::RemoteAccess | WcStatus::RemoteInvalidRequest) => {}
                Some(failure) => return Err(failure.explain("write of the old leader", old)),
                None => {
                    return Err(failed!(
                        "the old leader could still write: --method {} revokes nothing on this device",
                        self.method
                    ));
                }
            }
            let refused = clock.now_ordered();
            detections.record(clock.nanos_between(written, refused));
            self.control().send(&())?;
            self.restart(old, joined)?;
            let refusal = fanout.attempt(
                &mut self.queues,
                &mut meter,
                old,
                Operation::new(Opcode::Read, own[old].part(0, 1), self.keys[old]),
            )?;
            refusal.map_or(Ok(()), |failure| Err(failure.explain("read after the restart", old)))?;
            recoveries.record(clock.nanos_since(refused));
            // The replica checks its log outside all three times.
            self.control().send(&())?;
            self.control().receive::<()>()?;
            self.cycles += 1;
            meter.count(1);
        }
        self.control().send(&false)?;
        Ok((meter.finish(), [detections, recoveries]))
    }
}

pub fn play<D: Device>(end: &End, device: &D, case: &Case, method: FailoverMethod) -> Result<Outcome> {
    let control = end.control();
    let size = case.params.traffic.size_bytes;
    let (stage, ()) = control.exchange_part(Stage::new(end, device, case, 2 * size), |_| ())?;
    let (mut failover, keys) = control.exchange_part(Failover::new(&stage, method), |failover| failover.keys)?;
    control.guard(|| {
        let joined = stage.join(end.peer(), &mut failover.queues, 0..2)?;
        if end.is_client() {
            failover.keys = keys;
        } else if method == FailoverMethod::QpFlags {
            failover.permit(0, LEADING)?;
        }
        let mut opening = stage.open();
        let mut switches = Recorder::default();
        let mut led = None;
        for length in stage.lengths() {
            opening = stage.open();
            control.barrier()?;
            if end.is_client() {
                led = Some(failover.lead(&joined, length)?)
            } else {
                switches = failover.replicate(&joined)?
            }
        }
        let (mut outcome, [_, switches]) =
            stage.settle(&joined, stage.account(&opening, failover.verifier.verification.clone(), switches))?;
        if let Some((measurement, [detections, recoveries])) = led {
            outcome.flow = Throughput::new(measurement.messages, measurement.messages * size, measurement.elapsed_ns());
            outcome.latency = measurement.latency.summary(Definition::Step);
            let steps = [("switch", &switches), ("detection", &detections), ("recovery", &recoveries)];
            outcome.details.phases.extend(steps.map(|(name, times)| Phase::repeated(name, times)));
        }
        Ok(outcome)
    })
}
