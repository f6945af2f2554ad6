//! `scripts/try-hardware`, and the conformance rules that it runs.

use crate::ssh::with_sshd;
use crate::support::*;

#[track_caller]
fn assert_complete(file: &str, apis: &[&str], secrets: &[&str]) {
    let by_api = apis.iter().flat_map(|api| ["lat", "bw"].map(|kind| format!("{kind} --api {api} --verify")));
    let side_by_side = ["ib_write_bw", "ib_send_lat"]
        .map(|program| ["perftest", "rdmabench"].map(|tool| format!("{program}, {tool}")));
    for step in ["check".into(), "conformance".into()].into_iter().chain(by_api).chain(side_by_side.concat()) {
        assert!(file.contains(&format!("== {step}: ok")), "{step} in {file}");
    }
    assert!(file.contains("BW average") && file.contains("[hidden]"), "{file}");
    secrets.iter().for_each(|secret| assert!(!file.contains(secret), "{secret} in {file}"));
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_trial_between_two_guests_names_neither() {
    let (first, second) = guests();
    let _sshd = with_sshd(&first, &second);
    second.run("PATH=$PWD:$PATH try-hardware --remote-bin '~/a $(touch made) b' root@node1").ok();
    let file = second.read("rdmabench-hardware.txt");
    assert_complete(&file, &["post", "wr"], &["guest1", "guest2", "node1", "192.0.2", "192:00:02", "fe80", "5054"]);
    assert!(file.contains("== lat --api mlx5 --verify: not here") && !first.path("made").exists());
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn it_runs_on_the_model_card_and_fails_when_a_step_does() {
    let place = shared::here();
    // It stands in for a login on the second modelled host.
    place.write("ssh", "#!/bin/bash\nwhile [[ $1 != -- ]]; do shift; done\nMODELCARD_HOST=1 SSH_CONNECTION='::1 1 127.0.0.1 22' exec bash -c \"${*:3}\"\n");
    let trial = |settings: &str| {
        let script = "ip link set lo up; hostname secret-name; modelcard try-hardware --out file far-name";
        place.run(&format!(
            "chmod +x ssh; {settings} PATH=$PWD:$PATH:/usr/sbin unshare --map-root-user --net --uts bash -c '{script}'"
        ))
    };
    trial("MODELCARD_DEVICES='roce,rate=25 ib,count=2' TRY_HARDWARE_MESSAGES=200").ok();
    assert_complete(
        &place.read("file"),
        &["post", "wr", "mlx5"],
        &["secret-name", "far-name", "198.18.", "fe80", "LID 2"],
    );
    trial("MODELCARD_DEVICES=ib,down").exits(1);
    assert!(place.read("file").contains("== check: FAILED"));
}
