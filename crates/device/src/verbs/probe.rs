//! What no query tells of a device, found by asking it for queues.

use model::error::{Error, unsupported};
use model::hardware::{Opcode, ProviderFeatures, Transport};
use model::words::{Term, Words};
use model::{advice, words};

use super::qp_set::{QpSet, QpStyle};
use super::wr::buildable_verbs;
use super::{VerbsDevice, discover, mlx5};
use crate::{AccessFlags, Device, QpSpec};

const BROADCOM: u32 = 0x14e4;
const INTEL: u32 = 0x8086;
const MELLANOX: u32 = 0x02c9;
const MOST_INLINE: u32 = 1024;

/// For all the verbs that the device has on this transport.
fn smallest_on(device: &VerbsDevice, transport: Transport) -> QpSpec {
    let mut spec = QpSpec::rc(1, 1, 1, AccessFlags::LOCAL).on(transport);
    spec.ops.retain(|op| device.endpoint.port.limits.atomics || !op.is_atomic());
    spec.ops.retain(|op| device.pd.context.efa.is_none_or(|efa| efa.can_post(*op)));
    spec
}

fn smallest(device: &VerbsDevice) -> QpSpec {
    smallest_on(device, device.endpoint.port.usual_transport())
}

/// The largest number up to `most` that is granted, or 0.
fn largest(most: u32, grants: impl Fn(u32) -> bool) -> u32 {
    let (mut low, mut high) = (0, most);
    while low < high {
        let middle = (low + high).div_ceil(2);
        if grants(middle) { low = middle } else { high = middle - 1 }
    }
    low
}

pub fn max_inline_bytes(device: &VerbsDevice) -> u32 {
    // Newer EFA cards grant more, at the price of a shallower queue.
    let most = device.pd.context.efa.map_or(MOST_INLINE, |efa| efa.attributes.inline_bytes.into());
    largest(most, |inline_bytes| fits(device, &QpSpec { inline_bytes, ..smallest(device) }, QpStyle::Classic))
}

/// Whether one queue pair with the spec's send queue can be made.
pub fn fits(device: &VerbsDevice, spec: &QpSpec, style: QpStyle) -> bool {
    let lone = QpSpec { count: 1, posts: true, recv_depth: 1, srq: false, events: false, ..spec.clone() };
    QpSet::create_unexplained(device, &lone, style).is_ok()
}

/// Every slot of a send queue has room for the inline data and the SGEs, so those limit its depth.
/// `None` if the send queue is not the trouble.
pub fn explain_misfit(device: &VerbsDevice, spec: &QpSpec, style: QpStyle) -> Option<Error> {
    let QpSpec { send_depth: asked, inline_bytes, sges, .. } = *spec;
    let depth = largest(asked, |send_depth| fits(device, &QpSpec { send_depth, ..spec.clone() }, style));
    let with_inline = |inline_bytes| fits(device, &QpSpec { inline_bytes, ..spec.clone() }, style);
    if !(1..asked).contains(&depth) {
        return None;
    }
    let other_way = if inline_bytes > 0 && with_inline(0) {
        words![", or ", Term::Inline, format!(" to {}", largest(inline_bytes, with_inline))]
    } else if sges > 1 {
        advice![", or lower ", Term::Sges]
    } else {
        Words::default()
    };
    Some(unsupported!([
        &device.endpoint.port.device,
        " cannot make a send queue of {asked} with {inline_bytes} bytes inline and {sges} SGE in each ",
        "request; the most is {depth}. Lower ",
        Term::Depth,
        " to fit that",
        other_way
    ]))
}

pub fn provider_features(device: &VerbsDevice) -> ProviderFeatures {
    let port = &device.endpoint.port;
    let grants = |spec| fits(device, &spec, QpStyle::Classic);
    let vendor = discover::query_device(&device.pd.context, &port.device).map_or(0, |device| device.vendor_id);
    let wr_verbs = |transport: Transport| {
        let spec = smallest_on(device, transport);
        let set = QpSet::create_unexplained(device, &spec, QpStyle::WithSendOps).ok()?;
        // SAFETY: the set keeps the queue pair.
        let mut verbs: Vec<Opcode> = unsafe { buildable_verbs(set.qps[0].raw(), transport) };
        verbs.retain(|op| spec.ops.contains(op));
        // Broadcom's provider ORs a datagram's fields into a header that it never clears.
        let is_right = vendor != BROADCOM || transport != Transport::Ud;
        (is_right && !verbs.is_empty()).then_some((transport, verbs))
    };
    // XRC and DC receive on an SRQ, and a provider that reports none need not survive being asked for one.
    let possible = || Transport::ALL.into_iter().filter(|it| port.limits.max_srq_depth > 0 || !it.has_target_qps());
    let wr_verbs: Vec<_> = possible().filter_map(wr_verbs).collect();
    let has = |transport: &Transport| {
        wr_verbs.iter().any(|(known, _)| known == transport) || grants(smallest_on(device, *transport))
    };
    let transports = Vec::from_iter(possible().filter(has));
    let thread_domains = grants(QpSpec { thread_domain: true, ..smallest(device) });
    ProviderFeatures {
        // Where no queue pair can be made at all, the case's own try says why.
        transports: transports.contains(&port.usual_transport()).then_some(transports),
        wr_verbs,
        // rxe's provider adds up the lengths of such a list wrongly, and sends other bytes than it was given.
        wr_sge_lists: !port.software,
        // Broadcom's provider finishes the header of a list's last WQE only.
        wr_lists: vendor != BROADCOM,
        // It also writes inline data through a null pointer, once its few push buffers are taken.
        wr_inline: vendor != BROADCOM,
        wr_is_proven: vendor == MELLANOX || port.attachment.efa || port.software,
        // irdma only ever adds rights, tells the card of them only with a change of state, and takes RESET for ERROR.
        rigid_qps: vendor == INTEL,
        thread_domains,
        mlx5dv: thread_domains && mlx5::is_usable(&device.pd.context),
        timestamps: device.clock().is_some() && grants(QpSpec { timestamps: true, ..smallest(device) }),
    }
}
