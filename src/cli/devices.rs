//! `devices`

use clap::Args;

use crate::device::route::NO_DEVICE;
use crate::device::verbs::VerbsDevice;
use crate::device::{Device, Endpoint, Port, shm, verbs};
use crate::error::Result;
use crate::host::console;
use crate::render::columns;
use crate::units::{format_size, join};

#[derive(Args)]
pub struct Devices {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// With the limit that only an open device can tell.
fn probed(port: Port) -> Port {
    let endpoint = Endpoint { port: port.clone(), gid: None, gid_named: false, on_route: false };
    VerbsDevice::open(endpoint).map_or(port, |device| device.endpoint().port.clone())
}

fn describe(port: &Port) -> String {
    let limits = &port.limits;
    let kind = if port.is_simulated() {
        " (simulated)"
    } else if port.software {
        " (software)"
    } else {
        ""
    };
    let link = [
        Some(format!("{}{kind}", port.link_layer)),
        port.link_gbits.map(|gbits| format!("{gbits} Gbit/s")),
        Some(format!("MTU {}", port.mtu_bytes)),
        (port.lid != 0).then(|| format!("LID {}", port.lid)),
        port.numa_node.map(|node| format!("NUMA node {node}")),
        port.firmware.as_ref().map(|firmware| format!("firmware {firmware}")),
    ];
    let features = [
        (limits.atomics, "atomics"),
        (limits.odp, "on-demand paging"),
        (limits.max_srq_depth > 0, "shared receive queues"),
        (limits.provider.thread_domains, "thread domains"),
        (limits.provider.timestamps, "completion timestamps"),
    ];
    let queues = format!(
        "{} queue pairs, depth {}, {} completions a queue",
        limits.max_qps, limits.max_depth, limits.max_cq_entries
    );
    let messages = format!(
        "up to {}, {} inline, {} buffers, {} outstanding reads",
        format_size(limits.max_message_bytes),
        limits.max_inline_bytes.map_or("unknown".into(), |bytes| format_size(bytes.into())),
        limits.max_sges,
        limits.max_outstanding_reads
    );
    let facts = [
        ("link", join(link.into_iter().flatten(), ", ")),
        ("queues", queues),
        ("messages", messages),
        ("APIs", join(limits.provider.apis(), ", ")),
        ("features", join(features.iter().filter(|(has, _)| *has).map(|(_, name)| name), ", ")),
    ];
    let facts = facts.into_iter().chain(port.gids.iter().map(|gid| ("GID", gid.to_string())));
    let rows = facts.filter(|(_, text)| !text.is_empty()).map(|(label, text)| vec![format!("  {label}"), text]);
    format!("{} port {}: {}\n{}", port.device, port.port, port.state, columns::align(rows, 0..0))
}

impl Devices {
    pub fn run(self) -> Result<()> {
        let mut ports: Vec<_> = verbs::ports()?.into_iter().map(probed).collect();
        if ports.is_empty() {
            console::note(&format!("note: {NO_DEVICE}"));
        }
        ports.push(shm::port());
        if !self.json {
            return console::print(&join(ports.iter().map(describe), "\n"));
        }
        let labelled = ports.iter().map(|port| {
            let mut entry = serde_json::json!(port);
            entry["simulated"] = port.is_simulated().into();
            entry
        });
        console::print_json(&labelled.collect::<Vec<_>>())
    }
}
