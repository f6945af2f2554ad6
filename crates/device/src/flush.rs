//! Making what a card has written to a GPU land, before the CPU reads it.
//!
//! Data direct writes over a PCIe link of its own, so a completion, which takes the port's, may overtake them. A read
//! over the same link cannot.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use model::error::{Result, failed};
use model::hardware::{Opcode, Pages};

use crate::memory::{Buffer, MemoryKind};
use crate::verbs::{PostDataPath, VerbsDevice};
use crate::{AccessFlags, DataPath, Device, MemoryRegion, QpPath, QpSpec, SendWr, WorkCompletion};

pub struct Flush {
    /// One queue pair, which is connected to itself.
    path: Mutex<PostDataPath>,
    on_gpu: MemoryRegion,
    on_host: MemoryRegion,
    timeout: Duration,
}

impl Flush {
    /// `on_gpu` is any memory that the card reaches in the same way.
    pub fn new(device: &VerbsDevice, on_gpu: &Buffer, pkey_index: u16, timeout: Duration) -> Result<Self> {
        let device = device.with_new_pd()?;
        let access = AccessFlags::for_ops([Opcode::Read]);
        // A queue pair looks at its domain's memory when it is made.
        let on_gpu = device.register(on_gpu, 0..1, access)?;
        let spec = QpSpec { pkey_index, ops: vec![Opcode::Read], ..QpSpec::rc(1, 1, 1, access) };
        let mut path = PostDataPath::create(&device, &spec)?;
        let connector = path.connector();
        let route = QpPath::plain(device.endpoint().clone(), device.endpoint().port.mtu_bytes);
        let itself = connector.address(0);
        connector.connect(0, &route, &itself)?;
        Ok(Self {
            path: Mutex::new(path),
            on_gpu,
            on_host: device.new_region(MemoryKind::Host(Pages::Normal), 1, access)?,
            timeout,
        })
    }

    pub(crate) fn run(&self) -> Result<()> {
        let mut path = self.path.lock().unwrap_or_else(PoisonError::into_inner);
        let mut request = [path.new_send_wr(Opcode::Read)];
        request[0].set_local(self.on_host.local().part(0, 1), None);
        request[0].set_remote(self.on_gpu.remote());
        request[0].set_id(0, true);
        path.post_send(0, &mut request)?;
        let deadline = Instant::now() + self.timeout;
        let mut completion = [Default::default()];
        while Instant::now() < deadline {
            match (path.poll_send_cq(&mut completion)?, completion[0].error()) {
                (0, _) => std::thread::yield_now(),
                (_, None) => return Ok(()),
                (_, Some(_)) => break,
            }
        }
        Err(failed!("the card cannot read its GPU's memory to flush its writes; try --gpu-registration dmabuf"))
    }
}
