//! A server's part in a quorum: it registers its logs, sleeps, and then checks what is in them.

use device::{AccessFlags, DataPath, MemoryRegion, QpSpec};
use engine::{SlotBuffer, SlotLayout, Verifier};
use model::error::{Result, unsupported};
use model::hardware::Opcode;
use model::report::Outcome;

use super::quorum::log_layout;
use link::workload::harness::{self, End, FirstStep, Harness, Pass, Requirements, ScenarioSteps, Threading};
use link::workload::messages::{RemoteBuffers, ReplicaCount, ReplicaRounds, WorkloadSummary};
use link::{Connection, EndSummary};

const MOST_REPLICAS: usize = 64;

struct Replicas<P> {
    // Dropped first, so that no request meets a key that has gone.
    data_path: P,
    logs: Vec<MemoryRegion>,
    layout: SlotLayout,
}

pub fn run<P: DataPath>(end: &End) -> Result<Outcome> {
    let params = &end.case.params;
    let layout = log_layout(params);
    let ReplicaCount(count) = end.control().receive()?;
    if !(1..=MOST_REPLICAS).contains(&count) {
        return Err(end.control().refuse(unsupported!("a server holds from 1 to {MOST_REPLICAS} replicas")));
    }
    let requirements = Requirements {
        demand: end.demand(layout.bytes(count) as u64, count, 1),
        threading: Threading::SleepingCaller,
        first_step: FirstStep::OwnExchange,
        // The leader does not say when its warm-up ends.
        warms_up: false,
    };
    harness::run(end, requirements, |harness| {
        let granted = AccessFlags::for_ops([params.traffic.op]);
        let new_log = |_| {
            let log = harness.port.new_region(layout.bytes(1), granted)?;
            if params.run.verify && params.traffic.op == Opcode::Read {
                SlotBuffer::new(&log, layout).fill_for_reads(1, &Verifier::new(true))?;
            }
            Ok(log)
        };
        let offer = |logs: &Vec<MemoryRegion>| RemoteBuffers(logs.iter().map(MemoryRegion::remote).collect());
        let (logs, _) = harness.control().exchange_part((0..count).map(new_log).collect(), offer)?;
        Ok(Replicas::<P> { data_path: harness.port.create_qps(QpSpec::rc(count, 1, 0, granted))?, logs, layout })
    })
}

impl<P: DataPath> ScenarioSteps for Replicas<P> {
    type Measured = ReplicaRounds;

    fn connect(&mut self, harness: &Harness) -> Result<Connection> {
        harness.connect_timed(harness.end.peer(), &mut self.data_path, 0..self.logs.len())
    }

    fn run(&mut self, harness: &Harness, _: Pass) -> Result<ReplicaRounds> {
        harness.control().await_end()
    }

    fn finish(
        &mut self,
        harness: &Harness,
        ReplicaRounds(rounds): Self::Measured,
        mut own: EndSummary,
        _: &mut Outcome,
    ) -> Result<Vec<EndSummary>> {
        let mut verifier = Verifier::new(true);
        for (log, rounds) in self.logs.iter().zip(rounds).filter(|_| harness.params.run.verify) {
            let slots = SlotBuffer::new(log, self.layout);
            harness.port.await_writes(harness.control().cancellation(), || {
                slots.holds_last_writes(0, rounds.unwrap_or(0), &verifier)
            })?;
            slots.check_final_contents(harness.params.traffic.op, 0, rounds.unwrap_or(0), &mut verifier, false);
        }
        own.verification = verifier.result;
        harness.control().send(&WorkloadSummary(own.clone(), ()))?;
        Ok(vec![own])
    }
}
