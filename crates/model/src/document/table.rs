//! A table, with enough of its meaning for a writer to lay it out at any width.

use super::Tone;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Table {
    pub columns: Vec<Column>,
    /// Each has a cell for every column.
    pub rows: Vec<Row>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub heading: String,
    pub kind: ColumnKind,
    /// In a listing, the characters that its cells are expected to take.
    pub width: usize,
    /// In a listing that is too wide, columns leave the rows in this order. A figure is then left out, and any
    /// other goes in a line above the rows that share it.
    pub gives_way: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ColumnKind {
    /// It says which row this is.
    Name,
    /// Likewise, but it is set to the right, as numbers are.
    Setting,
    Figure,
    /// A word or two about the figures.
    Word,
    /// It is long, and so gets a line of its own where space is short.
    Prose,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Row {
    pub cells: Vec<Cell>,
    /// Why it has no figures or why they do not count, or which part it is.
    pub remark: Option<String>,
    /// Many rows are skipped for the same reason, so its remark may be cut short and given once.
    pub is_skipped: bool,
    /// Its shares, such as rails or threads, which have figures in the same columns.
    pub parts: Vec<Row>,
    /// Figures of its own, in other columns. The insets of one table all have the same columns.
    pub inset: Table,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Cell {
    pub text: String,
    pub tone: Tone,
    /// How to say it outside its column, where its heading and its text would not do.
    pub in_words: Option<String>,
}

impl Cell {
    pub fn is_blank(&self) -> bool {
        self.text.is_empty() || self.text == "-"
    }
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { text, ..Self::default() }
    }
}

/// A dash stands for what is not known.
impl From<Option<String>> for Cell {
    fn from(text: Option<String>) -> Self {
        text.unwrap_or("-".into()).into()
    }
}

impl ColumnKind {
    pub fn is_set_right(self) -> bool {
        matches!(self, Self::Setting | Self::Figure)
    }
}

impl Column {
    pub fn new(heading: &str, kind: ColumnKind) -> Self {
        Self { heading: heading.into(), kind, width: heading.chars().count(), gives_way: None }
    }

    /// Such as "depth 16". `None` where there is nothing to say.
    pub fn in_words(&self, cell: &Cell) -> Option<String> {
        match &cell.in_words {
            Some(words) if words.is_empty() => None,
            Some(words) => Some(words.clone()),
            None if cell.is_blank() => None,
            None => Some(format!("{} {}", self.heading, cell.text)),
        }
    }
}

impl Row {
    pub fn new(cells: impl IntoIterator<Item = impl Into<Cell>>) -> Self {
        Self { cells: cells.into_iter().map(Into::into).collect(), ..Self::default() }
    }
}

impl Table {
    pub fn new(columns: &[(&str, ColumnKind)]) -> Self {
        Self { columns: columns.iter().map(|(heading, kind)| Column::new(heading, *kind)).collect(), rows: Vec::new() }
    }

    pub fn add(&mut self, cells: impl IntoIterator<Item = impl Into<Cell>>) {
        self.rows.push(Row::new(cells));
    }

    /// Only these columns, and nothing of a row but its cells.
    pub fn select(&self, columns: &[usize]) -> Self {
        let cells = |row: &Row| Row::new(columns.iter().map(|at| row.cells[*at].clone()));
        Self {
            columns: columns.iter().map(|at| self.columns[*at].clone()).collect(),
            rows: self.rows.iter().map(cells).collect(),
        }
    }

    pub fn without_blank_columns(&self) -> Self {
        let is_used = |at: &usize| self.rows.iter().any(|row| !row.cells[*at].is_blank());
        self.select(&Vec::from_iter((0..self.columns.len()).filter(is_used)))
    }

    /// For a format that has only cells: this table with rows for its parts and a column for its remarks, and then
    /// one for its insets. Either is left out if it is empty.
    pub fn flattened(&self) -> Vec<Self> {
        let mut whole = Self { columns: self.columns.clone(), rows: Vec::new() };
        whole.columns.push(Column::new("remarks", ColumnKind::Prose));
        for row in self.rows.iter().flat_map(|row| std::iter::once(row).chain(&row.parts)) {
            whole.add(row.cells.iter().cloned().chain([row.remark.clone().unwrap_or_default().into()]));
        }
        let tables = [whole, self.insets()].map(|table| table.without_blank_columns());
        tables.into_iter().filter(|table| !table.columns.is_empty()).collect()
    }

    /// The first row of each inset is led by the cells that say whose it is.
    fn insets(&self) -> Self {
        let is_naming = |at: &usize| !matches!(self.columns[*at].kind, ColumnKind::Figure | ColumnKind::Word);
        let naming: Vec<_> = (0..self.columns.len()).filter(is_naming).collect();
        let mut joined = Self::default();
        for row in self.rows.iter().filter(|row| !row.inset.rows.is_empty()) {
            if joined.columns.is_empty() {
                joined.columns =
                    naming.iter().map(|at| &self.columns[*at]).chain(&row.inset.columns).cloned().collect();
            }
            let mut names: Vec<_> = naming.iter().map(|at| row.cells[*at].clone()).collect();
            for own in &row.inset.rows {
                joined.add(names.iter().chain(&own.cells).cloned());
                names.fill(Cell::default());
            }
        }
        joined
    }
}
