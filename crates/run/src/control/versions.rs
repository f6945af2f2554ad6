//! Refusing an option that the far end would ignore.
//!
//! A server finds the settings that it does not know, and refuses the case. The first release does
//! neither, so a client checks on its behalf.

use model::error::{Error, Result, require, unsupported};
use model::hardware::Transport;
use model::plan::{Case, Params, Scenario};
use model::units::{join, printable};
use serde_json::Value;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The one that does not state its version.
const FIRST_RELEASE: &str = "0.1.0 (the first release)";

/// Every key, at any depth, of a case in the first release. Nothing is ever added.
const FIRST_RELEASE_KEYS: &str = "name scenario params size_is_default repeats seats place of op transport size_bytes \
    depth signal_every mtu_bytes post_list inline_bytes qps threads bidirectional reversed wait verify cpus \
    server_cpus iters duration_ns warmup_iters warmup_ns outstanding_reads recv_depth recv_post_list srq sges \
    working_set_bytes hugepages odp relaxed_ordering rdma_cm service_level traffic_class flow_label pkey_index \
    qp_timeout retry_count region_per_qp poll_batch gap_ns keep_samples burst rate_per_sec arrivals seed mix weight \
    slo metric relation bound workload migrate memory_bytes regions rounds page_bytes dirty share bytes_per_sec \
    max_downtime_ns getput batch register copy total_bytes quorum replicas failover";

/// The keys of `sent` that have a value, and that were lost in reading it as `understood`.
pub(super) fn unknown_keys(sent: &Value, understood: &Value) -> Vec<String> {
    let is_unset = |value: &Value| value.is_null() || *value == false || value.as_array().is_some_and(Vec::is_empty);
    match sent {
        Value::Object(entries) => {
            let in_entry = |(key, value): (&String, &Value)| match understood.get(key) {
                Some(known) => unknown_keys(value, known),
                None => Vec::from_iter((!is_unset(value)).then(|| key.clone())),
            };
            entries.iter().flat_map(in_entry).collect()
        }
        Value::Array(items) => (0..items.len()).flat_map(|at| unknown_keys(&items[at], &understood[at])).collect(),
        _ => Vec::new(),
    }
}

fn keep_first_release_keys(value: &mut Value) {
    match value {
        Value::Object(entries) => {
            entries.retain(|key, _| FIRST_RELEASE_KEYS.split(' ').any(|known| known == key));
            entries.values_mut().for_each(keep_first_release_keys);
        }
        Value::Array(items) => items.iter_mut().for_each(keep_first_release_keys),
        _ => {}
    }
}

fn refusal(options: &[String], server: Option<&str>, client: Option<&str>) -> Error {
    let short = |text: &str| printable(text).chars().take(64).collect::<String>();
    let options = join(options.iter().take(8).map(|option| short(option)), ", ");
    let [server, client] = [server, client].map(|version| short(version.unwrap_or(FIRST_RELEASE)));
    unsupported!(
        "the server's rdmabench, {server}, does not know {options}, which the client's, {client}, asks for; update \
         the server, or leave that out"
    )
}

/// For a server.
pub fn check_known(unknown_keys: &[String], client_version: Option<&str>) -> Result<()> {
    if unknown_keys.is_empty() { Ok(()) } else { Err(refusal(unknown_keys, Some(VERSION), client_version)) }
}

/// For a client whose server is the first release. A default that it cannot follow is turned off.
pub fn fit_to_first_release(case: &mut Case, chosen: &[String]) -> Result<()> {
    require!(
        case.file_mode.take().is_none_or(|mode| mode & 0o044 == 0o044),
        "the server's rdmabench, {FIRST_RELEASE}, would let everyone read this file, which its own mode does not; update the server"
    );
    if case.scenario == Scenario::Bw && !case.params.load.mix.is_empty() {
        return Err(refusal(&["a mix in bw".into()], None, Some(VERSION)));
    }
    if !Transport::CLASSIC.contains(&case.params.traffic.transport) {
        return Err(refusal(&[format!("-c {}", case.params.traffic.transport)], None, Some(VERSION)));
    }
    case.params.memory.working_set_bytes.take_if(|bytes| *bytes == 0);
    let sent = serde_json::json!(case);
    let mut understood = sent.clone();
    keep_first_release_keys(&mut understood);
    for (key, implied) in Params::implied_by_first_release() {
        if sent["params"][key] == implied {
            understood["params"][key] = implied;
        }
    }
    let mut unknown = unknown_keys(&sent, &understood);
    // Its workloads send nothing inline.
    let inline_bytes = &mut case.params.traffic.inline_bytes;
    if case.params.workload.as_ref().is_some_and(|workload| workload.server_posts()) && *inline_bytes > Some(0) {
        if chosen.iter().any(|key| key == "inline_bytes") {
            *inline_bytes = Some(0);
        } else {
            unknown.push(format!("--inline in {}", case.scenario));
        }
    }
    if unknown.is_empty() { Ok(()) } else { Err(refusal(&unknown, None, Some(VERSION))) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::control::messages::RunRequest;

    #[test]
    fn a_setting_from_a_later_version_is_found_at_any_depth() {
        let mut sent = json!(Case::new(Scenario::Load, Params::default()));
        sent["params"]["mix"] = json!([{ "op": "read", "size_bytes": 8, "weight": 1, "tier": "far" }]);
        sent["params"]["planes"] = json!(2);
        sent["params"]["unset"] = Value::Null;
        sent["background"] = json!({ "op": "write" });
        assert_eq!(RunRequest::try_from(sent).unwrap().unknown_keys, ["tier", "planes", "background"]);
    }

    #[test]
    fn a_setting_that_the_first_release_lacks_is_refused_for_it() {
        let mut case = Case::new(Scenario::Bw, Params::default());
        assert_eq!(fit_to_first_release(&mut case, &[]), Ok(()));
        case.params.gpu.gpu = "cuda".parse().ok();
        let refusal = fit_to_first_release(&mut case, &[]).unwrap_err().to_string();
        assert!(refusal.contains("(the first release), does not know gpu,"), "{refusal}");
    }
}
