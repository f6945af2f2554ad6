use model::document::ColumnKind::{Figure, Name, Prose, Setting, Word};
use model::document::{Block, Checklist, ChecklistItem, Document, Headline, Line, Row, Table, Tone};
use model::plan::{Case, Params, Scenario};
use model::report::{Finding, FindingCode, Outcome, Rail, ReceiverFigures, Report, Severity, Throughput};
use model::stats::{Definition, Recorder};

use crate::csv::Rows;
use crate::{csv, hlog, html, junit, markdown, text};

const HOSTILE: &str = "<b>|*\u{1b}[2J\n&";

fn cells<const N: usize>(texts: [&str; N]) -> [String; N] {
    texts.map(String::from)
}

#[test]
fn no_cell_is_lost_at_any_width() {
    let mut table = Table::new(&[("case", Name), ("figure", Name), ("old", Figure), ("new", Figure), ("note", Prose)]);
    table.add(cells(["first case", "p50", "1", "22", "a remark"]));
    table.add(cells(["b", "p99", "333", "4", ""]));
    let document = Document::from(Block::Table(table.clone()));
    assert_eq!(
        text::write(&document, Some(20)),
        "  old  new\nfirst case, p50\n    1   22\n  a remark\nb, p99\n  333    4\n"
    );
    for width in 1..50 {
        let text = text::write(&document, Some(width));
        assert!(table.rows.iter().flat_map(|row| &row.cells).all(|cell| text.contains(&cell.text)), "{text}");
    }
}

fn listing() -> Document {
    let mut table =
        Table::new(&[("depth", Setting), ("size", Setting), ("p50", Figure), ("max", Figure), ("is", Word)]);
    for (at, turn) in [(0, 0), (4, 0), (3, 1)] {
        table.columns[at].gives_way = Some(turn);
    }
    let mut inset = Table::new(&[("phase", Name), ("time", Figure)]);
    inset.add(cells(["copy", "5"]));
    let part = Row { remark: Some("a".into()), ..Row::new(cells(["", "", "1", "2", ""])) };
    table.rows.push(Row { parts: vec![part], inset, ..Row::new(cells(["16", "8", "3", "4", "rt"])) });
    Block::Listing(table).into()
}

#[test]
fn a_listing_gives_way_in_its_order_and_says_what_it_left_out() {
    let inset = "    phase  time\n    copy      5\n";
    let wide = format!("depth  size  p50  max  is\n   16     8    3    4  rt\n               1    2  a\n{inset}");
    assert_eq!(text::write(&listing(), None), wide);
    assert_eq!(text::write(&listing(), Some(25)), wide);
    let narrow = format!("size  p50  max\ndepth 16, is rt:\n   8    3    4\n  a     1    2\n{inset}");
    assert_eq!(text::write(&listing(), Some(24)), narrow);
    assert!(text::write(&listing(), Some(13)).contains("\nLeft out to fit: max. "));
}

#[test]
fn a_format_with_only_cells_keeps_parts_and_insets() {
    let expected = "\
        | depth | size | p50 | max | is | remarks |\n| --: | --: | --: | --: | :-- | :-- |\n\
        | 16 | 8 | 3 | 4 | rt |  |\n|  |  | 1 | 2 |  | a |\n\n\
        | depth | size | phase | time |\n| --: | --: | :-- | --: |\n| 16 | 8 | copy | 5 |\n";
    assert_eq!(markdown::write(&listing()), expected);
    assert_eq!(html::write(&listing()).matches("<tr>").count(), 5);
}

#[test]
fn text_stays_text_in_every_block_of_every_format() {
    let hostile = || HOSTILE.to_owned();
    let mut table = Table::new(&[(HOSTILE, Name)]);
    table.rows.push(Row { remark: Some(hostile()), ..Row::new([hostile()]) });
    let blocks = [
        Block::Heading(hostile()),
        Block::Headline(Headline { passed: false, word: "FAIL", text: hostile() }),
        Block::Note(Tone::Caveat, hostile()),
        Block::Lines(vec![Line::nested(hostile())]),
        Block::Table(table.clone()),
        Block::Listing(table),
    ];
    for block in blocks {
        let document = Document::from(Block::Section { name: "a", title: "A", body: block.into() });
        for (written, safe) in [
            (text::write(&document, None), "<b>|* [2J &"),
            (text::write(&document, Some(200)), "<b>|* [2J &"),
            (markdown::write(&document), r"&lt;b&gt;\|\* \[2J &amp;"),
            (html::write(&document), "&lt;b&gt;|* [2J &amp;"),
        ] {
            assert!(written.contains(safe) && !written.replace(safe, "").contains("2J"), "{written}");
        }
    }
}

#[test]
fn a_headline_ends_a_terminal_and_leads_a_page() {
    let headline = Block::Headline(Headline { passed: true, word: "PASS", text: "2 ports".into() });
    let document = Document::from_iter([Block::lines(["a".to_owned()]), Block::Lines(Vec::new()), headline]);
    assert_eq!(text::write(&document, None), "a\n\nPASS: 2 ports\n");
    assert_eq!(markdown::write(&document), "**PASS:** 2 ports\n\n- a\n");
    assert!(html::write(&document).starts_with(r#"<p class="verdict pass">PASS: 2 ports</p>"#));
}

#[test]
fn only_a_finding_that_fails_fails_its_test() {
    let item = |severity, skipped: Option<&str>| ChecklistItem {
        skipped: skipped.map(Into::into),
        ..ChecklistItem::new("bw", HOSTILE, vec![Finding::new(severity, FindingCode::Slow, HOSTILE)])
    };
    let items = vec![item(Severity::Fail, Some("why")), item(Severity::Warn, None), item(Severity::Note, Some("why"))];
    let xml = junit::write(&Checklist { items, notes: vec![HOSTILE.into()] }).unwrap();
    assert!(xml.contains(r#"tests="3" failures="1" skipped="1""#) && xml.contains("warning: slow: "), "{xml}");
    assert!(!xml.contains("<b>") && !xml.contains('\x1b'), "{xml}");
}

/// One result on two rails, and one with two receivers.
fn report_with_parts() -> Report {
    let carrying = |messages: u64| {
        let mut recorder = Recorder::default();
        recorder.record(messages);
        let (flow, latency) = (Throughput::new(messages, 8, 64), recorder.summary(Definition::PostToCompletion));
        Outcome { name: "bw".into(), flow, latency, ..Outcome::new(&Case::new(Scenario::Bw, Params::default())) }
    };
    let rail = |name: &str, messages| Rail {
        latency: carrying(messages).latency,
        ..Rail::of([format!("c{name}"), format!("s{name}")], carrying(messages))
    };
    let receiver = |hostname: &str, messages| ReceiverFigures {
        latency: None,
        hostname: Some(hostname.into()),
        device: "d".into(),
        flow: Throughput::new(messages, 8, 64),
        lost_messages: 9 - messages,
    };
    let on_rails = Outcome { rails: vec![rail("0", 10), rail("1", 20)], ..carrying(30) };
    let mut multicast = Outcome { case: 1, ..carrying(7) };
    multicast.details.receivers = vec![receiver("=a", 9), receiver("b", 7)];
    Report { results: vec![on_rails, multicast], ..Report::new(String::new()) }
}

#[test]
fn parts_get_rows_only_when_asked_for_and_move_no_column() {
    let [plain, parted] = [Rows::Results, Rows::WithParts].map(|rows| csv::write(&report_with_parts(), rows).unwrap());
    let wholes = parted.lines().filter(|line| !line.contains(",rail,") && !line.contains(",receiver,"));
    assert_eq!((plain.lines().count(), wholes.clone().count()), (3, 3));
    assert!(wholes.zip(plain.lines()).all(|(longer, line)| longer.starts_with(&format!("{line},"))), "{parted}");

    let records: Vec<Vec<_>> = parted.lines().map(|line| line.split(',').collect()).collect();
    let column = |heading: &str| {
        let at = records[0].iter().position(|own| *own == heading).unwrap();
        Vec::from_iter(records[1..].iter().map(|record| record[at]))
    };
    assert_eq!(column("result"), ["0", "0", "0", "1", "1", "1"]);
    assert_eq!(column("part"), ["whole", "rail", "rail", "whole", "receiver", "receiver"]);
    assert_eq!(column("messages"), ["30", "10", "20", "7", "9", "7"]);
    assert_eq!(column("max_ns"), ["30", "10", "20", "7", "", ""]);
    assert_eq!(column("lost_messages"), ["", "", "", "", "0", "2"]);
    assert_eq!(column("server_device"), ["", "s0", "s1", "", "d", "d"]);
    assert_eq!(column("server_hostname"), ["", "", "", "", "'=a", "b"]);
}

#[test]
fn a_histogram_log_has_a_tag_for_each_rail() {
    let log = hlog::write(&report_with_parts()).unwrap();
    let tags = log.lines().filter_map(|line| line.strip_prefix("Tag=")?.split(',').next()?.split_once("B_"));
    let tags: Vec<_> = tags.map(|(_, rest)| rest).collect();
    assert_eq!(tags, ["case0_run1", "case0_run1_rail0", "case0_run1_rail1", "case1_run1"]);
}
