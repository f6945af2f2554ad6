//! The table of results. Its columns follow from the cases, so rows can be printed as they come.

use judge::best_rows;
use judge::settings::{self, Setting};
use model::plan::Scenario;
use model::report::{Expectation, Outcome, Report, Status, Throughput};
use model::stats::{Definition, Latency};
use model::units::{format_gbits, format_nanos, format_rate, format_size, printable};

type Cell = Box<dyn Fn(&Outcome) -> Option<String> + Send>;

pub(super) struct Column {
    pub heading: &'static str,
    pub width: usize,
    pub is_text: bool,
    pub cell: Cell,
}

pub struct Table {
    pub(super) columns: Vec<Column>,
    /// The columns before this one say which case a row is.
    pub(super) first_figure: usize,
    pub(super) names_workloads: bool,
    /// Known only once all have run.
    best_cases: Vec<usize>,
    /// The settings that all rows share.
    pub constant: String,
}

pub struct Row {
    pub cells: Vec<String>,
    /// Why the row has no figures, or why they do not count.
    pub remark: Option<String>,
}

fn figure(heading: &'static str, width: usize, cell: impl Fn(&Outcome) -> Option<String> + Send + 'static) -> Column {
    Column { heading, width: width.max(heading.len()), is_text: false, cell: Box::new(cell) }
}

fn time(heading: &'static str, nanos: fn(&Latency) -> Option<u64>) -> Column {
    figure(heading, 8, move |outcome| nanos(outcome.latency.as_ref()?).map(|nanos| format_nanos(nanos as f64)))
}

impl Table {
    pub fn of(report: &Report) -> Self {
        let best_cases = best_rows(report).iter().map(|best| best.first.case).collect();
        Self { best_cases, ..Self::new(&report.results, report.results.iter().any(|outcome| outcome.repeat > 1)) }
    }

    /// `cases` need hold no figures yet.
    pub fn new(cases: &[Outcome], has_repeats: bool) -> Self {
        let any = |is: fn(&Outcome) -> bool| cases.iter().any(is);
        let fitted = |heading, cell: Cell| {
            let width = cases.iter().filter_map(&cell).map(|text| text.chars().count()).max().unwrap_or(0);
            figure(heading, width.min(72), cell)
        };
        let (mut varied, constant) = (settings::varied(cases.iter()), settings::shared(cases.iter()));
        // It is too long for a column.
        let names_workloads = varied.iter().any(|setting| setting.heading == "workload");
        varied.retain(|setting| setting.heading != "workload");
        let mut columns =
            vec![Column { is_text: true, ..fitted("case", Box::new(|outcome| Some(printable(&outcome.name)))) }];
        if any(|case| case.name != case.scenario.title(&case.params)) {
            let kind = |outcome: &Outcome| Some(outcome.scenario.title(&outcome.params));
            columns.push(Column { is_text: true, ..fitted("test", Box::new(kind)) });
        }
        let of_setting = |setting: &'static Setting| fitted(setting.heading, Box::new(setting.value));
        columns.extend(varied.into_iter().map(of_setting));
        columns.push(fitted("size", Box::new(|outcome| Some(format_size(outcome.params.traffic.size_bytes)))));
        let is_open_loop = any(|case| case.scenario.is_open_loop());
        columns.extend(
            is_open_loop.then(|| figure("offered", 9, |outcome| outcome.params.load.rate_per_sec.map(format_rate))),
        );
        if any(|case| case.ends.is_some()) {
            columns.push(figure("from", 4, |outcome| Some(outcome.ends.as_ref()?.client.rank.to_string())));
            columns.push(figure("to", 4, |outcome| Some(outcome.ends.as_ref()?.server.rank.to_string())));
        }
        columns.extend(has_repeats.then(|| figure("run", 3, |outcome| Some(outcome.repeat.to_string()))));
        let first_figure = columns.len();
        let only_latency = !any(|case| case.scenario != Scenario::Lat);
        if only_latency {
            columns.push(time("min", |latency| latency.min_ns));
            columns.push(figure("mean", 8, |outcome| outcome.latency.as_ref()?.mean_ns.map(format_nanos)));
        } else {
            columns.push(figure("bandwidth", 12, |outcome| outcome.flow.gbits_per_sec.map(format_gbits)));
            columns.push(figure("messages", 9, |outcome| outcome.flow.messages_per_sec.map(format_rate)));
        }
        columns.extend([time("p50", |latency| latency.p50_ns), time("p99", |latency| latency.p99_ns)]);
        columns.extend([time("p99.9", |latency| latency.p999_ns), time("max", |latency| latency.max_ns)]);
        columns.extend(
            is_open_loop
                .then(|| figure("unsent", 8, |outcome| Some(outcome.load.as_ref()?.unsent_messages.to_string()))),
        );
        if any(|case| case.scenario == Scenario::Capacity) {
            columns.push(figure("meets", 3, |outcome| {
                outcome.load.as_ref()?.slo_met.map(|met| if met { "yes" } else { "no" }.into())
            }));
        }
        if any(|case| !case.params.traffic.transport.is_reliable()) {
            columns.push(figure("lost", 7, |outcome| outcome.lost_messages.map(|lost| lost.to_string())));
        }
        if any(|case| case.params.run.verify) {
            columns.push(figure("verified", 3, |outcome| {
                outcome.verified.map(|good| if good { "yes" } else { "NO" }.into())
            }));
        }
        let definition = |outcome: &Outcome| Some(outcome.latency.as_ref()?.definition.label().to_owned());
        columns.push(Column { is_text: true, ..figure("latency is", 0, definition) });
        Self { columns, first_figure, names_workloads, best_cases: Vec::new(), constant }
    }

    pub fn without_figures(mut self) -> Self {
        self.columns.truncate(self.first_figure);
        self
    }

    pub fn headings(&self) -> Row {
        Row { cells: self.columns.iter().map(|column| column.heading.to_owned()).collect(), remark: None }
    }

    pub fn are_text(&self) -> impl Iterator<Item = bool> {
        self.columns.iter().map(|column| column.is_text)
    }

    /// A result's row, and one for each of its rails, directions and threads.
    pub fn rows(&self, outcome: &Outcome) -> Vec<Row> {
        let error = outcome.error.as_ref().map(|error| format!("{}: {}", outcome.status, printable(error)));
        let remark = error
            .into_iter()
            .chain(outcome.expectations.iter().filter_map(Expectation::miss).map(|miss| format!("MISSED: {miss}")))
            .chain(outcome.shortfall())
            .chain(self.best_cases.contains(&outcome.case).then(|| "best".into()))
            .reduce(|all, next| format!("{all}; {next}"));
        let has_figures = outcome.flow != Throughput::default() || outcome.latency.is_some();
        let columns = &self.columns[..if has_figures { self.columns.len() } else { self.first_figure }];
        let cells = columns.iter().map(|column| (column.cell)(outcome).unwrap_or_else(|| "-".into())).collect();
        let directions =
            outcome.details.directions.iter().map(|way| (format!("from {}", way.from), way.flow, &way.latency));
        let threads = outcome.details.threads.iter();
        let threads = threads
            .map(|thread| (format!("sent by {} core {}", thread.role, thread.cpu), thread.flow, &thread.latency));
        let is_long = outcome.params.has_long_mix();
        let mix = outcome.load.iter().flat_map(|load| &load.parts).chain(&outcome.details.parts).filter(|_| !is_long);
        let mix = mix.map(|each| {
            (format!("{} of {}", each.part.op, format_size(each.part.size_bytes)), each.flow, &each.latency)
        });
        let verbs = outcome.details.verbs.iter().filter(|_| is_long);
        let mix = mix.chain(verbs.map(|each| (format!("each {}", each.op), each.flow, &each.latency)));
        // A search has rows enough.
        let posted = outcome.load.iter().filter(|_| outcome.scenario == Scenario::Load);
        let posted = posted.map(|load| {
            (Definition::PostToCompletion.label().to_owned(), Throughput::default(), &load.post_to_completion)
        });
        let part = |flow: Throughput, latency: &Option<Latency>| Outcome {
            flow,
            latency: latency.clone(),
            lost_messages: None,
            verified: None,
            load: None,
            ..outcome.clone()
        };
        let row = |(label, flow, latency): (String, _, _)| self.part(&label, &part(flow, latency));
        let rails = outcome.rails.iter().map(|rail| {
            let note = if rail.status == Status::Failed {
                " FAILED"
            } else if rail.lags {
                " LAGS"
            } else {
                ""
            };
            let figures = Outcome {
                lost_messages: rail.lost_messages,
                verified: rail.verified,
                ..part(rail.flow, &rail.latency)
            };
            self.part(&(printable(&rail.name()) + note), &figures)
        });
        let receivers = outcome.details.receivers.iter().filter(|_| outcome.details.receivers.len() > 1).map(|each| {
            let figures = Outcome { lost_messages: Some(each.lost_messages), ..part(each.flow, &None) };
            self.part(&format!("at {}", printable(&each.name())), &figures)
        });
        let parts = posted.chain(mix).map(row).chain(rails).chain(receivers).chain(directions.chain(threads).map(row));
        std::iter::once(Row { cells, remark }).chain(parts).collect()
    }

    fn part(&self, label: &str, part: &Outcome) -> Row {
        let figures = self.columns[self.first_figure..self.columns.len() - 1].iter();
        let mut cells = vec![String::new(); self.first_figure];
        cells.extend(figures.map(|column| (column.cell)(part).unwrap_or_default()));
        cells.push(label.to_owned());
        Row { cells, remark: None }
    }
}
