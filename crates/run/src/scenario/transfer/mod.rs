//! The scenarios that run plain verbs: `lat`, `bw` and `load`.

mod credits;
mod figures;
mod gpu;
mod offered;
pub mod perftest;
mod plan;
mod receivers;
mod threads;
mod worker;

use device::DataPath;
use engine::stream::LOSS_TIMEOUT;
use judge::rails;
use model::error::{Error, Kind, Result, failed};
use model::hardware::Footprint;
use model::plan::Role;
use model::report::{GpuFacts, Outcome, Rail, ReceiverFigures, Throughput};

use self::gpu::PortGpu;
use self::plan::TransferPlan;
use self::worker::{Worker, WorkerResult};
use super::harness::{
    self, CaseContext, Connection, EndSummary, FirstStep, Harness, Pass, Requirements, ScenarioSteps, Threading,
};
use crate::control::messages::{OfferedLoad, PartialResult, TargetMemory, TransferSummary};

/// One for each port.
type PortGpus = Vec<Option<PortGpu>>;

struct Transfer<'a, P: DataPath> {
    plan: TransferPlan<'a>,
    /// A rail that had failed by then has none.
    workers: Vec<Worker<P>>,
    gpus: PortGpus,
    peer_memory: TargetMemory,
    /// Of a multicast, once they have told.
    receivers: Vec<ReceiverFigures>,
}

pub fn run<P: DataPath>(context: CaseContext<P>) -> Result<Outcome> {
    let plan = TransferPlan::new(context.case, context.end.role, &context.end.ports);
    let requirements = Requirements {
        memory: plan.host_memory(),
        threading: if plan.has_threads() { Threading::Workers } else { Threading::NoThreads },
        first_step: FirstStep::PollingCores,
        warms_up: true,
    };
    harness::run(context, requirements, |harness| {
        let offer = |(workers, _): &(Vec<Worker<P>>, _)| {
            let mut targets = vec![None; harness.placements.len()];
            workers.iter().for_each(|worker| targets[worker.placement.thread] = worker.target(&plan));
            TargetMemory(targets)
        };
        let made = set_up(harness, &plan);
        let peer_memory = harness.end.exchange_with_each(made.as_ref().map(offer).map_err(Error::clone))?.remove(0);
        let (workers, gpus) = made?;
        Ok(Transfer { plan, workers, gpus, peer_memory, receivers: Vec::new() })
    })
}

/// A rail that cannot be set up has failed, unless none can: then it is the case that cannot run.
fn set_up<P: DataPath>(harness: &Harness<P>, plan: &TransferPlan) -> Result<(Vec<Worker<P>>, PortGpus)> {
    let chosen = gpu::choose(harness.end, plan)?;
    let mut workers = Vec::new();
    let mut gpus = Vec::new();
    let mut errors = Vec::new();
    for (port, state) in harness.end.port_states.iter().enumerate() {
        let on_port = || {
            let gpu =
                chosen.get(port).map(|(info, needed)| PortGpu::prepare(harness, port, info, *needed)).transpose()?;
            let placements = harness.placements.iter().filter(|placement| placement.port == port);
            let own = placements.map(|placement| Worker::new(harness, plan, *placement, gpu.as_ref()));
            workers.extend(own.collect::<Result<Vec<_>>>()?);
            Ok(gpu)
        };
        let made = state.fault.get().is_none().then(on_port).transpose();
        gpus.push(made.map_err(|error: Error| errors.push((port, error))).ok().flatten().flatten());
    }
    for (port, error) in errors {
        if workers.is_empty() || error.kind() == Kind::Interrupted {
            return Err(error);
        }
        harness.confine(port, error.with_kind(Kind::Failed))?;
    }
    Ok((workers, gpus))
}

/// What an end measured on some of its ports, and what its peer did on theirs.
struct Summaries {
    ports: Vec<usize>,
    /// The client's first, in both.
    messages: [TransferSummary; 2],
    ends: [EndSummary; 2],
    receivers: Vec<ReceiverFigures>,
}

impl<P: DataPath> Transfer<'_, P> {
    fn workers_on(&self, ports: &[usize]) -> impl Iterator<Item = &Worker<P>> {
        self.workers.iter().filter(|worker| ports.contains(&worker.placement.port))
    }

    fn gpus_on(&self, ports: &[usize]) -> Vec<GpuFacts> {
        ports.iter().filter_map(|port| Some(self.gpus[*port].as_ref()?.facts.clone())).collect()
    }

    /// Both ends call this together. `own` is of all the ports.
    fn exchange_summaries(
        &self,
        harness: &Harness<P>,
        ports: Vec<usize>,
        results: &[WorkerResult],
        own: &EndSummary,
    ) -> Result<Summaries> {
        let end = harness.end;
        let on_ports = |cores: &[usize]| {
            let placed = cores.iter().zip(&harness.placements);
            placed.filter(|(_, placement)| ports.contains(&placement.port)).map(|(core, _)| *core).collect()
        };
        let port_counters = ports.iter().map(|port| own.port_counters[*port].clone()).collect();
        let own = EndSummary { port_counters, cores: on_ports(&own.cores), ..own.clone() };
        let results: Vec<_> = results.iter().filter(|result| ports.contains(&result.placement.port)).collect();
        let verification = self.workers_on(&ports).map(|worker| worker.verification.clone()).collect();
        let ours = TransferSummary {
            may_reorder_writes: self.workers_on(&ports).any(Worker::may_reorder_writes),
            gpus: self.gpus_on(&ports),
            footprint: self.workers_on(&ports).filter_map(|worker| worker.footprint).reduce(Footprint::plus),
            ..figures::summarise(end, &self.plan, &results, &own, verification)
        };
        let all = end.exchange_with_each(Ok(ours.clone()))?;
        let receivers = receivers::figures(end, &self.plan, &ours, &all);
        let theirs = receivers::worst(all);
        let own = EndSummary { port_counters: own.port_counters, ..end_summary(end.role, own.cores, &ours) };
        let peer = end_summary(end.role.other(), on_ports(&harness.peer_cores), &theirs);
        let mut ends = end.client_first(own, peer);
        if ends.iter().all(|end| end.verification.checked == 0) {
            ends[1].verification.fault.get_or_insert_with(|| "no message arrived".into());
        }
        Ok(Summaries { ports, messages: end.client_first(ours, theirs), ends, receivers })
    }

    fn describe(&self, harness: &Harness<P>, summaries: &Summaries, outcome: &mut Outcome) -> Result<()> {
        let end = harness.end;
        outcome.set_gpus(summaries.messages.iter().flat_map(|message| message.gpus.clone()).collect());
        figures::describe(&self.plan, &summaries.messages, end.shares_ports(), outcome)?;
        let is_mlx5 = end.ports.iter().chain(&end.peer().ports).all(|endpoint| endpoint.port.limits.provider.mlx5dv);
        // A thread that shares its core yields where it would have polled.
        if is_mlx5 && summaries.ends.iter().all(|end| end.shared_core.is_none()) {
            let warning = figures::cpu_bound_warning(&self.plan, summaries.ports.len(), outcome);
            warning.into_iter().for_each(|warning| outcome.warn(warning));
        }
        Ok(())
    }

    fn rail(&self, harness: &Harness<P>, port: usize, results: &[WorkerResult], own: &EndSummary) -> Result<Rail> {
        let summaries = self.exchange_summaries(harness, vec![port], results, own)?;
        let mut outcome = Outcome::new(harness.case);
        let rails = outcome.params.data_path.rails.take().unwrap_or(1);
        outcome.params.load.rate_per_sec.iter_mut().for_each(|rate| *rate /= f64::from(rails));
        let described = self.describe(harness, &summaries, &mut outcome);
        harness.describe_ends(&summaries.ends, port..port + 1, &mut outcome);
        if let Err(error) = described {
            // Both ends find this, from the same summaries.
            harness.set_agreed_fault(port, harness.with_evidence(error, port..port + 1));
        }
        if harness.fault(port).is_some() {
            // What was in flight when it failed is not wrong data.
            outcome.verified = None;
            outcome.warnings.clear();
            if outcome.flow.messages == Some(0) {
                outcome.flow = Throughput::default();
            }
        }
        Ok(harness.rail(port, outcome))
    }
}

impl<P: DataPath> ScenarioSteps<P> for Transfer<'_, P> {
    type Measured = Vec<WorkerResult>;

    fn connect(&mut self, harness: &Harness<P>) -> Result<Connection> {
        let mismatch = || {
            failed!("the peer has {} threads where {} were agreed", self.peer_memory.0.len(), harness.placements.len())
        };
        if self.peer_memory.0.len() != harness.placements.len() {
            return Err(mismatch());
        }
        let has_rails = harness.end.rails.is_some();
        if has_rails {
            harness.agree_on_faults()?;
        }
        let mut connection = None;
        for worker in &mut self.workers {
            let remote = &self.peer_memory.0[worker.placement.thread];
            let port = worker.placement.port;
            if harness.fault(port).is_some() {
                continue;
            }
            match worker.connect(harness, &self.plan, remote.clone()) {
                Ok(made) => connection = Some(made),
                Err(error) if !has_rails => return Err(error),
                Err(error) => {
                    harness.control().take_refusal();
                    harness.confine(port, error)?;
                }
            }
            if has_rails {
                harness.agree_on_faults()?;
            }
        }
        harness.agree_on_faults()?;
        connection.ok_or_else(mismatch)
    }

    fn run(&mut self, harness: &Harness<P>, pass: Pass) -> Result<Vec<WorkerResult>> {
        if pass.is_measured && self.plan.must_forget_warmup() {
            std::thread::sleep(LOSS_TIMEOUT);
            self.workers.iter().try_for_each(Worker::clear_target)?;
        }
        threads::run(harness, &self.plan, &mut self.workers, pass)
    }

    fn adjust_partial(&mut self, _: &Harness<P>, part: &mut PartialResult) {
        part.gpus = self.gpus_on(&part.ports);
        let offered: Vec<_> = self.workers_on(&part.ports).filter_map(|worker| worker.offered.as_ref()).collect();
        if !offered.is_empty() {
            let offered: OfferedLoad = offered.into_iter().collect();
            if self.plan.case.scenario.is_open_loop() {
                part.latency = offered.latency();
            }
            part.bytes = offered.sum(self.plan.params, |part| part.size_bytes);
        }
    }

    fn add_to_partial(&self, outcome: &mut Outcome) {
        outcome.details.receivers = self.receivers.clone();
        outcome.take_worst_receiver();
    }

    fn finish(
        &mut self,
        harness: &Harness<P>,
        results: Vec<WorkerResult>,
        own: EndSummary,
        outcome: &mut Outcome,
    ) -> Result<Vec<EndSummary>> {
        if self.plan.params.run.verify && !self.plan.is_reliable() && !self.plan.has_threads() {
            // Nothing tells of an unreliable write's arrival.
            std::thread::sleep(LOSS_TIMEOUT);
        }
        let working = self.workers.iter().filter(|worker| harness.fault(worker.placement.port).is_none());
        harness.await_writes(|| working.clone().all(|worker| worker.holds_peers_writes(&self.plan)))?;
        self.workers.iter_mut().for_each(|worker| worker.verify(&self.plan));
        let ports = 0..harness.end.ports.len();
        for port in ports.clone().filter(|_| harness.end.rails.is_some()) {
            outcome.rails.push(self.rail(harness, port, &results, &own)?);
        }
        harness.check_a_rail_is_left()?;
        let finished = ports.filter(|port| harness.fault(*port).is_none()).collect();
        let summaries = self.exchange_summaries(harness, finished, &results, &own)?;
        self.receivers = summaries.receivers.clone();
        receivers::check_all_were_reached(&self.receivers)?;
        self.describe(harness, &summaries, outcome)?;
        outcome.details.receivers = self.receivers.clone();
        rails::add_up(outcome, &summaries.ports);
        outcome.details.samples_ns = results.into_iter().flat_map(|result| result.measurement.samples).collect();
        Ok(summaries.ends.into())
    }
}

fn end_summary(role: Role, cores: Vec<usize>, message: &TransferSummary) -> EndSummary {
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
