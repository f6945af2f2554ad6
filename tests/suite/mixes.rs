//! Mixes from a file and in `bw`, objectives for one verb, and rates as shares of the peak.

use crate::reference::on_refnic;
use crate::support::*;

const VERBS: [&str; 4] = ["read", "write", "send", "write-imm"];

/// Returns each verb's share of the messages, and the mean size.
fn write_long_mix(place: &Place) -> ([f64; 4], f64) {
    let mut random = fastrand::Rng::with_seed(1);
    let rows: Vec<_> = (0..1000).map(|_| (random.usize(..6) % 4, random.u32(1..2000), random.u32(1..500))).collect();
    let lines = rows.iter().map(|(verb, size, weight)| format!("{};{size};{weight}\r\n", VERBS[*verb].to_uppercase()));
    let text = format!("\u{feff}Traffic;;\r\n\r\nOp;Size;Weight\r\n{}", String::from_iter(lines));
    place.write("mix.csv", Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes)));
    let sum =
        |each: &dyn Fn(usize, u32) -> f64| rows.iter().map(|row| each(row.0, row.1) * f64::from(row.2)).sum::<f64>();
    let mean = |each: &dyn Fn(usize, u32) -> f64| sum(each) / sum(&|_, _| 1.0);
    ([0, 1, 2, 3].map(|verb| mean(&|own, _| f64::from(own == verb))), mean(&|_, size| size.into()))
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn the_card_sees_the_shares_of_a_thousand_rows() {
    let place = shared::here();
    let (shares, mean_size) = write_long_mix(&place);
    // With this many messages, a hundredth of the rarest verb is four standard deviations.
    // `--api mlx5` proves itself with a few hundred messages first.
    for (command, unreported) in
        [("bw -l 4 --api mlx5", 500.0), ("bw -Q 8 -q 3 -n 300k", 0.0), ("load --rate 500k", 0.0)]
    {
        let length = if command.contains("-n") { "" } else { "-n 900k" };
        let run = format!("rdmabench {command} {length} --mix-file mix.csv --local --warmup 0 --json r.json");
        place
            .run(&format!("rm -f witness; MODELCARD_WITNESS=witness modelcard {run}"))
            .ok()
            .says(&["(1000 rows)", "each write-imm"]);
        let totals: Value =
            serde_json::from_str(place.read("witness").lines().rfind(|line| line.contains("totals")).unwrap()).unwrap();
        let result = place.json("r.json")["results"][0].clone();
        for (verb, share) in VERBS.into_iter().zip(shares) {
            let seen = number(&totals[verb.replace('-', "_")]);
            assert_within(&json!(seen / 900e3 / share), 0.99, 1.01);
            let reported =
                result["details"]["verbs"].as_array().unwrap().iter().find(|each| each["op"] == verb).unwrap();
            assert_within(&reported["messages"], seen - unreported, seen);
        }
        assert_within(&json!(number(&result["bytes"]) / 900e3 / mean_size), 0.99, 1.01);
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn a_mix_from_a_file_fills_a_queue_on_rxe() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    write_long_mix(&second);
    let result = second.measure(&format!("bw --mix-file mix.csv {target} -n 200 -b"))["results"][0].clone();
    let parts = result["details"]["parts"].as_array().unwrap();
    let sum = |key: &str| parts.iter().map(|part| number(&part[key])).sum::<f64>();
    assert_eq!((sum("messages"), sum("bytes")), (400.0, number(&result["bytes"])));
}

#[test]
fn a_suite_takes_a_mix_file_and_a_bad_row_is_named() {
    let place = shared::here();
    place.write("m.csv", "op,size,weight\nread,1K,75%\nsend,8,25%\n");
    place.write("s.toml", "[[case]]\nscenario = 'bw'\nmix_file = 'm.csv'\niters = 100");
    assert_eq!(place.measure("run s.toml --local -d shm")["results"][0]["name"], "bw read:1KiB:75+send:8B:25");
    place.run("rdmabench bw --mix-file m.csv --local -d shm --json m.csv").exits(2);
    place.write("m.csv", "op,size,weight\n\nread,1K,many\n");
    place.run("rdmabench load --rate 1k --mix-file m.csv --local -d shm").exits(2).says(&["m.csv, line 3", "\"many\""]);
}

#[test]
fn an_objective_or_a_limit_may_be_for_one_verb() {
    let place = here();
    // A write takes 8 ms of the link, and few reads ever come behind one.
    let load = "REFNIC_GBPS=1 refnic rdmabench load read:8:20+write:1M:1 --rate 300 --arrivals uniform -n 150 --local";
    place
        .run(&format!("{load} --expect 'read:p50<4ms' --expect 'write:p50>8ms'"))
        .ok()
        .says(&["limit met: ", "write:p50 > 8"]);
    place.run(&format!("{load} --expect 'write:p50<4ms'")).exits(3);
    place.run(&format!("{load} --expect 'send:p50<1s'")).exits(3).says(&["not measured"]);
    let capacity = "rdmabench capacity read:8+write:8 --local -d shm -D 20ms";
    place.run(&format!("{capacity} --slo read:min=1ns")).exits(3).says(&["no rate meets read:min"]);
    place.run(&format!("{capacity} --slo send:p99=1s")).exits(2).says(&["does not post"]);
}

#[test]
fn a_rate_may_be_a_share_of_the_measured_peak() {
    let place = here();
    let result = on_refnic(&place, "REFNIC_GBPS=1", "load write --rate 50% -D 200ms -t 1024");
    assert_eq!(number(&result["load"]["offered_per_sec"]), number(&result["load"]["peak_per_sec"]) / 2.0);
    assert_within(&result["load"]["peak_per_sec"], 0.9e9 / 32768.0, 1.001e9 / 32768.0);
    let twice = "for r in a b; do rdmabench load write --local -d shm --rate 1%,2% -D 20ms --json $r.json; done";
    let compared = place.run(&format!("{twice} >/dev/null; rdmabench compare a.json b.json --exact-only"));
    compared.ok().says(&["2% of the peak", "2 unchanged"]);
}
