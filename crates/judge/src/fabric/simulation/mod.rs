//! Surveys of seeded, simulated fabrics, whose faults are known.

mod spine_links;
mod tests;
mod uplinks;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use model::plan::acceptance::Acceptance;
use model::plan::topology::Topology;
use model::report::{Finding, FindingCode, Place, Verdict};
use model::stats::paths::PathFault;

use self::uplinks::{Routing, Uplinks};
use super::{FabricPort, Step, Strategy, Survey};
use crate::acceptance::loss::Loss;
use crate::acceptance::{Hindrance, Reading};

const RAILS: usize = 8;
const LINE_GBITS: f64 = 397.0;
const GOOD_GBITS: f64 = 391.0;
/// The standard deviation of each measurement.
const NOISE: f64 = 0.02;
const PACKETS: u64 = 12_000_000;
const QUICK: Strategy = Strategy { tolerance: None, is_thorough: false, seed: 1 };

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    Slow,
    SlowToSend,
    SlowToReceive,
    Lossy,
    Stalling,
    Dead,
}

impl Fault {
    const ALL: [Self; 6] = [Self::Slow, Self::SlowToSend, Self::SlowToReceive, Self::Lossy, Self::Stalling, Self::Dead];

    fn code(self) -> FindingCode {
        match self {
            Self::Slow | Self::SlowToSend | Self::SlowToReceive => FindingCode::Slow,
            Self::Lossy => FindingCode::Retransmits,
            Self::Stalling => FindingCode::Stalls,
            Self::Dead => FindingCode::Unreachable,
        }
    }
}

/// Port `RAILS * host + rail` is on leaf `seats[host] / leaf_size`.
struct Fabric {
    hosts: usize,
    leaf_size: usize,
    seats: Vec<usize>,
    faults: BTreeMap<usize, Fault>,
    /// A leaf and a rail.
    bad_uplinks: Option<([usize; 2], Fault)>,
    bad_path: Option<[usize; 2]>,
    /// Leaves and rails whose link to one spine has a fault. With none, no paths are tried.
    bad_spine_links: Vec<([usize; 2], PathFault)>,
    /// A port, and the step from which it is dead.
    dies: Option<(usize, u32)>,
    uplinks: Uplinks,
    /// Load alone loses a few packets, and congestion many.
    is_lossy: bool,
    /// Hosts whose rails 0 and 1, 2 and 3 and so on share a link that sysfs does not show.
    with_hidden_switches: BTreeSet<usize>,
    /// Hosts that have no core to spare.
    busy: BTreeSet<usize>,
    /// A port whose next flow keeps its cores all the same, but is crowded out by the others.
    crowded_out: Option<usize>,
    /// Readings go through JSON, and the suspects are listed after each step.
    is_like_a_coordinator: bool,
    good_gbits: f64,
    random: fastrand::Rng,
}

impl Fabric {
    fn new(hosts: usize, seed: u64) -> Self {
        let (faults, random) = (BTreeMap::new(), fastrand::Rng::with_seed(seed));
        let leaf_size = (hosts / 4).clamp(4, 32);
        Self {
            hosts,
            leaf_size,
            faults,
            bad_uplinks: None,
            bad_path: None,
            bad_spine_links: Vec::new(),
            dies: None,
            seats: (0..hosts).collect(),
            uplinks: Uplinks { routing: Routing::Adaptive, of_a_leaf: leaf_size },
            is_lossy: false,
            with_hidden_switches: BTreeSet::new(),
            busy: BTreeSet::new(),
            crowded_out: None,
            is_like_a_coordinator: false,
            good_gbits: GOOD_GBITS,
            random,
        }
    }

    fn any_fault(&mut self) -> Fault {
        Fault::ALL[self.random.usize(..Fault::ALL.len())]
    }

    fn spoil_ports(&mut self, share: f64) {
        while self.faults.len() < ((self.hosts * RAILS) as f64 * share) as usize {
            let fault = self.any_fault();
            self.faults.insert(self.random.usize(..self.hosts * RAILS), fault);
        }
    }

    /// A full one, and a rail.
    fn any_leaf(&mut self) -> [usize; 2] {
        [self.random.usize(..self.hosts / self.leaf_size), self.random.usize(..RAILS)]
    }

    fn spoil_switch(&mut self) -> ([usize; 2], Fault) {
        let (place @ [leaf, rail], fault) = (self.any_leaf(), self.any_fault());
        let hosts = (0..self.hosts).filter(|host| self.seats[*host] / self.leaf_size == leaf);
        self.faults.extend(hosts.map(|host| (host * RAILS + rail, fault)));
        (place, fault)
    }

    fn topology(&self) -> Topology {
        let leaves = self.hosts.div_ceil(self.leaf_size);
        let line = |leaf: usize| {
            let last = ((leaf + 1) * self.leaf_size).min(self.hosts) - 1;
            format!("SwitchName=leaf{leaf} Nodes=n[{}-{last}]\n", leaf * self.leaf_size)
        };
        let spine = format!("SwitchName=spine Switches=leaf[0-{}]", leaves - 1);
        Topology::parse(&((0..leaves).map(line).collect::<String>() + &spine)).unwrap()
    }

    fn leaf_of(&self, port: usize) -> [usize; 2] {
        [self.seats[port / RAILS] / self.leaf_size, port % RAILS]
    }

    fn normal(&mut self) -> f64 {
        (-2.0 * (1.0 - self.random.f64()).ln()).sqrt() * (std::f64::consts::TAU * self.random.f64()).cos()
    }

    /// `room` is the share of its line that other flows leave it.
    fn measure(&mut self, ends: [usize; 2], room: f64) -> Reading {
        assert!(ends[0] % RAILS == ends[1] % RAILS && ends[0] / RAILS != ends[1] / RAILS, "{ends:?}");
        let places = ends.map(|port| self.leaf_of(port));
        let mut reading =
            Reading { line_gbits: Some(LINE_GBITS), least_gbits: Some(0.9 * LINE_GBITS), ..Reading::default() };
        if self.crowded_out.take_if(|port| *port == ends[0]).is_some() {
            return Reading { gbits: Some(0.02 * self.good_gbits), ..reading };
        }
        let mut share = if self.bad_path == Some(ends) { room.min(0.5) } else { room };
        let mut lost = 0.0;
        if self.is_lossy {
            let is_congested = room < 1.0;
            lost = 10_f64.powf(if is_congested { -3.0 } else { -5.0 } + 0.25 * self.normal());
            if is_congested && self.random.f64() < 0.1 {
                reading.symptoms.extend(Reading::failed(FindingCode::Stalls, "a timeout".into()).symptoms);
            }
        }
        for side in 0..2 {
            let of_uplinks = self.bad_uplinks.filter(|(place, _)| places[side] == *place && places[0] != places[1]);
            match (self.faults.get(&ends[side]).copied().or(of_uplinks.map(|(_, fault)| fault)), side) {
                (Some(Fault::Dead), _) => return Reading::failed(FindingCode::Unreachable, "dead".into()),
                (Some(Fault::Slow), _) | (Some(Fault::SlowToSend), 0) | (Some(Fault::SlowToReceive), 1) => {
                    share = share.min(0.9)
                }
                // Neither need cost any bandwidth.
                (Some(Fault::Lossy), _) => lost += 2e-3,
                (Some(Fault::Stalling), _) => {
                    reading.symptoms.extend(Reading::failed(FindingCode::Stalls, "bad".into()).symptoms)
                }
                _ => {}
            }
            if self.busy.contains(&(ends[side] / RAILS)) {
                let finding = Finding::fail(FindingCode::NotMeasured, "no core");
                reading.hindrance = Some(Hindrance { role: model::plan::Role::BOTH[side], finding, most_gain: None });
                share *= 0.2 + 0.6 * self.random.f64();
            }
        }
        let loss = Loss { retransmits: (lost * PACKETS as f64) as u64, packets: PACKETS };
        if loss.is_notable() {
            reading.symptoms.extend(Reading::failed(FindingCode::Retransmits, "lost".into()).symptoms);
        }
        Reading { gbits: Some(self.good_gbits * share * (1.0 + NOISE * self.normal())), loss: Some(loss), ..reading }
    }

    fn run(&mut self, step: &Step) -> Vec<Option<Reading>> {
        let mut readings = vec![None; step.flows.len()];
        for turn in &step.turns {
            let flows = Vec::from_iter(turn.iter().map(|flow| step.flows[*flow]));
            let seats = Vec::from_iter(
                flows.iter().map(|ends| ends.map(|port| (self.leaf_of(port), self.seats[port / RAILS]))),
            );
            let rooms = self.uplinks.share_out(&seats, if step.must_spread { 16 } else { 4 }, &mut self.random);
            let used = [0, 1].map(|side| HashSet::<usize>::from_iter(flows.iter().map(|ends| ends[side])));
            for ((flow, ends), room) in turn.iter().zip(flows).zip(rooms) {
                let is_crowded = |side: usize| {
                    self.with_hidden_switches.contains(&(ends[side] / RAILS)) && used[side].contains(&(ends[side] ^ 1))
                };
                let room = if (0..2).any(is_crowded) { room.min(0.6) } else { room };
                readings[*flow] = Some(self.measure(ends, room));
            }
        }
        assert!(readings.iter().all(Option::is_some), "a flow is in no turn");
        readings
    }

    fn survey(&mut self, topology: Option<&Topology>, strategy: Strategy) -> Verdict {
        let mut survey = Survey::new((0..self.hosts * RAILS).map(port_at).collect(), topology, strategy);
        while let Some(step) = survey.next_step() {
            self.faults
                .extend(self.dies.filter(|(_, step)| *step == survey.steps).map(|(port, _)| (port, Fault::Dead)));

            let mut busy = HashSet::new();
            assert!(step.flows.iter().flatten().all(|port| busy.insert(*port)), "a port is in two flows");
            let mut readings = self.run(&step);
            if !self.bad_spine_links.is_empty() {
                self.take_paths(&mut survey, &step, &mut readings);
            }
            if self.is_like_a_coordinator {
                readings = serde_json::from_value(serde_json::json!(readings)).unwrap();
                assert!(survey.steps == 0 || !survey.suspects().is_empty());
            }

            survey.record(&step, readings);
        }

        survey.verdict(&Acceptance::new(Duration::from_secs(1), Vec::new()), &[], Vec::new())
    }

    fn planted(&self) -> BTreeSet<String> {
        self.faults
            .iter()
            .map(|(port, fault)| format!("n{} p{}: {}", port / RAILS, port % RAILS, fault.code()))
            .collect()
    }
}

fn port_at(at: usize) -> FabricPort {
    let (host, rail) = (at / RAILS, at % RAILS);
    FabricPort {
        rank: host as u32,
        host: Place { hostname: Some(format!("n{host}")), rank: Some(host as u32), ..Place::default() },
        card: Default::default(),
        rail,
        name: format!("p{rail}"),
        facts: None,
        fault: None,
    }
}
