//! Finding each case of one report in another, by its settings and not by its name.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use crate::plan::Scenario;
use crate::report::{Outcome, Report};

/// Settings that say where or for how long a case ran, and not what it is.
const INCIDENTAL: [&str; 8] =
    ["keep_samples", "cpus", "server_cpus", "iters", "duration_ns", "warmup_iters", "warmup_ns", "seed"];

/// The runs of one case. Never empty.
pub struct Runs<'a> {
    pub all: Vec<&'a Outcome>,
    /// As they took effect.
    pub settings: Map<String, Value>,
}

impl<'a> Runs<'a> {
    pub fn of(report: &'a Report) -> Vec<Self> {
        let (mut cases, mut places) = (Vec::<Self>::new(), HashMap::new());
        for outcome in report.results.iter().filter(|outcome| !outcome.is_search_step()) {
            let Value::Object(mut settings) = json!(outcome.params) else { continue };
            settings.retain(|key, _| !INCIDENTAL.contains(&key.as_str()));
            if outcome.scenario == Scenario::Capacity {
                settings.shift_remove("rate_per_sec");
            }
            settings.extend(
                outcome.ends.as_ref().map(|ends| ("ranks".into(), json!([ends.client.rank, ends.server.rank]))),
            );
            settings.insert("scenario".into(), json!(outcome.scenario));
            let place = *places.entry(json!(settings).to_string()).or_insert(cases.len());
            if place == cases.len() {
                cases.push(Self { all: Vec::new(), settings });
            }
            cases[place].all.push(outcome);
        }
        cases
    }

    pub fn first(&self) -> &'a Outcome {
        self.all[0]
    }

    pub fn ok(&self) -> impl Iterator<Item = &'a Outcome> {
        self.all.iter().copied().filter(|outcome| outcome.is_ok())
    }

    fn effective(&self) -> String {
        json!(self.settings).to_string()
    }

    /// Without what the tool chose, so that a link whose MTU has dropped is still compared.
    fn asked(&self) -> String {
        let mut settings = self.settings.clone();
        settings.retain(|key, value| !value.is_null() && !self.first().chosen.contains(key));
        json!(settings).to_string()
    }
}

impl Runs<'_> {
    /// The little that perftest prints, with the depth and without: it lowers that to the count.
    fn outline(&self, has_depth: bool) -> String {
        let Outcome { scenario, params, .. } = self.first();
        json!([
            scenario,
            params.op,
            params.transport,
            params.size_bytes,
            params.qps,
            params.threads,
            params.bidirectional,
            has_depth.then_some(params.depth)
        ])
        .to_string()
    }
}

/// For each baseline case, the place of its candidate.
pub fn pair<'a>(baseline: &[Runs<'a>], candidate: &[Runs<'a>]) -> Vec<Option<usize>> {
    let (mut partners, mut taken) = (vec![None; baseline.len()], vec![false; candidate.len()]);
    let has_imports = baseline.iter().chain(candidate).any(|case| case.first().details.imported_from.is_some());
    let keys: [fn(&Runs<'a>) -> String; 4] =
        [Runs::effective, Runs::asked, |case| case.outline(true), |case| case.outline(false)];
    for key in &keys[..if has_imports { 4 } else { 2 }] {
        let mut free: HashMap<_, _> =
            (0..candidate.len()).filter(|at| !taken[*at]).map(|at| (key(&candidate[at]), at)).collect();
        for (case, partner) in baseline.iter().zip(&mut partners).filter(|(_, partner)| partner.is_none()) {
            *partner = free.remove(&key(case)).inspect(|at| taken[*at] = true);
        }
    }
    partners
}
