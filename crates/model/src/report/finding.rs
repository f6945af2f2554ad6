//! What a rule finds, whatever it held the figures to, and what that means for the exit status.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Error, Kind, Result};
use crate::hardware::Card;
use crate::units::{join, printable};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    pub code: FindingCode,
    /// Releases that did not record it had only failures.
    #[serde(default)]
    pub severity: Severity,
    #[serde(flatten)]
    pub place: Place,
    /// The figure, the limit and the likely cause.
    pub message: String,
    /// The figure alone, with its unit.
    pub measured: Option<String>,
    /// The limit, or what the peers or the baseline have.
    pub expected: Option<String>,
    /// What to look at or do. The message has it too.
    pub remedy: Option<String>,
    /// For a `path`, some UDP source ports that show it.
    #[serde(default)]
    pub source_ports: Vec<u16>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    /// Only this one changes the exit status.
    #[default]
    Fail,
    Warn,
    Note,
}

/// The findings of one place are listed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FindingCode {
    Unreachable,
    Data,
    Inventory,
    LinkRate,
    Mtu,
    Pcie,
    GpuPath,
    LinkErrors,
    Fec,
    Flaps,
    Qos,
    Firmware,
    Numa,
    Path,
    Retransmits,
    Stalls,
    Slow,
    Knee,
    Congestion,
    Latency,
    NotMeasured,
    RunFailed,
    NothingRan,
    Incomplete,
    Limit,
    Objective,
    Broken,
    Missing,
    Regressed,
    Inconclusive,
}

/// What a finding is about. What does not apply, or is not known, is null.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub struct Place {
    pub hostname: Option<String>,
    pub rank: Option<u32>,
    /// With its port's number where that is not 1. Without a host, the rail.
    pub device: Option<String>,
    #[serde(default)]
    pub pci_address: Option<String>,
    #[serde(default)]
    pub guid: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// Given where another host has the same name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// Given in place of a host, for a switch or its uplinks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub switch: Option<String>,
    /// Given for a fault of the path to this port, or for one that may be at either end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub path_to: Option<String>,
    /// Given for a finding about one case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case: Option<String>,
}

impl Finding {
    /// `seen` says what was wrong.
    pub fn new(severity: Severity, code: FindingCode, seen: impl Into<String>) -> Self {
        let (place, source_ports) = Default::default();
        Self { code, severity, place, message: seen.into(), measured: None, expected: None, remedy: None, source_ports }
    }

    pub fn fail(code: FindingCode, seen: impl Into<String>) -> Self {
        Self::new(Severity::Fail, code, seen)
    }

    pub fn at(self, place: Place) -> Self {
        Self { place, ..self }
    }

    pub fn with_figures(self, measured: impl ToString, expected: impl ToString) -> Self {
        Self { measured: Some(measured.to_string()), expected: Some(expected.to_string()), ..self }
    }

    /// The message then ends with it.
    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        let remedy = remedy.into();
        Self { message: format!("{}; {remedy}", self.message), remedy: Some(remedy), ..self }
    }

    /// Adds a sentence.
    pub fn followed_by(self, sentence: &str) -> Self {
        Self { message: format!("{}. {sentence}", self.message.trim_end_matches('.')), ..self }
    }

    /// Puts words before the message.
    pub fn introduced_by(self, words: &str) -> Self {
        Self { message: format!("{words}{}", self.message), ..self }
    }

    pub fn fails(&self) -> bool {
        self.severity == Severity::Fail
    }

    /// The kind of error that a command ends with if this is its only finding.
    fn ending(&self) -> Option<Kind> {
        match self.code {
            _ if !self.fails() => None,
            FindingCode::RunFailed => Some(Kind::Failed),
            FindingCode::NothingRan => Some(Kind::Unsupported),
            _ => Some(Kind::Unmet),
        }
    }
}

/// Ends a command by its findings. `in_words` is given those that decide it, of which there is at least one.
pub fn exit_status<'a>(
    findings: impl IntoIterator<Item = &'a Finding>,
    in_words: impl FnOnce(&[&Finding]) -> String,
) -> Result<()> {
    let mut findings = Vec::from_iter(findings);
    // A limit says little of a run that broke, or that never started.
    for kind in [Kind::Failed, Kind::Unsupported, Kind::Unmet] {
        if findings.iter().any(|finding| finding.ending() == Some(kind)) {
            findings.retain(|finding| finding.ending() == Some(kind));
            return Err(Error::new(kind, in_words(&findings)));
        }
    }
    Ok(())
}

impl Place {
    pub fn of_case(name: &str) -> Self {
        Self { case: Some(name.into()), ..Self::default() }
    }

    /// A port of this host.
    pub fn port(&self, name: Option<String>, card: &Card) -> Self {
        let Card { pci_address, guid, serial, .. } = card.clone();
        Self { device: name, pci_address, guid, serial, ..self.host() }
    }

    pub fn host(&self) -> Self {
        Self { hostname: self.hostname.clone(), rank: self.rank, boot_id: self.boot_id.clone(), ..Self::default() }
    }

    /// What a technician finds the card by. Empty where nothing is known.
    pub fn card_in_words(&self) -> String {
        let labelled = [("PCI", &self.pci_address), ("GUID", &self.guid), ("serial", &self.serial)];
        join(labelled.iter().filter_map(|(label, text)| Some(format!("{label} {}", text.as_ref()?))), ", ")
    }

    fn hardware(&self) -> Option<String> {
        let mut host = self.hostname.clone().or(self.rank.map(|rank| format!("rank {rank}")));
        if let (Some(host), Some(boot_id)) = (&mut host, &self.boot_id) {
            *host += &format!(" (boot {boot_id:.8})");
        }
        Some(match (&self.switch, host, &self.device) {
            (Some(switch), _, Some(rail)) => format!("switch {switch}, on the rail of {rail}"),
            (Some(switch), ..) => format!("switch {switch}"),
            (_, Some(host), Some(device)) => format!("{host} {device}"),
            (_, Some(host), None) => host,
            (_, None, Some(rail)) => format!("the rail of {rail}"),
            (_, None, None) => return None,
        })
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = match (&self.case, self.hardware()) {
            (Some(case), Some(hardware)) => format!("{case}, {hardware}"),
            (Some(case), None) => case.clone(),
            (None, hardware) => hardware.unwrap_or("the fabric".into()),
        };
        if let Some(port) = &self.path_to {
            text += &format!(" to {port}");
        }
        f.write_str(&printable(&text))
    }
}

impl fmt::Display for FindingCode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One line, which is safe to print.
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = match self.severity {
            Severity::Fail => "",
            Severity::Warn => "warning: ",
            Severity::Note => "note: ",
        };
        write!(f, "{severity}{}: {}: {}", self.code, self.place, printable(&self.message))?;
        match printable(&self.place.card_in_words()) {
            card if card.is_empty() => Ok(()),
            card => write!(f, " [{card}]"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_of_an_earlier_release_opens_as_a_failure() {
        let saved = r#"{"code": "slow", "hostname": "n1", "rank": null, "device": "mlx5_0", "message": "a\u001bb"}"#;
        let finding: Finding = serde_json::from_str(saved).unwrap();
        assert_eq!((finding.severity, finding.to_string()), (Severity::Fail, "slow: n1 mlx5_0: a b".into()));
    }

    #[test]
    fn the_gravest_failures_decide_the_exit_status() {
        use FindingCode::{Limit, NothingRan, RunFailed, Slow};
        let ending = |findings: &[(Severity, FindingCode)]| {
            let findings: Vec<_> = findings.iter().map(|(severity, code)| Finding::new(*severity, *code, "")).collect();
            let ending = exit_status(&findings, |deciding| deciding.len().to_string());
            ending.map_err(|error| (error.exit_status(), error.to_string()))
        };
        let fail = |code| (Severity::Fail, code);
        assert_eq!(ending(&[(Severity::Warn, Slow), (Severity::Note, RunFailed)]), Ok(()));
        assert_eq!(ending(&[fail(Slow), (Severity::Warn, Slow), fail(Limit)]), Err((3, "2".into())));
        assert_eq!(ending(&[fail(Limit), fail(NothingRan)]), Err((2, "1".into())));
        assert_eq!(ending(&[fail(Limit), fail(RunFailed)]), Err((1, "1".into())));
    }
}
