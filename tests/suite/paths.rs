//! One bad path among those between two RoCE ports.

use std::time::Instant;

use crate::accept::findings;
use crate::mesh_accept::{UNTIMED, on_hosts};
use crate::support::*;

/// The fields of the model card, netem's words, and what the finding says.
const FAULTS: [(&str, &str, &str); 3] = [
    ("deadpath=K/16", "loss 100%", "drop every packet"),
    ("lossypath=K/16:0.1", "loss 10%", "lose packets"),
    ("slowpath=K/16:10000", "delay 10ms", "longer than the others"),
];
const BRIEF: &str = "-D 50ms --skip stalls --expect 'gbits_per_sec>=0' --expect 'p50<=1s'";

/// Returns the command that takes a bad path.
#[track_caller]
fn assert_only_bad_paths_named(report: &Value, residue: u64, words: &str) -> String {
    let verdict = &report["verdict"];
    let [finding] = &verdict["findings"].as_array().unwrap()[..] else { panic!("{:#}", verdict["findings"]) };
    let (ports, message) = (finding["source_ports"].as_array().unwrap(), finding["message"].as_str().unwrap());
    assert!(finding["code"] == "path" && message.contains(words), "{finding:#}");
    assert!(!ports.is_empty() && ports.iter().all(|port| port.as_u64().unwrap() % 16 == residue), "{finding:#}");
    assert_eq!(verdict["hosts_to_drain"], json!([]));
    for port in verdict["ports"].as_array().unwrap() {
        assert!(port["codes"] == json!([]) && number(&port["sent_gbits_per_sec"]) > 0.0, "{port}");
    }
    message.split('`').nth(1).unwrap().to_owned()
}

fn on_the_model_card(place: &Place, residues: impl Iterator<Item = u64>) {
    for residue in residues {
        let on = |field: &str, command: &str| place.run(&format!("MODELCARD_DEVICES=roce{field} modelcard {command}"));
        let accept = format!("rdmabench accept --local {BRIEF} --json -");
        on("", &accept).ok().says(&["115 UDP source ports each way"]);
        for (field, _, words) in FAULTS {
            let field = format!(",{}", field.replace('K', &residue.to_string()));
            let again = assert_only_bad_paths_named(&on(&field, &accept).exits(3).json(), residue, words);
            if field.contains("dead") {
                on(&field, &format!("{again} -n 3 --retry-count 1")).exits(1).says(&["retr"]);
            }
        }
    }
}

#[test]
fn accept_names_a_dead_a_lossy_and_a_slow_path_by_their_labels() {
    on_the_model_card(&here(), 0..1);
}

#[test]
fn ports_that_no_probe_connects_are_not_gone_around_if_some_of_their_paths_work() {
    let place = shared::here();
    let host =
        |number| format!("MODELCARD_HOST={number} MODELCARD_DEVICES=roce,deadpath={number}/2 modelcard rdmabench");
    let (_server, target) = place.serve_with(&host(1), "");
    let report = place.run(&format!("{} accept {target} {BRIEF} --json -", host(0))).exits(3).json();
    let verdict = &report["verdict"];
    assert_eq!((findings(&report), &verdict["ports"][0]["codes"]), (vec!["path mlx5_0".to_owned()], &json!([])));
    assert!(
        verdict["findings"][0]["message"].as_str().unwrap().contains("and 58 are bad the other way"),
        "{verdict:#}"
    );
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_on_the_model_card_each_path_verdict_is_right_20_times_of_20() {
    on_the_model_card(&here(), (0..20).map(|run| run % 16));
}

#[test]
fn a_check_and_any_run_say_when_only_some_paths_fail() {
    let place = shared::here();
    let on = |devices: &str, arguments: &str| {
        place.run(&format!("MODELCARD_DEVICES={devices} modelcard rdmabench {arguments} --local"))
    };
    on("roce", "check --paths 40").ok().says(&["none is dead, lossy or slow among those of 40 UDP source ports"]);
    on("ib", "check --paths 40").ok().says(&["--paths had no effect"]);
    on("roce", "accept --paths 9 --skip paths").exits(2).says(&["leave one of them out"]);
    on("roce", "accept --paths 9 --flow-label 3").exits(2).says(&["has one path"]);
    // The labels from 1 on have the ports from 49,153 on.
    let faulty = "roce,deadpath=5/16";
    on(faulty, "check").exits(1).says(&[
        "FAILED  paths",
        "7 of 115 paths",
        "49157, 49173, 49189, 49205",
        "--flow-label 5`",
    ]);
    on(faulty, "bw write -s 8 -n 9 --flow-label 4,6").ok();
    for shape in ["-q 3 --threads 2", "--threads 6"] {
        on(faulty, &format!("bw read -s 8 -D 200ms {shape} --flow-label spread"))
            .exits(1)
            .says(&["Of 6 queue pairs, 1 got stuck", "`--flow-label 5`"]);
    }
    let whole = on("roce,dies=3000", "bw write -s 8 -D 2s -q 4 --flow-label spread --timeout 2s").exits(1);
    assert!(!whole.stdout.contains("stuck"), "{}", whole.stdout);
}

#[test]
#[ignore = "needs mpirun; scripts/test runs it"]
fn in_a_mesh_bad_paths_drain_nobody_and_hide_no_dead_port() {
    let place = shared::here();
    place.write(
        "tree",
        "SwitchName=left Nodes=node[0-1]\nSwitchName=right Nodes=node[2-3]\nSwitchName=top Switches=left,right\n",
    );
    let devices = "d=(roce,net=0 roce,net=1); case $r in [01]) d[0]+=,deadpath=1/2;; 3) d[1]+=,dies=1;; esac";
    on_hosts(&place, 4, devices, &format!("accept {UNTIMED} --paths 32 --topology tree")).exits(3);
    let report = place.json("r.json");
    let others = Vec::from_iter(findings(&report).into_iter().filter(|finding| !finding.starts_with("path")));
    assert_eq!(
        (others, &report["verdict"]["hosts_to_drain"]),
        (vec!["unreachable node3 mlx5_1".to_owned()], &json!(["node3"]))
    );
    let first = &report["verdict"]["findings"][0];
    assert_eq!([&first["code"], &first["switch"], &first["device"]], ["path", "left", "mlx5_0"], "{first:#}");
}

#[test]
#[ignore = "needs mpirun; scripts/test runs it"]
fn a_mesh_that_tries_one_path_drains_nobody_for_it() {
    let place = shared::here();
    let devices = "d=(roce); case $r in 1) d[0]+=,deadpath=1/4;; esac";
    for option in ["--flow-label 5", "--paths 1"] {
        on_hosts(&place, 4, devices, &format!("accept {UNTIMED} {option}")).exits(3);
        assert_eq!(place.json("r.json")["verdict"]["hosts_to_drain"], json!([]), "{option}");
    }
}

pub fn spoil<'a>(guest: &'a Place, residue: u64, netem: &str) -> impl Drop + use<'a> {
    let script = format!(
        "tc qdisc add dev eth0 root handle 1: prio bands 4
        tc qdisc add dev eth0 parent 1:4 netem {netem}
        tc filter add dev eth0 parent 1: protocol ip u32 match ip protocol 17 0xff match ip sport {residue} 0xf flowid 1:4"
    );
    guest.change(&script, "tc qdisc delete dev eth0 root")
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn on_rxe_only_the_ports_that_a_filter_matches_are_named_in_either_direction() {
    let (first, second) = guests();
    let (_server, target) = first.serve("");
    for (guest, (_, netem, words)) in [&first, &second, &first].into_iter().zip(FAULTS) {
        let _filter = spoil(guest, 5, netem);
        let ran = second.run(&format!("rdmabench accept {target} {BRIEF} --json -"));
        let again = assert_only_bad_paths_named(&ran.exits(3).json(), 5, words);
        if netem == FAULTS[0].1 {
            second.run(&format!("{again} -n 3 --retry-count 1")).exits(1).says(&["retr"]);
            let run = format!(
                "rdmabench bw write {target} -s 8 -n 1 -q 16 --qp-timeout 16 --retry-count 1 --flow-label spread"
            );
            second.run(&run).exits(1).says(&["1 got stuck while the others worked", "got stuck: 49157."]);
        }
    }
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_on_rxe_each_path_verdict_is_right_20_times_of_20() {
    let (first, second) = guests();
    let (_server, target) = first.serve("");
    let mut seconds = [(); 5].map(|()| Vec::new());
    let mut accept = |kind: usize, options: &str| {
        let started = Instant::now();
        let ran = second.run(&format!("rdmabench accept {target} {BRIEF} {options} --json -"));
        seconds[kind].push(started.elapsed().as_secs_f64());
        ran
    };
    for run in 0..20 {
        accept(0, "--skip paths").ok();
        accept(1, "").ok();
        for (kind, (_, netem, words)) in FAULTS.into_iter().enumerate() {
            let _filter = spoil([&first, &second][run as usize % 2], run % 16, netem);
            assert_only_bad_paths_named(&accept(2 + kind, "").exits(3).json(), run % 16, words);
        }
    }
    for (kind, mut all) in ["without paths", "sound", "dead", "lossy", "slow"].into_iter().zip(seconds) {
        all.sort_by(f64::total_cmp);
        println!("{kind}: {:.2} s, from {:.2} to {:.2}", all[10], all[0], all[19]);
    }
}
