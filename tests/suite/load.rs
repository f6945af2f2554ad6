//! `load`, `capacity`, and the planning summary.

use crate::reference::on_refnic;
use crate::support::*;

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_stall_delays_every_message_that_was_due_in_it() {
    let settings = "REFNIC_LATENCY_NS=2000 REFNIC_STALL_MS=50";
    let result = on_refnic(&here(), settings, "load read --rate 100k --arrivals uniform -D 3s");
    let latency = &result["latency"];
    assert_eq!(latency["definition"], "due_to_completion");
    assert!(number(&result["load"]["post_to_completion"]["p99_ns"]) < number(&latency["p99_ns"]) / 10.0);
    // A twentieth of the messages wait, evenly from 0 to 50 ms, so a hundredth wait for more than 40.
    assert_within(&latency["p99_ns"], 35e6, number(&latency["max_ns"]) - 3e6);
}

#[test]
fn messages_go_at_the_offered_rate() {
    let place = here();
    for (rate, options) in [(100, ""), (1_000_000, ""), (20_000, "--arrivals uniform --threads 2 -q 3 -b")] {
        let result = on_refnic(&place, "", &format!("load write -s 8 --rate {rate} -D 500ms {options}"));
        assert_eq!(number(&result["messages"]) + number(&result["load"]["unsent_messages"]), f64::from(rate / 2));
        // None goes early, and most go on time.
        assert_within(&result["load"]["achieved_per_sec"], f64::from(rate) * 0.9, f64::from(rate) * 1.000_001);
        // Four threads may have to share two cores.
        let most_late_ns = if options.is_empty() { 50e3 } else { 10e6 };
        assert!(number(&result["latency"]["p50_ns"]) < most_late_ns, "{}", result["latency"]);
    }
}

#[test]
fn a_rate_that_the_link_cannot_carry_is_said_so() {
    let result = on_refnic(&here(), "REFNIC_GBPS=1", "load write --rate 2Gbit/s -D 200ms -t 1024");
    assert!(warns(&result, "rate_not_reached") && number(&result["load"]["unsent_messages"]) > 4000.0);
    assert_eq!(result["load"]["offered_per_sec"], 2e9 / 8.0 / 4096.0);
    // The queue keeps the link busy for 33 ms, should the thread lose its core.
    assert_within(&result["gbits_per_sec"], 0.9, 1.001);
}

#[test]
fn a_pause_longer_than_the_timeout_is_no_fault() {
    let report = here()
        .measure("load send --local -d shm --rate 1 -n 2 --arrivals uniform --timeout 300ms --wait event --verify");
    assert_all_verified(&report, 1);
}

#[track_caller]
fn assert_mix(report: &Value, messages: f64) {
    let result = &report["results"][0];
    let counts: Vec<_> =
        result["load"]["parts"].as_array().unwrap().iter().map(|part| number(&part["latency"]["count"])).collect();
    assert!(counts.iter().sum::<f64>() == messages && (counts[0] / messages - 0.6).abs() < 0.08, "{counts:?}");
    assert_eq!(number(&result["bytes"]), counts[0] * 2048.0 + counts[1] * 64.0 + counts[2] * 8.0 + counts[3] * 500.0);
    assert_eq!(number(&result["details"]["received"]), counts[1] + counts[3]);
}

const MIX: &str = "read:2K:6+send:64:2+fetch-add+write-imm -s 500";

#[test]
fn a_mix_follows_its_weights_and_its_seed() {
    let place = shared::here();
    let command = format!("load {MIX} --local -d shm --rate 100k -n 2000");
    let report = place.measure(&format!("{command} --repeat 2"));
    assert_mix(&report, 2000.0);
    assert_ne!(report["results"][0]["bytes"], report["results"][1]["bytes"]);
    assert_eq!(place.measure(&format!("{command} --seed 2"))["results"][0]["bytes"], report["results"][1]["bytes"]);
}

#[test]
fn a_search_ends_at_a_rate_that_it_saw_pass_and_keeps_its_points() {
    const LINK_RATE: f64 = 305_176.0;
    // The queue keeps the link busy for 13 ms, should the thread lose its core.
    let command = "rdmabench capacity write --local --slo p50=20ms --arrivals uniform -D 100ms -t 4096 --json -";
    let report = here().run(&format!("REFNIC_GBPS=10 refnic {command}")).ok().json();
    let (last, points) = results(&report).split_last().unwrap();
    assert!(points.iter().all(|point| point["capacity"].is_null() && point["load"]["slo_met"].is_boolean()));
    let (found, peak) = (&last["capacity"]["max_rate_per_sec"], &last["capacity"]["peak_per_sec"]);
    assert_within(peak, 0.9 * LINK_RATE, 1.001 * LINK_RATE);
    // The search starts at half the peak, and must have climbed.
    assert_within(found, 0.6 * LINK_RATE, number(peak));
    let is_confirmation =
        |point: &Value| point["load"]["slo_met"] == true && point["load"]["offered_per_sec"] == *found;
    assert!(results(&report).iter().rev().take(3).all(is_confirmation));
}

#[test]
fn an_objective_that_no_rate_meets_exits_with_3() {
    let command =
        "REFNIC_LATENCY_NS=2000 refnic rdmabench capacity read --local --slo p99=1s --slo p50=1us -D 50ms --json -";
    let report = shared::here().run(command).exits(3).says(&["no rate meets"]).json();
    assert_eq!(results(&report).last().unwrap()["capacity"]["max_rate_per_sec"], Value::Null);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn load_and_capacity_run_between_two_guests() {
    let (first, second) = guests();
    let (_server, target) = first.serve("");
    assert_all_verified(
        &second.measure(&format!("load send,read,write,write-imm {target} --rate 200 -n 30 --verify")),
        4,
    );
    assert_mix(&second.measure(&format!("load {MIX} {target} --rate 1k -n 500")), 500.0);
    second.write(
        "s.toml",
        "[[case]]\nscenario = 'capacity'\nop = 'write'\nslo = ['p50=100ms', 'p99=1s']\nduration = '300ms'",
    );
    let report = second.measure(&format!("run s.toml {target}"));
    let found = &results(&report).last().unwrap()["capacity"];
    assert_within(&found["max_rate_per_sec"], number(&found["peak_per_sec"]) / 8.0, number(&found["peak_per_sec"]));
}

#[test]
fn the_summary_reads_the_sweeps() {
    let place = shared::here();
    place.run("refnic rdmabench bw write --local -s 64,1K,16K -t 1,8,64 -n 10 --json r.json").ok();
    let mut report = place.json("r.json");
    for (run, gbits) in report["results"].as_array_mut().unwrap().iter_mut().zip([1, 10, 40, 5, 39, 73, 9, 41, 80]) {
        run["gbits_per_sec"] = json!(gbits);
        run["bytes"] = json!(4000);
        run["details"]["cpu_ns"]["client"] = json!(1000);
    }
    place.write("r.json", report.to_string());
    let show = "rdmabench show r.json --demand 300Gbit/s --headroom 30%";
    let summary = &place.run(&format!("{show} --format json")).ok().json()["planning"][0];
    let keys =
        ["peak_gbits_per_sec", "share_of_line_rate", "half_peak_size_bytes", "depth_for_90_percent", "links_needed"];
    assert_eq!(json!(keys.map(|key| &summary[key])), json!([80.0, 0.8, 1024, 8, 6]));
    assert_eq!(summary["cpu_seconds_per_gigabyte"], json!({"client": 0.25, "server": 0.0}));
    place.run(show).ok().says(&["links", "80.6%"]);
}

#[test]
fn a_list_that_reads_as_one_number_draws_a_warning() {
    let place = shared::here();
    place.write("s.toml", "[[case]]\nscenario = 'bw'\nop = 'write'\nsize = '65,536'");
    place.run("rdmabench run s.toml --dry-run").ok().says(&["taken as a list", "65536"]);
    place.run("rdmabench load write --local -d shm --rate 9,500 -n 1").ok().says(&["taken as a list", "9500"]);
    let plain = place.run("rdmabench load write --local -d shm --rate 10Gb/s -s 64,128 -n 9 --json -").ok();
    assert!(!plain.stderr.contains("taken as a list"));
    assert_eq!(plain.json()["results"][0]["params"]["rate_per_sec"], 10e9 / 8.0 / 64.0);
}

#[test]
fn a_search_names_the_mean_size_of_a_mix_and_why_a_rate_missed() {
    let place = here();
    let mut report = place.measure("capacity read:1K:3+write:1M:1 --local -d shm --slo 'p99<10s' -D 10ms");
    let load = &mut report["results"][0]["load"];
    (load["slo_met"], load["sustained"], load["unsent_messages"]) = (json!(false), json!(false), json!(77));
    place.write("r.json", report.to_string());
    place.run("rdmabench show r.json --format html").ok().says(&["not sustained: 77 messages left unsent"]);
    let shown = place.run("rdmabench show r.json").ok().says(&["a mix of 256.8 KiB on average"]).stdout;
    assert_eq!(shown.matches("mean 256.8 KiB").count(), 2, "{shown}");
}
