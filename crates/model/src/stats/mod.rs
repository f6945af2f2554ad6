//! Histograms, interval series and the comparison of runs. No input or output.

mod change;
mod histogram;
mod intervals;
mod measurement;
pub mod paths;
mod recorder;
mod series;
mod stalls;
mod timestamps;

pub use change::{ChangeKind, Criteria, MOST_REPEATS};
pub use histogram::HISTOGRAM_BYTES;
pub use intervals::{Interval, Intervals};
pub use measurement::{Counts, Measurement, Waits};
pub use recorder::{Definition, Latency, Recorder};
pub use series::{FEWEST_POINTS, Trend};
pub use stalls::{Stall, StallCriteria, StallFinder, Stalls};
pub use timestamps::TimestampAccuracy;

pub fn median(mut values: Vec<f64>) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    Some(values.get(values.len().checked_sub(1)? / 2)?.midpoint(values[values.len() / 2]))
}
