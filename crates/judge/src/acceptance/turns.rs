//! Flows whose ports share a PCIe link that cannot carry them all take turns.

use std::collections::HashMap;

use model::report::DeviceFacts;

/// One end of a flow.
#[derive(Clone, Copy)]
pub struct End<'a> {
    pub host: u32,
    pub facts: &'a DeviceFacts,
    /// Its traffic stays below the switches' uplinks.
    pub uses_gpu: bool,
}

/// A PCIe link of a host, with what it carries and what one port asks of it.
struct Demand<'a> {
    link: (u32, &'a str),
    most_gbits: f64,
    gbits: f64,
}

fn demands<'a>(End { host, facts, uses_gpu }: End<'a>) -> Vec<Demand<'a>> {
    let uplinks =
        facts.card.pcie_uplinks.iter().filter(|_| !uses_gpu).map(|uplink| (uplink.address.as_str(), uplink.link));
    let links = facts.card.slot.as_deref().zip(facts.pcie).into_iter().chain(uplinks);
    let gbits = facts.gbits_to_carry().unwrap_or(0.0);
    links.map(|(name, slot)| Demand { link: (host, name), most_gbits: slot.trained.usable_gbits(), gbits }).collect()
}

/// For each turn, the places of its flows.
pub fn by_pcie_links<'a>(flows: impl IntoIterator<Item = [End<'a>; 2]>) -> Vec<Vec<usize>> {
    let mut turns: Vec<Vec<usize>> = Vec::new();
    let mut taken = HashMap::<(usize, (u32, &str)), f64>::new();
    for (place, ends) in flows.into_iter().enumerate() {
        let demands: Vec<_> = ends.into_iter().flat_map(demands).collect();
        let has_room = |turn: &usize| {
            let fits = |it: &Demand| taken.get(&(*turn, it.link)).is_none_or(|used| used + it.gbits <= it.most_gbits);
            demands.iter().all(fits)
        };
        let turn = (0..turns.len()).find(has_room).unwrap_or(turns.len());
        if turn == turns.len() {
            turns.push(Vec::new());
        }
        turns[turn].push(place);
        for demand in demands {
            *taken.entry((turn, demand.link)).or_default() += demand.gbits;
        }
    }
    turns
}
