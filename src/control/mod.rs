//! The TCP connection beside the RDMA one: versioned, length-limited messages between the two ends.

mod admission;
mod channel;
mod dial;
mod wire;

pub use self::admission::{Token, Visitor, knock};
pub use self::channel::Control;
pub use self::dial::{Address, DEFAULT_PORT, DEFAULT_TIMEOUT, listen};
pub use self::wire::Wire;
#[cfg(any(test, feature = "internals"))]
pub use self::wire::{Frame, LARGEST_FRAME};
