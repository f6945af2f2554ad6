//! What a tier's flows say of each node.
//!
//! A flow is as bad as the worse of its ends. So a good flow vouches for both, and a bad one counts against an
//! end only when the other is known to be good. Sending and receiving are judged apart.

use model::report::FindingCode;
use model::stats::median;

use super::tier::{Tier, Trial};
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
const HIGHEST_SCORE: f64 = 1e3;

/// A node as the sender, which is 0, or as the receiver.
pub type Side = (usize, usize);

#[derive(Default)]
pub struct Standing {
    /// Each with the flows that show it.
    pub faults: Vec<(FindingCode, Vec<usize>)>,
    /// The flows that it was judged on.
    pub flows: Vec<usize>,
    /// Their other ends are known to be good.
    pub has_good_partners: bool,
    pub needs_retest: bool,
}

pub struct Evidence<'a> {
    pub tier: &'a Tier,
    /// The bandwidths, as shares of the line where that is known.
    peers: Option<Peers>,
    /// For each flow, its bandwidth over its limit.
    scores: Vec<Option<f64>>,
    /// The usual score, and its standard deviation.
    typical_score: f64,
    noise: f64,
    /// For each node and side.
    flows: Vec<[Vec<usize>; 2]>,
    is_proven: Vec<[bool; 2]>,
    /// Slow flows that are held against no node, in order.
    pub congested: Vec<usize>,
    pub standings: Vec<[Standing; 2]>,
}

fn mean(values: &[f64]) -> Option<f64> {
    (!values.is_empty()).then(|| values.iter().sum::<f64>() / values.len() as f64)
}

fn share(flow: &Trial) -> Option<f64> {
    Some(flow.reading.gbits? / flow.reading.line_gbits.unwrap_or(1.0))
}

impl<'a> Evidence<'a> {
    pub fn of(tier: &'a Tier) -> Self {
        let shares = tier.flows.iter().filter_map(share).collect();
        let peers = Peers::of(Metric::GbitsPerSec, shares, tier.tolerance);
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
            noise: peers.map_or(LEAST_NOISE, |peers| peers.noise),
            flows,
            is_proven: Vec::new(),
            congested: Vec::new(),
            standings: Vec::new(),
        };
        let score = |flow: &Trial, gbits: f64| (gbits / evidence.least_gbits(flow)).min(HIGHEST_SCORE);
        let typical_scores = tier.flows.iter().filter(|flow| flow.reading.gbits.is_some());
        let typical_score = median(typical_scores.map(|flow| score(flow, evidence.typical_gbits(flow))).collect());
        evidence.scores = tier.flows.iter().map(|flow| Some(score(flow, flow.reading.gbits?))).collect();
        evidence.typical_score = typical_score.unwrap_or(1.0);
        // A limit far below the typical figure is not made less certain by that.
        evidence.noise *= evidence.typical_score.min(1.0 / (1.0 - Tolerance::ON_A_LINE));
        let nodes = || 0..tier.nodes.len();
        evidence.is_proven = nodes().map(|node| [0, 1].map(|side| evidence.proves_good((node, side)))).collect();
        let joined: Vec<_> = (0..tier.flows.len()).filter(|flow| evidence.joins_proven(*flow)).collect();
        let slow = evidence.showing(&joined, FindingCode::Slow);
        if slow.len() >= FEWEST_CONGESTED && slow.len() as f64 > CONGESTED_SHARE * joined.len() as f64 {
            evidence.congested = slow;
        }
        evidence.standings = nodes().map(|node| [0, 1].map(|side| evidence.judge((node, side)))).collect();
        for flow in Vec::from_iter(evidence.unexplained().filter(|flow| evidence.joins_proven(*flow))) {
            for (side, node) in tier.flows[flow].ends.into_iter().enumerate() {
                let later = evidence.flows[node][side].iter().filter(|other| **other > flow).count();
                evidence.standings[node][side].needs_retest |= later < EXTRA_FLOWS;
            }
        }
        evidence
    }

    pub fn typical_gbits(&self, flow: &Trial) -> f64 {
        self.peers.map_or(0.0, |peers| peers.typical) * flow.reading.line_gbits.unwrap_or(1.0)
    }

    /// The higher of its own limit and that which the rest of the fabric sets.
    pub fn least_gbits(&self, flow: &Trial) -> f64 {
        let of_peers = self.peers.map_or(0.0, |peers| peers.limit()) * flow.reading.line_gbits.unwrap_or(1.0);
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
        let best = scores.get(..(all.len() / 4).max(2));
        best.is_some_and(|best| best[best.len() - 1] >= 1.0 && mean(best) >= Some(1.0 + margin))
    }

    /// What was wrong with a flow. It is slow here only beyond the noise.
    pub fn codes(&self, flow: usize) -> impl Iterator<Item = FindingCode> {
        let is_slow = self.scores[flow].is_some_and(|score| is_beyond_noise(score, self.noise));
        let is_slow = is_slow && self.congested.binary_search(&flow).is_err();
        let symptoms = self.tier.flows[flow].reading.symptoms.iter().map(|symptom| symptom.finding.code);
        symptoms.chain(is_slow.then_some(FindingCode::Slow))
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

    fn judge(&self, own @ (node, side): Side) -> Standing {
        let all = &self.flows[node][side];
        let mut flows: Vec<_> =
            all.iter().copied().filter(|flow| self.is_proven(self.other_end(*flow, side))).collect();
        let has_good_partners = !flows.is_empty();
        let is_proven = self.is_proven(own);
        if !has_good_partners && !is_proven {
            flows.clone_from(all);
        }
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
        if score.is_some_and(|score| score < 1.0) {
            faults.retain(|(code, _)| *code != FindingCode::Slow);
            faults
                .push((FindingCode::Slow, flows.iter().copied().filter(|flow| self.scores[*flow].is_some()).collect()));
        }
        let is_clear = has_symptom || score.is_some_and(|score| (score - 1.0).abs() > self.margin(scores.len()));
        // One flow that was good, and far above its others, suggests that those met congestion.
        let best = all.iter().filter_map(|flow| self.scores[*flow]).fold(0.0, f64::max);
        let is_uneven = !has_symptom
            && score.is_some_and(|score| best > 1.0 - self.margin(1) && best - score > 2.0 * self.margin(1));
        let is_settled = has_good_partners && flows.len() >= FEWEST_FLOWS && is_clear && !is_uneven;
        let needs_retest = !is_proven && !is_settled && !self.tier.nodes[node].ports.is_empty();
        Standing { faults, flows, has_good_partners, needs_retest }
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

    pub fn has_fault(&self, node: usize, code: FindingCode) -> bool {
        self.standings[node].iter().flat_map(|standing| &standing.faults).any(|(own, _)| *own == code)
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

    /// Whether later flows have shown this one's fault to have passed: those of the same pair, or else of each end.
    pub fn has_passed(&self, flow: usize) -> bool {
        let ends = self.tier.flows[flow].ends;
        let is_later_and_clean = |other: usize| other > flow && self.codes(other).next().is_none();
        let of_end = |side: usize| self.flows[ends[side]][side].iter().copied().any(is_later_and_clean);
        self.between(ends).any(is_later_and_clean) || (0..2).all(of_end)
    }

    pub fn bad_flows_between(&self, ends: [usize; 2]) -> usize {
        self.between(ends).filter(|flow| self.codes(*flow).next().is_some()).count()
    }

    /// A flow that looked good and has run once, of a side that is in doubt.
    pub fn promising_flow(&self, (node, side): Side) -> Option<[usize; 2]> {
        let is_promising = |flow: &usize| {
            let Trial { ends, reading } = &self.tier.flows[*flow];
            let is_good = reading.symptoms.is_empty() && self.scores[*flow] >= Some(1.0);
            is_good && self.between(*ends).count() == 1
        };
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

    /// Of its flows without a symptom.
    pub fn best_score(&self, node: usize) -> f64 {
        let clean =
            self.flows[node].iter().flatten().filter(|flow| self.tier.flows[**flow].reading.symptoms.is_empty());
        clean.filter_map(|flow| self.scores[*flow]).fold(0.0, f64::max)
    }
}
