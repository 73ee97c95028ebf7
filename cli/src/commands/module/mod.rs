//! `weir module`: begins a decoder, and prepares a module for a gateway.
//!
//! A module is a WebAssembly program: a *relay*, which merges messages, or a *decoder*, which reads payloads for it. A
//! compiler makes a core module. A full gateway runs that wrapped as a component, and a small one runs it precompiled.

mod new;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use weir_engine::Target;
use weir_gateway::{host, simulation};

use crate::input::modules::ModuleFile;
use crate::output::print;
use crate::signing::{DEFAULT_KEY_FILE, SigningKey};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Write a project for a new decoder, which begins as a working example
    New(new::Options),
    /// Prepare a module for a gateway's `module.file` or `module.decoders` setting, and print its digest
    Pack(Packing),
    /// Prepare a module and print its signature, for deploying it from the dashboard
    Sign(Packing),
    /// Save the relay that is built into Weir, and print its digest
    BuiltIn {
        /// Write the component to this file
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
}

#[derive(clap::Args)]
pub struct Packing {
    /// The .wasm file that the compiler made
    module: PathBuf,
    /// Precompile and sign it for small gateways with this processor: x86_64, aarch64 or armv7
    #[arg(long)]
    target: Option<Target>,
    /// Sign with this private key from `weir keygen`
    #[arg(long, value_name = "FILE", env = "WEIR_DEPLOY_KEY_FILE", default_value = DEFAULT_KEY_FILE)]
    key: PathBuf,
    /// Write the prepared module to this file
    #[arg(long, value_name = "FILE")]
    out: PathBuf,
}

impl Packing {
    /// Returns the module as a component, or precompiled if there is a target.
    fn prepare(&self) -> Result<Vec<u8>> {
        let ModuleFile { component, .. } = ModuleFile::read(&self.module, &simulation::host()?)?;
        match self.target {
            Some(target) => SigningKey::read(&self.key)?.precompile(&component, target),
            None => Ok(component),
        }
    }
}

pub fn run(command: Command) -> Result<()> {
    let digest = |module: &[u8]| hex::encode(host::digest(module).as_slice());
    match command {
        Command::New(options) => new::run(&options),
        Command::Pack(packing) => write(&packing.prepare()?, &packing.out, digest),
        Command::Sign(packing) => {
            let key = SigningKey::read(&packing.key)?;
            write(&packing.prepare()?, &packing.out, |module| key.sign(module))
        }
        Command::BuiltIn { out } => write(host::BUILT_IN, &out, digest),
    }
}

/// Writes the module, and prints what `describe` makes of it.
fn write(module: &[u8], out: &Path, describe: impl FnOnce(&[u8]) -> String) -> Result<()> {
    std::fs::write(out, module).with_context(|| format!("cannot write {}", out.display()))?;
    print(describe(module))
}
