//! A server that is left running.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Duration;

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
fn the_protocols_page_has_every_message() {
    let place = shared::here();
    let listed = place.run(r"grep -rhzoP 'messages!\(\K[^)]*' $ROOT/crates/{link,run}/src | sed 's/<[A-Za-z]*>//g' | grep -aoE '\w+' | sort");
    let documented = place.run(r"grep -oP '^\| `\K[A-Z]\w+(?=` \|)' $ROOT/crates/link/PROTOCOL.md | sort");
    assert!(listed.stdout.contains("Hello\n"), "{listed:#?}");
    assert_eq!(listed.stdout, documented.stdout);
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn memory_is_released_after_each_client_on_rxe() {
    let (first, second) = shared::guests();
    let (server, target) = first.serve("");
    second.measure(&format!("bw send,write {target} -n 2 -s 64"));
    let before = footprint(&first, &server);
    second
        .run(&format!(
            "for op in send write read; do rdmabench bw $op {target} -n 2 -s 64 --working-set 16M || exit; done"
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

fn connect(target: &str) -> TcpStream {
    let stream = TcpStream::connect(target.split(' ').next().unwrap()).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    stream
}

/// Sends the bytes, and returns what the server says until it hangs up.
fn blurt(target: &str, bytes: &[u8]) -> String {
    let mut stream = connect(target);
    let mut answer = Vec::new();
    let _ = stream.write_all(bytes);
    if let Err(error) = stream.read_to_end(&mut answer) {
        assert_eq!(error.kind(), std::io::ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&answer).into_owned()
}

const PREAMBLE: &[u8] = b"rdmabench\0\0\0\0\0\0\x02";
const FIRST_PREAMBLE: &[u8] = b"rdmabench\0\0\0\0\0\0\x01";

fn frame(name: &str, body: &str) -> Vec<u8> {
    let body = format!("{name} {body}");
    [&(body.len() as u32).to_be_bytes()[..], &[2], body.as_bytes()].concat()
}

fn hello_of(release: &str) -> Vec<u8> {
    let timeout = json!({"secs": 1, "nanos": 0});
    let hello = json!({"release": release, "hostname": "x", "timeout": timeout, "nonce": vec![0; 16], "proof": null});
    [PREAMBLE, &frame("Hello", &hello.to_string())].concat()
}

fn admitted_then(rest: &[u8]) -> Vec<u8> {
    [&hello_of(env!("CARGO_PKG_VERSION")), rest].concat()
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn strangers_are_logged_and_dropped() {
    let place = shared::here();
    let (server, target) = place.serve("--allow any");
    for (bytes, logged) in [
        (b"GET / HTTP/1.0\r\n\r\n".to_vec(), "not rdmabench"),
        (b"rdmabench\0\0\0\0\0\0\x63".to_vec(), "protocol version 99"),
        (Vec::new(), "does not answer"),
        ([PREAMBLE, b"\x00\x01\x00\x00\x02"].concat(), "above the limit of 4.000 KiB"),
        (admitted_then(b"\x7f\x00\x00\x00\x02"), "above the limit of 4.000 MiB"),
        (admitted_then(&frame("Mail", "99")), "Mail where Request was due"),
        (admitted_then(&frame("Request", "[]")), "makes no sense"),
        (admitted_then(b""), "nothing was heard"),
    ] {
        blurt(&target, &bytes);
        server.await_text(logged);
        place.measure(&format!("lat send {target} -n 3"));
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_real_perftest_is_named_at_either_end_and_gets_past_no_token() {
    let (first, second) = shared::guests();
    [&first, &second].iter().for_each(|guest| guest.write("token", "secret"));
    let (server, target) = first.serve("--token-file token");
    second.run(&format!("timeout 60 ib_read_bw -F -p {} 192.0.2.1", target.split(':').nth(1).unwrap())).exits(1);
    server.await_text("the peer is perftest");
    second.measure(&format!("lat send {target} -n 3 --token-file token"));
    let _perftest = first.start("ib_write_bw -F");
    second.run("rdmabench lat send 192.0.2.1").exits(1).says(&["the peer is perftest", "--peer perftest"]);
}

#[test]
fn a_client_distrusts_its_server() {
    let place = here();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let challenge = json!({"Challenge": {"release": env!("CARGO_PKG_VERSION"), "nonce": vec![0; 16]}});
    let welcome = json!({"Welcome": {"hostname": "x\u{1b}[2J", "proof": null}});
    let welcome =
        [PREAMBLE, &frame("Greeting", &challenge.to_string()), &frame("Greeting", &welcome.to_string())].concat();
    place.write("token", "secret");
    for (options, rest, cause) in [
        ("", b"\x7f\x00\x00\x00\x02".to_vec(), "above the limit"),
        ("", frame("Introduction", "{}"), "makes no sense"),
        ("", Vec::new(), "nothing was heard"),
        ("--token-file token", Vec::new(), "does not know the token"),
    ] {
        let client = place
            .start(&format!("rdmabench lat send {} -d shm --timeout 500ms {options}", listener.local_addr().unwrap()));
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(&[&welcome[..], &rest].concat()).unwrap();
        assert!(!client.wait().exits(1).says(&[cause]).stderr.contains('\x1b'));
        let mut heard = Vec::new();
        let _ = stream.read_to_end(&mut heard);
        assert!(!String::from_utf8_lossy(&heard).contains("secret"));
    }
}

#[test]
fn only_allowed_clients_with_the_token_get_in() {
    let place = shared::here();
    [("token", "sesame\n"), ("saved", "\u{feff}sesame\r\n"), ("wrong", "barley")]
        .iter()
        .for_each(|(name, text)| place.write(name, text));
    let (server, target) = place.serve("--token-file token --allow 127.0.0.0/8");
    server.await_text("who may connect: 127.0.0.0/8, with the token");
    place.run(&format!("RDMABENCH_TOKEN= rdmabench lat send {target}")).exits(1).says(&["needs a token"]);
    place.run(&format!("rdmabench lat send {target} --token-file wrong")).exits(1).says(&["the token is wrong"]);
    assert!(!place.measure(&format!("lat send {target} -n 3 --token-file saved")).to_string().contains("sesame"));
    let (_server, target) = place.serve("--allow 192.0.2.0/24");
    place.run(&format!("rdmabench lat send {target}")).exits(1).says(&["--allow"]);
}

#[test]
fn each_limit_has_its_refusal() {
    let place = here();
    let (_server, target) = place.serve("--max-memory 8M --max-threads 1 --max-qps 4 --max-time 1s");
    for (options, option) in
        [("-s 16M", "--max-memory"), ("--threads 2", "--max-threads"), ("-q 5", "--max-qps"), ("-D 2s", "--max-time")]
    {
        place
            .run(&format!("rdmabench bw write {target} -D 10ms {options}").replace("-D 10ms -D", "-D"))
            .exits(2)
            .says(&[option]);
    }
    place.run(&format!("rdmabench bw write {target} -n 1T")).exits(1).says(&["--max-time"]);
}

#[test]
fn a_crowd_that_says_nothing_keeps_no_client_out() {
    let place = here();
    let (server, target) = place.serve("");
    let _crowd: Vec<_> = (0..70).map(|_| connect(&target)).collect();
    server.await_count("dropped", 6);
    // Each of the crowd has 3 s to speak, so a client that had to wait for a place would give up.
    place.measure(&format!("lat send {target} -n 3 --timeout 1s"));
}

#[test]
fn a_second_client_waits_and_does_not_disturb() {
    let place = here();
    let (_server, target) = place.serve("");
    let running = place.start(&format!("rdmabench bw send {target} -D 2s --verify"));
    running.await_text("server:");
    place.run(&format!("rdmabench lat send {target} --timeout 300ms")).exits(1).says(&["busy with another client"]);
    place.measure(&format!("lat send {target} -n 3"));
    running.wait().ok();
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_a_thousand_clients_leave_nothing_behind() {
    let place = shared::here();
    let (server, target) = place.serve("--allow any");
    let misdeeds =
        [b"hello\n".to_vec(), admitted_then(&frame("Request", "[]")), admitted_then(b"\xff\xff\xff\xff\x02")];
    let visit = |clients: std::ops::Range<usize>| {
        for client in clients {
            let command = format!(
                "rdmabench bw {} {target} --verify -s 16K -t 16",
                ["send", "read", "write", "write-imm"][client % 4]
            );
            match (client % 3, misdeeds.get(client / 3 % 4)) {
                (0, Some(bytes)) => _ = blurt(&target, bytes),
                (0, None) => _ = place.start(&format!("{command} -D 1min")).await_text("server:"),
                _ => _ = place.run(&format!("{command} -n 20")).ok(),
            }
        }
        footprint(&place, &server)
    };
    assert_no_growth(visit(0..10), visit(10..1000));
}

#[test]
fn another_release_is_refused_at_once_in_both_roles() {
    let place = shared::here();
    let remedy = "install the same release at both ends";
    let challenge = frame("Greeting", &json!({"Challenge": {"release": "9.1.0", "nonce": vec![0; 16]}}).to_string());
    let (server, target) = place.serve("");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for (as_client, as_server, said) in [
        (FIRST_PREAMBLE.to_vec(), FIRST_PREAMBLE.to_vec(), "(one with protocol version 1)"),
        (hello_of("9.1.0"), [PREAMBLE, &challenge].concat(), "another release of rdmabench (9.1.0)"),
    ] {
        blurt(&target, &as_client);
        server.await_text(said);
        // It would outlast the test, had it to wait for its timeout.
        let client = place.start(&format!("rdmabench lat send {} -d shm --timeout 1h", listener.local_addr().unwrap()));
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(&as_server).unwrap();
        client.wait().exits(1).says(&[said, remedy, env!("CARGO_PKG_VERSION")]);
    }
    server.await_count(remedy, 2);
    place.measure(&format!("lat send {target} -n 3"));
}
