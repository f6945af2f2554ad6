//! The parts of the measuring loop, and the whole of it on the reference device.

use std::hint::black_box;
use std::process::Command;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use rdmabench::internals::{Clock, Recorder, SendWindow};

fn window(criterion: &mut Criterion) {
    for every in [1, 100] {
        let mut window = SendWindow::new(0, 128, every, 1);
        window.extend(u64::MAX);
        criterion.bench_function(&format!("window/signal every {every}"), |bencher| {
            bencher.iter(|| {
                let window = black_box(&mut window);
                while !window.post_one() {}
                window.retire((window.posted() - 1) as u32)
            })
        });
    }
}

fn clock(criterion: &mut Criterion) {
    let clock = Clock::get();
    criterion.bench_function("clock/start", |bencher| bencher.iter(|| clock.now()));
    criterion.bench_function("clock/end", |bencher| bencher.iter(|| clock.now_ordered()));
}

fn recording(criterion: &mut Criterion) {
    let mut recorder = Recorder::default();
    let mut random = fastrand::Rng::with_seed(1);
    criterion
        .bench_function("record", |bencher| bencher.iter(|| black_box(&mut recorder).record(random.u64(2000..4048))));
}

/// The time of the measured window alone, as the binary reports it.
fn measured(arguments: &str, messages: u64) -> Duration {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/refnic"));
    command.arg(env!("CARGO_BIN_EXE_rdmabench")).args(format!("{arguments} --local -n {messages} --json -").split(' '));
    let report: serde_json::Value = serde_json::from_slice(&command.output().unwrap().stdout).unwrap();
    Duration::from_nanos(report["results"][0]["elapsed_ns"].as_u64().unwrap())
}

fn whole_loop(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("loop");
    group.sample_size(10).warm_up_time(Duration::from_millis(300));
    for arguments in ["bw write -s 8 -I 0 -Q 100", "bw write -s 8 -I 0 -Q 1", "lat read"] {
        group.bench_function(arguments, |bencher| bencher.iter_custom(|messages| measured(arguments, messages)));
    }
}

criterion_group!(benches, window, clock, recording, whole_loop);
criterion_main!(benches);
