//! `import`

use crate::support::*;

const LOG: &str = "nightly run {id: 7}
---------------------------------------------------------------------------------------
                    RDMA_Write BW Test
 Dual-port       : OFF\t\tDevice         : mlx5_0
 Number of qps   : 2\t\tTransport type : IB
 Connection type : UC\t\tUsing SRQ      : OFF
 TX depth        : 64
 Mtu             : 1024[B]
---------------------------------------------------------------------------------------
 #bytes     #iterations    BW peak[MB/sec]    BW average[MB/sec]   MsgRate[Mpps]
 1024       5000             1100.00            1000.00\t\t   1.024000
Conflicting CPU frequency values detected: 1200.000000 != 2400.000000
 2048       5000             0.00               2000.00\t\t   1.024000
---------------------------------------------------------------------------------------
3 tests to go
                    Send Latency Test
 #bytes #iterations    t_min[usec]    t_max[usec]  t_typical[usec]    t_avg[usec]    t_stdev[usec]   99% percentile[usec]   99.9% percentile[usec]
#, usec
1, 1.01
 2       1000          1.01           9.50         1.25     \t       1.30        \t0.20   \t\t2.10    \t\t9.50
---------------------------------------------------------------------------------------
                    RDMA_Read BW Test
 #bytes     #iterations    BW peak[Gb/sec]    BW average[Gb/sec]   MsgRate[Mpps]
 65536      1000             93.00              92.50  \t\t   0.176430
                    Atomic FETCH_AND_ADD Latency Test
 #bytes        #iterations       t_avg[usec]    tps average
 8             500000            2.50           400000.00
";

const INVALID_JSON: &str = "{\ntest_info: {\ntest: Send_BW_Test,\nDevice: \"mlx5_0\",\nTX_depth : 100,\n},\nresults: {\n\
    MsgSize: 4096,\nn_iterations: 100,\nBW_peak: 40.00,\nBW_average: 32.77,\nMsgRate: 1.000000,\n},\n}\n";

fn figures(report: &Value) -> Value {
    let pointers = [
        "/name",
        "/params/size_bytes",
        "/messages",
        "/gbits_per_sec",
        "/messages_per_sec",
        "/latency/definition",
        "/latency/p50_ns",
        "/latency/mean_ns",
    ];
    results(report).iter().map(|result| json!(pointers.map(|pointer| result.pointer(pointer)))).collect()
}

#[test]
fn a_log_of_several_runs_imports_however_it_was_saved() {
    let place = shared::here();
    place.write("log", LOG);
    let expected = json!([
        ["bw write", 1024, 5000, 8.388608, 1_024_000.0, null, null, null],
        ["bw write", 2048, 5000, 16.777216, 1_024_000.0, null, null, null],
        ["lat send", 2, 1000, null, null, "half_round_trip", 1250, 1300.0],
        ["bw read", 65536, 1000, 92.5, 176_430.0, null, null, null],
        ["lat fetch-add", 8, 500_000, null, 400_000.0, "post_to_completion", null, 2500.0],
    ]);
    for filter in [
        "cat",
        "sed 's/$/\\r/'",
        "iconv -t UTF-16",
        "expand",
        "tr -s ' \\t' ' '",
        "sed 's/^/12:00:01 node1: /'",
        "sed 's/.*/\\x1b[32m&\\x1b[0m/'",
    ] {
        let report = place.run(&format!("{filter} <log | rdmabench import - --json -")).ok().json();
        assert_eq!(figures(&report), expected, "{filter}");
        let params = &report["results"][0]["params"];
        assert_eq!(
            json!(["qps", "transport", "depth", "mtu_bytes"].map(|key| &params[key])),
            json!([2, "uc", 64, 1024]),
            "{filter}"
        );
        assert_eq!(report["hosts"][0]["device"]["name"], "mlx5_0");
    }
}

#[test]
fn what_a_file_does_not_say_is_asked_for() {
    let place = shared::here();
    [("r.json", INVALID_JSON), ("number", "a remark\n1000.000000\n"), ("log", LOG)]
        .iter()
        .for_each(|(name, text)| place.write(name, text));
    for (command, said) in [
        ("rdmabench import r.json", "r.json, line 1: this does not say its unit"),
        ("rdmabench import r.json --unit mib", "contradicts the message rate"),
        ("rdmabench import number", "--program"),
        ("rdmabench import number --program ib_write_bw", "--size"),
        ("rdmabench import number --program ib_write_bw --size 8", "--unit"),
        ("head -c 90 r.json | rdmabench import -", "cut short"),
        ("sed s/1000.00/1000,00/ log | head -n 11 | rdmabench import -", "line 11: \"1000,00\" is not a number"),
        ("echo hello >other; rdmabench import log other", "other holds no result"),
        ("echo hello | rdmabench import -", "holds no result"),
        ("rdmabench import r.json --unit gbit --json ./r.json", "would replace"),
    ] {
        place.run(command).exits(2).says(&[said]);
    }
    assert_eq!(
        figures(&place.measure("import r.json --unit gbit")),
        json!([["bw send", 4096, 100, 32.77, 1e6, null, null, null]])
    );
    assert_eq!(
        place.measure("import number --program ib_write_bw --size 8 --unit mib")["results"][0]["gbits_per_sec"],
        8.388608
    );
}

#[test]
fn a_halved_latency_is_doubled_to_be_compared_with_a_whole_one() {
    let place = shared::here();
    place.write("log", LOG.replace("mlx5_0", "shm"));
    place
        .run("rdmabench import log log --json old.json; rdmabench compare old.json old.json --metric mean")
        .ok()
        .says(&["half a round trip"]);
    assert_eq!(column(&place.json("old.json"), "/repeat"), json!([[1; 5], [2; 5]].concat()));
    place.run("rdmabench lat send --local -d shm -s 2 -n 100 --repeat 2 --json new.json").ok();
    let compared = place.run("rdmabench compare new.json old.json --format json").says(&["are doubled"]).json();
    assert_within(&compared["cases"][0]["checks"][0]["candidate"], 2499.9, 2500.1);
    place
        .run("rdmabench bw read --local -d shm -n 100 --repeat 2 --json new.json; rdmabench compare new.json old.json")
        .says(&["gbits_per_sec"]);
}

#[test]
fn an_imported_case_meets_the_one_with_its_own_mtu() {
    let place = shared::here();
    let log = |mtu| {
        format!(
            "RDMA_Write BW Test\n Device : shm\n Mtu : {mtu}[B]\n#bytes #iterations BW peak[MB/sec] BW average[MB/sec]\n 8 5 1.0 1.0 0.1\n"
        )
    };
    place.write("log", log(1024) + &log(4096));
    place.run("rdmabench import log --json old.json; rdmabench bw write --local -d shm -s 8 -m 1024,4096 -n 9 --json new.json").ok();
    assert!(
        !place
            .run("rdmabench compare old.json new.json")
            .ok()
            .says(&["2 inconclusive"])
            .stdout
            .contains("mtu_bytes was")
    );
}

/// A place with the logs of `tests/fixtures/perftest-logs`.
fn with_logs() -> Place {
    let place = shared::here();
    place.run("cp -r $ROOT/tests/fixtures/perftest-logs/* .").ok();
    place
}

fn picked(report: &Value, pointers: &[&str]) -> Value {
    let of = |result: &Value| json!(Vec::from_iter(pointers.iter().map(|pointer| result.pointer(pointer))));
    results(report).iter().map(of).collect()
}

const HOST: &str = "/details/origin/host";

#[test]
fn each_result_keeps_its_host() {
    let place = with_logs();
    let report = place.measure("import pdsh-write-and-read.log");
    assert_eq!(
        picked(&report, &["/name", HOST, "/gbits_per_sec"]),
        json!([["bw write", "node1", 0.12884901888], ["bw read", "node2", 0.16701718528]])
    );
    assert_eq!(report["hosts"][1]["hostname"], "node2");
    assert_eq!(
        picked(&place.measure("import ansible.log"), &["/name", HOST, "/repeat"]),
        json!([["lat write", "node1", 1], ["bw write", "node2", 1], ["bw write", "node3", 1]])
    );
    assert_eq!(
        picked(&place.measure("import prefixed-json.log --unit mib"), &[HOST, "/messages_per_sec"]),
        json!([["node1", 177.0]])
    );
    place.write("numbers", "node1: Disabling dynamic polling\nnode2: 91.500000\nnode1: 92.500000\n");
    assert_eq!(
        picked(&place.measure("import numbers --program ib_write_bw --size 8 --unit gbit"), &[HOST, "/gbits_per_sec"]),
        json!([["node2", 91.5], ["node1", 92.5]])
    );
    // Without a prefix, the address tells.
    place.run("sed s/192:00:02:02/192:00:02:07/ tput-colour.log >other.log").ok();
    assert_eq!(
        picked(&place.measure("import tput-colour.log other.log tput-colour.log"), &[HOST, "/repeat", "/messages"]),
        json!([["192.0.2.2", 1, 200], ["192.0.2.7", 1, 200], ["192.0.2.2", 2, 200]])
    );
}

#[test]
fn a_queue_pair_0_a_group_and_an_efa_are_read_as_what_they_are() {
    let place = with_logs();
    let report = place.measure("import efa-both-ends.log");
    assert_eq!(picked(&report, &["/params/transport", "/gbits_per_sec"]), json!([["srd", 2.41]]));
    assert_eq!(
        [&report["hosts"][0]["device"]["efa"], &report["hosts"][0]["device"]["link_layer"]],
        [&json!(true), &json!("ethernet")]
    );
    assert_eq!(picked(&place.measure("import multicast.log"), &[HOST, "/params/multicast"]), json!([[null, true]]));
}

#[test]
fn both_ends_of_a_run_are_one_run() {
    let place = with_logs();
    for age in ["old", "new"] {
        place.run(&format!("rdmabench import both-ends-{age}.txt --json {age}.json")).ok().says(&["counts once"]);
    }
    assert_eq!(picked(&place.json("old.json"), &["/gbits_per_sec", "/params/depth"]), json!([[90.0, 128]]));
    place.run("rdmabench compare old.json new.json").exits(3).says(&["1 inconclusive", "single runs"]);
    place.run("head -n 21 both-ends-old.txt | sed s/90.00/89.00/g >server; tail -n +22 both-ends-old.txt >client").ok();
    for files in ["server client", "client server"] {
        assert_eq!(column(&place.measure(&format!("import {files}")), "/gbits_per_sec"), json!([90.0]));
    }
    let both = "rdmabench perftest ib_write_bw -d shm -n 5 --bind_source_ip 127.0.0.1";
    let both = format!("{both} -p {}", free_port());
    place
        .run(&format!("{both} >a.log & {both} 127.0.0.1 --out_json >b.log && wait $!; cat perftest_out.json >>b.log"))
        .ok();
    assert_eq!(column(&place.measure("import a.log b.log"), "/messages"), json!([5]));
}

#[test]
fn other_memory_devices_and_transports_are_other_cases() {
    let place = with_logs();
    let cases = |files: &str, setting: &str| {
        picked(&place.measure(&format!("import {files}")), &["/case", setting, "/gbits_per_sec"])
    };
    assert_eq!(cases("host-then-gpu.txt", "/params/gpu"), json!([[0, null, 200.0], [1, "cuda:0", 150.0]]));
    assert_eq!(cases("rc-then-srd.txt", "/params/transport"), json!([[0, "rc", 90.0], [1, "srd", 80.0]]));
    assert_eq!(cases("tos.txt", "/params/traffic_class"), json!([[0, 96, 90.0]]));
    let tos = place.read("tos.txt");
    place.write("rocm", format!("Using ROCm Device with ID: 3, Name: a\n{tos}{tos}"));
    assert_eq!(cases("rocm", "/params/gpu"), json!([[0, "rocm:3", 90.0], [1, null, 90.0]]));
    place.write("musa", format!("{tos}initializing MUSA\n{tos}"));
    assert_eq!(cases("musa", "/details/origin/other_memory"), json!([[0, null, 90.0], [1, "musa", 90.0]]));
    place.write("nic1", tos.replace("nic0", "nic1"));
    assert_eq!(cases("tos.txt nic1", "/details/origin/device"), json!([[0, "nic0", 90.0], [1, "nic1", 90.0]]));
    place.run("rdmabench import rc-then-srd.txt --json r.json >/dev/null; rdmabench show r.json").ok().says(&["srd"]);
    place.run("rdmabench bw write --local -d shm -c srd").exits(2).says(&["rc"]);
    place
        .run("rdmabench import rocm --json gpu.json; rdmabench import tos.txt --json host.json; rdmabench compare gpu.json host.json")
        .says(&["1 missing", "rocm:3"]);
}

#[test]
fn hosts_are_compared_each_with_itself() {
    let place = with_logs();
    let tos = place.read("tos.txt");
    let import = |name: &str, hosts: &[(&str, &str)]| {
        let of_host = |(host, gbits): &(&str, &str)| {
            String::from_iter(tos.replace("90.00", gbits).lines().map(|line| format!("{host}: {line}\n")))
        };
        place.write("log", String::from_iter(hosts.iter().map(of_host)));
        place.run(&format!("rdmabench import log --json {name}")).ok();
    };
    let compared = |files: &str| {
        let comparison = place.run(&format!("rdmabench compare {files} --format json")).json();
        let case = |case: &Value| {
            json!([
                case["label"],
                case["verdict"],
                case.pointer("/checks/0/candidate").map(|gbits| number(gbits).round())
            ])
        };
        Value::from_iter(comparison["cases"].as_array().unwrap().iter().map(case))
    };
    import("old.json", &[("a", "90.00"), ("b", "80.00"), ("c", "70.00")]);
    import("new.json", &[("d<i>", "60.00"), ("b", "81.00"), ("a", "91.00")]);
    assert_eq!(
        compared("old.json new.json"),
        json!([
            ["bw write, 64 KiB, host a", "inconclusive", 91.0],
            ["bw write, 64 KiB, host b", "inconclusive", 81.0],
            ["bw write, 64 KiB, host c", "missing", null],
            ["bw write, 64 KiB, host d<i", "new", null],
        ])
    );
    assert!(!place.run("rdmabench show new.json --format markdown").ok().stdout.contains('<'));
    place.run("rdmabench show old.json --format csv").ok().says(&[",host,device,", ",c,nic0,"]);
    place.run("rdmabench show old.json").ok().says(&["write at c nic0"]);
    import("a.json", &[("a", "90.00")]);
    import("b.json", &[("b", "90.00")]);
    place.run("rdmabench compare a.json b.json").ok().says(&["1 inconclusive", "host was a, and is b"]);
}

#[test]
fn no_row_is_left_out_in_silence() {
    let place = with_logs();
    place.write("log", LOG);
    for (filter, kept, said) in [
        ("sed s/1000.00/1000,00/ log", 4, "line 11: \"1000,00\" is not a number"),
        ("sed 's/ 92.50.*//' log", 4, "line 24: this row has 3 of its 5 columns"),
        ("sed 's/^ 2048/oops&/' log", 4, "line 13: this row does not start with a size"),
        ("cut -c 1-80 recorded/master-write_lat.txt", 1, "this row has more figures than its heading names"),
        ("(sed '17,$d' tos.txt; sed s/nic0/nic1/ tos.txt; tail -n 2 tos.txt; cat log)", 5, "line 33: two runs printed"),
        ("sed 10d log", 3, "line 12: this row is under no heading"),
        ("sed 11,13d log", 3, "line 3: this run has no row"),
        ("sed s/usec/cycles/g log", 3, "line 20: these latencies are in cycles"),
        ("sed s/UC/RawEth/ log", 3, "line 13: a report has no place for a run on the transport \"RawEth\""),
        ("(head -n 9 prefixed-json.log; cat log)", 5, "line 1: this JSON is cut short"),
        ("(cat tos.txt; echo 91.500000)", 1, "line 19: a bare number among tables"),
        ("sed '/^node2.*[#T]/d' pdsh-write-and-read.log", 1, "this row is under no heading"),
        ("(cut -c 8- pdsh-write-and-read.log; cat tos.txt)", 1, "line 52: two runs printed at once"),
    ] {
        let ran = place.run(&format!("{filter} | rdmabench import - --json -")).ok();
        assert!(ran.stderr.contains(said), "{filter}: {}", ran.stderr);
        assert_eq!(results(&ran.json()).len(), kept, "{filter}");
    }
    let cut = place.run("rdmabench import cut-mid-number.log --json -").ok();
    assert_eq!(picked(&cut.json(), &["/latency/p99_ns", "/latency/p999_ns"]), json!([[9_684_970, null]]));
    cut.says(&["cut-mid-number.log, line 24: this row is cut short"]);
    let whole = column(&place.measure("import recorded/debian-send_lat-all.txt"), "/latency");
    for fold in ["fold -w 80", "fold -s -w 80", "fold -b -w 80"] {
        let ran = place.run(&format!("{fold} recorded/debian-send_lat-all.txt | rdmabench import - --json -")).ok();
        assert_eq!(column(&ran.json(), "/latency"), whole, "{fold}");
    }
}
