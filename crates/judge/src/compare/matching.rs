//! Finding each case of one report in another, by its settings and not by its name.

use std::collections::{HashMap, HashSet};

use model::plan::{Params, Role, Scenario, USUAL_DEPTH};
use model::report::{Outcome, Report};
use serde_json::{Map, Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::environment::Difference;

/// What `tune` varies.
const TUNED: [&str; 6] = ["depth", "post_list", "signal_every", "inline_bytes", "qps", "threads"];

/// The runs of one case, of which there is at least one.
pub struct Runs<'a> {
    pub all: Vec<&'a Outcome>,
    /// A hash of the settings as they took effect. The settings themselves would take more memory than the results.
    pub effective: u128,
    /// It is the best of a search, whichever settings gave that.
    is_tuned: bool,
}

/// What tells one case from another.
pub struct Identity {
    /// As they took effect.
    settings: Map<String, Value>,
    /// The keys of those that the user did not give.
    pub defaults: Vec<String>,
}

impl Identity {
    fn of(outcome: &Outcome) -> Self {
        let mut settings = match json!(outcome.identifying_params()) {
            Value::Object(settings) => settings,
            _ => Map::new(),
        };
        settings.retain(|key, _| !Params::INCIDENTAL.contains(&key.as_str()));
        if outcome.params.memory.working_set_bytes == Some(0) {
            settings.insert("working_set_bytes".into(), Value::Null);
        }
        settings.retain(|key, value| !(key == "access" && value == "sequential" || key == "regions" && value == 1));
        let mut defaults = outcome.chosen.clone();
        defaults.retain(|key| !["service_level", "traffic_class", "flow_label"].contains(&key.as_str()));
        for (key, implied) in Params::implied_by_first_release() {
            if outcome.details.imported_from.is_none() && !settings.contains_key(key) {
                settings.insert(key.into(), implied);
                defaults.push(key.into());
            }
        }
        // Host memory on one port is what a case without these keys has always meant.
        let is_absent = |value: &Value| value.is_null() || value == "none";
        settings.retain(|key, value| !((key.contains("gpu") || key == "rails") && is_absent(value)));
        if outcome.is_from_first_release() && !*outcome.params.memory.relaxed_ordering {
            defaults.push("relaxed_ordering".into());
        }
        // Old reports did not say whether a list of one was given, and must match new ones either way.
        if outcome.params.traffic.post_list == 1 && outcome.details.imported_from.is_none() {
            defaults.push("post_list".into());
        }
        if outcome.scenario == Scenario::Capacity || outcome.params.load.share_of_peak.is_some() {
            settings.shift_remove("rate_per_sec");
        }
        if let Some(ends) = &outcome.ends {
            settings.insert("ranks".into(), json!([ends.client.rank, ends.server.rank]));
        }
        if let receivers @ 2.. = outcome.details.receivers.len() {
            settings.insert("receivers".into(), json!(receivers));
        }
        if let Value::Object(origin) = json!(outcome.details.origin) {
            settings.extend(origin);
        }
        settings.insert("scenario".into(), json!(outcome.scenario));
        Self { settings, defaults }
    }

    fn hash(&self) -> u128 {
        xxh3_128(&serde_json::to_vec(&self.settings).unwrap_or_default())
    }
}

impl<'a> Runs<'a> {
    pub fn of(report: &'a Report) -> Vec<Self> {
        let Some(tuning) = &report.tuning else { return Self::among(&report.results) };
        let is_best = |outcome: &&Outcome| tuning.best.as_ref().is_some_and(|best| best.is_confirmed_by(outcome));
        let cases = Self::among(report.results.iter().filter(is_best));
        cases.into_iter().map(|case| Self { is_tuned: true, ..case }).collect()
    }

    pub fn among(results: impl IntoIterator<Item = &'a Outcome>) -> Vec<Self> {
        let mut cases = Vec::<Self>::new();
        let mut places = HashMap::new();
        let mut first_places = HashMap::new();
        for outcome in results.into_iter().filter(|outcome| !outcome.is_search_step()) {
            let effective = Identity::of(outcome).hash();
            let flow = (outcome.case, outcome.ends.as_ref().map(|ends| [ends.client.rank, ends.server.rank]));
            let first_place = *first_places.entry(flow).or_insert(cases.len());
            // A run that broke before it was set up lacks the defaults that its repeats have, and a default depth
            // may grow in one repeat and not in the next.
            let has_grown = |run: &Outcome| run.chosen.iter().any(|key| key == "depth");
            let is_a_repeat = outcome.is_broken()
                || has_grown(outcome)
                || cases.get(first_place).is_some_and(|first| has_grown(first.first()));
            let place =
                if is_a_repeat { first_place } else { *places.entry((outcome.case, effective)).or_insert(cases.len()) };
            if place == cases.len() {
                cases.push(Self { all: Vec::new(), effective, is_tuned: false });
            }
            cases[place].all.push(outcome);
        }
        cases
    }

    pub fn identity(&self) -> Identity {
        let mut identity = Identity::of(self.first());
        if self.is_tuned {
            identity.defaults.extend(TUNED.map(String::from));
        }
        identity
    }

    pub fn first(&self) -> &'a Outcome {
        self.all[0]
    }

    pub fn ok(&self) -> impl Iterator<Item = &'a Outcome> {
        self.all.iter().copied().filter(|outcome| outcome.is_ok())
    }

    /// The cause of the first run that failed or was interrupted.
    pub fn failure(&self) -> Option<&'a str> {
        self.all.iter().find(|run| run.is_broken()).map(|run| run.error.as_deref().unwrap_or_default())
    }

    /// How the settings of a case that was paired with this one differ from its own.
    pub fn changed_settings(&self, new: &Self) -> Vec<String> {
        if self.effective == new.effective {
            return Vec::new();
        }
        let (old, new) = (self.identity(), new.identity());
        let has_moved = |key: &String| {
            let was_chosen_alike = self.first().chosen.contains(key) && key != "inline_bytes";
            (self.first().is_from_first_release() || key == "post_list" && self.first().predates_lists)
                && old.defaults.contains(key)
                && !was_chosen_alike
        };
        let describe = |(key, is): (&String, &Value)| {
            let change = Difference::between(key.clone(), old.settings.get(key), Some(is))?;
            // An import lacks the settings that perftest does not print.
            let is_new_default = new.defaults.contains(key) && self.first().details.imported_from.is_none();
            match (change.baseline.is_null(), is.is_null()) {
                (false, false) if is_new_default && has_moved(key) => Some(format!("the default of {change}")),
                (false, false) => Some(change.to_string()),
                (true, _) if is_new_default => Some(format!("the default of {key} was unset, and is {is}")),
                _ => None,
            }
        };
        new.settings.iter().filter_map(describe).collect()
    }

    /// Without what the tool chose, so that a link whose MTU has dropped is still compared.
    fn asked(&self, ignored: &[&str]) -> String {
        let Identity { mut settings, defaults } = self.identity();
        settings.retain(|key, value| !value.is_null() && !defaults.contains(key) && !ignored.contains(&key.as_str()));
        json!(settings).to_string()
    }
}

impl Runs<'_> {
    /// The little that perftest prints, cut to its first `len` settings. It lowers the depth to the count.
    fn outline(&self, len: usize) -> String {
        let Outcome { scenario, params, .. } = self.first();
        let settings = self.identity().settings;
        let essence = json!([
            scenario,
            params.traffic.op,
            params.traffic.transport,
            params.traffic.multicast,
            settings.get("receivers"),
            params.traffic.size_bytes,
            params.traffic.qps,
            params.traffic.threads,
            params.run.bidirectional,
            Role::BOTH.into_iter().find_map(|role| params.gpu_of(role)).map(|(driver, _)| driver),
            settings.get("other_memory"),
            params.load.background,
            params.load.mix
        ]);
        let signaling = if *scenario == Scenario::Lat { None } else { params.traffic.signal_every };
        json!(
            [
                essence,
                json!(params.traffic.mtu_bytes),
                json!(params.traffic.post_list),
                json!(params.traffic.depth),
                json!(signaling),
                json!(params.traffic.inline_bytes)
            ][..len]
        )
        .to_string()
    }
}

/// For each baseline case, the place of its candidate. Cases with equal settings pair off in order. With
/// `across_rails`, a case that has lost or gained a rail is still the same case.
pub fn pair(baseline: &[Runs], candidate: &[Runs], across_rails: bool) -> Vec<Option<usize>> {
    let mut partners = vec![None; baseline.len()];
    let mut taken = vec![false; candidate.len()];
    let mut pair_by = |key: &dyn Fn(&Runs) -> String, must_be_alone: bool| {
        let mut groups = HashMap::<_, [Vec<usize>; 2]>::new();
        for at in (0..baseline.len()).filter(|at| partners[*at].is_none()) {
            groups.entry(xxh3_128(key(&baseline[at]).as_bytes())).or_default()[0].push(at);
        }
        for at in (0..candidate.len()).filter(|at| !taken[*at]) {
            groups.entry(xxh3_128(key(&candidate[at]).as_bytes())).or_default()[1].push(at);
        }
        for [old, new] in groups.into_values() {
            if must_be_alone && (old.len() != 1 || new.len() != 1) {
                continue;
            }
            for (old, new) in old.into_iter().zip(new) {
                partners[old] = Some(new);
                taken[new] = true;
            }
        }
    };
    pair_by(&|case| format!("{} {}", case.effective, case.first().name), false);
    pair_by(&|case| case.effective.to_string(), false);
    pair_by(&|case| case.asked(&[]), false);
    // A default depth is among those that were chosen only where it has grown.
    pair_by(&|case| case.asked(if case.first().params.traffic.depth == USUAL_DEPTH { &["depth"] } else { &[] }), false);
    if across_rails {
        pair_by(&|case| format!("{} {}", case.asked(&["rails"]), case.first().params.data_path.rails.is_some()), true);
    }
    // The first release did not record whether these were given.
    if baseline.iter().any(|case| case.first().is_from_first_release()) {
        pair_by(&|case| case.asked(&["api", "thread_domain"]), true);
        pair_by(&|case| case.asked(&["api", "thread_domain", "relaxed_ordering"]), true);
    }
    if baseline.iter().chain(candidate).any(|case| case.first().details.imported_from.is_some()) {
        // One host may be weighed against another. Among several, one that is gone is missing.
        let has_several = |cases: &[Runs], key: &str| {
            cases
                .iter()
                .filter_map(|case| Some(case.identity().settings.get(key)?.as_str()?.to_owned()))
                .collect::<HashSet<_>>()
                .len()
                > 1
        };
        let (kept, ignored): (Vec<_>, Vec<_>) =
            ["host", "device"].into_iter().partition(|key| has_several(baseline, key) && has_several(candidate, key));
        let place = |case: &Runs| {
            json!(Vec::from_iter(kept.iter().map(|key| case.identity().settings.get(*key).cloned()))).to_string()
        };
        pair_by(&|case| case.asked(&ignored), true);
        for len in (1..=6).rev() {
            pair_by(&|case| case.outline(len) + &place(case), true);
        }
    }
    partners
}
