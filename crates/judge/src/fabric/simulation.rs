//! Surveys of seeded, simulated fabrics, whose faults are known.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use model::plan::Role;
use model::plan::acceptance::Acceptance;
use model::plan::topology::Topology;
use model::report::{DeviceFacts, Finding, FindingCode, Host, Report, Severity, Verdict};

use super::{FabricPort, Strategy, Survey};
use crate::acceptance::Reading;

const RAILS: usize = 8;
const LINE_GBITS: f64 = 397.0;
const GOOD_GBITS: f64 = 391.0;
/// The standard deviation of each measurement.
const NOISE: f64 = 0.02;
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

/// Port `RAILS * host + rail` is on leaf `host / leaf_size`.
struct Fabric {
    hosts: usize,
    leaf_size: usize,
    faults: BTreeMap<usize, Fault>,
    /// A leaf and a rail.
    bad_uplinks: Option<([usize; 2], Fault)>,
    bad_path: Option<[usize; 2]>,
    /// A port, and the step from which it is dead.
    dies: Option<(usize, u32)>,
    /// What flows between leaves get, when most ports send at once.
    uplink_share: f64,
    is_loaded: bool,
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
            dies: None,
            uplink_share: 1.0,
            is_loaded: false,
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
        self.faults.extend((0..self.leaf_size).map(|host| ((leaf * self.leaf_size + host) * RAILS + rail, fault)));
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

    fn measure(&mut self, ends: [usize; 2]) -> Reading {
        assert!(ends[0] % RAILS == ends[1] % RAILS && ends[0] / RAILS != ends[1] / RAILS, "{ends:?}");
        let places = ends.map(|port| [port / RAILS / self.leaf_size, port % RAILS]);
        let of_uplinks =
            |side: usize| self.bad_uplinks.filter(|(place, _)| places[side] == *place && places[0] != places[1]);
        let of_side = |side: usize| self.faults.get(&ends[side]).copied().or(of_uplinks(side).map(|(_, fault)| fault));
        let mut reading =
            Reading { line_gbits: Some(LINE_GBITS), least_gbits: Some(0.9 * LINE_GBITS), ..Reading::default() };
        let mut share = if self.bad_path == Some(ends) { 0.5_f64 } else { 1.0 };
        if places[0] != places[1] && self.is_loaded {
            share = share.min(self.uplink_share);
        }
        for (side, fault) in (0..2).filter_map(|side| Some((side, of_side(side)?))) {
            match (fault, side) {
                (Fault::Dead, _) => return Reading::failed(FindingCode::Unreachable, "dead".into()),
                (Fault::Slow, _) | (Fault::SlowToSend, 0) | (Fault::SlowToReceive, 1) => share = share.min(0.9),
                // Neither need cost any bandwidth.
                (Fault::Lossy | Fault::Stalling, _) => {
                    reading.symptoms.extend(Reading::failed(fault.code(), "bad".into()).symptoms)
                }
                _ => {}
            }
        }
        let normal = (-2.0 * (1.0 - self.random.f64()).ln()).sqrt() * (std::f64::consts::TAU * self.random.f64()).cos();
        Reading { gbits: Some(self.good_gbits * share * (1.0 + NOISE * normal)), ..reading }
    }

    fn survey(&mut self, topology: Option<&Topology>, strategy: Strategy) -> Verdict {
        let mut survey = Survey::new((0..self.hosts * RAILS).map(port_at).collect(), topology, strategy);
        while let Some(step) = survey.next_step() {
            self.faults
                .extend(self.dies.filter(|(_, step)| *step == survey.steps).map(|(port, _)| (port, Fault::Dead)));
            self.is_loaded = 4 * step.flows.len() > self.hosts * RAILS;
            let mut busy = HashSet::new();
            assert!(step.flows.iter().flatten().all(|port| busy.insert(*port)), "a port is in two flows");
            let mut readings: Vec<_> = step.flows.iter().map(|ends| Some(self.measure(*ends))).collect();
            if self.is_like_a_coordinator {
                readings = serde_json::from_value(serde_json::json!(readings)).unwrap();
                assert!(survey.steps == 0 || !survey.suspects().is_empty());
            }
            survey.record(&step, readings);
        }
        survey.verdict(&Acceptance::new(Duration::from_secs(1), Vec::new()), Vec::new())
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
        hostname: format!("n{host}"),
        rail,
        name: format!("p{rail}"),
        facts: None,
        fault: None,
    }
}

fn named(verdict: &Verdict) -> BTreeSet<String> {
    assert_eq!(verdict.passed, verdict.findings.is_empty());
    verdict.findings.iter().map(|finding| format!("{}: {}", finding.place, finding.code)).collect()
}

#[track_caller]
fn assert_names(verdict: &Verdict, planted: &BTreeSet<String>, which: &str) {
    let named = named(verdict);
    let (missed, false_ones) = (Vec::from_iter(planted.difference(&named)), Vec::from_iter(named.difference(planted)));
    assert!(missed.is_empty() && false_ones.is_empty(), "{which}: missed {missed:?}, falsely named {false_ones:?}");
}

/// Later seeds can be tried with `FIRST_SEED=200`.
fn seeds(count: u64) -> std::ops::Range<u64> {
    let first = std::env::var("FIRST_SEED").map_or(0, |seed| seed.parse().unwrap());
    first..first + count
}

#[test]
fn in_small_fabrics_no_fault_is_missed_and_no_port_falsely_named() {
    assert_all_faults_named(100, 128.0);
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_in_200_fabrics_no_fault_is_missed_and_no_port_falsely_named() {
    assert_all_faults_named(200, 4096.0);
}

/// The sizes are spread evenly on a logarithmic scale from 8, with odd numbers too.
fn assert_all_faults_named(fabrics: u64, most_hosts: f64) {
    for seed in seeds(fabrics) {
        let hosts = 8.0 * (most_hosts / 8.0).powf((seed % fabrics) as f64 / (fabrics - 1) as f64);
        let mut fabric = Fabric::new(hosts.round() as usize, seed);
        match seed % 4 {
            0 => _ = fabric.spoil_switch(),
            1 => fabric.spoil_ports(fastrand::Rng::with_seed(seed).f64() * 0.05),
            _ => fabric.spoil_ports(0.05),
        }
        let verdict = fabric.survey(None, Strategy { seed, ..QUICK });
        assert_names(&verdict, &fabric.planted(), &format!("seed {seed}, {} hosts", fabric.hosts));
        assert!(verdict.steps <= 12, "seed {seed}");
    }
}

#[test]
fn with_a_topology_a_switch_or_its_uplinks_are_named_and_no_host() {
    for seed in seeds(60) {
        let mut fabric = Fabric::new(16 + seed as usize % 60, seed);
        let planted = match seed % 3 {
            0 => Some(fabric.spoil_switch()),
            1 => {
                fabric.bad_uplinks = Some((fabric.any_leaf(), fabric.any_fault()));
                fabric.bad_uplinks
            }
            _ => {
                fabric.spoil_ports(0.05);
                None
            }
        };
        let verdict = fabric.survey(Some(&fabric.topology()), QUICK);
        let of_switch =
            planted.map(|([leaf, rail], fault)| format!("switch leaf{leaf}, on the rail of p{rail}: {}", fault.code()));
        assert_names(&verdict, &of_switch.map_or(fabric.planted(), |name| [name].into()), &format!("seed {seed}"));
        assert_eq!(verdict.hosts_to_drain.is_empty(), planted.is_some());
        assert_eq!(verdict.findings[0].message.contains("uplinks"), seed % 3 == 1);
    }
}

#[test]
fn a_good_fabric_passes_and_has_its_bisection() {
    let mut fabric = Fabric::new(64, 1);
    let verdict = fabric.survey(Some(&fabric.topology()), QUICK);
    assert!(
        verdict.passed && (verdict.bisection_gbits_per_sec.unwrap() / (32.0 * 8.0 * GOOD_GBITS) - 1.0).abs() < 0.01
    );
}

#[test]
fn a_fabric_that_is_equally_slow_everywhere_fails() {
    for hosts in [2, 3, 64] {
        let mut fabric = Fabric { good_gbits: 0.8 * LINE_GBITS, ..Fabric::new(hosts, 1) };
        let verdict = fabric.survey(None, QUICK);
        assert!(
            !verdict.passed
                && verdict.steps <= 12
                && verdict.ports.iter().all(|port| port.codes == [FindingCode::Slow])
        );
    }
}

#[test]
fn of_three_hosts_the_bad_one_is_named_and_of_two_both() {
    for (hosts, expected) in [(3, &["n1 p0: unreachable"][..]), (2, &["n0 p0: unreachable", "n1 p0: unreachable"])] {
        let mut fabric = Fabric { faults: [(RAILS, Fault::Dead)].into(), ..Fabric::new(hosts, 1) };
        assert_eq!(Vec::from_iter(named(&fabric.survey(None, QUICK))), expected);
    }
}

#[test]
fn only_a_thorough_run_finds_a_fault_of_one_path_and_it_drains_no_host() {
    let mut fabric = Fabric { bad_path: Some([3 * RAILS, 14 * RAILS]), ..Fabric::new(16, 1) };
    assert!(fabric.survey(None, QUICK).passed);
    let verdict = fabric.survey(None, Strategy { is_thorough: true, ..QUICK });
    assert_eq!(
        (Vec::from_iter(named(&verdict)), verdict.hosts_to_drain.len()),
        (vec!["n3 p0 to n14 p0: slow".into()], 0)
    );
}

#[test]
fn a_port_that_dies_in_any_step_is_named_and_no_switch() {
    let steps = Fabric::new(16, 1).survey(Some(&Fabric::new(16, 1).topology()), QUICK).steps;
    // In a retest it may have no flow, and then the next step finds it.
    for step in 0..steps {
        let mut fabric = Fabric { dies: Some((5 * RAILS + 2, step)), ..Fabric::new(16, 1) };
        let verdict = fabric.survey(Some(&fabric.topology()), QUICK);
        assert_names(&verdict, &["n5 p2: unreachable".into()].into(), &format!("step {step}"));
    }
}

#[test]
fn an_oversubscribed_fabric_is_one_finding_beside_its_bad_ports() {
    let mut fabric = Fabric { uplink_share: 0.5, ..Fabric::new(128, seeds(1).start) };
    fabric.faults = [(77, Fault::SlowToSend), (300, Fault::Dead), (901, Fault::Slow)].into();
    let planted = fabric.planted().into_iter().chain(["the fabric: congestion".into()]).collect();
    assert_names(&fabric.survey(None, QUICK), &planted, "two to one");
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn the_largest_fabric_makes_a_report_that_can_be_opened() {
    let mut fabric = Fabric { is_like_a_coordinator: true, ..Fabric::new(4096, 1) };
    fabric.spoil_ports(0.05);
    let host = |rank: u32| {
        let devices =
            (0..RAILS).map(|rail| DeviceFacts { name: Some(format!("p{rail}")), ..Default::default() }).collect();
        Host { rank: Some(rank), devices, ..Host::with_only(Role::Client, DeviceFacts::default()) }
    };
    let verdict = Some(fabric.survey(None, QUICK));
    let report = Report { hosts: (0..4096).map(host).collect(), verdict, ..Report::new(String::new()) };
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(file.path(), serde_json::to_vec(&report).unwrap()).unwrap();
    assert_names(&Report::read(file.path()).unwrap().verdict.unwrap(), &fabric.planted(), "as saved");
}

#[test]
fn a_port_that_had_no_partner_is_named_and_its_host_is_not_drained() {
    let down = Finding::fail(FindingCode::Unreachable, "the port is down");
    let ports = vec![port_at(0), FabricPort { fault: Some(down), ..port_at(RAILS) }];
    let mut survey = Survey::new(ports, None, QUICK);
    assert!(survey.next_step().is_none());
    let verdict = survey.verdict(&Acceptance::new(Duration::from_secs(1), Vec::new()), Vec::new());
    assert_eq!(Vec::from_iter(named(&verdict)), ["n0 p0: not_measured", "n1 p0: unreachable"]);
    assert_eq!(verdict.hosts_to_drain, ["n1"]);
}

#[test]
fn a_finding_that_only_warns_neither_fails_nor_drains() {
    let warning = Finding::new(Severity::Warn, FindingCode::Pcie, "it is narrow").at(port_at(0).place());
    let mut survey = Survey::new(vec![port_at(0), port_at(RAILS)], None, QUICK);
    while let Some(step) = survey.next_step() {
        survey.record(&step, vec![Some(Reading { gbits: Some(GOOD_GBITS), ..Reading::default() })]);
    }
    let verdict = survey.verdict(&Acceptance::new(Duration::from_secs(1), Vec::new()), vec![warning]);
    assert_eq!((verdict.passed, verdict.findings.len(), verdict.hosts_to_drain.len()), (true, 1, 0));
}
