//! The TCP connection beside the RDMA one: versioned, length-limited messages between the two ends.

mod address;
mod admission;
mod channel;
mod framing;
pub mod messages;
pub mod perftest;
pub mod versions;

pub use self::address::{Address, DEFAULT_PORT, DEFAULT_TIMEOUT, listen};
pub use self::admission::{PendingClient, Token, handshake};
pub use self::channel::Control;
pub use self::framing::FramedSocket;
pub use self::framing::{Frame, LARGEST_FRAME};
