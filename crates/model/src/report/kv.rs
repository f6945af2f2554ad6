//! What `kv` adds to a result.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Kv {
    pub model: String,
    /// In one request on one rail.
    pub descriptors: u64,
    pub descriptor_bytes: u64,
    pub request_bytes: u64,
    /// The same bytes from adjoining memory, just before, at their median time. Like `gbits_per_sec`, it is of all rails and threads.
    pub contiguous_gbits_per_sec: Option<f64>,
    /// The shortest time from the start of a request on empty queues to its first completion.
    pub first_completion_ns: Option<u64>,
    /// Null where it cannot be told.
    pub limit: Option<KvLimit>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum KvLimit {
    /// The pages go as fast as contiguous bytes.
    Link,
    /// The rate at which the card takes scattered messages.
    Card,
    /// The thread that posts them.
    Core,
    /// Too few are in flight for the round trip.
    Depth,
}

impl fmt::Display for KvLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
