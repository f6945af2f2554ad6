//! `serve`

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use device::host::cpu::Cores;
use device::host::{facts, signals};
use link::control::{Address, DEFAULT_PORT};
use link::{FileStore, RankConfig, ServerLimits};
use model::error::Result;
use model::plan::values::count;
use model::units::{Sweep, format_bytes, format_duration, join, parse_cpus, parse_duration, parse_size};
use render::console::note;
use run::{Event, Server};

use super::admission::{Admission, listen_on, who_in_words};
use super::measure::DeviceOptions;

#[derive(Args)]
pub struct Serve {
    /// Listen on this address only [default: all]
    #[arg(long, value_parser = Address::parse, value_name = "ADDR")]
    bind: Option<Address>,
    /// TCP port; 0 takes a free one [default: 18515]
    #[arg(short, long)]
    port: Option<u16>,
    /// Exit after one client, with the status of its run
    #[arg(long)]
    once: bool,
    /// Clients to serve at once, each on free cores; they share the limits
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..=1024), default_value = "1", value_name = "N", conflicts_with = "once")]
    clients: u16,
    /// How --ssh starts it, with the time that the client has to connect
    #[arg(long, value_parser = parse_duration, hide = true)]
    attached: Option<Duration>,
    /// Cores to pin threads to, as in 2,4-7 [default: allowed cores near the device]
    #[arg(long, value_parser = parse_cpus, value_name = "LIST")]
    cpu: Option<Sweep<usize>>,
    #[command(flatten)]
    device: DeviceOptions,
    #[command(flatten)]
    guards: Guards,
}

#[derive(Args)]
#[command(next_help_heading = "Who may connect, and what they may ask for")]
struct Guards {
    #[command(flatten)]
    admission: Admission,
    /// Let `copy --file` store files in this folder
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
    /// Let it replace files there
    #[arg(long, requires = "dir")]
    overwrite: bool,
    /// Memory for all clients together [default: half of this host's]
    #[arg(long, value_parser = parse_size, value_name = "BYTES")]
    max_memory: Option<u64>,
    /// Memory on each GPU, of which each client may have an equal share; 0 lends none
    #[arg(long, value_parser = parse_size, value_name = "BYTES", default_value = "2G")]
    max_gpu_memory: u64,
    /// Threads for all clients together
    #[arg(long, value_parser = count, value_name = "N", default_value = "256")]
    max_threads: u32,
    /// Queue pairs for all clients together
    #[arg(long, value_parser = count, value_name = "N", default_value = "16384")]
    max_qps: u32,
    /// Time for one case, and for a client that keeps another waiting
    #[arg(long, value_parser = parse_duration, value_name = "TIME", default_value = "1h")]
    max_time: Duration,
}

impl Serve {
    pub fn run(self) -> Result<()> {
        let Self { bind, port, once, clients, attached, cpu, device, guards } = self;
        let memory = guards.max_memory.or(facts::total_memory().map(|total| total / 2)).unwrap_or(1 << 30);
        let config = RankConfig {
            own: Default::default(),
            selection: device.selection(),
            listed_cpus: cpu.map(|cores| cores.0),
            limits: ServerLimits {
                memory,
                gpu_memory: guards.max_gpu_memory / u64::from(clients),
                threads: guards.max_threads,
                qps: guards.max_qps,
                time: guards.max_time,
                in_use: Some(Default::default()),
            },
            store: guards.dir.as_ref().map(|folder| FileStore::new(folder, guards.overwrite)).transpose()?,
            server_gpu: None,
        };
        let server = Server {
            config,
            other_protocol: None,
            allowed: guards.admission.networks()?,
            token: if attached.is_some() { None } else { guards.admission.token()? },
            once,
            clients: clients.into(),
        };
        Cores::new(server.config.listed_cpus.as_deref(), None)?;
        let mut ports: Vec<_> = server
            .config
            .selection
            .candidates(None)?
            .iter()
            .map(|end| format!("{} port {}", end.port.device, end.port.port))
            .collect();
        ports.dedup();
        if let Some(time_limit) = attached {
            // The client has a login here, and so needs no limits but the host's.
            return super::attached::serve(
                Server { config: RankConfig { limits: ServerLimits::NONE, ..server.config }, ..server },
                port.unwrap_or(0),
                time_limit,
            );
        }

        signals::catch()?;
        let (listener, bound) = listen_on(bind, port, DEFAULT_PORT)?;
        let everywhere = if bound.ip().is_unspecified() { " (all addresses)" } else { "" };
        note(&format!("listening on {bound}{everywhere}, for {}\n{}", ports.join(", "), policy(&server)));
        server.serve(&listener, &|event| log(&event, once))
    }
}

fn policy(server: &Server) -> String {
    let who = who_in_words(&server.allowed, server.token.as_ref());
    let ServerLimits { memory, gpu_memory, threads, qps, time, .. } = server.config.limits;
    let memory = format_bytes(memory);
    let gpu_memory = format_bytes(gpu_memory);
    let time = format_duration(time);
    let waiting = Server::MOST_WAITING;
    let store = server.config.store.as_ref().map(|FileStore { folder, may_overwrite, .. }| {
        format!(
            "\nthey may {} files in {}",
            if *may_overwrite { "store and replace" } else { "store" },
            folder.display()
        )
    });
    let store = store.unwrap_or_default();
    let clients = match server.clients {
        1 => "one client at a time".into(),
        count => format!("{count} clients at a time, which share the memory, threads and queue pairs"),
    };
    format!(
        "who may connect: {who}{store}\nlimits: {memory} of memory, {gpu_memory} on each GPU, {threads} threads, {qps} queue pairs and {time} for a case; \
         {clients}, and {waiting} waiting connections"
    )
}

fn log(event: &Event, once: bool) {
    let name = |from: &Option<IpAddr>| from.map_or("a client".into(), |ip| ip.to_string());
    match event {
        Event::Dropped(from, reason) => note(&format!("{}: dropped: {reason}", name(from))),
        Event::Admitted(from, hosts) => note(&format!("{}: {}", name(from), join(*hosts, "; "))),
        Event::Ended(from, Ok(())) => note(&format!("{}: done", name(from))),
        // With --once the error is printed on the way out.
        Event::Ended(from, Err(error)) if !once => note(&format!("{}: error: {error}", name(from))),
        Event::Ended(..) | Event::Measured(_) => {}
    }
}
