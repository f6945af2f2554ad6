//! The figures of an open loop, and of a search over several.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Load {
    pub offered_per_sec: f64,
    pub achieved_per_sec: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Capacity {
    pub max_rate_per_sec: Option<f64>,
}
