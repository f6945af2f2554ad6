//! The ports and GIDs of this host that a run could use.

use std::cmp::Reverse;
use std::net::IpAddr;

use model::error::{Result, failed, usage};
use model::hardware::{Endpoint, Port, PortFilter, Probing, RailChoice, UnusablePort};
use model::units::{join, printable};
use model::words::Term;

use super::verbs;

/// Bounds what one end tells the other, on hosts with hundreds of virtual functions.
const MOST_CANDIDATES: usize = 128;

pub const NO_DEVICE: &str = "this host has no RDMA device. Load your card's driver and install ibverbs-providers; \
    or make a Soft-RoCE device with `sudo rdma link add rxe0 type rxe netdev INTERFACE`; \
    or pass `-d shm` to try the tool on its simulated device";

/// What the user fixed with `-d`, `-i` and `-x`.
#[derive(Clone, Debug, Default)]
pub struct PortSelection {
    pub device: Option<String>,
    pub port: Option<u8>,
    pub gid_index: Option<u8>,
    /// The same, for RoCE ports alone.
    pub roce_gid_index: Option<u8>,
    /// No other port is looked at.
    pub filter: Option<PortFilter>,
    /// On RoCE, only IPv6 GIDs will do.
    pub needs_ipv6: bool,
    /// At a client, `--server-device`.
    pub server_device: Option<String>,
    /// At a client in a mesh, the port of that device.
    pub server_port: Option<u8>,
    /// At a client, `--rails`.
    pub rails: Option<RailChoice>,
    /// At a client that connects again, the names of the ports that were paired before.
    pub known_rails: Vec<[String; 2]>,

    /// At a client, how ports are to be tried.
    pub probing: Probing,
}

impl PortSelection {
    /// The endpoints of this host that fit: those with the control connection's `address` first, and then
    /// the fastest. A device that does not answer is left out.
    pub fn candidates(&self, address: Option<IpAddr>) -> Result<Vec<Endpoint>> {
        let mut candidates = self.narrow(self.ports()?)?;
        for candidate in &mut candidates {
            let is_its_gid =
                candidate.port.is_roce() && candidate.gid.as_ref().is_some_and(|gid| Some(gid.ip()) == address);
            let is_on_route = is_its_gid || candidate.addresses().any(|own| Some(own.addr()) == address);
            candidate.on_route = is_on_route;
        }
        candidates.sort_by_key(|candidate| Reverse((candidate.on_route, candidate.mbits())));
        candidates.truncate(MOST_CANDIDATES);
        Ok(candidates)
    }

    /// For a server that the client starts.
    pub fn device_of_own_server(&self) -> Option<String> {
        self.server_device.clone().or(self.device.clone())
    }

    /// The devices that the user named, if any.
    pub fn named_devices(&self) -> Option<Vec<String>> {
        match &self.rails {
            Some(RailChoice::Devices(names)) => Some(names.clone()),
            _ => self.device.clone().map(|name| vec![name]),
        }
    }

    /// The ports that fit, and are not among the `candidates`.
    pub fn unusable(&self, candidates: &[Endpoint]) -> Result<Vec<UnusablePort>> {
        let named = self.named_devices();
        let ports = verbs::discover(named.as_deref())?.ports;
        let mut silent = verbs::device_names()?;
        silent.retain(|name| named.as_ref().is_none_or(|named| named.contains(name)));
        silent.retain(|name| !ports.iter().any(|port| port.device == *name));
        silent.retain(|name| self.admits(name, None));
        let is_unusable = |port: &&Port| {
            self.admits(&port.device, Some(port.port))
                && self.port.is_none_or(|number| number == port.port)
                && !candidates.iter().any(|end| end.port.is_same(port))
        };
        let silent = silent.into_iter().map(UnusablePort::not_answering);
        Ok(ports.iter().filter(is_unusable).map(UnusablePort::of).chain(silent).collect())
    }

    fn admits(&self, device: &str, port: Option<u8>) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.admits(device, port))
    }

    fn apply_filter(&self, ports: &mut Vec<Port>) -> Result<()> {
        let Some(filter) = &self.filter else { return Ok(()) };
        let all = join(ports.iter().map(|port| format!("{}:{}", port.device, port.port)), ", ");
        ports.retain(|port| self.admits(&port.device, Some(port.port)));
        if ports.is_empty() {
            return Err(usage!(
                "{} names no device of this host, which has {all}; correct it, or unset it",
                filter.setting
            ));
        }
        if let names @ [_, ..] = &filter.idle_names(&verbs::device_names()?)[..] {
            let names = printable(&names.join(", "));
            model::notes::note_once(&format!("note: {} lists {names}, which this host lacks", filter.setting));
        }
        Ok(())
    }

    /// The ports of the named devices, or of all. Having none is an error, which says what this host does have.
    fn ports(&self) -> Result<Vec<Port>> {
        if self.device.as_deref() == Some(model::hardware::shm::NAME) {
            return Ok(vec![model::hardware::shm::port()]);
        }
        if let Some(RailChoice::Devices(names)) = &self.rails {
            let all = verbs::device_names()?;
            if let Some(name) = names.iter().find(|name| !all.contains(name)) {
                let all = if all.is_empty() { "none".into() } else { all.join(", ") };
                return Err(usage!("--rails names {name:?}, which is not an RDMA device of this host; it has {all}"));
            }
        }
        let verbs::Discovery { mut ports, mut faults } = verbs::discover(self.named_devices().as_deref())?;
        if !ports.is_empty() {
            self.apply_filter(&mut ports)?;
            for fault in faults {
                model::notes::note_once(&format!("note: {fault}. It is left out"));
            }
            return Ok(ports);
        }
        Err(match (faults.pop(), &self.device, join(verbs::device_names()?, ", ")) {
            (Some(fault), ..) => fault,
            (_, None, _) => failed!("{NO_DEVICE}"),
            (_, Some(name), all) if all.is_empty() => usage!("there is no device {name:?}: {NO_DEVICE}"),
            (_, Some(name), all) => usage!("there is no device {name:?}; this host has {all}, and the simulated shm"),
        })
    }

    pub fn narrow(&self, mut ports: Vec<Port>) -> Result<Vec<Endpoint>> {
        let describe =
            |ports: &[Port]| join(ports.iter().map(|p| format!("{} port {} ({})", p.device, p.port, p.state)), ", ");
        let all = describe(&ports);
        if let Some(number) = self.port {
            ports.retain(|port| port.port == number);
            if ports.is_empty() {
                return Err(usage!(["there is no port {number} (", Term::IbPort, "); this host has {all}"]));
            }
        }
        if !ports.iter().any(Port::is_active) {
            return Err(failed!(
                "no port is active: {}; check the cable and `ip link`, and on InfiniBand the subnet manager",
                describe(&ports)
            ));
        }
        ports.retain(Port::is_active);
        let endpoints: Vec<_> = ports.iter().flat_map(|port| self.endpoints_of(port)).collect();
        let gids =
            || join(ports.iter().flat_map(|port| port.gids.iter().map(|gid| format!("{} {gid}", port.device))), ", ");
        match self.gid_index {
            _ if !endpoints.is_empty() => Ok(endpoints),
            None if self.roce_gid_index.is_some() && !gids().is_empty() => {
                Err(usage!("NCCL_IB_GID_INDEX names no GID of this host; choose from {}, or unset it", gids()))
            }
            Some(index) if gids().is_empty() => Err(usage!("there is no GID index {index}: {all} has no GIDs")),
            Some(index) => Err(usage!("there is no GID index {index}; choose from {}, or leave out -x", gids())),
            None => Err(failed!("{} has no GID; give its interface an IP address", describe(&ports))),
        }
    }

    fn endpoints_of(&self, port: &Port) -> Vec<Endpoint> {
        let given = if port.is_roce() { self.gid_index.or(self.roce_gid_index) } else { self.gid_index };
        let gids: Vec<_> = if let Some(index) = given {
            port.gids.iter().filter(|gid| gid.index == index).map(Some).collect()
        } else if port.is_roce() {
            port.gids.iter().filter(|gid| !self.needs_ipv6 || gid.ip().is_ipv6()).map(Some).collect()
        } else {
            vec![port.gids.first()]
        };
        let port = Port { gids: Vec::new(), ..port.clone() };
        let needs_grh = self.gid_index.is_some();
        gids.into_iter()
            .map(|gid| Endpoint { port: port.clone(), gid: gid.cloned(), needs_grh, on_route: false })
            .collect()
    }
}
