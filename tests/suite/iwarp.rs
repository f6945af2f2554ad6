//! Soft-iWARP, between two guests.

use crate::hosts::management_network;
use crate::support::*;

#[test]
#[ignore = "needs the siw lab; scripts/test runs it"]
fn the_main_commands_verify_with_no_options() {
    let (first, second) = shared::iwarp_guests();
    let _networks = [(&first, 1), (&second, 2)].map(|(guest, number)| management_network(guest, number));
    let (_server, target) = first.serve("");
    second.run(&format!("rdmabench check {target}")).ok().says(&["iWARP", "unknown error counters      cannot tell"]);
    for (command, count) in [
        ("lat send,read,write -n 50 --verify", 3),
        ("bw send,read,write -n 50 --verify", 3),
        ("bw send,read,write -n 50 -s 100 --reversed -q 2 --verify", 3),
        ("bw send,write -n 300 -s 8K -t 8 --verify", 2),
        ("load send,read --rate 200 -n 50 --verify", 2),
        ("getput --mode get,put -s 64,64K --batch 4 -n 9", 4),
        ("copy --bytes 3M", 1),
        ("quorum --op write,read --replicas 2 -n 9", 2),
    ] {
        // The host is reached on a network that has no RDMA device.
        let report = second.measure(&format!("{command} {}", target.replace("192.0.2.", "198.51.100.")));
        assert_all_verified(&report, count);
        assert_eq!(column(&report, "/params/rdma_cm"), json!(vec![true; count]));
    }
    let mixed = second.measure(&format!("load read:64K+write:64 --rate 2k -n 200 {target}"));
    assert_eq!(results(&mixed)[0]["messages"], 200);
    // A write completes once TCP has it, so the control connection tells of it before it has landed.
    let delay = "tc qdisc add dev eth0 root handle 1: prio; tc qdisc add dev eth0 parent 1:3 netem delay 200ms
        tc filter add dev eth0 parent 1: protocol ip u32 match ip dst 192.0.2.1 flowid 1:3";
    let _slow = second.change(delay, "tc qdisc del dev eth0 root");
    for command in ["bw write -s 100 -n 5 --verify", "quorum --op write --replicas 1 -n 5"] {
        let target = target.replace("192.0.2.", "198.51.100.");
        assert_all_verified(&second.measure(&format!("{command} --warmup 0 {target}")), 1);
    }
    // Nor does a stream end before that.
    for result in results(&second.measure(&format!("bw write,send -s 100 -n 5 -q 2 --warmup 0 {target}"))) {
        assert!(number(&result["elapsed_ns"]) >= 200e6, "{result}");
    }
}

/// Without credits, a send that finds no receive would end the connection.
#[test]
#[ignore = "needs the siw lab; scripts/test runs it"]
fn a_sender_never_outruns_a_few_receives() {
    let (first, second) = shared::iwarp_guests();
    let (_server, target) = first.serve("");
    for (options, messages) in [("", 1500), ("-b -q 2 -l 2 --verify", 6000)] {
        let report = second.measure(&format!("bw send -s 8 -r 8 -n 1500 {options} {target}"));
        assert_eq!(results(&report)[0]["details"]["received"], messages);
    }
}

#[test]
#[ignore = "needs the siw lab; scripts/test runs it"]
fn what_iwarp_lacks_is_refused_by_name() {
    let (first, second) = shared::iwarp_guests();
    let (_server, target) = first.serve("");
    for (command, reason) in [
        ("lat write-imm", "iWARP, which has no immediate data"),
        ("bw send -c ud", "iWARP, which has no ud transport"),
        ("lat fetch-add", "no atomic operations"),
        ("bw write --rdma-cm=false", "connects only through rdma_cm"),
        ("bw read --sges 2", "at most 1 SGE"),
        ("bw send --wait event", "use --wait poll"),
        ("bw send -r 4 -l 8", "raise --recv-depth"),
        ("bw write -s 4K -Q 2 --verify", "verify with --signal-every 1"),
        ("migrate", "no write-imm"),
        ("failover", "cannot restart a queue pair"),
    ] {
        second.run(&format!("rdmabench {command} {target}")).exits(2).says(&[reason]);
    }
    second.run(&format!("rdmabench bw write -n 9 -m 512 {target}")).ok().says(&["--mtu has no effect"]);
}
