//! Who gets into a server or a mesh by default, and for how long one client can keep others out.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

/// As a user runs it who has set nothing.
const PLAIN: &str = "env -u RDMABENCH_TOKEN rdmabench";
const STRANGER: &str = "env -u RDMABENCH_TOKEN XDG_CONFIG_HOME=$PWD/elsewhere rdmabench";

#[test]
fn a_plain_server_admits_its_own_user_and_no_stranger() {
    let place = shared::here();
    let (server, target) = place.serve_with(PLAIN, "");
    let lat = format!("lat send {target} -n 3");
    place.run(&format!("{STRANGER} {lat}")).exits(1).says(&["needs a token", "export RDMABENCH_TOKEN="]);
    let secret = place.read(".config/rdmabench/token");
    assert_eq!(place.path(".config/rdmabench/token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert!(secret.len() > 32 && !server.await_text("limits:").contains(secret.trim()));
    place
        .run(&format!("{PLAIN} {lat} && {PLAIN} perftest ib_read_lat -p {} -d shm 127.0.0.1 -n 5", port_of(&target)))
        .ok();
    // The variable comes before the file, and --token-file before both.
    place.run(&format!("rdmabench {lat}")).exits(1).says(&["the token is wrong"]);
    place.run(&format!("rdmabench {lat} --token-file .config/rdmabench/token")).ok();
    place.run(&format!("XDG_CONFIG_HOME=/none RDMABENCH_TOKEN={} rdmabench {lat}", secret.trim())).ok();

    let on_a_terminal = format!("script -qec '{PLAIN} serve -p 0 --bind 127.0.0.1 -d shm' /dev/null");
    place.start(&on_a_terminal).await_text(&format!("export RDMABENCH_TOKEN={}", secret.trim()));
    for options in ["--allow any", "--allow 127.0.0.1"] {
        let (_server, target) = place.serve_with(PLAIN, options);
        place.run(&format!("{STRANGER} lat send {target} -n 3 && {PLAIN} lat send {target} -n 3 && rdmabench lat send {target} -n 3")).ok();
    }
    assert!(!place.path("elsewhere").exists());
}

fn port_of(target: &str) -> &str {
    target.split([':', ' ']).nth(1).unwrap()
}

#[test]
fn a_server_that_can_write_no_file_has_a_token_for_its_run() {
    let place = shared::here();
    let (server, target) = place.serve_with("env -u RDMABENCH_TOKEN XDG_CONFIG_HOME=/proc/none rdmabench", "");
    let line = server.await_text("limits:").lines().find(|line| line.starts_with("export ")).unwrap().to_owned();
    place.run(&format!("{STRANGER} lat send {target} -n 3")).exits(1).says(&["printed there at the start"]);
    place.run(&format!("{line}; rdmabench lat send {target} -n 3")).ok();
}

#[test]
fn a_mesh_admits_the_ranks_that_share_its_home() {
    let place = shared::here();
    let mesh =
        format!("mesh lat read -n 3 -d shm --ranks 2 --coordinator 127.0.0.1:{} --join-timeout 1min", free_port());
    // It starts before there is a token to read.
    let stranger = place.start(&format!("{STRANGER} {mesh} --rank 1"));
    let first = place.start(&format!("{PLAIN} {mesh} --rank 0"));
    stranger.wait().exits(1).says(&["needs a token", "-x RDMABENCH_TOKEN"]);
    place.run(&format!("{PLAIN} {mesh} --rank 1")).ok();
    first.wait().ok();
    assert!(
        include_str!("../../packaging/mesh-accept.yaml")
            .contains("name: RDMABENCH_TOKEN\n              valueFrom:\n                secretKeyRef:")
    );
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn two_hosts_with_no_shared_home_get_to_a_result_by_the_messages_alone() {
    let (first, second) = shared::guests();
    let unset = "env -u RDMABENCH_TOKEN -u XDG_CONFIG_HOME";
    let (_server, target) = first.serve_with(&format!("{unset} rdmabench"), "");
    let lat = format!("rdmabench lat send {target} -n 3");
    let refusal = second.run(&format!("{unset} {lat}")).exits(1).stderr;
    let [there, here] = [1, 3].map(|place| refusal.split('`').nth(place).unwrap());
    let secret = first.run(there).ok().stdout;
    second.run(&format!("{}; {lat}", here.replace("THE_TOKEN", secret.trim()))).ok().says(&["3 msgs"]);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_session_gives_way_after_the_servers_limit_and_only_if_another_waits() {
    let place = here();
    let (_server, target) = place.serve("--max-time 500ms");
    for holder in
        ["lat read -D 1h --gap 50ms --interval 200ms --keep-going", "lat read -D 200ms --gap 50ms --repeat 9999"]
    {
        let running = place.start(&format!("rdmabench {holder} {target}"));
        running.await_text("server:");
        let waiting = place.run(&format!("rdmabench lat send {target} -n 3 --timeout 5s")).ok();
        waiting.says(&["busy with another client, ", "(127.0.0.1), until 20", "3 msgs"]);
        running.await_text("(127.0.0.1) is waiting");
    }
    place.run(&format!("rdmabench lat read {target} -D 1800ms --gap 50ms --interval 200ms")).ok();
}
