//! `--background`, and a server of several clients.

use crate::support::*;

#[track_caller]
fn assert_idle_then_loaded(report: &Value) -> [f64; 2] {
    let [idle, loaded] = results(report) else { panic!("{report}") };
    assert!(idle["params"]["background"].is_null() && idle["details"]["background"].is_null());
    assert!(number(&loaded["details"]["background"]["elapsed_ns"]) >= number(&loaded["elapsed_ns"]));
    [idle, loaded].map(|result| number(&result["latency"]["p50_ns"]))
}

#[test]
fn a_probe_waits_behind_the_whole_queue_of_the_background() {
    let place = here();
    let command =
        "rdmabench lat read --local -D 300ms --background write:64K --background-depth 32 --background-service-level 3";
    let ran = place
        .run(&format!("REFNIC_WITNESS=witness REFNIC_GBPS=1 REFNIC_LATENCY_NS=2000 refnic {command} --json r.json"));
    ran.ok().says(&["write:64KiB depth 32 SL 3 carried", "and took p50 from"]);
    let [idle, loaded] = assert_idle_then_loaded(&place.json("r.json"));
    assert_within(&json!((loaded - idle) / (32.0 * 65536.0 * 8.0)), 0.9, 1.1);
    let levels: Vec<_> = place.read("witness").lines().map(|line| line.contains("\"sl\":3")).collect();
    assert_eq!(levels, [false, false, true]);
}

#[test]
fn a_server_of_one_client_serves_its_background_too() {
    let place = here();
    let (server, target) = place.serve("--once");
    let report = place.measure(&format!("lat send {target} -n 200 --verify --background send:4K@20k"));
    assert_idle_then_loaded(&report);
    assert_all_verified(&report, 2);
    server.wait().ok();
    let (_server, target) = place.serve("--max-qps 1");
    let ran = place.run(&format!("rdmabench lat read {target} -D 20ms --background write:4K --json -"));
    assert_eq!(column(&ran.exits(1).says(&["--max-qps"]).json(), "/status"), json!(["ok", "failed"]));
    let sparse = place.run("modelcard rdmabench lat read --local -n 10 --background write:4K@1 --json -").ok().json();
    assert!(warns(&sparse["results"][1], "background_short"));
}

#[test]
fn a_background_goes_either_way_or_both() {
    let place = shared::here();
    let (_server, target) = place.serve("");
    for (options, from) in [
        ("", Value::Null),
        ("--reversed", json!("server")),
        ("--background-from server", json!("server")),
        ("--reversed --background-from client", Value::Null),
        ("-b", Value::Null),
        ("-b --background-from both", json!("both")),
    ] {
        let report = place.measure(&format!("bw write {target} -s 64 -n 50 --background send:64 {options}"));
        let loaded = &report["results"][1];
        assert_eq!(loaded["params"]["background"]["from"], from, "{options}");
        assert!(number(&loaded["details"]["background"]["messages"]) > 0.0, "{options}");
    }
}

#[test]
fn a_background_that_fails_fails_its_case() {
    let place = here();
    let ran = place.run("REFNIC_FAIL_AFTER=3000 REFNIC_GBPS=10 REFNIC_LATENCY_NS=2000000 refnic rdmabench lat read --local -D 1s --background write:64K --json -");
    assert_eq!(column(&ran.exits(1).says(&["in the background"]).json(), "/status"), json!(["ok", "failed"]));
    for (options, said) in [
        ("--background write", "write:64K"),
        ("--background-depth 4", "--background"),
        ("--background-from both", "--background"),
    ] {
        place.run(&format!("rdmabench lat read --local -d shm {options}")).exits(2).says(&[said]);
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn it_runs_between_two_guests() {
    let (first, second) = guests();
    let (_server, target) = first.serve("");
    let options = "--wait event --background write:16K --background-depth 16 --background-traffic-class 32";
    assert_idle_then_loaded(&second.measure(&format!("lat read {target} -n 20 {options}")));
}

#[test]
#[ignore = "needs mpirun; scripts/test runs it"]
fn every_rank_probes_during_an_incast() {
    let place = here();
    let mesh =
        "modelcard rdmabench mesh lat read -D 100ms --pattern incast --background write:4K --coordinator 127.0.0.1";
    let mpirun = "mpirun --allow-run-as-root --oversubscribe --bind-to none -n 3";
    crate::mesh::isolated(&place, &format!("{mpirun} {mesh} --json r.json")).ok().says(&["2 to 0: write:4KiB carried"]);
    let report = place.json("r.json");
    let loaded = results(&report).iter().map(|result| result["details"]["background"]["messages"].as_u64() > Some(0));
    assert_eq!(Vec::from_iter(loaded), [false, false, true, true]);
}

#[test]
fn clients_are_served_at_once_within_the_limits() {
    let place = here();
    let (server, target) = place.serve("--clients 2 --max-qps 3");
    let first = place.start(&format!("rdmabench bw send {target} -q 2 -D 10min --wait event"));
    first.await_text("server: ");
    let refusal = |ran: Ran| (ran.status == 1).then(|| ran.says(&["what else the server is running", "--max-qps"]));
    // The first has its queue pairs a moment after it has connected.
    eventually(|| refusal(place.run(&format!("rdmabench bw send {target} -q 2 -n 1")))).unwrap();
    let second = place.measure(&format!("lat send {target} -n 10 --verify"));
    assert_all_verified(&second, 1);
    let staying = place.start(&format!("rdmabench lat read {target} -D 10min --wait event"));
    staying.await_text("server: ");
    place.run(&format!("rdmabench lat read {target} --timeout 500ms")).exits(1).says(&["busy"]);
    drop((first, staying));
    server.await_count(": error: ", 2);
    place.measure(&format!("bw write {target} -q 3 -n 1"));
}
