//! The port of the simulated device, which moves real bytes through shared memory.

use super::{DeviceLimits, LinkLayer, Port};

/// Its only counter.
pub const RNR_WAITS: &str = "rnr_waits";

pub const NAME: &str = "shm";

pub const MAX_SGES: usize = 8;

pub fn port() -> Port {
    Port {
        device: NAME.into(),
        port: 1,
        state: Port::ACTIVE.into(),
        link_layer: LinkLayer::Shm,
        link_gbits: None,
        mtu_bytes: 4096,
        lid: 0,
        firmware: None,
        numa_node: None,
        software: false,
        limits: DeviceLimits {
            max_rdma_bytes: None,
            max_multicast_groups: 0,
            max_qps: 4096,
            max_depth: 16_384,
            max_cq_entries: 1 << 20,
            max_srq_depth: 16_384,
            max_sges: MAX_SGES as u32,
            max_read_sges: None,
            max_message_bytes: 1 << 30,
            max_outstanding_reads: 16,
            max_inline_bytes: Some(256),
            pkeys: 1,
            atomics: true,
            odp: true,
            provider: Default::default(),
        },
        gids: Vec::new(),
        attachment: Default::default(),
    }
}
