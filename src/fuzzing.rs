//! Each parser of outside input, with all that is done to its result before a device is touched.
//! Whatever the bytes, none may panic.

use std::sync::LazyLock;

use clap::Parser;
use judge::compare::{Comparison, Gate};
use judge::view;
use judge::view::checklist;
use link::control::{Frame, LARGEST_FRAME};
use link::figures::{Extent, PortPairs, describe};
use link::transfer::Measured;
use link::{FlowMeasurement, Request};
use model::hardware::{Endpoint, shm};
use model::plan::suite::{Overrides, Suite};
use model::plan::{Case, Params, Role, Scenario};
use model::report::{Outcome, Report};
use model::text::decode;
use perftest::far_end::messages::Keys;
use perftest::far_end::replay::replay;
use perftest::far_end::shared_run::PerftestRun;
use perftest::import::{Hints, Imported, Unit, import};
use perftest::{parse_payload, shared_flags};
use render::{csv, hlog, html, junit, markdown, text};

use crate::cli::{Cli, RunSettings};

pub type FuzzTarget = fn(&[u8]);

pub const TARGETS: &[(&str, FuzzTarget)] = &[
    ("options", options),
    ("suite", suite),
    ("report", report),
    ("mix", |bytes| {
        _ = model::plan::parse_mix(
            &decode(bytes),
            bytes.len().is_multiple_of(2).then_some(model::hardware::Opcode::Write),
        )
    }),
    ("model", |bytes| {
        if let Ok(model) = model::plan::model_config::ModelConfig::parse("fuzz", &decode(bytes)) {
            _ = (model.cache(1 + bytes.len() as u64 % 16), model.experts());
        }
    }),
    ("frame", frame),
    ("perftest", perftest),
    ("perftest-wire", perftest_wire),
];

fn options(bytes: &[u8]) {
    let text = decode(bytes);
    if let Ok(cli) = Cli::try_parse_from(std::iter::once("rdmabench").chain(text.split_whitespace())) {
        cli.cases().iter().take(20).for_each(resolve);
    }
}

fn resolve(case: &Case) {
    if let Ok(resolved) = case.resolve(&[(Role::Client, &shm::port()), (Role::Server, &shm::port())]) {
        assert_eq!(
            resolved
                .case
                .resolve(&[(Role::Client, &shm::port()), (Role::Server, &shm::port())])
                .map(|again| again.case.params),
            Ok(resolved.case.params)
        );
    }
}

fn suite(bytes: &[u8]) {
    if let Ok(suite) = Suite::<RunSettings>::parse("suite", &decode(bytes), &Overrides::default()) {
        suite.cases.iter().take(20).for_each(resolve);
    }
}

fn report(bytes: &[u8]) {
    let Ok(report) = Report::parse(&decode(bytes)) else { return };
    let planning = judge::planning(&report, None);
    let document = view::report(&report, &planning);
    assert!(!text::write(&document, Some(80)).contains('\x1b') && !markdown::write(&document).contains('<'));
    assert!(!html::write(&view::page(&report, &planning)).contains("<script"));
    let _ =
        (csv::write(&report, csv::Rows::WithParts), hlog::write(&report), junit::write(&checklist::of_report(&report)));
    let gate = Gate { threshold: 0.05, strict: false, exact_only: false, metrics: Vec::new() };
    if let Ok(comparison) = Comparison::new(report.clone(), report, gate) {
        let _ = (
            text::write(&view::comparison(&comparison), Some(80)),
            junit::write(&checklist::of_comparison(&comparison)),
        );
    }
}

fn perftest(bytes: &[u8]) {
    let hints = Hints { unit: Some(Unit::Mib), ..Hints::default() };
    if let Ok(Imported { report: imported, .. }) = import(&[("log".into(), decode(bytes))], hints, String::new()) {
        assert!(Report::parse(&serde_json::json!(imported).to_string()).is_ok());
        assert!(!text::write(&view::report(&imported, &judge::planning(&imported, None)), None).contains('\x1b'));
    }
}

/// Messages are parted by a line feed that follows another.
fn perftest_wire(bytes: &[u8]) {
    static RUN: LazyLock<PerftestRun> = LazyLock::new(|| shared_flags("ib_write_bw"));
    let mut messages = vec![Vec::new()];
    for (byte, before) in bytes.iter().zip([0].iter().chain(bytes)) {
        if [*before, *byte] == *b"\n\n" && messages.last_mut().and_then(Vec::pop).is_some() {
            messages.push(Vec::new());
        } else if let Some(last) = messages.last_mut() {
            last.push(*byte);
        }
    }
    for keys in messages.iter().filter_map(|message| Keys::from_binary(message).ok()) {
        assert_eq!(Keys::from_text(&keys.to_text()), Ok(keys));
    }
    for played in Role::BOTH.into_iter().filter_map(|role| replay(&RUN, role, messages.clone()).ok()) {
        assert!(played.keys.iter().all(|keys| Keys::from_binary(&keys.to_binary(64)) == Ok(*keys)));
        assert!(played.rows.iter().filter_map(|row| row.check().ok()).all(|(elapsed_ns, _)| elapsed_ns > 0));
        assert!(played.sent.iter().all(|message| message.len() <= bytes.len().max(320)));
    }
    let _ = parse_payload(&decode(bytes));
}

fn frame(bytes: &[u8]) {
    let whole = [&(bytes.len() as u32).to_be_bytes()[..], &[2], bytes].concat();
    for mut pending in [bytes.to_vec(), whole] {
        while let Ok(Some(frame)) = Frame::split_from(&mut pending, LARGEST_FRAME) {
            if let Ok(Request::Run(order)) = frame.decode() {
                order.cases.iter().take(20).for_each(resolve);
            }
            if let Ok(Measured(ends)) = frame.decode() {
                let mut flow =
                    FlowMeasurement { ends: ends.into_iter().take(2).map(|(_, end)| Some(end)).collect(), fault: None };
                flow.merge(&flow.clone());
                let endpoint = Endpoint { port: shm::port(), gid: None, needs_grh: false, on_route: false };
                let case = Case::new(Scenario::Bw, Params::default());
                let _ = describe(
                    &case,
                    &flow,
                    &PortPairs::one([&endpoint; 2], true),
                    &[],
                    Extent::Whole,
                    &mut Outcome::new(&case),
                );
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    const PATCHES: [&str; 10] =
        ["", "0", "-1", "18446744073709551615", "4294967295", "1e308", "null", "\"", "..", "\\u001b<"];

    proptest! {
        #![proptest_config(testing::seeded())]

        /// Puts an awkward value in place of a number, or of a few bytes.
        #[test]
        fn no_damage_to_a_seed_panics(which: usize, place: usize, cut in 0..4usize, patch in 0..PATCHES.len()) {
            for (name, target) in super::TARGETS {
                let folder = std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
                let mut seeds: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
                seeds.sort();
                let mut bytes = std::fs::read(&seeds[which % seeds.len()]).unwrap();
                let mut start = place % bytes.len();
                let mut len = cut.min(bytes.len() - start);
                if cut == 0 {
                    start += bytes[start..].iter().position(u8::is_ascii_digit).unwrap_or(0);
                    len = bytes[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                }
                bytes.splice(start..start + len, PATCHES[patch].bytes());
                target(&bytes);
            }
        }
    }
}
