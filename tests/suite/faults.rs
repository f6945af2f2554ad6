//! Faults during a run: each ends on both sides, names its cause, and leaves the server ready.

use std::time::Duration;

use crate::support::*;

/// Sends RoCE packets, and nothing else, through the queueing discipline that follows this.
pub const ROCE_ONLY: &str = "tc qdisc add dev eth0 root handle 1: prio priomap 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0
    tc filter add dev eth0 parent 1: protocol ip u32 match ip protocol 17 0xff flowid 1:3
    tc qdisc add dev eth0 parent 1:3";
pub const HEAL: &str = "tc qdisc del dev eth0 root";

/// A client in the midst of an endless case, with a finished one behind it.
fn busy_client<'a>(place: &'a Place, scenario: &str, op: &str, target: &str) -> Job<'a> {
    let case = format!("[[case]]\nscenario = '{scenario}'\nop = '{op}'\nsize = 64\nwarmup = 0\n");
    place.write("s.toml", format!("{case}iters = 3\n{case}duration = '10min'"));
    place.run("rm -f r.json").ok();
    let client = place.start(&format!("rdmabench run s.toml {target} --timeout 3s --json r.json"));
    client.await_text("3 msgs");
    std::thread::sleep(Duration::from_millis(200));
    client
}

#[track_caller]
fn assert_first_result_kept(place: &Place) {
    let report = place.json("r.json");
    assert_eq!((&report["results"][0]["status"], &report["complete"]), (&json!("ok"), &json!(false)));
}

const CLOSED: &str = "the control connection was closed";

fn signal_each_end(cases: &[(&str, &str, &str, &str)]) {
    let (first, second) = shared::guests();
    for &(scenario, op, signal, cause) in cases {
        let (server, target) = first.serve("");
        let client = busy_client(&second, scenario, op, &target);
        client.signal(signal);
        let said = server.await_text("error:");
        assert!(said.contains(&format!("on the client (guest2): {cause}")), "{said}");
        assert_first_result_kept(&second);
        drop(client);
        let client = busy_client(&second, scenario, op, &target);
        server.signal(signal);
        client.wait().exits(1).says(&[&format!("on the server (guest1): {cause}")]);
        assert_first_result_kept(&second);
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_killed_or_stopped_end_is_named_by_the_other() {
    signal_each_end(&[("bw", "send", "KILL", CLOSED), ("bw", "write", "STOP", "nothing was heard for 3s")]);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_killed_end_is_named_with_the_other_verbs() {
    signal_each_end(&[
        ("bw", "read", "KILL", CLOSED),
        ("lat", "write", "KILL", CLOSED),
        ("lat", "write-imm", "KILL", CLOSED),
    ]);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_link_that_goes_down_ends_both_sides() {
    let (first, second) = shared::guests();
    let (server, target) = first.serve("");
    let client = busy_client(&second, "bw", "send", &target);
    let down = second.change(LINK_DOWN, LINK_UP);
    client.wait().exits(1).says(&["link"]);
    server.await_text("error:");
    assert_first_result_kept(&second);
    second.run("rdmabench bw write --local").exits(1).says(&["no port is active", "rxe0 port 1 (down)"]);
    drop(down);
    second.measure(&format!("lat send {target} -n 3"));
}

pub const LINK_DOWN: &str = "echo 1 >/proc/sys/net/ipv6/conf/eth0/keep_addr_on_down; ip link set eth0 down";
/// After a link has gone down, rxe's own queue pair for rdma_cm stays broken, so the device is made anew.
pub const LINK_UP: &str = "rdma link delete rxe0; ip link set eth0 up
    while ip addr | grep -qE 'tentative|NO-CARRIER'; do sleep 0.2; done; rdma link add rxe0 type rxe netdev eth0";

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn dropped_rdma_packets_give_one_cause_on_both_sides() {
    let (first, second) = shared::guests();
    let (server, target) = first.serve("");
    for (earlier, (scenario, op)) in [("bw", "write"), ("lat", "send")].into_iter().enumerate() {
        let client = busy_client(&second, scenario, op, &target);
        let _dropping = second.change(&format!("{ROCE_ONLY} netem loss 100%"), HEAL);
        let ran = client.wait().exits(1).says(&["UDP port 4791"]);
        let cause = ran.stderr.lines().last().unwrap();
        assert!(server.await_count("error:", earlier + 1).contains(cause), "{cause}");
        assert_first_result_kept(&second);
    }
    second.measure(&format!("lat send {target} -n 3"));
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_slow_link_that_makes_progress_is_no_fault() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    let _slow = second.change(&format!("{ROCE_ONLY} netem rate 400kbit"), HEAL);
    let report = second.measure(&format!("bw write {target} -s 256K -n 1 -m 1024 --qp-timeout 22 --timeout 3s"));
    assert!(number(&report["results"][0]["elapsed_ns"]) > 5e9);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn loss_is_reported_on_every_transport() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    // Only packets of 512 to 1,023 bytes, which leaves out those that try the ports before a run.
    let streams_only = ROCE_ONLY.replace("flowid", "match u16 0x200 0xfe00 at 2 flowid");
    let lossy = second.change(&format!("{streams_only} netem loss 1%"), HEAL);
    let stream = |transport: &str| {
        second.measure(&format!("bw send {target} -c {transport} -s 512 -t 8 -n 2000 -r 2048 --warmup 0"))["results"][0]
            .take()
    };
    let dropped =
        || number(&second.run("tc -s qdisc show dev eth0 parent 1:3 | grep -oP 'dropped \\K\\d+'").ok().json());
    let reliable = stream("rc");
    assert!(warns(&reliable, "retransmits") && reliable["messages"] == 2000);
    for transport in ["uc", "ud"] {
        let before = dropped();
        let result = stream(transport);
        // Each message is one packet.
        let lost = dropped() - before;
        assert_eq!([&result["lost_messages"], &result["messages"]].map(number), [lost, 2000.0 - lost]);
        assert!(warns(&result, "loss"));
    }
    drop(lossy);
    let _lossy = second.change(&format!("{ROCE_ONLY} netem loss 1%"), HEAL);
    let ping_pong = &second.measure(&format!("lat send {target} -c ud -n 1000 --warmup 0"))["results"][0];
    assert_eq!(number(&ping_pong["latency"]["count"]) + number(&ping_pong["lost_messages"]), 1000.0);
    second.run(&format!("rdmabench check {target}")).exits(1).says(&["FAILED  error counters", "sent again"]);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn events_serve_several_queue_pairs_both_ways() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    let options = format!("{target} --wait event -q 3 -n 40 -s 100 --verify");
    assert_all_verified(&second.measure(&format!("bw send,read,write,write-imm -b -t 8 {options}")), 4);
    assert_all_verified(&second.measure(&format!("lat send,read,write-imm {options}")), 3);
}

#[test]
fn a_second_signal_exits_at_once() {
    let place = here();
    // It blocks on writing its report to a pipe that nobody reads.
    let job = place.start("bash -c 'exec rdmabench bw write --local -d shm -n 9 --repeat 200 --json - > >(sleep 20)'");
    job.await_count("bw write", 200);
    job.signal("TERM");
    std::thread::sleep(Duration::from_millis(100));
    job.signal("TERM");
    job.wait().exits(130);
}

/// Kills or stops either end, at seeded moments from before set-up to the midst of measuring.
fn strike_at_random(server_place: &Place, client_place: &Place, strikes: u32, within_ms: u64, timeout: &str) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut standing = None;
    for _ in 0..strikes {
        let (server, target) = standing.take().unwrap_or_else(|| server_place.serve(""));
        let scenario = random.choice(["lat", "bw"]).unwrap();
        let signal = random.choice(["KILL", "STOP", "KILL", "TERM"]).unwrap();
        let op = random.choice(["send", "read", "write", "write-imm"]).unwrap();
        let options = format!("-s 64 -D 20ms --repeat 50000 --timeout {timeout} --json r.json");
        let _ = std::fs::remove_file(client_place.path("r.json"));
        let client = client_place.start(&format!("rdmabench {scenario} {op} {target} {options}"));
        client.pid();
        std::thread::sleep(Duration::from_millis(random.u64(..within_ms)));
        if random.bool() {
            server.signal(signal);
            client.wait().exits(1);
        } else {
            client.signal(signal);
            client_place.measure(&format!("lat read {target} -n 1"));
            standing = Some((server, target));
        }
        if client_place.path("r.json").exists() {
            assert_eq!(client_place.json("r.json")["complete"], false);
        }
    }
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_two_hundred_random_deaths_on_shm() {
    let place = here();
    strike_at_random(&place, &place, 200, 120, "250ms");
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_twenty_random_deaths_on_rxe() {
    let (first, second) = guests();
    strike_at_random(&first, &second, 20, 1500, "2s");
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn loss_on_uc_is_counted_and_what_arrived_is_verified() {
    let place = here();
    let command = "rdmabench bw write-imm --local -d shm -c uc -s 7 -t 128 --verify -n 62 --warmup 0 --json -";
    // On one core the sender outruns the receiver, unless it is preempted within these few messages.
    let one_core = "taskset -c $(taskset -pc $$ | grep -oE '[0-9]+$')";
    let report = place.run(&format!("{one_core} {command} -r 8 --repeat 10")).ok().json();
    assert_all_verified(&report, 10);
    assert!(results(&report).iter().any(|result| warns(result, "loss")));
    let damaged = place.run(&format!("RDMABENCH_SHM_FAULT=corrupt:write-imm:2 {command} -r 8")).exits(1).json();
    assert_eq!(damaged["results"][0]["verified"], false);
}
