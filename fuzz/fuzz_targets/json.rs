//! JSON and bare values through the relay, under the mapping keys and the presets.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use weir_fuzz::samples::Sample;
use weir_fuzz::script::Scripts;
use weir_fuzz::sow;

static SCRIPTS: LazyLock<Scripts> = LazyLock::new(|| Scripts::of(Sample::is_json));

fuzz_target!(init: sow("json", SCRIPTS.seeds()), |input: &[u8]| {
    SCRIPTS.play(input);
});
