//! JUnit's XML, for CI systems.

use model::report::{Outcome, Report, Status, Verdict};
use model::units::{join, printable};
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

use super::table::Table;
use super::{summary, verdict};

pub enum Ending {
    Passed,
    /// Each has its reason.
    Failed(String),
    Skipped(String),
}

pub struct TestCase {
    pub class: String,
    pub name: String,
    pub ending: Ending,
    pub evidence: Vec<String>,
}

pub fn document(cases: &[TestCase], preface: &[String]) -> std::io::Result<String> {
    let lines = |lines: &[String]| join(lines.iter().map(|line| xml_text(line)), "\n");
    let write_case = |writer: &mut Writer<Vec<u8>>, case: &TestCase| {
        let (class, name) = (format!("rdmabench.{}", case.class), xml_text(&case.name));
        let test = writer.create_element("testcase").with_attributes([("classname", &*class), ("name", &*name)]);
        test.write_inner_content(|writer| {
            let inner = match &case.ending {
                Ending::Failed(why) => writer.create_element("failure").with_attribute(("message", &*xml_text(why))),
                Ending::Skipped(why) => writer.create_element("skipped").with_attribute(("message", &*xml_text(why))),
                Ending::Passed => writer.create_element("system-out"),
            };
            inner.write_text_content(BytesText::new(&lines(&case.evidence))).map(drop)
        })
        .map(drop)
    };
    let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let tests = cases.len().to_string();
    let failures = cases.iter().filter(|case| matches!(case.ending, Ending::Failed(_))).count().to_string();
    let skipped = cases.iter().filter(|case| matches!(case.ending, Ending::Skipped(_))).count().to_string();
    let suite = [("name", "rdmabench"), ("tests", &tests), ("failures", &failures), ("skipped", &skipped)];
    writer.create_element("testsuite").with_attributes(suite).write_inner_content(|writer| {
        cases.iter().try_for_each(|case| write_case(writer, case))?;
        writer.create_element("system-out").write_text_content(BytesText::new(&lines(preface))).map(drop)
    })?;
    Ok(String::from_utf8_lossy(&writer.into_inner()).into_owned() + "\n")
}

/// XML has no way to write these two.
fn xml_text(text: &str) -> String {
    printable(text).replace(['\u{fffe}', '\u{ffff}'], " ")
}

/// A test fails wherever the command's exit status was not 0.
pub fn render(report: &Report) -> std::io::Result<String> {
    let mut cases = report.verdict.as_ref().map_or_else(|| of_results(report), of_verdict);
    let whole = match judge::limits::verdict(report) {
        _ if !report.complete => Some("the run ended before its last case".into()),
        Err(error) if report.verdict.is_none() => Some(error.to_string()),
        _ => None,
    };
    let has_failure = cases.iter().any(|case| matches!(case.ending, Ending::Failed(_)));
    cases.extend(whole.filter(|_| !has_failure).map(|why| TestCase {
        class: "run".into(),
        name: "the whole run".into(),
        ending: Ending::Failed(why),
        evidence: Vec::new(),
    }));
    document(&cases, &[summary::ends(report), summary::notes(report)].concat())
}

fn of_results(report: &Report) -> Vec<TestCase> {
    let table = Table::of(report);
    let headings = table.headings().cells;
    let case = |outcome: &Outcome| {
        let cells = table.rows(outcome).swap_remove(0).cells;
        let named = |(heading, cell): (&String, &String)| format!("{heading} {cell}");
        let mut words: Vec<_> = headings.iter().zip(&cells).skip(1).map(named).collect();
        let figures = words.split_off(table.first_figure - 1);
        let cause = outcome.error.clone().unwrap_or_default();
        let ending = match (outcome.status, join(outcome.misses(), "; ")) {
            (Status::Skipped, _) => Ending::Skipped(cause),
            (Status::Failed | Status::Interrupted, _) => Ending::Failed(cause),
            (Status::Ok, misses) if misses.is_empty() => Ending::Passed,
            (Status::Ok, misses) => Ending::Failed(misses),
        };
        let name = format!("{}, {}", outcome.name, words.join(", "));
        TestCase { class: outcome.scenario.to_string(), name, ending, evidence: figures }
    };
    report.results.iter().filter(|outcome| !outcome.is_search_step()).map(case).collect()
}

/// One for each finding, each port that has none, and each check that was waived.
fn of_verdict(verdict: &Verdict) -> Vec<TestCase> {
    let case = |name: String, ending| TestCase { class: "accept".into(), name, ending, evidence: Vec::new() };
    let failed = verdict.findings.iter().map(|finding| TestCase {
        evidence: vec![verdict::finding_line(finding)],
        ..case(format!("{}: {}", finding.place, finding.code), Ending::Failed(finding.message.clone()))
    });
    let good = verdict.ports.iter().filter(|port| port.codes.is_empty());
    let skipped = verdict.skipped.iter().map(|check| case(check.to_string(), Ending::Skipped("--skip".into())));
    failed.chain(good.map(|port| case(port.place.to_string(), Ending::Passed))).chain(skipped).collect()
}
