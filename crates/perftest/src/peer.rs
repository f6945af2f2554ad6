//! `--peer perftest`: the command that the far end must run for a native plan.

use link::control::DEFAULT_PORT;
use model::error::{Result, usage};
use model::hardware::GpuDriver;
use model::plan::{Params, PathParams, Plan, Role};
use model::units::{join, shell_word};
use render::console;
use run::group::{ClientConfig, Target};

use crate::far_end::PerftestPeer;
use crate::far_end::shared_run::PerftestRun;

/// Refuses what perftest cannot take part in, and else prints its command.
pub fn ask_for_server(plan: &Plan, config: &ClientConfig) -> Result<PerftestPeer> {
    let selection = &config.selection;
    let [Target::Host(address)] = &config.targets[..] else {
        return Err(usage!("--peer perftest needs the host where perftest runs; leave out --local and --ssh"));
    };
    if config.token.is_some() {
        return Err(usage!("perftest's protocol has no token; leave out --token-file"));
    } else if selection.rails.is_some() {
        return Err(usage!("perftest runs on one port; use -d in place of --rails"));
    }
    let run = PerftestRun::for_plan(plan)?;
    let params = &plan.cases[0].params;
    let Params { traffic, queues, path, memory, .. } = params;
    let usual = PathParams::default();
    let valued = |flag: &str, value: Option<u32>| value.map(|value| format!("{flag}{value}"));
    let unless = |value: u32, usual: u32| Some(value).filter(|value| *value != usual);
    let gpu = params.gpu_of(Role::Server).map(|(driver, which)| {
        let flag = if driver == GpuDriver::Cuda { "--use_cuda" } else { "--use_rocm" };
        format!("{flag}={}", if let model::hardware::WhichGpu::Numbered(number) = which { number } else { 0 })
    });
    let words = [
        Some(run.command()),
        valued("-p ", address.port.filter(|port| *port != DEFAULT_PORT).map(Into::into)),
        selection.server_device.as_deref().map(|name| format!("-d {}", shell_word(name))),
        valued("-x ", selection.gid_index.map(Into::into)),
        address.host.contains(':').then(|| "--ipv6-addr".into()),
        valued("-t ", Some(traffic.depth).filter(|_| run.bidirectional)),
        valued("-r ", queues.recv_depth.filter(|_| run.op.is_send())),
        (queues.srq && run.op.is_send()).then(|| "--use-srq".into()),
        valued("-o ", queues.outstanding_reads.filter(|_| run.op.fetches())),
        valued("-S ", unless(path.service_level.into(), 0)),
        valued(if *path.rdma_cm { "-T " } else { "--tclass=" }, unless(path.traffic_class.into(), 0)),
        valued("--flow_label=", unless(path.flow_label, 0)),
        valued("--pkey_index=", unless(path.pkey_index.into(), 0)),
        valued("-u ", unless(path.qp_timeout.into(), usual.qp_timeout.into())),
        memory.hugepages.then(|| "--use_hugepages".into()),
        memory.odp.then(|| "--odp".into()),
        (!memory.relaxed_ordering.is_open() && !*memory.relaxed_ordering).then(|| "--disable_pcie_relaxed".into()),
        gpu,
    ];
    console::note(&format!("on {}, run: {}", address.host, join(words.into_iter().flatten(), " ")));
    Ok(PerftestPeer { run, may_be_rdmabench: false })
}
