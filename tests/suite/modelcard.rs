//! The real mlx5 provider, over the model card.

use crate::support::*;

const VERBS: &str = "send,read,write,write-imm";

/// A server on one modelled host, and a client on another.
pub struct TwoHosts<'a> {
    place: &'a Place,
    devices: &'a str,
    settings: String,
    target: String,
    _server: Job<'a>,
}

impl<'a> TwoHosts<'a> {
    pub fn new(place: &'a Place, devices: &'a str) -> Self {
        Self::unlike(place, devices, devices)
    }

    /// With the client's devices, and the server's.
    pub fn unlike(place: &'a Place, devices: &'a str, of_server: &str) -> Self {
        Self::with(place, "", devices, of_server)
    }

    /// With more settings for both cards.
    pub fn with(place: &'a Place, settings: &str, devices: &'a str, of_server: &str) -> Self {
        let program = format!("{settings} MODELCARD_HOST=1 MODELCARD_DEVICES='{of_server}' modelcard rdmabench");
        let (server, target) = place.serve_with(&program, "");
        Self { place, devices, settings: settings.into(), target, _server: server }
    }

    /// The card must find no fault with the client.
    #[track_caller]
    pub fn run(&self, arguments: &str) -> Ran {
        self.run_with("", arguments)
    }

    /// With more settings for the client's card.
    #[track_caller]
    pub fn run_with(&self, settings: &str, arguments: &str) -> Ran {
        let Self { place, devices, target, .. } = self;
        place.write("witness", "");
        let settings = format!("{} {settings} MODELCARD_WITNESS=witness MODELCARD_DEVICES='{devices}'", self.settings);
        let ran = place.run(&format!("{settings} modelcard rdmabench {arguments} {target} --json -"));
        // In a failover, a refused write is the experiment, and so is a probe between separate networks.
        assert!(
            arguments.starts_with("failover") || devices.contains("net=") || self.witnessed("fault").is_empty(),
            "{}",
            place.read("witness")
        );
        ran
    }

    #[track_caller]
    pub fn measure(&self, arguments: &str) -> Value {
        self.run(arguments).ok().json()
    }

    /// The events of one kind that the last client's card saw.
    pub fn witnessed(&self, kind: &str) -> Vec<Value> {
        let lines = self.place.read("witness");
        let events = lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        events.filter(|event| event["event"] == kind).collect()
    }

    pub fn last(&self, kind: &str) -> Value {
        self.witnessed(kind).pop().unwrap()
    }
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn the_model_objects_to_mistakes_and_keeps_the_drivers_limits() {
    let place = shared::here();
    place.run("cc -O2 -o bare $ROOT/tools/mlx5-bare.c -libverbs -lmlx5 && modelcard ./bare selftest").ok();
    place.run("cc -O2 -o limits $ROOT/tools/modelcard/tests/limits.c -libverbs && modelcard ./limits").ok();
    place
        .run("cc -o gpu $ROOT/tools/modelcard/tests/gpu.c -libverbs -ldl && MODELCARD_GPUS='cuda rocm' modelcard ./gpu")
        .ok();
    place.run("cc -O2 -o transports $ROOT/tools/modelcard/tests/transports.c -libverbs -lmlx5 -lefa").ok();
    place.run("MODELCARD_DEVICES='ib roce efa efa,noread,nowrite' modelcard ./transports").ok();
}

#[test]
fn every_verb_verifies_between_two_processes() {
    // On two cores, so that the ends can race.
    let place = here();
    for (devices, link_layer) in [("ib", "infiniband"), ("roce", "ethernet")] {
        let hosts = TwoHosts::new(&place, devices);
        for scenario in ["lat", "bw"] {
            let report = hosts.measure(&format!("{scenario} {VERBS} -s 1,257,65537 -n 40 --verify"));
            assert_all_verified(&report, 12);
            assert_eq!(report["hosts"][1]["device"]["link_layer"], link_layer);
            assert_eq!(column(&report, "/messages"), json!(vec![40; 12]));
        }
    }
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn a_run_on_the_model_card_is_plotted() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "ib");
    assert_plots(&hosts.measure(&format!("bw {VERBS} -s 64,4K -n 200 --verify")), &["bandwidth"]);
    assert_plots(&hosts.measure(&format!("lat {VERBS} -n 200 --verify")), &["latency-by-percentile"]);
}

#[test]
fn each_option_reaches_the_card() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "ib");
    for (options, event, key, without, with) in [
        ("--service-level 3", "rts", "sl", json!(0), json!(3)),
        ("--traffic-class 96", "rts", "traffic_class", json!(0), json!(96)),
        ("--flow-label 5", "rts", "flow_label", json!(0), json!(5)),
        ("--qp-timeout 19", "rts", "timeout", json!(14), json!(19)),
        ("--retry-count 5", "rts", "retry_cnt", json!(7), json!(5)),
        ("--mtu 512", "rts", "mtu", json!(4096), json!(512)),
        ("--outstanding-reads 2", "rts", "max_rd_atomic", json!(16), json!(2)),
        ("--sges 3", "qp", "send_sges", json!(1), json!(3)),
        ("--relaxed-ordering=false", "mr", "relaxed_ordering", json!(true), json!(false)),
        ("--odp", "mr", "on_demand", json!(false), json!(true)),
        ("--working-set 1K", "totals", "remote_addresses", json!(20), json!(16)),
        ("--working-set 0", "totals", "remote_addresses", json!(20), json!(1)),
    ] {
        for (options, expected) in [("", without), (options, with)] {
            hosts.measure(&format!("bw read -s 64 -l 1 -n 20 --warmup 0 {options}"));
            assert_eq!(hosts.last(event)[key], expected, "{key} with {options:?}");
        }
    }
    for (options, regions, srq) in [("", 1, 0), ("--region-per-qp", 3, 0), ("--srq", 1, 1)] {
        hosts.measure(&format!("bw send --reversed -q 3 -s 64 -n 20 {options}"));
        assert_eq!((hosts.witnessed("mr").len(), &hosts.last("qp")["srq"]), (regions, &json!(srq)), "{options}");
    }
}

#[test]
fn workloads_verify_and_send_small_messages_inline() {
    let place = shared::here();
    let hosts = TwoHosts::new(&place, "ib");
    assert_all_verified(&hosts.measure("migrate --memory 1M"), 1);
    for command in
        ["getput -R=false -s 64 -n 9", "copy -R=false --bytes 300000", "quorum -s 64 -n 9", "failover -s 64 -n 9"]
    {
        for (option, is_inline) in [("", true), ("-I 0", false)] {
            assert_all_verified(&hosts.measure(&format!("{command} {option}")), 1);
            assert_eq!(hosts.last("totals")["inline_wqes"] != 0, is_inline, "{command} {option}");
        }
    }
}
