//! What a survey must say of each kind of fabric.

use model::plan::Role;
use model::report::{DeviceFacts, Host, Report, Severity};

use super::*;

fn named(verdict: &Verdict) -> BTreeSet<String> {
    assert_eq!(verdict.passed, !verdict.findings.iter().any(Finding::fails));
    verdict
        .findings
        .iter()
        .filter(|finding| finding.fails())
        .map(|finding| format!("{}: {}", finding.place, finding.code))
        .collect()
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
fn among_a_few_hosts_each_fault_is_placed_on_each_host() {
    for hosts in 3..=7 {
        for (host, fault) in (0..hosts).flat_map(|host| Fault::ALL.map(|fault| (host, fault))) {
            let mut fabric = Fabric::new(hosts, host as u64);
            fabric.faults.insert(host * RAILS, fault);
            let (verdict, which) = (fabric.survey(None, QUICK), format!("{fault:?} on host {host} of {hosts}"));
            assert_names(&verdict, &fabric.planted(), &which);
            assert_eq!(verdict.hosts_to_drain, [format!("n{host}")], "{which}");
        }
    }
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
    let mut wrong = Vec::new();
    for seed in seeds(fabrics) {
        let hosts = 8.0 * (most_hosts / 8.0).powf((seed % fabrics) as f64 / (fabrics - 1) as f64);

        let mut fabric = Fabric::new(hosts.round() as usize, seed);
        let mut random = fastrand::Rng::with_seed(!seed);
        let (routing, ratio) = (*random.choice(&[Routing::Static, Routing::Ecmp]).unwrap(), random.usize(1..=2));
        fabric.uplinks = Uplinks { routing, of_a_leaf: fabric.leaf_size.div_ceil(ratio) };
        fabric.is_lossy = random.bool();
        let is_scrambled = random.usize(..4) == 0;
        if is_scrambled {
            random.shuffle(&mut fabric.seats);
        }
        match seed % 4 {
            0 => _ = fabric.spoil_switch(),
            1 => fabric.spoil_ports(random.f64() * 0.05),
            _ => fabric.spoil_ports(0.05),
        }
        let verdict = fabric.survey(None, Strategy { seed, ..QUICK });
        let (mut named, planted) = (named(&verdict), fabric.planted());
        // Half of the uplinks cannot carry all ports, and the verdict may say so.
        named.retain(|name| ratio == 1 || name != "the fabric: congestion");
        let faulty = BTreeSet::from_iter(fabric.faults.keys().map(|port| format!("n{}", port / RAILS)));
        let drained = Vec::from_iter(verdict.hosts_to_drain.iter().filter(|host| !faulty.contains(*host)));
        // The retests may run out where a large fabric has half of its uplinks, and a finding then says that it is unsure.
        let is_unsure = |finding: &&Finding| finding.message.contains("Too few retests");
        let unsure =
            verdict.findings.iter().filter(is_unsure).map(|finding| format!("{}: {}", finding.place, finding.code));
        for name in unsure.filter(|name| ratio == 2 && !planted.contains(name)).take(fabric.hosts / 500) {
            named.remove(&name);
        }
        if named != planted || !drained.is_empty() || verdict.steps > 12 {
            let [missed, false_ones] = [planted.difference(&named), named.difference(&planted)].map(Vec::from_iter);
            wrong.push(format!(
                "seed {seed}, {} hosts, {routing:?} {ratio}:1, lossy {}, scrambled {is_scrambled}, {} steps: missed \
                 {missed:?}, falsely named {false_ones:?}, falsely drained {drained:?}",
                fabric.hosts, fabric.is_lossy, verdict.steps
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_healthy_fabric_whose_paths_collide_passes() {
    for seed in seeds(24) {
        let mut fabric = Fabric { is_lossy: seed % 4 > 1, ..Fabric::new(16 + 5 * (seed % 24) as usize, seed) };
        fabric.uplinks.routing = [Routing::Static, Routing::Ecmp][seed as usize % 2];
        let tree = fabric.topology();
        for topology in [None, Some(&tree)] {
            let verdict = fabric.survey(topology, Strategy { seed, ..QUICK });
            assert_names(&verdict, &BTreeSet::new(), &format!("seed {seed}, with a tree: {}", topology.is_some()));
        }
    }
}

#[test]
fn hosts_that_all_hide_a_pcie_switch_pass_and_their_bad_port_is_named() {
    for hosts in [3, 4, 16, 64] {
        let mut fabric = Fabric { with_hidden_switches: (0..hosts).collect(), ..Fabric::new(hosts, seeds(1).start) };
        assert_names(&fabric.survey(None, QUICK), &BTreeSet::new(), &format!("{hosts} hosts"));
        fabric.faults = [(RAILS + 2, Fault::Slow)].into();
        let verdict = fabric.survey(None, QUICK);
        assert_names(&verdict, &fabric.planted(), &format!("{hosts} hosts"));
        assert!(verdict.steps <= 12 && verdict.hosts_to_drain.iter().all(|host| host == "n1"));
    }
}

#[test]
fn the_one_host_whose_ports_share_a_link_is_named_and_not_drained() {
    let verdict = Fabric { with_hidden_switches: [5].into(), ..Fabric::new(16, seeds(1).start) }.survey(None, QUICK);
    assert_eq!((Vec::from_iter(named(&verdict)), verdict.hosts_to_drain), (vec!["n5: slow".into()], vec![]));
}

#[test]
fn a_slow_flow_is_not_held_against_busy_hosts_that_have_carried_more() {
    for seed in seeds(5) {
        let mut fabric = Fabric { busy: (0..4).collect(), crowded_out: Some(RAILS), ..Fabric::new(4, seed) };
        assert_eq!(Vec::from_iter(named(&fabric.survey(None, QUICK))), ["the fabric: not_measured"]);
        assert_eq!(fabric.crowded_out, None);
    }
}

#[test]
fn busy_hosts_are_not_measured_and_hide_no_fault_of_others() {
    let mut fabric =
        Fabric { busy: [2].into(), faults: [(7 * RAILS, Fault::Slow)].into(), ..Fabric::new(16, seeds(1).start) };
    let verdict = fabric.survey(None, QUICK);
    assert_eq!(Vec::from_iter(named(&verdict)), ["n2: not_measured", "n7 p0: slow"]);
    assert_eq!(verdict.hosts_to_drain, ["n7"]);
    let verdict = Fabric { busy: (0..16).collect(), ..fabric }.survey(None, QUICK);
    assert_eq!(
        (Vec::from_iter(named(&verdict)), verdict.hosts_to_drain),
        (vec!["the fabric: not_measured".into()], vec![])
    );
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
fn of_three_hosts_the_bad_one_is_drained_and_of_two_neither() {
    for (hosts, name, drained) in [(3, "n1 p0: unreachable", 1), (2, "n0 p0: unreachable", 0)] {
        let verdict = Fabric { faults: [(RAILS, Fault::Dead)].into(), ..Fabric::new(hosts, 1) }.survey(None, QUICK);
        assert_eq!((Vec::from_iter(named(&verdict)), verdict.hosts_to_drain.len()), (vec![name.into()], drained));
        assert_eq!(verdict.ports.iter().filter(|port| !port.codes.is_empty()).count(), 4 - hosts);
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
    let mut fabric = Fabric::new(128, seeds(1).start);
    fabric.uplinks.of_a_leaf /= 4;
    fabric.faults = [(77, Fault::SlowToSend), (300, Fault::Dead), (901, Fault::Slow)].into();
    let planted = fabric.planted().into_iter().chain(["the fabric: congestion".into()]).collect();
    assert_names(&fabric.survey(None, QUICK), &planted, "four to one");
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
    let verdict = survey.verdict(&Acceptance::new(Duration::from_secs(1), Vec::new()), &[], Vec::new());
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
    let verdict = survey.verdict(&Acceptance::new(Duration::from_secs(1), Vec::new()), &[], vec![warning]);
    assert_eq!((verdict.passed, verdict.findings.len(), verdict.hosts_to_drain.len()), (true, 1, 0));
}
