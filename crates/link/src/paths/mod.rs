//! Trying many paths between two RoCE ports at once. Datagrams are never sent again and never acknowledged, so each
//! end sees the loss and the delay of its own direction alone.

mod rounds;

use std::time::{Duration, Instant};

use device::Device;
use device::verbs::{DatagramPort, DatagramSpec, Heading, Route};
use model::error::{Error, Kind, Result, failed, require};
use model::hardware::{Endpoint, MOST_PATHS, SourcePorts};
use model::plan::Role;
use model::plan::acceptance::PathTrial;
use model::stats::paths::{PairPaths, Pass, PathReading, Retest};
use serde::{Deserialize, Serialize};

use self::rounds::{Rounds, Way, receives_for};
use crate::group::Patience;
use crate::limits::Reservation;
use crate::team::Team;
use crate::{Demand, Group, Order, Rank, words};

const LONGEST_PATIENCE: Duration = Duration::from_secs(10);
/// How often a pass looks for a signal, or for a rank that has gone.
const CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Serialize, Deserialize)]
struct PathOffer {
    qpn: u32,
    ticket: u64,
    source_ports: SourcePorts,
    follows_labels: bool,
}

/// What arrived at a rank's ends, by the ids of their flows.
#[derive(Serialize, Deserialize)]
struct PathsRead(Vec<(u32, Result<PathReading>)>);

crate::messages!(PathsRead);

struct End<'a> {
    flow: u32,
    port: DatagramPort,
    far: &'a Endpoint,
    ticket: u64,
    theirs: Option<PathOffer>,
    routes: Vec<Route>,
    rounds: Option<Rounds>,
    passes: Vec<Pass>,
    retest: Retest,
    fault: Option<Error>,
    _reservation: Reservation,
}

impl<'a> End<'a> {
    fn open(rank: &Rank, flow: u32, own_port: usize, far: &'a Endpoint, trial: &PathTrial) -> Result<Self> {
        let device = rank.new_domain(own_port)?;
        let PathTrial { paths, settings, pkey_index, .. } = *trial;
        let receives = receives_for(paths).min(device.endpoint().port.limits.max_depth);
        let spec = DatagramSpec { paths, receives, settings, pkey_index, sleeps: false };
        let [senders, receiver] = spec.queues(&device).map(|queues| Demand::of_queues(&queues));
        let reservation = rank.config.limits.admit(senders.and(receiver).and(Demand::of_step(Duration::ZERO)))?;
        Ok(Self {
            flow,
            port: DatagramPort::open(device, &spec)?,
            far,
            ticket: words::new_ticket()?,
            theirs: None,
            routes: Vec::new(),
            rounds: None,
            passes: Vec::new(),
            retest: Retest::default(),
            fault: None,
            _reservation: reservation,
        })
    }

    fn offer(&self) -> PathOffer {
        let (qpn, source_ports) = (self.port.qpn(), self.port.source_ports.clone());
        PathOffer { qpn, ticket: self.ticket, source_ports, follows_labels: self.port.device.follows_labels() }
    }

    fn find_routes(&mut self, paths: &[u16]) {
        let heading = Heading::between(self.port.device.endpoint(), self.far);
        match paths.iter().map(|path| self.port.router.route(&heading, *path)).collect() {
            Ok(routes) => self.routes = routes,
            Err(fault) => self.fault = Some(fault),
        }
    }

    fn begin_pass(&mut self, out: Vec<u16>, back: Vec<u16>, patience: Duration) {
        let (Some(theirs), None) = (&self.theirs, &self.fault) else { return };
        let way = |ticket: u64, paths| Way { ticket: ticket.wrapping_add(self.passes.len() as u64), paths };
        self.rounds = Some(Rounds::new(way(theirs.ticket, out), way(self.ticket, back), patience));
    }

    /// Returns whether there was anything to do.
    fn turn(&mut self) -> bool {
        let (Some(rounds), Some(theirs)) = (&mut self.rounds, &self.theirs) else { return false };
        let is_software = self.port.device.endpoint().port.software || self.far.port.software;
        let began_at = Instant::now();
        match rounds.turn(&mut self.port, &self.routes, theirs.qpn) {
            Ok(true) => return true,
            Ok(false) => match rounds.ending(began_at, is_software) {
                None => return false,
                Some(Ok(pass)) => self.passes.push(pass),
                Some(Err(fault)) => self.fault = Some(fault),
            },
            Err(fault) => self.fault = Some(fault),
        }
        self.rounds = None;
        false
    }

    fn reading(&self, trial: &PathTrial) -> Result<PathReading> {
        let (Some(theirs), None) = (&self.theirs, &self.fault) else {
            return Err(self.fault.clone().unwrap_or_else(|| failed!("the far end made no offer")));
        };
        Ok(PathReading::of(&self.passes, &self.retest, &theirs.source_ports, theirs.follows_labels && !trial.uses_cm))
    }
}

fn run_pass(ends: &mut [End], group: &Group) -> Result<()> {
    let is_software = ends.iter().any(|end| end.port.device.endpoint().port.software);
    let mut checked_at = Instant::now();
    while ends.iter().any(|end| end.rounds.is_some()) {
        let mut has_worked = false;
        for end in ends.iter_mut() {
            has_worked |= end.turn();
        }
        // A software device needs the core to move packets, and a card's would be timed late after a sleep.
        if !has_worked && is_software {
            std::thread::sleep(Duration::from_micros(20));
        } else if !has_worked {
            std::thread::yield_now();
        }
        if checked_at.elapsed() > CHECK_INTERVAL {
            group.check()?;
            checked_at = Instant::now();
        }
    }
    Ok(())
}

/// Every rank of the order calls this. The leader gets what each flow showed. `patience` is how long an end waits for
/// a far end that is silent.
pub fn run(rank: &Rank, group: &Group, order: &Order, trial: &PathTrial, patience: Duration) -> Result<Vec<PairPaths>> {
    require!((1..=MOST_PATHS).contains(&trial.paths), "at most {MOST_PATHS} paths can be tried");
    let (team, patience) = (Team::new(group, order), patience.min(LONGEST_PATIENCE));
    let check = || group.check();
    let all = Vec::from_iter(0..trial.paths as u16);
    let mut ends = Vec::new();
    for (flow, role, own_end) in order.own_flows() {
        let far = &order.far_port(flow.far_ends(role)[0])?.endpoint;
        match End::open(rank, flow.id, own_end.port, far, trial) {
            Ok(end) => ends.push(end),
            Err(error) if error.kind() == Kind::Interrupted => return Err(error),
            Err(error) => team.report(flow.id, error.on(&role.on(&device::host::facts::hostname()))),
        }
    }
    // Tells the others of new faults, and drops the ends of the flows that have one.
    let exchange = |ends: &mut Vec<End>, letters: Vec<(u32, Vec<u16>)>| {
        for end in ends.iter() {
            end.fault.iter().for_each(|fault| team.report(end.flow, fault.clone()));
        }
        let letters = team.exchange(letters, Patience::Short, &check)?;
        ends.retain(|end| team.fault(end.flow).is_none());
        Ok(letters)
    };
    let mut offers =
        team.exchange(ends.iter().map(|end| (end.flow, end.offer())).collect(), Patience::Short, &check)?;
    ends.retain(|end| team.fault(end.flow).is_none());
    for end in &mut ends {
        end.theirs = offers.remove(&end.flow).and_then(|mut offers| offers.pop());
        end.find_routes(&all);
    }
    exchange(&mut ends, Vec::new())?;
    for end in &mut ends {
        end.begin_pass(all.clone(), all.clone(), patience);
    }
    run_pass(&mut ends, group)?;
    let mut wishes = Vec::new();
    for end in &mut ends {
        end.retest = end.passes.first().map(Pass::retest).unwrap_or_default();
        wishes.push((end.flow, end.retest.paths()));
    }
    let mut wishes = exchange(&mut ends, wishes)?;
    for end in &mut ends {
        let out = wishes.remove(&end.flow).and_then(|mut wishes| wishes.pop()).unwrap_or_default();
        let lists = [out, end.retest.paths()];
        if lists.iter().any(|list| !list.is_empty()) {
            // A direction that has no suspects only keeps the ends in step.
            let [out, back] = lists.map(|list| if list.is_empty() { vec![0] } else { list });
            end.begin_pass(out, back, patience);
        }
    }
    run_pass(&mut ends, group)?;
    // The last packets of an end may not have left yet.
    exchange(&mut ends, Vec::new())?;
    let own = PathsRead(ends.iter().map(|end| (end.flow, end.reading(trial))).collect());
    Ok(by_flow(&team, order, team.gather(own, Patience::Short, &check)?))
}

fn by_flow(team: &Team, order: &Order, gathered: Vec<(u32, PathsRead)>) -> Vec<PairPaths> {
    let mut readings = vec![[None, None]; order.flows.len()];
    for (rank, PathsRead(read)) in gathered {
        for (id, reading) in read {
            // What the server has read is of the way out.
            if let Some((role, _)) = order.flows.get(id as usize).and_then(|flow| flow.end_of(rank)) {
                readings[id as usize][usize::from(role == Role::Client)] = Some(reading);
            }
        }
    }
    let both = |(flow, [out, back]): (_, [Option<Result<PathReading>>; 2])| {
        let missing = || Err(team.fault_or_loss(flow).unwrap_or_else(|| failed!("an end told nothing")));
        Ok([out.unwrap_or_else(missing)?, back.unwrap_or_else(missing)?])
    };
    order.flows.iter().zip(readings).map(both).collect()
}
