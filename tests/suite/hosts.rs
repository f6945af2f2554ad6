//! Hosts of the shapes that people own: many ports, separate rails, and a network for management.

use crate::modelcard::TwoHosts;
use crate::support::*;

const QUICK: &str = "bw write -s 64 -n 50 --verify";
/// The control connection runs through the slow port.
const GPU_HOST: &str = "roce,rate=25,ip=127.0.0.1 ib,count=4,numa=0 ib,count=4,numa=1";
const RAILS: &str = "ib,net=1 ib,net=2 ib,net=3 ib,net=4";

fn devices(report: &Value) -> [&str; 2] {
    [0, 1].map(|end| report["hosts"][end]["device"]["name"].as_str().unwrap())
}

#[test]
fn the_fastest_pair_that_connects_is_taken_and_the_others_are_named() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, GPU_HOST);
    let others = "the client's other ports, for -d: mlx5_0 (25 Gbit/s RoCE); mlx5_2, mlx5_3,";
    let report = hosts.run(QUICK).ok().says(&["the fastest ports that connect", others]).json();
    assert_eq!(devices(&report), ["mlx5_1"; 2]);
    assert!(hosts.witnessed("open").iter().all(|open| open["device"] == "mlx5_1"), "{}", place.read("witness"));
    assert_eq!(devices(&hosts.measure(&format!("{QUICK} -d mlx5_0"))), ["mlx5_0"; 2]);
    assert_eq!(devices(&hosts.measure(&format!("{QUICK} --server-device mlx5_7"))), ["mlx5_7"; 2]);
    hosts.run(&format!("{QUICK} --server-device mlx5_9")).exits(2).says(&["mlx5_9", "offers: mlx5_0, mlx5_1,"]);

    let equals = TwoHosts::new(&place, "ib roce,ip=127.0.0.1");
    assert_eq!(devices(&equals.measure(QUICK)), ["mlx5_1"; 2]);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_port_is_paired_with_the_one_on_its_rail() {
    let place = shared::here();
    let alike = TwoHosts::new(&place, RAILS);
    assert_eq!(devices(&alike.measure(&format!("{QUICK} -d mlx5_2"))), ["mlx5_2"; 2]);
    drop(alike);
    let crossed = TwoHosts::unlike(&place, RAILS, "ib,net=4 ib,net=3 ib,net=2 ib,net=9");
    let report = crossed.measure(&format!("{QUICK} -d mlx5_2"));
    assert_eq!(devices(&report), ["mlx5_2", "mlx5_1"]);
    assert_all_verified(&report, 1);
    for (options, cause) in [("", "no pair of ports connects"), ("--server-device mlx5_0", "retry counter exceeded")] {
        let ran = crossed.run(&format!("{QUICK} -d mlx5_0 {options}")).exits(1).says(&[cause, "On InfiniBand"]);
        assert!(!ran.stderr.contains("4791"), "{}", ran.stderr);
    }
}

#[test]
fn ports_are_tried_as_the_run_will_connect() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "ib,count=2");
    hosts.run(&format!("{QUICK} --pkey-index 1")).exits(2).says(&["--pkey-index is 1"]);
    hosts.run(&format!("{QUICK} -R")).exits(1).says(&["no pair of ports connects", "rdma_cm needs an IP address"]);
}

#[test]
fn a_fall_to_slower_ports_is_a_warning() {
    let place = shared::here();
    let hosts = TwoHosts::unlike(&place, "roce,rate=25 ib,net=1", "roce,rate=25 ib,net=2");
    let report = hosts.run(QUICK).ok().says(&["faster ones did not connect (mlx5_1 to mlx5_1)"]).json();
    assert!(devices(&report) == ["mlx5_0"; 2] && warns(&results(&report)[0], "ports_unreachable"));
    assert_eq!(hosts.measure("check")["warnings"][0]["code"], "ports_unreachable");
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_wedged_device_is_left_out_and_is_not_touched_unless_needed() {
    let place = shared::here();
    let hosts = TwoHosts::unlike(&place, "ib,wedged ib,count=29", "ib");
    let named = hosts.run(&format!("{QUICK} -d mlx5_17")).ok();
    assert!(!named.stderr.contains("mlx5_0 has not answered"), "{}", named.stderr);
    let report = hosts.run(QUICK).ok().says(&["mlx5_0 has not answered for 5s"]).json();
    assert_eq!(devices(&report), ["mlx5_1", "mlx5_0"]);
}

#[test]
fn a_virtual_function_gets_its_global_route_header() {
    let place = shared::here();
    for (client, server, is_global) in [("ib,grh", "ib", true), ("ib", "ib,grh", true), ("ib", "ib", false)] {
        let hosts = TwoHosts::unlike(&place, client, server);
        assert_all_verified(&hosts.measure("lat send -c ud,rc -n 9 --verify"), 2);
        assert_eq!(hosts.last("rts")["global"], u8::from(is_global), "{client} to {server}");
    }
}

#[test]
fn a_slot_that_cannot_carry_the_line_rate_is_a_warning() {
    let place = shared::here();
    let hosts = TwoHosts::unlike(&place, "ib", "ib,pcie=16x16");
    let warning = "the server's PCIe link runs at 16 GT/s x16 of the card's 32 GT/s x16, which carries at most 252 of";
    let report = hosts.run(QUICK).ok().says(&[warning]).json();
    let device = &report["hosts"][1]["device"];
    assert_eq!((&device["link_width"], &device["pcie"]["trained"]["width"]), (&json!(4), &json!(16)));
    drop(hosts);
    assert!(!warns(&results(&TwoHosts::new(&place, "ib,rate=200,pcie=16x16").measure(QUICK))[0], "pcie"));
}

#[test]
fn devices_shows_what_to_choose_by() {
    let place = shared::here();
    let devices = "MODELCARD_DEVICES='roce,rate=25,netdev=lo,ip=127.0.0.1 ib,down ib,numa=1,pcie=16x8,count=2' modelcard rdmabench devices";
    let listing =
        place.run(devices).ok().says(&["tries mlx5_2 first: it is the first of the 2 fastest", "only 126 Gbit/s"]);
    let row = |name: &str| {
        let line = listing.stdout.lines().rfind(|line| line.starts_with(name)).unwrap();
        line.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(row("mlx5_0"), "mlx5_0 active 25G RoCE 1X 32 GT/s x16 0 lo 127.0.0.0/8");
    assert_eq!(row("mlx5_3"), "mlx5_3 active 400G IB 4X 16 GT/s x8 1 - fe80::/64");
    let ports = place.run(&format!("{devices} --json")).ok().json();
    let is_chosen = |port: &Value| port["chosen_because"].is_string();
    assert_eq!(Vec::from_iter(ports.as_array().unwrap().iter().map(is_chosen)), [false, false, true, false, false]);
}

#[test]
fn getput_and_copy_run_on_a_port_with_no_address_and_say_how() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "ib");
    for command in ["getput -s 64 -n 9", "copy --bytes 300000"] {
        let report =
            hosts.run(command).ok().says(&["without rdma_cm, since the client's mlx5_0 has no IP address"]).json();
        assert_all_verified(&report, 1);
        assert_eq!(results(&report)[0]["params"]["rdma_cm"], false);
        hosts.run(&format!("{command} -R")).exits(2).says(&["no IP address", "--rdma-cm=false"]);
    }
}

#[test]
fn two_clients_take_different_cores_and_a_killed_one_leaves_no_claim() {
    let place = here();
    let servers = [(); 2].map(|()| place.serve(""));
    let first = place.start(&format!("rdmabench bw write {} -s 8 -D 20min", servers[0].1));
    first.await_text("server:");
    let claimed = || {
        let is_claimed =
            |core: &u64| place.run(&format!("flock -n /sys/devices/system/cpu/cpu{core} true")).status == 1;
        Vec::from_iter((0..std::thread::available_parallelism().unwrap().get() as u64).filter(is_claimed))
    };
    let taken = eventually(|| claimed().pop()).unwrap();
    let second = || results(&place.measure(&format!("bw write {} -n 9", servers[1].1)))[0].clone();
    let beside = second();
    assert!(beside["params"]["cpus"] != json!([taken]) && !warns(&beside, "shared_core"), "{beside}");
    let forced = place.measure(&format!("bw write {} -n 9 --cpu {taken}", servers[1].1));
    assert!(warns(&results(&forced)[0], "shared_core"));
    first.signal("KILL");
    first.wait();
    assert_eq!((claimed(), &second()["params"]["cpus"]), (Vec::new(), &json!([taken])));
}

/// The guests' names and `198.51.100.x` are on a network of their own, which has no RDMA device.
#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn rdma_cm_uses_the_ports_address_when_the_host_is_reached_at_another() {
    let (first, second) = shared::guests();
    let _networks = [(&first, 1), (&second, 2)].map(|(guest, number)| management_network(guest, number));
    let (_server, target) = first.serve("");
    let target = target.replace("192.0.2.", "198.51.100.");
    for command in ["lat send -R -n 9 --verify", "getput -s 64 -n 9", "copy --bytes 300000"] {
        let report = second.measure(&format!("{command} {target}"));
        assert_all_verified(&report, 1);
        assert_eq!(
            (&results(&report)[0]["params"]["rdma_cm"], &report["hosts"][1]["device"]["gid"]),
            (&json!(true), &json!("::ffff:192.0.2.1"))
        );
    }
}

pub fn management_network(guest: &Place, number: u8) -> impl Drop {
    let script = format!(
        "ip link add management type dummy; ip link set management up; ip address add 198.51.100.{number}/32 dev management
        ip route add 198.51.100.{0} via 192.0.2.{0} src 198.51.100.{number}",
        3 - number
    );
    guest.change(&script, "ip link delete management")
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn rdma_cm_applies_the_traffic_class_and_reports_the_path_in_effect() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    let _filter = second.change(
        "tc qdisc add dev eth0 root handle 1: prio
        tc filter add dev eth0 parent 1: protocol ip flower ip_proto udp dst_port 4791 ip_tos 0x60/0xfc action pass",
        "tc qdisc delete dev eth0 root",
    );
    let marked = || second.run("tc -s filter show dev eth0 | grep -oP 'bytes \\K\\d+(?= pkt)' | head -1").ok().json();
    let path = |options: &str| {
        results(&second.measure(&format!("bw write {target} -R -s 64 -n 50 {options}")))[0]["details"]["path"].clone()
    };
    assert_eq!((&path("")["traffic_class"], marked()), (&json!(0), json!(0)));
    let in_effect = path("--traffic-class 96 --qp-timeout 17 --flow-label 5");
    assert_eq!(["traffic_class", "qp_timeout", "flow_label"].map(|key| number(&in_effect[key])), [96.0, 17.0, 5.0]);
    assert!(number(&marked()) >= 50.0);
    for options in ["", "--flow-label 5 --service-level 2"] {
        let result = &second.measure(&format!("bw write {target} -R -s 64 -n 5 {options}"))["results"][0];
        for key in ["service_level", "traffic_class", "flow_label"] {
            assert_eq!(result["params"][key], result["details"]["path"][key], "{key} with {options:?}");
        }
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_soft_limit_on_locked_memory_is_raised() {
    let (first, _) = shared::guests();
    let limited = |limits: &str| {
        first.run(&format!(
            "{limits}; setpriv --bounding-set -ipc_lock --inh-caps -ipc_lock rdmabench bw write --local -s 1M -n 2"
        ))
    };
    limited("ulimit -Sl 64; ulimit -Hl 65536").ok();
    limited("ulimit -l 64").exits(1).says(&["locked-memory limit"]);
}
