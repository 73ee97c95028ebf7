//! Builds a face of the relay for WebAssembly, from a build script of this workspace.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "wasm32-unknown-unknown";
/// What every face is built from.
const SOURCES: [&str; 6] =
    ["cdm/src", "cdm/Cargo.toml", "relay-wasm/src", "relay-wasm/wit", "relay-wasm/Cargo.toml", "Cargo.lock"];

pub fn out_dir() -> PathBuf {
    env::var_os("OUT_DIR").expect("cargo sets OUT_DIR").into()
}

/// A folder beside the profile's `build` folder, so that lints, tests and builds share one copy.
pub fn shared_folder(name: &str) -> PathBuf {
    let out = out_dir();
    out.ancestors().nth(3).unwrap_or(&out).join(name)
}

/// Gives the path of the package's core module. `own_sources` are relative to the workspace, which
/// is the parent of the calling package's folder.
pub fn build(package: &str, own_sources: &[&str]) -> PathBuf {
    for source in SOURCES.iter().chain(own_sources) {
        println!("cargo::rerun-if-changed=../{source}");
    }
    // The outer target folder itself is locked by the cargo that runs the script.
    let folder = shared_folder("modules");
    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"));
    cargo.args(["build", "--package", package, "--profile", "module", "--target", TARGET]);
    // These are meant for the host's build: they would deadlock it, or break the module's.
    for name in ["CARGO_BUILD_BUILD_DIR", "CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(name);
    }
    let status = cargo.arg("--target-dir").arg(&folder).status().expect("cargo runs");
    assert!(
        status.success(),
        "{package} did not build; if its target is missing, run: rustup target add {TARGET}"
    );
    folder.join(TARGET).join("module").join(Path::new(&package.replace('-', "_")).with_extension("wasm"))
}
