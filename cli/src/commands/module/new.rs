//! `weir module new`: writes a project for a decoder. It is the level logger's example under a new name, and builds
//! without Weir's source.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use weir_cdm::decoder::check_name;

use crate::input::modules::DECODER_WIT;
use crate::output::print;

/// The decoder's name in the files of the example.
const EXAMPLE_NAME: &str = "level-logger";

macro_rules! example_file {
    ($path:literal) => {
        include_str!(concat!("../../../../examples/level-logger/", $path))
    };
}

/// The path and the text of each file.
type Files = &'static [(&'static str, &'static str)];

const COMMON_FILES: Files = &[
    ("decoder.wit", DECODER_WIT),
    ("policy.toml", example_file!("policy.toml")),
    ("capture.jsonl", example_file!("capture.jsonl")),
];
const RUST_FILES: Files =
    &[("Cargo.toml", include_str!("Cargo.toml.template")), ("src/lib.rs", example_file!("src/lib.rs"))];
const C_FILES: Files = &[
    ("Makefile", example_file!("c/Makefile")),
    ("decoder.c", example_file!("c/decoder.c")),
    ("weir_decoder.h", example_file!("c/weir_decoder.h")),
];

#[derive(clap::Args)]
pub struct Options {
    /// The folder to create. Its name becomes the decoder's
    folder: PathBuf,
    /// Write the decoder in this language
    #[arg(long, value_enum, default_value_t)]
    language: Language,
}

#[derive(Clone, Copy, Default, clap::ValueEnum)]
enum Language {
    #[default]
    Rust,
    C,
}

pub fn run(Options { folder, language }: &Options) -> Result<()> {
    // `weir deploy` reads a `_` in the file's name as `-`.
    let name = folder.file_name().unwrap_or_default().to_string_lossy().replace('_', "-");
    check_name(&name).map_err(anyhow::Error::msg)?;
    ensure!(
        name.starts_with(|first: char| first.is_ascii_alphabetic()),
        "begin the decoder's name with a letter"
    );
    let is_empty = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(is_empty || !folder.exists(), "{} exists already; name a new folder", folder.display());

    let (files, build, module) = match language {
        Language::Rust => (
            RUST_FILES,
            "rustup target add wasm32-unknown-unknown\n  cargo build --release --target wasm32-unknown-unknown",
            format!("target/wasm32-unknown-unknown/release/{}.wasm", name.replace('-', "_")),
        ),
        Language::C => (C_FILES, "make", format!("{name}.wasm")),
    };
    for (path, text) in COMMON_FILES.iter().chain(files) {
        let path = folder.join(path);
        fs::create_dir_all(path.parent().unwrap_or(folder))
            .and_then(|()| fs::write(&path, text.replace(EXAMPLE_NAME, &name)))
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    print(format!(
        "Wrote the decoder {name}. To build it and try it, run this in {}:\n\n  {build}\n  \
         weir decode capture.jsonl --policy policy.toml --module {module}",
        folder.display()
    ))
}
