//! What the other crates talk about: cases, measurements, findings, reports and errors. Nothing here touches a device.

pub mod document;
pub mod error;
pub mod hardware;
pub mod input;
pub mod notes;
pub mod output;
pub mod plan;
pub mod report;
pub mod stats;
pub mod text;
pub mod units;
pub mod words;

/// Tells the compiler that a branch is seldom taken.
#[cold]
#[inline]
pub fn seldom() {}
