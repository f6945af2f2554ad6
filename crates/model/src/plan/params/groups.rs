//! Every setting of a case, declared once: its field, its key in reports and on the wire, its default,
//! its flag and its suite key.
//!
//! The order is that of the JSON keys and the CSV columns, and is part of a plan's digest. So a new
//! setting goes at the end of its group, and is skipped while it has its default.

use clap::builder::EnumValueParser;
use clap::value_parser;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Switch;
use super::flag::scope::{ACCEPT, CHECK, COLLECTIVE, KV, OPEN_LOOP, TIMED_WORKLOAD, VERBS, WORKLOAD};
use super::flag::{BoundFlag, Flag, Heading, declare_params};
use crate::hardware::{Api, GpuChoice, GpuRegistration, Opcode, PathAttr, Transport};
use crate::plan::access::{Access, accesses};
use crate::plan::collective::CollectiveOp;
use crate::plan::values::{
    apis, core_list, count, counts, flow_labels, gpus, mtus, nanos, seed, sizes, small_sizes, transports,
};
use crate::plan::workload::Workload;
use crate::plan::{Background, Limit, Part, Spacing, background};
use crate::units::{parse_length, parse_positive};

const ALL: u8 = ALL_PAIRS | COLLECTIVE;
const ALL_PAIRS: u8 = VERBS | KV | WORKLOAD | ACCEPT;
const TIMED: u8 = VERBS | KV | TIMED_WORKLOAD | COLLECTIVE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Wait {
    Poll,
    Event,
}

/// The clock that ends a latency sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Timestamps {
    Cpu,
    Card,
}

declare_params! {
    traffic: TrafficParams {
        op: Opcode = Opcode::Write;
        transport: Transport = Transport::Rc
            => Flag::list("transport", "NAME", transports, "rc, uc, ud, xrc, dc or srd [default: srd on EFA, else rc]").short('c').taken_by(VERBS | KV);
        size_bytes: u64 = 8
            => Flag::list("size", "BYTES", sizes,
                "Bytes in each message [default: 8 for lat and atomics, 64K for bw, otherwise 4K]").short('s');
        /// Messages outstanding on each queue pair.
        depth: u32 = 1
            => Flag::list("depth", "N", counts,
                "Messages outstanding on each queue pair [default: 1 for lat, 256 for kv, otherwise 128]").short('t').taken_by(VERBS | KV);
        signal_every: Option<u32> = None
            => Flag::list("signal-every", "N", counts,
                "Ask for a completion on every Nth message [default: chosen, and reported]").short('Q').taken_by(VERBS | KV);
        mtu_bytes: Option<u32> = None
            => Flag::list("mtu", "BYTES", mtus,
                "Largest packet payload, 256 to 4096; takes a list [default: the largest that both ends have]")
                .short('m').under(Heading::Run).taken_by(ALL);
        post_list: u32 = 1
            => Flag::list("post-list", "N", counts, "Work requests for each doorbell [default: up to 16 in kv, and in bw for messages of up to 1K; otherwise 1]").short('l').taken_by(VERBS | KV);
        /// Messages up to this size are sent inline.
        inline_bytes: Option<u32> = None
            => Flag::list("inline", "BYTES", small_sizes,
                "Largest message to send inline [default: what both devices allow, up to 256]")
                .short('I').taken_by(VERBS | WORKLOAD);
        /// Queue pairs for each thread.
        qps: u32 = 1
            => Flag::list("qps", "N", counts, "Queue pairs for each thread, or for each connection of a collective [default: 1]")
                .short('q').taken_by(VERBS | KV | COLLECTIVE);
        threads: u32 = 1
            => Flag::list("threads", "N", counts, "Pinned threads at each end [default: 1]").taken_by(VERBS | KV);
        /// Each queue pair sends to a multicast group.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        multicast: bool = false
            => Flag::switch("multicast", "Send on ud to a multicast group. A one-way stream then takes several hosts").advanced();
    }

    run: RunParams {
        bidirectional: bool = false
            => Flag::switch("bidirectional", "Run both directions at once").short('b').taken_by(VERBS | KV);
        /// The server sends, and the client is the target.
        reversed: bool = false
            => Flag::switch("reversed", "Let the server send, and this end be the target").taken_by(VERBS | KV);
        wait: Wait = Wait::Poll
            => Flag::value("wait", "WAIT", EnumValueParser::<Wait>::new(),
                "Busy-poll, or sleep on the completion channel [default: poll]")
                .with(|arg| arg.ignore_case(true)).under(Heading::Run).taken_by(ALL_PAIRS);
        verify: bool = false
            => Flag::switch("verify", "Check the bytes that arrive, which takes time").taken_by(VERBS | KV | COLLECTIVE);
        /// The core of each of the client's threads.
        cpus: Vec<usize> = Vec::new()
            => Flag::value("cpu", "LIST", core_list,
                "Cores to pin this end's threads to, as in 2,4-7 [default: allowed cores near the device]")
                .under(Heading::Run).taken_by(ALL);
        server_cpus: Vec<usize> = Vec::new();
    }

    length: LengthParams {
        /// Measured messages for each queue pair.
        iters: Option<u64> = None
            => Flag::value("iters", "COUNT", parse_positive, "Measure this many messages on each queue pair, or requests of kv, or rounds of a collective")
                .short('n').with(|arg| arg.conflicts_with("duration")).under(Heading::Run).taken_by(TIMED);
        duration_ns: Option<u64> = None
            => Flag::value("duration", "TIME", nanos, "Measure for this long [default: 1s, or 20 rounds of a collective, or 100 of dispatch and combine]")
                .short('D').under(Heading::Run).taken_by(TIMED);
        warmup_iters: Option<u64> = None
            => Flag::value("warmup", "LENGTH", parse_length,
                "A count or a time to run unmeasured first; 0 for none \
                 [default: a tenth of the run, at most 100ms or 1000; 1 round of a collective]")
                .under(Heading::Run).taken_by(TIMED).stored_by(Params::set_warmup);
        warmup_ns: Option<u64> = None;
    }

    queues: QueueParams {
        outstanding_reads: Option<u32> = None
            => Flag::value("outstanding-reads", "N", count,
                "Reads or atomics that the device may have in flight [default: what both devices allow]")
                .short('o').taken_by(VERBS | KV).advanced();
        recv_depth: Option<u32> = None
            => Flag::value("recv-depth", "N", count, "Receives kept posted [default: chosen, and reported]")
                .short('r').advanced();
        recv_post_list: Option<u32> = None
            => Flag::value("recv-post-list", "N", count,
                "Receives for each doorbell [default: chosen, and reported]").advanced();
        srq: bool = false
            => Flag::switch("srq", "Give each thread's queue pairs one shared receive queue, as xrc and dc always do").advanced();
        /// The buffers that each request gathers from or scatters to.
        sges: u32 = 1
            => Flag::value("sges", "N", count,
                "Buffers that each request gathers from or scatters to [default: 1]").advanced();
    }

    memory: MemoryParams {
        /// The memory that each thread's messages cycle through.
        working_set_bytes: Option<u64> = None
            => Flag::list("working-set", "BYTES", sizes,
                "Memory for each thread's messages to cycle through; 0 for one address a queue pair [default: 64M with \
                 --access or --regions; the requests at once in kv; up to 4K a queue pair in a stream of messages up to 2K; \
                 otherwise 0]").taken_by(VERBS | KV);
        hugepages: bool = false
            => Flag::switch("hugepages", "Put buffers in huge pages, on both ends").under(Heading::Run).taken_by(ALL);
        odp: bool = false
            => Flag::switch("odp", "Register memory for on-demand paging").under(Heading::Run).taken_by(ALL);
        relaxed_ordering: Switch = Switch::open(false)
            => Flag::boolean("relaxed-ordering",
                "Let the device reorder its writes to memory [default: on, except in lat write]")
                .advanced().under(Heading::Run).taken_by(ALL);
        #[serde(skip_serializing_if = "Option::is_none")]
        access: Option<Access> = None
            => Flag::list("access", "ORDER", accesses,
                "How messages go through the working set at both ends: sequential or random [default: sequential]");
        /// The registrations that each thread's working set is cut into.
        #[serde(skip_serializing_if = "Option::is_none")]
        regions: Option<u32> = None
            => Flag::list("regions", "N", counts, "Register the working set in this many parts [default: 1]");
    }

    path: PathParams {
        rdma_cm: Switch = Switch::open(false)
            => Flag::boolean("rdma-cm", "Connect through rdma_cm [default: on iWARP, for multicast on InfiniBand, and in getput and copy]")
                .short('R').under(Heading::Run).taken_by(ALL);
        service_level: u8 = 0
            => Flag::value("service-level", "N", value_parser!(u8).range(..16), "Service level, 0 to 15 [default: 0]")
                .advanced().under(Heading::Path).taken_by(ALL | CHECK);
        traffic_class: u8 = 0
            => Flag::value("traffic-class", "N", value_parser!(u8),
                "Traffic class of the global route header [default: 0]")
                .advanced().under(Heading::Path).taken_by(ALL | CHECK);
        flow_label: u32 = 0
            => Flag::list("flow-label", "N", flow_labels,
                "Flow label, which on RoCE chooses the path, or spread for another on each queue pair; takes a list [default: 0]")
                .advanced().under(Heading::Path).taken_by(ALL | CHECK)
                .stored_by(|params, label| (params.path.flow_label, params.path.spread_labels) = (label.unwrap_or(0), label.is_none()));
        pkey_index: u16 = 0
            => Flag::value("pkey-index", "N", value_parser!(u16), "Index of the partition key [default: 0]")
                .advanced().under(Heading::Path).taken_by(ALL | CHECK);
        /// An acknowledgement is awaited for 4.096 µs times 2 to this power.
        qp_timeout: u8 = 14
            => Flag::value("qp-timeout", "N", value_parser!(u8).range(..32),
                "Wait 4.096 µs times 2 to this power for an acknowledgement [default: 14, or 20 in a collective]")
                .advanced().under(Heading::Path).taken_by(ALL);
        retry_count: u8 = 7
            => Flag::value("retry-count", "N", value_parser!(u8).range(..8),
                "Retransmissions before a request fails, 0 to 7 [default: 7]")
                .advanced().under(Heading::Path).taken_by(ALL);
        /// A flow's queue pairs have the flow labels from 1 on.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        spread_labels: bool = false;
    }

    tuning: TuningParams {
        /// Each queue pair's memory is registered apart.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        region_per_qp: bool = false
            => Flag::switch("region-per-qp", "Register each queue pair's memory apart").advanced();
        /// The most completions that one poll takes.
        #[serde(skip_serializing_if = "Option::is_none")]
        poll_batch: Option<u32> = None
            => Flag::value("poll-batch", "N", count, "The most completions that one poll takes [default: 64]")
                .advanced();
        /// The pause before each message.
        #[serde(skip_serializing_if = "Option::is_none")]
        gap_ns: Option<u64> = None
            => Flag::value("gap", "TIME", nanos, "Pause this long before each message").advanced();
        /// Every latency sample is kept, for printing.
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        keep_samples: bool = false;
    }

    load: LoadParams {
        /// Uniform arrivals come this many at a time.
        #[serde(skip_serializing_if = "Option::is_none")]
        burst: Option<u32> = None
            => Flag::value("burst", "N", count, "Let uniform arrivals come this many at a time")
                .under(Heading::Arrivals).taken_by(OPEN_LOOP);
        /// The offered rate, over all threads and both directions.
        #[serde(skip_serializing_if = "Option::is_none")]
        rate_per_sec: Option<f64> = None;
        #[serde(skip_serializing_if = "Option::is_none")]
        arrivals: Option<Spacing> = None
            => Flag::value("arrivals", "ARRIVALS", EnumValueParser::<Spacing>::new(),
                "How messages are spaced [default: poisson]")
                .with(|arg| arg.ignore_case(true)).under(Heading::Arrivals).taken_by(OPEN_LOOP);
        #[serde(skip_serializing_if = "Option::is_none")]
        seed: Option<u64> = None
            => Flag::value("seed", "N", seed, "Seeds all that is random; each repeat takes the next [default: 1]")
                .under(Heading::Run).taken_by(OPEN_LOOP | KV | COLLECTIVE);
        /// With a mix, `op` is that of its first part and `size_bytes` that of its largest.
        #[serde(skip_serializing_if = "Vec::is_empty")]
        mix: Vec<Part> = Vec::new();
        #[serde(skip_serializing_if = "Vec::is_empty")]
        slo: Vec<Limit> = Vec::new();
        /// Given where `rate_per_sec` is this share of the measured peak.
        #[serde(skip_serializing_if = "Option::is_none")]
        share_of_peak: Option<f64> = None;
        /// Other traffic on the same path.
        #[serde(skip_serializing_if = "Option::is_none")]
        background: Option<Background> = None
            => Flag::list("background", "VERB:SIZE[@RATE]", background::idle_and_loaded,
                "Run each case on the idle path, and then beside this traffic, which fills the path unless it has a \
                 rate; takes a list").under(Heading::Background);
    }

    data_path: DataPathParams {
        #[serde(skip_serializing_if = "Option::is_none")]
        api: Option<Api> = None
            => Flag::list("api", "NAME", apis,
                "How to post: post (ibv_post_send), wr (ibv_wr_*) or mlx5 (WQEs written directly) \
                 [default: wr on mlx5, EFA and software, else post]").taken_by(ALL);
        /// The provider takes no locks.
        #[serde(skip_serializing_if = "Option::is_none")]
        thread_domain: Option<bool> = None
            => Flag::boolean("thread-domain",
                "Put each thread's queues in a thread domain, so that the provider takes no locks \
                 [default: where both ends can, except with --api post]").advanced().under(Heading::Run).taken_by(ALL);
        #[serde(skip_serializing_if = "Option::is_none")]
        timestamps: Option<Timestamps> = None
            => Flag::value("timestamps", "CLOCK", EnumValueParser::<Timestamps>::new(),
                "End each latency sample when the CPU polls its completion, or when the card wrote it [default: cpu]")
                .with(|arg| arg.ignore_case(true)).under(Heading::Run);
        /// With `--rails`, how many there are. Those that could not run count too.
        #[serde(skip_serializing_if = "Option::is_none")]
        rails: Option<u32> = None;
    }

    gpu: GpuParams {
        /// Whose memory holds the client's messages.
        #[serde(skip_serializing_if = "Option::is_none")]
        gpu: Option<GpuChoice> = None
            => Flag::list("gpu", "GPU", gpus,
                "Put both ends' buffers on a GPU: none, cuda or rocm for the one nearest each port, or cuda:N or \
                 rocm:N; takes a list [default: none]").under(Heading::Gpu).taken_by(VERBS | KV | ACCEPT | COLLECTIVE);
        #[serde(skip_serializing_if = "Option::is_none")]
        server_gpu: Option<GpuChoice> = None
            => Flag::list("server-gpu", "GPU", gpus, "The same for the server alone [default: as --gpu]")
                .under(Heading::Gpu).taken_by(VERBS | KV | ACCEPT);
        #[serde(skip_serializing_if = "Option::is_none")]
        gpu_registration: Option<GpuRegistration> = None
            => Flag::value("gpu-registration", "WAY", EnumValueParser::<GpuRegistration>::new(),
                "How the card is given GPU memory [default: the first that works of data-direct, dmabuf and peermem]")
                .with(|arg| arg.ignore_case(true)).under(Heading::Gpu).taken_by(VERBS | KV | ACCEPT | COLLECTIVE);
        /// Given where it differs from `gpu_registration`.
        #[serde(skip_serializing_if = "Option::is_none")]
        server_gpu_registration: Option<GpuRegistration> = None;
    }

    collective: CollectiveParams {
        /// With one, `size_bytes` is of the whole buffer, `iters` counts rounds, and `qps` are of each connection.
        #[serde(skip_serializing_if = "Option::is_none")]
        collective: Option<CollectiveOp> = None;
        #[serde(skip_serializing_if = "Option::is_none")]
        ranks: Option<u32> = None;
        /// The GPUs that each rank stands for.
        #[serde(skip_serializing_if = "Option::is_none")]
        gpus_per_host: Option<u32> = None
            => Flag::value("gpus-per-host", "N", count, "The GPUs that each rank stands for [default: its number of rails]")
                .under(Heading::Collective).taken_by(COLLECTIVE);
        /// The rings on each rail.
        #[serde(skip_serializing_if = "Option::is_none")]
        channels: Option<u32> = None
            => Flag::list("channels", "N", counts, "Rings on each rail; takes a list [default: 2]")
                .under(Heading::Collective).taken_by(COLLECTIVE);
        /// Each slice is cut among its connection's queue pairs.
        #[serde(skip_serializing_if = "Option::is_none")]
        split_data: Option<bool> = None
            => Flag::boolean("split-data",
                "Cut each slice among a connection's queue pairs, which otherwise take turns [default: false]")
                .advanced().under(Heading::Collective).taken_by(COLLECTIVE);
        /// A slice above 8 KiB is a write, and then an empty write-with-immediate.
        #[serde(skip_serializing_if = "Option::is_none")]
        adaptive_routing: Option<bool> = None
            => Flag::boolean("adaptive-routing",
                "Send a slice above 8K as a write and an empty write-imm, so that switches may spread it \
                 [default: on InfiniBand]").advanced().under(Heading::Collective).taken_by(COLLECTIVE);
        /// In `dispatch` and `combine`, where `size_bytes` is of one token, and `tokens` are those of each GPU.
        #[serde(skip_serializing_if = "Option::is_none")]
        experts: Option<u32> = None;
        #[serde(skip_serializing_if = "Option::is_none")]
        experts_per_token: Option<u32> = None;
    }

    kv: KvParams {
        /// A preset, or a config's path.
        #[serde(skip_serializing_if = "Option::is_none")]
        model: Option<String> = None;
        /// With these, `size_bytes` is of one page of one layer, and `iters` counts requests.
        #[serde(skip_serializing_if = "Option::is_none")]
        layers: Option<u32> = None;
        #[serde(skip_serializing_if = "Option::is_none")]
        tokens: Option<u32> = None;
        #[serde(skip_serializing_if = "Option::is_none")]
        page_tokens: Option<u32> = None;
        #[serde(skip_serializing_if = "Option::is_none")]
        tp: Option<u32> = None;
        #[serde(skip_serializing_if = "Option::is_none")]
        element_bytes: Option<u32> = None;
        /// That each thread has at once.
        #[serde(skip_serializing_if = "Option::is_none")]
        requests: Option<u32> = None;
    }
}

impl PathParams {
    pub fn attr(&self) -> PathAttr {
        let Self { service_level, traffic_class, flow_label, qp_timeout, retry_count, .. } = *self;
        PathAttr { service_level, traffic_class, flow_label, qp_timeout, retry_count }
    }
}
