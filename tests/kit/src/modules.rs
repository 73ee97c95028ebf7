//! The relay modules in this workspace that tests deploy: `level_logger` and `faulty_module`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

/// Builds the modules, once for each test program, and returns the path of the named one.
pub fn module(name: &str) -> PathBuf {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let folder = FOLDER.get_or_init(|| {
        // A test program is in `<profile>/deps`. The gateway's own module is built in the same folder.
        let folder = std::env::current_exe().unwrap().parent().unwrap().with_file_name("modules");
        weir_relay_builder::compile(&["faulty-module", "level-logger"], &folder)
    });
    folder.join(name).with_extension("wasm")
}
