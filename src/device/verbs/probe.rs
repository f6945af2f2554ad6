//! What no query tells of a device, found by asking it for queues.

use super::qp_set::{QpSet, QpStyle};
use super::wr::buildable_verbs;
use super::{VerbsDevice, extended, mlx5};
use crate::device::{AccessFlags, Device, Opcode, ProviderFeatures, QpSpec, Transport};

const BROADCOM: u32 = 0x14e4;
const MOST_INLINE: u32 = 1024;

fn smallest() -> QpSpec {
    QpSpec::rc(1, 1, 1, AccessFlags::LOCAL)
}

pub fn max_inline_bytes(device: &VerbsDevice) -> u32 {
    let grants = |inline_bytes| QpSet::create(device, &QpSpec { inline_bytes, ..smallest() }, QpStyle::Classic).is_ok();
    let sizes: Vec<u32> = (1..=MOST_INLINE).collect();
    sizes.partition_point(|size| grants(*size)) as u32
}

pub fn provider_features(device: &VerbsDevice) -> ProviderFeatures {
    let port = &device.endpoint.port;
    let grants = |spec| QpSet::create(device, &spec, QpStyle::Classic).is_ok();
    let wr_verbs = |transport: Transport| {
        let mut spec = smallest().on(transport);
        spec.ops.retain(|op| port.limits.atomics || !op.is_atomic());
        let set = QpSet::create(device, &spec, QpStyle::WithSendOps).ok()?;
        // SAFETY: the set keeps the queue pair.
        let mut verbs: Vec<Opcode> = unsafe { buildable_verbs(set.qps[0].raw(), transport) };
        verbs.retain(|op| spec.ops.contains(op));
        (!verbs.is_empty()).then_some((transport, verbs))
    };
    let thread_domains = grants(QpSpec { thread_domain: true, ..smallest() });
    ProviderFeatures {
        wr_verbs: Transport::ALL.into_iter().filter_map(wr_verbs).collect(),
        // rxe's provider adds up the lengths of such a list wrongly, and sends other bytes than it was given.
        wr_sge_lists: !port.software,
        // Broadcom's provider finishes the header of a list's last WQE only.
        wr_lists: extended::query_device(&device.pd.context).vendor_id != BROADCOM,
        thread_domains,
        mlx5dv: thread_domains && mlx5::is_usable(&device.pd.context),
        timestamps: device.clock().is_some() && grants(QpSpec { timestamps: true, ..smallest() }),
    }
}
