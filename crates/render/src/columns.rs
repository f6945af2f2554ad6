//! Small tables whose rows are all known beforehand.

use comfy_table::{CellAlignment, presets};
use model::units::join;
use textwrap::core::display_width;

/// Aligned columns. Those in `figures` are set to the right.
pub fn align(rows: impl IntoIterator<Item = Vec<String>>, figures: std::ops::Range<usize>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_style(presets::NOTHING).add_rows(rows);
    for (place, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if figures.contains(&place) { CellAlignment::Right } else { CellAlignment::Left });
    }
    table.trim_fmt() + "\n"
}

/// Headings and rows, without the columns that no row has. Empty for no rows.
pub fn used_columns<const N: usize>(rows: &[[(&str, Option<String>); N]]) -> Vec<Vec<String>> {
    let used: Vec<_> = (0..N).filter(|column| rows.iter().any(|row| row[*column].1.is_some())).collect();
    let headings = rows.first().map(|row| used.iter().map(|column| row[*column].0.to_owned()).collect());
    let body =
        rows.iter().map(|row| used.iter().map(|column| row[*column].1.clone().unwrap_or_else(|| "-".into())).collect());
    headings.into_iter().chain(body).collect()
}

/// As [`align`] where that fits a terminal of this width. The first row holds the headings.
///
/// Otherwise what is the same in every row goes above. If that is not enough, each row's name and its `note` get
/// lines of their own, and at last each row becomes a paragraph.
pub fn fit(rows: Vec<Vec<String>>, figures: std::ops::Range<usize>, width: Option<usize>) -> String {
    let fits = |text: &String| width.is_none_or(|width| text.lines().all(|line| display_width(line) <= width));
    let whole = align(rows.clone(), figures.clone());
    let Some((headings, body @ [first, ..])) = rows.split_first().filter(|_| !fits(&whole)) else { return whole };
    let in_words = |row: &Vec<String>, columns: &[usize]| {
        let said = columns.iter().filter(|column| !["", "-"].contains(&row[**column].as_str()));
        join(said.map(|column| format!("{} {}", headings[*column], row[*column])), ", ")
    };
    let aligned = |columns: &[usize]| {
        let place = |column: usize| columns.partition_point(|kept| *kept < column);
        let cells = |row: &Vec<String>| columns.iter().map(|column| row[*column].clone()).collect();
        align(rows.iter().map(cells), place(figures.start)..place(figures.end))
    };
    let line = |indent: &str, text: &str| if text.is_empty() { String::new() } else { format!("{indent}{text}\n") };
    let is_constant = |column: &usize| body.len() > 1 && body.iter().all(|row| row[*column] == first[*column]);
    let (constant, varied): (Vec<_>, Vec<_>) = (1..headings.len()).partition(is_constant);
    let above = line("in each row: ", &in_words(first, &constant));
    let narrower = aligned(&[&[0], &varied[..]].concat());
    if fits(&narrower) {
        return above + &narrower;
    }

    let (names, rest) = varied.split_at(varied.partition_point(|column| *column < figures.start));
    let (notes, kept): (Vec<_>, Vec<_>) = rest.iter().partition(|column| headings[**column] == "note");
    let table: String = aligned(&kept).lines().map(|cells| format!("  {cells}\n")).collect();
    if kept.is_empty() || !fits(&table) {
        return above
            + &String::from_iter(body.iter().map(|row| line("", &row[0]) + &line("  ", &in_words(row, &varied))));
    }
    let stacked = body.iter().zip(table.lines().skip(1)).map(|(row, cells)| {
        let name =
            join([&0].into_iter().chain(names).map(|column| &row[*column]).filter(|cell| !cell.is_empty()), ", ");
        let note = join(notes.iter().map(|column| &row[*column]), " ");
        line("", &name) + &line("", cells.trim_end()) + &line("  ", &note)
    });
    above + &line("", table.lines().next().unwrap_or_default()) + &String::from_iter(stacked)
}

#[test]
fn no_cell_is_lost_at_any_width() {
    let rows = [
        ["case", "figure", "old", "new", "note"],
        ["first case", "p50", "1", "22", "a remark"],
        ["b", "p99", "333", "4", ""],
    ];
    let rows: Vec<Vec<String>> = rows.iter().map(|row| row.map(String::from).into()).collect();
    assert_eq!(
        fit(rows.clone(), 2..4, Some(20)),
        "  old  new\nfirst case, p50\n    1   22\n  a remark\nb, p99\n  333    4\n"
    );
    for width in 1..50 {
        let text = fit(rows.clone(), 2..4, Some(width));
        assert!(rows[1..].iter().flatten().all(|cell| text.contains(cell)), "{text}");
    }
}
