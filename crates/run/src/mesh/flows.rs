//! One rank's flows of one step. Each has a session and a thread, and all start on the coordinator's word.

use std::sync::{Arc, RwLock, mpsc};
use std::thread::ScopedJoinHandle;
use std::time::Duration;

use device::PortSelection;
use device::host::signals;
use model::error::{Result, failed};

use crate::client::ControlConnections;
use crate::control::messages::{FlowOrder, MeshCommand, Ready};
use crate::control::{Address, Control};
use crate::scenario::StartGate;
use crate::{Client, ClientConfig, Target};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Starting,
    AtGate,
    Ended,
}

pub struct Flows<'a> {
    pub client_config: &'a ClientConfig,
    /// To the coordinator.
    pub control: &'a Control,
    pub listed_cpus: &'a Option<Vec<usize>>,
}

impl Flows<'_> {
    pub fn connect(&self, flow: &FlowOrder) -> Result<Client> {
        let address = Address { host: flow.server.ip().to_string(), port: Some(flow.server.port()), source: None };
        let mut client_config = ClientConfig { targets: vec![Target::Host(address)], ..self.client_config.clone() };
        if let Some([(device, port), (server_device, server_port)]) = flow.ports.clone() {
            let (device, server_device) = (Some(device), Some(server_device));
            let (port, server_port) = (Some(port), Some(server_port));
            client_config.selection =
                PortSelection { device, port, server_device, server_port, rails: None, ..client_config.selection };
        }
        let mut connections = ControlConnections::new(&client_config, |_| ())?;
        connections.end_config.listed_cpus.clone_from(self.listed_cpus);
        connections.link()
    }

    /// `measure` gives its client the gate before the case that all are to start together. That case sets up
    /// and warms up, and then waits there for the coordinator's `Go`.
    pub fn run<T: Send>(
        &self,
        flows: &[FlowOrder],
        measure: impl Fn(Client, &FlowOrder, StartGate) -> T + Sync,
    ) -> (Vec<Result<T>>, Result<()>) {
        let (control, measure) = (self.control, &measure);
        let gate = Arc::new(RwLock::new(()));
        let (arrived, arrivals) = mpsc::channel();
        std::thread::scope(|scope| {
            let closed = gate.write();
            let start = |(place, flow)| {
                let gate = gate.clone();
                let at_gate = arrived.clone();
                let at_end = arrived.clone();
                let wait = move || {
                    let _ = at_gate.send((place, Stage::AtGate));
                    drop(gate.read());
                };
                let run = move || {
                    let measured = self.connect(flow).map(|client| measure(client, flow, Arc::new(wait)));
                    let _ = at_end.send((place, Stage::Ended));
                    measured
                };
                std::thread::Builder::new()
                    .name("flow".into())
                    .spawn_scoped(scope, run)
                    .map_err(|error| failed!("cannot start a thread: {error}"))
            };
            let threads: Vec<_> = flows.iter().enumerate().map(start).collect();
            // The flows' own deadlines bound each wait. If the coordinator ends the run, they stop as on a signal.
            let mut stages = vec![Stage::Starting; flows.len()];
            let mut await_all = |stage: Stage| {
                while stages.iter().zip(&threads).any(|(reached, thread)| {
                    *reached < stage && thread.as_ref().is_ok_and(|thread| !thread.is_finished())
                }) {
                    arrivals
                        .recv_timeout(POLL_INTERVAL)
                        .into_iter()
                        .for_each(|(place, reached): (usize, _)| stages[place] = reached);
                    control.cancellation().cause().inspect(signals::stop_for);
                }
            };
            await_all(Stage::AtGate);
            let ending = control.send(&Ready).and_then(|()| match control.await_end()? {
                MeshCommand::Go => Ok(()),
                _ => Err(failed!("the coordinator ended the run")),
            });
            ending.as_ref().err().inspect(|cause| signals::stop_for(cause));
            drop(closed);
            await_all(Stage::Ended);
            let join = |thread: Result<ScopedJoinHandle<_>>| {
                thread?.join().unwrap_or_else(|_| Err(failed!("a flow's thread failed")))
            };
            (threads.into_iter().map(join).collect(), ending)
        })
    }
}
