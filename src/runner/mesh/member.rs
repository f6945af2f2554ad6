//! One rank: a server for the others, and the client of its own flows.

use std::collections::HashSet;
use std::sync::{Arc, RwLock, mpsc};

use super::MeshConfig;
use crate::control::messages::{FlowOrder, FlowResults, MeshCommand, RankHello, Ready};
use crate::control::{Address, Control, listen};
use crate::device::PortSelection;
use crate::device::pairing::best_of;
use crate::error::{Result, failed};
use crate::host::cpu::Cores;
use crate::host::facts::boot_id;
use crate::plan::Case;
use crate::plan::Role;
use crate::report::{Host, Outcome, Status};
use crate::runner::client::ControlConnections;
use crate::runner::link::opened;
use crate::runner::{ClientConfig, Server, Target};
use crate::scenario::ServerLimits;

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
            Host::here(Role::Client, &endpoint, cores.assign(1, &[])[0]),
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
    control.guard(|| {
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
            let outcomes = run_flows(&client_config, &control, &case, &flows, &cpus)?;
            control.send(&FlowResults(
                outcomes.into_iter().map(|outcome| if is_brief { brief(outcome) } else { outcome }).collect(),
            ))?;
        }
        Ok(())
    })
}

fn brief(mut outcome: Outcome) -> Outcome {
    outcome.latency.iter_mut().for_each(|latency| latency.histogram = None);
    (outcome.intervals, outcome.counters) = Default::default();
    (outcome.details.threads, outcome.details.directions) = Default::default();
    outcome
}

/// Each flow sets up and warms up, and then waits at a gate that the coordinator's `Go` opens.
fn run_flows(
    client_config: &ClientConfig,
    control: &Control,
    case: &Case,
    flows: &[FlowOrder],
    cpus: &Option<Vec<usize>>,
) -> Result<Vec<Outcome>> {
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
                let _ = at_gate.send(place);
                drop(gate.read());
            };
            let run = move || {
                let measure = || {
                    let mut connections = ControlConnections::new(&client_config, |_| ())?;
                    connections.end_config.listed_cpus = cpus.clone();
                    connections.end_config.gate = Some(Arc::new(wait));
                    let client = connections.link()?;
                    client.run(&case).inspect(|_| client.send_bye()).map_err(|error| client.abort(error))
                };
                let outcome = measure();
                let _ = at_end.send(place);
                outcome
            };
            std::thread::Builder::new()
                .name("flow".into())
                .spawn_scoped(scope, run)
                .map_err(|error| failed!("cannot start a thread: {error}"))
        };
        let threads = flows.iter().enumerate().map(start).collect::<Result<Vec<_>>>()?;
        drop(arrived);
        // Each flow's own deadlines bound this wait.
        let mut awaited: HashSet<_> = (0..flows.len()).collect();
        while let Some(Ok(place)) = (!awaited.is_empty()).then(|| arrivals.recv()) {
            awaited.remove(&place);
        }
        control.send(&Ready)?;
        let command: MeshCommand = control.await_end()?;
        drop(closed);
        let joined =
            threads.into_iter().map(|thread| thread.join().unwrap_or_else(|_| Err(failed!("a flow's thread failed"))));
        let outcomes = joined.map(|outcome| outcome.unwrap_or_else(failure)).collect();
        if matches!(command, MeshCommand::Go) { Ok(outcomes) } else { Err(failed!("the coordinator ended the run")) }
    })
}
