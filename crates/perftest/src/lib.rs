//! All that concerns perftest: its flags, its output and its logs. It only translates: flags into a
//! plan, and results into perftest's layout. The runner does the rest.

mod equivalent;
pub mod far_end;
mod flags;
pub mod import;
mod layout;

mod native;
mod own_end;
mod peer;
mod printer;
mod program;
mod reading;
mod record;
mod translate;
mod wording;

use std::ffi::OsString;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::time::{Duration, Instant};

use link::RankConfig;
use run::strategy::Sweep;

use self::far_end::FarEnd;

pub use self::equivalent::equivalent_command;
use self::flags::Flags;
pub use self::native::{is_a_command, is_a_flag, native_command, native_words};
pub use self::own_end::parse_payload;
pub use self::peer::ask_for_server;
use self::printer::Printer;
pub use self::program::Program;
use crate::far_end::PerftestListener;
use crate::far_end::PerftestPeer;
use device::host::signals;
use device::near_gpu;
use judge::limits::check_best;
use link::control::{Address, DEFAULT_PORT, DEFAULT_TIMEOUT, listen};
use model::error::{Result, failed, usage};
use model::plan::{Plan, Role};
use model::report::Report;
use render::console;
use run::Journal;
use run::Server;
use run::group::{ClientConfig, Target};

/// The program that this process's own name stands for, as in `ib_write_bw` or `ib_write_bw_nongdr`.
pub fn called_as(path: &Path) -> Option<Program> {
    let name = path.file_name()?.to_str()?;
    Program::all().into_iter().find(|program| name.contains(&program.to_string()))
}

pub fn run(program: Program, words: &[OsString]) -> Result<()> {
    let Some(mut flags) = Flags::read(program, words)? else { return Ok(()) };
    if flags.version {
        return console::print_verbatim(&format!("Version: {} (rdmabench)\n", env!("CARGO_PKG_VERSION")));
    }
    flags.settle(program)?.iter().for_each(|note| console::note(&format!("note: {note}")));
    let ending = measure(program, &flags).map_err(|error| error.spelled(wording::own_flag));
    let exit_at = Instant::now() + flags.wait_destroy.filter(|_| ending.is_ok()).unwrap_or_default();
    while Instant::now() < exit_at && signals::check().is_ok() {
        std::thread::sleep(Duration::from_millis(20));
    }
    ending
}

fn measure(program: Program, flags: &Flags) -> Result<()> {
    let plan = flags.plan(program)?;
    let (selection, own) = (flags.selection()?, flags.own_settings()?);

    let report = Report { labels: flags.label.iter().cloned().collect(), ..Report::new(console::command_line()) };
    let mut journal = Journal::new(report, flags.json.as_deref())?;
    let mut printer = Printer::new(flags, &plan, if flags.host.is_some() { Role::Client } else { Role::Server })?;
    let peer = PerftestPeer { run: flags.shared(program), may_be_rdmabench: true };
    let config =
        ClientConfig { targets: Vec::new(), selection, token: None, timeout: DEFAULT_TIMEOUT, store: None, own };
    signals::catch()?;
    let ending = match &flags.host {
        Some(host) => {
            let targets = vec![Target::Host(address(flags, host.clone())?)];
            far_end::sweep(&peer, &plan, &ClientConfig { targets, ..config }, &mut journal, &mut printer)
        }
        None => serve(flags, &peer, &plan, config, &mut journal, &mut printer),
    };
    journal.close(&ending);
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
    peer: &PerftestPeer,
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
    let cm_address =
        (flags.rdma_cm || flags.com_rdma_cm).then(|| SocketAddr::new(flags.bind_source_ip.unwrap_or(any), port));
    let waiting = PerftestListener::new(cm_address);
    let rank = RankConfig {
        listed_cpus: flags.cores()?,
        server_gpu: flags.gpu(),
        own: config.own.clone(),
        ..RankConfig::new(selection.clone())
    };
    let server = Server { once: true, other_protocol: Some(&waiting), ..Server::new(rank) };
    if flags.output.is_none() {
        console::print_verbatim(&format!("\n{0}\n* Waiting for client to connect... *\n{0}\n", "*".repeat(36)))?;
    }
    let has_served = record::record(&server, &listener, plan, journal, printer)?;
    drop(listener);
    if has_served {
        return if printer.has_results() { Ok(()) } else { Err(failed!("the client ran nothing; look at its output")) };
    }
    printer.follow_own_flags();
    let wire = waiting.admit(&|ip| far_end::cm_port(selection, ip), config.timeout)?;
    let mut sweep = Sweep::new(plan, &journal.report)?;
    run::drive(
        &mut FarEnd::open(wire, Role::Server, &peer.run, &mut sweep.plan, &config, port)?,
        &mut sweep,
        journal,
        printer,
    )
}

/// Of a command that is known to be right.
pub fn shared_flags(command: &str) -> crate::far_end::shared_run::PerftestRun {
    let mut words = command.split(' ');
    let program = Program::parse(words.next().unwrap_or_default()).expect("the command names a program");
    let flags = Flags::read(program, &Vec::from_iter(words.map(Into::into)));
    flags.ok().flatten().expect("its flags are known").shared(program)
}
