//! Flows that were slow under load, between ports that are good without it.

use std::collections::{BTreeMap, BTreeSet};

use model::report::{Finding, FindingCode, Severity};
use model::stats::median;
use model::units::{counted, format_gbits};

use super::Survey;
use super::evidence::Evidence;
use super::tier::Load;
use crate::acceptance::Blame;

/// Collisions on a fabric that is not oversubscribed slow up to two fifths of the flows between partners drawn at random.
const MOST_COLLIDING: f64 = 0.6;
/// With no more of the other flows slow, the fabric is not what slows a host.
const MOST_OF_A_CLEAR_FABRIC: f64 = 0.02;

/// A host with several ports that were slow in every round, and are good alone.
#[derive(Default)]
struct Crowded {
    ports: Vec<usize>,
    /// What they carried together, and what they should have.
    gbits: f64,
    least_gbits: f64,
    has_several_partners: bool,
}

/// Those of the rounds, between ports that are good alone.
fn in_rounds<'a>(evidence: &Evidence, flows: impl IntoIterator<Item = &'a usize>) -> Vec<usize> {
    let is_of_round = |flow: &usize| {
        evidence.tier.flows[*flow].load == Load::Full && evidence.score(*flow).is_some() && evidence.joins_proven(*flow)
    };
    flows.into_iter().copied().filter(is_of_round).collect()
}

impl Survey<'_> {
    fn crowded_hosts(&self, evidence: &Evidence) -> BTreeMap<u32, Crowded> {
        let mut hosts = BTreeMap::<u32, Crowded>::new();
        for port in (0..self.ports.len()).filter(|port| !evidence.is_faulty(*port)) {
            for side in 0..2 {
                let flows = in_rounds(evidence, evidence.flows_of((port, side)));
                let is_always_slow = flows.len() >= 2 && flows.iter().all(|flow| evidence.score(*flow) < Some(1.0));
                if is_always_slow {
                    let trials = || flows.iter().map(|flow| &evidence.tier.flows[*flow]);
                    let host = hosts.entry(self.ports[port].rank).or_default();
                    host.ports.push(port);
                    host.gbits += trials().filter_map(|flow| flow.reading.gbits).fold(0.0, f64::max);
                    host.least_gbits += trials().map(|flow| evidence.least_gbits(flow)).fold(0.0, f64::max);
                    host.has_several_partners |= evidence.partners(&flows, side) >= 2;
                    break;
                }
            }
        }
        // A link that they share would carry at least what one of them does alone.
        hosts.retain(|_, host| host.ports.len() >= 2 && host.gbits >= host.least_gbits / host.ports.len() as f64);
        hosts
    }

    /// Of the ports' own tier.
    pub(super) fn load_findings(&self, evidence: &Evidence) -> Vec<Blame> {
        let crowded = self.crowded_hosts(evidence);
        let is_crowded = |port: &usize| crowded.contains_key(&self.ports[*port].rank);
        let mut others = in_rounds(evidence, &Vec::from_iter(0..evidence.tier.flows.len()));
        others.retain(|flow| !evidence.tier.flows[*flow].ends.iter().any(is_crowded));
        let slow = others.iter().filter(|flow| evidence.score(**flow) < Some(1.0)).count();
        let hosts = BTreeSet::from_iter(self.ports.iter().map(|port| port.rank)).len();
        let is_rare =
            crowded.len() <= (hosts / 10).max(1) && slow as f64 <= MOST_OF_A_CLEAR_FABRIC * others.len() as f64;

        let mut blames = Vec::new();
        for host in crowded.values() {
            let place = self.ports[host.ports[0]].host.clone();
            blames.push(match is_rare && host.has_several_partners && !others.is_empty() {
                true => Blame::on_no_host(alone_of_its_kind(host).at(place), host.ports.clone()),
                false => Blame::on_no_host(like_its_peers().at(place), Vec::new()),
            });
        }
        // The first round is between neighbours.
        let drawn =
            others.iter().copied().filter(|flow| *flow >= self.flows_of_first_round || self.strategy.is_thorough);
        blames
            .extend(congestion(evidence, &Vec::from_iter(drawn)).map(|finding| Blame::on_no_host(finding, Vec::new())));
        blames
    }
}

fn alone_of_its_kind(host: &Crowded) -> Finding {
    let [gbits, least] = [host.gbits, host.least_gbits].map(format_gbits);
    let seen = format!(
        "{} of its ports are good alone, and together carry {gbits} where the other hosts' carry over {least}",
        host.ports.len()
    );
    Finding::fail(FindingCode::Slow, seen)
        .with_figures(gbits, least)
        .with_remedy("suspect a PCIe link or a port that they share, or its memory")
        .followed_by("Only load shows it, so the host is not listed to be drained")
}

fn like_its_peers() -> Finding {
    let seen = "ports that are good alone were slow in every round, as behind a PCIe switch that a virtual machine hides, \
                or on an oversubscribed fabric";
    Finding::new(Severity::Warn, FindingCode::Congestion, seen)
        .with_remedy("--gpu avoids such a switch's uplink, and --topology tests the fabric's")
}

/// `flows` are those that could have met congestion. Collisions, which move with the pairing, fail nothing.
pub(super) fn congestion(evidence: &Evidence, flows: &[usize]) -> Option<Finding> {
    let congested = flows.iter().filter(|flow| evidence.congested.binary_search(flow).is_ok());
    let readings: Vec<_> = congested.map(|flow| &evidence.tier.flows[*flow].reading).collect();
    let gbits = format_gbits(median(readings.iter().filter_map(|reading| reading.gbits).collect())?);
    let seen = format!(
        "{} of {} between ports that are good with others met congestion, and carried about {gbits}",
        readings.len(),
        counted(flows.len() as u64, "flow")
    );
    let missed: Vec<_> = readings.iter().filter(|reading| reading.misses_its_limit()).collect();
    if missed.len() as f64 <= MOST_COLLIDING * flows.len() as f64 {
        let remedy = "paths collide so on a fabric with static routes or ECMP; --topology tests the uplinks";
        return Some(Finding::new(Severity::Note, FindingCode::Congestion, seen).with_remedy(remedy));
    }
    let remedy = "suspect the uplinks, which --topology tests, or the routing. A fabric that is oversubscribed by \
                  design needs a lower --expect";
    let finding =
        Finding::fail(FindingCode::Congestion, format!("{seen}, where the limit is {}", missed[0].limit_in_words()));
    Some(finding.with_figures(gbits, format_gbits(missed[0].least_gbits?)).with_remedy(remedy))
}
