//! The TCP connection beside the RDMA one: typed, length-limited messages between a group's leader and one rank.

mod address;
mod admission;
mod channel;
mod framing;
mod token;

use serde::Serialize;
use serde::de::DeserializeOwned;

pub use self::address::{Address, Attempt, DEFAULT_PORT, DEFAULT_TIMEOUT, listen};
pub use self::admission::{PendingClient, handshake};
pub use self::channel::{Control, Ready, Stopper};
pub use self::framing::{Frame, FramedSocket, LARGEST_FRAME};
pub use self::token::{Token, TokenSource};

/// Only these can be sent. `PROTOCOL.md` says when each is.
pub trait Message: Serialize + DeserializeOwned {
    /// Its frame starts with this, so that ends which are out of step say so.
    const NAME: &'static str;
}

#[macro_export]
macro_rules! messages {
    ($($name:ident $(<$body:ident>)?),*) => {
        $(impl $(<$body: serde::Serialize + serde::de::DeserializeOwned>)? $crate::control::Message for $name $(<$body>)? {
            const NAME: &'static str = stringify!($name);
        })*
    };
}
