//! A result's figures by name, and whether they keep to their limits.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Outcome, Throughput, WarningCode};
use crate::hardware::{CounterKind, Opcode};
use crate::plan::{Case, Limit, Metric};
use crate::stats::Latency;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Expectation {
    #[serde(flatten)]
    pub limit: Limit,
    pub measured: Option<f64>,
    /// Null when the case did not run. A figure that it did not measure misses its limit.
    pub met: Option<bool>,
}

impl Expectation {
    pub fn measured_in_words(&self) -> String {
        self.measured.map_or("not measured".into(), |value| self.limit.metric.format(value))
    }

    pub fn miss(&self) -> Option<String> {
        if self.met != Some(false) {
            return None;
        }
        let mut limit = self.limit.to_string();
        if self.limit.line_share.is_some() && self.limit.bound > 0.0 {
            limit += &format!(" ({})", self.limit.metric.format(self.limit.bound));
        }
        Some(format!("expected {limit}, but it was {}", self.measured_in_words()))
    }
}

impl Outcome {
    pub fn main_metric(&self) -> Metric {
        Metric::main(self.scenario, &self.params)
    }

    /// A bandwidth of this case, as a share of what the lines allow after headers. A limit such as `>= 90%` is on this.
    pub fn share_of_line(&self, gbits: f64) -> Option<f64> {
        Some(gbits / self.details.line_gbits_per_sec.filter(|line| *line > 0.0)?)
    }

    /// The same case, with the figures of one of its shares and none of the whole's.
    pub fn part(&self, flow: Throughput, latency: Option<Latency>) -> Self {
        let blank = Self::new(&Case::new(self.scenario, self.params.clone()));
        let (name, error, ends) = (self.name.clone(), self.error.clone(), self.ends.clone());
        Self { name, error, ends, case: self.case, repeat: self.repeat, status: self.status, flow, latency, ..blank }
    }

    /// `None` for a run that did not end well, whatever it had measured by then.
    pub fn figure(&self, metric: Metric) -> Option<f64> {
        self.figure_with(metric, self.latency.as_ref())
    }

    fn latency_of(&self, verb: Option<Opcode>) -> Option<&Latency> {
        match verb {
            Some(verb) if self.params.any_op(|op| op != verb) => {
                self.details.verbs.iter().find(|figures| figures.op == verb)?.latency.as_ref()
            }
            _ => self.latency.as_ref(),
        }
    }

    fn figure_with(&self, metric: Metric, latency: Option<&Latency>) -> Option<f64> {
        if !self.is_ok() {
            return None;
        }
        let details = &self.details;
        let whole = match metric {
            Metric::GbitsPerSec => return self.flow.gbits_per_sec,
            Metric::MessagesPerSec => return self.flow.messages_per_sec,
            Metric::MaxRatePerSec => return self.capacity.as_ref()?.max_rate_per_sec.or(Some(0.0)),
            Metric::AlgbwGbytesPerSec => return self.collective.as_ref()?.algbw_gbytes_per_sec,
            Metric::BusbwGbytesPerSec => return self.collective.as_ref()?.busbw_gbytes_per_sec,
            Metric::Mean => return latency?.mean_ns,
            Metric::PacketsPerMessage => return details.packets_per_message,
            Metric::CompletionsPerMessage => return Some(details.completions? as f64 / details.posted?.max(1) as f64),
            Metric::Min => latency?.min_ns,
            Metric::P50 => latency?.p50_ns,
            Metric::P90 => latency?.p90_ns,
            Metric::P99 => latency?.p99_ns,
            Metric::P999 => latency?.p999_ns,
            Metric::P9999 => latency?.p9999_ns,
            Metric::Max => latency?.max_ns,
            Metric::Retransmits => details.retransmits.or_else(|| {
                self.counters.values().filter_map(|counters| CounterKind::Retransmits.total(counters)).max()
            }),
            // A reliable transport that finished has lost nothing.
            Metric::LostMessages => self.lost_messages.or(self.params.traffic.transport.is_reliable().then_some(0)),
        };
        whole.map(|value| value as f64)
    }

    /// Nothing tells whether its messages arrived, so its rates and latencies meet no limit.
    pub fn counts_only_what_was_sent(&self) -> bool {
        self.warnings.iter().any(|warning| warning.code == WarningCode::LossUnknown)
    }

    /// A lost message takes for ever, so a latency is not known where more were lost than lie beyond it.
    pub fn has_lost_too_many_for(&self, metric: Metric) -> bool {
        let beyond = match metric {
            Metric::P50 => 0.5,
            Metric::P90 => 0.1,
            Metric::P99 => 1e-2,
            Metric::P999 => 1e-3,
            Metric::P9999 => 1e-4,
            Metric::Mean | Metric::Max => 0.0,
            _ => return false,
        };
        let [lost, arrived] = [self.lost_messages, self.flow.messages].map(|count| count.unwrap_or(0) as f64);
        lost > beyond * (lost + arrived)
    }

    pub fn judge(&self, limits: &[Limit]) -> Vec<Expectation> {
        let judge = |limit: &Limit| {
            let on_line = limit.on_line(self.details.line_gbits_per_sec);
            let is_unknown = self.counts_only_what_was_sent() && !Metric::EXACT.contains(&limit.metric)
                || self.has_lost_too_many_for(limit.metric);
            let figure = if is_unknown { None } else { self.figure_with(limit.metric, self.latency_of(limit.verb)) };
            let measured = on_line.and(figure);
            let limit = on_line.unwrap_or(*limit);
            let met = self.is_ok().then(|| measured.is_some_and(|value| limit.admits(value)));
            Expectation { limit, measured, met }
        };
        limits.iter().map(judge).collect()
    }
}
