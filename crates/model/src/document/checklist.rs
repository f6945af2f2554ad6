//! Each thing that was judged, with its findings, for a CI system.

use crate::report::Finding;

#[derive(Clone, Debug, Default)]
pub struct Checklist {
    pub items: Vec<ChecklistItem>,
    /// About all of them.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct ChecklistItem {
    /// What items are grouped by, such as their scenario.
    pub class: String,
    pub name: String,
    pub findings: Vec<Finding>,
    /// Why it was not judged. A finding that fails outweighs this.
    pub skipped: Option<String>,
    pub evidence: Vec<String>,
}

impl ChecklistItem {
    pub fn new(class: impl ToString, name: impl ToString, findings: Vec<Finding>) -> Self {
        Self { class: class.to_string(), name: name.to_string(), findings, ..Self::default() }
    }

    pub fn fails(&self) -> bool {
        self.findings.iter().any(Finding::fails)
    }
}
