//! The lines that only perftest prints. Each function gives the place in the line where perftest's part starts.

use super::lines::squeeze;

/// As in `RDMA_Write Bidirectional BW Test`.
pub fn title(text: &str) -> Option<usize> {
    let text = text.trim_end();
    text.get(text.len().checked_sub(4)?..).filter(|end| end.eq_ignore_ascii_case("test"))?;
    let lower = text.to_ascii_lowercase();
    let start = ["rdma", "send", "atomic"].into_iter().filter_map(|verb| lower.rfind(verb)).max()?;
    let title = squeeze(&text[start..]);
    let is_title = ["bwtest", "latencytest", "multicasttest"].iter().any(|end| title.ends_with(end));
    (is_title && title.len() < 64 && title.chars().all(|c| c.is_ascii_alphabetic())).then_some(start)
}

/// The line above a table's rows.
pub fn heading(text: &str) -> Option<usize> {
    let mut starts = text.match_indices('#').map(|(at, _)| at);
    let start = starts.find(|at| text.get(*at..at + 6).is_some_and(|it| it.eq_ignore_ascii_case("#bytes")))?;
    squeeze(&text[start..]).starts_with("#bytes#iterations").then_some(start)
}

/// The key of either part of the JSON, with its quote.
pub fn section(text: &str) -> Option<usize> {
    text.match_indices('{').find_map(|(brace, _)| {
        let key = text[..brace].trim_end().strip_suffix(':')?.trim_end().trim_end_matches('"');
        let is_named = |name: &&str| {
            let end = key.len().checked_sub(name.len()).and_then(|start| key.get(start..));
            end.is_some_and(|end| end.eq_ignore_ascii_case(name))
        };
        let name = ["test_info", "results"].into_iter().find(is_named)?;
        Some(key[..key.len() - name.len()].trim_end_matches('"').len())
    })
}
