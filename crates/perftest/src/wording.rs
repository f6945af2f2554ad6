//! Errors and warnings in perftest's flags, where they were written for the native options.

/// The longer of two that begin alike comes first.
const FLAGS: [(&str, &str); 39] = [
    ("connect with --rdma-cm=false", "leave out -R"),
    ("use --rdma-cm=false", "leave out -R"),
    ("use --wait event", "use -e"),
    ("use --wait poll", "leave out -e"),
    ("use --gpu none", "leave out the GPU's flags"),
    ("write-imm with --wait event", "--write_with_imm with -e"),
    ("`lat write-imm`", "--write_with_imm"),
    ("`lat write`", "ib_write_lat"),
    ("--thread-domain (perftest's --no_lock)", "--no_lock"),
    ("use --api post", "use --use_old_post_send"),
    ("--bidirectional", "-b"),
    ("--bind", "--bind_source_ip"),
    ("--burst", "--burst_size"),
    ("--cpu", "--pin_cores"),
    ("--depth", "-t"),
    ("--duration", "-D"),
    ("--flow-label", "--flow_label"),
    ("--gap", "--latency_gap"),
    ("--hugepages", "--use_hugepages"),
    ("--ib-port", "-i"),
    ("--inline", "-I"),
    ("--iters", "-n"),
    ("--mtu", "-m"),
    ("--outstanding-reads", "-o"),
    ("--pkey-index", "--pkey_index"),
    ("--poll-batch", "--cqe_poll"),
    ("--port", "-p"),
    ("--post-list", "-l"),
    ("--qps", "-q"),
    ("--rate", "--rate_limit"),
    ("--rdma-cm", "-R"),
    ("--recv-depth", "-r"),
    ("--recv-post-list", "--recv_post_list"),
    ("--retry-count", "--retry_count"),
    ("--service-level", "-S"),
    ("--signal-every", "-Q"),
    ("--size", "-s"),
    ("--srq", "--use-srq"),
    ("--verify", "--data_validation"),
];
/// Native options that the dialect has nothing for.
const LACKED: [&str; 13] = [
    "--api",
    "--gpu",
    "--peer",
    "--rails",
    "--rdma-cm=false",
    "--server-device",
    "--server-gpu",
    "--sges",
    "--thread-domain",
    "--threads",
    "--timeout",
    "--token-file",
    "--working-set",
];

/// Where `phrase` stands, and is not the start of a longer flag.
fn find(text: &str, phrase: &str) -> Option<usize> {
    let goes_on = |c: char| c.is_alphanumeric() || "-_=".contains(c);
    text.match_indices(phrase).map(|(at, _)| at).find(|at| !text[at + phrase.len()..].starts_with(goes_on))
}

/// Advice that cannot be followed is left out.
pub fn in_own_flags(text: &str) -> String {
    let mut text = text.to_owned();
    for (native, own) in FLAGS {
        while let Some(at) = find(&text, native).filter(|_| find(own, native).is_none()) {
            text.replace_range(at..at + native.len(), own);
        }
    }
    for option in LACKED {
        while let Some(at) = find(&text, option) {
            let starts = ["; ", ". ", ", or ", " or ", " and "]
                .into_iter()
                .filter_map(|mark| Some((text[..at].rfind(mark)?, mark)));
            let Some((start, mark)) = starts.max_by_key(|(start, mark)| (start + mark.len(), mark.len())) else {
                break;
            };
            let is_sentence = mark == ". ";
            let ends = ["; ", ". "].into_iter().skip(is_sentence.into()).filter_map(|mark| text[at..].find(mark));
            let end = ends.min().map_or(text.len(), |len| at + len);
            text.replace_range(start..end, "");
        }
    }
    text
}

#[test]
fn advice_names_only_flags_that_the_dialect_has() {
    for (native, own) in [
        ("give each a core with --cpu, or use --wait event", "give each a core with --pin_cores, or use -e"),
        ("run `modprobe rdma_ucm`, or connect with --rdma-cm=false", "run `modprobe rdma_ucm`, or leave out -R"),
        ("--signal-every 9 is above --depth 8; --cpu_util stays", "-Q 9 is above -t 8; --cpu_util stays"),
        ("it has stopped. If it is only slow, raise --timeout. On RoCE, ping", "it has stopped. On RoCE, ping"),
        ("check the fabric, or pair others with -d and --server-device", "check the fabric, or pair others with -d"),
        ("the core set the rate; try --api mlx5 or --threads", "the core set the rate"),
    ] {
        assert_eq!(in_own_flags(native), own);
    }
}
