//! libFuzzer over the parser that `$PARSER` names. Run it with scripts/fuzz.
#![no_main]

use std::sync::LazyLock;

use rdmabench::internals::{FuzzTarget, TARGETS};

static TARGET: LazyLock<FuzzTarget> = LazyLock::new(|| {
    let wanted = std::env::var("PARSER").unwrap_or_default();
    TARGETS.iter().find(|(name, _)| *name == wanted).expect("PARSER names a folder of fuzz/seeds").1
});

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| TARGET(bytes));
