//! What a person sees on a terminal of 80 columns.

use crate::support::*;

/// The lines that `command` leaves on the screen, from both streams.
#[track_caller]
fn on_terminal(place: &Place, command: &str) -> Vec<String> {
    place.write("command", format!("stty cols 80 rows 24; {command}"));
    // A dumb terminal gets no progress bar and no colour.
    let ran = place.run("TERM=dumb script --quiet --command 'bash command' /dev/null").ok();
    let lines: Vec<_> = ran.stdout.lines().map(str::to_owned).collect();
    assert!(!lines.is_empty() && lines.iter().all(|line| line.chars().count() <= 80), "{command}:\n{}", ran.stdout);
    lines
}

/// Any long line is wrapped to fit, so its length alone does not show that a table was laid out.
#[track_caller]
fn assert_headings_are_one_line(place: &Place, lines: &[String]) {
    let piped = place.run("rdmabench show r.json").ok().stdout;
    let headings: Vec<_> = piped.lines().find(|line| line.contains("  p50")).unwrap().split_whitespace().collect();
    let is_headings = |line: &&String| !line.is_empty() && line.split_whitespace().all(|word| headings.contains(&word));
    assert_eq!(lines.iter().filter(is_headings).count(), 1, "{lines:#?}");
}

const MEASURING: [&str; 12] = [
    "lat send,read -s 8,4K -n 50 --verify --repeat 2",
    "bw send,write -s 8,1M -t 4,16 -Q 1,8 -c rc,ud -q 1,2 -n 9",
    "bw write -b --threads 2 -n 9",
    "load read:4K:70+write:1M:25+send:64:5 --rate 1k,2k -n 50",
    "capacity read:4K:7+write:64K:3 --slo 'p99<100ms' -D 5ms",
    "migrate --memory 1M",
    "getput --mode get,put -s 1K,64K -n 9",
    "copy --bytes 1M",
    "quorum --replicas 3 -n 9",
    "failover --method qp-flags,reregister -n 9",
    "run quick -D 1ms",
    "run workloads",
];

#[test]
#[ignore = "slow; scripts/test runs it"]
fn every_table_fits_and_so_does_its_report() {
    let place = shared::here();
    for command in MEASURING {
        for command in [&format!("{command} --local -d shm --json r.json"), "show r.json", "compare r.json r.json"] {
            let lines = on_terminal(&place, &format!("rdmabench {command}"));
            assert!(!lines.iter().any(|line| line.starts_with("error")), "{lines:#?}");
            if !command.starts_with("compare") {
                assert_headings_are_one_line(&place, &lines);
            }
        }
    }
}

#[test]
fn every_other_command_fits() {
    let place = here();
    let mesh = format!("rdmabench mesh bw write -d shm -n 9 --ranks 2 --coordinator 127.0.0.1:{}", free_port());
    for command in [
        "rdmabench check --local -d shm",
        "rdmabench devices -d shm",
        "refnic rdmabench devices",
        "rdmabench conformance -d shm",
        "rdmabench run sweep --dry-run",
        "rdmabench --help; rdmabench bw --help",
        "rdmabench bw write --local -d shm -t 4 -Q 64 -s 1,500",
        "rdmabench show $ROOT/tests/fixtures/report-v1-mesh.json",
        "rdmabench show $ROOT/tests/fixtures/report-v1.json --demand 400Gbit/s",
        "timeout 0.5 rdmabench serve -d shm -p 0 --bind 127.0.0.1",
        &format!("{mesh} --rank 1 & {mesh} --rank 0; wait"),
    ] {
        on_terminal(&place, command);
    }
}

#[test]
fn what_is_the_same_goes_above_and_a_pipe_keeps_every_column() {
    let place = here();
    let command = "rdmabench bw write --local -d shm -t 4,8 -Q 8 -s 8,64 -n 9 --verify";
    let lines = on_terminal(&place, command);
    assert_eq!(lines.iter().filter(|line| line.starts_with("bw write")).count(), 1, "{lines:#?}");
    let skipped = lines.iter().position(|line| line.contains("skipped")).unwrap() + 1;
    assert!(lines[skipped + 1].contains("bit/s"), "a skipped row is one line: {lines:#?}");
    let piped = place.run(command).ok().stdout;
    assert_eq!(piped.matches("\nbw write").count(), 4);
    assert!(["p99.9", "max", "latency is", "verified"].iter().all(|heading| piped.contains(heading)), "{piped}");
}

#[test]
fn no_name_reaches_the_terminal_as_an_escape() {
    let place = here();
    let name = "$'a\\e[2Jb'";
    place.run(&format!("mkdir kept; echo text >{name}")).ok();
    for command in [
        format!("show {name}"),
        format!("show {name}.absent"),
        format!("import {name}"),
        format!("run {name} --dry-run"),
        format!("copy --local -d shm --dir kept --file {name}"),
        format!("lat read --local -d shm -n 1 --json {name}/r.json"),
        format!("lat read --local -d {name}"),
        format!("lat {name}"),
        format!("devices {name}"),
    ] {
        let ran = place.run(&format!("rdmabench {command}"));
        let printed = ran.stdout + &ran.stderr;
        assert!(printed.contains("[2Jb") && !printed.contains('\x1b'), "{command}: {printed:?}");
    }
}
