//! All that concerns perftest: its flags, its output and its logs. It only translates: flags into a
//! plan, and results into perftest's layout. The runner does the rest.

mod flags;
pub mod import;
mod layout;
pub mod outputs;
mod peer;
mod printer;
mod program;
mod translate;

use std::ffi::OsString;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;

use self::flags::Flags;
pub use self::peer::ask_for_server;
use self::printer::Printer;
pub use self::program::Program;
use crate::analysis::limits::check_best;
use crate::control::perftest::PerftestListener;
use crate::control::{Address, DEFAULT_PORT, DEFAULT_TIMEOUT, listen};
use crate::device::{PortSelection, near_gpu};
use crate::error::{Result, usage};
use crate::host::{console, signals};
use crate::plan::{Plan, Role, Scenario};
use crate::report::{Journal, Report};
use crate::runner::perftest::PerftestPeer;
use crate::runner::{self, ClientConfig, Server, Target};
use crate::scenario::ServerLimits;

/// The program that this process's own name stands for.
pub fn called_as(name: &Path) -> Option<Program> {
    Program::parse(name.file_name()?.to_str()?).ok()
}

pub fn run(program: Program, words: &[OsString]) -> Result<()> {
    let flags = Flags::read(program, words)?;
    if flags.version {
        return console::print_verbatim(&format!("Version: {} (rdmabench)\n", env!("CARGO_PKG_VERSION")));
    }
    let plan = flags.plan(program)?;
    if program.scenario == Scenario::Lat && flags.tx_depth.is_some_and(|depth| depth > 1) {
        console::note("note: -t has no effect here, since latency is measured one message at a time");
    }
    let selection = PortSelection {
        device: flags.device.clone(),
        port: Some(flags.ib_port),
        gid_index: flags.gid_index,
        needs_ipv6: flags.ipv6,
        ..Default::default()
    };
    flags.json.iter().try_for_each(|path| outputs::check_output(path))?;
    let mut journal = Journal::new(Report::new(console::command_line()), flags.json.as_deref())?;
    let mut printer = Printer::new(&flags, &plan, if flags.host.is_some() { Role::Client } else { Role::Server })?;
    let perftest = Some(PerftestPeer { run: flags.shared(program), may_be_rdmabench: true });
    let config =
        ClientConfig { targets: Vec::new(), selection, token: None, timeout: DEFAULT_TIMEOUT, store: None, perftest };
    signals::catch()?;
    let ending = match &flags.host {
        Some(host) => {
            let targets = vec![Target::Host(address(&flags, host.clone())?)];
            runner::sweep(&plan, &ClientConfig { targets, ..config }, &mut journal, &mut printer)
        }
        None => serve(&flags, &plan, config, &mut journal, &mut printer),
    };
    let printed = printer.end(&journal.report);
    ending.and(printed).and_then(|()| check_best(&journal.report, &flags.limits()))
}

fn address(flags: &Flags, host: Address) -> Result<Address> {
    let mut address = Address { source: flags.bind_source_ip, ..host.with_port(flags.port)? };
    if flags.ipv6_addr {
        let found = address.resolve(DEFAULT_TIMEOUT)?.into_iter().find(SocketAddr::is_ipv6);
        address.host =
            found.ok_or_else(|| usage!("{address} has no IPv6 address; leave out --ipv6-addr"))?.ip().to_string();
    }
    Ok(address)
}

fn serve(
    flags: &Flags,
    plan: &Plan,
    config: ClientConfig,
    journal: &mut Journal,
    printer: &mut Printer,
) -> Result<()> {
    let selection = &config.selection;
    let candidates = selection.candidates(None)?;
    if let Some((driver, which)) = flags.gpu().and_then(|own| own.gpu.0) {
        near_gpu::choose(&[&candidates[0].port], driver, which)?;
    }
    let port = flags.port.unwrap_or(DEFAULT_PORT);
    let (listener, _) = listen(flags.bind_source_ip.map(|ip| SocketAddr::new(ip, port)), port)?;
    let any = if flags.ipv6_addr { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
    let cm_address = (flags.rdma_cm || flags.com_rdma_cm).then(|| SocketAddr::new(flags.bind_source_ip.unwrap_or(any), port));
    let server = Server {
        cpus: flags.cores()?,
        gpu: flags.gpu(),
        once: true,
        perftest: Some(PerftestListener::new(cm_address)),
        ..Server::new(selection.clone(), ServerLimits::NONE)
    };
    if flags.output.is_none() {
        console::print_verbatim(&format!("\n{0}\n* Waiting for client to connect... *\n{0}\n", "*".repeat(36)))?;
    }
    let has_served = runner::record(&server, &listener, plan, journal, printer)?;
    drop(listener);
    let (Some(waiting), Some(peer), false) = (server.perftest, &config.perftest, has_served) else { return Ok(()) };
    let wire = waiting.admit(&|ip| runner::perftest::cm_port(selection, ip), config.timeout)?;
    let (client, fitted) = runner::perftest::open(wire, Role::Server, &peer.run, plan, selection, port)?;
    runner::sweep_with(client, (&fitted, plan.digest()), config, journal, printer)
}
