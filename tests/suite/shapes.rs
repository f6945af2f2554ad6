//! The quick ways through the loops, which `--verify` never takes, against what the model card's witness saw.

use crate::modelcard::TwoHosts;
use crate::support::*;

/// What the client's card did in a run, beyond what probing the device takes.
fn witnessed(hosts: &TwoHosts, command: &str, count: u64) -> (Value, impl Fn(&str) -> u64 + use<>) {
    hosts.measure(&format!("{command} --warmup 0 -n 1"));
    let least = hosts.last("totals");
    let report = hosts.measure(&format!("{command} --warmup 0 -n {}", count + 1));
    let totals = hosts.last("totals");
    (report["results"][0].clone(), move |key| totals[key].as_u64().unwrap() - least[key].as_u64().unwrap())
}

#[test]
fn seeded_streams_post_and_signal_exactly_what_they_report() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "ib");
    let mut random = fastrand::Rng::with_seed(26);
    for round in 0..24 {
        let (verb, transport) = random
            .choice([
                ("write", "rc"),
                ("write", "uc"),
                ("read", "rc"),
                ("send", "rc"),
                ("send", "ud"),
                ("write-imm", "rc"),
            ])
            .unwrap();
        let (size, qps) = (random.choice([1, 28, 64, 100, 200, 1000]).unwrap(), random.choice([1, 1, 3]).unwrap());
        let every = random.choice([1, 1, 2, 5]).unwrap();
        let list = random.choice([1, every, 3 * every]).unwrap();
        let depth = list.max(every) * random.choice([1, 2, 8]).unwrap();
        let api = ["mlx5", "wr"][round % 2];
        let command =
            format!("bw {verb} -c {transport} -s {size} -q {qps} -t {depth} -Q {every} -l {list} --api {api}");
        let count = 30 * every;
        let (result, more) = witnessed(&hosts, &command, count);
        let found = [more("wqes"), more("bytes"), more("cqes"), more("inline_wqes")];
        let inline = if size <= 256 && verb != "read" { count * qps } else { 0 };
        assert_eq!(found, [count * qps, count * qps * size, 30 * qps, inline], "{command}");
        assert_eq!(result["details"]["posted"], (count + 1) * qps, "{command}");
        assert_eq!(result["details"]["completions"], 31 * qps, "{command}");
    }
}

#[test]
fn one_message_at_a_time_is_counted_and_timed_once() {
    let place = here();
    let hosts = TwoHosts::new(&place, "ib");
    for api in ["wr", "mlx5"] {
        for (shape, cqes) in
            [("read", 96), ("write -Q 1", 96), ("write -c uc", 6), ("send -Q 3", 32 + 96), ("send -c ud", 6 + 96)]
        {
            let (result, more) = witnessed(&hosts, &format!("lat {shape} --api {api}"), 96);
            assert_eq!([more("wqes"), more("bytes"), more("cqes")], [96, 96 * 8, cqes], "{shape} {api}");
            assert_eq!([&result["messages"], &result["latency"]["count"], &result["details"]["posted"]], [97; 3]);
        }
    }
}

#[test]
fn a_mix_reports_the_parts_that_the_card_saw() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "ib");
    for options in ["--api wr", "--api mlx5", "--api mlx5 -l 1 -q 3", "--api post", "--api wr -t 2"] {
        hosts.measure(&format!("bw write:64:1+read:256:3 {options} --warmup 0 -n 1"));
        let least = hosts.last("totals");
        let report = hosts.measure(&format!("bw write:64:1+read:256:3 {options} --warmup 0 -n 1000"));
        let (totals, result) = (hosts.last("totals"), &report["results"][0]);
        let qps = number(&result["params"]["qps"]);
        for (part, verb) in ["write", "read"].into_iter().enumerate() {
            let (reported, seen) =
                (number(&result["details"]["parts"][part]["messages"]), number(&totals[verb]) - number(&least[verb]));
            // The shortest run has one message of some part on each queue pair.
            assert!((seen..=seen + qps).contains(&reported), "{options}: {reported} of {verb}, and {seen} more seen");
            assert!((reported / qps - [250.0, 750.0][part]).abs() < 60.0, "{options}: {reported} of {verb}");
        }
    }
}

#[test]
fn small_messages_go_in_lists_unless_told_otherwise() {
    let place = shared::here();
    let report = place.measure("bw write --local -d shm -s 8,1K,1025 -n 50");
    assert_eq!(column(&report, "/params/post_list"), json!([16, 16, 1]));
    assert!(report["results"][0]["chosen"].as_array().unwrap().contains(&json!("post_list")));
    place.run("rdmabench bw write --local -d shm -s 8 -n 50").ok().says(&["list 16"]);
    for (command, list) in [
        ("bw write -l 1", 1),
        ("bw write -t 6", 3),
        ("bw write:64:1+read:256:1", 16),
        ("bw write:64:1+read:2K:1", 1),
        ("lat write -t 16", 1),
        ("load write --rate 10k", 1),
    ] {
        let size = if command.contains(':') { "" } else { "-s 8" };
        let report = place.measure(&format!("{command} {size} --local -d shm -n 50"));
        assert_eq!(column(&report, "/params/post_list"), json!([list]), "{command}");
    }
    let perftests = place.measure("run perftest-defaults --local -d shm --filter 'bw fetch-add'");
    assert_eq!(column(&perftests, "/params/post_list"), json!([1]));
    place.run("rdmabench run signaling --dry-run").ok().says(&["list 16"]);
    let mesh = place.measure("mesh bw write --local --ranks 2 -d shm -s 8 -n 50");
    assert_eq!(mesh["results"][0]["params"]["post_list"], 16);
}

#[test]
fn a_list_of_one_that_was_asked_for_is_no_default() {
    let place = shared::here();
    place.run("rdmabench bw write --local -d shm -s 8 -n 50 -l 1 --json single.json").ok();
    place.run("rdmabench bw write --local -d shm -s 8 -n 50 --json usual.json").ok();
    let compared = place.run("rdmabench compare single.json usual.json").says(&["post_list was 1, and is 16"]);
    assert!(!compared.stdout.contains("the default of post_list"), "{}", compared.stdout);
}

#[test]
fn a_count_that_cannot_work_says_why() {
    let place = shared::here();
    for (command, cause) in [
        ("modelcard --count=both true", "both is no role"),
        ("modelcard --cuont true", "--cuont is not expected"),
        ("modelcard --count receiver true", "--count=receiver"),
        ("MODELCARD_SKIP=20k modelcard --count true", "MODELCARD_SKIP takes a whole number"),
        ("modelcard --count=receiver true", "saw no message of a receiver"),
    ] {
        let said = place.run(command).stderr;
        assert!(said.contains(cause), "{command}: {said}");
    }
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_count_leaves_out_the_time_spent_waiting_for_the_peer() {
    let place = shared::here();
    // perftest listens on every address, so it gets a network of its own.
    let script = "
from tools.bench.counting import count_all
from tools.bench.shape import Shape
slow, quick = (Shape('bw', 'send', depth=depth, signal_every=1).perftest('receiver') for depth in (1, 128))
runs = [slow, quick, Shape('lat', 'write').perftest('ping-pong')]
print([count.instructions for counts in count_all(runs) for count in counts])";
    place.write("count.py", script);
    let counts = place.run("PYTHONPATH=$ROOT unshare -rn sh -c 'ip link set lo up && python3 -B count.py'").ok().json();
    let [slow, quick, ping, answer] = [0, 1, 2, 3].map(|at| number(&counts[at]));
    assert!((slow / quick - 1.0).abs() < 0.02 && (ping / answer - 1.0).abs() < 0.02, "{counts}");
    assert!((300.0..800.0).contains(&quick) && (400.0..900.0).contains(&ping), "{counts}");
}
