//! Running a case beside other traffic. That is an ordinary stream, in a second session with the same server.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::Client;
use super::client::CutShort;
use crate::engine::Progress;
use crate::error::{Error, Result, failed};
use crate::plan::Case;
use crate::report::{Outcome, Status};

const POLL_INTERVAL: Duration = Duration::from_millis(1);

fn in_background(error: Error) -> Error {
    error.reworded(|cause| format!("in the background: {cause}"))
}

/// `measure` runs the case on `client`, and `connect` opens the second session.
pub(super) fn beside(
    client: &Client,
    case: &Case,
    connect: impl FnOnce() -> Result<Client> + Send,
    measure: impl FnOnce() -> Result<Outcome, Box<CutShort>>,
) -> Result<Outcome, Box<CutShort>> {
    let Some(traffic) = case.background().filter(|_| client.resolve(case).is_ok()) else { return measure() };
    let (connected, progress) = mpsc::channel::<Arc<Progress>>();
    let stream = move || {
        let second = connect()?;
        let _ = connected.send(second.link.end.progress.clone());
        second.run(&traffic).inspect(|_| second.send_bye()).map_err(|cut| cut.cause)
    };
    let (measured, carried) = std::thread::scope(|scope| {
        let thread = match std::thread::Builder::new().name("background".into()).spawn_scoped(scope, stream) {
            Ok(thread) => thread,
            Err(error) => return (None, Err(failed!("cannot start a thread: {error}"))),
        };
        // The second session's own deadlines bound each of these waits.
        let mut measured = None;
        if let Ok(progress) = progress.recv() {
            while progress.get() == 0.0 && !thread.is_finished() {
                std::thread::sleep(POLL_INTERVAL);
            }
            measured = (!thread.is_finished()).then(measure).map(|measured| (measured, progress.get() < 1.0));
            progress.end_early();
        }
        (measured, thread.join().unwrap_or_else(|_| Err(failed!("its thread failed"))))
    });
    let cut_short = |outcome: Outcome, error| {
        let cause = client.abort(in_background(error));
        Err(Box::new(CutShort { outcome: outcome.cut_short(Status::Failed, &cause), cause }))
    };
    match (measured, carried) {
        (Some((Err(cut), _)), _) => Err(cut),
        (measured, Err(error)) => {
            cut_short(measured.and_then(|(outcome, _)| outcome.ok()).unwrap_or_else(|| Outcome::new(case)), error)
        }
        (None, Ok(refused)) => {
            let reason = failed!("{}", refused.error.unwrap_or_default());
            // In a mesh this is a flow that failed, and not one that was left out.
            let status = if case.core_slots.is_some() { Status::Failed } else { Status::Skipped };
            Ok(Outcome::ended_by(case, status, &in_background(reason)))
        }
        (Some((Ok(outcome), false)), Ok(_)) => {
            Ok(outcome.cut_short(Status::Failed, &failed!("the case outlasted its background; give it a --duration")))
        }
        (Some((Ok(mut outcome), true)), Ok(carried)) => {
            outcome.details.background = Some(carried.flow);
            Ok(outcome)
        }
    }
}
