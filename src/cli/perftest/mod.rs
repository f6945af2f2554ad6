//! perftest's command line. It only translates: flags into a plan, and results into perftest's layout.

mod flags;
mod layout;
mod printer;
mod translate;

use std::ffi::OsString;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use clap::Args;

use self::flags::Flags;
use self::printer::Printer;
use super::console;
use super::measure::DEFAULT_TIMEOUT;
use crate::control::{Address, DEFAULT_PORT, Role, listen};
use crate::device::route::Selection;
use crate::error::{Result, failed, usage};
use crate::host::signals;
use crate::plan::{Params, Plan, Program, Scenario};
use crate::report::{Journal, Outcome, Report};
use crate::runner::{self, Event, Observer, Reach, Server, Target};
use crate::scenario::Quota;

#[derive(Args)]
#[command(arg_required_else_help = true)]
pub struct Perftest {
    /// Make a symlink here for each of perftest's eight programs
    #[arg(long, value_name = "DIR", exclusive = true)]
    install_links: Option<PathBuf>,
    /// A program such as ib_write_bw, then its flags; `ib_write_bw --help` lists those
    #[arg(trailing_var_arg = true, allow_hyphen_values = true, value_name = "PROGRAM")]
    words: Vec<OsString>,
}

impl Perftest {
    pub fn run(self) -> Result<()> {
        match self.words.split_first() {
            Some((name, words)) => {
                run(Program::parse(&name.to_string_lossy()).map_err(|reason| usage!("{reason}"))?, words)
            }
            None => install_links(&self.install_links.unwrap_or_default()),
        }
    }
}

/// The program that this process's own name stands for.
pub fn called_as(name: &Path) -> Option<Program> {
    Program::parse(name.file_name()?.to_str()?).ok()
}

fn install_links(folder: &Path) -> Result<()> {
    let cannot = |error| failed!("cannot make the links in {}: {error}", folder.display());
    let binary = std::env::current_exe().map_err(cannot)?;
    let links: Vec<_> = Program::all().iter().map(|program| folder.join(program.to_string())).collect();
    let is_ours = |link: &Path| link.read_link().is_ok_and(|target| target.file_name() == binary.file_name());
    if let Some(taken) = links.iter().find(|link| link.symlink_metadata().is_ok() && !is_ours(link)) {
        return Err(usage!("{} exists already; choose a folder that comes before it on the PATH", taken.display()));
    }
    std::fs::create_dir_all(folder).map_err(cannot)?;
    for link in &links {
        let _ = std::fs::remove_file(link);
        std::os::unix::fs::symlink(&binary, link).map_err(cannot)?;
        console::print(&format!("{}\n", link.display()))?;
    }
    Ok(())
}

pub fn run(program: Program, words: &[OsString]) -> Result<()> {
    let flags = Flags::read(program, words)?;
    if flags.version {
        return console::print(&format!("Version: {} (rdmabench)\n", env!("CARGO_PKG_VERSION")));
    }
    let plan = flags.plan(program)?;
    if program.scenario == Scenario::Lat && flags.tx_depth.is_some_and(|depth| depth > 1) {
        console::note("note: -t has no effect here, since latency is measured one message at a time");
    }
    let selection = Selection {
        device: flags.device.clone(),
        port: Some(flags.ib_port),
        gid_index: flags.gid_index,
        needs_ipv6: flags.ipv6,
    };
    let mut journal = Journal::new(Report::new(console::command_line()), flags.json.as_deref())?;
    let mut printer = Printer::new(&flags, if flags.host.is_some() { Role::Client } else { Role::Server })?;
    signals::catch()?;
    let ending = match &flags.host {
        Some(host) => {
            let targets = vec![Target::Host(address(&flags, host.clone())?)];
            let reach = Reach { targets, selection, token: None, timeout: DEFAULT_TIMEOUT, store: None };
            runner::sweep(&plan, &reach, &mut journal, &mut printer)
        }
        None => serve(&flags, &plan, selection, &mut journal, &mut printer),
    };
    let printed = printer.end(&journal.report);
    ending.and(printed)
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

fn serve(flags: &Flags, plan: &Plan, selection: Selection, journal: &mut Journal, printer: &mut Printer) -> Result<()> {
    selection.candidates(None)?;
    let server = Server { cpus: flags.cores()?, once: true, ..Server::new(selection, Quota::NONE) };
    let port = flags.port.unwrap_or(DEFAULT_PORT);
    let (listener, _) = listen(flags.bind_source_ip.map(|ip| SocketAddr::new(ip, port)), port)?;
    if flags.output.is_none() {
        console::print(&format!("\n{0}\n* Waiting for client to connect... *\n{0}\n", "*".repeat(36)))?;
    }
    let (shared, saved) = (Mutex::new((&mut *journal, printer)), std::sync::OnceLock::new());
    let ending = server.serve(&listener, &|event| {
        let Ok(mut shared) = shared.lock() else { return };
        let (journal, printer) = &mut *shared;
        match event {
            Event::Dropped(_, reason) => console::note(&format!("note: a connection was dropped: {reason}")),
            Event::Admitted(_, hosts) => {
                journal.report.hosts = hosts.to_vec();
                printer.meet(&journal.report);
            }
            Event::Measured(outcome) => {
                if journal.report.results.is_empty() {
                    note_other_settings(plan, outcome);
                }
                printer.finished(outcome);
                let case =
                    plan.cases.iter().position(|case| case.params.size_bytes == outcome.params.size_bytes).unwrap_or(0);
                if let Err(error) = journal.add(Outcome { case, ..outcome.clone() }) {
                    let _ = saved.set(error);
                }
                if plan.is_endless {
                    journal.forget_unsaved();
                }
            }
            Event::Ended(..) => {}
        }
    });
    let closed = if journal.report.results.is_empty() { Ok(()) } else { journal.end(ending.is_ok()) };
    ending.and(closed).and(saved.into_inner().map_or(Ok(()), Err))
}

fn note_other_settings(plan: &Plan, outcome: &Outcome) {
    let essence = |params: &Params| {
        (params.op, params.transport, params.depth, params.qps, params.bidirectional, params.length())
    };
    let is_same = |case: &crate::plan::Case| {
        essence(&case.params) == essence(&outcome.params)
            && (case.size_is_default || case.params.size_bytes == outcome.params.size_bytes)
    };
    if !plan.cases.iter().any(is_same) {
        console::note("note: the client's flags differ from this end's, and the client's are used");
    }
}
