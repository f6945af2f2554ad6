//! One rank: a server for the others, and the client of its own flows.

use std::sync::{Arc, RwLock, mpsc};
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use super::MeshConfig;
use crate::control::messages::{FlowOrder, FlowResults, MeshCommand, RankHello, Ready};
use crate::control::{Address, Control, listen};
use crate::device::PortSelection;
use crate::device::pairing::best_of;
use crate::error::{Result, failed};
use crate::host::cpu::Cores;
use crate::host::facts::boot_id;
use crate::host::signals;
use crate::plan::Case;
use crate::plan::Role;
use crate::report::{Host, Outcome, Status};
use crate::runner::client::ControlConnections;
use crate::runner::link::opened;
use crate::runner::{ClientConfig, Server, Target};
use crate::scenario::ServerLimits;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

pub fn take_part(config: &MeshConfig) -> Result<()> {
    let ClientConfig { selection, token, timeout, .. } = &config.client_config;
    let control = config.coordinator.connect_to(token.as_ref(), *timeout, |_| ());
    let control = control.map_err(|error| {
        failed!("rank {} cannot join the coordinator, which rank 0 runs: {error}", config.membership.rank)
    })?;
    let own_address = control.local_ip.filter(|_| !config.listens_everywhere());
    let (listener, bound) = listen(own_address.map(|address| (address, 0).into()), 0)?;
    let cpus = config.plan.cases.iter().map(|case| case.params.run.cpus.clone()).find(|listed| !listed.is_empty());
    let describe = || {
        let endpoint = opened(best_of(&selection.candidates(control.local_ip)?)?.clone(), *timeout)?;
        let cores = Cores::new(cpus.as_deref(), endpoint.port.numa_node)?;
        Ok((
            Host::here(Role::Client, &[endpoint], cores.assign(1, &[])[0]),
            format!("{} {:?}", boot_id(), cores.assign(cores.count(), &[])),
        ))
    };
    let described: Result<_> = describe();
    let host = described.clone().map(|(host, _)| host);
    let cores = described.map(|(_, cores)| cores).unwrap_or_default();
    // A rank keeps to the port that it announced, so that a dead link shows and is not gone around.
    let announced =
        |host: &Host| PortSelection { device: host.device.name.clone(), port: host.device.port, ..selection.clone() };
    let selection = host.as_ref().map_or(selection.clone(), announced);
    let client_config = ClientConfig { selection: selection.clone(), ..config.client_config.clone() };
    let server = Server {
        cpus: cpus.clone(),
        token: token.clone(),
        is_shared: true,
        ..Server::new(selection, ServerLimits::NONE)
    };
    // It ends with the process.
    let serving = std::thread::Builder::new().name("server".into()).spawn(move || server.serve(&listener, &|_| ()));
    serving.map_err(|error| failed!("cannot start a thread: {error}"))?;
    let mut unsent = FlowResults(Vec::new());
    let ending = control.guard(|| {
        control.send(&RankHello {
            rank: config.membership.rank,
            version: Some(crate::control::versions::VERSION.into()),
            plan_key: config.plan_key(),
            port: bound.port(),
            cores,
            host,
        })?;
        while let MeshCommand::Step { mut case, flows, is_brief, open } = control.await_end()? {
            case.reopen(open);
            let (outcomes, ending) = run_flows(&client_config, &control, &case, &flows, &cpus);
            unsent.0 = outcomes.into_iter().map(|outcome| if is_brief { brief(outcome) } else { outcome }).collect();
            ending.and_then(|()| control.cancellation().check())?;
            control.send(&FlowResults(std::mem::take(&mut unsent.0)))?;
        }
        Ok(())
    });
    control.send_last(&unsent);
    ending
}

fn brief(mut outcome: Outcome) -> Outcome {
    outcome.latency.iter_mut().for_each(|latency| latency.histogram = None);
    (outcome.intervals, outcome.counters, outcome.stalls) = Default::default();
    (outcome.details.threads, outcome.details.directions, outcome.gpus) = Default::default();
    outcome
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Starting,
    AtGate,
    Ended,
}

/// Each flow sets up and warms up, and then waits at a gate that the coordinator's `Go` opens.
fn run_flows(
    client_config: &ClientConfig,
    control: &Control,
    case: &Case,
    flows: &[FlowOrder],
    cpus: &Option<Vec<usize>>,
) -> (Vec<Outcome>, Result<()>) {
    let gate = Arc::new(RwLock::new(()));
    let (arrived, arrivals) = mpsc::channel();
    let failure = |error| Outcome::ended_by(case, Status::Failed, &error);
    std::thread::scope(|scope| {
        let closed = gate.write();
        let start = |(place, flow): (usize, &FlowOrder)| {
            let target = Target::Host(Address {
                host: flow.server.ip().to_string(),
                port: Some(flow.server.port()),
                source: None,
            });
            let client_config = ClientConfig { targets: vec![target], ..client_config.clone() };
            let case = Case { core_slots: Some(flow.core_slots), ..case.clone() };
            let gate = gate.clone();
            let at_gate = arrived.clone();
            let at_end = arrived.clone();
            let wait = move || {
                let _ = at_gate.send((place, Stage::AtGate));
                drop(gate.read());
            };
            let run = move || {
                let measure = || {
                    let mut connections = ControlConnections::new(&client_config, |_| ())?;
                    connections.end_config.listed_cpus = cpus.clone();
                    connections.end_config.gate = Some(Arc::new(wait));
                    let client = connections.link()?;
                    Ok(client.run(&case).inspect(|_| client.send_bye()).unwrap_or_else(|cut| cut.outcome))
                };
                let outcome = measure();
                let _ = at_end.send((place, Stage::Ended));
                outcome
            };
            std::thread::Builder::new()
                .name("flow".into())
                .spawn_scoped(scope, run)
                .map_err(|error| failed!("cannot start a thread: {error}"))
        };
        let threads: Vec<_> = flows.iter().enumerate().map(start).collect();
        // The flows' own deadlines bound each wait. If the coordinator ends the run, they stop as on a signal.
        let mut stages = vec![Stage::Starting; flows.len()];
        let mut await_all = |stage: Stage| {
            while stages
                .iter()
                .zip(&threads)
                .any(|(reached, thread)| *reached < stage && thread.as_ref().is_ok_and(|thread| !thread.is_finished()))
            {
                arrivals.recv_timeout(POLL_INTERVAL).into_iter().for_each(|(place, reached)| stages[place] = reached);
                control.cancellation().cause().inspect(signals::stop_for);
            }
        };
        await_all(Stage::AtGate);
        let ending = control.send(&Ready).and_then(|()| match control.await_end()? {
            MeshCommand::Go => Ok(()),
            _ => Err(failed!("the coordinator ended the run")),
        });
        ending.as_ref().err().inspect(|cause| signals::stop_for(cause));
        drop(closed);
        await_all(Stage::Ended);
        let join = |thread: Result<ScopedJoinHandle<_>>| {
            thread?.join().unwrap_or_else(|_| Err(failed!("a flow's thread failed")))
        };
        (threads.into_iter().map(|thread| join(thread).unwrap_or_else(failure)).collect(), ending)
    })
}
