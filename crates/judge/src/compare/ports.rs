//! An acceptance is followed by host and port. Its partners, its pilots and its depths change from run to run.

use model::hardware::{Api, Opcode};
use model::plan::{Case, Params, Scenario};
use model::report::{Origin, Outcome, PortFigures, Report, Status, Throughput};
use model::stats::{Definition, Latency};

/// Puts in place of an acceptance's results one for what each port sent, and one for what it received.
pub fn by_port(mut report: Report, names_hosts: bool) -> Report {
    let Some(verdict) = &report.verdict else { return report };
    let mut params = Params::default();
    (params.traffic.op, params.traffic.size_bytes, params.data_path.api) = (Opcode::Write, 64 << 10, Some(Api::Wr));
    if let Some(run) = report.results.last() {
        let (gpu, path) = (&run.params.gpu, &run.params.path);
        (params.gpu.gpu, params.gpu.server_gpu) = (gpu.gpu, gpu.server_gpu);
        (params.path.service_level, params.path.traffic_class) = (path.service_level, path.traffic_class);
    }
    let blank = Outcome::new(&Case::new(Scenario::Bw, params));
    let mut results = Vec::new();
    for port in &verdict.ports {
        for is_received in [false, true] {
            let mut outcome = Outcome { case: results.len(), ..one_way(&blank, port, is_received) };
            let host = port.place.hostname.clone().filter(|_| names_hosts);
            outcome.details.origin = Some(Origin { host, device: port.place.device.clone(), other_memory: None });
            results.push(outcome);
        }
    }
    report.results = results;
    report
}

fn one_way(blank: &Outcome, port: &PortFigures, is_received: bool) -> Outcome {
    let mut outcome = blank.clone();
    outcome.name = format!("{} {}", port.place, if is_received { "receives" } else { "sends" });
    outcome.params.run.reversed = is_received;
    let gbits_per_sec = if is_received { port.received_gbits_per_sec } else { port.sent_gbits_per_sec };
    outcome.flow = Throughput { gbits_per_sec, ..Throughput::default() };
    if gbits_per_sec.is_none() {
        (outcome.status, outcome.error) = (Status::Failed, Some("it was not measured".into()));
    }
    if !is_received && port.p50_ns.is_some() {
        outcome.latency = Some(Latency { p50_ns: port.p50_ns, ..Latency::unknown(Definition::PostToCompletion) });
    }
    outcome
}
