//! Passes over made-up paths, whose faults are known.

use super::*;

/// `fate` gives a packet's delay on a path, or loses it. The hosts add noise, and stop now and then.
fn survey(seed: u64, rounds: u32, fate: impl Fn(u16, &mut fastrand::Rng) -> Option<i64>) -> PathReading {
    let mut random = fastrand::Rng::with_seed(seed);
    let noise_ns = if seed.is_multiple_of(2) { 15_000 } else { 300_000 };
    let mut pass = |listed: &[u16], rounds: u32| {
        let (mut arrivals, mut sent_ns) = (Vec::new(), 0);
        for round in 0..rounds {
            let (offset, mut stop) = (i64::from(round) * 7_000 - 1_000_000_000, 0);
            let mut order = listed.to_vec();
            random.shuffle(&mut order);
            for path in order {
                stop += if random.u32(..200) == 0 { 3_000_000 } else { 0 };
                sent_ns += 1_000;
                let transit_ns = fate(path, &mut random).map(|delay| offset + stop + delay + random.i64(0..noise_ns));
                arrivals.extend(transit_ns.map(|nanos| Arrival { path, sent_ns, received_ns: sent_ns + nanos }));
            }
        }
        Pass::of(listed, rounds, &mut arrivals, false)
    };
    let first = pass(&Vec::from_iter(0..115), rounds);
    let retest = first.retest();
    let second = pass(&retest.paths(), 4 * rounds);
    PathReading::of(&[first, second], &retest, &SourcePorts::Listed((0..115).collect()), true)
}

#[test]
fn a_bad_path_is_condemned_with_its_fault_and_no_other_path() {
    for seed in 0..60 {
        let (modulus, kind) = ([16, 8, 2][seed as usize / 20], seed % 3);
        let is_bad = |path: u16| path % modulus == seed as u16 % modulus;
        let fate = |path, random: &mut fastrand::Rng| match (is_bad(path), kind) {
            (false, _) => Some(0),
            (true, 0) => None,
            (true, 1) => (random.f64() > 0.05).then_some(0),
            (true, _) => Some(20_000_000),
        };
        let reading = survey(seed, 32, fate);
        let [found] = &reading.bad[..] else { panic!("seed {seed}: {reading:?}") };
        let planted = (0..115).filter(|path| is_bad(*path)).count();
        match (found.fault, kind) {
            (PathFault::Dead, 0) => assert_eq!(found.count, planted),
            (PathFault::Lossy(0.02..0.09), 1) => assert!(found.count <= planted),
            (PathFault::Slow(19_500_000..20_500_000), 2) => assert!(found.count.abs_diff(planted) <= 3, "{found:?}"),
            other => panic!("seed {seed}: {other:?}"),
        }
        assert!(found.source_ports.iter().all(|path| is_bad(*path)) && !reading.sound_labels.is_empty(), "seed {seed}");
    }
}

#[test]
fn noise_and_loss_on_every_path_alike_condemn_none() {
    for seed in 0..300 {
        let (loss, rounds) = ([0.0, 0.003, 0.05, 0.5, 1.0][seed as usize % 5], [8, 32, 64][seed as usize % 3]);
        assert_eq!(survey(seed, rounds, |_, random| (random.f64() >= loss).then_some(0)).bad, [], "seed {seed}");
    }
}

#[test]
fn dead_paths_show_however_many_they_are_and_whatever_the_rest_lose() {
    for (seed, loss) in (0..12).zip([0.0, 0.01, 0.3, 0.6].repeat(3)) {
        let reading = survey(seed, 32, |path, random| (path % 8 == 1 && random.f64() >= loss).then_some(0));
        let [BadPaths { fault: PathFault::Dead, count: 100, source_ports }] = &reading.bad[..] else {
            panic!("{reading:?}")
        };
        assert!(
            source_ports.iter().all(|path| path % 8 != 1) && reading.sound_labels.iter().all(|label| label % 8 == 1)
        );
    }
}

#[test]
fn each_kind_of_fault_has_its_own_paths_among_stray_losses() {
    for seed in 0..30 {
        let fate = |path: u16, random: &mut fastrand::Rng| match path % 8 {
            0 => None,
            1 => (random.f64() > 0.3).then_some(0),
            residue => (random.f64() > 0.001).then_some(if residue == 2 { 5_000_000 } else { 0 }),
        };
        let reading = survey(seed, 32, fate);
        assert_eq!(reading.bad.len(), 3, "{reading:?}");
        for (residue, found) in (0..).zip(&reading.bad) {
            assert!(
                found.source_ports.iter().all(|path| path % 8 == residue) && found.count.abs_diff(15) <= 2,
                "{found:?}"
            );
        }
    }
}
