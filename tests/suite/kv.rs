//! `kv`: its shapes, its requests, its known answers and its limits.

use std::collections::BTreeSet;

use crate::support::*;

const WITNESSED: &str = "MODELCARD_MOVE=4096 MODELCARD_REQUESTS=1 MODELCARD_WITNESS=w modelcard rdmabench";

/// The work requests of this size that the card saw.
pub fn witnessed(place: &Place, file: &str, bytes: u64) -> Vec<Value> {
    let events = Vec::from_iter(place.read(file).lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert!(events.iter().all(|event| event["event"] != "fault"));
    events.into_iter().filter(|event| event["event"] == "request" && event["bytes"] == bytes).collect()
}

fn config(layers: u32, heads: u32, width: u32, more: Value) -> Value {
    let mut keys = json!({"num_hidden_layers": layers, "num_attention_heads": heads, "hidden_size": width});
    keys.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    keys
}

#[test]
fn the_card_sees_the_descriptors_that_the_model_has() {
    let place = shared::here();
    // Each with its layers, and the bytes of a token in one.
    let files = [
        ("qwen2.5-7b", config(28, 28, 3584, json!({"num_key_value_heads": 4})), 28, 2048),
        ("mistral-7b", config(32, 32, 4096, json!({"num_key_value_heads": 8, "head_dim": null})), 32, 4096),
        (
            "gemma-2-9b",
            config(42, 16, 3584, json!({"num_key_value_heads": 8, "head_dim": 256, "model_type": "gemma2"})),
            42,
            8192,
        ),
        ("smollm2-135m", config(30, 9, 576, json!({"num_key_value_heads": 3})), 30, 768),
        ("pythia-1b", config(16, 8, 2048, json!({"architectures": ["GPTNeoXForCausalLM"]})), 16, 8192),
        (
            "deepseek-v2-lite",
            config(27, 16, 2048, json!({"kv_lora_rank": 512, "qk_rope_head_dim": 64, "v_head_dim": 128})),
            27,
            1152,
        ),
        (
            "llama-4-scout",
            json!({"vision_config": config(34, 16, 1408, json!({})), "text_config": config(48, 40, 5120, json!({"num_key_value_heads": 8, "head_dim": 128}))}),
            48,
            4096,
        ),
    ];
    let mut models = vec![
        ("llama-3.1-8b", 32, 4096),
        ("llama-3.1-70b", 80, 4096),
        ("qwen3-235b", 94, 2048),
        ("deepseek-r1", 61, 1152),
    ];
    models.extend([
        ("llama-3.1-70b --tp 8", 80, 512),
        ("qwen3-235b --tp 16", 94, 512),
        ("deepseek-r1 --tp 8", 61, 1152),
    ]);
    for (name, keys, layers, bytes) in &files {
        place.write(name, keys.to_string());
        models.push((name, *layers, *bytes));
    }
    for (turn, (model, layers, token_bytes)) in models.into_iter().enumerate() {
        let (descriptors, bytes, api) = (layers * 7, token_bytes * 16, ["wr", "mlx5", "post"][turn % 3]);
        let run = format!("kv --local --model {model} --tokens 100 -n 2 --warmup 0 --api {api} --json -");
        let report = place.run(&format!("rm -f w; {WITNESSED} {run}")).ok().json();
        for result in results(&report) {
            let figures =
                ["descriptors", "descriptor_bytes", "request_bytes"].map(|key| result["kv"][key].as_u64().unwrap());
            assert_eq!(figures, [descriptors, bytes, descriptors * bytes], "{model}");
            assert_eq!((&result["messages"], &result["latency"]["count"]), (&json!(2 * descriptors), &json!(2)));
        }
        let requests = witnessed(&place, "w", bytes);
        for opcode in ["read", "write"] {
            assert_eq!(
                requests.iter().filter(|request| request["opcode"] == opcode).count() as u64,
                2 * descriptors,
                "{model}"
            );
        }
    }
}

#[test]
fn every_page_of_both_pools_is_taken_once_in_an_order_that_the_seed_gives() {
    let place = shared::here();
    let pages = |options: &str| {
        place
            .run(&format!("rm -f w; {WITNESSED} kv --local --mode push --tp 8 --tokens 256 -n 1 --warmup 0 {options}"))
            .ok();
        let requests = witnessed(&place, "w", 8192);
        ["address", "remote_address"].map(|key| {
            let addresses = Vec::from_iter(requests.iter().map(|request| request[key].as_u64().unwrap()));
            Vec::from_iter(addresses.iter().map(|address| (address - addresses.iter().min().unwrap()) / 8192))
        })
    };
    let [here, there] = pages("--api post");
    assert!(here != there && !here.is_sorted() && !there.is_sorted());
    assert_eq!(
        [&here, &there].map(|pages| BTreeSet::from_iter(pages.clone())),
        [0, 1].map(|_| BTreeSet::from_iter(0..1280))
    );
    for api in ["wr", "mlx5"] {
        assert_eq!(pages(&format!("--api {api}")), [here.clone(), there.clone()]);
    }
    assert_ne!(pages("--seed 2")[0], here);
}

#[test]
fn it_verifies_on_four_rails_in_host_and_gpu_memory() {
    let place = shared::here();
    let host = "MODELCARD_DEVICES=ib,count=4 MODELCARD_GPUS=cuda,count=4";
    let run = "kv --local --rails all --gpu none,cuda --tp 8 --tokens 70 --requests 1,3 -q 3 -n 4 --verify --json -";
    let report = place.run(&format!("{host} modelcard rdmabench {run}")).ok().json();
    assert_all_verified(&report, 8);
    assert_eq!(column(&report, "/messages"), json!(vec![4 * 4 * 400; 8]));
    assert_eq!(column(&report, "/latency/count"), json!(vec![4; 8]));
    for (mode, op) in [("pull", "read"), ("push", "write")] {
        let run = format!("kv --local -d shm --mode {mode} --tp 8 --tokens 70 -n 1 --warmup 0 --verify");
        place
            .run(&format!("RDMABENCH_SHM_FAULT=corrupt:{op}:99 rdmabench {run}"))
            .exits(1)
            .says(&["verification failed"]);
    }
}

#[test]
#[ignore = "needs the lab; scripts/test runs it"]
fn it_verifies_on_rxe() {
    let (first, second) = shared::guests();
    let (_server, target) = first.serve("");
    let models = "llama-3.1-8b,llama-3.1-70b,qwen3-235b,deepseek-r1";
    assert_all_verified(
        &second.measure(&format!("kv {target} --model {models} --tp 8 --tokens 8 --page-tokens 4 -n 2 --verify")),
        8,
    );
}

#[test]
#[ignore = "needs a newer rdma-core; scripts/test runs it"]
fn it_and_the_experts_verify_on_efa() {
    let place = shared::here();
    let on_efa = format!("MODELCARD_DEVICES=efa {} modelcard rdmabench", crate::efa::newer_library(&place));
    for run in ["kv --tp 8 --tokens 100 --requests 2", "mesh collective dispatch,combine --ranks 3 -q 2 --tokens 40"] {
        assert_all_verified(&place.run(&format!("{on_efa} {run} --local -n 3 --verify --json -")).ok().json(), 2);
    }
}

#[test]
fn a_request_takes_the_known_time_and_its_limit_is_named() {
    let place = here();
    for (device, limit, nanos_each) in [
        ("REFNIC_GBPS=25 REFNIC_LATENCY_NS=2000", "link", Some(8192.0 * 8.0 / 25.0)),
        ("REFNIC_GBPS=400 REFNIC_LATENCY_NS=2000 REFNIC_MESSAGE_NS=500", "card", Some(500.0)),
        ("REFNIC_GBPS=100 REFNIC_STALL_MS=100 REFNIC_STALL_EVERY_MS=300", "link", None),
        ("REFNIC_GBPS=400 REFNIC_LATENCY_NS=200000", "depth", None),
        ("REFNIC_GBPS=20000 REFNIC_LATENCY_NS=1000", "core", None),
    ] {
        let run = "kv --local --mode pull --tp 8 --tokens 2k -D 400ms --json -";
        let result = place.run(&format!("{device} refnic rdmabench {run}")).ok().json()["results"][0].take();
        assert_eq!(result["kv"]["limit"], limit, "{result}");
        if let Some(known) = nanos_each.map(|nanos| 10240.0 * nanos + 2000.0) {
            assert_within(&result["latency"]["p50_ns"], known * 0.999, known * 1.02);
        }
    }
}

#[test]
fn what_cannot_be_worked_out_or_held_is_refused_with_its_key() {
    let place = shared::here();
    let grouped = |more: Value| {
        config(
            32,
            32,
            4096,
            json!(Value::Object(
                more.as_object()
                    .unwrap()
                    .clone()
                    .into_iter()
                    .chain([("num_key_value_heads".into(), json!(8))])
                    .collect()
            )),
        )
    };
    for (keys, tp, words) in [
        (
            config(12, 12, 768, json!({"architectures": ["BertForMaskedLM"]})),
            1,
            "architectures is [\"BertForMaskedLM\"]",
        ),
        (json!({"is_encoder_decoder": true, "num_layers": 6}), 1, "is_encoder_decoder is true"),
        (json!({"n_layer": 12, "architectures": ["GPT2LMHeadModel"]}), 1, "no num_hidden_layers"),
        (grouped(json!({"layer_types": ["linear_attention", "full_attention"]})), 1, "layer_types is"),
        (grouped(json!({"model_type": "gemma3_text"})), 1, "no head_dim"),
        (grouped(json!({"head_dim": "128"})), 1, "head_dim is \"128\""),
        (json!({"text_config": config(32, 32, 4096, json!({}))}), 1, "no text_config.num_key_value_heads"),
        (
            grouped(json!({})),
            3,
            "--tp 3 does not divide num_key_value_heads, which is 8; choose from 1, 2, 4, 8, 16, 32",
        ),
        (grouped(json!({})), 64, "--tp 64 does not divide num_attention_heads"),
        (json!([1]), 1, "not a JSON object"),
    ] {
        place.write("config.json", keys.to_string());
        place.run(&format!("rdmabench kv --local -d shm --model config.json --tp {tp}")).exits(2).says(&[words]);
    }
    let (_server, target) = place.serve("--max-memory 64M");
    place.run(&format!("rdmabench kv {target} --tp 8 --tokens 4k")).exits(2).says(&["higher --max-memory"]);
}

#[test]
fn meshes_suites_soaks_comparisons_and_plots_take_it() {
    let place = shared::here();
    place.write("s.toml", "[[case]]\nscenario = 'kv'\nmode = 'pull'\ntp = 8\ntokens = '32,64'\niters = 3\n");
    place
        .run("rdmabench run s.toml --local -d shm --json a.json; rdmabench run s.toml --local -d shm --json b.json")
        .ok();
    place.run("rdmabench compare a.json b.json").says(&["kv pull", "tokens 64", "gbits_per_sec"]);
    place
        .run("rdmabench show a.json --format csv")
        .ok()
        .says(&[",descriptors,descriptor_bytes,", ",320,8192,2621440,"]);
    assert_plots(&place.json("a.json"), &["bandwidth-by-tokens"]);
    let mesh = place.measure("mesh kv --local --ranks 3 --pattern incast -d shm --tp 8 --tokens 32 -n 2 --verify");
    assert_all_verified(&mesh, 4);
    let soak = place.measure("kv --local -d shm --mode push --tp 8 --tokens 32 -D 400ms --interval 100ms")["results"]
        [0]
    .take();
    assert_eq!(number(&soak["messages"]), 160.0 * number(&soak["latency"]["count"]));
    assert!(number(&soak["kv"]["contiguous_gbits_per_sec"]) > 0.0 && number(&soak["details"]["soak_intervals"]) > 1.0);
}
