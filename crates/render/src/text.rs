//! A document as plain text.

use model::document::{Block, Document, Line};
use model::units::{join, printable};

use crate::grid;
use crate::listing::Listing;

/// `width` is the terminal's, if there is one.
pub fn write(document: &Document, width: Option<usize>) -> String {
    join(document.blocks.iter().map(|block| write_block(block, width)), "\n")
}

const NARROW: usize = 80;

fn write_block(block: &Block, width: Option<usize>) -> String {
    match block {
        Block::Section { title, body, .. } => format!("{title}\n\n{}", write(body, width)),
        Block::Heading(text) | Block::Note(_, text) => printable(text) + "\n",
        Block::Headline(headline) => format!("{}: {}\n", headline.word, printable(&headline.text)),
        Block::Lines(lines) => lines.iter().map(write_line).collect(),
        Block::Counts(counts) => printable(&join(counts, ", ")) + "\n",
        Block::Table(table) => grid::fit(table, width),
        Block::Narrow(table) => grid::fit(table, Some(width.unwrap_or(NARROW).min(NARROW))),
        Block::Listing(table) => {
            let mut listing = Listing::new(table.columns.clone(), width);
            let rows: String = table.rows.iter().map(|row| listing.lines(row)).collect();
            listing.headings() + &rows + &listing.footnotes()
        }
    }
}

fn write_line(line: &Line) -> String {
    format!("{}{}\n", if line.is_nested { "  " } else { "" }, printable(&line.text))
}
