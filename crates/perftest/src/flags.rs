//! perftest's flags, with its spellings.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum, value_parser};
use link::control::Address;
use model::hardware::{PciAddress, Transport};
use model::plan::values::{count, parse_name};
use model::units::{Parsed, Sweep, parse_cpus, parse_duration, parse_list, parse_positive, parse_size};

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
    parse_name(text, "transport that rdmabench has", &Transport::ALL)
}

/// Sixteen numbers with colons between them.
fn group(text: &str) -> Parsed<IpAddr> {
    let bytes = text.split(':').map(|byte| number(byte).ok().and_then(|byte| u8::try_from(byte).ok()));
    let bytes = bytes.collect::<Option<Vec<_>>>().and_then(|bytes| <[u8; 16]>::try_from(bytes).ok());
    let address = bytes.map(|bytes| IpAddr::from(bytes).to_canonical()).filter(IpAddr::is_multicast);
    address.ok_or_else(|| "write a multicast GID as 16 bytes, as in 255:1:0:0:0:2:201:133:0:0:0:0:0:0:0:0".into())
}

fn margin(text: &str) -> Parsed<Duration> {
    if text == "0" { Ok(Duration::ZERO) } else { parse_duration(text) }
}

fn flow_labels(text: &str) -> Parsed<Sweep<u32>> {
    parse_list(text, |label| {
        u32::try_from(number(label)?).ok().filter(|label| *label < 1 << 20).ok_or("a flow label has 20 bits".into())
    })
}

/// In decimal, or in hexadecimal after 0x.
fn number(text: &str) -> Parsed<u64> {
    let hexadecimal = text.strip_prefix("0x").map(|digits| u64::from_str_radix(digits, 16));
    hexadecimal.unwrap_or_else(|| text.parse()).map_err(|_| format!("{text:?} is not a number"))
}

fn lid(text: &str) -> Parsed<u16> {
    number(text)?.try_into().map_err(|_| "a LID has 16 bits".into())
}

/// A number as C reads it, with whatever follows it.
#[derive(Clone)]
pub struct Leading {
    pub value: f64,
    pub ignored: String,
}

fn leading(text: &str) -> Parsed<Leading> {
    let read =
        |(end, _): (usize, char)| Some(Leading { value: text[..end].parse().ok()?, ignored: text[end..].into() });
    let longest = text.char_indices().take(64).chain([(text.len(), ' ')]).filter_map(read).last();
    longest
        .filter(|number| (0.0..f64::INFINITY).contains(&number.value))
        .ok_or_else(|| "it is not a number of 0 or more".into())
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
    /// Device [default: the fastest that reaches the peer, or the first if that is perftest]
    #[arg(short, long = "ib-dev")]
    pub device: Option<String>,
    /// Port of the device
    #[arg(short, long = "ib-port", default_value = "1")]
    pub ib_port: u8,
    /// GID index [default: the one on the route to the peer]
    #[arg(short = 'x', long = "gid-index")]
    pub gid_index: Option<u8>,
    /// The transport [default: RC, or SRD between two rdmabench ends on EFA]
    #[arg(short, long, value_parser = transport, value_name = "RC/XRC/UC/UD/DC/SRD")]
    pub connection: Option<Transport>,
    /// Send on UD to a multicast group
    #[arg(short = 'g', long)]
    pub mcg: bool,
    /// That group's GID [default: a random one]
    #[arg(short = 'M', long = "MGID", value_parser = group)]
    pub mgid: Option<IpAddr>,
    /// 256 to 4096 [default: the ports']
    #[arg(short, long, value_parser = count)]
    pub mtu: Option<u32>,
    /// Connect through rdma_cm
    #[arg(short = 'R', long)]
    pub rdma_cm: bool,
    /// Exchange the queue pairs' numbers through rdma_cm
    #[arg(short = 'z', long, visible_alias = "comm_rdma_cm")]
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
    #[arg(long)]
    pub tclass: Option<u8>,
    /// Type of service, with -R
    #[arg(short = 'T', long, requires = "rdma_cm")]
    pub tos: Option<u8>,
    /// Flow labels, which the queue pairs take in turn [default: 0]
    #[arg(long, value_parser = flow_labels)]
    pub flow_label: Option<Sweep<u32>>,
    /// Send to this LID, and not to the peer's own
    #[arg(long, value_parser = lid)]
    pub dlid: Option<u16>,
    /// IB or Ethernet. The port's own is used, and Ethernet gives InfiniBand's packets a global route header
    #[arg(long = "force-link", value_parser = ["IB", "Ethernet"], ignore_case = true, hide_possible_values = true)]
    pub force_link: Option<String>,
    /// Run on both ports of the card
    #[arg(short = 'O', long)]
    pub dualport: bool,
    /// Has no effect
    #[arg(long)]
    pub dont_xchg_versions: bool,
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
    #[arg(short, long, value_parser = parse_size, help_heading = "Work")]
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
    #[arg(short = 'f', long, value_parser = margin, help_heading = "Work")]
    pub margin: Option<Duration>,
    /// Print a result every -D seconds (5), without end
    #[arg(long, help_heading = "Work")]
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
    #[arg(long, value_parser = leading, help_heading = "Work")]
    pub rate_limit: Option<Leading>,
    /// M (MiB/s), g (Gb/s) or p (messages a second) [default: g]
    #[arg(long, value_parser = ["M", "g", "p"], hide_possible_values = true, help_heading = "Work")]
    pub rate_units: Option<String>,
    /// SW, or HW, for which SW stands in
    #[arg(long, value_parser = ["SW", "HW", "PP"], hide_possible_values = true, help_heading = "Work")]
    pub rate_limit_type: Option<String>,
    /// Messages in each burst [default: the depth]
    #[arg(long, help_heading = "Work")]
    pub burst_size: Option<u32>,
    /// Microseconds to wait before each message
    #[arg(long, help_heading = "Work")]
    pub latency_gap: Option<u32>,
    /// Fill messages with this file's pattern, as in 0xaaaaaaaa,0xbbbbbbbb
    #[arg(long, value_name = "FILE", help_heading = "Work")]
    pub payload_file_path: Option<PathBuf>,
    /// Seconds to wait before exiting
    #[arg(long, value_parser = margin, help_heading = "Work")]
    pub wait_destroy: Option<Duration>,

    /// Sleep on completion events
    #[arg(short, long, help_heading = "Processor and memory")]
    pub events: bool,
    /// The completion vector of those events
    #[arg(short = 'X', long, help_heading = "Processor and memory")]
    pub vector: Option<u32>,
    /// Always so: each poll takes up to --cqe_poll completions
    #[arg(long, help_heading = "Processor and memory")]
    pub disable_dynamic_polling: bool,
    /// Has no effect
    #[arg(long, help_heading = "Processor and memory")]
    pub disable_numa: bool,
    /// Use the card's null region, so that no payload crosses PCIe
    #[arg(long = "use-null-mr", conflicts_with = "data_validation", help_heading = "Processor and memory")]
    pub use_null_mr: bool,
    /// Put this end's buffers in this file, which is overwritten
    #[arg(long, value_name = "FILE", group = "gpu", help_heading = "Processor and memory")]
    pub mmap: Option<PathBuf>,
    /// Where in that file
    #[arg(long = "mmap-offset", value_parser = number, help_heading = "Processor and memory")]
    pub mmap_offset: Option<u64>,
    /// Has no effect
    #[arg(long, help_heading = "Processor and memory")]
    pub data_validation_debug: bool,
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
    /// Map that dma-buf over PCIe
    #[arg(long, requires = "use_cuda_dmabuf", help_heading = "GPU memory")]
    pub use_cuda_pcie_mapping: bool,
    /// 0 for the GPU's own memory, or 2 to 4 for the host's
    #[arg(long, value_name = "N", value_parser = value_parser!(u8).range(..5), help_heading = "GPU memory")]
    pub cuda_mem_type: Option<u8>,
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
    #[arg(long, help_heading = "Output")]
    pub out_json_file: Option<PathBuf>,
    /// Write rdmabench's full report
    #[arg(long, value_name = "FILE", help_heading = "Output")]
    pub json: Option<PathBuf>,
    /// A note to keep in that report; may be repeated
    #[arg(long, value_parser = model::plan::parse_label, value_name = "KEY=VALUE", requires = "json", help_heading = "Output")]
    pub label: Vec<model::plan::Label>,
    /// Print every latency, sorted
    #[arg(short = 'H', long = "report-histogram", alias = "report-histogrm", help_heading = "Output")]
    pub report_histogram: bool,
    /// Print every latency, in order
    #[arg(short = 'U', long = "report-unsorted", help_heading = "Output")]
    pub report_unsorted: bool,
    /// Latencies in ticks of the processor's clock
    #[arg(short = 'C', long = "report-cycles", help_heading = "Output")]
    pub report_cycles: bool,
    /// Add each port's figures, with -O
    #[arg(long = "report-per-port", requires = "dualport", help_heading = "Output")]
    pub report_per_port: bool,
    /// Leave out the peak
    #[arg(short = 'N', long = "noPeak", help_heading = "Output")]
    pub no_peak: bool,
    /// Print each direction too
    #[arg(long = "report-both", help_heading = "Output")]
    pub report_both: bool,
    /// Add a column with how busy this host was
    #[arg(long, help_heading = "Output")]
    pub cpu_util: bool,
    /// Print how these counters changed, as in hw_counters/out_of_buffer
    #[arg(short = 'W', long = "report-counters", value_delimiter = ',', help_heading = "Output")]
    pub report_counters: Vec<String>,
    /// Fail unless the bandwidth reaches this
    #[arg(short = 'w', long, value_parser = leading, help_heading = "Output")]
    pub limit_bw: Option<Leading>,
    /// Fail unless the message rate reaches this many millions a second
    #[arg(short = 'y', long, value_parser = leading, help_heading = "Output")]
    pub limit_msgrate: Option<Leading>,
    /// Print the version
    #[arg(short = 'V', long, help_heading = "Output")]
    pub version: bool,
}
