//! A result in perftest's columns, units and JSON keys. Scripts depend on every space.

use std::fmt::Write;
use std::net::Ipv6Addr;

use device::host::clock::Clock;
use model::hardware::{Api, GpuDriver, LinkLayer, Opcode};
use model::plan::Scenario;
use model::report::{Host, Outcome, Rail, Throughput};
use model::stats::Definition;
use model::units::{join, printable};
use serde_json::{Map, Value, json};

use super::flags::{Figure, Flags};
use super::translate::MEBIBYTE;

pub const RULE: &str = "---------------------------------------------------------------------------------------\n";

/// One result, as the end `hosts[0]` prints it.
pub struct ResultLayout<'a> {
    pub flags: &'a Flags,
    pub hosts: [&'a Host; 2],
    pub outcome: &'a Outcome,
    /// In percent.
    pub host_busy: f64,
}

fn switch(is_on: bool) -> &'static str {
    if is_on { "ON" } else { "OFF" }
}

impl ResultLayout<'_> {
    fn is_lat(&self) -> bool {
        self.outcome.scenario == Scenario::Lat
    }

    fn is_ping_pong(&self) -> bool {
        self.is_lat() && !self.outcome.params.traffic.op.fetches()
    }

    fn is_against_perftest(&self) -> bool {
        self.hosts[1].program.is_some()
    }

    fn is_timed(&self) -> bool {
        self.outcome.params.length.iters.is_none()
    }

    fn title(&self) -> String {
        let params = &self.outcome.params;
        let verb = match params.traffic.op {
            Opcode::Send => "Send",
            Opcode::SendImm => "Send_imm",
            Opcode::Write => "RDMA_Write",
            Opcode::WriteImm => "RDMA_Write_imm",
            Opcode::Read => "RDMA_Read",
            Opcode::FetchAdd => "Atomic FETCH_AND_ADD",
            Opcode::CmpSwap => "Atomic CMP_AND_SWAP",
        };
        let manner = [(params.run.bidirectional, " Bidirectional"), (params.traffic.post_list > 1, " Post List")];
        let manner: String = manner.into_iter().filter_map(|(applies, word)| applies.then_some(word)).collect();
        let multicast = if params.traffic.multicast { " Multicast" } else { "" };
        format!("{verb}{manner} {}{multicast} Test", if self.is_lat() { "Latency" } else { "BW" })
    }

    /// Each has its label, its JSON key and its value. One that does not apply is null.
    fn settings(&self) -> Vec<(&'static str, &'static str, Value)> {
        let params = &self.outcome.params;
        let device = &self.hosts[0].device;
        let link = device
            .link_layer
            .map(|layer| if layer == LinkLayer::Infiniband || device.efa { "IB".into() } else { layer.to_string() });
        let uses_cm =
            *params.path.rdma_cm || self.is_against_perftest() && (self.flags.rdma_cm || self.flags.com_rdma_cm);
        // perftest counts the queue pairs that send and those that are sent to.
        let counts_both_halves =
            params.traffic.transport.has_target_qps() && (self.is_lat() || params.run.bidirectional);
        let mut settings = vec![
            ("Dual-port       ", "Dual_port", json!(switch(self.flags.dualport))),
            ("Device         ", "Device", json!(device.name)),
            ("Number of qps   ", "Number_of_qps", json!(params.traffic.qps << u8::from(counts_both_halves))),
            ("Transport type ", "Transport_type", json!("IB")),
            ("Connection type ", "Connection_type", json!(params.traffic.transport.to_string().to_uppercase())),
            (
                "Using SRQ      ",
                "Using_SRQ",
                json!(switch(params.queues.srq || params.traffic.transport.has_target_qps())),
            ),
            ("PCIe relax order", "PCIe_relax_order", json!(switch(*params.memory.relaxed_ordering))),
            ("ibv_wr* API     ", "ibv_wr_API", json!(switch(params.data_path.api == Some(Api::Wr)))),
            ("TX depth        ", "TX_depth", json!(params.traffic.depth)),
            (
                "Post List       ",
                "Post_List",
                json!((params.traffic.post_list > 1).then_some(params.traffic.post_list)),
            ),
            (
                "CQ Moderation   ",
                "CQ_Moderation",
                json!(if self.is_lat() { None } else { params.traffic.signal_every }),
            ),
            ("Mtu             ", "Mtu", json!(params.traffic.mtu_bytes)),
            ("Link type       ", "Link_type", json!(link)),
            ("GID index       ", "GID_index", json!(device.gid_index)),
            ("Max inline data ", "Max_inline_data", json!(params.traffic.inline_bytes)),
            ("Outstand reads  ", "Outstand_reads", json!(params.queues.outstanding_reads)),
            (
                "rdma_cm QPs\t ",
                "rdma_cm_QPs",
                json!(switch(*params.path.rdma_cm || self.is_against_perftest() && self.flags.rdma_cm)),
            ),
            ("Data ex. method ", "Data_ex_method", json!(if uses_cm { "rdma_cm" } else { "Ethernet" })),
            ("\tTOS    ", "TOS", json!(self.flags.tos.map(|_| params.path.traffic_class))),
        ];
        settings.retain(|(.., value)| !value.is_null());
        settings
    }

    /// By these, scripts and `import` tell a run in GPU memory.
    fn memory_lines(&self) -> String {
        match self.outcome.gpus.iter().find(|gpu| gpu.role == self.hosts[0].role) {
            Some(gpu) if gpu.driver == GpuDriver::Cuda => {
                format!("initializing CUDA\nPicking device No. {}\n", gpu.index)
            }
            Some(gpu) => format!("Using ROCm Device with ID: {}\n", gpu.index),
            None => String::new(),
        }
    }

    pub fn preamble(&self) -> String {
        let mut text = format!("{}{RULE}                    {}\n", self.memory_lines(), self.title());
        for (place, (label, key, value)) in self.settings().into_iter().enumerate() {
            let unit = if ["Mtu", "Max_inline_data"].contains(&key) { "[B]" } else { "" };
            // The first six stand in two columns.
            let (before, after) = if place >= 6 {
                (" ", "\n")
            } else if place % 2 == 0 {
                (" ", "\t\t")
            } else {
                ("", "\n")
            };
            if key == "TOS" {
                text.pop();
            }
            let _ =
                write!(text, "{before}{label}: {}{unit}{after}", value.as_str().map_or(value.to_string(), printable));
        }
        text += RULE;
        for (side, host) in ["local", "remote"].into_iter().zip(self.hosts) {
            let lid = host.device.lid.map_or("0000".into(), |lid| format!("{lid:#04x}"));
            let _ = writeln!(text, " {side} address: LID {lid}");
            if let Some(gid) = host.device.gid.as_ref().and_then(|gid| gid.parse::<Ipv6Addr>().ok()) {
                let _ = writeln!(text, " GID: {}", join(gid.octets().map(|byte| format!("{byte:02}")), ":"));
            }
        }
        text + RULE
    }

    pub fn headings(&self) -> String {
        let unit = if self.flags.report_gbits { "Gb/sec" } else { "MiB/sec" };
        let mut headings = match (self.is_lat(), self.is_timed()) {
            (false, _) => format!(" #bytes     #iterations    BW peak[{unit}]    BW average[{unit}]   MsgRate[Mpps]"),
            (true, true) => " #bytes        #iterations       t_avg[usec]    tps average".into(),
            (true, false) => {
                " #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   \
                              99% percentile[usec]   99.9% percentile[usec] "
                    .into()
            }
        };
        if self.flags.report_per_port {
            for port in [1, 2] {
                headings += &format!("   BW Port{port}[{unit}]   MsgRate Port{port}[Mpps]");
            }
        }
        headings + if self.flags.cpu_util { "    CPU_Util[%]\n" } else { "\n" }
    }

    fn in_unit(&self, gbits: f64) -> f64 {
        if self.flags.report_gbits { gbits } else { gbits * 1e9 / 8.0 / MEBIBYTE }
    }

    /// A ping-pong's is half of its round trip. With `-C` it is in ticks.
    fn micros(&self, nanos: f64) -> f64 {
        let is_halved =
            self.outcome.latency.as_ref().is_some_and(|latency| latency.definition == Definition::RoundTrip);
        let per_unit = if self.flags.report_cycles { 1.0 / Clock::get().ticks_per_nano() } else { 1000.0 };
        nanos / per_unit / if is_halved { 2.0 } else { 1.0 }
    }

    fn peak(&self) -> f64 {
        // An end that only receives takes a backlog faster than the link carried it.
        if self.flags.no_peak {
            return 0.0;
        }
        let own = || self.outcome.latency.as_ref().and_then(|_| self.outcome.peak_gbits(self.outcome.params.senders()));
        let peak = self.outcome.details.peak_gbits_per_sec.or_else(own);
        self.in_unit(peak.unwrap_or(0.0))
    }

    pub fn figure(&self, figure: Figure) -> f64 {
        match figure {
            Figure::Bandwidth => self.in_unit(self.outcome.flow.gbits_per_sec.unwrap_or(0.0)),
            Figure::MessageRate => self.outcome.flow.messages_per_sec.unwrap_or(0.0) / 1e6,
            Figure::Latency => {
                self.micros(self.outcome.latency.as_ref().and_then(|latency| latency.mean_ns).unwrap_or(0.0))
            }
        }
    }

    /// This end's own, where both send.
    fn iterations(&self) -> u64 {
        let own = self.outcome.details.directions.iter().find(|direction| direction.from == self.hosts[0].role);
        // perftest counts a ping-pong's first message too, which is not timed.
        let counts_warmup = self.is_ping_pong() && self.is_against_perftest();
        let untimed = if counts_warmup { self.outcome.params.length.warmup_iters } else { None };
        own.map_or(self.outcome.flow, |direction| direction.flow).messages.unwrap_or(0) + untimed.unwrap_or(0)
    }

    /// The columns after the size and the iterations, by their JSON keys.
    fn figures(&self) -> Vec<(&'static str, f64)> {
        let Outcome { latency, flow, .. } = self.outcome;
        let (true, Some(latency)) = (self.is_lat(), latency) else {
            return vec![
                ("BW_peak", self.peak()),
                ("BW_average", self.figure(Figure::Bandwidth)),
                ("MsgRate", self.figure(Figure::MessageRate)),
            ];
        };
        let mean = ("t_avg", self.figure(Figure::Latency));
        let micros = |nanos: Option<u64>| self.micros(nanos.unwrap_or(0) as f64);
        if self.is_timed() {
            return vec![mean, ("tps_average", flow.messages_per_sec.unwrap_or(0.0))];
        }
        vec![
            ("t_min", micros(latency.min_ns)),
            ("t_max", micros(latency.max_ns)),
            ("t_typical", micros(latency.p50_ns)),
            mean,
            ("t_stdev", self.micros(latency.stdev_ns.unwrap_or(0.0))),
            ("percentile_99", micros(latency.p99_ns)),
            ("percentile_99.9", micros(latency.p999_ns)),
        ]
    }

    fn row(&self) -> String {
        let size = self.outcome.params.traffic.size_bytes;
        let count = self.iterations();
        let mut row = match self.figures().into_iter().map(|(_, value)| value).collect::<Vec<_>>()[..] {
            [peak, mean, rate] if self.flags.report_gbits && mean < 0.1 => {
                format!(" {size:<7}    {count}           {peak:<7.6}            {mean:<7.6}            {rate:<7.6}")
            }
            [peak, mean, rate] => {
                format!(" {size:<7}    {count:<10}       {peak:<7.2}            {mean:<7.2}\t\t     {rate:<7.6}")
            }
            [mean, rate] => format!(" {size:<7}       {count}            {mean:<7.2}        {rate:<7.2}"),
            [min, max, typical, mean, deviation, p99, p999] => format!(
                " {size:<7} {count}          {min:<7.2}        {max:<7.2}      {typical:<7.2}  \t       {mean:<7.2}     \
                 \t{deviation:<7.2}\t\t{p99:<7.2} \t\t{p999:<7.2}"
            ),
            _ => String::new(),
        };
        let of_port = |rail: &Rail| {
            let Throughput { gbits_per_sec, messages_per_sec, .. } = rail.flow;
            format!(
                "        {:<7.2}            {:<7.6}",
                self.in_unit(gbits_per_sec.unwrap_or(0.0)),
                messages_per_sec.unwrap_or(0.0) / 1e6
            )
        };
        if self.flags.report_per_port {
            row.extend(self.outcome.rails.iter().map(of_port));
        }
        if self.flags.cpu_util { format!("{row}\t    {:<3.2}\n", self.host_busy) } else { row + "\n" }
    }

    fn samples(&self) -> String {
        let mut samples = self.outcome.details.samples_ns.clone();
        if !self.flags.report_unsorted {
            samples.sort_unstable();
        }
        let lines =
            (1..).zip(samples).map(|(place, nanos): (u64, _)| format!("{place}, {}\n", self.micros(nanos as f64)));
        format!(
            "#, {}\n{}{RULE}{}",
            if self.flags.report_cycles { "cycles" } else { "usec" },
            lines.collect::<String>(),
            self.headings()
        )
    }

    /// With `--report-both`, this end's direction and then the other's.
    fn directions(&self) -> impl Iterator<Item = (&'static str, Outcome)> {
        let sides: &[_] = if self.flags.report_both { &["Local", "Remote"] } else { &[] };
        sides.iter().copied().zip(self.hosts).filter_map(|(side, host)| {
            let flow = self.outcome.details.directions.iter().find(|direction| direction.from == host.role)?.flow;
            Some((side, Outcome { flow, intervals: Vec::new(), details: Default::default(), ..self.outcome.clone() }))
        })
    }

    pub fn body(&self) -> String {
        let mut text =
            if self.outcome.details.samples_ns.is_empty() { String::new() } else { self.samples() } + &self.row();
        for (side, outcome) in self.directions() {
            let row = ResultLayout { outcome: &outcome, ..*self }.row();
            let _ = write!(text, "{RULE}\n {side} results: \n{RULE}{}{row}", self.headings());
        }
        text
    }

    fn json_results(&self) -> Value {
        let counts = [("MsgSize", self.outcome.params.traffic.size_bytes), ("n_iterations", self.iterations())];
        let figures = self.figures().into_iter().chain(self.flags.cpu_util.then_some(("CPU_util", self.host_busy)));
        let figures = figures.map(|(key, value)| (key, json!((value * 1e6).round() / 1e6)));
        counts.map(|(key, count)| (key, json!(count))).into_iter().chain(figures).collect()
    }

    pub fn json(&self) -> String {
        let settings = self.settings().into_iter().map(|(_, key, value)| (key.into(), value));
        let info: Map<_, _> =
            [("test".into(), json!(self.title().replace(' ', "_")))].into_iter().chain(settings).collect();
        let mut document = json!({ "test_info": info, "results": self.json_results() });
        for (side, outcome) in self.directions() {
            document[format!("results_{}", side.to_lowercase())] =
                ResultLayout { outcome: &outcome, ..*self }.json_results();
        }
        format!("{document:#}\n")
    }
}
