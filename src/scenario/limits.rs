//! What a server lets one case use.

use std::time::Duration;

use crate::error::{Result, require};
use crate::host::facts;
use crate::plan::Params;
use crate::units::{format_bytes, format_duration};

/// A run as long as the limit may still have the usual warm-up.
const WARMUP_ALLOWANCE: Duration = Duration::from_millis(200);

/// The most that a client may ask of a server in one case.
#[derive(Clone, Debug)]
pub struct ServerLimits {
    pub memory: u64,
    /// On each GPU.
    pub gpu_memory: u64,
    pub threads: u32,
    pub qps: u32,
    pub time: Duration,
}

impl ServerLimits {
    pub const NONE: Self =
        Self { memory: u64::MAX, gpu_memory: u64::MAX, threads: u32::MAX, qps: u32::MAX, time: Duration::MAX };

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

    pub fn admit(&self, params: &Params, threads: u32, memory: u64) -> Result<()> {
        let qps = threads.saturating_mul(params.traffic.qps);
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
        let time = params.known_time();
        let needed = format!("{} of memory", format_bytes(memory));
        require!(
            time <= self.time.saturating_add(WARMUP_ALLOWANCE),
            "{}",
            refusal(format_duration(time), format_duration(self.time), "--max-time")
        );
        require!(memory <= self.memory, "{}", refusal(needed, format_bytes(self.memory), "--max-memory"));
        let available = facts::available_memory().unwrap_or(u64::MAX);
        require!(
            memory <= available,
            "this case needs {needed}, but only {} is free; ask for less",
            format_bytes(available)
        );
        Ok(())
    }
}
