//! Compiles crates of this workspace to WebAssembly, for build scripts that embed them and for tests.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "wasm32-unknown-unknown";
/// The sources that every build of the relay depends on.
const SOURCES: [&str; 6] =
    ["cdm/src", "cdm/Cargo.toml", "relay-wasm/src", "relay-wasm/wit", "relay-wasm/Cargo.toml", "Cargo.lock"];

/// Returns the calling build script's output folder.
pub fn out_dir() -> PathBuf {
    env::var_os("OUT_DIR").expect("cargo sets OUT_DIR").into()
}

/// Returns the folder of the calling build script's profile, such as `target/release`. Lints, tests and
/// builds each have their own [`out_dir`], and share what is kept here.
pub fn profile_folder() -> PathBuf {
    let out = out_dir();
    out.ancestors().nth(3).unwrap_or(&out).into()
}

/// Compiles a package from a build script, and returns the path of its module. The script runs again when
/// the relay or `own_sources` change. Those are relative to the parent of the calling package's folder.
pub fn build(package: &str, own_sources: &[&str]) -> PathBuf {
    for source in SOURCES.iter().chain(own_sources) {
        println!("cargo::rerun-if-changed=../{source}");
    }
    compile(&[package], &profile_folder()).join(package.replace('-', "_")).with_extension("wasm")
}

/// Compiles packages, and returns the folder that holds their modules. They are fully optimised unless
/// `profile_folder` is that of a debug build.
pub fn compile(packages: &[&str], profile_folder: &Path) -> PathBuf {
    let profile = if profile_folder.ends_with("debug") { "module-dev" } else { "module" };
    // The outer target folder itself is locked by the cargo that runs the script.
    let target_folder = profile_folder.join("modules");
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or(env!("CARGO").into()));
    cargo.args(["build", "--quiet", "--profile", profile, "--target", TARGET]);
    for package in packages {
        cargo.args(["--package", package]);
    }
    // These are meant for the host's build: they would deadlock it, or break the module's.
    for name in ["CARGO_BUILD_BUILD_DIR", "CARGO_ENCODED_RUSTFLAGS", "RUSTFLAGS", "RUSTC_WORKSPACE_WRAPPER"] {
        cargo.env_remove(name);
    }
    let status = cargo.arg("--target-dir").arg(&target_folder).status().expect("cargo runs");
    assert!(
        status.success(),
        "{packages:?} did not build; if the target is missing, run: rustup target add {TARGET}"
    );
    target_folder.join(TARGET).join(profile)
}
