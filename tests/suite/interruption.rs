//! Runs that are interrupted or fail: what they measured is kept, and is never taken for a result.

use std::time::Duration;

use crate::support::*;

/// Each would run for far longer than a test waits.
const ENDLESS: [&str; 9] = [
    "lat send -D 50min",
    "bw write -D 50min -s 4K",
    "load read --rate 500 -D 50min",
    "capacity write --slo 'p99<1s' -D 50min",
    "getput -s 64 -D 50min",
    "copy --bytes 1000T --chunk 4K",
    "quorum -D 50min",
    "failover -D 50min",
    "migrate --dirty-share 100% -s 4K --memory 16M --rounds 1000",
];

fn start_client<'a>(place: &'a Place, arguments: &str) -> Job<'a> {
    let _ = std::fs::remove_file(place.path("r.json"));
    // A shell's background jobs ignore SIGINT.
    place.start(&format!("--default-signal rdmabench {arguments} --json r.json"))
}

#[track_caller]
fn assert_has_figures(result: &Value) {
    let has_samples = ["messages", "bytes"].iter().all(|key| result[key].as_u64() > Some(0));
    assert!(has_samples && result["started_at"].as_str().unwrap() < result["ended_at"].as_str().unwrap(), "{result}");
    assert!(result["counters"]["client"].is_object() && result["counters"]["server"].is_object(), "{result}");
    if result["scenario"] != "migrate" && result["scenario"] != "copy" {
        assert!(number(&result["latency"]["count"]) > 0.0 && result["latency"]["histogram"].is_string(), "{result}");
    }
    if result["scenario"] != "migrate" {
        let intervals = result["intervals"].as_array().unwrap().iter();
        assert_eq!(intervals.map(|bin| number(&bin["messages"])).sum::<f64>(), number(&result["messages"]), "{result}");
    }
}

/// Signals the two ends in turn, a `pause` into each scenario. Returns what was kept.
fn interrupt_every_scenario(server_place: &Place, client_place: &Place, pause: Duration) -> Vec<Value> {
    let interrupt = |(turn, command): (usize, &&str)| {
        let (server, target) = server_place.serve_with("--default-signal rdmabench", "");
        let warmup = if command.contains("-D") { "--warmup 0" } else { "" };
        let client = start_client(client_place, &format!("{command} {warmup} {target}"));
        client.await_text("server:");
        std::thread::sleep(pause);
        let (victim, exit, status) = if turn % 3 == 2 { (&server, 1, "failed") } else { (&client, 130, "interrupted") };
        victim.signal(["INT", "TERM"][turn % 2]);
        client.wait().exits(exit);
        let mut report = client_place.json("r.json");
        assert_eq!((column(&report, "/status"), &report["complete"]), (json!([status]), &json!(false)), "{command}");
        assert_has_figures(&report["results"][0]);
        report["results"][0].take()
    };
    ENDLESS.iter().enumerate().map(interrupt).collect()
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn every_scenario_keeps_its_figures_on_shm() {
    let place = here();
    interrupt_every_scenario(&place, &place, Duration::from_millis(600));
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_every_scenario_keeps_both_ends_counters_on_rxe() {
    let (first, second) = guests();
    for result in interrupt_every_scenario(&first, &second, Duration::from_secs(3)) {
        for end in ["client", "server"] {
            assert!(number(&result["counters"][end]["rcvd_pkts"]) > 0.0, "{result}");
        }
    }
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn each_way_to_post_keeps_its_figures_on_the_model_card() {
    let place = here();
    let (_server, target) = place.serve_with("modelcard rdmabench", "");
    for api in ["post", "wr", "mlx5"] {
        let client = place.start(&format!("modelcard rdmabench bw send {target} --api {api} -D 50min --json r.json"));
        client.await_text("server:");
        std::thread::sleep(Duration::from_secs(1));
        client.signal("TERM");
        client.wait().exits(130);
        assert_has_figures(&place.json("r.json")["results"][0]);
    }
}

#[test]
fn a_run_that_fails_keeps_all_that_the_device_completed() {
    let command = "refnic rdmabench bw write --local -s 64 -Q 1 -D 30min --warmup 0 --json -";
    let report = shared::here().run(&format!("REFNIC_FAIL_AFTER=60000 {command}")).exits(1).json();
    assert_has_figures(&report["results"][0]);
    // The poll that found the error may have held others' completions.
    assert_within(&report["results"][0]["messages"], 60_000.0 - 64.0, 60_000.0);
}

/// What must hold however a command ended. `printed` is the number of rows that it showed.
/// Says whether a run that was cut short has figures.
#[track_caller]
fn assert_true_to_its_end(place: &Place, ran: &Ran, planned: usize, printed: usize) -> bool {
    if !place.path("r.json").exists() {
        assert!(ran.status != 0 && printed == 0, "{ran:#?}");
        return false;
    }
    place.run("rdmabench show r.json").ok();
    let report = place.json("r.json");
    let is_final = |result: &&Value| result["scenario"] != "capacity" || result["capacity"].is_object();
    let finished = results(&report).iter().filter(is_final).filter(|result| result["status"] == "ok").count();
    assert!(results(&report).len() >= printed, "{ran:#?}");
    assert_eq!(report["complete"], ran.status == 0, "{ran:#?}");
    assert!(ran.status != 0 || finished == planned, "{ran:#?}");
    for result in results(&report).iter().filter(|result| result["status"] != "ok") {
        assert!(
            result["error"].is_string() && result["messages"].is_u64() == result["elapsed_ns"].is_u64(),
            "{result}"
        );
    }
    results(&report).iter().any(|result| result["status"] != "ok" && result["messages"].as_u64() > Some(0))
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn signals_at_seeded_moments_leave_a_true_report() {
    const REPEATS: usize = 6;
    let place = here();
    let mut random = fastrand::Rng::with_seed(15);
    let mut with_figures = 0;
    for command in ENDLESS.iter().flat_map(|command| [command; 12]) {
        let short =
            command.replace("50min", "40ms --warmup 0").replace("1000T", "4M").replace("16M --rounds 1000", "1M");
        let (server, target) = place.serve_with("--default-signal rdmabench", "");
        let client = start_client(&place, &format!("{short} {target} --repeat {REPEATS} --timeout 1s"));
        client.pid();
        std::thread::sleep(Duration::from_millis(random.u64(..250)));
        if random.bool() { &server } else { &client }.signal(random.choice(["INT", "TERM"]).unwrap());
        let ran = client.wait();
        let name = command.split(' ').next().unwrap();
        let rows = ran.stdout.lines().filter(|line| line.starts_with(name) && !line.contains(": ")).count();
        with_figures += usize::from(assert_true_to_its_end(&place, &ran, REPEATS, rows));
    }
    // The other signals came before, between or after the runs.
    assert!(with_figures >= 2 * ENDLESS.len(), "only {with_figures} runs kept figures");
}

fn start_mesh<'a>(place: &'a Place, options: &str) -> Vec<Job<'a>> {
    let mesh = format!("mesh bw write -d shm {options} --coordinator 127.0.0.1:{} --ranks 3", free_port());
    (0..3).map(|rank| start_client(place, &format!("{mesh} --rank {rank}"))).collect()
}

fn mesh_rows(ran: &Ran) -> usize {
    ran.stdout.lines().filter(|line| line.starts_with("bw write ")).count()
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn signals_at_seeded_moments_leave_a_true_report_of_a_mesh() {
    let place = here();
    let mut random = fastrand::Rng::with_seed(15);
    let mut with_figures = 0;
    for (pattern, flows) in [("incast", 2), ("ring", 3), ("pairs", 6)].into_iter().flat_map(|one| [one; 8]) {
        let ranks =
            start_mesh(&place, &format!("-s 4K -D 50ms --warmup 0 --repeat 5 --timeout 1s --pattern {pattern}"));
        let victim = &ranks[random.usize(..3)];
        victim.pid();
        std::thread::sleep(Duration::from_millis(random.u64(..500)));
        victim.signal(random.choice(["INT", "TERM"]).unwrap());
        let ended: Vec<_> = ranks.into_iter().map(Job::wait).collect();
        with_figures += usize::from(assert_true_to_its_end(&place, &ended[0], 5 * flows, mesh_rows(&ended[0])));
    }
    assert!(with_figures >= 3, "only {with_figures} meshes kept the figures of a flow that was cut short");
}

#[test]
fn an_interrupted_mesh_keeps_the_figures_of_each_flow() {
    let place = here();
    let ranks = start_mesh(&place, "-D 50min --warmup 0 --pattern incast");
    ranks[0].await_text("rank 2: ");
    std::thread::sleep(Duration::from_secs(1));
    ranks[0].signal("INT");
    let ended: Vec<_> = ranks.into_iter().map(Job::wait).collect();
    assert!(ended[0].status == 130 && ended.iter().all(|ran| ran.status != 0), "{ended:#?}");
    let report = place.json("r.json");
    assert_eq!(column(&report, "/status"), json!(["interrupted", "interrupted"]));
    results(&report).iter().for_each(assert_has_figures);
}

#[test]
fn a_printed_row_is_a_saved_row() {
    let place = here();
    for (signal, rows) in [("KILL", 3), ("KILL", 20), ("HUP", 9)] {
        let mut ranks = start_mesh(&place, "-s 64 -D 1ms --repeat 500 --timeout 1s");
        ranks[0].await_count("\nbw write ", rows);
        ranks[0].signal(signal);
        let ran = ranks.remove(0).wait();
        assert_true_to_its_end(&place, &ran, 3000, mesh_rows(&ran));
    }
}

#[test]
fn a_short_case_is_saved_before_a_long_one_and_the_ranks_say_that_rank_0_has_gone() {
    let place = here();
    let case = "[[case]]\nscenario = 'bw'\nop = 'write'\nsize = 64\nwarmup = 0\n";
    place.write("s.toml", format!("{case}iters = 1\nrepeat = 1\n{case}duration = '50min'"));
    let mesh = format!("mesh run s.toml -d shm --coordinator 127.0.0.1:{} --ranks 3", free_port());
    let ranks: Vec<_> = (0..3).map(|rank| start_client(&place, &format!("{mesh} --rank {rank}"))).collect();
    ranks[0].await_count("\nbw write ", 6);
    std::thread::sleep(Duration::from_millis(500));
    ranks[0].signal("KILL");
    for ran in ranks.into_iter().map(Job::wait).skip(1) {
        assert!(ran.status == 1 && !ran.stderr.contains("signal"), "{ran:#?}");
    }
    assert_eq!(column(&place.json("r.json"), "/status"), json!(vec!["ok"; 6]));
}

#[test]
fn a_mesh_that_loses_a_rank_fails_and_so_does_its_comparison() {
    let place = shared::here();
    let mut ranks = start_mesh(&place, "-D 50ms --repeat 20 --pattern incast");
    ranks[0].await_count("\nbw write ", 4);
    ranks[2].signal("TERM");
    ranks.remove(0).wait().exits(1).says(&["lost rank 2"]);
    assert_eq!(place.json("r.json")["complete"], false);
    place.run("rdmabench compare r.json r.json").exits(3).says(&["1 failed"]);
}

#[test]
fn the_figures_of_a_broken_run_are_never_a_result() {
    let place = shared::here();
    let case = "[[case]]\nscenario = 'bw'\nop = 'write'\nsize = 64\nsignal_every = 1\nwarmup = 0\n";
    place.write("s.toml", format!("{case}iters = 2000\nrepeat = 3\nexpect = {{ gbits_per_sec = '> 0' }}"));
    place.run("refnic rdmabench run s.toml --local --json good.json").ok();
    let mut report = place.run("REFNIC_FAIL_AFTER=1000 refnic rdmabench run s.toml --local --json -").exits(1).json();
    let failed = &report["results"][0];
    assert!(number(&failed["gbits_per_sec"]) > 1e-6 && failed["expectations"][0]["met"].is_null(), "{failed}");
    for status in ["failed", "interrupted"] {
        // The status alone must keep it out.
        (report["results"][0]["status"], report["complete"]) = (json!(status), json!(true));
        place.write("broken.json", report.to_string());
        let case = &place.run("rdmabench compare good.json broken.json --format json").exits(3).json()["cases"][0];
        assert_eq!((&case["verdict"], &case["candidate_runs"]), (&json!("failed"), &json!(0)));
        place.run("rdmabench compare broken.json good.json").exits(2).says(&["no finished result"]);
        assert_eq!(place.run("rdmabench show broken.json --format json").ok().json()["planning"], json!([]));
        assert!(!place.run("rdmabench show broken.json --format hlog").stdout.contains("Tag="));
    }
}
