//! The measuring loops, generic over the data path. Once a [`Meter`] has started, nothing here
//! allocates, locks or makes a system call, unless it is told to sleep or something has gone wrong.
//!
//! `qp` is always a queue pair's index within its thread, from 0. Each numbers its messages from 0.

mod cancellation;
mod card_clock;
pub mod collective;
mod completed;
mod cost;
mod credits;
mod fanout;
mod last_byte;
mod loops;
mod message_qp;
mod meter;
mod mix;
mod open_device;
mod open_loop;
mod payload;
mod per_message;
pub mod ping_pong;
mod progress;
mod receiver;
mod recv_queues;
mod requests;
mod scatter;
mod schedule;
mod sender;
mod slots;
mod snapshot;
pub mod stream;
mod tally;
mod verifier;
mod watchdog;
mod window;

pub use cancellation::{Cancellation, Fault};
pub use card_clock::CardClock;
pub use credits::{CREDIT_QUEUE_DEPTH, CREDIT_VALUES, CreditReader, CreditWriter};
pub use fanout::{FanoutCompletion, FanoutSender};
pub use last_byte::LastBytePoller;
pub use loops::{Granting, Loops, Sending, Traffic, new_loops};
pub use message_qp::{MessageQp, MessageQpSpec, Operation};
pub use meter::{Meter, MeterConfig};
pub use mix::MixDraw;
pub use open_device::OpenDevice;
pub use open_loop::{OpenLoop, SenderPlace};
pub use payload::{SendBuffers, SendBuffersSpec};
pub use progress::{PeerTotal, Progress, Requests};
pub use receiver::{ArrivalPoller, ArrivalTimes, LoneArrivals, Receiver, ReceiverSpec};
pub use recv_queues::most_ready_receives;
pub use requests::RequestLoop;
pub use scatter::Scatter;
pub use sender::{MOST_READY_PARTS, SendHooks, Sender, SenderSpec};
pub use slots::{SlotBuffer, SlotLayout};
pub use snapshot::{Snapshot, SnapshotReader};
pub use tally::Tally;
pub use verifier::{Verification, Verifier};
pub use watchdog::PortActivity;
pub use window::SendWindow;
