//! A server keeps to its limits, whatever its clients ask for.

use crate::support::*;

fn kilobytes(place: &Place, server: &Job, field: &str) -> f64 {
    number(&place.run(&format!("awk '/{field}/ {{print $2}}' /proc/{}/status", server.pid())).ok().json())
}

/// Its sizes reach from nothing to far beyond the limit.
fn random_case(random: &mut fastrand::Rng, scenario: &str) -> String {
    let mut pick = |choices: &str| random.choice(Vec::from_iter(choices.split('|'))).unwrap().to_owned();
    let long_mix = (1..=300).map(|size| format!("write:{size}")).collect::<Vec<_>>().join("+");
    let verb = pick("send|read|write|write-imm");
    let mix = pick(&format!("{verb}|{}|{long_mix}", ["read:64+write:4K+send:1K+write:9"; 2].join("+")));
    let shape = format!("-q {} --threads {} {}", pick("1|1|8|64"), pick("1|1|2|5|24"), pick("|-b|--reversed"));
    let size = |mix: &str, size: String| if mix.contains(':') { String::new() } else { format!("-s {size}") };
    let (bytes, depth) = (pick("8|4K|256K|2M|8M"), pick("1|16|128|2048"));
    let soak = pick("-D 10ms|-D 10ms|-D 250ms --interval 100ms");
    match scenario {
        "lat" => {
            format!("lat {verb} -s {bytes} -q {} --threads {} {soak} {}", pick("1|8"), pick("1|3"), pick("|--verify"))
        }
        "bw" => format!("bw {mix} {} -t {depth} {shape} -n 3 {}", size(&mix, bytes), pick("||--background write:1M")),
        "load" => format!("load {mix} {} -t {depth} {shape} --rate 5k {soak}", size(&mix, bytes)),
        "capacity" => format!("capacity {verb} -s {bytes} -t 2 --slo p50=1s -D 1ms {}", pick("|--reversed")),
        "migrate" => format!("migrate --memory {} --regions {} --rounds 2", pick("1M|16M|24M|40M"), pick("1|16|200")),
        "getput" => format!("getput -s {bytes} --batch {} -n 2", pick("1|4|64")),
        "copy" => format!("copy --bytes 40M --chunk {} --slots {}", pick("64K|1M|2M"), pick("2|8|128")),
        "quorum" => format!("quorum -s {bytes} --replicas {} -n 9", pick("1|3|9")),
        _ => format!("failover -s {bytes} -n 2"),
    }
}

#[test]
fn a_background_that_passes_a_limit_is_refused_by_name() {
    let place = shared::here();
    let (_server, target) = place.serve("--max-qps 8");
    place
        .run(&format!("rdmabench bw write {target} -q 8 -n 1 --background write:4K"))
        .exits(1)
        .says(&["needs 9 queue pairs", "--max-qps"]);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn the_peak_stays_within_the_limit_and_the_idle_size() {
    const LIMIT_KB: f64 = 32.0 * 1024.0;
    let place = shared::here();
    let seed = std::env::var("SEED").map_or(25, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed);
    for program in ["rdmabench", "modelcard rdmabench"] {
        let (server, target) = place.serve_with(program, "--max-memory 32M");
        // Idle, it also has the pages of the program that any run reads.
        place.run(&format!("{program} lat send {target} -n 1")).ok();
        server.await_text("done");
        let idle = kilobytes(&place, &server, "VmRSS");
        let mut refused = 0;
        for scenario in "lat bw load capacity migrate getput copy quorum failover".split(' ') {
            let mut admitted = 0;
            while admitted < if ["bw", "load"].contains(&scenario) { 5 } else { 2 } {
                let case = random_case(&mut random, scenario);
                let ran = place.run(&format!("{program} {case} {target} --timeout 1min"));
                admitted += usize::from([0, 3].contains(&ran.status));
                refused += usize::from(ran.stderr.contains("--max-memory"));
                assert!(ran.status != 1 || ran.stderr.contains("--max-memory"), "{ran:#?}");
                let peak = kilobytes(&place, &server, "VmHWM");
                assert!(peak <= idle + LIMIT_KB, "{program} {case}: {peak} kB, from {idle} kB");
            }
        }
        assert!(refused >= 5 && kilobytes(&place, &server, "VmHWM") > idle + LIMIT_KB / 4.0, "{refused}");
    }
}

#[test]
fn histograms_and_the_targets_of_xrc_and_dc_count() {
    let place = shared::here();
    let (_server, target) = place.serve_with("modelcard rdmabench", "--max-memory 128M --max-qps 64");
    let mix = (1..=8).map(|size| format!("write:{size}")).collect::<Vec<_>>().join("+");
    let run = |case: &str| place.run(&format!("modelcard rdmabench {case} {target} -n 3"));
    run(&format!("load {mix} --rate 1k --reversed --threads 60")).exits(2).says(&["--max-memory"]);
    run("bw write -s 8 -t 4 -q 64 -b -c xrc").exits(2).says(&["128 queue pairs", "--max-qps"]);
    run("bw write -s 8 -t 4 -q 64 -b -c dc").exits(2).says(&["65 queue pairs", "--max-qps"]);
    run("bw write -s 8 -t 4 -q 64 -c xrc,dc,rc").ok();
    let (_server, target) = place.serve("--max-qps 2");
    place.run(&format!("rdmabench quorum {target} --replicas 3 -n 3")).exits(2).says(&["3 queue pairs"]);
}

#[test]
fn a_limit_that_another_client_holds_is_no_wrong_usage_and_no_verdict() {
    let place = shared::here();
    let (_server, target) = place.serve("--clients 2 --max-qps 4");
    let holder =
        place.start(&format!("rdmabench lat read {target} -q 4 -D 1h --gap 10ms --wait event --interval 100ms"));
    holder.await_text("Z  ");
    for command in ["lat read -n 3", "lat read -n 3 -s 8,16", "getput -n 3", "accept"] {
        let ran = place.run(&format!("rdmabench {command} {target}")).exits(1).says(&["--max-qps", "try again later"]);
        assert!(!ran.stdout.contains("FAIL"), "{ran:#?}");
    }
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn hundreds_of_threads_run_on_shm() {
    let place = shared::here();
    let (_server, target) = place.serve("");
    let report = place.measure(&format!("bw write {target} --threads 240 -s 8 -n 5 --warmup 0 --timeout 2min"));
    assert_eq!(report["results"][0]["messages"], 1200);
}
