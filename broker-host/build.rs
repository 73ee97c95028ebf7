//! Builds the built-in relay module for WebAssembly, and precompiles it, to be embedded in the gateway.

use std::path::Path;
use std::{env, fs};

use weir_relay_builder::{is_debug, nested_cargo, out_dir, profile_folder};

fn main() {
    let target = target();
    println!("cargo::rustc-env=WEIR_TARGET={target}");
    let component = out_dir().join("relay.wasm");
    fs::write(&component, build_component()).expect("OUT_DIR is writable");
    let code = out_dir().join("relay.code");
    // Building the precompiler takes minutes, so a debug build that has a compiler uses that at its first start.
    if is_debug(&profile_folder()) && cfg!(feature = "compiler") {
        fs::write(code, []).expect("OUT_DIR is writable");
    } else {
        precompile(&component, &target, &code);
    }
}

/// Returns the name of the `weir_engine::Target` that the gateway runs: machine code if possible, or else bytecode.
fn target() -> String {
    let variable = |name| env::var(name).expect("cargo describes the target");
    match variable("CARGO_CFG_TARGET_ARCH").as_str() {
        native @ ("x86_64" | "aarch64") if !cfg!(feature = "pulley") => native.into(),
        _ => format!("pulley{}", variable("CARGO_CFG_TARGET_POINTER_WIDTH")),
    }
}

fn build_component() -> Vec<u8> {
    // A component from an earlier build saves time while the work is on other crates.
    println!("cargo::rerun-if-env-changed=WEIR_RELAY_WASM");
    if let Ok(prebuilt) = env::var("WEIR_RELAY_WASM") {
        println!("cargo::rerun-if-changed={prebuilt}");
        return fs::read(prebuilt).expect("WEIR_RELAY_WASM names a readable file");
    }
    let core = weir_relay_builder::build("weir-relay-component", &["relay-wasm/component"]);
    let mut encoder = wit_component::ComponentEncoder::default()
        .validate(true)
        .module(&fs::read(core).expect("the module was built"))
        .expect("the module has the relay's interface");
    encoder.encode().expect("the module makes a component")
}

/// The precompiler is a program of its own rather than a build dependency, so that all profiles and targets share
/// one build of it, and debug builds need none.
fn precompile(component: &Path, target: &str, out: &Path) {
    println!("cargo::rerun-if-changed=engine");
    let feature = if target == env::consts::ARCH { "compiler" } else { "cross-compiler" };
    let status = nested_cargo("run", &profile_folder().with_file_name("precompiler"))
        .args(["--package", "weir-engine", "--features", feature, "--", target])
        .args([component, out])
        .status();
    assert!(status.expect("cargo runs").success(), "the relay could not be precompiled for {target}");
}
