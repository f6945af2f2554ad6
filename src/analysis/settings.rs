//! The settings of a case, in words.

use std::time::Duration;

use crate::device::PathParams;
use crate::plan::{Params, Wait};
use crate::report::Outcome;
use crate::units::{Length, format_duration, format_size, join};

/// A setting that a table shows as a column where it varies, and above the table where it does not.
pub struct Setting {
    pub heading: &'static str,
    /// `None` where it does not apply.
    pub value: fn(&Params) -> Option<String>,
}

impl Setting {
    pub fn describe(&self, case: &Outcome) -> Option<String> {
        (self.value)(&case.params).filter(|value| !value.is_empty()).map(|value| format!("{} {value}", self.heading))
    }
}

fn number(value: impl Into<Option<u32>>) -> Option<String> {
    value.into().map(|value| value.to_string())
}

pub const SETTINGS: &[Setting] = &[
    Setting { heading: "transport", value: |params| Some(params.transport.to_string()) },
    Setting { heading: "MTU", value: |params| number(params.mtu_bytes) },
    Setting { heading: "threads", value: |params| number(params.threads) },
    Setting { heading: "QPs", value: |params| number(params.qps) },
    Setting { heading: "depth", value: |params| number(params.depth) },
    Setting { heading: "signal", value: |params| number(params.signal_every) },
    Setting { heading: "list", value: |params| number(params.post_list) },
    Setting { heading: "inline", value: |params| number(params.inline_bytes) },
    Setting { heading: "reads", value: |params| number(params.outstanding_reads) },
    Setting { heading: "receives", value: |params| number(params.recv_depth) },
    Setting {
        heading: "arrivals",
        value: |params| params.arrivals.map(|spacing| format!("{spacing:?}").to_lowercase()),
    },
    Setting { heading: "objective", value: |params| Some(join(&params.slo, " and ")).filter(|slo| !slo.is_empty()) },
    Setting {
        heading: "length",
        value: |params| (params.iters.is_some() || params.duration_ns.is_some()).then(|| length(params.length())),
    },
    Setting { heading: "workload", value: |params| params.workload.as_ref().map(ToString::to_string) },
    Setting { heading: "with", value: |params| Some(extras(params)) },
];

fn length(length: Length) -> String {
    match length {
        Length::Count(count) => format!("{count} msgs"),
        Length::Time(time) => format_duration(Duration::from_nanos(time.as_nanos() as u64)),
    }
}

/// All that is off by default.
fn extras(params: &Params) -> String {
    let flags = [
        (params.bidirectional, "bidirectional"),
        (params.reversed, "reversed"),
        (params.wait == Wait::Event, "events"),
        (params.verify, "verify"),
        (params.rdma_cm, "rdma-cm"),
        (params.srq, "srq"),
        (params.region_per_qp, "region-per-qp"),
        (params.hugepages, "hugepages"),
        (params.odp, "odp"),
        (params.relaxed_ordering, "relaxed-ordering"),
    ];
    let path = params.path;
    let usual = PathParams::default();
    let numbers = [
        ("sges", params.sges, 1),
        ("burst", params.burst.unwrap_or(1), 1),
        ("poll-batch", params.poll_batch.unwrap_or(0), 0),
        ("gap-ns", params.gap_ns.unwrap_or(0) as u32, 0),
        ("service-level", path.service_level.into(), 0),
        ("traffic-class", path.traffic_class.into(), 0),
        ("flow-label", path.flow_label, 0),
        ("pkey-index", path.pkey_index.into(), 0),
        ("qp-timeout", path.qp_timeout.into(), usual.qp_timeout.into()),
        ("retry-count", path.retry_count.into(), usual.retry_count.into()),
    ];
    let flags = flags.into_iter().filter(|(is_on, _)| *is_on).map(|(_, name)| name.to_owned());
    let numbers = numbers
        .into_iter()
        .filter(|(_, value, usual)| value != usual)
        .map(|(name, value, _)| format!("{name}={value}"));
    let working_set =
        params.working_set_bytes.map(|bytes| format!("working-set={}", format_size(bytes).replace(' ', "")));
    join(flags.chain(numbers).chain(working_set), " ")
}

/// The settings that differ among `cases`, and the others in words.
pub fn split<'a>(cases: impl Iterator<Item = &'a Outcome> + Clone) -> (Vec<&'static Setting>, String) {
    let mut varied = Vec::new();
    let mut constant = Vec::new();
    for setting in SETTINGS {
        let mut values = cases.clone().filter_map(|case| (setting.value)(&case.params));
        match values.next() {
            Some(first) if values.any(|value| value != first) => varied.push(setting),
            Some(first) if !first.is_empty() => constant.push(format!("{} {first}", setting.heading)),
            _ => {}
        }
    }
    (varied, constant.join(", "))
}
