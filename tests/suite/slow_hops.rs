//! A collective on paced ports: its bus bandwidth, and the hop that it names.

use crate::collectives::ranks;
use crate::support::*;

/// Each port then carries 0.05 GB/s.
const PACED: &str = "MODELCARD_PACE=1000 MODELCARD_MOVE=64";

/// Among 8 hosts with 2 rails, of which one port may be at 70%.
fn figures(place: &Place, arguments: &str, slow: Option<(u32, u32)>) -> Value {
    let (host, rail) = slow.unwrap_or((99, 0));
    let port = |own: u32| format!("ib,net={own}$( ((r != {host} || {own} != {rail})) || echo ,carries=70)");
    let devices = format!("{PACED} MODELCARD_DEVICES=\"{} {}\"", port(0), port(1));
    let ran = ranks(place, 8, &devices, &format!("collective {arguments}")).ok();
    ran.says(&[
        &slow.map_or("No hop stands out".into(), |_| format!("slow port: rank {host} (node{host}) mlx5_{rail}"))
    ]);
    place.json("r.json")["results"][0]["collective"].take()
}

fn assert_names_seeded_ports(place: &Place, seeds: std::ops::Range<u64>) {
    for seed in seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let (host, rail) = (random.u32(..8), random.u32(..2));
        let slowest = figures(place, "all-reduce -s 32M -n 2", Some((host, rail)))["slowest"].take();
        let port = json!({"rank": host, "hostname": format!("node{host}"), "device": format!("mlx5_{rail}")});
        assert_eq!((&slowest["from"], &slowest["cause"]), (&port, &json!("port")));
        assert_within(&slowest["ratio"], 0.65, 0.77);
    }
}

#[test]
fn a_healthy_fabric_reaches_the_sum_of_its_rails_and_a_slow_port_is_named() {
    let place = here();
    let healthy = figures(&place, "all-reduce -s 64M -n 2", None);
    assert_within(&healthy["busbw_gbytes_per_sec"], 0.095, 0.101);
    assert_names_seeded_ports(&place, 0..2);
    place.run("rdmabench show r.json --format findings").ok().says(&["warn,slow,node", ",0000:"]);
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_a_slow_port_is_named_in_20_places_and_by_every_collective() {
    let place = here();
    assert_names_seeded_ports(&place, 2..22);
    for op in crate::collectives::ALL.split(',') {
        for slow in [None, Some((3, 1))] {
            figures(&place, &format!("{op} -s 32M -n 3"), slow);
        }
    }
}

#[test]
fn a_rank_that_is_kept_off_its_core_is_not_taken_for_a_slow_link() {
    let place = here();
    // It is stopped for half of the time, and its card with it.
    place.write(
        "pause",
        "((r == 1)) || exec \"$@\"\n\"$@\" &\nwhile sleep 0.1 && kill -STOP $! 2>/dev/null; do sleep 0.1; kill -CONT $!; done; wait $!",
    );
    let host = format!("{PACED} r=$r bash pause");
    ranks(&place, 3, &host, "collective all-reduce -s 6M -n 8")
        .ok()
        .says(&["slow rank: rank 1 (node1) mlx5_0 was off its core"]);
    let slowest = place.json("r.json")["results"][0]["collective"]["slowest"].take();
    assert_eq!(slowest["cause"], "sender_off_core");
    assert_within(&slowest["ratio"], 0.35, 0.65);
}
