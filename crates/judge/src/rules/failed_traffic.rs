//! A case brought wrong bytes, failed, or could not run.

use model::error::Kind;
use model::report::{Finding, FindingCode, Status};

use crate::acceptance::{OneWay, Symptom};

pub fn find(traffic: &OneWay) -> Vec<Symptom> {
    let mut symptoms: Vec<Symptom> = Vec::new();
    for (_, run) in traffic.runs {
        let cause = run.error.clone().unwrap_or_default().without_check_advice().to_string();
        let is_of_settings = run.cause.as_ref().is_some_and(|cause| cause.kind() == Kind::Usage);
        let finding = match run.status {
            Status::Ok => continue,
            Status::Failed if run.verified == Some(false) => Finding::fail(FindingCode::Data, cause),
            Status::Failed if !is_of_settings => Finding::fail(FindingCode::Unreachable, cause),
            Status::Failed | Status::Skipped | Status::Interrupted => {
                Finding::fail(FindingCode::NotMeasured, format!("the {} case did not run: {cause}", run.name))
            }
        };
        // Later cases end in the same way for the same cause.
        if symptoms.iter().all(|known| known.finding.code != finding.code) {
            symptoms.push(Symptom::of_the_path(finding));
        }
    }
    symptoms
}
