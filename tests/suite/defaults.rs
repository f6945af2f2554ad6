//! What a run asks of the card when it is given no options, and what it says of the card's counters.

use crate::modelcard::TwoHosts;
use crate::support::*;

#[test]
fn ordering_is_relaxed_wherever_no_memory_is_polled() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "ib");
    for (command, is_relaxed) in
        [("bw write", true), ("lat send", true), ("lat write-imm", true), ("quorum", true), ("lat write", false)]
    {
        let result = results(&hosts.measure(&format!("{command} -n 9")))[0].clone();
        assert!(hosts.witnessed("mr").iter().all(|mr| mr["relaxed_ordering"] == is_relaxed), "{command}");
        assert_eq!(
            (&result["params"]["relaxed_ordering"], warns(&result, "write_order")),
            (&json!(is_relaxed), !is_relaxed)
        );
    }
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn small_messages_cycle_through_a_page_on_every_api() {
    let place = here();
    let hosts = TwoHosts::new(&place, "ib");
    for api in ["post", "wr", "mlx5"] {
        // The self-check of --api mlx5 has an address of its own.
        let own = u64::from(api == "mlx5");
        for (options, addresses) in [
            ("-s 8 -l 1", 64),
            ("-s 130 -I 0 -l 1", 21),
            ("-s 8", 16),
            ("-s 8 -t 32", 16),
            ("-s 600 -l 8 -I 0", 6),
            ("-s 8 -q 2 -l 1", 128),
            ("-s 2049", 1),
        ] {
            hosts.measure(&format!("bw write --api {api} -n 700 {options}"));
            assert_eq!(hosts.last("totals")["remote_addresses"], addresses + own, "{api} {options}");
        }
        // Its WQE has an address vector where others have the address of their data.
        assert_eq!(
            results(&hosts.measure(&format!("bw send -c ud -s 0 --api {api} -n 400 --warmup 0")))[0]["lost_messages"],
            0
        );
    }
}

#[test]
fn a_deep_queue_gets_what_fits_or_is_told_the_most() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "ib,max_qp_wr=32768");
    let report = hosts.measure("bw write -t 8192 -s 64,256 --api post,wr -n 9");
    assert_eq!(column(&report, "/status"), json!(vec!["ok"; 4]));
    assert_eq!(column(&report, "/params/inline_bytes")[3], 0);
    hosts.run("bw write -t 8192 -s 256 -I 256 -n 9").exits(2).says(&["the most is 6553", "--depth", "--inline to 220"]);
    hosts.measure("bw write -t 6553 -s 256 -I 256 -n 9");
    hosts.measure("bw write -t 8192 -s 220 -I 220 -n 9");
}

#[test]
fn congestion_is_a_warning_and_does_not_fail_a_check() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "roce");
    let bw = "bw write -s 64 -n 1000";
    assert!(!warns(&results(&hosts.measure(bw))[0], "congestion"));
    for counter in ["np_cnp_sent", "rp_cnp_handled", "np_ecn_marked_roce_packets", "port_xmit_wait"] {
        let report = hosts.run_with(&format!("MODELCARD_TICK={counter}"), bw).ok().says(&[counter]).json();
        assert!(warns(&results(&report)[0], "congestion"), "{counter}");
    }
    hosts.run_with("MODELCARD_TICK=np_cnp_sent", "check").ok();
    hosts.run_with("MODELCARD_TICK=symbol_error", "check").exits(1);
}

#[test]
fn other_traffic_on_the_port_is_said_and_its_counters_are_not_compared() {
    let place = shared::here();
    let measure = |file: &str| {
        place.run(&format!("modelcard rdmabench load write -s 64 --rate 200 -n 100 --local --json {file}")).ok();
        warns(&results(&place.json(file))[0], "other_traffic")
    };
    assert!(!measure("alone.json"));
    let neighbour = place.start("modelcard rdmabench bw write -s 64K --local -D 20min");
    neighbour.await_text("server:");
    assert!(measure("beside.json"));
    place
        .run("rdmabench compare alone.json beside.json --exact-only")
        .ok()
        .says(&["packets_per_message is not compared"]);
}

/// Of the client: how its memory is registered, whether it sends inline, and how many addresses it names.
fn witnessed(place: &Place, command: &str) -> Value {
    // perftest listens on every address, so the two get a network of their own.
    let script = format!(
        "ip link set lo up; rm -f witness
        MODELCARD_HOST=1 timeout 100 modelcard {command} -F -n 100 &
        until grep -qs ':4853 0*:0000 0A' /proc/net/tcp*; do kill -0 $! || exit; sleep 0.02; done
        MODELCARD_WITNESS=witness modelcard {command} -F -n 100 127.0.0.1 && wait $!"
    );
    place.write("pair.sh", script);
    place.run("PATH=$PATH:/usr/sbin unshare --map-root-user --net bash pair.sh").ok();
    let events: Vec<Value> = place.read("witness").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let regions = events.iter().filter(|event| event["event"] == "mr");
    let mut access: Vec<_> = regions.map(|mr| json!([mr["access"], mr["relaxed_ordering"]])).collect();
    access.dedup();
    let totals = events.last().unwrap();
    json!({ "access": access, "inline": totals["inline_wqes"] != 0, "addresses": totals["remote_addresses"] })
}

#[test]
#[ignore = "needs perftest; scripts/test runs it"]
fn the_dialect_asks_the_card_for_what_perftest_does() {
    let place = shared::here();
    let each = ["write", "read", "send", "atomic"].map(|verb| ["bw", "lat"].map(|kind| format!("ib_{verb}_{kind}")));
    let small = ["write", "read", "send"].map(|verb| format!("ib_{verb}_bw -s 8"));
    let others = [
        "ib_write_bw -s 8 -I 64",
        "ib_write_bw -s 192 -q 2",
        "ib_write_bw -s 2048 --disable_pcie_relaxed",
        "ib_write_bw -s 8 -l 10 -Q 10",
        "ib_write_lat -s 220",
        "ib_write_lat -s 221",
        "ib_send_lat -s 236",
        "ib_send_lat -s 237",
        "ib_send_lat -s 188 -c UD",
        "ib_send_lat -s 189 -c UD",
    ];
    for command in each.as_flattened().iter().chain(&small).map(String::as_str).chain(others) {
        assert_eq!(
            witnessed(&place, &format!("rdmabench perftest {command}")),
            witnessed(&place, command),
            "{command}"
        );
    }
}
