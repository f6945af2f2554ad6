//! The measuring loops, generic over the device. Once a [`Meter`] has started, nothing here
//! allocates, locks or makes a system call, unless it is told to sleep or something has gone wrong.

mod alarm;
mod audit;
mod fanout;
mod meter;
mod pace;
mod payload;
mod pipe;
pub mod rally;
mod receiver;
mod schedule;
mod sender;
pub mod stream;
mod watch;
mod window;

pub use alarm::Alarm;
pub use audit::{Audit, Findings};
pub use fanout::{Answer, Fanout};
pub use meter::{Meter, Tally};
pub use pace::{Pace, Served};
pub use payload::{Layout, Outgoing, Slots};
pub use pipe::{Errand, Pipe, PipeSpec};
pub use receiver::{Arrivals, Inbox, Markers, Receiver, ReceiverSpec};
pub use sender::{Same, Sender, SenderSpec, Traffic};
pub use watch::{Finish, Progress, Watch};
pub use window::Window;
