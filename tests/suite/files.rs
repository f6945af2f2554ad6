//! The user's files: none is replaced by mistake, and none is read without end.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

#[test]
fn no_output_replaces_an_input_or_a_log_of_perftest() {
    let place = shared::here();
    place.write("my.toml", "[[case]]\nscenario = 'lat'\nop = 'read'\niters = 5");
    place.write("token", "a secret of some length");
    let server = format!("rdmabench perftest ib_write_bw -d shm -n 5 -p {} --bind_source_ip 127.0.0.1", free_port());
    place
        .run(&format!("{server} >a.log & {server} 127.0.0.1 >b.log && wait $!; ln -s my.toml link; ln my.toml hard"))
        .ok();
    let contents = || place.run("cat a.log b.log my.toml token").ok().stdout;
    let before = contents();
    for command in [
        "import --json *.log",
        "import a.log --json ./a.log",
        "import - --json b.log <b.log",
        "run my.toml --local -d shm --json my.toml",
        "run my.toml --local -d shm --json link",
        "run hard --local -d shm --json my.toml",
        "mesh run my.toml -d shm --ranks 2 --rank 0 --coordinator 127.0.0.1 --json my.toml",
        "copy --local -d shm --file my.toml --dir . --file-name other --json my.toml",
        "lat read 127.0.0.1 -d shm --token-file token --json token",
        "check 127.0.0.1 -d shm --token-file token --json token",
        "lat read --local -d shm --json a.log",
        "perftest ib_write_bw -d shm 127.0.0.1 --json a.log",
    ] {
        place.run(&format!("rdmabench {command}")).exits(2).says(&["--json", "replace"]);
        assert_eq!(contents(), before, "{command}");
    }
    place.write("0.log", "Couldn't connect to node1:18515");
    place.run("rdmabench import --json *.log").exits(2).says(&["would replace 0.log"]);
    for outputs in ["--out_json_file a.log", "--out_json_file new --json ./new"] {
        let command = format!("rdmabench perftest ib_write_bw -d shm 127.0.0.1 --out_json {outputs}");
        place.run(&command).exits(2).says(&["--out_json_file would replace"]);
    }
    assert_eq!((contents(), place.run("head -c 8 0.log").stdout), (before, "Couldn't".into()));
    place.run("for _ in 1 2; do rdmabench import b.log --json r.json || exit; done").ok();
}

#[test]
fn a_copy_is_whole_and_no_more_open_than_its_source() {
    let place = shared::here();
    place.run("mkdir kept; echo secret >source").ok();
    let (_server, target) = place.serve("--dir kept --overwrite");
    for (source, stored) in [(0o600, 0o600), (0o4750, 0o640)] {
        place.run(&format!("chmod {source:o} source; rdmabench copy {target} --file source")).ok();
        assert_eq!(place.path("kept/source").metadata().unwrap().permissions().mode() & 0o7777 & !stored, 0);
    }
    for made_when_read in ["/proc/cpuinfo", "/sys/class/net/lo/mtu"] {
        place.run(&format!("rdmabench copy {target} --file {made_when_read}")).exits(2).says(&["save it with cat"]);
    }
    assert_eq!(place.run("ls -A kept").stdout, "source\n");
}

#[test]
fn each_kind_of_file_has_the_limit_that_the_manual_states() {
    let place = shared::here();
    let manual = place.run("cat $ROOT/docs/reference/command-line.md").stdout;
    // Reading any of these whole would break one of the caps, on memory and on processor time.
    let capped = |command: &str| place.run(&format!("ulimit -v 1000000 -t 2; rdmabench {command}")).exits(2);
    for (command, kind, limit, bytes) in [
        ("show FILE", "report", "2 GiB", 2u64 << 30),
        ("compare FILE FILE", "report", "2 GiB", 2 << 30),
        ("run quick --local -d shm --resume FILE", "report", "2 GiB", 2 << 30),
        ("import FILE", "log", "256 MiB", 256 << 20),
        ("run FILE --dry-run", "suite", "16 MiB", 16 << 20),
        ("serve --bind 127.0.0.1 --token-file FILE", "token", "1 MiB", 1 << 20),
    ] {
        assert!(manual.lines().any(|line| line.contains(kind) && line.ends_with(&format!("| {limit} |"))), "{kind}");
        place.run(&format!("truncate -s {} big", bytes + 1)).ok();
        capped(&command.replace("FILE", "big")).says(&[&format!("larger than {limit}, the limit for a {kind}")]);
        capped(&command.replace("FILE", "/dev/zero")).says(&["is it the right file?"]);
    }
    place.run("truncate -s 255M zeros").ok();
    capped("import zeros").says(&["holds no result"]);
    capped("show - < <(yes)").says(&["not an rdmabench report"]);
}
