//! An open device with its peers: how two ends agree on ports, and how a case reaches both.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::control::Control;
use crate::device::route::{PortSelection, pair};
use crate::device::shm::ShmDevice;
use crate::device::verbs::VerbsDevice;
use crate::device::{Device, Endpoint, Port};
use crate::error::{Result, failed, usage};
use crate::host::cpu::Cores;
use crate::host::facts::boot_id;
use crate::plan::Role;
use crate::plan::{Case, Resolved};
use crate::report::{Host, Outcome};
use crate::scenario::{self, End, FileStore, Peer, ServerLimits, StartGate};

/// What a client asks of a server.
#[derive(Serialize, Deserialize)]
pub enum Request_ {
    Run(Box<Case>),
    Bye,
}

#[derive(Clone)]
enum Opened {
    VerbsDevice(Arc<VerbsDevice>),
    ShmDevice(Arc<ShmDevice>),
}

/// Evaluates an expression once for each type of device.
macro_rules! with_device {
    ($opened:expr, |$device:ident| $body:expr) => {
        match $opened {
            Opened::VerbsDevice($device) => $body,
            Opened::ShmDevice($device) => $body,
        }
    };
}

impl Opened {
    fn open(endpoint: Endpoint) -> Result<Self> {
        Ok(match endpoint.port.is_simulated() {
            true => Self::ShmDevice(Arc::new(ShmDevice::open(endpoint)?)),
            false => Self::VerbsDevice(Arc::new(VerbsDevice::open(endpoint)?)),
        })
    }

    fn endpoint(&self) -> &Endpoint {
        with_device!(self, |device| device.endpoint())
    }
}

/// What each end tells of itself once its device is open.
#[derive(Clone, Serialize, Deserialize)]
struct Introduction {
    endpoint: Endpoint,
    host: Host,
    boot_id: String,
    listed_cpus: Vec<usize>,
}

/// What one end brings to a link.
#[derive(Clone)]
pub struct EndConfig {
    pub selection: PortSelection,
    pub listed_cpus: Option<Vec<usize>>,
    pub limits: ServerLimits,
    pub store: Option<FileStore>,
    pub gate: Option<StartGate>,
    pub is_local: bool,
}

pub struct Link {
    pub end: End,
    device: Opened,
}

impl Link {
    /// The client picks one port of its own, and the best match for it at each server.
    pub fn as_client(controls: Vec<Control>, end_config: EndConfig) -> Result<Self> {
        let mut ours: Option<Vec<Endpoint>> = None;
        for control in &controls {
            let choose = || {
                let candidates = ours.take().map_or_else(|| end_config.selection.candidates(control.local_ip), Ok)?;
                let theirs: Vec<Endpoint> = control.receive()?;
                let (own, other) = pair(&candidates, &theirs)?;
                control.send(&other)?;
                Ok(vec![candidates[own].clone()])
            };
            ours = Some(control.guard(choose)?);
        }
        let endpoint =
            ours.and_then(|mut ours| ours.pop()).ok_or_else(|| usage!("there is no server to run against"))?;
        Self::introduce(Role::Client, controls, endpoint, end_config)
    }

    pub fn as_server(control: Control, end_config: EndConfig) -> Result<Self> {
        let endpoint = control.guard(|| {
            let candidates = end_config.selection.candidates(control.local_ip)?;
            control.send(&candidates)?;
            candidates
                .get(control.receive::<usize>()?)
                .cloned()
                .ok_or_else(|| failed!("the client chose a port that was not offered"))
        })?;
        Self::introduce(Role::Server, vec![control], endpoint, end_config)
    }

    fn introduce(role: Role, controls: Vec<Control>, endpoint: Endpoint, end_config: EndConfig) -> Result<Self> {
        let EndConfig { listed_cpus, limits, store, gate, is_local, .. } = end_config;
        let (device, ours) = controls[0].guard(|| {
            let core = Cores::new(listed_cpus.as_deref(), endpoint.port.numa_node)?.assign(1, &[])[0];
            let device = Opened::open(endpoint)?;
            let endpoint = device.endpoint().clone();
            let host = Host::here(role, &endpoint, core);
            let listed_cpus = listed_cpus.clone().unwrap_or_default();
            Ok((device, Introduction { endpoint, host, boot_id: boot_id(), listed_cpus }))
        })?;
        let barrier = |control: Control| {
            let theirs = control.guard(|| {
                let theirs = control.exchange(Ok(ours.clone()))?;
                if ours.endpoint.port.link_layer != theirs.endpoint.port.link_layer {
                    return Err(failed!("the peer opened another kind of device than was agreed"));
                } else if ours.endpoint.port.is_simulated() && ours.boot_id != theirs.boot_id {
                    return Err(usage!("the shm device is shared memory, so both ends must be on one host"));
                }
                Ok(theirs)
            })?;
            let watched = device.clone();
            control.watch(move || with_device!(&watched, |device| device.check_health()));
            let Introduction { endpoint, host, boot_id, listed_cpus } = theirs;
            let host = Host { role: role.other(), ..host };
            Ok(Peer { control, endpoint, host, shares_kernel: boot_id == ours.boot_id, listed_cpus })
        };
        let peers = controls.into_iter().map(barrier).collect::<Result<_>>()?;
        let Introduction { endpoint, host, .. } = ours;
        Ok(Self {
            end: End {
                role,
                endpoint,
                host,
                peers,
                listed_cpus,
                is_local,
                limits,
                store,
                gate,
                progress: Arc::default(),
            },
            device,
        })
    }

    /// The client first.
    pub fn hosts(&self) -> Vec<Host> {
        let mut hosts = vec![self.end.host.clone()];
        hosts.extend(self.end.peers.iter().map(|peer| peer.host.clone()));
        hosts.sort_by_key(|host| host.role);
        hosts
    }

    pub fn resolve(&self, case: &Case) -> Result<Resolved> {
        let mut ports: Vec<&Port> = self.end.peers.iter().map(|peer| &peer.endpoint.port).collect();
        ports.insert(if self.end.is_client() { 0 } else { 1 }, &self.end.endpoint.port);
        case.resolve(&ports)
    }

    pub fn play(&self, case: &Case) -> Result<Outcome> {
        with_device!(&self.device, |device| scenario::play(&self.end, &**device, case))
    }
}
