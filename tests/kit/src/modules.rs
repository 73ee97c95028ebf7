//! The modules in this workspace that tests deploy: the relays `custom_relay` and `faulty_module`, and the decoders
//! `level_logger` and `faulty_decoder`.

use std::path::PathBuf;
use std::sync::OnceLock;

/// Builds the modules, once for each test program, and returns the path of the named one.
pub fn module(name: &str) -> PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let folder = FOLDER.get_or_init(|| {
        weir_relay_builder::compile(
            &["custom-relay", "faulty-module", "faulty-decoder", "level-logger"],
            &profile_folder(),
        )
    });
    folder.join(name).with_extension("wasm")
}

/// Returns the folder in which all tests cache modules that wasmtime has compiled, which saves seconds in each.
pub fn compiled_modules() -> PathBuf {
    profile_folder().join("test-cache/weir/compiled")
}

/// Returns a folder such as `target/release`. Test programs are in its `deps`.
fn profile_folder() -> PathBuf {
    std::env::current_exe().unwrap().ancestors().nth(2).unwrap().into()
}
