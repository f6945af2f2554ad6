//! What a strategy asks for, and what runs it: a group of ranks, a stock perftest, or in the tests a fake.

use std::rc::Rc;
use std::sync::Arc;
use std::time::SystemTime;

use engine::Progress;
use link::FlowEnd;
use model::error::{Error, Result, unsupported};
use model::hardware::{Endpoint, Unpaired, UnusablePort};
use model::plan::acceptance::{PathTrial, PortAbilities};
use model::plan::collective::{CollectiveOp, Hop};
use model::plan::{Case, Params, Resolved, Role, ServerGpu, Soak};
use model::report::mesh::Member;
use model::report::{Audit, DeviceFacts, Host, Outcome, Status, WarningKind};
use model::stats::paths::PairPaths;
use model::words::Term;

/// Who runs a case against whom.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub client: u32,
    /// Only a multicast and a quorum have several.
    pub servers: Vec<u32>,
    /// The client's port and the server's, by name. Otherwise the options choose them.
    pub ports: Option<[String; 2]>,
    /// The places of those of its rails that are to run. Empty for all.
    pub rails: Vec<usize>,
    /// For each rail that is to run, the flow labels of the client and the server, where its paths have been tried.
    pub sound_labels: Vec<Option<[Vec<u32>; 2]>>,
    /// With one, its ranks are in the order of the ring, and it runs on that collective's hops.
    pub collective: Option<CollectiveOp>,
}

impl Route {
    pub fn between(client: u32, server: u32) -> Self {
        Self {
            client,
            servers: vec![server],
            ports: None,
            rails: Vec::new(),
            sound_labels: Vec::new(),
            collective: None,
        }
    }

    /// There are at least two ranks.
    pub fn of_collective(op: CollectiveOp, ring: &[u32]) -> Self {
        Self { servers: ring[1..].to_vec(), collective: Some(op), ..Self::between(ring[0], ring[1]) }
    }

    pub fn ranks(&self) -> impl Iterator<Item = u32> {
        [self.client].into_iter().chain(self.servers.iter().copied())
    }
}

/// One result's worth of work. It becomes a flow on each rail, and as many again for a background.
#[derive(Clone)]
pub struct Job {
    pub route: Route,
    pub case: Rc<Case>,
}

/// Jobs that start together.
#[derive(Clone, Default)]
pub struct Step {
    pub jobs: Vec<Job>,
    pub soak: Option<Soak>,
    /// The results are too many to keep their histograms.
    pub is_brief: bool,
}

impl Step {
    pub fn of(case: Case, routes: impl IntoIterator<Item = Route>) -> Self {
        let case = Rc::new(case);
        Self { jobs: routes.into_iter().map(|route| Job { route, case: case.clone() }).collect(), ..Self::default() }
    }
}

pub struct Results {
    /// One for each job. A case that cannot run here is skipped.
    pub outcomes: Vec<Outcome>,
    /// Given where no further step can run. The outcomes then have what was measured until then.
    pub cause: Option<Error>,
}

impl Results {
    /// For a step that could not start.
    pub fn failed(step: &Step, cause: Error) -> Self {
        let outcomes = step.jobs.iter().map(|job| Outcome::ended_by(&job.case, Status::Failed, &cause)).collect();
        Self { outcomes, cause: Some(cause) }
    }
}

/// Gets the number of each interval of a soak, and the outcomes of the jobs that are still in it.
pub type OnInterval<'a> = &'a mut dyn FnMut(u64, Vec<Outcome>);

/// The ports of one flow, the client's first.
#[derive(Clone)]
pub struct RailPorts {
    pub ends: Vec<FlowEnd>,
    pub endpoints: Vec<Rc<Endpoint>>,
}

impl RailPorts {
    pub fn facts(&self) -> [DeviceFacts; 2] {
        [0, 1].map(|side| DeviceFacts::of(&self.endpoints[side]))
    }

    pub fn names(&self) -> [String; 2] {
        [self.endpoints[0].port.name(), self.endpoints[1].port.name()]
    }
}

/// The ports that a route runs on.
#[derive(Clone, Default)]
pub struct Pairing {
    /// At least one, and no more without `--rails`.
    pub rails: Vec<RailPorts>,
    /// Given in a collective. `rails` then has those of each hop in turn.
    pub hops: Vec<Hop>,
    /// Given with `--rails`.
    pub unpaired: Option<Unpaired>,
    /// Pairs of ports that were faster than the chosen one, and did not connect.
    pub unreachable: Vec<String>,
    /// Pairs of addresses of the chosen ports that were tried first, and did not connect.
    pub dead_addresses: Vec<String>,
    pub shares_kernel: bool,
    pub server_gpu: Option<ServerGpu>,
}

impl Pairing {
    fn endpoints(&self) -> impl Iterator<Item = (Role, &Endpoint)> {
        let clients = self.rails.iter().map(|rail| (Role::Client, &*rail.endpoints[0]));
        clients
            .chain(self.rails.iter().flat_map(|rail| &rail.endpoints[1..]).map(|endpoint| (Role::Server, &**endpoint)))
    }

    /// In a collective, those of each hop.
    pub fn rail_count(&self) -> usize {
        self.rails.len() / self.hops.len().max(1)
    }

    /// With these of its rails, and no word of any other.
    pub fn narrowed(&self, rails: &[usize]) -> Self {
        let rails = rails.iter().map(|rail| self.rails[*rail].clone()).collect();
        Self { rails, unpaired: self.unpaired.as_ref().map(|_| Unpaired::default()), ..self.clone() }
    }

    pub fn abilities(&self) -> PortAbilities {
        PortAbilities::of(self.endpoints().map(|(_, endpoint)| &endpoint.port))
    }

    /// A case that cannot be resolved, with the transport that it would have taken here.
    pub fn as_shown(&self, case: &Case) -> Case {
        case.with_usual_transport(self.rails[0].endpoints[0].port.usual_transport())
    }

    /// The case as it will take effect on these ports.
    pub fn resolve(&self, case: &Case) -> Result<Resolved> {
        let mut case = case.clone();
        case.params.data_path.rails =
            self.unpaired.as_ref().map(|unpaired| (self.rail_count() + unpaired.absent.len()) as u32);
        if let Some(gpu) = self.server_gpu {
            case.take_server_gpu(gpu)?;
        }
        let mut resolved =
            case.resolve(&Vec::from_iter(self.endpoints().map(|(role, endpoint)| (role, &endpoint.port))))?;
        resolved.case.params.load.background = case.background_as_run();
        let has_line = self.rails.iter().all(|rail| line_gbits(rail, &resolved.case.params).is_some());
        match case.limits.iter().find(|limit| limit.line_share.is_some() && !has_line) {
            Some(limit) => Err(unsupported!(
                "this device has no true line rate, so {limit} cannot be judged; give a figure, as in 'gbits_per_sec>=0.1'"
            )),
            None => Ok(resolved),
        }
    }

    /// The same for the traffic that is to run beside it, if it has any.
    pub fn resolve_background(&self, case: &Case) -> Result<Option<Resolved>> {
        let Some(traffic) = case.background() else { return Ok(None) };
        let resolved = Self { server_gpu: None, ..self.clone() }.resolve(&traffic);
        resolved.map(Some).map_err(|reason| {
            reason
                .spelled(|term| Some(if term == Term::Size { "its size" } else { term.native() }))
                .context("in the background")
        })
    }

    pub fn warnings(&self) -> impl Iterator<Item = WarningKind> {
        let listed = |pairs: &[String]| (!pairs.is_empty()).then(|| pairs.join(", "));
        let of_ports = listed(&self.unreachable).map(WarningKind::PortsUnreachable);
        of_ports.into_iter().chain(listed(&self.dead_addresses).map(WarningKind::DeadAddresses))
    }

    /// Adds to a result what is known of it without running it.
    pub fn annotate(&self, resolved: &Resolved, outcome: &mut Outcome) {
        let lines: Vec<_> = self.rails.iter().map(|rail| line_gbits(rail, &resolved.case.params)).collect();
        // A collective's hosts wait for each other, so the slowest line of a rail counts for all its hops.
        let count = self.rail_count();
        let least =
            |rail| lines.iter().skip(rail).step_by(count).try_fold(f64::MAX, |least, line| Some(least.min((*line)?)));
        outcome.details.line_gbits_per_sec = (0..count).map(least).sum();
        for (rail, line) in outcome.rails.iter_mut().zip(lines) {
            rail.line_gbits_per_sec = line;
        }
        outcome.chosen.splice(..0, resolved.chosen.iter().cloned());
        for warning in self.warnings() {
            outcome.warn(warning);
        }
        for option in &resolved.idle_options {
            outcome.warn(WarningKind::IdleOption(*option));
        }
        for what in &resolved.fallbacks {
            outcome.warn(WarningKind::Fallback(what.clone()));
        }
    }
}

/// The most payload that a rail's line allows in a resolved case.
fn line_gbits(rail: &RailPorts, params: &Params) -> Option<f64> {
    let mut least = f64::INFINITY;
    for end in &rail.endpoints {
        least =
            least.min(end.payload_gbits(params.traffic.mtu_bytes.unwrap_or(end.port.mtu_bytes), params.mean_size())?);
    }
    Some(if params.run.bidirectional { 2.0 * least } else { least })
}

/// What a mesh knows of a rank, even of one that cannot take part.
#[derive(Clone)]
pub struct RankFacts {
    pub member: Member,
    pub loss: Option<Error>,
    /// With rails, the ports that it does not take for any.
    pub spare_ports: Vec<DeviceFacts>,
    pub unusable_ports: Vec<UnusablePort>,
}

pub trait Executor {
    /// The client's first. In a mesh, those of the ranks that can take part.
    fn hosts(&self) -> Vec<Host>;

    /// By rank. Only a mesh has them.
    fn ranks(&self) -> Vec<RankFacts> {
        Vec::new()
    }

    /// How far the step that is running has come.
    fn progress(&self) -> Arc<Progress>;

    /// For each route its ports, or why it has none. The outer error ends the session.
    fn pair(&mut self, routes: &[Route]) -> Result<Vec<Result<Rc<Pairing>>>>;

    fn resolve(&self, pairing: &Pairing, case: &Case) -> Result<Resolved> {
        pairing.resolve(case)
    }

    fn run(&mut self, step: &Step, on_interval: OnInterval) -> Results;

    /// For each rail of each route in turn, what its paths show, if it has a choice of them.
    fn try_paths(&mut self, _routes: &[Route], _trial: &PathTrial) -> Result<Vec<Option<PairPaths>>> {
        Ok(Vec::new())
    }

    /// Has every host note its ports' counts.
    fn begin_audit(&mut self) -> Result<()> {
        Ok(())
    }

    /// By rank, what each host has read of itself since then.
    fn audit(&mut self) -> Result<Vec<Option<Audit>>> {
        Ok(Vec::new())
    }

    /// Says goodbye, or passes the error on to the other ranks. Returns the cause that all of them report.
    fn end(&mut self, ending: Result<()>) -> Result<()>;
}

pub fn timestamp(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}
