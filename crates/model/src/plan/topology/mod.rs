//! Slurm's topology: which switch or block each host and each switch hangs on.

mod conf;
mod yaml;

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::path::Path;

use super::hostlist;
use crate::error::{Result, usage};
use crate::text::{self, FileKind};
use crate::units::{Parsed, printable};

const NO_RINGS: &str = "this describes rings or a torus, which have no uplinks to test; give a tree of switches or \
                        blocks, or leave out --topology";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    pub switches: Vec<Switch>,
    /// By the host's whole name, in lower case.
    leaves: BTreeMap<String, usize>,
    /// That of every other host, from `Nodes=ALL`.
    leaf_of_all: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Switch {
    pub name: String,
    /// The first switch that lists it. In a fat tree, that one stands for all that do.
    pub parent: Option<usize>,
}

/// A switch or a block, as a file declares it.
#[derive(Default)]
struct Declared {
    /// Such as "line 3", for errors.
    place: String,
    name: String,
    /// Both are Slurm's lists of names.
    nodes: String,
    switches: String,
    /// From `scontrol`, which lists every node beneath a switch, however far.
    level: u32,
}

fn is_address(name: &str) -> bool {
    name.parse::<IpAddr>().is_ok()
}

impl Topology {
    pub fn read(path: &Path) -> Result<Self> {
        let parsed = Self::parse(&text::read(path, FileKind::Topology)?);
        parsed.map_err(|reason| usage!("{}: {}", path.display(), printable(&reason)))
    }

    /// `topology.yaml` is a list, and no line of `topology.conf` starts as its entries do.
    pub fn parse(source: &str) -> Parsed<Self> {
        let is_yaml = source.lines().any(|line| line.trim_start().starts_with("- "));
        Self::of(if is_yaml { yaml::parse(source)? } else { conf::parse(source)? })
    }

    fn of(mut declared: Vec<Declared>) -> Parsed<Self> {
        declared.sort_by_key(|switch| switch.level);
        let mut topology = Self::default();
        let mut places = HashMap::new();
        let mut children = Vec::new();
        for (index, Declared { place, name, nodes, switches, .. }) in declared.iter().enumerate() {
            let expand = |list: &str| hostlist::expand(list).map_err(|why| format!("{place}: {why}"));
            if places.insert(name, index).is_some() {
                return Err(format!("{place}: the switch {name} is there twice"));
            }
            if !switches.is_empty() {
                children.extend(expand(switches)?.into_iter().map(|child| (place, index, child)));
            } else if nodes.eq_ignore_ascii_case("all") {
                topology.leaf_of_all.get_or_insert(index);
            } else {
                for node in expand(nodes)? {
                    topology.leaves.entry(node.to_lowercase()).or_insert(index);
                }
            }
            topology.switches.push(Switch { name: name.clone(), parent: None });
            if topology.leaves.len() + children.len() > hostlist::MOST_NAMES {
                return Err(format!("{place}: the file has more than {} names", hostlist::MOST_NAMES));
            }
        }
        for (place, parent, name) in children {
            let child = *places.get(&name).ok_or_else(|| format!("{place}: no switch is named {name}"))?;
            if topology.above(parent).any(|above| above == child) {
                return Err(format!("{place}: the switch {name} would be beneath itself"));
            }
            topology.switches[child].parent.get_or_insert(parent);
        }
        if topology.leaves.is_empty() && topology.leaf_of_all.is_none() {
            return Err("it lists no host; write lines such as SwitchName=leaf1 Nodes=node[1-16]".into());
        }
        Ok(topology)
    }

    /// `None` if it does not list them all.
    pub fn hosts(&self) -> Option<usize> {
        self.leaf_of_all.is_none().then_some(self.leaves.len())
    }

    /// The names here that a host may go by. Its domain is dropped from the end, until some name matches.
    fn names_of(&self, hostname: &str) -> Vec<&String> {
        let hostname = hostname.to_lowercase();
        let mut name = hostname.as_str();
        loop {
            if let Some((exact, _)) = self.leaves.get_key_value(name) {
                return vec![exact];
            }
            if is_address(name) {
                return Vec::new();
            }
            // A slash is the character after a point.
            let longer = self.leaves.range(format!("{name}.")..format!("{name}/")).map(|(other, _)| other);
            let longer: Vec<_> = longer.filter(|other| !is_address(other)).collect();
            match name.rsplit_once('.') {
                Some((shorter, _)) if longer.is_empty() => name = shorter,
                _ => return longer,
            }
        }
    }

    pub fn leaf_of(&self, hostname: &str) -> Option<usize> {
        match self.names_of(hostname)[..] {
            [] => self.leaf_of_all,
            [name] => self.leaves.get(name).copied(),
            _ => None,
        }
    }

    /// Each host must match one name here, and no two the same.
    pub fn check_hosts<'a>(&self, hostnames: impl IntoIterator<Item = &'a str>) -> Parsed<()> {
        let mut taken = HashMap::new();
        for hostname in hostnames {
            match self.names_of(hostname)[..] {
                [] if self.leaf_of_all.is_some() => {}
                [] => return Err(format!("has no host {hostname}; add it to its switch's Nodes=")),
                [name] => match taken.insert(name, hostname) {
                    Some(other) if other != hostname => {
                        return Err(format!(
                            "has only {name} for both {other} and {hostname}; list each with its domain"
                        ));
                    }
                    _ => {}
                },
                [first, second, ..] => {
                    return Err(format!(
                        "has both {first} and {second} for {hostname}; list it by the name that it gives itself"
                    ));
                }
            }
        }
        Ok(())
    }

    /// The switch itself, and then each one above it.
    pub fn above(&self, switch: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(switch), |at| self.switches[*at].parent)
    }

    /// Sorted by this, the hosts beneath any switch follow each other, and a ring leaves that switch only once.
    pub fn place_of(&self, hostname: &str) -> Vec<usize> {
        let mut path = Vec::from_iter(self.leaf_of(hostname).into_iter().flat_map(|leaf| self.above(leaf)));
        path.reverse();
        path
    }

    /// How many tiers have several switches, and so have uplinks to test.
    pub fn tiers(&self) -> usize {
        let has_several = |tier: &usize| {
            let mut switches = self.leaves.values().filter_map(|leaf| self.above(*leaf).nth(*tier));
            switches.next().is_some_and(|first| switches.any(|other| other != first))
        };
        (0..).take_while(has_several).count()
    }
}

#[cfg(test)]
mod tests;
