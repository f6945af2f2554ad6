//! `compare`

use crate::support::*;

/// Saves a measured report as `old.json`, and a changed copy as `new.json`.
fn variation(place: &Place, change: impl Fn(usize, &mut Value)) {
    let mut report = place.measure("bw write --local -d shm -s 8,16 -n 100 --repeat 4 --verify");
    let runs = report["results"].as_array_mut().unwrap();
    runs.iter_mut().zip(0..).for_each(|(run, place)| run["gbits_per_sec"] = json!(100.0 + f64::from(place) / 10.0));
    place.write("old.json", report.to_string());
    report["results"].as_array_mut().unwrap().iter_mut().enumerate().for_each(|(place, run)| change(place, run));
    report["hosts"][1]["kernel"] = "9.9".into();
    place.write("new.json", report.to_string());
}

const COMPARE: &str = "rdmabench compare old.json new.json";

#[test]
fn a_slower_link_is_a_regression_and_an_equal_one_is_not() {
    let place = here();
    // All the messages are posted at once, so the link's pace does not depend on when the thread runs.
    let measure = |gbits, file| {
        let options = "-s 1M -t 1024 -n 1000 --warmup 0 --repeat 5";
        place.run(&format!("REFNIC_GBPS={gbits} refnic rdmabench bw write --local {options} --json {file}")).ok()
    };
    measure(100, "old.json");
    measure(50, "new.json");
    place.run(&format!("{COMPARE} --threshold 25%")).exits(3).says(&["1 regressed"]);
    measure(100, "new.json");
    place.run(&format!("{COMPARE} --threshold 25% --strict")).ok().says(&["1 unchanged"]);
    place.run("rdmabench bw write --local -d shm -n 1 --json new.json").ok();
    place.run(COMPARE).exits(2).says(&["the candidate is simulated"]);
}

#[test]
fn each_verdict_has_its_exit_status() {
    let place = shared::here();
    let scale = |factors: [f64; 2]| {
        move |place: usize, run: &mut Value| {
            run["gbits_per_sec"] = json!(number(&run["gbits_per_sec"]) * factors[place / 2 % 2]);
        }
    };
    for (factors, verdict, status, strict_status) in [
        ([1.0, 1.0], "2 unchanged", 0, 0),
        ([1.2, 1.2], "2 improved", 0, 0),
        ([0.8, 0.8], "2 regressed", 3, 3),
        ([0.8, 1.2], "repeats on each side would settle", 0, 3),
    ] {
        variation(&place, scale(factors));
        place.run(COMPARE).exits(status).says(&[verdict, "differs: server kernel was", "Simulated"]);
        place.run(&format!("{COMPARE} --strict")).exits(strict_status);
        place.run(&format!("{COMPARE} --exact-only --strict")).ok();
    }
}

#[test]
fn missing_failed_and_miscounted_cases_fail() {
    let place = shared::here();
    for (pointer, value, said) in [
        ("/params/depth", json!(3), "1 missing"),
        ("/status", json!("skipped"), "1 missing"),
        ("/status", json!("failed"), "1 failed"),
        ("/details/completions", json!(100), "completions_per_message"),
        ("/lost_messages", json!(1), "lost_messages"),
    ] {
        variation(&place, |place, run| {
            if place % 2 == 0 {
                *run.pointer_mut(pointer).unwrap() = value.clone()
            }
        });
        place.run(COMPARE).exits(3).says(&[said, "1 unchanged"]);
    }
}

#[test]
fn a_case_that_the_baseline_never_finished_is_not_new() {
    let place = shared::here();
    for status in ["failed", "interrupted"] {
        variation(&place, |place, run| run["status"] = json!(if place % 2 == 0 { status } else { "ok" }));
        place.run("rdmabench compare new.json old.json").exits(3).says(&["1 failed", "in the baseline"]);
    }
}

#[test]
fn cases_match_by_their_settings_and_not_by_name_or_by_what_was_chosen() {
    let place = shared::here();
    variation(&place, |_, run| (run["name"], run["params"]["mtu_bytes"]) = (json!("other"), json!(1024)));
    place.run(COMPARE).ok().says(&["2 unchanged", "mtu_bytes was 4096, and is 1024"]);
}

#[test]
fn every_format_carries_the_verdict() {
    let place = shared::here();
    variation(&place, |_, run| run["gbits_per_sec"] = json!(50));
    place.run(r#"sed -i 's/"bw write"/"<a|\&\\u0001>\\uffff"/g' old.json"#).ok();
    assert_eq!(place.run(&format!("{COMPARE} --format json")).exits(3).json()["cases"][1]["verdict"], "regressed");
    place.run(&format!("{COMPARE} --format markdown")).exits(3).says(&["**Failed:**", r"| &lt;a\|&amp; &gt;"]);
    let count = "import sys, xml.etree.ElementTree as x; print(len(x.parse(sys.stdin).findall('testcase/failure')))";
    assert_eq!(place.run(&format!("{COMPARE} --format junit | python3 -c \"{count}\"")).ok().stdout, "2\n");
}

#[test]
fn no_collapse_hides_behind_noise_or_a_lucky_run() {
    let place = shared::here();
    for (key, value) in [("gbits_per_sec", 0), ("lost_messages", 50)] {
        variation(&place, |place, run| {
            if place > 1 {
                run[key] = json!(value)
            }
        });
        place.run(COMPARE).exits(3).says(&["2 regressed"]);
    }
    place.run(r#"sed 's/"complete":true/"complete":false/' old.json >new.json"#).ok();
    place.run(COMPARE).exits(3).says(&["the candidate is incomplete"]);
}

#[test]
fn cases_that_differ_only_in_length_are_not_repeats() {
    let place = shared::here();
    let case = "[[case]]\nscenario = 'lat'\nop = 'read'\niters =";
    place.write("s.toml", format!("{case} 10\n{case} 1000"));
    place
        .run("rdmabench run s.toml --local -d shm --json r.json && rdmabench compare r.json r.json")
        .ok()
        .says(&["2 inconclusive"]);
}

#[test]
fn a_comparison_that_could_judge_nothing_ends_by_saying_so() {
    let place = shared::here();
    let mut report = place.measure("bw write --local -d shm -n 100");
    place.write("old.json", report.to_string());
    report["results"][0]["gbits_per_sec"] = json!(number(&report["results"][0]["gbits_per_sec"]) * 0.98);
    place.write("new.json", report.to_string());
    for format in ["table", "markdown"] {
        let printed = place.run(&format!("{COMPARE} --format {format}")).ok().stdout;
        let last = printed.lines().last().unwrap();
        assert!(
            ["Nothing could be judged", "--repeat", "--strict"].iter().all(|part| last.contains(part)),
            "{printed}"
        );
    }
}
