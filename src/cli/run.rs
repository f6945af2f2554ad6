//! `run`

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use judge::view::ResultTable;
use model::document::Block;
use model::error::{Result, usage};
use model::input;
use model::plan::suite::{Overrides, Suite, built_in_names};
use model::plan::{Case, ExpectOptions, Label, Plan, parse_label};
use model::report::{Outcome, Report, Status};
use model::units::{counted, format_duration, join, printable};
use render::console;

use super::measure::{Output, RunSettings, Where};

/// Roughly what making queue pairs and reading counters adds to each run.
const SET_UP: Duration = Duration::from_millis(50);

/// What only a suite's `[defaults]` can set.
#[derive(Args)]
struct SuiteSettings {
    #[command(flatten)]
    run: RunSettings,
    #[arg(long, value_parser = parse_label, value_delimiter = ',')]
    label: Vec<Label>,
}

/// A suite, and which of its cases to run how.
#[derive(Args)]
pub struct SuiteChoice {
    #[arg(help = format!("A TOML file, or a built-in suite: {}", built_in_names()))]
    suite: PathBuf,
    /// Run only cases with this text in their name, or in their scenario and verb; may be repeated
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    #[command(flatten)]
    overrides: Overrides,
}

impl SuiteChoice {
    /// `given` wins over the suite's own settings.
    pub fn plan(&self, given: RunSettings) -> Result<(Plan, RunSettings)> {
        let Suite { name, connection: SuiteSettings { run, label }, mut cases } =
            Suite::open(&self.suite, &self.overrides)?;
        let matches = |case: &Case, text: &String| {
            let names = [case.name.clone(), case.scenario.title(&case.params)];
            names.iter().any(|name| name.to_lowercase().contains(&text.to_lowercase()))
        };
        if let Some(idle) = self.filter.iter().find(|text| !cases.iter().any(|case| matches(case, text))) {
            cases.dedup_by(|a, b| a.name == b.name);
            let names = join(cases.iter().take(20).map(|case| printable(&case.name)), ", ");
            return Err(usage!("--filter {idle:?} matches no case; the suite has {names}"));
        }
        cases.retain(|case| self.filter.is_empty() || self.filter.iter().any(|text| matches(case, text)));
        self.overrides.check(&cases)?;
        Ok((Plan { labels: label, ..Plan::new(Some(name), cases)? }, given.or(run)))
    }
}

#[derive(Args)]
#[command(after_help = "Options of lat and bw, such as --repeat or -D, replace the suite's own.")]
pub struct RunArgs {
    #[command(flatten)]
    chosen: SuiteChoice,
    #[command(flatten)]
    place: Where,
    /// List the cases and estimate the time, without running them
    #[arg(long, help_heading = None::<&str>)]
    dry_run: bool,
    /// Run only what this interrupted report lacks [default: the --json file]
    #[arg(long, value_name = "REPORT", help_heading = None::<&str>)]
    resume: Option<Option<PathBuf>>,
    #[command(flatten)]
    expect: ExpectOptions,
    #[command(flatten)]
    settings: RunSettings,
    #[command(flatten)]
    output: Output,
}

impl RunArgs {
    pub fn run(mut self) -> Result<()> {
        let (mut plan, settings) = self.chosen.plan(self.settings.clone())?;
        if plan.has_collectives() {
            return Err(usage!(
                "a collective needs a mesh; use `rdmabench mesh run`, or choose other cases with --filter"
            ));
        }
        plan.expect(&self.expect.expect);
        settings.soak.apply(&mut plan)?;
        if let (Some(path), false) = (&self.output.json, self.dry_run) {
            self.keep_unfinished(path)?;
        }
        let report = match self.resume.clone().map(|path| path.or(self.output.json.clone())) {
            None => Report::new(console::command_line()),
            Some(None) => return Err(usage!("--resume needs the report: give its file, or --json FILE")),
            Some(Some(path)) => {
                let earlier =
                    Report::read(&path)?.resume(&plan).map_err(|reason| usage!("{}: {reason}", path.display()))?;
                console::note(&format!(
                    "resuming: {} of {} runs are left",
                    earlier.lacks(&plan).len(),
                    plan.runs().len()
                ));
                input::allow_replacing(&path);
                self.output.json.get_or_insert(path);
                earlier
            }
        };
        if self.dry_run {
            self.place.check_count(&plan)?;
            return console::print(&preview(&plan, &report));
        }
        let far_end = settings.far_end(&plan, &self.place)?;
        self.output.run(&plan, far_end, &settings.soak, self.output.journal_of(report)?)
    }

    /// Refuses to start afresh in the file of a run that was cut short.
    fn keep_unfinished(&self, path: &Path) -> Result<()> {
        let is_resumed = match &self.resume {
            Some(Some(resumed)) => resumed.canonicalize().ok() == path.canonicalize().ok(),
            resumed => resumed.is_some(),
        };
        if is_resumed || !path.is_file() || input::was_read(path) || self.output.takes_stdout() {
            return Ok(());
        }
        let finished = Report::read(path).map_or(0, |earlier| earlier.runs_to_resume_from());
        input::allow_replacing(path);
        if finished > 0 {
            return Err(usage!(
                "{} holds {} of a suite that was cut short; add --resume to go on with it, or delete it to start afresh",
                path.display(),
                counted(finished as u64, "finished run")
            ));
        }
        Ok(())
    }
}

fn preview(plan: &Plan, report: &Report) -> String {
    let blank = |case: &Case| {
        if let Err(reason) = case.check() {
            return Outcome::ended_by(case, Status::Skipped, &reason);
        }
        let mut blank = Outcome::new(case);
        if case.list_is_default {
            blank.params.traffic.post_list = case.usual_list();
        }
        blank
    };
    let blanks: Vec<_> = plan.cases.iter().map(blank).collect();
    let results = ResultTable::new(&blanks, false).without_figures();
    let table = render::text::write(&Block::Listing(results.table(&blanks)).into(), console::width(false));
    let runs: Vec<_> = report
        .lacks(plan)
        .into_iter()
        .filter(|run| blanks[run.case].is_ok())
        .map(|run| &plan.cases[run.case])
        .collect();
    let seconds: f64 = runs.iter().map(|case| (case.expected_time() + SET_UP).as_secs_f64()).sum();
    let time = format_duration(Duration::from_secs(seconds.ceil() as u64));
    let estimate = match runs.iter().filter(|case| case.params.length.iters.is_some()).count() {
        0 => format!("about {time}"),
        counted => format!("at least {time}: {counted} of them end by count, so their time depends on the link"),
    };
    let name = printable(plan.suite.as_deref().unwrap_or_default());

    format!("suite: {name}\n{}\n\n{table}\n{} cases, {} runs, {estimate}\n", results.shared, blanks.len(), runs.len())
}
