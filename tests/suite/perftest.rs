//! The dialect, held against Debian's perftest.

use crate::support::*;

const INSTALL: &str = "rdmabench perftest --install-links links >/dev/null";

/// The headings of a table, and the rows under them: what a script would read.
pub fn table(output: &str) -> (Vec<String>, Vec<Vec<f64>>) {
    let headings = output.lines().find(|line| line.contains("#bytes")).unwrap_or_default().replace("MB/sec", "MiB/sec");
    let rows = output
        .lines()
        .filter_map(|line| line.split_whitespace().map(|cell| cell.parse().ok()).collect::<Option<Vec<f64>>>());
    (headings.split_whitespace().map(Into::into).collect(), rows.filter(|row| !row.is_empty()).collect())
}

/// The server's output and the client's. `folder` holds the programs.
fn both_ends(first: &Place, second: &Place, folder: &str, command: &str) -> [Ran; 2] {
    let server = first.start(&format!("{folder}{command}"));
    first.run("for _ in {1..300}; do grep -qs ':4853 0*:0000 0A' /proc/net/tcp* && break; sleep 0.05; done");
    let client = second.run(&format!("{folder}{command} 192.0.2.1")).ok();
    [server.wait().ok(), client]
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn one_parser_reads_perftests_output_and_ours() {
    let (first, second) = shared::guests();
    first.run(INSTALL).ok();
    second.run(INSTALL).ok();
    for command in [
        "ib_send_bw -n 20 --report_gbits",
        "ib_write_bw -n 20 -b -s 4K",
        "ib_read_bw -n 20 -q 2 -s 512",
        "ib_atomic_bw -n 20 -A CMP_AND_SWAP",
        "ib_send_lat -n 5 -c UD -m 256",
        "ib_write_lat -n 20 -H",
        "ib_read_lat -n 20",
        "ib_atomic_lat -n 20 --output=latency",
    ] {
        let [_, theirs] = both_ends(&first, &second, "", &format!("{command} -F"));
        let [server, ours] = both_ends(&first, &second, "links/", &format!("{command} -F"));
        let outline = |ran: &Ran| {
            let (headings, rows) = table(&ran.stdout);
            (headings, rows.iter().map(|row| (row.len(), row.get(..2).map(<[f64]>::to_vec))).collect::<Vec<_>>())
        };
        assert_eq!(outline(&ours), outline(&theirs), "{}{}", ours.stdout, theirs.stdout);
        assert_eq!(table(&server.stdout), table(&ours.stdout));
        assert_eq!(
            ours.stdout.lines().last().unwrap().starts_with("---"),
            theirs.stdout.lines().last().unwrap().starts_with("---")
        );
        second.write("theirs.txt", &theirs.stdout);
        assert!(
            command.contains("--output")
                || results(&second.measure("import theirs.txt")).len() == table(&theirs.stdout).1.len()
        );
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn the_other_flags_take_effect_on_rxe() {
    let (first, second) = shared::guests();
    first.run(INSTALL).ok();
    second.run(INSTALL).ok();
    let run = |command: &str| {
        let [_, client] = both_ends(&first, &second, "links/", &format!("{command} --json r.json"));
        (client, second.json("r.json"))
    };
    let flags = "-n 40 -s 600 -t 8 -l 2 -q 2 -r 64 --recv_post_list 2 -I 0 -m 512 -u 20 --write_with_imm --use-srq --mr_per_qp -e \
                 --cqe_poll 4 --data_validation --perform_warm_up --ipv6 --numa_node 0 --cpu_util -W hw_counters/sent_pkts";
    let (client, report) = run(&format!("ib_write_bw {flags}"));
    assert_eq!(
        (
            table(&client.says(&["\thw_counters/sent_pkts=160\n"]).stdout).1[0].len(),
            &report["hosts"][0]["device"]["gid"]
        ),
        (6, &json!("2001:db8::2"))
    );
    assert_all_verified(&report, 1);
    let expected = json!({
        "op": "write-imm", "iters": 40, "size_bytes": 600, "depth": 8, "post_list": 2, "qps": 2, "recv_depth": 64,
        "recv_post_list": 2, "inline_bytes": 0, "mtu_bytes": 512, "qp_timeout": 20, "srq": true, "region_per_qp": true,
        "wait": "event", "poll_batch": 4,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&report["results"][0]["params"][key], value, "{key}");
    }
    let (client, report) = run("ib_send_lat -n 10 -U --latency_gap 20000 -z");
    assert!(client.stdout.contains("\n10, ") && number(&report["results"][0]["elapsed_ns"]) > 2e8);
    run("ib_write_bw -n 10 -R -x 3 -T 96").0.says(&["rdma_cm \tTOS    : 96\n", "rdma_cm chooses the GID"]);
    let (_, report) = run("ib_send_bw -s 64 -D 2 --rate_limit 100 --rate_units p --burst_size 10");
    assert_eq!(
        (&report["results"][0]["messages"], &report["results"][0]["params"]["warmup_ns"]),
        (&json!(100), &json!(500_000_000))
    );
}

/// A run on loopback, with the server on a free port.
pub fn on_loopback(place: &Place, prefix: &str, command: &str) -> Ran {
    let port = free_port();
    let command = format!("{prefix} rdmabench perftest {command} -p {port} --bind_source_ip 127.0.0.1");
    place.run(&format!(
        "mkdir -p server; (cd server; {command} &>log) & {command} 127.0.0.1; status=$?; wait; exit $status"
    ))
}

#[test]
fn figures_are_in_perftests_units() {
    let place = shared::here();
    let row = |prefix, command| table(&on_loopback(&place, prefix, command).ok().stdout).1.remove(0);
    let saved = |pointer| number(place.json("r.json")["results"][0].pointer(pointer).unwrap());
    let mebibytes = row("REFNIC_GBPS=100 refnic", "ib_write_bw --json r.json")[3];
    assert!((mebibytes - saved("/gbits_per_sec") * 1e9 / 8.0 / 1_048_576.0).abs() <= 0.0051 && mebibytes <= 11_925.0);
    // A read is a round trip, and perftest does not halve it.
    let micros = row("REFNIC_LATENCY_NS=2000 refnic", "ib_read_lat --json r.json")[4];
    assert!((micros - saved("/latency/p50_ns") / 1000.0).abs() <= 0.0051 && micros >= 2.0);
    let sweep = table(&on_loopback(&place, "refnic", "ib_write_bw -a -n 5").ok().stdout).1;
    assert!(sweep.iter().map(|row| row[0]).eq((1..=23).map(|power| 2f64.powi(power))));
    let printed = row("", "ib_send_lat -d shm --json r.json --out_json");
    let round_trip = number(&place.json("r.json")["results"][0]["latency"]["p50_ns"]);
    assert!((printed[4] - round_trip / 2000.0).abs() <= 0.0051 && printed[..2] == [2.0, 1000.0]);
    let saved = place.json("perftest_out.json");
    assert_eq!(
        (&saved["test_info"]["test"], number(&saved["results"]["t_typical"])),
        (&json!("Send_Latency_Test"), round_trip / 2000.0)
    );
}

#[test]
fn limits_fail_the_run_and_an_endless_one_goes_on() {
    let place = here();
    on_loopback(&place, "REFNIC_GBPS=10 refnic", "ib_write_bw -n 100 --report_gbits -w 11")
        .exits(3)
        .says(&["below the limit"]);
    on_loopback(&place, "REFNIC_GBPS=10 refnic", "ib_write_bw -n 100 -b --report-both -w 0.1 -y 0.0001")
        .ok()
        .says(&["Remote results"]);
    let ran = on_loopback(&place, "timeout 2", "ib_read_bw -d shm --run_infinitely -D 0.05").exits(124);
    assert!(table(&ran.stdout).1.len() >= 3);
}

#[test]
fn the_peak_is_never_above_what_the_link_carried() {
    let place = here();
    let _rivals = [(); 2].map(|()| place.start("sh -c 'while :; do :; done'"));
    for options in ["-s 8388608 -n 20", "-s 8388608 -n 200 -t 4", "-s 65536 -n 5000", "-s 4096 -n 20000"] {
        let ran = on_loopback(&place, "REFNIC_GBPS=100 refnic", &format!("ib_write_bw {options} --report_gbits")).ok();
        let [_, _, peak, average, _] = table(&ran.stdout).1[0][..] else { panic!("{ran:#?}") };
        assert!(average <= peak && peak <= 100.1, "{}", ran.stdout);
    }
}

#[test]
fn what_is_lacking_or_misplaced_is_refused_by_name() {
    let place = shared::here();
    for (command, said) in [
        ("ib_write_bw --use_neuron=0", "--use_neuron is for another kind of accelerator memory"),
        ("ib_write_bw -g", "-g is for the send programs"),
        ("ib_write_bw -c RawEth", "\"RawEth\" is not a transport that rdmabench has"),
        ("ib_write_bw --aes_xts", "--aes_xts is for an offload"),
        ("ib_write_bw --frobnicate", "rdmabench has no --frobnicate"),
        ("ib_send_lat -b", "-b is for the bandwidth programs"),
        ("ib_write_bw -H", "for the latency programs"),
        ("ib_write_bw --output=latency", "for the latency programs"),
        ("ib_write_bw -t 16 -l 64", "-l 64 is above -t 16"),
        ("raw_ethernet_bw", "is not a perftest program"),
    ] {
        place.run(&format!("rdmabench perftest {command} 127.0.0.1")).exits(2).says(&[said]);
    }
    place.run(&format!("{INSTALL}; {INSTALL}; ls links | wc -l; links/ib_read_lat -V")).ok().says(&["8\nVersion: "]);
    place
        .run(&format!("rm links/ib_send_bw; echo real >links/ib_send_bw; {INSTALL}"))
        .exits(2)
        .says(&["exists already"]);
}

#[test]
fn completions_and_the_manual_know_the_commands() {
    let place = shared::here();
    place
        .run("source <(rdmabench completions bash); complete -p rdmabench; rdmabench man")
        .ok()
        .says(&["_rdmabench", ".TH rdmabench"]);
    place.run("rdmabench man pages; cat pages/rdmabench-bw.1").ok().says(&[r"signal\-every"]);
}
