//! Printing a document, in the format that was asked for.

use clap::ValueEnum;
use model::document::{Checklist, Document};
use model::error::Result;
use render::{console, junit, markdown, text};

/// For the commands that pass or fail.
#[derive(Clone, Copy, ValueEnum)]
pub enum GateFormat {
    Table,
    Markdown,
    Json,
    Junit,
}

impl GateFormat {
    pub fn print<T: serde::Serialize>(
        self,
        judged: &T,
        document: fn(&T) -> Document,
        checklist: fn(&T) -> Checklist,
    ) -> Result<()> {
        match self {
            Self::Table => print_text(&document(judged)),
            Self::Markdown => console::print_verbatim(&markdown::write(&document(judged))),
            Self::Json => console::print_json(judged),
            Self::Junit => console::print_verbatim(&junit::write(&checklist(judged))?),
        }
    }
}

pub fn print_text(document: &Document) -> Result<()> {
    console::print(&text::write(document, console::width(false)))
}
