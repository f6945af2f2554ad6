//! The perftest command that comes nearest to a case of `bw`.

use std::time::Duration;

use device::PortSelection;
use model::hardware::{Api, GpuChoice, Transport};
use model::plan::{Params, Role, Wait};
use model::units::{join, shell_word};

use crate::far_end::shared_run::{CmUse, PerftestRun, Sizes};

/// Without the host. `None` where perftest has nothing like it.
pub fn equivalent_command(params: &Params, selection: &PortSelection) -> Option<String> {
    let Params { traffic, run, path, .. } = params;
    let gpu = Role::BOTH.into_iter().find_map(|role| params.gpu_of(role));
    if params.data_path.rails.is_some() || params.load.background.is_some() || traffic.size_bytes == 0 {
        return None;
    }
    let shared = PerftestRun {
        is_lat: false,
        op: traffic.op,
        transport: traffic.transport,
        multicast: traffic.multicast,
        sizes: Sizes::One,
        size_bytes: traffic.size_bytes,
        size_is_given: true,
        iters: 0,
        duration: Some(Duration::from_secs(5)),
        qps: traffic.qps.saturating_mul(traffic.threads),
        bidirectional: run.bidirectional,
        reversed: run.reversed,
        in_gbits: true,
        cm: if *path.rdma_cm { CmUse::ControlAndData } else { CmUse::Nothing },
        mtu_bytes: traffic.mtu_bytes,
    };
    // perftest takes a list only if it is a multiple of the signaling.
    let is_allowed = |every: &u32| traffic.post_list == 1 || traffic.post_list.is_multiple_of(*every);
    let signal_every = traffic.signal_every.filter(is_allowed).unwrap_or(traffic.post_list);
    let flag = |applies: bool, flag: &str| applies.then(|| flag.to_owned());
    let on_gpu = |(driver, which)| {
        let written = GpuChoice(Some((driver, which))).to_string();
        let index = written.split_once(':').and_then(|(_, index)| index.parse::<u32>().ok()).unwrap_or(0);
        format!("--use_{}={index}", written.split(':').next().unwrap_or_default())
    };
    let words = [
        Some(shared.command()),
        Some(format!("-t {} -Q {signal_every}", traffic.depth)),
        flag(traffic.post_list > 1, &format!("-l {}", traffic.post_list)),
        traffic.inline_bytes.map(|bytes| format!("-I {bytes}")),
        selection.device.as_ref().filter(|name| *name != "shm").map(|name| format!("-d {}", shell_word(name))),
        selection.port.map(|port| format!("-i {port}")),
        if traffic.transport == Transport::Srd { None } else { selection.gid_index.map(|index| format!("-x {index}")) },
        flag(path.service_level > 0, &format!("-S {}", path.service_level)),
        flag(path.traffic_class > 0, &format!("--tclass={}", path.traffic_class)),
        flag(run.wait == Wait::Event, "-e"),
        flag(params.queues.srq, "--use-srq"),
        flag(params.memory.hugepages, "--use_hugepages"),
        flag(params.memory.odp, "--odp"),
        flag(params.data_path.api == Some(Api::Post), "--use_old_post_send"),
        gpu.map(on_gpu),
    ];
    Some(join(words.into_iter().flatten(), " "))
}
