//! A server that is left running.

use crate::support::*;

/// Resident kilobytes, descriptors and threads.
fn footprint(place: &Place, server: &Job) -> [u64; 3] {
    let pid = server.pid();
    let script = format!(
        "awk '/VmRSS/ {{print $2}}' /proc/{pid}/status; ls /proc/{pid}/fd | wc -l; ls /proc/{pid}/task | wc -l"
    );
    // The thread that logged the last client may still be ending.
    let script =
        format!("for _ in {{1..100}}; do [ $(ls /proc/{pid}/task | wc -l) = 1 ] || sleep 0.05; done; {script}");
    let figures: Vec<_> = place.run(&script).ok().stdout.lines().map(|line| line.parse().unwrap()).collect();
    figures.try_into().unwrap()
}

#[track_caller]
fn assert_no_growth(before: [u64; 3], after: [u64; 3]) {
    assert!(after[0] <= before[0] + 1024 && after[1..] == before[1..], "from {before:?} to {after:?}");
}

#[test]
fn memory_is_released_after_each_client_on_rxe() {
    let (first, second) = guests();
    let (server, target) = first.serve("");
    second.measure(&format!("bw send,write {target} -n 2 -s 64"));
    let before = footprint(&first, &server);
    second
        .run(&format!(
            "for op in send write read; do rdmabench bw $op {target} -n 2 -s 64 --working-set 64M || exit; done"
        ))
        .ok();
    assert_no_growth(before, footprint(&first, &server));
    first.run(&format!("grep -E 'VmPin:\\s+0 kB' /proc/{}/status", server.pid())).ok();
}

#[test]
fn once_means_one_client_and_the_port_is_free_at_once() {
    let place = here();
    let (server, target) = place.serve("--once");
    place.measure(&format!("lat send {target} -n 10"));
    server.wait().ok();
    // The client comes first this time.
    let client = place.start(&format!("rdmabench lat send {target} -n 10"));
    client.await_text("nothing listens there");
    place.run(&format!("rdmabench serve --once --bind {target}")).ok();
    client.wait().ok();
}
