//! Writing reports, and reading them again.

use crate::support::*;

const SAMPLE: &str = "$ROOT/tests/fixtures/report-v1.json";

#[test]
fn the_published_schema_is_the_generated_one() {
    shared::here().run("rdmabench schema | diff - $ROOT/docs/report.schema.json").ok();
}

#[test]
fn a_report_has_every_key_of_the_contract() {
    let report = shared::here().measure("bw write --local -d shm -n 100");
    let keys = [
        ("", "schema tool_version started_at command complete"),
        ("/hosts/1", "role hostname kernel cpu_model governor"),
        ("/hosts/1/clock", "source read_cost_ns"),
        ("/hosts/1/device", "name firmware link_layer link_gbits gid gid_type numa_node simulated"),
        ("/results/0", "name scenario repeat status error messages bytes elapsed_ns messages_per_sec gbits_per_sec"),
        ("/results/0", "lost_messages intervals counters verified load capacity details warnings"),
        (
            "/results/0/params",
            "op transport size_bytes depth signal_every mtu_bytes post_list inline_bytes qps threads cpus",
        ),
        (
            "/results/0/latency",
            "definition count min_ns mean_ns stdev_ns p50_ns p90_ns p99_ns p999_ns p9999_ns max_ns histogram",
        ),
    ];
    for (parent, key) in keys.into_iter().flat_map(|(parent, keys)| keys.split(' ').map(move |key| (parent, key))) {
        assert!(report.pointer(&format!("{parent}/{key}")).is_some(), "{parent}/{key}");
    }
    assert_eq!((&report["schema"], &report["hosts"][0]["device"]["simulated"]), (&json!("rdmabench/1"), &json!(true)));
}

#[test]
fn version_1_opens_in_every_format() {
    let place = shared::here();
    let count = results(&place.run(&format!("cat {SAMPLE}")).json()).len();
    for (format, row) in [("table", "\nbw "), ("markdown", "\n| bw "), ("csv", "\nbw "), ("hlog", "\nTag=bw-")] {
        let ran = place.run(&format!("rdmabench show {SAMPLE} --format {format}")).ok();
        assert_eq!(ran.stdout.matches(row).count(), count, "{}", ran.stdout);
    }
}

#[test]
fn every_saved_sample_opens_and_matches_itself() {
    let samples = "$ROOT/tests/fixtures/*.json $ROOT/results/*.json";
    shared::here()
        .run(&format!("for file in {samples}; do rdmabench show $file && rdmabench compare $file $file || exit; done"))
        .ok();
}

#[test]
fn a_report_reads_the_same_however_it_was_saved() {
    let place = shared::here();
    let clean = place.run(&format!("rdmabench show {SAMPLE}")).ok().stdout;
    for filter in ["sed 's/$/\\r/'", "(printf '\\xef\\xbb\\xbf'; cat)", "iconv -t UTF-16", "iconv -t UTF-16BE"] {
        assert_eq!(place.run(&format!("cat {SAMPLE} | {filter} >r.json; rdmabench show r.json")).ok().stdout, clean);
    }
}

#[test]
fn an_unreadable_report_says_why() {
    let place = shared::here();
    for (filter, cause) in [
        ("head -c 3000", "truncated"),
        ("sed s,rdmabench/1,rdmabench/2,", "is newer than"),
        ("head -c 0", "empty"),
        ("sed s/results/other/", "damaged"),
        ("tail -n +2", "not an rdmabench report"),
    ] {
        place.run(&format!("{filter} {SAMPLE} >r.json; rdmabench show r.json")).exits(2).says(&["r.json", cause]);
    }
}

#[test]
fn a_name_stays_text() {
    let place = shared::here();
    let mut report = place.run(&format!("cat {SAMPLE}")).json();
    report["results"][0]["name"] = "=<script>|$x$\x1b[2J".into();
    place.write("r.json", report.to_string());
    place.run("rdmabench show r.json --format markdown").ok().says(&[r"=&lt;script&gt;\|\$x\$"]);
    place.run("rdmabench show r.json --format csv").ok().says(&["\n'=<script>"]);
    assert!(!place.run("rdmabench show r.json").ok().stdout.contains('\x1b'));
}

#[test]
fn rails_get_rows_of_their_own_only_when_asked_for() {
    let place = shared::here();
    let show = "rdmabench show $ROOT/tests/fixtures/f8f7bc9/rails.json --format";
    assert_eq!(place.run(&format!("{show} csv")).ok().says(&["--format csv-parts"]).stdout.lines().count(), 2);
    let rows = place.run(&format!("{show} csv-parts")).ok().stdout;
    let endings = [",0,whole,,,,", ",0,rail,mlx5_0,mlx5_0,,true", ",0,rail,mlx5_1,mlx5_1,,false"];
    assert!(
        rows.lines().count() == 4 && rows.lines().skip(1).zip(endings).all(|(row, end)| row.ends_with(end)),
        "{rows}"
    );
    let found = &place.run(&format!("{show} json")).ok().json()["findings"][0];
    assert_eq!(json!([found["code"], found["severity"], found["device"]]), json!(["slow", "warn", "mlx5_0"]));
}

#[test]
fn an_unwritable_report_is_refused_before_measuring() {
    let ran = shared::here().run("rdmabench bw write --local -d shm -D 1h --json absent/r.json");
    ran.exits(1).says(&["cannot write absent/r.json (its folder does not exist)"]);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_disk_that_fills_leaves_the_last_whole_report() {
    let (guest, _) = guests();
    let _disk = guest
        .change("mkdir /run/small; mount -t tmpfs -o size=64k none /run/small", "umount /run/small; rmdir /run/small");
    let command = "rdmabench bw write --local -d shm -n 10 --repeat 100 --json /run/small/r.json";
    guest.run(command).exits(1).says(&["cannot write /run/small/r.json"]);
    let report = guest.run("cat /run/small/r.json").json();
    assert!(!results(&report).is_empty() && report["complete"] == false);
    guest.run(&format!("cat /dev/zero >/run/small/filler; {command} -D 1h").replace("-n 10 ", "")).exits(1);
    assert_eq!(guest.run("cat /run/small/r.json").json(), report);
}

#[test]
fn a_signal_keeps_what_is_finished() {
    let place = here();
    for signal in ["INT", "TERM"] {
        let job = place.start("--default-signal rdmabench bw send --local -d shm -D 200ms --repeat 1000 --json r.json");
        job.await_count("bw send", 2);
        job.signal(signal);
        job.wait().exits(130);
        let report = place.json("r.json");
        let (last, finished) = results(&report).split_last().unwrap();
        assert!(finished.len() >= 2 && finished.iter().all(|result| result["status"] == "ok"));
        assert_eq!((&last["status"], &report["complete"]), (&json!("interrupted"), &json!(false)));
    }
}
