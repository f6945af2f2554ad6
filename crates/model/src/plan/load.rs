//! The options and rules of an open loop, and of a search for its highest rate.

use std::time::Duration;

use clap::{Args, ValueEnum};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::mix::MixOptions;
use super::options::{CaseGrid, CaseOptions};
use super::params::scope;
use super::values::warn_of_separators;
use super::{Case, Limit, Params, Scenario};
use crate::error::{Result, require};
use crate::hardware::Opcode;
use crate::units::{Length, Parsed, Rate, Sweep, format_rate, parse_list, parse_percent, parse_rate};
use crate::words::Term;

pub const HIGHEST_RATE: f64 = 1e10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Spacing {
    Uniform,
    Poisson,
}

#[derive(Clone, Copy)]
enum Offer {
    Rate(Rate),
    /// Of the peak, which is measured first.
    Share(f64),
}

/// A list of rates, doubling ranges and shares.
fn offers(text: &str) -> Parsed<Sweep<Offer>> {
    let range = |text: &str| {
        if text.trim().ends_with('%') {
            if text.contains("..") {
                return Err("list the shares, as in 10%,20%,40%".into());
            }
            let share = parse_percent(text)?;
            return if share > 0.0 { Ok(vec![Offer::Share(share)]) } else { Err("it must be above 0".into()) };
        }
        let (first, last) = text.split_once("..").unwrap_or((text, text));
        let (first, last, unit): (_, _, fn(f64) -> Rate) = match (parse_rate(first)?, parse_rate(last)?) {
            (Rate::Messages(first), Rate::Messages(last)) if first <= last => (first, last, Rate::Messages),
            (Rate::Bits(first), Rate::Bits(last)) if first <= last => (first, last, Rate::Bits),
            _ => return Err(format!("the range {text} must rise, in one unit")),
        };
        let doubled = std::iter::successors(Some(first), |rate| Some(rate * 2.0));
        Ok(doubled.take_while(|rate| *rate < last).chain([last]).map(unit).map(Offer::Rate).collect::<Vec<_>>())
    };
    Ok(Sweep(parse_list(text, range).inspect(|_| warn_of_separators(text))?.0.concat()))
}

pub(super) fn objectives(text: &str) -> Parsed<Sweep<Limit>> {
    parse_list(text, |text| {
        let (metric, bound) = text.split_once(['=', '<', '≤']).ok_or("write an objective as p99=50us")?;
        let limit = Limit::parse(metric, &format!("<={}", bound.trim_start_matches('=')))?;
        if limit.metric.is_latency() { Ok(limit) } else { Err(format!("{metric} is not a latency, such as p99")) }
    })
}

type OpenLoopOptions = MixOptions<{ scope::VERBS | scope::OPEN_LOOP }>;

fn open_loop_grid(options: &OpenLoopOptions, scenario: Scenario) -> Result<CaseGrid> {
    let mut grid = options.grid(scenario)?;
    for Case { params, .. } in &mut grid.0 {
        params.load.arrivals.get_or_insert(Spacing::Poisson);
        params.load.seed.get_or_insert(1);
    }
    Ok(grid)
}

#[derive(Args, Clone)]
pub struct LoadOptions {
    /// Messages a second (100k), bandwidth (40Gbit/s) or a share of the measured peak (50%), over all threads; takes a
    /// list or a doubling range
    #[arg(long, value_parser = offers, required = true)]
    rate: Sweep<Offer>,
    #[command(flatten)]
    open_loop: OpenLoopOptions,
}

impl CaseOptions for LoadOptions {
    fn cases(&self, scenario: Scenario) -> Result<Vec<Case>> {
        let set_rate = |case: &mut Case, offer| match offer {
            Offer::Share(share) => case.params.load.share_of_peak = Some(share),
            Offer::Rate(rate) => case.set_rate(rate),
        };
        Ok(open_loop_grid(&self.open_loop, scenario)?.sweep(Some(&self.rate), set_rate)?.0)
    }
}

impl Case {
    pub fn set_rate(&mut self, rate: Rate) {
        self.size_is_default &= matches!(rate, Rate::Messages(_));
        self.params.load.rate_per_sec = Some(match rate {
            Rate::Messages(rate) => rate,
            Rate::Bits(bits) => (bits / 8.0 / self.params.mean_size()).min(f64::MAX),
        });
    }
}

#[derive(Args, Clone)]
pub struct CapacityOptions {
    /// The latency to stay within, as in p99=50us, or read:p99=50us for one verb of a mix; may be a list, or be repeated
    #[arg(long, value_parser = objectives, required = true, value_name = "OBJECTIVE")]
    slo: Vec<Sweep<Limit>>,
    #[command(flatten)]
    open_loop: OpenLoopOptions,
}

impl CaseOptions for CapacityOptions {
    fn cases(&self, scenario: Scenario) -> Result<Vec<Case>> {
        let mut cases = open_loop_grid(&self.open_loop, scenario)?.0;
        let slo: Vec<_> = self.slo.iter().flat_map(|list| list.0.clone()).collect();
        cases.iter_mut().for_each(|case| case.params.load.slo.clone_from(&slo));
        Ok(cases)
    }
}

impl Params {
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
        require!(params.load.rate_per_sec.is_none(), "only load and capacity take a rate");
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
        require!(
            params.traffic.transport.is_reliable() || params.any_op(Opcode::consumes_receive),
            "nothing tells whether a plain write on uc arrives, so no rate could meet an objective; use write-imm"
        );
    } else if params.load.rate_per_sec.is_some() || params.load.share_of_peak.is_none() {
        let rate = params.load.rate_per_sec.unwrap_or(0.0);
        require!(
            rate > 0.0 && rate <= HIGHEST_RATE,
            [Term::Rate, " must be above 0 and at most ", format_rate(HIGHEST_RATE)]
        );
        let is_empty = params.schedule(params.length()).is_none_or(|(count, _)| count == 0);
        require!(
            !is_empty,
            ["at ", format_rate(rate), ", no message would be due; raise ", Term::Rate, " or ", Term::Duration]
        );
    }
    for verb in params.load.slo.iter().filter_map(|limit| limit.verb) {
        require!(params.any_op(|op| op == verb), "there is an objective for {verb}, which this case does not post");
    }
    Ok(())
}
