//! Options or a suite file, turned into validated cases.

pub mod acceptance;
mod access;
mod background;
pub mod collective;
mod data_path;
mod defaults;
mod depth;
mod efa;
mod gpu;
pub mod hostlist;
mod iwarp;
pub mod kv;
mod label;
mod limit;
pub mod load;
pub mod mix;
mod mix_file;
pub mod model_config;
pub mod options;
mod params;
mod pattern;

pub mod required;
mod role;
mod rules;
mod soak;
pub mod suite;
pub mod topology;
mod transport;
pub mod tuning;
pub mod values;
pub mod workload;

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::access::{Access, MOST_BLOCKS};
pub use self::background::{Background, BackgroundFrom};
pub use self::label::{Label, parse_label};
pub use self::limit::{ExpectOptions, Limit, Metric, Relation};
pub use self::load::{HIGHEST_RATE, Spacing};
pub use self::mix::Part;
pub use self::mix_file::parse as parse_mix;
pub use self::params::{
    DataPathParams, GivenFlags, GpuParams, LoadParams, MemoryParams, Params, PathParams, QueueParams, RunParams,
    Switch, Timestamps, TrafficParams, TuningParams, Wait, scope,
};
pub use self::pattern::{Pair, Pattern};

pub use self::defaults::{Defaults, Resolved};
pub use self::depth::{DepthChoice, USUAL_DEPTH};
pub use self::gpu::ServerGpu;
pub use self::role::Role;
pub use self::rules::MTUS;
pub use self::soak::Soak;
use crate::error::{Result, usage};
use crate::hardware::{Opcode, Probing, Transport};
use crate::stats::Definition;

/// The most runs, repeats included, that one command takes on.
pub const MOST_RUNS: u64 = 100_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scenario {
    Lat,
    Bw,
    Load,
    Capacity,
    Migrate,
    Getput,
    Copy,
    Quorum,
    Failover,
    Collective,
    Kv,
    Setup,
}

impl Scenario {
    pub const ALL: [Self; 12] = [
        Self::Lat,
        Self::Bw,
        Self::Load,
        Self::Capacity,
        Self::Migrate,
        Self::Getput,
        Self::Copy,
        Self::Quorum,
        Self::Failover,
        Self::Collective,
        Self::Kv,
        Self::Setup,
    ];

    /// The name of a case that was given none.
    pub fn title(self, params: &Params) -> String {
        if self == Self::Collective {
            return params.subject();
        }
        format!("{self} {}", params.subject()).trim_end().to_owned()
    }

    /// What its samples span, with this verb.
    pub fn latency_definition(self, op: Opcode) -> Definition {
        match self {
            Self::Lat if !op.fetches() => Definition::RoundTrip,
            Self::Lat | Self::Bw | Self::Quorum => Definition::PostToCompletion,
            Self::Load | Self::Capacity => Definition::DueToCompletion,
            Self::Migrate | Self::Getput | Self::Copy | Self::Failover | Self::Collective | Self::Setup => {
                Definition::Step
            }
            Self::Kv => Definition::WholeRequest,
        }
    }

    pub fn is_workload(self) -> bool {
        !matches!(self, Self::Lat | Self::Collective) && !self.fills_its_queues() && !self.is_open_loop()
    }

    /// It posts as fast as its queues allow.
    pub fn fills_its_queues(self) -> bool {
        matches!(self, Self::Bw | Self::Kv)
    }

    pub fn is_open_loop(self) -> bool {
        matches!(self, Self::Load | Self::Capacity)
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One cell of a sweep.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub scenario: Scenario,
    pub params: Params,
    /// The size is a default, so it may shrink to what a datagram holds.
    pub size_is_default: bool,
    pub repeats: u32,
    #[serde(skip)]
    pub defaults: Defaults,
    #[serde(skip)]
    pub depth_choice: DepthChoice,
    /// So it is SRD on EFA.
    #[serde(skip)]
    pub transport_is_default: bool,
    /// So a stream of small messages goes in lists.
    #[serde(skip)]
    pub list_is_default: bool,
    /// `failover`'s method was not given.
    #[serde(skip)]
    pub method_is_default: bool,
    /// The client alone judges these.
    #[serde(skip)]
    pub limits: Vec<Limit>,
    /// The file to copy. A path is never sent to the server.
    #[serde(skip)]
    pub source: Option<PathBuf>,
    /// Its permissions. They are set only as the case is sent, and so are no part of a plan.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file_mode: Option<u32>,
    /// The folder for a server that the client starts.
    #[serde(skip)]
    pub store: Option<PathBuf>,
    /// NCCL's, that a collective took settings from.
    #[serde(skip)]
    pub variables: Vec<String>,
    /// For a collective's hops, from `--tolerance`.
    #[serde(skip)]
    pub tolerance: Option<f64>,
}

impl Case {
    pub fn new(scenario: Scenario, params: Params) -> Self {
        Self {
            name: scenario.title(&params),
            scenario,
            transport_is_default: params.traffic.transport == Transport::Rc,
            params,
            size_is_default: false,
            repeats: 1,
            defaults: Defaults::Current,
            depth_choice: DepthChoice::Given,
            list_is_default: false,
            method_is_default: false,
            limits: Vec::new(),
            source: None,
            file_mode: None,
            store: None,
            variables: Vec::new(),
            tolerance: None,
        }
    }

    /// As far as it is known beforehand.
    pub fn expected_time(&self) -> Duration {
        const USUAL_TRIES: u32 = 16;
        self.params.known_time() * if self.scenario == Scenario::Capacity { USUAL_TRIES } else { 1 }
    }

    /// Each repeat draws other random numbers.
    pub fn for_repeat(&self, repeat: u32) -> Self {
        let mut case = self.clone();
        case.params.load.seed = case.params.load.seed.map(|seed| seed + u64::from(repeat - 1));
        case
    }
}

/// One run of one case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Run {
    pub case: usize,
    pub repeat: u32,
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub suite: Option<String>,
    pub cases: Vec<Case>,
    /// The cases repeat until a signal ends the run.
    pub is_endless: bool,
    /// Each case runs in intervals.
    pub soak: Option<Soak>,
    /// A suite's own.
    pub labels: Vec<Label>,
}

impl Plan {
    /// Refuses a plan in which nothing could run on any device.
    pub fn new(suite: Option<String>, cases: Vec<Case>) -> Result<Self> {
        // The idle runs alone would pass for the whole.
        cases.iter().try_for_each(background::check)?;
        match cases.first().map(Case::check) {
            None => Err(usage!("there is no case to run")),
            Some(Err(error)) if cases.iter().all(|case| case.check().is_err()) => Err(error),
            Some(_) => Ok(Self { suite, cases, is_endless: false, soak: None, labels: Vec::new() }),
        }
    }

    /// These replace the limits that the cases have on the same figures.
    pub fn expect(&mut self, limits: &[Limit]) {
        for case in &mut self.cases {
            case.limits.retain(|own| limits.iter().all(|limit| !limit.is_on_the_figure_of(own)));
            case.limits.extend(limits);
        }
    }

    pub fn has_collectives(&self) -> bool {
        self.cases.iter().any(|case| case.params.is_collective())
    }

    pub fn probing(&self) -> Probing {
        let paths = || self.cases.iter().map(|case| &case.params.path);
        Probing {
            pkey_index: paths().next().map_or(0, |path| path.pkey_index),
            rdma_cm: paths().all(|path| *path.rdma_cm && !path.rdma_cm.is_open()),
            paths: None,
        }
    }

    /// With the first release's values for the settings whose defaults have moved since.
    pub fn with_first_defaults(&self) -> Self {
        let mut plan = self.clone();
        for case in &mut plan.cases {
            case.defaults = Defaults::FirstRelease;
            case.list_is_default = false;
            case.params.data_path.api.get_or_insert(crate::hardware::Api::Post);
        }
        plan
    }

    /// Equal for two plans exactly when their runs are the same.
    pub fn digest(&self) -> String {
        let is_strict =
            |case: &Case| !case.params.memory.relaxed_ordering.is_open() && !*case.params.memory.relaxed_ordering;
        let strict_cases = self.cases.iter().enumerate().filter(|(_, case)| is_strict(case));
        self.digest_with(&crate::units::join(strict_cases.map(|(place, _)| place), " "))
    }

    /// There, relaxed ordering was off whether or not that was given.
    pub fn first_release_digest(&self) -> String {
        self.digest_with("")
    }

    fn digest_with(&self, more: &str) -> String {
        let limits: Vec<_> = self.cases.iter().map(|case| &case.limits).collect();
        let mut text = serde_json::to_vec(&(&self.cases, limits)).unwrap_or_default();
        text.extend(more.bytes());
        format!("{:016x}", xxhash_rust::xxh3::xxh3_64(&text))
    }

    /// Every case runs once before any repeats, so that drift hits all alike.
    pub fn runs(&self) -> Vec<Run> {
        let of_case = |(case, cell): (usize, &Case)| (1..=cell.repeats).map(move |repeat| Run { case, repeat });
        let mut runs: Vec<_> = self.cases.iter().enumerate().flat_map(of_case).collect();
        runs.sort_by_key(|run| run.repeat);
        runs
    }
}

pub fn check_run_count(runs: u64) -> Result<()> {
    if runs > MOST_RUNS {
        return Err(usage!("this expands to {runs} runs, and the limit is {MOST_RUNS}; shorten the lists or split it"));
    }
    Ok(())
}
