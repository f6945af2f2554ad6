//! What a server lets one case use.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use device::host::{facts, heap};
use model::error::{Reason, Result, failed, require};
use model::units::{format_bytes, format_duration};

use crate::Demand;

/// A run as long as the limit may still have the usual warm-up.
const WARMUP_ALLOWANCE: Duration = Duration::from_millis(200);

/// The most that all the cases that run at once may ask of a server together.
#[derive(Clone, Debug)]
pub struct ServerLimits {
    pub memory: u64,
    /// On each GPU, for each client.
    pub gpu_memory: u64,
    pub threads: u32,
    pub qps: u32,
    /// For each case.
    pub time: Duration,
    /// `None` where there is no need to count.
    pub in_use: Option<Arc<Mutex<InUse>>>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct InUse {
    memory: u64,
    threads: u32,
    qps: u32,
}

/// What one case holds of the limits.
pub struct Reservation(Option<Arc<Mutex<InUse>>>, InUse);

fn lock(in_use: &Mutex<InUse>) -> MutexGuard<'_, InUse> {
    in_use.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if let Some(mut in_use) = self.0.as_deref().map(lock) {
            in_use.memory -= self.1.memory;
            in_use.threads -= self.1.threads;
            in_use.qps -= self.1.qps;
            // Or the next case's buffers would come on top of it.
            heap::release_free_heap();
        }
    }
}

impl ServerLimits {
    pub const NONE: Self = Self {
        memory: u64::MAX,
        gpu_memory: u64::MAX,
        threads: u32::MAX,
        qps: u32::MAX,
        time: Duration::MAX,
        in_use: None,
    };

    pub fn admit_gpu_memory(&self, bytes: u64) -> Result<()> {
        require!(
            bytes <= self.gpu_memory,
            "this case needs {} of a GPU's memory, and the server allows {}; ask for less, or restart it with a \
             higher --max-gpu-memory",
            format_bytes(bytes),
            format_bytes(self.gpu_memory)
        );
        Ok(())
    }

    pub fn admit(&self, Demand { threads, qps, memory, time }: Demand) -> Result<Reservation> {
        let refusal = |asked: String, most: String, option| {
            format!(
                "this case needs {asked}, and the server allows {most}; ask for less, or restart it with a higher {option}"
            )
        };
        require!(
            threads <= self.threads,
            "{}",
            refusal(format!("{threads} threads"), self.threads.to_string(), "--max-threads")
        );
        require!(qps <= self.qps, "{}", refusal(format!("{qps} queue pairs"), self.qps.to_string(), "--max-qps"));

        let needed = format!("{} of memory", format_bytes(memory));
        require!(
            time <= self.time.saturating_add(WARMUP_ALLOWANCE),
            "{}",
            refusal(format_duration(time), format_duration(self.time), "--max-time")
        );
        require!(memory <= self.memory, "{}", refusal(needed, format_bytes(self.memory), "--max-memory"));
        let available = facts::available_memory().unwrap_or(u64::MAX);
        if memory > available {
            let cause = failed!("this case needs {needed}, but only {} is free; ask for less", format_bytes(available));
            // What a host could never hold is a wrong setting, and the rest may pass.
            let is_too_large = memory > facts::total_memory().unwrap_or(u64::MAX);
            return Err(if is_too_large { cause.into_refusal() } else { cause.because(Reason::ServerInUse) });
        }
        self.reserve(InUse { memory, threads, qps })
    }

    fn reserve(&self, own: InUse) -> Result<Reservation> {
        if let Some(mut in_use) = self.in_use.as_deref().map(lock) {
            for (fits, option) in [
                (own.memory <= self.memory - in_use.memory, "--max-memory"),
                (own.threads <= self.threads - in_use.threads, "--max-threads"),
                (own.qps <= self.qps - in_use.qps, "--max-qps"),
            ] {
                if !fits {
                    let cause = failed!(
                        "with what else the server is running, this case would pass its {option}; ask for less, try \
                         again later, or restart it with a higher one"
                    );
                    return Err(cause.about(option).because(Reason::ServerInUse));
                }
            }
            in_use.memory += own.memory;
            in_use.threads += own.threads;
            in_use.qps += own.qps;
        }
        Ok(Reservation(self.in_use.clone(), own))
    }
}
