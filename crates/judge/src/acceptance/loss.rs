//! Retransmits as a rate. On lossy RoCE and on EFA, load alone causes some.

use model::report::{Finding, FindingCode, Severity};
use serde::{Deserialize, Serialize};

use super::Reading;

/// Of the packets. No healthy link is held to less,
const LEAST_LIMIT: f64 = 1e-5;
/// and none is allowed more, whatever its peers lose.
const MOST_LIMIT: f64 = 1e-3;
const TIMES_THE_USUAL: f64 = 10.0;
/// One lost packet moves several counters, and a few say little of a rate.
const BY_CHANCE: f64 = 12.0;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    /// At the end that counted more.
    pub retransmits: u64,
    pub packets: u64,
}

impl Loss {
    pub fn share(self) -> f64 {
        self.retransmits as f64 / self.packets.max(1) as f64
    }

    fn is_above(self, limit: f64) -> bool {
        self.retransmits as f64 > BY_CHANCE + limit * self.packets as f64
    }

    /// Whether it could miss a limit at all.
    pub fn is_notable(self) -> bool {
        self.is_above(LEAST_LIMIT)
    }
}

pub fn per_million(share: f64) -> String {
    format!("{:.0} in a million packets", share * 1e6)
}

pub fn limit_in_words() -> String {
    format!(
        "{TIMES_THE_USUAL} times its peers' share, between {:.0} and {}",
        LEAST_LIMIT * 1e6,
        per_million(MOST_LIMIT)
    )
}

/// What the better flows lose, since the others may have met congestion.
pub fn usual_share<'a>(readings: impl Iterator<Item = &'a Reading>) -> f64 {
    let mut shares: Vec<_> = readings.filter_map(|reading| reading.loss).map(Loss::share).collect();
    shares.sort_by(f64::total_cmp);
    shares.get(shares.len() / 4).copied().unwrap_or(0.0)
}

/// Takes away a symptom of retransmits that is no worse than its peers'.
pub fn excuse(reading: &mut Reading, usual_share: f64) {
    let limit = (TIMES_THE_USUAL * usual_share).clamp(LEAST_LIMIT, MOST_LIMIT);
    if reading.loss.is_some_and(|loss| !loss.is_above(limit)) {
        reading.symptoms.retain(|symptom| symptom.finding.code != FindingCode::Retransmits);
    }
}

/// Where all flows lose alike, and within the limit.
pub fn note(usual_share: f64) -> Option<Finding> {
    if usual_share <= LEAST_LIMIT || usual_share > MOST_LIMIT {
        return None;
    }
    let seen = format!("the flows alike sent {} again, as a lossy fabric does under load", per_million(usual_share));
    let finding = Finding::new(Severity::Warn, FindingCode::Retransmits, seen)
        .with_figures(per_million(usual_share), per_million(MOST_LIMIT));
    Some(finding.with_remedy("if it is meant to be lossless, give its --traffic-class and check its flow control"))
}
