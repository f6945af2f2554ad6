//! What can be wrong before any traffic, and `check`, which looks for it.

use crate::faults::{HEAL, ROCE_ONLY};
use crate::support::*;

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_healthy_path_passes_every_step() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    let checkup = second.run(&format!("rdmabench check {target} --json")).ok().json();
    let steps: Vec<_> =
        checkup["steps"].as_array().unwrap().iter().map(|step| step["name"].as_str().unwrap()).collect();
    assert_eq!(
        steps.join(","),
        "control connection,devices,MTU,locked memory,send,read,write,paths,largest packet,error counters"
    );
    assert_eq!((&checkup["ok"], &checkup["largest_packet_bytes"]), (&json!(true), &json!(4096)));
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn check_stops_at_the_first_failure() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    second
        .run("rdmabench check 192.0.2.1:9 --timeout 1s")
        .exits(1)
        .says(&["FAILED  control connection", "rdmabench serve"]);
    second.run(&format!("rdmabench check {target} -x 9")).exits(2).says(&["FAILED  devices"]);
    second
        .run("RDMABENCH_SHM_FAULT=corrupt:read:2 rdmabench check --local -d shm")
        .exits(1)
        .says(&["FAILED  read", "verification"]);
    let _dropping = first.change(&format!("{ROCE_ONLY} netem loss 100%"), HEAL);
    second
        .run(&format!("rdmabench check {target}"))
        .ok()
        .says(&["2001:db8::1", "no RoCE passed from 192.0.2.2 to 192.0.2.1"]);
    let ran = second.run(&format!("rdmabench check {target} -x 1")).exits(1).says(&["FAILED  send", "4791"]);
    assert!(ran.stdout.lines().last().unwrap().starts_with("FAILED"));
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn check_finds_the_size_that_the_path_drops() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    let _narrow = first.change(&format!("{ROCE_ONLY} tbf rate 10gbit burst 1500 limit 1000000"), HEAL);
    let ran =
        second.run(&format!("rdmabench check {target} --json")).exits(1).says(&["those of 2048 do not", "-m 1024"]);
    assert_eq!(ran.json()["largest_packet_bytes"], 1024);
    second.measure(&format!("bw read {target} -m 1024 -s 4K -n 3"));
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn the_lower_mtu_is_used_and_a_higher_one_refused() {
    let (first, second) = shared::guests();
    let _small = first.change("ip link set eth0 mtu 1500", "ip link set eth0 mtu 9000");
    let (_server, target) = first.serve("");
    assert_eq!(column(&second.measure(&format!("bw write {target} -n 3")), "/params/mtu_bytes"), json!([1024]));
    second
        .run(&format!("rdmabench bw write {target} -m 2048"))
        .exits(2)
        .says(&["the server's rxe0 allows at most 1024"]);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_second_address_gets_its_own_gid() {
    let (first, second) = shared::guests();
    let undo = "ip addr flush dev eth0 to 198.51.100.0/24";
    let _addresses = [(&first, 1), (&second, 2)]
        .map(|(guest, host)| guest.change(&format!("ip addr add 198.51.100.{host}/24 dev eth0"), undo));
    let (_server, target) = first.serve("");
    let target = target.replace("192.0.2.", "198.51.100.");
    second.run(&format!("rdmabench lat send {target} -n 3")).ok().says(&["(198.51.100.1)", "(198.51.100.2)"]);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn what_a_device_lacks_is_named_with_what_it_has() {
    let (guest, _) = shared::guests();
    for (options, said) in [
        ("-x 77", ["there is no GID index 77", "192.0.2.1"]),
        ("-d mlx5_9", ["there is no device \"mlx5_9\"", "this host has rxe0"]),
        ("-i 2", ["there is no port 2", "rxe0 port 1"]),
        ("-t 2M", ["--depth is 2000000", "at most 1048576"]),
        ("-t 40k", ["the completion queue", "at most 32767"]),
        ("-I 513", ["--inline is 513", "at most 512"]),
        ("--odp", ["no on-demand paging", "leave out --odp"]),
    ] {
        guest.run(&format!("rdmabench bw write --local {options}")).exits(2).says(&said);
    }
    let _gone = guest.change("rdma link delete rxe0", "rdma link add rxe0 type rxe netdev eth0; sleep 1");
    guest.run("rdmabench bw write --local").exits(1).says(&["rdma link add", "-d shm"]);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_low_locked_memory_limit_is_blamed_on_its_host() {
    let (first, second) = shared::guests();
    let limited = "prlimit --memlock=65536 setpriv --bounding-set -ipc_lock rdmabench";
    let said = ["register 1.000 MiB", "limit is 64.00 KiB", "ulimit -l"];
    let (server, target) = first.serve("");
    second.run(&format!("{limited} bw write {target} -s 1M")).exits(1).says(&said).says(&["on the client (guest2)"]);
    drop(server);
    let server = first.start(&format!("{limited} serve"));
    server.await_text("listening");
    second.run("rdmabench bw write 192.0.2.1 -s 1M").exits(1).says(&said).says(&["on the server (guest1)"]);
    second.run("rdmabench check 192.0.2.1").exits(1).says(&["FAILED  locked memory", "on the server (guest1)"]);
}
