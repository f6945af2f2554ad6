//! No gate passes what it could not judge.

use crate::mesh_accept::{UNTIMED, on_hosts};
use crate::support::*;

/// Saves a copy of `report` as the next night's, with one figure of bandwidth.
fn save_nights(place: &Place, figures: &[f64]) {
    let mut report = place.measure("bw write --local -d shm -n 10");
    place.run("rm -f n*.json").ok();
    for (night, gbits) in (1..).zip(figures) {
        report["started_at"] = json!(format!("2026-03-{night:02}T02:00:00Z"));
        report["results"][0]["gbits_per_sec"] = json!(gbits);
        place.write(&format!("n{night:02}.json"), format!("{report:#}"));
    }
}

const HISTORY: &str = "rdmabench history n*.json";

#[test]
fn a_newest_night_cannot_hide_behind_its_rails_its_date_or_its_device() {
    let place = shared::here();
    let mut real = place.run("modelcard rdmabench bw send -c ud --local -n 10 --json -").ok().json();
    (real["results"][0]["gbits_per_sec"], real["results"][0]["params"]["rails"]) = (json!(100), json!(2));
    for hour in 1..6 {
        real["started_at"] = json!(format!("2026-03-01T0{hour}:00:00Z"));
        place.write(&format!("n{hour}.json"), real.to_string());
    }
    real["started_at"] = json!("2026-03-01T09:00:00Z");
    let newest = |change: &dyn Fn(&mut Value)| {
        let mut report = real.clone();
        change(&mut report);
        place.write("n9.json", report.to_string());
        place.run(HISTORY)
    };
    newest(&|_| ()).ok().says(&["1 steady"]);
    let halve = |report: &mut Value| report["results"][0]["gbits_per_sec"] = json!(50);
    let lose_a_rail = |report: &mut Value| report["results"][0]["params"]["rails"] = json!(1);
    newest(&|report| _ = (halve(report), lose_a_rail(report))).exits(3).says(&["1 worse", "rails was 2, and is 1"]);
    newest(&|report| _ = (halve(report), report["labels"] = json!({"date": "2026-03-01"}))).exits(3).says(&["1 worse"]);
    newest(&|report| report["results"][0]["lost_messages"] = json!(7)).exits(3).says(&["7 messages were lost"]);
    newest(&|report| report["hosts"][0]["device"]["simulated"] = json!(true)).exits(3).says(&["1 steady", "simulated"]);

    place.run("rm n9.json; modelcard rdmabench bw send --local -d mlx5_9 --json n9.json").exits(2);
    place.run(HISTORY).exits(3).says(&["measured nothing", "mlx5_9"]);
}

#[test]
fn a_log_in_which_perftest_failed_does_not_pass() {
    let place = shared::here();
    place.run("cp $ROOT/tests/fixtures/inputs/import-nan-one.log log; rdmabench import log --json old.json").ok();
    place.run("echo ' Completion with error at client' >>log; rdmabench import log --json new.json").ok();
    place.run("rdmabench compare old.json new.json").exits(3).says(&["incomplete"]);
}

#[test]
fn a_single_run_that_looks_worse_fails_and_one_that_does_not_passes() {
    let place = shared::here();
    // All the messages are posted at once, so the link's pace does not depend on when the thread runs.
    for (gbits, count, file) in [(10, 500, "old"), (1, 50, "slow"), (10, 500, "same")] {
        let bw = format!("bw write --local -s 1M -t 512 -n {count} --warmup 0 --json {file}.json");
        place.run(&format!("REFNIC_GBPS={gbits} refnic rdmabench {bw}")).ok();
    }
    let compared = place.run("rdmabench compare old.json slow.json --format json").exits(3).json();
    assert_within(&compared["cases"][0]["checks"][0]["ratio"], 0.09, 0.12);
    place.run("rdmabench compare old.json slow.json").exits(3).says(&["1 figure looks worse", "--repeat 5"]);
    place.run("rdmabench compare old.json slow.json --format junit").exits(3).says(&["failures=\"1\"", "looks worse"]);
    place.run("rdmabench compare old.json same.json --threshold 25% && rdmabench compare slow.json old.json").ok();
    place.run("rdmabench compare old.json same.json --threshold 25% --strict").exits(3);
    place
        .run("rdmabench compare old.json old.json --metric max_rate_per_sec")
        .exits(3)
        .says(&["no case has the figure"]);
}

#[test]
fn a_noisy_history_hides_no_collapse_and_is_never_called_steady() {
    let place = shared::here();
    let case = |status| place.run(&format!("{HISTORY} --format json")).exits(status).json()["cases"][0].take();
    let nights = [0.096, 0.110, 0.082, 0.104, 0.079, 0.113, 0.088, 0.099, 0.039];
    save_nights(&place, &nights);
    let collapsed = case(3);
    assert_eq!([&collapsed["verdict"], &collapsed["first_bad"]], ["worse", "n09.json"]);

    let wild = [100.0, 45.0, 160.0, 70.0, 190.0, 55.0, 120.0, 60.0, 150.0];
    save_nights(&place, &[&wild[..], &[105.0]].concat());
    assert_eq!(case(0)["verdict"], "cannot_tell");
    assert_within(&case(0)["least_change"], 2.0, 12.0);
    place.run(HISTORY).ok().says(&["1 cannot tell", "the least change that this series could show is"]);
    for figures in [&[&wild[..], &[80.0]].concat()[..], &[100.0, 80.0]] {
        save_nights(&place, figures);
        let finding = &case(3)["findings"][0];
        assert_eq!(
            [&finding["code"], &finding["measured"], &finding["expected"]],
            ["inconclusive", "80.00 Gbit/s", "100.0 Gbit/s"]
        );
    }
}

#[test]
fn a_night_that_left_no_result_fails_until_a_later_one_has() {
    let place = shared::here();
    let unreachable = format!("rdmabench bw write 127.0.0.1:{} -d shm --timeout 50ms --json n09.json", free_port());
    for (night, said) in [
        (": >n09.json", "the file is empty"),
        ("sed s/03-06T/03-09T/ n06.json | head -c 900 >n09.json", "truncated"),
        (&format!("! {unreachable} --label date=2026-03-09"), "nothing listens there"),
    ] {
        save_nights(&place, &[100.0; 6]);
        place.run(night).ok();
        place.run(HISTORY).exits(3).says(&[said, "the newest report is incomplete", "1 steady"]);
        place.run(&format!("{HISTORY} --format junit")).exits(3).says(&["failures=\"1\""]);
        place.run(&format!("sed s/03-06T/03-10T/ n06.json >n10.json; {HISTORY}")).ok().says(&["1 steady"]);
    }
    place.run("rdmabench show n09.json").ok().says(&["measured nothing", "nothing listens there"]);
    place.run("rdmabench compare n01.json n09.json").exits(3).says(&["1 missing", "nothing listens there"]);
}

#[test]
#[ignore = "needs mpirun; scripts/test runs it"]
fn an_acceptance_is_followed_by_host_and_port_and_its_fail_never_passes() {
    let place = shared::here();
    let accept =
        |devices: &str| on_hosts(&place, 3, &format!("d=(ib,net=0 ib,net=1); {devices}"), &format!("accept {UNTIMED}"));
    accept("").ok();
    let mut good = place.json("r.json");
    for port in good["verdict"]["ports"].as_array_mut().unwrap() {
        (port["sent_gbits_per_sec"], port["received_gbits_per_sec"]) = (json!(100), json!(100));
    }
    for night in 1..=6 {
        good["started_at"] = json!(format!("2020-03-0{night}T02:00:00Z"));
        good["results"].as_array_mut().unwrap().iter_mut().for_each(|run| run["params"]["depth"] = json!(30 + night));
        place.write(&format!("n{night}.json"), good.to_string());
    }
    place.run(HISTORY).ok().says(&["node2 mlx5_1 receives", "12 steady"]);
    place.run("rdmabench compare n1.json n6.json").ok().says(&["12 inconclusive"]);

    good["verdict"]["ports"][3]["sent_gbits_per_sec"] = json!(25);
    good["started_at"] = json!("2020-03-07T02:00:00Z");
    place.write("n7.json", good.to_string());
    let worst = place.run(&format!("{HISTORY} --format json")).exits(3).json()["cases"][6].take();
    assert_eq!([&worst["name"], &worst["verdict"]], ["node1 mlx5_1 sends", "worse"]);

    for (devices, finding, is_complete) in [
        ("((r != 1)) || d[0]+=,pcie=32x4", "pcie: node1 mlx5_0", true),
        ("((r != 2)) || d=(ib,down)", "unreachable: node2", false),
    ] {
        accept(devices).exits(3);
        assert_eq!(place.json("r.json")["complete"], is_complete);
        // So wide that only the verdict can fail it.
        for gate in ["history n[1-6].json r.json", "compare n1.json r.json"] {
            place.run(&format!("rdmabench {gate} --threshold 100%")).exits(3).says(&[finding]);
        }
    }
}

#[test]
#[ignore = "needs mpirun; scripts/test runs it"]
fn a_ring_on_rails_names_its_slow_port() {
    let place = here();
    let devices = "export MODELCARD_PACE=4000; d=(ib,net={0..3}); ((r != 2)) || d[1]+=,carries=50";
    let ran = on_hosts(&place, 4, devices, "bw write --pattern ring --rails all -t 16 -D 500ms --tolerance 20%").ok();
    assert!(!ran.says(&["slow port: rank 2 (node2) mlx5_1, both ways"]).stdout.contains("stands out"));
    let port = &place.json("r.json")["mesh"]["cases"][0]["slow_hosts"][0];
    assert_within(&port["median"], 0.04, 0.06);
}
