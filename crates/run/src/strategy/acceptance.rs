//! `accept`: every check on the rails between two hosts.

use device::host::facts::hostname;
use judge::acceptance::turns::{End, by_pcie_links};
use judge::acceptance::{Cable, check_passed, link_verdict, unmeasured_verdict};
use model::error::{Error, Kind, Reason, Result, Site};
use model::hardware::RailChoice;
use model::plan::acceptance::{Acceptance, SHORTEST_TURN};
use model::plan::{Role, Run};
use model::report::{DeviceFacts, Place, Report};

use super::checks::Checks;
use crate::group::{ClientConfig, Connections};
use crate::{Driver, Journal, Observer, Strategy, drive};

/// It leaves a verdict in the report, unless the settings are at fault and not the link.
pub struct Accept<'a> {
    pub acceptance: &'a Acceptance,
    /// As a command line gives it.
    pub target: String,
}

/// The client's port and the server's, for each rail.
type Rails = [[DeviceFacts; 2]];

fn cable<'a>(checks: &'a Checks, rails: &'a Rails, rail: usize) -> Cable<'a> {
    Cable { ends: rails[rail].each_ref(), runs: &checks.lanes[rail].runs, paths: checks.lanes[rail].paths.as_ref() }
}

fn run_checks(checks: &mut Checks, driver: &mut Driver, rails: &Rails) -> Result<()> {
    let uses_gpu = Role::BOTH.map(|role| checks.acceptance.uses_gpu(role));
    let ends =
        rails.iter().map(|ends| [0, 1].map(|at| End { host: at as u32, facts: &ends[at], uses_gpu: uses_gpu[at] }));
    let turns = by_pcie_links(ends);
    checks.try_paths(driver)?;
    checks.check_data(driver, true)?;
    checks.time_latency(driver, &[checks.all()])?;
    for is_reversed in [false, true] {
        checks.run_pilot(driver, is_reversed)?;
        checks.measure_bandwidth(driver, is_reversed, &turns)?;
    }
    checks.acceptance.turns = SHORTEST_TURN;
    for is_reversed in [false, true] {
        for rail in 0..rails.len() {
            // Devices that fill one port together are judged together.
            let is_with_it = |other: &usize| *other == rail || rails[rail][0].fills_port_with(&rails[*other][0]);
            let alone: Vec<_> = (0..rails.len()).filter(is_with_it).collect();
            let had_company = turns.iter().any(|turn| turn.contains(&rail) && turn.len() > alone.len());
            let mut readings =
                alone.iter().map(|rail| cable(checks, rails, *rail).reading(&checks.acceptance, is_reversed));
            if alone[0] == rail && readings.any(|it| it.is_unsure() || had_company && it.deserves_a_retest()) {
                checks.supersede(&alone, is_reversed);
                let turn = [alone];
                if !is_reversed {
                    checks.time_latency(driver, &turn)?;
                }
                checks.measure_bandwidth(driver, is_reversed, &turn)?;
            }
        }
    }
    driver.add_audits()
}

impl Strategy for Accept<'_> {
    fn run(&mut self, driver: &mut Driver) -> Result<()> {
        let (route, pairing) = driver.only_route()?;
        let acceptance = self.acceptance.on(pairing.abilities());
        let mut cases: Vec<_> = acceptance.data(true).into_iter().chain(acceptance.latency()).collect();
        for is_reversed in [false, true] {
            cases.extend([acceptance.pilot(is_reversed), acceptance.bandwidth(None, is_reversed)]);
            cases.extend(acceptance.times_reads().then(|| acceptance.reads(None, is_reversed)));
        }
        for case in &cases {
            driver.executor.resolve(&pairing, case)?;
        }
        driver.begin(&cases, &Vec::from_iter((0..cases.len()).map(|case| Run { case, repeat: 1 })))?;
        driver.executor.begin_audit()?;
        let rails: Vec<_> = pairing.rails.iter().map(|rail| rail.facts()).collect();
        let mut checks = Checks::new(acceptance, vec![route], rails.len());
        checks.keeps_all = true;
        let ending = run_checks(&mut checks, driver, &rails);
        let report = &mut driver.journal.report;
        let is_of_link = |cause: &Error| {
            let has_ended_a_run = checks.last_cause.as_ref() == Some(cause);
            has_ended_a_run && cause.reason() != Some(Reason::ServerInUse)
        };
        if let Err(cause) = &ending
            && !is_of_link(cause)
        {
            return ending;
        }
        let cables: Vec<_> = (0..rails.len()).map(|rail| cable(&checks, &rails, rail)).collect();
        let unpaired = pairing.unpaired.clone().unwrap_or_default();
        let verdict =
            link_verdict(&checks.acceptance, (&report.hosts, &self.target), &unpaired, &cables, checks.cases_run);
        let passed = check_passed(&verdict);
        report.verdict = Some(verdict);
        // A link that fails part way has its verdict, in a report that is not complete.
        ending.map_err(|cause| if cause.kind() == Kind::Failed { passed.err().unwrap_or(cause) } else { cause })
    }

    fn verdict(&self, report: &Report) -> Result<()> {
        report.verdict.iter().try_for_each(check_passed)
    }
}

/// A server that answers, and whose ports cannot be reached, gets a verdict too.
pub fn accept(
    acceptance: &Acceptance,
    config: &ClientConfig,
    journal: &mut Journal,
    observer: &mut dyn Observer,
) -> Result<()> {
    let mut config = config.clone();
    config.selection.probing = acceptance.probing()?;
    let mut acceptance = acceptance.clone();
    acceptance.names_ports = config.selection.rails != Some(RailChoice::All);
    let acceptance = &acceptance;
    let mut strategy = Accept { acceptance, target: config.targets[0].to_string() };
    let error = match Connections::open(&config, |reason| observer.waiting(reason))?.choose_ports() {
        Ok(mut ranks) => return drive(&mut ranks, &mut strategy, journal, observer),
        Err(error) if error.kind() == Kind::Failed => error,
        Err(error) => return Err(error),
    };
    let place = match error.site() {
        Some(Site { role: Role::Server, hostname }) => Place { hostname: hostname.clone(), ..Place::default() },
        _ => Place { hostname: Some(hostname()), device: config.selection.device, ..Place::default() },
    };
    journal.report.verdict = Some(unmeasured_verdict(acceptance, place, error.to_string()));
    journal.end(true, judge::summarise)?;
    strategy.verdict(&journal.report)
}
