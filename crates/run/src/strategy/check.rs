//! Does this link work? Each step needs the ones before it, so the first failure is the cause.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use device::host::locked_memory::REMEDY;
use engine::Progress;
use judge::acceptance::Cable;
use judge::paths::{self, Reproduction, TriedPair};
use link::figures::PortPairs;
use model::error::{Error, Kind, Result, failed};
use model::hardware::{CounterKind, Opcode};
use model::plan::acceptance::{Acceptance, Check, PortAbilities};
use model::plan::{Case, MTUS, Params, Role, Run, Scenario, TrafficParams};
use model::report::{Host, Outcome, Place, Report, Warning, WarningKind, port_choice};
use model::stats::paths::{PairPaths, sound_labels};
use model::units::{Length, counted, format_bytes, format_gbits, format_nanos, format_size, join, printable};
use serde::Serialize;

use super::checks::Checks;
use crate::group::{ClientConfig, Connections};
use crate::{Driver, Executor, Journal, Observer, Pairing, Route, Strategy, drive};

/// With less, a case with the default settings may not start.
const LEAST_LOCKED_MEMORY: u64 = 1 << 20;
const FIGURES_TIME: Duration = Duration::from_millis(200);
/// Each way, while the error counters are watched.
const COUNTED_MESSAGES: u32 = 1000;

#[derive(Debug, Serialize)]
pub struct CheckStep {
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
    pub steps: Vec<CheckStep>,
    /// What would slow a run down, though the path works.
    pub warnings: Vec<Warning>,
    /// From a short run of writes to the server. These figures are not judged.
    pub gbits_per_sec: Option<f64>,
    /// The same from the server.
    pub back_gbits_per_sec: Option<f64>,
    /// What the line allows after headers.
    pub line_gbits_per_sec: Option<f64>,
    /// Of a read.
    pub p50_ns: Option<u64>,
    /// Sends stand in for the writes or the read that these lack.
    #[serde(skip)]
    ports: PortAbilities,
}

impl CheckReport {
    /// `params` choose the path. `show` gets each step as it ends.
    pub fn run(
        &mut self,
        client_config: &ClientConfig,
        params: &Params,
        paths: Option<u32>,
        show: &mut dyn FnMut(&CheckStep),
    ) -> Result<()> {
        let mut done = Vec::new();
        let ending = self.take_steps(client_config, params, paths, Steps { done: &mut done, show });
        self.steps = done;
        ending
    }

    fn take_steps(
        &mut self,
        client_config: &ClientConfig,
        params: &Params,
        paths: Option<u32>,
        mut steps: Steps,
    ) -> Result<()> {
        let connections = steps.take("control connection", Connections::open(client_config, |_| ()), |open| {
            Found::Sure(open.peer_names())
        })?;
        let mut ranks = steps.take("devices", connections.choose_ports(), |ranks| {
            let hosts = ranks.hosts();
            Found::Sure(join(hosts.iter().map(Host::to_string).chain(port_choice(&hosts)), "; "))
        })?;
        self.hosts = ranks.hosts();
        let mut examination = Examination {
            steps: Steps { done: steps.done, show: steps.show },
            params,
            paths,
            target: client_config.targets[0].to_string(),
            report: self,
        };
        let ending =
            drive(&mut ranks, &mut examination, &mut Journal::new(Report::new(String::new()), None)?, &mut Unobserved);
        self.ok = ending.is_ok();
        ending.and(device::host::signals::check())
    }

    pub fn figures_in_words(&self) -> String {
        let slower = self.gbits_per_sec.into_iter().chain(self.back_gbits_per_sec).reduce(f64::min);
        let share = slower
            .zip(self.line_gbits_per_sec)
            .map(|(gbits, line)| format!(" (the lower is {:.0}% of what the line allows)", 100.0 * gbits / line));
        let rate = |gbits: Option<f64>| gbits.map_or("an unknown rate".into(), format_gbits);
        let unknown = || "an unknown time".to_owned();
        format!(
            "The path works: {}s carry {} out and {} back{}, and {} takes {}. `rdmabench accept` says whether that is fit \
             for service.",
            self.ports.or_send(Opcode::Write),
            rate(self.gbits_per_sec),
            rate(self.back_gbits_per_sec),
            share.unwrap_or_default(),
            self.ports.timed_in_words(),
            self.p50_ns.map_or_else(unknown, |nanos| format_nanos(nanos as f64))
        )
    }
}

/// What a step that did not fail has found.
#[derive(Clone)]
enum Found {
    Sure(String),
    /// Nothing failed, but only because the device does not show it.
    CannotTell(String),
}

struct Unobserved;

impl Observer for Unobserved {
    fn waiting(&mut self, _: &str) {}

    fn connected(&mut self, _: &Report, _: &[Case], _: &[Run], _: Arc<Progress>) {}

    fn starting(&mut self, _: &Case) {}

    fn finished(&mut self, _: &Outcome) {}
}

struct Examination<'a> {
    steps: Steps<'a>,
    params: &'a Params,
    paths: Option<u32>,
    /// As a command line gives it.
    target: String,
    report: &'a mut CheckReport,
}

/// The path that is examined.
struct Path<'a, 'b> {
    driver: &'a mut Driver<'b>,
    route: Route,
    pairing: Rc<Pairing>,
    params: &'a Params,
}

impl Path<'_, '_> {
    fn ports(&self) -> PortPairs<'_> {
        PortPairs::one([0, 1].map(|side| &*self.pairing.rails[0].endpoints[side]), self.pairing.shares_kernel)
    }
}

impl Strategy for Examination<'_> {
    fn run(&mut self, driver: &mut Driver) -> Result<()> {
        let (route, pairing) = driver.only_route()?;
        let Self { steps, params, paths, target, report } = self;
        let path = &mut Path { driver, route, pairing, params };
        let mut of_ports = Outcome::new(&Case::new(Scenario::Bw, Params::default()));
        path.ports().warnings().into_iter().chain(path.pairing.warnings()).for_each(|warning| of_ports.warn(warning));
        report.warnings = of_ports.warnings;
        report.ports = path.pairing.abilities();
        let ports = &report.ports;
        let mtus = || report.hosts.iter().filter_map(|host| Some((host.role, host.device.mtu_bytes?)));
        let mtu = mtus().map(|(_, mtu)| mtu).min().unwrap_or(MTUS[0]);
        let mtu_in_words = match ports.is_efa {
            true => format!("srd's packets hold {} bytes, whatever the ports' MTU", ports.largest_send),
            false => format!("{}, so runs use {mtu}", join(mtus().map(|(role, mtu)| format!("{role} {mtu}")), ", ")),
        };
        steps.note("MTU", Ok(Found::Sure(mtu_in_words)))?;
        steps.note("locked memory", locked_memory(&report.hosts).map(Found::Sure))?;
        // A failure of the figures at the end leaves them out, and is for `accept` to explain.
        let mut acceptance =
            Acceptance::new(FIGURES_TIME, vec![Check::Data]).with_params(path.params.clone()).on(ports.clone());
        acceptance.given_paths = *paths;
        // A bad path would fail the verbs by chance. They say more of ports that pass nothing at all.
        let mut checks = Checks::new(acceptance, vec![path.route.clone()], 1);
        checks.try_paths(path.driver)?;
        let found = checks.lanes[0].paths.as_ref();
        path.route.sound_labels = vec![found.and_then(sound_labels)];
        let mut of_paths = every_path(path, &checks.acceptance, found, (&report.hosts, target));
        if let Some(failure) = of_paths.take_if(|found| found.is_err()) {
            steps.note("paths", failure)?;
        }
        for (name, op) in [("send", Opcode::Send), ("read", Opcode::Read), ("write", Opcode::Write)] {
            let checked = |outcome: Outcome| {
                Found::Sure(format!("{} messages checked, both ways", outcome.details.verified_messages.unwrap_or(0)))
            };
            let found = match ports.verbs.contains(&op) {
                true => probe(path, op, 200, MTUS[0]).map(checked),
                false => Ok(Found::CannotTell(format!("this card or its libefa has no {op}"))),
            };
            steps.note(name, found)?;
        }
        if let Some(found) = of_paths {
            steps.note("paths", found)?;
        }
        steps.note("largest packet", largest_packet(path, mtu, &mut report.largest_packet_bytes).map(Found::Sure))?;
        steps.note("error counters", error_counters(path))?;
        let turns = [checks.all()];
        let _ = checks.time_latency(path.driver, &turns).and_then(|()| {
            [false, true].into_iter().try_for_each(|is_reversed| {
                checks.run_pilot(path.driver, is_reversed)?;
                checks.measure_bandwidth(path.driver, is_reversed, &turns)
            })
        });
        let ends = path.pairing.rails[0].facts();
        let cable = Cable { ends: ends.each_ref(), runs: &checks.lanes[0].runs, paths: None };
        let [out, back] = [false, true].map(|is_reversed| cable.reading(&checks.acceptance, is_reversed));
        (report.gbits_per_sec, report.back_gbits_per_sec) = (out.gbits, back.gbits);
        (report.line_gbits_per_sec, report.p50_ns) = (out.line_gbits, out.p50_ns);
        Ok(())
    }
}

struct Steps<'a> {
    done: &'a mut Vec<CheckStep>,
    show: &'a mut dyn FnMut(&CheckStep),
}

impl Steps<'_> {
    fn take<T>(&mut self, name: &'static str, found: Result<T>, describe: impl FnOnce(&T) -> Found) -> Result<T> {
        let found = found.map_err(Error::without_check_advice);
        let (could_tell, detail) = match found.as_ref().map(describe) {
            Ok(Found::Sure(detail)) => (true, detail),
            Ok(Found::CannotTell(reason)) => (false, format!("cannot tell: {reason}")),
            Err(error) => (true, error.to_string()),
        };
        let step = CheckStep { name, ok: found.is_ok(), could_tell, detail };
        (self.show)(&step);
        self.done.push(step);
        found.map_err(|error| Error::new(error.kind(), format!("the check failed at the step \"{name}\"")))
    }

    fn note(&mut self, name: &'static str, found: Result<Found>) -> Result<()> {
        self.take(name, found, Found::clone).map(drop)
    }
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

fn both_ways(path: &mut Path, traffic: TrafficParams, iters: u64, adjust: fn(&mut Params)) -> Result<Outcome> {
    let mut params = Params { traffic, ..path.params.clone() };
    params.run.bidirectional = true;
    params.set_length(Length::Count(iters));
    params.set_warmup(Length::Count(0));
    adjust(&mut params);
    let case = Case::new(Scenario::Bw, params);
    let (outcome, ending) = path.driver.run_one(&path.route, case);
    ending?;
    outcome.error.clone().map_or(Ok(outcome), |error| Err(failed!("{error}")))
}

/// The device gives up on a packet after about two seconds.
fn probe(path: &mut Path, op: Opcode, size_bytes: u64, mtu: u32) -> Result<Outcome> {
    let traffic = TrafficParams { op, size_bytes, mtu_bytes: Some(mtu), depth: 4, ..Default::default() };
    both_ways(path, traffic, 4, |params| {
        params.run.verify = true;
        params.path.qp_timeout = 16;
        params.path.retry_count = 6;
    })
}

/// `None` where there is nothing to say.
fn every_path(
    path: &Path,
    acceptance: &Acceptance,
    found: Option<&PairPaths>,
    (hosts, target): (&[Host], &str),
) -> Option<Result<Found>> {
    let rail = &path.pairing.rails[0];
    if !rail.endpoints.iter().all(|end| end.chooses_its_paths()) {
        return acceptance.given_paths.map(|_| Ok(Found::CannotTell(paths::NO_CHOICE.into())));
    }
    let (Some(trial), Some(found)) = (acceptance.path_trial(), found) else {
        return Some(Ok(Found::Sure(format!("only that of flow label {} is tried", path.params.path.flow_label))));
    };
    if let Err(cause) = found {
        return Some(Ok(Found::CannotTell(cause.to_string())));
    }
    let (places, names) = (Host::places(hosts), rail.names());
    let ends = [0, 1].map(|side| Place { device: Some(names[side].clone()), ..places[side].host() });
    let again = Reproduction { target: Some(target), settings: Some(trial.settings) };
    Some(
        match paths::findings(
            &[TriedPair { ends, rail: 0, gid_index: rail.facts()[0].gid_index, paths: found.clone() }],
            None,
            &again,
        )
        .first()
        {
            Some(finding) => Err(failed!("from {}, {}", finding.place, printable(&finding.message))),
            None => {
                let ports = counted(trial.paths.into(), "UDP source port");
                Ok(Found::Sure(format!("none is dead, lossy or slow among those of {ports}, each way")))
            }
        },
    )
}

fn largest_packet(path: &mut Path, claimed: u32, largest: &mut Option<u32>) -> Result<String> {
    if path.pairing.rails[0].endpoints[0].port.attachment.iwarp {
        return probe(path, Opcode::Write, 64 << 10, claimed).map(|_| "TCP's full segments pass both ways".into());
    }
    if let PortAbilities { is_efa: true, largest_send: bytes, .. } = path.pairing.abilities() {
        probe(path, Opcode::Send, bytes, claimed)?;
        *largest = Some(bytes as u32);
        return Ok(format!("{bytes} bytes pass both ways"));
    }
    for mtu in MTUS.into_iter().filter(|mtu| *mtu <= claimed) {
        match (probe(path, Opcode::Write, 2 * u64::from(mtu), mtu), *largest) {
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

fn error_counters(path: &mut Path) -> Result<Found> {
    let op = path.pairing.abilities().or_send(Opcode::Write);
    let traffic = TrafficParams { op, size_bytes: 4096, depth: 16, ..Default::default() };
    // A busy host must not pass for a lossy link: an acknowledgement may take a second, and
    // every send has its receive from the start.
    let outcome = both_ways(path, traffic, COUNTED_MESSAGES.into(), |params| {
        params.path.qp_timeout = 18;
        params.queues.recv_depth = params.traffic.op.is_send().then_some(COUNTED_MESSAGES);
    })?;
    let mut warnings = WarningKind::about_counters(&outcome.counters, path.ports().are_shared());
    // Full queues both ways congest a healthy path too.
    warnings.retain(|warning| !matches!(warning, WarningKind::Congestion(_)));
    let is_blind = |role: &Role| {
        let counts = |kind: CounterKind| outcome.counters.get(role).and_then(|counters| kind.total(counters)).is_some();
        !counts(CounterKind::Retransmits) && !counts(CounterKind::LinkErrors)
    };
    let blind_ends = join([Role::Client, Role::Server].into_iter().filter(is_blind), " or the ");
    match warnings.first() {
        Some(stuck @ WarningKind::CountersStuck(_)) => Ok(Found::CannotTell(stuck.warning().message.to_string())),
        Some(warning) => Err(failed!("{}", warning.warning().message)),
        None if path.pairing.rails[0].endpoints[0].port.is_simulated() => {
            Ok(Found::Sure("this device has none".into()))
        }
        None if blind_ends.is_empty() => {
            Ok(Found::Sure(format!("none rose during {} {op}s", outcome.flow.messages.unwrap_or(0))))
        }
        None => Ok(Found::CannotTell(format!(
            "no known counter of errors shows at the {blind_ends}; the driver has none, or a container hides them"
        ))),
    }
}
