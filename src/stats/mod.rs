//! Histograms and interval series. No input or output.

mod histogram;
mod intervals;
mod recorder;

pub use intervals::{Interval, Intervals};
pub use recorder::{Definition, Latency, Recorder};
