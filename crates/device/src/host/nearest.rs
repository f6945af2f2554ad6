//! Giving each card the GPU that is nearest to it.

use std::cmp::Reverse;

use model::hardware::PcieDistance;

use super::pci::PciFunction;

/// A card that wants a GPU.
pub struct Card {
    /// `None` where sysfs does not say, so that every GPU is as near as any other.
    pub function: Option<PciFunction>,
    /// Faster cards choose first, so that a management port takes no rail's GPU.
    pub mbits: u64,
}

fn remoteness(card: &Card, gpu: &Option<PciFunction>) -> (bool, Option<(PcieDistance, usize)>) {
    let known = card.function.as_ref().zip(gpu.as_ref()).map(|(card, gpu)| card.remoteness(gpu));
    (known.is_none(), known)
}

/// The indices of the GPUs than which none is nearer.
pub fn nearest(card: &Card, gpus: &[Option<PciFunction>]) -> Vec<usize> {
    let least = gpus.iter().map(|gpu| remoteness(card, gpu)).min();
    (0..gpus.len()).filter(|at| Some(remoteness(card, &gpus[*at])) == least).collect()
}

/// An index into `gpus` for each card. No two cards get one GPU while another as near is free.
pub fn assign(cards: &[Card], gpus: &[Option<PciFunction>]) -> Vec<usize> {
    let choices: Vec<_> = cards.iter().map(|card| nearest(card, gpus)).collect();
    let mut order: Vec<_> = (0..cards.len()).collect();
    // In a tree two cards' choices are apart or one within the other, so the narrower goes first.
    order.sort_by_key(|card| (Reverse(cards[*card].mbits), choices[*card].len()));
    let mut users = vec![0; gpus.len()];
    let mut assigned = vec![0; cards.len()];
    for card in order {
        if let Some(gpu) = choices[card].iter().copied().min_by_key(|gpu| users[*gpu]) {
            users[gpu] += 1;
            assigned[card] = gpu;
        }
    }
    assigned
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::host::cpu::Cores;
    use crate::host::pci::PciTree;

    /// For each card: its GPU's bus, how far that is, and the first choice of 16 cores on `nodes` NUMA nodes.
    ///
    /// Each line is `gpu` or a card's rate, its NUMA node, its root complex, and the slots on the way down to it.
    fn placed(nodes: usize, layout: &[String]) -> Vec<String> {
        let root = testing::tree((0..nodes).map(|node| {
            let each = 16 / nodes;
            (format!("devices/system/node/node{node}/cpulist"), format!("{}-{}", node * each, node * each + each - 1))
        }));
        let tree = PciTree(root.path().into());
        let mut cards = Vec::new();
        for line in layout {
            let [kind, node, complex, slots @ ..] = &line.split(' ').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let mut folder = root.path().join(format!("devices/pci0000:{complex}"));
            folder.extend(slots.iter().map(|slot| format!("0000:{slot}.0")));
            std::fs::create_dir_all(&folder).unwrap();
            let (vendor, class) = if *kind == "gpu" { ("0x10de", "0x030200") } else { ("0x15b3", "0x020700") };
            for (file, text) in [("numa_node", *node), ("vendor", vendor), ("class", class)] {
                std::fs::write(folder.join(file), text).unwrap();
            }
            let link = |path: String| {
                let path = root.path().join(path);
                std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| symlink(&folder, path)).unwrap();
            };
            link(format!("bus/pci/devices/0000:{}.0", slots.last().unwrap()));
            if let Ok(mbits) = kind.parse() {
                let name = format!("mlx5_{}", cards.len());
                link(format!("class/infiniband/{name}/device"));
                cards.push(Card { function: tree.card(&name), mbits });
            }
        }
        let gpus = tree.gpus(0x10de);
        let assigned = assign(&cards, &Vec::from_iter(gpus.iter().cloned().map(Some)));
        let mut taken = Vec::new();
        let describe = |(card, gpu): (&Card, usize)| {
            let card = card.function.as_ref().unwrap();
            let cores = Cores::ranked(&root.path().join("devices/system"), &Vec::from_iter(0..16), card.numa_node);
            let core = cores.assign(1, &taken)[0];
            taken.push(core);
            format!("{} {} {core}", &gpus[gpu].address.to_string()[5..7], card.path_to(&gpus[gpu]).distance)
        };
        cards.iter().zip(assigned).map(describe).collect()
    }

    #[test]
    fn eight_cards_behind_four_switches_on_two_sockets() {
        let mut layout = Vec::new();
        for switch in 1..=4 {
            let above = format!("{} {switch}0 {switch}0:01 {switch}1:00", (switch - 1) / 2);
            let mut below = |kind: &str, port: u8| {
                layout.push(format!("{kind} {above} {switch}2:0{port} {switch}{port}:00"));
            };
            below("400", 3);
            // A management port between the two rails of a switch must not put both on one GPU.
            (switch == 1).then(|| below("100", 7));
            [("400", 4), ("gpu", 5), ("gpu", 6)].into_iter().for_each(|(kind, port)| below(kind, port));
        }
        let expected = [(15, 7), (15, 6), (16, 5), (25, 4), (26, 3), (35, 15), (36, 14), (45, 13), (46, 12)];
        assert_eq!(placed(2, &layout), expected.map(|(gpu, core)| format!("{gpu} same switch {core}")));
    }

    #[test]
    fn one_socket_with_no_switch() {
        let layout =
            ["200 -1 80 80:01 81:00", "200 -1 40 40:01 41:00", "gpu -1 40 40:03 42:00", "gpu -1 c0 c0:01 c1:00"];
        assert_eq!(placed(1, &layout.map(String::from)), ["c1 same NUMA node 15", "42 same root complex 14"]);
    }

    #[test]
    fn cards_and_gpus_on_different_sockets() {
        let layout = ["200 0 16 16:02 17:00", "200 0 30 30:02 31:00", "gpu 1 97 97:02 98:00", "gpu 1 c9 c9:02 ca:00"];
        assert_eq!(placed(2, &layout.map(String::from)), ["98 other NUMA node 7", "ca other NUMA node 6"]);
    }

    #[test]
    fn behind_nested_switches_the_inner_one_is_nearer() {
        let layout = [
            "200 0 00 00:01 01:00 02:00 03:00 04:00 05:00",
            "gpu 0 00 00:01 01:00 02:01 06:00",
            "gpu 0 00 00:01 01:00 02:00 03:00 04:01 07:00",
        ];
        assert_eq!(placed(1, &layout.map(String::from)), ["07 same switch 15"]);
    }
}
