//! The measuring loops, generic over the device. Once a [`Meter`] has started, nothing here
//! allocates, locks or makes a system call, unless it is told to sleep or something has gone wrong.

mod cancellation;
mod fanout;
mod meter;
mod open_loop;
mod payload;
pub mod ping_pong;
mod pipe;
mod receiver;
mod schedule;
mod sender;
pub mod stream;
mod verifier;
mod watchdog;
mod window;

pub use cancellation::Cancellation;
pub use fanout::{FanoutCompletion, FanoutSender};
pub use meter::{Measurement, Meter};
pub use open_loop::{OpenLoop, PartResult};
pub use payload::{SendBuffers, SlotBuffer, SlotLayout};
pub use pipe::{MessageQp, MessageQpSpec, Operation};
pub use receiver::{ArrivalPoller, ArrivalTimes, LastBytePoller, Receiver, ReceiverSpec};
pub use sender::{NoHooks, SendHooks, Sender, SenderSpec};
pub use verifier::{Verification, Verifier};
pub use watchdog::{MeterConfig, PeerTotal, Progress};
pub use window::SendWindow;
