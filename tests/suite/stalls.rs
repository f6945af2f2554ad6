//! Stalls of the link, and what is none.

use crate::reference::on_refnic;
use crate::support::*;

fn stalls(result: &Value) -> &[Value] {
    result["stalls"].as_array().unwrap()
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn each_stall_is_found_with_its_length() {
    let place = here();
    let result = on_refnic(&place, "REFNIC_STALL_MS=200", "bw write -D 5");
    // The device stalls by its own clock, so the run may begin within one.
    let whole: Vec<_> = stalls(&result).iter().filter(|stall| number(&stall["start_ns"]) > 0.0).collect();
    assert!(whole.len() == 5 && result["details"]["stall_count"] == stalls(&result).len(), "{}", result["stalls"]);
    whole.iter().for_each(|stall| assert_within(&stall["length_ns"], 190e6, 210e6));
    assert_within(&result["details"]["longest_stall_ns"], 190e6, 210e6);
    assert!(warns(&result, "stalls"));
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_stall_is_found_in_each_scenario_that_waits_only_for_the_link() {
    let place = here();
    for command in ["lat read", "bw read", "bw write --threads 2 -q 2", "load write --rate 5k"] {
        let settings = "REFNIC_STALL_MS=100 REFNIC_STALL_EVERY_MS=300";
        let result = on_refnic(&place, settings, &format!("{command} -D 700ms"));
        assert_within(&result["details"]["stall_count"], 2.0, 4.0);
    }
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn neither_a_low_rate_nor_many_queue_pairs_hide_a_stall() {
    let place = here();
    for command in ["load write --rate 40", "lat read --gap 30ms", "bw write -s 1M -q 32 -t 4"] {
        let settings = "REFNIC_GBPS=10 REFNIC_STALL_MS=200 REFNIC_STALL_EVERY_MS=500";
        let result = on_refnic(&place, settings, &format!("{command} -D 1200ms --warmup 0"));
        assert_within(&result["details"]["longest_stall_ns"], 100e6, 250e6);
    }
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_busy_loop_on_the_same_core_is_no_stall() {
    let place = shared::here();
    let pinned = "taskset -c $(taskset -pc $$ | grep -oE '[0-9]+$')";
    let _rival = place.start(&format!("{pinned} sh -c 'while :; do :; done'"));
    let report =
        place.run(&format!("{pinned} refnic rdmabench bw write --local -D 500ms --repeat 20 --json -")).ok().json();
    assert_eq!(column(&report, "/stalls"), json!(vec![json!([]); 20]));
    assert!(results(&report).iter().all(|result| warns(result, "preempted")));
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn large_messages_on_a_slow_link_and_a_low_rate_are_no_stalls() {
    let place = here();
    for command in [
        "bw write -s 8M -n 12",
        "bw write -s 1M -Q 32 -n 100",
        "lat read -n 5 --gap 100ms",
        "load write --rate 10 -n 8",
        "load write -s 2M --rate 20 -n 12",
        "bw write -s 256K -q 32 -t 4 -n 8",
    ] {
        assert_eq!(
            on_refnic(&place, "REFNIC_GBPS=1", &format!("{command} --warmup 0"))["stalls"],
            json!([]),
            "{command}"
        );
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_peer_that_stops_for_a_second_is_a_stall_on_rxe() {
    let (first, second) = guests();
    let (server, target) = first.serve("");
    let client = second.start(&format!("rdmabench lat send {target} -D 6s --json r.json"));
    client.await_text("server:");
    first.run(&format!("sleep 2; kill -STOP {0}; sleep 1; kill -CONT {0}", server.pid())).ok();
    client.wait().ok().says(&["the link stalled"]);
    let report = second.json("r.json");
    assert!(number(&report["results"][0]["details"]["longest_stall_ns"]) > 0.9e9);
    assert!(!warns(&report["results"][0], "preempted"), "the kernel's own work is no disturbance");
    assert_plots(&report, &["through-time"]);
}
