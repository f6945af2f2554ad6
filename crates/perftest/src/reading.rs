//! From a command line to the flags that take effect. Where perftest changes or ignores a flag, so does this, with a note.

use std::ffi::OsString;

use clap::Parser;
use clap::error::{ContextKind, ErrorKind};
use model::error::{Result, require, usage};
use model::hardware::Transport;
use model::plan::Scenario;
use model::units::printable;
use render::console;

use super::Program;
use super::flags::Flags;

/// How the flags that are refused begin, and what they are for.
const LACKING: [(&str, &str); 4] = [
    ("--use_neuron --use_hl --use_mlu --use_musa --use_opencl --opencl", "another kind of accelerator memory"),
    (
        "-B -E -G -J -K -L -P -Y -Z -j -k -v --client --dest_ --ethertype --flows --hop_limit --local_ --mac_fwd \
         --promiscuous --raw_ --remote_ --reply_every --server --sniffer --source_ --tcp --typical_pkt_size --use_rss --vlan",
        "raw Ethernet",
    ),
    (
        "--aes_ --congest_type --cpu_id --credentials_path --data_enc_ --encrypt_on_tx --gpu_touch --kek_path \
         --no_enhanced_reorder --ph --sig_ --tph_mem --use_ib_dm --use_ooo --log_dci --log_active_dci --unsolicited_write",
        "an offload",
    ),
    ("--connectionless", "a server that no client connects to"),
];
/// A burst above this is never reached.
const LONGEST_BURST: u32 = 1 << 24;
const LONGEST_UD_INLINE: u32 = 884;

/// Scripts look for `--flag=<VALUE>`, as perftest writes it.
fn with_equals_signs(help: &str) -> String {
    let line = |line: &str| if line.trim_start().starts_with('-') { line.replacen(" <", "=<", 1) } else { line.into() };
    help.lines().map(|text| line(text) + "\n").collect()
}

impl Flags {
    /// `None` once it has printed the help.
    pub fn read(program: Program, words: &[OsString]) -> Result<Option<Self>> {
        let error = match Self::try_parse_from([program.to_string().into()].iter().chain(words)) {
            Ok(flags) => return Ok(Some(flags)),
            Err(error) => error,
        };
        match error.kind() {
            ErrorKind::DisplayHelp => console::print_verbatim(&with_equals_signs(&error.to_string())).map(|()| None),
            ErrorKind::UnknownArgument => {
                let flag = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
                Err(match LACKING.iter().find(|(starts, _)| starts.split(' ').any(|start| flag.starts_with(start))) {
                    Some((_, feature)) => {
                        usage!("{flag} is for {feature}, which rdmabench lacks; use perftest for that")
                    }
                    None => usage!("rdmabench has no {flag}; `{program} --help` lists the flags that it takes"),
                })
            }
            _ => error.exit(),
        }
    }

    /// Returns a note for each change.
    pub fn settle(&mut self, program: Program) -> Result<Vec<String>> {
        require!(
            self.rate_limit_type.as_deref() != Some("PP"),
            "--rate_limit_type=PP is for raw Ethernet, which rdmabench lacks; use SW"
        );
        require!(
            self.cuda_mem_type != Some(1),
            "--cuda_mem_type=1 is for CUDA's paging, an offload that rdmabench lacks; use 0"
        );
        require!(
            !self.rdma_cm || [Transport::Rc, Transport::Ud].contains(&self.transport()),
            "rdma_cm does not connect {}; use -z in place of -R",
            self.transport().to_string().to_uppercase()
        );
        let mut notes = self.drop_idle_flags(program);
        let mut note = |text: String| notes.push(text);
        let depth = if program.scenario == Scenario::Lat { 1 } else { self.tx_depth.unwrap_or(128) };
        if let Some(given) = self.connection.filter(|given| self.mcg && *given != Transport::Ud) {
            note(format!("-c {} has no effect with -g, which runs on UD", given.to_string().to_uppercase()));
        }
        if self.cq_mod.take_if(|every| *every > 1 && self.connection == Some(Transport::Srd)).is_some() {
            note("-Q has no effect, since SRD signals every request".into());
        }
        // A ping-pong's answers show its progress, so it may signal less often.
        let is_ping_pong = program.scenario == Scenario::Lat && !program.op.fetches();
        if let Some(every) = self.cq_mod.filter(|every| *every > depth && !is_ping_pong) {
            self.cq_mod = Some(depth);
            note(format!("-Q {every} is lowered to the depth, {depth}"));
        }
        if let Some(bytes) =
            self.inline_size.filter(|bytes| *bytes > LONGEST_UD_INLINE && self.transport() == Transport::Ud)
        {
            self.inline_size = Some(LONGEST_UD_INLINE);
            note(format!("-I {bytes} is lowered to {LONGEST_UD_INLINE}, the most on UD"));
        }
        for (flag, number) in [("-w", &self.limit_bw), ("-y", &self.limit_msgrate), ("--rate_limit", &self.rate_limit)]
        {
            if let Some(number) = number.as_ref().filter(|number| !number.ignored.is_empty()) {
                note(format!(
                    "{flag} is read as {}, and its {:?} is ignored",
                    number.value,
                    printable(&number.ignored)
                ));
            }
        }
        self.burst_size.take_if(|messages| *messages == 0);
        if self.rate_limit_type.as_deref() == Some("HW") {
            self.burst_size = Some(1);
            note("the rate is limited in software, one message at a time, and not by the card".into());
        } else if let Some(messages) = self.burst_size.take_if(|messages| *messages > LONGEST_BURST) {
            self.rate_limit = None;
            note(format!("a burst of {messages} messages never ends, so --rate_limit has no effect"));
        }
        if self.cuda_mem_type.is_some_and(|kind| kind > 1) {
            (self.use_cuda, self.use_cuda_bus_id, self.use_cuda_dmabuf) = (None, None, false);
            note("that --cuda_mem_type is host memory, which is allocated here without CUDA".into());
        }
        if self.wait_destroy.is_some() {
            note("--wait_destroy waits before exiting, when the queue pairs have gone already".into());
        }
        Ok(notes)
    }

    fn drop_idle_flags(&mut self, program: Program) -> Vec<String> {
        fn dropped<T: Default + PartialEq>(value: &mut T, is_idle: bool) -> bool {
            is_idle && std::mem::take(value) != T::default()
        }
        let is_lat = program.scenario == Scenario::Lat;
        let is_endless = self.run_infinitely;
        let is_timed = self.duration.is_some();
        let has_no_limit = self.rate_limit.is_none();
        let (uses_cm, has_no_samples) = (self.rdma_cm, is_timed || is_endless || self.reversed);
        let by_cm = "since rdma_cm chooses that";
        let idle = [
            (dropped(&mut self.all, is_endless), "-a", "with --run_infinitely"),
            (dropped(&mut self.size, self.all), "-s", "with -a"),
            (dropped(&mut self.iters, is_timed), "-n", "with -D"),
            // perftest still compares it with its peer's.
            (self.iters.is_some() && is_endless, "-n", "with --run_infinitely"),
            (dropped(&mut self.margin, !is_timed || is_endless), "-f", "without -D, or with --run_infinitely"),
            (
                is_lat && self.tx_depth.is_some_and(|depth| depth > 1),
                "-t",
                "here, since latency is measured one message at a time",
            ),
            (dropped(&mut self.gid_index, uses_cm), "-x", "with -R, since rdma_cm chooses the GID"),
            (dropped(&mut self.pkey_index, uses_cm), "--pkey_index", "with -R, since rdma_cm chooses the partition"),
            (dropped(&mut self.mgid, !self.mcg), "-M", "without -g"),
            (dropped(&mut self.dlid, uses_cm), "--dlid", by_cm),
            (dropped(&mut self.tclass, self.tos.is_some()), "--tclass", "with -T"),
            (
                self.force_link.as_deref().is_some_and(|link| link.eq_ignore_ascii_case("IB")),
                "--force-link",
                "since the port tells its link layer",
            ),
            (dropped(&mut self.report_both, !self.bidirectional), "--report-both", "without -b"),
            (dropped(&mut self.out_json_file, !self.out_json), "--out_json_file", "without --out_json"),
            (dropped(&mut self.report_histogram, is_lat && has_no_samples), "-H", "with -D or --reversed"),
            (dropped(&mut self.report_unsorted, is_lat && has_no_samples), "-U", "with -D or --reversed"),
            (dropped(&mut self.report_cycles, is_lat && is_timed), "-C", "with -D"),
            (self.limit_bw.take_if(|_| is_lat).is_some(), "-w", "in a latency program"),
            (self.limit_msgrate.take_if(|_| is_lat).is_some(), "-y", "in a latency program"),
            (dropped(&mut self.rate_units, has_no_limit), "--rate_units", "without --rate_limit"),
            (dropped(&mut self.rate_limit_type, has_no_limit), "--rate_limit_type", "without --rate_limit"),
            (dropped(&mut self.burst_size, has_no_limit), "--burst_size", "without --rate_limit"),
            (dropped(&mut self.mmap_offset, self.mmap.is_none()), "--mmap-offset", "without --mmap"),
            (
                dropped(&mut self.cuda_mem_type, self.use_cuda.is_none() && self.use_cuda_bus_id.is_none()),
                "--cuda_mem_type",
                "without --use_cuda",
            ),
            (
                dropped(&mut self.payload_file_path, self.data_validation),
                "--payload_file_path",
                "with --data_validation",
            ),
            (self.data_validation_debug, "--data_validation_debug", "since a wrong byte is always named"),
            (
                self.disable_numa,
                "--disable_numa",
                "since a core near the card is taken; choose another with --pin_cores",
            ),
            (self.dont_xchg_versions, "--dont_xchg_versions", "since no perftest from 5.70 runs without"),
        ];
        let note = |(_, flag, why): (bool, &str, &str)| {
            format!("{flag} has no effect{} {why}", if why.starts_with("since") { "," } else { "" })
        };
        idle.into_iter().filter(|(is_idle, ..)| *is_idle).map(note).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settled(line: &str) -> (Flags, String) {
        let (name, flags) = line.split_once(' ').unwrap();
        let program = Program::parse(name).unwrap();
        let mut flags = Flags::read(program, &Vec::from_iter(flags.split(' ').map(Into::into))).unwrap().unwrap();
        let notes = flags.settle(program).unwrap().join("; ");
        flags.plan(program).unwrap();
        (flags, notes)
    }

    #[test]
    fn what_perftest_changes_is_changed_with_a_note() {
        let has = |line: &str, note: &str, holds: fn(&Flags) -> bool| {
            let (flags, notes) = settled(line);
            assert!(notes.contains(note) && holds(&flags), "{line}: {notes}");
        };
        has("ib_write_bw -R -x 3", "rdma_cm chooses the GID", |flags| flags.gid_index.is_none());
        has("ib_write_bw -a -s 64", "-s has no effect with -a", |flags| flags.all && flags.size.is_none());
        has("ib_write_bw -D 2 -n 1000", "-n has no effect with -D", |flags| flags.iters.is_none());
        has("ib_write_bw -t 16 -Q 64", "-Q 64 is lowered", |flags| flags.cq_mod == Some(16));
        has("ib_write_bw -w 100M", "-w is read as 100", |flags| flags.limit_bw.as_ref().unwrap().value == 100.0);
        has("ib_write_bw --burst_size=2147483647", "without --rate_limit", |flags| flags.burst_size.is_none());
        has("ib_write_bw --rate_limit=1 --burst_size=2147483647", "never ends", |flags| flags.rate_limit.is_none());
        has("ib_write_bw --rate_limit=1 --rate_limit_type=HW", "in software", |flags| flags.rate_limit.is_some());
        has("ib_write_bw -a --run_infinitely", "-a has no effect", |flags| !flags.all);
        has("ib_send_lat -D 1 -H", "-H has no effect", |flags| !flags.report_histogram);
        has("ib_write_bw -R -T 96 --tclass 3", "--tclass has no effect", |flags| flags.tclass.is_none());
        assert_eq!(settled("ib_send_bw -R -c UD -s 512").1 + &settled("ib_write_bw -z -c UC -Q 128").1, "");
    }
}
