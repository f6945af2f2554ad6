//! `accept`

use std::time::Duration;

use clap::Args;
use device::host::signals;
use model::error::Result;
use model::hardware::RailChoice;
use model::plan::acceptance::AcceptOptions;

use super::measure::{ConnectionArgs, Output, Where};

const USUAL_DURATION: Duration = Duration::from_secs(3);

#[derive(Args)]
#[command(after_help = "It takes every rail, unless -d names one port. Exit status: 0 PASS; 3 FAIL.")]
pub struct Accept {
    #[command(flatten)]
    place: Where,
    #[command(flatten)]
    options: AcceptOptions,
    #[command(flatten)]
    connection: ConnectionArgs,
    #[command(flatten)]
    output: Output,
}

impl Accept {
    pub fn run(self) -> Result<()> {
        let acceptance = self.options.acceptance(USUAL_DURATION)?;
        let mut client_config = self.connection.client_config(vec![self.place.target()?])?;
        let selection = &mut client_config.selection;
        if selection.device.is_none() && selection.server_device.is_none() && selection.rails.is_none() {
            selection.rails = Some(RailChoice::All);
        }
        let mut journal = self.output.journal()?;
        signals::catch()?;
        let mut live = self.output.live().without_rows();
        let ending = run::strategy::accept(&acceptance, &client_config, &mut journal, &mut live);
        live.end(&mut journal, ending)
    }
}
