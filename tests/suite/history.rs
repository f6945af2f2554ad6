//! `history`, and the labels that it names.

use crate::support::*;

/// Twelve nights of two cases, in files whose names do not sort by time. `change` edits each night's report.
fn nights(place: &Place, change: impl Fn(usize, &mut Value)) {
    let mut report = place.measure("bw write,read --local -d shm -n 10");
    for night in 0..12 {
        report["started_at"] = json!(format!("2026-03-{:02}T02:00:00Z", night + 1));
        report["labels"] = json!({ "commit": format!("c{night}") });
        let mut report = report.clone();
        (0..2).for_each(|case| report["results"][case]["gbits_per_sec"] = json!(100.0 + (night * 7 % 3) as f64));
        change(night, &mut report);
        place.write(&format!("n{night}.json"), report.to_string());
    }
}

#[test]
fn the_first_bad_report_is_named_with_its_labels_and_what_changed() {
    let place = shared::here();
    nights(&place, |night, report| {
        if night >= 9 {
            report["results"][1]["gbits_per_sec"] = json!(80.0);
            report["hosts"][1]["device"]["firmware"] = json!("<b>2</b>\u{1b}[31m");
            // A default that follows the link still makes the same case.
            report["results"][1]["params"]["mtu_bytes"] = json!(1024);
        }
    });
    place.write("cut.json", &place.read("n3.json")[..500]);
    let ran = place.run("rdmabench history *.json absent.json").exits(3).says(&[
        "cut.json is left out: the report is truncated",
        "absent.json is left out",
        "first bad report n9.json (2026-03-10T02:00:00Z, commit=c9)",
        "server device firmware was unknown, and is <b>2</b>",
        "mtu_bytes was 4096, and is 1024",
        "1 worse, 1 steady",
    ]);
    assert!(!ran.stdout.contains('\x1b'));
    let cases = place.run("rdmabench history n*.json --format json").exits(3).json()["cases"].clone();
    assert_eq!(
        (&cases[0]["steps"], &cases[1]["name"], &cases[1]["drift"]),
        (&json!([]), &json!("bw read"), &Value::Null)
    );
    assert_eq!(cases[1]["steps"][0]["first"], "n9.json");
    assert_within(&cases[1]["steps"][0]["ratio"], 0.78, 0.8);
    place.run("rdmabench history n*.json --format junit").exits(3).says(&[
        "failures=\"1\"",
        "worse since n9.json",
        "&lt;b&gt;",
    ]);
    let markdown = place.run("rdmabench history n*.json --format markdown").exits(3).says(&["**Failed:**"]);
    assert!(!markdown.stdout.contains("<b>"));
    place.run("rdmabench history n*.json --threshold 30%").ok().says(&["2 steady"]);
    place.run("rdmabench history n[0-3].json").ok().says(&["2 too few", "from 5 reports on"]);
    place.run("rdmabench history cut.json").exits(2);
}

#[test]
fn only_what_is_still_wrong_in_the_newest_fails() {
    let place = shared::here();
    let fail = |report: &mut Value| {
        report["results"][0]["status"] = json!("failed");
        report["results"][0]["error"] = json!("the cable fell out");
        report["results"][0]["gbits_per_sec"] = json!(1);
    };
    nights(&place, |night, report| match night {
        4 | 11 => fail(report),
        5..8 => report["results"][1]["gbits_per_sec"] = json!(50),
        _ => {}
    });
    place
        .run("rdmabench history n*.json")
        .exits(3)
        .says(&["bad since n11.json; the cable fell out", "1 failed, 1 changed"]);
    let mut later = place.json("n10.json");
    later["labels"]["date"] = json!("2026-04-01T00:00:00+0000");
    later["results"].as_array_mut().unwrap().remove(0);
    place.write("later.json", later.to_string());
    place.run("rdmabench history *.json").ok().says(&["1 gone, 1 changed"]);
    place.run("rm n11.json; rdmabench history n*.json").ok().says(&["at n5.json", "at n8.json", "1 changed, 1 steady"]);
    place.write("n10.json", place.read("n10.json").replace("\"complete\":true", "\"complete\":false"));
    place.run("rdmabench history n*.json").exits(3).says(&["the newest report is incomplete"]);
}

#[test]
fn imported_results_are_ordered_by_their_dates() {
    let place = shared::here();
    for day in [6, 1, 5, 2, 4, 3] {
        let mebibytes = 1000.0 - 30.0 * f64::from(day);
        place.write("log", format!(
            " RDMA_Write BW Test\n #bytes #iterations BW peak[MB/sec] BW average[MB/sec] MsgRate[Mpps]\n 1024 5000 0.00 {mebibytes:.2} {:.6}\n",
            mebibytes * 1.024e-3
        ));
        place.run(&format!("rdmabench import log --label date=2026-03-0{day} --json {}.json", 7 - day)).ok();
    }
    let history = place.run("rdmabench history *.json --format json").exits(3).json();
    assert_eq!((&history["reports"][0]["file"], &history["cases"][0]["steps"]), (&json!("6.json"), &json!([])));
    assert_within(&history["cases"][0]["drift"]["ratio"], 0.84, 0.85);
}

#[test]
fn labels_come_from_the_command_line_and_from_a_suite() {
    let place = shared::here();
    place.write(
        "s.toml",
        "[defaults]\nlabel = ['rack=7', 'commit=old']\n[[case]]\nscenario = 'lat'\nop = 'read'\niters = 5",
    );
    let labels = place.measure("run s.toml --local -d shm --label commit=new --label 'note=a=b, c'")["labels"].clone();
    assert_eq!(labels, json!({ "commit": "new", "note": "a=b, c", "rack": "7" }));
    place.run("rdmabench lat read --local -d shm --label commit").exits(2).says(&["KEY=VALUE"]);
}
