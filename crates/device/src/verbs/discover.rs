//! Listing the host's ports. Sysfs says enough to choose one, so only the chosen device is opened.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::net::Ipv6Addr;
use std::sync::{Mutex, MutexGuard, mpsc};
use std::time::{Duration, Instant};

use ibverbs_sys as sys;
use model::error::{Error, Result, failed};
use model::hardware::{Attachment, DeviceLimits, Endpoint, Gid, GidType, LinkLayer, Port};
use model::units::format_duration;

use super::context::{Context, DeviceList};
use super::{cannot, newer, status};
use crate::host::signals;
use crate::sysfs::{Sysfs, state_name};

/// A healthy device answers within milliseconds, and a wedged one not for a minute or more.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(5);
/// `IBV_QPF_GRH_REQUIRED`, which InfiniBand virtual functions set.
const GRH_REQUIRED: u8 = 1;
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// The ports that could be read, and why other devices could not.
#[derive(Default)]
pub struct Discovery {
    pub ports: Vec<Port>,
    pub faults: Vec<Error>,
}

/// The devices that still owe an answer that was given up on. They are not asked again until then.
fn overdue() -> MutexGuard<'static, BTreeSet<String>> {
    static OVERDUE: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    OVERDUE.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

/// A call that a wedged device may block, and so runs on a thread that can be left behind.
pub struct DeviceCall<T> {
    device: String,
    started: Instant,
    answer: mpsc::Receiver<Result<T>>,
}

impl<T: Send + 'static> DeviceCall<T> {
    pub fn start(device: &str, call: impl FnOnce() -> Result<T> + Send + 'static) -> Self {
        let (sender, answer) = mpsc::channel();
        if !overdue().contains(device) {
            let device = device.to_owned();
            let own_sender = sender.clone();
            let run = move || {
                let _ = own_sender.send(call());
                overdue().remove(&device);
            };
            if let Err(error) = std::thread::Builder::new().name("device".into()).spawn(run) {
                let _ = sender.send(Err(failed!("cannot start a thread: {error}")));
            }
        }
        Self { device: device.into(), started: Instant::now(), answer }
    }

    pub fn finish(self, timeout: Duration) -> Result<T> {
        let timeout = timeout.max(ANSWER_TIMEOUT);
        loop {
            match self.answer.recv_timeout(POLL_INTERVAL) {
                Ok(answer) => return answer,
                Err(mpsc::RecvTimeoutError::Timeout) if self.started.elapsed() < timeout => signals::check()?,
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    // The thread takes this lock after it has answered.
                    let mut overdue = overdue();
                    if let Ok(answer) = self.answer.try_recv() {
                        return answer;
                    }
                    overdue.insert(self.device.clone());
                    break;
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
            }
        }
        Err(failed!(
            "{} has not answered for {}; look in dmesg, and reload its driver",
            self.device,
            format_duration(timeout)
        ))
    }
}

/// In the order that a person would count them: mlx5_9 before mlx5_10.
pub fn device_names() -> Result<Vec<String>> {
    let mut names: Vec<_> = DeviceList::get()?.entries().map(|(name, _)| name).collect();
    names.sort_by_cached_key(|name| {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        (stem.to_owned(), name.len(), name.clone())
    });
    Ok(names)
}

/// Of every device, or of those that are named. One broken device does not hide the others.
pub fn discover(only: Option<&[String]>) -> Result<Discovery> {
    let sysfs = Sysfs::of_this_host();
    let wanted = device_names()?.into_iter().zip(0..).filter(|(name, _)| only.is_none_or(|only| only.contains(name)));
    let ask = |(name, position): (String, u32)| {
        let sysfs = sysfs.clone();
        DeviceCall::start(&name.clone(), move || {
            let mut ports =
                Some(sysfs.ports(&name)).filter(|ports| !ports.is_empty()).map_or_else(|| queried_ports(&name), Ok)?;
            ports.iter_mut().for_each(|port| port.attachment.position = Some(position));
            Ok(ports)
        })
    };
    let mut found = Discovery::default();
    for call in wanted.map(ask).collect::<Vec<_>>() {
        match call.finish(ANSWER_TIMEOUT) {
            Ok(ports) => found.ports.extend(ports),
            Err(fault) => found.faults.push(fault),
        }
    }
    signals::check().map(|()| found)
}

/// Another text whenever a device, the link of one of these ports or an address has changed. `None` if one is wedged.
pub fn glance(ports: &[Port]) -> Option<String> {
    let ports = ports.to_vec();
    DeviceCall::start("a port", move || Ok(Sysfs::of_this_host().glance(&ports))).finish(ANSWER_TIMEOUT).ok()
}

pub(super) fn query_device(context: &Context, name: &str) -> Result<sys::ibv_device_attr> {
    let mut device = sys::ibv_device_attr::default();
    // SAFETY: the context is open, and the call fills only `device`.
    status(unsafe { sys::ibv_query_device(context.raw(), &mut device) })
        .map_err(|error| cannot(&format!("query {name}"), &error))?;
    Ok(device)
}

fn query_port(context: &Context, name: &str, number: u8) -> Result<sys::ibv_port_attr> {
    let mut port = sys::ibv_port_attr::default();
    // SAFETY: the older structure that this entry point fills is a prefix of the newer one.
    status(unsafe { sys::ibv_query_port(context.raw(), number, (&raw mut port).cast()) })
        .map_err(|error| cannot(&format!("query {name} port {number}"), &error))?;
    Ok(port)
}

/// Adds what only the open device can tell.
pub(super) fn complete(context: &Context, endpoint: &mut Endpoint) -> Result<()> {
    let name = &endpoint.port.device;
    let device = query_device(context, name)?;
    let port = query_port(context, name, endpoint.port.port)?;
    endpoint.needs_grh |= port.flags & GRH_REQUIRED != 0;
    endpoint.port.mtu_bytes = 128 << port.active_mtu.clamp(sys::IBV_MTU_256, sys::IBV_MTU_4096);
    endpoint.port.lid = port.lid;
    // SAFETY: the context is open, and has the library only if that is its provider.
    endpoint.port.attachment.data_direct = context.mlx5.and_then(|mlx5| unsafe { mlx5.data_direct(context.raw()) });
    endpoint.port.limits = DeviceLimits {
        max_qps: device.max_qp as u32,
        max_depth: device.max_qp_wr as u32,
        max_cq_entries: device.max_cqe as u32,
        max_srq_depth: device.max_srq_wr as u32,
        max_sges: device.max_sge as u32,
        max_read_sges: (endpoint.port.attachment.iwarp || context.efa.is_some())
            .then_some(device.max_sge_rd.max(1) as u32),
        max_message_bytes: port.max_msg_sz.into(),
        max_rdma_bytes: context.efa.map(|efa| efa.attributes.max_rdma_bytes.into()),
        max_multicast_groups: device.max_mcast_grp as u32,
        max_outstanding_reads: device.max_qp_rd_atom.min(device.max_qp_init_rd_atom) as u32,
        pkeys: port.pkey_tbl_len,
        atomics: device.atomic_cap != sys::IBV_ATOMIC_NONE,
        odp: super::extended::query_device(context).on_demand_paging,
        ..DeviceLimits::default()
    };
    // A port that is opened only to be listed has no GID yet.
    let has_address = endpoint.addresses().next().is_some() || endpoint.gid.is_none() && endpoint.port.is_roce();
    endpoint.port.attachment.rdma_cm_obstacle = match has_address {
        _ if endpoint.port.attachment.efa => Some("is EFA".into()),
        false => Some("has no IP address".into()),
        true => (!super::cm::is_loaded()).then(|| "has no rdma_cm until `modprobe rdma_ucm`".into()),
    };
    Ok(())
}

/// For a device that sysfs does not show.
fn queried_ports(name: &str) -> Result<Vec<Port>> {
    newer::query_gid_ex().map_err(|error| failed!("cannot list the ports of {name}: {error}"))?;
    let context = Context::open(name)?;
    let device = query_device(&context, name)?;
    // SAFETY: the query ends the text with a NUL.
    let firmware = unsafe { CStr::from_ptr(device.fw_ver.as_ptr()) }.to_string_lossy().into_owned();
    let describe = |number: u8| {
        let port = query_port(&context, name, number)?;
        let is_ethernet = u32::from(port.link_layer) == sys::IBV_LINK_LAYER_ETHERNET || context.efa.is_some();
        // Both are codes with one bit set.
        let lanes = [1, 4, 8, 12, 2].get(port.active_width.trailing_zeros() as usize).copied();
        let per_lane = [2.5, 5.0, 10.0, 10.0, 14.0, 25.0, 50.0, 100.0].get(port.active_speed.trailing_zeros() as usize);
        Ok(Port {
            device: name.to_owned(),
            port: number,
            state: state_name(port.state).to_owned(),
            link_layer: if is_ethernet { LinkLayer::Ethernet } else { LinkLayer::Infiniband },
            link_gbits: lanes.zip(per_lane).map(|(lanes, gbits)| f64::from(lanes) * gbits),
            mtu_bytes: 0,
            lid: port.lid,
            firmware: Some(firmware.clone()).filter(|version| !version.is_empty()),
            numa_node: None,
            software: false,
            limits: DeviceLimits::default(),
            gids: (0..=u8::MAX)
                .take(port.gid_tbl_len as usize)
                .filter_map(|index| gid(&context, number, index))
                .collect(),
            attachment: Attachment {
                link_width: lanes,
                iwarp: context.is_iwarp(),
                efa: context.efa.is_some(),
                ..Attachment::default()
            },
        })
    };
    (1..=device.phys_port_cnt).map(describe).collect()
}

fn gid(context: &Context, port: u8, index: u8) -> Option<Gid> {
    let mut entry = sys::ibv_gid_entry::default();
    let size = size_of_val(&entry);
    let query = newer::query_gid_ex().ok()?;
    // SAFETY: the context is open, and the call fills at most `size` bytes.
    status(unsafe { query(context.raw(), port.into(), index.into(), &mut entry, 0, size) }).ok()?;
    let gid = ibverbs::Gid::from(entry.gid);
    let gid_type = match entry.gid_type {
        sys::IBV_GID_TYPE_ROCE_V1 => GidType::RoceV1,
        sys::IBV_GID_TYPE_ROCE_V2 => GidType::RoceV2,
        _ => GidType::Ib,
    };
    let gid = Ipv6Addr::from_bits(u128::from(gid.subnet_prefix()) << 64 | u128::from(gid.interface_id()));
    (!gid.is_unspecified()).then_some(Gid { index, gid, gid_type })
}
