//! Links and cores for a demand, on a link whose rate and whose cost of posting are known.

use crate::support::*;

/// It carries 305,176 writes of 4 KiB a second, and each takes a core 1 µs to post.
/// So slow that the known cost decides, and not the speed of a debug build on this host.
const LINK: &str = "REFNIC_GBPS=4 REFNIC_POST_NS=2500";

#[test]
#[ignore = "slow; scripts/test runs it"]
fn links_and_cores_are_right_on_a_short_link_and_on_a_long_one() {
    let place = here();
    for latency_ns in [2_000, 2_000_000] {
        for run in ["capacity write --slo p50=50ms", "bw write -t 1024"] {
            let settings = format!("{LINK} REFNIC_LATENCY_NS={latency_ns}");
            let ran =
                place.run(&format!("{settings} refnic rdmabench {run} -s 4K -D 200ms --local --json r.json")).ok();
            assert!(ran.stdout.lines().count() < 12, "{}", ran.stdout);
            // That is a million messages a second, or 8.2 links. With our own share, it is a little over 2.5 cores.
            for demand in ["32.768Gbit/s", "4.096GB/s", "1M"] {
                let shown = place.run(&format!("rdmabench show r.json --demand {demand} --format json")).ok().json();
                let plan = &shown["planning"][0];
                assert_eq!((&plan["links_needed"], &plan["cores_needed"]), (&json!(9), &json!(3)), "{run}: {plan}");
                assert_within(&plan["cpu_ns_per_message"]["client"], 2500.0, 3000.0);
            }
            let shown = place.run("rdmabench show r.json --demand 1M --headroom 50%").ok().stdout;
            let answer = Vec::from_iter(shown.lines().take(2));
            assert!(answer[0].ends_with("links  cores") && answer.iter().all(|line| line.len() <= 80), "{shown}");
            assert!(answer[1].ends_with(" 6"), "{shown}");
            assert!(
                shown.contains("1.000 M messages a second, with 50% of headroom") && !shown.contains("were the limit")
            );
        }
    }
    place.run(&format!("{LINK} refnic rdmabench bw write -s 64 -D 100ms --local --json r.json")).ok();
    place.run("rdmabench show r.json --demand 20M").ok().says(&["the threads were the limit"]);
    place.run("rdmabench show r.json --demand 10G").exits(2).says(&["10Gbit/s for bits, 10GB/s for bytes, or 10000M"]);
}
