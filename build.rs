//! Finds the commit for `--version`.

use std::path::Path;
use std::process::Command;

const SOURCES: [&str; 6] = ["src", "crates", "bench-configs", "build.rs", "Cargo.toml", "Cargo.lock"];

fn git(arguments: &[&str]) -> Option<String> {
    // In a container, the checkout often belongs to another user.
    let trust = format!("safe.directory={}", std::env::current_dir().ok()?.display());
    let output = Command::new("git").args(["--no-optional-locks", "-c", &trust]).args(arguments).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

/// The commit, and whether the sources differ from it.
fn commit() -> Option<(String, bool)> {
    // `cargo package` leaves this in place of the history.
    if let Ok(info) = std::fs::read_to_string(".cargo_vcs_info.json") {
        let hash = info.split('"').skip_while(|word| *word != "sha1").nth(2)?;
        return Some((hash.into(), info.contains("\"dirty\": true")));
    } else if !Path::new(".git").exists() {
        // git would answer for whichever repository holds this folder.
        return None;
    }
    let branch = git(&["symbolic-ref", "HEAD"]);
    let heads = ["HEAD", "logs/HEAD"].into_iter().chain(branch.as_deref());
    let heads = heads.filter_map(|name| git(&["rev-parse", "--git-path", name]));
    for path in heads.chain(SOURCES.map(String::from)).filter(|path| Path::new(path).exists()) {
        println!("cargo::rerun-if-changed={path}");
    }
    let changes = git(&[&["status", "--porcelain", "--"], &SOURCES[..]].concat())?;
    Some((git(&["rev-parse", "HEAD"])?, !changes.is_empty()))
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let commit = match commit() {
        Some((hash, is_modified)) => format!("{hash:.12}{}", if is_modified { ", modified" } else { "" }),
        None => "unknown".into(),
    };
    println!("cargo::rustc-env=RDMABENCH_COMMIT={commit}");
}
