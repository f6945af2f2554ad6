//! Against a stock perftest at the far end: Debian's, or that in the folder `$PERFTEST_DIR`.

use crate::perftest::table;
use crate::support::*;

pub const PROGRAMS: [&str; 8] = [
    "ib_send_bw",
    "ib_write_bw",
    "ib_read_bw",
    "ib_atomic_bw",
    "ib_send_lat",
    "ib_write_lat",
    "ib_read_lat",
    "ib_atomic_lat",
];
const LISTENS: &str = "grep -qs ':4853 0*:0000 0A' /proc/net/tcp*";

fn stock(command: &str) -> String {
    format!("{}{command} -F", std::env::var("PERFTEST_DIR").map_or(String::new(), |folder| folder + "/"))
}

fn ours(command: &str) -> String {
    format!("rdmabench perftest {command} --json r.json")
}

/// The server's run and the client's. perftest listens on every address, so the two get a network of their own.
/// `meanwhile` is run once both have started, with their ids in `$server` and `$client`.
fn on_one_host(place: &Place, device: &str, server: &str, client: &str, meanwhile: &str) -> [Ran; 2] {
    let script = format!(
        "ip link set lo up; rm -f r.json
        MODELCARD_HOST=1 {device} {server} >server.out 2>server.err & server=$!
        until {LISTENS}; do kill -0 $server || {{ cat server.out server.err; exit 1; }}; sleep 0.02; done
        {device} {client} 127.0.0.1 >client.out 2>client.err & client=$!
        {meanwhile}
        wait $client; echo $? >client.status; wait $server; echo $? >server.status"
    );
    place.write("pair.sh", script);
    place.run("PATH=$PATH:/usr/sbin unshare --map-root-user --net bash pair.sh").ok();
    [("server", server), ("client", client)].map(|(end, script)| Ran {
        script: script.into(),
        status: place.read(&format!("{end}.status")).trim().parse().unwrap(),
        stdout: place.read(&format!("{end}.out")),
        stderr: place.read(&format!("{end}.err")),
    })
}

fn between_guests((first, second): &(Place, Place), server: &str, client: &str) -> [Ran; 2] {
    let running = first.start(server);
    if server.starts_with("rdmabench") {
        running.await_text("Waiting for client");
    }
    let client = second.run(&format!("{client} 192.0.2.1"));
    [running.wait(), client]
}

/// A report keeps its time in whole nanoseconds, which can move the last digit of a short run's rates.
fn is_same_bandwidth(one: &[f64], other: &[f64]) -> bool {
    let last_digits = [0.01, 0.01, 1e-6];
    let mut rates = one[2..].iter().zip(&other[2..]).zip(last_digits);
    one.len() == other.len()
        && one[..2] == other[..2]
        && rates.all(|((one, other), last_digit)| (one - other).abs() <= last_digit + 1e-5 * one)
}

/// Runs it with each program as the client. Both must succeed, and print the same sizes and counts.
#[track_caller]
fn assert_both_roles(command: &str, run: impl Fn(&str, &str) -> [Ran; 2]) {
    for [server, client] in [run(&stock(command), &ours(command)), run(&ours(command), &stock(command))] {
        let [server, client] = [server.ok(), client.ok()];
        let [theirs, rows] = [&server, &client].map(|ran| table(&ran.stdout).1);
        assert!(
            !rows.is_empty() && rows.iter().all(|row| row[1] >= 5.0 && row[2..].iter().any(|figure| *figure > 0.0)),
            "{client:#?}"
        );
        let has_passive_server =
            ["read", "atomic", "write_bw"].iter().any(|word| command.contains(word)) && !command.contains("_with_imm");
        match (command.contains("_lat"), has_passive_server) {
            (true, true) => assert!(theirs.is_empty() && server.stdout.contains("Latency Test"), "{server:#?}"),
            // One end's figures are told to the other.
            (false, true) if !command.contains("-D") => {
                let [told, own] = [&theirs, &rows].map(|rows| rows.last().unwrap());
                assert!(is_same_bandwidth(told, own), "{command}: {told:?} and {own:?}");
            }
            _ => {
                let counted = if command.contains("-D") { 1 } else { 2 };
                assert!(
                    theirs.iter().map(|row| &row[..counted]).eq(rows.iter().map(|row| &row[..counted])),
                    "{server:#?}"
                );
            }
        }
    }
}

fn on_the_model_card(commands: &[&str]) {
    on_a_model("", commands);
}

/// `settings` are the model's.
pub fn on_a_model(settings: &str, commands: &[impl AsRef<str>]) {
    let (place, device) = (shared::here(), format!("{settings} modelcard"));
    for command in commands {
        assert_both_roles(command.as_ref(), |server, client| on_one_host(&place, &device, server, client, ""));
    }
}

fn on_rxe(commands: &[&str]) {
    in_both_roles_on(&shared::guests(), commands);
}

pub fn in_both_roles_on(guests: &(Place, Place), commands: &[&str]) {
    commands
        .iter()
        .for_each(|command| assert_both_roles(command, |server, client| between_guests(guests, server, client)));
}

#[test]
#[ignore = "needs perftest; scripts/test runs it"]
fn each_program_runs_in_both_roles_on_the_model_card() {
    on_the_model_card(&PROGRAMS.map(|program| format!("{program} -n 300")).each_ref().map(String::as_str));
    on_the_model_card(&["ib_send_bw -n 20 -b -q 3 -c UC", "ib_send_lat -a -n 5 -c UD -m 256", "ib_send_bw -D 1"]);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn each_program_runs_in_both_roles_on_rxe() {
    on_rxe(&PROGRAMS.map(|program| format!("{program} -n 10")).each_ref().map(String::as_str));
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn rdma_cm_connects_in_both_roles() {
    on_rxe(&["ib_read_bw -n 10 -R -q 2", "ib_send_lat -n 10 -R -c UD", "ib_write_lat -n 10 -z -c UC"]);
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_the_other_flags_run_in_both_roles() {
    on_the_model_card(&[
        "ib_write_bw -a -n 5",
        "ib_read_bw -a -n 5 -b",
        "ib_send_bw -a -n 5 -b",
        "ib_send_bw -a -n 20 -c UD",
        "ib_write_lat -a -n 5",
        "ib_write_bw -b -q 2 --mr_per_qp -s 64 -l 4",
        "ib_atomic_bw -A CMP_AND_SWAP -b",
        "ib_write_bw -D 1",
        "ib_read_bw -D 1 -b",
        "ib_send_bw -D 4 -b",
        "ib_write_lat -D 1",
        "ib_send_lat -D 4 -c UD",
        "ib_send_bw --reversed",
        "ib_write_bw --reversed -x 0",
        "ib_write_lat --reversed",
        "ib_send_bw -e --use-srq -q 2",
        "ib_send_bw --rate_limit=1 --rate_limit_type=SW",
    ]);
    let through_cm = PROGRAMS.iter().flat_map(|program| ["-R", "-z"].map(|flag| format!("{program} -n 10 {flag}")));
    let others = [
        "ib_send_bw -n 10 -R -c UD -s 512 -b -q 2",
        "ib_send_bw -n 10 -R -c UD",
        "ib_write_lat -R -D 2",
        "ib_write_bw -n 10 -R -b -T 96",
    ];
    on_rxe(&Vec::from_iter(through_cm).iter().map(String::as_str).chain(others).collect::<Vec<_>>());
}

#[test]
#[ignore = "needs perftest; scripts/test runs it"]
fn a_true_bandwidth_reads_true_in_both_roles() {
    let place = here();
    // All are posted at once, so a thread must be on its core only at the start and at the end.
    let command = "ib_write_bw -s 8388608 -n 3000 -t 3000 -N --report_gbits";
    for (server, client) in [(stock(command), ours(command)), (ours(command), stock(command))] {
        for end in on_one_host(&place, "REFNIC_GBPS=100 refnic", &server, &client, "") {
            assert_within(&json!(table(&end.ok().stdout).1[0][3]), 99.5, 100.5);
        }
    }
}

#[test]
#[ignore = "needs perftest; scripts/test runs it"]
fn native_commands_print_the_command_and_leave_the_far_end_null() {
    let place = shared::here();
    for (options, count, messages) in
        [("bw write -s 1K,4K -n 50", 2, 50), ("lat write -n 50", 1, 50), ("bw send -n 50 -q 2", 1, 100)]
    {
        let asked = place
            .run(&format!("modelcard rdmabench {options} --peer perftest 127.0.0.1:{} --timeout 1ms", free_port()));
        let line = asked.exits(1).stderr.lines().find_map(|line| Some(line.split_once("run: ")?.1.to_owned())).unwrap();
        let server = stock(line.split(" -p ").next().unwrap());
        let client = format!("rdmabench {options} --peer perftest --json r.json");
        let [server, client] = on_one_host(&place, "modelcard", &server, &client, "");
        assert_eq!(table(&server.ok().stdout).1.len(), 1);
        client.ok().says(&["server: 127.0.0.1, perftest 6."]);
        let report = place.json("r.json");
        assert_eq!(column(&report, "/messages"), json!(vec![messages; count]));
        assert_eq!(column(&report, "/counters/server"), json!(vec![Value::Null; count]));
        assert!(results(&report)[0]["counters"]["client"].is_object() && report["hosts"][1]["kernel"].is_null());
    }
    place.write("token", "secret");
    for (options, said) in [
        ("bw write --verify", "cannot carry --verify"),
        ("bw write --threads 2", "leave out --threads"),
        ("bw write -t 1,2", "only --size may be a list"),
        ("bw send -s 1,2", "one size or all"),
        ("bw write --token-file token", "has no token"),
        ("load write --rate 5", "the far end of only lat and bw"),
    ] {
        place.run(&format!("rdmabench {options} --peer perftest 127.0.0.1")).exits(2).says(&[said]);
    }
}

/// Our end must fail with advice, and print no row. perftest is then ended, since it may hang.
fn assert_mismatches(pairs: &[(&str, &str, bool)]) {
    let place = here();
    for &(own, theirs, is_server) in pairs {
        let [own, theirs] = [ours(own), stock(theirs)];
        let [server, client] = if is_server { [&own, &theirs] } else { [&theirs, &own] };
        let meanwhile = if is_server {
            "tail --pid $server -s 0.1 -f /dev/null; kill $client"
        } else {
            "tail --pid $client -s 0.1 -f /dev/null; kill $server"
        };
        let [server, client] = on_one_host(&place, "modelcard", server, client, meanwhile);
        let ran = if is_server { server } else { client };
        let advises = ran.stderr.contains("so compare") || ran.stderr.contains("Start both as");
        assert!([1, 2].contains(&ran.status) && advises && table(&ran.stdout).1.is_empty(), "{theirs}: {ran:#?}");
    }
}

#[test]
#[ignore = "needs perftest; scripts/test runs it"]
fn flags_that_differ_end_in_an_error_that_says_what_to_compare() {
    assert_mismatches(&[
        ("ib_send_bw -s 4096", "ib_send_bw -s 64", true),
        ("ib_send_bw -n 50", "ib_send_bw -n 20", true),
        ("ib_send_bw -n 20", "ib_send_bw -n 50", true),
        ("ib_read_bw -s 4096", "ib_read_bw -s 64", true),
        ("ib_read_bw -q 2", "ib_read_bw", false),
        ("ib_read_bw", "ib_read_bw -q 2", false),
        ("ib_write_bw", "ib_read_bw", false),
        ("ib_write_bw -n 5", "ib_write_bw -n 5 -b", true),
        ("ib_write_bw -n 5 -b", "ib_write_bw -n 5", true),
        ("ib_read_bw -x 0", "ib_read_bw", false),
    ]);
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_no_mismatch_hangs_either_role() {
    let pairs = [
        ("ib_read_lat", "ib_send_bw"),
        ("ib_write_lat -s 64", "ib_write_lat"),
        ("ib_write_lat -n 20", "ib_write_lat -n 50"),
        ("ib_send_lat -n 50", "ib_send_lat -n 20"),
        ("ib_write_bw", "ib_write_bw -b"),
        ("ib_write_bw -b", "ib_write_bw"),
        ("ib_write_bw -c UC -n 50", "ib_write_bw -c UC -n 50 -b"),
        ("ib_send_bw", "ib_send_bw -c UC"),
        ("ib_send_bw -D 1", "ib_send_bw -D 30"),
        ("ib_send_lat", "ib_write_lat"),
    ];
    assert_mismatches(&Vec::from_iter(
        pairs.into_iter().flat_map(|(own, theirs)| [(own, theirs, true), (own, theirs, false)]),
    ));
}

/// From version 6.25 its client ends in order after Ctrl-C. An older one just dies.
#[test]
#[ignore = "needs perftest; scripts/test runs it"]
fn an_interrupted_endless_run_ends_as_between_two_perftests() {
    let place = shared::here();
    let command = "ib_write_bw --run_infinitely -D 1";
    let interrupt =
        "until grep -q '^ 65536' client.out; do kill -0 $client || break; sleep 0.1; done; kill -INT $client";
    let server_status = |server: &str, client: &str| {
        let client = format!("env --default-signal stdbuf -oL {client}");
        on_one_host(&place, "modelcard", server, &client, interrupt)[0].status
    };
    let [own, theirs] = [ours(command), stock(command)];
    assert_eq!([server_status(&own, &theirs), server_status(&theirs, &own)], [server_status(&theirs, &theirs); 2]);
}

/// Kills perftest at a seeded moment of a run that would last a minute.
fn kill_at_random_moments(programs: &[&str], seed: u64) {
    let place = shared::here();
    let mut random = fastrand::Rng::with_seed(seed);
    for (turn, program) in programs.iter().enumerate() {
        let is_server = (turn as u64 + seed).is_multiple_of(2);
        let [own, theirs] = [ours, stock].map(|wrap| wrap(&format!("{program} -D 60")));
        let [server, client] = if is_server { [&own, &theirs] } else { [&theirs, &own] };
        // A server that no client has called goes on waiting, as it should.
        let meanwhile = format!(
            "until grep -qs ':4853 [0-9A-F]*:[0-9A-F]* 01' /proc/net/tcp*; do sleep 0.01; done; sleep {:.3}; kill -KILL ${}; \
             SECONDS=0; tail --pid ${} -s 0.1 -f /dev/null; echo $SECONDS >seconds",
            random.f64().powi(2) * 1.5 + if is_server && *program == "ib_write_bw" { 1.3 } else { 0.05 },
            if is_server { "client" } else { "server" },
            if is_server { "server" } else { "client" },
        );
        let [server, client] = on_one_host(&place, "modelcard", server, client, &meanwhile);
        let ran = if is_server { server } else { client }.exits(1);
        assert!(
            place.read("seconds").trim().parse::<u32>().unwrap() < 30 && table(&ran.stdout).1.is_empty(),
            "{ran:#?}"
        );
        assert!(!place.path("r.json").exists() || place.json("r.json")["complete"] == false);
    }
}

#[test]
#[ignore = "needs perftest; scripts/test runs it"]
fn killing_perftest_never_hangs_this_end() {
    kill_at_random_moments(&["ib_send_bw", "ib_write_lat", "ib_read_bw", "ib_send_bw -c UD"], 2);
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_killing_any_program_in_either_role_never_hangs_this_end() {
    (1..=4).for_each(|seed| kill_at_random_moments(&PROGRAMS, seed));
    let (first, second) = guests();
    for command in ["ib_write_bw -R -D 600", "ib_send_lat -z -D 600"] {
        let server = first.start(&ours(command));
        server.await_text("Waiting for client");
        let client = second.start(&format!("stdbuf -oL {} 192.0.2.1", stock(command)));
        client.await_text("#bytes");
        client.signal("KILL");
        server.wait().exits(1).says(&["perftest"]);
    }
}

#[test]
#[ignore = "needs user namespaces; scripts/test runs it"]
fn the_warm_up_that_perftest_sends_is_not_counted() {
    let place = shared::here();
    let client = "rdmabench bw send -b -s 64 -n 100 --peer perftest --json r.json";
    let _ =
        on_one_host(&place, "modelcard", &stock("ib_send_bw -b -s 64 -n 110 --report_gbits"), client, "").map(Ran::ok);
    assert_eq!(place.json("r.json")["results"][0]["messages"], 200);
    let command = "ib_read_lat -Q 5 -n 20";
    let [_, client] = on_one_host(&place, "modelcard", &stock(command), &ours(command), "").map(Ran::ok);
    client.says(&["-Q 5 is lowered to the depth, 1"]);
}
