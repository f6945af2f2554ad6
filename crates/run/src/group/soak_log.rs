//! What a soak remembers of its intervals besides their sum: how many failed, and its outages.

use model::report::{Outage, Outcome, Status};

const MOST_OUTAGES: usize = 100;

#[derive(Default)]
pub struct SoakLog {
    intervals: u64,
    failed_intervals: u64,
    /// The first interval that did not end well.
    failure: Option<(Status, String)>,
    outages: Vec<Outage>,
    outage_count: u64,
    is_down: bool,
    /// The start of the last interval that carried anything.
    last_traffic: Option<String>,
}

impl SoakLog {
    pub fn is_empty(&self) -> bool {
        self.intervals == 0
    }

    /// The interval has its times.
    pub fn add(&mut self, interval: &Outcome) {
        let error = interval.error.as_deref().unwrap_or_default().to_owned();
        let has_failed = matches!(interval.status, Status::Failed | Status::Skipped);
        self.intervals += 1;
        self.failed_intervals += u64::from(has_failed);
        if !interval.is_ok() {
            self.failure.get_or_insert((interval.status, error.clone()));
        }
        let has_carried = interval.flow.messages > Some(0);
        if has_carried || self.last_traffic.is_none() {
            self.last_traffic.clone_from(&interval.started_at);
        }
        if has_failed && !self.is_down {
            self.is_down = true;
            self.outage_count += 1;
            if self.outages.len() < MOST_OUTAGES {
                self.outages.push(Outage {
                    started_at: self.last_traffic.clone().unwrap_or_default(),
                    ended_at: None,
                    error,
                });
            }
        } else if self.is_down && interval.is_ok() && has_carried {
            self.is_down = false;
            if let Some(last) = self.outages.last_mut() {
                last.ended_at = last.ended_at.take().or(interval.started_at.clone());
            }
        }
    }

    /// A soak with an outage has failed, though it went on.
    pub fn conclude(self, total: &mut Outcome, keeps_going: bool) {
        total.details.soak_intervals = Some(self.intervals);
        if let Some((status, error)) = self.failure {
            total.status = if status == Status::Interrupted { status } else { Status::Failed };
            total.error = Some(match self.failed_intervals {
                1.. if keeps_going => {
                    format!("{} of {} intervals failed; the first: {error}", self.failed_intervals, self.intervals)
                        .into()
                }
                _ => error.into(),
            });
        }
        if keeps_going && self.outage_count > 0 {
            (total.outages, total.details.outage_count) = (self.outages, Some(self.outage_count));
        }
    }
}

#[cfg(test)]
mod tests {
    use model::error::failed;
    use model::plan::{Case, Params, Scenario};
    use model::report::Throughput;

    use super::*;

    /// An interval has failed at an x, and has carried nothing at an underscore.
    fn soaked(intervals: &str) -> Outcome {
        let case = Case::new(Scenario::Bw, Params::default());
        let mut log = SoakLog::default();
        for (number, kind) in intervals.chars().enumerate() {
            let interval = match kind {
                'x' => Outcome::ended_by(&case, Status::Failed, &failed!("down at {number}")),
                _ => Outcome { flow: Throughput::new((kind == '.').into(), 0, 100), ..Outcome::new(&case) },
            };
            log.add(&Outcome { started_at: Some(number.to_string()), ..interval });
        }
        let mut total = Outcome::new(&case);
        log.conclude(&mut total, true);
        total
    }

    #[test]
    fn an_outage_lasts_from_the_last_traffic_to_the_next_and_fails_the_soak() {
        let total = soaked(".._xx_x..x");
        let outages: Vec<_> =
            total.outages.iter().map(|outage| (&*outage.started_at, outage.ended_at.as_deref())).collect();
        assert_eq!((outages, total.status), (vec![("1", Some("7")), ("8", None)], Status::Failed));
        assert_eq!(&*total.error.unwrap(), "4 of 10 intervals failed; the first: down at 3");
        assert!(soaked("._.").is_ok());
    }

    #[test]
    fn all_outages_are_counted_and_the_first_are_listed() {
        let total = soaked(&".x".repeat(500));
        assert_eq!((total.details.outage_count, total.outages.len()), (Some(500), 100));
        assert_eq!(total.outages[99].ended_at.as_deref(), Some("200"));
    }
}
