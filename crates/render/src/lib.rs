//! Reports and comparisons as text, with one file for each format.

pub mod columns;
pub mod compare;
pub mod console;
pub mod csv;
pub mod history;
pub mod hlog;
pub mod html;
pub mod intervals;
pub mod junit;
pub mod listing;
pub mod markdown;
mod mesh;
pub mod metrics;
mod phases;
mod planning;
mod sketch;
pub mod summary;
pub mod table;
pub mod text;
mod tuning;
pub mod verdict;
