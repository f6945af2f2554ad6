//! An executor that makes its results up, for testing strategies exactly.

use std::rc::Rc;
use std::sync::Arc;

use engine::Progress;
use model::error::{Error, Result};
use model::hardware::{Endpoint, LinkLayer, Port, shm};
use model::plan::{Case, Role, Run};
use model::report::mesh::{Ends, Member};
use model::report::{DeviceFacts, Host, Outcome, Report, Status, Throughput};
use model::stats::{Definition, Recorder};

use crate::{
    Executor, Job, Journal, Observer, OnInterval, Pairing, RailPorts, RankFacts, Results, Route, Step, Strategy, drive,
};

/// Fills in a job's outcome. An error ends the session.
type Answer = Box<dyn FnMut(&Job, &mut Outcome) -> Result<()>>;

pub struct Fake {
    answer: Answer,
    /// Empty for a pair.
    pub ranks: Vec<RankFacts>,
    pub steps: Vec<Step>,
    /// What the other ranks were told at the end.
    pub ending: Option<Result<()>>,
    /// The names of the results that were shown, in order.
    pub shown: Vec<String>,
}

/// Of 100 Gbit/s InfiniBand.
fn endpoint() -> Endpoint {
    let port =
        Port { device: "card0".into(), link_layer: LinkLayer::Infiniband, link_gbits: Some(100.0), ..shm::port() };
    Endpoint { port, gid: None, needs_grh: false, on_route: false }
}

/// A second of traffic at this rate, whose messages all take `latency_ns`.
pub fn carry(outcome: &mut Outcome, messages_per_sec: f64, latency_ns: u64) {
    let messages = messages_per_sec as u64;
    outcome.flow = Throughput::new(messages, messages * outcome.params.traffic.size_bytes, 1_000_000_000);
    let mut recorder = Recorder::default();
    recorder.record(latency_ns);
    outcome.latency = recorder.summary(Definition::PostToCompletion);
    outcome.verified = outcome.params.run.verify.then_some(true);
}

impl Fake {
    pub fn pair(answer: impl FnMut(&Job, &mut Outcome) -> Result<()> + 'static) -> Self {
        Self { answer: Box::new(answer), ranks: Vec::new(), steps: Vec::new(), ending: None, shown: Vec::new() }
    }

    pub fn mesh(ranks: u32, answer: impl FnMut(&Job, &mut Outcome) -> Result<()> + 'static) -> Self {
        let facts = |rank| RankFacts {
            member: Member { rank, hostname: Some(format!("n{rank}")), device: None },
            loss: None,
            spare_ports: Vec::new(),
            unusable_ports: Vec::new(),
        };
        Self { ranks: (0..ranks).map(facts).collect(), ..Self::pair(answer) }
    }

    pub fn drive(&mut self, strategy: &mut dyn Strategy) -> (Report, Result<()>) {
        let mut journal = Journal::new(Report::new(String::new()), None).unwrap();
        let mut shown = Shown(Vec::new());
        let ending = drive(self, strategy, &mut journal, &mut shown);
        self.shown = shown.0;
        (journal.report, ending)
    }

    fn loss_on(&self, route: &Route) -> Option<Error> {
        route.ranks().find_map(|rank| self.ranks.get(rank as usize)?.loss.clone())
    }
}

fn pairing() -> Pairing {
    Pairing {
        rails: vec![RailPorts { ends: Vec::new(), endpoints: vec![Rc::new(endpoint()), Rc::new(endpoint())] }],
        ..Pairing::default()
    }
}

impl Executor for Fake {
    fn hosts(&self) -> Vec<Host> {
        let host = |role| Host::with_only(role, DeviceFacts::of(&endpoint()));
        if self.ranks.is_empty() {
            return Role::BOTH.map(host).into();
        }
        let of_rank = |facts: &RankFacts| Host {
            rank: Some(facts.member.rank),
            hostname: facts.member.hostname.clone(),
            ..host(Role::Client)
        };
        self.ranks.iter().filter(|facts| facts.loss.is_none()).map(of_rank).collect()
    }

    fn ranks(&self) -> Vec<RankFacts> {
        self.ranks.clone()
    }

    fn progress(&self) -> Arc<Progress> {
        Arc::default()
    }

    fn pair(&mut self, routes: &[Route]) -> Result<Vec<Result<Rc<Pairing>>>> {
        Ok(routes.iter().map(|route| self.loss_on(route).map_or(Ok(Rc::new(pairing())), Err)).collect())
    }

    fn run(&mut self, step: &Step, _: OnInterval) -> Results {
        self.steps.push(step.clone());
        let mut results = Results { outcomes: Vec::new(), cause: None };
        for job in &step.jobs {
            let mut outcome = match (self.loss_on(&job.route), pairing().resolve(&job.case)) {
                (Some(loss), _) => Outcome::ended_by(&job.case, Status::Failed, &loss),
                (_, Err(reason)) => Outcome::ended_by(&job.case, Status::Skipped, &reason),
                (_, Ok(resolved)) => {
                    let mut outcome = Outcome::new(&resolved.case);
                    pairing().annotate(&resolved, &mut outcome);
                    match (self.answer)(job, &mut outcome) {
                        Ok(()) => outcome,
                        Err(cause) => outcome.cut_short(Status::Failed, results.cause.insert(cause)),
                    }
                }
            };
            let member = |rank: u32| Some(self.ranks.get(rank as usize)?.member.clone());
            outcome.ends = member(job.route.client)
                .zip(member(job.route.servers[0]))
                .map(|(client, server)| Ends { client, server });
            results.outcomes.push(outcome);
        }
        results
    }

    fn end(&mut self, ending: Result<()>) -> Result<()> {
        self.ending.insert(ending).clone()
    }
}

struct Shown(Vec<String>);

impl Observer for Shown {
    fn waiting(&mut self, _: &str) {}

    fn connected(&mut self, _: &Report, _: &[Case], _: &[Run], _: Arc<Progress>) {}

    fn starting(&mut self, _: &Case) {}

    fn finished(&mut self, outcome: &Outcome) {
        self.0.push(outcome.name.clone());
    }
}
