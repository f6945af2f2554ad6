//! Running each case as a series of intervals.

use std::time::Duration;

use super::{Case, Plan, Scenario};
use crate::error::{Result, usage};
use crate::units::{Length, format_duration};

#[derive(Clone, Copy, Debug)]
pub struct Soak {
    pub interval: Duration,
    /// A failure does not end it.
    pub keeps_going: bool,
}

impl Soak {
    pub const USUAL_INTERVAL: Duration = Duration::from_secs(1);
    /// In less, the ranks would do little else than tell each other what they have measured.
    const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);

    /// `option` is the one that asked for it.
    pub fn check(&self, plan: &Plan, option: &str) -> Result<()> {
        if self.interval < Self::SHORTEST_INTERVAL {
            return Err(usage!("--interval must be at least {}", format_duration(Self::SHORTEST_INTERVAL)));
        }
        plan.cases.iter().try_for_each(|case| match (case.scenario, case.params.length()) {
            (Scenario::Collective, _) if self.keeps_going => {
                Err(usage!("a collective cannot go on once one of its hops has failed; leave out --keep-going"))
            }
            (Scenario::Collective, _) if case.params.length.duration_ns.is_none() => {
                Err(usage!("{option} needs a run of a known time; give --duration"))
            }
            (Scenario::Lat | Scenario::Bw | Scenario::Load | Scenario::Kv | Scenario::Collective, Length::Time(_)) => {
                Ok(())
            }
            (Scenario::Lat | Scenario::Bw | Scenario::Load | Scenario::Kv, _) => {
                Err(usage!("{option} needs a run of a known time; give --duration in place of --iters"))
            }
            (other, _) => {
                Err(usage!("{option} is for lat, bw, load, kv and collectives, and not for {other}; leave it out"))
            }
        })
    }
}

impl Case {
    /// What is `left` of a soak that connects again for the `number`th time. It has no second warm-up.
    pub fn resumed(&self, number: u64, left: Duration) -> Self {
        let mut case = self.clone();
        case.params.set_length(Length::Time(left));
        case.params.set_warmup(Length::Count(0));
        // Far from the seeds of the repeats, and still exact in JSON.
        case.params.load.seed = case.params.load.seed.map(|seed| (seed + (number << 20)) % (1 << 53));
        case
    }
}
