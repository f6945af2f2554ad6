//! All of a host's cards at once.

use crate::modelcard::TwoHosts;
use crate::support::*;

const MANAGEMENT: &str = "roce,rate=25,ip=127.0.0.1";
const THREE: &str = "ib,net=1 ib,net=2 ib,net=3";
const QUICK: &str = "-s 4K -t 4 -n 40 --verify --rails all";

fn of_rails(result: &Value, key: &str) -> Value {
    result["rails"].as_array().unwrap().iter().map(|rail| rail.pointer(key).cloned().unwrap_or_default()).collect()
}

fn sum(values: &Value) -> f64 {
    values.as_array().unwrap().iter().map(number).sum()
}

#[test]
fn each_rail_has_a_histogram_and_a_row() {
    let place = shared::here();
    place.run("MODELCARD_DEVICES='ib ib' modelcard rdmabench bw write --local --rails all -s 4K -Q 1 -n 500 --json r.json").ok();
    let report = place.json("r.json");
    let [whole, rails @ ..] =
        ["", "/rails/0", "/rails/1"].map(|part| report.pointer(&format!("/results/0{part}/latency")).unwrap());
    assert!(rails.iter().all(|rail| rail["histogram"].is_string()), "{rails:?}");
    assert_eq!(number(&rails[0]["count"]) + number(&rails[1]["count"]), number(&whole["count"]));
    assert_eq!(place.run("rdmabench show r.json --format csv-parts").ok().stdout.lines().count(), 4);
    place.run("rdmabench show r.json --format hlog").ok().says(&["_rail0", "_rail1"]);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn eight_isolated_rails_are_paired_and_one_at_half_rate_is_named() {
    let place = here();
    let cards = |networks: [u8; 8]| networks.map(|network| format!("ib,net={network}")).join(" ");
    let client = format!("{MANAGEMENT} {}", cards([1, 2, 3, 4, 5, 6, 7, 8]));
    let server = format!("{} {MANAGEMENT}", cards([3, 8, 1, 6, 2, 7, 4, 5]));
    // One has trained down at the server, and one says nothing of it.
    for (server, slow) in
        [(server.replace("net=6", "net=6,rate=200"), 5), (server.replace("net=2", "net=2,carries=50"), 1)]
    {
        let hosts = TwoHosts::with(&place, "MODELCARD_PACE=2000 MODELCARD_GPUS=cuda,count=8", &client, &server);
        let ran =
            hosts.run("bw write --rails all --gpu cuda -t 32 -D 0.5").ok().says(&["LAGS", "mlx5_0 (25 Gbit/s RoCE)"]);
        let report = ran.json();
        let result = &results(&report)[0];
        let names = |numbers: [u8; 8]| json!(numbers.map(|number| format!("mlx5_{number}")));
        assert_eq!(of_rails(result, "/client_device"), names([1, 2, 3, 4, 5, 6, 7, 8]));
        assert_eq!(of_rails(result, "/server_device"), names([2, 4, 0, 6, 7, 3, 5, 1]));
        assert_eq!(of_rails(result, "/lags"), json!(Vec::from_iter((0..8).map(|rail| rail == slow))));
        ran.says(&[&format!("warning: mlx5_{} to ", slow + 1)]);
        let total = sum(&of_rails(result, "/gbits_per_sec"));
        assert_within(&result["gbits_per_sec"], total * 0.999_999, total * 1.000_001);
        assert_eq!(number(&result["messages"]), sum(&of_rails(result, "/messages")));
        assert_eq!(report["hosts"][1]["devices"].as_array().unwrap().len(), 8);
        let used: std::collections::HashSet<_> =
            result["gpus"].as_array().unwrap().iter().map(|gpu| (&gpu["role"], &gpu["index"])).collect();
        assert_eq!(used.len(), 16);
        if slow == 1 {
            assert_plots(&report, &["rails"]);
        }
    }
}

#[test]
fn each_rail_has_its_own_counts_in_every_scenario() {
    let place = here();
    let hosts = TwoHosts::new(&place, "ib,count=3");
    for (command, cases, each) in [
        ("bw send,read,write,write-imm --api post,wr,mlx5", 12, 40),
        ("bw send -c ud", 1, 40),
        ("bw write --reversed --threads 2", 1, 80),
        ("bw send -b", 1, 80),
        ("lat send,read", 2, 40),
        ("load write --rate 3k", 1, 40),
    ] {
        let report = hosts.measure(&format!("{command} {QUICK}"));
        assert_all_verified(&report, cases);
        for result in results(&report) {
            assert_eq!(
                (of_rails(result, "/messages"), &result["messages"]),
                (json!([each, each, each]), &json!(3 * each))
            );
            assert_eq!(of_rails(result, "/verified"), json!([true, true, true]));
            let packets = of_rails(result, "/counters/client/port_xmit_packets");
            assert!(
                packets[2].as_u64() > Some(0)
                    && sum(&packets) == number(&result["counters"]["client"]["port_xmit_packets"])
            );
        }
    }
    let swept = hosts.measure("bw write -b -s 4K,8K -n 40 --rails all");
    let ways = results(&swept)[0]["details"]["directions"].as_array().unwrap();
    let from_server = sum(&of_rails(&results(&swept)[0], "/directions/1/gbits_per_sec"));
    assert_within(&ways[1]["gbits_per_sec"], from_server * 0.9999, from_server * 1.0001);
    let share = number(&swept["planning"][0]["peak_gbits_per_sec"]) / (2.0 * 3.0 * 400.0);
    assert_within(&swept["planning"][0]["share_of_line_rate"], share * 0.9999, share * 1.0001);
    // The rate is that of all the rails together.
    let offered = hosts.measure("load write --rate 600 -D 200ms --rails all");
    let offered = &results(&offered)[0];
    assert_eq!(number(&offered["messages"]) + number(&offered["load"]["unsent_messages"]), 120.0);
    place.write(
        "s.toml",
        "[defaults]\nrails = ['mlx5_2', 'mlx5_0']\n[[case]]\nscenario = 'lat'\nop = 'read'\niters = 9\n",
    );
    assert_eq!(of_rails(&results(&hosts.measure("run s.toml"))[0], "/server_device"), json!(["mlx5_2", "mlx5_0"]));
    assert_eq!(column(&hosts.measure("run s.toml -d mlx5_1"), "/rails"), json!([null]));
    let local = place.run("MODELCARD_DEVICES=ib,count=2 modelcard rdmabench bw read -n 9 --local --rails all --json -");
    assert_eq!(column(&local.ok().json(), "/messages"), json!([18]));
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_rail_that_fails_is_named_and_the_others_finish() {
    let place = here();
    let dying = THREE.replace("net=2", "net=2,dies=20");
    for (client, server, command) in [
        (&*dying, THREE, "bw send,write --warmup 0"),
        (&dying, THREE, "bw write,send -b --threads 2 --warmup 30"),
        (&dying, THREE, "lat send,read --warmup 0 --api mlx5"),
        (THREE, &dying, "bw write-imm,read --reversed --warmup 0"),
    ] {
        let hosts = TwoHosts::unlike(&place, client, server);
        let said = ["1 of 3 rails failed (mlx5_1 to mlx5_1)", "retry counter exceeded", "FAILED"];
        let report = hosts.run(&format!("{command} {QUICK} --timeout 3s")).exits(1).says(&said).json();
        assert_eq!((column(&report, "/status"), &report["complete"]), (json!(["failed", "failed"]), &json!(true)));
        for result in results(&report) {
            assert_eq!(of_rails(result, "/status"), json!(["ok", "failed", "ok"]));
            assert_eq!(of_rails(result, "/verified"), json!([true, null, true]));
            assert_eq!(number(&result["messages"]), 2.0 * number(&result["rails"][0]["messages"]));
        }
        assert_eq!(results(&report)[1]["rails"][1]["messages"], Value::Null);
    }
    // On UD the sender sees no error, and on UC a plain write leaves only its bytes.
    for (command, said) in [("bw send -c ud", "none of 40 messages arrived"), ("bw write -c uc", "no message arrived")]
    {
        let hosts = TwoHosts::unlike(&place, &dying, THREE);
        let report =
            hosts.run(&format!("{command} {QUICK} --warmup 30")).exits(1).says(&["(mlx5_1 to mlx5_1)", said]).json();
        assert_eq!(of_rails(&results(&report)[0], "/status"), json!(["ok", "failed", "ok"]));
    }
    place.write("s.toml", "[[case]]\nscenario = 'bw'\nop = 'write'\n");
    let resume = |client: &str, more: &str| {
        let run = format!("modelcard rdmabench run s.toml --local {QUICK} --warmup 0 --json r.json {more}");
        place.run(&format!("MODELCARD_DEVICES='{client}' {run}"))
    };
    resume(&dying, "").exits(1);
    resume(THREE, "--resume").ok();
    let all_dying = TwoHosts::unlike(&place, "ib,net=1,dies=20 ib,net=2,dies=20", THREE);
    let report =
        all_dying.run(&format!("bw write {QUICK} --warmup 0")).exits(1).says(&["retry counter exceeded"]).json();
    assert_eq!(
        (of_rails(&results(&report)[0], "/status"), &report["complete"]),
        (json!(["failed", "failed"]), &json!(false))
    );
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_rail_that_is_down_or_reaches_nothing_is_named() {
    let place = here();
    let down = THREE.replace("net=2", "net=2,down");
    let astray = THREE.replace("net=2", "net=9");
    for (client, server, rails, said) in [
        (THREE, &*down, "all", "the server's mlx5_1 is down"),
        (&down, THREE, "all", "the client's mlx5_1 is down"),
        (&down, &down, "mlx5_0,mlx5_1,mlx5_2", "the client's mlx5_1 is down"),
        (THREE, &astray, "all", "mlx5_1 reaches none"),
    ] {
        let hosts = TwoHosts::unlike(&place, client, server);
        let report =
            hosts.run(&format!("bw write -n 9 --rails {rails}")).exits(1).says(&["1 of 3 rails failed", said]).json();
        assert_eq!(of_rails(&results(&report)[0], "/messages"), json!([9, 9, null]));
    }
    let no_manager = format!("ib,init,count=2 {MANAGEMENT}");
    TwoHosts::new(&place, &no_manager)
        .run("bw write --rails all")
        .exits(1)
        .says(&["no rail connects", "subnet manager"]);
    let hosts = TwoHosts::new(&place, &down);
    hosts
        .run("bw write -n 9 --rails all")
        .ok()
        .says(&["left out (the client's mlx5_1 is down, the server's mlx5_1 is down)"]);
    for (command, said) in [
        ("bw write --rails mlx5_0,mlx5_7", "\"mlx5_7\", which is not an RDMA device"),
        ("bw write --rails all,mlx5_0", "write all alone"),
        ("bw write --rails all -d mlx5_0", "leave out -d"),
        ("getput --rails all", "`getput` takes no --rails: it runs on one port"),
        ("check --rails all", "try every rail with `rdmabench accept`"),
    ] {
        hosts.run(command).exits(2).says(&[said]);
    }
}

#[test]
fn an_interrupted_run_keeps_each_rails_figures() {
    let place = here();
    let run = "MODELCARD_DEVICES=ib,count=2 MODELCARD_WITNESS=witness modelcard rdmabench bw write --local --rails all";
    let job = place.start(&format!("{run} -D 100 --warmup 0 --json r.json"));
    // Two probes and two rails, at each end.
    eventually(|| (place.read("witness").matches("\"rts\"").count() >= 8).then_some(())).unwrap();
    std::thread::sleep(std::time::Duration::from_secs(1));
    job.signal("INT");
    job.wait().exits(130);
    let report = place.json("r.json");
    let result = &results(&report)[0];
    assert_eq!(of_rails(result, "/status"), json!(["interrupted", "interrupted"]));
    let messages = of_rails(result, "/messages");
    assert!(number(&messages[1]) > 0.0 && sum(&messages) == number(&result["messages"]), "{result}");
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn two_rails_run_between_two_guests_and_one_outlives_the_other() {
    let (server, client) = guests();
    let second_rail =
        "ip address add 198.51.100.$GUEST/24 dev eth1; ip link set eth1 up; rdma link add rxe1 type rxe netdev eth1";
    let undo = "rdma link delete rxe1; ip link set eth1 down; ip address flush dev eth1";
    let _changes = [&server, &client].map(|guest| guest.change(second_rail, undo));
    let (_server, target) = server.serve("");
    let report = client.measure(&format!("bw write,send {target} {QUICK} --rdma-cm"));
    assert_all_verified(&report, 2);
    let written = &results(&report)[0];
    assert_eq!(of_rails(written, "/server_device"), json!(["rxe0", "rxe1"]));
    assert!(
        of_rails(written, "/counters/client/sent_pkts").as_array().unwrap().iter().all(|sent| number(sent) >= 160.0)
    );

    let job = client.start(&format!("rdmabench bw send {target} {QUICK} --wait event --repeat 5000 --json r.json"));
    job.await_text("rxe1 to rxe1");
    server.run("ip link set eth1 down").ok();
    job.await_count("1 of 2 rails failed (rxe1 to rxe1)", 2);
    job.signal("INT");
    job.wait().exits(130);
    let report = client.json("r.json");
    let after = results(&report).iter().rfind(|result| result["status"] == "failed").unwrap();
    assert_eq!((of_rails(after, "/verified"), &after["messages"]), (json!([true, null]), &json!(40)));
}
