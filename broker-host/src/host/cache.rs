//! Keeps compiled modules on disk. A cache that cannot be read or written costs only time.
//!
//! Each file is named by its module's digest, and holds a SHA-256 checksum followed by the machine code.

use std::fs;
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use wasmtime::Engine;
use wasmtime::component::Component;
use weir_cdm::control::Digest;

use super::digest;

/// The oldest files beyond this many are deleted.
const MAX_FILES: usize = 6;

/// Returns the compiled module, or `None` if it is absent, damaged or made for another engine.
pub(super) fn load(engine: &Engine, folder: &Path, module: &Digest) -> Option<Component> {
    let file = fs::read(folder.join(hex::encode(module.as_slice()))).ok()?;
    let (checksum, code) = file.split_first_chunk::<32>()?;
    if *checksum != *digest(code) {
        return None;
    }
    #[expect(
        unsafe_code,
        reason = "wasmtime cannot check machine code; the checksum shows that this is what `store` wrote"
    )]
    // SAFETY: the bytes are whole, and come from a folder that only this user can write to.
    // Wasmtime itself refuses code made by another version or for another processor.
    let component = unsafe { Component::deserialize(engine, code) };
    component.ok()
}

pub(super) fn store(component: &Component, folder: &Path, module: &Digest) {
    if let Err(error) = try_store(component, folder, module) {
        tracing::debug!("cannot keep a compiled module in {}: {error}", folder.display());
    }
}

fn try_store(component: &Component, folder: &Path, module: &Digest) -> io::Result<()> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut files: Vec<_> = fs::read_dir(folder)?
        .flatten()
        .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
        .collect();
    files.sort();
    for (_, old) in files.iter().rev().skip(MAX_FILES - 1) {
        fs::remove_file(old)?;
    }
    let code = component.serialize().map_err(|error| io::Error::other(error.to_string()))?;
    fs::write(folder.join(hex::encode(module.as_slice())), [digest(&code).as_slice(), &code].concat())
}
