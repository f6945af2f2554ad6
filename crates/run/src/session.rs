//! A client's session, which a soak may close and open anew.

use std::time::Duration;

use model::error::{Error, Result};
use model::hardware::RailChoice;
use model::plan::{Case, HIGHEST_RATE, Params};
use model::report::{Host, Outcome, Status};
use model::units::Length;

use super::client::CutShort;
use super::{Client, ClientConfig, Target, background};

const FLOOD_TIME: Duration = Duration::from_secs(1);

pub struct Session {
    client: Option<Client>,
    /// For the same ports again, so that a dead link is not gone around.
    config: ClientConfig,
    /// As they were at first.
    pub hosts: Vec<Host>,
    /// Messages a second. Each is measured once, so that all the shares of it can be held against each other.
    peaks: Vec<(Params, f64)>,
}

/// The same messages on the idle path, at the highest rate that it takes.
fn flood_of(case: &Case) -> Case {
    let mut flood = case.clone();
    let Params { load, .. } = &mut flood.params;
    (load.rate_per_sec, load.share_of_peak, load.background, load.seed) = (Some(HIGHEST_RATE), None, None, Some(0));
    let time = if let Length::Time(time) = case.params.length() { time.min(FLOOD_TIME) } else { FLOOD_TIME };
    flood.params.set_length(Length::Time(time));
    flood.params.set_warmup(Length::Time(time / 10));
    flood
}

impl Session {
    pub fn new(client: Client, mut config: ClientConfig) -> Self {
        let end = &client.link.end;
        let selection = &mut config.selection;
        match &end.rails {
            Some(unpaired) => {
                let absent = unpaired.absent.iter().filter_map(|rail| rail.client.as_deref()?.split(' ').next());
                let names = end.ports.iter().map(|own| own.port.device.as_str()).chain(absent);
                selection.rails = RailChoice::parse(&model::units::join(names, ",")).ok();
                let paired = end
                    .ports
                    .iter()
                    .zip(&end.peer().ports)
                    .map(|(ours, theirs)| [ours.port.name(), theirs.port.name()]);
                let absent =
                    unpaired.absent.iter().filter_map(|rail| Some([rail.client.clone()?, rail.server.clone()?]));
                selection.known_rails = paired.chain(absent).collect();
            }
            None => {
                let (ours, theirs) = (&end.ports[0].port, &end.peer().ports[0].port);
                selection.device = Some(ours.device.clone());
                selection.server_device = Some(theirs.device.clone());
                selection.server_port = Some(theirs.port);
                // `-i` is passed on to a server that this end starts.
                selection.port = selection.port.or(Some(ours.port).filter(|port| *port == theirs.port));
            }
        }
        Self { hosts: client.link.hosts(), client: Some(client), config, peaks: Vec::new() }
    }

    /// Connects first, if the session has been closed. It also sees to the case's share of the peak, and its background.
    pub fn run(
        &mut self,
        case: &Case,
        measure: impl FnOnce(&Client, &Case) -> Result<Outcome, Box<CutShort>>,
    ) -> Result<Outcome, Box<CutShort>> {
        let client = self.client.take().map_or_else(|| Client::connect(&self.config, |_| ()), Ok);
        let client =
            client.map_err(|cause| CutShort { outcome: Outcome::ended_by(case, Status::Failed, &cause), cause })?;
        let client = &*self.client.insert(client);
        let mut case = case.clone();
        let mut peak = None;
        if let Some(share) = case.params.load.share_of_peak {
            let flood = flood_of(&case);
            let known = self.peaks.iter().find(|(params, _)| *params == flood.params).map(|(_, peak)| *peak);
            let as_this_case =
                |outcome: Outcome| Outcome { status: outcome.status, error: outcome.error, ..Outcome::new(&case) };
            let found = match known.ok_or(()).map_err(|()| client.run(&flood)) {
                Ok(known) => known,
                Err(Ok(Outcome { status: Status::Ok, flow, .. })) => flow.messages_per_sec.unwrap_or(0.0),
                Err(Ok(refused)) => return Ok(as_this_case(refused)),
                Err(Err(cut)) => {
                    return Err(Box::new(CutShort { outcome: as_this_case(cut.outcome), cause: cut.cause }));
                }
            };
            self.peaks.extend(known.is_none().then_some((flood.params, found)));
            case.params.load.rate_per_sec = Some(share * found);
            peak = Some(found);
        }
        let mut second = self.config.clone();
        if let Some((address, token)) = client.started_server.clone() {
            (second.targets, second.token) = (vec![Target::Host(address)], Some(token));
        }
        let mut outcome =
            background::beside(client, &case, || Client::connect(&second, |_| ()), || measure(client, &case))?;
        outcome.load.iter_mut().for_each(|load| load.peak_per_sec = peak);
        Ok(outcome)
    }

    pub fn send_bye(&self) {
        self.client.iter().for_each(Client::send_bye);
    }

    /// The devices are closed too, since an open one keeps its driver from being reset.
    pub fn close(&mut self) {
        self.send_bye();
        self.client = None;
    }

    /// Returns the cause that all ends report.
    pub fn abort(&self, error: Error) -> Error {
        self.client.as_ref().map_or(error.clone(), |client| client.abort(error))
    }
}
