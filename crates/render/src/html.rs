//! A document as a fragment of HTML. The plotting package has the page around it, and the styles of its classes.

use maud::{Markup, html};
use model::document::{Block, Cell, Column, Document, Table, Tone};
use model::units::printable;

/// One long error must not make a page too large to open.
const MOST_CHARS: usize = 1000;

pub fn write(document: &Document) -> String {
    write_blocks(document).into_string()
}

fn write_blocks(document: &Document) -> Markup {
    html! { @for block in document.headline_first() { (write_block(block)) "\n" } }
}

fn write_block(block: &Block) -> Markup {
    html! {
        @match block {
            Block::Section { name, title, body } => section class=(name) { "\n" h2 { (title) } "\n" (write_blocks(body)) },
            Block::Heading(text) => h3 { (bounded(text)) },
            Block::Headline(headline) => p.verdict.pass[headline.passed].fail[!headline.passed] {
                (headline.word) ": " (bounded(&headline.text))
            },
            Block::Note(tone, text) => p class=[class(*tone)] { (bounded(text)) },
            Block::Lines(lines) => ul {
                @for line in lines { "\n" li class=[line.is_nested.then_some("under")] { (bounded(&line.text)) } }
            },
            Block::Counts(counts) => ul.counts {
                @for count in counts { "\n" li class=[class(count.tone)] { b { (count.number) } " " (count.name) } }
            },
            Block::Table(table) | Block::Narrow(table) | Block::Listing(table) => {
                @for table in table.flattened() { (write_table(&table)) }
            },
        }
    }
}

fn write_table(table: &Table) -> Markup {
    let of_figures = |column: &Column| column.kind.is_set_right().then_some("n");
    let of_cell = |column: &Column, cell: &Cell| class(cell.tone).or(of_figures(column));
    html! {
        div.scroll { table {
            thead { tr { @for column in &table.columns { th class=[of_figures(column)] { (bounded(&column.heading)) } } } }
            tbody {
                @for row in &table.rows {
                    "\n"
                    tr {
                        @for (column, cell) in table.columns.iter().zip(&row.cells) {
                            td class=[of_cell(column, cell)] { (bounded(&cell.text)) }
                        }
                    }
                }
            }
        } }
    }
}

fn class(tone: Tone) -> Option<&'static str> {
    match tone {
        Tone::Plain => None,
        Tone::Aside => Some("note"),
        Tone::Caveat => Some("caveat"),
        Tone::Omission => Some("omitted"),
        Tone::Good => Some("good"),
        Tone::Bad => Some("bad"),
    }
}

fn bounded(text: &str) -> String {
    match text.char_indices().nth(MOST_CHARS) {
        Some((end, _)) => printable(&text[..end]) + "…",
        None => printable(text),
    }
}
