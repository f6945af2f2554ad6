//! `devices`

use clap::Args;
use device::endpoint::NO_DEVICE;
use device::pairing::best_of;
use device::verbs::{DeviceCall, Discovery, VerbsDevice};
use device::{Device, PortSelection, verbs};
use model::document::{Block, ColumnKind, Document, Line, Table, Tone};
use model::error::Result;
use model::hardware::{Endpoint, LinkLayer, Port, Transport, shm};
use model::units::{format_size, join};
use render::console;

use super::format::print_text;
use super::topology::{self, Surroundings};

#[derive(Args)]
pub struct Devices {
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// With the limits that only an open device can tell. One that cannot be opened is listed without them.
fn opened(port: Port) -> Port {
    let endpoint = Endpoint { port: port.clone(), gid: None, needs_grh: false, on_route: false };
    match DeviceCall::start(&port.device, || VerbsDevice::open(endpoint)).finish(link::control::DEFAULT_TIMEOUT) {
        Ok(device) => device.endpoint().port.clone(),
        Err(error) => {
            console::note(&format!("note: {error}"));
            port
        }
    }
}

/// The port that a run with no options tries first, and why.
fn first_choice(ports: &[Port]) -> Option<(Port, String)> {
    let candidates = PortSelection::default().narrow(ports.to_vec()).ok()?;
    let best = &best_of(&candidates).ok()?.port;
    let active = || ports.iter().filter(|port| port.is_active());
    let reason =
        match (active().count(), active().filter(|port| port.gbits_for_one_qp() == best.gbits_for_one_qp()).count()) {
            (1, _) => "it is the only active port".into(),
            (_, 1) => "it is the fastest active port; a slower one is taken if it does not reach the peer".into(),
            (_, equals) => format!(
                "it is the first of the {equals} fastest ports; another is taken if that one carries the control \
             connection, or if this one does not reach the peer"
            ),
        };
    Some((best.clone(), reason))
}

/// The subnets of its addresses, or else the prefix of its InfiniBand fabric.
fn subnets(port: &Port) -> Vec<String> {
    let endpoints = PortSelection::default().narrow(vec![port.clone()]).unwrap_or_default();
    let of_addresses = endpoints.iter().flat_map(Endpoint::addresses).map(|address| address.trunc().to_string());
    let of_fabric = if port.link_layer == LinkLayer::Infiniband { port.gids.first() } else { None };
    let of_fabric =
        of_fabric.and_then(|gid| ipnet::Ipv6Net::new(gid.gid, 64).ok()).map(|prefix| prefix.trunc().to_string());
    let mut subnets: Vec<_> = of_addresses.chain(of_fabric).collect();
    subnets.dedup();
    subnets
}

fn interfaces(port: &Port) -> Vec<&String> {
    let mut names: Vec<_> = port.attachment.addresses.iter().map(|own| &own.interface).collect();
    names.dedup();
    if names.is_empty() { port.attachment.interfaces.iter().collect() } else { names }
}

/// One line for each port, to choose by.
fn overview(ports: &[Port]) -> Table {
    let headings = ["port", "state", "link", "width", "PCIe", "NUMA", "interface", "subnet"];
    let mut table = Table::new(&headings.map(|heading| (heading, ColumnKind::Word)));
    for port in ports {
        table.add([
            Some(port.name()),
            Some(port.state.clone()),
            Some(port.kind().replace(" Gbit/s", "G").replace("InfiniBand", "IB")),
            port.attachment.link_width.map(|lanes| format!("{lanes}X")),
            port.attachment.pcie.map(|slot| slot.trained.to_string()),
            port.numa_node.map(|node| node.to_string()),
            interfaces(port).first().map(ToString::to_string),
            subnets(port).into_iter().next(),
        ]);
    }
    table
}

fn describe(port: &Port) -> Block {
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
        (port.attachment.iwarp || port.attachment.efa).then(|| port.network().into()),
        port.link_gbits.map(|gbits| format!("{gbits} Gbit/s")),
        port.attachment.link_width.map(|lanes| format!("{lanes}X")),
        (port.mtu_bytes > 0).then(|| format!("MTU {}", port.mtu_bytes)),
        (port.lid != 0).then(|| format!("LID {}", port.lid)),
        port.numa_node.map(|node| format!("NUMA node {node}")),
        port.firmware.as_ref().map(|firmware| format!("firmware {firmware}")),
    ];
    let features = [
        (limits.atomics, "atomics"),
        (limits.odp, "on-demand paging"),
        (limits.max_srq_depth > 0, "shared receive queues"),
        (limits.max_multicast_groups > 0, "multicast"),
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
    let messages = match limits.max_rdma_bytes {
        None => messages,
        Some(bytes) => {
            let verbs = limits.provider.verbs_of(Transport::Srd);
            let one_sided = join(verbs.iter().filter(|op| !op.is_send()), ", ");
            let one_sided = (!one_sided.is_empty()).then(|| format!("; {one_sided} up to {}", format_size(bytes)));
            let inline_bytes = limits.max_inline_bytes.unwrap_or(0);
            format!(
                "send up to {}, {inline_bytes} B inline{}",
                format_size(limits.max_message_bytes),
                one_sided.unwrap_or_default()
            )
        }
    };
    let shortfall = port.narrow_slot().map(|slot| format!(", which carries only {:.0} Gbit/s", slot.trained.gbits()));
    let addresses = port.attachment.addresses.iter().map(|own| format!("{} on {}", own.address, own.interface));
    let card = &port.attachment.card;
    let attachment = [
        ("card", join([&card.pci_address, &card.guid, &card.part, &card.driver].into_iter().flatten(), ", ")),
        ("link", join(link.into_iter().flatten(), ", ")),
        ("PCIe", port.attachment.pcie.map_or(String::new(), |slot| format!("{slot}{}", shortfall.unwrap_or_default()))),
        ("uplinks", join(card.pcie_uplinks.iter().map(|up| format!("{} at {}", up.link.trained, up.address)), ", ")),
        ("addresses", join(addresses, ", ")),
    ];
    let of_open_device = [
        ("queues", queues),
        ("messages", messages),
        ("transports", join(limits.provider.transports(), ", ")),
        ("APIs", join(limits.provider.apis(), ", ")),
        ("features", join(features.iter().filter(|(has, _)| *has).map(|(_, name)| name), ", ")),
    ];
    let mut facts = Vec::from(attachment);
    if port.mtu_bytes > 0 {
        facts.extend(of_open_device);
    }
    facts.extend(port.gids.iter().map(|gid| ("GID", gid.to_string())));
    facts.retain(|(_, text)| !text.is_empty());
    let width = facts.iter().map(|(label, _)| label.len()).max().unwrap_or(0);
    let title = Line::from(format!("{} port {}: {}", port.device, port.port, port.state));
    Block::lines(
        [title].into_iter().chain(facts.iter().map(|(label, text)| Line::nested(format!("{label:width$}  {text}")))),
    )
}

impl Devices {
    pub fn run(self) -> Result<()> {
        let Discovery { ports, faults } = verbs::discover(None)?;
        if ports.is_empty() {
            if let Some(fault) = faults.first() {
                return Err(fault.clone());
            }
            console::note(&format!("note: {NO_DEVICE}"));
        }
        for fault in faults {
            console::note(&format!("note: {fault}"));
        }
        let real: Vec<_> = ports.into_iter().map(opened).collect();
        let choice = first_choice(&real);
        let surroundings = Surroundings::of(&real);
        let ports = [real.clone(), vec![shm::port()]].concat();
        if !self.json {
            let mut document: Document = ports.iter().map(describe).collect();
            document.add(Block::Table(topology::table(&real, &surroundings)));
            if let Some(may) = device::near_gpu::gpus_may_ring_doorbells() {
                let line = match may {
                    true => {
                        "A GPU may ring a card's doorbell itself, as DeepEP and NVSHMEM want: PeerMappingOverride=1 is set."
                    }
                    false => {
                        "A GPU may not ring a card's doorbell itself, as DeepEP and NVSHMEM want: NVIDIA's driver lacks PeerMappingOverride=1."
                    }
                };
                document.add(Block::Note(Tone::Plain, line.into()));
            }
            // At the end, where a long listing leaves it on the screen.
            document.add(Block::Table(overview(&real)));
            if let Some((port, reason)) = choice {
                document
                    .add(Block::Note(Tone::Plain, format!("With no -d, a run tries {} first: {reason}.", port.name())));
            }
            return print_text(&document);
        }
        let labelled = ports.iter().enumerate().map(|(at, port)| {
            let mut entry = serde_json::json!(port);
            entry["topology"] = serde_json::json!(surroundings.get(at));
            entry["simulated"] = port.is_simulated().into();
            entry["subnets"] = subnets(port).into();
            entry["chosen_because"] =
                choice.as_ref().filter(|(best, _)| best.is_same(port)).map(|(_, reason)| reason.clone()).into();
            entry
        });
        console::print_json(&labelled.collect::<Vec<_>>())
    }
}
