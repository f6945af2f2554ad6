//! A connected group, and how a step's jobs become its flows.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::rc::Rc;
use std::thread::JoinHandle;

use device::{AccessFlags, QpSpec};
use engine::OpenDevice;
use link::figures::Extent;
use link::{Flow, FlowMeasurement, Leader, Order, Request, Told, transfer};
use model::error::{Error, Result, failed};
use model::hardware::Api;
use model::plan::{Case, Resolved};
use model::report::{Outcome, Status};
use model::units::Length;

use super::job_result::{JobMeasurement, Planned};
use super::ssh::Remote;
use crate::{Job, Pairing, Results, Route, Step};

/// A rank in this process. It ends once its connection has closed.
pub struct LocalRank(Option<JoinHandle<()>>);

impl LocalRank {
    /// The leader learns of its errors over their connection.
    pub fn start(body: impl FnOnce() -> Result<()> + Send + 'static) -> Result<Self> {
        let thread = std::thread::Builder::new().name("rank".into()).spawn(|| _ = body());
        Ok(Self(Some(thread.map_err(|error| failed!("cannot start a thread: {error}"))?)))
    }
}

impl Drop for LocalRank {
    fn drop(&mut self) {
        let _ = self.0.take().map(JoinHandle::join);
    }
}

pub struct Session {
    // Dropped first, which tells the ranks that this end started to end.
    pub leader: Leader,
    /// Those that took probes to find, and a pair's one.
    pub pairings: BTreeMap<Route, Rc<Pairing>>,
    /// Outside a mesh, a rail that has failed stays out for the rest of the session.
    failed_rails: BTreeMap<[String; 2], Error>,
    /// The other ranks have been told why.
    pub has_ended: bool,
    _local_ranks: Vec<LocalRank>,
    _remotes: Vec<Remote>,
}

/// A job that has flows, or else its outcome.
pub type Prepared = Result<Planned, Box<Outcome>>;

impl Session {
    pub fn new(leader: Leader, local_ranks: Vec<LocalRank>, remotes: Vec<Remote>) -> Self {
        let (pairings, failed_rails) = Default::default();
        Self { leader, pairings, failed_rails, has_ended: false, _local_ranks: local_ranks, _remotes: remotes }
    }

    pub fn resolve(&self, pairing: &Pairing, case: &Case) -> Result<Resolved> {
        let mut resolved = pairing.resolve(case)?;
        if resolved.chosen.iter().any(|key| key == "inline_bytes") && self.lacks_room_for_inline(&resolved.case) {
            resolved.case.params.traffic.inline_bytes = Some(0);
        }
        resolved.case.file_mode =
            case.source.as_ref().and_then(|path| path.metadata().ok()).map(|file| file.mode() & 0o777);
        Ok(resolved)
    }

    /// Room for inline data enlarges every slot of a send queue, and a deep queue may then not fit. In a mesh, this
    /// rank's cards stand for all.
    fn lacks_room_for_inline(&self, case: &Case) -> bool {
        const ALWAYS_FITS: u32 = 1024;
        let params = &case.params;
        if case.send_queue_depth() <= ALWAYS_FITS || params.largest_inline() == 0 {
            return false;
        }
        let spec = QpSpec {
            transport: params.traffic.transport,
            ops: params.posted_ops(),
            inline_bytes: params.largest_inline(),
            sges: params.queues.sges,
            ..QpSpec::rc(1, case.send_queue_depth(), 1, AccessFlags::LOCAL)
        };
        let api = params.data_path.api.unwrap_or(Api::Post);
        let lacks_room = |device: &OpenDevice| matches!(device, OpenDevice::Verbs(device) if !device.fits(&spec, api));
        self.leader.rank.open_ports().iter().any(|port| lacks_room(&port.device))
    }

    /// Returns the cause that all ranks report.
    pub fn fail(&mut self, error: Error) -> Error {
        if std::mem::replace(&mut self.has_ended, true) { error } else { self.leader.group.fail(error) }
    }

    pub fn run(&mut self, step: &Step) -> Results {
        let (order, prepared) = match self.prepare(step) {
            Ok(ready) => ready,
            Err(error) => return Results::failed(step, self.fail(error)),
        };
        if let [Ok(planned)] = &prepared[..]
            && planned.resolved.case.params.workload.is_some()
        {
            return self.run_workload(&order, planned);
        }
        let (mut flows, mut cause) = self.run_flows(&order, &mut |_, _| true);
        let extent = if cause.is_some() { Extent::Part } else { Extent::Whole };
        let mut outcomes = Vec::new();
        for job in prepared {
            outcomes.push(match job {
                Ok(planned) => {
                    let measured = planned.take(&mut flows);
                    let (outcome, fault) = planned.describe(&measured, extent, cause.as_ref());
                    self.settle(outcome, &measured, fault, &mut cause)
                }
                Err(outcome) => *outcome,
            });
        }
        Results { outcomes, cause }
    }

    /// Outside a mesh, a job that has failed on all its ports ends the session, and the servers are told of any other.
    pub fn settle(
        &mut self,
        outcome: Outcome,
        measured: &JobMeasurement,
        fault: Option<Error>,
        cause: &mut Option<Error>,
    ) -> Outcome {
        if self.leader.group.is_mesh || cause.is_some() {
            return outcome;
        }
        if let Some(fault) = fault {
            return outcome.cut_short(Status::Failed, cause.insert(self.fail(fault)));
        }
        for (rail, (ports, _)) in outcome.rails.iter().zip(&measured.rails) {
            if let (Some(fault), true) = (&rail.error, rail.verified.is_none()) {
                self.failed_rails.entry(ports.names()).or_insert_with(|| failed!("{fault}"));
            }
        }
        self.tell_servers(&outcome);
        outcome
    }

    fn tell_servers(&self, outcome: &Outcome) {
        if outcome.status != Status::Skipped {
            let request = Request::Tell(Box::new(Told::new(outcome.clone())));
            // All is measured by now, so a server that has gone takes nothing from the result.
            self.leader.group.controls().for_each(|control| _ = control.send(&request));
        }
    }

    pub fn run_flows(
        &mut self,
        order: &Order,
        on_interval: transfer::OnInterval,
    ) -> (Vec<FlowMeasurement>, Option<Error>) {
        if order.flows.is_empty() {
            return (Vec::new(), None);
        }
        let end = transfer::run(&self.leader.rank, &self.leader.group, order, on_interval);
        self.has_ended |= end.cause.is_some();
        (end.flows, end.cause)
    }

    fn run_workload(&mut self, order: &Order, planned: &Planned) -> Results {
        let case = &planned.resolved.case;
        let end = link::workload::run(&self.leader.rank, &self.leader.group, order, workload::run);
        let mut outcome = end.outcome.unwrap_or_else(|| Outcome::new(case));
        planned.pairing.annotate(&planned.resolved, &mut outcome);
        if let Some(refusal) = &end.refusal {
            outcome = outcome.cut_short(Status::Skipped, refusal);
        } else if let Some(cause) = &end.cause {
            self.has_ended = true;
            outcome = outcome.cut_short(Status::Failed, cause);
        } else {
            self.tell_servers(&outcome);
        }
        Results { outcomes: vec![outcome], cause: end.cause }
    }

    /// Finds each job's ports and settings, and gives the ranks their orders.
    pub fn prepare(&mut self, step: &Step) -> Result<(Order, Vec<Prepared>)> {
        device::host::signals::check()?;
        let whole = |job: &Job| Route { rails: Vec::new(), sound_labels: Vec::new(), ..job.route.clone() };
        let pairings = self.pair(&Vec::from_iter(step.jobs.iter().map(whole)))?;
        let mut known = Vec::new();
        let mut prepared = Vec::new();
        for (job, pairing) in step.jobs.iter().zip(pairings) {
            prepared.push(match pairing {
                Ok(pairing) if job.route.rails.is_empty() => self.plan(job, pairing, &mut known),
                Ok(pairing) => self.plan(job, Rc::new(pairing.narrowed(&job.route.rails)), &mut known),
                Err(error) => Err(Box::new(Outcome::ended_by(&job.case, Status::Failed, &error))),
            });
        }
        let mut order = Order {
            cases: known.iter().map(|resolved| resolved.case.clone()).collect(),
            interval: step.soak.map(|soak| soak.interval),
            // The histograms of several senders must still be added up.
            is_brief: step.is_brief
                && step.soak.is_none()
                && known.iter().all(|each| each.case.params.senders() == 1 && each.case.params.load.mix.is_empty()),
            ..Order::default()
        };
        let has_rails = prepared.iter().flatten().any(|job| job.pairing.unpaired.is_some());
        order.confines_faults = (self.leader.group.is_mesh || has_rails) && !order.is_collective();
        for is_background in [false, true] {
            for (job, planned) in step.jobs.iter().zip(&mut prepared) {
                let Ok(planned) = planned else { continue };
                let Some(resolved) =
                    (if is_background { planned.background.as_ref() } else { Some(&planned.resolved) })
                else {
                    continue;
                };
                let case = known.iter().position(|other| Rc::ptr_eq(other, resolved)).unwrap_or(0);
                order.has_background |= is_background;
                // A collective warms up within its one pass, so that those rounds also bring the ranks into step.
                order.has_warmup |= resolved.case.params.warmup() != Length::Count(0) && !order.is_collective();
                let rail_count = planned.pairing.rail_count();
                for (rail, ports) in planned.pairing.rails.iter().enumerate() {
                    let flow = match self.failed_rails.get(&ports.names()) {
                        Some(fault) => Err(fault.clone()),
                        None => {
                            let id = order.flows.len();
                            order.flows.push(Flow {
                                case,
                                rail: (rail % rail_count) as u32,
                                hop: planned.pairing.hops.get(rail / rail_count).copied(),
                                is_background,
                                sound_labels: job.route.sound_labels.get(rail).cloned().flatten(),
                                ..Flow::between(id, ports.ends.clone())
                            });
                            Ok(id)
                        }
                    };
                    if is_background { planned.background_flows.extend(flow) } else { planned.flows.push(flow) }
                }
            }
        }
        if !order.flows.is_empty() {
            self.leader.rank.progress.set(0.0);
            self.leader.announce(&mut order)?;
        }
        Ok((order, prepared))
    }

    /// `known` gets each resolved case once, however many jobs have it.
    fn plan(&self, job: &Job, pairing: Rc<Pairing>, known: &mut Vec<Rc<Resolved>>) -> Prepared {
        let refused =
            |status, reason: &Error| Box::new(Outcome::ended_by(&pairing.as_shown(&job.case), status, reason));
        let mut share = |resolved: Resolved| {
            let is_same = |other: &&Rc<Resolved>| {
                other.case.params == resolved.case.params
                    && other.case.name == resolved.case.name
                    && other.fallbacks == resolved.fallbacks
            };
            known.iter().find(is_same).cloned().unwrap_or_else(|| {
                known.push(Rc::new(resolved));
                known[known.len() - 1].clone()
            })
        };
        let resolved = self.resolve(&pairing, &job.case).map_err(|reason| {
            let mut idle = Case::clone(&job.case);
            // To skip it for its background's sake would let the idle run pass for the whole.
            let runs_idle = idle.params.load.background.take().is_some() && self.resolve(&pairing, &idle).is_ok();
            refused(if runs_idle { Status::Failed } else { Status::Skipped }, &reason)
        })?;
        let background = pairing.resolve_background(&job.case).map_err(|reason| refused(Status::Failed, &reason))?;
        let servers = job.route.servers.iter().filter_map(|rank| self.leader.introduction(*rank));
        let hostnames = if job.case.is_for_many_receivers() {
            servers.map(|server| server.hostname.clone()).collect()
        } else if job.route.collective.is_some() {
            let introductions = job.route.ranks().filter_map(|rank| self.leader.introduction(rank));
            introductions.map(|own| own.hostname.clone()).collect()
        } else {
            Vec::new()
        };
        let (resolved, background) = (share(resolved), background.map(share));
        Ok(Planned { pairing, resolved, background, hostnames, flows: Vec::new(), background_flows: Vec::new() })
    }
}
