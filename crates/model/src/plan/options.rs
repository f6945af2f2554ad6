//! From the options given to a list of cases. Command lines and suite files both go through here.

use clap::Args;

use super::params::{GivenFlags, Setter, scope};
use super::values::{count, ops};
use super::{Case, DepthChoice, Params, Scenario, USUAL_DEPTH, check_run_count};
use crate::error::Result;
use crate::hardware::{Opcode, Transport};
use crate::units::Sweep;

/// The lists that vary faster than the verb, the fastest last. The order numbers a plan's cases.
const INNER_SWEEPS: [&str; 16] = [
    "transport",
    "threads",
    "qps",
    "depth",
    "signal_every",
    "post_list",
    "inline",
    "size",
    "access",
    "regions",
    "working_set",
    "background",
    "background_depth",
    "background_from",
    "background_service_level",
    "background_traffic_class",
];

/// Options that expand into the cases of a scenario.
pub trait CaseOptions: Args {
    fn cases(&self, scenario: Scenario) -> Result<Vec<Case>>;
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

/// The declared options of a [`scope`], and how often to run each case.
#[derive(Args, Clone)]
pub struct SharedOptions<const SCOPE: u8> {
    #[command(flatten)]
    flags: GivenFlags<SCOPE>,
    /// Independent runs of each case, on fresh queue pairs, interleaved across cases [default: 1]
    #[arg(long, value_parser = count, value_name = "N", help_heading = "Run")]
    repeat: Option<u32>,
}

impl<const SCOPE: u8> SharedOptions<SCOPE> {
    pub fn has_size(&self) -> bool {
        self.has("size")
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.flags.get(key).is_some()
    }

    /// Takes an option out, with what each of its values sets.
    pub(super) fn take(&mut self, key: &str) -> Option<Vec<Params>> {
        let (_, Sweep(setters)) = self.flags.0.extract_if(.., |(given, _)| given == key).next()?;
        let of_value = |set: Setter| {
            let mut params = Params::default();
            set(&mut params);
            params
        };
        Some(setters.into_iter().map(of_value).collect())
    }

    pub(super) fn take_repeats(&mut self) -> Option<u32> {
        self.repeat.take()
    }

    /// Lays these options over a scenario's `defaults`.
    pub fn grid(&self, scenario: Scenario, defaults: Params) -> Result<CaseGrid> {
        self.inner_sweeps(self.outer_sweeps(scenario, defaults)?)
    }

    /// As [`Self::grid`], for the scenarios that run plain verbs.
    pub fn verb_grid(&self, scenario: Scenario, ops: &Sweep<Opcode>) -> Result<CaseGrid> {
        let is_lat = scenario == Scenario::Lat;
        let mut defaults = Params::default();
        defaults.traffic.depth = if is_lat { 1 } else { USUAL_DEPTH };
        let set_op = |case: &mut Case, op: Opcode| {
            case.name = format!("{scenario} {op}");
            case.params.traffic.op = op;
            case.params.traffic.size_bytes = if is_lat || op.is_atomic() { 8 } else { 64 << 10 };
            case.size_is_default = !self.has_size();
            case.list_is_default = scenario == Scenario::Bw && self.flags.get("post_list").is_none();
            if !is_lat && self.flags.get("depth").is_none() {
                case.depth_choice = if scenario.is_open_loop() { DepthChoice::Growing } else { DepthChoice::Usual };
            }
        };
        self.inner_sweeps(self.outer_sweeps(scenario, defaults)?.sweep(Some(ops), set_op)?)
    }

    fn outer_sweeps(&self, scenario: Scenario, defaults: Params) -> Result<CaseGrid> {
        let mut case = Case { repeats: self.repeat.unwrap_or(1), ..Case::new(scenario, defaults) };
        if self.flags.get("multicast").is_some_and(|given| given.0.iter().any(turns_multicast_on)) {
            case.params.traffic.transport = Transport::Ud;
        }
        case.transport_is_default =
            case.params.traffic.transport == Transport::Rc && self.flags.get("transport").is_none();
        check_run_count(case.repeats.into())?;
        let keys = self.flags.0.iter().map(|(key, _)| key.as_str());
        self.sweep(CaseGrid(vec![case]), keys.filter(|key| !INNER_SWEEPS.contains(key)))
    }

    fn inner_sweeps(&self, grid: CaseGrid) -> Result<CaseGrid> {
        self.sweep(grid, INNER_SWEEPS.into_iter())
    }

    fn sweep<'a>(&self, grid: CaseGrid, mut keys: impl Iterator<Item = &'a str>) -> Result<CaseGrid> {
        keys.try_fold(grid, |grid, key| grid.sweep(self.flags.get(key), |case, set| set(&mut case.params)))
    }
}

fn turns_multicast_on(set: &Setter) -> bool {
    let mut params = Params::default();
    set(&mut params);
    params.traffic.multicast
}

pub type VerbOptions = SharedOptions<{ scope::VERBS }>;

/// The options of `lat`.
#[derive(Args, Clone)]
pub struct TransferOptions {
    /// send, read, write, write-imm, send-imm, fetch-add or cmp-swap; takes a list
    #[arg(value_parser = ops)]
    op: Sweep<Opcode>,
    #[command(flatten)]
    options: VerbOptions,
}

impl CaseOptions for TransferOptions {
    fn cases(&self, scenario: Scenario) -> Result<Vec<Case>> {
        Ok(self.options.verb_grid(scenario, &self.op)?.0)
    }
}
