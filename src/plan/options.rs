//! The options that describe cases. Command lines and suite files both go through these.

use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Args, value_parser};

use super::{Case, MTUS, Params, Scenario, Wait, check_run_count};
use crate::device::{Opcode, PathParams, Transport};
use crate::error::Result;
use crate::units::{self, Length, Parsed, Sweep, parse_list, parse_positive, parse_size, parse_sweep};

/// Finds a name whatever its case, and with `_` for `-`.
pub fn parse_name<T: ToString + Copy>(text: &str, what: &str, known: &[T]) -> Parsed<T> {
    let plain = |name: &str| name.trim().to_lowercase().replace('_', "-");
    let found = known.iter().copied().find(|known| plain(&known.to_string()) == plain(text));
    found.ok_or_else(|| format!("{text:?} is not a {what}; choose from {}", units::join(known.iter().copied(), ", ")))
}

pub fn parse_op(text: &str) -> Parsed<Opcode> {
    parse_name(text, "verb", &Opcode::ALL)
}

fn ops(text: &str) -> Parsed<Sweep<Opcode>> {
    parse_list(text, parse_op)
}

fn transports(text: &str) -> Parsed<Sweep<Transport>> {
    parse_list(text, |name| parse_name(name, "transport", &[Transport::Rc, Transport::Uc, Transport::Ud]))
}

pub fn sizes(text: &str) -> Parsed<Sweep<u64>> {
    parse_sweep(text, parse_size)
}

fn narrow(value: u64) -> Parsed<u32> {
    u32::try_from(value).map_err(|_| format!("{value} is too large"))
}

fn narrow_all(values: Sweep<u64>) -> Parsed<Sweep<u32>> {
    values.0.into_iter().map(narrow).collect::<Parsed<_>>().map(Sweep)
}

pub fn count(text: &str) -> Parsed<u32> {
    narrow(parse_positive(text)?)
}

pub fn counts(text: &str) -> Parsed<Sweep<u32>> {
    narrow_all(parse_sweep(text, parse_positive)?)
}

fn small_sizes(text: &str) -> Parsed<Sweep<u32>> {
    narrow_all(sizes(text)?)
}

fn mtus(text: &str) -> Parsed<Sweep<u32>> {
    let mtus = small_sizes(text)?;
    match mtus.0.iter().find(|mtu| !MTUS.contains(mtu)) {
        Some(mtu) => Err(format!("{mtu} is not an RDMA MTU; choose from {}", units::join(MTUS, ", "))),
        None => Ok(mtus),
    }
}

/// Cases as they multiply, one option at a time. The last option varies fastest.
pub struct CaseGrid(pub Vec<Case>);

impl CaseGrid {
    pub fn sweep<T: Clone>(self, values: Option<&Sweep<T>>, set: impl Fn(&mut Case, T)) -> Result<Self> {
        let Some(Sweep(values)) = values else { return Ok(self) };
        check_run_count(self.0.iter().map(|case| u64::from(case.repeats)).sum::<u64>() * values.len() as u64)?;
        let vary = |case: &Case, value: &T| {
            let mut case = case.clone();
            set(&mut case, value.clone());
            case
        };
        Ok(Self(self.0.iter().flat_map(|case| values.iter().map(|value| vary(case, value))).collect()))
    }
}

/// What every scenario takes.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Run")]
pub struct Common {
    /// Largest packet payload, 256 to 4096; takes a list [default: the largest that both ends have]
    #[arg(short, long, value_parser = mtus, value_name = "BYTES")]
    pub mtu: Option<Sweep<u32>>,
    /// Independent runs of each case, on fresh queue pairs, interleaved across cases [default: 1]
    #[arg(long, value_parser = count, value_name = "N")]
    pub repeat: Option<u32>,
    /// Cores to pin this end's threads to, as in 2,4-7 [default: allowed cores near the device]
    #[arg(long, value_parser = units::parse_cpus, value_name = "LIST")]
    pub cpu: Option<Sweep<usize>>,
    /// Busy-poll, or sleep on the completion channel [default: poll]
    #[arg(long, ignore_case = true)]
    pub wait: Option<Wait>,
    /// Connect through rdma_cm [default: only in getput and copy]
    #[arg(short = 'R', long, value_parser = BoolishValueParser::new(), value_name = "BOOL", hide_possible_values = true)]
    #[arg(num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub rdma_cm: Option<bool>,
    /// Put buffers in huge pages, on both ends
    #[arg(long)]
    pub hugepages: bool,
    /// Register memory for on-demand paging
    #[arg(long)]
    pub odp: bool,
    #[command(flatten)]
    pub path: PathOptions,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Path")]
pub struct PathOptions {
    /// Service level, 0 to 15 [default: 0]
    #[arg(long, value_parser = value_parser!(u8).range(..16), value_name = "N", hide_short_help = true)]
    pub service_level: Option<u8>,
    /// Traffic class of the global route header [default: 0]
    #[arg(long, value_name = "N", hide_short_help = true)]
    pub traffic_class: Option<u8>,
    /// Flow label of the global route header [default: 0]
    #[arg(long, value_parser = value_parser!(u32).range(..1 << 20), value_name = "N", hide_short_help = true)]
    pub flow_label: Option<u32>,
    /// Index of the partition key [default: 0]
    #[arg(long, value_name = "N", hide_short_help = true)]
    pub pkey_index: Option<u16>,
    /// Wait 4.096 µs times 2 to this power for an acknowledgement [default: 14]
    #[arg(long, value_parser = value_parser!(u8).range(..32), value_name = "N", hide_short_help = true)]
    pub qp_timeout: Option<u8>,
    /// Retransmissions before a request fails, 0 to 7 [default: 7]
    #[arg(long, value_parser = value_parser!(u8).range(..8), value_name = "N", hide_short_help = true)]
    pub retry_count: Option<u8>,
}

impl PathOptions {
    fn settings(&self) -> PathParams {
        let usual = PathParams::default();
        PathParams {
            service_level: self.service_level.unwrap_or(usual.service_level),
            traffic_class: self.traffic_class.unwrap_or(usual.traffic_class),
            flow_label: self.flow_label.unwrap_or(usual.flow_label),
            pkey_index: self.pkey_index.unwrap_or(usual.pkey_index),
            qp_timeout: self.qp_timeout.unwrap_or(usual.qp_timeout),
            retry_count: self.retry_count.unwrap_or(usual.retry_count),
        }
    }
}

impl Common {
    /// Lays these options over a scenario's own.
    pub fn grid(&self, scenario: Scenario, own: Params) -> Result<CaseGrid> {
        let params = Params {
            cpus: self.cpu.clone().map(|cores| cores.0).unwrap_or_default(),
            wait: self.wait.unwrap_or_default(),
            hugepages: self.hugepages,
            odp: self.odp,
            rdma_cm: self.rdma_cm.unwrap_or(own.rdma_cm),
            path: self.path.settings(),
            ..own
        };
        let case = Case { repeats: self.repeat.unwrap_or(1), ..Case::new(scenario, params) };
        check_run_count(case.repeats.into())?;
        CaseGrid(vec![case]).sweep(self.mtu.as_ref(), |case, mtu| case.params.mtu_bytes = Some(mtu))
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Run")]
pub struct Timing {
    /// Measure this many messages on each queue pair
    #[arg(short = 'n', long, value_parser = parse_positive, value_name = "COUNT", conflicts_with = "duration")]
    pub iters: Option<u64>,
    /// Measure for this long [default: 1s]
    #[arg(short = 'D', long, value_parser = units::parse_duration, value_name = "TIME")]
    pub duration: Option<Duration>,
    /// A count or a time to run unmeasured first; 0 for none [default: a tenth of the run, at most 100ms or 1000]
    #[arg(long, value_parser = units::parse_length, value_name = "LENGTH")]
    pub warmup: Option<Length>,
}

impl Timing {
    pub fn params(&self) -> Params {
        let mut params = Params::default();
        if let Some(length) = self.iters.map(Length::Count).or(self.duration.map(Length::Time)) {
            params.set_length(length);
        }
        if let Some(length) = self.warmup {
            params.set_warmup(length);
        }
        params
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Messages (each takes a list, as in 64,4K, or a doubling range, as in 2..8M)")]
pub struct Sweeps {
    /// Bytes in each message [default: 8 for lat and atomics, 64K for bw, otherwise 4K]
    #[arg(short, long, value_parser = sizes, value_name = "BYTES")]
    pub size: Option<Sweep<u64>>,
    /// Messages outstanding on each queue pair [default: 1 for lat, otherwise 128]
    #[arg(short = 't', long, value_parser = counts, value_name = "N")]
    pub depth: Option<Sweep<u32>>,
    /// Ask for a completion on every Nth message [default: chosen, and reported]
    #[arg(short = 'Q', long, value_parser = counts, value_name = "N")]
    pub signal_every: Option<Sweep<u32>>,
    /// Work requests for each doorbell [default: 1]
    #[arg(short = 'l', long, value_parser = counts, value_name = "N")]
    pub post_list: Option<Sweep<u32>>,
    /// Largest message to send inline [default: what both devices allow, up to 256]
    #[arg(short = 'I', long, value_parser = small_sizes, value_name = "BYTES")]
    pub inline: Option<Sweep<u32>>,
    /// Queue pairs for each thread [default: 1]
    #[arg(short, long, value_parser = counts, value_name = "N")]
    pub qps: Option<Sweep<u32>>,
    /// Pinned threads at each end [default: 1]
    #[arg(long, value_parser = counts, value_name = "N")]
    pub threads: Option<Sweep<u32>>,
    /// rc, uc or ud [default: rc]
    #[arg(short = 'c', long, value_parser = transports, value_name = "NAME")]
    pub transport: Option<Sweep<Transport>>,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Traffic")]
pub struct Tuning {
    /// Check the bytes that arrive, which takes time
    #[arg(long)]
    pub verify: bool,
    /// Run both directions at once
    #[arg(short, long)]
    pub bidirectional: bool,
    /// Let the server send, and this end be the target
    #[arg(long)]
    pub reversed: bool,
    /// Memory for each thread's messages to cycle through [default: one message a queue pair]
    #[arg(long, value_parser = parse_size, value_name = "BYTES")]
    pub working_set: Option<u64>,
    /// Reads or atomics that the device may have in flight [default: what both devices allow]
    #[arg(short, long, value_parser = count, value_name = "N", hide_short_help = true)]
    pub outstanding_reads: Option<u32>,
    /// Receives kept posted [default: chosen, and reported]
    #[arg(short, long, value_parser = count, value_name = "N", hide_short_help = true)]
    pub recv_depth: Option<u32>,
    /// Receives for each doorbell [default: chosen, and reported]
    #[arg(long, value_parser = count, value_name = "N", hide_short_help = true)]
    pub recv_post_list: Option<u32>,
    /// Give each thread's queue pairs one shared receive queue
    #[arg(long, hide_short_help = true)]
    pub srq: bool,
    /// Buffers that each request gathers from or scatters to [default: 1]
    #[arg(long, value_parser = count, value_name = "N", hide_short_help = true)]
    pub sges: Option<u32>,
    /// Let the device reorder its writes to memory
    #[arg(long, hide_short_help = true)]
    pub relaxed_ordering: bool,
    /// Register each queue pair's memory apart
    #[arg(long, hide_short_help = true)]
    pub region_per_qp: bool,
    /// The most completions that one poll takes [default: 64]
    #[arg(long, value_parser = count, value_name = "N", hide_short_help = true)]
    pub poll_batch: Option<u32>,
    /// In lat, pause this long before each message
    #[arg(long, value_parser = units::parse_duration, value_name = "TIME", hide_short_help = true)]
    pub gap: Option<Duration>,
}

/// Options that expand into the cases of a scenario.
pub trait CaseOptions: Args {
    fn cases(&self, scenario: Scenario) -> Result<Vec<Case>>;
}

/// The options of the scenarios that run plain verbs.
#[derive(Args, Clone, Debug)]
pub struct Transfer {
    /// send, read, write, write-imm, send-imm, fetch-add or cmp-swap; takes a list
    #[arg(value_parser = ops)]
    pub op: Sweep<Opcode>,
    #[command(flatten)]
    pub options: VerbOptions,
}

#[derive(Args, Clone, Debug, Default)]
pub struct VerbOptions {
    #[command(flatten)]
    pub sweeps: Sweeps,
    #[command(flatten)]
    pub timing: Timing,
    #[command(flatten)]
    pub common: Common,
    #[command(flatten)]
    pub tuning: Tuning,
}

impl CaseOptions for Transfer {
    fn cases(&self, scenario: Scenario) -> Result<Vec<Case>> {
        Ok(self.options.grid(scenario, &self.op)?.0)
    }
}

impl VerbOptions {
    pub fn grid(&self, scenario: Scenario, op: &Sweep<Opcode>) -> Result<CaseGrid> {
        let Self { sweeps, timing, common, tuning } = self;
        let is_lat = scenario == Scenario::Lat;
        let params = Params {
            depth: if is_lat { 1 } else { 128 },
            verify: tuning.verify,
            bidirectional: tuning.bidirectional,
            reversed: tuning.reversed,
            working_set_bytes: tuning.working_set,
            outstanding_reads: tuning.outstanding_reads,
            recv_depth: tuning.recv_depth,
            recv_post_list: tuning.recv_post_list,
            srq: tuning.srq,
            sges: tuning.sges.unwrap_or(1),
            relaxed_ordering: tuning.relaxed_ordering,
            region_per_qp: tuning.region_per_qp,
            poll_batch: tuning.poll_batch,
            gap_ns: tuning.gap.map(|gap| gap.as_nanos() as u64),
            ..timing.params()
        };
        let set_op = |case: &mut Case, op: Opcode| {
            case.name = format!("{scenario} {op}");
            case.params.op = op;
            case.params.size_bytes = if is_lat || op.is_atomic() { 8 } else { 64 << 10 };
            case.size_is_default = true;
        };
        common
            .grid(scenario, params)?
            .sweep(Some(op), set_op)?
            .sweep(sweeps.transport.as_ref(), |case, transport| case.params.transport = transport)?
            .sweep(sweeps.threads.as_ref(), |case, threads| case.params.threads = threads)?
            .sweep(sweeps.qps.as_ref(), |case, qps| case.params.qps = qps)?
            .sweep(sweeps.depth.as_ref(), |case, depth| case.params.depth = depth)?
            .sweep(sweeps.signal_every.as_ref(), |case, every| case.params.signal_every = Some(every))?
            .sweep(sweeps.post_list.as_ref(), |case, list| case.params.post_list = list)?
            .sweep(sweeps.inline.as_ref(), |case, bytes| case.params.inline_bytes = Some(bytes))?
            .sweep(sweeps.size.as_ref(), |case, size| (case.params.size_bytes, case.size_is_default) = (size, false))
    }
}
