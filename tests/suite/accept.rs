//! `accept`, `--expect`, and JUnit.

use crate::faults::{HEAL, ROCE_ONLY};
use crate::support::*;

const ON_REFNIC: &str = "refnic rdmabench accept --local --skip data,counters,pcie";

/// Each that fails, as "code device", in order.
pub fn findings(report: &Value) -> Vec<String> {
    let verdict = &report["verdict"];
    let text = |finding: &Value, key: &str| finding[key].as_str().map(|text| format!(" {text}")).unwrap_or_default();
    let named = |finding: &Value| {
        let host = if finding["rank"].is_null() { text(finding, "switch") } else { text(finding, "hostname") };
        format!("{}{host}{}", text(finding, "code").trim(), text(finding, "device"))
    };
    let mut all: Vec<_> = verdict["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|finding| finding["severity"] == "fail")
        .map(named)
        .collect();
    assert_eq!(verdict["passed"], all.is_empty());
    all.sort();
    all.dedup();
    all
}

#[track_caller]
pub fn verdict_of(place: &Place, command: &str, status: i32) -> Vec<String> {
    let ran = place.run(&format!("{command} --json r.json")).exits(status);
    assert!(ran.stdout.lines().last().unwrap().starts_with(if status == 0 { "PASS" } else { "FAIL" }), "{ran:#?}");
    findings(&place.json("r.json"))
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn each_fault_of_the_reference_device_has_its_code() {
    let place = here();
    let with = |settings: &str, options: &str, status| {
        verdict_of(&place, &format!("{settings} {ON_REFNIC} -D 400ms {options}"), status)
    };
    // Half of the line, so that a busy machine cannot fail it.
    let lenient = "--expect 'gbits_per_sec>=50%'";
    assert_eq!(with("REFNIC_GBPS=80", lenient, 0), [""; 0]);
    assert_eq!(place.json("r.json")["verdict"]["skipped"], json!(["data", "counters", "pcie"]));
    assert_eq!(with("REFNIC_GBPS=80", "", 3), ["slow refnic0"]);
    let slow = &place.json("r.json")["verdict"]["findings"][0];
    assert_eq!((&slow["severity"], &slow["expected"]), (&json!("fail"), &json!("89.37 Gbit/s")));
    assert!(
        ["measured", "remedy"]
            .iter()
            .all(|key| slow["message"].as_str().unwrap().contains(slow[key].as_str().unwrap()))
    );
    place
        .run("rdmabench show r.json --format junit")
        .ok()
        .says(&["failures=\"1\" skipped=\"3\"", "where the limit is 89.37 Gbit/s"]);
    assert_eq!(with("REFNIC_GBPS=97 REFNIC_LATENCY_NS=500000", lenient, 3), ["latency refnic0"]);
    assert_eq!(with("REFNIC_GBPS=97 REFNIC_STALL_MS=30 REFNIC_STALL_EVERY_MS=200", lenient, 3), ["stalls refnic0"]);
    assert_eq!(with("REFNIC_FAIL_AFTER=100", "", 3), ["unreachable refnic0"]);
    let unwaived = verdict_of(&place, "refnic rdmabench accept --local -D 50ms", 3);
    assert_eq!(unwaived, ["data refnic0", "not_measured refnic0"]);
    place.run("rdmabench show r.json").ok().says(&["--skip counters", "note: pcie"]);
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_a_good_link_passes_20_times_of_20() {
    let place = here();
    (0..20).for_each(|_| _ = verdict_of(&place, &format!("REFNIC_GBPS=97 {ON_REFNIC}"), 0));
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn every_rail_is_judged_and_a_bad_one_stops_no_other() {
    let place = shared::here();
    let host = |number, devices: &str| {
        format!("MODELCARD_HOST={number} MODELCARD_GPUS=cuda,count=2 MODELCARD_DEVICES='{devices}' modelcard rdmabench")
    };
    let (_server, target) = place.serve_with(&host(1, "ib,net=1 ib,net=0 ib,net=2,rate=200 ib,net=3"), "");
    let options = "-D 100ms --skip stalls --expect 'gbits_per_sec>=0.001' --expect 'p50<=1s'";
    let client = host(0, "ib,net=0 ib,net=1,pcie=32x8 ib,net=2 ib,net=3,dies=50");
    let found = verdict_of(&place, &format!("{client} accept {target} {options}"), 3);
    assert_eq!(found, ["link_rate mlx5_2", "pcie mlx5_1", "unreachable mlx5_3"]);
    assert!(number(&place.json("r.json")["verdict"]["ports"][0]["received_gbits_per_sec"]) > 0.001);

    let good = host(0, "ib,net=0 ib,net=1");
    assert_eq!(verdict_of(&place, &format!("{good} accept {target} {options}"), 3), ["unreachable"]);
    place.run("rdmabench show r.json").ok().says(&["no port for the server's mlx5_2 at 0000:1c:00.0, mlx5_3 at"]);
    assert_eq!(
        verdict_of(&place, &format!("{good} accept {target} {options} --gpu cuda --rails mlx5_0,mlx5_1"), 0),
        [""; 0]
    );
    assert_eq!(place.json("r.json")["results"][0]["gpus"].as_array().unwrap().len(), 4);
    let noisy = format!("MODELCARD_TICK=symbol_error,np_cnp_sent {good} accept {target} -d mlx5_0 {options}");
    assert_eq!(verdict_of(&place, &noisy, 3), ["link_errors mlx5_0"]);
    let elsewhere = format!("{} accept {target}", host(0, "ib,net=9"));
    assert_eq!(verdict_of(&place, &elsewhere, 3), ["unreachable"]);
}

#[test]
fn a_port_that_is_down_at_the_server_is_the_servers_finding() {
    let place = here();
    let (_server, target) = place
        .serve_with("MODELCARD_HOST=1 MODELCARD_DEVICES='ib ib,rate=25,part=4119 ib,down' modelcard rdmabench", "");
    let options = "-D 50ms --skip stalls,latency,data --expect 'gbits_per_sec>=0'";
    let accept = format!("MODELCARD_DEVICES=ib,count=2 modelcard rdmabench accept {target} {options}");
    assert_eq!(verdict_of(&place, &accept, 3), ["unreachable mlx5_2"]);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn on_rxe_a_clean_link_passes_and_a_little_loss_fails() {
    let (first, second) = guests();
    let (_server, target) = first.serve("");
    // The guests' host may stop either of them at any time, which is a stall.
    let accept = format!("rdmabench accept {target} -D 1s --skip stalls");
    assert_eq!(verdict_of(&second, &format!("{accept} --rails rxe0 --expect 'gbits_per_sec>=0.001'"), 0), [""; 0]);
    let _lossy = second.change(&format!("{ROCE_ONLY} netem loss 0.3%"), HEAL);
    let found = verdict_of(&second, &accept, 3);
    let shown = second.run("rdmabench show r.json").ok().says(&["--expect 'gbits_per_sec>="]).stdout;
    let mut expected = vec!["not_measured rxe0", "retransmits rxe0"];
    // If the first read is lost, its timeout is the only sample of the latency.
    let report = second.json("r.json");
    if results(&report).iter().any(|result| result["name"] == "latency" && result["messages"] == 1) {
        assert!(shown.contains("packets were lost while it was timed"), "{shown}");
        expected.insert(0, "latency rxe0");
    }
    assert_eq!(found, expected, "{shown}");
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_throttled_link_fails_and_check_shows_its_rate() {
    let (first, second) = guests();
    let (_server, target) = first.serve("");
    let _slow = second.change(&format!("{ROCE_ONLY} netem rate 15mbit"), HEAL);
    let accept = format!("rdmabench accept {target} -D 1s --skip stalls,counters --expect 'gbits_per_sec>=0.018'");
    assert!(verdict_of(&second, &accept, 3).contains(&"slow rxe0".into()));
    assert_within(&second.run(&format!("rdmabench check {target} --json")).ok().json()["gbits_per_sec"], 0.003, 0.015);
}

#[test]
fn what_cannot_be_judged_is_refused() {
    let place = here();
    for (command, said) in [
        ("accept --skip latency --expect 'p99<1ms'", "--skip latency leaves nothing"),
        ("accept --expect 'lost_messages==0'", "accept cannot judge"),
        ("accept -m 1024,4096", "run once for each"),
        ("accept -D 1ms", "at least 50ms"),
        ("accept --skip slow", "possible values"),
        ("bw write --expect p99", "in quotes"),
        ("bw write --expect 'gbits_per_sec>=90%'", "no true line rate"),
    ] {
        place.run(&format!("rdmabench {command} --local -d shm")).exits(2).says(&[said]);
    }
    assert!(
        !place
            .run("modelcard rdmabench accept --local --gpu cuda")
            .exits(2)
            .says(&["no CUDA driver"])
            .stdout
            .contains("FAIL")
    );
}

#[test]
fn a_run_says_which_limits_it_met() {
    let place = here();
    let limits = "--expect 'max<=1h' --expect 'messages_per_sec>=1000000M' --local -d shm --json r.json";
    place.write(
        "s.toml",
        "[[case]]\nname = '<a & b>'\nscenario = 'lat'\nop = 'read'\niters = 5\nexpect = { max = '< 1ns' }",
    );
    for command in ["lat read -n 5", "quorum -n 5", "getput -n 5", "run s.toml"] {
        place.run(&format!("rdmabench {command} {limits}")).exits(3).says(&[
            "limit met: ",
            "max <= ",
            "limit MISSED: ",
        ]);
    }
    assert_eq!(column(&place.json("r.json"), "/expectations/0/met"), json!([true]));
    place.run("rdmabench show r.json --format junit").ok().says(&["failures=\"1\"", "name=\"&lt;a &amp; b&gt;, "]);

    let on_refnic = |share: &str| {
        place
            .run(&format!("REFNIC_GBPS=40 refnic rdmabench bw write --local -D 50ms --expect 'gbits_per_sec<={share}'"))
    };
    on_refnic("41%").ok().says(&["limit met: bw write: gbits_per_sec <= 41% of the line rate"]);
    on_refnic("1%").exits(3).says(&["1% of the line rate (993.0 Mbit/s), but it was"]);
}
