//! `mesh accept`, and rails in a plain mesh.

use crate::accept::findings;
use crate::mesh::isolated;
use crate::support::*;

/// Modelled hosts named node0 and so on. `devices` is a script that changes the array `d` for the rank `r`.
pub fn on_hosts(place: &Place, hosts: u32, devices: &str, arguments: &str) -> Ran {
    let rank = format!(
        "r=$OMPI_COMM_WORLD_RANK; host=$((r % {hosts})); hostname node$host\n{devices}\n\
         MODELCARD_HOST=$host MODELCARD_DEVICES=\"${{d[*]}}\" exec modelcard rdmabench mesh {arguments} \
         --coordinator 127.0.0.1 --json r.json"
    );
    place.write("rank.sh", rank);
    let ranks = if arguments.contains("-d ") { 2 * hosts } else { hosts };
    isolated(
        place,
        &format!(
            "modelcard true; mpirun --allow-run-as-root --oversubscribe --bind-to none -n {ranks} unshare --uts bash rank.sh"
        ),
    )
}

/// Only what does not depend on this machine's pace is judged.
pub const UNTIMED: &str = "-D 50ms --skip stalls,latency --tolerance 100% --expect 'gbits_per_sec>=0'";

#[test]
#[ignore = "needs mpirun; scripts/test runs it"]
fn dead_and_absent_ports_are_named_and_their_partners_are_not() {
    let place = shared::here();
    let devices =
        "d=(ib,net=0 ib,net=1); case $r in 1) d[0]+=,dies=1;; 2) d=(ib,net=1 ib,net=0);; 4) d[1]+=,down;; esac";
    let ran = on_hosts(&place, 5, devices, &format!("accept {UNTIMED} --exclude-file drain")).exits(3);
    let ran =
        ran.says(&["5 hosts, with 2 rails", "the port is down", "on another rail than their names", "cannot see"]);
    let report = place.json("r.json");
    assert_eq!(findings(&report), ["unreachable node1 mlx5_0", "unreachable node4 mlx5_1"]);
    assert_eq!(
        (place.read("drain"), ran.stdout.matches("\nstep ").count()),
        ("node1\nnode4\n".into(), number(&report["verdict"]["steps"]) as usize)
    );
    place
        .run("rdmabench show r.json --format html")
        .ok()
        .says(&["Hosts against rails", "<td class=\"bad\">unreachable</td>"]);
    assert_plots(&report, &[]);
}

#[test]
#[ignore = "needs mpirun; scripts/test runs it"]
fn two_faults_among_8_hosts_of_4_rails_are_named() {
    let place = here();
    let devices = "export MODELCARD_PACE=4000; d=(roce,rate=25 ib,net={0..3})
        case $r in 2) d[2]+=,carries=80;; 5) d[4]+=,dies=1;; esac";
    on_hosts(&place, 8, devices, "accept --skip stalls --expect 'gbits_per_sec>=0.05' --expect 'p50<=50ms'").exits(3);
    let report = place.json("r.json");
    assert_eq!(findings(&report), ["slow node2 mlx5_2", "unreachable node5 mlx5_4"]);
    assert_within(&report["verdict"]["steps"], 5.0, 12.0);
}

#[test]
#[ignore = "needs mpirun; scripts/test runs it"]
fn with_a_topology_a_switch_is_named_and_no_host_is_drained() {
    let place = shared::here();
    place.write(
        "topology.conf",
        "SwitchName=a Nodes=node[0-3]\nSwitchName=b Nodes=node[4-7]\nSwitchName=top Switches=a,b\n",
    );
    let accept = format!("accept {UNTIMED} --topology topology.conf --exclude-file drain");
    on_hosts(&place, 8, "d=(ib,net=0 ib,net=1); ((r < 4)) || d[1]+=,dies=1", &accept)
        .exits(3)
        .says(&["bisection bandwidth is"]);
    assert_eq!(
        (findings(&place.json("r.json")), place.read("drain")),
        (vec!["unreachable b mlx5_1".into()], String::new())
    );
    on_hosts(&place, 8, "d=(ib,net=0 ib,net=1); ((r < 4)) || d[1]+=,down", &accept).exits(3);
    assert_eq!(
        (findings(&place.json("r.json")), place.read("drain")),
        (vec!["unreachable b mlx5_1".into()], String::new())
    );
    place.write("topology.conf", "SwitchName=a Nodes=node0");
    assert_ne!(on_hosts(&place, 2, "d=(ib)", &accept).says(&["has no host node1"]).status, 0);
}

#[test]
#[ignore = "needs mpirun; scripts/test runs it"]
fn what_every_host_shares_drains_none() {
    let place = shared::here();
    place.write("drain", "node7");
    for (options, said) in [("--rails mlx5_9", "no rank can take part"), ("--gpu cuda", "no flow can run")] {
        assert_ne!(
            on_hosts(&place, 2, "d=(ib)", &format!("accept {options} --exclude-file drain")).says(&[said]).status,
            0
        );
        assert_eq!(place.read("drain"), "node7");
    }
    on_hosts(&place, 4, "d=(ib ib,init)", &format!("accept {UNTIMED} --exclude-file drain"))
        .exits(3)
        .says(&["the rail of mlx5_1"]);
    assert_eq!(
        (findings(&place.json("r.json")), place.read("drain")),
        (vec!["unreachable mlx5_1".into()], String::new())
    );
}

#[test]
fn a_listed_rail_that_is_down_everywhere_fails() {
    let place = shared::here();
    let accept = format!(
        "MODELCARD_DEVICES='ib,net=1 ib,net=2,down' modelcard rdmabench mesh accept --local --ranks 2 {UNTIMED}"
    );
    place.run(&format!("{accept} --rails mlx5_0,mlx5_1 --json r.json")).exits(3);
    assert_eq!(findings(&place.json("r.json")), ["unreachable mlx5_1"]);
}

#[test]
#[ignore = "needs mpirun; scripts/test runs it"]
fn a_mesh_of_256_ranks_gets_a_verdict() {
    let place = here();
    let accept = format!("rdmabench mesh accept -d shm {UNTIMED} --timeout 2min --coordinator 127.0.0.1 --json r.json");
    isolated(&place, &format!("mpirun --allow-run-as-root --oversubscribe --bind-to none -n 256 {accept}"))
        .ok()
        .says(&["PASS: 256 ports"]);
}

#[test]
#[ignore = "needs mpirun; scripts/test runs it"]
fn a_plain_mesh_keeps_to_its_rails() {
    let place = here();
    // Ranks 0 to 2 take each host's first device, and 3 to 5 its second.
    let devices = "d=(ib,net=0 ib,net=1); export OMPI_COMM_WORLD_LOCAL_RANK=$((r / 3))";
    on_hosts(&place, 3, devices, "bw write -n 5 --verify --pattern ring -d mlx5_0,mlx5_1")
        .ok()
        .says(&["on 2 rails", ", from rank 0 (node0) mlx5_0 to "]);
    assert_all_verified(&place.json("r.json"), 6);
    on_hosts(&place, 2, devices, "bw write -n 5 --verify --rails all").ok();
    assert_eq!(column(&place.json("r.json"), "/rails/1/verified"), json!([true, true]));
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_rank_that_dies_fails_the_fabric_and_no_other() {
    let place = here();
    let port = free_port();
    let command = |rank| {
        format!(
            "rdmabench mesh accept -d shm {UNTIMED} --timeout 2s --coordinator 127.0.0.1:{port} --ranks 4 --rank {rank} --json r.json"
        )
    };
    let [coordinator, _one, victim, _three] =
        [0, 1, 2, 3].map(|rank| place.start(&command(rank).replace("50ms", "200ms")));
    coordinator.await_text("4 hosts");
    victim.signal("KILL");
    coordinator.wait().exits(3).says(&["rank 2 was lost"]);
    let found = &place.json("r.json")["verdict"]["findings"];
    assert!(found.as_array().unwrap().iter().all(|finding| finding["rank"] == 2), "{found}");
}

#[test]
fn a_rank_that_never_comes_has_its_name_from_slurm() {
    let place = here();
    let job = format!(
        "SLURM_JOB_NODELIST=$(hostname -s),absent rdmabench mesh accept -d shm --timeout 500ms --ranks 2 --rank 0 --coordinator 127.0.0.1:{}",
        free_port()
    );
    place.run(&format!("{job} --exclude-file drain")).exits(3).says(&["unreachable: absent: rank 1 was lost"]);
    assert_eq!(place.read("drain"), "absent\n");
}

#[test]
fn a_dry_run_needs_no_launcher_and_bad_input_is_refused() {
    let place = here();
    place.write("tree", "SwitchName=a Nodes=n[1-32]\nSwitchName=b Nodes=n[33-64]\n");
    place.run("rdmabench mesh accept --dry-run --ranks 4096").ok().says(&["4 to 12 steps", "needs --topology"]);
    place.run("rdmabench mesh accept --dry-run --topology tree").ok().says(&["64 hosts", "10 to 26 steps"]);
    place.write("wrong", "SwitchName=a Nodes=n[1-");
    for (options, said) in [
        ("--topology wrong", "wrong: line 1: "),
        ("--topology tree --exclude-file tree", "would replace tree"),
        ("--pattern ring", "chooses its own pairs"),
        ("-d a,b", "--rails"),
    ] {
        place
            .run(&format!("rdmabench mesh accept --rank 0 --ranks 2 --coordinator 127.0.0.1 {options}"))
            .exits(2)
            .says(&[said]);
    }
    let port = free_port();
    let command = |rank| format!("refnic rdmabench mesh accept --coordinator 127.0.0.1:{port} --ranks 2 --rank {rank}");
    let _other = place.start(&command(1));
    place.run(&command(0)).exits(2).says(&["start one for each host"]);
}
