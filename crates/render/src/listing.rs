//! The table of results as lines of text: with every column for a pipe, and made to fit on a terminal.

use model::report::{Outcome, Status};
use model::units::{join, printable};
use textwrap::core::display_width;

use super::table::{Column, Row, Table};
use super::{columns, phases};

const GAP: &str = "  ";
/// They tell rows apart that follow each other closely, and so stay in the row.
const ROW_KEYS: [&str; 4] = ["offered", "from", "to", "run"];
/// Left out before any setting moves to a line of its own. A failed check has its own remark.
const FIRST_TO_GO: [&str; 2] = ["verified", "p99.9"];
const NEXT_TO_GO: [&str; 6] = ["max", "unsent", "mean", "messages", "bandwidth", "min"];

pub struct Listing {
    pub table: Table,
    width: Option<usize>,
    /// Indices of the table's columns: those in each row, and those in a line above the rows that share them.
    shown: Vec<usize>,
    grouping: Vec<usize>,
    left_out: Vec<&'static str>,
    last_group: String,
}

fn in_words(column: &Column, outcome: &Outcome) -> Option<String> {
    let value = match column.heading {
        // A run with no figures stays under the same line as its neighbours.
        "latency is" if !outcome.is_ok() => {
            Some(outcome.scenario.latency_definition(outcome.params.traffic.op).label().into())
        }
        "latency is" => outcome.latency.as_ref().map(|latency| latency.definition.label().into()),
        "size" if !outcome.params.load.mix.is_empty() => None,
        _ => (column.cell)(outcome),
    };
    let value = value.filter(|value| !value.is_empty())?;
    Some(if ["case", "test"].contains(&column.heading) { value } else { format!("{} {value}", column.heading) })
}

impl Listing {
    /// `cases` need hold no figures yet. `width` is the terminal's, if there is one.
    pub fn new(table: Table, cases: &[Outcome], width: Option<usize>) -> Self {
        let shown = (0..table.columns.len()).collect();
        let mut listing =
            Self { table, width, shown, grouping: Vec::new(), left_out: Vec::new(), last_group: String::new() };
        width.into_iter().for_each(|width| listing.fit(cases, width));
        listing
    }

    fn row_width(&self) -> usize {
        let width =
            |column: &Column| if column.heading == "latency is" { "post to completion".len() } else { column.width };
        self.shown.iter().map(|at| width(&self.table.columns[*at]) + GAP.len()).sum::<usize>().saturating_sub(GAP.len())
    }

    fn fit(&mut self, cases: &[Outcome], width: usize) {
        if self.row_width() <= width {
            return;
        }
        let columns = &self.table.columns;
        let is_constant =
            |at: &usize| cases.windows(2).all(|two| (columns[*at].cell)(&two[0]) == (columns[*at].cell)(&two[1]));
        let settings = (0..self.table.first_figure).filter(|at| !ROW_KEYS.contains(&columns[*at].heading));
        let (constant, varied): (Vec<_>, Vec<_>) = settings.partition(is_constant);
        let place = |heading: &str| columns.iter().position(|column| column.heading == heading);
        self.grouping = constant.into_iter().chain(place("latency is")).collect();
        self.shown.retain(|at| !self.grouping.contains(at));
        // The setting that varies fastest is the last, and stays as long as it can.
        let (slower, fastest) = varied.split_at(varied.len().saturating_sub(1));
        let dropped = |headings: &[&str]| Vec::from_iter(headings.iter().filter_map(|heading| place(heading)));
        for at in
            [dropped(&FIRST_TO_GO), slower.into(), dropped(&NEXT_TO_GO[..2]), fastest.into(), dropped(&NEXT_TO_GO[2..])]
                .concat()
        {
            if self.row_width() > width {
                self.shown.retain(|shown| *shown != at);
                if at < self.table.first_figure {
                    self.grouping.push(at)
                } else {
                    self.left_out.push(self.table.columns[at].heading)
                }
            }
        }
        self.grouping.sort_unstable();
    }

    fn padded(&self, cells: &[String]) -> String {
        let pad = |at: &usize| {
            let (Column { width, is_text, .. }, cell) = (&self.table.columns[*at], cells.get(*at)?);
            let room = " ".repeat(width.saturating_sub(if self.width.is_some() {
                display_width(cell)
            } else {
                cell.chars().count()
            }));
            Some(if *is_text { format!("{cell}{room}") } else { format!("{room}{cell}") })
        };
        join(self.shown.iter().filter_map(pad), GAP)
    }

    pub fn headings(&self) -> String {
        format!("{}\n", self.padded(&self.table.headings().cells).trim_end())
    }

    /// `is_part` is for a direction, a thread or a part of a mix, whose last cell names it.
    fn line(&self, row: &Row, status: Status, is_part: bool) -> String {
        let cells = self.padded(&row.cells);
        let whole = join([cells.clone()].into_iter().chain(row.remark.clone()), GAP).trim_end().to_owned();
        let label = row.cells.last().filter(|_| is_part && !self.shown.contains(&(row.cells.len() - 1)));
        let text = match (self.width, &row.remark, label) {
            (_, _, Some(label)) => match cells.strip_prefix(&" ".repeat(display_width(label) + 2 * GAP.len())) {
                Some(figures) => format!("{GAP}{label}{GAP}{}", figures.trim_end()),
                None => format!("{GAP}{label}:\n{whole}"),
            },
            (Some(width), Some(_), _) if display_width(&whole) > width && status == Status::Skipped => {
                textwrap::wrap(&whole, width - 1)[0].to_string() + "…"
            }
            (Some(width), Some(remark), _) if display_width(&whole) > width => {
                format!("{}\n    {remark}", cells.trim_end())
            }
            _ => whole,
        };
        text.trim_start_matches('\n').to_owned() + "\n"
    }

    pub fn lines(&mut self, outcome: &Outcome) -> String {
        let group = join(self.grouping.iter().filter_map(|at| in_words(&self.table.columns[*at], outcome)), ", ");
        let is_new_group = std::mem::replace(&mut self.last_group, group.clone()) != group;
        let mut text = if is_new_group { format!("{group}:\n") } else { String::new() };
        text.extend(
            self.table.rows(outcome).iter().enumerate().map(|(at, row)| self.line(row, outcome.status, at > 0)),
        );
        let workload = outcome.params.workload.iter().filter(|_| self.table.names_workloads).map(ToString::to_string);
        let phases = Some(phases::table(&outcome.details.phases)).filter(|rows| !rows.is_empty());
        let phases = phases.map(|rows| columns::fit(rows, 1..9, self.width.map(|width| width - 4)));
        workload.chain(phases).for_each(|beneath| text.extend(beneath.lines().map(|line| format!("    {line}\n"))));
        text
    }

    /// What the rows could not hold.
    pub fn footnotes(&self, results: &[Outcome]) -> Vec<String> {
        const MOST_REASONS: usize = 5;
        let skipped = results.iter().filter(|outcome| outcome.status == Status::Skipped);
        let was_cut =
            |outcome: &&Outcome| self.line(&self.table.rows(outcome)[0], Status::Ok, false).trim_end().contains('\n');
        let mut reasons: Vec<_> = skipped.filter(was_cut).filter_map(|outcome| outcome.error.as_deref()).collect();
        reasons.sort_unstable();
        reasons.dedup();
        let left_out = (!self.left_out.is_empty()).then(|| {
            format!("Left out to fit: {}. A wider terminal or a pipe gets every column.", self.left_out.join(", "))
        });
        reasons
            .iter()
            .take(MOST_REASONS)
            .map(|reason| format!("skipped: {}", printable(reason)))
            .chain(left_out)
            .collect()
    }
}
