//! Sizes, counts, rates and durations, as people type and read them.

mod format;
mod parse;

pub use format::*;
pub use parse::*;
