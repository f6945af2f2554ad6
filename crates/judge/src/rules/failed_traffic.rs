//! A case brought wrong bytes, failed, or could not run.

use model::error::{Error, Kind, Reason};
use model::report::{Finding, FindingCode, Status};

use crate::acceptance::{OneWay, Symptom};

const NO_TRAFFIC: [&str; 2] = ["its traffic fails", "traffic that passes"];

/// An error has its own advice, so the message does not repeat the remedy.
fn ticket(code: FindingCode, cause: impl Into<String>, [measured, expected]: [&str; 2], remedy: &str) -> Finding {
    Finding { remedy: Some(remedy.into()), ..Finding::fail(code, cause).with_figures(measured, expected) }
}

pub fn find(traffic: &OneWay) -> Vec<Symptom> {
    let mut symptoms: Vec<Symptom> = Vec::new();
    for (_, run) in traffic.runs {
        let cause = run.error.clone().unwrap_or_default().without_check_advice().to_string();
        let is_of_settings = run.cause.as_ref().is_some_and(|cause| cause.kind() == Kind::Usage);
        // Without the end's role, which changes from step to step.
        let own_cause = run.cause.as_ref().map(Error::message).unwrap_or_default();
        let own_ends = run.cause.as_ref().map_or(Vec::new(), Error::own_ends);
        let finding = match run.status {
            Status::Ok => continue,
            _ if run.cause.as_ref().and_then(Error::reason) == Some(Reason::NoGpu) => {
                ticket(FindingCode::Inventory, own_cause, ["no GPU to use", "a GPU"], "repair its GPU or that driver")
            }
            Status::Failed if !is_of_settings && !own_ends.is_empty() => {
                ticket(FindingCode::Unreachable, own_cause, NO_TRAFFIC, "correct what the message names on that host")
            }
            Status::Failed if run.verified == Some(false) => {
                let remedy = "suspect the card, its firmware or the host's memory";
                ticket(FindingCode::Data, cause, ["wrong bytes", "the bytes that were sent"], remedy)
            }
            Status::Failed if !is_of_settings => ticket(
                FindingCode::Unreachable,
                cause,
                NO_TRAFFIC,
                "check its cable, its switch port and its addresses",
            ),
            Status::Failed | Status::Skipped | Status::Interrupted => {
                Finding::fail(FindingCode::NotMeasured, format!("the {} case did not run: {cause}", run.name))
            }
        };
        // Later cases end in the same way for the same cause.
        if symptoms.iter().any(|known| known.finding.code == finding.code) {
            continue;
        }
        if own_ends.is_empty() {
            symptoms.push(Symptom::of_the_path(finding.clone()));
        }
        symptoms.extend(own_ends.into_iter().map(|role| Symptom::seen_at(role, finding.clone())));
    }
    symptoms
}
