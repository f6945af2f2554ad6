//! A protection domain, and the memory that its queue pairs may name.
//!
//! mlx5 delivers a small message in its CQE, and the provider copies it to the SGE's address when that is
//! polled. So the address must still be mapped then, even if its region has gone, and must be the CPU's.

use std::sync::{Arc, Mutex, MutexGuard};

use ibverbs_sys as sys;
use model::error::{Result, failed};

use super::context::Context;
use super::{Owned, cannot};
use crate::DomainId;
use crate::memory::Buffer;

pub struct ProtectionDomain {
    handle: Owned<sys::ibv_pd>,
    pub id: DomainId,
    pub context: Arc<Context>,
    memory: Mutex<RegisteredMemory>,
}

#[derive(Default)]
struct RegisteredMemory {
    buffers: Vec<Buffer>,
    has_qp_that_scatters: bool,
}

impl ProtectionDomain {
    pub fn new(context: Arc<Context>, device: &str) -> Result<Self> {
        // SAFETY: the context is open, and the domain keeps it so.
        let handle = unsafe { Owned::new(sys::ibv_alloc_pd(context.raw()), sys::ibv_dealloc_pd) }
            .map_err(|error| cannot(&format!("allocate a protection domain on {device}"), &error))?;
        Ok(Self { handle, id: DomainId::unused(), context, memory: Mutex::default() })
    }

    pub fn raw(&self) -> *mut sys::ibv_pd {
        self.handle.raw()
    }

    fn memory(&self) -> MutexGuard<'_, RegisteredMemory> {
        self.memory.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    /// Keeps a registered buffer for as long as the domain.
    pub fn keep(&self, buffer: &Buffer) -> Result<()> {
        let mut memory = self.memory();
        if memory.has_qp_that_scatters && buffer.host_view().is_none() {
            return Err(failed!("memory that the CPU cannot address was registered after a queue pair was made"));
        } else if !memory.buffers.iter().rev().any(|kept| kept.is_same(buffer)) {
            memory.buffers.push(buffer.clone());
        }
        Ok(())
    }

    /// Whether a new QP may have messages scattered to its CQEs. After one has, all memory needs a host view.
    pub fn allow_scatter(&self) -> bool {
        let mut memory = self.memory();
        let is_allowed = memory.buffers.iter().all(|buffer| buffer.host_view().is_some());
        memory.has_qp_that_scatters |= is_allowed;
        is_allowed
    }
}
