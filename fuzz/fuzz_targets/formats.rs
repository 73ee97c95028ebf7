//! Every format but JSON through the relay, and its carried state.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::{fuzz_mutator, fuzz_target};
use weir_fuzz::script::Scripts;
use weir_fuzz::{mutate, sow};

static SCRIPTS: LazyLock<Scripts> = LazyLock::new(|| Scripts::of(|sample| !sample.is_json()));

fuzz_target!(init: sow("formats", [SCRIPTS.seeds(), SCRIPTS.seeds_with_state()].concat()), |input: &[u8]| {
    SCRIPTS.play(input);
});

fuzz_mutator!(|data: &mut [u8], size: usize, max_size: usize, seed: u32| {
    // Only the first section holds a state.
    mutate::integers(data, size, max_size, seed, |section| if section == 0 { 2 } else { usize::MAX })
});
