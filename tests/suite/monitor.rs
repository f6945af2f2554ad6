//! `monitor`: on the model card, where its ports can be changed under it, and on rxe.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::faults::{LINK_DOWN, LINK_UP};
use crate::support::*;

/// Modelled hosts with a monitor each, whose lines and metrics go to files.
pub struct Hosts<'a> {
    pub place: &'a Place,
    pub ports: Vec<u16>,
}

impl<'a> Hosts<'a> {
    pub fn new(place: &'a Place, count: usize, devices: &str) -> Self {
        let hosts = Self { place, ports: (0..count).map(|_| free_port()).collect() };
        place.write("peers", String::from_iter((0..count).map(|host| hosts.name(host) + "\n")));
        (0..count).for_each(|host| hosts.set_devices(host, devices));
        place.run("modelcard true").ok();
        hosts
    }

    pub fn name(&self, host: usize) -> String {
        format!("127.0.0.1:{}", self.ports[host])
    }

    pub fn set_devices(&self, host: usize, devices: &str) {
        self.place.write("new", devices);
        std::fs::rename(self.place.path("new"), self.place.path(&format!("devices{host}"))).unwrap();
    }

    pub fn start(&self, host: usize, options: &str) -> Job<'a> {
        let monitor = self.place.start(&format!(
            "MODELCARD_DOZE_US=100 MODELCARD_HOST={host} MODELCARD_DEVICES=@devices{host} modelcard rdmabench monitor \
             --bind {} --peers @peers --jsonl lines{host} --interval 400ms {options}",
            self.name(host)
        ));
        monitor.await_text("listening on");
        monitor
    }
}

fn lines(place: &Place, file: &str) -> Vec<Value> {
    let text = place.read(file);
    text.split_inclusive('\n')
        .filter(|line| line.ends_with('\n'))
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

/// The first line from now on that `is_it` holds for.
#[track_caller]
fn await_line(place: &Place, file: &str, is_it: impl Fn(&Value) -> bool) -> Value {
    let known = lines(place, file).len();
    let look = || {
        std::thread::sleep(std::time::Duration::from_millis(100));
        lines(place, file).into_iter().skip(known).find(&is_it)
    };
    eventually(look).unwrap_or_else(|| panic!("the last line is {:?}", lines(place, file).last()))
}

fn probes(line: &Value) -> impl Iterator<Item = &Value> {
    line["probes"].as_array().unwrap().iter()
}

fn is_answered(probe: &Value) -> bool {
    number(&probe["sent"]) > 0.0 && probe["lost"] == 0 && !probe["rtt_min_ns"].is_null()
}

fn has_answers(count: usize) -> impl Fn(&Value) -> bool {
    move |line| probes(line).count() == count && probes(line).all(is_answered)
}

#[test]
fn monitors_pair_their_rails_and_name_a_dead_port_and_a_bad_path() {
    let place = shared::here();
    let hosts = Hosts::new(&place, 3, "roce,net=0 roce,net=1 roce,rate=25,net=2,down");
    hosts.set_devices(2, "roce,net=0,dies=0 roce,net=1,deadpath=5/16,pcie=16x8");
    let monitors = [0, 1, 2].map(|host| hosts.start(host, &format!("--prometheus metrics{host}")));
    let line = await_line(&place, "lines0", |line| probes(line).any(|probe| probe["bad_path"] == true));
    assert_eq!(probes(&line).count(), 4);
    let lines = lines(&place, "lines0");
    let seen = |host: usize, device: &str| {
        let is_it = |probe: &&Value| {
            probe["peer"] == hosts.name(host) && probe["device"] == device && probe["peer_device"] == device
        };
        let own = Vec::from_iter(lines.iter().flat_map(probes).filter(is_it));
        let [sent, lost] = ["sent", "lost"].map(|key| own.iter().map(|probe| number(&probe[key])).sum::<f64>());
        let ports = own[own.len() - 1]["source_ports"].as_array().unwrap();
        (lost / sent, Vec::from_iter(ports.iter().map(|port| number(port) % 16.0)))
    };
    assert_eq!(
        [seen(1, "mlx5_0"), seen(1, "mlx5_1"), seen(2, "mlx5_0")],
        [(0.0, vec![]), (0.0, vec![]), (1.0, vec![])]
    );
    assert!(matches!(seen(2, "mlx5_1"), (0.01..0.1, residues) if residues == [5.0]), "{line:#}");
    for monitor in monitors {
        monitor.signal("TERM");
        monitor.wait().ok().says(&["probes get no answer"]);
    }
    let series =
        |host: usize, series: &str| assert!(place.read(&format!("metrics{host}")).contains(series), "{series}");
    series(
        0,
        &format!(
            "rdmabench_probe_bad_path{{device=\"mlx5_1\",peer=\"{}\",peer_device=\"mlx5_1\",source_ports=\"",
            hosts.name(2)
        ),
    );
    series(
        0,
        &format!(
            "rdmabench_probe_lost_total{{device=\"mlx5_0\",peer=\"{}\",peer_device=\"mlx5_0\"}} 0\n",
            hosts.name(1)
        ),
    );
    series(0, "rdmabench_port_up{device=\"mlx5_2\"} 0\n");
    series(0, "rdmabench_port_rate_bytes_per_second{device=\"mlx5_0\"} 50000000000\n");
    series(2, "rdmabench_port_pcie_lanes{device=\"mlx5_1\"} 8\n");
    series(2, "rdmabench_port_mtu_bytes{device=\"mlx5_1\"} 1024\n");
}

#[test]
fn rails_whose_names_have_shifted_find_each_other_and_other_partitions_are_not_blamed() {
    let place = shared::here();
    let hosts = Hosts::new(&place, 3, "ib,net=1 ib,net=2 ib,net=3");
    hosts.set_devices(1, "roce,rate=25,net=9 ib,net=1 ib,net=2 ib,net=3");
    hosts.set_devices(2, "ib,net=1,limited");
    let monitors = [0, 1, 2].map(|host| hosts.start(host, ""));
    monitors[0].await_text(&format!("peer {}: no port of its fits one here, or is in its partition", hosts.name(2)));
    let line = await_line(&place, "lines0", has_answers(3));
    let partners = Vec::from_iter(probes(&line).map(|probe| [&probe["device"], &probe["peer_device"]]));
    assert_eq!(partners, [["mlx5_0", "mlx5_1"], ["mlx5_1", "mlx5_2"], ["mlx5_2", "mlx5_3"]]);
}

#[test]
fn a_peer_that_is_stopped_costs_no_probe_and_no_round_trip() {
    let place = shared::here();
    let hosts = Hosts::new(&place, 2, "ib");
    let monitors = [0, 1].map(|host| hosts.start(host, ""));
    await_line(&place, "lines0", has_answers(1));
    place.run(&format!("kill -STOP {0}; sleep 0.6; kill -CONT {0}", monitors[1].pid())).ok();
    await_line(&place, "lines0", has_answers(1));
    let lines = lines(&place, "lines0");
    let most = |key: &str| lines.iter().flat_map(probes).filter_map(|probe| probe[key].as_f64()).fold(0.0, f64::max);
    assert!(most("peer_delay_mean_ns") > 5e7 && most("rtt_max_ns") < 5e7 && most("lost") == 0.0, "{lines:#?}");
}

#[test]
fn bad_peers_are_named_while_the_rest_go_on_and_a_signal_renews_the_list() {
    let place = shared::here();
    let hosts = Hosts::new(&place, 3, "efa");
    let (_server, of_server) = place.serve("");
    let of_server = of_server.split(' ').next().unwrap();
    let older = TcpListener::bind("127.0.0.1:0").unwrap();
    let of_older = older.local_addr().unwrap();
    place.write("peers", format!("{}\n{}\n{of_server}\n{of_older}\n", hosts.name(0), hosts.name(2)));
    place.write("other", "another secret");
    let monitors = [hosts.start(0, ""), hosts.start(2, "--token-file other")];
    let mut connections = Vec::new();
    for mut connection in older.incoming().take(2).flatten() {
        connection.write_all(b"rdmabench\0\0\0\0\0\0\x01").unwrap();
        connection.read_exact(&mut [0; 16]).unwrap();
        connections.push(connection);
    }
    monitors[0].await_text(&format!("peer {of_older}: the peer is another release"));
    monitors[0].await_text(&format!("peer {of_server}: it is rdmabench, and no monitor"));
    monitors[0].await_text(&format!("peer {}: the token is wrong", hosts.name(2)));
    let _late = hosts.start(1, "");
    place.write("peers", "node1:port");
    monitors[0].signal("HUP");
    monitors[0].await_text("the peers stay as they were: peers: node1:port");
    place.write("peers", hosts.name(1));
    monitors[0].signal("HUP");
    let line = await_line(&place, "lines0", has_answers(1));
    assert_eq!(line["peers"], json!([{"peer": hosts.name(1), "up": true}]));
    let of_stranger = await_line(&place, "lines2", |_| true);
    assert_eq!(of_stranger["probes"], json!([]));
    for (options, status, words) in [
        (format!("--bind {}", hosts.name(0)), 1, "is in use"),
        (format!("--bind 127.0.0.1:0 --prometheus {}", hosts.name(0)), 1, "it is in use"),
        ("--bind 127.0.0.1:0 -d mlx5_9".into(), 2, "there is no device"),
        ("--bind 127.0.0.1:0 -d shm".into(), 2, "no fabric to watch"),
        ("--bind 127.0.0.1:0 --jsonl peers".into(), 2, "peers"),
        ("--bind 127.0.0.1:0 --pkey-index 9".into(), 2, "lower --pkey-index"),
        ("--peers @absent".into(), 2, "cannot read absent"),
        ("--flow-label 3".into(), 2, "takes no --flow-label"),
        ("--bind 127.0.0.1:0 -D 200ms".into(), 0, "0 of 0 peers up"),
    ] {
        place.run(&format!("modelcard rdmabench monitor {options}")).exits(status).says(&[words]);
    }
}

#[test]
#[ignore = "needs the rxe lab; scripts/test runs it"]
fn on_rxe_monitors_outlive_a_peers_restart_and_their_link() {
    let (first, second) = shared::guests();
    let command = "rdmabench monitor --peers 192.0.2.[1-2] --paths 16 --jsonl lines --interval 400ms";
    let survivor = first.start(command);
    survivor.await_text("no monitor listens there");
    let killed = second.start(command);
    await_line(&first, "lines", has_answers(1));
    drop(killed);
    let restarted = second.start(command);
    // The probes with the old ticket are as a stranger's.
    survivor.await_text("probes get no answer");
    survivor.await_text("has restarted");
    await_line(&first, "lines", has_answers(1));
    let _outage = second.change(LINK_DOWN, LINK_UP);
    await_line(&first, "lines", |line| {
        probes(line).all(|probe| number(&probe["lost"]) > 0.0 && probe["rtt_max_ns"].is_null())
    });
    await_line(&second, "lines", |line| line["ports"][0]["state"] == "down");
    second.run("ip link set eth0 up").ok();
    await_line(&first, "lines", has_answers(1));
    await_line(&second, "lines", has_answers(1));
    // The device is made anew for the next test, and must not be open then.
    drop(restarted);
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_on_rxe_monitors_follow_a_new_address_and_a_new_device_and_name_a_path() {
    let (first, second) = guests();
    let command = "rdmabench monitor --peers @peers --jsonl lines --interval 400ms";
    [&first, &second].into_iter().for_each(|guest| guest.write("peers", "192.0.2.[1-2]"));
    let monitors = [first.start(command), second.start(command)];
    await_line(&first, "lines", has_answers(1));
    second.run("rdma link delete rxe0 & sleep 12; wait; rdma link add rxe0 type rxe netdev eth0").ok();
    await_line(&first, "lines", has_answers(1));
    let filter = crate::paths::spoil(&second, 5, "loss 30%");
    let line = await_line(&first, "lines", |line| probes(line).any(|probe| probe["bad_path"] == true));
    assert_eq!(number(line["probes"][0]["source_ports"].as_array().unwrap().last().unwrap()) % 16.0, 5.0);
    drop(filter);
    await_line(&first, "lines", |line| probes(line).all(|probe| probe["bad_path"] == false));
    let _moved = second.change(
        "ip -4 address flush dev eth0; ip address add 192.0.2.9/24 dev eth0",
        "ip -4 address flush dev eth0; ip address add 192.0.2.2/24 dev eth0",
    );
    first.write("peers", "192.0.2.9");
    monitors[0].signal("HUP");
    await_line(&first, "lines", |line| has_answers(1)(line) && line["probes"][0]["peer"] == "192.0.2.9");
    await_line(&second, "lines", has_answers(1));
}
