//! Running a case beside other traffic. That is an ordinary stream, in a second session with the same server.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use engine::Progress;
use model::error::{Error, Result, failed};
use model::plan::Case;
use model::report::{Outcome, Status, WarningCode, WarningKind};
use model::words::Term;

use super::Client;
use super::client::CutShort;

const POLL_INTERVAL: Duration = Duration::from_millis(1);

fn in_background(error: Error) -> Error {
    error.context("in the background")
}

/// Given where it sent nothing, or clearly less than chance explains.
fn shortfall(carried: &Outcome) -> Option<WarningKind> {
    let offered = carried.params.load.rate_per_sec?;
    let due = offered * carried.flow.elapsed_ns? as f64 / 1e9;
    let achieved = carried.flow.messages_per_sec?;
    let is_short = carried.flow.messages? as f64 <= (0.95 * due - 3.0 * due.sqrt()).max(0.0);
    is_short.then_some(WarningKind::BackgroundShort { offered, achieved })
}

/// Refuses a background that the ports cannot carry. The case is resolved.
pub(super) fn check(client: &Client, case: &Case) -> Result<()> {
    let Some(Err(reason)) = case.background().map(|traffic| client.resolve(&traffic)) else { return Ok(()) };
    Err(in_background(reason.spelled(|term| Some(if term == Term::Size { "its size" } else { term.native() }))))
}

/// `measure` runs the case on `client`, and `connect` opens the second session.
pub(super) fn beside(
    client: &Client,
    case: &Case,
    connect: impl FnOnce() -> Result<Client> + Send,
    measure: impl FnOnce() -> Result<Outcome, Box<CutShort>>,
) -> Result<Outcome, Box<CutShort>> {
    let Some(traffic) = case.background() else { return measure() };
    // To skip it would let the idle run pass for the whole.
    let refused = |reason: Error| Ok(Outcome::ended_by(case, Status::Failed, &reason));
    if let Err(reason) = client.resolve(case) {
        let mut idle = case.clone();
        idle.params.load.background = None;
        return if client.resolve(&idle).is_ok() { refused(reason) } else { measure() };
    }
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
        (None, Ok(Outcome { error, .. })) => {
            let reason = in_background(failed!("{}", error.unwrap_or_default()));
            let is_counted = reason.message().contains("--max-time") && case.params.length.iters.is_some();
            refused(if is_counted {
                reason.followed_by("It asks for less beside a case with --duration")
            } else {
                reason
            })
        }
        // The server had room for only one of the two.
        (Some((Ok(Outcome { status: Status::Skipped, error, .. }), _)), Ok(_)) => {
            refused(failed!("{}", error.unwrap_or_default()))
        }
        (Some((Ok(outcome), false)), Ok(_)) => {
            Ok(outcome.cut_short(Status::Failed, &failed!("the case outlasted its background; give it a --duration")))
        }
        (Some((Ok(mut outcome), true)), Ok(carried)) => {
            outcome.details.background = Some(carried.flow);
            outcome.warnings.retain(|warning| warning.code != WarningCode::OtherTraffic);
            outcome.warnings.extend(shortfall(&carried).map(|kind| kind.warning()));
            Ok(outcome)
        }
    }
}
