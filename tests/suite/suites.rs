//! `run`

use crate::support::*;

const SUITE: &str = r#"name = "café"

[defaults]
iters = 50
repeat = 2

[[case]]
name = "writes"
scenario = "bw"
op = ["write", "write-imm"]
size = "4K"
depth = [1, 16]
signal_every = 8

[[case]]
scenario = "lat"
op = "read"
"#;

#[test]
fn a_suite_expands_interleaves_and_skips_with_the_reason() {
    let place = shared::here();
    place.write("s.toml", SUITE);
    let report = place.measure("run s.toml --local -d shm");
    assert_eq!(column(&report, "/case"), json!([0, 1, 2, 3, 4, 0, 1, 2, 3, 4]));
    assert_eq!(column(&report, "/status"), json!([["skipped", "ok", "skipped", "ok", "ok"]; 2].concat()));
    assert_eq!((&report["suite"], &report["results"][4]["name"]), (&json!("café"), &json!("lat read")));
    let narrowed = place.measure("run s.toml --local -d shm --filter LAT --repeat 1 -D 10ms");
    assert_eq!(column(&narrowed, "/params/duration_ns"), json!([10_000_000]));
    place.run("rdmabench run s.toml --dry-run --filter nope").exits(2).says(&["writes, lat read"]);
    place.run("rdmabench run workloads --dry-run --filter copy -t 2").exits(2).says(&["takes --depth"]);
}

#[test]
fn a_suite_means_the_same_however_it_was_saved_or_typed() {
    let place = shared::here();
    place.write("s.toml", SUITE);
    let clean = place.run("rdmabench run s.toml --dry-run").ok().says(&["5 cases, 6 runs"]).stdout;
    for filter in [
        "sed 's/$/\\r/'",
        "tr '\\n' '\\r'",
        "(printf '\\xef\\xbb\\xbf'; cat)",
        "iconv -t UTF-16",
        "iconv -t CP1252",
        r#"sed -E 's/^[a-z_[]+/\U&/; s/"(bw|write-imm|4K)"/" \U\1 "/; s/ = /\t=  /; s/L_E/l-e/'"#,
    ] {
        let script = format!("export LC_ALL=C.UTF-8; cat s.toml | {filter} >v.toml; rdmabench run v.toml --dry-run");
        assert_eq!(place.run(&script).ok().stdout, clean, "{filter}");
    }
}

#[test]
fn a_missed_limit_exits_with_3_after_every_case() {
    let place = shared::here();
    let run = |expect: &str| {
        place.write("s.toml", SUITE.replace("signal_every = 8", &format!("expect = {{ {expect} }}")));
        place.run("rdmabench run s.toml --local -d shm --json -")
    };
    run(r#"gbits_per_sec = ">= 0.0001", p99 = "<= 10s""#).ok();
    let report = run(r#"p99 = "<= 1ns""#).exits(3).says(&["writes: expected p99 <= 1 ns, but it was"]).json();
    assert_eq!((results(&report).len(), &report["results"][0]["expectations"][0]["met"]), (10, &json!(false)));
    run(r#"packets_per_message = "< 9""#).exits(3).says(&["not measured"]);
    let case = "[[case]]\nscenario = 'bw'\nop = 'write'\niters = 1\n";
    place.write("s.toml", format!("{case}{case}transport = 'ud'\nexpect = {{ p99 = '< 1s' }}"));
    place.run("rdmabench run s.toml --local -d shm").exits(3).says(&["could not run"]);
}

#[test]
fn every_shipped_suite_is_built_in_and_passes_a_dry_run() {
    let script = r#"for file in $ROOT/bench-configs/*.toml $ROOT/tests/fixtures/*.toml; do
        rdmabench run $file --dry-run >listing && ! grep skipped listing || exit
        [[ $file == */fixtures/* ]] || rdmabench run $(basename $file .toml) --dry-run | diff - listing || exit
    done"#;
    shared::here().run(script).ok();
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_killed_suite_resumes_without_repeating_or_losing_a_case() {
    let place = shared::here();
    place.write("s.toml", SUITE);
    let command = "rdmabench run s.toml --local -d shm -D 100ms --repeat 4 --json r.json";
    for signal in ["KILL", "TERM"] {
        let job = place.start(command);
        job.await_count("writes", 6);
        job.signal(signal);
        job.wait();
        let before = place.json("r.json");
        assert_eq!(before["complete"], false);
        place.run(&format!("{command} --resume -m 1024")).exits(2).says(&["other options"]);
        place.run(&format!("{command} --resume")).ok();
        let after = place.json("r.json");
        let kept: Vec<_> =
            results(&before).iter().filter(|result| result["status"] != "interrupted").cloned().collect();
        assert_eq!((&results(&after)[..kept.len()], &after["complete"]), (&kept[..], &json!(true)));
        assert_eq!(column(&after, "/case"), json!([[0, 1, 2, 3, 4]; 4].concat()));
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn quick_runs_between_two_guests() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    assert_eq!(column(&second.measure(&format!("run quick {target} -D 50ms -t 8")), "/status"), json!(vec!["ok"; 16]));
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn ci_rxe_keeps_the_exact_counts_of_the_baseline() {
    let (guest, _) = shared::guests();
    guest.run("rdmabench run ci-rxe --local --repeat 1 -n 400 --json r.json").ok();
    let compare = "rdmabench compare $ROOT/results/ci-rxe-baseline.json r.json --exact-only --strict";
    guest.run(compare).ok().says(&["Passed: 12 unchanged; 48 of 48 exact checks unchanged"]);
}
