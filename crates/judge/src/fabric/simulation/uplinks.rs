//! How flows share the links between leaves and spines. Each leaf has one link to each spine.

use std::collections::HashMap;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Routing {
    /// Every packet takes the emptiest link.
    Adaptive,
    /// The receiver decides the spine, as with InfiniBand's tables.
    Static,
    /// Each queue pair hashes onto a spine.
    Ecmp,
}

#[derive(Clone, Copy, Debug)]
pub struct Uplinks {
    pub routing: Routing,
    pub of_a_leaf: usize,
}

/// A leaf with its rail, and the host's seat in the fabric.
type End = ([usize; 2], usize);

impl Uplinks {
    /// For each flow, the share of its line that it gets. The queue pairs on a link have equal parts of it.
    pub fn share_out(self, flows: &[[End; 2]], qps: usize, random: &mut fastrand::Rng) -> Vec<f64> {
        let capacity = if self.routing == Routing::Adaptive { self.of_a_leaf as f64 } else { 1.0 };
        let mut users = HashMap::<_, f64>::new();
        let mut paths = Vec::new();
        for [(from, _), (to, seat)] in flows {
            let mut path = |_| {
                let spine = match self.routing {
                    Routing::Adaptive => 0,
                    Routing::Static => seat % self.of_a_leaf,
                    Routing::Ecmp => random.usize(..self.of_a_leaf),
                };
                [("up", *from, spine), ("down", *to, spine)]
            };
            let own = Vec::from_iter((0..if from == to { 0 } else { qps }).map(&mut path));
            for link in own.iter().flatten() {
                *users.entry(*link).or_default() += 1.0;
            }
            paths.push(own);
        }
        let mut shares = Vec::new();
        for own in paths {
            let total: f64 = own.iter().map(|[up, down]| capacity / users[up].max(users[down])).sum();
            shares.push(if own.is_empty() { 1.0 } else { total.min(1.0) });
        }
        shares
    }
}

#[test]
fn two_flows_on_one_link_have_half_each_and_neighbours_all() {
    let uplinks = Uplinks { routing: Routing::Static, of_a_leaf: 4 };
    let flows = [[0, 4], [1, 8], [2, 5], [6, 7]].map(|seats| seats.map(|seat| ([seat / 4, 0], seat)));
    assert_eq!(uplinks.share_out(&flows, 4, &mut fastrand::Rng::with_seed(0)), [0.5, 0.5, 1.0, 1.0]);
}
