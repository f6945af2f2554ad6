//! Escaped elements. Every text from a report passes through `escape`.

use std::collections::HashMap;
use std::hash::Hash;

use model::units::printable;

const MOST_CHARS: usize = 1000;

fn escape(text: &str) -> String {
    let end = text.char_indices().nth(MOST_CHARS).map_or(text.len(), |(end, _)| end);
    let kept = printable(&text[..end]) + if end < text.len() { "…" } else { "" };
    kept.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

pub fn element(tag: &'static str, class: &'static str, text: &str) -> String {
    match class {
        "" => format!("<{tag}>{}</{tag}>", escape(text)),
        _ => format!("<{tag} class=\"{class}\">{}</{tag}>", escape(text)),
    }
}

pub fn paragraph(class: &'static str, text: &str) -> String {
    element("p", class, text) + "\n"
}

/// Empty where the body is.
pub fn titled(title: &str, body: String) -> String {
    if body.is_empty() { body } else { format!("{}\n{body}", element("h3", "", title)) }
}

/// Says that only `kept` of `all` things are shown, if that is so.
pub fn omission(things: &str, kept: usize, all: usize) -> String {
    if kept == all {
        return String::new();
    }
    paragraph("omitted", &format!("{things} left out: {} of {all}. The JSON report has them all.", all - kept))
}

/// A line that starts with a space belongs to the one before.
pub fn list(lines: &[String], most: usize) -> String {
    if lines.is_empty() {
        return String::new();
    }
    let kept = &lines[..lines.len().min(most)];
    let item = |line: &String| element("li", if line.starts_with(' ') { "under" } else { "" }, line.trim()) + "\n";
    format!("<ul>\n{}</ul>\n{}", kept.iter().map(item).collect::<String>(), omission("Lines", kept.len(), lines.len()))
}

/// The first row holds the headings. Columns that say nothing are dropped.
pub fn table(rows: &[Vec<String>], is_figure: impl Fn(usize) -> bool) -> String {
    let Some((headings, body)) = rows.split_first().filter(|(_, body)| !body.is_empty()) else { return String::new() };
    let is_used = |column: &usize| body.iter().any(|row| !["", "-"].contains(&row[*column].as_str()));
    let used: Vec<_> = (0..headings.len()).filter(is_used).collect();
    let line = |tag, row: &[String]| {
        let cell = |column: &usize| element(tag, if is_figure(*column) { "n" } else { "" }, &row[*column]);
        format!("<tr>{}</tr>\n", used.iter().map(cell).collect::<String>())
    };
    format!(
        "<div class=\"scroll\"><table>\n<thead>\n{}</thead>\n<tbody>\n{}</tbody>\n</table></div>\n",
        line("th", headings),
        body.iter().map(|row| line("td", row)).collect::<String>()
    )
}

/// At most `most` items, in their order, taken from each group in turn so that rare ones stay.
pub fn fair_share<T: Copy, K: Eq + Hash>(items: &[T], most: usize, group: impl Fn(T) -> K) -> Vec<T> {
    let mut sizes = HashMap::<K, usize>::new();
    let mut turns = Vec::new();
    for (place, item) in items.iter().enumerate() {
        let size = sizes.entry(group(*item)).or_default();
        turns.push((*size, place));
        *size += 1;
    }
    turns.sort_unstable();
    turns.truncate(most);
    turns.sort_unstable_by_key(|(_, place)| *place);
    turns.into_iter().map(|(_, place)| items[place]).collect()
}
