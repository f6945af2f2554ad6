//! An end's open devices with its peers, and how a case reaches a data path.

use std::sync::Arc;
use std::time::Duration;

use device::host::cpu::Cores;
use device::host::facts::boot_id;
use device::shm::{ShmDataPath, ShmDevice};
use device::verbs::{DeviceCall, Mlx5DataPath, PostDataPath, VerbsDevice, WrDataPath};
use device::{AccessFlags, Device, PortSelection, QpSpec, check_data_path};
use model::error::{Result, Site, failed, usage};
use model::hardware::{Api, CounterKind, Endpoint};
use model::plan::{Case, Params, Resolved, Role, ServerGpu, Wait};
use model::report::{Host, Outcome};

use super::port_choice::{self, ChosenPorts};
use super::rail_choice;
use crate::control::Control;
use crate::control::messages::{Introduction, PortOffer};
use crate::control::perftest::messages::Keys;
use crate::control::versions::VERSION;
use crate::scenario::{self, CaseContext, End, FileStore, OwnSettings, Peer, PortState, ServerLimits, StartGate};

/// One for each of an end's ports.
#[derive(Clone)]
pub(super) enum OpenDevices {
    Verbs(Arc<[VerbsDevice]>),
    Shm(Arc<[ShmDevice]>),
}

/// Evaluates an expression for whichever type the devices have.
macro_rules! with_devices {
    ($open:expr, |$devices:ident| $body:expr) => {
        match $open {
            OpenDevices::Verbs($devices) => $body,
            OpenDevices::Shm($devices) => $body,
        }
    };
}

/// The one place that chooses a data path. It calls a function that is generic over that.
macro_rules! with_data_path {
    ($link:expr, $case:expr, $admission:expr, $($function:ident)::+ $(, $argument:expr)*) => {{
        let (end, case, admission) = (&$link.end, $case, $admission);
        match (&$link.devices, case.params.data_path.api) {
            (OpenDevices::Shm(devices), _) => {
                $($function)::+::<ShmDataPath>(CaseContext { end, devices, case, admission } $(, $argument)*)
            }
            (OpenDevices::Verbs(devices), None | Some(Api::Post)) => {
                $($function)::+::<PostDataPath>(CaseContext { end, devices, case, admission } $(, $argument)*)
            }
            (OpenDevices::Verbs(devices), Some(Api::Wr)) => {
                $($function)::+::<WrDataPath>(CaseContext { end, devices, case, admission } $(, $argument)*)
            }
            (OpenDevices::Verbs(devices), Some(Api::Mlx5)) => {
                let admission = admission.and_then(|()| check_mlx5(end, devices, &case.params));
                $($function)::+::<Mlx5DataPath>(CaseContext { end, devices, case, admission } $(, $argument)*)
            }
        }
    }};
}

impl OpenDevices {
    pub(super) fn open(ports: Vec<Endpoint>, timeout: Duration) -> Result<Self> {
        if ports[0].port.is_simulated() {
            ports.into_iter().map(ShmDevice::open).collect::<Result<_>>().map(Self::Shm)
        } else {
            let open = |endpoint: Endpoint| {
                DeviceCall::start(&endpoint.port.device.clone(), || VerbsDevice::open(endpoint)).finish(timeout)
            };
            ports.into_iter().map(open).collect::<Result<_>>().map(Self::Verbs)
        }
    }

    /// With the limits that only an open device can tell.
    pub(super) fn ports(&self) -> Vec<Endpoint> {
        with_devices!(self, |devices| devices.iter().map(|device| device.endpoint().clone()).collect())
    }

    fn check_health(&self, port: usize) -> Result<()> {
        with_devices!(self, |devices| devices[port].check_health())
    }

    fn packets_received(&self, port: usize) -> Option<u64> {
        with_devices!(self, |devices| CounterKind::PacketsReceived.total(&devices[port].counters()))
    }

    /// Called with each heartbeat. With rails, a port's fault is its own until all have one.
    pub(super) fn watch(&self, states: &[PortState], has_rails: bool, own_name: &Site) -> Result<()> {
        let mut health = Vec::new();
        for (port, state) in states.iter().enumerate() {
            state.activity.sample(|| self.packets_received(port));
            let own = self.check_health(port);
            if let (Err(fault), true) = (&own, has_rails) {
                let _ = state.fault.set(fault.clone().on(own_name));
            }
            health.push(own);
        }
        health.into_iter().reduce(|first, next| next.or(first)).unwrap_or(Ok(()))
    }
}

/// With the limits that only an open device can tell.
pub fn opened(endpoint: Endpoint, timeout: Duration) -> Result<Endpoint> {
    Ok(OpenDevices::open(vec![endpoint], timeout)?.ports().remove(0))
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
    pub server_gpu: Option<ServerGpu>,
    pub own: OwnSettings,
}

/// An end that is ready to run cases.
pub struct Link {
    pub end: End,
    pub(super) devices: OpenDevices,
}

impl Link {
    /// The client picks its own ports, and the best match for them at each server.
    pub fn as_client(controls: Vec<Control>, end_config: EndConfig) -> Result<Self> {
        let EndConfig { selection, is_local, .. } = &end_config;
        let choose = |control: &Control, ours: &[_]| {
            let offer: PortOffer = control.receive()?;
            let has_rails = !selection.may_take_one_port || offer.0.iter().all(|offered| offered.takes_probes);
            match selection.rails.as_ref().filter(|_| has_rails) {
                Some(rails) => rail_choice::as_client(control, offer, ours, selection, rails, *is_local),
                None => port_choice::as_client(control, offer, ours, selection, *is_local),
            }
        };
        let (first, others) = controls.split_first().ok_or_else(|| usage!("there is no server to run against"))?;
        let choose = |control: &Control, ours: &[_]| {
            choose(control, ours).map_err(|error| if others.is_empty() { error } else { error.on(control.peer_name()) })
        };
        let chosen = first.guard(|| choose(first, &selection.candidates(first.local_ip)?))?;
        for control in others {
            control.guard(|| choose(control, &chosen.ports))?;
        }
        Self::introduce(Role::Client, controls, chosen, end_config)
    }

    pub fn as_server(control: Control, end_config: EndConfig) -> Result<Self> {
        let chosen = control.guard(|| port_choice::as_server(&control, &end_config.selection))?;
        Self::introduce(Role::Server, vec![control], chosen, end_config)
    }

    /// Opens the chosen ports, of which there is at least one. Each peer must have opened as many.
    fn introduce(role: Role, controls: Vec<Control>, chosen: ChosenPorts, config: EndConfig) -> Result<Self> {
        let EndConfig { listed_cpus, limits, store, gate, is_local, server_gpu, own, .. } = config;
        let ChosenPorts { ports, others, chosen_as, unreachable, rails } = chosen;
        let (devices, core) = controls[0].guard(|| {
            let core = Cores::new(listed_cpus.as_deref(), ports[0].port.numa_node)?.assign(1, &[])[0];
            Ok((OpenDevices::open(ports, controls[0].timeout())?, core))
        })?;
        let ports = devices.ports();
        let mut host = device::host::facts::describe(role, &ports, core);
        host.device.other_ports = others;
        host.device.chosen_as = chosen_as;
        let ours = Introduction {
            endpoint: ports[0].clone(),
            more_endpoints: ports[1..].to_vec(),
            host,
            boot_id: boot_id(),
            listed_cpus: listed_cpus.clone().unwrap_or_default(),
            version: Some(VERSION.into()),
            server_gpu,
        };
        let port_states: Arc<[PortState]> = ports.iter().map(|_| PortState::default()).collect();
        let has_rails = rails.is_some();
        let mut server_gpu = server_gpu;
        let introduce_to = |control: Control| {
            let theirs = control.guard(|| check_match(&ours, control.exchange(Ok(ours.clone()))?))?;
            let devices = devices.clone();
            let states = port_states.clone();
            let own_name = control.own_name().to_owned();
            control.watch(move || devices.watch(&states, has_rails, &own_name));
            server_gpu = server_gpu.or(theirs.server_gpu.filter(|_| role == Role::Client));
            Ok(Peer {
                control,
                ports: [vec![theirs.endpoint], theirs.more_endpoints].concat(),
                host: Host { role: role.other(), ..theirs.host },
                version: theirs.version,
                shares_kernel: theirs.boot_id == ours.boot_id,
                listed_cpus: theirs.listed_cpus,
            })
        };
        let peers = controls.into_iter().map(introduce_to).collect::<Result<_>>()?;
        let progress = Arc::default();
        let end = End {
            role,
            ports,
            host: ours.host,
            peers,
            listed_cpus,
            is_local,
            limits,
            own,
            store,
            gate,
            perftest: None,
            progress,
            port_states,
            rails,
            server_gpu,
            gpus: Default::default(),
            partial: Default::default(),
            claims: Default::default(),
            unreachable_pairs: unreachable,
        };
        Ok(Self { end, devices })
    }

    /// The client first.
    pub fn hosts(&self) -> Vec<Host> {
        let mut hosts = vec![self.end.host.clone()];
        hosts.extend(self.end.peers.iter().map(|peer| peer.host.clone()));
        hosts.sort_by_key(|host| host.role);
        hosts
    }

    pub fn resolve(&self, case: &Case) -> Result<Resolved> {
        let ours = self.end.ports.iter().map(|endpoint| (self.end.role, &endpoint.port));
        let theirs = self.end.peers.iter().flat_map(|peer| &peer.ports);
        let mut ports: Vec<_> = ours.chain(theirs.map(|endpoint| (self.end.role.other(), &endpoint.port))).collect();
        ports.sort_by_key(|(role, _)| *role);
        let mut case = case.clone();
        case.params.data_path.rails =
            self.end.rails.as_ref().map(|rails| (self.end.ports.len() + rails.absent.len()) as u32);
        self.end.server_gpu.map(|own| case.take_server_gpu(own)).transpose()?;
        let mut resolved = case.resolve(&ports)?;
        if resolved.chosen.iter().any(|key| key == "inline_bytes") && self.lacks_room_for_inline(&resolved.case) {
            resolved.case.params.traffic.inline_bytes = Some(0);
        }
        Ok(resolved)
    }

    /// For each port, the most payload that the line allows in a resolved case.
    pub fn line_gbits(&self, params: &Params) -> Vec<Option<f64>> {
        let allowed = |end: &Endpoint| {
            end.payload_gbits(params.traffic.mtu_bytes.unwrap_or(end.port.mtu_bytes), params.mean_size())
        };
        let directions = if params.run.bidirectional { 2.0 } else { 1.0 };
        let slowest = |(port, ours)| {
            let mut theirs = self.end.peers.iter().filter_map(|peer| peer.ports.get(port));
            Some(theirs.try_fold(allowed(ours)?, |least, end| Some(least.min(allowed(end)?)))? * directions)
        };
        self.end.ports.iter().enumerate().map(slowest).collect()
    }

    /// Room for inline data enlarges every slot of a send queue, and a deep queue may then not fit.
    fn lacks_room_for_inline(&self, case: &Case) -> bool {
        const ALWAYS_FITS: u32 = 1024;
        let params = &case.params;
        let OpenDevices::Verbs(devices) = &self.devices else { return false };
        let spec = QpSpec {
            transport: params.traffic.transport,
            ops: params.posted_ops(),
            inline_bytes: params.largest_inline(),
            sges: params.queues.sges,
            ..QpSpec::rc(1, case.send_queue_depth(), 1, AccessFlags::LOCAL)
        };
        let api = params.data_path.api.unwrap_or(Api::Post);
        spec.send_depth > ALWAYS_FITS && spec.inline_bytes > 0 && !devices.iter().all(|device| device.fits(&spec, api))
    }

    /// An error in `admission` refuses the case at both ends.
    pub fn run(&self, case: &Case, admission: Result<()>) -> Result<Outcome> {
        with_data_path!(self, case, admission, scenario::run)
    }

    pub(super) fn connect_perftest(&self, largest: &Case, runs: &[Case]) -> Result<Keys> {
        with_data_path!(self, largest, Result::Ok(()), scenario::connect_perftest, runs)
    }
}

/// No provider stands between this data path and the card, so it proves itself before each case.
fn check_mlx5(end: &End, devices: &[VerbsDevice], params: &Params) -> Result<()> {
    let like = QpSpec {
        transport: params.traffic.transport,
        ops: params.posted_ops(),
        srq: params.queues.srq,
        sges: params.queues.sges,
        pkey_index: params.path.pkey_index,
        thread_domain: true,
        events: params.run.wait == Wait::Event || params.workload.is_some(),
        one_in_flight: params.traffic.depth == 1,
        ..QpSpec::rc(1, 1, 1, AccessFlags::LOCAL)
    };
    let mut running = devices.iter().zip(&*end.port_states).filter(|(_, state)| state.fault.get().is_none());
    running.try_for_each(|(device, state)| {
        let checked = check_data_path::<Mlx5DataPath>(device, &like, end.control().timeout()).map_err(|cause| {
            let name = &device.endpoint().port.device;
            failed!(
                "--api mlx5 failed its own check on {name}, so nothing was measured: {cause}. Use --api wr. \
                 Unless the port is a limited member of its partition, and so cannot reach itself, report this"
            )
        });
        match checked {
            Err(fault) if end.rails.is_some() => _ = state.fault.set(fault.on(end.control().own_name())),
            checked => checked?,
        }
        Ok(())
    })
}

fn check_match(ours: &Introduction, theirs: Introduction) -> Result<Introduction> {
    let link_layers = |end: &Introduction| {
        Vec::from_iter([&end.endpoint].into_iter().chain(&end.more_endpoints).map(|endpoint| endpoint.port.link_layer))
    };
    if link_layers(ours) != link_layers(&theirs) {
        Err(failed!("the peer opened other devices than were agreed"))
    } else if ours.endpoint.port.is_simulated() && ours.boot_id != theirs.boot_id {
        Err(usage!("the shm device is shared memory, so both ends must be on one host"))
    } else {
        Ok(theirs)
    }
}
