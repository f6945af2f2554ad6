//! What the other crates talk about: cases, measurements, findings, reports and errors. Nothing here touches a device.

pub mod document;
pub mod error;
pub mod file;
pub mod hardware;
pub mod notes;
pub mod plan;
pub mod report;
pub mod stats;
pub mod text;
pub mod units;
pub mod words;
