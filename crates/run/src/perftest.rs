//! Opening a link to a stock perftest, as its client or its server.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};

use device::PortSelection;
use device::host::cpu::Cores;
use model::error::{Result, failed, require, usage};
use model::hardware::{Endpoint, GidType, Transport};
use model::notes;
use model::plan::perftest::{CmUse, PerftestRun, Sizes, all_sizes};
use model::plan::{Case, Plan, Role};
use model::report::{DeviceFacts, Host};

use super::link::{Link, OpenDevices};
use super::{Client, ClientConfig, Target};
use crate::control::perftest::{FarEnd, PortAt, Wire, agree, find_far_end};
use crate::control::{Control, DEFAULT_PORT};
use crate::scenario::{End, Peer, PerftestSession, PortState, ServerLimits};

/// A far end that is perftest, or may be.
#[derive(Clone)]
pub struct PerftestPeer {
    pub run: PerftestRun,
    /// An rdmabench there will do too.
    pub may_be_rdmabench: bool,
}

/// The client, and the plan as it is to run with whatever the server is.
pub fn connect(
    peer: &PerftestPeer,
    plan: &Plan,
    config: &ClientConfig,
    mut on_wait: impl FnMut(&str),
) -> Result<(Client, Plan)> {
    let [Target::Host(address)] = &config.targets[..] else {
        return Err(usage!("--peer perftest needs the host where perftest runs; leave out --local and --ssh"));
    };
    let selection = &config.selection;
    selection.candidates(None)?;
    let port_at = |ip| cm_port(selection, ip);
    let cm = (peer.run.cm != CmUse::Nothing).then_some(&port_at as PortAt);
    let on_wait = |reason: &str| on_wait(&format!("{address}: {reason}"));
    match find_far_end(address, cm, !peer.may_be_rdmabench, config.timeout, on_wait)? {
        FarEnd::Rdmabench(control) => Ok((Client::over(control, config)?, plan.clone())),
        FarEnd::Perftest(wire) => {
            open(wire, Role::Client, &peer.run, plan, config, address.port.unwrap_or(DEFAULT_PORT))
        }
    }
}

/// rdma_cm takes the port that has the address, whatever `-d` says.
pub fn cm_port(selection: &PortSelection, ip: IpAddr) -> Result<Endpoint> {
    let all = PortSelection::default().candidates(Some(ip))?.into_iter().filter(|endpoint| endpoint.on_route);
    let found = all.max_by_key(|endpoint| endpoint.gid.as_ref().is_some_and(|gid| gid.gid_type == GidType::RoceV2));
    let found = found.ok_or_else(|| {
        failed!("{ip} is not the address of an RDMA port; call the server by the address of its port")
    })?;
    if let Some(named) = selection.device.as_ref().filter(|named| **named != found.port.device) {
        notes::note_once(&format!(
            "note: rdma_cm uses {}, which has the address {ip}, and not {named}",
            found.port.name()
        ));
    }
    Ok(found)
}

/// perftest cannot be asked what it reaches, so this end chooses as it does: the first port, and RoCE v2 over IPv4.
fn choose_port(selection: &PortSelection, wire: &Wire) -> Result<(Endpoint, Vec<String>)> {
    let candidates = selection.candidates(wire.local_ip)?;
    let rank = |endpoint: &&Endpoint| {
        let gid = endpoint.gid.as_ref();
        let gid = gid.map(|gid| {
            (gid.gid_type != GidType::RoceV2, gid.ip().is_ipv6(), !endpoint.on_route, gid.gid.is_unicast_link_local())
        });
        (endpoint.port.attachment.position, endpoint.port.port, gid)
    };
    let chosen = candidates.iter().min_by_key(rank).ok_or_else(|| failed!("no port is active"))?;
    let at = candidates.iter().position(|endpoint| endpoint == chosen).unwrap_or(0);
    Ok((chosen.clone(), super::port_choice::ChosenPorts::of(&candidates, &[at]).others))
}

/// `tcp_port` is the server's.
pub fn open(
    mut wire: Wire,
    role: Role,
    run: &PerftestRun,
    plan: &Plan,
    config: &ClientConfig,
    tcp_port: u16,
) -> Result<(Client, Plan)> {
    let selection = &config.selection;
    require!(
        selection.rails.is_none(),
        "perftest runs two ports in a way of its own; run rdmabench at both ends for -O"
    );
    let plan = run.fit(plan, role)?;
    if wire.uses_cm() != (run.cm != CmUse::Nothing) {
        return Err(usage!("perftest runs without -R or -z, and this end with one; start both as `{}`", run.command()));
    }
    let (endpoint, other_ports) = match wire.local_ip.filter(|_| run.cm == CmUse::ControlAndData) {
        Some(ip) => (cm_port(selection, ip)?, Vec::new()),
        None => choose_port(selection, &wire)?,
    };
    require!(!endpoint.port.is_simulated(), "perftest cannot reach the shm device; choose another with -d");
    require!(
        !run.multicast || endpoint.port.is_roce(),
        "outside RoCE, perftest makes its groups in a way of its own; run rdmabench at both ends for multicast"
    );
    let devices = OpenDevices::open(vec![endpoint], wire.timeout)?;
    let ports = devices.ports();
    let agreement =
        agree(&mut wire, run, &ports[0].port).map_err(|error| PerftestSession::explain(&mut wire, run, error))?;

    let listed_cpus =
        Some(plan.cases[0].params.run.cpus.clone()).filter(|listed| role == Role::Server && !listed.is_empty());
    let mut host = device::host::facts::describe(
        role,
        &ports,
        Cores::new(listed_cpus.as_deref(), ports[0].port.numa_node)?.assign(1, &[])[0],
    );
    host.device.chosen_as = (!other_ports.is_empty()).then(|| "the first ports, as in perftest".into());
    host.device.other_ports = other_ports;
    // All that is known of the far port is its MTU, so it is taken to be like this one.
    let mut far_port = ports[0].clone();
    far_port.port.device = "perftest".into();
    far_port.port.mtu_bytes = agreement.peer_mtu_bytes;
    far_port.port.attachment.pcie = None;
    let far_host = Host {
        hostname: wire.peer_ip.map(|ip| ip.to_string()),
        program: Some(format!("perftest {}", wire.version)),
        ..Host::with_only(role.other(), DeviceFacts::default())
    };
    let ips = [wire.local_ip, wire.peer_ip];
    let server =
        SocketAddr::new(ips[usize::from(role == Role::Client)].unwrap_or(Ipv4Addr::UNSPECIFIED.into()), tcp_port);
    let timeout = wire.timeout;
    let wire = Arc::new(Mutex::new(wire));
    // While the wire is in use, its user notices.
    let watched = Arc::downgrade(&wire);
    let check_peer =
        move || watched.upgrade().and_then(|wire| Some(wire.try_lock().ok()?.check_open())).unwrap_or(Ok(()));
    let control = Control::beside_perftest(role, ips, timeout, check_peer)?;
    let port_states: Arc<[PortState]> = [PortState::default()].into();
    let (watched, states, own_name) = (devices.clone(), port_states.clone(), control.own_name().to_owned());
    control.watch(move || watched.watch(&states, false, &own_name));
    let version = far_host.program.clone();
    let peer =
        Peer { control, ports: vec![far_port], host: far_host, version, shares_kernel: false, listed_cpus: Vec::new() };
    let end = End {
        role,
        ports,
        host,
        peers: vec![peer],
        listed_cpus,
        is_local: false,
        limits: ServerLimits::NONE,
        own: config.own.clone(),
        store: None,
        gate: None,
        perftest: Some(PerftestSession::new(wire, run.clone(), agreement, server)),
        progress: Arc::default(),
        port_states,
        rails: None,
        server_gpu: None,
        gpus: Default::default(),
        partial: Default::default(),
        claims: Default::default(),
        unreachable_pairs: Vec::new(),
    };
    let mut client = Client::of(Link { end, devices });
    connect_qps(&mut client, run, &plan).map(|()| (client, plan))
}

fn connect_qps(client: &mut Client, run: &PerftestRun, plan: &Plan) -> Result<()> {
    let mut runs: Vec<Case> = Vec::new();
    let mut refusal = None;
    for planned in plan.runs() {
        match client.resolve(&plan.cases[planned.case]) {
            Ok(resolved) => runs.push(resolved.case),
            Err(reason) => refusal = refusal.or(Some(reason)),
        }
    }
    let size_of = |case: &Case| case.params.traffic.size_bytes;
    let mut largest = runs
        .iter()
        .max_by_key(|case| size_of(case))
        .cloned()
        .ok_or_else(|| refusal.clone().unwrap_or(failed!("there is no case to run")))?;
    // Where perftest takes part, it leaves out only the sizes that a datagram cannot hold.
    let most = match run.transport {
        Transport::Ud => largest.params.traffic.mtu_bytes.map_or(u64::MAX, u64::from),
        Transport::Srd => client.link.end.ports[0].port.limits.largest_message(run.op),
        _ => u64::MAX,
    };
    let is_whole = run.sizes == Sizes::All && runs.iter().map(size_of).eq(all_sizes().filter(|size| *size <= most));
    if let Some(reason) = refusal.filter(|_| !is_whole && !run.is_passive(Role::Server)) {
        return Err(reason);
    }
    let link = &mut client.link;
    link.end.place_client(&mut largest)?;
    let keys = link.connect_perftest(&largest, &runs)?;
    let own = &link.end.host.device;
    link.end.peers[0].host.device = DeviceFacts {
        link_layer: own.link_layer,
        efa: own.efa,
        lid: own.lid.map(|_| keys.lid),
        gid: own.gid.as_ref().and(keys.gid).map(|gid| gid.to_string()),
        ..DeviceFacts::default()
    };
    Ok(())
}
