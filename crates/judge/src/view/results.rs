//! The table of results. Its columns follow from the cases, so rows can be made as the runs end.

use model::document::ColumnKind::{self, Figure, Name, Prose, Setting, Word};
use model::document::{Cell, Column, Row, Table};
use model::plan::{Metric, Scenario};
use model::report::collective::Collective;
use model::report::{Expectation, Outcome, Report, Status, Throughput};
use model::stats::{Definition, Latency};
use model::units::{format_bytes, format_gbits, format_nanos, format_rate, format_size, join};

use super::conclusions::mean_size;
use super::phases;
use crate::best::best_rows;
use crate::settings::{self, THREADS, WORKLOAD};

/// A longer name pushes its own row out of line, and no other.
const MOST_WIDTH: usize = 72;

/// When a column leaves the rows of a terminal that is too narrow.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Leaves {
    /// It is the same in every row, or nearly, and so loses nothing by going above them.
    AtOnce,
    /// A failed check has its own remark.
    Verified,
    FarTail,
    SlowerSetting,
    MinorFigure,
    /// It changes from each row to the next.
    FastestSetting,
    Mean,
    Messages,
    Last,
    Never,
}

struct Field {
    column: Column,
    leaves: Leaves,
    cell: Box<dyn Fn(&Outcome) -> Cell + Send>,
}

impl Field {
    fn new<C: Into<Cell>>(heading: &str, kind: ColumnKind, cell: impl Fn(&Outcome) -> C + Send + 'static) -> Self {
        let cell = Box::new(move |outcome: &Outcome| cell(outcome).into());
        Self { column: Column::new(heading, kind), leaves: Leaves::Never, cell }
    }

    fn time(heading: &str, nanos: fn(&Latency) -> Option<u64>) -> Self {
        Self::new(heading, Figure, move |run| Some(format_nanos(nanos(run.latency.as_ref()?)? as f64))).wide(8)
    }

    fn wide(mut self, width: usize) -> Self {
        self.column.width = self.column.width.max(width);
        self
    }

    fn leaving(self, leaves: Leaves) -> Self {
        Self { leaves, ..self }
    }
}

pub struct ResultTable {
    fields: Vec<Field>,
    /// Known only once all have run.
    best_cases: Vec<usize>,
    /// The settings that all rows share.
    pub shared: String,
    /// Otherwise the first run's cores are not those of the rest.
    shares_threads: bool,
}

/// The columns that say which case a row is.
fn case_fields(cases: &[Outcome]) -> Vec<Field> {
    let as_it_is = |text: String| Cell { in_words: Some(text.clone()), ..text.into() };
    let mut fields = vec![Field::new("case", Name, move |run| as_it_is(run.name.clone()))];
    if cases.iter().any(|case| case.name != case.scenario.title(&case.params)) {
        fields.push(Field::new("test", Name, move |run| as_it_is(run.scenario.title(&run.params))));
    }
    for setting in settings::varied(cases.iter()).into_iter().filter(|setting| **setting != WORKLOAD) {
        fields.push(Field::new(setting.heading, Setting, setting.value));
    }
    fields.push(Field::new("size", Setting, |run| {
        if run.scenario == Scenario::Setup && run.params.traffic.size_bytes == 0 {
            return Cell { in_words: Some(String::new()), ..Cell::default() };
        } else if run.params.load.mix.is_empty() {
            return format_size(run.params.traffic.size_bytes).into();
        }
        // A mix has its sizes in its name.
        Cell { in_words: Some(String::new()), ..mean_size(run.params.mean_size().round() as u64).into() }
    }));
    if cases.iter().any(|case| case.scenario == Scenario::Kv) {
        fields.push(Field::new("descriptors", Setting, |run| run.params.descriptors().map(|count| count.to_string())));
        fields.push(Field::new("request", Setting, |run| run.params.request_bytes().map(format_bytes)));
    }
    for field in &mut fields {
        let texts: Vec<_> = cases.iter().map(|case| (field.cell)(case).text).collect();
        let longest = texts.iter().map(|text| text.chars().count()).max().unwrap_or(0);
        field.column.width = field.column.width.max(longest.min(MOST_WIDTH));
        field.leaves = if texts.iter().all(|text| *text == texts[0]) { Leaves::AtOnce } else { Leaves::SlowerSetting };
    }
    if let Some(fastest) = fields.iter_mut().rfind(|field| field.leaves == Leaves::SlowerSetting) {
        fastest.leaves = Leaves::FastestSetting;
    }
    fields
}

/// The columns that tell the runs of one case apart.
fn run_fields(cases: &[Outcome], has_repeats: bool) -> Vec<Field> {
    let mut fields = Vec::new();
    if cases.iter().any(|case| case.scenario.is_open_loop()) {
        fields.push(Field::new("offered", Setting, |run| run.params.load.rate_per_sec.map(format_rate)).wide(9));
    }
    if cases.iter().any(|case| case.ends.is_some()) {
        fields.push(Field::new("from", Setting, |run| Some(run.ends.as_ref()?.client.rank.to_string())));
        fields.push(Field::new("to", Setting, |run| Some(run.ends.as_ref()?.server.rank.to_string())).wide(4));
    }
    if has_repeats {
        fields.push(Field::new("run", Setting, |run| run.repeat.to_string()));
    }
    fields
}

fn figure_fields(cases: &[Outcome]) -> Vec<Field> {
    let any = |is: fn(&Outcome) -> bool| cases.iter().any(is);
    let mut fields = Vec::new();
    let are_collectives = !any(|case| case.scenario != Scenario::Collective);
    if any(|case| case.scenario == Scenario::Collective) {
        fields.extend(collective_fields());
    }
    if are_collectives {
        fields.push(Field::new("mean", Figure, |run| run.collective.as_ref()?.time_ns.map(format_nanos)).wide(8));
    } else if any(|case| !matches!(case.scenario, Scenario::Lat | Scenario::Setup)) {
        let bandwidth = Field::new("bandwidth", Figure, |run| run.flow.gbits_per_sec.map(format_gbits));
        let messages = Field::new("messages", Figure, |run| run.flow.messages_per_sec.map(format_rate));
        fields.extend([bandwidth.wide(12).leaving(Leaves::Last), messages.wide(9).leaving(Leaves::Messages)]);
    } else {
        if any(|case| case.scenario == Scenario::Setup) {
            fields.push(
                Field::new("count", Figure, |run| Some(run.latency.as_ref()?.count.to_string()))
                    .wide(7)
                    .leaving(Leaves::Messages),
            );
        }
        let mean = Field::new("mean", Figure, |run| run.latency.as_ref()?.mean_ns.map(format_nanos));
        fields.extend([Field::time("min", |it| it.min_ns).leaving(Leaves::Last), mean.wide(8).leaving(Leaves::Mean)]);
    }
    if any(|case| case.scenario == Scenario::Kv) {
        let contiguous = |run: &Outcome| run.kv.as_ref()?.contiguous_gbits_per_sec.map(format_gbits);
        fields.push(Field::new("contiguous", Figure, contiguous).wide(12).leaving(Leaves::Mean));
        fields.push(Field::new("limit", Figure, |run| Some(run.kv.as_ref()?.limit?.to_string())).leaving(Leaves::Last));
    }
    if are_collectives {
        // Some tens of rounds have no tail to speak of.
        fields.push(Field::time("p50", |latency| latency.p50_ns).leaving(Leaves::FarTail));
        fields.push(Field::time("max", |latency| latency.max_ns).leaving(Leaves::Last));
    } else {
        fields.extend([Field::time("p50", |latency| latency.p50_ns), Field::time("p99", |latency| latency.p99_ns)]);
        if any(|case| !matches!(case.scenario, Scenario::Kv | Scenario::Setup)) {
            fields.push(Field::time("p99.9", |latency| latency.p999_ns).leaving(Leaves::FarTail));
        }
        fields.push(Field::time("max", |latency| latency.max_ns).leaving(Leaves::MinorFigure));
    }
    if any(|case| case.scenario.is_open_loop()) {
        let unsent = Field::new("unsent", Figure, |run| Some(run.load.as_ref()?.unsent_messages.to_string()));
        fields.push(unsent.wide(8).leaving(Leaves::MinorFigure));
    }

    if any(|case| !case.params.traffic.transport.is_reliable()) {
        fields.push(Field::new("lost", Figure, |run| run.lost_messages.map(|lost| lost.to_string())).wide(7));
    }
    if any(|case| case.params.run.verify) {
        fields.push(
            Field::new("verified", Figure, |run| Some(if run.verified? { "yes" } else { "NO" }.to_owned()))
                .leaving(Leaves::Verified),
        );
    }
    if !are_collectives {
        let longest = Definition::PostToCompletion.label().len();
        fields.push(Field::new("latency is", Word, definition).wide(longest).leaving(Leaves::AtOnce));
    }
    fields
}

fn collective_fields() -> [Field; 3] {
    let gbytes = |heading, figure: fn(&Collective) -> Option<f64>| {
        let cell = move |run: &Outcome| Some(Metric::BusbwGbytesPerSec.format(figure(run.collective.as_ref()?)?));
        Field::new(heading, Figure, cell).wide(12)
    };
    let share = |run: &Outcome| Some(format!("{:.1}%", run.collective.as_ref()?.share_of_rails? * 100.0));
    [
        gbytes("algbw", |figures| figures.algbw_gbytes_per_sec).leaving(Leaves::Mean),
        gbytes("busbw", |figures| figures.busbw_gbytes_per_sec),
        Field::new("of rails", Figure, share).leaving(Leaves::Messages),
    ]
}

fn definition(run: &Outcome) -> Cell {
    let mut cell = Cell::from(run.latency.as_ref().map(|latency| latency.definition.label().to_owned()));
    // A run with no figures stays under the same line as its neighbours.
    if !run.is_ok() {
        cell.in_words = Some(format!("latency is {}", run.scenario.latency_definition(run.params.traffic.op).label()));
    }
    cell
}

impl ResultTable {
    pub fn of(report: &Report) -> Self {
        let best_cases = best_rows(report).iter().map(|best| best.first.case).collect();
        Self { best_cases, ..Self::new(&report.results, report.results.iter().any(|outcome| outcome.repeat > 1)) }
    }

    /// `cases` need hold no figures yet.
    pub fn new(cases: &[Outcome], has_repeats: bool) -> Self {
        let mut fields = case_fields(cases);
        fields.extend(run_fields(cases, has_repeats));
        fields.extend(figure_fields(cases));
        if WORKLOAD.varies(cases.iter()) {
            fields.push(Field::new(WORKLOAD.heading, Prose, WORKLOAD.value));
        }
        let mut leaving: Vec<_> = fields.iter_mut().filter(|field| field.leaves != Leaves::Never).collect();
        leaving.sort_by_key(|field| field.leaves);
        for (turn, field) in leaving.into_iter().enumerate() {
            field.column.gives_way = Some(if field.leaves == Leaves::AtOnce { 0 } else { turn + 1 });
        }
        let shares_threads = !THREADS.varies(cases.iter());
        Self { fields, best_cases: Vec::new(), shared: settings::shared(cases.iter()), shares_threads }
    }

    pub fn without_figures(mut self) -> Self {
        self.fields.retain(|field| !matches!(field.column.kind, Figure | Word));
        self
    }

    pub fn columns(&self) -> Vec<Column> {
        self.fields.iter().map(|field| field.column.clone()).collect()
    }

    pub fn table<'a>(&self, results: impl IntoIterator<Item = &'a Outcome>) -> Table {
        Table { columns: self.columns(), rows: results.into_iter().map(|outcome| self.row(outcome)).collect() }
    }

    /// What all rows share. `first` says which cores were used.
    pub fn shared_settings(&self, first: &Outcome) -> String {
        let mut words = self.shared.clone();
        if first.is_ok() && first.ends.is_none() && self.shares_threads {
            for (role, cores) in [("client", &first.params.run.cpus), ("server", &first.params.run.server_cpus)] {
                if !cores.is_empty() {
                    words += &format!(", {role} on core {}", join(cores, ","));
                }
            }
        }
        words
    }

    pub fn row(&self, outcome: &Outcome) -> Row {
        let has_figures = outcome.flow != Throughput::default() || outcome.latency.is_some();
        let mut row = Row::default();
        for field in &self.fields {
            let mut cell = (field.cell)(outcome);
            if !has_figures && matches!(field.column.kind, Figure | Word) {
                cell.text.clear();
            }
            row.cells.push(cell);
        }
        row.remark = self.remark(outcome);
        row.is_skipped = outcome.status == Status::Skipped;
        row.parts = parts(outcome).into_iter().map(|(name, part)| self.part_row(name, &part)).collect();
        row.inset = phases::table(&outcome.details.phases);
        row
    }

    fn remark(&self, outcome: &Outcome) -> Option<String> {
        let mut remarks = Vec::from_iter(outcome.error.as_ref().map(|error| format!("{}: {error}", outcome.status)));
        remarks.extend(outcome.expectations.iter().filter_map(Expectation::miss).map(|miss| format!("MISSED: {miss}")));
        remarks.extend(outcome.shortfall());
        if let Some(Collective { slowest: Some(slow), also_slow, .. }) = &outcome.collective {
            remarks.push(slow.to_string());
            remarks.extend((!also_slow.is_empty()).then(|| format!("{} more", also_slow.len())));
        }
        if outcome.is_search_step() && outcome.load.as_ref().is_some_and(|load| load.slo_met == Some(false)) {
            remarks.push("beyond the objective".into());
        }
        if self.best_cases.contains(&outcome.case) {
            remarks.push("best".into());
        }
        (!remarks.is_empty()).then(|| remarks.join("; "))
    }

    fn part_row(&self, name: String, part: &Outcome) -> Row {
        let cell = |field: &Field| {
            let cell = (field.cell)(part);
            if field.column.kind == Figure && !cell.is_blank() { cell } else { Cell::default() }
        };
        Row { remark: Some(name), ..Row::new(self.fields.iter().map(cell)) }
    }
}

/// Each share of a result, with its name.
fn parts(outcome: &Outcome) -> Vec<(String, Outcome)> {
    let part = |flow: Throughput, latency: &Option<Latency>| outcome.part(flow, latency.clone());
    let details = &outcome.details;
    let mut parts = Vec::new();
    // A search has rows enough without this one.
    if let (Scenario::Load, Some(load)) = (outcome.scenario, &outcome.load) {
        parts
            .push((Definition::PostToCompletion.label().into(), part(Throughput::default(), &load.post_to_completion)));
    }
    if outcome.params.has_long_mix() {
        for verb in &details.verbs {
            parts.push((format!("each {}", verb.op), part(verb.flow, &verb.latency)));
        }
    } else {
        for each in outcome.load.iter().flat_map(|load| &load.parts).chain(&details.parts) {
            parts.push((
                format!("{} of {}", each.part.op, format_size(each.part.size_bytes)),
                part(each.flow, &each.latency),
            ));
        }
    }
    for rail in &outcome.rails {
        let mark = match rail.status {
            Status::Failed => " FAILED",
            _ if rail.lags => " LAGS",
            _ => "",
        };
        let own =
            Outcome { lost_messages: rail.lost_messages, verified: rail.verified, ..part(rail.flow, &rail.latency) };
        parts.push((rail.name() + mark, own));
    }
    if details.receivers.len() > 1 {
        for receiver in &details.receivers {
            let own = Outcome { lost_messages: Some(receiver.lost_messages), ..part(receiver.flow, &None) };
            parts.push((format!("at {}", receiver.name()), own));
        }
    }
    for way in &details.directions {
        parts.push((format!("from {}", way.from), part(way.flow, &way.latency)));
    }
    for thread in &details.threads {
        parts.push((format!("sent by {} core {}", thread.role, thread.cpu), part(thread.flow, &thread.latency)));
    }
    parts
}
