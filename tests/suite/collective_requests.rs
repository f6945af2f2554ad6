//! A collective's work requests, against those that NCCL 2.28.9 posted on the model card.

use std::collections::{BTreeMap, BTreeSet};

use crate::collectives::{ALL, ranks};
use crate::support::*;

const SIZES: &str = "3K,96K,768K,3M,12M,48M,192M";

/// Rank 0's events, for each of the last `cases` that made queue pairs.
fn requests(place: &Place, cases: usize) -> Vec<Vec<Value>> {
    let events: Vec<Value> = place.read("w0").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(events.iter().find(|event| event["event"] == "fault"), None);
    let runs = events.chunk_by(|_, next| next["event"] != "qp");
    let of_run = |run: &[Value]| Vec::from_iter(run.iter().filter(|event| event["event"] == "request").cloned());
    let all = Vec::from_iter(runs.map(of_run).filter(|requests| !requests.is_empty()));
    all[all.len() - cases..].to_vec()
}

fn in_the_form_of_the_recording(requests: &[Value]) -> Value {
    let mut counts = BTreeMap::new();
    for request in requests {
        *counts.entry((request["opcode"].as_str(), request["bytes"].as_u64())).or_insert(0) += 1;
    }
    let with_data = requests.iter().filter(|request| request["opcode"] == "write_imm");
    let sending_qps = BTreeSet::from_iter(with_data.map(|request| request["handle"].as_u64())).len();
    json!([
        sending_qps,
        Vec::from_iter(counts.into_iter().map(|((opcode, bytes), count)| json!([opcode, bytes, count])))
    ])
}

#[test]
fn every_recorded_round_of_nccl_has_the_same_requests() {
    let place = shared::here();
    let recording: Vec<Value> = serde_json::from_str(include_str!("../fixtures/nccl/requests.json")).unwrap();
    let setting = |entry: &Value| ["link", "ranks", "qps", "split"].map(|key| entry[key].clone());
    for entries in recording.chunk_by(|a, b| setting(a) == setting(b)) {
        let [link, count, qps, split] = setting(&entries[0]);
        let host = format!(
            "MODELCARD_DEVICES={link} MODELCARD_MOVE=64 MODELCARD_REQUESTS=1 MODELCARD_WITNESS=w$r \
             NCCL_IB_QPS_PER_CONNECTION={qps} NCCL_IB_SPLIT_DATA_ON_QPS={}",
            u8::from(split == true)
        );
        place.run("rm -f w?");
        ranks(&place, number(&count) as u32, &host, &format!("collective {ALL} -s {SIZES} -n 1 --warmup 0")).ok();
        let report = place.json("r.json");
        assert_eq!(results(&report).len(), entries.len());
        for ((entry, result), requests) in entries.iter().zip(results(&report)).zip(requests(&place, entries.len())) {
            assert_eq!((&result["name"], &result["params"]["size_bytes"]), (&entry["op"], &entry["size"]));
            assert_eq!(
                in_the_form_of_the_recording(&requests),
                json!([entry["sending_qps"], entry["requests"]]),
                "{entry}"
            );
        }
    }
}

#[test]
fn the_queues_and_the_signals_are_those_of_nccl_and_a_flag_wins_over_a_variable() {
    let place = shared::here();
    let host = "MODELCARD_DEVICES='roce,count=3' MODELCARD_MOVE=64 MODELCARD_REQUESTS=1 MODELCARD_WITNESS=w$r \
                NCCL_IB_HCA=^mlx5_1,mlx5_2 NCCL_IB_GID_INDEX=3 NCCL_IB_TC=0x6a NCCL_IB_SL=5 NCCL_IB_ADAPTIVE_ROUTING=-2";
    let ran = ranks(&place, 2, host, "collective sendrecv -s 64K -n 256 --warmup 0 --service-level 3").ok();
    ran.says(&["takes NCCL_IB_HCA=^mlx5_1,mlx5_2, NCCL_IB_GID_INDEX=3, NCCL_IB_TC=106\n"]);
    let events: Vec<Value> = place.read("w0").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let last = |kind: &str| events.iter().rfind(|event| event["event"] == kind).unwrap();
    assert_eq!(
        ["device", "sends", "receives"].map(|key| &last("qp")[key]),
        [&json!("mlx5_0"), &json!(512), &json!(256)]
    );
    assert_eq!(["timeout", "traffic_class", "sl"].map(|key| number(&last("rts")[key])), [20.0, 106.0, 3.0]);
    let signaled =
        |opcode| requests(&place, 1)[0].iter().filter(|it| it["opcode"] == opcode && it["signaled"] == true).count();
    assert_eq!((signaled("write"), signaled("write_imm")), (2, 512));
    assert_eq!(results(&place.json("r.json"))[0]["collective"]["variables"].as_array().unwrap().len(), 3);
}
