//! Against the reference device, whose answers are known.

use crate::support::*;

pub fn on_refnic(place: &Place, settings: &str, arguments: &str) -> Value {
    place.run(&format!("{settings} refnic rdmabench {arguments} --local --json -")).ok().json()["results"][0].take()
}

#[test]
fn the_device_sees_exactly_what_was_asked_for() {
    let place = shared::here();
    for (options, expected) in [
        ("-t 32 -Q 8 -l 4 -I 64 -m 1024", [32, 125, 250, 1000, 1024]),
        ("-t 100 -Q 100 -l 1 -I 0 -m 4096", [100, 10, 1000, 0, 4096]),
        ("-t 1 -Q 1 -l 1 -I 63 -m 256", [1, 1000, 1000, 0, 256]),
    ] {
        place.write("witness", "");
        on_refnic(&place, "REFNIC_WITNESS=witness", &format!("bw write -s 64 -n 1000 --warmup 0 {options}"));
        let pairs: Vec<Value> = place.read("witness").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        let [seen] = &pairs.iter().filter(|pair| pair["posted"] != 0).collect::<Vec<_>>()[..] else {
            panic!("{pairs:?}")
        };
        assert_eq!(
            json!(["max_outstanding", "signaled", "doorbells", "inline", "mtu"].map(|key| &seen[key])),
            json!(expected)
        );
        assert_eq!(json!(["posted", "bytes", "refused", "dlid"].map(|key| &seen[key])), json!([1000, 64_000, 0, 7]));
    }
}

#[test]
fn a_true_latency_is_never_understated_and_barely_overstated() {
    let latency = on_refnic(&here(), "REFNIC_LATENCY_NS=2000", "lat read -n 20k")["latency"].take();
    assert_within(&latency["min_ns"], 1990.0, 2100.0);
    assert_within(&latency["p50_ns"], 2000.0, 2400.0);
}

#[test]
fn a_true_bandwidth_reads_true() {
    // All are posted at once, so the thread must be on its core only at the start and at the end of the 2 s.
    let result = on_refnic(&here(), "REFNIC_GBPS=1", "bw write -s 1M -t 240 -n 240 --warmup 0");
    assert_within(&result["gbits_per_sec"], 0.98, 1.001);
}

#[test]
fn a_brief_stall_shows_in_the_intervals_and_the_maximum() {
    let result =
        on_refnic(&here(), "REFNIC_GBPS=100 REFNIC_STALL_MS=50 REFNIC_STALL_EVERY_MS=300", "bw write -D 700ms");
    assert!(number(&result["latency"]["max_ns"]) >= 49e6);
    assert!(result["intervals"].as_array().unwrap().iter().any(|interval| interval["messages"] == 0));
}

#[test]
fn verification_fails_where_no_data_moves() {
    let place = shared::here();
    for command in ["bw write", "bw read", "lat read", "bw fetch-add"] {
        place
            .run(&format!("refnic rdmabench {command} --local -n 10 --verify"))
            .exits(1)
            .says(&["verification failed"]);
    }
}

#[test]
fn completions_that_fail_or_stop_end_the_run_and_keep_its_results() {
    let place = here();
    for (fault, cause) in [("FAIL", "retry counter exceeded"), ("SILENT", "no message has completed for 500ms")] {
        let command = "rdmabench bw write --local -s 8 -t 1,128 -Q 1 -l 1 --warmup 0 --timeout 500ms --json r.json";
        // One message at a time stays below the count that the fault comes after.
        place
            .run(&format!("REFNIC_LATENCY_NS=1000000 REFNIC_{fault}_AFTER=500 refnic {command} -D 200ms"))
            .exits(1)
            .says(&[cause]);
        let report = place.json("r.json");
        assert_eq!((column(&report, "/status"), &report["complete"]), (json!(["ok", "failed"]), &json!(false)));
    }
}

#[test]
fn the_samples_of_lat_are_those_that_the_report_announces() {
    let place = shared::here();
    for (options, every, samples) in [("", 1, 1000), ("-t 64", 1, 1000), ("-t 64 -Q 64", 64, 16)] {
        let result = on_refnic(&place, "", &format!("lat read -n 1000 {options}"));
        let said = result["details"]["sample_every"].as_u64().unwrap_or(1);
        assert_eq!((said, &result["latency"]["count"]), (every, &json!(samples)), "{options}");
    }
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_failed_check_gives_the_next_step() {
    let ran = shared::here().run("REFNIC_FAIL_AFTER=0 refnic rdmabench check --local").exits(1).says(&["FAILED"]);
    assert!(!(ran.stdout.clone() + &ran.stderr).contains("rdmabench check"), "{ran:#?}");
}
