//! Which nodes of a tier run against which: rounds for all, and then retests for the suspects.

use std::collections::{BTreeMap, HashSet};

use model::plan::Pattern;

use super::evidence::Evidence;
use super::tier::Tier;

pub const MOST_RETESTS: u32 = 8;
const QUICK_ROUNDS: u32 = 2;
/// With no good partner to be had, a node gives up after this many flows each way.
const MOST_BLIND_FLOWS: usize = 4;
const FEW_NODES: usize = 7;

#[derive(Clone, Copy, Debug)]
pub struct Strategy {
    /// From `--tolerance`.
    pub tolerance: Option<f64>,
    /// The rounds try every pair.
    pub is_thorough: bool,
    pub seed: u64,
}

impl Strategy {
    /// Each takes two steps, one for each direction.
    pub fn rounds_for(&self, hosts: u32) -> u32 {
        if self.is_thorough { (Pattern::Pairs.steps(hosts.max(2)) / 2).max(QUICK_ROUNDS) } else { QUICK_ROUNDS }
    }

    pub(super) fn rounds(&self, tier: &Tier) -> u32 {
        self.rounds_for(tier.largest_rail)
    }

    fn shuffled_place(&self, step: u32, order: usize) -> u64 {
        xxhash_rust::xxh3::xxh3_64_with_seed(&[u64::from(step), order as u64].map(u64::to_le_bytes).concat(), self.seed)
    }
}

type Pairs = Vec<[usize; 2]>;

pub struct Stage {
    pub name: String,
    /// Senders and receivers.
    pub pairs: Pairs,
    /// Given for a retest: whether load has slowed flows between good nodes.
    pub has_collisions: Option<bool>,
}

/// `None` when the tier is done.
pub fn next(tier: &mut Tier, strategy: &Strategy) -> Option<Stage> {
    let rounds = strategy.rounds(tier);
    while tier.round_steps < 2 * rounds {
        let step = tier.round_steps;
        tier.round_steps += 1;
        let pairs = round(tier, strategy, step);
        if !pairs.is_empty() {
            return Some(Stage { name: format!("round {} of {rounds}", step / 2 + 1), pairs, has_collisions: None });
        }
    }
    if tier.retests >= MOST_RETESTS {
        return None;
    }
    let (pairs, has_collisions) = Retest::plan(tier, strategy);
    if pairs.is_empty() {
        return None;
    }
    tier.retests += 1;
    Some(Stage { name: format!("retest {}", tier.retests), pairs, has_collisions: Some(has_collisions) })
}

/// The first round pairs neighbours, which are likely to share a switch, and the second anyone.
fn round(tier: &Tier, strategy: &Strategy, step: u32) -> Pairs {
    let mut groups = BTreeMap::<_, Vec<usize>>::new();
    for (at, node) in tier.nodes.iter().enumerate().filter(|(_, node)| strategy.is_thorough || !node.ports.is_empty()) {
        let parent = if strategy.is_thorough { None } else { node.parent };
        groups.entry((node.rail, parent)).or_default().push(at);
    }
    let mut pairs = Vec::new();
    for mut group in groups.into_values().filter(|group| group.len() > 1) {
        if strategy.is_thorough {
            let flows = Pattern::Pairs.step(group.len() as u32, step % Pattern::Pairs.steps(group.len() as u32));
            pairs.extend(flows.into_iter().map(|(from, to)| [from, to].map(|place| group[place as usize])));
            continue;
        }
        if step >= 2 {
            group.sort_by_cached_key(|node| strategy.shuffled_place(0, tier.nodes[*node].order));
        }
        pairs.extend(group.chunks_exact(2).map(|two| [two[step as usize % 2], two[1 - step as usize % 2]]));
    }
    pairs.retain(|pair| pair.iter().all(|node| !tier.nodes[*node].ports.is_empty()));
    pairs
}

struct Retest<'a> {
    evidence: Evidence<'a>,
    is_busy: Vec<bool>,
    pairs: Pairs,
}

impl Retest<'_> {
    fn plan(tier: &Tier, strategy: &Strategy) -> (Pairs, bool) {
        let is_busy = tier.nodes.iter().map(|node| node.ports.is_empty()).collect();
        let mut retest = Retest { evidence: Evidence::of(tier), is_busy, pairs: Vec::new() };
        retest.repeat_unexplained();
        let mut rails = BTreeMap::<usize, Vec<usize>>::new();
        for (at, node) in tier.nodes.iter().enumerate() {
            rails.entry(node.rail).or_default().push(at);
        }
        for mut rail in rails.into_values() {
            rail.sort_by_cached_key(|node| strategy.shuffled_place(tier.retests, tier.nodes[*node].order));
            retest.introduce_strangers(&rail);
            retest.repeat_promising(&rail);
            let alone = retest.pair_with_good(&rail);
            let alone = retest.pair_with_half_good(&rail, alone);
            retest.pair_with_each_other(&rail, alone);
        }
        (retest.pairs, retest.evidence.has_collisions)
    }

    fn add(&mut self, pair: [usize; 2]) {
        if pair.iter().all(|node| !self.is_busy[*node]) {
            for node in pair {
                self.is_busy[node] = true;
            }
            self.pairs.push(pair);
        }
    }

    /// A bad flow between good nodes runs again, since the fault may be their path's.
    fn repeat_unexplained(&mut self) {
        let evidence = &self.evidence;
        let pairs = evidence.unexplained().filter(|flow| evidence.joins_proven(*flow));
        let pairs = pairs.map(|flow| evidence.tier.flows[flow].ends);
        for pair in Vec::from_iter(pairs.filter(|pair| evidence.is_path_in_doubt(*pair))) {
            self.add(pair);
        }
    }

    /// Of three hosts, the bad one may have been in every flow so far.
    fn introduce_strangers(&mut self, rail: &[usize]) {
        let [a, b, c] = *rail else { return };
        for pair in [[a, b], [b, a], [a, c], [c, a], [b, c], [c, b]] {
            let is_in_doubt = pair.iter().all(|node| self.evidence.needs_retest(*node));
            if is_in_doubt && self.evidence.between(pair).next().is_none() {
                self.add(pair);
            }
        }
    }

    /// A suspect that had one good flow clears itself by having it again. On a fabric that cannot carry all
    /// its ports at once, only neighbours can.
    fn repeat_promising(&mut self, rail: &[usize]) {
        for node in rail {
            if let Some(pair) = (0..2).find_map(|side| self.evidence.promising_flow((*node, side))) {
                self.add(pair);
            }
        }
    }

    /// The side in doubt that has had fewer flows.
    fn side_to_test(&self, node: usize) -> usize {
        let rank = |side: &usize| {
            (!self.evidence.standings[node][*side].needs_retest, self.evidence.flows_of((node, *side)).len())
        };
        (0..2).min_by_key(rank).unwrap_or(0)
    }

    fn pair_of(&self, suspect: usize, partner: usize) -> [usize; 2] {
        if self.side_to_test(suspect) == 0 { [suspect, partner] } else { [partner, suspect] }
    }

    /// One that the suspect has not met in this direction, or else the one that it has failed with least.
    fn take_partner(&self, suspect: usize, candidates: &mut Vec<usize>) -> Option<usize> {
        while candidates.pop_if(|partner| self.is_busy[*partner]).is_some() {}
        let is_free = |partner: &usize| !self.is_busy[*partner];
        let is_new = |partner: &usize| !self.evidence.has_met((suspect, self.side_to_test(suspect)), *partner);
        let at = candidates.iter().rposition(|partner| is_free(partner) && is_new(partner));
        let failures = |at: &usize| self.evidence.bad_flows_between(self.pair_of(suspect, candidates[*at]));
        let least_bad = || (0..candidates.len()).rev().filter(|at| is_free(&candidates[*at])).min_by_key(failures);
        Some(candidates.remove(at.or_else(least_bad)?))
    }

    /// Returns the suspects that are left without a partner.
    fn pair_with_good(&mut self, rail: &[usize]) -> Vec<usize> {
        let (evidence, nodes) = (&self.evidence, &self.evidence.tier.nodes);
        let is_good = |node: &usize| {
            (0..2).all(|side| evidence.is_proven((*node, side)))
                && !evidence.is_faulty(*node)
                && !evidence.needs_retest(*node)
        };
        let mut anywhere: Vec<_> =
            rail.iter().copied().filter(is_good).filter(|node| !nodes[*node].ports.is_empty()).collect();
        let mut by_parent = BTreeMap::<_, Vec<_>>::new();
        for node in &anywhere {
            by_parent.entry(nodes[*node].parent).or_default().push(*node);
        }
        let mut suspects: Vec<_> = rail.iter().copied().filter(|node| evidence.needs_retest(*node)).collect();
        suspects
            .sort_by_key(|node| evidence.standings[*node].iter().map(|standing| standing.flows.len()).sum::<usize>());
        let mut alone = Vec::new();
        for suspect in suspects {
            if self.is_busy[suspect] {
                continue;
            }
            // A partner under another switch would bring the uplinks into it.
            let candidates = by_parent.get_mut(&self.evidence.tier.nodes[suspect].parent).unwrap_or(&mut anywhere);
            match self.take_partner(suspect, candidates) {
                Some(partner) => self.add(self.pair_of(suspect, partner)),
                None => alone.push(suspect),
            }
        }
        alone
    }

    /// A fault in one direction leaves its partners in doubt on one side only, so among few hosts no port may be good on
    /// both. One that is good on the side that a suspect needs will do.
    fn pair_with_half_good(&mut self, rail: &[usize], mut alone: Vec<usize>) -> Vec<usize> {
        if rail.len() > FEW_NODES {
            return alone;
        }
        let mut sides = Vec::from_iter(alone.iter().flat_map(|node| [(*node, 0), (*node, 1)]));
        sides.retain(|(node, side)| {
            let standing = &self.evidence.standings[*node][*side];
            standing.needs_retest && !standing.has_good_partners
        });
        sides.sort_by_key(|side| self.evidence.failed_retests(*side));
        for (suspect, side) in sides {
            let is_good = |partner: &&usize| {
                **partner != suspect && !self.is_busy[**partner] && self.evidence.is_proven((**partner, 1 - side))
            };
            let pairs = rail.iter().filter(is_good).map(|it| if side == 0 { [suspect, *it] } else { [*it, suspect] });
            if let Some(pair) = pairs.min_by_key(|pair| self.evidence.between(*pair).count()) {
                self.add(pair);
            }
        }
        alone.retain(|node| !self.is_busy[*node]);
        alone
    }

    /// The likeliest to be good go together, and so may become the partners of the next step.
    fn pair_with_each_other(&mut self, rail: &[usize], mut alone: Vec<usize>) {
        let evidence = &self.evidence;
        let nodes = &evidence.tier.nodes;
        let mut seen = HashSet::new();
        let with_siblings: HashSet<_> =
            rail.iter().map(|node| nodes[*node].parent).filter(|parent| !seen.insert(*parent)).collect();
        let has_hope = |node: &usize| {
            let side = (*node, self.side_to_test(*node));
            let tries = if evidence.tier.is_of_ports() {
                evidence.failed_retests(side) + 1
            } else {
                evidence.flows_of(side).len()
            };
            evidence.best_score(*node) >= 1.0 || tries < MOST_BLIND_FLOWS
        };
        alone.retain(has_hope);
        let promise = |node: usize| {
            let (best, failures) =
                (evidence.best_score(node), (0..2).map(|side| evidence.failed_retests((node, side))));
            if best >= 1.0 { best } else { best - failures.sum::<usize>() as f64 }
        };
        alone.sort_by(|a, b| promise(*a).total_cmp(&promise(*b)));
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for node in alone {
            groups
                .entry(Some(nodes[node].parent).filter(|parent| with_siblings.contains(parent)))
                .or_default()
                .push(node);
        }
        for mut group in groups.into_values() {
            while let Some(suspect) = group.pop() {
                if let Some(partner) = self.take_partner(suspect, &mut group) {
                    self.add(self.pair_of(suspect, partner));
                }
            }
        }
    }
}
