//! `mesh accept`: mapping the rails, and running the steps that the survey asks for.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use device::host::launcher;
use judge::acceptance::{Reading, check_passed};
use judge::fabric::{self, HostPorts, RailMap, Survey};
use model::error::{Error, Kind, Reason, Result, failed, unsupported, usage};
use model::hardware::GidType;
use model::plan::Role;
use model::plan::acceptance::{Acceptance, PortAbilities, Purpose};
use model::plan::hostlist;
use model::plan::topology::Topology;
use model::report::{DeviceFacts, Finding, FindingCode, Host, Outcome, Place, Report};
use model::stats::paths::are_unavoidable;
use model::units::{counted, join, printable};

use super::checks::Checks;
use super::mesh_results::brief;
use super::pattern_sweep::lost_ranks;
use crate::{Driver, RankFacts, Route, Strategy};

/// A mesh with more ports keeps each port's figures, and not each flow's.
const MOST_PORTS_WITH_RESULTS: usize = 256;
const MOST_NAMED_SUSPECTS: usize = 6;

pub struct FabricAcceptance {
    pub acceptance: Acceptance,
    pub strategy: fabric::Strategy,
    pub topology: Option<Topology>,
    /// With `--local`, where each rank stands for a host.
    pub shares_one_host: bool,
    /// `--rails` names them, so one that is down on every host still counts.
    pub lists_rails: bool,
    /// Set once the last step has run. Before that, a suspect may be a good port.
    pub has_retested: bool,
}

impl Strategy for FabricAcceptance {
    fn run(&mut self, driver: &mut Driver) -> Result<()> {
        driver.journal.report.hosts = driver.executor.hosts();
        let hosts = self.hosts(driver)?;
        driver.journal.begin()?;
        driver.executor.begin_audit()?;
        let map = map_rails(driver, RailMap::new(hosts, self.lists_rails))?;
        let mut survey = Survey::new(map.ports(), self.topology.as_ref(), self.strategy);
        survey.uses_gpu = Role::BOTH.into_iter().all(|role| self.acceptance.uses_gpu(role));
        let rails = survey.ports.iter().map(|port| port.rail + 1).max().unwrap_or(0);
        let report = &driver.journal.report;
        driver.observer.progress(&format!("{} hosts, with {} each", report.hosts.len(), counted(rails as u64, "rail")));
        if let Some(caveat) = report.caveat() {
            driver.observer.progress(caveat);
        }
        let ending = self.run_steps(driver, &mut survey).and_then(|()| driver.add_audits());
        if survey.steps == 0 && ending.as_ref().is_err_and(|cause| cause.kind() == Kind::Unsupported) {
            return ending;
        }
        self.has_retested = ending.is_ok();
        let hosts = &driver.journal.report.hosts;
        survey.add_audits(hosts);
        let mut of_hosts = lost_findings(&driver.executor.ranks(), hosts);
        if let Err(cause) = &ending {
            let message =
                format!("the run ended before its retests, so the other findings may name good ports: {cause}");
            of_hosts.push(Finding::fail(FindingCode::NotMeasured, message));
        }
        let facts = || survey.ports.iter().flat_map(|port| &port.facts);
        let (is_software, is_efa) =
            (facts().any(|facts| facts.software || facts.simulated), facts().any(|facts| facts.efa));
        let has_paths = facts().any(|facts| facts.gid_type == Some(GidType::RoceV2));
        let mut verdict = survey.verdict(
            &self.acceptance.on(PortAbilities { is_software, is_efa, has_paths, ..PortAbilities::default() }),
            hosts,
            of_hosts,
        );
        verdict.notes.extend(map.notes());
        driver.journal.report.verdict = Some(verdict);
        ending
    }

    fn verdict(&self, report: &Report) -> Result<()> {
        report.verdict.iter().try_for_each(check_passed)
    }
}

impl FabricAcceptance {
    fn hosts(&self, driver: &Driver) -> Result<Vec<HostPorts>> {
        let ranks = driver.executor.ranks();
        let mut hosts = Vec::new();
        let mut seen = HashMap::new();
        for (host, place) in driver.journal.report.hosts.iter().zip(Host::places(&driver.journal.report.hosts)) {
            let (rank, hostname) = (host.rank.unwrap_or(0), place.hostname.clone().unwrap_or_default());
            // Ranks on `shm` cannot be on different hosts.
            if let Some(other) = seen.insert((hostname.clone(), &host.boot_id), rank)
                && !host.device.simulated
                && !self.shares_one_host
            {
                return Err(usage!(
                    "ranks {other} and {rank} are both on {}; start one for each host, with srun --ntasks-per-node=1 or \
                     mpirun --map-by ppr:1:node, and it takes all of that host's rails",
                    printable(&hostname)
                ));
            }
            let RankFacts { spare_ports: others, unusable_ports: unusable, .. } = ranks[rank as usize].clone();
            hosts.push(HostPorts { rank, host: place, rails: host.ports().to_vec(), others, unusable });
        }
        if let Some(tree) = &self.topology {
            let names = hosts.iter().filter_map(|host| host.host.hostname.as_deref());
            tree.check_hosts(names).map_err(|reason| usage!("the --topology file {}", printable(&reason)))?;
        }
        // Then it is the options or the job that is wrong, and not each host.
        match (&ranks[0].loss, hosts.is_empty()) {
            (Some(cause), true) => {
                Err(Error::new(cause.kind(), format!("no rank can take part. Of rank 0: {}", cause.message())))
            }
            (None, true) => Err(failed!("no rank can take part")),
            (_, false) => Ok(hosts),
        }
    }

    fn run_steps(&self, driver: &mut Driver, survey: &mut Survey) -> Result<()> {
        let keeps_results = survey.ports.len() <= MOST_PORTS_WITH_RESULTS && !self.strategy.is_thorough;
        let mut known_losses = HashSet::new();
        loop {
            for lost in lost_ranks(driver) {
                if known_losses.insert(lost.member.rank) {
                    driver.observer.progress(&format!("lost {}: {}", lost.member, lost.reason));
                    survey.lose(lost.member.rank);
                }
            }
            let Some(step) = survey.next_step() else { return Ok(()) };
            let (readings, outcomes) = self.read(driver, survey, &step)?;
            if let (Some(refusal), 0) = (refusal_of_all(&readings), survey.steps) {
                return Err(refusal);
            }
            survey.record(&step, readings);
            if keeps_results {
                let results = outcomes.into_iter().map(|outcome| Outcome { repeat: survey.steps, ..brief(outcome) });
                driver.journal.report.results.extend(results);
            }
            driver.journal.save_before(Duration::MAX)?;
            // Judging all that has run takes time, and the rounds of a thorough run are many.
            let suspects =
                if self.strategy.is_thorough && !step.is_retest { String::new() } else { in_words(&survey.suspects()) };
            let mut flows = counted(step.flows.len() as u64, "flow");
            if step.turns.len() > 1 {
                flows += &format!(" in {} turns", step.turns.len());
            }
            driver.observer.progress(&format!("step {}: {}, {flows}{suspects}", survey.steps, step.purpose));
        }
    }

    /// Runs the checks of a step, and returns each flow's reading and the outcome that stands for it. A flow has no
    /// reading if one of its ranks is lost, or if it could not keep off a bad path.
    fn read(
        &self,
        driver: &mut Driver,
        survey: &mut Survey,
        step: &fabric::Step,
    ) -> Result<(Vec<Option<Reading>>, Vec<Outcome>)> {
        let route = |flow: &[usize; 2]| {
            let [from, to] = flow.map(|port| &survey.ports[port]);
            Route { ports: Some([from.name.clone(), to.name.clone()]), ..Route::between(from.rank, to.rank) }
        };
        let routes: Vec<_> = step.flows.iter().map(route).collect();
        let pairings = driver.executor.pair(&routes)?;
        let endpoints = pairings.iter().flatten().flat_map(|pairing| &pairing.rails).flat_map(|rail| &rail.endpoints);
        let mut abilities = PortAbilities::of(endpoints.map(|endpoint| &endpoint.port));
        abilities.must_spread |= step.must_spread;
        let mut checks = Checks::new(self.acceptance.on(abilities), routes, 1);
        for (flow, lane) in step.flows.iter().zip(&mut checks.lanes) {
            lane.paths = survey.paths_of(*flow);
        }
        checks.try_paths(driver)?;
        checks.check_data(driver, false)?;
        let together = [checks.all()];
        checks.time_latency(driver, if step.is_retest { &step.turns } else { &together })?;
        checks.run_pilot(driver, false)?;
        checks.measure_bandwidth(driver, false, &step.turns)?;
        let (ranks, unknown) = (driver.executor.ranks(), DeviceFacts::default());
        let (mut readings, mut outcomes) = (Vec::new(), Vec::new());
        for (flow, mut lane) in step.flows.iter().zip(checks.lanes) {
            let ports = flow.map(|port| &survey.ports[port]);
            let is_lost = ports.iter().any(|port| ranks[port.rank as usize].loss.is_some());
            let facts = ports.map(|port| port.facts.as_ref().unwrap_or(&unknown));
            let has_run = !is_lost && !lane.paths.as_ref().is_some_and(are_unavoidable);
            let reading = has_run.then(|| Reading::of(&checks.acceptance, &lane.runs, facts));
            if let Some(paths) = lane.paths {
                survey.record_paths(*flow, paths, reading.as_ref());
            }
            readings.push(reading);
            lane.runs.pop_if(|(purpose, outcome)| *purpose == Purpose::Reads && outcome.is_ok());
            outcomes.extend(lane.runs.pop().map(|(_, outcome)| outcome));
        }
        Ok((readings, outcomes))
    }
}

fn in_words(suspects: &[impl std::fmt::Display]) -> String {
    let named = join(suspects.iter().take(MOST_NAMED_SUSPECTS), ", ");
    match suspects.len() {
        0 => "; no suspect".into(),
        1..=MOST_NAMED_SUSPECTS => format!("; suspects: {named}"),
        count => format!("; suspects: {named} and {} more", count - MOST_NAMED_SUSPECTS),
    }
}

/// A rank that never came has its name from Slurm, if that put one rank on each node in order.
fn lost_findings(ranks: &[RankFacts], hosts: &[Host]) -> Vec<Finding> {
    let listed =
        launcher::of_this_process().node_list().and_then(|list| hostlist::expand(&list).ok()).unwrap_or_default();
    let agrees = |(facts, name): (&RankFacts, &String)| {
        facts.member.hostname.as_ref().is_none_or(|own| own.split('.').next() == Some(name))
    };
    let is_in_order = listed.len() == ranks.len() && ranks.iter().zip(&listed).all(agrees);
    let places = Host::places(hosts);
    let is_lost_member = |facts: &&RankFacts| facts.loss.is_some() && facts.member.rank > 0;
    let lost = ranks.iter().filter(is_lost_member).count();
    // Hosts do not fail by the dozen at once. Rank 0, the launcher or the management network does.
    let are_most_lost = lost > 1 && 2 * lost > ranks.len();
    let mut findings = Vec::new();
    for RankFacts { member, loss, .. } in ranks {
        let Some(loss) = loss else { continue };
        let hostname = member.hostname.clone().or_else(|| is_in_order.then(|| listed[member.rank as usize].clone()));
        let known = places.iter().find(|place| place.rank == Some(member.rank)).cloned();
        let place = known.unwrap_or(Place { hostname, rank: Some(member.rank), ..Place::default() });
        let finding = if loss.reason() == Some(Reason::OfTheJob) {
            Finding::fail(FindingCode::NotMeasured, format!("a rank took no further part: {}", loss.message()))
        } else if are_most_lost {
            let first = ranks.iter().find(is_lost_member).and_then(|facts| facts.loss.as_ref()).unwrap_or(loss);
            let seen = format!("{lost} of the {} ranks were lost. Of the first: {}", ranks.len(), first.message());
            Finding::fail(FindingCode::NotMeasured, seen)
                .with_remedy("suspect rank 0's host, the launcher or the management network")
        } else {
            let seen = format!("rank {} was lost: {}", member.rank, loss.message());
            let finding = Finding::fail(FindingCode::Unreachable, seen).with_figures("lost", "taking part");
            let finding = finding.with_remedy("look at that rank's own output, and in its host's dmesg");
            match place.hostname {
                Some(_) => finding,
                None => finding.followed_by("Its host's name is not known, and so is not among those to drain"),
            }
        };
        findings.push(finding.at(place));
    }
    findings
}

/// What keeps every rail of two hosts from connecting shows again in the flows, which can name it.
fn map_rails(driver: &mut Driver, mut map: RailMap) -> Result<RailMap> {
    while let wave @ [_, ..] = &map.next_wave()[..] {
        let routes: Vec<_> =
            wave.iter().map(|[host, server]| Route::between(map.hosts[*host].rank, map.hosts[*server].rank)).collect();
        for (pair, pairing) in wave.iter().zip(driver.executor.pair(&routes)?) {
            map.record(
                *pair,
                &Vec::from_iter(pairing.iter().flat_map(|pairing| &pairing.rails).map(|rail| rail.names())),
            );
        }
    }
    Ok(map)
}

/// Settings that no flow can run with say nothing of any host.
fn refusal_of_all(readings: &[Option<Reading>]) -> Option<Error> {
    let refusal = |reading: &Reading| reading.refusal().map(|reason| unsupported!("no flow can run: {reason}"));
    readings.iter().flatten().map(refusal).reduce(|first, next| next.and(first))?
}
