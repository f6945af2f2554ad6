//! A stock perftest as the far end, as its client or its server. `PROTOCOL.md` describes its protocol.

mod connect;
mod figures;
mod finding;
pub mod messages;
mod negotiation;
mod passes;
pub mod replay;
mod session;
pub mod shared_run;
mod steps;
mod wire;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use device::PortSelection;
use engine::Progress;
use link::control::{Control, DEFAULT_PORT};
use link::workload::harness::{End, Peer};
use link::{CoreOrder, FarPort, FlowEnd, Rank, RankConfig};
use model::error::{Error, Result, failed, require, usage};
use model::hardware::{Endpoint, GidType, Transport};
use model::notes;
use model::plan::{Case, Plan, Role};
use model::report::{DeviceFacts, Host, Outcome, Status};
use run::group::{ClientConfig, Connections, Target, other_ports};
use run::strategy::Sweep;
use run::{Executor, Journal, Observer, OnInterval, Pairing, RailPorts, Results, Route, Step, drive, timestamp};

pub use self::finding::PerftestListener;
use self::finding::{Found, PortAt, find_far_end};
use self::negotiation::agree;
use self::session::PerftestSession;
use self::shared_run::{CmUse, PerftestRun, Sizes, all_sizes};
use self::wire::Wire;

/// A far end that is perftest, or may be.
#[derive(Clone)]
pub struct PerftestPeer {
    pub run: PerftestRun,
    /// An rdmabench there will do too.
    pub may_be_rdmabench: bool,
}

/// Runs the plan as the client of whatever the server is.
pub fn sweep(
    peer: &PerftestPeer,
    plan: &Plan,
    config: &ClientConfig,
    journal: &mut Journal,
    observer: &mut dyn Observer,
) -> Result<()> {
    let [Target::Host(address)] = &config.targets[..] else {
        return Err(usage!("--peer perftest needs the host where perftest runs; leave out --local and --ssh"));
    };
    let mut sweep = Sweep::new(plan, &journal.report)?;
    let mut config = config.clone();
    config.selection.probing = plan.probing();
    config.selection.candidates(None)?;
    let port_at = |ip| cm_port(&config.selection, ip);
    let cm = (peer.run.cm != CmUse::Nothing).then_some(&port_at as PortAt);
    let on_wait = |reason: &str| observer.waiting(&format!("{address}: {reason}"));
    match find_far_end(address, cm, !peer.may_be_rdmabench, config.timeout, on_wait)? {
        Found::Rdmabench(control) => {
            drive(&mut Connections::over(vec![control], &config).choose_ports()?, &mut sweep, journal, observer)
        }
        Found::Perftest(wire) => {
            let tcp_port = address.port.unwrap_or(DEFAULT_PORT);
            drive(
                &mut FarEnd::open(wire, Role::Client, &peer.run, &mut sweep.plan, &config, tcp_port)?,
                &mut sweep,
                journal,
                observer,
            )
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
    Ok((chosen.clone(), other_ports(&candidates, &[at])))
}

/// The executor of one session with perftest, whose queue pairs last from one size to the next.
pub struct FarEnd {
    session: PerftestSession,
    control: Control,
    rank: Rank,
    role: Role,
    far: FarPort,
    pairing: Rc<Pairing>,
    /// This end's, and perftest's.
    hosts: [Host; 2],
}

impl FarEnd {
    /// `plan` is fitted to what perftest will do. `tcp_port` is the server's.
    pub fn open(
        mut wire: Wire,
        role: Role,
        run: &PerftestRun,
        plan: &mut Plan,
        config: &ClientConfig,
        tcp_port: u16,
    ) -> Result<Self> {
        let selection = &config.selection;
        require!(
            selection.rails.is_none(),
            "perftest runs two ports in a way of its own; run rdmabench at both ends for -O"
        );
        *plan = run.fit(plan, role)?;
        if wire.uses_cm() != (run.cm != CmUse::Nothing) {
            return Err(usage!(
                "perftest runs without -R or -z, and this end with one; start both as `{}`",
                run.command()
            ));
        }
        let (endpoint, other_ports) = match (wire.local_ip, run.cm) {
            (Some(ip), CmUse::ControlAndData) => (cm_port(selection, ip)?, Vec::new()),
            _ => choose_port(selection, &wire)?,
        };
        require!(!endpoint.port.is_simulated(), "perftest cannot reach the shm device; choose another with -d");
        require!(
            !run.multicast || endpoint.port.is_roce(),
            "outside RoCE, perftest makes its groups in a way of its own; run rdmabench at both ends for multicast"
        );
        let listed_cpus = Some(plan.cases[0].params.run.cpus.clone()).filter(|listed| !listed.is_empty());
        let rank_config = RankConfig { listed_cpus, own: config.own.clone(), ..RankConfig::new(selection.clone()) };
        let rank = Rank::new(rank_config, vec![endpoint], wire.local_ip, wire.timeout);
        let (mut ports, mut host) = rank.describe(role, &[0])?;
        let own = ports.remove(0);
        let agreement =
            agree(&mut wire, run, &own.port).map_err(|error| PerftestSession::explain(&mut wire, run, error))?;
        host.device.chosen_as = (!other_ports.is_empty()).then(|| "the first ports, as in perftest".into());
        host.device.other_ports = other_ports;
        // All that is known of the far port is its MTU, so it is taken to be like this one.
        let mut endpoint = own.clone();
        endpoint.port.device = "perftest".into();
        endpoint.port.mtu_bytes = agreement.peer_mtu_bytes;
        endpoint.port.attachment.pcie = None;
        let far_host = Host {
            hostname: wire.peer_ip.map(|ip| ip.to_string()),
            program: Some(format!("perftest {}", wire.version)),
            ..Host::with_only(role.other(), DeviceFacts::default())
        };
        let mut endpoints = vec![Rc::new(own), Rc::new(endpoint.clone())];
        endpoints.rotate_left(usize::from(role == Role::Server));
        let pairing = Rc::new(Pairing { rails: vec![RailPorts { ends: Vec::new(), endpoints }], ..Pairing::default() });
        let far =
            FarPort { end: FlowEnd { rank: 1, port: 0 }, endpoint, hostname: String::new(), shares_kernel: false };
        let (ips, timeout) = ([wire.local_ip, wire.peer_ip], wire.timeout);
        let server =
            SocketAddr::new(ips[usize::from(role == Role::Client)].unwrap_or(Ipv4Addr::UNSPECIFIED.into()), tcp_port);
        let wire = Arc::new(Mutex::new(wire));
        // While the wire is in use, its user notices.
        let watched = Arc::downgrade(&wire);
        let check_peer =
            move || watched.upgrade().and_then(|wire| Some(wire.try_lock().ok()?.check_open())).unwrap_or(Ok(()));
        let control = Control::without_messages(role, ips, timeout, check_peer)?;
        let session = PerftestSession::new(wire, run.clone(), agreement, server);
        let mut far_end = Self { session, control, rank, role, far, pairing, hosts: [host, far_host] };
        far_end.connect_qps(plan)?;
        Ok(far_end)
    }

    fn own_end<'a>(&'a self, case: &'a Case) -> Result<End<'a>> {
        let peer = Peer { control: &self.control, far: &self.far };
        Ok(End::new(&self.rank, self.role, self.rank.port(0)?, vec![peer], case, CoreOrder::default()))
    }

    fn connect_qps(&mut self, plan: &Plan) -> Result<()> {
        let run = &self.session.run;
        let mut runs: Vec<Case> = Vec::new();
        let mut refusal = None;
        for planned in plan.runs() {
            match self.pairing.resolve(&plan.cases[planned.case]) {
                Ok(resolved) => runs.push(resolved.case),
                Err(reason) => refusal = refusal.or(Some(reason)),
            }
        }
        let size_of = |case: &Case| case.params.traffic.size_bytes;
        let Some(largest) = runs.iter().max_by_key(|case| size_of(case)) else {
            return Err(refusal.unwrap_or(failed!("there is no case to run")));
        };
        // Where perftest takes part, it leaves out only the sizes that a datagram cannot hold.
        let most = match run.transport {
            Transport::Ud => largest.params.traffic.mtu_bytes.map_or(u64::MAX, u64::from),
            Transport::Srd => self.far.endpoint.port.limits.largest_message(run.op),
            _ => u64::MAX,
        };
        let is_whole = run.sizes == Sizes::All && runs.iter().map(size_of).eq(all_sizes().filter(|size| *size <= most));
        if let Some(reason) = refusal
            && !is_whole
            && !run.is_passive(Role::Server)
        {
            return Err(reason);
        }
        let keys = session::connect_perftest(&self.own_end(largest)?, &self.session, &runs)?;
        let [own, far] = &mut self.hosts;
        far.device = DeviceFacts {
            link_layer: own.device.link_layer,
            efa: own.device.efa,
            lid: own.device.lid.map(|_| keys.lid),
            gid: own.device.gid.as_ref().and(keys.gid).map(|gid| gid.to_string()),
            ..DeviceFacts::default()
        };
        Ok(())
    }

    fn run_size(&self, case: &Case) -> (Outcome, Option<Error>) {
        let mut resolved = match self.pairing.resolve(case) {
            Ok(resolved) => resolved,
            Err(reason) => return (Outcome::ended_by(&self.pairing.as_shown(case), Status::Skipped, &reason), None),
        };
        // The result says which core this end has taken.
        resolved.case.params.run.cpus.clear();
        self.rank.progress.set(0.0);
        let mut partial = None;
        let ending = device::host::signals::check().and_then(|()| {
            let end = self.own_end(&resolved.case)?;
            session::run(&end, &self.session).inspect_err(|_| partial = end.partial.take())
        });
        let (mut outcome, cause) = match ending {
            Ok(outcome) => (outcome, None),
            Err(error) => {
                let cause = self.control.fail(error);
                (partial.unwrap_or_else(|| Outcome::new(&resolved.case)).cut_short(Status::Failed, &cause), Some(cause))
            }
        };
        self.pairing.annotate(&resolved, &mut outcome);
        (outcome, cause)
    }
}

impl Executor for FarEnd {
    fn hosts(&self) -> Vec<Host> {
        let mut hosts = self.hosts.to_vec();
        hosts.sort_by_key(|host| host.role);
        hosts
    }

    fn progress(&self) -> Arc<Progress> {
        self.rank.progress.clone()
    }

    fn pair(&mut self, routes: &[Route]) -> Result<Vec<Result<Rc<Pairing>>>> {
        Ok(routes.iter().map(|_| Ok(self.pairing.clone())).collect())
    }

    /// perftest has one flow, and nothing to say between intervals.
    fn run(&mut self, step: &Step, _: OnInterval) -> Results {
        let started_at = Some(timestamp(SystemTime::now()));
        let (outcome, cause) = self.run_size(&step.jobs[0].case);
        Results {
            outcomes: vec![Outcome { started_at, ended_at: Some(timestamp(SystemTime::now())), ..outcome }],
            cause,
        }
    }

    fn end(&mut self, ending: Result<()>) -> Result<()> {
        ending
    }
}
