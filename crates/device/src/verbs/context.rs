//! An open device, and its asynchronous events.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Mutex;
use std::time::Duration;

use ibverbs_sys as sys;
use model::error::{Error, Result, failed};
use model::hardware::Port;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Owned;
use super::counters::CounterReader;
use super::efa::EfaLibrary;
use super::mlx5::Mlx5Library;

/// The system's devices, by name.
pub struct DeviceList(*mut *mut sys::ibv_device, usize);

impl DeviceList {
    pub fn get() -> Result<Self> {
        let mut count = 0;
        // SAFETY: the call writes only `count`.
        let list = unsafe { sys::ibv_get_device_list(&mut count) };
        match io::Error::last_os_error() {
            _ if !list.is_null() => Ok(Self(list, count as usize)),
            // That is how a kernel without RDMA answers.
            error if error.raw_os_error() == Some(libc::ENOSYS) => Ok(Self(list, 0)),
            error => Err(failed!("cannot list RDMA devices ({error}); check access to /sys/class/infiniband_verbs")),
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (String, *mut sys::ibv_device)> {
        (0..self.1).filter_map(|index| {
            // SAFETY: the list has that many entries, and lives as long as `self`.
            let device = unsafe { *self.0.add(index) };
            Some((ibverbs::Device::from(&device).name()?.to_string_lossy().into_owned(), device))
        })
    }
}

impl Drop for DeviceList {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the list came from `ibv_get_device_list`. Open devices outlive it by design.
            unsafe { sys::ibv_free_device_list(self.0) }
        }
    }
}

pub struct Context {
    context: Owned<sys::ibv_context>,
    pub counters: CounterReader,
    pub mlx5: Option<Mlx5Library>,
    pub efa: Option<EfaLibrary>,
    /// Held while reading events, so that no second reader can block.
    fault: Mutex<Option<Error>>,
}

impl Context {
    pub fn open(name: &str) -> Result<Self> {
        let list = DeviceList::get()?;
        let (_, device) = list
            .entries()
            .find(|(found, _)| found == name)
            .ok_or_else(|| failed!("device {name} has gone; see what is left with `rdmabench devices`"))?;
        // SAFETY: the device belongs to a live list.
        let context = unsafe { Owned::new(sys::ibv_open_device(device), sys::ibv_close_device) }
            .map_err(|error| failed!("cannot open device {name} ({error}); check access to /dev/infiniband/uverbs*"))?;
        // SAFETY: as above.
        let mlx5 = unsafe { Mlx5Library::of(device) };
        // SAFETY: the context is open.
        let efa = unsafe { EfaLibrary::of(context.raw()) };
        Ok(Self { context, counters: CounterReader::default(), mlx5, efa, fault: Mutex::default() })
    }

    pub fn raw(&self) -> *mut sys::ibv_context {
        self.context.raw()
    }

    pub fn is_iwarp(&self) -> bool {
        // SAFETY: the context is open, and keeps its device.
        unsafe { (*(*self.raw()).device).transport_type == sys::IBV_TRANSPORT_IWARP }
    }

    pub fn ops(&self) -> &sys::ibv_context_ops {
        // SAFETY: the context is open, and its table of functions never changes.
        unsafe { &(*self.raw()).ops }
    }

    /// Ignores events about one queue pair, since the failed completion that comes with them says more.
    pub fn check_events(&self, port: &Port) -> Result<()> {
        let mut fault = self.fault.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
        while let Some((event, port_number)) = self.next_event() {
            let device = &port.device;
            let ours = port_number == i32::from(port.port);
            let found = match event {
                sys::IBV_EVENT_PORT_ERR if ours => {
                    failed!("{device} port {} went down; check the cable, the switch and `ip link`", port.port)
                }
                sys::IBV_EVENT_DEVICE_FATAL => failed!("{device} failed or was removed; look in dmesg"),
                sys::IBV_EVENT_CQ_ERR => failed!("a completion queue of {device} overran; look in dmesg"),
                _ => continue,
            };
            fault.get_or_insert(found);
        }
        fault.clone().map_or(Ok(()), Err)
    }

    fn next_event(&self) -> Option<(sys::ibv_event_type, i32)> {
        // SAFETY: the context is open. The event is read only when one is waiting, and acknowledged once.
        unsafe {
            if !is_readable((*self.raw()).async_fd, Duration::ZERO) {
                return None;
            }
            let mut event = sys::ibv_async_event::default();
            if sys::ibv_get_async_event(self.raw(), &mut event) != 0 {
                return None;
            }
            let found = (event.event_type, event.element.port_num);
            sys::ibv_ack_async_event(&mut event);
            Some(found)
        }
    }
}

/// # Safety
/// `fd` must stay open during the call.
pub unsafe fn is_readable(fd: i32, timeout: Duration) -> bool {
    // SAFETY: the caller's promise.
    let mut waiting = [PollFd::from_borrowed_fd(unsafe { BorrowedFd::borrow_raw(fd) }, PollFlags::IN)];
    poll(&mut waiting, Timespec::try_from(timeout).ok().as_ref()).is_ok_and(|ready| ready > 0)
}
