//! Where an imported result was measured.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Results that differ in any of this are different cases.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Origin {
    /// From the prefix of the log's lines, or else the address that perftest printed for its own end.
    pub host: Option<String>,
    pub device: Option<String>,
    /// A kind of memory that `params.gpu` cannot name, such as `musa`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub other_memory: Option<String>,
}
