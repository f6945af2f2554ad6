//! The output formats, with a file for each.
//!
//! `text`, `markdown` and `html` write any document, and `junit` any checklist. The others write a report's own data.

pub mod console;
pub mod csv;
mod grid;
pub mod hlog;
pub mod html;
pub mod intervals;
pub mod junit;
pub mod listing;
pub mod markdown;
pub mod metrics;
pub mod monitor;
pub mod nccl_tests;
#[cfg(test)]
mod tests;
pub mod text;
