//! What a tier's flows say of each node.
//!
//! A flow is as bad as the worse of its ends. So a good flow vouches for both, and a bad one counts against an
//! end only when the other is known to be good. Sending and receiving are judged apart. Load can only make a
//! flow worse, so any flow may clear a port, and only a quiet one places a fault on it.

use std::collections::BTreeMap;

use model::report::FindingCode;
use model::stats::median;

use super::tier::{Load, Tier, Trial};
use crate::peers::{LEAST_NOISE, Peers, Tolerance, is_beyond_noise};
use model::plan::Metric;

/// A mean decides early when it is this many standard errors from the limit.
const SURE: f64 = 3.0;
/// Flows with good partners that a suspect gets at least. The rounds give two, so one is a retest.
const FEWEST_FLOWS: usize = 3;
/// A node that had one bad flow gets this many more, since its fault may come and go.
const EXTRA_FLOWS: usize = 3;
/// When so many flows between good nodes are slow, and this share of them, the fault is the network's between them.
const FEWEST_CONGESTED: usize = 8;
const CONGESTED_SHARE: f64 = 0.05;
/// With this share of them, retests must keep out of each other's way.
const COLLIDING_SHARE: f64 = 0.02;
/// One flow proves a node good if it is this many standard deviations above the limit.
const SURE_OF_ONE: f64 = 3.5;
/// A suspect is cleared at the end if its best flows are this many standard errors above the limit.
const CLEARS: f64 = 2.5;
const HIGHEST_SCORE: f64 = 1e3;

/// A node as the sender, which is 0, or as the receiver.
pub type Side = (usize, usize);

/// A model of card, and its line in Gbit/s. Only flows that are alike in both are peers.
type Kind = (usize, Option<u64>);

pub struct Fault {
    pub code: FindingCode,
    /// Those that show it.
    pub flows: Vec<usize>,
    /// Retests with good partners, and with no load that could cause it, have shown it.
    pub is_placed: bool,
}

/// Congestion causes these, and the others never.
pub fn may_be_of_load(code: FindingCode) -> bool {
    use FindingCode::{Latency, Retransmits, Slow, Stalls};
    matches!(code, Slow | Retransmits | Stalls | Latency)
}

#[derive(Default)]
pub struct Standing {
    pub faults: Vec<Fault>,
    /// The flows that it was judged on.
    pub flows: Vec<usize>,
    /// Their other ends are known to be good.
    pub has_good_partners: bool,
    pub needs_retest: bool,
}

pub struct Evidence<'a> {
    pub tier: &'a Tier,
    /// The bandwidths of each kind of flow, as shares of the line where that is known.
    peers: BTreeMap<Kind, Peers>,
    /// For each flow, its bandwidth over its limit.
    scores: Vec<Option<f64>>,
    /// For each flow, whether a lack of cores or another job has left it saying nothing.
    is_void: Vec<bool>,
    /// The usual score, and its standard deviation.
    typical_score: f64,
    noise: f64,
    /// For each node and side.
    flows: Vec<[Vec<usize>; 2]>,
    is_proven: Vec<[bool; 2]>,
    /// Flows that load spoiled, and that are held against no node, in order.
    pub congested: Vec<usize>,
    /// Load slows flows between good nodes here.
    pub has_collisions: bool,
    pub standings: Vec<[Standing; 2]>,
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

fn share(flow: &Trial) -> Option<f64> {
    let gbits = flow.reading.gbits?;
    // A device that has a shared port to itself carries more than its part of the line.
    Some(flow.reading.line_gbits.map_or(gbits, |line| (gbits / line).min(1.05)))
}

fn kind_of(tier: &Tier, flow: &Trial) -> Kind {
    (tier.nodes[flow.ends[0]].model, flow.reading.line_gbits.map(|gbits| gbits.round() as u64))
}

/// With the noise of the commonest kind.
fn peers_of(tier: &Tier) -> (BTreeMap<Kind, Peers>, f64) {
    let mut shares = BTreeMap::<Kind, Vec<f64>>::new();
    for flow in &tier.flows {
        shares.entry(kind_of(tier, flow)).or_default().extend(share(flow));
    }
    let commonest = shares.iter().max_by_key(|(_, shares)| shares.len()).map(|(kind, _)| *kind);
    let mut peers = BTreeMap::new();
    for (kind, shares) in shares {
        peers.extend(Peers::of(Metric::GbitsPerSec, shares, tier.tolerance_in_effect()).map(|found| (kind, found)));
    }
    let noise = commonest.and_then(|kind| peers.get(&kind)).map_or(LEAST_NOISE, |peers: &Peers| peers.noise);
    (peers, noise)
}

impl<'a> Evidence<'a> {
    pub fn of(tier: &'a Tier) -> Self {
        let (peers, noise) = peers_of(tier);
        let mut flows = vec![[Vec::new(), Vec::new()]; tier.nodes.len()];
        for (at, flow) in tier.flows.iter().enumerate() {
            for (side, node) in flow.ends.into_iter().enumerate() {
                flows[node][side].push(at);
            }
        }
        let mut evidence = Self {
            tier,
            peers,
            scores: Vec::new(),
            typical_score: 1.0,
            noise,
            flows,
            is_proven: Vec::new(),
            congested: Vec::new(),
            has_collisions: false,
            is_void: Vec::new(),
            standings: Vec::new(),
        };
        let score = |flow: &Trial, gbits: f64| (gbits / evidence.least_gbits(flow)).min(HIGHEST_SCORE);
        let typical_scores = tier.flows.iter().filter(|flow| flow.reading.gbits.is_some());
        let typical_score = median(typical_scores.map(|flow| score(flow, evidence.typical_gbits(flow))).collect());
        let limits: Vec<_> = tier.flows.iter().map(|flow| evidence.least_gbits(flow)).collect();
        for (flow, least) in tier.flows.iter().zip(limits) {
            let is_void = flow.reading.why_unsure(least).is_some();
            evidence.is_void.push(is_void);
            evidence.scores.push(flow.reading.score(least).filter(|_| !is_void).map(|score| score.min(HIGHEST_SCORE)));
        }
        for flow in Vec::from_iter((0..tier.flows.len()).filter(|flow| evidence.is_outdone_by_hindered(*flow))) {
            (evidence.is_void[flow], evidence.scores[flow]) = (true, None);
        }
        evidence.typical_score = typical_score.unwrap_or(1.0);
        // A limit far below the typical figure is not made less certain by that.
        evidence.noise *= evidence.typical_score.min(1.0 / (1.0 - Tolerance::ON_A_LINE));
        let nodes = || 0..tier.nodes.len();
        evidence.is_proven = nodes().map(|node| [0, 1].map(|side| evidence.proves_good((node, side)))).collect();
        evidence.find_congestion();
        evidence.standings = nodes().map(|node| [0, 1].map(|side| evidence.judge((node, side)))).collect();
        for flow in Vec::from_iter(evidence.unexplained().filter(|flow| evidence.joins_proven(*flow))) {
            for (side, node) in tier.flows[flow].ends.into_iter().enumerate() {
                let later = evidence.flows[node][side].iter().filter(|other| **other > flow).count();
                evidence.standings[node][side].needs_retest |= later < EXTRA_FLOWS;
            }
        }
        evidence
    }

    /// Whether a flow was slow under load, and each of its ends has carried clearly more. Where one did so only while
    /// it was hindered, no good flow can clear it, and yet this figure is not its limit.
    fn is_outdone_by_hindered(&self, flow: usize) -> bool {
        let Trial { ends, load, reading, .. } = &self.tier.flows[flow];
        let (Some(score), Some(gbits)) = (self.scores[flow], reading.gbits) else { return false };
        if score >= 1.0 || *load >= Load::Sparse || !reading.symptoms.is_empty() || reading.read_score().is_some() {
            return false;
        }
        // The noise is no measure here, since hindered flows swell it.
        let clearly_more = gbits + Tolerance::ON_A_LINE * self.least_gbits(&self.tier.flows[flow]);
        let carried_more = |other: &usize| self.tier.flows[*other].reading.gbits > Some(clearly_more);
        let sides = [0, 1].map(|side| self.flows_of((ends[side], side)));
        let did_so_hindered = |flows: &&[usize]| {
            !flows.iter().any(|other| self.is_good(*other))
                && flows.iter().any(|other| self.is_void[*other] && carried_more(other))
        };
        sides.iter().all(|flows| flows.iter().any(carried_more)) && sides.iter().any(did_so_hindered)
    }

    fn find_congestion(&mut self) {
        let is_loaded = |flow: usize| self.tier.flows[flow].load < Load::Sparse || !self.tier.is_of_ports();
        let joined = (0..self.tier.flows.len())
            .filter(|flow| is_loaded(*flow) && !self.is_void[*flow] && self.joins_proven(*flow));
        let (spoiled, good): (Vec<_>, Vec<_>) = joined.partition(|flow| self.codes(*flow).any(may_be_of_load));
        let share = spoiled.len() as f64 / (spoiled.len() + good.len()).max(1) as f64;
        self.has_collisions = share > COLLIDING_SHARE;
        if spoiled.len() >= FEWEST_CONGESTED && share > CONGESTED_SHARE {
            self.congested = spoiled;
        }
    }

    pub fn score(&self, flow: usize) -> Option<f64> {
        self.scores[flow]
    }

    pub fn is_good(&self, flow: usize) -> bool {
        self.tier.flows[flow].reading.symptoms.is_empty() && self.scores[flow] >= Some(1.0)
    }

    pub fn typical_gbits(&self, flow: &Trial) -> f64 {
        self.peers.get(&kind_of(self.tier, flow)).map_or(0.0, |peers| peers.typical)
            * flow.reading.line_gbits.unwrap_or(1.0)
    }

    /// The higher of its own limit and that which the rest of the fabric sets.
    pub fn least_gbits(&self, flow: &Trial) -> f64 {
        let of_peers = self.peers.get(&kind_of(self.tier, flow)).map_or(0.0, Peers::limit)
            * flow.reading.line_gbits.unwrap_or(1.0);
        flow.reading.least_gbits.unwrap_or(0.0).max(of_peers)
    }

    fn margin(&self, samples: usize) -> f64 {
        SURE * self.noise / (samples as f64).sqrt()
    }

    /// Its best flows were clean, and clearly above the limit.
    fn proves_good(&self, (node, side): Side) -> bool {
        let all = &self.flows[node][side];
        let clean = all.iter().filter(|flow| self.tier.flows[**flow].reading.symptoms.is_empty());
        let mut scores: Vec<_> = clean.filter_map(|flow| self.scores[*flow]).collect();
        scores.sort_by(|a, b| b.total_cmp(a));
        // Where the limit is near the typical figure, a typical node must still be able to prove itself.
        let margin = self.margin(2).min(0.6 * (self.typical_score - 1.0)).max(0.0);
        let needed = all.iter().filter(|flow| !self.is_void[**flow]).count() / 4;
        if needed <= 1 && scores.first().is_some_and(|best| *best >= 1.0 + SURE_OF_ONE * self.noise) {
            return true;
        }
        let best = scores.get(..needed.max(2));
        best.is_some_and(|best| best[best.len() - 1] >= 1.0 && mean(best) >= Some(1.0 + margin))
    }

    /// What was wrong with a flow. It is slow here only beyond the noise.
    pub fn codes(&self, flow: usize) -> impl Iterator<Item = FindingCode> {
        let is_slow = self.scores[flow].is_some_and(|score| is_beyond_noise(score, self.noise));
        let is_congested = self.congested.binary_search(&flow).is_ok();
        let symptoms = self.tier.flows[flow].reading.symptoms.iter().map(|symptom| symptom.finding.code);
        symptoms
            .chain(is_slow.then_some(FindingCode::Slow))
            .filter(move |code| !(is_congested && may_be_of_load(*code)))
    }

    pub fn showing(&self, flows: &[usize], code: FindingCode) -> Vec<usize> {
        flows.iter().copied().filter(|flow| self.codes(*flow).any(|own| own == code)).collect()
    }

    fn share_showing(&self, (node, side): Side, code: FindingCode) -> f64 {
        let all = &self.flows[node][side];
        self.showing(all, code).len() as f64 / all.len() as f64
    }

    fn other_end(&self, flow: usize, side: usize) -> Side {
        (self.tier.flows[flow].ends[1 - side], 1 - side)
    }

    /// Partners under one other switch count as one, since a fault of its uplinks shows with them all.
    fn witness(&self, node: usize, partner: usize) -> Result<usize, Option<usize>> {
        let [own, theirs] = [node, partner].map(|node| self.tier.nodes[node].parent);
        if own == theirs { Ok(partner) } else { Err(theirs) }
    }

    /// Whether this side has had a flow with the partner, or with one that counts as the same.
    pub fn has_met(&self, (node, side): Side, partner: usize) -> bool {
        let mut witnesses = self.flows[node][side].iter().map(|flow| self.witness(node, self.other_end(*flow, side).0));
        witnesses.any(|witness| witness == self.witness(node, partner))
    }

    pub fn partners(&self, flows: &[usize], side: usize) -> usize {
        let ends = flows.iter().map(|flow| self.tier.flows[*flow].ends);
        let mut partners: Vec<_> = ends.map(|ends| self.witness(ends[side], ends[1 - side])).collect();
        partners.sort_unstable();
        partners.dedup();
        partners.len()
    }

    /// Without flows that were far below its others, as one that met congestion.
    fn usual_scores(&self, flows: &[usize]) -> Vec<f64> {
        let mut scores: Vec<_> = flows.iter().filter_map(|flow| self.scores[*flow]).collect();
        let least = median(scores.clone()).unwrap_or(0.0) - (SURE + 1.0) * self.noise;
        scores.retain(|score| *score >= least);
        scores
    }

    /// What a flow showed under more load counts only where those under the least bear it out.
    fn borne_out(&self, mut flows: Vec<usize>) -> Vec<usize> {
        let load = |flow: usize| self.tier.flows[flow].load;
        let least_load = flows.iter().map(|flow| load(*flow).min(Load::Sparse)).max();
        let calmest: Vec<_> = flows.iter().copied().filter(|flow| Some(load(*flow)) >= least_load).collect();
        let usual = median(calmest.iter().filter_map(|flow| self.scores[*flow]).collect());
        let lowest = usual.unwrap_or(0.0) - (SURE + 1.0) * self.noise;
        let is_shown =
            |code| code == FindingCode::Slow || !may_be_of_load(code) || !self.showing(&calmest, code).is_empty();
        flows.retain(|flow| {
            calmest.contains(flow)
                || self.scores[*flow].is_none_or(|score| score >= lowest) && self.codes(*flow).all(is_shown)
        });
        flows
    }

    /// Whether these flows, which show a fault, rule out load as its cause.
    pub fn is_beyond_load(&self, code: FindingCode, flows: &[usize]) -> bool {
        let under = |load: Load| flows.iter().filter(|flow| self.tier.flows[**flow].load >= load).count();
        if may_be_of_load(code) { under(Load::Quiet) >= 2 || under(Load::Sparse) >= 3 } else { under(Load::Thin) >= 1 }
    }

    fn judge(&self, own @ (node, side): Side) -> Standing {
        let all: Vec<_> = self.flows[node][side].iter().copied().filter(|flow| !self.is_void[*flow]).collect();
        let mut flows: Vec<_> =
            all.iter().copied().filter(|flow| self.is_proven(self.other_end(*flow, side))).collect();
        let has_good_partners = !flows.is_empty();
        let is_proven = self.is_proven(own);
        if !has_good_partners && !is_proven {
            flows.clone_from(&all);
        }
        let flows = self.borne_out(flows);
        let mut codes: Vec<_> = flows.iter().flat_map(|flow| self.codes(*flow)).collect();
        codes.sort();
        codes.dedup();
        let mut faults = Vec::new();
        for code in codes {
            let mut showing = self.showing(&flows, code);
            let is_constant = !is_proven && code != FindingCode::Slow && 2 * showing.len() >= flows.len();
            if !is_constant {
                // A fault that comes and goes is that end's which shows it more often.
                let own_share = self.share_showing(own, code);
                showing.retain(|flow| own_share >= self.share_showing(self.other_end(*flow, side), code));
            }
            // Congestion slows a good port now and then.
            let is_often = showing.len() * if code == FindingCode::Slow { 2 } else { 4 } >= flows.len();
            if is_constant || has_good_partners && is_often && self.partners(&showing, side) >= 2 {
                faults.push((code, showing));
            }
        }
        let has_symptom = faults.iter().any(|(code, _)| *code != FindingCode::Slow);
        let scores = self.usual_scores(&flows);
        let score = if is_proven { None } else { mean(&scores) };
        // Where retests may run out, a port that is barely above the limit in so few flows has not passed yet.
        let least = if self.has_collisions && scores.len() < FEWEST_FLOWS { 1.0 + self.noise / 2.0 } else { 1.0 };
        if score.is_some_and(|score| score < least) {
            faults.retain(|(code, _)| *code != FindingCode::Slow);
            faults
                .push((FindingCode::Slow, flows.iter().copied().filter(|flow| self.scores[*flow].is_some()).collect()));
        }
        let is_clear = has_symptom || score.is_some_and(|score| (score - 1.0).abs() > self.margin(scores.len()));
        // One flow that was good, and far above its others, suggests that those met congestion.
        let best = all.iter().filter_map(|flow| self.scores[*flow]).fold(0.0, f64::max);
        let is_uneven = !has_symptom
            && score.is_some_and(|score| best > 1.0 - self.margin(1) && best - score > 2.0 * self.margin(1));
        let place = |(code, flows): (FindingCode, Vec<usize>)| {
            let is_doubtful = code == FindingCode::Slow && is_uneven;
            Fault { is_placed: has_good_partners && !is_doubtful && self.is_beyond_load(code, &flows), code, flows }
        };
        let faults: Vec<_> = faults.into_iter().map(place).collect();
        let is_settled = is_proven || has_good_partners && flows.len() >= FEWEST_FLOWS && is_clear && !is_uneven;
        let is_open = !is_settled || faults.iter().any(|fault| !fault.is_placed);
        Standing { faults, flows, has_good_partners, needs_retest: is_open && !self.tier.nodes[node].ports.is_empty() }
    }

    pub fn is_proven(&self, (node, side): Side) -> bool {
        self.is_proven[node][side]
    }

    pub fn joins_proven(&self, flow: usize) -> bool {
        (0..2).all(|side| self.is_proven(self.other_end(flow, side)))
    }

    pub fn is_faulty(&self, node: usize) -> bool {
        self.standings[node].iter().any(|standing| !standing.faults.is_empty())
    }

    /// Whether some flows of a side have shown that it does not have this fault, which load must then have caused.
    fn is_cleared_of(&self, side: Side, code: FindingCode) -> bool {
        let flows = self.flows_of(side).iter().copied();
        if code != FindingCode::Slow {
            return flows
                .filter(|flow| self.scores[*flow].is_some())
                .any(|flow| self.tier.flows[flow].reading.symptom(code).is_none());
        }
        let mut scores: Vec<_> = flows.filter_map(|flow| self.scores[flow]).collect();
        let best = scores.iter().copied().fold(0.0, f64::max);
        scores.retain(|score| *score > best - (SURE + 1.0) * self.noise);
        mean(&scores) >= Some(1.0 + CLEARS * self.noise / (scores.len() as f64).sqrt())
    }

    /// Where paths collide, load adds symptoms to good ports and bad ones, and the retests may run out before they tell.
    pub fn surest_faults(&self, node: usize) -> Vec<&Fault> {
        let mut faults = Vec::new();
        for (side, standing) in self.standings[node].iter().enumerate() {
            for fault in &standing.faults {
                let is_in_doubt = self.has_collisions && may_be_of_load(fault.code) && !fault.is_placed;
                if !(is_in_doubt && self.is_cleared_of((node, side), fault.code)) {
                    faults.push((fault, (fault.is_placed, fault.flows.len() >= standing.flows.len())));
                }
            }
        }
        let surest = faults.iter().map(|(_, certainty)| *certainty).max();
        faults.retain(|(fault, certainty)| {
            !self.has_collisions || !may_be_of_load(fault.code) || Some(*certainty) == surest
        });
        faults.into_iter().map(|(fault, _)| fault).collect()
    }

    pub fn has_fault(&self, node: usize, code: FindingCode) -> bool {
        self.standings[node].iter().flat_map(|standing| &standing.faults).any(|fault| fault.code == code)
    }

    pub fn needs_retest(&self, node: usize) -> bool {
        self.standings[node].iter().any(|standing| standing.needs_retest)
    }

    /// Bad flows between two nodes that are not at fault.
    pub fn unexplained(&self) -> impl Iterator<Item = usize> {
        let is_innocent = |node: &usize| !self.is_faulty(*node) && !self.tier.nodes[*node].ports.is_empty();
        (0..self.tier.flows.len()).filter(move |flow| {
            self.codes(*flow).next().is_some() && self.tier.flows[*flow].ends.iter().all(is_innocent)
        })
    }

    /// Whether the last flow between these two was bad, and it is still open whether load was the cause.
    pub fn is_path_in_doubt(&self, ends: [usize; 2]) -> bool {
        let flows: Vec<_> = self.between(ends).filter(|flow| !self.is_void[*flow]).collect();
        let is_open = |code| !self.is_beyond_load(code, &self.showing(&flows, code));
        flows.last().is_some_and(|last| self.codes(*last).any(is_open))
    }

    pub fn bad_flows_between(&self, ends: [usize; 2]) -> usize {
        self.between(ends).filter(|flow| self.codes(*flow).next().is_some()).count()
    }

    /// A flow that looked good and has run once, of a side that is in doubt.
    pub fn promising_flow(&self, (node, side): Side) -> Option<[usize; 2]> {
        let is_promising = |flow: &usize| self.is_good(*flow) && self.between(self.tier.flows[*flow].ends).count() == 1;
        if self.is_proven((node, side)) || !self.standings[node][side].needs_retest {
            return None;
        }
        self.flows[node][side].iter().copied().find(is_promising).map(|flow| self.tier.flows[flow].ends)
    }

    /// Every flow between these two, in this direction.
    pub fn between(&self, [from, to]: [usize; 2]) -> impl Iterator<Item = usize> {
        self.flows[from][0].iter().copied().filter(move |flow| self.tier.flows[*flow].ends[1] == to)
    }

    pub fn flows_of(&self, (node, side): Side) -> &[usize] {
        &self.flows[node][side]
    }

    /// How many of this side's retests were not good.
    pub fn failed_retests(&self, side: Side) -> usize {
        self.flows_of(side)
            .iter()
            .filter(|flow| self.tier.flows[**flow].load > Load::Full && !self.is_good(**flow))
            .count()
    }

    /// Of its flows without a symptom.
    pub fn best_score(&self, node: usize) -> f64 {
        let clean =
            self.flows[node].iter().flatten().filter(|flow| self.tier.flows[**flow].reading.symptoms.is_empty());
        clean.filter_map(|flow| self.scores[*flow]).fold(0.0, f64::max)
    }
}
