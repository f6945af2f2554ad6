//! Limits on a result's figures: `--expect`, a suite's `expect`, and a search's objective.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::parse_op;
use super::{Params, Scenario};
use crate::hardware::Opcode;
use crate::units::{self, Parsed, Rate, format_gbits, format_nanos, format_number, format_rate, join};

/// A figure of a result. Latencies are in nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Metric {
    GbitsPerSec,
    MessagesPerSec,
    MaxRatePerSec,
    AlgbwGbytesPerSec,
    BusbwGbytesPerSec,
    Min,
    Mean,
    P50,
    P90,
    P99,
    P999,
    P9999,
    Max,
    PacketsPerMessage,
    CompletionsPerMessage,
    Retransmits,
    LostMessages,
}

impl Metric {
    const RATES: [Self; 5] = [
        Self::GbitsPerSec,
        Self::MessagesPerSec,
        Self::MaxRatePerSec,
        Self::AlgbwGbytesPerSec,
        Self::BusbwGbytesPerSec,
    ];
    const LATENCIES: [Self; 8] =
        [Self::Min, Self::Mean, Self::P50, Self::P90, Self::P99, Self::P999, Self::P9999, Self::Max];
    /// Those that need no clock.
    pub const EXACT: [Self; 4] =
        [Self::PacketsPerMessage, Self::CompletionsPerMessage, Self::Retransmits, Self::LostMessages];

    /// The figure that stands for a case wherever one is needed, as in a comparison or against its peers.
    pub fn main(scenario: Scenario, params: &Params) -> Self {
        match scenario {
            Scenario::Lat | Scenario::Load | Scenario::Getput | Scenario::Quorum | Scenario::Failover => Self::P50,
            Scenario::Setup => Self::P50,
            Scenario::Capacity => Self::MaxRatePerSec,
            Scenario::Collective => Self::BusbwGbytesPerSec,
            _ if params.traffic.size_bytes == 0 => Self::MessagesPerSec,
            _ => Self::GbitsPerSec,
        }
    }

    /// `p99.9` and `p999_ns` are `p999`, and `busbw` is `busbw_gbytes_per_sec`.
    pub fn parse(text: &str) -> Parsed<Self> {
        let name = text.trim().to_lowercase().replace('.', "").replace('-', "_").replace("median", "p50");
        let all = || Self::RATES.into_iter().chain(Self::LATENCIES).chain(Self::EXACT);
        let is_named = |metric: &Self| {
            [name.clone(), format!("{name}_gbytes_per_sec")].contains(&metric.to_string())
                || metric.is_latency() && format!("{metric}_ns") == name
        };
        all().find(is_named).ok_or_else(|| format!("{text:?} is not a figure; choose from {}", join(all(), ", ")))
    }

    pub fn is_latency(self) -> bool {
        Self::LATENCIES.contains(&self)
    }

    pub fn more_is_better(self) -> bool {
        Self::RATES.contains(&self)
    }

    pub fn format(self, value: f64) -> String {
        match self {
            Self::GbitsPerSec => format_gbits(value),
            Self::MessagesPerSec | Self::MaxRatePerSec => format_rate(value),
            Self::AlgbwGbytesPerSec | Self::BusbwGbytesPerSec if value < 0.1 => format!("{value:.5} GB/s"),
            Self::AlgbwGbytesPerSec | Self::BusbwGbytesPerSec => format!("{} GB/s", format_number(value)),
            _ if self.is_latency() => format_nanos(value),
            _ if value.fract() == 0.0 => value.to_string(),
            _ => format_number(value),
        }
    }

    fn parse_value(self, text: &str) -> Parsed<f64> {
        match (self, text.trim().parse::<f64>().ok().filter(|value| value.is_finite() && *value >= 0.0)) {
            (_, Some(_)) if self.is_latency() => Err(format!("{self} needs a unit, as in {}us", text.trim())),
            (_, Some(value)) => Ok(value),
            _ if self.is_latency() => units::parse_duration(text).map(|time| time.as_nanos() as f64),
            _ => match (self, units::parse_rate(text)?) {
                (Self::GbitsPerSec, Rate::Bits(bits)) => Ok(bits / 1e9),
                (Self::GbitsPerSec, _) => Err("write gigabits a second as 20 or 20Gbit/s".into()),
                (Self::AlgbwGbytesPerSec | Self::BusbwGbytesPerSec, Rate::Bits(bits)) => Ok(bits / 8e9),
                (Self::AlgbwGbytesPerSec | Self::BusbwGbytesPerSec, _) => {
                    Err("write gigabytes a second as 20 or 20GB/s".into())
                }
                (_, Rate::Messages(count)) => Ok(count),
                (_, Rate::Bits(_)) => Err(format!("{self} does not count bits")),
            },
        }
    }
}

impl fmt::Display for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Relation {
    #[serde(rename = "<=")]
    AtMost,
    #[serde(rename = ">=")]
    AtLeast,
    #[serde(rename = "==")]
    Exactly,
    #[serde(rename = "<")]
    Below,
    #[serde(rename = ">")]
    Above,
}

impl fmt::Display for Relation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Limit {
    pub metric: Metric,
    pub relation: Relation,
    /// In the metric's unit.
    pub bound: f64,
    /// Given where the bound is this share of what the line allows after headers. Until that is known, it is 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line_share: Option<f64>,
    /// Given where it is on the latency of one verb of a mix.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verb: Option<Opcode>,
}

#[derive(clap::Args, Clone, Debug, Default)]
pub struct ExpectOptions {
    /// A limit, such as 'p99<=10us' or 'gbits_per_sec>=90%' of the line rate; a miss exits with 3; may be repeated
    #[arg(long, value_parser = Limit::parse_whole, value_name = "LIMIT", help_heading = "Checks")]
    pub expect: Vec<Limit>,
}

impl Limit {
    pub fn new(metric: Metric, relation: Relation, bound: f64) -> Self {
        Self { metric, relation, bound, line_share: None, verb: None }
    }

    pub fn of_line(relation: Relation, share: f64) -> Self {
        Self { line_share: Some(share), ..Self::new(Metric::GbitsPerSec, relation, 0.0) }
    }

    pub fn is_on_the_figure_of(&self, other: &Self) -> bool {
        (self.metric, self.verb) == (other.metric, other.verb)
    }

    /// With its bound on a line that allows this much. `None` for a share of a line that is not known.
    pub fn on_line(&self, line_gbits: Option<f64>) -> Option<Self> {
        self.line_share.map_or(Some(*self), |share| Some(Self { bound: share * line_gbits?, ..*self }))
    }

    fn parse_whole(text: &str) -> Parsed<Self> {
        let at = text.find(['<', '>', '=', '≤', '≥']);
        let at = at.ok_or("write a limit as 'p99<=10us', in quotes, since a shell takes < and > for its own")?;
        Self::parse(&text[..at], &text[at..])
    }

    /// `metric` is such as `p99` or `read:p99`, and `condition` such as `<= 500us`.
    pub fn parse(metric: &str, condition: &str) -> Parsed<Self> {
        if let Some((verb, figure)) = metric.rsplit_once(':') {
            let limit = Self { verb: Some(parse_op(verb)?), ..Self::parse(figure, condition)? };
            return if limit.metric.is_latency() {
                Ok(limit)
            } else {
                Err("one verb's limit is on a latency, as in read:p99".into())
            };
        }
        let metric = Metric::parse(metric)?;
        let condition = condition.trim().replace('≤', "<=").replace('≥', ">=");
        let relations = [Relation::AtMost, Relation::AtLeast, Relation::Exactly, Relation::Below, Relation::Above];
        let (relation, bound) = relations
            .into_iter()
            .find_map(|relation| Some((relation, condition.strip_prefix(&relation.to_string())?)))
            .ok_or_else(|| format!("start the limit with one of {}, as in \">= 20\"", join(relations, " ")))?;
        match (metric, bound.trim().ends_with('%')) {
            (Metric::GbitsPerSec | Metric::BusbwGbytesPerSec, true) => {
                Ok(Self::of_line(relation, units::parse_percent(bound)?))
            }
            (_, true) => {
                Err(format!("only gbits_per_sec and busbw can be a share of the line rate; give {metric} its value"))
            }
            _ => Ok(Self::new(metric, relation, metric.parse_value(bound)?)),
        }
    }

    pub fn admits(&self, value: f64) -> bool {
        match self.relation {
            Relation::AtMost => value <= self.bound,
            Relation::AtLeast => value >= self.bound,
            Relation::Exactly => value == self.bound,
            Relation::Below => value < self.bound,
            Relation::Above => value > self.bound,
        }
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let share = self.line_share.map(|share| format!("{}% of the line rate", (share * 1e8).round() / 1e6));
        self.verb.iter().try_for_each(|verb| write!(f, "{verb}:"))?;
        write!(f, "{} {} {}", self.metric, self.relation, share.unwrap_or_else(|| self.metric.format(self.bound)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bounds_are_in_the_unit_of_their_figure() {
        let bound = |metric, condition| Limit::parse(metric, condition).map(|limit| limit.bound);
        assert_eq!(bound("P99.9", "<=500 us"), Ok(500_000.0));
        assert_eq!(bound("gbits_per_sec", "> 500Mbit/s"), Ok(0.5));
        assert_eq!(bound("messages_per_sec", ">= 1.5M"), Ok(1_500_000.0));
        assert_eq!(bound("retransmits", "== 0"), Ok(0.0));
        let share = Limit::parse_whole(" gbits_per_sec ≥ 90 %").unwrap();
        assert_eq!((share.on_line(Some(50.0)).unwrap().bound, share.on_line(None)), (45.0, None));
        assert!(bound("p99", "< 5%").is_err() && Limit::parse_whole("p99").is_err());
        for (metric, unclear) in
            [("p99", "< 500"), ("gbits_per_sec", "> 20G"), ("gbits_per_sec", "20"), ("max", "< nan")]
        {
            assert!(bound(metric, unclear).is_err(), "{metric} {unclear}");
        }
    }
}
