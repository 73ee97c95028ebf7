//! `weir module`: prepares a relay module, the WebAssembly program with which a gateway decodes and merges
//! messages. `cargo build` makes a core module, and a gateway runs that module wrapped as a component.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use weir_gateway::host;

use crate::input;
use crate::output::print;
use crate::signing::{DEFAULT_KEY_FILE, SigningKey};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Wrap a module as a component for a gateway's `module.file` setting, and print its digest
    Pack {
        /// The .wasm file that `cargo build` made
        module: PathBuf,
        /// Write the component to this file
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Wrap a module as a component and print its signature, for deploying it from the dashboard
    Sign {
        /// The .wasm file that `cargo build` made
        module: PathBuf,
        /// Sign with this private key from `weir keygen`
        #[arg(long, value_name = "FILE", env = "WEIR_DEPLOY_KEY_FILE", default_value = DEFAULT_KEY_FILE)]
        key: PathBuf,
        /// Write the component to this file
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
    /// Save the module that is built into Weir, and print its digest
    BuiltIn {
        /// Write the component to this file
        #[arg(long, value_name = "FILE")]
        out: PathBuf,
    },
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Pack { module, out } => write_component(&input::module(&module)?, &out, None),
        Command::Sign { module, key, out } => {
            write_component(&input::module(&module)?, &out, Some(&SigningKey::read(&key)?))
        }
        Command::BuiltIn { out } => write_component(host::BUILT_IN, &out, None),
    }
}

/// Writes the component, and prints its signature if there is a key, or else its digest.
fn write_component(component: &[u8], out: &Path, key: Option<&SigningKey>) -> Result<()> {
    // Compiling it shows that a gateway could load it.
    weir_gateway::simulation::compiler(Some(component))?;
    std::fs::write(out, component).with_context(|| format!("cannot write {}", out.display()))?;
    match key {
        Some(key) => print(key.sign(component)),
        None => print(hex::encode(host::digest(component).as_slice())),
    }
}
