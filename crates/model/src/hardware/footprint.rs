//! What an end's queue pairs take of the card and of memory.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Footprint {
    /// On XRC and DC, those that send and those that are sent to.
    pub queue_pairs: u64,
    /// The work queues, as the provider made them, without their CQs. Null except on mlx5 and EFA.
    pub queue_bytes: Option<u64>,
    /// Registered for the messages.
    pub buffer_bytes: u64,
}

impl Footprint {
    pub fn plus(self, other: Self) -> Self {
        Self {
            queue_pairs: self.queue_pairs + other.queue_pairs,
            queue_bytes: self.queue_bytes.zip(other.queue_bytes).map(|(ours, theirs)| ours + theirs),
            buffer_bytes: self.buffer_bytes + other.buffer_bytes,
        }
    }
}
