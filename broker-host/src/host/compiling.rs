//! Compiles modules, and keeps the results on disk. A cache that cannot be read or written costs only time.
//!
//! Each file of the cache is named by its module's digest, and holds a SHA-256 checksum followed by the machine code.
//!
//! A *module* is the WebAssembly code that merges a stream's readings.

use std::cmp::Reverse;
use std::fs;
use std::io::{self, Write};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use wasmtime::Engine;
use wasmtime::component::Component;
use weir_cdm::control::Digest;
use weir_engine::to_anyhow;

use super::{Code, Host, Module, create_private_folder, digest};

/// The relay that is built with the gateway, as a component.
pub static BUILT_IN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/relay.wasm"));

/// How a core WebAssembly module begins. A component has another version number there.
pub const CORE_MODULE_HEADER: &[u8] = b"\0asm\x01\0\0\0";
/// Before a file is added, the oldest ones beyond this size are deleted. That leaves five relays, or many decoders.
const MAX_CACHE_BYTES: u64 = 55_000_000;

impl Host {
    /// Compiles a relay or a decoder, or loads it from the cache.
    pub fn compile(&self, bytes: &[u8]) -> Result<Arc<Module>> {
        if bytes.starts_with(CORE_MODULE_HEADER) {
            bail!("the file is a core WebAssembly module; make it a component with `weir module pack`");
        }
        // A key that may deploy sandboxed code to this gateway must not gain the power to run any machine code.
        if weir_engine::precompiled::is_precompiled(bytes) {
            bail!("the file is precompiled for a small gateway, and this one takes only WebAssembly");
        }
        let digest = digest(bytes);
        let cached = || load(&self.engine, self.cache.as_ref()?, &digest);
        let mut component = cached();
        if component.is_none() && self.compile_in_child(bytes).is_some() {
            component = cached();
        }
        let component = match component {
            Some(component) => component,
            None => {
                let component = Component::from_binary(&self.engine, bytes)
                    .map_err(to_anyhow)
                    .context("the file is not a whole WebAssembly component")?;
                if let Some(folder) = &self.cache {
                    store(&component, folder, &digest);
                }
                component
            }
        };
        self.link(digest, Code::InMemory(component))
    }

    /// Fails unless these bytes are a whole core module.
    pub fn validate_core_module(&self, bytes: &[u8]) -> Result<()> {
        wasmtime::Module::validate(&self.engine, bytes).map_err(to_anyhow)
    }

    /// Compiles into the cache in a child process. Returns `None` on any failure: the caller then compiles
    /// in this process, which shows the cause.
    fn compile_in_child(&self, bytes: &[u8]) -> Option<()> {
        let mut command = Command::new(self.compiler.as_ref()?);
        let mut child = command
            .arg("--compile")
            .arg(self.cache.as_ref()?)
            .stdin(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .ok()?;
        let _ = child.stdin.take()?.write_all(bytes);
        child.wait().ok()?.success().then_some(())
    }
}

/// Returns the compiled module, or `None` if it is absent, damaged or made for another engine.
fn load(engine: &Engine, folder: &Path, module: &Digest) -> Option<Component> {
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

fn store(component: &Component, folder: &Path, module: &Digest) {
    if let Err(error) = try_store(component, folder, module) {
        tracing::debug!("cannot keep a compiled module in {}: {error}", folder.display());
    }
}

fn try_store(component: &Component, folder: &Path, module: &Digest) -> io::Result<()> {
    create_private_folder(folder)?;
    let mut files: Vec<_> = fs::read_dir(folder)?
        .flatten()
        .filter(|entry| hex::decode(entry.file_name().as_encoded_bytes()).is_ok())
        .filter_map(|entry| Some((entry.metadata().ok()?, entry.path())))
        .collect();
    files.sort_by_key(|(metadata, _)| Reverse(metadata.modified().ok()));
    let mut bytes = 0;
    for (metadata, path) in files {
        bytes += metadata.len();
        if bytes > MAX_CACHE_BYTES {
            fs::remove_file(path)?;
        }
    }
    let code = component.serialize().map_err(|error| io::Error::other(error.to_string()))?;
    fs::write(folder.join(hex::encode(module.as_slice())), [digest(&code).as_slice(), &code].concat())
}
