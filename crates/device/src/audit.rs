//! Reading a host's ports before an acceptance and after it, for what their traffic does not show.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use model::hardware::{Counters, GpuDriver, Health, InstalledGpu, LinkLayer, Port, counter_change};
use model::report::{Audit, DeviceFacts, PortState};

use crate::host::pci::{PciFunction, PciTree};
use crate::host::{cpu, netlink, network, read_value};
use crate::verbs::{self, DeviceCall};
use crate::{PortSelection, card, near_gpu};

/// Bounds the audit of a host with hundreds of virtual functions.
const MOST_PORTS: usize = 128;
const TIMEOUT: Duration = Duration::from_secs(5);

const FLAPS: &str = "flaps";
const CORRECTED_BITS: &str = "rx_corrected_bits_phy";
const RECEIVED_BITS: &str = "rx_bits_phy";
const UNCORRECTED_BLOCKS: &str = "uncorrected_blocks";
const AFTER_FEC: [&str; 3] = ["rx_pcs_symbol_err_phy", "rx_crc_errors_phy", UNCORRECTED_BLOCKS];
const CORRECTED_PCIE: &str = "corrected_pcie";

/// What a port had counted at one moment.
struct Reading {
    at: Instant,
    counts: Counters,
}

/// By the names of the ports.
#[derive(Default)]
pub struct Baseline(BTreeMap<String, Reading>);

fn node_of(port: &Port) -> PathBuf {
    Path::new("/sys/class/infiniband").join(&port.device)
}

fn number(path: PathBuf) -> Option<u64> {
    read_value(path)?.parse().ok()
}

fn ethernet_interfaces(port: &Port) -> &[String] {
    if port.link_layer == LinkLayer::Ethernet { &port.attachment.interfaces } else { &[] }
}

/// Of the card and the bridges above it. Each file ends with its total.
fn pcie_errors(port: &Port, files: &[&str]) -> Option<u64> {
    let functions = card::functions(&node_of(port));
    let texts = functions.iter().flat_map(|function| files.iter().filter_map(|file| read_value(function.join(file))));
    texts.filter_map(|text| text.rsplit(' ').next()?.parse().ok()).reduce(u64::saturating_add)
}

/// Since the host started. On Ethernet the port's own counters leave these out.
pub fn errors_after_fec(port: &Port) -> Option<u64> {
    let of_interface = |name: &String| {
        network::statistics(name)
            .into_iter()
            .filter(|(name, _)| AFTER_FEC.contains(&name.as_str()))
            .map(|(_, count)| count)
            .max()
    };
    ethernet_interfaces(port).iter().filter_map(of_interface).reduce(u64::saturating_add)
}

fn read(port: &Port) -> Reading {
    let mut counts = Counters::new();
    let mut flaps = number(node_of(port).join(format!("ports/{}/counters/link_downed", port.port)));
    for interface in ethernet_interfaces(port) {
        let mut own = Counters::from_iter(network::statistics(interface));
        if !own.contains_key(CORRECTED_BITS) {
            let fec = netlink::fec_counts(interface).unwrap_or_default();
            own.extend(fec.corrected_bits.map(|bits| (CORRECTED_BITS.into(), bits)));
            own.extend(fec.uncorrected_blocks.map(|blocks| (UNCORRECTED_BLOCKS.into(), blocks)));
        }
        // Each of these counts the same events.
        let of_carrier = number(Path::new("/sys/class/net").join(interface).join("carrier_down_count"));
        flaps = flaps.max(of_carrier).max(own.get("link_down_events_phy").copied());
        counts = model::hardware::sum_of([&counts, &own]);
    }
    counts.extend(flaps.map(|flaps| (FLAPS.into(), flaps)));
    counts.extend(pcie_errors(port, &["aer_dev_correctable"]).map(|errors| (CORRECTED_PCIE.into(), errors)));
    Reading { at: Instant::now(), counts }
}

/// Each port has a thread and a deadline, since its firmware is asked.
fn of_each<T: Send + 'static>(ports: Vec<Port>, call: fn(&Port) -> T) -> Vec<(Port, Option<T>)> {
    let start = |port: Port| {
        let own = port.clone();
        (DeviceCall::start(&port.device, move || Ok(call(&own))), port)
    };
    let calls: Vec<_> = ports.into_iter().map(start).collect();
    calls.into_iter().map(|(call, port)| (port, call.finish(TIMEOUT).ok())).collect()
}

/// The active ones first.
fn ports(selection: &PortSelection) -> Vec<Port> {
    if selection.device.as_deref() == Some(model::hardware::shm::NAME) {
        return Vec::new();
    }
    let mut ports = verbs::discover(selection.named_devices().as_deref()).unwrap_or_default().ports;
    ports.retain(|port| selection.port.is_none_or(|number| number == port.port));
    ports.sort_by_key(|port| !port.is_active());
    ports.truncate(MOST_PORTS);
    ports
}

impl Baseline {
    pub fn take(selection: &PortSelection) -> Self {
        let active = ports(selection).into_iter().filter(Port::is_active).collect();
        Self(of_each(active, read).into_iter().filter_map(|(port, reading)| Some((port.name(), reading?))).collect())
    }

    /// `gpu_driver` is given if the run has started it.
    pub fn audit(&self, selection: &PortSelection, gpu_driver: Option<GpuDriver>) -> Audit {
        let mut audit = Audit { ports: Vec::new(), gpus: gpus(gpu_driver) };
        for (port, read) in of_each(ports(selection), |port| (read(port), settings(port), card::serial(&node_of(port))))
        {
            let mut facts = DeviceFacts::of_port(&port);
            if let Some((reading, settings, serial)) = read {
                facts.card.serial = serial;
                facts.health = self.0.get(&port.name()).map(|before| health(&port, before, &reading, settings));
            }
            audit.ports.push(PortState { state: port.state, facts });
        }
        audit
    }
}

/// The part of a port's health that takes no second reading.
fn settings(port: &Port) -> Health {
    Health {
        qos: ethernet_interfaces(port).iter().find_map(|interface| netlink::qos(interface)),
        uncorrected_pcie_errors: pcie_errors(port, &["aer_dev_nonfatal", "aer_dev_fatal"]),
        has_only_far_cores: port.numa_node.is_some_and(cpu::has_only_far_cores),
        ..Health::default()
    }
}

fn health(port: &Port, before: &Reading, after: &Reading, settings: Health) -> Health {
    let change = counter_change(&before.counts, &after.counts);
    let rise = |name: &str| change.get(name).copied();
    // A link carries bits whether or not it is used.
    let at_its_rate = port.link_gbits.map(|gbits| gbits * (after.at - before.at).as_nanos() as f64);
    let bits = rise(RECEIVED_BITS).map(|bits| bits as f64).or(at_its_rate).filter(|bits| *bits > 0.0);
    let sent = (0..8).filter_map(|priority| Some((rise(&format!("tx_prio{priority}_bytes"))?, priority)));
    Health {
        flaps: after.counts.get(FLAPS).copied(),
        new_flaps: rise(FLAPS),
        raw_bit_error_rate: rise(CORRECTED_BITS).zip(bits).map(|(corrected, bits)| corrected as f64 / bits),
        errors_after_fec: AFTER_FEC.into_iter().filter_map(rise).max(),
        priority_taken: sent.filter(|(bytes, _)| *bytes > 0).max().map(|(_, priority)| priority),
        corrected_pcie_errors: rise(CORRECTED_PCIE),
        ..settings
    }
}

/// A GPU that has fallen off its bus may still be in sysfs, so the driver is believed where it runs.
fn gpus(driver: Option<GpuDriver>) -> Vec<InstalledGpu> {
    if let Some(driver) = driver {
        let visible = near_gpu::visible_gpus(driver).unwrap_or_default();
        return visible
            .iter()
            .map(|gpu| near_gpu::function_of(gpu).map(|it| it.as_gpu()).unwrap_or_default())
            .collect();
    }
    let of_vendors = GpuDriver::ALL.map(|driver| PciTree::of_this_host().gpus(driver.pci_vendor()));
    of_vendors.into_iter().max_by_key(Vec::len).unwrap_or_default().iter().map(PciFunction::as_gpu).collect()
}
