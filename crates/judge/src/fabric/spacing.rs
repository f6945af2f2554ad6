//! Keeping the flows of a retest out of each other's way, so that what they show is their ports' own.

use std::collections::HashSet;

use super::tier::Load;

/// So many turns together take no longer than a round.
const FREE_TURNS: usize = 4;
/// Where paths collide, the first retests only clear ports, and the later ones place what is left.
const EARLY_RETESTS: u32 = 3;
const EARLY_TURNS: usize = 8;
const MOST_TURNS: usize = 32;
/// With one flow for so many ports, about one in a hundred meets another on an uplink.
const PORTS_FOR_A_QUIET_FLOW: usize = 400;

pub struct Spacing {
    pub ports: usize,
    /// From 1.
    pub retest: u32,
    /// Under full load, flows between good ports were slow.
    pub has_collisions: bool,
}

impl Spacing {
    /// `hosts` has the two of each flow. Returns the places of each turn's flows, of which no two share a host.
    pub fn turns(&self, hosts: &[[u32; 2]]) -> (Vec<Vec<usize>>, Load) {
        let widest = self.ports.div_ceil(PORTS_FOR_A_QUIET_FLOW);
        let needed = match (self.has_collisions, self.retest) {
            (false, _) => 0,
            (true, ..=EARLY_RETESTS) => hosts.len().div_ceil(widest).min(EARLY_TURNS),
            (true, _) => MOST_TURNS,
        };
        let mut turns = vec![Vec::new(); needed.max(FREE_TURNS).min(hosts.len())];
        let mut busy = HashSet::new();
        // Flows that have collided would do so again if they kept each other's company.
        let mut flows = Vec::from_iter(hosts.iter().enumerate());
        fastrand::Rng::with_seed(self.retest.into()).shuffle(&mut flows);
        for (flow, ends) in flows {
            let free = (0..turns.len()).filter(|turn| ends.iter().all(|host| !busy.contains(&(*turn, *host))));
            let turn = free.min_by_key(|turn| turns[*turn].len()).unwrap_or(turns.len());
            if turn == turns.len() {
                turns.push(Vec::new());
            }
            turns[turn].push(flow);
            busy.extend(ends.map(|host| (turn, host)));
        }
        for turn in &mut turns {
            turn.sort_unstable();
        }
        let load = match turns.iter().map(Vec::len).max().unwrap_or(0) {
            fullest if fullest <= 1 || !self.has_collisions => Load::Quiet,
            fullest if fullest <= widest => Load::Sparse,
            _ => Load::Thin,
        };
        (turns, load)
    }
}
