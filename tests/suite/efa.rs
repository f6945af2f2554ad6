//! The real EFA provider, over the model card. Debian's cannot write, so the tests of writes fetch a newer one.

use crate::accept::findings;
use crate::mesh_accept::{UNTIMED, on_hosts};
use crate::modelcard::TwoHosts;
use crate::perftest_peer::on_a_model;
use crate::support::*;

const ANY_PACE: &str = "-D 100ms --skip stalls --expect 'gbits_per_sec>=0' --expect 'p50<=1s'";

pub fn newer_library(place: &Place) -> String {
    format!("LD_LIBRARY_PATH={}/lib", place.run("from-conda rdma-core=65.0").ok().stdout.trim())
}

/// Every message must be counted once, although the card has shuffled them.
fn assert_verifies_out_of_order(hosts: &TwoHosts, verbs: &str) {
    let cases = 2 * verbs.split(',').count();
    assert_all_verified(&hosts.measure(&format!("lat {verbs} -s 1,8928 -n 40 --verify")), cases);
    for (shape, each) in
        [("--verify", 500), ("--verify -b -q 2 -t 16", 2000), ("-l 8", 500), ("-t 5 --wait event", 500)]
    {
        let report = hosts.measure(&format!("bw {verbs} -s 1,8928 -n 500 --warmup 0 {shape}"));
        assert_eq!(column(&report, "/params/transport"), json!(vec!["srd"; cases]));
        for figure in ["/messages", "/details/posted", "/details/completions"] {
            assert_eq!(column(&report, figure), json!(vec![each; cases]), "{figure} with {shape}");
        }
        let is_whole = |result: &Value| result["details"].get("received").is_none_or(|count| *count == each);
        assert!(results(&report).iter().all(|result| is_whole(result) && result["verified"] != false), "{shape}");
        let totals = hosts.last("totals");
        assert_eq!(totals["wqes"], cases * each.min(1000), "{shape}");
        assert!(number(&totals["reordered"]) > 0.0, "{shape}");
    }
}

#[test]
fn sends_and_reads_verify_out_of_order() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "efa");
    assert_verifies_out_of_order(&hosts, "send,send-imm,read");
    assert_all_verified(&hosts.measure("bw send -c ud,srd -s 0,4K -n 100 --api post --verify"), 4);
    assert_all_verified(&hosts.measure("bw read -s 1M -n 20 -t 8 --verify"), 1);
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_writes_verify_out_of_order_with_a_newer_library() {
    let place = shared::here();
    let hosts = TwoHosts::with(&place, &newer_library(&place), "efa", "efa");
    assert_verifies_out_of_order(&hosts, "send,send-imm,read,write,write-imm");
    assert_all_verified(&hosts.measure("bw write,write-imm -s 64K,1M -n 20 -t 8 --verify"), 4);
    hosts.run("bw write -I 8").exits(2).says(&["takes only sends inline"]);
    hosts.run("check").ok().says(&["8928 bytes pass both ways", "writes carry"]);
    let report = hosts.measure(&format!("accept {ANY_PACE}"));
    let stream = results(&report).iter().find(|result| result["name"] == "bandwidth out").unwrap();
    assert_eq!(stream["params"]["op"], "write");
}

#[test]
fn an_open_loop_and_a_mix_give_each_completion_to_its_own_message() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "efa");
    for scenario in ["bw", "load --rate 200k"] {
        let report = hosts.measure(&format!("{scenario} read:64K:1+send:64:3 -n 2000 --warmup 0"));
        let parts = &report["results"][0][if scenario == "bw" { "details" } else { "load" }]["parts"];
        let totals = hosts.last("totals");
        assert_eq!([&parts[0]["messages"], &parts[1]["messages"]], [&totals["read"], &totals["send"]], "{scenario}");
        assert!(totals["wqes"] == 2000 && number(&totals["reordered"]) > 0.0);
    }
}

#[test]
fn the_card_is_described_as_what_it_is() {
    let place = shared::here();
    let listing = place.run("MODELCARD_DEVICES=efa modelcard rdmabench devices").ok();
    let listing = listing.says(&["100G EFA", "ud, srd", "read up to 1 GiB"]).stdout;
    let ran = TwoHosts::new(&place, "efa").run("bw send -n 10").ok();
    let (report, table) = (ran.json(), ran.says(&["EFA", "transport srd"]).stderr);
    assert!(["InfiniBand", "LID"].iter().all(|word| !listing.contains(word) && !table.contains(word)));
    assert_eq!(
        [&report["hosts"][1]["device"]["efa"], &report["results"][0]["params"]["size_bytes"]],
        [&json!(true), &json!(8928)]
    );
}

#[test]
fn what_the_card_lacks_is_refused_with_what_would_work() {
    let place = shared::here();
    for (arguments, advice) in [
        ("bw send -c rc", "has no rc transport; give -c one of ud, srd"),
        ("bw write", "has no write; it has send, read, send-imm. Writes need rdma-core 46"),
        ("bw fetch-add", "cannot carry fetch-add"),
        ("bw send -s 16K", "in a send; lower --size, or use read"),
        ("bw read -Q 4", "signals every request"),
        ("bw read --api post", "it has wr"),
        ("bw read --sges 2", "takes 1 SGE in a read"),
        ("lat send -t 2", "leave out --depth"),
        ("bw send --srq", "no shared receive queues"),
        ("bw send -R", "connects rc only"),
        ("bw send --multicast", "has no multicast"),
        ("getput", "getput runs on rc"),
        ("lat send --background send:64K", "in a send; lower its size, or use read"),
    ] {
        place.run(&format!("MODELCARD_DEVICES=efa modelcard rdmabench {arguments} --local")).exits(2).says(&[advice]);
    }
    TwoHosts::new(&place, "efa,count=2").run("bw send -R").exits(2).says(&["connects rc only"]);
}

#[test]
fn a_case_that_is_skipped_still_has_the_cards_transport() {
    let place = shared::here();
    let report = TwoHosts::new(&place, "efa").measure("bw send,write -n 10");
    assert_eq!(column(&report, "/status"), json!(["ok", "skipped"]));
    assert_eq!(column(&report, "/params/transport"), json!(["srd", "srd"]));
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn check_and_accept_use_the_verbs_that_the_card_has() {
    let place = here();
    for (devices, timed) in [("efa", "a read"), ("efa,noread,nowrite", "a send and its answer")] {
        let hosts = TwoHosts::new(&place, devices);
        hosts.run("check").ok().says(&["8928 bytes pass both ways", "has no write", "sends carry", timed]);
        // With fewer receives than sends, a receiver that fell behind would raise an error counter.
        let receives = hosts.witnessed("qp").into_iter().map(|qp| number(&qp["receives"]));
        assert!(receives.fold(0.0, f64::max) >= 1000.0);
        hosts.run(&format!("accept {ANY_PACE}")).ok().says(&["PASS", timed]);
    }
    let slow = TwoHosts::with(&place, "MODELCARD_PACE=1000", "efa", "efa");
    let report = slow.run("accept -D 200ms --skip stalls,latency,data").exits(3).json();
    assert!(findings(&report).iter().all(|finding| finding.starts_with("slow")), "{:?}", findings(&report));
}

#[test]
fn rails_are_paired_and_carry_gpu_memory() {
    let place = shared::here();
    let devices = ["efa,net=0,switch=1 efa,net=1,switch=2", "efa,net=1,switch=1 efa,net=0,switch=2"];
    let hosts = TwoHosts::with(&place, "MODELCARD_GPUS='cuda,switch=1 cuda,switch=2'", devices[0], devices[1]);
    let report = hosts.measure("bw send,read --rails all --gpu cuda -n 50 --verify");
    assert_all_verified(&report, 2);
    assert_eq!(column(&report, "/rails/0/server_device"), json!(["efa_1", "efa_1"]));
    assert_eq!(column(&report, "/messages"), json!([100, 100]));
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn mesh_accept_names_a_dead_card() {
    let place = shared::here();
    on_hosts(&place, 4, "d=(efa); ((r != 2)) || d=(efa,dies=1)", &format!("accept {UNTIMED}")).exits(3);
    assert_eq!(findings(&place.json("r.json")), ["unreachable node2 efa_0"]);
    on_hosts(&place, 2, "d=(efa)", "bw send -n 9").ok().says(&["transport srd"]);
}

#[test]
#[ignore = "needs perftest; scripts/test runs it"]
fn perftest_is_a_peer_in_both_roles() {
    on_a_model("MODELCARD_DEVICES=efa", &["ib_send_bw -c SRD -x 0 -n 200", "ib_read_lat -c SRD -x 0 -n 50"]);
}

#[test]
#[ignore = "needs perftest; scripts/test runs it"]
fn each_of_perftests_programs_is_a_peer_in_both_roles() {
    let mut commands = vec!["ib_send_lat", "ib_read_bw -q 2", "ib_read_bw -b", "ib_send_bw -b", "ib_send_lat -a"];
    let mut settings = "MODELCARD_DEVICES=efa".to_owned();
    // Debian's perftest cannot write on SRD, and a newer one needs the newer library.
    if std::env::var_os("PERFTEST_DIR").is_some() {
        commands.extend(["ib_write_bw", "ib_write_bw --write_with_imm", "ib_write_lat -I 0"]);
        settings = format!("{settings} {}", newer_library(&shared::here()));
    }
    on_a_model(&settings, &Vec::from_iter(commands.iter().map(|command| format!("{command} -c SRD -x 0 -n 50"))));
}
