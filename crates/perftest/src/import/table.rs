//! The rows of one table, whole, wrapped or cut.

use super::run::{Fields, Remark, UNIT};

const BANDWIDTH: &[&str] = &["msgsize", "niterations", "bwpeak", "bwaverage", "msgrate"];
const TIMED_LATENCY: &[&str] = &["msgsize", "niterations", "tavg", "tpsaverage"];
const LATENCY: &[&str] =
    &["msgsize", "niterations", "tmin", "tmax", "ttypical", "tavg", "tstdev", "percentile99", "percentile99.9"];
/// More than any table has.
const MOST_CELLS: usize = 32;

/// What C prints for a figure that has no value, as perftest's deviation has after a long stall.
pub fn is_nan(cell: &str) -> bool {
    cell.parse::<f64>().is_ok_and(|number| !number.is_finite()) && !cell.contains(|c: char| c.is_ascii_digit())
}

fn is_numeric(cell: &str) -> bool {
    is_nan(cell) || cell.chars().all(|c| c.is_ascii_digit() || ".,-".contains(c)) && cell.contains(|c| c != '-')
}

fn is_count(cell: &str) -> bool {
    cell.parse::<u64>().is_ok()
}

pub fn decimals(cell: &str) -> usize {
    cell.split_once('.').map_or(0, |(_, decimals)| decimals.len())
}

/// Whether a line ends as a row does, whatever stands before that.
pub fn resembles_a_row(text: &str) -> bool {
    let tail: Vec<_> = text.split_whitespace().rev().take(4).take_while(|cell| is_numeric(cell)).collect();
    tail.len() == 4 && tail[..2].iter().all(|cell| cell.contains(['.', ',']))
}

/// perftest ends a row's line late, so an error message may follow the message rate at once.
fn without_glued_message(mut cells: Vec<&str>) -> Vec<&str> {
    let last = BANDWIDTH.len() - 1;
    let parts = cells.get(last).and_then(|cell| Some(cell.split_at(cell.find(char::is_alphabetic)?)));
    let is_word = |text: &str| text.chars().take_while(|c| c.is_alphabetic()).count() > 1;
    if let Some((rate, _)) = parts.filter(|(rate, rest)| decimals(rate) == 6 && is_word(rest)) {
        cells.truncate(last);
        cells.push(rate);
    }
    cells
}

/// What the heading says of the rows.
struct Layout {
    columns: &'static [&'static str],
    /// With those that are not imported, such as the use of the processor.
    width: usize,
    unit: Option<&'static str>,
}

impl Layout {
    /// `cells` is how many the first row has.
    fn of(heading: &str, cells: usize) -> Result<Self, &'static str> {
        let columns = match heading.matches("[usec]").count() {
            // Old versions print no message rate.
            _ if heading.contains("bwaverage") && !heading.contains("msgr") && cells == 4 => &BANDWIDTH[..4],
            _ if heading.contains("bwpeak") || heading.contains("bwaverage") => BANDWIDTH,
            _ if heading.contains("[cycles]") => {
                return Err("these latencies are in cycles; run perftest again without -C");
            }
            _ if heading.contains("#iterationstavg") => TIMED_LATENCY,
            0..3 => return Err("the heading of this row is cut short; copy the log again"),
            // Older versions have fewer columns.
            times => &LATENCY[..LATENCY.len().min(2 + times)],
        };
        let units = [("[mib/sec]", "mib"), ("[mb/sec]", "mib"), ("[gb/sec]", "gbit")];
        Ok(Self {
            columns,
            width: columns.len() + heading.matches("cpuutil").count() + heading.matches("port").count(),
            unit: units.into_iter().find(|(mark, _)| heading.contains(mark)).map(|(_, unit)| unit),
        })
    }

    /// perftest gives each figure two decimals or more, and the message rate six.
    fn ends_short(&self, cells: &[String]) -> bool {
        let [.., before, last] = cells else { return false };
        let due = if self.columns == BANDWIDTH && decimals(before) >= 2 { 6 } else { decimals(before) };
        cells.len() == self.columns.len()
            && is_numeric(last)
            && !is_nan(last)
            && !last.contains(',')
            && decimals(last) < due
    }
}

pub struct Table {
    /// Squeezed, with the lines that may be the rest of it.
    heading: String,
    heading_lines: usize,
    /// From the first row on.
    layout: Option<Result<Layout, &'static str>>,
    /// The last row with its line, since the next line may be the rest of it.
    open_row: Option<(usize, Vec<String>)>,
    rows: Vec<(usize, Fields)>,
}

impl Table {
    pub fn new(heading: String) -> Self {
        Self { heading, heading_lines: 1, layout: None, open_row: None, rows: Vec::new() }
    }

    /// Takes the line if it is the rest of a wrapped row, or may be the rest of the heading.
    pub fn continues(&mut self, text: &str, squeezed: &str) -> bool {
        let cells: Vec<_> = text.split_whitespace().take(MOST_CELLS).collect();
        let starts_a_row = cells.len() > 1 && is_count(cells[0]) && is_count(cells[1]);
        if self.layout.is_none()
            && self.heading_lines < 4
            && !cells.iter().all(|cell| is_numeric(cell))
            && !starts_a_row
        {
            self.heading_lines += 1;
            self.heading.extend(squeezed.chars().take(256));
            return !resembles_a_row(text);
        }
        let (Some(Ok(layout)), Some((_, row)), Some(first)) = (&self.layout, &mut self.open_row, cells.first()) else {
            return false;
        };
        let is_whole = row.len() >= layout.width && !layout.ends_short(row);
        // Each figure has one point, so a break inside it leaves a half without.
        let is_split = row.len() > 2 && row.last().is_some_and(|last| !last.contains('.') || !first.contains('.'));
        let fits = row.len() + cells.len() - usize::from(is_split) <= layout.width;
        if is_whole || starts_a_row || !fits || !cells.iter().all(|cell| is_numeric(cell)) {
            return false;
        }
        if is_split && let Some(last) = row.last_mut() {
            last.push_str(first);
        }
        row.extend(cells.into_iter().skip(is_split.into()).map(String::from));
        true
    }

    pub fn read(&mut self, line: usize, text: &str, squeezed: &str, remarks: &mut Vec<Remark>) {
        if self.continues(text, squeezed) {
            return;
        }
        self.end_row(remarks);
        let cells: Vec<_> = text.split_whitespace().take(MOST_CELLS).collect();
        let figures = cells.iter().filter(|cell| is_numeric(cell)).count();
        if cells.first().is_some_and(|size| is_count(size)) && cells.get(1).is_none_or(|count| is_numeric(count)) {
            self.layout.get_or_insert_with(|| Layout::of(&self.heading, cells.len()));
            self.open_row = Some((line, without_glued_message(cells).into_iter().map(String::from).collect()));
        } else if figures >= 3 {
            remarks.push((line, "this row does not start with a size and a count; the log is damaged".into()));
        }
    }

    fn end_row(&mut self, remarks: &mut Vec<Remark>) {
        let (Some((line, mut cells)), Some(layout)) = (self.open_row.take(), &self.layout) else { return };
        let mut remark = |text: String| remarks.push((line, text));
        let layout = match layout {
            Ok(layout) => layout,
            Err(cause) => return remark((*cause).into()),
        };
        let (has, due) = (cells.len(), layout.columns.len());
        if has < due {
            return remark(format!("this row has {has} of its {due} columns; the log is cut short or damaged"));
        } else if layout.ends_short(&cells) {
            let last = super::run::clipped(&cells.pop().unwrap_or_default());
            remark(format!("this row is cut short in its last figure, {last}, and only the others are read"));
        } else if cells.get(layout.width).is_some_and(|cell| is_numeric(cell)) {
            remark(format!("this row has more figures than its heading names, and only {due} are read"));
        }
        let fields = layout.columns.iter().map(|key| (*key).to_owned()).zip(cells);
        self.rows.push((line, fields.chain(layout.unit.map(|unit| (UNIT.into(), unit.into()))).collect()));
    }

    /// Each row with its line.
    pub fn end(mut self, remarks: &mut Vec<Remark>) -> Vec<(usize, Fields)> {
        self.end_row(remarks);
        self.rows
    }
}

#[test]
fn a_message_is_cut_off_only_a_whole_rate() {
    let read = |rate: &str| without_glued_message(vec!["8", "5", "1.00", "1.00", rate, "keys"])[4..].join(" ");
    assert_eq!(read("0.015104ethernet_read_keys:"), "0.015104");
    assert_eq!(["0.01ethernet", "0.015104e5"].map(read), ["0.01ethernet keys", "0.015104e5 keys"]);
}
