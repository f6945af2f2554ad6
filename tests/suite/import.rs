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
    let place = here();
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
    let place = here();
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
        ("sed s/1000.00/1000,00/ log | rdmabench import -", "line 11: \"1000,00\" is not a number"),
        ("sed 's/ 92.50.*//' log | rdmabench import -", "line 24: this row has 3 of its 5 columns"),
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
fn a_halved_latency_is_never_compared_with_a_whole_one() {
    let place = here();
    place.write("log", LOG.replace("mlx5_0", "shm"));
    place
        .run("rdmabench import log log --json old.json; rdmabench compare old.json old.json --metric mean")
        .ok()
        .says(&["half a round trip"]);
    assert_eq!(column(&place.json("old.json"), "/repeat"), json!([[1; 5], [2; 5]].concat()));
    place.run("rdmabench lat send --local -d shm -s 2 -n 100 --repeat 2 --json new.json").ok();
    place.run("rdmabench compare new.json old.json").ok().says(&["which are not compared", "1 inconclusive"]);
    place
        .run("rdmabench bw read --local -d shm -n 100 --repeat 2 --json new.json; rdmabench compare new.json old.json")
        .says(&["gbits_per_sec"]);
}

#[test]
fn an_imported_case_meets_the_one_with_its_own_mtu() {
    let place = here();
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
