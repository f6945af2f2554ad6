//! The words of rdmabench's own that do what perftest's do, for someone who types the ones in place of the others.

use clap::{Arg, Command, CommandFactory};
use model::hardware::Opcode;
use model::plan::Scenario;

use crate::Program;
use crate::flags::Flags;

/// These mean the same here.
const SAME_LETTERS: &str = "pdixcmRsnDbqtQlIro";

/// By the keys of [`Flags`]. `{}` is the flag's value, and those with no words ask for what is always so.
const SPELLINGS: &[(&str, &str)] = &[
    ("all", "-s 2..8M"),
    ("mcg", "--multicast"),
    ("com_rdma_cm", "-R"),
    ("qp_timeout", "--qp-timeout {}"),
    ("retry_count", "--retry-count {}"),
    ("sl", "--service-level {}"),
    ("tclass", "--traffic-class {}"),
    ("tos", "--traffic-class {}"),
    ("flow_label", "--flow-label {}"),
    ("pkey_index", "--pkey-index {}"),
    ("margin", "--warmup {}s"),
    ("use_srq", "--srq"),
    ("recv_post_list", "--recv-post-list {}"),
    ("latency_gap", "--gap {}us"),
    ("events", "--wait event"),
    ("cqe_poll", "--poll-batch {}"),
    ("pin_cores", "--cpu {}"),
    ("use_hugepages", "--hugepages"),
    ("mr_per_qp", "--region-per-qp"),
    ("use_cuda", "--gpu cuda:{}"),
    ("use_cuda_bus_id", "--gpu cuda:{}"),
    ("use_rocm", "--gpu rocm:{}"),
    ("use_data_direct", "--gpu-registration data-direct"),
    ("use_cuda_pcie_mapping", "--gpu-registration dmabuf-pcie"),
    ("data_validation", "--verify"),
    ("disable_pcie_relaxed", "--relaxed-ordering=false"),
    ("use_old_post_send", "--api post"),
    ("no_lock", "--thread-domain"),
    ("out_json_file", "--json {}"),
    ("run_infinitely", "-D 1000d --interval 5s"),
    ("out_json", ""),
    ("use_cuda_dmabuf", ""),
    ("use_rocm_dmabuf", ""),
    ("cpu_freq", ""),
    ("report_gbits", ""),
    ("report_both", ""),
    ("no_peak", ""),
    ("perform_warm_up", ""),
    ("disable_dynamic_polling", ""),
    ("ipv6", ""),
    ("ipv6_addr", ""),
];

/// The flag that a word names, and a value that is joined to it.
fn flag_of<'a>(flags: &'a Command, word: &'a str) -> Option<(&'a Arg, Option<&'a str>)> {
    if let Some(long) = word.strip_prefix("--") {
        let (name, value) = long.split_once('=').map_or((long, None), |(name, value)| (name, Some(value)));
        return flags.get_arguments().find(|flag| flag.get_long() == Some(name)).map(|flag| (flag, value));
    }
    let (letter, rest) = word.strip_prefix('-')?.split_at_checked(1)?;
    let flag = flags.get_arguments().find(|flag| flag.get_short() == letter.chars().next())?;
    Some((flag, Some(rest).filter(|rest| !rest.is_empty())))
}

pub fn is_a_flag(word: &str) -> bool {
    flag_of(&Flags::command(), word).is_some()
}

pub fn is_a_command(program: Program, words: &[String]) -> bool {
    Flags::command().try_get_matches_from([program.to_string()].iter().chain(words)).is_ok()
}

/// A word that is not perftest's, or that has no other spelling, stays. So the result may not parse.
pub fn native_words(words: &[String]) -> Vec<String> {
    let flags = Flags::command();
    let mut left = std::collections::VecDeque::from_iter(words.iter().cloned());
    let mut native = Vec::new();
    while let Some(word) = left.pop_front() {
        let spelling = |flag: &Arg| match flag.get_short().filter(|letter| SAME_LETTERS.contains(*letter)) {
            Some(letter) if flag.get_action().takes_values() => Some(format!("-{letter} {{}}")),
            Some(letter) => Some(format!("-{letter}")),
            None => SPELLINGS.iter().find(|(key, _)| flag.get_id() == key).map(|(_, words)| words.to_string()),
        };
        let Some((flag, joined, spelling)) =
            flag_of(&flags, &word).and_then(|(flag, joined)| Some((flag, joined, spelling(flag)?)))
        else {
            native.push(word);
            continue;
        };
        let mut value = joined.map(String::from);
        if flag.get_action().takes_values() {
            value = value.or_else(|| left.pop_front()).or((flag.get_id() == "use_cuda").then(|| "0".into()));
        } else if let Some(rest) = value.take() {
            // Letters may stand together, as in -aF.
            left.push_front(if word.starts_with("--") { rest } else { format!("-{rest}") });
        }
        let value = value.unwrap_or_default();
        native.extend(spelling.split_whitespace().map(|part| part.replace("{}", &value)));
    }
    native
}

/// The command and the verb, and then the other words. Without a host, perftest is the server.
pub fn native_command(program: Program, words: &[String]) -> Vec<String> {
    let parsed = Flags::command().try_get_matches_from([program.to_string()].iter().chain(words));
    if parsed.is_ok_and(|matches| !matches.contains_id("host")) {
        let own = native_words(words);
        let of_server = own.windows(2).filter(|two| ["-p", "-d", "-i", "-x"].contains(&two[0].as_str())).flatten();
        return ["serve".into()].into_iter().chain(of_server.cloned()).collect();
    }
    let mut words = words.to_vec();
    let has_imm = words.extract_if(.., |word| word.ends_with("_with_imm")).count() > 0;
    let mut words = native_words(&words);
    let mut take = |flags: &[&str]| {
        let at = words.iter().position(|word| flags.contains(&word.as_str())).filter(|at| at + 1 < words.len())?;
        words.drain(at..at + 2).next_back()
    };
    // In perftest, the depth of a latency program only sizes its queue.
    if program.scenario == Scenario::Lat {
        take(&["-t"]);
    }
    let swaps = take(&["-A", "--atomic_type"]).is_some_and(|kind| kind == "CMP_AND_SWAP");
    let op = match program.op {
        Opcode::FetchAdd if swaps => Opcode::CmpSwap,
        Opcode::Write if has_imm => Opcode::WriteImm,
        Opcode::Send if has_imm => Opcode::SendImm,
        op => op,
    };
    [program.scenario.to_string(), op.to_string()].into_iter().chain(words).collect()
}

#[test]
fn each_spelling_is_of_a_flag_that_there_is() {
    let flags = Flags::command();
    for (key, words) in SPELLINGS {
        let flag = flags.get_arguments().find(|flag| flag.get_id() == key).expect(key);
        assert_eq!(words.contains("{}"), flag.get_action().takes_values(), "{key}");
    }
}
