//! Properties of reading recorded logs.

use std::sync::LazyLock;

use model::text::decode;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::{Hints, Imported, Unit, import};

static LOGS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let folder = std::fs::read_dir(format!("{}/tests/fixtures/perftest-logs/recorded", testing::REPO));
    let mut paths: Vec<_> = folder.unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths.iter().map(|path| std::fs::read_to_string(path).unwrap()).collect()
});

/// With `N` for the source's number, and the host that each names.
const LAUNCHERS: [(&str, &str); 10] = [
    ("nodeN: ", "nodeN"),
    ("10.0.0.N: ", "10.0.0.N"),
    ("gpu-N.rack-7.example.org:", "gpu-N.rack-7.example.org"),
    ("N: ", "rank N"),
    ("[1,N]<stdout>:", "rank N"),
    ("[58213,N]<stdout>: ", "rank N"),
    ("[N] ", "rank N"),
    ("[pod/send-test-N/main] ", "pod/send-test-N/main"),
    ("rdma_N  | ", "rdma_N"),
    ("nodeN ib_send_bw[4711]: ", "nodeN ib_send_bw"),
];

const CLOCKS: [fn(usize) -> String; 10] = [
    |_| String::new(),
    |tick| format!("12:{:02}:{:02} ", tick / 60 % 60, tick % 60),
    |tick| format!("2026-03-01T08:00:00.{tick:09}Z "),
    |tick| format!("[2026-03-01 08:{:02}:00,{:03}] INFO ", tick / 9 % 60, tick % 1000),
    |tick| format!("Mar {:2} 23:59:{:02} ", 9 + tick / 40 % 20, tick % 60),
    |tick| format!("[{:5}.{:06}] ", 9990 + tick, tick),
    |tick| format!("{} ", 1_772_352_000 + tick / 5),
    |tick| format!("Sun Mar  1 08:00:{:02} {} 2026 ", tick % 60, ["CET", "CEST"][tick / 50 % 2]),
    |tick| format!("[01/Mar/2026:08:00:{:02} +0100] ", tick % 60),
    |tick| format!("{tick:6}\t"),
];

fn read(log: &str) -> Option<Imported> {
    import(&[("log".into(), log.into())], Hints { unit: Some(Unit::Mib), ..Hints::default() }, String::new()).ok()
}

/// Without what depends on the rest of the log.
fn results_of(imported: &Imported, host: Option<&str>) -> Vec<Value> {
    let all = imported.report.results.iter().map(|outcome| json!(outcome));
    let of_host = all.filter(|result| host.is_none_or(|host| result["details"]["origin"]["host"] == host));
    let bare = |mut result: Value| {
        for pointer in ["/case", "/details/imported_from", "/details/origin/host"] {
            result.pointer_mut(pointer).unwrap().take();
        }
        result
    };
    of_host.map(bare).collect()
}

fn alone(log: &str) -> Vec<Value> {
    let imported = read(log).unwrap();
    assert_eq!(imported.notes, [""; 0]);
    results_of(&imported, None)
}

fn saved(log: &str, spacing: usize, line_end: &str, encoding: usize) -> Vec<u8> {
    let space = |line: &str| match spacing {
        0 => line.to_owned(),
        1 => line.replace('\t', "        "),
        2 => line.split_whitespace().collect::<Vec<_>>().join(" "),
        3 => line.split_whitespace().collect::<Vec<_>>().join("\t") + " \t",
        4 => format!("  {}\n", line.replace(' ', "\u{a0}")),
        _ => format!("\x1b[1;32m{line}\x1b(B\x1b[m"),
    };
    let text: String = log.lines().map(|line| space(line) + line_end).collect();
    let wide = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect();
    match encoding {
        0 => text.into(),
        1 => format!("\u{feff}{text}").into(),
        2 => wide(u16::to_le_bytes),
        3 => wide(u16::to_be_bytes),
        _ => encoding_rs::WINDOWS_1252.encode(&text).0.into(),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, ..testing::seeded() })]

    #[test]
    fn interleaved_logs_read_as_each_does_alone(
        logs in prop::collection::vec(prop::sample::select(&LOGS[..]), 1..5),
        (prefix, host) in prop::sample::select(&LAUNCHERS[..]),
        (clock, clock_is_first) in (0..CLOCKS.len(), any::<bool>()),
        (spacing, line_end, encoding) in (0..6usize, prop::sample::select(&["\n", "\r\n", "\r"][..]), 0..5usize),
        seed: u64,
    ) {
        let mut random = fastrand::Rng::with_seed(seed);
        // One name may be the start of another.
        let named = |pattern: &str, source: usize| pattern.replace('N', ["1", "11", "2", "2026"][source]);
        let mut turns: Vec<_> = logs.iter().enumerate().flat_map(|(at, log)| log.lines().map(move |_| at)).collect();
        random.shuffle(&mut turns);
        let mut lines: Vec<_> = logs.iter().map(|log| log.lines()).collect();
        let line = |(tick, source): (usize, usize)| {
            let mut parts = [named(prefix, source), CLOCKS[clock](tick)];
            parts.rotate_left(clock_is_first.into());
            parts.concat() + lines[source].next().unwrap() + "\n"
        };
        let mixed: String = turns.into_iter().enumerate().map(line).collect();
        let imported = read(&decode(&saved(&mixed, spacing, line_end, encoding))).unwrap();
        prop_assert_eq!(&imported.notes, &[""; 0]);
        let expected: Vec<_> = logs.iter().map(|log| alone(log)).collect();
        prop_assert_eq!(imported.report.results.len(), expected.iter().map(Vec::len).sum::<usize>());
        for (source, expected) in expected.iter().enumerate() {
            prop_assert_eq!(&results_of(&imported, Some(&named(host, source))), expected);
        }
    }

    #[test]
    fn how_a_log_was_saved_changes_nothing(
        log in prop::sample::select(&LOGS[..]),
        (spacing, line_end, encoding) in (0..6usize, prop::sample::select(&["\n", "\r\n", "\r"][..]), 0..5usize),
    ) {
        prop_assert_eq!(alone(&decode(&saved(&log, spacing, line_end, encoding))), alone(&log));
    }

    /// A terminal wraps a line after its prefix was added.
    #[test]
    fn a_wrapped_table_reads_as_a_whole_one(
        log in prop::sample::select(&LOGS[..]),
        width in 72..130usize,
        prefix in prop::sample::select(&["", "node1: "][..]),
    ) {
        let wrap = |line: &str| {
            let line: Vec<_> = format!("{prefix}{}", line.replace('\t', "    ")).chars().collect();
            line.chunks(width).map(|part| String::from_iter(part).trim_end().to_owned() + "\n").collect::<String>()
        };
        prop_assert_eq!(alone(&log.lines().map(wrap).collect::<String>()), alone(&log));
    }

    #[test]
    fn a_cut_log_gives_no_wrong_figure(log in prop::sample::select(&LOGS[..]), lost in 0..400usize) {
        let cut = &log[..log.len() - lost];
        let Some(imported) = read(cut) else { return Ok(()) };
        let (found, whole) = (results_of(&imported, None), alone(&log));
        for (found, whole) in found.iter().zip(&whole).filter(|(found, whole)| found != whole) {
            let mut whole = whole.clone();
            for last in ["/latency/p999_ns", "/messages_per_sec"] {
                if found.pointer(last) == Some(&Value::Null) { whole.pointer_mut(last).map(Value::take); }
            }
            prop_assert_eq!(found, &whole);
            prop_assert_eq!(imported.notes.len(), 1);
        }
        let last_line = cut.rsplit('\n').next().unwrap().trim();
        let is_row = last_line.starts_with(|c: char| c.is_ascii_digit());
        let rows = cut.lines().filter(|line| line.starts_with(' ') && line.trim().starts_with(|c: char| c.is_ascii_digit()));
        prop_assert!(!is_row || rows.count() == found.len() || imported.notes.len() == 1);
    }
}
