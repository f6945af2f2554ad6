//! `tune`, and the best row of a plain sweep.

use crate::support::*;

/// 4 KiB take 3.3 µs, so the link is full from about 32 in flight.
const LINK: &str = "REFNIC_GBPS=10 REFNIC_LATENCY_NS=90000 refnic";

#[test]
fn it_finds_the_least_depth_that_fills_a_link_and_prints_a_command_that_does() {
    let place = here();
    let ran = place.run(&format!(
        "{LINK} rdmabench tune write --local -s 4K -D 50ms -t 1,8,64,512 -Q 1 -l 1 -q 1 --threads 1 --json r.json"
    ));
    ran.ok().says(&["cheapest within 5%", "ib_write_bw -s 4096", "-t 64 -Q 1", "cliff: from depth 8 to 64"]);
    let report = place.json("r.json");
    let tuning = &report["tuning"];
    assert_eq!(tuning["command"], "rdmabench bw write -s 4K -D 50ms --local -t 64 -l 1 -Q 1 -I 0 -q 1 --threads 1");
    assert_eq!((number(&tuning["runs"]), &tuning["grid_runs"]), (results(&report).len() as f64, &json!(4)));
    assert_within(&tuning["best"]["gbits_per_sec"], 5.0, 10.01);
    let again = place.run(&format!("{LINK} {} --json -", tuning["command"].as_str().unwrap())).ok().json();
    assert_eq!(again["results"][0]["params"]["depth"], 64);
    place.run("rdmabench show r.json").ok().says(&["cheapest within 5%"]);
    place
        .run(&format!(
            "{LINK} rdmabench tune write --local -s 4K -D 20ms -t 128 -Q 1 -l 1 -q 1 --threads 1 --json s.json"
        ))
        .ok();
    place.run("rdmabench compare r.json s.json --exact-only").ok().says(&["depth was", "1 unchanged"]);
    assert_eq!(
        place.run("rdmabench history r.json s.json --format json").ok().json()["cases"].as_array().unwrap().len(),
        1
    );
}

#[test]
fn an_objective_bounds_the_search_or_fails_it() {
    let place = here();
    let tune = format!(
        "{LINK} rdmabench tune write --local -s 4K -D 50ms -t 2,16,512 -Q 1 -l 1 -q 1 --threads 1 --json r.json"
    );
    place.run(&format!("{tune} --slo p50=500us")).ok();
    assert_eq!(place.json("r.json")["tuning"]["best"]["params"]["depth"], 16);
    place.run(&format!("{tune} --slo p50=1us")).exits(3).says(&["none of the settings tried meets p50"]);
    assert_eq!(place.json("r.json")["tuning"]["best"], Value::Null);
    place.run(&format!("{tune} --expect 'gbits_per_sec>=11'")).exits(3).says(&["with the cheapest settings"]);
    place.run("rdmabench tune write --local -d shm -s 8,16").exits(2).says(&["one case"]);
    place.run("rdmabench tune write --local -d shm -t 2 -Q 4").exits(2).says(&["above --depth"]);
}

#[test]
fn an_interrupted_search_keeps_its_runs_and_names_no_winner() {
    let place = here();
    let search = place.start("--default-signal rdmabench tune write --local -d shm -D 100ms --json r.json");
    search.await_text("post to completion");
    search.signal("INT");
    search.wait().exits(130);
    let report = place.json("r.json");
    assert!(report["complete"] == false && report["tuning"].is_null() && results(&report)[0]["status"] == "ok");
}

#[test]
#[ignore = "needs perftest; scripts/test runs it"]
fn perftest_takes_the_line_that_is_printed_for_it() {
    let place = shared::here();
    let tuned = place.run("modelcard rdmabench tune send --local -s 8 -n 256 -t 32,64 -l 4 -Q 16 --json -").ok().json();
    let client = tuned["tuning"]["perftest_command"].as_str().unwrap().replace("-D 5", "-n 256 -F");
    let server = client.strip_suffix(" localhost").unwrap();
    let script = format!(
        "modelcard {server} & until grep -qs ':4853 0*:0000 0A' /proc/net/tcp*; do kill -0 $! || exit; sleep 0.02; done; modelcard {client} && wait $!"
    );
    crate::mesh::isolated(&place, &script).ok().says(&["Post List       : 4"]);
}

#[test]
fn a_sweep_names_its_best_row_and_its_saved_table_marks_it() {
    let place = here();
    let ran = place.run(&format!("{LINK} rdmabench bw write --local -s 4K -D 20ms -t 1,16,2 --json r.json"));
    ran.ok().says(&["best of bw write: 4 KiB, depth 16"]);
    let table = place.run("rdmabench show r.json").ok().stdout;
    let marked: Vec<_> = table.lines().filter(|line| line.ends_with("  best")).collect();
    assert!(marked.len() == 1 && marked[0].contains(" 16 "), "{table}");
}
