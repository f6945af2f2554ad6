//! perftest's flags and defaults, as a plan.

use std::time::Duration;

use device::host::cpu::cores_of_node;
use model::error::{Result, require};
use model::hardware::{Api, GpuChoice, GpuDriver, GpuRegistration, Opcode, Transport, WhichGpu};
use model::plan::{
    Case, DataPathParams, Defaults, GpuParams, Limit, LoadParams, MemoryParams, Metric, Params, PathParams, Plan,
    QueueParams, Relation, RunParams, Scenario, ServerGpu, Spacing, Switch, TrafficParams, TuningParams, Wait,
};
use model::units::Length;

use super::Program;
use super::flags::{Atomic, Figure, Flags};
use crate::far_end::shared_run::{CmUse, PerftestRun, Sizes, all_sizes};

pub const MEBIBYTE: f64 = 1_048_576.0;

impl Flags {
    pub fn cores(&self) -> Result<Option<Vec<usize>>> {
        Ok(self.numa_node.map(cores_of_node).transpose()?.or(self.pin_cores.clone().map(|cores| cores.0)))
    }

    /// As in perftest, each end's own flags say where its buffers are.
    pub fn gpu(&self) -> Option<ServerGpu> {
        let cuda = self.use_cuda.map(WhichGpu::Numbered).or(self.use_cuda_bus_id.map(WhichGpu::At));
        let rocm = self.use_rocm.map(|number| (GpuDriver::Rocm, WhichGpu::Numbered(number)));
        let gpu = cuda.map(|which| (GpuDriver::Cuda, which)).or(rocm)?;
        let registration = match (self.use_data_direct, self.use_cuda_dmabuf || self.use_rocm_dmabuf) {
            (true, _) => GpuRegistration::DataDirect,
            _ if self.use_cuda_pcie_mapping => GpuRegistration::DmabufPcie,
            (_, true) => GpuRegistration::Dmabuf,
            _ => GpuRegistration::Peermem,
        };
        Some(ServerGpu { gpu: GpuChoice(Some(gpu)), registration })
    }

    fn gpu_params(&self) -> GpuParams {
        let own = self.gpu();
        let ends = [own.map(|own| own.gpu), own.map(|_| GpuChoice::NONE)];
        let [gpu, server_gpu] = if self.host.is_some() { ends } else { [ends[1], ends[0]] };
        GpuParams { gpu, server_gpu, gpu_registration: own.map(|own| own.registration), ..Default::default() }
    }

    pub fn transport(&self) -> Transport {
        if self.mcg { Transport::Ud } else { self.connection.unwrap_or_default() }
    }

    pub fn lists_samples(&self) -> bool {
        self.report_histogram || self.report_unsorted
    }

    fn check(&self, program: Program) -> Result<()> {
        let is_lat = program.scenario == Scenario::Lat;
        let op = program.op;
        for (flag, is_given, fits, owners) in [
            ("-b", self.bidirectional, !is_lat, "bandwidth"),
            ("-l", self.post_list > 1, !is_lat, "bandwidth"),
            ("--rate_limit", self.rate_limit.is_some(), !is_lat, "bandwidth"),
            ("-O", self.dualport, !is_lat, "bandwidth"),
            ("-C", self.report_cycles, is_lat, "latency"),
            ("that --output", self.output.is_some_and(|figure| figure != Figure::Latency), !is_lat, "bandwidth"),
            ("--output=latency", self.output == Some(Figure::Latency), is_lat, "latency"),
            ("-H or -U", self.lists_samples(), is_lat, "latency"),
            ("--latency_gap", self.latency_gap.is_some(), is_lat, "latency"),
            ("-A", self.atomic_type.is_some(), op.is_atomic(), "atomic"),
            ("--write_with_imm", self.write_with_imm, op == Opcode::Write, "write"),
            ("-g", self.mcg, op == Opcode::Send, "send"),
            ("--send_with_imm", self.send_with_imm, op == Opcode::Send, "send"),
        ] {
            require!(!is_given || fits, "{flag} is for the {owners} programs, not for {program}");
        }
        require!(
            !self.use_cuda_dmabuf || self.use_cuda.is_some() || self.use_cuda_bus_id.is_some(),
            "--use_cuda_dmabuf needs a GPU; add --use_cuda=N"
        );
        require!(!self.use_rocm_dmabuf || self.use_rocm.is_some(), "--use_rocm_dmabuf needs a GPU; add --use_rocm=N");
        require!(
            !self.use_null_mr || !(op.is_atomic() || op.is_send() || is_lat && self.op(program) == Opcode::Write),
            "{program} has no --use-null-mr, which is for reads and for writes that are not polled for; leave it out"
        );
        require!(self.vector.is_none() || self.events, "-X is the vector of completion events; add -e");
        require!(
            self.json.as_ref().is_none_or(|path| path.as_os_str() != "-"),
            "standard output holds perftest's layout; give --json a file"
        );
        Ok(())
    }

    fn op(&self, program: Program) -> Opcode {
        match program.op {
            _ if self.write_with_imm => Opcode::WriteImm,
            _ if self.send_with_imm => Opcode::SendImm,
            _ if self.atomic_type == Some(Atomic::CmpAndSwap) => Opcode::CmpSwap,
            op => op,
        }
    }

    /// What is measured, and the warm-up. The closing margin is not run, since nothing would look at it.
    fn lengths(&self, program: Program, depth: u32) -> Result<(Length, Length)> {
        let warmup = Length::Count(if self.perform_warm_up { depth.into() } else { 0 });
        match self.duration {
            time if self.run_infinitely => Ok((Length::Time(time.unwrap_or(Duration::from_secs(5))), warmup)),
            None => Ok((Length::Count(self.iters(program)), warmup)),
            Some(time) => {
                let margin = self.margin.unwrap_or(time / 4);
                require!(2 * margin < time, "-f leaves nothing of -D to measure; make it less than half");
                Ok((Length::Time(time - 2 * margin), if margin.is_zero() { warmup } else { Length::Time(margin) }))
            }
        }
    }

    fn params(&self, program: Program, size_bytes: u64) -> Result<Params> {
        let op = self.op(program);
        let is_lat = program.scenario == Scenario::Lat;
        let depth = if is_lat { 1 } else { self.tx_depth.unwrap_or(128) };
        let usual_signaling = match self.post_list {
            _ if is_lat || self.rate_limit.is_some() => None,
            _ if self.connection == Some(Transport::Srd) => Some(1),
            1 => Some(if size_bytes > 8192 { 1 } else { depth.min(100) }),
            list => Some(list),
        };
        let rate_per_sec =
            self.rate_limit.as_ref().map(|limit| limit.value).map(|limit| match self.rate_units.as_deref() {
                Some("p") => limit,
                Some("M") => limit * MEBIBYTE / size_bytes as f64,
                _ => limit * 1e9 / 8.0 / size_bytes as f64,
            });
        let receives = |given: Option<u32>, usual| given.or(op.consumes_receive().then_some(usual));
        let uses_cm = (self.rdma_cm || self.com_rdma_cm) && self.transport() == Transport::Rc;
        let mut params = Params {
            traffic: TrafficParams {
                op,
                transport: self.transport(),
                multicast: self.mcg,
                size_bytes,
                depth,
                signal_every: self.cq_mod.or(usual_signaling),
                mtu_bytes: self.mtu,
                post_list: self.post_list,
                inline_bytes: self.inline_size,
                qps: self.qp,
                ..Default::default()
            },
            run: RunParams {
                bidirectional: self.bidirectional,
                reversed: self.reversed,
                wait: if self.events { Wait::Event } else { Wait::Poll },
                verify: self.data_validation,
                cpus: self.cores()?.unwrap_or_default(),
                ..Default::default()
            },
            queues: QueueParams {
                outstanding_reads: self.outs,
                recv_depth: receives(self.rx_depth, 512),
                recv_post_list: receives(self.recv_post_list, 1),
                srq: self.use_srq,
                ..Default::default()
            },
            memory: MemoryParams {
                hugepages: self.use_hugepages,
                odp: self.odp,
                // A write's arrival is seen in its last byte, which must not overtake the others.
                relaxed_ordering: (!(self.disable_pcie_relaxed || is_lat && op == Opcode::Write)).into(),
                ..Default::default()
            },
            tuning: TuningParams {
                region_per_qp: self.mr_per_qp,
                poll_batch: self.cqe_poll,
                gap_ns: self.latency_gap.map(|micros| u64::from(micros) * 1000),
                keep_samples: self.lists_samples(),
            },
            load: LoadParams {
                // perftest limits each direction, and an open loop's rate is that of both.
                rate_per_sec: rate_per_sec.map(|rate| rate * if self.bidirectional { 2.0 } else { 1.0 }),
                arrivals: rate_per_sec.map(|_| Spacing::Uniform),
                burst: rate_per_sec.map(|_| self.burst_size.unwrap_or(depth)),
                ..Default::default()
            },
            path: PathParams {
                rdma_cm: if uses_cm { true.into() } else { Switch::open(false) },
                service_level: self.sl,
                spread_labels: false,
                traffic_class: self.tclass.or(self.tos).unwrap_or(0),
                flow_label: self.flow_label.as_ref().map_or(0, |labels| labels.0[0]),
                pkey_index: self.pkey_index,
                qp_timeout: self.qp_timeout,
                retry_count: self.retry_count,
            },
            data_path: DataPathParams {
                api: self.use_old_post_send.then_some(Api::Post),
                thread_domain: Some(self.no_lock),
                ..Default::default()
            },
            gpu: self.gpu_params(),
            ..Params::default()
        };
        let (length, warmup) = self.lengths(program, depth)?;
        params.set_length(length);
        params.set_warmup(warmup);
        Ok(params)
    }

    /// `-w` and `-y`, which the best size of a sweep must reach.
    pub fn limits(&self) -> Vec<Limit> {
        let gbits_per_unit = if self.report_gbits { 1.0 } else { MEBIBYTE * 8.0 / 1e9 };
        let bounds = [
            (Metric::GbitsPerSec, self.limit_bw.as_ref().map(|bandwidth| bandwidth.value * gbits_per_unit)),
            (Metric::MessagesPerSec, self.limit_msgrate.as_ref().map(|millions| millions.value * 1e6)),
        ];
        let at_least = |(metric, bound): (Metric, Option<f64>)| Some(Limit::new(metric, Relation::AtLeast, bound?));
        bounds.into_iter().filter_map(at_least).collect()
    }

    fn sizes(&self, program: Program) -> Vec<u64> {
        match program.scenario {
            _ if self.all => all_sizes().collect(),
            _ if program.op.is_atomic() => vec![self.size.unwrap_or(8)],
            Scenario::Lat => vec![self.size.unwrap_or(2)],
            _ => vec![self.size.unwrap_or(65536)],
        }
    }

    fn iters(&self, program: Program) -> u64 {
        self.iters.unwrap_or(if (program.op, program.scenario) == (Opcode::Write, Scenario::Bw) { 5000 } else { 1000 })
    }

    /// What a stock perftest at the far end must have been given too.
    pub fn shared(&self, program: Program) -> PerftestRun {
        PerftestRun {
            is_lat: program.scenario == Scenario::Lat,
            op: self.op(program),
            transport: self.transport(),
            multicast: self.mcg,
            sizes: match (self.all, self.run_infinitely) {
                (_, true) => Sizes::Endless,
                (true, _) => Sizes::All,
                _ => Sizes::One,
            },
            size_bytes: self.sizes(program).pop().unwrap_or(0),
            size_is_given: !self.all && self.size.is_some(),
            iters: if self.duration.is_some() { 0 } else { self.iters(program) },
            duration: self.duration,
            qps: self.qp,
            bidirectional: self.bidirectional,
            reversed: self.reversed,
            in_gbits: self.report_gbits,
            cm: match (self.rdma_cm, self.com_rdma_cm) {
                (true, _) => CmUse::ControlAndData,
                (_, true) => CmUse::Control,
                _ => CmUse::Nothing,
            },
            mtu_bytes: self.mtu,
        }
    }

    pub fn plan(&self, program: Program) -> Result<Plan> {
        self.check(program)?;
        let sizes = self.sizes(program);
        let scenario = if self.rate_limit.is_some() { Scenario::Load } else { program.scenario };
        let size_is_default = !self.all && self.size.is_none() && self.rate_limit.is_none();
        let case = |size| {
            Ok(Case {
                size_is_default,
                transport_is_default: self.connection.is_none() && !self.mcg,
                defaults: Defaults::Perftest,
                ..Case::new(scenario, self.params(program, size)?)
            })
        };
        Ok(Plan {
            soak: None,
            is_endless: self.run_infinitely,
            ..Plan::new(None, sizes.into_iter().map(case).collect::<Result<_>>()?)?
        })
    }
}
