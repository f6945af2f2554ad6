//! Running the product as a user would: from a shell, on this machine or in a lab guest.

mod job;
mod place;

pub use job::{Job, Ran};
pub use place::{Place, guests, here};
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

/// Noise only ever makes a figure worse, so one quiet run among several shows what the tool reads.
#[track_caller]
pub fn assert_some_run_within(low: f64, high: f64, mut measure: impl FnMut() -> f64) {
    let mut seen = Vec::new();
    for _ in 0..20 {
        seen.push(measure());
        if seen.iter().any(|value| (low..=high).contains(value)) {
            return;
        }
    }
    panic!("none of {seen:?} is from {low} to {high}");
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
