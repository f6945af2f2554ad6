//! A change of leader. The server is a replica with one log. The client plays both leaders, each on a
//! queue pair of its own, and they take turns.

use device::host::clock::Clock;
use device::memory::Buffer;
use device::{AccessFlags, DataPath, MemoryRegion, QpPath, QpSpec, RemoteBuffer, WcError, WcStatus};
use engine::{FanoutSender, Meter, Operation, Tally, Verifier};
use model::error::{Kind, Result, failed, unsupported};
use model::hardware::Opcode;
use model::plan::workload::FailoverMethod;
use model::report::{Outcome, Phase, Throughput};
use model::stats::{Definition, Recorder};

use link::control::Ready;
use link::workload::harness::{self, End, FirstStep, Harness, Pass, Requirements, ScenarioSteps, Threading};
use link::workload::messages::{NextCycle, RemoteBuffers, RestartedQp};
use link::{Connection, EndSummary, path_between};

const LEADING: AccessFlags = AccessFlags { write: true, ..AccessFlags::READ };

struct Failover<P: DataPath> {
    // Dropped first, so that no request meets a key that has gone.
    data_path: P,
    sender: FanoutSender<P>,
    /// Known once connected.
    path: Option<QpPath>,
    method: FailoverMethod,
    size: usize,
    buffer: Buffer,
    /// At the replica, each leader's view of the one log. At the client, each leader's own bytes.
    regions: [Option<MemoryRegion>; 2],
    /// The log, with each leader's key.
    logs: [RemoteBuffer; 2],
    cycles: u64,
    verifier: Verifier,
}

/// The replica measures only the switches, and the client all else.
#[derive(Default)]
struct CycleTimes {
    switches: Recorder,
    until_written: Tally,
    detections: Recorder,
    recoveries: Recorder,
}

pub fn run<P: DataPath>(end: &End, method: FailoverMethod) -> Result<Outcome> {
    let requirements = Requirements {
        demand: end.demand(2 * end.case.params.traffic.size_bytes, 2, 1),
        // The replica only ever waits for the control connection.
        threading: if end.is_client() { Threading::Caller } else { Threading::SleepingCaller },
        first_step: FirstStep::Ready,
        warms_up: true,
    };
    harness::run(end, requirements, |harness| {
        let offer = |failover: &Failover<P>| RemoteBuffers(failover.logs.into());
        let (mut failover, theirs) = harness.control().exchange_part(Failover::new(harness, method), offer)?;
        if harness.end.is_client() {
            failover.logs = two_logs(theirs)?;
        }
        Ok(failover)
    })
}

fn two_logs(RemoteBuffers(logs): RemoteBuffers) -> Result<[RemoteBuffer; 2]> {
    logs.try_into().map_err(|_| failed!("the peer offers other memory than was agreed"))
}

impl<P: DataPath> Failover<P> {
    /// Leader 0 leads first.
    fn new(harness: &Harness, method: FailoverMethod) -> Result<Self> {
        let size = harness.params.traffic.size_bytes as usize;
        let is_replica = !harness.end.is_client();
        let by_qp_flags = method == FailoverMethod::QpFlags;
        let buffer = harness.port.allocate(2 * size)?;
        let register = |leader: usize| match is_replica {
            true => harness.port.register(
                &buffer,
                0..size,
                if leader == 0 || by_qp_flags { LEADING } else { AccessFlags::READ },
            ),
            false => harness.port.register(&buffer, leader * size..(leader + 1) * size, AccessFlags::LOCAL),
        };
        let mut regions = [register(0)?, register(1)?];
        if is_replica && method == FailoverMethod::Rereg {
            regions[1].change_access(harness.port.access(AccessFlags::READ)).map_err(|error| match error.kind() {
                Kind::Unsupported => {
                    unsupported!("--method rereg is not possible: {error}; use qp-flags or reregister")
                }
                _ => error,
            })?;
        }
        let spec = match is_replica {
            true => QpSpec::rc(2, 1, 0, if by_qp_flags { AccessFlags::READ } else { LEADING }),
            false => {
                QpSpec { inline_bytes: harness.params.largest_inline(), ..QpSpec::rc(2, 1, 0, AccessFlags::LOCAL) }
            }
        };
        let data_path = harness.port.create_qps(spec)?;
        Ok(Self {
            sender: FanoutSender::new(&data_path, Opcode::Write, 2, 1),
            data_path,
            path: None,
            method,
            size,
            buffer,
            logs: regions.each_ref().map(MemoryRegion::remote),
            regions: regions.map(Some),
            cycles: 0,
            verifier: Verifier::new(true),
        })
    }

    /// The old leader and the new one.
    fn leaders(&self) -> (usize, usize) {
        let old = (self.cycles % 2) as usize;
        (old, 1 - old)
    }

    fn grant(&mut self, harness: &Harness, leader: usize, granted: AccessFlags) -> Result<()> {
        let region = &mut self.regions[leader];
        match self.method {
            FailoverMethod::QpFlags => self.data_path.connector().set_access(leader, granted)?,
            FailoverMethod::Rereg => {
                region.iter_mut().try_for_each(|region| region.change_access(harness.port.access(granted)))?
            }
            FailoverMethod::Reregister => {
                *region = None;
                *region = Some(harness.port.register(&self.buffer, 0..self.size, granted)?);
            }
        }
        self.logs[leader] = region.as_ref().map(MemoryRegion::remote).unwrap_or_default();
        Ok(())
    }

    /// A refused write puts the queue pair in ERR at both ends.
    fn restart(&mut self, harness: &Harness, leader: usize) -> Result<()> {
        let path = self.path.as_ref().ok_or_else(|| failed!("a queue pair was restarted before it was connected"))?;
        let connector = self.data_path.connector();
        connector.reset(leader)?;
        let RestartedQp(address) = harness.control().exchange(Ok(RestartedQp(connector.address(leader))))?;
        harness.control().exchange(connector.connect(leader, path, &address).map(|()| Ready)).map(drop)
    }

    /// The replica's part.
    fn switch_leaders(&mut self, harness: &Harness) -> Result<CycleTimes> {
        let clock = Clock::get();
        let mut times = CycleTimes::default();
        while let NextCycle(true) = harness.receive()? {
            let (old, new) = self.leaders();
            let start = clock.now();
            self.grant(harness, old, AccessFlags::READ)?;
            self.grant(harness, new, LEADING)?;
            times.switches.record(clock.nanos_since(start));
            harness.control().send(&RemoteBuffers(self.logs.into()))?;
            // Until the old leader has been refused.
            harness.receive::<Ready>()?;
            self.restart(harness, old)?;
            harness.receive::<Ready>()?;
            if harness.params.run.verify {
                self.verifier.check(&self.buffer, 0, self.size, new, self.cycles);
            }
            self.cycles += 1;
            harness.control().send(&Ready)?;
        }
        Ok(times)
    }

    /// Writes a leader's bytes to the log, or reads one byte of it.
    fn try_access(
        &mut self,
        harness: &Harness,
        meter: &mut Meter,
        leader: usize,
        op: Opcode,
        log: RemoteBuffer,
    ) -> Result<Option<WcError>> {
        let own = self.regions[leader].as_ref().map(MemoryRegion::local).unwrap_or_default();
        let operation = Operation::new(op, if op == Opcode::Read { own.part(0, 1) } else { own }, log);
        let operation = operation.inline_up_to(harness.params.largest_inline(), &self.buffer);
        self.sender.run_one(&mut self.data_path, meter, leader, operation)
    }

    /// The client's part.
    fn lead(&mut self, harness: &Harness, pass: Pass) -> Result<CycleTimes> {
        let control = harness.control();
        let mut times = CycleTimes::default();
        let mut meter = harness.start_meter(Some(pass));
        let clock = meter.clock;
        while meter.has_more(pass.length) {
            let (old, new) = self.leaders();
            let stale_log = self.logs[old];
            for leader in [old, new] {
                self.verifier.fill(&self.buffer, leader * self.size, self.size, leader, self.cycles)?;
            }
            let start = clock.now();
            control.send(&NextCycle(true))?;
            self.logs = two_logs(control.receive()?)?;
            if let Some(error) = self.try_access(harness, &mut meter, new, Opcode::Write, self.logs[new])? {
                return Err(error.explain("write of the new leader", new));
            }
            meter.record(start, clock.now_ordered());

            let written = clock.now();
            match self.try_access(harness, &mut meter, old, Opcode::Write, stale_log)? {
                Some(error) if matches!(error.status, WcStatus::RemoteAccess | WcStatus::RemoteInvalidRequest) => {}
                Some(error) => return Err(error.explain("write of the old leader", old)),
                None => {
                    return Err(failed!(
                        "the old leader could still write: --method {} revokes nothing on this device",
                        self.method
                    ));
                }
            }
            let refused = clock.now_ordered();
            times.detections.record(clock.nanos_between(written, refused));

            control.send(&Ready)?;
            self.restart(harness, old)?;
            if let Some(error) = self.try_access(harness, &mut meter, old, Opcode::Read, self.logs[old])? {
                return Err(error.explain("read after the restart", old));
            }
            times.recoveries.record(clock.nanos_since(refused));

            // The replica checks its log outside all three times.
            control.send(&Ready)?;
            control.receive::<Ready>()?;
            self.cycles += 1;
            meter.count(1);
        }
        control.send(&NextCycle(false))?;
        Ok(CycleTimes { until_written: meter.finish(), ..times })
    }
}

impl<P: DataPath> ScenarioSteps for Failover<P> {
    type Measured = CycleTimes;

    fn connect(&mut self, harness: &Harness) -> Result<Connection> {
        let connection = harness.connect_timed(harness.end.peer(), &mut self.data_path, 0..2)?;
        self.path = Some(path_between(harness.port.endpoint(), &harness.end.peer().far.endpoint, harness.params));
        if !harness.end.is_client() && self.method == FailoverMethod::QpFlags {
            self.grant(harness, 0, LEADING)?;
        }
        Ok(connection)
    }

    fn run(&mut self, harness: &Harness, pass: Pass) -> Result<CycleTimes> {
        harness.control().barrier()?;
        if harness.end.is_client() { self.lead(harness, pass) } else { self.switch_leaders(harness) }
    }

    fn finish(
        &mut self,
        harness: &Harness,
        times: Self::Measured,
        mut own: EndSummary,
        outcome: &mut Outcome,
    ) -> Result<Vec<EndSummary>> {
        own.verification = self.verifier.result.clone();
        let (ends, [_, switches]) = harness.exchange_summaries(own, times.switches)?;
        if harness.end.is_client() {
            let cycles = times.until_written;
            outcome.flow = Throughput::new(cycles.messages, cycles.messages * self.size as u64, cycles.elapsed_ns());
            outcome.latency = cycles.latency.summary(Definition::Step);
            outcome.details.phases.extend([
                Phase::repeated("switch", &switches),
                Phase::repeated("detection", &times.detections),
                Phase::repeated("recovery", &times.recoveries),
            ]);
        }
        Ok(ends)
    }
}
