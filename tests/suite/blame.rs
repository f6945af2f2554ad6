//! Who is blamed and drained, where something else than a port is in the way, and what a ticket says.

use crate::accept::{findings, verdict_of};
use crate::faults::HEAL;
use crate::mesh_accept::UNTIMED;
use crate::support::*;

/// The commands of a mesh whose hosts are node0 and so on. `program` is given each rank's number.
fn mesh(ranks: usize, program: impl Fn(usize) -> String, options: &str) -> Vec<String> {
    let common = format!("--coordinator 127.0.0.1:{} --ranks {ranks} --json r.json", free_port());
    let command =
        |rank| format!("SLURMD_NODENAME=node{rank} {} mesh accept {options} {common} --rank {rank}", program(rank));
    (0..ranks).map(command).collect()
}

/// What rank 0 did.
fn run_all(place: &Place, commands: &[String]) -> Ran {
    let jobs = Vec::from_iter(commands.iter().map(|command| place.start(command)));
    Vec::from_iter(jobs.into_iter().map(Job::wait)).remove(0)
}

fn on_shm(_rank: usize) -> String {
    "rdmabench".into()
}

#[track_caller]
fn assert_nobody_is_blamed(report: &Value) {
    let verdict = &report["verdict"];
    assert_eq!(verdict["hosts_to_drain"], json!([]), "{verdict:#}");
    assert!(findings(report).iter().all(|finding| finding.starts_with("not_measured")), "{verdict:#}");
}

fn healthy_mesh_beside_busy_loops(runs: usize) {
    let place = here();
    let cores = std::thread::available_parallelism().unwrap().get();
    let _loops = Vec::from_iter((0..cores).map(|_| place.start("bash -c 'while :; do :; done'")));

    for _ in 0..runs {
        let options = "--skip data,counters,pcie -D 200ms --ranks 4 --local --json r.json";
        place.run(&format!("rm -f r.json; REFNIC_GBPS=97 refnic rdmabench mesh accept {options}"));
        let report = place.json("r.json");
        assert!(number(&report["verdict"]["steps"]) >= 4.0);
        assert_nobody_is_blamed(&report);
    }
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_lack_of_cores_drains_nobody() {
    healthy_mesh_beside_busy_loops(1);
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_a_lack_of_cores_drains_nobody_20_times_of_20() {
    healthy_mesh_beside_busy_loops(20);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn another_job_on_the_link_drains_nobody() {
    let place = here();
    let host = |number| format!("MODELCARD_PACE=500 MODELCARD_HOST={number} modelcard rdmabench");
    let (_server, target) = place.serve_with(&host(1), "");
    let job = place.start(&format!("{} bw write {target} -b -t 8 -D 10min --wait event", host(9)));
    job.await_text("server:");
    run_all(&place, &mesh(3, host, "-D 200ms --expect 'gbits_per_sec>=0.18%' --skip stalls,latency"))
        .exits(3)
        .says(&["not_measured: node1 mlx5_0: other traffic was using the port"]);
    assert_nobody_is_blamed(&place.json("r.json"));
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn rank_0_waits_for_a_late_rank_and_says_for_which() {
    let place = shared::here();
    let commands = mesh(2, on_shm, &format!("-d shm {UNTIMED}"));
    let first = place.start(&format!("SLURM_JOB_NODELIST=node[0-1] {}", commands[0]));
    first.await_text("more for rank 1 (node1)");
    // With the wait for that note, this is longer than any other timeout.
    std::thread::sleep(std::time::Duration::from_secs(6));
    place.run(&commands[1]).ok();
    first.wait().ok();
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_pause_of_rank_0_drains_nobody() {
    let place = here();
    let options = format!("-d shm {} --timeout 1s --join-timeout 20s", UNTIMED.replace("50ms", "300ms"));
    let mut jobs = Vec::from_iter(mesh(3, on_shm, &options).iter().map(|command| place.start(command)));
    let first = jobs.remove(0);
    first.await_text("3 hosts");
    first.signal("STOP");
    for other in jobs {
        assert_ne!(other.wait().status, 0);
    }
    first.signal("CONT");
    first.wait().exits(3).says(&["rank 0, which was stopped for"]);
    assert_nobody_is_blamed(&place.json("r.json"));
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_ticket_has_the_card_and_a_good_partner_keeps_its_own_figure() {
    let place = here();
    let host = |number| {
        let devices = if number == 2 { "ib,carries=50" } else { "ib" };
        format!("MODELCARD_PACE=2000 MODELCARD_HOST={number} MODELCARD_DEVICES={devices} modelcard rdmabench")
    };
    run_all(&place, &mesh(4, host, "-D 200ms --expect 'gbits_per_sec>=0.045%' --skip stalls,latency")).exits(3);
    let report = place.json("r.json");
    for port in report["verdict"]["ports"].as_array().unwrap() {
        let (least, most) = if port["hostname"] == "node2" { (0.08, 0.12) } else { (0.17, 0.23) };
        assert_within(&port["sent_gbits_per_sec"], least, most);
    }
    let card = &report["hosts"][2]["device"];
    let [address, guid, serial] = ["pci_address", "guid", "serial"].map(|key| card[key].as_str().unwrap());
    let tickets = place.run("rdmabench show r.json --format findings").ok().stdout;
    let (header, rows) = tickets.split_once('\n').unwrap();
    assert!(header.starts_with("severity,code,hostname,rank,device,pci_address,guid,serial,"), "{header}");
    assert!(rows.starts_with(&format!("fail,slow,node2,2,mlx5_0,{address},{guid},{serial},")), "{rows}");
    assert!(rows.lines().next().unwrap().contains(",true,"), "{rows}");
    let shown = place.run("rdmabench show r.json").ok().stdout;
    assert!(shown.starts_with("FAIL"), "{shown}");
}

const ON_RXE: &str = "-D 1s --skip stalls --expect 'gbits_per_sec>=0.01'";

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn on_rxe_slow_reads_and_a_wrong_mtu_fail() {
    let (first, second) = guests();
    let (_server, target) = first.serve("");
    let accept = format!("rdmabench accept {target} {ON_RXE}");
    // The answers to a read have the opcodes 13 to 16, in the first byte after the UDP header.
    let slow_answers = "tc qdisc add dev eth0 root handle 1: prio priomap 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
        for opcode in 13 14 15 16; do
          tc filter add dev eth0 parent 1: protocol ip u32 match ip protocol 17 0xff match u8 $opcode 0xff at 28 flowid 1:3
        done
        tc qdisc add dev eth0 parent 1:3 netem rate 3mbit";
    let slow = first.change(slow_answers, HEAL);
    assert_eq!(verdict_of(&second, &accept, 3), ["slow rxe0"]);
    second.run("rdmabench show r.json").ok().says(&["reads carry"]);
    drop(slow);

    let _small = first.change("ip link set eth0 mtu 1500", "ip link set eth0 mtu 9000");
    assert_eq!(verdict_of(&second, &accept, 3), ["mtu rxe0"]);
    let finding = &second.json("r.json")["verdict"]["findings"][0];
    assert_eq!(["hostname", "measured", "expected"].map(|key| finding[key].clone()), ["guest1", "1024", "4096"]);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn on_rxe_a_stray_address_is_passed_over() {
    let (first, second) = guests();
    // The fabric is IPv6. The strays are on one subnet, and a firewall drops RoCE over IPv4.
    let stray = "ip address add 169.254.7.$GUEST/16 dev eth0
        tc qdisc add dev eth0 root handle 1: prio priomap 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
        tc filter add dev eth0 parent 1: protocol ip u32 match ip protocol 17 0xff flowid 1:3
        tc qdisc add dev eth0 parent 1:3 netem loss 100%";
    let undo = "ip address del 169.254.7.$GUEST/16 dev eth0; tc qdisc del dev eth0 root";
    let _strays = [&first, &second].map(|guest| guest.change(stray, undo));
    let (_server, target) = first.serve("");
    assert_eq!(verdict_of(&second, &format!("rdmabench accept {target} {ON_RXE}"), 0), [""; 0]);
    assert_eq!(second.json("r.json")["hosts"][0]["device"]["gid"], "2001:db8::2");
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn on_rxe_a_low_limit_on_locked_memory_drains_only_its_host() {
    let (first, second) = guests();
    let accept = format!("rdmabench mesh accept {ON_RXE} --coordinator 192.0.2.1 --ranks 2 --json r.json --rank");
    let _limited = second.start(&format!("prlimit --memlock=65536 setpriv --bounding-set -ipc_lock {accept} 1"));
    first.run(&format!("{accept} 0")).exits(3).says(&["ulimit -l"]);
    let report = first.json("r.json");
    assert_eq!(report["verdict"]["hosts_to_drain"], json!(["guest2"]));
    let mut found = findings(&report);
    found.retain(|finding| !finding.starts_with("not_measured"));
    assert_eq!(found, ["unreachable guest2 rxe0"]);
}
