//! `check`

use std::path::{Path, PathBuf};

use clap::Args;
use device::host::signals;
use model::error::Result;
use model::hardware::USUAL_PATHS;
use model::output::{OutputFile, OutputKind};
use model::plan::acceptance::PathsOption;
use model::plan::{GivenFlags, scope};
use render::console;
use run::strategy::{CheckReport, CheckStep};

use super::measure::{ConnectionArgs, Where};

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    place: Where,
    /// Write the steps as JSON [default: to standard output]
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-", help_heading = None::<&str>)]
    json: Option<PathBuf>,
    #[command(flatten)]
    paths: PathsOption,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    path: GivenFlags<{ scope::CHECK }>,
}

impl Check {
    pub fn run(self) -> Result<()> {
        let params = self.path.one_of_each("a check")?;
        let paths = self.paths.given_with(&params)?;
        let mut client_config = self.connection.client_config(vec![self.place.target()?])?;
        client_config.selection.probing.pkey_index = params.path.pkey_index;
        client_config.selection.probing.paths = (params.path.flow_label == 0).then(|| paths.unwrap_or(USUAL_PATHS));
        let is_piped = self.json.as_deref() == Some(Path::new("-"));
        let file = match &self.json {
            Some(path) if !is_piped => Some(OutputFile::claim("--json", path, OutputKind::Check)?),
            _ => None,
        };
        let mut check_report = CheckReport::default();
        let mut printed = Ok(());
        let mut say = |line: &str| {
            if is_piped {
                console::note(line);
            } else if let Err(error) = console::print(&format!("{line}\n")) {
                printed = Err(error);
            }
        };
        let mut show = |step: &CheckStep| {
            let verdict = if !step.ok {
                "FAILED"
            } else if step.could_tell {
                "ok"
            } else {
                "unknown"
            };
            say(&format!("{verdict:<8}{:<20}{}", step.name, step.detail));
        };
        signals::catch()?;
        let ending = check_report.run(&client_config, &params, paths, &mut show);
        if ending.is_ok() {
            say(&check_report.figures_in_words());
        }
        for warning in &check_report.warnings {
            console::note(&format!("warning: {}", warning.message));
        }
        let saved = match file {
            Some(file) => file.save(format!("{:#}\n", serde_json::json!(check_report)).as_bytes()),
            None if is_piped => console::print_json(&check_report),
            None => Ok(()),
        };
        saved.and(ending).and(printed)
    }
}
