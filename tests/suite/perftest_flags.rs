//! The command lines of other people's scripts, between two rdmabench ends.

use crate::perftest::{on_loopback, table};
use crate::support::*;

fn events(place: &Place, kind: &str) -> Vec<Value> {
    let all = place.read("witness").lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
    all.into_iter().filter(|event| event["event"] == kind).collect()
}

#[test]
fn every_flag_of_perftests_help_is_taken_or_refused_for_what_it_is() {
    let place = shared::here();
    let help = place
        .run("rdmabench perftest ib_write_bw --help")
        .ok()
        .says(&["--connection=<RC/XRC/UC/UD/DC/SRD>", "--use_cuda=<N>"])
        .stdout;
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/start/perftest.md")).unwrap();
    for line in include_str!("../fixtures/perftest-6.29-flags.txt").lines().filter(|line| !line.starts_with('#')) {
        let long = line.split(' ').next_back().unwrap();
        if !help.split([' ', '=', '\n', ']']).any(|word| word == long) {
            place.run(&format!("rdmabench perftest ib_write_bw {long}")).exits(2).says(&["which rdmabench lacks"]);
        }
        assert!(line.split(' ').any(|flag| manual.contains(&format!("`{flag}`"))), "the manual lacks {line}");
    }
}

#[test]
fn lines_that_perftest_runs_run_with_a_note() {
    let place = shared::here();
    for (command, note) in [
        ("ib_write_bw -D 0.1 -n 1000 -t 16 -Q 64 -w 0.001M --force-link IB", "-Q 64 is lowered"),
        ("ib_write_bw -n 9 -z -c UC --use-null-mr", ""),
        ("ib_read_bw -n 9 -o 200", "-o 200 is lowered to 16"),
        ("ib_send_bw -n 9 -R -c UD -s 512 -x 3", "-x has no effect"),
    ] {
        let ran = on_loopback(&place, "modelcard", command).ok().says(&[note]);
        assert_eq!(table(&ran.stdout).1.len(), 1);
    }
    place.run("cp $(which rdmabench) ib_write_bw_nongdr; ./ib_write_bw_nongdr -V").ok().says(&["Version: "]);
    let both =
        format!("modelcard rdmabench perftest ib_send_bw -c UD -s 65536 -p {} --bind_source_ip 127.0.0.1", free_port());
    let server = place.start(&both);
    place.run(&format!("{both} 127.0.0.1")).exits(2).says(&["-s 65536 cannot be above the MTU"]);
    server.wait().exits(1);
}

#[test]
fn each_direction_and_each_port_has_its_figures() {
    let place = shared::here();
    on_loopback(&place, "modelcard", "ib_write_bw -n 50 -b --report-both --out_json").ok();
    let saved = place.json("perftest_out.json");
    assert!(["results", "results_local", "results_remote"].iter().all(|key| number(&saved[key]["BW_average"]) > 0.0));
    let ran = on_loopback(
        &place,
        "MODELCARD_DEVICES='ib ib ib' modelcard",
        "ib_write_bw -n 50 -O -d mlx5_1 --report-per-port",
    );
    let row = table(&ran.ok().says(&["-O runs on mlx5_1 and mlx5_2", "Dual-port       : ON"]).stdout).1.remove(0);
    // Each figure is printed to 0.01, from a time in whole nanoseconds.
    assert!(row[1] == 100.0 && (row[5] + row[7] - row[3]).abs() < 0.02 + 1e-5 * row[3], "{row:?}");
    let ran = on_loopback(&place, "REFNIC_LATENCY_NS=2000 refnic", "ib_read_lat -C").ok();
    assert!(table(&ran.stdout).1[0][4] >= 1000.0, "2 µs are thousands of ticks");
}

#[test]
fn an_ends_own_memory_and_path_are_as_its_flags_say() {
    let place = shared::here();
    place.write("pattern", "0x64636261,0x68676665\n");
    let run = |server: &str, client: &str| {
        let command = format!(
            "modelcard rdmabench perftest ib_write_bw -n 9 -s 4096 -p {} --bind_source_ip 127.0.0.1",
            free_port()
        );
        let server = place.start(&format!("{command} {server}"));
        place.write("witness", "");
        (place.run(&format!("MODELCARD_WITNESS=witness {command} {client} 127.0.0.1")), server.wait())
    };
    place.write("mapped", [b'.'; 3 * 4096]);
    run("--mmap=mapped --mmap-offset=4096", "--payload_file_path=pattern").0.ok();
    assert_eq!(place.read("mapped"), [".".repeat(4096), "abcdefgh".repeat(512), ".".repeat(4096)].concat());
    run("--mmap=mapped --mmap-offset=4096", "--payload_file_path=pattern --use-null-mr").0.ok();
    assert_eq!(place.read("mapped")[4096..8192], "\0".repeat(4096));
    run("--mmap=pattern", "").1.exits(2).says(&["give a larger file"]);
    run("", "-x 0 -q 3 --flow_label=5,0x7").0.ok();
    let labels =
        events(&place, "rts").into_iter().filter_map(|qp| qp["flow_label"].as_u64().filter(|label| *label > 0));
    assert_eq!(Vec::from_iter(labels), [5, 7, 5]);
    run("", "--dlid=999 -u 1 --retry_count=0").0.exits(1);
    run("", "--write_with_imm -e -X 1").0.ok();
    run("", "--write_with_imm -e -X 9999").0.exits(2).says(&["completion vectors"]);
}
