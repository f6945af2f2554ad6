//! GPU memory, on the model card and the stand-ins for the vendors' drivers. Their pointers fault when the
//! CPU touches them, so a run that does crashes.

use crate::efa::newer_library;
use crate::modelcard::TwoHosts;
use crate::support::*;

const ONE_GPU: &str = "MODELCARD_GPUS=cuda";
const QUICK: &str = "bw write -n 20 -t 4 --verify";

fn gpus_of(result: &Value, key: &str) -> Value {
    result["gpus"].as_array().into_iter().flatten().map(|gpu| gpu.pointer(key).cloned().unwrap()).collect()
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn every_verb_verifies_in_each_direction_by_each_registration_and_api() {
    let place = shared::here();
    let hosts = TwoHosts::with(&place, "MODELCARD_GPUS='cuda rocm' MODELCARD_PEERMEM=1", "ib", "ib");
    let every_api = "post,wr,mlx5";
    let runs = [
        ("cuda", "dmabuf", every_api),
        ("cuda", "peermem", every_api),
        ("rocm", "dmabuf", "wr"),
        ("rocm", "peermem", "wr"),
    ];
    for (driver, way, apis) in runs {
        // 8 bytes would be scattered to the CQE, or sent inline.
        for (verbs, count) in [
            ("bw send,send-imm,read,write,write-imm -s 5000 -t 4", 5),
            ("bw fetch-add,cmp-swap -t 4", 2),
            ("lat send,read,write-imm -s 8", 3),
        ] {
            for (ends, roles) in [
                (format!("--gpu {driver}"), &["client", "server"][..]),
                (format!("--gpu {driver} --server-gpu none"), &["client"]),
                (format!("--server-gpu {driver}"), &["server"]),
            ] {
                let options = format!("{ends} --gpu-registration {way} --api {apis} -n 9 --warmup 0 --verify");
                let report = hosts.measure(&format!("{verbs} {options}"));
                assert_all_verified(&report, count * apis.split(',').count());
                for result in results(&report) {
                    assert_eq!(gpus_of(result, "/role"), json!(roles));
                    assert_eq!(gpus_of(result, "/registration"), json!(vec![way; roles.len()]));
                }
            }
        }
        hosts.measure(&format!("bw send -b -s 8 -n 9 --gpu {driver} --gpu-registration {way}"));
        let region = hosts.last("mr");
        assert!(region["gpu"].is_string() && region["dmabuf"] == (way == "dmabuf"), "{region}");
        assert_eq!(hosts.last("qp")["scatter_to_cqe"], false);
    }
}

#[test]
fn each_command_and_shape_of_queue_takes_a_gpu() {
    let place = shared::here();
    let hosts = TwoHosts::with(&place, ONE_GPU, "ib", "ib");
    place.write("s.toml", "[[case]]\nscenario = 'bw'\nop = 'read'\ngpu = 'cuda:0'\niters = 9\nverify = true\n");
    for (command, count) in [
        ("bw send -c rc,uc,ud -s 100 -n 9 -q 2 --srq --gpu cuda --verify", 3),
        ("bw write,read -s 1100K -n 2 -t 1 -q 2 --warmup 0 --sges 3 --region-per-qp -b --gpu cuda --verify", 2),
        ("load write --rate 2k -n 20 --gpu cuda --verify", 1),
        ("run s.toml", 1),
    ] {
        let report = hosts.measure(command);
        assert_all_verified(&report, count);
        assert_eq!(gpus_of(&results(&report)[0], "/driver"), json!(["cuda", "cuda"]));
    }
    let searched = hosts.run("capacity read --slo 'p50<1s' -D 30ms --gpu cuda");
    assert!(
        [0, 3].contains(&searched.status) && column(&searched.json(), "/gpus/1/role")[0] == "server",
        "{searched:?}"
    );
    let rank = format!(
        "{ONE_GPU} modelcard rdmabench mesh bw write -n 9 --gpu cuda --verify --ranks 2 --coordinator 127.0.0.1:{}",
        free_port()
    );
    let mesh =
        place.run(&format!("MODELCARD_HOST=1 {rank} --rank 1 & {rank} --rank 0 --json - && wait $!")).ok().json();
    assert_eq!(column(&mesh, "/gpus/1/registration"), json!(["dmabuf", "dmabuf"]));
}

#[test]
fn a_sweep_shows_both_kinds_of_memory_and_they_are_never_compared() {
    let place = shared::here();
    let hosts = TwoHosts::with(&place, ONE_GPU, "ib", "ib");
    let ran =
        hosts.run(&format!("{QUICK} --gpu none,cuda")).ok().says(&["GPU", "client mlx5_0: cuda:0 (", "by dmabuf"]);
    let report = ran.json();
    assert_eq!(column(&report, "/params/server_gpu"), json!(["none", "cuda"]));
    assert_eq!(column(&report, "/params/gpu_registration"), json!([null, "dmabuf"]));
    assert_eq!(report["planning"][1]["traffic"], "write verified in cuda memory");
    place.write("host.json", hosts.run(QUICK).ok().stdout);
    place.write("gpu.json", hosts.run(&format!("{QUICK} --gpu cuda")).ok().stdout);
    assert!(!place.run("rdmabench show host.json").ok().stdout.contains("GPU"));
    place.run("rdmabench compare host.json gpu.json").says(&["missing"]);
    let idle = hosts.measure(&format!("{QUICK} --gpu-registration peermem"));
    assert!(warns(&results(&idle)[0], "idle_option"));
}

#[test]
fn peer_memory_is_the_fallback_and_host_memory_never_is() {
    let place = shared::here();
    let hosts = TwoHosts::with(&place, ONE_GPU, "ib", "ib");
    let closed = "MODELCARD_GPUS=cuda,nodmabuf";
    let report = hosts.run_with(&format!("{closed} MODELCARD_PEERMEM=1"), &format!("{QUICK} --gpu cuda")).ok().json();
    assert_eq!(gpus_of(&results(&report)[0], "/registration"), json!(["peermem", "dmabuf"]));
    for (settings, options, said) in [
        (closed, "--gpu cuda", &["cannot register", "open kernel driver", "modprobe nvidia-peermem"][..]),
        (
            "MODELCARD_GPUS=rocm,nodmabuf",
            "--gpu rocm --server-gpu none",
            &["hsa_amd_portable_export_dmabuf", "By peermem"],
        ),
        ("", "--gpu cuda --gpu-registration data-direct", &["By data-direct", "ConnectX-8"]),
        ("", "--gpu cuda --gpu-registration dmabuf-pcie", &["By dmabuf-pcie", "use dmabuf there"]),
        ("MODELCARD_GPUS=", "--gpu cuda", &["on the client", "no CUDA driver", "--gpu none"]),
        ("", "--server-gpu rocm", &["on the server", "no ROCm driver"]),
        ("CUDA_VISIBLE_DEVICES=", "--gpu cuda", &["finds no GPU", "CUDA_VISIBLE_DEVICES"]),
        ("", "--gpu cuda:1", &["no GPU cuda:1", "shows cuda:0 at 0000:"]),
        ("MODELCARD_GPUS=cuda,memory=16", "--gpu cuda -s 8M", &["on cuda:0, more than the 16", "--depth"]),
        ("", "--gpu cuda -I 64", &["--inline", "cannot touch GPU memory"]),
        ("", "--gpu cuda --odp", &["for host memory"]),
        ("", "--gpu gpu0", &["not a GPU", "cuda:1"]),
    ] {
        hosts.run_with(settings, &format!("{QUICK} {options}")).exits(2).says(said);
        assert!(hosts.witnessed("totals").iter().all(|totals| totals["wqes"] == 0), "{options}");
    }
    let (_lender, target) =
        place.serve_with(&format!("{ONE_GPU} MODELCARD_HOST=2 modelcard rdmabench"), "--max-gpu-memory 1M");
    let borrow = |size| place.run(&format!("modelcard rdmabench bw write {target} -n 9 --server-gpu cuda -s {size}"));
    borrow("2M").exits(2).says(&["on the server", "--max-gpu-memory"]);
    borrow("512K").ok();
    let swept = hosts.run(&format!("{QUICK} --gpu none,cuda:1")).exits(2).says(&["no GPU cuda:1"]).json();
    assert_eq!(column(&swept, "/status"), json!(["ok", "failed"]));
    hosts.run("lat write --server-gpu cuda").exits(2).says(&["lat write-imm"]);
    hosts.run("lat send -c ud --gpu cuda").exits(2).says(&["-c rc"]);
    place.run("rdmabench bw write --local -d shm --gpu cuda").exits(2).says(&["moves data with the CPU"]);
    assert_all_verified(&hosts.measure(&format!("{QUICK} --server-gpu cuda -s 64 -I 64")), 1);
}

#[test]
fn a_card_gets_its_nearest_gpu_and_what_is_in_the_way_is_a_warning() {
    let place = shared::here();
    let cards = "ib,switch=1,count=2 ib,switch=2,numa=1";
    let gpus = "MODELCARD_GPUS='cuda,switch=2,numa=1 cuda,switch=1,count=2'";
    let hosts = TwoHosts::with(&place, gpus, cards, cards);
    let measure = |settings: &str, options: &str| {
        results(&hosts.run_with(settings, &format!("{QUICK} {options}")).ok().json())[0].clone()
    };
    let warnings = |result: &Value| ["far_gpu", "acs", "iommu"].map(|code| warns(result, code));
    let listed =
        place.run(&format!("{gpus} MODELCARD_DEVICES='{cards}' modelcard rdmabench devices --json")).ok().json();
    for (card, gpu) in [1, 2, 0].into_iter().enumerate() {
        let result = measure("MODELCARD_IOMMU=identity", &format!("--gpu cuda -d mlx5_{card}"));
        assert_eq!((gpus_of(&result, "/index"), warnings(&result)), (json!([gpu, gpu]), [false; 3]));
        let topology = &listed[card]["topology"];
        assert_eq!(topology["gpu"]["id"], format!("cuda:{gpu}"));
        assert_eq!(topology["gpu"]["pcie_path"], result["gpus"][0]["pcie_path"]);
        let hops = topology["gpu"]["pcie_path"]["hops"].as_array().unwrap();
        assert_eq!((hops.len(), &hops[0], &hops[4]), (5, &topology["pci_address"], &result["gpus"][0]["pci_address"]));
    }
    assert_eq!(gpus_of(&measure("", "--gpu cuda --rails mlx5_1,mlx5_2"), "/index"), json!([2, 0, 2, 0]));
    let full = "MODELCARD_GPUS='cuda,switch=2,numa=1,memory=1 cuda,switch=1,count=2'";
    let ran = hosts.run_with(full, &format!("{QUICK} -s 512K --gpu cuda --rails all")).exits(1);
    let report = ran.says(&["1 of 3 rails failed (mlx5_2 to mlx5_2)", "that is free"]).json();
    assert_eq!(json!([column(&report, "/messages"), column(&report, "/verified")]), json!([[40], [true]]));
    assert_eq!(warnings(&measure("", "--gpu cuda:0")), [true, false, false]);
    assert_eq!(warnings(&measure("CUDA_VISIBLE_DEVICES=0", "--gpu cuda")), [true, false, false]);
    assert_eq!(warnings(&measure("MODELCARD_ACS=1", "--gpu cuda")), [false, true, false]);
    let hidden = measure("MODELCARD_ACS=hidden MODELCARD_IOMMU=DMA-FQ", "--gpu cuda");
    assert_eq!(
        (warnings(&hidden), gpus_of(&hidden, "/pcie_path/acs_redirects")),
        ([false, false, true], json!([null, []]))
    );
}

#[test]
fn in_the_dialect_each_end_has_the_memory_of_its_own_flags() {
    let place = shared::here();
    let host = "MODELCARD_GPUS='cuda,count=2 rocm' MODELCARD_PEERMEM=1";
    let between = |server: &str, client: &str| {
        let command = format!("modelcard rdmabench perftest ib_send_bw -n 9 --data_validation -p {}", free_port());
        let server = place.start(&format!("{host} MODELCARD_HOST=1 {command} --bind_source_ip 127.0.0.1 {server}"));
        server.await_text("Waiting for client");
        place.run(&format!("{host} {command} {client} 127.0.0.1 --json r.json")).ok();
        server.wait().ok();
        results(&place.json("r.json"))[0].clone()
    };
    let describe = |result: &Value| ["/role", "/driver", "/index", "/registration"].map(|key| gpus_of(result, key));
    let both = between("--use_cuda=1 --use_cuda_dmabuf", "--use_rocm=0");
    assert_eq!(json!(describe(&both)), json!([["client", "server"], ["rocm", "cuda"], [0, 1], ["peermem", "dmabuf"]]));
    let by_address = between("", &format!("--use_cuda_bus_id={}", both["gpus"][1]["pci_address"].as_str().unwrap()));
    assert_eq!(json!(describe(&by_address)), json!([["client"], ["cuda"], [1], ["peermem"]]));
    assert_eq!(
        json!(describe(&between("--use_rocm 0 --use_rocm_dmabuf", ""))),
        json!([["server"], ["rocm"], [0], ["dmabuf"]])
    );
    for (flags, said) in [
        ("--use_cuda=2", "no GPU cuda:2"),
        ("--use_cuda_dmabuf", "add --use_cuda=N"),
        ("--use_cuda=0 --use_data_direct", "--use_cuda_dmabuf"),
        ("--use_cuda=0 --use_rocm=0", "cannot be used with"),
    ] {
        place.run(&format!("{host} modelcard rdmabench perftest ib_write_bw {flags}")).exits(2).says(&[said]);
    }
}

#[test]
#[ignore = "long; `just test-long` runs it"]
fn long_data_direct_is_the_default_and_takes_the_gpu_beside_its_own_function() {
    let place = shared::here();
    let settings = format!("{} MODELCARD_GPUS='cuda,coherent,switch=1 cuda,coherent,switch=2'", newer_library(&place));
    let card = "ib,switch=1,data-direct=2";
    let hosts = TwoHosts::with(&place, &settings, card, card);
    let report = hosts.measure("bw write -b -n 20 -t 4 --verify --gpu cuda");
    assert_all_verified(&report, 1);
    assert_eq!(gpus_of(&results(&report)[0], "/registration"), json!(["data-direct", "data-direct"]));
    assert_eq!(gpus_of(&results(&report)[0], "/index"), json!([1, 1]));
    let wqes = |report: &Value| number(&hosts.last("totals")["wqes"]) - number(&results(report)[0]["messages"]) / 2.0;
    let with_flushes = wqes(&report);
    let without = wqes(&hosts.measure("bw write -b -n 20 -t 4 --verify --gpu cuda --gpu-registration dmabuf"));
    assert!(with_flushes > without, "{with_flushes} and {without}");
}

#[test]
fn devices_says_whether_a_gpu_may_ring_the_doorbell() {
    let place = shared::here();
    place.run("MODELCARD_GPUS=cuda,peermap modelcard rdmabench devices").ok().says(&["A GPU may ring"]);
    place.run("MODELCARD_GPUS=cuda modelcard rdmabench devices").ok().says(&["A GPU may not ring"]);
}
