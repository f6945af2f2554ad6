//! Mixes, topologies and logs as people have them.

use crate::support::*;

fn in_inputs(place: &Place, command: &str) -> Ran {
    place.run(&format!("cd $ROOT/tests/fixtures/inputs; rdmabench {command}"))
}

#[test]
fn each_mix_is_read_or_its_fault_is_named() {
    let place = shared::here();
    let (_server, target) = place.serve("");
    for (verb, file, parts) in [
        ("", "unit-column.csv", json!([["write", 1 << 20, 5], ["read", 4096, 95]])),
        ("", "unit-heading.csv", json!([["read", 4096, 70], ["write", 128 << 10, 30]])),
        ("write", "cdf-percent.txt", json!([["write", 512, 50], ["write", 4096, 40], ["write", 1 << 20, 10]])),
    ] {
        for place_of_server in [&target, "--local -d shm"] {
            let report = in_inputs(&place, &format!("bw {verb} --mix-file mix-{file} {place_of_server} -n 5 --json -"))
                .ok()
                .json();
            let mix = report["results"][0]["params"]["mix"].as_array().unwrap().iter();
            assert_eq!(
                Value::from_iter(mix.map(|part| json!([part["op"], part["size_bytes"], part["weight"]]))),
                parts
            );
        }
    }
    for (file, said) in [
        ("na-row.csv", ["line 3", "#N/A"]),
        ("cdf-headed-percent.txt", ["ambiguous", "cdf"]),
        ("cdf-percent.txt", ["names no verb", "bw write --mix-file"]),
    ] {
        in_inputs(&place, &format!("bw --mix-file mix-{file} --local -d shm")).exits(2).says(&said);
    }
}

#[test]
fn each_topology_has_its_hosts_and_its_uplinks() {
    let place = shared::here();
    let preview = |file: &str| in_inputs(&place, &format!("mesh accept --dry-run --topology topology-{file}"));
    for (file, hosts) in [("same-prefix.conf", 4), ("blocks.conf", 8), ("tree.yaml", 6)] {
        preview(file).ok().says(&[&format!("{hosts} hosts would run"), "The uplinks of the leaves are tested"]);
    }
    assert!(!preview("all.conf --ranks 5").ok().says(&["5 hosts would run"]).stdout.contains("uplinks of the leaves"));
    let accept = "accept --local --ranks 2 -d shm --topology topology-all.conf";
    in_inputs(&place, &format!("mesh {accept} {}", crate::mesh_accept::UNTIMED)).ok().says(&["PASS"]);
    preview("ring.conf").exits(2).says(&["line 1", "describes rings"]);
}

#[test]
fn a_row_with_nan_and_a_table_of_four_columns_are_imported() {
    let place = shared::here();
    let import =
        |file: &str| in_inputs(&place, &format!("import import-{file}.log --json -")).ok().json()["results"][0].take();
    let latency = import("nan-one")["latency"].take();
    assert_eq!(json!([latency["p50_ns"], latency["max_ns"], latency["stdev_ns"]]), json!([2500, 90_000_000, null]));
    let old = import("four-columns-write");
    let gbits = 3000.0 * 1_048_576.0 * 8.0 / 1e9;
    assert_eq!(
        json!([old["params"]["size_bytes"], old["gbits_per_sec"], old["messages_per_sec"]]),
        json!([65536, gbits, null])
    );
}
