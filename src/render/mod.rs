//! Reports and comparisons as text, with one file for each format.

pub mod columns;
pub mod compare;
pub mod csv;
pub mod hlog;
pub mod html;
pub mod listing;
pub mod markdown;
mod mesh;
mod phases;
mod planning;
mod sketch;
pub mod summary;
pub mod table;
pub mod text;
