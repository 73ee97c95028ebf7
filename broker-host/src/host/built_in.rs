//! Loads the precompiled relay that is embedded in the program.
//!
//! It is embedded compressed, and unpacked once into the folder for compiled modules. Wasmtime maps that file into
//! memory, so only the pages that run are ever read.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use wasmtime::Engine;
use wasmtime::component::Component;
use weir_engine::{sha256, to_anyhow};

use super::{Code, pages};

/// The SHA-256 of the code, and then the code compressed. It is empty in a debug build that has a compiler.
static EMBEDDED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/relay.code"));
const FILE_PREFIX: &str = "built-in.";

/// Returns the code's digest, and the relay. If `folder` cannot be used, all of the code is kept in memory.
pub(super) fn load(engine: &Engine, folder: Option<&Path>) -> Result<([u8; 32], Code)> {
    let (digest, compressed) = EMBEDDED.split_first_chunk().context("this build has no precompiled relay")?;
    if let Some(folder) = folder {
        match load_from_folder(engine, folder, digest, compressed) {
            Ok(component) => return Ok((*digest, Code::Mapped(component))),
            Err(error) => {
                tracing::debug!("cannot run the built-in relay from {}: {error:#}", folder.display())
            }
        }
    }
    let code = zstd::decode_all(compressed)?;
    #[expect(unsafe_code, reason = "wasmtime cannot check compiled code")]
    // SAFETY: the code is part of this program.
    let component = unsafe { Component::deserialize(engine, code) };
    Ok((*digest, Code::InMemory(component.map_err(to_anyhow)?)))
}

fn load_from_folder(
    engine: &Engine,
    folder: &Path,
    digest: &[u8; 32],
    compressed: &[u8],
) -> Result<Component> {
    let path = folder.join(format!("{FILE_PREFIX}{}", hex::encode(digest)));
    let is_whole = || File::open(&path).and_then(sha256).is_ok_and(|found| found == *digest);
    if !is_whole() {
        unpack(compressed, folder, &path)?;
        #[expect(unsafe_code, reason = "madvise cannot check what the pages hold")]
        // SAFETY: the bytes are a constant in the program's file.
        unsafe {
            pages::release(compressed);
        }
        ensure!(is_whole(), "{} is not as it was written", path.display());
    }
    #[expect(unsafe_code, reason = "wasmtime cannot check compiled code")]
    // SAFETY: the digest shows that this is the program's own code, in a folder that only this user can write to.
    // Nothing writes to the file again.
    let component = unsafe { Component::deserialize_file(engine, &path) };
    component.map_err(to_anyhow)
}

/// Writes the code to `path`, in place of that of any other release.
fn unpack(compressed: &[u8], folder: &Path, path: &Path) -> io::Result<()> {
    super::create_private_folder(folder)?;
    for entry in fs::read_dir(folder)?.flatten() {
        let other = entry.path();
        if entry.file_name().as_encoded_bytes().starts_with(FILE_PREFIX.as_bytes()) && other != path {
            // Another process that shares the folder may have removed it first.
            let _ = fs::remove_file(other);
        }
    }
    // Such a process may also have mapped `path`, so the file is replaced rather than overwritten.
    let partial = path.with_added_extension(std::process::id().to_string());
    let written = File::create_new(&partial)
        .and_then(|file| zstd::stream::copy_decode(compressed, file))
        .and_then(|()| fs::rename(&partial, path));
    if written.is_err() {
        // The disk is probably full, and the journal needs the room more.
        let _ = fs::remove_file(partial);
    }
    written
}
