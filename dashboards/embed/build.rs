//! Builds the web apps, and writes the list of their files for `lib.rs`.
//!
//! The sources are copied to a stage in the target folder, so nothing is written beside them and
//! nothing that is written can make this script run again.

use std::path::Path;
use std::process::Command;
use std::{env, fs, io};

use wasm_bindgen_cli_support::Bindgen;
use weir_relay_builder::{out_dir, profile_folder};

/// What Vite reads.
const SOURCES: [&str; 8] = [
    "package.json",
    "package-lock.json",
    "vite.config.ts",
    "tsconfig.json",
    "index.html",
    "playground.html",
    "embed/pack.js",
    "src",
];

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed=embed/build.rs");
    println!("cargo::rerun-if-env-changed=WEIR_NO_WEB_APPS");
    // Lints need no files, and have an OUT_DIR of their own. The variable is for work on Rust code alone.
    let is_skipped = cfg!(clippy) || env::var_os("WEIR_NO_WEB_APPS").is_some_and(|value| value == "1");
    let files = if is_skipped { String::new() } else { build_apps()? };
    fs::write(out_dir().join("files.rs"), format!("[{files}]"))
}

/// Returns the entries of the array `FILES`, as Rust source.
fn build_apps() -> io::Result<String> {
    let stage = profile_folder().join("web");
    for source in SOURCES {
        println!("cargo::rerun-if-changed={source}");
        replace(Path::new(source), &stage.join(source))?;
    }
    install_packages(&stage)?;
    generate_relay(&stage)?;
    let built = out_dir().join("apps");
    run(Command::new("node")
        .arg("embed/pack.js")
        .arg(&built)
        .arg(profile_folder().join("playground"))
        .current_dir(&stage));
    let entry = |path: &str| {
        let (file, gzip) = (built.join(path), built.join(format!("{path}.gz")));
        format!("({path:?}, include_bytes!({file:?}), include_bytes!({gzip:?})),\n")
    };
    Ok(fs::read_to_string(built.join("list"))?.lines().map(entry).collect())
}

/// Copies a file or a folder over an earlier copy.
fn replace(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        fs::create_dir_all(to.parent().unwrap_or(to))?;
        return fs::copy(from, to).map(drop);
    }
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        replace(&from.join(&name), &to.join(&name))
    })
}

/// Runs `npm ci`, unless the stage has the packages of this lock file already.
fn install_packages(stage: &Path) -> io::Result<()> {
    let wanted = fs::read("package-lock.json")?;
    let installed = stage.join("node_modules/installed-lock.json");
    if fs::read(&installed).is_ok_and(|installed| installed == wanted) {
        return Ok(());
    }
    let options = ["--omit=dev", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"];
    run(Command::new("npm").arg("ci").args(options).current_dir(stage));
    fs::write(installed, wanted)
}

/// Builds the relay's module for browsers, and generates the JavaScript that the playground's worker imports.
fn generate_relay(stage: &Path) -> io::Result<()> {
    let sources = ["relay-wasm/browser", "analysis", "query/src", "query/Cargo.toml"];
    let module = weir_relay_builder::build("weir-relay-browser", &sources);
    let folder = stage.join("generated");
    let source = folder.join("source.wasm");
    let bytes = fs::read(&module)?;
    if fs::read(&source).is_ok_and(|before| before == bytes) {
        return Ok(());
    }
    let generated = Bindgen::new().input_bytes("relay", bytes.clone()).web(true).and_then(|bindgen| {
        bindgen.omit_default_module_path(false).remove_name_section(true).generate(&folder)
    });
    generated.map_err(io::Error::other)?;
    fs::write(source, bytes)
}

fn run(command: &mut Command) {
    const NEEDS: &str = "the web apps need Node.js 20.19 or later with npm, from https://nodejs.org or your package manager; \
        `cargo build --release -p weir-gateway` needs neither";
    let program = command.get_program().display().to_string();
    // Cargo reads a build script's standard output as instructions.
    match command.stdout(io::stderr()).status() {
        Ok(status) => assert!(status.success(), "{program} failed, as shown above; {NEEDS}"),
        Err(error) => panic!("cannot run {program}: {error}; {NEEDS}"),
    }
}
