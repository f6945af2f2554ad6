//! `mesh collective dispatch` and `combine`.

use crate::collectives::ranks;
use crate::kv::witnessed;
use crate::support::*;

#[test]
fn each_token_is_one_write_and_each_expert_has_a_count() {
    let place = shared::here();
    let host = "MODELCARD_MOVE=64 MODELCARD_REQUESTS=1 MODELCARD_WITNESS=w$r";
    ranks(&place, 4, host, "collective dispatch,combine -n 1 --warmup 0").ok();
    let count = |rank: u32, bytes| witnessed(&place, &format!("w{rank}"), bytes).len();
    // Three in four of a GPU's 1,024 tokens leave its host.
    let dispatched = [0, 1, 2, 3].map(|rank| count(rank, 7408));
    assert!(dispatched.iter().all(|tokens| (720..820).contains(tokens)), "{dispatched:?}");
    assert_eq!((0..4).map(|rank| count(rank, 14336)).sum::<usize>(), dispatched.iter().sum::<usize>());
    // Before the counts comes the probe of each peer.
    assert_eq!(count(0, 8), 3 + 2 * 192);
    let figures = &place.json("r.json")["results"][0]["collective"];
    let of_rank_0 = figures["hops"].as_array().unwrap().iter().filter(|hop| hop["from"]["rank"] == 0);
    assert_eq!(of_rank_0.map(|hop| number(&hop["bytes"])).sum::<f64>(), 7408.0 * dispatched[0] as f64);
    let bytes = number(&figures["algbw_gbytes_per_sec"]) * number(&figures["time_ns"]);
    assert_eq!(bytes.round(), 1024.0 * 7408.0);
}

#[test]
fn the_tokens_verify_and_a_damaged_one_is_found() {
    let place = shared::here();
    let both = "collective dispatch,combine -n 3 --verify --tokens 20";
    for options in ["--ranks 2", "--ranks 3 --gpus-per-host 2 -q 3", "--ranks 8 --model qwen3-235b --seed 9"] {
        assert_all_verified(&place.measure(&format!("mesh {both} --local -d shm {options}")), 2);
    }
    let host = "MODELCARD_DEVICES='ib,net=0,switch=1 ib,net=1,switch=2' MODELCARD_GPUS='cuda,switch=1 cuda,switch=2'";
    ranks(&place, 3, host, &format!("{both} --gpu none,cuda --api wr,mlx5")).ok();
    assert_all_verified(&place.json("r.json"), 8);
    let damaged = format!("RDMABENCH_SHM_FAULT=corrupt:write:9 rdmabench mesh {both} --local --ranks 2 -d shm");
    place.run(&damaged).exits(1).says(&["verification failed: from rank "]);
    let dense = "rdmabench mesh collective dispatch --local --ranks 2 -d shm --model llama-3.1-8b";
    place.run(dense).exits(2).says(&["no n_routed_experts"]);
}

#[test]
#[ignore = "needs the lab; scripts/test runs it"]
fn the_tokens_verify_between_two_guests() {
    let (first, second) = shared::guests();
    let both = "rdmabench mesh collective dispatch,combine --tokens 8 -n 2 --verify --coordinator 192.0.2.1 --ranks 2";
    let command = |rank| format!("{both} --rank {rank} --json r.json");
    [first.start(&command(0)), second.start(&command(1))].into_iter().for_each(|rank| _ = rank.wait().ok());
    assert_all_verified(&first.json("r.json"), 2);
}
