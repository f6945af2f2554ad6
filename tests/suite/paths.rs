//! One dead path among those between two RoCE ports.

use crate::support::*;

#[test]
fn a_dead_path_is_named_by_its_ports_and_by_a_label_that_takes_it() {
    let place = shared::here();
    let on = |devices: &str, arguments: &str| {
        place.run(&format!("MODELCARD_DEVICES={devices} modelcard rdmabench {arguments} --local"))
    };
    on("roce", "check").ok().says(&["none is dead among those of 115 queue pairs"]);
    // The labels from 1 on have the ports from 49,153 on.
    let (faulty, named) = ("roce,deadpath=5/16", "ports are 49157, 49173, 49189, 49205, and `--flow-label 5` takes");
    on(faulty, "check --flow-label spread").exits(1).says(&["FAILED  paths", "Of 115 queue pairs, 7 got stuck", named]);
    on(faulty, "bw write -s 8 -n 9 --flow-label 5").exits(1);
    on(faulty, "bw write -s 8 -n 9 --flow-label 4,6").ok();
    on(faulty, "bw read -s 8 -D 200ms -q 3 --threads 2 --flow-label spread")
        .exits(1)
        .says(&["1 got stuck", "`--flow-label 5`"]);
    let whole = on("roce,dies=3000", "bw write -s 8 -D 2s -q 4 --flow-label spread --timeout 2s").exits(1);
    assert!(!whole.stdout.contains("stuck"), "{}", whole.stdout);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_check_on_rxe_fails_with_one_source_port_in_16_dropped() {
    let (first, second) = guests();
    let (_server, target) = first.serve("");
    second.run(&format!("rdmabench check {target}")).ok().says(&["none is dead"]);
    let _filter = second.change(
        "tc qdisc add dev eth0 root handle 1: prio
        tc filter add dev eth0 parent 1: protocol ip u32 match ip protocol 17 0xff match ip sport 5 0xf action drop",
        "tc qdisc delete dev eth0 root",
    );
    second.run(&format!("rdmabench check {target}")).exits(1);
    let run = format!("rdmabench bw write {target} -s 8 -n 1 -q 200 --qp-timeout 16 --retry-count 6");
    second.run(&run).exits(1).says(&["got stuck while the others worked, so suspect a path"]);
}
