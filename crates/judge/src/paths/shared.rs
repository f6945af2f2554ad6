//! What the pairs that have bad paths share, and the sound pairs do not.

use std::cmp::Reverse;
use std::collections::HashMap;

use model::plan::topology::Topology;
use model::report::Place;

use super::TriedPair;

/// Beyond these, the rest of a rail's bad pairs are told together.
const MOST_CAUSES: usize = 8;
/// A cause that a sound pair has too is unlikely, though a path that loses little may be missed.
const WEIGHT_OF_SOUND: i64 = 2;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Shared<'a> {
    Uplinks(usize),
    /// The leaf of both ends.
    Inside(usize),
    /// The uplinks of any switch of this tier. The leaves are tier 1.
    Tier(usize),
    End(&'a Place),
}

impl Shared<'_> {
    /// Of two that explain the same pairs, the first says more.
    fn order(&self) -> (u8, usize, Option<u32>) {
        match *self {
            Self::Uplinks(switch) => (0, switch, None),
            Self::Inside(switch) => (1, switch, None),
            Self::Tier(tier) => (2, usize::MAX - tier, None),
            Self::End(place) => (3, 0, place.rank),
        }
    }
}

pub struct Cause<'a> {
    /// Each explains all the pairs. Empty if nothing does.
    pub shared: Vec<Shared<'a>>,
    pub pairs: Vec<&'a TriedPair>,
}

fn passed_by<'a>(pair: &'a TriedPair, topology: Option<&Topology>) -> Vec<Shared<'a>> {
    let mut passed = Vec::from(pair.ends.each_ref().map(Shared::End));
    let from_the_top = |end: &Place| Some(topology?.place_of(end.hostname.as_deref()?));
    let [Some(one), Some(other)] = pair.ends.each_ref().map(from_the_top) else { return passed };
    let common = one.iter().zip(&other).take_while(|(a, b)| a == b).count();
    passed.extend(one[common..].iter().chain(&other[common..]).map(|switch| Shared::Uplinks(*switch)));
    passed.extend((1..=one.len().max(other.len()) - common).map(Shared::Tier));
    if one == other {
        passed.extend(one.last().copied().map(Shared::Inside));
    }
    passed
}

/// `pairs` are those of one rail. Each bad one is in one cause.
pub fn causes<'a>(pairs: &[&'a TriedPair], topology: Option<&Topology>) -> Vec<Cause<'a>> {
    let mut sound = HashMap::<Shared, i64>::new();
    let mut unexplained = Vec::new();
    for pair in pairs {
        let passed = passed_by(pair, topology);
        if pair.is_bad() {
            unexplained.push((*pair, passed));
        } else {
            passed.into_iter().for_each(|shared| *sound.entry(shared).or_default() += 1);
        }
    }
    let mut causes = Vec::new();
    while causes.len() < MOST_CAUSES {
        let mut bad = HashMap::<Shared, i64>::new();
        for shared in unexplained.iter().flat_map(|(_, passed)| passed) {
            *bad.entry(*shared).or_default() += 1;
        }
        // One pair says nothing of either end.
        bad.retain(|shared, count| *count > 1 || !matches!(shared, Shared::End(_)));
        let score = |shared: &Shared| bad[shared] - WEIGHT_OF_SOUND * sound.get(shared).unwrap_or(&0);
        let mut likeliest = Vec::from_iter(bad.keys().copied().filter(|shared| score(shared) > 0));
        likeliest.sort_by_key(|shared| (Reverse(score(shared)), shared.order()));
        let Some(best) = likeliest.first().copied() else { break };
        // Among a few hosts, the partners of a bad one may have had only bad pairs too.
        let is_rival = |other: &Shared| matches!(other, Shared::End(_)) && score(other) == score(&best);
        if matches!(best, Shared::End(_)) && likeliest[1..].iter().any(is_rival) {
            break;
        }
        let own = Vec::from_iter(unexplained.extract_if(.., |(_, passed)| passed.contains(&best)));
        likeliest.retain(|it| score(it) == score(&best) && own.iter().all(|(_, passed)| passed.contains(it)));
        causes.push(Cause { shared: likeliest, pairs: own.into_iter().map(|(pair, _)| pair).collect() });
    }
    if !unexplained.is_empty() {
        causes.push(Cause { shared: Vec::new(), pairs: unexplained.into_iter().map(|(pair, _)| pair).collect() });
    }
    causes
}
