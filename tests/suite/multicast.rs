//! UD multicast, between rxe guests and on the model card.

use crate::faults::{HEAL, ROCE_ONLY};
use crate::modelcard::TwoHosts;
use crate::perftest_peer::{in_both_roles_on, on_a_model};
use crate::support::*;

const IPV4_GROUP: &str = "-M 0:0:0:0:0:0:0:0:0:0:255:255:239:192:0:1";

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn it_verifies_between_guests_however_the_group_is_joined() {
    let (first, second) = guests();
    let (_server, target) = first.serve("");
    for arguments in ["bw send,send-imm -q 2 -t 8", "lat send,send-imm", "bw send,send-imm -t 8 -R"] {
        let report = second.measure(&format!("{arguments} {target} --multicast -s 200 -n 30 --verify"));
        assert_all_verified(&report, 2);
        assert_eq!(column(&report, "/lost_messages"), json!([0, 0]), "{arguments}");
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn each_receiver_counts_its_own_loss() {
    let (first, second) = guests();
    let ((_far, far), (_near, near)) = (first.serve(""), second.serve(""));
    let _lossy = second.change(&format!("{ROCE_ONLY} netem loss 30%"), HEAL);
    let report = second.measure(&format!("load send {near} {far} --multicast -s 64 --rate 200 -n 100 --warmup 0"));
    let result = &report["results"][0];
    let of_each = |key: &str| [0, 1].map(|at| number(&result["details"]["receivers"][at][key]));
    let lost = number(&result["lost_messages"]);
    assert_eq!((of_each("messages"), of_each("lost_messages")), ([100.0, 100.0 - lost], [0.0, lost]));
    assert!(lost > 0.0 && number(&result["messages"]) == 100.0 - lost && warns(result, "loss"), "{result}");
}

#[test]
fn one_message_reaches_every_receiver_and_one_that_gets_none_fails_the_run() {
    let place = here();
    let serve = |host: u32, net: u32| {
        place.serve_with(&format!("MODELCARD_HOST={host} MODELCARD_DEVICES=roce,net={net} modelcard rdmabench"), "")
    };
    let ((_second, second), (_apart, apart)) = (serve(2, 0), serve(3, 1));
    let hosts = TwoHosts::new(&place, "roce,net=0");
    for api in ["post", "wr", "mlx5"] {
        let ran = hosts.run(&format!("bw send --multicast -n 300 -q 2 --warmup 0 --verify --api {api} {second}")).ok();
        let report = ran.json();
        assert_eq!(column(&report, "/details/verified_messages"), json!([1200]));
        assert_eq!(column(&report, "/details/receivers/1/messages"), json!([600]));
        assert!(api == "mlx5" || hosts.last("totals")["wqes"] == 600);
        let rows = format!(" at {} mlx5_0\n", report["hosts"][1]["hostname"].as_str().unwrap());
        assert_eq!(ran.stderr.matches(&rows).count(), 2, "{}", ran.stderr);
    }
    let ran = hosts.run(&format!("bw send --multicast -n 300 --warmup 0 {apart}")).exits(1);
    let result = &ran.says(&["none of 300 messages arrived at", "snooping"]).json()["results"][0];
    let lost = [0, 1].map(|at| number(&result["details"]["receivers"][at]["lost_messages"]));
    assert_eq!((lost, number(&result["messages"])), ([300.0, 0.0], 0.0));
    hosts.run(&format!("bw send {second}")).exits(2).says(&["only a one-way --multicast goes to several"]);
    hosts.run(&format!("bw send --multicast {second} {second}")).exits(2).says(&["given twice"]);
    place.run("rdmabench run quick a b --dry-run").exits(2).says(&["takes one host"]);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn every_receiver_counts_in_a_soak_in_the_line_rate_and_in_a_comparison() {
    let place = here();
    let (_slow, slow) = place.serve_with("MODELCARD_HOST=2 MODELCARD_DEVICES=roce,rate=25 modelcard rdmabench", "");
    let (_fast, fast) = place.serve_with("MODELCARD_HOST=1 MODELCARD_DEVICES=roce modelcard rdmabench", "");
    let run = |arguments: &str| {
        place.run(&format!("MODELCARD_DEVICES=roce modelcard rdmabench bw send --multicast {arguments}")).ok()
    };
    run(&format!("{fast} {slow} -D 2s --interval 100ms --jsonl lines --json two.json"));
    let result = &place.json("two.json")["results"][0];
    assert!((20.0..25.0).contains(&number(&result["details"]["line_gbits_per_sec"])), "{result}");
    let lines = Vec::from_iter(place.read("lines").lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(lines.len() > 1);
    for at in 0..2 {
        let sum: f64 = lines.iter().map(|line| number(&line["receivers"][at]["messages"])).sum();
        assert_eq!(number(&result["details"]["receivers"][at]["messages"]), sum);
    }
    run(&format!("{fast} -D 2s --json one.json")).says(&["transport ud multicast"]);
    place.run("rdmabench compare two.json one.json").says(&["receivers 2", "receivers 1", "1 missing, 1 new;"]);
    place.run("rdmabench show one.json --format markdown").ok().says(&["send on ud multicast"]);
}

#[test]
#[ignore = "needs perftest; scripts/test runs it"]
fn perftest_is_a_peer_in_both_roles() {
    on_a_model("MODELCARD_DEVICES=roce", &["ib_send_bw -g -x 1 -n 100", "ib_send_lat -g -x 1 -n 50"]);
}

/// perftest does not tell the kernel of its group, so the test does.
#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn perftest_is_a_peer_between_guests() {
    let guests = shared::guests();
    let leave = "ip address del 239.192.0.1/32 dev eth0 autojoin";
    let _joined = guests.0.change(&leave.replace(" del ", " add "), leave);
    in_both_roles_on(&guests, &[&format!("ib_send_bw -g -x 1 {IPV4_GROUP} -s 64 -n 20")]);
}
