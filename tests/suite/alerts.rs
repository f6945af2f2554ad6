//! The alert rules, in a real Prometheus that scrapes eight monitors.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::monitor::Hosts;
use crate::support::*;

const SOUND: &str = "roce,net=0 roce,net=1";

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_each_fault_raises_its_own_alert_within_a_minute_and_busy_hosts_none() {
    let place = here();
    let tools =
        place.run("source $ROOT/scripts/lib/setup.sh; unpacked prometheus").ok().stdout.trim().to_owned() + "/usr/bin";
    let hosts = Hosts::new(&place, 8, SOUND);
    let targets = Vec::from_iter((0..8).map(|_| format!("127.0.0.1:{}", free_port())));
    let start = |host: usize| hosts.start(host, &format!("--prometheus {}", targets[host]));
    let mut monitors = Vec::from_iter((0..8).map(start));
    let settings = json!({
        "global": {"scrape_interval": "5s", "evaluation_interval": "5s"},
        "rule_files": [concat!(env!("CARGO_MANIFEST_DIR"), "/packaging/alerts.yml")],
        "scrape_configs": [{"job_name": "rdma", "static_configs": [{"targets": targets}]}],
    });
    place.write("p.yml", settings.to_string());
    let address = format!("127.0.0.1:{}", free_port());
    let prometheus = place.start(&format!(
        "{tools}/prometheus --config.file p.yml --storage.tsdb.path data --web.listen-address {address}"
    ));
    prometheus.await_text("ready to receive");
    let query = |expression: &str| {
        place.run(&format!("{tools}/promtool query instant -o json http://{address} '{expression}'")).ok().json()
    };
    // All that has fired so far.
    let alerts = || {
        let words = |alert: &Value| {
            let keys = ["alertname", "instance", "device", "peer", "peer_device"];
            Vec::from_iter(keys.iter().filter_map(|key| alert["metric"][key].as_str())).join(" ")
        };
        BTreeSet::from_iter(
            query("last_over_time(ALERTS{alertstate=\"firing\"}[1h])").as_array().unwrap().iter().map(words),
        )
    };
    std::thread::sleep(Duration::from_secs(20));
    monitors[3].signal("KILL");
    monitors[3] = start(3);
    place.run(&format!("taskset -apc 0 {} >/dev/null; for _ in {{1..8}}; do timeout 60 taskset -c 0 sh -c 'while :; do :; done' & done; wait", monitors[1].pid())).ok();
    assert_eq!(
        (alerts(), query("rdmabench_probe_sent_total > 100").as_array().unwrap().len()),
        (BTreeSet::new(), 8 * 7 * 2)
    );
    let mut expected = BTreeSet::new();
    for (host, devices, alert) in [
        (2, "roce,net=0,dies=0 roce,net=1", format!("RdmaPortUnreachable {} mlx5_0", hosts.name(2))),
        (4, "roce,net=0 roce,net=1,lossypath=5/16:0.2", "RdmaBadPath mlx5_1".into()),
        (5, "roce,net=0,rate=100 roce,net=1", format!("RdmaPortTrainedDown {} mlx5_0", targets[5])),
        (6, "roce,net=0,down roce,net=1", format!("RdmaPortDown {} mlx5_0", targets[6])),
    ] {
        let began = Instant::now();
        hosts.set_devices(host, devices);
        while !alerts().contains(&alert) {
            assert!(began.elapsed() < Duration::from_secs(60), "no {alert}, but {:?}", alerts());
            std::thread::sleep(Duration::from_secs(1));
        }
        println!("{alert}: {:.0} s", began.elapsed().as_secs_f64());
        expected.insert(alert);
    }
    std::thread::sleep(Duration::from_secs(45));
    assert_eq!(alerts(), expected);
}
