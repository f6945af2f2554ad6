//! Printing a run as perftest would, on either end.

use std::path::Path;
use std::sync::Arc;

use device::host::cpu::HostLoad;
use engine::Progress;
use model::error::{Result, usage};
use model::output::{OutputFile, OutputKind};
use model::plan::{Case, Params, Plan, Role, Run};
use model::report::{Host, Outcome, Report};
use render::console;
use run::Observer;

use super::flags::Flags;
use super::layout::{RULE, ResultLayout};
use super::wording::own_flag;

pub struct Printer<'a> {
    flags: &'a Flags,
    plan: &'a Plan,
    role: Role,
    json_file: Option<OutputFile>,
    /// This end's first.
    hosts: Vec<Host>,
    load: HostLoad,
    has_preamble: bool,
    has_compared_flags: bool,
    has_results: bool,
    /// A failure to print must not cost the results, so it is kept for the end.
    printed: Result<()>,
}

impl<'a> Printer<'a> {
    /// Fails now if perftest's JSON could not be written later.
    pub fn new(flags: &'a Flags, plan: &'a Plan, role: Role) -> Result<Self> {
        let path = flags.out_json_file.as_deref().unwrap_or(Path::new("perftest_out.json"));
        let json_file = flags.out_json.then(|| OutputFile::claim("--out_json_file", path, OutputKind::PerftestJson));
        Ok(Self {
            json_file: json_file.transpose()?,
            flags,
            plan,
            role,
            hosts: Vec::new(),
            load: HostLoad::now(),
            has_preamble: false,
            has_compared_flags: false,
            has_results: false,
            printed: Ok(()),
        })
    }

    pub fn has_results(&self) -> bool {
        self.has_results
    }

    /// A perftest client does not tell its flags.
    pub fn follow_own_flags(&mut self) {
        self.has_compared_flags = true;
    }

    fn note_hosts(&mut self, report: &Report) {
        self.hosts = report.hosts.clone();
        self.hosts.sort_by_key(|host| host.role != self.role);
        self.load = HostLoad::now();
        report.caveat().into_iter().for_each(console::note);
    }

    fn print(&mut self, outcome: &Outcome) -> Result<()> {
        let [local, remote] = &self.hosts[..] else { return Ok(()) };
        let host_busy = std::mem::replace(&mut self.load, HostLoad::now()).busy_share_since() * 100.0;
        let layout = ResultLayout { flags: self.flags, hosts: [local, remote], outcome, host_busy };
        if outcome.flow.messages.is_none() {
            // The server of a perftest that measures the latency of reads or atomics learns nothing.
            return self.flags.output.map_or_else(|| console::print_verbatim(&layout.preamble()), |_| Ok(()));
        }
        let text = match self.flags.output {
            Some(figure) => format!("{:.6}\n", layout.figure(figure)),
            None if std::mem::replace(&mut self.has_preamble, true) => layout.body(),
            None => layout.preamble() + &layout.headings() + &layout.body(),
        };
        console::print_verbatim(&text)?;
        if let Some(file) = &self.json_file {
            file.save(layout.json().as_bytes())?;
        }
        self.flags.report_counters.iter().try_for_each(|path| {
            let name = path.rsplit('/').next().unwrap_or_default();
            let change = outcome.counters.get(&self.role).and_then(|counters| counters.get(name));
            console::print_verbatim(&format!(
                "\t{path}={}\n",
                change.ok_or_else(|| usage!("this port has no counter {path}; leave it out of -W"))?
            ))
        })
    }

    pub fn end(self, report: &Report) -> Result<()> {
        if self.has_preamble {
            console::print_verbatim(RULE)?;
        }
        let mut report = report.clone();
        for warning in report.results.iter_mut().flat_map(|outcome| &mut outcome.warnings) {
            warning.message = warning.message.spelled(own_flag);
        }
        for line in judge::view::gpus(&report).iter().chain(&judge::view::warnings(&report)) {
            console::note(line);
        }
        self.printed
    }
}

impl Observer for Printer<'_> {
    fn waiting(&mut self, reason: &str) {
        console::note(&format!("waiting for {reason}"));
    }

    fn connected(&mut self, report: &Report, _: &[Case], _: &[Run], _: Arc<Progress>) {
        self.note_hosts(report);
    }

    fn starting(&mut self, _: &Case) {}

    fn finished(&mut self, outcome: &Outcome) {
        self.has_results = true;
        if self.role == Role::Server && !std::mem::replace(&mut self.has_compared_flags, true) {
            note_other_settings(self.plan, outcome);
        }
        if outcome.is_ok() {
            self.printed = self.printed.clone().and(self.print(outcome));
        } else if outcome.status == model::report::Status::Skipped
            && let Some(reason) = &outcome.error
        {
            console::note(&format!(
                "note: {} bytes skipped: {}",
                outcome.params.traffic.size_bytes,
                reason.spelled(own_flag)
            ));
        }
    }
}

fn note_other_settings(plan: &Plan, outcome: &Outcome) {
    let essence = |params: &Params| {
        (
            params.traffic.op,
            params.traffic.transport,
            params.traffic.depth,
            params.traffic.qps,
            params.run.bidirectional,
            params.length(),
        )
    };
    let is_same = |case: &Case| {
        essence(&case.params) == essence(&outcome.params)
            && (case.size_is_default || case.params.traffic.size_bytes == outcome.params.traffic.size_bytes)
    };
    if !plan.cases.iter().any(is_same) {
        console::note("note: the client's flags differ from this end's, and the client's are used");
    }
}
