//! What a pod of an Indexed Job finds: its index, and a coordinator whose name comes late. No cluster runs here.

use crate::mesh::isolated;
use crate::support::*;

fn manifests_arguments() -> String {
    let (_, from_arguments) = include_str!("../../packaging/mesh-accept.yaml").split_once("args:\n").unwrap();
    let lines =
        from_arguments.lines().map(|line| line.split('#').next().unwrap().trim()).filter(|line| !line.is_empty());
    lines.map_while(|line| line.strip_prefix("- ")).collect::<Vec<_>>().join(" ")
}

#[test]
#[ignore = "needs user namespaces; scripts/test runs it"]
fn the_manifests_command_waits_for_the_coordinators_name_and_for_late_pods() {
    let place = here();
    let pods = format!(
        "touch hosts; mount --bind hosts /etc/hosts
        pod() {{
            JOB_COMPLETION_INDEX=$1 unshare --uts sh -c \"hostname node$1; exec rdmabench {} -d shm -D 50ms --timeout 2s \
                --expect 'gbits_per_sec>=0.001' --json r$1.json\"
        }}
        pod 0 2>first.err & first=$!
        pod 1 & pod 2 &
        until grep -q 'waiting for the name' first.err; do kill -0 $first || exit; sleep 0.05; done
        echo 127.0.0.1 rdmabench-0.rdmabench >>hosts
        sleep 3; pod 3
        wait $first; status=$?; wait; cat first.err; exit $status",
        manifests_arguments()
    );
    place.write("pods.sh", pods);
    // Four pods that share this machine's cores may get either verdict.
    let ran = isolated(&place, "unshare --mount bash pods.sh");
    assert!([0, 3].contains(&ran.status) && place.json("r0.json")["complete"] == true, "{ran:#?}");
    let hosts = place.json("r0.json")["hosts"].clone();
    let names =
        hosts.as_array().unwrap().iter().map(|host| format!("{} {}", host["rank"], host["hostname"].as_str().unwrap()));
    assert_eq!(Vec::from_iter(names), ["0 node0", "1 node1", "2 node2", "3 node3"]);
}

#[test]
#[ignore = "needs user namespaces; scripts/test runs it"]
fn a_pod_says_what_it_lacks() {
    let place = shared::here();
    let pod = "JOB_COMPLETION_INDEX=1 rdmabench mesh accept -d shm --coordinator absent.invalid";
    isolated(&place, pod).exits(2).says(&["completions as --ranks"]);
    isolated(&place, &format!("{pod} --ranks 2 --join-timeout 100ms")).exits(1).says(&[
        "absent.invalid",
        "tried for 100",
        "--join-timeout",
    ]);
}

/// Stand-ins for the resolver, the clock and the monitor, which asks for each change of the pods in turn.
const AROUND_THE_DAEMON: &str = r#"
mkdir stubs
cat >stubs/getent <<'END'
#!/bin/sh
echo >>lookups
for pod in $(cat pods); do echo "$pod  STREAM name"; echo "$pod  DGRAM"; done
END
cat >stubs/sleep <<'END'
#!/bin/sh
exec /bin/sleep 0.02
END
cat >stubs/rdmabench <<'END'
#!/bin/sh
trap 'echo reloaded $(cat peers) >>log' HUP
trap 'echo ended >>log; exit 0' TERM
echo "$*" with $(cat peers) >>log
for pods in '127.0.0.2 127.0.0.1' '' '127.0.0.1 127.0.0.2' 127.0.0.3; do
    echo "$pods" >next; mv next pods; : >lookups
    until [ $(wc -l <lookups) -ge 3 ]; do sleep 1; done
done
touch finished
while :; do sleep 1; done
END
chmod +x stubs/*
echo 127.0.0.1 >pods
PATH=$PWD/stubs:$PATH sh daemon.sh & pod=$!
until [ -e finished ]; do kill -0 $pod || exit; sleep 0.05; done
kill $pod; wait $pod
"#;

#[test]
fn the_daemon_sets_peers_follow_its_pods_and_outlast_a_failed_lookup() {
    let (_, from_script) = include_str!("../../packaging/monitor.yaml").split_once("- |\n").unwrap();
    let place = shared::here();
    place.write("daemon.sh", from_script.split_once("ports:\n").unwrap().0);
    place.write("around.sh", AROUND_THE_DAEMON);
    place.run("bash around.sh").ok();
    let expected = [
        "monitor --peers @peers --prometheus :9518 with 127.0.0.1",
        "reloaded 127.0.0.1 127.0.0.2",
        "reloaded 127.0.0.3",
        "ended",
    ];
    assert_eq!(Vec::from_iter(place.read("log").lines()), expected);
}
