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

/// Returns the folder of the calling build script's profile, such as `target/release`. Lints, tests and builds,
/// for any processor, each have their own [`out_dir`], and share what is kept here.
pub fn profile_folder() -> PathBuf {
    let out = out_dir();
    let folder = out.ancestors().nth(3).unwrap_or(&out);
    let triple = env::var("TARGET").expect("cargo sets TARGET");
    match (folder.parent(), folder.file_name()) {
        (Some(parent), Some(profile)) if parent.ends_with(triple) => parent.with_file_name(profile),
        _ => folder.into(),
    }
}

/// Returns whether `profile_folder` is that of a debug build.
pub fn is_debug(profile_folder: &Path) -> bool {
    profile_folder.ends_with("debug")
}

/// Compiles a package from a build script, and returns the path of its module. The script runs again when
/// the relay or `own_sources` change. Those are relative to the parent of the calling package's folder.
pub fn build(package: &str, own_sources: &[&str]) -> PathBuf {
    for source in SOURCES.iter().chain(own_sources) {
        println!("cargo::rerun-if-changed=../{source}");
    }
    compile(&[package], &profile_folder()).join(package.replace('-', "_")).with_extension("wasm")
}

/// Compiles packages, and returns the folder that holds their modules. They are optimised for speed, unless
/// `profile_folder` is that of a debug build or of the small gateway.
pub fn compile(packages: &[&str], profile_folder: &Path) -> PathBuf {
    let profile = match profile_folder {
        folder if is_debug(folder) => "module-dev",
        folder if folder.ends_with("small") => "module-small",
        _ => "module",
    };
    let target_folder = profile_folder.join("modules");
    let mut cargo = nested_cargo("build", &target_folder);
    cargo.args(["--profile", profile, "--target", TARGET]);
    if profile == "module" {
        // Vector instructions save a tenth of the time of a cut, and change no result.
        cargo.env("RUSTFLAGS", "-C target-feature=+simd128");
    }
    for package in packages {
        cargo.args(["--package", package]);
    }
    assert!(
        cargo.status().expect("cargo runs").success(),
        "{packages:?} did not build; if the target is missing, run: rustup target add {TARGET}"
    );
    target_folder.join(TARGET).join(profile)
}

/// Returns a cargo command that a build script can run. It needs a `target_folder` of its own, because the outer
/// one is locked by the cargo that runs the script.
pub fn nested_cargo(action: &str, target_folder: &Path) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or(env!("CARGO").into()));
    cargo.args([action, "--quiet", "--target-dir"]).arg(target_folder);
    // These are meant for the outer build: they would deadlock it, or break the nested one.
    let outer = [
        "CARGO_BUILD_BUILD_DIR",
        "CARGO_BUILD_TARGET",
        "CARGO_ENCODED_RUSTFLAGS",
        "CFLAGS",
        "RUSTFLAGS",
        "RUSTC_WORKSPACE_WRAPPER",
    ];
    for name in outer {
        cargo.env_remove(name);
    }
    cargo
}
