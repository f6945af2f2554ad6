//! Reasons to doubt a result, each with its remedy.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Outcome;
use crate::hardware::{CounterKind, Counters, PcieDistance, PcieSlot};
use crate::plan::{Metric, Role, Scenario};
use crate::stats::TimestampAccuracy;
use crate::units::{format_nanos, format_rate, join};
use crate::words::{Term, Words};
use crate::{advice, words};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Warning {
    /// Stable, for programs.
    #[schemars(with = "String")]
    pub code: WarningCode,
    pub message: Words,
}

impl Warning {
    fn new(code: WarningCode, message: impl Into<Words>) -> Self {
        Self { code, message: message.into() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningCode {
    FewSamples,
    SharedCore,
    FarCore,
    Preempted,
    Retransmits,
    ReceiverNotReady,
    LinkErrors,
    Congestion,
    CountersStuck,
    OtherTraffic,
    Pcie,
    PortsUnreachable,
    Stalls,
    FarGpu,
    Acs,
    Iommu,
    RailLags,
    RailsApart,
    PortsLeftOut,
    Fallback,
    BackgroundShort,
    WriteOrder,
    Loss,
    LossUnknown,
    RateNotReached,
    Negotiated,
    NotConverged,
    ReplicasLost,
    CpuBound,
    DepthBound,
    TimestampsUncertain,
    Imported,
    VerifyInTiming,
    IdleOption,
    /// In a report of another release.
    #[serde(untagged)]
    Other(String),
}

impl std::fmt::Display for WarningCode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug)]
pub enum WarningKind {
    FewSamples {
        count: u64,
        percentile: &'static str,
    },
    SharedCore(usize),
    /// The same in a collective, which cannot sleep.
    RailsShareCore(usize),
    FarCore {
        role: Role,
        core: usize,
    },
    Preempted {
        role: Role,
        share: f64,
        times: u64,
    },
    /// Each holds the counters that rose.
    Retransmits(String),
    ReceiverNotReady(String),
    LinkErrors(String),
    Congestion(String),
    CountersStuck(String),
    /// The ports sent this many times the most that the run can account for.
    OtherTraffic(f64),
    NarrowSlot {
        role: Role,
        slot: PcieSlot,
        line_gbits: f64,
    },
    /// The pairs of ports that were ranked higher and did not connect.
    PortsUnreachable(String),
    /// Likewise, pairs of addresses of the ports that were then used.
    DeadAddresses(String),
    /// What a default was changed to, and why.
    Fallback(String),
    WriteOrder,
    BackgroundShort {
        offered: f64,
        achieved: f64,
    },
    FarGpu {
        card: String,
        gpu: String,
        distance: PcieDistance,
        nearer: Option<String>,
    },
    Acs {
        card: String,
        bridges: String,
    },
    Iommu {
        card: String,
    },
    RailLags {
        rails: String,
        typical: String,
    },
    /// From first start to last end, the rails carried this share of the sum of their rates.
    RailsApart(f64),
    /// Ports that `--rails all` could not use, each with its state.
    PortsLeftOut(String),
    Stalls {
        count: u64,
        longest_ns: u64,
    },
    Loss {
        lost: u64,
        sent: u64,
    },
    LossUnknown,
    /// The peer is perftest.
    LossUntold,
    RateNotReached {
        offered: f64,
        achieved: f64,
        unsent: u64,
    },
    Negotiated {
        setting: &'static str,
        asked: u32,
        agreed: u32,
    },
    NotConverged {
        downtime_ns: u64,
    },
    ReplicasLost(String),
    CpuBound {
        has_no_cheaper_api: bool,
    },
    DepthBound {
        depth: u32,
        ample: u32,
    },
    TimestampsUncertain(TimestampAccuracy),
    Imported,
    VerifyInTiming,
    IdleOption(Term),
}

fn how_often(times: u64) -> String {
    if times == 1 { "once".into() } else { format!("{times} times") }
}

impl WarningKind {
    /// A percentile needs ten samples beyond it to be more than a few outliers. `bw` is about none, and a search about
    /// those of its objective.
    pub fn about_samples(outcome: &Outcome) -> Option<Self> {
        let count = outcome
            .latency
            .as_ref()
            .filter(|_| {
                !matches!(outcome.scenario, Scenario::Bw | Scenario::Kv | Scenario::Setup | Scenario::Collective)
            })?
            .count;
        let slo = &outcome.params.load.slo;
        let matters = |metric: Metric| match slo.is_empty() {
            true => [Metric::P50, Metric::P99, Metric::P999].contains(&metric),
            false => slo.iter().any(|limit| limit.metric == metric),
        };
        let needs = [
            (Metric::P50, "p50", 20),
            (Metric::P90, "p90", 100),
            (Metric::P99, "p99", 1_000),
            (Metric::P999, "p99.9", 10_000),
            (Metric::P9999, "p99.99", 100_000),
        ];
        let (_, percentile, _) = needs.into_iter().find(|(metric, _, least)| matters(*metric) && count < *least)?;
        Some(Self::FewSamples { count, percentile })
    }

    /// Two ends on one port have read the same counters.
    pub fn about_counters(counters: &BTreeMap<Role, Counters>, shares_port: bool) -> Vec<Self> {
        let raised = |kind: CounterKind| {
            let ends = counters.iter().take(if shares_port { 1 } else { 2 });
            let label = move |role: Role, rise: String| if shares_port { rise } else { format!("{role} {rise}") };
            let rises = ends.flat_map(|(role, counters)| kind.raised(counters).map(move |rise| label(*role, rise)));
            Some(join(rises, ", ")).filter(|rises| !rises.is_empty())
        };
        let not_ready = raised(CounterKind::ReceiverNotReady).map(Self::ReceiverNotReady);
        // Waiting for a receive makes the sender repeat itself too, with no packet lost.
        let repeats = not_ready.or_else(|| raised(CounterKind::Retransmits).map(Self::Retransmits));
        let stuck = counters.iter().take(if shares_port { 1 } else { 2 }).flat_map(|(role, counters)| {
            CounterKind::LinkErrors.stuck(counters).map(move |name| format!("{role} {name}"))
        });
        let others = [
            raised(CounterKind::LinkErrors).map(Self::LinkErrors),
            raised(CounterKind::Congestion).map(Self::Congestion),
            Some(join(stuck, ", ")).filter(|names| !names.is_empty()).map(Self::CountersStuck),
        ];
        repeats.into_iter().chain(others.into_iter().flatten()).collect()
    }

    pub fn warning(&self) -> Warning {
        use WarningCode as Code;
        match self {
            Self::FewSamples { count, percentile } => Warning::new(Code::FewSamples,
                format!("{count} latency sample{} too few to trust {percentile} and above; run longer", if *count == 1 { " is" } else { "s are" }),
            ),
            Self::SharedCore(core) => Warning::new(Code::SharedCore,
                words!["polling threads share core {core}, so the figures include the scheduler; give each a core with ", Term::Cpu, ", or use ", Term::Events],
            ),
            Self::RailsShareCore(core) => Warning::new(Code::SharedCore,
                format!("polling threads share core {core}, so the figures include the scheduler; give each rank a core for each rail, as with `srun -c`"),
            ),
            Self::FarCore { role, core } => Warning::new(Code::FarCore,
                format!("the {role} polled on core {core}, which is on another NUMA node than its card; let it use cores of the card's node, as with `srun --cpu-bind=none`"),
            ),
            Self::Preempted { role, share, times } => Warning::new(Code::Preempted,
                words![format!("a thread of the {role} was off its core for {:.1}% of the run", share * 100.0), format!(" (preempted {}); stop other work, or choose a quiet core with ", how_often(*times)), Term::Cpu],
            ),
            Self::Retransmits(counters) => Warning::new(Code::Retransmits,
                format!("packets were lost and sent again ({counters}); check the cable, congestion and flow control"),
            ),
            Self::ReceiverNotReady(counters) => Warning::new(Code::ReceiverNotReady,
                words!["the receiver ran out of receives ({counters}), so this measures its pace too; raise ", Term::RecvDepth],
            ),
            Self::LinkErrors(counters) => {
                Warning::new(Code::LinkErrors, format!("the port counted errors ({counters}); check the cable and the switch port"))
            }
            Self::Congestion(counters) => Warning::new(Code::Congestion,
                format!(
                    "the network or the receiver held packets back ({counters}); look for other traffic on the path, a \
                     slower link, or a receiver's slow PCIe slot"
                ),
            ),
            Self::CountersStuck(counters) => Warning::new(Code::CountersStuck,
                format!("error counters have stopped at their maximum ({counters}), and so hide new errors; clear them with `perfquery -R`"),
            ),
            Self::OtherTraffic(ratio) => Warning::new(Code::OtherTraffic,
                format!(
                    "the ports carried at least {ratio:.1} times what this run sent, so their counters include other \
                     traffic, which may also have slowed it; measure on an idle port"
                ),
            ),
            Self::NarrowSlot { role, slot, line_gbits } => Warning::new(Code::Pcie,
                format!(
                    "the {role}'s PCIe link runs at {slot}, which carries at most {:.0} of the port's {line_gbits} Gbit/s; \
                     reseat the card, or move it to a faster slot",
                    slot.trained.gbits()
                ),
            ),
            Self::PortsUnreachable(pairs) => Warning::new(Code::PortsUnreachable,
                words!["this ran on slower ports, since faster ones did not connect ({pairs}); to see why, name those ", "with -d", advice![" and ", Term::ServerDevice]],
            ),
            Self::DeadAddresses(pairs) => Warning::new(Code::PortsUnreachable,
                format!("this ran between other addresses, since no RoCE passed from {pairs}; a job that takes those will fail. To see why, name them with -x"),
            ),
            Self::Stalls { count, longest_ns } => Warning::new(Code::Stalls,
                format!(
                    "the link stalled {} for up to {}, with requests out and none completing; look for pause frames, \
                     retransmission timeouts, or a peer that was off its core",
                    how_often(*count),
                    format_nanos(*longest_ns as f64)
                ),
            ),
            Self::FarGpu { card, gpu, distance, nearer } => Warning::new(Code::FarGpu,
                format!(
                    "{gpu} is far from {card} ({distance}), which may limit the bandwidth; {}",
                    nearer.as_ref().map_or("move the card or the GPU, so that they share a PCIe switch or a socket".into(), |nearer| {
                        format!("the GPU at {nearer} is nearer, so leave out the GPU's number and let the driver show that one")
                    })
                ),
            ),
            Self::Acs { card, bridges } => Warning::new(Code::Acs,
                format!(
                    "ACS on {bridges} sends the traffic between {card} and its GPU through the root complex, and not \
                     across the switch; turn it off in the firmware or with `setpci`, unless virtual machines need it"
                ),
            ),
            Self::Iommu { card } => Warning::new(Code::Iommu,
                format!("an IOMMU translates the DMA of {card}, which can slow or break its access to a GPU; boot with iommu=pt"),
            ),
            Self::RailLags { rails, typical } => Warning::new(Code::RailLags,
                format!(
                    "{rails}, where the typical rail has {typical}; run it alone with -d, and check its link rate, \
                     cable and PCIe slot in `rdmabench devices` at both ends"
                ),
            ),
            Self::RailsApart(share) => Warning::new(Code::RailsApart,
                words!["the rails did not all run at the same time: from first start to last end they carried only ", format!("{:.0}% of their sum, which may hide a limit that they share; ", share * 100.0), "measure with a longer ", Term::Duration],
            ),
            Self::PortsLeftOut(ports) => Warning::new(Code::PortsLeftOut,
                words!["some ports were left out ({ports})", advice!["; list the devices in ", Term::Rails, " to have a missing one fail the run"]],
            ),
            Self::Fallback(what) => Warning::new(Code::Fallback, what),
            Self::BackgroundShort { offered, achieved } => Warning::new(Code::BackgroundShort,
                format!(
                    "the background sent {} where {} were asked for; give it a rate that the link carries, and the case time for it",
                    format_rate(*achieved),
                    format_rate(*offered)
                ),
            ),
            Self::WriteOrder => Warning::new(Code::WriteOrder,
                words!["the device does not promise that a write's last byte lands last, so a message may be answered ", "before all of it has arrived; ", Term::LatWriteImm, " waits for all of it. No device can promise it before rdma-core 36"],
            ),
            Self::Loss { lost, sent } => Warning::new(Code::Loss,
                words!["{lost} of {sent} messages never arrived, and are not counted; lower ", Term::Depth, ", raise ", Term::RecvDepth, ", or use a reliable transport"],
            ),
            Self::LossUntold => Warning::new(Code::LossUnknown,
                "this transport may lose messages, and perftest does not tell how many, so the figures are those of one \
                 end; run rdmabench at both ends to count the loss",
            ),
            Self::LossUnknown => Warning::new(Code::LossUnknown,
                "a plain write on uc leaves no trace at the receiver, so this is the rate of sending; write-imm counts arrivals",
            ),
            Self::RateNotReached { offered, achieved, unsent } => Warning::new(Code::RateNotReached,
                words![format_rate(*offered), " was offered and ", format_rate(*achieved), " achieved, with {unsent} messages left unsent, so latency grows with the run's length; lower ", Term::Rate, ", or raise ", Term::Depth, advice![" or ", Term::Threads]],
            ),
            Self::Negotiated { setting, asked, agreed } => {
                Warning::new(Code::Negotiated, format!("connecting settled on {agreed} for the {setting}, not {asked}; check the route's and the peer's settings"))
            }
            Self::NotConverged { downtime_ns } => Warning::new(Code::NotConverged,
                format!(
                    "the final round took {}, more than --max-downtime; the link is too slow for this much dirtying",
                    format_nanos(*downtime_ns as f64)
                ),
            ),
            Self::ReplicasLost(losses) => Warning::new(Code::ReplicasLost, format!("the quorum held, but {losses}")),
            Self::CpuBound { has_no_cheaper_api } => Warning::new(Code::CpuBound,
                words!["the posting core hardly ever waited for the card, so this is the core's limit; try ", if *has_no_cheaper_api { Words::default() } else { advice![Term::Mlx5Api, ", "] }, "a longer ", Term::PostList, advice![", or more ", Term::Threads]],
            ),
            Self::DepthBound { depth, ample } => Warning::new(Code::DepthBound,
                words!["{depth} messages in flight are too few for this round trip, so this is the queue's limit and not the link's; raise ", Term::Depth, " to {ample}, or raise ", Term::Qps],
            ),
            Self::TimestampsUncertain(TimestampAccuracy { uncertainty_ns, misplaced }) => Warning::new(Code::TimestampsUncertain,
                format!(
                    "the card's clock was tied to the CPU's only to within {}, and {misplaced} samples had to end at \
                     their poll; use --timestamps cpu for latencies this short",
                    format_nanos(*uncertainty_ns as f64)
                ),
            ),
            Self::Imported => Warning::new(Code::Imported,
                "these are perftest's own figures, which leave out the slowest samples; measure again for exact ones",
            ),
            Self::VerifyInTiming => {
                Warning::new(Code::VerifyInTiming, "making and checking the bytes is part of the measured time; measure peak figures without it")
            }
            Self::IdleOption(option) => Warning::new(Code::IdleOption, words![*option, " has no effect on this verb, transport or device; leave it out"]),
        }
    }
}
