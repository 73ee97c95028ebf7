//! Builds the built-in relay module for WebAssembly, to be embedded in the gateway.

use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

const TARGET: &str = "wasm32-unknown-unknown";

fn main() {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    // Beside the profile's `build` folder, so that lints, tests and builds share one copy.
    // The outer target folder itself is locked by the cargo that runs this script.
    let folder = out.ancestors().nth(3).unwrap_or(&out).join("modules");
    for source in [
        "cdm/src",
        "cdm/Cargo.toml",
        "relay-wasm/src",
        "relay-wasm/wit",
        "relay-wasm/component",
        "relay-wasm/Cargo.toml",
        "Cargo.lock",
    ] {
        println!("cargo::rerun-if-changed=../{source}");
    }
    let mut cargo = Command::new(env::var_os("CARGO").expect("cargo sets CARGO"));
    cargo.args(["build", "--package", "weir-relay-component", "--profile", "module", "--target", TARGET]);
    // These are meant for the host's build: they would deadlock it, or break the module's.
    for name in ["CARGO_BUILD_BUILD_DIR", "CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(name);
    }
    let status = cargo.arg("--target-dir").arg(&folder).status().expect("cargo runs");
    assert!(
        status.success(),
        "the relay module did not build; if its target is missing, run: rustup target add {TARGET}"
    );

    let core =
        fs::read(folder.join(TARGET).join("module/weir_relay_component.wasm")).expect("the module was built");
    let mut encoder = wit_component::ComponentEncoder::default()
        .validate(true)
        .module(&core)
        .expect("the module has the relay's interface");
    fs::write(out.join("relay.wasm"), encoder.encode().expect("the module makes a component"))
        .expect("OUT_DIR is writable");
}
