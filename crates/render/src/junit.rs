//! A checklist as JUnit's XML, for CI systems.

use std::io;

use model::document::{Checklist, ChecklistItem};
use model::error::{Result, failed};
use model::units::{join, printable};
use quick_xml::Writer;
use quick_xml::events::{BytesDecl, BytesText, Event};

pub fn write(checklist: &Checklist) -> Result<String> {
    let mut writer = Writer::new_with_indent(Vec::new(), ' ', 2);
    write_suite(&mut writer, checklist).map_err(|error| failed!("cannot write XML: {error}"))?;
    Ok(String::from_utf8_lossy(&writer.into_inner()).into_owned() + "\n")
}

fn write_suite(writer: &mut Writer<Vec<u8>>, Checklist { items, notes }: &Checklist) -> io::Result<()> {
    writer.write_event(Event::Decl(BytesDecl::new("1.0", Some("UTF-8"), None)))?;
    let tests = items.len().to_string();
    let failures = items.iter().filter(|item| item.fails()).count().to_string();
    let skipped = items.iter().filter(|item| item.skipped.is_some() && !item.fails()).count().to_string();
    let suite = [("name", "rdmabench"), ("tests", &tests), ("failures", &failures), ("skipped", &skipped)];
    writer.create_element("testsuite").with_attributes(suite).write_inner_content(|writer| {
        for item in items {
            write_test(writer, item)?;
        }
        writer.create_element("system-out").write_text_content(BytesText::new(&lines(notes))).map(drop)
    })?;
    Ok(())
}

fn write_test(writer: &mut Writer<Vec<u8>>, item: &ChecklistItem) -> io::Result<()> {
    let (class, name) = (format!("rdmabench.{}", item.class), printable(&item.name));
    let body = lines(item.findings.iter().map(ToString::to_string).chain(item.evidence.clone()));
    let test = writer.create_element("testcase").with_attributes([("classname", &*class), ("name", &*name)]);
    test.write_inner_content(|writer| {
        let element = if item.fails() {
            let failures = item.findings.iter().filter(|finding| finding.fails());
            let why = join(failures.map(|finding| printable(&finding.message)), "; ");
            writer.create_element("failure").with_attribute(("message", &*why))
        } else if let Some(why) = &item.skipped {
            writer.create_element("skipped").with_attribute(("message", &*printable(why)))
        } else {
            writer.create_element("system-out")
        };
        element.write_text_content(BytesText::new(&body)).map(drop)
    })?;
    Ok(())
}

fn lines(lines: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    join(lines.into_iter().map(|line| printable(line.as_ref())), "\n")
}
