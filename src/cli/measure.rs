//! The commands that measure, and the options that say where.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use device::PortSelection;
use device::host::signals;
use link::control::{Address, DEFAULT_TIMEOUT, Token};
use model::error::{Result, require, usage};
use model::hardware::RailChoice;
use model::plan::options::CaseOptions;
use model::plan::workload::options::QuorumOptions;
use model::plan::{Case, ExpectOptions, Label, Plan, Scenario, parse_label};
use model::report::Report;
use model::units::parse_duration;
use perftest::far_end::PerftestPeer;

use render::console;
use run::group::ssh::{self, Login};
use run::group::{ClientConfig, Ranks, Target};
use run::strategy::Sweep;
use run::{self, Journal, Observer};

use super::live::Live;
use super::soak::SoakArgs;

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Connection")]
pub struct DeviceOptions {
    /// RDMA device; shm is the built-in simulated one [default: the fastest that reaches the peer]
    #[arg(short, long, value_name = "NAME")]
    pub device: Option<String>,
    /// Port of the device [default: the fastest that reaches the peer]
    #[arg(short, long, value_name = "N")]
    pub ib_port: Option<u8>,
    /// GID to send from [default: the one that suits the peer's best]
    #[arg(short = 'x', long, value_name = "N")]
    pub gid_index: Option<u8>,
}

impl DeviceOptions {
    pub fn selection(&self) -> PortSelection {
        PortSelection {
            device: self.device.clone(),
            port: self.ib_port,
            gid_index: self.gid_index,
            ..Default::default()
        }
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Connection")]
pub struct ConnectionArgs {
    #[command(flatten)]
    pub device: DeviceOptions,
    /// The server's device, where the server leaves that open [default: the one that matches this end's]
    #[arg(long, value_name = "NAME")]
    pub server_device: Option<String>,
    /// Run on several ports at once: all, for the fastest, or a list of devices [default: one port]
    #[arg(long, value_parser = RailChoice::parse, value_name = "DEVICES")]
    pub rails: Option<RailChoice>,
    /// The server's TCP port [default: 18515]
    #[arg(short, long, value_parser = clap::value_parser!(u16).range(1..))]
    pub port: Option<u16>,
    /// Give up after this long with no progress [default: 10s]
    #[arg(long, value_parser = parse_duration, value_name = "TIME")]
    pub timeout: Option<Duration>,
    /// A file with the server's secret [default: $RDMABENCH_TOKEN, or ~/.config/rdmabench/token]
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
}

impl ConnectionArgs {
    /// Takes from `other` what this leaves open.
    pub fn or(self, mut other: Self) -> Self {
        // Each of these ways to choose ports replaces the other.
        if self.rails.is_some() {
            (other.device.device, other.server_device) = (None, None);
        } else if self.device.device.is_some() || self.server_device.is_some() {
            other.rails = None;
        }
        let device = DeviceOptions {
            device: self.device.device.or(other.device.device),
            ib_port: self.device.ib_port.or(other.device.ib_port),
            gid_index: self.device.gid_index.or(other.device.gid_index),
        };
        Self {
            device,
            server_device: self.server_device.or(other.server_device),
            rails: self.rails.or(other.rails),
            port: self.port.or(other.port),
            timeout: self.timeout.or(other.timeout),
            token_file: self.token_file.or(other.token_file),
        }
    }

    pub fn client_config(&self, targets: Vec<Target>) -> Result<ClientConfig> {
        if self.rails.is_some() && (self.device.device.is_some() || self.server_device.is_some()) {
            return Err(usage!("--rails chooses the devices at both ends; leave out -d and --server-device"));
        }
        let with_port = |target| match target {
            Target::Host(address) => address.with_port(self.port).map(Target::Host),
            Target::Local if self.port.is_some() || self.token_file.is_some() => {
                Err(usage!("--local uses no server, so --port and --token-file do not apply; leave them out"))
            }
            Target::Ssh(_) if self.token_file.is_some() => {
                Err(usage!("--ssh makes a fresh token; leave out --token-file"))
            }
            Target::Ssh(login) => Ok(Target::Ssh(Login { port: self.port, ..login })),
            other => Ok(other),
        };
        Ok(ClientConfig {
            targets: targets.into_iter().map(with_port).collect::<Result<_>>()?,
            selection: PortSelection {
                server_device: self.server_device.clone(),
                rails: self.rails.clone(),
                ..self.device.selection()
            },
            token: self.token_file.as_deref().map(Token::read).transpose()?,
            timeout: self.timeout.unwrap_or(DEFAULT_TIMEOUT),
            store: None,
            own: Default::default(),
        })
    }
}

/// What holds for a whole run. A suite may set it in `[defaults]`.
#[derive(Args, Clone, Debug)]
pub struct RunSettings {
    #[command(flatten)]
    pub connection: ConnectionArgs,
    /// The far end may be a stock perftest server. This prints the command to start there
    #[arg(long, ignore_case = true, value_name = "PROGRAM", help_heading = "Connection")]
    pub peer: Option<PeerProgram>,
    #[command(flatten)]
    pub soak: SoakArgs,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum PeerProgram {
    Rdmabench,
    Perftest,
}

/// Whom a plan runs against.
pub struct FarEnd {
    config: ClientConfig,
    perftest: Option<PerftestPeer>,
}

impl RunSettings {
    /// Takes from `other` what this leaves open.
    pub fn or(self, other: Self) -> Self {
        Self {
            connection: self.connection.or(other.connection),
            peer: self.peer.or(other.peer),
            soak: self.soak.or(other.soak),
        }
    }

    pub fn far_end(&self, plan: &Plan, place: &Where) -> Result<FarEnd> {
        place.check_count(plan)?;
        let targets = place.own.targets(place.hosts.clone())?;
        if targets.len() > 1 {
            let has_background = plan.cases.iter().any(|case| case.params.load.background.is_some());
            require!(
                self.connection.rails.is_none() && self.peer != Some(PeerProgram::Perftest) && !has_background,
                "--rails, --peer perftest and --background are for one server; name one"
            );
        }
        let config = self.connection.client_config(targets)?;
        let mut named = HashSet::new();
        for target in &config.targets {
            if let Target::Host(address) = target {
                require!(named.insert(address.to_string()), "{address} is given twice; name each receiver once");
            }
        }
        let is_perftest = self.peer == Some(PeerProgram::Perftest);
        Ok(FarEnd { perftest: is_perftest.then(|| perftest::ask_for_server(plan, &config)).transpose()?, config })
    }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = None::<&str>)]
pub struct Where {
    /// The host that runs `rdmabench serve`: a name or an address, with :PORT if needed
    #[arg(value_parser = Address::parse, value_name = "HOST", conflicts_with_all = ["local", "ssh"])]
    hosts: Vec<Address>,
    #[command(flatten)]
    own: OwnServer,
}

/// The ways to do without a running server.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Connection")]
struct OwnServer {
    /// Run both ends in this process, on one device
    #[arg(long, conflicts_with = "ssh")]
    local: bool,
    /// Start the other end there with ssh, and stop it afterwards
    #[arg(long, value_parser = ssh::parse_destination, value_name = "[USER@]HOST")]
    ssh: Vec<String>,
    /// The program's path there [default: rdmabench, or else a copy of this one]
    #[arg(long, value_parser = ssh::parse_operand, value_name = "PATH", requires = "ssh", conflicts_with = "local")]
    remote_bin: Option<String>,
}

impl OwnServer {
    /// At least one.
    fn targets(&self, hosts: impl IntoIterator<Item = Address>) -> Result<Vec<Target>> {
        let logins = self.ssh.iter().map(|destination| {
            Target::Ssh(Login { destination: destination.clone(), binary: self.remote_bin.clone(), port: None })
        });
        let targets: Vec<_> =
            hosts.into_iter().map(Target::Host).chain(logins).chain(self.local.then_some(Target::Local)).collect();
        match (targets.len(), &self.remote_bin) {
            (0, _) => {
                Err(usage!("say where the other end is: a host that runs `rdmabench serve`, --ssh HOST, or --local"))
            }
            (_, Some(_)) if self.ssh.is_empty() => Err(usage!("--remote-bin is for --ssh; leave it out")),
            _ => Ok(targets),
        }
    }
}

impl Where {
    pub fn target(&self) -> Result<Target> {
        let [only] = self
            .own
            .targets(self.hosts.clone())?
            .try_into()
            .map_err(|_| usage!("this command takes {}; leave out the others", self.one()))?;
        Ok(only)
    }

    /// Refuses several servers, unless every case is for them.
    pub fn check_count(&self, plan: &Plan) -> Result<()> {
        match plan.cases.iter().find(|case| !case.is_for_many_receivers()) {
            Some(case) if self.hosts.len() + self.own.ssh.len() > 1 => Err(usage!(
                "{:?} takes {}; only a one-way --multicast goes to several, in bw, load or capacity",
                case.name,
                self.one()
            )),
            _ => Ok(()),
        }
    }

    fn one(&self) -> &'static str {
        if self.hosts.is_empty() { "one --ssh" } else { "one host" }
    }
}

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Write the report here after each case; - is standard output
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// A note to keep in the report, such as commit=1a2b3c; may be repeated
    #[arg(long, value_parser = parse_label, value_name = "KEY=VALUE")]
    label: Vec<Label>,
}

impl Output {
    pub fn journal(&self) -> Result<Journal> {
        self.journal_of(Report::new(console::command_line()))
    }

    /// Call this once the inputs have been read.
    pub fn journal_of(&self, mut report: Report) -> Result<Journal> {
        report.labels.extend(self.label.iter().cloned());

        Journal::new(report, self.json.as_deref())
    }

    pub fn takes_stdout(&self) -> bool {
        self.json.as_ref().is_some_and(|path| ["-", "/dev/stdout"].iter().any(|name| path.as_os_str() == *name))
    }

    pub fn live(&self) -> Live {
        Live::new(self.takes_stdout())
    }

    pub fn run(&self, plan: &Plan, far_end: FarEnd, soak: &SoakArgs, mut journal: Journal) -> Result<()> {
        let mut folders = plan.cases.iter().filter_map(|case| case.store.clone());
        let mut client_config = ClientConfig { store: folders.next(), ..far_end.config };
        client_config.selection.probing = plan.probing();
        if client_config.selection.rails.is_some() && plan.cases.iter().all(|case| case.scenario.is_workload()) {
            return Err(usage!("a workload runs on one port; use -d in place of --rails"));
        } else if client_config.store.is_some()
            && client_config.targets.iter().any(|target| matches!(target, Target::Host(_)))
        {
            return Err(usage!("--dir is for a server that this command starts; give it to `rdmabench serve` instead"));
        } else if folders.any(|folder| Some(folder) != client_config.store) {
            return Err(usage!("a server has one folder; give every case the same dir"));
        }
        signals::catch()?;
        let mut live = soak.live(self)?;
        let ending = match &far_end.perftest {
            Some(peer) => perftest::far_end::sweep(peer, plan, &client_config, &mut journal, &mut live),
            None => Sweep::new(plan, &journal.report).and_then(|mut sweep| {
                let mut ranks = Ranks::connect(&client_config, |reason| live.waiting(reason))?;
                run::drive(&mut ranks, &mut sweep, &mut journal, &mut live)
            }),
        };
        live.end(&mut journal, ending)
    }
}

#[derive(Args)]
pub struct Measure<R: CaseOptions> {
    #[command(flatten)]
    options: R,
    #[command(flatten)]
    place: Where,
    #[command(flatten)]
    expect: ExpectOptions,
    #[command(flatten)]
    settings: RunSettings,
    #[command(flatten)]
    output: Output,
}

impl<R: CaseOptions> Measure<R> {
    pub fn cases(&self, scenario: Scenario) -> Result<Vec<Case>> {
        self.options.cases(scenario)
    }

    pub fn run(self, scenario: Scenario) -> Result<()> {
        let mut plan = Plan::new(None, self.cases(scenario)?)?;
        plan.expect(&self.expect.expect);
        self.settings.soak.apply(&mut plan)?;
        let far_end = self.settings.far_end(&plan, &self.place)?;
        self.output.run(&plan, far_end, &self.settings.soak, self.output.journal()?)
    }
}

/// `quorum`, which takes several hosts.
#[derive(Args)]
pub struct Replicate {
    /// The hosts that run `rdmabench serve`, each with :PORT if needed
    #[arg(value_parser = Address::parse, value_name = "HOST", conflicts_with = "local")]
    hosts: Vec<Address>,
    #[command(flatten)]
    options: QuorumOptions,
    #[command(flatten)]
    own: OwnServer,
    #[command(flatten)]
    expect: ExpectOptions,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    output: Output,
}

impl Replicate {
    pub fn run(mut self) -> Result<()> {
        let targets = self.own.targets(self.hosts)?;
        if !self.own.local {
            self.options.replicas.get_or_insert(targets.len() as u32);
        }
        let mut plan = Plan::new(None, self.options.cases(Scenario::Quorum)?)?;
        plan.expect(&self.expect.expect);
        let far_end = FarEnd { config: self.connection.client_config(targets)?, perftest: None };
        self.output.run(&plan, far_end, &SoakArgs::default(), self.output.journal()?)
    }
}
