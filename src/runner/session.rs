//! A client's session, which a soak may close and open anew.

use super::client::CutShort;
use super::{Client, ClientConfig};
use crate::device::rails::RailChoice;
use crate::error::{Error, Result};
use crate::plan::Case;
use crate::report::{Host, Outcome, Status};

pub struct Session {
    client: Option<Client>,
    /// For the same ports again, so that a dead link is not gone around.
    config: ClientConfig,
    /// As they were at first.
    pub hosts: Vec<Host>,
}

impl Session {
    pub fn new(client: Client, mut config: ClientConfig) -> Self {
        let end = &client.link.end;
        let selection = &mut config.selection;
        match &end.rails {
            Some(unpaired) => {
                let absent = unpaired.absent.iter().filter_map(|rail| rail.client.as_deref()?.split(' ').next());
                let names = end.ports.iter().map(|own| own.port.device.as_str()).chain(absent);
                selection.rails = RailChoice::parse(&crate::units::join(names, ",")).ok();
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
        Self { hosts: client.link.hosts(), client: Some(client), config }
    }

    /// Connects first, if the session has been closed.
    pub fn run(
        &mut self,
        case: &Case,
        measure: impl FnOnce(&Client, &Case) -> Result<Outcome, Box<CutShort>>,
    ) -> Result<Outcome, Box<CutShort>> {
        let client = self.client.take().map_or_else(|| Client::connect(&self.config, |_| ()), Ok);
        let client =
            client.map_err(|cause| CutShort { outcome: Outcome::ended_by(case, Status::Failed, &cause), cause })?;
        measure(self.client.insert(client), case)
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
