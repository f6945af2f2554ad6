//! Counts and bytes are exact. On `shm`, which is as strict as hardware about queue slots.

use crate::support::*;

const VERBS: &str = "send,read,write,write-imm,send-imm";

#[test]
fn counts_that_do_not_divide_come_out_exact() {
    // On two cores, so that the ends can race.
    let place = here();
    for (options, messages) in [
        ("-n 10000 -q 5 -t 12", 50_000),
        ("-n 1024 -q 16 -b -s 64", 32_768),
        ("-n 1", 1),
        ("-n 7 -l 4", 7),
        ("-n 1000 -t 128 -Q 100 -l 64", 1000),
        ("-n 333 --threads 2 -q 3 -b -t 7 -Q 5 -l 3", 3996),
        ("-n 50 --reversed --working-set 1M", 50),
    ] {
        let size = if options.contains("-s") { "" } else { "-s 100" };
        let report = place.measure(&format!("bw {VERBS} --local -d shm --verify {size} {options}"));
        assert_all_verified(&report, 5);
        assert_eq!(column(&report, "/messages"), json!(vec![messages; 5]), "{options}");
        assert_eq!(column(&report, "/details/posted"), json!(vec![messages; 5]), "{options}");
        assert_eq!(
            column(&report, "/details/received"),
            json!([messages, null, null, messages, messages]),
            "{options}"
        );
    }
}

#[test]
fn sizes_at_every_edge_verify() {
    // On two cores, so that the ends can race.
    let place = here();
    let sizes = "1,256,257,1023,1024,1025,65537 -m 1024 -n 20 --verify --local -d shm";
    assert_all_verified(&place.measure(&format!("bw {VERBS} -s 0,{sizes}")), 40);
    assert_all_verified(&place.measure(&format!("lat send,read,write-imm,send-imm -s 0,{sizes}")), 32);
    assert_all_verified(&place.measure(&format!("lat write -s {sizes}")), 7);
}

#[test]
fn damaged_or_missing_bytes_fail_the_check() {
    let place = shared::here();
    for scenario in ["lat", "bw"] {
        for (op, damage) in VERBS.split(',').chain(["fetch-add"]).zip(["drop", "corrupt", "corrupt"].iter().cycle()) {
            let command = format!("rdmabench {scenario} {op} --local -d shm -n 9 --warmup 0 --verify --json -");
            let ran = place.run(&format!("RDMABENCH_SHM_FAULT={damage}:{op}:5 {command}"));
            assert_eq!(ran.exits(1).says(&["verification failed"]).json()["results"][0]["verified"], false);
        }
    }
}

#[test]
fn a_timed_run_has_its_histogram_and_rates_that_follow_from_its_counts() {
    let place = shared::here();
    for (command, definition) in
        [("lat send", "round_trip"), ("lat read", "post_to_completion"), ("bw write", "post_to_completion")]
    {
        let report = place.measure(&format!("{command} --local -d shm -s 4K -D 200ms"));
        let result = &report["results"][0];
        let messages = number(&result["messages"]);
        let elapsed = number(&result["elapsed_ns"]);
        assert!(elapsed >= 2e8);
        assert_eq!(number(&result["messages_per_sec"]), messages * 1e9 / elapsed);
        assert_eq!(number(&result["gbits_per_sec"]), messages * 4096.0 * 8.0 / elapsed);
        let total =
            |key: &str| result["intervals"].as_array().unwrap().iter().map(|bin| number(&bin[key])).sum::<f64>();
        assert_eq!((total("messages"), total("elapsed_ns")), (messages, elapsed));
        assert_eq!(result["latency"]["definition"], definition);
        assert!(result["latency"]["histogram"].as_str().unwrap().starts_with("HISTF"));
        assert!(command == "bw write" || number(&result["latency"]["count"]) == messages);
    }
}

#[test]
fn a_point_of_a_sweep_has_the_settings_of_that_point_alone() {
    let place = shared::here();
    let sweep = place.measure("bw send,write --local -d shm -s 8,64K -t 4,128 -n 100");
    let alone = place.measure("bw write --local -d shm -s 8 -t 128 -n 100");
    assert_eq!(sweep["results"][6]["params"], alone["results"][0]["params"]);
}

#[test]
fn repeats_are_interleaved() {
    let report = shared::here().measure("lat read --local -d shm -s 8,16 -n 1000 --repeat 2");
    assert_eq!(column(&report, "/params/size_bytes"), json!([8, 16, 8, 16]));
    assert_eq!(column(&report, "/repeat"), json!([1, 1, 2, 2]));
    assert!(warns(&report["results"][0], "few_samples") && report["results"][0]["latency"]["p999_ns"].is_u64());
}

#[test]
fn threads_and_directions_add_up() {
    let report = shared::here().measure("bw send --local -d shm -s 64 -n 500 --threads 2 -q 4 -b");
    let details = &report["results"][0]["details"];
    let counts =
        |key: &str| details[key].as_array().unwrap().iter().map(|part| part["messages"].clone()).collect::<Value>();
    assert_eq!((counts("directions"), counts("threads")), (json!([4000, 4000]), json!([2000, 2000, 2000, 2000])));
}

#[test]
fn pollers_on_one_core_are_flagged() {
    let place = here();
    let run = |options: &str| {
        let core = "$(taskset -pc $$ | grep -oE '[0-9]+$')";
        place.run(&format!("taskset -c {core} rdmabench lat send --local -d shm -n 100 {options} --json -")).ok().json()
    };
    assert!(warns(&run("")["results"][0], "shared_core"));
    assert!(!warns(&run("--wait event")["results"][0], "shared_core"));
}

#[test]
fn a_thread_that_loses_its_core_is_flagged() {
    let place = here();
    let pinned = "taskset -c $(taskset -pc $$ | grep -oE '[0-9]+$')";
    let _rival = place.start(&format!("{pinned} sh -c 'while :; do :; done'"));
    let report = place.run(&format!("{pinned} rdmabench bw write --local -d shm -D 300ms --json -")).ok().json();
    assert!(warns(&report["results"][0], "preempted"));
}
