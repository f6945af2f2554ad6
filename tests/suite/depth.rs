//! A default depth never passes for the link's limit.

use crate::support::*;

/// 128 messages of 64 KiB in each 20 ms are 3.4 Gbit/s. A queue this long also outlasts a preemption.
const LONG_LINK: &str = "REFNIC_GBPS=10 REFNIC_LATENCY_NS=20000000 refnic rdmabench";

#[test]
#[ignore = "slow; scripts/test runs it"]
fn capacity_and_accept_fill_a_long_link_and_bw_says_what_would() {
    let place = here();
    let report = |command: &str| place.run(&format!("{LONG_LINK} {command} --local --json -")).ok().json();
    let search = report("capacity read -s 64K --slo p50=200ms -D 400ms --warmup 0");
    let answer = results(&search).last().unwrap();
    assert_within(&answer["capacity"]["max_gbits_per_sec"], 8.5, 10.1);
    assert!(answer["params"]["depth"] == 512 && answer["chosen"].as_array().unwrap().contains(&json!("depth")));

    let bound = &report("bw read -D 300ms")["results"][0];
    assert!(warns(bound, "depth_bound") && number(&bound["gbits_per_sec"]) < 3.4, "{bound}");
    for unbound in ["bw read -D 300ms -t 1024", "bw read -D 100ms -t 8", "load read -s 64K --rate 100 -D 100ms"] {
        assert!(!warns(&report(unbound)["results"][0], "depth_bound"), "{unbound}");
    }

    let bursts = report("load write -s 64 --rate 5k --arrivals uniform --burst 500 -D 300ms --warmup 0");
    assert_eq!(bursts["results"][0]["params"]["depth"], 512);
    let tuned = report("tune write -s 4K -q 1 -l 1 -Q 1 --threads 1 -D 150ms --warmup 0 --repeat 1");
    assert!(number(&tuned["tuning"]["best"]["params"]["depth"]) > 2048.0, "{}", tuned["tuning"]);

    let accept = "accept -D 1s --skip data,latency,stalls,counters,pcie --expect 'gbits_per_sec>=9'";
    assert_eq!(report(accept)["verdict"]["passed"], true);
}

#[test]
fn a_search_that_fails_part_way_says_what_had_held() {
    let place = here();
    let search = "capacity write -s 64 --slo p50=1s -D 20ms --warmup 0 --local --background write:64@1k --json r.json";
    let card = |devices: &str| {
        place.run(&format!("MODELCARD_PACE=20000 MODELCARD_DEVICES={devices} modelcard rdmabench {search}"))
    };
    card("ib");
    // The port dies a few runs before the end of the same search.
    let posted: f64 = results(&place.json("r.json")).iter().map(|run| number(&run["details"]["posted"])).sum();
    let ran = card(&format!("ib,dies={}", (posted * 0.4) as u64)).exits(1).says(&["the search failed", "had met p50"]);
    assert!(!ran.stdout.contains("no rate meets"));
}
