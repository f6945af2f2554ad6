//! What `tune` may vary, and over which values.

use std::time::Duration;

use clap::Args;

use super::load::objectives;
use super::options::VerbOptions;
use super::values::parse_op;
use super::{Case, DepthChoice, Limit, Params, Scenario};
use crate::error::{Result, usage};
use crate::hardware::Opcode;
use crate::units::{Length, Sweep};

const TIME_FOR_A_TRY: Duration = Duration::from_millis(300);
const USUAL_CONFIRMATIONS: u32 = 3;
const MOST_THREADS: u32 = 8;

/// In the order in which they are searched.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Knob {
    Depth,
    PostList,
    SignalEvery,
    Inline,
    Qps,
    Threads,
}

impl Knob {
    pub const ALL: [Self; 6] = [Self::Depth, Self::PostList, Self::SignalEvery, Self::Inline, Self::Qps, Self::Threads];

    /// As in a suite.
    pub fn key(self) -> &'static str {
        ["depth", "post_list", "signal_every", "inline", "qps", "threads"][self as usize]
    }

    pub fn option(self) -> &'static str {
        ["-t", "-l", "-Q", "-I", "-q", "--threads"][self as usize]
    }

    pub fn of(self, params: &Params) -> Option<u32> {
        let traffic = &params.traffic;
        match self {
            Self::Depth => Some(traffic.depth),
            Self::PostList => Some(traffic.post_list),
            Self::SignalEvery => traffic.signal_every,
            Self::Inline => traffic.inline_bytes,
            Self::Qps => Some(traffic.qps),
            Self::Threads => Some(traffic.threads),
        }
    }

    fn set(self, params: &mut Params, value: u32) {
        let traffic = &mut params.traffic;
        match self {
            Self::Depth => traffic.depth = value,
            Self::PostList => traffic.post_list = value,
            Self::SignalEvery => traffic.signal_every = Some(value),
            Self::Inline => traffic.inline_bytes = Some(value),
            Self::Qps => traffic.qps = value,
            Self::Threads => traffic.threads = value,
        }
    }
}

/// Unless the pilot finds that the link needs more.
const DEEPEST_SEARCHED: u32 = 1024;

/// A value for each of [`Knob::ALL`].
pub type Settings = [u32; 6];

#[derive(Args, Clone)]
pub struct TuneOptions {
    /// send, read, write, write-imm, send-imm, fetch-add or cmp-swap
    #[arg(value_parser = parse_op)]
    op: Opcode,
    /// Search only among settings whose latency stays within this, as in p99=50us; may be a list, or be repeated
    #[arg(long, value_parser = objectives, value_name = "OBJECTIVE")]
    slo: Vec<Sweep<Limit>>,
    #[command(flatten)]
    options: VerbOptions,
}

pub struct TuningPlan {
    /// With all that is not searched.
    pub case: Case,
    given: [Option<Vec<u32>>; 6],
    pub slo: Vec<Limit>,
    /// The fresh runs that a winner gets.
    pub confirmations: u32,
}

impl TuneOptions {
    pub fn plan(mut self) -> Result<TuningPlan> {
        let given = Knob::ALL.map(|knob| {
            let mut values: Vec<_> =
                self.options.take(knob.key())?.iter().filter_map(|params| knob.of(params)).collect();
            values.sort_unstable();
            values.dedup();
            Some(values)
        });
        let confirmations = self.options.take_repeats().unwrap_or(USUAL_CONFIRMATIONS);
        let mut cases = self.options.verb_grid(Scenario::Bw, &Sweep(vec![self.op]))?.0;
        // The search is for the path as it is with the other traffic.
        if cases.len() == 2 && cases[1].params.load.background.is_some() {
            cases.remove(0);
        }
        let [mut case] = cases.try_into().map_err(|_| {
            usage!("tune searches one case; give one value to each option but -t, -Q, -l, -I, -q and --threads")
        })?;
        // The search sets these.
        case.depth_choice = DepthChoice::Given;
        case.list_is_default = false;
        if case.params.length.iters.is_none() && case.params.length.duration_ns.is_none() {
            case.params.set_length(Length::Time(TIME_FOR_A_TRY));
        }
        let slo: Vec<_> = self.slo.into_iter().flat_map(|list| list.0).collect();
        if let Some(verb) = slo.iter().find_map(|limit| limit.verb.filter(|verb| *verb != self.op)) {
            return Err(usage!("there is an objective for {verb}, which this case does not post"));
        }
        Ok(TuningPlan { case, given, slo, confirmations })
    }
}

fn doubling(most: u32) -> Vec<u32> {
    std::iter::successors(Some(1u32), |value| value.checked_mul(2)).take_while(|value| *value <= most.max(1)).collect()
}

impl TuningPlan {
    /// Each knob's values, rising. `usual` is the case as it would run untuned, and `cores` how many it may poll on.
    pub fn ranges(&self, usual: &Params, cores: usize) -> [Vec<u32>; 6] {
        let least_depth = [Knob::PostList, Knob::SignalEvery]
            .map(|knob| self.given[knob as usize].as_ref().map_or(1, |values| values[0]));
        let fits_inline =
            usual.traffic.inline_bytes.is_some_and(|most| (1..=most.into()).contains(&usual.traffic.size_bytes));
        Knob::ALL.map(|knob| {
            self.given[knob as usize].clone().unwrap_or_else(|| match knob {
                Knob::Depth => doubling(least_depth[0].max(least_depth[1]).saturating_mul(4).max(DEEPEST_SEARCHED)),
                Knob::PostList | Knob::SignalEvery => doubling(64),
                Knob::Inline if fits_inline => vec![0, usual.traffic.size_bytes as u32],
                Knob::Inline => vec![0],
                Knob::Qps => doubling(16),
                Knob::Threads => doubling(MOST_THREADS.min(cores as u32)),
            })
        })
    }

    /// Where no depth was given, a case whose depth grows until it fills the link.
    pub fn pilot(&self) -> Option<Case> {
        let mut case = Case { depth_choice: DepthChoice::Growing, ..self.case.clone() };
        (case.params.traffic.depth, case.params.load.background) = (DEEPEST_SEARCHED, None);
        self.given[Knob::Depth as usize].is_none().then_some(case)
    }

    pub fn case_with(&self, settings: Settings) -> Case {
        let mut case = self.case.clone();
        Knob::ALL.into_iter().zip(settings).for_each(|(knob, value)| knob.set(&mut case.params, value));
        case
    }
}
