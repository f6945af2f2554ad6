//! `conformance`

use clap::Args;
use device::Device;
use device::conformance::try_api;
use device::pairing::best_of;
use device::verbs::{DeviceCall, VerbsDevice};
use model::error::{Result, failed, require};
use model::units::printable;
use render::console;
use run::control::DEFAULT_TIMEOUT;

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
        // A broken rule panics, and is reported below.
        std::panic::set_hook(Box::new(|_| ()));
        let mut broken = 0;
        let mut printed = console::print(&format!("{} ({})\n", port.name(), port.kind()));
        for api in device.endpoint().port.limits.provider.apis() {
            try_api(&device, api, &mut |rule, fault| {
                broken += usize::from(fault.is_some());
                let verdict = if fault.is_some() { "FAILED" } else { "ok" };
                let fault = fault
                    .map(|fault| format!(": {}", String::from_iter(printable(&fault).chars().take(MOST_FAULT_CHARS))));
                let line = format!("{verdict:<8}{:<6}{rule}{}\n", api.to_string(), fault.unwrap_or_default());
                printed = printed.clone().and(console::print(&line));
            })?;
        }
        match broken {
            0 => printed,
            _ => Err(failed!("{broken} rules were broken; unless the card lacks what they use, please report this")),
        }
    }
}
