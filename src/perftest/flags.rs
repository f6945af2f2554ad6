//! perftest's flags, with its spellings.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::{ContextKind, ErrorKind};
use clap::{Parser, ValueEnum, value_parser};

use crate::control::Address;
use crate::device::Transport;
use crate::error::{Result, usage};
use crate::host::pci::PciAddress;
use crate::perftest::Program;
use crate::plan::values::{count, parse_name};
use crate::units::{Parsed, Sweep, parse_cpus, parse_duration, parse_positive, parse_size};

/// How flags that are refused begin, and what they are for.
const LACKING: [(&[&str], &str); 5] = [
    (
        &["--cuda", "--use_neuron", "--use_hl", "--use_mlu", "--use_musa", "--use_opencl", "--gpu"],
        "another kind of accelerator memory",
    ),
    (
        &[
            "-B",
            "-E",
            "-J",
            "-K",
            "-j",
            "-k",
            "-X",
            "-Y",
            "--source_mac",
            "--dest_",
            "--vlan",
            "--promiscuous",
            "--raw_",
        ],
        "raw Ethernet",
    ),
    (&["-g", "-M", "--mcg", "--MGID"], "multicast"),
    (&["--log_dci", "--log_active_dci"], "the DC transport"),
    (&["-O", "--dualport", "--report-per-port"], "two ports at once"),
];

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Figure {
    Bandwidth,
    MessageRate,
    Latency,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
#[value(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Atomic {
    FetchAndAdd,
    CmpAndSwap,
}

fn transport(text: &str) -> Parsed<Transport> {
    parse_name(text, "transport that rdmabench has", &[Transport::Rc, Transport::Uc, Transport::Ud])
}

fn margin(text: &str) -> Parsed<Duration> {
    if text == "0" { Ok(Duration::ZERO) } else { parse_duration(text) }
}

/// rdmabench, with perftest's flags and output. With no host it serves one run
#[derive(Parser)]
#[command(rename_all = "verbatim", infer_long_args = true, args_override_self = true, max_term_width = 120)]
#[command(next_help_heading = "Connection")]
pub struct Flags {
    /// The server
    #[arg(value_parser = Address::parse, help_heading = None::<&str>)]
    pub host: Option<Address>,
    /// TCP port [default: 18515]
    #[arg(short, long, value_parser = value_parser!(u16).range(1..))]
    pub port: Option<u16>,
    /// Device [default: the one on the route to the peer]
    #[arg(short, long = "ib-dev")]
    pub device: Option<String>,
    /// Port of the device
    #[arg(short, long = "ib-port", default_value = "1")]
    pub ib_port: u8,
    /// GID index [default: the one on the route to the peer]
    #[arg(short = 'x', long = "gid-index")]
    pub gid_index: Option<u8>,
    /// RC, UC or UD
    #[arg(short, long, value_parser = transport, default_value = "RC")]
    pub connection: Transport,
    /// 256 to 4096 [default: the ports']
    #[arg(short, long, value_parser = count)]
    pub mtu: Option<u32>,
    /// Connect through rdma_cm
    #[arg(short = 'R', long)]
    pub rdma_cm: bool,
    /// Exchange the queue pairs' numbers through rdma_cm
    #[arg(short = 'z', long, alias = "comm_rdma_cm")]
    pub com_rdma_cm: bool,
    /// Wait 4.096 µs times 2 to this power for an acknowledgement
    #[arg(short = 'u', long = "qp-timeout", default_value = "14")]
    pub qp_timeout: u8,
    /// Retransmissions before a request fails
    #[arg(long, default_value = "7")]
    pub retry_count: u8,
    /// Service level
    #[arg(short = 'S', long, default_value = "0")]
    pub sl: u8,
    /// Traffic class
    #[arg(long, conflicts_with = "tos")]
    pub tclass: Option<u8>,
    /// Type of service, with -R
    #[arg(short = 'T', long, requires = "rdma_cm")]
    pub tos: Option<u8>,
    /// Flow label
    #[arg(long, default_value = "0")]
    pub flow_label: u32,
    /// Index of the partition key
    #[arg(long, default_value = "0")]
    pub pkey_index: u16,
    /// Use an IPv6 GID
    #[arg(long)]
    pub ipv6: bool,
    /// Use IPv6 for the control connection
    #[arg(long = "ipv6-addr")]
    pub ipv6_addr: bool,
    /// This end's address for the control connection
    #[arg(long, alias = "source_ip")]
    pub bind_source_ip: Option<IpAddr>,

    /// Bytes in each message [default: 65536 for bw, 2 for lat, 8 for atomics]
    #[arg(short, long, value_parser = parse_size, conflicts_with = "all", help_heading = "Work")]
    pub size: Option<u64>,
    /// Every size from 2 bytes to 8 MiB
    #[arg(short, long, help_heading = "Work")]
    pub all: bool,
    /// Messages on each queue pair [default: 1000, and 5000 for ib_write_bw]
    #[arg(short = 'n', long, value_parser = parse_positive, help_heading = "Work")]
    pub iters: Option<u64>,
    /// Seconds to run, margins included
    #[arg(short = 'D', long, value_parser = parse_duration, help_heading = "Work")]
    pub duration: Option<Duration>,
    /// Seconds at each end of -D that are not measured [default: a quarter of it]
    #[arg(short = 'f', long, value_parser = margin, requires = "duration", help_heading = "Work")]
    pub margin: Option<Duration>,
    /// Print a result every -D seconds (5), without end
    #[arg(long, conflicts_with_all = ["all", "margin"], help_heading = "Work")]
    pub run_infinitely: bool,
    /// Both directions at once
    #[arg(short, long, help_heading = "Work")]
    pub bidirectional: bool,
    /// The server sends
    #[arg(long, help_heading = "Work")]
    pub reversed: bool,
    /// Queue pairs
    #[arg(short, long, value_parser = count, default_value = "1", help_heading = "Work")]
    pub qp: u32,
    /// Send queue depth [default: 128]
    #[arg(short, long = "tx-depth", value_parser = count, help_heading = "Work")]
    pub tx_depth: Option<u32>,
    /// Receive queue depth [default: 512]
    #[arg(short, long = "rx-depth", value_parser = count, help_heading = "Work")]
    pub rx_depth: Option<u32>,
    /// Ask for a completion on every Nth message [default: 100, and 1 above 8 KiB]
    #[arg(short = 'Q', long = "cq-mod", value_parser = count, help_heading = "Work")]
    pub cq_mod: Option<u32>,
    /// Requests for each doorbell
    #[arg(short = 'l', long, value_parser = count, default_value = "1", help_heading = "Work")]
    pub post_list: u32,
    /// Receives for each doorbell [default: 1]
    #[arg(long, value_parser = count, help_heading = "Work")]
    pub recv_post_list: Option<u32>,
    /// Largest message to send inline
    #[arg(short = 'I', long, help_heading = "Work")]
    pub inline_size: Option<u32>,
    /// Outstanding reads or atomics
    #[arg(short, long, value_parser = count, help_heading = "Work")]
    pub outs: Option<u32>,
    /// The atomic [default: FETCH_AND_ADD]
    #[arg(short = 'A', long, ignore_case = true, help_heading = "Work")]
    pub atomic_type: Option<Atomic>,
    /// Write with an immediate value
    #[arg(long, help_heading = "Work")]
    pub write_with_imm: bool,
    /// Send with an immediate value
    #[arg(long, help_heading = "Work")]
    pub send_with_imm: bool,
    /// Use a shared receive queue
    #[arg(long = "use-srq", help_heading = "Work")]
    pub use_srq: bool,
    /// Send a queue's worth first, unmeasured
    #[arg(long, help_heading = "Work")]
    pub perform_warm_up: bool,
    /// The most to send, in --rate_units
    #[arg(long, help_heading = "Work")]
    pub rate_limit: Option<f64>,
    /// M (MiB/s), g (Gb/s) or p (messages a second) [default: g]
    #[arg(long, value_parser = ["M", "g", "p"], requires = "rate_limit", hide_possible_values = true, help_heading = "Work")]
    pub rate_units: Option<String>,
    /// SW, the only kind here
    #[arg(long, value_parser = ["SW"], requires = "rate_limit", hide_possible_values = true, help_heading = "Work")]
    pub rate_limit_type: Option<String>,
    /// Messages in each burst [default: the depth]
    #[arg(long, value_parser = count, requires = "rate_limit", help_heading = "Work")]
    pub burst_size: Option<u32>,
    /// Microseconds to wait before each message
    #[arg(long, help_heading = "Work")]
    pub latency_gap: Option<u32>,

    /// Sleep on completion events
    #[arg(short, long, help_heading = "Processor and memory")]
    pub events: bool,
    /// Do not warn of a changing CPU frequency, which never affects this clock
    #[arg(short = 'F', long = "CPU-freq", help_heading = "Processor and memory")]
    pub cpu_freq: bool,
    /// Completions to take in each poll
    #[arg(long, value_parser = count, help_heading = "Processor and memory")]
    pub cqe_poll: Option<u32>,
    /// Cores to pin to
    #[arg(long, value_parser = parse_cpus, conflicts_with = "numa_node", help_heading = "Processor and memory")]
    pub pin_cores: Option<Sweep<usize>>,
    /// Take the core, and so the memory, from this node
    #[arg(long, help_heading = "Processor and memory")]
    pub numa_node: Option<u32>,
    /// Put buffers in huge pages
    #[arg(long, help_heading = "Processor and memory")]
    pub use_hugepages: bool,
    /// Register for on-demand paging
    #[arg(long, help_heading = "Processor and memory")]
    pub odp: bool,
    /// Register each queue pair's memory apart
    #[arg(long, help_heading = "Processor and memory")]
    pub mr_per_qp: bool,
    /// Check the bytes that arrive
    #[arg(long, help_heading = "Processor and memory")]
    pub data_validation: bool,
    /// Register without relaxed ordering
    #[arg(long, help_heading = "Processor and memory")]
    pub disable_pcie_relaxed: bool,
    /// Post with ibv_post_send, and not ibv_wr_*
    #[arg(long, help_heading = "Processor and memory")]
    pub use_old_post_send: bool,
    /// Use a thread domain and single-threaded completion queues, which take no locks
    #[arg(long, help_heading = "Processor and memory")]
    pub no_lock: bool,
    /// Put this end's buffers on that NVIDIA GPU
    #[arg(long, value_name = "N", group = "gpu", help_heading = "GPU memory")]
    pub use_cuda: Option<u32>,
    /// The same, by its PCI address
    #[arg(long, value_name = "ADDRESS", group = "gpu", help_heading = "GPU memory")]
    pub use_cuda_bus_id: Option<PciAddress>,
    /// Register it as a dma-buf, and not as peer memory
    #[arg(long, help_heading = "GPU memory")]
    pub use_cuda_dmabuf: bool,
    /// Register that dma-buf for the card's data-direct function
    #[arg(long, requires = "use_cuda_dmabuf", help_heading = "GPU memory")]
    pub use_data_direct: bool,
    /// Put this end's buffers on that AMD GPU
    #[arg(long, value_name = "N", group = "gpu", help_heading = "GPU memory")]
    pub use_rocm: Option<u32>,
    /// Register it as a dma-buf, and not as peer memory
    #[arg(long, help_heading = "GPU memory")]
    pub use_rocm_dmabuf: bool,

    /// Gb/s in place of MiB/s
    #[arg(long, help_heading = "Output")]
    pub report_gbits: bool,
    /// Print only this number
    #[arg(long, help_heading = "Output")]
    pub output: Option<Figure>,
    /// Write the last result in perftest's JSON
    #[arg(long, help_heading = "Output")]
    pub out_json: bool,
    /// Its file [default: perftest_out.json]
    #[arg(long, requires = "out_json", help_heading = "Output")]
    pub out_json_file: Option<PathBuf>,
    /// Write rdmabench's full report
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub json: Option<PathBuf>,
    /// Print every latency, sorted
    #[arg(short = 'H', long = "report-histogram", help_heading = "Output")]
    pub report_histogram: bool,
    /// Print every latency, in order
    #[arg(short = 'U', long = "report-unsorted", help_heading = "Output")]
    pub report_unsorted: bool,
    /// Leave out the peak
    #[arg(short = 'N', long = "noPeak", help_heading = "Output")]
    pub no_peak: bool,
    /// Print each direction too
    #[arg(long = "report-both", requires = "bidirectional", help_heading = "Output")]
    pub report_both: bool,
    /// Add a column with how busy this host was
    #[arg(long, help_heading = "Output")]
    pub cpu_util: bool,
    /// Print how these counters changed, as in hw_counters/out_of_buffer
    #[arg(short = 'W', long = "report-counters", value_delimiter = ',', help_heading = "Output")]
    pub report_counters: Vec<String>,
    /// Fail unless the bandwidth reaches this
    #[arg(short = 'w', long, help_heading = "Output")]
    pub limit_bw: Option<f64>,
    /// Fail unless the message rate reaches this many millions a second
    #[arg(short = 'y', long, help_heading = "Output")]
    pub limit_msgrate: Option<f64>,
    /// Print the version
    #[arg(short = 'V', long, help_heading = "Output")]
    pub version: bool,
}

impl Flags {
    pub fn read(program: Program, words: &[std::ffi::OsString]) -> Result<Self> {
        Self::try_parse_from([program.to_string().into()].iter().chain(words)).map_err(|error| {
            if error.kind() != ErrorKind::UnknownArgument {
                error.exit();
            }
            let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
            match LACKING.iter().find(|(starts, _)| starts.iter().any(|start| flag.starts_with(start))) {
                Some((_, feature)) => usage!("{flag} is for {feature}, which rdmabench lacks; use perftest for that"),
                None => usage!("rdmabench has no {flag}; `{program} --help` lists the flags that it takes"),
            }
        })
    }
}
