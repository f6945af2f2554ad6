//! Random access, many regions, the knee of a sweep, and what setting up costs.

use std::collections::BTreeSet;

use crate::kv::witnessed;
use crate::support::*;

#[test]
fn scattered_messages_verify_and_use_every_region() {
    let place = shared::here();
    let scattered = "--local --access sequential,random --regions 7 --working-set 1M -q 2 -n 500";
    for command in
        ["bw read,write,write-imm -s 3000 -b", "lat read,write,write-imm -s 100", "bw fetch-add,cmp-swap,write -s 8"]
    {
        assert_all_verified(&place.measure(&format!("{command} {scattered} -d shm --verify")), 6);
    }
    for api in ["post", "wr", "mlx5"] {
        let card = "rm -f w; MODELCARD_REQUESTS=1 MODELCARD_WITNESS=w modelcard rdmabench";
        place.run(&format!("{card} bw read {scattered} -s 3000 --api {api}")).ok();
        let requests = witnessed(&place, "w", 3000);
        let places =
            BTreeSet::from_iter(requests[..1000].iter().map(|request| request["remote_address"].as_u64().unwrap()));
        assert_eq!(places.len(), (1 << 20) / 3008);
    }
    place.run(&format!("rdmabench bw send {scattered} -d shm")).exits(2).says(&["a send cannot; use write-imm"]);
}

#[test]
fn a_knee_that_is_planted_is_found_and_no_other() {
    let place = here();
    for (cache, sweep, words) in [
        ("REFNIC_CACHED_PAGES=1024", "bw read --access random --working-set 1M..16M", "up to a working set of 4 MiB,"),
        ("REFNIC_CACHED_PAGES=1024", "lat read --access random --working-set 1M..16M", "up to a working set of 4 MiB,"),
        ("REFNIC_CACHED_KEYS=16", "bw write --access random --regions 4..64 --working-set 1M", "up to 16 regions,"),
        ("REFNIC_CACHED_QPS=8", "bw write -t 1 -q 2..32", "up to 8 queue pairs,"),
        ("", "bw read --access random --working-set 1M..16M", ""),
    ] {
        let device = format!("REFNIC_GBPS=20 REFNIC_LATENCY_NS=1000 REFNIC_MISS_NS=3000 {cache}");
        let ran = place
            .run(&format!("{device} refnic rdmabench {sweep} --local -s 4K -D 30ms --repeat 3 --json r.json"))
            .ok();
        assert_eq!(ran.says(&[words]).stdout.matches("knee:").count(), usize::from(!words.is_empty()));
    }
    let short =
        "REFNIC_GBPS=20 REFNIC_CACHED_PAGES=1024 refnic rdmabench bw read --local -s 4K --access random -n 1000";
    place.run(&format!("{short} --working-set 1M..16M --repeat 3")).ok().says(&["up to a working set of 4 MiB,"]);
    assert_plots(&place.json("r.json"), &["bandwidth-by-working-set"]);
}

#[test]
fn setup_times_each_step_as_often_as_the_card_sees_it() {
    let place = shared::here();
    let run =
        "setup --local --step fault,register,deregister,create,connect,destroy -s 12K --threads 3 -n 20 --warmup 0";
    let report = place.run(&format!("MODELCARD_WITNESS=w modelcard rdmabench {run} --json -")).ok().json();
    assert_eq!(
        column(&report, "/setup/step"),
        json!(["fault", "register", "deregister", "create", "connect", "destroy"])
    );
    assert_eq!(column(&report, "/setup/latency/count"), json!(vec![60; 6]));
    let events = Vec::from_iter(place.read("w").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(events.iter().filter(|event| event["event"] == "mr" && event["bytes"] == 12288).count(), 120);
    let simulated = place.measure("setup --local -d shm -s 4K,8K -n 2");
    assert_eq!(results(&simulated).iter().filter(|result| result["status"] == "skipped").count(), 1);
    assert_plots(&simulated, &["p50-latency-by-size"]);
}

#[test]
#[ignore = "needs the lab; scripts/test runs it"]
fn random_access_and_every_step_of_setup_run_on_rxe() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    let scattered = "-s 3000 --access random --regions 5 --working-set 1M -n 100 --verify";
    for scenario in ["bw", "lat"] {
        assert_all_verified(&second.measure(&format!("{scenario} read,write {target} {scattered}")), 2);
    }
    let report = second.measure(&format!("setup {target} -s 64K --threads 2 -n 3"));
    assert_eq!(column(&report, "/setup/latency/count"), json!(vec![6; 7]));
}
