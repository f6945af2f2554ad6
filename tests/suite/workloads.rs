//! rdma_cm, and the five application workloads.

use std::time::Duration;

use crate::support::*;

fn phase<'a>(result: &'a Value, name: &str) -> &'a Value {
    result["details"]["phases"]
        .as_array()
        .unwrap()
        .iter()
        .find(|phase| phase["name"] == name)
        .unwrap_or_else(|| panic!("no {name}"))
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn rdma_cm_connects_every_verb() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    let options = format!("send,read,write,write-imm {target} -R -n 10 -s 3000 --verify");
    assert_all_verified(&second.measure(&format!("lat {options}")), 4);
    assert_all_verified(
        &second.measure(&format!("bw {} -q 2 --threads 2 -b", options.replace("192.0.2.1", "[2001:db8::1]"))),
        4,
    );
    let report = second.measure(&format!("bw write {target} -R -m 1024 -s 4K -n 10 --qp-timeout 20"));
    let result = &report["results"][0];
    assert_eq!(
        json!([result["params"]["rdma_cm"], result["params"]["mtu_bytes"], result["counters"]["client"]["sent_pkts"]]),
        json!([true, 1024, 40])
    );
    for scenario in
        ["load read --rate 1k -n 5 --verify", "migrate --memory 1M", "quorum --replicas 2 -n 5", "failover -n 3"]
    {
        assert_all_verified(&second.measure(&format!("{scenario} {target} -R")), 1);
    }
    let loopback = target.replace("192.0.2.1", "127.0.0.1");
    for target in [&loopback, "--local"] {
        assert_all_verified(&first.measure(&format!("lat send {target} -R -n 3 --verify")), 1);
    }
}

const SMALL: [(&str, usize); 7] = [
    ("migrate --memory 2M --regions 3 -t 8 -s 8K --dirty-share 30%", 1),
    ("migrate --memory 4M --page-size 2M --regions 2 --dirty-rate 0", 1),
    ("getput --mode get,put -s 5000 --batch 3 -n 10", 2),
    ("getput --mode get,put -s 100 --register each -n 10 --wait event", 2),
    ("copy --bytes 1000001 --slots 1,5", 2),
    ("quorum --op write,read --replicas 3 -n 50 -t 4", 2),
    ("failover --method qp-flags,reregister -n 100 --warmup 0", 2),
];

#[test]
#[ignore = "slow; scripts/test runs it"]
fn every_workload_verifies_on_shm() {
    let place = shared::here();
    let (_server, target) = place.serve("");
    for (command, count) in
        SMALL.into_iter().chain([("failover --method rereg -n 9", 1), ("migrate --odp", 1), ("run workloads", 11)])
    {
        assert_all_verified(&place.measure(&format!("{command} {target}")), count);
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn every_workload_verifies_on_rxe() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    for (command, count) in SMALL {
        assert_all_verified(&second.measure(&format!("{command} {target}")), count);
    }
    second
        .run(&format!("rdmabench failover {target} --method rereg"))
        .exits(2)
        .says(&["--method rereg is not possible"]);
}

#[test]
fn one_damaged_or_dropped_transfer_fails_each_workload() {
    let place = shared::here();
    for (command, victim) in [
        ("migrate --memory 1M", "write:2"),
        ("getput -s 1K -n 9", "read:5"),
        ("getput --mode put -s 1K -n 9", "write:5"),
        ("copy --bytes 8M", "read:100"),
        ("quorum -n 500", "write:100"),
        ("quorum --op read -n 500", "read:100"),
        ("failover -n 9", "write:5"),
    ] {
        for damage in ["corrupt", "drop"] {
            let ran = place
                .run(&format!("RDMABENCH_SHM_FAULT={damage}:{victim} rdmabench {command} --local -d shm --json -"));
            assert_eq!(ran.exits(1).json()["results"][0]["verified"], false, "{command} {damage}");
        }
    }
}

#[test]
fn a_migration_reports_its_rounds() {
    let place = shared::here();
    let result = &place.measure(
        "migrate --local -d shm --memory 4M --regions 2 --rounds 1 --dirty-share 25% -s 1M --max-downtime 1min",
    )["results"][0];
    assert_eq!(
        json!(["full pass", "round 1", "final round"].map(|name| &phase(result, name)["pages"])),
        json!([1024, 256, 256])
    );
    assert_eq!((&phase(result, "full pass")["messages"], &result["bytes"]), (&json!(4), &json!(1536 * 4096)));
    assert_eq!(
        (&result["details"]["downtime_ns"], &result["details"]["converged"]),
        (&phase(result, "final round")["elapsed_ns"], &json!(true))
    );
    place
        .run("rdmabench migrate --local -d shm --dirty-rate 1T --max-downtime 1us")
        .ok()
        .says(&["did not converge", "final round"]);
}

#[test]
fn a_rendezvous_is_held_against_a_plain_send() {
    let place = shared::here();
    let mut report = place.measure("getput --local -d shm -s 1K..8K -n 20");
    assert_eq!(phase(&report["results"][0], "transfer")["latency"]["count"], 20);
    for (result, wins) in report["results"].as_array_mut().unwrap().iter_mut().zip([true, false, true, true]) {
        let [cycle, send] = [&result["latency"], &phase(result, "plain send instead")["latency"]]
            .map(|latency| number(&latency["p50_ns"]));
        assert_eq!(std::mem::replace(&mut result["details"]["beats_send"], json!(wins)), cycle < send);
    }
    place.write("r.json", report.to_string());
    place.run("rdmabench show r.json").ok().says(&["beats a plain send from 4 KiB"]);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn files_of_any_length_arrive_whole_on_rxe() {
    let (first, second) = shared::guests();
    first.run("mkdir kept").ok();
    let (_server, target) = first.serve("--dir kept");
    for length in [0, 1, 65536, 300_001] {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(1).fill(&mut bytes);
        second.write(&format!("file {length}"), &bytes);
        let report = second.measure(&format!("copy {target} --file 'file {length}' --slots 2"));
        assert_all_verified(&report, 1);
        assert!(phase(&report["results"][0], "write the disk")["elapsed_ns"].is_u64());
        assert_eq!(std::fs::read(first.path(&format!("kept/file {length}"))).unwrap(), bytes);
    }
}

#[test]
fn no_name_leaves_the_folder_or_replaces_what_is_there() {
    let place = shared::here();
    place.run("mkdir kept; echo new >source; echo old | tee outside >kept/old; ln -s ../outside kept/link; ln -s ../made kept/dangling").ok();
    let copy =
        |target: &str, name: &str| place.run(&format!("rdmabench copy {target} --file source --file-name '{name}'"));
    let (_server, target) = place.serve("");
    copy(&target, "x").exits(2).says(&["--dir"]);
    let (_server, target) = place.serve("--dir kept");
    copy(&target, "old").exits(2).says(&["--overwrite"]);
    assert_eq!(place.read("kept/old"), "old\n");
    assert_all_verified(&place.measure(&format!("copy {target} --file source --chunk 1,2 --repeat 2")), 4);
    copy(&target, "source").exits(2);
    place.run("rm kept/source").ok();
    let (server, target) = place.serve("--dir kept --overwrite");
    for name in ["../outside", "..", "a/b", "link", "dangling", &place.path("made").to_string_lossy()] {
        copy(&target, name).exits(2);
    }
    copy(&target, "old").ok();
    drop(server);
    place.run("RDMABENCH_SHM_FAULT=corrupt:read:1 rdmabench copy --local -d shm --file source --dir kept").exits(1);
    assert_eq!(
        place.run("ls -A kept; cat outside kept/old; ! test -e made").ok().stdout,
        "dangling\nlink\nold\nold\nnew\n"
    );
}

#[test]
fn a_killed_copy_leaves_nothing_under_its_name() {
    let place = shared::here();
    place.run("mkdir kept; truncate -s 1G big").ok();
    for kills_server in [false, true] {
        let (server, target) = place.serve("--dir kept");
        let client = place.start(&format!("rdmabench copy {target} --file big --chunk 64 --slots 1"));
        place.run("until [ -s kept/.rdmabench-* ]; do sleep 0.01; done").ok();
        if kills_server {
            server.signal("KILL");
            client.wait().exits(1);
        } else {
            client.signal("KILL");
            server.await_text("error:");
            assert_eq!(place.run("ls -A kept").stdout, "");
        }
        assert!(!place.path("kept/big").exists());
    }
}

fn quorum_loses_replicas(servers: &Place, client: &Place) {
    for deaths in [1, 2] {
        let replicas = [(); 3].map(|()| servers.serve(""));
        let hosts = replicas.each_ref().map(|(_, target)| target.split(' ').next().unwrap()).join(" ");
        let device = if hosts.starts_with("127") { "-d shm" } else { "" };
        let leader = client.start(&format!("rdmabench quorum {hosts} {device} -D 4s --json r.json"));
        leader.await_count("server:", 3);
        std::thread::sleep(Duration::from_secs(1));
        replicas.iter().skip(1).take(deaths).for_each(|(server, _)| server.signal("KILL"));
        if deaths == 1 {
            leader.wait().ok().says(&["the quorum held, but replica 2"]);
            assert_all_verified(&client.json("r.json"), 1);
            assert_eq!(client.json("r.json")["results"][0]["details"]["lost_replicas"], json!([2]));
        } else {
            leader.wait().exits(1).says(&["only 1 of 3 replicas are left", "replica 2", "replica 3"]);
        }
    }
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_quorum_outlives_one_replica_of_three_and_not_two() {
    let place = here();
    quorum_loses_replicas(&place, &place);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_quorum_outlives_one_replica_on_rxe() {
    let (first, second) = guests();
    quorum_loses_replicas(&first, &second);
}

#[test]
fn each_round_has_one_time_to_quorum_and_one_to_all() {
    let result = &shared::here().measure("quorum --local -d shm --replicas 5 -n 300")["results"][0];
    let [quorum, all] = ["to quorum", "to all"].map(|name| &phase(result, name)["latency"]);
    assert_eq!((&quorum["count"], &all["count"]), (&json!(300), &json!(300)));
    assert!(number(&quorum["mean_ns"]) < number(&all["mean_ns"]));
}

#[test]
fn workloads_warn_as_plain_verbs_do() {
    let place = here();
    let pinned = "taskset -c $(taskset -pc $$ | grep -oE '[0-9]+$')";
    for command in ["getput", "quorum", "failover"] {
        assert!(warns(&place.measure(&format!("{command} --local -d shm -s 64 -n 5"))["results"][0], "few_samples"));
    }
    let _rival = place.start(&format!("{pinned} sh -c 'while :; do :; done'"));
    let report = place.run(&format!("{pinned} rdmabench quorum --local -d shm -D 300ms --json -")).ok().json();
    assert!(warns(&report["results"][0], "preempted"), "{}", report["results"][0]["warnings"]);
}

/// Each would run for hours, and none says so beforehand.
const ENDLESS: [&str; 7] = [
    "lat send -n 1T",
    "bw write -n 1T",
    "getput -s 64 -n 1T",
    "copy --bytes 1000T",
    "quorum -n 1T",
    "failover -n 1T",
    "migrate --memory 64M --rounds 1000 --dirty-share 100%",
];

#[test]
#[ignore = "slow; scripts/test runs it"]
fn every_scenario_stops_at_the_servers_time_limit() {
    let place = here();
    let (_server, target) = place.serve("--max-time 300ms");
    for command in ENDLESS {
        place.run(&format!("rdmabench {command} {target} --timeout 500ms")).exits(1).says(&["--max-time"]);
    }
}

#[test]
fn every_scenario_stops_at_the_servers_first_signal() {
    let place = here();
    for command in ENDLESS {
        let (server, target) = place.serve("");
        let client = place.start(&format!("rdmabench {command} {target}"));
        client.await_text("server:");
        std::thread::sleep(Duration::from_millis(150));
        server.signal("TERM");
        client.wait().exits(1).says(&["interrupted"]);
        server.wait();
    }
}

#[test]
fn a_run_as_long_as_the_servers_time_limit_is_taken() {
    let place = here();
    let (_server, target) = place.serve("--max-time 1s");
    assert_all_verified(&place.measure(&format!("copy {target} --bytes 4K")), 1);
    place.measure(&format!("bw write {target} -D 1s"));
    place.run(&format!("rdmabench bw write {target} -D 2s")).exits(2).says(&["--max-time"]);
}

#[test]
fn a_lost_last_message_ends_at_the_timeout() {
    let place = here();
    for (victim, command) in [("send:11", "getput -s 1K -n 5 --warmup 0"), ("send:2", "copy --bytes 1M")] {
        let command = format!("rdmabench {command} --local -d shm --timeout 300ms");
        place.run(&format!("RDMABENCH_SHM_FAULT=drop:{victim} {command}")).exits(1).says(&["for 300ms"]);
    }
}
