//! `scripts/regress`.

use crate::support::*;

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_nightly_keeps_its_reports_and_sees_loss_on_its_link() {
    let place = shared::here();
    place.write(
        "my suite.toml",
        "[[case]]\nscenario = 'bw'\nop = 'write'\nsize = '16K'\ndepth = 8\niters = 200\nrepeat = 3",
    );
    let regress = "regress --suite 'my suite.toml' --binary $(command -v rdmabench) --out nights";
    place.run(&format!("{regress} --label night=1")).ok().says(&["wrote the baseline", "1 unchanged"]);
    let hosts = &place.json("nights/candidate.json")["hosts"];
    assert_eq!([&hosts[0]["device"]["name"], &hosts[1]["device"]["name"]], ["rxe1", "rxe2"]);
    place.run(&format!("{regress} --before 'tc qdisc add dev eth1 root netem loss 1%'")).exits(3);
    assert_eq!(place.run("ls nights/reports").ok().stdout.lines().count(), 2);
    place.run("cat nights/summary.md").ok().says(&["## compare", "regressed", "## history", "retransmits is"]);
    for junit in ["junit", "history"] {
        place.run(&format!("cat nights/{junit}.xml")).ok().says(&["<failure"]);
    }
    place.run("rdmabench history nights/reports/*.json --metric retransmits").exits(3).says(&["once was 0"]);
    place.run(&regress.replace("my suite", "absent")).exits(2).says(&["no suite file"]);
}
