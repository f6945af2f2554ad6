//! `conformance`

use clap::Args;
use device::Device;
use device::conformance::try_api;
use device::pairing::best_of;
use device::verbs::{DeviceCall, VerbsDevice};
use link::control::DEFAULT_TIMEOUT;
use model::error::{Result, failed, require};
use model::units::printable;
use render::console;

use super::measure::DeviceOptions;

/// A rule that compares buffers prints them whole.
const MOST_FAULT_CHARS: usize = 300;

#[derive(Args)]
pub struct Conformance {
    #[command(flatten)]
    device: DeviceOptions,
}

impl Conformance {
    pub fn run(self) -> Result<()> {
        let endpoint = best_of(&self.device.selection().candidates(None)?)?.clone();
        let port = endpoint.port.clone();
        require!(
            !port.is_simulated() && !port.attachment.iwarp && !port.attachment.efa,
            "these rules are for InfiniBand and RoCE, and {} is {}; use `rdmabench check`",
            port.name(),
            port.kind()
        );
        let device = DeviceCall::start(&port.device, || VerbsDevice::open(endpoint)).finish(DEFAULT_TIMEOUT)?;

        let mut broken = 0;
        let mut printed = console::print(&format!("{} ({})\n", port.name(), port.kind()));
        for api in device.endpoint().port.limits.provider.apis() {
            try_api(&device, api, &mut |rule, kept| {
                let name = api.to_string();
                let line = match kept {
                    Ok(()) => format!("ok      {name:<6}{rule}\n"),
                    Err(fault) => {
                        broken += 1;
                        let fault = String::from_iter(printable(&fault.to_string()).chars().take(MOST_FAULT_CHARS));
                        format!("FAILED  {name:<6}{rule}: {fault}\n")
                    }
                };
                printed = printed.clone().and(console::print(&line));
            })?;
        }
        match broken {
            0 => printed,
            _ => Err(failed!("{broken} rules were broken; unless the card lacks what they use, please report this")),
        }
    }
}
