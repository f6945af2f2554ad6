//! `mesh collective`: its sums, its figures, its tables, and its failures.

use crate::support::*;

pub const ALL: &str = "all-reduce,all-gather,reduce-scatter,broadcast,all-to-all,sendrecv";

/// Modelled hosts named node0 and so on, each with the variables of `host`, which may use its rank `r`. It ends as rank
/// 0 does, and each other leaves its output and its exit status in a file such as out1.
pub fn ranks(place: &Place, count: u32, host: &str, arguments: &str) -> Ran {
    let rank = format!(
        "SLURMD_NODENAME=node$r MODELCARD_HOST=$r {host} modelcard rdmabench mesh {arguments} --ranks {count} --rank $r \
         --coordinator 127.0.0.1:{} --json r.json",
        free_port()
    );
    let others = format!("for ((r = 1; r < {count}; r++)); do ({rank}; echo exit $?) >out$r 2>&1 & done");
    place.run(&format!("rm -f r.json; modelcard true; {others}; r=0; {rank}; status=$?; wait; exit $status"))
}

#[test]
fn every_collective_verifies_on_shm() {
    let place = shared::here();
    for (count, options) in [
        (2, "-s 1K,9M"),
        (3, "-s 100004,7M --gpus-per-host 3"),
        (8, "-s 1K,2M"),
        (3, "-s 1K,1000K -q 3 --split-data --adaptive-routing --channels 5"),
        // All-to-all then has two batches.
        (11, "-s 400K -q 3"),
    ] {
        let report =
            place.measure(&format!("mesh collective {ALL} --local --ranks {count} -d shm --verify -n 2 {options}"));
        assert_all_verified(&report, if count == 11 { 6 } else { 12 });
        assert!(
            results(&report).iter().all(|result| result["latency"]["count"] == 2 * count && result["messages"] == 2)
        );
    }
}

#[test]
fn every_collective_verifies_on_two_rails_in_host_and_gpu_memory() {
    let place = shared::here();
    let host = "MODELCARD_DEVICES='ib,net=0,switch=1 ib,net=1,switch=2' MODELCARD_GPUS='cuda,switch=1 cuda,switch=2'";
    for (count, api) in [(2, "post"), (3, "mlx5"), (8, "wr")] {
        ranks(&place, count, host, &format!("collective {ALL} -s 1M -n 2 --verify --gpu none,cuda --api {api}")).ok();
        let report = place.json("r.json");
        assert_all_verified(&report, 12);
        let on_gpus = results(&report).iter().find(|result| result["params"]["gpu"] == "cuda").unwrap();
        assert_eq!(["rails", "gpus_per_host"].map(|key| number(&on_gpus["params"][key])), [2.0, 2.0]);
        assert_ne!(on_gpus["gpus"][0]["index"], on_gpus["gpus"][1]["index"]);
        assert_eq!(on_gpus["collective"]["hops"].as_array().unwrap().len() as u32, 2 * count);
    }
}

#[test]
#[ignore = "needs a newer rdma-core; scripts/test runs it"]
fn every_collective_verifies_on_efa() {
    let place = shared::here();
    let host = format!("MODELCARD_DEVICES=efa,count=2 {}", crate::efa::newer_library(&place));
    ranks(&place, 3, &host, &format!("collective {ALL} -s 960,3M -n 3 --verify")).ok();
    assert_all_verified(&place.json("r.json"), 12);
    assert_eq!(column(&place.json("r.json"), "/params/transport"), json!(vec!["srd"; 12]));
}

#[test]
#[ignore = "needs the lab; scripts/test runs it"]
fn every_collective_verifies_between_two_guests() {
    let (first, second) = shared::guests();
    let command = |rank| {
        format!(
            "rdmabench mesh collective {ALL} -s 1K,384K -n 1 --verify --coordinator 192.0.2.1 --ranks 2 --rank {rank} --json r.json"
        )
    };
    [first.start(&command(0)), second.start(&command(1))].into_iter().for_each(|rank| _ = rank.wait().ok());
    assert_all_verified(&first.json("r.json"), 12);
}

#[test]
fn a_damaged_or_missing_slice_fails_the_run_and_names_its_hop() {
    let place = shared::here();
    for op in ALL.split(',') {
        for fault in ["corrupt", "drop"] {
            let run = format!("mesh collective {op} --local --ranks 3 -d shm -s 3M -n 3 --verify --layout nccl-tests");
            let ran = place.run(&format!("RDMABENCH_SHM_FAULT={fault}:write-imm:9 rdmabench {run}")).exits(1);
            ran.says(&["verification failed: from rank ", "element 0 of slice", "Out of bounds values : 1 FAILED"]);
        }
    }
}

#[test]
fn the_figures_are_those_of_nccl_tests() {
    let place = shared::here();
    let report = place.measure(&format!("mesh collective {ALL} --local --ranks 3 --gpus-per-host 2 -d shm -s 96K"));
    for (result, factor) in results(&report).iter().zip([10.0 / 6.0, 5.0 / 6.0, 5.0 / 6.0, 1.0, 5.0 / 6.0, 1.0]) {
        let (figures, algbw) = (&result["collective"], 98_304.0 / number(&result["collective"]["time_ns"]));
        assert_eq!((&figures["ranks"], &figures["gpus"], &result["messages"]), (&json!(3), &json!(6), &json!(20)));
        assert_eq!(figures["op"], result["name"]);
        // The slowest of three ranks.
        let mean_ns = number(&result["latency"]["mean_ns"]);
        assert_within(&figures["time_ns"], mean_ns, number(&result["latency"]["max_ns"]).min(3.0 * mean_ns));
        assert_within(&figures["algbw_gbytes_per_sec"], algbw * 0.999_999, algbw * 1.000_001);
        assert_within(&figures["busbw_gbytes_per_sec"], algbw * factor * 0.999_999, algbw * factor * 1.000_001);
        let of_rank_0 = figures["hops"].as_array().unwrap().iter().filter(|hop| hop["from"]["rank"] == 0);
        assert_eq!(of_rank_0.map(|hop| number(&hop["bytes"])).sum::<f64>(), number(&result["bytes"]));
    }
}

#[test]
fn each_reader_of_nccl_tests_finds_its_figures() {
    let place = shared::here();
    let run = "mesh collective all-gather --local --ranks 2 -d shm -s 8,1M..4M --layout nccl-tests --json r.json";
    let text = place.run(&format!("rdmabench {run} 2>&1")).ok().stdout;
    let report = place.json("r.json");
    let figure = |row: usize, key: &str| number(&results(&report)[row + 1]["collective"][key]);
    let lines = Vec::from_iter(text.lines());
    let last_with = |words: &str| lines.iter().rposition(|line| line.contains(words)).unwrap();

    // SuperBench
    let table = &lines[last_with("out-of-place") + 1..last_with("Out of bounds values")];
    let heading = table.iter().find(|line| line.contains("time") && line.contains("busbw")).unwrap();
    let heading = Vec::from_iter(heading[1..].split_whitespace());
    let rows = Vec::from_iter(table.iter().filter(|line| line.trim_start().starts_with(|c: char| c.is_ascii_digit())));
    assert_eq!((heading[0], rows.len()), ("size", 3));
    for (place, row) in rows.iter().enumerate() {
        let cells = Vec::from_iter(row.split_whitespace());
        assert_eq!((cells[0], cells[1]), (&*(1 << (20 + place)).to_string(), &*(1 << (17 + place)).to_string()));
        for (name, key, scale) in
            [("time", "time_ns", 1e-3), ("algbw", "algbw_gbytes_per_sec", 1.0), ("busbw", "busbw_gbytes_per_sec", 1.0)]
        {
            for (at, _) in heading.iter().enumerate().filter(|(_, word)| **word == name) {
                let (read, right) = (cells[cells.len() - (heading.len() - at)], figure(place, key) * scale);
                assert!((read.parse::<f64>().unwrap() - right).abs() <= 0.005 + right * 1e-3, "{row}");
            }
        }
    }
    // Azure's checks, and then OCI's and Google's
    let line = lines.iter().find(|line| line.contains("bandwidth")).unwrap();
    let mean = (0..3).map(|row| figure(row, "busbw_gbytes_per_sec")).sum::<f64>() / 3.0;
    let sixth = line.split_whitespace().nth(5).unwrap();
    assert!((sixth.parse::<f64>().unwrap() - mean).abs() < 1e-6, "{line}");
    assert_eq!(*line, format!("# Avg bus bandwidth    : {sixth}"));
}

#[test]
fn limits_comparisons_histories_suites_and_soaks_take_collectives() {
    let place = shared::here();
    let mesh = "rdmabench mesh --local --ranks 3";
    place.write(
        "s.toml",
        "[[case]]\nscenario = 'collective'\nop = 'all-reduce'\nsize = '48K,96K'\nchannels = 1\nrepeat = 2\n\
         expect = { busbw = '> 0.001MB/s' }\n[[case]]\nscenario = 'bw'\nop = 'write'\niters = 10\n",
    );
    place.run(&format!("{mesh} run s.toml -d shm --json a.json")).ok();
    place.run("rdmabench run s.toml --local -d shm").exits(2).says(&["use `rdmabench mesh run`"]);
    let mut report = place.json("a.json");
    assert_eq!((results(&report).len(), report["mesh"]["cases"].as_array().unwrap().len()), (4 + 6, 1));
    for (name, busbw) in [("a.json", 2.0), ("b.json", 1.0)] {
        for result in report["results"].as_array_mut().unwrap().iter_mut().filter(|it| it["scenario"] == "collective") {
            result["collective"]["busbw_gbytes_per_sec"] = json!(busbw + number(&result["repeat"]) * 2e-3);
        }
        place.write(name, report.to_string());
    }
    place.run("rdmabench compare a.json b.json").exits(3).says(&["all-reduce", "busbw", "2.003 GB/s", "-49.9%"]);
    place.run("rdmabench history a.json b.json").says(&["all-reduce", "1.003 GB/s"]);
    place.run("rdmabench show a.json --format csv").ok().says(&[",time_ns,algbw_gbytes_per_sec,busbw_gbytes_per_sec,"]);

    let one = format!("{mesh} collective sendrecv -d shm -s 64K");
    place
        .run(&format!("{one} --expect 'busbw>=900GB/s'"))
        .exits(3)
        .says(&["expected busbw_gbytes_per_sec >= 900.0 GB/s"]);
    place.run(&format!("{one} -D 600ms --interval 200ms --verify --jsonl lines --json r.json")).ok().says(&["busbw"]);
    let lines: Vec<Value> = place.read("lines").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.len() > 1 && number(&lines[0]["collective"]["busbw_gbytes_per_sec"]) > 0.0);
    let total = place.json("r.json")["results"][0].take();
    // All ranks have ended with the same round, and each round is in one interval.
    assert_eq!(
        (number(&total["latency"]["count"]), &total["verified"]),
        (3.0 * number(&total["messages"]), &json!(true))
    );
    assert_eq!(
        lines.iter().map(|line| number(&line["latency"]["count"])).sum::<f64>(),
        number(&total["latency"]["count"])
    );
}

#[test]
#[ignore = "needs the plotting package; scripts/test runs it"]
fn a_sweep_is_drawn_and_256_ranks_run() {
    let report =
        here().measure("mesh collective all-reduce --local --ranks 256 -d shm -s 64K,1M -n 1 --verify --timeout 1min");
    assert_all_verified(&report, 2);
    assert_plots(&report, &["bus-bandwidth-by"]);
}

#[test]
fn the_ring_follows_the_topology() {
    let place = shared::here();
    place.write("t.conf", "SwitchName=a Nodes=node[0,2]\nSwitchName=b Nodes=node[1,3]\nSwitchName=top Switches=a,b\n");
    ranks(&place, 4, "", "collective all-reduce -s 64K -n 1 --verify --topology t.conf").ok();
    let hops = place.json("r.json")["results"][0]["collective"]["hops"].take();
    let names = hops.as_array().unwrap().iter().map(|hop| hop["from"]["hostname"].as_str().unwrap());
    assert_eq!(Vec::from_iter(names), ["node0", "node2", "node1", "node3"]);
    ranks(&place, 5, "", "collective all-reduce --topology t.conf").exits(2).says(&["has no host node4"]);
}

#[test]
fn bad_input_gets_its_cause_on_every_rank() {
    let place = shared::here();
    let two = "MODELCARD_DEVICES='ib,net=0 ib,net=1'";
    for (host, arguments, status, cause) in [
        ("MODELCARD_DEVICES=\"ib,net=0 $( ((r == 1)) || echo ib,net=1)\"", "", 2, "has 1 rail (mlx5_0), and rank 0"),
        ("MODELCARD_DEVICES=\"ib,net=0 ib,net=1$( ((r != 2)) || echo ,down)\"", "", 1, "'s mlx5_1 is down"),
        (two, "-s 80", 2, "80 B is too small for all-gather to divide among 6 GPUs; raise --size to 96 B"),
        (
            "NCCL_IB_HCA=mlx5_$((r == 2 ? 7 : 0))",
            "",
            1,
            "NCCL_IB_HCA=mlx5_7 names no device of this host, which has mlx5_0:1",
        ),
        ("NCCL_IB_TC=high", "", 2, "NCCL_IB_TC is \"high\"; set it to a number from 0 to 255"),
        ("MODELCARD_DEVICES=ib$( ((r != 1)) || echo ,dies=30)", "-s 3M --timeout 1s", 1, "of the hop from rank "),
    ] {
        ranks(&place, 3, host, &format!("collective all-gather {arguments}")).exits(status).says(&[cause]);
        for output in ["out1", "out2"].map(|name| place.read(name)) {
            assert!(output.contains(cause) && !output.contains("exit 0"), "{output}");
        }
    }
}

#[test]
fn a_rank_that_dies_in_a_round_is_named_everywhere_and_the_rounds_so_far_are_kept() {
    let place = here();
    for signal in ["KILL", "STOP"] {
        let port = free_port();
        let command = |rank| {
            format!(
                "rdmabench mesh collective all-reduce -d shm -s 4K -D 5min --interval 100ms --timeout 1s \
                 --coordinator 127.0.0.1:{port} --ranks 4 --rank {rank} --json r.json"
            )
        };
        let [leader, one, victim, three] = [0, 1, 2, 3].map(|rank| place.start(&command(rank)));
        leader.await_text("Z  ");
        victim.signal(signal);
        for rank in [leader, one, three] {
            rank.wait().exits(1).says(&["rank 2 (", ") was lost"]);
        }
        let report = place.json("r.json");
        assert_eq!((&report["results"][0]["status"], &report["complete"]), (&json!("failed"), &json!(false)));
        assert!(number(&report["results"][0]["collective"]["busbw_gbytes_per_sec"]) > 0.0);
        assert_eq!(report["mesh"]["lost_ranks"].as_array().unwrap().len(), 1);
    }
}
