//! A document as Markdown.

use model::document::{Block, Document, Line, Table};
use model::units::{join, printable};

pub fn write(document: &Document) -> String {
    join(document.headline_first().into_iter().map(write_block), "\n")
}

fn write_block(block: &Block) -> String {
    match block {
        Block::Section { title, body, .. } => format!("## {title}\n\n{}", write(body)),
        Block::Heading(text) => format!("### {}\n", escape(text)),
        Block::Headline(headline) => format!("**{}:** {}\n", headline.word, escape(&headline.text)),
        Block::Note(_, text) => escape(text) + "\n",
        Block::Lines(lines) => lines.iter().map(write_line).collect(),
        Block::Counts(counts) => escape(&join(counts, ", ")) + "\n",
        Block::Table(table) | Block::Narrow(table) | Block::Listing(table) => {
            join(table.flattened().iter().map(write_table), "\n")
        }
    }
}

fn write_line(line: &Line) -> String {
    format!("{}- {}\n", if line.is_nested { "  " } else { "" }, escape(&line.text))
}

fn write_table(table: &Table) -> String {
    let mut text = write_row(table.columns.iter().map(|column| column.heading.as_str()));
    text += &write_row(table.columns.iter().map(|column| if column.kind.is_set_right() { "--:" } else { ":--" }));
    for row in &table.rows {
        text += &write_row(row.cells.iter().map(|cell| cell.text.as_str()));
    }
    text
}

fn write_row<'a>(cells: impl Iterator<Item = &'a str>) -> String {
    format!("| {} |\n", join(cells.map(escape), " | "))
}

/// Keeps people's text from being read as markup.
fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for c in printable(text).chars() {
        match c {
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '&' => escaped += "&amp;",
            '\\' | '|' | '`' | '*' | '_' | '[' | ']' | '$' | '~' | '#' | '@' => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped
}
