//! Topologies as Slurm and its users write them.

use proptest::prelude::*;

use super::*;

const FAT_TREE: &str = "# Two spines.\nSwitchName=leaf0 Nodes=n[01-04]\n\
        switchname = leaf1 \\\n  Nodes=n[05-07],gpu.example.org LinkSpeed=400  # new\n\
        SwitchName=spine0 Switches=leaf[0-1]\nSwitchName=spine1 Level=1 Nodes=n[01-07] Switches=leaf[0-1]\n";

#[test]
fn hosts_hang_on_leaves_and_leaves_on_their_first_spine() {
    let tree = Topology::parse(FAT_TREE).unwrap();
    assert_eq!(["n04.cluster", "N05", "gpu", "n4"].map(|host| tree.leaf_of(host)), [Some(0), Some(1), Some(1), None]);
    assert_eq!((Vec::from_iter(tree.above(1)), tree.tiers(), tree.hosts()), (vec![1, 2], 1, Some(8)));
}

#[test]
fn each_fault_has_its_line() {
    for (source, said) in [
        ("", "it lists no host"),
        ("\nNodes=a", "line 2: the line needs a SwitchName="),
        ("SwitchName=a Node=b", "line 1: \"Node=b\" is not"),
        ("SwitchName=a Nodes=b\nSwitchName=a Nodes=c", "line 2: the switch a is there twice"),
        ("SwitchName=a Switches=b", "line 1: no switch is named b"),
        ("SwitchName=a Switches=b\nSwitchName=b Switches=a", "line 2: the switch a would be beneath itself"),
        ("RingName=a Nodes=b", "line 1: this describes rings"),
        ("- topology: a\n  ring: {rings: []}", "this describes rings"),
        ("SwitchName=a Nodes=b SwitchName=c Nodes=d", "line 1: \"SwitchName=c\" is the second"),
    ] {
        assert!(Topology::parse(source).unwrap_err().starts_with(said), "{source}");
    }
}

proptest! {
    #![proptest_config(testing::seeded())]

    #[test]
    fn a_damaged_file_is_read_or_refused(at in 0..FAT_TREE.len(), cut in 0..9usize, patch in "[ -~\n]{0,4}") {
        let damaged = format!("{}{patch}{}", &FAT_TREE[..at], FAT_TREE.get(at + cut..).unwrap_or_default());
        prop_assert!(Topology::parse(&damaged).map_or(true, |tree| tree.hosts() != Some(0) && tree.tiers() < 4));
    }
}

#[test]
fn every_form_of_two_groups_reads_the_same() {
    let tree = "- topology: t\n  tree:\n    switches:\n      - {switch: top, children: 'a,b'}\n      - switch: a\n        \
        nodes: n[1-4]\n      - switch: b\n        nodes: n[5-8]\n";
    for source in [
        "BlockName=a Nodes=n[1-4]\nBlockName=b Nodes=n[5-7], n8\nBlockName=spare\nBlockSizes=4,8",
        "$ scontrol show topology\nBlockName=a BlockIndex=0 Nodes=n[1-4] BlockSize=4\nBlockName=b BlockIndex=1 \
         Nodes=n[5-8] BlockSize=4\nAggregatedBlock=a,b BlockIndex=2 Nodes=n[1-8] BlockSize=8",
        "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-8]\nSwitchName=a Level=0 LinkSpeed=1 Nodes=n[1-4]\n\
         SwitchName=b Level=0 LinkSpeed=1 Nodes=n[5-8] Switches=(null)\nSwitchName=c Level=0 Nodes=(null)",
        tree,
        &format!("---\n- topology: f\n  cluster_default: True\n  flat: true\n{tree}"),
        &format!(
            "{}- topology: b\n  cluster_default: true\n  block:\n    block_sizes: [4]\n    blocks:\n    - block: a\n      \
             nodes: n[1-4]\n    - block: b\n      nodes: n[5-8]\n",
            tree.replace("n[", "other[")
        ),
    ] {
        let topology = Topology::parse(source).unwrap();
        let leaves = ["n4", "n5"].map(|host| &*topology.switches[topology.leaf_of(host).unwrap()].name);
        assert_eq!((topology.hosts(), topology.tiers(), leaves), (Some(8), 1, ["a", "b"]), "{source}");
    }
    for source in ["SwitchName=only Nodes=ALL", "- topology: only\n  flat: true"] {
        let topology = Topology::parse(source).unwrap();
        assert_eq!((topology.hosts(), topology.tiers(), topology.leaf_of("any")), (None, 0, Some(0)));
    }
}

#[test]
fn a_domain_is_dropped_only_where_that_leaves_one_match() {
    let source = "SwitchName=e Nodes=gpu[1-2].east,192.0.2.[1-2],cpu\nSwitchName=w Nodes=gpu[1-2].west,192.0.2.3";
    let tree = Topology::parse(source).unwrap();
    let hosts =
        ["GPU1.east", "gpu1.west.example.org", "192.0.2.3", "cpu.east", "gpu1", "gpu1.north", "192.0.2.4", "192"];
    assert_eq!(hosts.map(|host| tree.leaf_of(host)), [Some(0), Some(1), Some(1), Some(0), None, None, None, None]);
    assert_eq!((tree.hosts(), tree.check_hosts(hosts[..4].iter().copied())), (Some(8), Ok(())));
    assert!(tree.check_hosts(["gpu1"]).unwrap_err().contains("both gpu1.east and gpu1.west"));
    assert!(tree.check_hosts(["cpu.east", "cpu.west"]).unwrap_err().contains("only cpu for both"));
}
