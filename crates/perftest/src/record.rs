//! A server that keeps a report of what its client measures.

use std::sync::Mutex;

use model::error::Result;
use model::notes;
use model::plan::Plan;
use model::report::Outcome;
use run::{Event, Journal, Observer, Server};
use socket2::Socket;

/// `plan` is what this end expects. It only numbers the results: the client's plan is what runs. Says
/// whether it has served one, and not stopped for a perftest client.
pub fn record(
    server: &Server,
    listener: &Socket,
    plan: &Plan,
    journal: &mut Journal,
    observer: &mut (impl Observer + Send),
) -> Result<bool> {
    let mut saved = Ok(());
    let shared = Mutex::new((&mut *journal, &mut *observer, &mut saved));
    let ending = server.serve(listener, &|event| {
        let Ok(mut shared) = shared.lock() else { return };
        let (journal, observer, saved) = &mut *shared;
        match event {
            Event::Dropped(_, reason) => notes::note(&format!("note: a connection was dropped: {reason}")),
            Event::Admitted(_, hosts) => {
                journal.report.hosts = hosts.to_vec();
                observer.connected(&journal.report, &plan.cases, &plan.runs(), Default::default());
            }
            Event::Measured(outcome) => {
                let size = outcome.params.traffic.size_bytes;
                let case = plan.cases.iter().position(|case| case.params.traffic.size_bytes == size).unwrap_or(0);
                **saved = saved.clone().and(journal.add(Outcome { case, ..outcome.clone() }));
                journal.newly_saved().iter().for_each(|outcome| observer.finished(outcome));
                if plan.is_endless {
                    journal.forget_unsaved();
                }
            }
            Event::Ended(..) => {}
        }
    });
    let closed = if journal.report.results.is_empty() { Ok(()) } else { journal.end(ending.is_ok(), judge::summarise) };
    journal.newly_saved().iter().for_each(|outcome| observer.finished(outcome));
    ending.and(closed).and(saved).map(|()| !journal.report.hosts.is_empty())
}
