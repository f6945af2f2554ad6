//! Memory and queue pairs, made as the case's settings ask.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use device::memory::{Buffer, HostMemory, MemoryKind};
use device::{AccessFlags, DataPath, Device, DeviceClock, MemoryRegion, QpSpec};
use engine::{MessageQp, MessageQpSpec};
use model::error::{Result, require, unsupported};
use model::hardware::{Opcode, Pages};
use model::notes;
use model::plan::Wait;

use super::Harness;

impl<P: DataPath> Harness<'_, P> {
    /// Call this before checking written memory. On iWARP a write completes once TCP has it, so the peer may tell of
    /// it before it has landed. Damaged bytes never look landed, and the peer is waiting, so this takes half its time.
    pub fn await_writes(&self, have_landed: impl Fn() -> bool) -> Result<()> {
        let is_needed = self.params.run.verify && self.params.traffic.op == Opcode::Write;
        let deadline = Instant::now() + self.control().timeout() / 2;
        while is_needed && self.end.ports[0].port.attachment.iwarp && !have_landed() && Instant::now() < deadline {
            self.control().cancellation().check()?;
            std::thread::sleep(Duration::from_millis(1));
        }
        Ok(())
    }

    pub fn allocate(&self, len: usize) -> Result<Buffer> {
        let Some((path, start)) = &self.end.own.mapped_file else {
            return P::Device::allocate(MemoryKind::Host(self.params.pages()), len);
        };
        require!(
            !self.end.ports[0].port.is_simulated(),
            "the shm device cannot use a mapped file; choose another with -d"
        );
        let taken =
            self.mapped_bytes.fetch_add(len.next_multiple_of(rustix::param::page_size()) as u64, Ordering::Relaxed);
        HostMemory::of_file(path, start.saturating_add(taken), len).map(Buffer::from)
    }

    /// Adds the case's own flags to what the peer is `granted`.
    pub fn access(&self, granted: AccessFlags) -> AccessFlags {
        // On iWARP the answer to a read is a write to its destination.
        let may_take_reads =
            self.end.ports[0].port.attachment.iwarp && self.params.posted_ops().contains(&Opcode::Read);
        AccessFlags {
            write: granted.write || may_take_reads,
            on_demand: self.params.memory.odp,
            relaxed_ordering: *self.params.memory.relaxed_ordering,
            ..granted
        }
    }

    pub fn register(
        &self,
        port: usize,
        buffer: &Buffer,
        range: Range<usize>,
        granted: AccessFlags,
    ) -> Result<MemoryRegion> {
        if self.end.own.null_mr {
            match self.devices[port].null_region(buffer, range.clone()) {
                Some(region) => return region,
                None => notes::note_once("note: this device has no null region, so --use-null-mr has no effect"),
            }
        }
        let access = self.access(granted);
        let on_demand = access.on_demand && buffer.host_view().is_some();
        self.devices[port].register(buffer, range, AccessFlags { on_demand, ..access })
    }

    /// In a protection domain of its own, so that the buffer is not kept.
    pub fn try_registering(&self, port: usize, buffer: &Buffer) -> Result<()> {
        let access = AccessFlags { on_demand: false, ..self.access(AccessFlags::WRITE) };
        self.devices[port].with_new_pd()?.register(buffer, 0..buffer.size(), access).map(drop)
    }

    /// Allocates, and registers all of it on the first port.
    pub fn new_region(&self, len: usize, granted: AccessFlags) -> Result<MemoryRegion> {
        self.devices[0].new_region(MemoryKind::Host(self.params.pages()), len, self.access(granted))
    }

    /// The case decides the verbs, the partition, locking, and whether there is a completion channel.
    pub fn create_qps(&self, port: usize, spec: QpSpec) -> Result<P> {
        let spec = QpSpec {
            ops: self.params.posted_ops(),
            events: self.wait() == Wait::Event && self.threading != super::Threading::NoThreads,
            completion_vector: self.end.own.completion_vector,
            pkey_index: self.params.path.pkey_index,
            thread_domain: self.params.data_path.thread_domain == Some(true),
            ..spec
        };
        P::create(&self.devices[port], &spec)
    }

    /// For bytes that the CPU polls or composes, and so in host memory with strict ordering.
    pub fn new_control_region(&self, port: usize, len: usize, granted: AccessFlags) -> Result<MemoryRegion> {
        self.devices[port].new_region(MemoryKind::Host(Pages::Normal), len, granted)
    }

    /// One queue pair, for writes that are no part of the case's traffic.
    pub fn create_control_qp(&self, port: usize, depth: u32, granted: AccessFlags) -> Result<P> {
        P::create(&self.devices[port], &QpSpec { ops: vec![Opcode::Write], ..QpSpec::rc(1, depth, 1, granted) })
    }

    pub fn device_clock(&self, port: usize) -> Result<DeviceClock> {
        self.devices[port]
            .clock()
            .ok_or_else(|| unsupported!("the device's clock cannot be read; use --timestamps cpu"))
    }

    /// The inline room that a queue pair needs, if the largest message that it sends has this size.
    pub fn inline_room(&self, largest: usize) -> u32 {
        largest.min(self.params.traffic.inline_bytes.unwrap_or(0) as usize) as u32
    }

    /// A queue pair for a workload's protocol, on the first port.
    pub fn message_qp(&self, spec: MessageQpSpec, granted: AccessFlags) -> Result<MessageQp<P>> {
        let region = || self.new_control_region(0, spec.messages.bytes(1), AccessFlags::LOCAL);
        let regions = [region()?, region()?];
        let qp = QpSpec {
            inline_bytes: spec.inline_bytes,
            ..QpSpec::rc(1, spec.depth, spec.messages.slots as u32, granted)
        };
        MessageQp::new(self.create_qps(0, qp)?, spec, regions, !self.end.is_client())
    }
}
