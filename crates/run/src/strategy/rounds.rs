//! The steps of a pattern, kept within each rail.

use std::collections::BTreeMap;

use model::plan::{Pair, Pattern};
use model::report::Host;

pub struct Rounds {
    pattern: Pattern,
    /// The ranks of each rail. Where rails cannot be told apart, one has them all.
    rails: Vec<Vec<u32>>,
}

impl Rounds {
    /// A rank's rail is its device's place among those of its host. Where the hosts differ, it is the device's name.
    pub fn new(pattern: Pattern, ranks: u32, hosts: &[Host]) -> Self {
        let mut devices = BTreeMap::<_, Vec<String>>::new();
        for host in hosts {
            let known = devices.entry((host.name(), &host.boot_id)).or_default();
            known.extend(Some(host.device.port_name()).filter(|name| !known.contains(name)));
        }
        let counts = || devices.values().map(Vec::len);
        if devices.len() < 2 || counts().all(|count| count == 1) {
            return Self { pattern, rails: vec![(0..ranks).collect()] };
        }
        let are_alike = counts().min() == counts().max();
        let mut rails = BTreeMap::<_, Vec<u32>>::new();
        for host in hosts {
            let name = host.device.port_name();
            let place =
                devices[&(host.name(), &host.boot_id)].iter().position(|own| *own == name).filter(|_| are_alike);
            rails.entry(place.ok_or(name)).or_default().extend(host.rank);
        }
        // A rank that is alone on its rail would not be measured, unless it is a lost one that it lacks.
        if rails.values().any(|rail| rail.len() == 1) && hosts.len() == ranks as usize {
            return Self { pattern, rails: vec![(0..ranks).collect()] };
        }
        Self { pattern, rails: rails.into_values().collect() }
    }

    pub fn rails(&self) -> usize {
        self.rails.len()
    }

    fn steps_of(&self, rail: &[u32]) -> u32 {
        if rail.len() > 1 { self.pattern.steps(rail.len() as u32) } else { 0 }
    }

    pub fn steps(&self) -> u32 {
        self.rails.iter().map(|rail| self.steps_of(rail)).max().unwrap_or(0)
    }

    pub fn step(&self, step: u32) -> Vec<Pair> {
        let mut pairs = Vec::new();
        for rail in self.rails.iter().filter(|rail| step < self.steps_of(rail)) {
            let places = self.pattern.step(rail.len() as u32, step);
            pairs.extend(places.into_iter().map(|(from, to)| (rail[from as usize], rail[to as usize])));
        }
        pairs
    }
}

#[test]
fn ranks_meet_only_those_of_their_rail() {
    use model::report::DeviceFacts;
    let ring = |ranks: &[&str]| {
        let host = |(rank, text): (u32, &&str)| Host {
            rank: Some(rank),
            hostname: Some(text[..1].into()),
            ..Host::with_only(
                model::plan::Role::Client,
                DeviceFacts { name: Some(text[1..].into()), ..Default::default() },
            )
        };
        Rounds::new(Pattern::Ring, ranks.len() as u32, &Vec::from_iter((0..).zip(ranks).map(host))).step(0)
    };
    assert_eq!(ring(&["a0", "a1", "b7", "b6"]), [(0, 2), (2, 0), (1, 3), (3, 1)]);
    assert_eq!(ring(&["a0", "a1", "b1"]), [(0, 1), (1, 2), (2, 0)]);
    assert_eq!(ring(&["a0", "a1"]), [(0, 1), (1, 0)]);
    assert_eq!(ring(&["a0", "b1"]), [(0, 1), (1, 0)]);
}
