//! Small tables whose rows are all known beforehand.

use comfy_table::{CellAlignment, presets};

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
