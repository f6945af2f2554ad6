//! How far a card's timestamps can be trusted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// How well the card's stamps could be placed on the CPU's clock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TimestampAccuracy {
    /// The most that a sample may be off.
    pub uncertainty_ns: u64,
    /// Stamps that fell before their post or after their poll. Those samples end at the poll.
    pub misplaced: u64,
}

impl TimestampAccuracy {
    pub fn merge(self, other: Self) -> Self {
        Self {
            uncertainty_ns: self.uncertainty_ns.max(other.uncertainty_ns),
            misplaced: self.misplaced.saturating_add(other.misplaced),
        }
    }
}
