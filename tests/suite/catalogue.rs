//! The hosts of `tests/hosts` on the model card: each healthy one passes, and each of its faulty twins fails rightly.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::accept::findings;
use crate::support::*;

const HOSTS: usize = 4;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Host {
    devices: Vec<String>,
    gpus: Vec<String>,
    settings: String,
    options: String,
    is_large: bool,
    /// Codes that it must get, and that fail nothing.
    warns: Vec<String>,
    twin: Vec<Twin>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Twin {
    fault: String,
    /// The hosts that have the fault. By default that is host 1.
    on: Option<Vec<usize>>,
    /// Fields to add, by the place of an item in the healthy host's list.
    devices: BTreeMap<usize, String>,
    gpus: BTreeMap<usize, String>,
    settings: String,
    options: String,
    finds: Vec<String>,
    drains: Vec<String>,
}

impl Host {
    /// Two cores move the bytes of all ports.
    fn pace(&self) -> f64 {
        if self.is_large { 2000.0 } else { 250.0 }
    }

    /// The limits follow the model's pace, and a stall there is this machine's.
    fn options(&self) -> String {
        let share = 90.0 / self.pace();
        format!("-D 200ms --expect 'gbits_per_sec>={share}%' --expect 'p50<=50ms' --skip stalls {}", self.options)
    }

    /// The start of a command on this host of a fabric.
    fn program(&self, twin: &Twin, number: usize) -> String {
        let healthy = Twin::default();
        let twin = if twin.on.as_deref().unwrap_or(&[1]).contains(&number) { twin } else { &healthy };
        let list = |items: &[String], added: &BTreeMap<usize, String>| {
            let item = |(at, own): (usize, &String)| added.get(&at).map_or(own.clone(), |more| format!("{own},{more}"));
            Vec::from_iter(items.iter().enumerate().map(item)).join(" ")
        };
        format!(
            "MODELCARD_PACE={} MODELCARD_HOST={number} SLURMD_NODENAME=node{number} MODELCARD_DEVICES='{}' \
             MODELCARD_GPUS='{}' {} {} modelcard rdmabench",
            self.pace(),
            list(&self.devices, &twin.devices),
            list(&self.gpus, &twin.gpus),
            self.settings,
            twin.settings
        )
    }

    /// Returns the report, and what rank 0 printed.
    fn accept_mesh(&self, place: &Place, twin: &Twin) -> (Value, String) {
        let mesh = format!("mesh accept --coordinator 127.0.0.1:{} --ranks {HOSTS}", free_port());
        let start = |rank| {
            let options = format!("{} {} --rank {rank} --json r.json", self.options(), twin.options);
            place.start(&format!("{} {mesh} {options}", self.program(twin, rank)))
        };
        place.run("rm -rf r.json .modelcard; modelcard true").ok();
        let ran = Vec::from_iter(Vec::from_iter((0..HOSTS).map(start)).into_iter().map(Job::wait)).remove(0);
        let printed = ran.stderr + &ran.stdout;
        assert_eq!(ran.status, if twin.finds.is_empty() { 0 } else { 3 }, "{}:\n{printed}", twin.fault);
        (place.json("r.json"), printed)
    }
}

fn check(name: &str) {
    let place = here();
    let text = std::fs::read_to_string(format!("{}/tests/hosts/{name}.toml", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let host: Host = toml::from_str(&text).unwrap();
    let healthy = Twin { fault: "the healthy host".into(), ..Twin::default() };
    let (server, target) = place.serve_with(&host.program(&healthy, 1), "");
    place.run(&format!("{} accept {target} {}", host.program(&healthy, 0), host.options())).ok();
    drop(server);
    for twin in [&healthy].into_iter().chain(&host.twin) {
        let (report, printed) = host.accept_mesh(&place, twin);

        let verdict = &report["verdict"];
        let (found, drained) = (findings(&report), &verdict["hosts_to_drain"]);
        assert_eq!((&found, drained), (&twin.finds, &json!(twin.drains)), "{}:\n{printed}", twin.fault);
        let all = verdict["findings"].as_array().unwrap();
        for ticket in all.iter().filter(|finding| finding["severity"] == "fail") {
            assert!(["measured", "expected", "remedy"].iter().all(|key| ticket[key].is_string()), "{ticket}");
            assert!(ticket["hostname"].is_null() || ticket["device"].is_null() || ticket["pci_address"].is_string());
        }
        for code in host.warns.iter().filter(|_| twin.finds.is_empty()) {
            assert!(all.iter().any(|finding| finding["code"] == **code), "no {code}:\n{printed}");
        }
    }
}

macro_rules! hosts {
    ($($name:ident)*) => {
        $(
            #[test]
            #[ignore = "slow; scripts/test runs it"]
            fn $name() {
                check(&stringify!($name).replace('_', "-"));
            }
        )*

        #[test]
        fn every_file_is_tested() {
            let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/hosts")).unwrap();
            assert_eq!(files.count(), [$(stringify!($name)),*].len());
        }
    };
}

hosts! {
    aws_efa_guest aws_p5 azure_ndv4 azure_ndv4_guest azure_ndv5 bond dgx_h100 dgx_spark dual_port four_rails gpu_pair
    lossless_roce lossy_roce old_kernel socket_direct tenant_partition two_networks
}
