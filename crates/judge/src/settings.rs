//! The settings of a case, in words.

use std::sync::LazyLock;
use std::time::Duration;

use model::hardware::{GpuChoice, Opcode};
use model::plan::collective::USUAL_QP_TIMEOUT;
use model::plan::{Params, Role, Scenario};
use model::report::{Origin, Outcome, Status};
use model::units::{Length, counted, format_duration, format_size, join, printable};
use serde_json::{Value, json};

/// A setting that a table shows as a column where it varies, and above the table where it does not.
pub struct Setting {
    pub heading: &'static str,
    /// `None` where it does not apply.
    pub value: fn(&Outcome) -> Option<String>,
}

impl PartialEq for Setting {
    fn eq(&self, other: &Self) -> bool {
        self.heading == other.heading
    }
}

impl Setting {
    /// Its values among the cases that it applies to.
    fn values<'a>(&self, cases: impl Iterator<Item = &'a Outcome> + Clone) -> impl Iterator<Item = String> {
        // What a case lacks only because it never ran must not look like a difference.
        let skips_unsettled = *self == EXTRAS && cases.clone().any(has_defaults);
        cases.filter(move |case| !skips_unsettled || has_defaults(case)).filter_map(self.value)
    }

    pub fn varies<'a>(&self, cases: impl Iterator<Item = &'a Outcome> + Clone) -> bool {
        let mut values = self.values(cases);
        values.next().is_some_and(|first| values.any(|value| value != first))
    }

    pub fn describe(&self, case: &Outcome) -> Option<String> {
        (self.value)(case).filter(|value| is_worth_saying(value)).map(|value| format!("{} {value}", self.heading))
    }
}

fn is_worth_saying(value: &str) -> bool {
    !["", "none"].contains(&value)
}

fn number(value: impl Into<Option<u32>>) -> Option<String> {
    value.into().map(|value| value.to_string())
}

/// For a setting that a collective's pattern fixes, and that `setup` lacks.
fn of_plain(case: &Outcome, value: impl Into<Option<u32>>) -> Option<String> {
    if case.params.is_collective() || case.scenario == Scenario::Setup { None } else { number(value) }
}

fn of_origin(case: &Outcome, part: fn(&Origin) -> &Option<String>) -> Option<String> {
    case.details.origin.as_ref().map(|origin| printable(part(origin).as_deref().unwrap_or_default()))
}

pub const THREADS: Setting = Setting {
    heading: "threads",
    value: |Outcome { params, .. }| number((!params.is_collective()).then_some(params.traffic.threads)),
};
pub const WORKLOAD: Setting =
    Setting { heading: "workload", value: |Outcome { params, .. }| params.workload.as_ref().map(ToString::to_string) };
pub const EXTRAS: Setting = Setting { heading: "with", value: |case| Some(extras(case)) };

const SETTINGS: &[Setting] = &[
    Setting { heading: "host", value: |case| of_origin(case, |origin| &origin.host) },
    Setting { heading: "device", value: |case| of_origin(case, |origin| &origin.device) },
    Setting { heading: "memory", value: |case| of_origin(case, |origin| &origin.other_memory) },
    Setting { heading: "model", value: |Outcome { params, .. }| params.kv.model.as_deref().map(printable) },
    Setting { heading: "TP", value: |Outcome { params, .. }| number(params.kv.tp) },
    Setting { heading: "tokens", value: |Outcome { params, .. }| number(params.kv.tokens) },
    Setting { heading: "page", value: |Outcome { params, .. }| number(params.kv.page_tokens) },
    Setting { heading: "element", value: |Outcome { params, .. }| Some(format_size(params.kv.element_bytes?.into())) },
    Setting { heading: "requests", value: |Outcome { params, .. }| number(params.kv.requests) },
    Setting { heading: "ranks", value: |Outcome { params, .. }| number(params.collective.ranks) },
    Setting { heading: "GPUs a host", value: |Outcome { params, .. }| number(params.collective.gpus_per_host) },
    Setting {
        heading: "channels",
        value: |Outcome { params, .. }| {
            number(params.collective.channels.filter(|_| params.collective.experts.is_none()))
        },
    },
    Setting {
        heading: "experts",
        value: |Outcome { params, .. }| {
            Some(format!("{} of {}", params.collective.experts_per_token?, params.collective.experts?))
        },
    },
    Setting { heading: "transport", value: |Outcome { params, .. }| Some(transport(params)) },
    Setting {
        heading: "receivers",
        value: |case| number(Some(case.details.receivers.len() as u32).filter(|count| *count > 0)),
    },
    Setting { heading: "MTU", value: |Outcome { params, .. }| number(params.traffic.mtu_bytes) },
    THREADS,
    Setting { heading: "QPs", value: |Outcome { params, .. }| number(params.traffic.qps) },
    Setting {
        heading: "depth",
        value: |Outcome { params, .. }| number((!params.is_collective()).then_some(params.traffic.depth)),
    },
    Setting { heading: "signal", value: |Outcome { params, .. }| number(params.traffic.signal_every) },
    Setting {
        heading: "list",
        value: |case| {
            of_plain(case, Some(case.params.traffic.post_list).filter(|list| *list > 1 || has_defaults(case)))
        },
    },
    Setting { heading: "inline", value: |case| of_plain(case, case.params.traffic.inline_bytes) },
    Setting { heading: "reads", value: |Outcome { params, .. }| number(params.queues.outstanding_reads) },
    Setting { heading: "receives", value: |Outcome { params, .. }| number(params.queues.recv_depth) },
    Setting { heading: "API", value: |Outcome { params, .. }| params.data_path.api.map(|api| api.to_string()) },
    Setting { heading: "rails", value: |Outcome { params, .. }| number(params.data_path.rails) },
    Setting { heading: "GPU", value: |Outcome { params, .. }| Some(gpus(params)) },
    Setting {
        heading: "arrivals",
        value: |Outcome { params, .. }| params.load.arrivals.map(|spacing| format!("{spacing:?}").to_lowercase()),
    },
    Setting {
        heading: "of peak",
        value: |Outcome { params, .. }| {
            params.load.share_of_peak.map(|share| format!("{}%", (share * 1e4).round() / 100.0))
        },
    },
    Setting {
        heading: "background",
        value: |Outcome { params, .. }| {
            Some(params.load.background.map_or("none".into(), |traffic| traffic.to_string()))
        },
    },
    Setting {
        heading: "objective",
        value: |Outcome { params, .. }| Some(join(&params.load.slo, " and ")).filter(|slo| !slo.is_empty()),
    },
    Setting {
        heading: "length",
        value: |Outcome { params, .. }| {
            (params.length.iters.is_some() || params.length.duration_ns.is_some()).then(|| length(params))
        },
    },
    WORKLOAD,
    EXTRAS,
];

pub fn transport(params: &Params) -> String {
    format!("{}{}", params.traffic.transport, if params.traffic.multicast { " multicast" } else { "" })
}

/// The client's, and the server's where that differs.
pub(super) fn gpus(params: &Params) -> String {
    let mut ends = Role::BOTH.map(|role| GpuChoice(params.gpu_of(role))).to_vec();
    ends.dedup();
    join(ends, "/")
}

fn length(params: &Params) -> String {
    match params.length() {
        Length::Count(count) if params.is_collective() => counted(count, "round"),
        Length::Count(count) if params.descriptors().is_some() => counted(count, "request"),
        Length::Count(count) => format!("{count} msgs"),
        Length::Time(time) => format_duration(Duration::from_nanos(time.as_nanos() as u64)),
    }
}

/// The keys of `params` that a table shows in some other place.
const SHOWN_ELSEWHERE: [&str; 40] = [
    "experts",
    "experts_per_token",
    "model",
    "layers",
    "tokens",
    "page_tokens",
    "tp",
    "element_bytes",
    "requests",
    "collective",
    "ranks",
    "gpus_per_host",
    "channels",
    "background",
    "share_of_peak",
    "op",
    "transport",
    "multicast",
    "size_bytes",
    "depth",
    "signal_every",
    "mtu_bytes",
    "post_list",
    "inline_bytes",
    "qps",
    "threads",
    "outstanding_reads",
    "recv_depth",
    "recv_post_list",
    "rate_per_sec",
    "arrivals",
    "mix",
    "slo",
    "workload",
    "api",
    "rails",
    "gpu",
    "server_gpu",
    "gpu_registration",
    "server_gpu_registration",
];

/// Every other setting that differs from its default, so that a new one needs no line here.
fn extras(case: &Outcome) -> String {
    static DEFAULTS: LazyLock<Value> = LazyLock::new(|| {
        let mut defaults = json!(Params::default());
        for (key, implied) in Params::implied_by_first_release() {
            defaults[key] = implied;
        }
        defaults
    });
    let params = case.identifying_params();
    let Value::Object(settings) = json!(params) else { return String::new() };
    // The default follows the size, and would split a sweep into rows with and without it.
    let cycles_as_usual = params.memory.working_set_bytes == params.usual_working_set();
    let always_shares = params.traffic.transport.has_target_qps();
    let is_implied = |key: &str| match key {
        "working_set_bytes" if case.scenario == Scenario::Kv => {
            params.memory.working_set_bytes == params.ample_working_set()
        }
        "working_set_bytes" => cycles_as_usual,
        "rdma_cm" => case.scenario == Scenario::Setup,
        "access" => case.scenario == Scenario::Kv,
        "srq" => always_shares,
        "qp_timeout" => params.is_collective() && params.path.qp_timeout == USUAL_QP_TIMEOUT,
        "split_data" | "adaptive_routing" => settings[key] == false,
        _ => false,
    };
    let is_extra =
        |key: &str| !(SHOWN_ELSEWHERE.contains(&key) || Params::INCIDENTAL.contains(&key) || is_implied(key));
    let polls_memory = case.scenario == Scenario::Lat && params.traffic.op == Opcode::Write;
    let is_usually_relaxed = json!(has_defaults(case) && params.data_path.api.is_some() && !polls_memory);
    let default = |key: &str| match key {
        "relaxed_ordering" => &is_usually_relaxed,
        "qp_timeout" if params.is_collective() => &Value::Null,
        _ => &DEFAULTS[key],
    };
    let mut changed: Vec<_> = settings.iter().filter(|(key, value)| is_extra(key) && *value != default(key)).collect();
    changed.sort_by_key(|(_, value)| value.is_number());
    let describe = |(key, value): (&String, &Value)| {
        let name = key.replace('_', "-");
        match (name.strip_suffix("-bytes").zip(value.as_u64()), value) {
            (Some((name, bytes)), _) => format!("{name}={}", format_size(bytes).replace(' ', "")),
            (_, Value::Bool(true)) => name,
            _ if key == "wait" => "events".into(),
            (_, Value::String(text)) => format!("{name}={text}"),
            _ => format!("{name}={value}"),
        }
    };
    join(changed.into_iter().map(describe), " ")
}

/// A case that was never set up lacks the defaults that depend on its ports.
fn has_defaults(case: &Outcome) -> bool {
    case.status != Status::Skipped
        && (case.params.traffic.mtu_bytes.is_some() || case.params.data_path.timestamps.is_some())
        && !case.params.memory.relaxed_ordering.is_open()
}

/// The settings that tell a case from the others of its name and size, each after a comma.
pub fn distinction<'a>(case: &Outcome, all: impl Iterator<Item = &'a Outcome> + Clone) -> String {
    let size = |case: &Outcome| case.params.traffic.size_bytes;
    let varied = varied(all.filter(|other| other.name == case.name && size(other) == size(case)));
    varied.into_iter().filter_map(|setting| Some(format!(", {}", setting.describe(case)?))).collect()
}

/// The settings that differ among `cases`.
pub fn varied<'a>(cases: impl Iterator<Item = &'a Outcome> + Clone) -> Vec<&'static Setting> {
    SETTINGS.iter().filter(|setting| setting.varies(cases.clone())).collect()
}

/// The other settings, in words.
pub fn shared<'a>(cases: impl Iterator<Item = &'a Outcome> + Clone) -> String {
    let mut words = Vec::new();
    for setting in SETTINGS.iter().filter(|setting| !setting.varies(cases.clone())) {
        if let Some(value) = setting.values(cases.clone()).next().filter(|value| is_worth_saying(value)) {
            words.push(format!("{} {value}", setting.heading));
        }
    }
    words.join(", ")
}
