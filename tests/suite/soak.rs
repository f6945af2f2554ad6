//! `--interval`, `--jsonl`, `--prometheus` and `--keep-going`.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::faults::{LINK_DOWN, LINK_UP};
use crate::support::*;

fn lines(place: &Place, name: &str) -> Vec<Value> {
    place.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn time(record: &Value, key: &str) -> std::time::SystemTime {
    humantime::parse_rfc3339(record[key].as_str().unwrap()).unwrap()
}

fn get(port: u16, path: &str) -> Option<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).ok()?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n").ok()?;
    let mut response = String::new();
    stream.read_to_string(&mut response).ok()?;
    Some(response.split_once("\r\n\r\n")?.1.into())
}

#[test]
fn a_pause_of_the_server_shows_in_the_interval_that_it_fell_in() {
    let place = here();
    let (server, target) = place.serve("");
    let client = place.start(&format!("rdmabench load send {target} --rate 2k -D 2s --interval 200ms --jsonl r.jsonl"));
    client.await_text("Z  ");
    place.run(&format!("kill -STOP {0}; sleep 0.8; kill -CONT {0}", server.pid())).ok();
    client.wait().ok();
    let records = lines(&place, "r.jsonl");
    let longest = records.iter().max_by_key(|record| record["elapsed_ns"].as_u64()).unwrap();
    let wall = time(longest, "ended_at").duration_since(time(longest, "started_at")).unwrap().as_nanos() as f64;
    assert!(wall > 0.6e9 && number(&longest["longest_stall_ns"]) > 0.5e9, "{records:#?}");
    assert_within(&longest["elapsed_ns"], 0.9 * wall, 1.1 * wall);
}

#[test]
fn the_result_is_the_sum_of_its_intervals() {
    let place = here();
    // Each interval is within the server's limit, and the whole is not.
    let (_server, target) = place.serve("--max-time 300ms");
    place.write("s.toml", "[defaults]\ninterval = '200ms'\njsonl = 'r.jsonl'\nduration = '800ms'\n[[case]]\nscenario = 'load'\nop = 'send'\nrate = '10k'");
    let ran = place.run(&format!("rdmabench run s.toml {target} --json r.json")).ok();
    let (records, report) = (lines(&place, "r.jsonl"), place.json("r.json"));
    let total = &report["results"][0];
    assert!((2..=4).contains(&records.len()) && ran.stdout.matches("Z  ").count() == records.len(), "{ran:#?}");
    for pointer in ["/messages", "/elapsed_ns", "/latency/count"] {
        let sum: f64 = records.iter().map(|record| number(record.pointer(pointer).unwrap())).sum();
        assert_eq!(sum, number(total.pointer(pointer).unwrap()), "{pointer}");
    }
    assert!(records.windows(2).all(|two| two[0]["ended_at"].as_str() <= two[1]["started_at"].as_str()));
    assert!(records[1]["latency"]["p99_ns"].is_u64() && records[1]["counters"]["server"].is_object());
    assert_eq!(
        (&total["params"]["duration_ns"], &total["details"]["soak_intervals"]),
        (&json!(800_000_000), &json!(records.len()))
    );
}

#[test]
fn a_soak_keeps_its_queue_pairs() {
    let place = shared::here();
    let connected = |name: &str, options: &str| {
        place.run(&format!("MODELCARD_WITNESS={name} modelcard rdmabench bw write --local -s 4K -q 2 {options}")).ok();
        place.read(name).matches("\"event\":\"qp\"").count()
    };
    // A run also makes some to find out what the card can do.
    let plain = connected("plain", "-n 10");
    assert!(plain >= 4);
    assert_eq!(connected("soak", "-D 2s --interval 100ms --jsonl r.jsonl"), plain);
    assert!(lines(&place, "r.jsonl").len() > 1);
}

#[test]
fn a_soak_never_rests_its_link() {
    let place = here();
    // The queue holds 130 ms of this link, so that a busy machine does not slow it.
    place.run("REFNIC_GBPS=8 refnic rdmabench bw write --local -s 1M -D 4s --interval 200ms --jsonl r.jsonl").ok();
    let records = lines(&place, "r.jsonl");

    let wall =
        time(&records[19], "ended_at").duration_since(time(&records[0], "started_at")).unwrap().as_nanos() as f64;
    let sum = |key: &str| records.iter().map(|record| number(&record[key])).sum::<f64>();
    assert_eq!(records.len(), 20);
    assert_within(&json!(sum("elapsed_ns") / wall), 0.995, 1.005);
    assert_within(&json!(sum("bytes") / wall), 0.99, 1.005);
}

#[test]
#[ignore = "needs Prometheus; scripts/test runs it"]
fn prometheus_scrapes_a_soak_and_has_its_rate() {
    let place = here();
    let tools =
        place.run("source $ROOT/scripts/lib/setup.sh; unpacked prometheus").ok().stdout.trim().to_owned() + "/usr/bin";
    let [own, theirs] = [free_port(), free_port()];
    // The queue holds 130 ms of this link, so that a busy machine does not slow it.
    let soak = "REFNIC_GBPS=8 refnic rdmabench bw write --local -s 1M --interval 1s";
    let _soak = place.start(&format!("{soak} -D 5min --prometheus 127.0.0.1:{own}"));
    let _silent = eventually(|| TcpStream::connect(("127.0.0.1", own)).ok()).unwrap();
    let scrape =
        format!("{{job_name: soak, scrape_interval: 200ms, static_configs: [{{targets: ['127.0.0.1:{own}']}}]}}");
    place.write("p.yml", format!("scrape_configs: [{scrape}]"));
    let _prometheus = place.start(&format!(
        "{tools}/prometheus --config.file p.yml --storage.tsdb.path data --web.listen-address 127.0.0.1:{theirs}"
    ));
    let query = |expression: &str| {
        let answer: Value = serde_json::from_str(&get(theirs, &format!("/api/v1/query?query={expression}"))?).ok()?;
        answer.pointer("/data/result/0/value/1")?.as_str()?.parse::<f64>().ok().filter(|value| value.is_finite())
    };
    for expression in [
        "rate(rdmabench_payload_bytes_total[1m])/rate(rdmabench_measured_seconds_total[1m])",
        "rdmabench_bandwidth_bytes_per_second",
    ] {
        assert_within(&json!(eventually(|| query(expression)).unwrap()), 0.97e9, 1.001e9);
    }
    place.write("served", get(own, "/metrics").unwrap());
    place.run("modelcard rdmabench bw send --local --rails all -D 200ms --prometheus kept.prom").ok();
    assert!(
        place.read("kept.prom").contains("rdmabench_retransmits_total{")
            && place.read("served").contains("rdmabench_up{")
    );
    place.run(&format!("{tools}/promtool check metrics <served && {tools}/promtool check metrics <kept.prom")).ok();
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_full_disk_or_a_reader_that_never_comes_stalls_nothing() {
    let place = here();
    place.run("mkfifo pipe").ok();
    for (file, said) in [("/dev/full", "writes to /dev/full failed"), ("pipe", "did not keep up")] {
        place
            .run(&format!("rdmabench lat read --local -d shm -D 500ms --interval 100ms --jsonl {file} --json r.json"))
            .exits(1)
            .says(&[said]);
        let report = place.json("r.json");
        assert!(report["complete"] == true && number(&report["results"][0]["details"]["soak_intervals"]) > 1.0);
    }
    // Standard output is a pipe that is full from the start.
    let blocked = place.start("bash -c 'exec 3<>pipe; head -c 65536 /dev/zero >&3; exec rdmabench lat read --local -d shm -D 300ms --jsonl r.jsonl --json b.json >&3'");
    assert!(eventually(|| place.read("b.json").contains("\"complete\": true").then_some(())).is_some());
    drop(blocked);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_soak_outlives_its_server_only_when_told_to() {
    let place = here();
    let port = free_port();
    let serve = || place.start(&format!("rdmabench serve -d shm --bind 127.0.0.1:{port}"));
    let soak = |options| {
        place.start(&format!(
            "rdmabench bw write 127.0.0.1:{port} -d shm -D 5min --interval 100ms --timeout 1s --json r.json {options}"
        ))
    };
    let server = serve();
    server.await_text("limits:");
    let client = soak("");
    client.await_count("Z  ", 2);
    drop(server);
    client.wait().exits(1);
    assert!(number(&place.json("r.json")["results"][0]["messages"]) > 0.0);

    let server = serve();
    server.await_text("limits:");
    let client = soak("--keep-going --jsonl r.jsonl");
    client.await_text("Z  ");
    drop(server);
    client.await_text("failed: ");
    let _server = serve();
    eventually(|| place.read("r.jsonl").rsplit_once("\"failed\"")?.1.contains("\"ok\"").then_some(())).unwrap();
    client.signal("INT");
    client.wait().exits(130).says(&["outage of bw write, between "]);
    let total = &place.json("r.json")["results"][0];
    assert!(
        total["status"] == "failed"
            && total["outages"][0]["started_at"].as_str() < total["outages"][0]["ended_at"].as_str()
    );
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_soak_does_not_go_around_a_dead_rail() {
    let place = here();
    let port = free_port();
    let serve = |devices| {
        place.start(&format!(
            "MODELCARD_HOST=1 MODELCARD_DEVICES='{devices}' modelcard rdmabench serve --bind 127.0.0.1:{port}"
        ))
    };
    let server = serve("ib ib ib,rate=25");
    let soak = format!("bw write 127.0.0.1:{port} --rails all -D 5min --interval 100ms --keep-going");
    let client = place.start(&format!("MODELCARD_DEVICES='ib ib' modelcard rdmabench {soak}"));
    client.await_text("Z  ");
    drop(server);
    let _server = serve("ib ib,down ib,rate=25");
    client.await_count("the server's mlx5_1 is down", 2);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_soak_on_rxe_lives_through_its_link_going_down() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    let client = second.start(&format!(
        "rdmabench bw write {target} -s 4K -t 8 -D 10min --keep-going --timeout 3s --jsonl r.jsonl --json r.json"
    ));
    client.await_count("Z  ", 2);
    let down = second.change(LINK_DOWN, LINK_UP);
    client.await_count("failed: ", 2);
    drop(down);
    eventually(|| second.read("r.jsonl").rsplit_once("\"failed\"")?.1.contains("\"ok\"").then_some(())).unwrap();
    client.signal("INT");
    client.wait().exits(130).says(&["outage of bw write"]);
    let mut statuses: Vec<_> = lines(&second, "r.jsonl").iter().map(|record| record["status"].clone()).collect();
    statuses.dedup();
    assert_eq!(statuses[..3], ["ok", "failed", "ok"]);
    let report = second.json("r.json");
    assert!(report["results"][0]["outages"][0]["ended_at"].is_string());
}

#[test]
fn a_mesh_has_a_line_for_each_flow_and_interval() {
    let place = here();
    let port = free_port();
    let soak =
        "bw write -d shm -D 600ms --interval 200ms --pattern ring --jsonl r.jsonl --prometheus r.prom --json r.json";
    let ranks = [0, 1, 2].map(|rank| {
        place.start(&format!("rdmabench mesh {soak} --coordinator 127.0.0.1:{port} --ranks 3 --rank {rank}"))
    });
    let [coordinator, ..] = ranks.map(|rank| rank.wait().ok());
    coordinator.says(&["the sum of 3 flows"]);
    let records = lines(&place, "r.jsonl");
    for total in results(&place.json("r.json")) {
        let own: Vec<_> =
            records.iter().filter(|record| record["client"]["rank"] == total["ends"]["client"]["rank"]).collect();
        assert_eq!(
            (3 * own.len(), own.iter().map(|record| number(&record["bytes"])).sum()),
            (records.len(), number(&total["bytes"]))
        );
    }
    assert_eq!(place.read("r.prom").matches("rdmabench_up{").count(), 3);
}

#[test]
fn what_cannot_soak_is_refused_and_no_file_is_spoiled() {
    let place = here();
    place.write("notes", "mine");
    for (command, said) in [
        ("bw write -n 5 --keep-going", "--keep-going needs a run of a known time"),
        ("migrate --interval 1s", "for lat, bw, load, kv and collectives"),
        ("bw write --interval 1ms", "at least 100ms"),
        ("bw write --jsonl notes", "would spoil notes"),
        ("bw write --prometheus notes", "would replace notes"),
        ("bw write --jsonl new --json ./new", "would spoil new"),
        ("bw write --jsonl - --json -", "cannot both"),
        ("bw write --prometheus 9400", "with its port"),
    ] {
        place.run(&format!("rdmabench {command} --local -d shm")).exits(2).says(&[said]);
    }
    assert_eq!(place.read("notes"), "mine");
}
