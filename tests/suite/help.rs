//! Help, completion, and tips for those who type perftest's words.

use crate::support::*;

/// With operands that get it as far as looking for its peer, where there is none.
fn commands() -> Vec<(String, String)> {
    let port = free_port();
    let mut all = Vec::new();
    let cases = ["lat read", "bw write", "load write --rate 1k", "run quick", "accept", "kv"];
    let others = [
        "capacity write --slo p99=1ms",
        "tune write",
        "check",
        "migrate",
        "getput",
        "copy",
        "quorum",
        "failover",
        "setup",
    ];
    for line in cases.into_iter().chain(others) {
        let name = line.split(' ').next().unwrap();
        all.push((name.to_owned(), format!("{line} 127.0.0.1:{port} --timeout 1ms")));
        if cases.contains(&line) {
            let place = format!("--rank 1 --ranks 2 --coordinator 127.0.0.1:{port} --join-timeout 1ms");
            all.push((format!("mesh {name}"), format!("mesh {line} {place}")));
        }
    }
    all
}

/// A value for the flag, and any others that it needs. `None` for one that the operands have, or that would replace them.
fn sample(flag: &str, value_name: &str) -> Option<&'static str> {
    Some(match (flag, value_name) {
        ("help" | "local" | "ssh" | "remote-bin" | "port" | "timeout" | "rate" | "slo" | "resume", _) => return None,
        ("rank" | "ranks" | "coordinator" | "join-timeout", _) => return None,
        ("background", _) => "write:4K",
        ("background-from", _) => "both --background write:4K",
        _ if flag.starts_with("background-") => "1 --background write:4K",
        ("burst", _) => "2 --arrivals uniform",
        ("arrivals", _) => "uniform",
        ("gpu-registration", _) => "dmabuf --gpu cuda",
        ("signal-every" | "post-list", _) => "2 -t 4",
        ("mtu", _) => "1024",
        ("cpu", _) => "$(taskset -cp $$ | grep -o '[0-9]*$')",
        ("device", _) => "shm",
        ("pkey-index", _) => "0",
        ("quorum", _) => "1",
        ("size" | "chunk" | "page-size", _) => "4K",
        ("transport", _) => "rc",
        ("api", _) => "post",
        ("wait", _) => "event",
        ("timestamps", _) => "card",
        ("peer", _) => "perftest",
        ("pattern", _) => "ring",
        ("skip", _) => "data",
        ("require", _) => "rails=1",
        ("expect", _) => "'p99<=1s'",
        ("label", _) => "a=b",
        ("filter", _) => "write",
        ("mode", _) => "put",
        ("model", _) => "qwen3-235b",
        ("access", _) => "random",
        ("layout", _) => "rdmabench",
        ("step", _) => "create",
        ("pages", _) => "normal",
        ("op", _) => "read",
        ("register", _) => "once",
        ("method", _) => "reregister",
        ("rails", _) => "all",
        ("mix-file", _) => "sizes.txt",
        ("topology", _) => "tree",
        ("token-file" | "file", _) => "secret",
        ("file-name", _) => "copied --file secret",
        ("dir", _) => return None,
        (_, "") => "",
        (_, "<GPU>") => "cuda",
        (_, "<TIME>") => "200ms",
        (_, "<SHARE>") => "5%",
        (_, "<BYTES>") => "1M",
        (_, "<N>" | "<COUNT>" | "<LENGTH>" | "<LIST>") => "1",
        _ => "name.$RANDOM$RANDOM",
    })
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn no_command_refuses_a_flag_of_its_own_help() {
    let place = shared::here();
    place.run("echo SwitchName=a Nodes=n[0-1] >tree; printf '64 50\\n4096 100\\n' >sizes.txt; echo a-secret >secret; chmod 600 secret").ok();
    place.write("one.toml", "[[case]]\nscenario = 'bw'\nop = 'write'");
    place.write("ring.toml", "[[case]]\nscenario = 'collective'\nop = 'all-reduce'");
    let mut script = String::new();
    for (name, line) in commands() {
        let help = place.run(&format!("rdmabench {name} --help")).ok().stdout;
        for option in help.lines().map(str::trim_start).filter(|text| text.starts_with('-') && !text.starts_with("- "))
        {
            let Some((_, long)) = option.split_once("--").filter(|_| option.split(' ').count() <= 3) else { continue };
            let (flag, value_name) = long.split_once(' ').unwrap_or((long.split('[').next().unwrap(), ""));
            let Some(value) = sample(flag, value_name) else { continue };
            let value = if flag == "mode" && name.ends_with("kv") { "push" } else { value };
            // These need another verb or suite than the rest.
            let line = match flag {
                "multicast" => {
                    line.replace(" read", " send").replace(" write", " send")
                        + if name.ends_with("run") { " --filter send" } else { "" }
                }
                "peer" if name == "run" => line.replace("quick", "one.toml"),
                "topology" if name == "mesh run" => line.replace("quick", "ring.toml"),
                _ => line.clone(),
            };
            let run = format!("rdmabench {line} --{flag} {value}");
            script += &format!("said=$({run} 2>&1); (($? != 2)) && echo taken || echo \"{run}: $said\"\n");
        }
    }
    place.write("each.sh", script);
    let printed = place.run("bash each.sh").ok().stdout;
    let (taken, refused): (Vec<_>, Vec<_>) = printed.lines().partition(|line| *line == "taken");
    assert!(refused.is_empty() && taken.len() > 600, "{} were taken, and not:\n{}", taken.len(), refused.join("\n"));
}

#[test]
fn a_flag_that_a_command_does_not_take_is_refused_and_not_offered() {
    let place = shared::here();
    for (name, operands, flag) in [
        ("load", "write --rate 1k", "--peer perftest"),
        ("load", "write --rate 1k", "--post-list 4"),
        ("capacity", "write --slo p99=1ms", "--interval 1s"),
        ("getput", "", "--rails all"),
        ("bw", "write", "--gap 1us"),
        ("mesh accept", "--ranks 2", "--pattern ring"),
    ] {
        let long = flag.split(' ').next().unwrap();
        let refusal = format!("`{name}` takes no {long}: ");
        place.run(&format!("rdmabench {name} {operands} {flag} --local")).exits(2).says(&[&refusal]);
        assert!(!place.run(&format!("rdmabench {name} --help")).ok().stdout.contains(&format!("{long} <")));
    }
    place.run("rdmabench load write --rate 1k -l 1 --peer rdmabench -D 20ms --local -d shm").ok();
}

#[test]
fn every_short_help_fits_one_screen() {
    let place = shared::here();
    let readers = ["", "mesh", "serve", "devices", "show", "compare", "history", "import", "conformance", "perftest"];
    for name in commands().into_iter().map(|(name, _)| name).chain(readers.map(String::from)) {
        let help = place.run(&format!("COLUMNS=80 rdmabench {name} -h")).ok().stdout;
        assert!(help.lines().count() <= 40 && help.lines().all(|line| line.chars().count() <= 80), "{help}");
    }
    place.run("rdmabench man").ok().says(&[".SH EXAMPLES", ".SH \"EXIT STATUS\""]);
}

#[test]
fn perftests_words_get_the_line_that_does_the_same() {
    let place = shared::here();
    for (typed, native) in [
        ("ib_write_bw -aF --report_gbits -d mlx5_1 node1", "bw write -s 2..8M -d mlx5_1 node1"),
        ("ib_send_lat --size=64 --send_with_imm node1", "lat send-imm -s 64 node1"),
        ("ib_atomic_lat -A CMP_AND_SWAP -t 5 node1", "lat cmp-swap node1"),
        ("ib_read_bw -a -p 18600", "serve -p 18600"),
        ("bw write node1 -a -F", "bw write node1 -s 2..8M"),
        ("bw read node1 --use_cuda=1 --tclass 96", "bw read node1 --gpu cuda:1 --traffic-class 96"),
    ] {
        let said = [&format!("  rdmabench {native}\n"), "  rdmabench perftest ib_"];
        place.run(&format!("rdmabench {typed}")).exits(2).says(&said);
    }
    for typed in ["bw write node1 --cpu_util", "ib_write_bw node1 -t 4 -Q 100"] {
        let only_in_the_dialect =
            place.run(&format!("rdmabench {typed}")).exits(2).says(&["perftest ib_write_bw node1 -"]);
        assert!(!only_in_the_dialect.stderr.contains("Here that is"));
    }
}

#[test]
fn tab_completes_verbs_suites_and_devices() {
    let place = shared::here();
    place.write("mine.toml", "");
    place.write(
        "tab.sh",
        "source <(rdmabench completions bash); COMP_WORDS=(rdmabench \"$@\"); COMP_CWORD=$#
         $(complete -p rdmabench | sed 's/.*-F //; s/ .*//') rdmabench \"${!#}\" 2>/dev/null; echo ${COMPREPLY[*]}",
    );
    for (typed, offered) in [
        ("bw wr", "write write-imm"),
        ("run m", "mtu mine.toml"),
        ("lat send -d mlx", "mlx5_0 mlx5_1"),
        ("cap", "capacity"),
    ] {
        let ran = place.run(&format!("MODELCARD_DEVICES=ib,count=2 modelcard bash tab.sh {typed}")).ok();
        assert_eq!(ran.stdout.trim(), offered);
    }
}
