//! What `accept` and `mesh accept` run on a link, and the limits that they hold it to.

use std::fmt;
use std::time::Duration;

use clap::{Args, ValueEnum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::limit::ExpectOptions;
use super::params::{GivenFlags, scope};
use super::required::{Required, Requirement};
use super::{Case, DepthChoice, Limit, Metric, Params, Plan, Relation, Role, Scenario};
use crate::error::{Result, usage};
use crate::hardware::{MOST_PATHS, Opcode, PathAttr, Port, Probing, Transport, USUAL_PATHS};
use crate::units::{Length, format_duration, join, parse_duration};

const LEAST_LINE_SHARE: f64 = 0.9;
/// A read across three tiers of switches takes about half of this.
const MOST_P50_NS: f64 = 30e3;
/// A software device's latency is the scheduler's.
const MOST_SOFTWARE_P50_NS: f64 = 50e6;
/// SRD crosses a data centre's Ethernet, which has more hops than a fabric of one's own.
const MOST_EFA_P50_NS: f64 = 100e3;
const MESSAGE_BYTES: u64 = 64 << 10;
/// One QP does not fill the fastest cards, and several spread over a fabric's paths.
const QPS: u32 = 4;
/// So many leave no member of a bond, and no uplink, idle by chance.
const SPREAD_QPS: u32 = 16;
const DEEPEST: u32 = 128;
/// Most cards have no more reads out on a queue pair.
const DEEPEST_READS: u32 = 16;
/// Flows that take turns share the duration, but each has at least this part of it.
pub const SHORTEST_TURN: u32 = 4;
/// The queues hold this much of the link's time. That outlasts a preemption, and drains quickly on any link.
const QUEUED: Duration = Duration::from_millis(20);
const SHORTEST: Duration = Duration::from_millis(50);
/// About a second, so that a busy host does not pass for a lossy link.
const SOFTWARE_QP_TIMEOUT: u8 = 18;

/// Those that can be waived. Bandwidth and the port's rate cannot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Check {
    Data,
    Counters,
    Pcie,
    Latency,
    Stalls,
    Audit,
    Paths,
}

impl fmt::Display for Check {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Args, Clone, Copy)]
pub struct PathsOption {
    /// UDP source ports to try between two RoCE ports [default: 115, which meet each of 16 paths 99 times in 100]
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=i64::from(MOST_PATHS)), value_name = "N", help_heading = "Checks")]
    paths: Option<u32>,
}

impl PathsOption {
    pub fn given_with(self, params: &Params) -> Result<Option<u32>> {
        if self.paths > Some(1) && params.path.flow_label != 0 {
            return Err(usage!("a --flow-label has one path; leave it out, or --paths"));
        }
        Ok(self.paths)
    }
}

#[derive(Args, Clone)]
pub struct AcceptOptions {
    /// Leave out these checks, and say so; takes a list
    #[arg(long, value_delimiter = ',', ignore_case = true, value_name = "CHECK", help_heading = "Checks")]
    skip: Vec<Check>,
    #[command(flatten)]
    expect: ExpectOptions,
    /// What every host was ordered with: rails, rate, mtu, gpus or firmware; may repeat [default: what its peers have]
    #[arg(long, value_parser = Requirement::parse, value_delimiter = ',', value_name = "KEY=VALUE", help_heading = "Checks")]
    require: Vec<Requirement>,
    /// Measure each bandwidth for this long [default: 3s, or 1s in a mesh]
    #[arg(short = 'D', long, value_parser = parse_duration, value_name = "TIME", help_heading = "Checks")]
    duration: Option<Duration>,
    #[command(flatten)]
    paths: PathsOption,
    #[command(flatten)]
    flags: GivenFlags<{ scope::ACCEPT }>,
}

impl AcceptOptions {
    pub fn acceptance(&self, usual_duration: Duration) -> Result<Acceptance> {
        let mut acceptance = Acceptance::new(self.duration.unwrap_or(usual_duration), self.skip.clone());
        if acceptance.duration < SHORTEST {
            return Err(usage!("a verdict needs a --duration of at least {}", format_duration(SHORTEST)));
        }
        acceptance.params = self.flags.one_of_each("a verdict")?;
        for limit in &self.expect.expect {
            let check = match (limit.metric, limit.relation) {
                (Metric::GbitsPerSec, Relation::AtLeast | Relation::Above) => None,
                (Metric::Retransmits, _) => Some(Check::Counters),
                (metric, _) if metric.is_latency() => Some(Check::Latency),
                _ => {
                    return Err(usage!(
                        "accept cannot judge {limit}; give the least gbits_per_sec, a latency such as p99, or retransmits"
                    ));
                }
            };
            if let Some(check) = check.filter(|check| !acceptance.has(*check)) {
                return Err(usage!("--skip {check} leaves nothing to hold to {limit}; leave one of them out"));
            }
        }
        acceptance.given_paths = self.paths.given_with(&acceptance.params)?;
        if acceptance.given_paths.is_some() && !acceptance.has(Check::Paths) {
            return Err(usage!("--skip paths leaves no --paths to try; leave one of them out"));
        }
        acceptance.limits = self.expect.expect.clone();
        acceptance.required = Required::of(&self.require)?;
        acceptance.plan().map(|_| acceptance)
    }
}

/// Which check a case serves.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Purpose {
    Data,
    /// A megabyte, whose time says how deep the queues may be.
    Pilot,
    Latency,
    Bandwidth,
    Reads,
    /// A timed case that ran again with less beside them. Only their link errors still count.
    Superseded,
}

#[derive(Clone, Debug)]
pub struct Acceptance {
    /// What every case starts from.
    params: Params,
    pub duration: Duration,
    pub skipped: Vec<Check>,
    /// The user's.
    limits: Vec<Limit>,
    pub required: Required,
    /// From `--paths`.
    pub given_paths: Option<u32>,
    /// `--rails` or `-d` names the ports, so the others are meant to stay untested.
    pub names_ports: bool,
    pub ports: PortAbilities,
    /// The flows share the duration with so many others that run before or after them.
    pub turns: u32,
}

/// How the paths between two RoCE ports are tried.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PathTrial {
    pub paths: u32,
    pub settings: PathAttr,
    pub pkey_index: u16,
    /// The cases connect through rdma_cm, which chooses their paths itself.
    pub uses_cm: bool,
}

/// What all the ports of a link have in common.
#[derive(Clone, Debug)]
pub struct PortAbilities {
    /// The kernel or this program does the card's work.
    pub is_software: bool,
    pub is_efa: bool,
    /// Some are of RoCE.
    pub has_paths: bool,
    /// The traffic has to fill a bond, or a switch's uplinks.
    pub must_spread: bool,
    /// Of write, read and send. Older EFA cards and libraries lack the first, or the first two.
    pub verbs: Vec<Opcode>,
    pub largest_send: u64,
}

impl PortAbilities {
    pub fn of<'a>(ports: impl IntoIterator<Item = &'a Port>) -> Self {
        let mut all = Self::default();
        for port in ports {
            all.is_software |= port.software || port.is_simulated();
            all.has_paths |= port.is_roce();
            all.is_efa |= port.attachment.efa;
            all.must_spread |= port.attachment.member_gbits.is_some();
            if port.attachment.efa {
                let verbs = port.limits.provider.verbs_of(Transport::Srd);
                all.verbs.retain(|op| verbs.contains(op));
                all.largest_send = all.largest_send.min(port.limits.max_message_bytes);
            }
        }
        all
    }

    /// What the latency is of.
    pub fn timed_in_words(&self) -> &'static str {
        if self.verbs.contains(&Opcode::Read) { "a read" } else { "a send and its answer" }
    }

    /// A send stands in for a verb that the ports lack.
    pub fn or_send(&self, op: Opcode) -> Opcode {
        if self.verbs.contains(&op) { op } else { Opcode::Send }
    }
}

impl Default for PortAbilities {
    fn default() -> Self {
        Self {
            is_software: false,
            is_efa: false,
            has_paths: false,
            must_spread: false,
            verbs: vec![Opcode::Write, Opcode::Read, Opcode::Send],
            largest_send: u64::MAX,
        }
    }
}

impl Acceptance {
    pub fn new(duration: Duration, mut skipped: Vec<Check>) -> Self {
        skipped.sort();
        skipped.dedup();
        Self {
            params: Params::default(),
            duration,
            skipped,
            limits: Vec::new(),
            required: Required::default(),
            given_paths: None,
            names_ports: false,
            ports: PortAbilities::default(),
            turns: 1,
        }
    }

    pub fn on(&self, ports: PortAbilities) -> Self {
        Self { ports, ..self.clone() }
    }

    pub fn with_params(self, params: Params) -> Self {
        Self { params, ..self }
    }

    pub fn in_turns(&self, turns: usize) -> Self {
        Self { turns: self.turns.max(turns as u32), ..self.clone() }
    }

    pub fn has(&self, check: Check) -> bool {
        !self.skipped.contains(&check)
    }

    pub fn uses_gpu(&self, role: Role) -> bool {
        self.params.gpu_of(role).is_some()
    }

    /// `None` if they were waived, or a `--flow-label` names the one to test.
    pub fn path_trial(&self) -> Option<PathTrial> {
        let path = &self.params.path;
        let paths = self.given_paths.unwrap_or(USUAL_PATHS);
        (self.has(Check::Paths) && path.flow_label == 0).then(|| PathTrial {
            paths,
            settings: path.attr(),
            pkey_index: path.pkey_index,
            uses_cm: *path.rdma_cm,
        })
    }

    /// From `--mtu`.
    pub fn given_mtu(&self) -> Option<u32> {
        self.params.traffic.mtu_bytes
    }

    /// Of the bandwidth case alone, which has every setting that the others have.
    pub fn plan(&self) -> Result<Plan> {
        Plan::new(None, vec![self.bandwidth(None, false)])
    }

    pub fn probing(&self) -> Result<Probing> {
        Ok(Probing { paths: self.path_trial().map(|trial| trial.paths), ..self.plan()?.probing() })
    }

    /// Equal among the ranks of a mesh that were started alike.
    pub fn key(&self) -> String {
        let (skipped, limits) = (join(&self.skipped, ","), join(&self.limits, ","));
        format!("accept {skipped} {limits} {} {:?}", self.required.in_words(), self.given_paths)
    }

    /// The user's limits on a figure replace the usual one.
    fn limits_on(&self, is_of_check: fn(Metric) -> bool, usual: Limit) -> Vec<Limit> {
        let own = self.limits.iter().filter(|limit| is_of_check(limit.metric));
        let usual = Some(usual).filter(|usual| self.limits.iter().all(|own| own.metric != usual.metric));
        own.copied().chain(usual).collect()
    }

    pub fn bandwidth_limits(&self) -> Vec<Limit> {
        self.limits_on(|metric| metric == Metric::GbitsPerSec, Limit::of_line(Relation::AtLeast, LEAST_LINE_SHARE))
    }

    pub fn latency_limits(&self) -> Vec<Limit> {
        let most = match self.ports {
            PortAbilities { is_software: true, .. } => MOST_SOFTWARE_P50_NS,
            PortAbilities { is_efa: true, .. } => MOST_EFA_P50_NS,
            _ => MOST_P50_NS,
        };
        self.limits_on(Metric::is_latency, Limit::new(Metric::P50, Relation::AtMost, most))
    }

    /// Empty where they are judged as a rate. Software has no congestion to lose a packet to.
    pub fn retransmit_limits(&self) -> Vec<Limit> {
        let is_given = self.limits.iter().any(|limit| limit.metric == Metric::Retransmits);
        if !is_given && !self.ports.is_software {
            return Vec::new();
        }
        self.limits_on(|metric| metric == Metric::Retransmits, Limit::new(Metric::Retransmits, Relation::Exactly, 0.0))
    }

    fn case(&self, name: &str, scenario: Scenario, op: Opcode, size_bytes: u64, length: Length) -> Case {
        let mut params = self.params.clone();
        params.traffic.op = self.ports.or_send(op);
        params.traffic.size_bytes =
            if params.traffic.op.is_send() { size_bytes.min(self.ports.largest_send) } else { size_bytes };
        params.set_length(length);
        if self.ports.is_software && params.path.qp_timeout == Params::default().path.qp_timeout {
            params.path.qp_timeout = SOFTWARE_QP_TIMEOUT;
        }
        Case { name: name.into(), ..Case::new(scenario, params) }
    }

    /// The size ends one byte into a packet, at every MTU.
    pub fn data(&self, is_bidirectional: bool) -> Vec<Case> {
        if !self.has(Check::Data) {
            return Vec::new();
        }
        let case = |op| {
            let mut case = self.case("data", Scenario::Bw, op, (16 << 10) + 1, Length::Time(self.duration / 10));
            case.params.traffic.depth = 8;
            case.params.run.verify = true;
            case.params.run.bidirectional = is_bidirectional;
            case.params.set_warmup(Length::Count(0));
            case
        };
        self.ports.verbs.iter().copied().map(case).collect()
    }

    pub fn latency(&self) -> Option<Case> {
        let case = || self.case("latency", Scenario::Lat, Opcode::Read, 8, Length::Time(self.turn_time() / 10));
        self.has(Check::Latency).then(case)
    }

    fn qps(&self) -> u32 {
        if self.ports.must_spread { SPREAD_QPS } else { QPS }
    }

    fn stream(&self, name: &str, op: Opcode, length: Length, depth: u32, is_reversed: bool) -> Case {
        let name = format!("{name} {}", if is_reversed { "back" } else { "out" });
        let mut case = self.case(&name, Scenario::Bw, op, MESSAGE_BYTES, length);
        case.params.traffic.qps = self.qps();
        case.params.traffic.depth = depth;
        case.params.run.reversed = is_reversed;
        case
    }

    pub fn pilot(&self, is_reversed: bool) -> Case {
        self.stream("pilot", Opcode::Write, Length::Count(4), 4, is_reversed)
    }

    fn depth(&self, pilot_gbits: Option<f64>) -> u32 {
        let round_bytes = (self.pilot(false).params.traffic.size_bytes * u64::from(self.qps())) as f64;
        let depth = pilot_gbits.map_or(DEEPEST, |gbits| (gbits / 8.0 * QUEUED.as_nanos() as f64 / round_bytes) as u32);
        // A pilot that was preempted must not starve a fast link, and this much crosses a slow one in good time.
        let least = if pilot_gbits.is_some_and(|gbits| gbits < 0.1) { 2 } else { DEEPEST / self.qps() };
        depth.clamp(least, DEEPEST)
    }

    fn turn_time(&self) -> Duration {
        self.duration / self.turns.clamp(1, SHORTEST_TURN)
    }

    pub fn bandwidth(&self, pilot_gbits: Option<f64>, is_reversed: bool) -> Case {
        let (length, depth) = (Length::Time(self.turn_time()), self.depth(pilot_gbits));
        Case {
            depth_choice: DepthChoice::Growing,
            ..self.stream("bandwidth", Opcode::Write, length, depth, is_reversed)
        }
    }

    /// Short and shallow, since reads that crawl must drain too.
    pub fn reads(&self, pilot_gbits: Option<f64>, is_reversed: bool) -> Case {
        let depth = (self.depth(pilot_gbits) / (DEEPEST / DEEPEST_READS)).max(1);
        let mut case = self.stream("reads", Opcode::Read, Length::Time(self.turn_time() / 20), depth, is_reversed);
        case.params.set_warmup(Length::Count(0));
        case
    }

    pub fn times_reads(&self) -> bool {
        self.ports.verbs.contains(&Opcode::Read)
    }

    /// Roughly how long a step of a mesh takes.
    pub fn step_time(&self) -> Duration {
        const SET_UP: Duration = Duration::from_millis(50);
        let cases = self.data(false).into_iter().chain(self.latency()).chain([self.reads(None, false)]);
        cases.chain([self.pilot(false), self.bandwidth(None, false)]).map(|case| case.expected_time() + SET_UP).sum()
    }
}
