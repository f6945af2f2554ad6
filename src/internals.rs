//! For this repository's benchmarks and fuzz targets. Nothing here is stable.

pub use crate::fuzzing::{FuzzTarget, TARGETS};
pub use device::host::clock::Clock;
pub use engine::SendWindow;
pub use model::stats::Recorder;
