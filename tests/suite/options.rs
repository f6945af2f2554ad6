//! What people type.

use crate::support::*;

#[test]
fn sizes_and_names_are_read_as_meant() {
    let report = shared::here().measure("bw WRITE,write_imm --local -d shm -c RC -s 4k,4KiB,64..256 -n 1");
    assert_eq!(column(&report, "/params/size_bytes"), json!([[4096, 4096, 64, 128, 256]; 2].concat()));
    assert_eq!(report["results"][5]["params"]["op"], "write-imm");
}

#[test]
fn bad_options_exit_with_2_and_name_the_cause() {
    let place = shared::here();
    for (arguments, cause) in [
        ("bw wrote", "is not a verb"),
        ("bw write -s 4x", "unknown size suffix"),
        ("bw write -m 1500", "not an RDMA MTU"),
        ("bw write -t 0", "at least 1"),
        ("bw write -t 16 -Q 64", "--signal-every 64 is above --depth 16"),
        ("bw write -t 4 -l 8", "--post-list 8 is above"),
        ("bw write -t 20000", "allows at most 16384"),
        ("bw write -I 257", "allows at most 256"),
        ("bw write -n 5 -D 1s", "cannot be used with"),
        ("bw write --cpu 4000", "--cpu 4000"),
        ("bw write -x 3", "no GID index 3"),
        ("bw write -p 1234", "do not apply"),
        ("bw read -c uc", "cannot carry read"),
        ("bw write -c ud", "cannot carry write"),
        ("bw send -c ud -s 8K", "one packet"),
        ("lat write -s 0", "at least 1"),
        ("lat write --wait event", "use write-imm"),
        ("lat fetch-add -s 16", "8 bytes"),
    ] {
        place.run(&format!("rdmabench {arguments} --local -d shm")).exits(2).says(&[cause]);
    }
    place.run("rdmabench bw write").exits(2).says(&["--local"]);
}

#[test]
fn a_cell_that_cannot_run_is_skipped_with_the_reason() {
    let report = shared::here().measure("bw write --local -d shm -t 16,64 -Q 64 -n 100");
    assert_eq!(column(&report, "/status"), json!(["skipped", "ok"]));
    assert!(report["results"][0]["error"].as_str().unwrap().contains("above --depth 16"));
    assert_eq!(report["results"][0]["messages"], Value::Null);
}

#[test]
fn an_option_without_effect_is_pointed_out() {
    shared::here().run("rdmabench bw read --local -d shm -n 10 -I 64").ok().says(&["--inline has no effect"]);
}

#[test]
fn a_pipe_gets_the_table_and_no_progress() {
    let ran = here().run("rdmabench lat send --local -d shm -D 400ms").ok().says(&["Simulated", "round trip"]);
    assert!(!format!("{}{}", ran.stdout, ran.stderr).contains(['\r', '\x1b', '█']));
}

#[test]
fn a_terminal_gets_a_progress_bar_and_a_histogram() {
    let command = "stty cols 100; TERM=xterm rdmabench lat send --local -d shm -D 1s";
    here().run(&format!("script -qec '{command}' /dev/null")).ok().says(&[" left", "  ≤ "]);
}

#[test]
fn the_version_names_the_commit() {
    let place = shared::here();
    let commit = place.run("git -c safe.directory=$ROOT -C $ROOT rev-parse HEAD").ok().stdout;
    let version = format!("rdmabench {} (commit {commit:.12}", env!("CARGO_PKG_VERSION"));
    place.run("rdmabench --version").ok().says(&[&version]);
}
