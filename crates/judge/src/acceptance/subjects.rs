//! What the rules of `accept` and `mesh accept` are given.

use model::hardware::{Counters, sum_of};
use model::plan::Role;
use model::plan::acceptance::{Acceptance, Check, Purpose};
use model::report::{DeviceFacts, Outcome, Place};

/// The runs of one direction of one pair of ports.
pub struct OneWay<'a> {
    pub acceptance: &'a Acceptance,
    pub runs: &'a [(Purpose, Outcome)],
}

impl OneWay<'_> {
    /// The last run for this purpose that ended well.
    pub fn finished(&self, purpose: Purpose) -> Option<&Outcome> {
        self.runs.iter().rfind(|(own, run)| *own == purpose && run.is_ok()).map(|(_, run)| run)
    }

    /// Without the checks of the data, in which a send that waits for a receive is sent again with nothing lost.
    pub fn timed(&self) -> impl Iterator<Item = &Outcome> {
        self.runs.iter().filter(|(purpose, run)| *purpose != Purpose::Data && run.is_ok()).map(|(_, run)| run)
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
        let line_gbits = self.finished(Purpose::Bandwidth)?.details.line_gbits_per_sec;
        let mut least = 0.0_f64;
        for limit in self.acceptance.bandwidth_limits() {
            least = least.max(limit.on_line(line_gbits)?.bound);
        }
        Some(least)
    }
}

/// Every active port that takes part.
pub struct Ports<'a> {
    pub acceptance: &'a Acceptance,
    pub all: Vec<RailPort<'a>>,
}

pub struct RailPort<'a> {
    /// A rule gives its finding this place.
    pub place: Place,
    pub rail: usize,
    pub facts: &'a DeviceFacts,
}

impl Ports<'_> {
    /// Software has no cable or slot.
    pub fn cards(&self) -> impl Iterator<Item = &RailPort<'_>> {
        self.all.iter().filter(|port| !port.facts.software && !port.facts.simulated)
    }
}
