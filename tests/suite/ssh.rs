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
        "mkdir -p /run/sshd; install -m 600 key /dev/shm/key
        printf 'root:x:0:0::%s:/bin/sh\\nsshd:x:99:99::/run/sshd:/bin/false\\n' $PWD >/dev/shm/passwd
        echo 'root:*:1::::::' >/dev/shm/shadow; mount --bind /dev/shm/passwd /etc/passwd; mount --bind /dev/shm/shadow /etc/shadow
        ln -s $(command -v rdmabench) 'a $(touch made) b'
        for helper in Session Auth; do
            for path in {root}/usr/lib/openssh/sshd-${{helper,}}; do [ ! -e $path ] || echo Sshd${{helper}}Path $path; done
        done >sshd_config
        exec {root}/usr/sbin/sshd -De -f sshd_config -p 2222 -h /dev/shm/key -o AuthorizedKeysFile=$PWD/key.pub -o StrictModes=no -o PidFile=none"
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
    let (first, second) = guests();
    let _sshd = with_sshd(&first, &second);
    assert_all_verified(&second.run(&format!("{CLIENT} lat send {FAR_END} -n 5 --verify --json -")).ok().json(), 1);
    assert!(!first.path("made").exists());
    second
        .run(&format!("{CLIENT} lat send --ssh root@node1 --remote-bin absent"))
        .exits(1)
        .says(&["cannot run \"absent\"", "--remote-bin"]);
    second.run(&format!("{CLIENT} lat send --ssh 192.0.2.1")).exits(1).says(&["ssh cannot log in"]);
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_a_server_started_by_ssh_ends_with_its_client() {
    let (first, second) = guests();
    let _sshd = with_sshd(&first, &second);
    let await_none = |guest: &Place, word: &str| {
        guest
            .run(&format!(
                "for _ in {{1..100}}; do grep -qsa -e '{word}' /proc/[0-9]*/cmdline || exit 0; sleep 0.1; done; exit 1"
            ))
            .ok();
    };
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
    let place = here();
    for operands in ["--ssh=-oProxyCommand=x", "--ssh 'a;b'", "--ssh user@-x", "--ssh localhost --remote-bin=-c"] {
        place.run(&format!("rdmabench lat send -d shm {operands}")).exits(2).says(&["invalid value"]);
    }
}
