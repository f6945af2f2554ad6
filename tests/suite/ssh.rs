//! `--ssh`, against a real sshd in a guest.

use crate::support::*;

/// Starts sshd on the first guest. `ssh node1` on the second then logs in there, by the configuration in its folder.
pub fn with_sshd<'a>(first: &'a Place, second: &Place) -> Job<'a> {
    let root = unpacked_sshd();
    first.run("ssh-keygen -qt ed25519 -N '' -f key").ok();
    second.write("key", first.read("key"));
    second.write("config", "Host node1\nHostName 192.0.2.1\nPort 2222\nIdentityFile /dev/shm/key\nStrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n");
    second.write("ssh", "#!/bin/sh\nexec /usr/bin/ssh -F config \"$@\"\n");
    second.run("chmod +x ssh; install -m 600 key /dev/shm/key").ok();
    let script = format!(
        "mkdir -p /run/sshd /dev/shm/far; install -m 600 key /dev/shm/key
        printf 'root:x:0:0::%s:/bin/sh\\nsshd:x:99:99::/run/sshd:/bin/false\\n' $PWD >/dev/shm/passwd
        echo 'root:*:1::::::' >/dev/shm/shadow; mount --bind /dev/shm/passwd /etc/passwd; mount --bind /dev/shm/shadow /etc/shadow
        ln -s $(command -v rdmabench) 'a $(touch made) b'
        for helper in Session Auth; do
            for path in {root}/usr/lib/openssh/sshd-${{helper,}}; do [ ! -e $path ] || echo Sshd${{helper}}Path $path; done
        done >sshd_config
        exec {root}/usr/sbin/sshd -De -f sshd_config -p 2222 -h /dev/shm/key -o AuthorizedKeysFile=$PWD/key.pub -o StrictModes=no -o PidFile=none -o SetEnv=TMPDIR=/dev/shm/far"
    );
    first.write("sshd.sh", script);
    let sshd = first.start("unshare --mount bash sshd.sh");
    sshd.await_text("Server listening");
    sshd
}

fn unpacked_sshd() -> String {
    let setup = concat!("source '", env!("CARGO_MANIFEST_DIR"), "/scripts/lib/setup.sh'; unpacked openssh-server");
    let output = std::process::Command::new("bash").args(["-c", setup]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

const CLIENT: &str = "PATH=.:$PATH rdmabench";
const FAR_END: &str = "--ssh root@node1 --remote-bin '~/a $(touch made) b'";

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn ssh_starts_a_server_or_says_why_not() {
    let (first, second) = shared::guests();
    let _sshd = with_sshd(&first, &second);
    assert_all_verified(&second.run(&format!("{CLIENT} lat send {FAR_END} -n 5 --verify --json -")).ok().json(), 1);
    assert!(!first.path("made").exists());
    second
        .run(&format!("{CLIENT} lat send --ssh root@node1 --remote-bin absent"))
        .exits(1)
        .says(&["cannot run \"absent\"", "--remote-bin"]);
    second.run(&format!("{CLIENT} lat send --ssh 192.0.2.1")).exits(1).says(&["ssh cannot log in"]);
}

/// Waits until no process's command line holds `word`.
#[track_caller]
fn await_none(place: &Place, word: &str) {
    let look = format!("grep -qsa -e '{word}' /proc/[0-9]*/cmdline || exit 0");
    place.run(&format!("for _ in {{1..100}}; do {look}; sleep 0.1; done; exit 1")).ok();
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_a_host_without_rdmabench_is_accepted_and_keeps_nothing() {
    let (first, second) = shared::guests();
    let _sshd = with_sshd(&first, &second);
    let accept = format!("{CLIENT} accept --ssh root@node1 --expect 'gbits_per_sec>=0.001' --skip stalls,latency");
    let assert_guest_is_clean = || {
        await_none(&first, "--attache[d]");
        first.run("rmdir /dev/shm/far && mkdir /dev/shm/far").ok();
    };
    second.run(&accept).ok().says(&["node1 has no rdmabench", "/dev/shm/far", "PASS"]);
    assert_guest_is_clean();
    for moment in ["has no rdmabench", "server: guest1"] {
        let client = second.start(&format!("{accept} -D 1min"));
        client.await_text(moment);
        client.signal("KILL");
        client.wait();
        assert_guest_is_clean();
    }
}

/// With an `ssh` that logs in here, as a host without rdmabench on which `setup` has been run.
fn to_a_bare_host(place: &Place, setup: &str, command: &str) -> String {
    let login = format!(
        "#!/bin/bash
        export PATH=$PWD/far-bin:/usr/bin:/bin TMPDIR=$PWD/'far $(touch made)' SSH_CONNECTION='127.0.0.1 1 127.0.0.1 22'
        mkdir -p far-bin \"$TMPDIR\"
        {setup}
        exec sh -c \"${{@: -1}}\""
    );
    place.write("ssh", login);
    place.run("rm -rf far-bin; chmod +x ssh").ok();
    format!("PATH=.:$PATH unshare --map-root-user --mount rdmabench {command} -d shm --ssh node1")
}

fn assert_nothing_is_left(place: &Place) {
    assert_eq!(place.path("far $(touch made)").read_dir().unwrap().count(), 0);
    assert!(!place.path("made").exists());
}

#[test]
#[ignore = "needs user namespaces; scripts/test runs it"]
fn this_program_is_sent_only_where_there_is_none() {
    let place = here();
    let installed = concat!("ln -s ", env!("CARGO_BIN_EXE_rdmabench"), " far-bin");
    for (setup, is_sent) in [("echo Welcome", true), (installed, false)] {
        let ran = place.run(&to_a_bare_host(&place, setup, "lat send -n 5 --verify --json -")).ok();
        assert_all_verified(&ran.json(), 1);
        assert_eq!(
            ran.stderr.contains(concat!("node1 has no rdmabench ", env!("CARGO_PKG_VERSION"), ", so this one")),
            is_sent,
            "{ran:#?}"
        );
        assert_nothing_is_left(&place);
    }
    // The first server must not give up while the others' copies are on their way.
    let slow = to_a_bare_host(&place, "sleep 1.2", "quorum -n 5 --timeout 1s --ssh node2 --ssh node3");
    place.run(&slow).ok();
    // With no file to remove, not even a kill of every process can leave one.
    let client = place.start(&to_a_bare_host(&place, "echo $$ >login.pid", "bw write -D 10min"));
    client.await_text("server: ");
    assert_nothing_is_left(&place);
    place.run("kill -KILL $(<login.pid) $(cat /proc/$(<login.pid)/task/*/children)").ok();
    client.wait().exits(1);
}

#[test]
#[ignore = "needs user namespaces; scripts/test runs it"]
fn a_host_that_cannot_run_the_copy_is_told_why() {
    let place = here();
    let stand_in = |name: &str, script: &str| format!("echo '{script}' >far-bin/{name}; chmod +x far-bin/{name}");
    let library = "$(realpath $(/sbin/ldconfig -p | grep -om1 '/.*libibverbs.so.1$'))";
    for (setup, said) in [
        (stand_in("uname", "echo riscv64"), ["it is riscv64", "Install the riscv64 package"]),
        ("mount -t tmpfs -o noexec none \"$TMPDIR\"".into(), ["which is noexec", "TMPDIR"]),
        ("mount -t tmpfs -o size=1m none \"$TMPDIR\"".into(), ["cannot store rdmabench", "No space left"]),
        ("TMPDIR=/absent".into(), ["cannot store rdmabench in /absent", "TMPDIR"]),
        (format!("mount --bind /dev/null {library}"), ["lacks a library", "libibverbs.so.1"]),
        (stand_in("head", "sleep 2"), ["passed nothing on to node1 for 1", "install rdmabench there"]),
    ] {
        place.run(&to_a_bare_host(&place, &setup, "lat send --timeout 1s")).exits(1).says(&said);
        assert_nothing_is_left(&place);
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_server_started_by_ssh_ends_with_its_client() {
    let (first, second) = shared::guests();
    let _sshd = with_sshd(&first, &second);
    for signal in ["INT", "KILL"] {
        let client = second.start(&format!("--default-signal {CLIENT} bw send {FAR_END} -D 10min"));
        client.await_text("server: guest1");
        first.run("grep -qsa -e '--attache[d]' /proc/[0-9]*/cmdline").ok();
        client.signal(signal);
        client.wait();
        await_none(&first, "--attache[d]");
        await_none(&second, "ConnectTimeou[t]");
    }
}

#[test]
fn a_host_is_never_an_option_or_shell_text() {
    let place = shared::here();
    for operands in ["--ssh=-oProxyCommand=x", "--ssh 'a;b'", "--ssh user@-x", "--ssh localhost --remote-bin=-c"] {
        place.run(&format!("rdmabench lat send -d shm {operands}")).exits(2).says(&["invalid value"]);
    }
}
