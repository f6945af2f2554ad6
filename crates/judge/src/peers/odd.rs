//! The odd one out, among things that should have the same setting.

use std::collections::HashMap;
use std::hash::Hash;

use model::report::Severity;
use model::units::join;

/// A setting is odd if at most one in so many have it.
const RARITY: usize = 3;

pub struct Odd<T> {
    pub thing: T,
    pub own: String,
    pub usual: String,
    /// Given where no setting is clearly the right one, as in "8 with A, 8 with B".
    pub split: Option<String>,
}

impl<T> Odd<T> {
    /// Nobody is failed where the peers disagree among themselves.
    pub fn severity(&self, if_clear: Severity) -> Severity {
        if self.split.is_some() { Severity::Warn } else { if_clear }
    }

    /// `what` is as in "the firmware".
    pub fn in_words(&self, what: &str) -> String {
        match &self.split {
            Some(split) => format!("{what} differs among peers: {split}"),
            None => format!("{what} is {}, where its peers have {}", self.own, self.usual),
        }
    }
}

/// Those whose setting is not the commonest of their group. Each item is a thing, its group and its setting.
pub fn odd_ones<T, G: Eq + Hash + Clone>(items: impl IntoIterator<Item = (T, G, String)>) -> Vec<Odd<T>> {
    let items = Vec::from_iter(items);
    let mut groups = HashMap::<G, Vec<(usize, String)>>::new();
    for (_, group, setting) in &items {
        let counts = groups.entry(group.clone()).or_default();
        match counts.iter_mut().find(|(_, known)| known == setting) {
            Some((count, _)) => *count += 1,
            None => counts.push((1, setting.clone())),
        }
    }
    for counts in groups.values_mut() {
        counts.sort_by(|a, b| b.cmp(a));
    }
    let mut odd = Vec::new();
    for (thing, group, own) in items {
        let counts = &groups[&group];
        let Some((alike, _)) = counts[1..].iter().find(|(_, setting)| *setting == own) else { continue };
        let total: usize = counts.iter().map(|(count, _)| count).sum();
        let is_clear = 2 * counts[0].0 > total && RARITY * alike <= total;
        let each = counts.iter().take(4).map(|(count, setting)| format!("{count} with {setting}"));
        odd.push(Odd { thing, own, usual: counts[0].1.clone(), split: (!is_clear).then(|| join(each, ", ")) });
    }
    odd
}

/// For each group, the highest of its figures.
pub fn best<G: Eq + Hash, T: Copy>(items: impl IntoIterator<Item = (G, T)>, size: fn(T) -> f64) -> HashMap<G, T> {
    let mut best = HashMap::new();
    for (group, figure) in items {
        let known = best.entry(group).or_insert(figure);
        if size(figure) > size(*known) {
            *known = figure;
        }
    }
    best
}

/// For each group, the median of its figures, or of two in the middle the lower.
pub fn lower_medians<G: Eq + Hash>(items: impl IntoIterator<Item = (G, f64)>) -> HashMap<G, f64> {
    let mut groups = HashMap::<G, Vec<f64>>::new();
    for (group, figure) in items {
        groups.entry(group).or_default().push(figure);
    }
    let median = |mut figures: Vec<f64>| {
        figures.sort_by(f64::total_cmp);
        figures[(figures.len() - 1) / 2]
    };
    groups.into_iter().map(|(group, figures)| (group, median(figures))).collect()
}
