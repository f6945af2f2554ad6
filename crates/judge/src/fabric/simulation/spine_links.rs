//! One bad link between a leaf and a spine. A packet takes it by a hash of its two ports and its UDP source port.

use model::hardware::{SourcePorts, USUAL_PATHS, source_port_of_label};
use model::stats::paths::{Arrival, Pass, PathReading};

use super::*;

impl Fabric {
    fn fault_on(&self, ends: [usize; 2], source_port: u16) -> Option<PathFault> {
        let leaves = ends.map(|port| self.leaf_of(port));
        let (_, fault) =
            self.bad_spine_links.iter().find(|(leaf, _)| leaves.contains(leaf) && leaves[0] != leaves[1])?;
        let hash = xxhash_rust::xxh3::xxh3_64(&[ends[0], ends[1], source_port.into()].map(usize::to_le_bytes).concat());
        (hash as usize).is_multiple_of(self.uplinks.of_a_leaf).then_some(*fault)
    }

    fn pass(&mut self, ends: [usize; 2], paths: &[u16]) -> Pass {
        const ROUNDS: u32 = 64;
        let mut faults = Vec::from_iter(
            paths.iter().map(|path| (*path, self.fault_on(ends, SourcePorts::OfLabels.of(*path).unwrap()))),
        );
        let (mut arrivals, mut sent_ns) = (Vec::new(), 0);
        for _ in 0..ROUNDS {
            self.random.shuffle(&mut faults);
            for (path, fault) in &faults {
                sent_ns += 500;
                let delay_ns = match *fault {
                    Some(PathFault::Dead) => continue,
                    Some(PathFault::Lossy(share)) if self.random.f64() < share => continue,
                    Some(PathFault::Slow(nanos)) => nanos as i64,
                    _ => 0,
                };
                arrivals.push(Arrival {
                    path: *path,
                    sent_ns,
                    received_ns: sent_ns + delay_ns + self.random.i64(0..8_000),
                });
            }
        }
        Pass::of(paths, ROUNDS, &mut arrivals, false)
    }

    fn try_paths(&mut self, ends: [usize; 2]) -> PathReading {
        if self.bad_spine_links.iter().all(|(leaf, _)| ends.iter().all(|port| self.leaf_of(*port) != *leaf)) {
            return PathReading { tried: USUAL_PATHS, ..PathReading::default() };
        }
        let first = self.pass(ends, &Vec::from_iter(0..USUAL_PATHS as u16));
        let retest = first.retest();
        PathReading::of(&[first, self.pass(ends, &retest.paths())], &retest, &SourcePorts::OfLabels, true)
    }

    /// A flow fails if one of its labels takes the bad link.
    pub(super) fn take_paths(&mut self, survey: &mut Survey, step: &Step, readings: &mut [Option<Reading>]) {
        for (&[from, to], reading) in step.flows.iter().zip(readings) {
            let ways = [[from, to], [to, from]];
            let paths = survey.paths_of([from, to]).unwrap_or_else(|| Ok(ways.map(|way| self.try_paths(way))));
            for (way, own) in ways.into_iter().zip(paths.iter().flatten()) {
                if own.sound_labels.iter().any(|label| self.fault_on(way, source_port_of_label(*label)).is_some()) {
                    *reading = Some(Reading::failed(FindingCode::Unreachable, "a bad path".into()));
                }
            }
            survey.record_paths([from, to], paths, reading.as_ref());
        }
    }
}

const FAULTS: [PathFault; 3] = [PathFault::Dead, PathFault::Lossy(0.2), PathFault::Slow(100_000)];

fn only_finding(verdict: &Verdict) -> &Finding {
    let [finding] = &verdict.findings[..] else { panic!("{:#?}", verdict.findings) };
    assert_eq!((finding.code, verdict.passed, verdict.hosts_to_drain.len()), (FindingCode::Path, false, 0));
    assert!(verdict.ports.iter().all(|port| port.codes.is_empty()));
    finding
}

fn assert_bad_links_named(hosts: usize, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let mut fabric = Fabric::new(hosts, seed);
        let place @ [leaf, rail] = fabric.any_leaf();
        fabric.bad_spine_links.push((place, FAULTS[seed as usize % 3]));
        let verdict = fabric.survey(Some(&fabric.topology()), Strategy { seed, ..QUICK });
        let Finding { place, message, source_ports, .. } = only_finding(&verdict);
        let (own, words) = (format!("switch leaf{leaf}"), place.to_string());
        // It may have met only one other leaf, which is then as likely.
        assert!(words.starts_with(&format!("{own},")) || place.path_to.as_ref() == Some(&own), "seed {seed}: {words}");
        assert_eq!(place.device, Some(format!("p{rail}")));
        let port_after = |word: &str| {
            let (host, rail) = message.split(word).nth(1).unwrap().split_once(" p").unwrap();
            host.parse::<usize>().unwrap() * RAILS + rail[..1].parse::<usize>().unwrap()
        };
        let label = message.split("--flow-label ").nth(1).unwrap().split('`').next().unwrap().parse().unwrap();
        assert!(fabric.fault_on([port_after("from n"), port_after(" to n")], source_port_of_label(label)).is_some());
        assert!(source_ports.contains(&source_port_of_label(label)), "{message}");
    }
}

#[test]
fn a_bad_spine_link_is_placed_on_its_leaf_and_on_no_port() {
    assert_bad_links_named(160, 0..6);
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_a_bad_spine_link_among_4096_hosts_is_placed_20_times_of_20() {
    assert_bad_links_named(4096, 0..20);
}

#[test]
fn a_bad_spine_is_placed_on_its_tier_and_without_a_topology_on_its_rail() {
    let mut fabric = Fabric::new(96, 1);
    fabric.bad_spine_links = (0..4).map(|leaf| ([leaf, 2], PathFault::Dead)).collect();
    for (topology, words) in [(Some(fabric.topology()), "a switch of tier 2"), (None, "--topology would name")] {
        let verdict = fabric.survey(topology.as_ref(), QUICK);
        let finding = only_finding(&verdict);
        assert!(finding.place.to_string() == "the rail of p2" && finding.message.contains(words), "{finding}");
    }
}
