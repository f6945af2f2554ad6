//! The attributes of a queue pair's path.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a queue pair says of its own path. rdma_cm fills in what the user left at 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PathInEffect {
    pub service_level: u8,
    /// Null where packets have no global route header.
    pub traffic_class: Option<u8>,
    pub flow_label: Option<u32>,
    pub qp_timeout: u8,
    pub retry_count: u8,
}

/// The attributes of a path that the user may set.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PathAttr {
    pub service_level: u8,
    pub traffic_class: u8,
    pub flow_label: u32,
    pub qp_timeout: u8,
    pub retry_count: u8,
}
