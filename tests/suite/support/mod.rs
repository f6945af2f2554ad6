//! Running the product as a user would: from a shell, on this machine or in a lab guest.

mod job;
mod place;
mod turn;

use std::sync::atomic::{AtomicU32, Ordering};

pub use job::{Job, Ran, eventually};
pub use place::{Place, guests, here, shared};
pub use serde_json::{Value, json};

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn results(report: &Value) -> &[Value] {
    report["results"].as_array().unwrap()
}

/// One value of each result, by JSON pointer.
pub fn column(report: &Value, pointer: &str) -> Value {
    results(report).iter().map(|result| result.pointer(pointer).cloned().unwrap_or_default()).collect()
}

pub fn warns(result: &Value, code: &str) -> bool {
    result["warnings"].as_array().unwrap().iter().any(|warning| warning["code"] == code)
}

#[track_caller]
pub fn assert_all_verified(report: &Value, count: usize) {
    assert_eq!(column(report, "/status"), json!(vec!["ok"; count]), "{}", column(report, "/error"));
    assert_eq!(column(report, "/verified"), json!(vec![true; count]));
}

#[track_caller]
pub fn assert_within(value: &Value, low: f64, high: f64) {
    assert!((low..=high).contains(&number(value)), "{value} is not from {low} to {high}");
}

/// Draws a report with the plotting package, and finds each of `pictures` in the names of its files.
#[track_caller]
pub fn assert_plots(report: &Value, pictures: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("r.json"), report.to_string()).unwrap();
    let root = env!("CARGO_MANIFEST_DIR");
    let mut plot = std::process::Command::new(format!("{root}/.venv/bin/python"));
    plot.arg(format!("{root}/plots/plot.py")).args(["r.json", "--out", "out"]).current_dir(folder.path());
    let plotted = plot.env("RDMABENCH", env!("CARGO_BIN_EXE_rdmabench")).output().expect("scripts/test makes .venv");
    assert!(plotted.status.success(), "{}", String::from_utf8_lossy(&plotted.stderr));
    let names: Vec<_> = folder.path().join("out").read_dir().unwrap().map(|file| file.unwrap().file_name()).collect();
    for picture in pictures {
        let is_it = |name: &str| name.contains(picture) && name.ends_with(".png");
        assert!(names.iter().any(|name| is_it(&name.to_string_lossy())), "no {picture} among {names:?}");
    }
}

/// Below the ports that the kernel hands out, one of which another test could get before this one has bound it.
pub fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    loop {
        let port = 20_000 + ((std::process::id() * 500 + TAKEN.fetch_add(1, Ordering::Relaxed)) % 10_000) as u16;
        if std::net::TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}
