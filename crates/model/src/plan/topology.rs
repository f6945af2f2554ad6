//! Slurm's `topology.conf`, for its tree plugin: which switch each host and each switch hangs on.

use std::collections::HashMap;
use std::path::Path;

use super::hostlist;
use crate::error::{Result, usage};
use crate::text::{self, FileKind};
use crate::units::{Parsed, printable};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Topology {
    pub switches: Vec<Switch>,
    leaves: HashMap<String, usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Switch {
    pub name: String,
    /// The first switch that lists it. In a fat tree, that one stands for all that do.
    pub parent: Option<usize>,
}

/// What one line says.
#[derive(Default)]
struct Entry {
    name: String,
    nodes: Vec<String>,
    switches: Vec<String>,
}

/// Slurm knows a host by its name without the domain.
fn short(hostname: &str) -> String {
    hostname.split('.').next().unwrap_or_default().to_lowercase()
}

impl Entry {
    fn parse(line: &str) -> Parsed<Self> {
        let mut entry = Self::default();
        let line = crate::units::join(line.split('=').map(str::trim), "=");
        for word in line.split_whitespace() {
            let (key, value) = word.split_once('=').unwrap_or((word, ""));
            let value = value.trim_matches('"');
            match key.to_lowercase().as_str() {
                "switchname" => entry.name = value.into(),
                "nodes" => entry.nodes = hostlist::expand(value)?,
                "switches" => entry.switches = hostlist::expand(value)?,
                "linkspeed" => {}
                "blockname" | "blocksizes" => return Err("this describes blocks; give a tree of switches".into()),
                "include" => {
                    return Err("included files are not read; give the output of `scontrol show topology`".into());
                }
                // `scontrol show topology` adds it.
                "level" => {}
                _ => return Err(format!("{word:?} is not SwitchName=, Nodes=, Switches= or LinkSpeed=")),
            }
        }
        if entry.name.is_empty() { Err("the line needs a SwitchName=".into()) } else { Ok(entry) }
    }
}

impl Topology {
    pub fn read(path: &Path) -> Result<Self> {
        let parsed = Self::parse(&text::read(path, FileKind::Topology)?);
        parsed.map_err(|reason| usage!("{}: {}", path.display(), printable(&reason)))
    }

    pub fn parse(source: &str) -> Parsed<Self> {
        let mut topology = Self::default();
        let mut places = HashMap::new();
        let mut children = Vec::new();
        let mut pending = String::new();
        for (number, line) in (1..).zip(source.lines().chain([""])) {
            pending += line.split('#').next().unwrap_or_default().trim_end();
            if pending.ends_with('\\') {
                pending.pop();
                continue;
            } else if pending.trim().is_empty() {
                continue;
            }
            let entry = Entry::parse(&std::mem::take(&mut pending)).map_err(|why| format!("line {number}: {why}"))?;
            let place = topology.switches.len();
            if places.insert(entry.name.clone(), place).is_some() {
                return Err(format!("line {number}: the switch {} is there twice", entry.name));
            }
            // `scontrol` lists every node beneath a switch, however far.
            if entry.switches.is_empty() {
                for node in &entry.nodes {
                    topology.leaves.entry(short(node)).or_insert(place);
                }
            }
            children.extend(entry.switches.into_iter().map(|child| (number, place, child)));
            topology.switches.push(Switch { name: entry.name, parent: None });
            if topology.leaves.len() + children.len() > hostlist::MOST_NAMES {
                return Err(format!("line {number}: the file has more than {} names", hostlist::MOST_NAMES));
            }
        }
        for (number, parent, name) in children {
            let child = *places.get(&name).ok_or_else(|| format!("line {number}: no line has SwitchName={name}"))?;
            if topology.above(parent).any(|above| above == child) {
                return Err(format!("line {number}: the switch {name} would be beneath itself"));
            }
            topology.switches[child].parent.get_or_insert(parent);
        }
        if topology.leaves.is_empty() {
            return Err("it lists no host; write lines such as SwitchName=leaf1 Nodes=node[1-16]".into());
        }
        Ok(topology)
    }

    pub fn hosts(&self) -> usize {
        self.leaves.len()
    }

    pub fn leaf_of(&self, hostname: &str) -> Option<usize> {
        self.leaves.get(&short(hostname)).copied()
    }

    /// The switch itself, and then each one above it.
    pub fn above(&self, switch: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(switch), |at| self.switches[*at].parent)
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
mod tests {
    use proptest::prelude::*;

    use super::*;

    const FAT_TREE: &str = "# Two spines.\nSwitchName=leaf0 Nodes=n[01-04]\n\
        switchname = leaf1 \\\n  Nodes=n[05-07],gpu.example.org LinkSpeed=400  # new\n\
        SwitchName=spine0 Switches=leaf[0-1]\nSwitchName=spine1 Level=1 Nodes=n[01-07] Switches=leaf[0-1]\n";

    #[test]
    fn hosts_hang_on_leaves_and_leaves_on_their_first_spine() {
        let tree = Topology::parse(FAT_TREE).unwrap();
        assert_eq!(
            ["n04.cluster", "N05", "gpu", "n4"].map(|host| tree.leaf_of(host)),
            [Some(0), Some(1), Some(1), None]
        );
        assert_eq!((Vec::from_iter(tree.above(1)), tree.tiers(), tree.hosts()), (vec![1, 2], 1, 8));
    }

    #[test]
    fn each_fault_has_its_line() {
        for (source, said) in [
            ("", "it lists no host"),
            ("\nNodes=a", "line 2: the line needs a SwitchName="),
            ("SwitchName=a Node=b", "line 1: \"Node=b\" is not"),
            ("SwitchName=a Nodes=b\nSwitchName=a Nodes=c", "line 2: the switch a is there twice"),
            ("SwitchName=a Switches=b", "line 1: no line has SwitchName=b"),
            ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "line 2: the switch a would be beneath itself"),
            ("BlockName=a Nodes=b", "line 1: this describes blocks"),
        ] {
            assert!(Topology::parse(source).unwrap_err().starts_with(said), "{source}");
        }
    }

    proptest! {
        #![proptest_config(testing::seeded())]

        #[test]
        fn a_damaged_file_is_read_or_refused(at in 0..FAT_TREE.len(), cut in 0..9usize, patch in "[ -~\n]{0,4}") {
            let damaged = format!("{}{patch}{}", &FAT_TREE[..at], FAT_TREE.get(at + cut..).unwrap_or_default());
            prop_assert!(Topology::parse(&damaged).map_or(true, |tree| tree.hosts() > 0 && tree.tiers() < 4));
        }
    }
}
