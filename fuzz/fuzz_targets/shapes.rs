//! JSON through the relay, with times as keys or as arrays, with enclosing elements, and inside strings.

#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use weir_fuzz::samples::Sample;
use weir_fuzz::script::Scripts;
use weir_fuzz::sow;

static SCRIPTS: LazyLock<Scripts> = LazyLock::new(|| Scripts::of(Sample::has_row_paths));

fuzz_target!(init: sow("shapes", SCRIPTS.seeds()), |input: &[u8]| {
    SCRIPTS.play(input);
});
