//! On a transport that loses messages, only what arrived counts.

use crate::support::*;

#[test]
fn no_latency_is_met_by_messages_that_were_lost() {
    let place = shared::here();
    let bw = "MODELCARD_DEVICES=roce,dies=150 modelcard rdmabench bw send -c ud --local -n 200 --warmup 0";
    place.run(&format!("{bw} --expect 'p50<=10s'")).ok().says(&["limit met"]);
    place.run(&format!("{bw} --expect 'p90<=10s'")).exits(3).says(&["limit MISSED", "were lost"]);
}

#[test]
fn no_limit_is_met_by_writes_that_may_not_have_arrived() {
    let place = shared::here();
    let bw = "modelcard rdmabench bw write -c uc --local -D 200ms --expect 'gbits_per_sec>=0.001' --json r.json";
    let dead = place.run(&format!("MODELCARD_DEVICES=ib,dies=10 {bw}")).exits(1).says(&["received 0 packets"]);
    assert!(!dead.stdout.contains("limit met") && place.json("r.json")["results"][0]["bytes"] == 0);
    place.run(bw).exits(3).says(&["limit MISSED", "use write-imm"]);
    place.run(&bw.replace("write", "write-imm")).ok().says(&["limit met"]);
    place.run("rdmabench capacity write -c uc --local -d shm --slo p99=1s").exits(2).says(&["use write-imm"]);
}

#[test]
fn a_soak_over_a_dead_port_carries_nothing() {
    let place = here();
    for transport in ["send -c ud", "send --multicast", "write -c uc"] {
        let soak = format!(
            "bw {transport} --local -s 512 -D 700ms --interval 200ms --keep-going --prometheus m.prom --json -"
        );
        let report = place.run(&format!("MODELCARD_DEVICES=roce,dies=1 modelcard rdmabench {soak}")).exits(1).json();
        let total = &report["results"][0];
        let bytes = place.run("grep ^rdmabench_payload_bytes_total m.prom | grep -oE '[^ ]+$'").ok().json();
        assert!(number(&bytes) <= 512.0 && number(&total["bytes"]) <= 512.0, "{transport}: {bytes}, {total}");
        assert!(total["lost_messages"].as_u64() <= total["details"]["posted"].as_u64(), "{total}");
    }
}
