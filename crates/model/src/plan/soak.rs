//! Running each case as a series of intervals.

use std::time::Duration;

use super::{Case, Plan, Scenario};
use crate::error::{Result, usage};
use crate::units::{Length, format_duration};

/// Enough for new QPs' first messages, which would otherwise be each interval's slowest.
const LATER_WARMUP: Duration = Duration::from_millis(1);

#[derive(Clone, Copy, Debug)]
pub struct Soak {
    pub interval: Duration,
    /// A failure does not end it.
    pub keeps_going: bool,
}

impl Soak {
    pub const USUAL_INTERVAL: Duration = Duration::from_secs(1);
    /// In less, setting up would take most of the time.
    const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

    /// `option` is the one that asked for it.
    pub fn check(&self, plan: &Plan, option: &str) -> Result<()> {
        if self.interval < Self::SHORTEST_INTERVAL {
            return Err(usage!("--interval must be at least {}", format_duration(Self::SHORTEST_INTERVAL)));
        }
        plan.cases.iter().try_for_each(|case| match (case.scenario, case.params.length()) {
            (Scenario::Lat | Scenario::Bw | Scenario::Load, Length::Time(_)) => Ok(()),
            (Scenario::Lat | Scenario::Bw | Scenario::Load, _) => {
                Err(usage!("{option} needs a run of a known time; give --duration in place of --iters"))
            }
            (other, _) => Err(usage!("{option} is for lat, bw and load, and not for {other}; leave it out")),
        })
    }
}

impl Case {
    /// `number` counts from 0. Only the first interval has the case's own warm-up.
    pub fn for_interval(&self, number: u64, length: Duration) -> Self {
        let mut case = self.clone();
        let warmup = self.params.warmup();
        case.params.set_length(Length::Time(length));
        case.params.set_warmup(if number == 0 || warmup == Length::Count(0) {
            warmup
        } else {
            Length::Time(LATER_WARMUP)
        });
        // Far from the seeds of the repeats, and still exact in JSON.
        case.params.load.seed = case.params.load.seed.map(|seed| (seed + (number << 20)) % (1 << 53));
        case
    }
}
