//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// The same quick run of cases every time.
pub fn seeded() -> Config {
    Config { cases: 256, rng_seed: RngSeed::Fixed(0x5eed), failure_persistence: None, ..Config::default() }
}
