//! `mesh`

use crate::support::*;

const MPIRUN: &str = "mpirun --allow-run-as-root --oversubscribe --bind-to none -n 4";

/// mpirun listens on every address, so it gets a network of its own.
pub fn isolated(place: &Place, script: &str) -> Ran {
    place.write("job.sh", format!("ip link set lo up\n{script}"));
    place.run("PATH=$PATH:/usr/sbin unshare --map-root-user --net bash job.sh")
}

fn flows(report: &Value) -> Vec<[u64; 2]> {
    let mut flows: Vec<_> = results(report)
        .iter()
        .map(|result| ["client", "server"].map(|end| result["ends"][end]["rank"].as_u64().unwrap()))
        .collect();
    flows.sort_unstable();
    flows
}

fn every_flow() -> Vec<[u64; 2]> {
    (0..16).map(|cell| [cell / 4, cell % 4]).filter(|[from, to]| from != to).collect()
}

#[test]
fn the_flows_of_a_mesh_do_not_keep_time_with_each_other() {
    let place = here();
    for arrivals in ["poisson", "uniform"] {
        // A message takes 13.4 ms of the one link, and twice that behind another.
        let load =
            format!("mesh load write -s 16M --rate 5 --arrivals {arrivals} --local --ranks 3 --pattern incast -D 3s");
        let report = place.run(&format!("REFNIC_GBPS=10 refnic rdmabench {load} --json -")).ok().json();
        results(&report).iter().for_each(|flow| assert_within(&flow["latency"]["p50_ns"], 13.4e6, 16e6));
    }
}

#[test]
fn a_signal_to_a_local_mesh_loses_no_rank() {
    let place = shared::here();
    let mesh = place.start("rdmabench mesh load write --rate 1k --local --ranks 4 -d shm --wait event --pattern ring -D 5min --interval 100ms --json r.json");
    mesh.await_text("Z  ");
    mesh.signal("INT");
    mesh.wait().exits(130);
    let report = place.json("r.json");
    assert_eq!(
        (column(&report, "/status"), &report["mesh"]["lost_ranks"]),
        (json!(vec!["interrupted"; 4]), &json!([]))
    );
}

#[test]
fn one_process_is_a_whole_mesh_and_offers_a_load_on_every_flow() {
    let place = shared::here();
    let report = place.measure("mesh bw send --local --ranks 4 -d shm -s 4K -n 50 --verify --pattern all-to-all");
    assert_all_verified(&report, 12);
    assert_eq!(flows(&report), every_flow());
    let load = "mesh load read --local --ranks 3 --pattern incast --rate 1k --arrivals uniform -n 40 --json -";
    let report = place.run(&format!("modelcard rdmabench {load}")).ok().json();
    assert_eq!((flows(&report), column(&report, "/messages")), (vec![[1, 0], [2, 0]], json!([40, 40])));
    assert_eq!(column(&report, "/load/offered_per_sec"), json!([1000.0, 1000.0]));
}

#[test]
#[ignore = "needs mpirun; scripts/test runs it"]
fn every_pattern_runs_under_mpirun_on_shm() {
    let place = here();
    for (pattern, expected) in [
        ("pairs", every_flow()),
        ("all-to-all", every_flow()),
        ("ring", vec![[0, 1], [1, 2], [2, 3], [3, 0]]),
        ("bisection", vec![[0, 2], [1, 3], [2, 0], [3, 1]]),
        ("incast", vec![[1, 0], [2, 0], [3, 0]]),
    ] {
        let mesh = format!(
            "rdmabench mesh bw send -d shm -s 4K -n 200 --verify --pattern {pattern} --coordinator 127.0.0.1 --json r.json"
        );
        isolated(&place, &format!("{MPIRUN} {mesh}")).ok().says(&["rank 3: ", "typically"]);
        let report = place.json("r.json");
        assert_all_verified(&report, expected.len());
        assert_eq!((flows(&report), report["mesh"]["cases"][0]["fairness"].is_null()), (expected, pattern == "pairs"));
        place.run("rdmabench show r.json && rdmabench compare r.json r.json").ok();
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_suite_runs_under_mpirun_on_rxe() {
    let (guest, _) = guests();
    guest.write("s.toml", "[defaults]\niters = 10\nverify = true\n[[case]]\nscenario = 'lat'\nop = 'send'\n[[case]]\nscenario = 'bw'\nop = 'read'\nsize = '4K'");
    guest.run(&format!("{MPIRUN} rdmabench mesh run s.toml --coordinator 192.0.2.1 --json r.json")).ok();
    assert_all_verified(&guest.json("r.json"), 24);
}

#[test]
#[ignore = "needs mpirun; scripts/test runs it"]
fn a_slow_rank_is_named() {
    let place = here();
    let rank = "REFNIC_GBPS=$((OMPI_COMM_WORLD_RANK == 2 ? 1 : 10)) exec refnic rdmabench mesh bw write -D 100ms --coordinator localhost --json r.json";
    isolated(&place, &format!("refnic true; {MPIRUN} bash -c '{rank}'"))
        .ok()
        .says(&["slow host: rank 2 (", "as the client"]);
    assert_within(&place.json("r.json")["mesh"]["cases"][0]["matrix"][2][0], 0.5, 1.01);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_slow_link_between_two_guests_is_named() {
    let (first, second) = guests();
    let _slow = second.change(&format!("{} netem rate 2mbit", crate::faults::ROCE_ONLY), crate::faults::HEAL);
    let command = |rank| {
        format!(
            "rdmabench mesh bw write -s 4K -n 30 --coordinator 192.0.2.1 --ranks 4 --rank {rank} --tolerance 80% --json r.json"
        )
    };
    let ranks =
        [first.start(&command(0)), first.start(&command(1)), first.start(&command(2)), second.start(&command(3))];
    let [coordinator, ..] = ranks.map(|rank| rank.wait().ok());
    coordinator.says(&["slow host: rank 3 (guest2) rxe0, as the client"]);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn ranks_that_die_or_never_come_are_named_and_the_rest_go_on() {
    let place = here();
    let port = free_port();
    let command = |rank| {
        format!(
            "rdmabench mesh bw send -d shm -D 100ms --timeout 1s --coordinator 127.0.0.1:{port} --ranks 5 --rank {rank} --json r.json"
        )
    };
    for signal in ["KILL", "STOP"] {
        let [coordinator, one, victim, three] = [0, 1, 2, 3].map(|rank| place.start(&command(rank)));
        coordinator.await_text("rank 3: ");
        victim.signal(signal);
        coordinator.wait().exits(1).says(&["lost rank 2 (", "lost rank 4: it did not arrive"]);
        [one, three].into_iter().for_each(|rank| _ = rank.wait().ok());
        let report = place.json("r.json");
        assert_eq!((results(&report).len(), &report["complete"]), (20, &json!(false)));
        for result in results(&report) {
            let has = |rank: u64| ["client", "server"].iter().any(|end| result["ends"][end]["rank"] == rank);
            assert!(has(2) || result["status"] == if has(4) { "failed" } else { "ok" }, "{result}");
        }
    }
}

#[test]
fn a_mesh_says_what_it_lacks() {
    let place = here();
    place.run("rdmabench mesh bw write").exits(2).says(&["srun or mpirun"]);
    place.run("PMI_RANK=0 PMI_SIZE=2 rdmabench mesh bw write").exits(2).says(&["--coordinator"]);
    place.run("rdmabench mesh run workloads").exits(2).says(&["a mesh runs lat, bw, load, kv and collectives"]);
}

#[test]
#[ignore = "needs mpirun; scripts/test runs it"]
fn a_total_counts_the_size_that_took_effect() {
    let place = here();
    isolated(
        &place,
        &format!("{MPIRUN} rdmabench mesh bw send -d shm -c ud -n 99 --pattern incast --coordinator ::1 --json r.json"),
    )
    .ok();
    let report = place.json("r.json");
    let total: f64 = results(&report).iter().map(|result| number(&result["gbits_per_sec"])).sum();
    assert_within(&report["mesh"]["cases"][0]["total_gbits_per_sec"], total * 0.999, total * 1.001);
}

fn rank_on_shm(port: u16, rank: u32, options: &str) -> String {
    format!(
        "rdmabench mesh bw write -d shm --timeout 2s --coordinator 127.0.0.1:{port} --ranks 2 --rank {rank} {options}"
    )
}

#[test]
fn a_refused_rank_is_named_with_the_cause() {
    let place = here();
    place.run("echo one secret of some length >a; echo another secret of some length >b").ok();
    for (own, other, cause) in [("-n 5", "-n 6", "other options"), ("--token-file a", "--token-file b", "token")] {
        let port = free_port();
        let refused = place.start(&rank_on_shm(port, 1, other));
        let ran = place.run(&rank_on_shm(port, 0, own)).exits(1).says(&[cause]);
        assert!(!ran.stderr.contains("--timeout"), "{ran:#?}");
        assert_ne!(refused.wait().says(&[cause]).status, 0);
    }
}

#[test]
fn silent_connections_hold_up_no_rank() {
    let place = here();
    let port = free_port();
    let coordinator = place.start(&rank_on_shm(port, 0, "-n 5"));
    let _silent = [(); 4].map(|()| eventually(|| std::net::TcpStream::connect(("127.0.0.1", port)).ok()).unwrap());
    place.run(&rank_on_shm(port, 1, "-n 5")).ok();
    coordinator.wait().ok();
}
