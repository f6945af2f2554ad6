//! Real verbs, between two guests.

use crate::support::*;

const VERBS: &str = "send,read,write,write-imm";

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn every_verb_verifies_at_every_edge() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    let options = format!("{target} -m 1024 -n 8 --warmup 0 --verify -s 1,256,257,1023,1024,1025,65537");
    assert_all_verified(&second.measure(&format!("bw {VERBS} {options},0")), 32);
    assert_all_verified(&second.measure(&format!("lat {VERBS} {options}")), 28);
    assert_all_verified(&second.measure(&format!("lat send,read,write-imm {target} -n 8 --verify -s 0")), 3);
    assert_all_verified(&second.measure(&format!("bw send,write {target} -n 8 --verify -I 512 -s 512,513")), 4);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn packet_counters_show_the_mtu() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    // Long enough that a slow guest sends nothing twice.
    let report = second.measure(&format!("bw write {target} -s 16K -m 1024,4096 -n 50 -t 4 --qp-timeout 20"));
    assert_eq!(column(&report, "/counters/client/sent_pkts"), json!([800, 200]));
    assert_eq!(column(&report, "/counters/server/rcvd_pkts"), json!([800, 200]));
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn the_gid_follows_the_route_and_both_ends_are_described() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    for (address, gid) in [("192.0.2.1", "(192.0.2.2)"), ("[2001:db8::1]", "(2001:db8::2)")] {
        let ran = second.run(&format!("rdmabench lat send {} -n 5 --json -", target.replace("192.0.2.1", address)));
        let report = ran.ok().says(&[gid, "MTU 4096"]).json();
        let hosts = report["hosts"].as_array().unwrap();
        assert_eq!(hosts.iter().map(|host| host["hostname"].clone()).collect::<Value>(), json!(["guest2", "guest1"]));
        assert!(hosts.iter().all(|host| host["device"]["name"] == "rxe0" && host["device"]["simulated"] == false));
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn devices_are_listed_and_both_ends_can_share_one() {
    let (guest, _) = shared::guests();
    let port = &guest.run("rdmabench devices --json").ok().json()[0];
    assert_eq!((&port["device"], &port["limits"]["max_inline_bytes"]), (&json!("rxe0"), &json!(512)));
    guest.run("rdmabench devices").ok().says(&["rxe0 port 1: active", "192.0.2.1"]);
    assert_all_verified(&guest.measure(&format!("bw {VERBS} --local -n 20 -s 4K --verify")), 4);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn many_queue_pairs_and_threads_end_with_exact_counts() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    for (options, messages) in [("-q 256 -t 2 -n 3", 768), ("--threads 2 -q 4 -b -t 8 -n 25", 400)] {
        let report = second.measure(&format!("bw {VERBS} {target} -s 64 --warmup 0 --verify {options}"));
        assert_all_verified(&report, 4);
        assert_eq!(column(&report, "/messages"), json!(vec![messages; 4]));
        assert_eq!(column(&report, "/details/received"), json!([messages, null, null, messages]));
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn huge_pages_are_used_or_refused() {
    let (guest, _) = shared::guests();
    let command = "bw write --local -n 10 --hugepages --working-set 1M --verify";
    guest.run(&format!("rdmabench {command}")).exits(1).says(&["vm.nr_hugepages"]);
    let _pages = guest.change("echo 8 >/proc/sys/vm/nr_hugepages", "echo 0 >/proc/sys/vm/nr_hugepages");
    assert_all_verified(&guest.measure(&format!("{command} -t 16")), 1);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn every_verb_verifies_on_each_transport_that_carries_it() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    for scenario in ["lat", "bw"] {
        let report = second.measure(&format!(
            "{scenario} {VERBS},send-imm,fetch-add,cmp-swap {target} -c rc,uc,ud -s 8 -n 20 --verify"
        ));
        let carried = [
            [true; 3],
            [true, false, false],
            [true, true, false],
            [true, true, false],
            [true; 3],
            [true, false, false],
            [true, false, false],
        ];
        assert_eq!(
            column(&report, "/verified"),
            carried.concat().into_iter().map(|runs| runs.then_some(true)).collect::<Value>()
        );
        assert!(
            results(&report)
                .iter()
                .all(|result| result["verified"] == true || result["error"].as_str().unwrap().contains("cannot carry"))
        );
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn unusual_queues_and_paths_carry_data() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    for (options, count) in [
        ("send,write-imm --srq -q 3 -r 64 --recv-post-list 4", 2),
        ("send,read,write --sges 3 --reversed --relaxed-ordering", 3),
        ("send,read,write --region-per-qp -q 3 --poll-batch 1", 3),
        ("read -o 2 --service-level 1 --flow-label 5 --pkey-index 0 --qp-timeout 19 --retry-count 5", 1),
    ] {
        assert_all_verified(&second.measure(&format!("bw {options} {target} -s 1000 -n 30 -t 8 --verify")), count);
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn the_traffic_class_is_on_the_wire() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    let only_class_96 = "tc qdisc add dev eth0 root handle 1: prio
        tc filter add dev eth0 parent 1: prio 1 protocol ip u32 match ip tos 96 0xfc action pass
        tc filter add dev eth0 parent 1: prio 2 protocol ip u32 match ip protocol 17 0xff action drop";
    let _filter = second.change(only_class_96, crate::faults::HEAL);
    second.measure(&format!("bw write {target} -x 1 -n 3 -s 8 --traffic-class 96"));
    second.run(&format!("rdmabench bw write {target} -x 1 -n 3 -s 8 --timeout 2s")).exits(1);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_run_between_two_guests_is_plotted() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    assert_plots(&second.measure(&format!("bw {VERBS} {target} -s 64,4K -n 30 --verify")), &["bandwidth"]);
    assert_plots(&second.measure(&format!("lat {VERBS} {target} -n 30 --verify")), &["latency-by-percentile"]);
}
