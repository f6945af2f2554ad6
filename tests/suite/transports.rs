//! XRC and DC, on the real mlx5 provider over the model card.

use crate::modelcard::TwoHosts;
use crate::perftest_peer::{PROGRAMS, on_a_model};
use crate::support::*;

const VERBS: &str = "send,read,write,write-imm,send-imm,fetch-add,cmp-swap";

#[test]
#[ignore = "slow; scripts/test runs it"]
fn every_verb_verifies_between_two_processes() {
    let place = shared::here();
    for (devices, options, cases) in [("ib", "-c xrc,dc", 14), ("roce", "-c dc", 7), ("roce", "-c xrc --api post", 7)] {
        let hosts = TwoHosts::new(&place, devices);
        for scenario in ["lat", "bw -q 3"] {
            assert_all_verified(&hosts.measure(&format!("{scenario} {VERBS} {options} -n 40 --verify")), cases);
        }
    }
}

#[test]
fn every_shape_of_run_has_exact_counts() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "ib");
    let shapes = [
        "bw -b -q 2 --verify",
        "bw --reversed --wait event",
        "bw -l 8 -s 8",
        "bw --sges 2 --verify",
        "load --rate 20k",
    ];
    for shape in shapes {
        let report = hosts.measure(&format!("{shape} send,read,write -c xrc,dc -n 200 --warmup 0"));
        let each = if shape.contains("-b") { 800 } else { 200 };
        assert_eq!(column(&report, "/messages"), json!(vec![each; 6]), "{shape}");
        let posted = if shape.contains("--reversed") { 0 } else { 6 * each.min(400) };
        assert_eq!(hosts.last("totals")["wqes"], posted, "{shape}");
    }
}

#[test]
fn gpu_memory_verifies() {
    let place = shared::here();
    let hosts = TwoHosts::with(&place, "MODELCARD_GPUS=cuda", "ib", "ib");
    assert_all_verified(&hosts.measure("bw send,read,write -c xrc,dc -s 8 -n 20 --gpu cuda --verify"), 6);
}

#[test]
fn the_report_says_what_each_transport_took() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "ib");
    let ran = hosts.run("bw send -c rc,xrc,dc -q 8 -s 64 -n 10 -r 512 --warmup 0").ok();
    let report = ran.json();
    assert_eq!(column(&report, "/details/footprint/client/queue_pairs"), json!([8, 8, 8]));
    assert_eq!(column(&report, "/details/footprint/server/queue_pairs"), json!([8, 8, 1]));
    // An SRQ has a spare entry, and so takes the next power of two, with 32 bytes for each.
    assert_eq!(column(&report, "/details/footprint/server/queue_bytes")[2], 1024 * 32);
    let initiators: Vec<_> = hosts.witnessed("qp").into_iter().filter(|qp| qp["type"] == "dci").collect();
    let blocks: f64 = initiators.iter().rev().take(8).map(|qp| number(&qp["send_blocks"])).sum();
    assert_eq!(number(&column(&report, "/details/footprint/client/queue_bytes")[2]), blocks * 64.0);
    ran.says(&["bw send on dc used 8 QPs and", "1 QP and 32 KiB of queues at the server"]);
    hosts.run("bw write -c dc -q 1,2 -n 10").ok().says(&["on dc (QPs 1) used 1 QP", "on dc (QPs 2) used 2 QPs"]);
    hosts.run("bw write -c rc,dc -D 200ms --interval 100ms").ok().says(&["bw write, 64 KiB, transport dc"]);
}

#[test]
fn what_a_transport_or_a_device_lacks_is_refused_with_what_would_work() {
    let place = shared::here();
    for (command, advice) in [
        ("modelcard rdmabench bw write -c srd", "has no srd transport; give -c one of rc, uc, ud, xrc, dc"),
        ("rdmabench bw write -d shm -c dc", "has no dc transport; give -c one of rc, uc, ud"),
        ("modelcard rdmabench bw write -c dc --api post", "it has wr"),
        ("modelcard rdmabench bw write -c xrc --api mlx5", "it has post and wr"),
        ("modelcard rdmabench bw write -c xrc -R", "--rdma-cm connects rc only"),
        ("rdmabench bw fetch-add -c srd", "only send, read, write, write-imm, send-imm"),
        ("rdmabench bw send -d shm --multicast", "has no multicast"),
        ("rdmabench bw send -c rc --multicast", "--multicast is for ud"),
        ("modelcard rdmabench bw send --multicast", "a group is joined in no other way"),
    ] {
        place.run(&format!("{command} --local")).exits(2).says(&[advice]);
    }
}

#[test]
#[ignore = "needs perftest; scripts/test runs it"]
fn perftest_is_a_peer_in_both_roles() {
    on_a_model("", &["ib_write_bw -c DC -n 50 -q 2", "ib_send_lat -c DC -n 50", "ib_send_bw -c XRC -n 50 -b -q 2"]);
}

#[test]
#[ignore = "needs perftest; scripts/test runs it"]
fn each_of_perftests_programs_is_a_peer_in_both_roles() {
    for transport in ["XRC", "DC"] {
        on_a_model("", &PROGRAMS.map(|program| format!("{program} -c {transport} -n 50")));
        let shapes = ["ib_write_bw -b -q 2 -n 50", "ib_send_bw -b -n 50", "ib_read_bw -q 3 -n 20", "ib_send_bw -D 1"];
        on_a_model("MODELCARD_DEVICES=roce", &shapes.map(|command| format!("{command} -c {transport}")));
    }
}
