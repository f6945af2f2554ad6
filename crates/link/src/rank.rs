//! What one rank has for as long as its session lasts: its ports, its cores, its GPUs and its limits.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use device::audit::Baseline;
use device::host::claims::CoreClaims;
use device::host::cpu::Cores;
use device::host::facts;
use device::memory::gpu::Gpu;
use device::shm::ShmDevice;
use device::verbs::{DeviceCall, VerbsDevice};
use device::{Device, PortSelection};
use engine::{Fault, OpenDevice, PortActivity, Progress, with_device};
use model::error::{Result, failed};
use model::hardware::{CounterKind, Counters, Endpoint};
use model::plan::{Role, ServerGpu};
use model::report::{Audit, Host};

use crate::{FileStore, OwnSettings, ServerLimits};

/// What a rank brings to its group.
#[derive(Clone)]
pub struct RankConfig {
    pub selection: PortSelection,
    pub listed_cpus: Option<Vec<usize>>,
    pub limits: ServerLimits,
    pub store: Option<FileStore>,
    /// Every case uses this, whatever its client does.
    pub server_gpu: Option<ServerGpu>,
    pub own: OwnSettings,
}

impl RankConfig {
    pub fn new(selection: PortSelection) -> Self {
        let own = OwnSettings::default();
        Self { selection, listed_cpus: None, limits: ServerLimits::NONE, store: None, server_gpu: None, own }
    }
}

pub struct OpenPort {
    pub device: OpenDevice,
    pub activity: PortActivity,
    /// The flows on this port stop when they see it.
    pub fault: Arc<Fault>,
}

impl OpenPort {
    pub fn open(endpoint: Endpoint, timeout: Duration) -> Result<Self> {
        let device = if endpoint.port.is_simulated() {
            OpenDevice::Shm(ShmDevice::open(endpoint)?)
        } else {
            let name = endpoint.port.device.clone();
            OpenDevice::Verbs(DeviceCall::start(&name, || VerbsDevice::open(endpoint)).finish(timeout)?)
        };
        Ok(Self { device, activity: PortActivity::default(), fault: Arc::default() })
    }

    /// With the limits that only an open device can tell.
    pub fn endpoint(&self) -> &Endpoint {
        with_device!(&self.device, |device| device.endpoint())
    }

    pub fn counters(&self) -> Counters {
        with_device!(&self.device, |device| device.counters())
    }

    pub fn check_health(&self) -> Result<()> {
        with_device!(&self.device, |device| device.check_health())
            .inspect_err(|fault| _ = self.fault.set(fault.clone()))
    }

    /// Call this at least four times in each timeout, for the watchdogs of the flows on it.
    pub fn watch(&self) -> Result<()> {
        self.activity.sample(|| CounterKind::PacketsReceived.total(&self.counters()));
        self.check_health()
    }
}

pub struct Rank {
    pub config: RankConfig,
    /// The ports and GIDs that it could use. Flows name them by their index.
    pub offered: Vec<Endpoint>,
    /// That of its control connection.
    pub local_ip: Option<IpAddr>,
    pub timeout: Duration,
    pub progress: Arc<Progress>,
    open_ports: RefCell<BTreeMap<usize, Arc<OpenPort>>>,
    /// Kept open between cases, since opening one takes about a second.
    pub(crate) gpus: RefCell<Vec<Arc<Gpu>>>,
    baseline: RefCell<Baseline>,
    pub(crate) claims: RefCell<CoreClaims>,
    pub(crate) cores_by_node: RefCell<BTreeMap<Option<u32>, Rc<Cores>>>,
}

impl Rank {
    pub fn new(config: RankConfig, offered: Vec<Endpoint>, local_ip: Option<IpAddr>, timeout: Duration) -> Self {
        Self {
            config,
            offered,
            local_ip,
            timeout,
            progress: Arc::default(),
            open_ports: RefCell::default(),
            gpus: RefCell::default(),
            baseline: RefCell::default(),
            claims: RefCell::default(),
            cores_by_node: RefCell::default(),
        }
    }

    pub(crate) fn offered_port(&self, index: usize) -> Result<&Endpoint> {
        self.offered.get(index).ok_or_else(|| failed!("the client chose a port that was not offered"))
    }

    /// Opens it on its first use. It stays open, so that a step costs no device's opening.
    pub fn port(&self, index: usize) -> Result<Arc<OpenPort>> {
        if let Some(port) = self.open_ports.borrow().get(&index) {
            return Ok(port.clone());
        }
        let port = Arc::new(OpenPort::open(self.offered_port(index)?.clone(), self.timeout)?);
        self.open_ports.borrow_mut().insert(index, port.clone());
        Ok(port)
    }

    /// A protection domain of its own on a real port, which stays open only if it was.
    pub(crate) fn new_domain(&self, index: usize) -> Result<VerbsDevice> {
        if let Some(OpenDevice::Verbs(device)) = self.open_ports.borrow().get(&index).map(|port| &port.device) {
            return device.with_new_pd();
        }
        let endpoint = self.offered_port(index)?.clone();
        DeviceCall::start(&endpoint.port.device.clone(), || VerbsDevice::open_plainly(endpoint)).finish(self.timeout)
    }

    pub fn open_ports(&self) -> Vec<Arc<OpenPort>> {
        self.open_ports.borrow().values().cloned().collect()
    }

    /// A mesh outlives a port that goes down, and the next step finds out whether it is back.
    pub(crate) fn close_failed_ports(&self) {
        self.open_ports.borrow_mut().retain(|_, port| port.fault.get().is_none());
    }

    pub(crate) fn begin_audit(&self) {
        self.baseline.replace(Baseline::take(&self.config.selection));
    }

    pub(crate) fn audit(&self) -> Audit {
        let gpu_driver = self.gpus.borrow().first().map(|gpu| gpu.info.driver);
        self.baseline.borrow().audit(&self.config.selection, gpu_driver)
    }

    /// Opens these ports, of which there is at least one, and says what the report is to know of this host.
    pub fn describe(&self, role: Role, indices: &[usize]) -> Result<(Vec<Endpoint>, Host)> {
        let mut endpoints = Vec::new();
        for index in indices {
            endpoints.push(self.port(*index)?.endpoint().clone());
        }
        let first = endpoints.first().ok_or_else(|| failed!("the client chose no port"))?;
        let core = self.cores_near(first.port.numa_node)?.assign(1, &[])[0];
        let host = facts::describe(role, &endpoints, core);
        Ok((endpoints, host))
    }
}
