//! What earlier releases wrote still opens, matches today's results, and can be resumed.
//!
//! Each release has a folder in `tests/fixtures`. A report there says which command made it.

use crate::support::*;

const FIRST: &str = "dd475ba";
const SECOND: &str = "f8f7bc9";

/// With the release's files in `old/`, and its input files beside that.
fn with_files_of(release: &str) -> Place {
    let place = shared::here();
    place.run(&format!("cp -r $ROOT/tests/fixtures/{release} old && cp old/*.* . && rm ./*.json*")).ok();
    place
}

/// Runs the command that made `old/NAME.json`, which writes `NAME.json`.
fn repeat(place: &Place, name: &str) {
    let report = place.json(&format!("old/{name}.json"));
    let command = report["command"].as_str().unwrap();
    let port = free_port();
    let script = if command.starts_with("rdmabench perftest") {
        let server = command.split(" 127.0.0.1").next().unwrap();
        format!("modelcard {server} -p {port} --bind_source_ip 127.0.0.1 & modelcard {command} -p {port} && wait $!")
    } else if command.starts_with("rdmabench mesh") {
        let first = command.replace("127.0.0.1", &format!("127.0.0.1:{port}"));
        format!("{} --rank 1 & {first} && wait $!", first.split(" --rank 0").next().unwrap())
    } else if command.contains("-d shm") {
        command.into()
    } else if command.contains("--rails") {
        format!("MODELCARD_DEVICES=ib,count=2 MODELCARD_GPUS=cuda,count=2 modelcard {command}")
    } else {
        format!("modelcard {command}")
    };
    place.run(&script).ok();
}

/// How long each list is may be chance, as with warnings and intervals.
#[track_caller]
fn assert_has_keys_of(new: &Value, old: &Value, path: &str) {
    // These have a key for whatever happened to rise, or to be worth a line.
    if ["/counters", "/stalls"].iter().any(|end| path.ends_with(end)) {
        return;
    }
    if let Value::Object(keys) = old {
        for (key, old) in keys {
            let path = format!("{path}/{key}");
            assert_has_keys_of(new.get(key).unwrap_or_else(|| panic!("{path} is gone")), old, &path);
        }
    } else if let Value::Array(items) = old {
        for (old, new) in items.iter().zip(new.as_array().unwrap()) {
            assert_has_keys_of(new, old, path);
        }
    }
}

#[test]
fn every_report_is_shown_with_the_columns_that_it_had() {
    for release in [FIRST, SECOND] {
        let place = with_files_of(release);
        place.run("for file in old/*.json; do rdmabench show $file || exit; done").ok();
        for line in place.read("old/columns.txt").lines() {
            let (file, columns) = line.split_once(": ").unwrap();
            let shown = place.run(&format!("rdmabench show old/{file} --format csv")).ok().stdout;
            assert_eq!(shown[..columns.len()], *columns, "{release} {file}");
        }
    }
}

/// `--resume` goes by the digest, and `compare` by the settings.
fn assert_repeats_match(release: &str, names: &[&str]) {
    let place = with_files_of(release);
    for name in names {
        repeat(&place, name);
        let (old, new) = (place.json(&format!("old/{name}.json")), place.json(&format!("{name}.json")));
        assert_has_keys_of(&new, &old, &format!("{release} {name}: "));
        // The first release's digest did not tell a setting that was turned off from one that was left open.
        if release != FIRST || !(*name == "suite" || name.starts_with("ib_")) {
            assert_eq!(old["plan_digest"], new["plan_digest"], "{release} {name}");
        }
        let compared = place.run(&format!("rdmabench compare old/{name}.json {name}.json --format json")).json();
        let cases = compared["cases"].as_array().unwrap();
        let is_paired = |case: &Value| case["baseline_runs"] == case["candidate_runs"];
        assert!(!cases.is_empty() && cases.iter().all(is_paired), "{release} {name}: {compared}");
    }
}

#[test]
fn the_same_commands_give_the_same_keys_and_cases() {
    for release in [FIRST, SECOND] {
        assert_repeats_match(release, &["suite", "sweep", "lat", "load", "workloads", "mesh"]);
        assert_repeats_match(release, &["ib_write_bw", "ib_write_lat", "ib_send_bw", "ib_read_bw"]);
    }
    assert_repeats_match(SECOND, &["mix", "rails"]);
}

#[test]
fn the_lines_of_a_soak_keep_their_keys() {
    let place = with_files_of(SECOND);
    repeat(&place, "soak");
    let first_line = |file| serde_json::from_str::<Value>(place.read(file).lines().next().unwrap()).unwrap();
    assert_has_keys_of(&first_line("soak.jsonl"), &first_line("old/soak.jsonl"), "");
    assert_has_keys_of(&place.json("soak.json"), &place.json("old/soak.json"), "");
}

#[test]
fn a_baseline_is_told_which_defaults_have_moved() {
    let place = with_files_of(FIRST);
    let compare = |name: &str| place.run(&format!("rdmabench compare old/{name}.json {name}.json --exact-only")).ok();
    for (name, notes) in [
        ("plain", ["relaxed_ordering was false, and is true", "post_list was 1, and is 16"]),
        ("suite", ["inline_bytes was unset, and is 256", "api was post, and is wr"]),
        ("ib_write_bw", ["inline_bytes was 256, and is 0", "working_set_bytes was unset, and is 4096"]),
    ] {
        repeat(&place, name);
        compare(name).says(&notes.map(|note| format!("the default of {note}")).each_ref().map(String::as_str));
    }
    place
        .run("rdmabench bw write -s 8 -n 50 --local -d shm -l 1 --working-set 0 --relaxed-ordering=false --json plain.json")
        .ok();
    let as_before = compare("plain").says(&["1 unchanged"]);
    assert!(!as_before.stdout.contains("the default of"), "{}", as_before.stdout);
}

#[test]
fn a_baseline_without_lists_is_told_of_them() {
    let place = with_files_of(SECOND);
    repeat(&place, "plain");
    place
        .run("rdmabench compare old/plain.json plain.json --exact-only")
        .ok()
        .says(&["the default of post_list was 1, and is 16"]);
}

#[test]
fn an_interrupted_suite_goes_on_with_the_defaults_that_it_began_with() {
    for (release, api, relaxed_ordering) in [(FIRST, "post", false), (SECOND, "wr", true)] {
        let place = with_files_of(release);
        // A report goes on only between the hosts that began it, so this machine takes their place.
        let mut begun = place.json("old/interrupted.json");
        for host in begun["hosts"].as_array_mut().unwrap() {
            host["hostname"] = json!(place.run("uname -n").stdout.trim());
            host["kernel"] = json!(place.run("uname -r").stdout.trim());
        }
        place.write("r.json", begun.to_string());
        let resume = "modelcard rdmabench run suite.toml --local --resume r.json";
        place.run(&format!("{resume} -s 64")).exits(2).says(&["another suite"]);
        place.run(resume).ok().says(&["2 of 5 runs are left"]);
        let report = place.json("r.json");
        assert_eq!((column(&report, "/status"), &report["complete"]), (json!(vec!["ok"; 5]), &json!(true)));
        for kept in 0..3 {
            assert_eq!(report["results"][kept]["latency"], begun["results"][kept]["latency"]);
        }
        let params = &report["results"][3]["params"];
        assert_eq!((&params["api"], &params["relaxed_ordering"]), (&json!(api), &json!(relaxed_ordering)));
        let compared = place.run("rdmabench compare old/suite.json r.json --format json").json();
        for case in compared["cases"].as_array().unwrap() {
            assert!(case["baseline_runs"] == 1 && case["candidate_runs"] == 1, "{release} {case}");
        }
        let notes = compared["cases"][3]["notes"].to_string();
        assert!(compared["cases"][3]["name"] == "timed" && !notes.contains("the default of"), "{release} {notes}");
        place.run(resume).ok().says(&["0 of 5 runs are left"]);
    }
}

/// These were in a command's help, and never worked there.
fn was_always_refused(command: &str, flag: &str) -> bool {
    let is_workload = ["migrate", "getput", "copy", "quorum", "failover"].contains(&command);
    match flag.rsplit(',').next().unwrap() {
        "--gap" => !command.ends_with("lat") && !command.ends_with("run"),
        "--peer" => !["lat", "bw", "run"].contains(&command),
        "--interval" | "--jsonl" | "--prometheus" | "--keep-going" => is_workload || command == "capacity",
        "--post-list" | "--signal-every" => ["load", "capacity"].contains(&command),
        "--iters" => command == "capacity",
        "--rails" => is_workload || command == "check",
        "--server-device" => command.starts_with("mesh"),
        "--pattern" => command == "mesh accept",
        _ => false,
    }
}

#[test]
fn every_flag_is_still_there() {
    for release in [FIRST, SECOND] {
        let place = with_files_of(release);
        for line in place.read("old/flags.txt").lines() {
            let (command, flags) = line.split_once(": ").unwrap();
            let help = format!("rdmabench {command} --help | grep -oE '^ +(-[a-zA-Z], )?--[a-zA-Z_0-9-]+' | tr -d ' '");
            let known = place.run(&help).ok().stdout;
            for flag in flags.split(' ').filter(|flag| !was_always_refused(command, flag)) {
                // It may have gained a short form.
                assert!(known.lines().any(|known| known.ends_with(flag)), "`{command}` of {release} had {flag}");
            }
        }
    }
}
