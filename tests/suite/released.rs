//! Today's program against the release at dd475ba, each as the server.

use crate::support::*;

const TODAY: &str = "rdmabench";
const RELEASED: &str = "released";

/// Between them these use every message of the protocol but the mesh's, with how many results each gives.
const COMMANDS: [(&str, usize); 14] = [
    ("lat send,read,write,write-imm,fetch-add -n 20 --verify", 5),
    ("bw send,read,write,write-imm -n 50 -s 1K -b -q 2 --threads 2 --region-per-qp --verify", 4),
    ("bw send -c uc,ud -n 20 -s 64 --reversed --verify", 2),
    ("load read,send --rate 2k -n 20 -b --verify", 2),
    ("migrate --memory 1M", 1),
    ("getput --mode get,put -s 100,5000 --batch 2 -n 10", 4),
    ("getput -s 100 --register each -n 10", 1),
    ("copy --bytes 300000", 1),
    ("copy --file source", 1),
    ("quorum --op write,read --replicas 3 -n 50", 2),
    ("failover --method qp-flags,reregister -s 64,4K -n 5", 4),
    ("lat send -n 20 -R --verify", 1),
    ("quorum --replicas 2 -n 5 -R", 1),
    ("failover -n 3 --wait event", 1),
];

fn run_every_scenario(server_place: &Place, client_place: &Place) {
    client_place.write("source", "some bytes");
    server_place.run("mkdir kept").ok();
    for (server, client) in [(RELEASED, TODAY), (TODAY, RELEASED)] {
        let (_server, target) = server_place.serve_with(server, "--dir kept --overwrite --max-memory 64M");
        for (command, count) in COMMANDS {
            let report = client_place.run(&format!("{client} {command} {target} --json -")).ok().json();
            assert_all_verified(&report, count);
        }
        client_place.run(&format!("{client} check {target}")).ok();
        // A refusal at each kind of first step leaves the two ends in step for the next case.
        for command in ["bw write -n 1 -t 1", "getput -n 1", "failover -n 1", "quorum -n 1 -t 1"] {
            let report = client_place.run(&format!("{client} {command} -s 128M,64 {target} --json -")).ok().json();
            assert_eq!(column(&report, "/status"), json!(["skipped", "ok"]), "{client} {command}");
        }
    }
}

#[test]
#[ignore = "builds the release; scripts/test runs it"]
fn every_scenario_runs_against_the_release_on_shm() {
    let place = here();
    place.run("released --version").ok();
    run_every_scenario(&place, &place);
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_every_scenario_runs_against_the_release_on_rxe() {
    // A guest cannot build it.
    here().run("released --version").ok();
    let (first, second) = guests();
    run_every_scenario(&first, &second);
}

#[test]
#[ignore = "builds the release; scripts/test runs it"]
fn a_mesh_may_mix_both() {
    let place = here();
    place.run("released --version").ok();
    for programs in [[TODAY, RELEASED, TODAY], [RELEASED, TODAY, RELEASED]] {
        let options = format!("-d shm -n 20 -s 64 --verify --coordinator 127.0.0.1:{} --ranks 3", free_port());
        let start = |rank: usize| {
            place.start(&format!("{} mesh bw send {options} --rank {rank} --json r.json", programs[rank]))
        };
        for rank in [0, 1, 2].map(start) {
            rank.wait().ok();
        }
        assert_all_verified(&place.json("r.json"), 6);
        assert_eq!(column(&place.json("r.json"), "/params/relaxed_ordering"), json!(vec![false; 6]));
    }
}

#[test]
#[ignore = "builds the release; scripts/test runs it"]
fn the_same_commands_give_the_same_keys_columns_and_cases() {
    let place = here();
    let commands = [
        "run quick -D 1ms",
        "run workloads",
        "bw send,read -n 9 -s 8,64 -t 4,8 -Q 1,2 -l 1,2 -q 1,2 -m 512,1024 -I 0,8 -c rc,uc --threads 1",
        "lat write -n 9 --gap 1us --poll-batch 3 --region-per-qp --sges 2 --working-set 4K --service-level 2 --odp",
        "load read:1K:2+send:64 --rate 1k,2k -n 9 --arrivals uniform --burst 3 --srq -r 32 --recv-post-list 2 -o 2",
    ];
    for command in commands {
        let [old, new] = [RELEASED, TODAY].map(|program| {
            place.run(&format!("{program} {command} --local -d shm --json {program}.json")).ok();
            place.json(&format!("{program}.json"))
        });
        // `--resume` and a mesh both go by the digest.
        assert_eq!(old["plan_digest"], new["plan_digest"], "{command}");
        assert_has_keys_of(&new, &old, "");
        let headings = |program| place.run(&format!("{program} show {program}.json --format csv | head -1")).stdout;
        assert!(headings(TODAY).starts_with(&format!("{},", headings(RELEASED).trim_end())));
        let columns = |program| place.run(&format!("{program} show {program}.json | grep -m1 '^case ' | xargs")).stdout;
        assert_eq!(columns(TODAY), columns(RELEASED), "{command}");
        place.run("released show rdmabench.json").ok();
        let compared = place.run("rdmabench compare released.json rdmabench.json --format json").json();
        let is_paired = |case: &Value| case["baseline_runs"] == case["candidate_runs"];
        assert!(compared["cases"].as_array().unwrap().iter().all(is_paired), "{compared}");
    }
}

#[test]
#[ignore = "builds the release; scripts/test runs it"]
fn an_old_baseline_matches_and_is_told_which_defaults_moved() {
    let place = here();
    let pair = |program: &str| {
        let command =
            format!("{program} perftest ib_write_bw -d shm -s 8 -n 50 -p {} --bind_source_ip 127.0.0.1", free_port());
        format!("{command} & {command} 127.0.0.1 --json {program}-dialect.json && wait $!")
    };
    place.write("strict.toml", "[[case]]\nscenario = 'bw'\nop = 'write'\niters = 9\nrelaxed_ordering = false\n");
    for program in [RELEASED, TODAY] {
        place
            .run(&format!(
                "{program} bw write -s 8 -n 50 --local -d shm --json {program}-plain.json && {}",
                pair(program)
            ))
            .ok();
        place.run(&format!("{program} run strict.toml --local -d shm --json {program}-strict.json")).ok();
    }
    let cycles = "the default of working_set_bytes was unset, and is 4096";
    for (kind, notes) in [
        ("plain", &["the default of relaxed_ordering was false, and is true", cycles][..]),
        ("dialect", &["the default of inline_bytes was 256, and is 0", cycles]),
        ("strict", &[]),
    ] {
        place
            .run(&format!("rdmabench compare released-{kind}.json rdmabench-{kind}.json --exact-only"))
            .ok()
            .says(notes);
    }
    let as_before =
        "rdmabench bw write -s 8 -n 50 --local -d shm --working-set 0 --relaxed-ordering=false --json same.json";
    place
        .run(&format!("{as_before} && rdmabench compare released-plain.json same.json --exact-only"))
        .ok()
        .says(&["1 unchanged"]);
    place
        .run("rdmabench run strict.toml --local -d shm --resume released-strict.json")
        .ok()
        .says(&["0 of 1 runs are left"]);
    place
        .run("sed -i /relaxed/d strict.toml; rdmabench run strict.toml --local -d shm --resume rdmabench-strict.json")
        .exits(2);
}

/// Which warnings and intervals a run has is chance.
#[track_caller]
fn assert_has_keys_of(new: &Value, old: &Value, path: &str) {
    match old {
        Value::Object(keys) => keys.iter().for_each(|(key, old)| {
            let path = format!("{path}/{key}");
            assert_has_keys_of(new.get(key).unwrap_or_else(|| panic!("{path} is gone")), old, &path);
        }),
        Value::Array(items) => {
            items.iter().zip(new.as_array().unwrap()).for_each(|(old, new)| assert_has_keys_of(new, old, path));
        }
        _ => {}
    }
}

#[test]
#[ignore = "builds the release; scripts/test runs it"]
fn every_released_flag_is_still_there() {
    let place = here();
    let script = r#"flags() { "$@" --help | grep -oE '^ +(-[a-zA-Z], )?--[a-zA-Z_-]+' | tr -d ' ' | sort; }
        for command in serve check lat bw load capacity run migrate getput copy quorum failover 'mesh lat' 'mesh bw' \
            'mesh run' devices show compare import 'perftest ib_write_bw'; do
            [[ $(flags released $command) ]] || exit
            comm -23 <(flags released $command) <(flags rdmabench $command) | sed "s/^/$command: /"
        done"#;
    assert_eq!(place.run(script).ok().stdout, "");
}

#[test]
#[ignore = "builds the release; scripts/test runs it"]
fn what_the_release_would_ignore_is_refused() {
    let place = here();
    place.run("released --version").ok();
    let (_server, target) = place.serve_with(RELEASED, "");
    place
        .run(&format!("rdmabench getput {target} -s 64 -n 5 -I 64"))
        .exits(2)
        .says(&["does not know --inline in getput"]);
    assert_eq!(column(&place.measure(&format!("getput {target} -s 64 -n 5")), "/params/inline_bytes"), json!([0]));
    place.run(&format!("umask 077; echo secret >own; rdmabench copy {target} --file own")).exits(2).says(&["everyone"]);
}

#[test]
#[ignore = "builds the release; scripts/test runs it"]
fn either_may_be_interrupted_and_the_server_goes_on() {
    let place = here();
    place.run("released --version").ok();
    for (server, client) in [(RELEASED, TODAY), (TODAY, RELEASED)] {
        let (_server, target) = place.serve_with(server, "");
        let job = place.start(&format!("{client} bw send {target} -D 10min --warmup 0 --json {client}.json"));
        job.await_text("server:");
        std::thread::sleep(std::time::Duration::from_millis(500));
        job.signal("TERM");
        job.wait().exits(130);
        place.run(&format!("{client} lat send {target} -n 5")).ok();
    }
    assert!(number(&place.json("rdmabench.json")["results"][0]["messages"]) > 0.0);
    place.run("released show rdmabench.json").ok();
}

#[test]
#[ignore = "builds the release; scripts/test runs it"]
fn a_default_that_moved_is_named() {
    let place = here();
    place.run("released --version").ok();
    let measure = |program, file| format!("modelcard {program} quorum --local -n 50 --json {file}");
    place.run(&format!("{} && {}", measure(RELEASED, "old.json"), measure(TODAY, "new.json"))).ok();
    place
        .run("rdmabench compare old.json new.json")
        .ok()
        .says(&["the default of inline_bytes was unset, and is 256", "the default of api was post, and is wr"]);
}

#[test]
#[ignore = "builds the release; scripts/test runs it"]
fn against_the_release_both_ends_post_as_it_does() {
    let place = here();
    place.run("released --version").ok();
    let (_server, target) = place.serve_with("modelcard released", "");
    let command = format!("modelcard rdmabench bw send {target} -n 9 --verify --json -");
    assert_eq!(column(&place.run(&command).ok().json(), "/params/api"), json!(["post"]));
    for option in ["--api wr", "--api mlx5", "--timestamps card", "--thread-domain"] {
        place.run(&format!("{command} {option}")).exits(2).says(&["(the first release), does not know"]);
    }
}

#[test]
#[ignore = "builds the release; scripts/test runs it"]
fn a_report_of_the_release_is_resumed_with_its_defaults() {
    let place = here();
    place.write("s.toml", "[[case]]\nscenario = 'bw'\nop = 'write'\nsize = [8, 16]\niters = 200");
    place.run("released --version && modelcard released run s.toml --local --json old.json").ok();
    let mut report = place.json("old.json");
    report["results"].as_array_mut().unwrap().pop();
    report["complete"] = json!(false);
    place.write("r.json", report.to_string());
    place.run("modelcard rdmabench run s.toml --local --resume --json r.json").ok();
    assert_eq!(column(&place.json("r.json"), "/params/api"), json!([null, "post"]));
    let compared = place.run("rdmabench compare old.json r.json --format json").ok().json();
    let notes = compared["cases"][1]["notes"].to_string();
    assert!(compared["cases"][1]["candidate_runs"] == 1 && !notes.contains(" was "), "{notes}");
}

#[test]
#[ignore = "builds the release; scripts/test runs it"]
fn a_baseline_of_the_released_dialect_still_matches() {
    let place = here();
    place.run("released --version").ok();
    for command in
        ["ib_write_bw -s 64", "ib_write_lat", "ib_send_bw --use_old_post_send", "ib_read_bw --disable_pcie_relaxed"]
    {
        for program in [RELEASED, TODAY] {
            let line =
                format!("modelcard {program} perftest {command} -n 20 -p {} --bind_source_ip 127.0.0.1", free_port());
            place.run(&format!("{line} >/dev/null & {line} 127.0.0.1 --json {program}.json && wait")).ok();
        }
        place.run("rdmabench compare released.json rdmabench.json").ok().says(&["1 inconclusive"]);
    }
}
