//! Running the cases of `accept` on a link.

use device::host::facts::hostname;
use judge::acceptance::{check_passed, link_verdict, unmeasured_verdict};
use judge::limits::refusal;
use model::error::{Kind, Result, Site};
use model::plan::acceptance::{Acceptance, Purpose};
use model::plan::{Case, CoreSlot, Role, Run};
use model::report::{Outcome, Place, Status};

use super::Observer;
use super::client::{Client, ClientConfig, ControlConnections};
use super::sweep::close;
use crate::Journal;

/// The cases of one session, with their outcomes so far.
pub struct AcceptanceRun<'a> {
    pub acceptance: Acceptance,
    pub runs: Vec<(Purpose, Outcome)>,
    core_slots: Option<[CoreSlot; 2]>,
    /// Told of each case before it runs, and then of its outcome.
    watch: &'a mut dyn FnMut(&Case, Option<&Outcome>) -> Result<()>,
}

impl<'a> AcceptanceRun<'a> {
    pub fn new(
        acceptance: &Acceptance,
        client: &Client,
        core_slots: Option<[CoreSlot; 2]>,
        watch: &'a mut dyn FnMut(&Case, Option<&Outcome>) -> Result<()>,
    ) -> Self {
        Self { acceptance: acceptance.on(client.abilities()), runs: Vec::new(), core_slots, watch }
    }

    /// An error has ended the session.
    pub fn run(&mut self, client: &Client, purpose: Purpose, case: Case) -> Result<()> {
        let case = Case { core_slots: self.core_slots, ..case };
        (self.watch)(&case, None)?;
        let (outcome, ending) = match client.run(&case) {
            Ok(outcome) => (outcome, Ok(())),
            // Settings that cannot run here say nothing of the link.
            Err(cut) if matches!(cut.cause.kind(), Kind::Usage | Kind::Unsupported) => {
                (Outcome { status: Status::Skipped, ..cut.outcome }, Err(cut.cause))
            }
            Err(cut) => (cut.outcome, Err(cut.cause)),
        };
        let watched = (self.watch)(&case, Some(&outcome));
        self.runs.push((purpose, outcome));
        ending.and(watched)
    }

    pub fn check_data_and_latency(&mut self, client: &Client, is_bidirectional: bool) -> Result<()> {
        for case in self.acceptance.data(is_bidirectional) {
            self.run(client, Purpose::Data, case)?;
            let is_damaged =
                |run: &Outcome| (0..run.rails.len().max(1)).all(|rail| run.of_rail(rail).verified == Some(false));
            // Other verbs could add nothing, and a device that moves no data would let a send wait.
            if self.runs.last().is_some_and(|(_, run)| is_damaged(run)) {
                break;
            }
        }
        self.acceptance.latency().into_iter().try_for_each(|case| self.run(client, Purpose::Latency, case))
    }

    /// Runs the pilot, and returns the case for the bandwidth. Its queues must drain on the slowest rail.
    pub fn fit_bandwidth(&mut self, client: &Client, is_reversed: bool) -> Result<Case> {
        self.run(client, Purpose::Pilot, self.acceptance.pilot(is_reversed))?;
        let slowest = self.runs.last().and_then(|(_, pilot)| {
            let of_rails = pilot.rails.iter().filter(|rail| rail.is_ok()).filter_map(|rail| rail.flow.gbits_per_sec);
            of_rails.reduce(f64::min).or(pilot.flow.gbits_per_sec)
        });
        Ok(self.acceptance.bandwidth(slowest, is_reversed))
    }

    pub fn measure_bandwidth(&mut self, client: &Client, is_reversed: bool) -> Result<()> {
        let case = self.fit_bandwidth(client, is_reversed)?;
        self.run(client, Purpose::Bandwidth, case)
    }
}

/// Leaves a verdict in the report, unless the server or the settings are at fault and not the link.
pub fn accept(
    acceptance: &Acceptance,
    client_config: &ClientConfig,
    journal: &mut Journal,
    observer: &mut impl Observer,
) -> Result<()> {
    let mut client_config = client_config.clone();
    client_config.selection.probing = acceptance.plan()?.probing();
    let connections = ControlConnections::new(&client_config, |reason| observer.waiting(reason))?;
    let client = match connections.link() {
        Err(error) if error.kind() == Kind::Failed => {
            let device = client_config.selection.device.clone();
            let place = match error.site() {
                Some(Site { role: Role::Server, hostname }) => Place { hostname: hostname.clone(), ..Place::default() },
                _ => Place { hostname: Some(hostname()), device, ..Place::default() },
            };
            journal.report.verdict = Some(unmeasured_verdict(acceptance, place, error.to_string()));
            close(journal, observer, true)?;
            return journal.report.verdict.iter().try_for_each(check_passed);
        }
        linked => linked?,
    };
    let acceptance = &acceptance.on(client.abilities());
    let ways = [false, true].into_iter().flat_map(|back| [acceptance.pilot(back), acceptance.bandwidth(None, back)]);
    let cases: Vec<_> = acceptance.data(true).into_iter().chain(acceptance.latency()).chain(ways).collect();
    cases.iter().try_for_each(|case| client.resolve(case).map(drop)).inspect_err(|_| client.send_bye())?;
    journal.report.set_hosts(client.link.hosts()).inspect_err(|_| client.send_bye())?;
    let runs: Vec<_> = (0..cases.len()).map(|case| Run { case, repeat: 1 }).collect();
    observer.connected(&journal.report, &cases, &runs, client.link.end.progress.clone());
    journal.begin().map_err(|error| client.abort(error))?;

    let mut fault_of_setup = None;
    let mut watch = |case: &Case, outcome: Option<&Outcome>| {
        let place = journal.report.results.len();
        let kept = match outcome {
            None => {
                observer.starting(case);
                Ok(())
            }
            Some(outcome) if place == 0 && outcome.status == Status::Skipped => Err(refusal(outcome)),
            Some(outcome) => journal.add(Outcome { case: place, ..outcome.clone() }),
        };
        kept.inspect_err(|error| fault_of_setup = Some(error.clone()))
    };
    let mut run = AcceptanceRun::new(acceptance, &client, None, &mut watch);
    let ending = run
        .check_data_and_latency(&client, true)
        .and_then(|()| [false, true].into_iter().try_for_each(|back| run.measure_bandwidth(&client, back)));
    let unpaired = client.link.end.rails.clone().unwrap_or_default();
    let verdict = link_verdict(&run.acceptance, &client.link.hosts(), &unpaired, &run.runs);
    client.send_bye();
    fault_of_setup.map_or(Ok(()), Err)?;
    let passed = check_passed(&verdict);
    journal.report.verdict = Some(verdict);
    close(journal, observer, ending.is_ok())?;
    match ending {
        Err(cause) if cause.kind() != Kind::Failed => Err(cause),
        _ => passed,
    }
}
