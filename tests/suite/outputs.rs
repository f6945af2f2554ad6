//! No output takes the place of another kind of file, of better results, or of another run's.

use crate::mesh_accept::UNTIMED;
use crate::support::*;

const HERE: &str = "--local -d shm";

/// Every command that has an output option, with FILE in that option's place, and the kind that it writes.
fn outputs() -> Vec<(String, &'static str)> {
    let mut all = Vec::new();
    let soaks = ["lat read", "bw write", "load read --rate 1k", "run quick"];
    let in_a_mesh = soaks.map(|command| format!("mesh {command} --ranks 2"));
    for command in soaks.into_iter().chain(in_a_mesh.iter().map(String::as_str)) {
        for (option, kind) in [("--json", "report"), ("--jsonl", "lines"), ("--prometheus", "metrics")] {
            let only_timed = if command.contains("run") { "--filter bw" } else { "" };
            all.push((format!("{command} {HERE} {only_timed} -D 1s {option} FILE"), kind));
        }
    }
    let others = [
        "accept",
        "capacity read --slo p99=1s",
        "tune write",
        "migrate",
        "getput",
        "copy --bytes 1M",
        "quorum",
        "failover",
    ];
    all.extend(others.map(|command| (format!("{command} {HERE} --json FILE"), "report")));
    for (command, kind) in [
        ("mesh accept --ranks 2 --local -d shm --json FILE", "report"),
        ("mesh accept --ranks 2 --local -d shm --exclude-file FILE", "hosts"),
        ("check --local -d shm --json FILE", "check"),
        ("import log --json FILE", "report"),
        ("perftest ib_write_bw -d shm 127.0.0.1 --json FILE", "report"),
        ("perftest ib_write_bw -d shm 127.0.0.1 --out_json --out_json_file FILE", "perftest"),
    ] {
        all.push((command.into(), kind));
    }
    all
}

#[test]
fn a_list_of_words_is_no_list_of_hosts_and_a_limit_on_files_is_said() {
    let place = shared::here();
    let accept = "rdmabench mesh accept --local --ranks 2 -d shm -D 50ms --skip stalls,counters --exclude-file list";
    for text in ["numpy\npandas\n", "1234.5\n"] {
        place.write("list", text);
        place.run(accept).exits(2).says(&["would replace"]);
        assert_eq!(place.read("list"), text);
    }
    place.run("ulimit -f 1; rdmabench lat read --local -d shm -n 1 --json r.json").exits(1).says(&["file too large"]);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn no_output_changes_a_file_of_another_kind() {
    let place = shared::here();
    let soak = format!("bw write {HERE} -D 200ms --json report --jsonl lines --prometheus metrics");
    let perftest = format!("rdmabench perftest ib_write_bw -d shm -n 5 -p {} --bind_source_ip 127.0.0.1", free_port());
    let make = format!(
        "set -e; rdmabench {soak}; rdmabench check {HERE} --json check; rdmabench mesh accept --ranks 2 {HERE} {UNTIMED} --exclude-file hosts
        {perftest} >/dev/null & {perftest} 127.0.0.1 --out_json --out_json_file perftest >log; wait"
    );
    // Each may take the place of its own kind.
    place.run(&format!("{make}; echo node1 >hosts; {make}; printf 'node1\\ngpu-2.example.org\\n' >hosts")).ok();
    place.run("cp $ROOT/bench-configs/quick.toml suite; cp $ROOT/tests/fixtures/inputs/mix-unit-column.csv mix").ok();
    let mut random = fastrand::Rng::with_seed(25);
    place.write("notes", "Ask about the cable in rack 7.\n");
    place.write("token", format!("{:032x}\n", random.u128(..)));
    place.write("json", "{\"name\": \"ours\", \"ok\": true}\n");
    place.write("bytes", Vec::from_iter((0..100).map(|_| random.u8(..))));
    let kinds = "report lines metrics check hosts perftest log suite mix notes token json bytes";
    let sums = || place.run(&format!("sha256sum {kinds}; ls -A | grep -v '^.job'")).ok().stdout;
    place.run(&format!("mkdir links; for kind in {kinds}; do ln -s ../$kind links; done")).ok();
    let before = sums();
    for (command, own) in outputs() {
        let mut script = String::new();
        for kind in kinds.split(' ').filter(|kind| *kind != own) {
            let path = format!("{}{kind}", random.choice(["", "./", "links/", "$PWD/"]).unwrap());
            script += &format!("rdmabench {} 2>&1; echo $?\n", command.replace("FILE", &path));
        }
        let printed = place.run(&script).stdout;
        let refusals = printed.matches("; put a new file's name right after --").count();
        assert_eq!((refusals, printed.matches("\n2\n").count()), (12, 12), "{command}: {printed}");
        assert_eq!(sums(), before, "{command}");
    }
    place.run("mkdir man; cp notes man/rdmabench.1; rdmabench man man").exits(2).says(&["is not a man page"]);
    place.run("rm man/rdmabench.1; rdmabench man man && rdmabench man man && ls man/rdmabench-mesh-accept.1").ok();
}

#[test]
fn a_run_that_measures_nothing_leaves_the_old_report() {
    let place = shared::here();
    place.run(&format!("rdmabench lat read {HERE} -n 5 --json good.json")).ok();
    let before = place.read("good.json");
    let alone = format!("--ranks 2 --rank 0 --coordinator 127.0.0.1:{} --join-timeout 50ms -d shm", free_port());
    for command in [
        "REFNIC_FAIL_AFTER=1 refnic rdmabench bw write --local -Q 1 --warmup 10".into(),
        format!("rdmabench mesh bw write {alone}"),
        format!("rdmabench mesh accept {alone}"),
        format!("rdmabench lat read 127.0.0.1:{} -d shm --timeout 50ms", free_port()),
    ] {
        assert_ne!(place.run(&format!("{command} --json good.json")).status, 0, "{command}");
        assert_eq!(place.read("good.json"), before, "{command}");
    }
}

#[test]
fn an_interrupted_suite_and_a_running_one_keep_their_file() {
    let place = shared::here();
    let case = "[[case]]\nscenario = 'lat'\nop = 'read'\n";
    place.write("s.toml", format!("{case}iters = 3\n{case}duration = '10min'"));
    let run = format!("rdmabench run s.toml {HERE} --json q.json");
    let first = place.start(&run);
    first.await_text("3 msgs");
    place.run(&format!("rdmabench lat send {HERE} -n 3 --json q.json")).exits(2).says(&["another run"]);
    first.signal("TERM");
    first.wait().exits(130);
    let before = place.read("q.json");
    place.run(&format!("timeout 20 {run}")).exits(2).says(&["1 finished run", "--resume"]);
    assert_eq!(place.read("q.json"), before);
    place.start(&format!("{run} --resume")).await_text("1 of 2 runs are left");
}

#[test]
fn a_signal_ends_a_run_whose_reader_has_stopped() {
    let place = shared::here();
    let bw = format!("rdmabench bw write {HERE} -n 9 -s 8 --repeat 5000 --json r.json");
    let job = place.start(&format!("bash -c 'mkfifo pipe; exec 3<>pipe; exec {bw} >&3'"));
    eventually(|| place.read("r.json").contains("bw write").then_some(()));
    // Once the pipe is full, no row can follow, and so no result.
    place.run("timeout 0.3 cat /dev/zero >pipe");

    job.signal("TERM");
    let ends = format!(
        "for _ in {{1..150}}; do grep -qs '^State:.[RS]' /proc/{}/status || exit 0; sleep 0.1; done; exit 1",
        job.pid()
    );
    place.run(&ends).ok();
    job.wait().exits(130);
    let report = place.json("r.json");
    assert!(report["complete"] == false && report["planning"].is_array() && report["results"][0]["status"] == "ok");
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_comparison_takes_less_than_twice_its_files_and_too_little_memory_is_said() {
    let place = shared::here();
    let mut report = place.run("modelcard rdmabench bw write --local -n 20 --json -").ok().json();
    let first = report["results"][0].take();
    let case = |case: u64| {
        let mut result = first.clone();
        (result["case"], result["params"]["size_bytes"]) = (json!(case), json!(case + 1));
        result
    };
    report["results"] = (0..6000).map(case).collect();
    place.write("r.json", report.to_string());
    let kilobytes = |command: &str| {
        number(&place.run(&format!("/usr/bin/time -f %M rdmabench {command} 2>&1 >/dev/null")).ok().json())
    };
    let (idle, file) = (kilobytes("schema"), place.read("r.json").len() as f64 / 1024.0);
    let peak = kilobytes("compare r.json r.json");
    assert!(peak - idle < 2.0 * 2.0 * file, "{peak} kB for two of {file} kB, where {idle} kB are the program's");
    let limit =
        "limit=20000; until (ulimit -v $limit; rdmabench schema) &>/dev/null; do limit=$((limit + 10000)); done";
    let room = 1.5 * file;
    place
        .run(&format!("{limit}; ulimit -v $((limit + {room:.0})); rdmabench show r.json"))
        .exits(1)
        .says(&["not enough memory"]);
}
