//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// The checkout, for its scripts, docs and fixtures.
pub const REPO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../..");

/// The same quick run of cases every time.
pub fn seeded() -> Config {
    Config { cases: 256, rng_seed: RngSeed::Fixed(0x5eed), failure_persistence: None, ..Config::default() }
}

/// Runs the calling test again in a process that `scripts/SCRIPT` starts, and calls `body` there.
pub fn rerun_under(script: &str, body: impl FnOnce()) {
    const MARK: &str = "RDMABENCH_TEST_RERUN";
    if std::env::var_os(MARK).is_some() {
        return body();
    }
    let program = std::env::current_exe().unwrap().to_string_lossy().into_owned();
    let test = std::thread::current().name().unwrap().to_owned();
    let line = format!("{MARK}=1 {} --include-ignored --exact {test}", format_args!("'{program}'"));
    let folder = tempfile::tempdir().unwrap();
    let mut command = std::process::Command::new(format!("{REPO}/scripts/{script}"));
    if script == "modelcard" {
        command.env("MODELCARD_DIR", folder.path()).env("MODELCARD_DEVICES", "ib,count=2").args(["sh", "-c"]);
    }
    let output = command.arg(line).output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success() && printed.contains("1 passed"), "{printed}");
}

/// A made-up sysfs tree, from paths and their contents.
pub fn tree(files: impl IntoIterator<Item = (String, String)>) -> tempfile::TempDir {
    let root = tempfile::tempdir().unwrap();
    for (path, contents) in files {
        let path = root.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents + "\n").unwrap();
    }
    root
}
