//! A port as one case uses it: memory and queue pairs, made as the case's settings ask.

use std::cell::Cell;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use device::host::cpu::is_far;
use device::host::numa::{self, NodePreference};
use device::memory::{Buffer, HostMemory, MemoryKind};
use device::verbs::Mlx5DataPath;
use device::{AccessFlags, DataPath, Device, DeviceClock, MemoryRegion, QpSpec, check_data_path};
use engine::{Cancellation, OpenDevice, with_device};
use model::error::{Error, Evidence, Result, failed, require, unsupported};
use model::hardware::{Api, CounterKind, Counters, Endpoint, Opcode, Pages};
use model::notes;
use model::plan::{Case, Params, Scenario, Wait};
use model::stats::StallCriteria;
use model::units::join;

use crate::{OpenPort, Rank};

#[derive(Clone)]
pub struct CasePort<'a> {
    pub rank: &'a Rank,
    pub case: &'a Case,
    pub open: Arc<OpenPort>,
    /// With a protection domain of its own.
    pub device: Rc<OpenDevice>,
    /// Whether its queue pairs get a completion channel.
    pub has_events: bool,
    /// How much of a mapped file the step's buffers have taken.
    pub mapped_bytes: Rc<Cell<u64>>,
    pub pkey_index: u16,
}

impl<'a> CasePort<'a> {
    pub fn new(rank: &'a Rank, case: &'a Case, open: Arc<OpenPort>, far: &Endpoint) -> Result<Self> {
        let device = Rc::new(open.device.with_new_pd()?);
        let pkey_index = match case.params.path.pkey_index {
            0 => open.endpoint().port.usual_pkey_index(&far.port),
            given => given,
        };
        let port = Self { rank, case, open, device, has_events: false, mapped_bytes: Rc::default(), pkey_index };
        port.check_mlx5().map(|()| port)
    }

    pub fn params(&self) -> &'a Params {
        &self.case.params
    }

    pub fn endpoint(&self) -> &Endpoint {
        self.open.endpoint()
    }

    /// No provider stands between this data path and the card, so it proves itself before each case.
    fn check_mlx5(&self) -> Result<()> {
        let params = self.params();
        let (OpenDevice::Verbs(device), Some(Api::Mlx5)) = (&self.open.device, params.data_path.api) else {
            return Ok(());
        };
        let like = QpSpec {
            transport: params.traffic.transport,
            ops: params.posted_ops(),
            srq: params.queues.srq,
            sges: params.queues.sges,
            pkey_index: self.pkey_index,
            thread_domain: true,
            events: params.run.wait == Wait::Event || params.workload.is_some(),
            one_in_flight: params.traffic.depth == 1,
            ..QpSpec::rc(1, 1, 1, AccessFlags::LOCAL)
        };
        check_data_path::<Mlx5DataPath>(device, &like, self.rank.timeout).map_err(|cause| {
            failed!(
                "--api mlx5 failed its own check on {}, so nothing was measured: {cause}. Use --api wr. \
                 Unless the port is a limited member of its partition, and so cannot reach itself, report this",
                self.endpoint().port.device
            )
        })
    }

    pub fn allocate(&self, len: usize) -> Result<Buffer> {
        let Some((path, start)) = &self.rank.config.own.mapped_file else {
            return with_device!(&*self.device, |device| allocate_for(device, self.params().pages(), len));
        };
        require!(
            !self.endpoint().port.is_simulated(),
            "the shm device cannot use a mapped file; choose another with -d"
        );
        let taken = self.mapped_bytes.get();
        self.mapped_bytes.set(taken + len.next_multiple_of(rustix::param::page_size()) as u64);
        HostMemory::of_file(path, start.saturating_add(taken), len).map(Buffer::from)
    }

    /// While it is held, new memory comes from the card's node, though `core` is on another. Where the user chose the
    /// cores, the memory stays with them.
    pub fn prefer_own_node(&self, core: usize) -> Option<NodePreference> {
        let is_chosen = !self.params().run.cpus.is_empty() || self.rank.config.listed_cpus.is_some();
        if is_chosen || !self.is_far_from(core) { None } else { numa::prefer(self.endpoint().port.numa_node?) }
    }

    pub fn is_far_from(&self, core: usize) -> bool {
        self.endpoint().port.numa_node.is_some_and(|node| is_far(core, node))
    }

    /// Adds the case's own flags to what the peer is `granted`.
    pub fn access(&self, granted: AccessFlags) -> AccessFlags {
        let params = self.params();
        // On iWARP the answer to a read is a write to its destination.
        let may_take_reads = self.endpoint().port.attachment.iwarp && params.posted_ops().contains(&Opcode::Read);
        AccessFlags {
            write: granted.write || may_take_reads,
            on_demand: params.memory.odp,
            relaxed_ordering: *params.memory.relaxed_ordering,
            ..granted
        }
    }

    pub fn register(&self, buffer: &Buffer, range: Range<usize>, granted: AccessFlags) -> Result<MemoryRegion> {
        if self.rank.config.own.null_mr {
            match with_device!(&*self.device, |device| device.null_region(buffer, range.clone())) {
                Some(region) => return region,
                None => notes::note_once("note: this device has no null region, so --use-null-mr has no effect"),
            }
        }
        let mut access = self.access(granted);
        access.on_demand &= buffer.host_view().is_some();
        with_device!(&*self.device, |device| device.register(buffer, range, access))
    }

    /// In a protection domain of its own, so that the buffer is not kept.
    pub fn try_registering(&self, buffer: &Buffer) -> Result<()> {
        let access = AccessFlags { on_demand: false, ..self.access(AccessFlags::WRITE) };
        with_device!(self.device.with_new_pd()?, |device| device.register(buffer, 0..buffer.size(), access).map(drop))
    }

    /// Allocates, and registers all of it.
    pub fn new_region(&self, len: usize, granted: AccessFlags) -> Result<MemoryRegion> {
        let kind = MemoryKind::Host(self.params().pages());
        with_device!(&*self.device, |device| device.new_region(kind, len, self.access(granted)))
    }

    /// For bytes that the CPU polls or composes, and so in host memory with strict ordering.
    pub fn new_control_region(&self, len: usize, granted: AccessFlags) -> Result<MemoryRegion> {
        with_device!(&*self.device, |device| device.new_region(MemoryKind::Host(Pages::Normal), len, granted))
    }

    /// The case decides the verbs, the partition, locking, and whether there is a completion channel.
    pub fn settle(&self, spec: QpSpec) -> QpSpec {
        let params = self.params();
        QpSpec {
            ops: params.posted_ops(),
            events: self.has_events,
            completion_vector: self.rank.config.own.completion_vector,
            pkey_index: self.pkey_index,
            thread_domain: params.data_path.thread_domain == Some(true),
            ..spec
        }
    }

    pub fn create_qps<P: DataPath>(&self, spec: QpSpec) -> Result<P> {
        self.device.create_qps(&self.settle(spec))
    }

    pub fn device_clock(&self) -> Result<DeviceClock> {
        with_device!(&*self.device, |device| device.clock())
            .ok_or_else(|| unsupported!("the device's clock cannot be read; use --timestamps cpu"))
    }

    /// Call this before checking written memory. On iWARP a write completes once TCP has it, so the peer may tell of
    /// it before it has landed. Damaged bytes never look landed, and the peer is waiting, so this takes half its time.
    pub fn await_writes(&self, cancellation: &Cancellation, have_landed: impl Fn() -> bool) -> Result<()> {
        let params = self.params();
        let is_needed =
            params.run.verify && params.traffic.op == Opcode::Write && self.endpoint().port.attachment.iwarp;
        let deadline = Instant::now() + self.rank.timeout / 2;
        while is_needed && !have_landed() && Instant::now() < deadline {
            cancellation.check()?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    /// The most that has to cross the link between two completions.
    pub fn bytes_per_completion(&self) -> u64 {
        let traffic = &self.params().traffic;
        self.params()
            .largest_message()
            .saturating_mul(u64::from(traffic.depth) * u64::from(traffic.qps) * u64::from(traffic.threads))
    }

    /// `None` where a wait is not for the link: for a disk, the peer's own work, or a ping that was lost.
    pub fn stall_criteria(&self) -> Option<StallCriteria> {
        let Params { traffic, tuning, workload, .. } = self.params();
        let waits_for_link = match workload {
            None if self.params().is_collective() => false,
            None => traffic.transport.is_reliable() || !self.case.is_ping_pong(),
            Some(_) => self.case.scenario == Scenario::Quorum,
        };
        waits_for_link.then(|| StallCriteria {
            signal_every: if self.case.is_ping_pong() { 1 } else { traffic.signal_every.unwrap_or(1) },
            qps: traffic.qps,
            size_ratio: (traffic.size_bytes as f64 / self.params().mean_size()).max(1.0),
            pause_ns: if traffic.depth == 1 && traffic.qps == 1 { tuning.gap_ns.unwrap_or(0) } else { 0 },
        })
    }
}

fn allocate_for<D: Device>(_: &D, pages: Pages, len: usize) -> Result<Buffer> {
    D::allocate(MemoryKind::Host(pages), len)
}

/// Gives an error whose cause is in doubt the advice that the counts bear out.
pub fn with_evidence(error: Error, endpoint: &Endpoint, changes: &Counters, completed: u64) -> Error {
    let losses = [CounterKind::Retransmits, CounterKind::LinkErrors].map(|kind| kind.raised(changes));
    let losses = &join(losses.into_iter().flatten(), ", ");
    error.weigh(Evidence { path_advice: endpoint.port.path_advice(), completed, losses })
}
