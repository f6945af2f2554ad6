//! Is this path healthy? Each step needs the ones before it, so the first failure is the cause.

use std::time::Duration;

use device::host::locked_memory::REMEDY;
use judge::acceptance::Reading;
use model::error::{Error, Kind, Result, failed};
use model::hardware::{CounterKind, Opcode};
use model::plan::acceptance::{Acceptance, Check, PortAbilities};
use model::plan::{Case, MTUS, Params, Role, Scenario, TrafficParams};
use model::report::{Host, Outcome, Warning, WarningKind, port_choice};
use model::units::{Length, format_bytes, format_gbits, format_nanos, format_size, join};
use serde::Serialize;

use super::acceptance::AcceptanceRun;
use super::client::{Client, ClientConfig, ControlConnections};

/// With less, a case with the default settings may not start.
const LEAST_LOCKED_MEMORY: u64 = 1 << 20;
const FIGURES_TIME: Duration = Duration::from_millis(200);
/// Each way, while the error counters are watched.
const COUNTED_MESSAGES: u32 = 1000;
const CANNOT_TELL: &str = "cannot tell";

#[derive(Debug, Serialize)]
pub struct Step {
    pub name: &'static str,
    pub ok: bool,
    /// False where nothing failed only because the device does not show it.
    pub could_tell: bool,
    /// What was found, or the cause and its remedy.
    pub detail: String,
}

#[derive(Debug, Default, Serialize)]
pub struct CheckReport {
    pub ok: bool,
    pub hosts: Vec<Host>,
    /// The largest packet payload that crossed in both directions.
    pub largest_packet_bytes: Option<u32>,
    pub steps: Vec<Step>,
    /// What would slow a run down, though the path works.
    pub warnings: Vec<Warning>,
    /// From a short run of writes to the server. These figures are not judged.
    pub gbits_per_sec: Option<f64>,
    /// What the line allows after headers.
    pub line_gbits_per_sec: Option<f64>,
    /// Of a read.
    pub p50_ns: Option<u64>,
    /// Sends stand in for the writes or the read that these lack.
    #[serde(skip)]
    ports: PortAbilities,
}

impl CheckReport {
    /// `show` gets each step as it ends.
    pub fn run(&mut self, client_config: &ClientConfig, show: &mut dyn FnMut(&Step)) -> Result<()> {
        let mut steps = Steps { done: &mut self.steps, show };
        let connections = steps.take(
            "control connection",
            ControlConnections::new(client_config, |_| ()),
            ControlConnections::peer_name,
        )?;
        let client = steps.take("devices", connections.link(), |client| {
            let hosts = client.link.hosts();
            join(hosts.iter().map(Host::to_string).chain(port_choice(&hosts)), "; ")
        })?;
        self.hosts = client.link.hosts();
        let ending = examine(&client, &self.hosts, &mut steps, &mut self.largest_packet_bytes);
        if ending.is_ok() {
            self.take_figures(&client);
        }
        client.send_bye();
        let mut of_ports = Outcome::new(&Case::new(Scenario::Bw, Params::default()));
        client.link.end.warn_of_ports(0..1, &mut of_ports);
        self.warnings = of_ports.warnings;
        self.ok = ending.is_ok();
        ending.and(device::host::signals::check())
    }

    /// A failure here leaves them out, and is for `accept` to explain.
    fn take_figures(&mut self, client: &Client) {
        let mut watch = |_: &Case, _: Option<&Outcome>| Ok(());
        let acceptance = Acceptance::new(FIGURES_TIME, vec![Check::Data]);
        let mut run = AcceptanceRun::new(&acceptance, client, None, &mut watch);
        let _ = run.check_data_and_latency(client, false).and_then(|()| run.measure_bandwidth(client, false));
        let reading = Reading::of(&run.acceptance, &run.runs);
        self.ports = client.abilities();
        self.gbits_per_sec = reading.gbits;
        self.line_gbits_per_sec = reading.line_gbits;
        self.p50_ns = reading.p50_ns;
    }

    pub fn figures_in_words(&self) -> String {
        let share = self.gbits_per_sec.zip(self.line_gbits_per_sec);
        let share = share.map(|(gbits, line)| format!(" ({:.0}% of what the line allows)", 100.0 * gbits / line));
        let unknown = || "an unknown time".to_owned();
        format!(
            "The path works: {}s carry {}{}, and {} takes {}. `rdmabench accept` says whether that is fit for service.",
            self.ports.or_send(Opcode::Write),
            self.gbits_per_sec.map_or("an unknown rate".into(), format_gbits),
            share.unwrap_or_default(),
            self.ports.timed_in_words(),
            self.p50_ns.map_or_else(unknown, |nanos| format_nanos(nanos as f64))
        )
    }
}

struct Steps<'a> {
    done: &'a mut Vec<Step>,
    show: &'a mut dyn FnMut(&Step),
}

impl Steps<'_> {
    fn take<T>(&mut self, name: &'static str, found: Result<T>, describe: impl FnOnce(&T) -> String) -> Result<T> {
        let found = found.map_err(Error::without_check_advice);
        let detail = found.as_ref().map_or_else(Error::to_string, describe);
        let step = Step { name, ok: found.is_ok(), could_tell: !detail.starts_with(CANNOT_TELL), detail };
        (self.show)(&step);
        self.done.push(step);
        found.map_err(|error| Error::new(error.kind(), format!("the check failed at the step \"{name}\"")))
    }

    fn note(&mut self, name: &'static str, found: Result<String>) -> Result<()> {
        self.take(name, found, String::clone).map(drop)
    }
}

fn examine(client: &Client, hosts: &[Host], steps: &mut Steps, largest: &mut Option<u32>) -> Result<()> {
    let mtus = || hosts.iter().filter_map(|host| Some((host.role, host.device.mtu_bytes?)));
    let mtu = mtus().map(|(_, mtu)| mtu).min().unwrap_or(MTUS[0]);
    let ports = client.abilities();
    let mtu_in_words = match ports.is_efa {
        true => format!("srd's packets hold {} bytes, whatever the ports' MTU", ports.largest_send),
        false => format!("{}, so runs use {mtu}", join(mtus().map(|(role, mtu)| format!("{role} {mtu}")), ", ")),
    };
    steps.note("MTU", Ok(mtu_in_words))?;
    steps.note("locked memory", locked_memory(hosts))?;
    for (name, op) in [("send", Opcode::Send), ("read", Opcode::Read), ("write", Opcode::Write)] {
        let checked = |outcome: Outcome| {
            format!("{} messages checked, both ways", outcome.details.verified_messages.unwrap_or(0))
        };
        let found = match ports.verbs.contains(&op) {
            true => probe(client, op, 200, MTUS[0]).map(checked),
            false => Ok(format!("{CANNOT_TELL}: this card or its libefa has no {op}")),
        };
        steps.note(name, found)?;
    }
    steps.note("largest packet", largest_packet(client, mtu, largest))?;
    steps.note("error counters", error_counters(client))
}

fn locked_memory(hosts: &[Host]) -> Result<String> {
    let describe = |host: &Host| match host.locked_memory_bytes {
        Some(limit) if limit < LEAST_LOCKED_MEMORY => Err(failed!(
            "the locked-memory limit is {}, and runs need {} or more. {REMEDY}",
            format_bytes(limit),
            format_size(LEAST_LOCKED_MEMORY)
        )
        .on(&host.role.on(host.hostname.as_deref().unwrap_or_default()))),
        limit => Ok(format!("{} {}", host.role, limit.map_or("unlimited".into(), format_bytes))),
    };
    let binding = hosts.iter().filter(|host| !host.device.simulated).map(describe).collect::<Result<Vec<_>>>()?;
    Ok(if binding.is_empty() { "shm locks none".into() } else { binding.join(", ") })
}

fn both_ways(client: &Client, traffic: TrafficParams, iters: u64, adjust: fn(&mut Params)) -> Result<Outcome> {
    let mut params = Params { traffic, ..Params::default() };
    params.run.bidirectional = true;
    params.set_length(Length::Count(iters));
    params.set_warmup(Length::Count(0));
    adjust(&mut params);
    let case = Case::new(Scenario::Bw, params);
    let outcome = client.run(&case).map_err(|cut| cut.cause)?;
    outcome.error.clone().map_or(Ok(outcome), |error| Err(failed!("{error}")))
}

/// The device gives up on a packet after about two seconds.
fn probe(client: &Client, op: Opcode, size_bytes: u64, mtu: u32) -> Result<Outcome> {
    let traffic = TrafficParams { op, size_bytes, mtu_bytes: Some(mtu), depth: 4, ..Default::default() };
    both_ways(client, traffic, 4, |params| {
        params.run.verify = true;
        params.path.qp_timeout = 16;
        params.path.retry_count = 6;
    })
}

fn largest_packet(client: &Client, claimed: u32, largest: &mut Option<u32>) -> Result<String> {
    if client.link.end.ports[0].port.attachment.iwarp {
        return probe(client, Opcode::Write, 64 << 10, claimed).map(|_| "TCP's full segments pass both ways".into());
    }
    if let PortAbilities { is_efa: true, largest_send: bytes, .. } = client.abilities() {
        probe(client, Opcode::Send, bytes, claimed)?;
        *largest = Some(bytes as u32);
        return Ok(format!("{bytes} bytes pass both ways"));
    }
    for mtu in MTUS.into_iter().filter(|mtu| *mtu <= claimed) {
        match (probe(client, Opcode::Write, 2 * u64::from(mtu), mtu), *largest) {
            (Ok(_), _) => *largest = Some(mtu),
            (Err(error), Some(passed)) if error.kind() == Kind::Failed => {
                return Err(failed!(
                    "packets of {passed} bytes pass, but those of {mtu} do not, though both ports allow {claimed}. \
                     Raise the MTU of every switch and tunnel on the path, or run with -m {passed}. \
                     The failure was {error}"
                ));
            }
            (Err(error), _) => return Err(error),
        }
    }
    Ok(format!("{claimed} bytes pass both ways"))
}

fn error_counters(client: &Client) -> Result<String> {
    let op = client.abilities().or_send(Opcode::Write);
    let traffic = TrafficParams { op, size_bytes: 4096, depth: 16, ..Default::default() };
    // A busy host must not pass for a lossy link: an acknowledgement may take a second, and
    // every send has its receive from the start.
    let outcome = both_ways(client, traffic, COUNTED_MESSAGES.into(), |params| {
        params.path.qp_timeout = 18;
        params.queues.recv_depth = params.traffic.op.is_send().then_some(COUNTED_MESSAGES);
    })?;
    let mut warnings = WarningKind::about_counters(&outcome.counters, client.link.end.shares_ports());
    // Full queues both ways congest a healthy path too.
    warnings.retain(|warning| !matches!(warning, WarningKind::Congestion(_)));
    let is_blind = |role: &Role| {
        let counts = |kind: CounterKind| outcome.counters.get(role).and_then(|counters| kind.total(counters)).is_some();
        !counts(CounterKind::Retransmits) && !counts(CounterKind::LinkErrors)
    };
    let blind_ends = join([Role::Client, Role::Server].into_iter().filter(is_blind), " or the ");
    match warnings.first() {
        Some(stuck @ WarningKind::CountersStuck(_)) => Ok(format!("{CANNOT_TELL}: {}", stuck.warning().message)),
        Some(warning) => Err(failed!("{}", warning.warning().message)),
        None if client.link.end.ports[0].port.is_simulated() => Ok("this device has none".into()),
        None if blind_ends.is_empty() => Ok(format!("none rose during {} {op}s", outcome.flow.messages.unwrap_or(0))),
        None => Ok(format!(
            "{CANNOT_TELL}: no known counter of errors shows at the {blind_ends}; the driver has none, or a container hides them"
        )),
    }
}
