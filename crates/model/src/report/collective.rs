//! A collective's figures by nccl-tests' definitions, and what each of its hops waited for.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mesh::Member;
use crate::plan::collective::CollectiveOp;
use crate::stats::Waits;
use crate::units::printable;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Collective {
    pub op: CollectiveOp,
    pub ranks: u32,
    /// That they stand for. This is nccl-tests' number of ranks.
    pub gpus: u64,
    /// The mean of a round, at the rank that took longest. These three are null if no round ended.
    pub time_ns: Option<f64>,
    pub algbw_gbytes_per_sec: Option<f64>,
    pub busbw_gbytes_per_sec: Option<f64>,
    /// What a host sent, as a share of what its rails allow after headers. Software has none.
    pub share_of_rails: Option<f64>,
    /// Null if no hop stands out.
    pub slowest: Option<SlowHop>,
    /// Further ports, hops or rails that stand out. Of more than 63, the slowest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also_slow: Vec<SlowHop>,
    /// NCCL's, that settings were taken from at rank 0.
    #[serde(default)]
    pub variables: Vec<String>,
    /// One for each rail of each hop. Of more than 256, those that were slowest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hops: Vec<HopFigures>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct HopFigures {
    pub from: Member,
    pub to: Member,
    /// In an all-to-all, a host starts the hops of a batch once those of the one before have ended.
    pub batch: u32,
    pub bytes: u64,
    /// While it had slices in flight.
    pub gbits_per_sec: Option<f64>,
    /// Of the sender.
    #[serde(flatten)]
    pub waits: Waits,
    pub receiver_off_core_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SlowHop {
    pub from: Member,
    pub to: Member,
    /// Its rate as a share of the typical hop's. For a rank that was off its core, the share of the time that it was on.
    pub ratio: f64,
    pub cause: SlowCause,
    /// All the hops that are slow, for whatever cause.
    pub count: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SlowCause {
    /// The port of `from` is slow in both directions.
    Port,
    /// It is slow to send, whoever receives.
    Sending,
    /// The port of `to` is slow to receive, whoever sends.
    Receiving,
    /// It may be either port, or the path between them.
    Link,
    /// So is every other hop of its rail.
    Rail,
    SenderOffCore,
    ReceiverOffCore,
}

impl SlowHop {
    /// The end that is at fault, or else the sender.
    pub fn suspect(&self) -> &Member {
        if matches!(self.cause, SlowCause::Receiving | SlowCause::ReceiverOffCore) { &self.to } else { &self.from }
    }

    pub fn is_off_core(&self) -> bool {
        matches!(self.cause, SlowCause::SenderOffCore | SlowCause::ReceiverOffCore)
    }
}

impl fmt::Display for SlowHop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self { from, to, .. }, suspect, percent) = (self, self.suspect(), self.ratio * 100.0);
        match self.cause {
            SlowCause::Port => write!(f, "slow port: {from}, both ways"),
            SlowCause::Sending => write!(f, "slow port: {from}, as it sends"),
            SlowCause::Receiving => write!(f, "slow port: {to}, as it receives"),
            SlowCause::Link => write!(f, "slow hop: {from} to {to}"),
            SlowCause::Rail => write!(
                f,
                "slow rail: every hop between the ports {}",
                printable(from.device.as_deref().unwrap_or_default())
            ),
            _ => return write!(f, "slow rank: {suspect} was off its core for {:.0}% of the time", 100.0 - percent),
        }?;
        write!(f, ", at {percent:.0}% of the typical hop's rate")
    }
}

impl Collective {
    /// The worst first.
    pub fn slow_hops(&self) -> impl Iterator<Item = &SlowHop> {
        self.slowest.iter().chain(&self.also_slow)
    }

    pub fn members(&mut self) -> impl Iterator<Item = &mut Member> {
        let of_hops = self.hops.iter_mut().flat_map(|hop| [&mut hop.from, &mut hop.to]);
        of_hops.chain(self.slowest.iter_mut().chain(&mut self.also_slow).flat_map(|hop| [&mut hop.from, &mut hop.to]))
    }
}
