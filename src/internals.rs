//! For this repository's benchmarks and fuzz targets. Nothing here is stable.

pub use crate::engine::SendWindow;
pub use crate::fuzzing::{FuzzTarget, TARGETS};
pub use crate::host::clock::Clock;
pub use crate::stats::Recorder;
