//! One rank: a server for the others, and the client of its own flows.

use std::net::IpAddr;

use device::PortSelection;
use device::host::cpu::Cores;
use device::host::facts::{boot_id, hostname};
use device::pairing::best_of;
use device::rails::own_rails;
use judge::acceptance::Reading;
use model::error::{Error, Kind, Result, failed};
use model::hardware::Endpoint;
use model::plan::acceptance::{Acceptance, Purpose};
use model::plan::{Case, CoreSlot, Role};
use model::report::{DeviceFacts, FindingCode, Host, Outcome, Status};

use super::MeshConfig;
use super::flows::Flows;
use super::results::brief;
use crate::acceptance::AcceptanceRun;
use crate::control::listen;
use crate::control::messages::{FlowOrder, FlowReadings, FlowResults, MeshCommand, RailPairs, RankHello, SparePorts};
use crate::link::opened;
use crate::scenario::{ServerLimits, StartGate};
use crate::{Client, ClientConfig, Server, background};

/// What a rank says of itself.
struct Description {
    host: Host,
    cores: String,
    spare_ports: SparePorts,
}

fn describe(config: &ClientConfig, address: Option<IpAddr>, cpus: Option<&[usize]>) -> Result<Description> {
    let candidates = config.selection.candidates(address)?;
    let mut spare_ports = SparePorts::default();
    let own = match &config.selection.rails {
        None => vec![best_of(&candidates)?.clone()],
        Some(choice) => {
            spare_ports.unusable = config.selection.unusable(&candidates)?;
            let rails = own_rails(&candidates, &spare_ports.unusable, choice)?;
            let mut others: Vec<&Endpoint> = Vec::new();
            for end in &candidates {
                let is_known = rails.iter().chain(others.iter().copied()).any(|known| known.port.is_same(&end.port));
                others.extend((!is_known).then_some(end));
            }
            spare_ports.active = others.into_iter().map(DeviceFacts::of).collect();
            rails
        }
    };
    let ports = own.into_iter().map(|endpoint| opened(endpoint, config.timeout)).collect::<Result<Vec<_>>>()?;
    let cores = Cores::new(cpus, ports[0].port.numa_node)?;
    Ok(Description {
        host: device::host::facts::describe(Role::Client, &ports, cores.assign(1, &[])[0]),
        cores: format!("{} {:?}", boot_id(), cores.assign(cores.count(), &[])),
        spare_ports,
    })
}

pub fn take_part(config: &MeshConfig) -> Result<()> {
    let ClientConfig { selection, token, timeout, .. } = &config.client_config;
    let control = config.coordinator.join(token.as_ref(), *timeout, config.join_timeout);
    let control = control.map_err(|error| {
        failed!("rank {} cannot join the coordinator, which rank 0 runs: {error}", config.membership.rank)
    })?;
    let own_address = control.local_ip.filter(|_| !config.listens_everywhere());
    let (listener, bound) = listen(own_address.map(|address| (address, 0).into()), 0)?;
    let cpus = config.plan.cases.iter().map(|case| case.params.run.cpus.clone()).find(|listed| !listed.is_empty());
    let (host, cores, spare_ports) = match describe(&config.client_config, control.local_ip, cpus.as_deref()) {
        Ok(Description { host, cores, spare_ports }) => (Ok(host), cores, spare_ports),
        Err(error) => (Err(error), String::new(), SparePorts::default()),
    };
    // A rank keeps to the port that it announced, so that a dead link shows and is not gone around.
    let announced =
        |host: &Host| PortSelection { device: host.device.name.clone(), port: host.device.port, ..selection.clone() };
    let mut selection = host.as_ref().ok().filter(|_| selection.rails.is_none()).map_or(selection.clone(), announced);
    selection.probing = config.plan.probing();
    let client_config = ClientConfig { selection: selection.clone(), ..config.client_config.clone() };
    let server = Server {
        cpus: cpus.clone(),
        token: token.clone(),
        clients: usize::MAX,
        ..Server::new(selection, ServerLimits::NONE)
    };
    // It ends with the process.
    let serving = std::thread::Builder::new().name("server".into()).spawn(move || server.serve(&listener, &|_| ()));
    serving.map_err(|error| failed!("cannot start a thread: {error}"))?;
    let own_flows = Flows { client_config: &client_config, control: &control, listed_cpus: &cpus };
    let mut unsent = FlowResults(Vec::new());
    let ending = control.guard(|| {
        control.send(&RankHello {
            rank: config.membership.rank,
            version: Some(crate::control::versions::VERSION.into()),
            plan_key: config.plan_key(),
            port: bound.port(),
            cores,
            host,
            hostname: Some(hostname()),
            spare_ports,
        })?;
        loop {
            match (control.await_end()?, config.acceptance()) {
                (MeshCommand::Step { mut case, flows, is_brief, open }, _) => {
                    case.reopen(open);
                    let (outcomes, ending) =
                        own_flows.run(&flows, |client, flow, gate| run_case(client, &case, (flow, &own_flows), gate));
                    let outcomes = outcomes.into_iter().map(|outcome| {
                        outcome.unwrap_or_else(|error| Outcome::ended_by(&case, Status::Failed, &error))
                    });
                    unsent.0 = outcomes.map(|outcome| if is_brief { brief(outcome) } else { outcome }).collect();
                    ending.and_then(|()| control.cancellation().check())?;
                    control.send(&FlowResults(std::mem::take(&mut unsent.0)))?;
                }
                (MeshCommand::FindRails(flow), _) => control.send(&find_rails(&own_flows, &flow))?,
                (MeshCommand::Accept { flows, keeps_results }, Some(acceptance)) => {
                    let (readings, ending) =
                        own_flows.run(&flows, |client, flow, gate| check(client, acceptance, flow, gate));
                    ending.and_then(|()| control.cancellation().check())?;
                    let kept = |(reading, outcome): (Reading, Option<Outcome>)| {
                        (reading, outcome.filter(|_| keeps_results).map(brief))
                    };
                    let readings = readings
                        .into_iter()
                        .map(|reading| reading.map_or_else(|error| (unmeasured(&error), None), kept));
                    control.send(&FlowReadings(readings.collect()))?;
                }
                _ => return Ok(()),
            }
        }
    });
    control.send_last(&unsent);
    ending
}

fn run_case(mut client: Client, case: &Case, (flow, flows): (&FlowOrder, &Flows), gate: StartGate) -> Outcome {
    client.link.end.gate = Some(gate);
    // The backgrounds take the second half of the places.
    let threads = if case.params.load.background.is_some() { 2 } else { 1 };
    let core_slots = flow.core_slots.map(|slot| CoreSlot { of: slot.of.max(1).saturating_mul(threads), ..slot });
    let case = Case { core_slots: Some(core_slots), ..case.clone() };
    let measured = background::beside(&client, &case, || flows.connect(flow), || client.run(&case));
    measured.inspect(|_| client.send_bye()).unwrap_or_else(|cut| cut.outcome)
}

/// What keeps every rail from connecting shows again in the flows, which can name it.
fn find_rails(own_flows: &Flows, flow: &FlowOrder) -> RailPairs {
    let Ok(client) = own_flows.connect(flow) else { return RailPairs(Vec::new()) };
    client.send_bye();
    let end = &client.link.end;
    RailPairs(
        end.ports.iter().zip(&end.peer().ports).map(|(ours, theirs)| [ours.port.name(), theirs.port.name()]).collect(),
    )
}

fn unmeasured(error: &Error) -> Reading {
    let code = if matches!(error.kind(), Kind::Unsupported | Kind::Usage) {
        FindingCode::NotMeasured
    } else {
        FindingCode::Unreachable
    };
    Reading::failed(code, error.to_string())
}

/// The other checks come before the gate, so that no flow's full rate disturbs another's latency.
fn check(mut client: Client, acceptance: &Acceptance, flow: &FlowOrder, gate: StartGate) -> (Reading, Option<Outcome>) {
    let mut watch = |_: &Case, _: Option<&Outcome>| Ok(());
    let mut run = AcceptanceRun::new(acceptance, &client, Some(flow.core_slots), &mut watch);
    let bandwidth = run.check_data_and_latency(&client, false).and_then(|()| run.fit_bandwidth(&client, false));
    client.link.end.gate = Some(gate);
    if bandwidth.and_then(|case| run.run(&client, Purpose::Bandwidth, case)).is_ok() {
        client.send_bye();
    }
    (Reading::of(&run.acceptance, &run.runs), run.runs.pop().map(|(_, outcome)| outcome))
}
