//! The scenarios that run plain verbs: `lat`, `bw` and `load`.

mod credits;
mod figures;
mod offered;
mod plan;
mod threads;
mod worker;

use self::plan::TransferPlan;
use self::worker::{Worker, WorkerResult};
use super::harness::{
    self, CaseContext, Connection, EndSummary, FirstStep, Harness, Pass, Requirements, ScenarioSteps, Threading,
};
use crate::control::messages::{OfferedLoad, PartialResult, TargetMemory, TransferSummary};
use crate::device::DataPath;
use crate::engine::Verification;
use crate::engine::stream::LOSS_TIMEOUT;
use crate::error::{Result, failed};
use crate::report::Outcome;

struct Transfer<'a, P: DataPath> {
    plan: TransferPlan<'a>,
    workers: Vec<Worker<P>>,
    peer_memory: TargetMemory,
}

pub fn run<P: DataPath>(context: CaseContext<P>) -> Result<Outcome> {
    let plan = TransferPlan::new(context.case, context.end.role, &context.end.ports);
    let requirements = Requirements {
        memory: plan.memory(),
        threading: if plan.has_threads() { Threading::Workers } else { Threading::NoThreads },
        first_step: FirstStep::PollingCores,
        warms_up: true,
    };
    harness::run(context, requirements, |harness| {
        let workers = harness.placements.iter().map(|placement| Worker::new(harness, &plan, *placement)).collect();
        let offer =
            |workers: &Vec<Worker<P>>| TargetMemory(workers.iter().map(|worker| worker.target(&plan)).collect());
        let (workers, peer_memory) = harness.control().exchange_part(workers, offer)?;
        Ok(Transfer { plan, workers, peer_memory })
    })
}

impl<P: DataPath> Transfer<'_, P> {
    fn verification(&self) -> Verification {
        if self.plan.params.run.verify && !self.plan.is_reliable() && !self.plan.has_threads() {
            // Nothing tells of an unreliable write's arrival.
            std::thread::sleep(LOSS_TIMEOUT);
        }
        self.workers.iter().map(|worker| worker.verification(&self.plan)).collect()
    }
}

impl<P: DataPath> ScenarioSteps<P> for Transfer<'_, P> {
    type Measured = Vec<WorkerResult>;

    fn connect(&mut self, harness: &Harness<P>) -> Result<Connection> {
        let mismatch = || {
            failed!("the peer has {} threads where {} were agreed", self.peer_memory.0.len(), harness.placements.len())
        };
        if self.peer_memory.0.len() != self.workers.len() {
            return Err(mismatch());
        }
        let mut connection = None;
        for (worker, remote) in self.workers.iter_mut().zip(&self.peer_memory.0) {
            connection = Some(worker.connect(harness, &self.plan, remote.clone())?);
        }
        harness.control().barrier()?;
        connection.ok_or_else(mismatch)
    }

    fn run(&mut self, harness: &Harness<P>, pass: Pass) -> Result<Vec<WorkerResult>> {
        threads::run(harness, &self.plan, &mut self.workers, pass)
    }

    fn adjust_partial(&mut self, _: &Harness<P>, part: &mut PartialResult) {
        let offered: Vec<_> = self.workers.iter().filter_map(|worker| worker.offered.as_ref()).collect();
        if !offered.is_empty() {
            let offered: OfferedLoad = offered.into_iter().collect();
            part.latency = offered.latency();
            part.bytes = offered.sum(self.plan.params, |part| part.size_bytes);
        }
    }

    fn finish(
        &mut self,
        harness: &Harness<P>,
        results: Vec<WorkerResult>,
        own: EndSummary,
        outcome: &mut Outcome,
    ) -> Result<Vec<EndSummary>> {
        let end = harness.end;
        let mut ours = figures::summarise(end, &self.plan, &results, &own, self.verification());
        ours.may_reorder_writes = self.workers.iter().any(Worker::may_reorder_writes);
        let theirs = harness.control().exchange(Ok(ours.clone()))?;
        let own = EndSummary { port_counters: own.port_counters, ..end_summary(end.role, own.cores, &ours) };
        let peer = end_summary(end.role.other(), harness.peer_cores.clone(), &theirs);
        figures::describe(&self.plan, &end.client_first(ours, theirs), end.shares_ports(), outcome)?;
        outcome.details.samples_ns = results.into_iter().flat_map(|result| result.measurement.samples).collect();
        let mut ends = end.client_first(own, peer);
        let is_mlx5 = end.ports.iter().chain(&end.peer().ports).all(|endpoint| endpoint.port.limits.provider.mlx5dv);
        // A thread that shares its core yields where it would have polled.
        if is_mlx5 && ends.iter().all(|end| end.shared_core.is_none()) {
            figures::cpu_bound_warning(&self.plan, outcome).into_iter().for_each(|warning| outcome.warn(warning));
        }
        if ends.iter().all(|end| end.verification.checked == 0) {
            ends[1].verification.fault.get_or_insert_with(|| "no message arrived".into());
        }
        Ok(ends.into())
    }
}

fn end_summary(role: crate::plan::Role, cores: Vec<usize>, message: &TransferSummary) -> EndSummary {
    EndSummary {
        role,
        cores,
        port_counters: vec![message.counters.clone()],
        cpu_ns: message.usages.iter().map(|usage| usage.cpu_ns).fold(0, u64::saturating_add),
        usages: message.usages.clone(),
        shared_core: message.shared_core,
        verification: message.verification.clone(),
    }
}
