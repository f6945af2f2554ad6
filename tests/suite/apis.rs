//! `--api`, `--thread-domain` and `--timestamps`.

use crate::modelcard::TwoHosts;
use crate::support::*;

const APIS: &str = "--api post,wr,mlx5";
const VERBS: &str = "send,read,write,write-imm,send-imm,fetch-add,cmp-swap";

#[track_caller]
fn assert_verified_where_carried(report: &Value, count: usize) {
    let is_carried = |result: &&Value| !result["error"].as_str().is_some_and(|error| error.contains("cannot carry"));
    let carried: Vec<_> = results(report).iter().filter(is_carried).collect();
    assert_all_verified(&json!({ "results": carried }), count);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn every_api_verifies_every_verb_on_every_transport() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "roce");
    for scenario in ["lat", "bw"] {
        let report = hosts.measure(&format!("{scenario} {VERBS} -c rc,uc,ud {APIS} -s 8 -n 40 --warmup 0 --verify"));
        assert_verified_where_carried(&report, 3 * 13);
        assert_eq!(column(&report, "/params/api").as_array().unwrap().iter().filter(|api| *api == "mlx5").count(), 21);
    }
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn the_newer_apis_verify_with_every_shape_of_queue_and_message() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "ib");
    for (command, count) in [
        ("bw send,read,write,write-imm -s 0,1,28,29,256,257,65537 -t 8 -n 50", 28),
        ("bw send,read,write -s 100,3001 --sges 7 -t 5 -Q 3 -l 2 -n 50", 6),
        ("bw send,write-imm -s 20 --srq -q 3 -r 16 --recv-post-list 4 -t 4 -n 200", 2),
        ("bw send,write -s 64 -q 70 --threads 2 -b -t 3 -n 10", 2),
        ("bw send,read -s 64 --wait event -q 3 -b -t 4 -n 50", 2),
        ("lat send,read,write-imm -s 40,200 --wait event -n 50", 6),
        ("load send,read --rate 5k -s 64 -n 50", 2),
        ("migrate --memory 1M", 1),
        ("getput -R=false --mode get,put -s 64,5000 -n 9", 4),
        ("copy -R=false --bytes 300000", 1),
        ("quorum --op write,read --replicas 3 -n 50", 2),
        ("failover --method qp-flags,reregister -n 9", 2),
    ] {
        assert_all_verified(&hosts.measure(&format!("{command} --api wr,mlx5 --verify")), 2 * count);
    }
    let report = hosts.measure(&format!("load read:2K+send:64+fetch-add+write-imm:9 {APIS} --rate 5k -n 200"));
    assert_eq!(column(&report, "/messages"), json!([200, 200, 200]));
}

#[test]
fn completions_of_128_bytes_are_read_too() {
    let command = "rdmabench bw send,read --local --api mlx5 -s 20,60,100 -t 4 -r 8 -n 50 --verify --json -";
    assert_all_verified(&shared::here().run(&format!("MLX5_CQE_SIZE=128 modelcard {command}")).ok().json(), 6);
}

fn settings(report: &Value) -> Value {
    json!(["api", "thread_domain", "timestamps"].map(|key| &report["results"][0]["params"][key]))
}

#[test]
fn the_default_is_wr_without_locks_and_with_room_for_its_own_verb_only() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "ib");
    for (options, expected, blocks) in [
        ("", json!(["wr", true, "cpu"]), 128),
        ("--thread-domain=false", json!(["wr", false, "cpu"]), 128),
        ("--api post", json!(["post", false, "cpu"]), 512),
    ] {
        assert_eq!(settings(&hosts.measure(&format!("bw write -s 8 -I 0 -n 9 {options}"))), expected);
        assert_eq!(hosts.last("qp")["send_blocks"], blocks);
    }
    assert_eq!(settings(&place.measure("bw write --local -d shm -n 9")), json!(["post", false, "cpu"]));
}

#[test]
fn what_a_device_lacks_is_refused_with_what_it_has() {
    let place = shared::here();
    for (command, said) in [
        ("rdmabench bw write -d shm --api wr", "has no --api wr; it has post"),
        ("refnic rdmabench bw write --api mlx5", "has no --api mlx5; it has post and wr"),
        ("refnic rdmabench bw write-imm --api wr", "has no --api wr for this verb"),
        ("refnic rdmabench lat read --timestamps card", "has no --timestamps card, since"),
        ("refnic rdmabench bw write --thread-domain", "has no thread domains"),
        ("MLX5_QP_SIGNATURE=1 modelcard rdmabench bw write --api mlx5", "has no --api mlx5; it has post"),
        ("modelcard rdmabench bw write --api mlx5 --thread-domain=false", "only a thread domain"),
        ("modelcard rdmabench lat write --timestamps card", "use write-imm"),
        ("rdmabench bw write -d shm --api verbs", "choose from post, wr, mlx5"),
    ] {
        place.run(&format!("{command} --local -n 9")).exits(2).says(&[said]);
    }
}

#[test]
fn the_binary_does_not_link_libmlx5() {
    let linked = shared::here().run("ldd $(command -v rdmabench)").ok().says(&["libibverbs"]).stdout;
    assert!(!linked.contains("mlx5"), "{linked}");
}

#[test]
fn direct_wqes_measure_nothing_until_they_have_moved_bytes() {
    let place = shared::here();
    let run =
        |api| place.run(&format!("MODELCARD_MOVE=0 modelcard rdmabench bw read --local -n 9 --api {api} --json -"));
    run("wr").ok();
    let report = run("mlx5").exits(1).says(&["failed its own check on mlx5_0", "other bytes than were sent"]).json();
    assert_eq!(report["results"][0]["messages"], Value::Null);
}

/// The last result, and what the card saw of all the requests, when the card keeps in step with the program.
fn in_step(place: &Place, arguments: &str) -> (Value, Value) {
    place.write("witness", "");
    let command = format!("MODELCARD_WITNESS=witness modelcard --step rdmabench {arguments} --local --json -");
    let result = place.run(&command).ok().json()["results"][0].take();
    (result, serde_json::from_str(place.read("witness").lines().last().unwrap()).unwrap())
}

#[test]
fn blueflame_is_for_a_message_that_is_alone_in_flight() {
    let place = shared::here();
    let counts = |arguments: &str| {
        let [few, many] =
            [128, 256].map(|count| in_step(&place, &format!("{arguments} --api mlx5 -n {count} --warmup 0")).1);
        ["doorbells", "blueflame_doorbells"].map(|key| number(&many[key]) - number(&few[key]))
    };
    assert_eq!(counts("lat read"), [128.0, 128.0]);
    assert_eq!(counts("bw read -s 8 -t 128 -Q 128 -l 1"), [128.0, 0.0]);
    assert_eq!(counts("bw read -s 8"), [8.0, 0.0]);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_core_that_never_waits_for_the_card_is_told_so() {
    let place = here();
    let advice = |arguments: &str| {
        let (result, _) = in_step(&place, &format!("bw write -s 8 -t 16 -n 500 {arguments}"));
        let warnings = result["warnings"].as_array().unwrap();
        warnings.iter().find(|warning| warning["code"] == "cpu_bound").map(|warning| warning["message"].to_string())
    };
    assert!(advice("").unwrap().contains("try --api mlx5"));
    assert!(advice("--api mlx5").unwrap().contains("try a longer --post-list"));
    let waiting = place.run("modelcard rdmabench bw write --local -s 1M -t 2 -n 100 --json -").ok().json();
    assert!(!warns(&waiting["results"][0], "cpu_bound"));
}

#[test]
fn card_timestamps_are_converted_by_the_cards_own_clock() {
    // Of 64 KiB, at a thousandth of 400 Gbit/s.
    const MESSAGE_NS: f64 = 1_310_720.0;
    let place = here();
    for devices in ["ib,khz=156250", "ib,khz=1000000"] {
        let hosts = TwoHosts::with(&place, "MODELCARD_PACE=1000", devices, devices);
        let options = format!("-s 64K -n 40 -t 40 -Q 1 --warmup 0 {APIS} --timestamps card");
        for command in ["lat read,send,write-imm", "bw write", "load read --rate 1M"] {
            for result in results(&hosts.measure(&format!("{command} {options}"))) {
                assert_eq!(
                    (&result["params"]["timestamps"], &result["latency"]["count"]),
                    (&json!("card"), &json!(40))
                );
                // All are posted at the start and land one after another, so the mean is the middle one's time.
                assert_within(&result["latency"]["mean_ns"], 16.0 * MESSAGE_NS, number(&result["elapsed_ns"]));
            }
        }
    }
}

/// The thread pauses between a post and the next, and so polls each completion but the last one late. A message takes
/// so long to copy that its stamp is far from both its post and its poll, however roughly the clocks were tied.
#[test]
fn card_timestamps_leave_out_the_time_that_a_completion_waits_to_be_polled() {
    let place = here();
    let command = format!("lat read -s 1M -t 2 --gap 30ms -n 5 --warmup 0 {APIS} --timestamps");
    for devices in ["ib,khz=156250", "ib,khz=1000000"] {
        let hosts = TwoHosts::new(&place, devices);
        for result in results(&hosts.measure(&format!("{command} cpu"))) {
            assert!(number(&result["latency"]["p50_ns"]) >= 30e6, "{}", result["latency"]);
        }
        for result in results(&hosts.measure(&format!("{command} card"))) {
            assert!(number(&result["latency"]["p50_ns"]) < 15e6, "{}", result["latency"]);
            assert_within(&result["details"]["timestamps"]["misplaced"], 0.0, 1.0);
        }
    }
}

#[test]
fn the_dialect_locks_and_posts_as_perftest_does() {
    let place = shared::here();
    for (flags, expected, printed) in [
        ("", json!(["wr", false, "cpu"]), "ON"),
        ("--no_lock", json!(["wr", true, "cpu"]), "ON"),
        ("--use_old_post_send", json!(["post", false, "cpu"]), "OFF"),
        ("--use_old_post_send --no_lock", json!(["post", true, "cpu"]), "OFF"),
    ] {
        let command = format!("ib_send_bw -n 20 --data_validation --json r.json {flags}");
        let ran = crate::perftest::on_loopback(&place, "modelcard", &command);
        ran.ok().says(&[&format!("ibv_wr* API     : {printed}\n")]);
        assert_eq!(settings(&place.json("r.json")), expected);
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn rxe_has_post_and_wr_and_needs_no_libmlx5() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    let _hidden = second.change(
        "mount --bind /dev/null $(realpath /usr/lib/*/libmlx5.so.1)",
        "umount $(realpath /usr/lib/*/libmlx5.so.1)",
    );
    for scenario in ["lat", "bw"] {
        let command = format!("{scenario} {VERBS} {target} -c rc,uc,ud --api post,wr -s 8 -n 10 --verify");
        assert_verified_where_carried(&second.measure(&command), 2 * 13);
    }
    for (options, api) in [("", "wr"), ("--sges 3", "post")] {
        let report = second.measure(&format!("bw write {target} -s 1000 -n 9 --verify {options}"));
        assert_eq!(settings(&report), json!([api, false, "cpu"]));
    }
    for (options, said) in [
        ("--api mlx5", "rxe0 has no --api mlx5; it has post and wr"),
        ("--api wr --sges 3", "it has post"),
        ("--timestamps card", "it has cpu"),
    ] {
        second.run(&format!("rdmabench bw write {target} {options}")).exits(2).says(&[said]);
    }
}
