//! What the rules of `accept` and `mesh accept` are given.

use std::collections::{HashMap, HashSet};

use model::hardware::{Counters, Health, LinkLayer, sum_of};
use model::plan::Role;
use model::plan::acceptance::{Acceptance, Check, Purpose};
use model::report::{DeviceFacts, Host, Outcome, Place};

/// The runs of one direction of one pair of ports.
pub struct OneWay<'a> {
    pub acceptance: &'a Acceptance,
    pub runs: &'a [(Purpose, Outcome)],
    /// The ports should carry so many times what one queue pair's line allows: more on a bond, and less on a part of a port.
    pub lines: f64,
}

impl OneWay<'_> {
    /// The last run for this purpose that ended well.
    pub fn finished(&self, purpose: Purpose) -> Option<&Outcome> {
        self.runs.iter().rfind(|(own, run)| *own == purpose && run.is_ok()).map(|(_, run)| run)
    }

    /// Without the checks of the data, in which a send that waits for a receive is sent again with nothing lost; the
    /// reads, which time out if they crawl; and the pilots, which run beside all others whatever the ports share.
    pub fn timed(&self) -> impl Iterator<Item = &Outcome> {
        self.of_purposes(&[Purpose::Latency, Purpose::Bandwidth])
    }

    fn of_purposes(&self, purposes: &'static [Purpose]) -> impl Iterator<Item = &Outcome> {
        self.runs.iter().filter(|(purpose, run)| purposes.contains(purpose) && run.is_ok()).map(|(_, run)| run)
    }

    /// As [`Self::counters`], with the runs that count only for what load cannot cause.
    pub fn all_counters(&self) -> Vec<(Role, Counters)> {
        let mut all = self.counters();
        for (role, counters) in &mut all {
            let others = self.of_purposes(&[Purpose::Pilot, Purpose::Reads, Purpose::Superseded]);
            *counters = sum_of(others.filter_map(|run| run.counters.get(role)).chain([&*counters]));
        }
        all
    }

    /// About how many the timed runs sent, since not every driver counts them.
    pub fn packets(&self) -> u64 {
        let each =
            |run: &Outcome| run.params.traffic.size_bytes.div_ceil(run.params.traffic.mtu_bytes.unwrap_or(4096).into());
        self.timed().map(|run| run.flow.messages.unwrap_or(0).saturating_mul(each(run).max(1))).sum()
    }

    pub fn line_gbits(&self) -> Option<f64> {
        Some(self.finished(Purpose::Bandwidth)?.details.line_gbits_per_sec? * self.lines)
    }

    /// How each end's rose in the timed runs. There are none if they were waived, or if nothing was timed.
    pub fn counters(&self) -> Vec<(Role, Counters)> {
        if !self.acceptance.has(Check::Counters) || self.timed().next().is_none() {
            return Vec::new();
        }
        Role::BOTH.map(|role| (role, sum_of(self.timed().filter_map(|run| run.counters.get(&role))))).into()
    }

    /// The limit on the bandwidth. `None` if it is a share of a line that is not known.
    pub fn least_gbits(&self) -> Option<f64> {
        self.finished(Purpose::Bandwidth)?;
        let line_gbits = self.line_gbits();
        let mut least = 0.0_f64;
        for limit in self.acceptance.bandwidth_limits() {
            least = least.max(limit.on_line(line_gbits)?.bound);
        }
        Some(least)
    }
}

/// Every active port that takes part, and their hosts.
pub struct Ports<'a> {
    pub acceptance: &'a Acceptance,
    pub all: Vec<RailPort<'a>>,
    pub hosts: Vec<(Place, &'a Host)>,
    /// Those that were taken for rails and cannot run, or have no partner. They have their findings already.
    pub absent: Vec<Place>,
}

pub struct RailPort<'a> {
    /// A rule gives its finding this place.
    pub place: Place,
    pub rail: usize,
    pub facts: &'a DeviceFacts,
}

/// Only cards of one model, on one kind of network, are each other's peers.
pub type Model<'a> = (Option<&'a str>, Option<LinkLayer>);

pub fn model_of(facts: &DeviceFacts) -> Model<'_> {
    (facts.card.part.as_deref(), facts.link_layer)
}

impl RailPort<'_> {
    pub fn model(&self) -> Model<'_> {
        model_of(self.facts)
    }
}

impl Ports<'_> {
    /// Software has no cable or slot.
    pub fn cards(&self) -> impl Iterator<Item = &RailPort<'_>> {
        self.all.iter().filter(|port| !port.facts.is_software())
    }

    /// There are none if the audit was waived.
    pub fn audited(&self) -> impl Iterator<Item = (&RailPort<'_>, &Health)> {
        let ports = self.all.iter().filter(|_| self.acceptance.has(Check::Audit));
        ports.filter_map(|port| Some((port, port.facts.health.as_ref()?)))
    }

    /// The rails of the model that could carry most, which `--require` is about. Others may be for storage.
    pub fn main_rails(&self) -> HashSet<usize> {
        let mut gbits = HashMap::<Model, f64>::new();
        for port in &self.all {
            *gbits.entry(port.model()).or_default() += port.facts.link_gbits.unwrap_or(1.0);
        }
        let main = self.all.iter().map(RailPort::model).max_by(|a, b| gbits[a].total_cmp(&gbits[b]));
        self.all.iter().filter(|port| Some(port.model()) == main).map(|port| port.rail).collect()
    }
}
