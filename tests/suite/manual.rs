//! The manual's links, its generated page, and the command lines that it shows.

use std::path::{Path, PathBuf};

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

fn pages(place: &Place, folders: &str) -> Vec<PathBuf> {
    let found = place.run(&format!("cd $ROOT; find {folders} -name '*.md' | sort")).ok().stdout;
    found.lines().map(|page| Path::new(ROOT).join(page)).collect()
}

fn anchors(page: &str) -> Vec<String> {
    let headings = page.lines().filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' '));
    let is_kept = |letter: &char| letter.is_alphanumeric() || "-_ ".contains(*letter);
    headings
        .map(|heading| String::from_iter(heading.to_lowercase().chars().filter(is_kept)).replace(' ', "-"))
        .collect()
}

#[test]
fn every_link_leads_somewhere() {
    let mut broken = Vec::new();
    let folders = "README.md CHANGELOG.md docs plots/README.md tools/modelcard crates";
    for page in pages(&shared::here(), folders) {
        for link in std::fs::read_to_string(&page).unwrap().split("](").skip(1) {
            let link = link.split(')').next().unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || anchors(&std::fs::read_to_string(&target).unwrap()).iter().any(|it| it == anchor);
            if !link.starts_with("http") && !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_page_of_options_is_the_generated_one() {
    shared::here().run("rdmabench man --markdown | diff - $ROOT/docs/reference/options.md").ok();
}

/// The words after `rdmabench` in each line of the page's code, and whether anything comes before that.
fn command_lines(page: &str) -> Vec<(String, bool)> {
    let mut lines = Vec::new();
    for line in page
        .split("```")
        .skip(1)
        .step_by(2)
        .flat_map(|code| Vec::from_iter(code.replace("\\\n", " ").lines().map(String::from)))
    {
        let line = line.split(" # ").next().unwrap().trim_start_matches("$ ");
        if let Some((before, words)) = line.split_once("rdmabench ").filter(|(before, _)| !before.ends_with('/')) {
            lines.push((words.trim().to_owned(), !before.is_empty()));
        }
    }
    lines
}

/// Those that need a launcher, a login, a third host, perftest or its logs, or that never end, are only parsed.
#[test]
#[ignore = "slow; scripts/test runs it"]
fn every_command_line_runs_or_at_least_parses() {
    let place = here();
    let host = |number| format!("MODELCARD_HOST={number} MODELCARD_GPUS=cuda MODELCARD_DEVICES=ib modelcard rdmabench");
    let (_server, target) = place.serve_with(&host(1), "");
    place.write("mine.toml", "[[case]]\nscenario = 'bw'\nop = 'write'\niters = 9");
    place.write("traffic.csv", "op,size,weight\nread,4K,70%\nwrite,64,30%");
    let reports = "baseline.json candidate.json fabric.json nightly/1.json";
    place
        .run(&format!("mkdir nightly; for name in {reports}; do cp $ROOT/results/ci-rxe-baseline.json $name; done"))
        .ok();
    let only_parsed =
        ["--ssh", "node2", "perftest", "import ", "--file", "--resume", "--prometheus", "-c rc,xrc", "git "];
    let mut counts = [0, 0];
    for page in pages(&place, "README.md docs/start docs/guides docs/concepts") {
        for (words, has_launcher) in command_lines(&std::fs::read_to_string(page).unwrap()) {
            let (words, redirection) =
                words.split_once(" > ").map_or((&*words, ""), |(words, _)| (words, ">/dev/null"));
            if has_launcher || words.starts_with("serve") || only_parsed.iter().any(|word| words.contains(word)) {
                let words = words.replace("$(git rev-parse --short HEAD)", "1");
                place.run(&format!("rdmabench {words} --help")).ok().says(&["Usage"]);
                counts[0] += 1;
                continue;
            }
            let mut words = words.replace("guest1", "node1").replace("10G", "10M").replace("-D 5s", "");
            for (large, small) in [
                ("32k", "32"),
                ("16M..16G", "1M"),
                ("1..4096", "4"),
                ("1..1024", "4"),
                ("1G --pages normal,huge", "2M"),
            ] {
                words = words.replace(large, small);
            }
            if words.contains("node1")
                && !words.starts_with("check")
                && !words.starts_with("copy")
                && !words.starts_with("quorum")
            {
                words += if words.starts_with("accept") { " -D 50ms" } else { " -D 10ms" };
            }
            // The model has its own pace, and so may miss a limit or an objective.
            let words = words.replace("node1", &target).replace("50us", "5s").replace("20us", "5s");
            let ran = place.run(&format!("{} {words} {redirection}", host(0)));
            assert!([0, 3].contains(&ran.status), "{ran:#?}");
            counts[1] += 1;
        }
    }
    assert!(counts[0] >= 15 && counts[1] >= 30, "{counts:?}");
}
