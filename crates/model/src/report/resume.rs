//! Going on with a report that was cut short.

use std::collections::HashSet;

use super::{Host, Outcome, Report, Status};
use crate::error::{Result, usage};
use crate::plan::{Plan, Run};
use crate::units::{Parsed, join};

fn run_of(outcome: &Outcome) -> Run {
    Run { case: outcome.case, repeat: outcome.repeat }
}

impl Report {
    /// Keeps every run that came to its end. One that was cut off is to be run again.
    pub fn resume(mut self, plan: &Plan) -> Parsed<Self> {
        let first = self.results.iter().any(Outcome::is_from_first_release).then(|| plan.first_release_digest());
        if !self.plan_digest.as_ref().is_some_and(|digest| *digest == plan.digest() || Some(digest) == first.as_ref()) {
            return Err("it was made by another suite, or with other options; use those, or start afresh".into());
        }
        self.results.retain(|outcome| {
            matches!(outcome.status, Status::Ok | Status::Skipped) || outcome.verified == Some(false)
        });
        let ended: HashSet<_> = self.results.iter().filter(|outcome| !outcome.is_search_step()).map(run_of).collect();
        self.results.retain(|outcome| ended.contains(&run_of(outcome)));
        self.complete = false;
        self.error = None;
        self.planning = Vec::new();
        self.break_even = Vec::new();
        Ok(self)
    }

    /// Whether it was begun by a release that did not choose the length of lists.
    pub fn predates_default_lists(&self) -> bool {
        self.tool_version.starts_with("0.1.") || self.tool_version.starts_with("0.2.")
    }

    /// The finished runs that `run --resume` would keep, if this is a suite's report that was cut short.
    pub fn runs_to_resume_from(&self) -> usize {
        if self.complete || self.suite.is_none() || self.plan_digest.is_none() {
            return 0;
        }
        self.results.iter().filter(|run| run.is_ok() && !run.is_search_step()).count()
    }

    /// The runs of `plan` that have no result here.
    pub fn lacks(&self, plan: &Plan) -> Vec<Run> {
        let done: HashSet<_> = self.results.iter().map(run_of).collect();
        plan.runs().into_iter().filter(|run| !done.contains(run)).collect()
    }

    /// A report has one set of hosts, so it cannot go on between others.
    pub fn set_hosts(&mut self, hosts: Vec<Host>) -> Result<()> {
        let describe = |hosts: &[Host]| {
            join(
                hosts.iter().map(|host| format!("{host}, kernel {}", host.kernel.as_deref().unwrap_or("unknown"))),
                "; ",
            )
        };
        let were = describe(&self.hosts);
        let are = describe(&hosts);
        if !self.results.is_empty() && were != are {
            return Err(usage!("the report to resume was measured on [{were}], and this is [{are}]; start afresh"));
        }
        self.hosts = hosts;
        Ok(())
    }
}
