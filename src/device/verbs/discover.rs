//! Listing the host's ports.

use std::ffi::CStr;
use std::net::Ipv6Addr;
use std::path::Path;

use ibverbs_sys as sys;

use super::context::{Context, DeviceList};
use super::{cannot, status};
use crate::device::{DeviceLimits, Gid, GidType, LinkLayer, Port};
use crate::error::Result;
use crate::host::read_value;

/// One broken device does not hide the others.
pub fn ports() -> Result<Vec<Port>> {
    let mut ports = Vec::new();
    let mut first_error = None;
    for (name, _) in DeviceList::get()?.entries() {
        match ports_of(&name) {
            Ok(found) => ports.extend(found),
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    match first_error {
        Some(error) if ports.is_empty() => Err(error),
        _ => Ok(ports),
    }
}

/// Whether a network interface, such as IPoIB's `ib0`, belongs to this port.
pub fn carries_interface(port: &Port, interface: &str) -> bool {
    let folder = Path::new("/sys/class/net").join(interface);
    let number = read_value(folder.join("dev_port")).and_then(|text| text.parse::<u32>().ok());
    folder.join("device/infiniband").join(&port.device).exists() && number.map(|n| n + 1) == Some(port.port.into())
}

fn ports_of(name: &str) -> Result<Vec<Port>> {
    let context = Context::open(name)?;
    let mut device = sys::ibv_device_attr::default();
    // SAFETY: the context is open, and the call fills `device`, ending the firmware text with a NUL.
    let firmware = unsafe {
        status(sys::ibv_query_device(context.raw(), &mut device))
            .map_err(|error| cannot(&format!("query {name}"), &error))?;
        CStr::from_ptr(device.fw_ver.as_ptr()).to_string_lossy().into_owned()
    };
    let folder = Path::new("/sys/class/infiniband").join(name);
    let describe = |number: u8| {
        let mut port = sys::ibv_port_attr::default();
        // SAFETY: the older structure that this entry point fills is a prefix of the newer one.
        status(unsafe { sys::ibv_query_port(context.raw(), number, (&raw mut port).cast()) })
            .map_err(|error| cannot(&format!("query {name} port {number}"), &error))?;
        let is_ethernet = u32::from(port.link_layer) == sys::IBV_LINK_LAYER_ETHERNET;
        let software = folder.join("parent").exists();
        let rate = read_value(folder.join(format!("ports/{number}/rate")))
            .and_then(|text| text.split(' ').next()?.parse().ok());
        Ok(Port {
            device: name.to_owned(),
            port: number,
            state: state_name(port.state).to_owned(),
            link_layer: if is_ethernet { LinkLayer::Ethernet } else { LinkLayer::Infiniband },
            // A software device makes its rate up.
            link_gbits: rate.or(link_gbits(port.active_width, port.active_speed)).filter(|_| !software),
            mtu_bytes: 128 << port.active_mtu.clamp(sys::IBV_MTU_256, sys::IBV_MTU_4096),
            lid: port.lid,
            firmware: Some(firmware.clone()).filter(|version| !version.is_empty()),
            numa_node: read_value(folder.join("device/numa_node")).and_then(|node| node.parse().ok()),
            software,
            limits: limits(&device, &port, super::extended::query_device(&context).on_demand_paging),
            gids: (0..=u8::MAX)
                .take(port.gid_tbl_len as usize)
                .filter_map(|index| gid(&context, number, index))
                .collect(),
        })
    };
    (1..=device.phys_port_cnt).map(describe).collect()
}

fn limits(device: &sys::ibv_device_attr, port: &sys::ibv_port_attr, odp: bool) -> DeviceLimits {
    DeviceLimits {
        max_qps: device.max_qp as u32,
        max_depth: device.max_qp_wr as u32,
        max_cq_entries: device.max_cqe as u32,
        max_srq_depth: device.max_srq_wr as u32,
        max_sges: device.max_sge as u32,
        max_message_bytes: port.max_msg_sz.into(),
        max_outstanding_reads: device.max_qp_rd_atom.min(device.max_qp_init_rd_atom) as u32,
        max_inline_bytes: None,
        pkeys: port.pkey_tbl_len,
        atomics: device.atomic_cap != sys::IBV_ATOMIC_NONE,
        odp,
        provider: Default::default(),
    }
}

fn gid(context: &Context, port: u8, index: u8) -> Option<Gid> {
    let mut entry = sys::ibv_gid_entry::default();
    let size = size_of_val(&entry);
    // SAFETY: the context is open, and the call fills at most `size` bytes.
    status(unsafe { sys::_ibv_query_gid_ex(context.raw(), port.into(), index.into(), &mut entry, 0, size) }).ok()?;
    let gid = ibverbs::Gid::from(entry.gid);
    let gid_type = match entry.gid_type {
        sys::IBV_GID_TYPE_ROCE_V1 => GidType::RoceV1,
        sys::IBV_GID_TYPE_ROCE_V2 => GidType::RoceV2,
        _ => GidType::Ib,
    };
    let gid = Ipv6Addr::from_bits(u128::from(gid.subnet_prefix()) << 64 | u128::from(gid.interface_id()));
    (!gid.is_unspecified()).then_some(Gid { index, gid, gid_type })
}

fn state_name(state: sys::ibv_port_state::Type) -> &'static str {
    match state {
        sys::ibv_port_state::IBV_PORT_ACTIVE | sys::ibv_port_state::IBV_PORT_ACTIVE_DEFER => Port::ACTIVE,
        sys::ibv_port_state::IBV_PORT_INIT => "initialising",
        sys::ibv_port_state::IBV_PORT_ARMED => "armed",
        _ => "down",
    }
}

/// Both arguments are codes with one bit set.
fn link_gbits(width: u8, speed: u8) -> Option<f64> {
    let lanes = [1.0, 4.0, 8.0, 12.0, 2.0].get(width.trailing_zeros() as usize)?;
    let per_lane = [2.5, 5.0, 10.0, 10.0, 14.0, 25.0, 50.0, 100.0].get(speed.trailing_zeros() as usize)?;
    Some(lanes * per_lane)
}
