//! Naming a case by what tells it from the others.

use std::collections::HashMap;

use model::plan::Scenario;
use model::report::Outcome;
use model::units::{format_rate, format_size, join};

use crate::settings::{self, Setting};

pub struct Labels {
    /// For each title, the settings that differ among the cases that have it.
    varied: HashMap<String, Vec<&'static Setting>>,
}

impl Labels {
    pub fn among<'a>(cases: impl Iterator<Item = &'a Outcome>) -> Self {
        let mut namesakes = HashMap::<_, Vec<_>>::new();
        for case in cases {
            namesakes.entry(title(case)).or_default().push(case);
        }
        let varied = namesakes.into_iter().map(|(title, cases)| (title, settings::varied(cases.iter().copied())));
        Self { varied: varied.collect() }
    }

    pub fn of(&self, case: &Outcome) -> String {
        let title = title(case);
        let distinctions = self.varied.get(&title).into_iter().flatten().filter_map(|setting| setting.describe(case));
        join([title].into_iter().chain(distinctions), ", ")
    }
}

fn title(case: &Outcome) -> String {
    let load = &case.params.load;
    let mut words = vec![case.name.clone()];
    let subject = case.params.subject();
    if !case.name.ends_with(&subject) {
        words.push(subject);
    }
    words.push(format_size(case.params.traffic.size_bytes));
    if let Some(share) = load.share_of_peak {
        words.push(format!("{}% of the peak", (share * 1e4).round() / 100.0));
    } else if case.scenario == Scenario::Load {
        words.extend(load.rate_per_sec.map(format_rate));
    }
    if let Some(ends) = &case.ends {
        words.push(format!("{} to {}", ends.client.rank, ends.server.rank));
    }
    words.join(", ")
}
