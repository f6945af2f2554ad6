//! The options and rules of an open loop, and of a search for its highest rate.

use std::time::Duration;

use clap::{Args, ValueEnum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::options::{CaseGrid, CaseOptions, SharedOptions};
use super::params::scope;
use super::values::{count, parse_op, warn_of_separators};
use super::{Case, Limit, Params, Scenario};
use crate::device::Opcode;
use crate::error::{Result, require};
use crate::units::{Length, Parsed, Rate, Sweep, format_rate, parse_list, parse_rate, parse_size};

pub const HIGHEST_RATE: f64 = 1e10;
const MOST_PARTS: usize = 8;
const DEFAULT_SIZE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Spacing {
    Uniform,
    Poisson,
}

/// One kind of message in a mix.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Part {
    pub op: Opcode,
    pub size_bytes: u64,
    pub weight: u32,
}

/// A verb, perhaps its size, and its weight.
type WrittenPart = (Opcode, Option<u64>, u32);

fn mixes(text: &str) -> Parsed<Sweep<Vec<WrittenPart>>> {
    let part = |text: &str| {
        let mut fields = text.splitn(3, ':').map(str::trim);
        let op = parse_op(fields.next().unwrap_or_default())?;
        let size = fields.next().filter(|size| !size.is_empty()).map(parse_size).transpose()?;
        Ok((op, size, fields.next().map(count).transpose()?.unwrap_or(1)))
    };
    parse_list(text, |mix| mix.split('+').map(part).collect())
}

/// A list of rates and doubling ranges.
fn rates(text: &str) -> Parsed<Sweep<Rate>> {
    let range = |text: &str| {
        let (first, last) = text.split_once("..").unwrap_or((text, text));
        let (first, last, unit): (_, _, fn(f64) -> Rate) = match (parse_rate(first)?, parse_rate(last)?) {
            (Rate::Messages(first), Rate::Messages(last)) if first <= last => (first, last, Rate::Messages),
            (Rate::Bits(first), Rate::Bits(last)) if first <= last => (first, last, Rate::Bits),
            _ => return Err(format!("the range {text} must rise, in one unit")),
        };
        let doubled = std::iter::successors(Some(first), |rate| Some(rate * 2.0));
        Ok(doubled.take_while(|rate| *rate < last).chain([last]).map(unit).collect::<Vec<_>>())
    };
    Ok(Sweep(parse_list(text, range).inspect(|_| warn_of_separators(text))?.0.concat()))
}

fn objectives(text: &str) -> Parsed<Sweep<Limit>> {
    parse_list(text, |text| {
        let (metric, bound) = text.split_once(['=', '<', '≤']).ok_or("write an objective as p99=50us")?;
        let limit = Limit::parse(metric, &format!("<={}", bound.trim_start_matches('=')))?;
        if limit.metric.is_latency() { Ok(limit) } else { Err(format!("{metric} is not a latency, such as p99")) }
    })
}

#[derive(Args, Clone)]
pub struct OpenLoopOptions {
    /// A verb, or a mix of VERB:SIZE:WEIGHT such as read:4K:7+write:64:3; takes a list
    #[arg(value_parser = mixes)]
    op: Sweep<Vec<WrittenPart>>,
    #[command(flatten)]
    options: SharedOptions<{ scope::VERBS | scope::OPEN_LOOP }>,
}

impl OpenLoopOptions {
    fn grid(&self, scenario: Scenario) -> Result<CaseGrid> {
        let mut cases = Vec::new();
        for mix in &self.op.0 {
            let size = |size: u64| if self.options.has_size() { size } else { DEFAULT_SIZE };
            let mut grid = self.options.verb_grid(scenario, &Sweep(vec![mix[0].0]))?;
            let takes_size = mix.iter().any(|(op, size, _)| size.is_none() && (mix.len() == 1 || !op.is_atomic()));
            require!(takes_size || !self.options.has_size(), "the mix gives every size; leave out --size");
            for Case { name, params, size_is_default, .. } in &mut grid.0 {
                let part = |&(op, own, weight): &WrittenPart| {
                    let is_fixed = op.is_atomic() && (mix.len() > 1 || *size_is_default);
                    Part {
                        op,
                        size_bytes: own.unwrap_or(if is_fixed { 8 } else { size(params.traffic.size_bytes) }),
                        weight,
                    }
                };
                let parts: Vec<_> = mix.iter().map(part).collect();
                params.traffic.size_bytes = parts.iter().map(|part| part.size_bytes).max().unwrap_or(0);
                params.load.mix = if parts.len() > 1 { parts } else { Vec::new() };
                params.load.arrivals.get_or_insert(Spacing::Poisson);
                params.load.seed.get_or_insert(1);
                *name = scenario.title(params);
                *size_is_default = *size_is_default && takes_size;
            }
            cases.extend(grid.0);
            super::check_run_count(cases.iter().map(|case| u64::from(case.repeats)).sum())?;
        }
        Ok(CaseGrid(cases))
    }
}

#[derive(Args, Clone)]
pub struct LoadOptions {
    /// Messages a second (100k) or bandwidth (40Gbit/s), over all threads; takes a list or a doubling range
    #[arg(long, value_parser = rates, required = true)]
    rate: Sweep<Rate>,
    #[command(flatten)]
    open_loop: OpenLoopOptions,
}

impl CaseOptions for LoadOptions {
    fn cases(&self, scenario: Scenario) -> Result<Vec<Case>> {
        let set_rate = |case: &mut Case, rate| {
            case.size_is_default &= matches!(rate, Rate::Messages(_));
            case.params.load.rate_per_sec = Some(match rate {
                Rate::Messages(rate) => rate,
                Rate::Bits(bits) => (bits / 8.0 / case.params.mean_size()).min(f64::MAX),
            });
        };
        Ok(self.open_loop.grid(scenario)?.sweep(Some(&self.rate), set_rate)?.0)
    }
}

#[derive(Args, Clone)]
pub struct CapacityOptions {
    /// The latency to stay within, as in p99=50us; may be a list, or be repeated
    #[arg(long, value_parser = objectives, required = true, value_name = "OBJECTIVE")]
    slo: Vec<Sweep<Limit>>,
    #[command(flatten)]
    open_loop: OpenLoopOptions,
}

impl CaseOptions for CapacityOptions {
    fn cases(&self, scenario: Scenario) -> Result<Vec<Case>> {
        let mut cases = self.open_loop.grid(scenario)?.0;
        let slo: Vec<_> = self.slo.iter().flat_map(|list| list.0.clone()).collect();
        cases.iter_mut().for_each(|case| case.params.load.slo.clone_from(&slo));
        Ok(cases)
    }
}

impl Params {
    /// The kinds of message: those of the mix, or the one.
    pub fn parts(&self) -> Vec<Part> {
        if self.load.mix.is_empty() {
            vec![Part { op: self.traffic.op, size_bytes: self.traffic.size_bytes, weight: 1 }]
        } else {
            self.load.mix.clone()
        }
    }

    pub fn any_op(&self, is: impl Fn(Opcode) -> bool) -> bool {
        is(self.traffic.op) || self.load.mix.iter().any(|part| is(part.op))
    }

    pub fn mean_size(&self) -> f64 {
        let total =
            |value: fn(&Part) -> f64| self.parts().iter().map(|part| f64::from(part.weight) * value(part)).sum::<f64>();
        total(|part| part.size_bytes as f64) / total(|_| 1.0)
    }

    /// The threads, of both ends and all rails, that share the rate.
    pub fn senders(&self) -> u32 {
        let each_rail = self.traffic.threads.saturating_mul(1 + u32::from(self.run.bidirectional));
        each_rail.saturating_mul(self.data_path.rails.unwrap_or(1).max(1))
    }

    /// The messages that each sender has in its schedule, and the time that they span.
    pub fn schedule(&self, length: Length) -> Option<(u64, Duration)> {
        let rate = self.load.rate_per_sec? / f64::from(self.senders());
        let count = match length {
            Length::Count(count) => count.saturating_mul(self.traffic.qps.into()),
            Length::Time(time) => (rate * time.as_secs_f64()).round() as u64,
        };
        Some((count, Duration::try_from_secs_f64((count as f64 / rate).min(1e9)).ok()?))
    }
}

pub(super) fn check(scenario: Scenario, params: &Params) -> Result<()> {
    if !scenario.is_open_loop() {
        require!(
            params.load.mix.is_empty() && params.load.rate_per_sec.is_none(),
            "only load and capacity take a mix or a rate"
        );
        return Ok(());
    }
    let because = "an open loop posts each message when it is due, and times them all";
    require!(
        params.traffic.post_list == 1 && params.traffic.signal_every.is_none_or(|every| every == 1),
        "{because}; leave out -l and -Q"
    );
    require!(
        params.load.burst.is_none() || params.load.arrivals == Some(Spacing::Uniform),
        "--burst needs --arrivals uniform"
    );
    if scenario == Scenario::Capacity {
        require!(
            params.length.iters.is_none(),
            "capacity tries each rate for a time; give --duration in place of --iters"
        );
    } else {
        let rate = params.load.rate_per_sec.unwrap_or(0.0);
        require!(
            rate > 0.0 && rate <= HIGHEST_RATE,
            "--rate must be above 0 and at most {}",
            format_rate(HIGHEST_RATE)
        );
        let is_empty = params.schedule(params.length()).is_none_or(|(count, _)| count == 0);
        require!(!is_empty, "at {}, no message would be due; raise --rate or --duration", format_rate(rate));
    }
    if let [first, ..] = params.load.mix[..] {
        require!(params.load.mix.len() <= MOST_PARTS, "a mix has at most {MOST_PARTS} parts");
        let fits = |part: &Part| part.weight > 0 && part.size_bytes <= params.traffic.size_bytes;
        require!(first.op == params.traffic.op && params.load.mix.iter().all(fits), "the mix does not fit the case");
        require!(
            params.load.mix.iter().all(|part| !part.op.is_atomic() || part.size_bytes == 8),
            "an atomic always moves 8 bytes"
        );
        let is_plain = params.traffic.transport.is_reliable()
            && !params.run.verify
            && params.queues.sges == 1
            && params.memory.working_set_bytes.unwrap_or(0) == 0;
        require!(
            is_plain,
            "a mix runs on rc, and without --verify, --sges or --working-set; run its parts alone for those"
        );
    }
    Ok(())
}
