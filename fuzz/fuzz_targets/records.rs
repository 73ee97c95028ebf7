//! Delimited text and binary records through the relay, as whole payloads and in `split` fields.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use weir_fuzz::samples::Sample;
use weir_fuzz::script::Scripts;
use weir_fuzz::sow;

static SCRIPTS: LazyLock<Scripts> = LazyLock::new(|| Scripts::of(Sample::has_records));

fuzz_target!(init: sow("records", SCRIPTS.seeds()), |input: &[u8]| {
    SCRIPTS.play(input);
});
