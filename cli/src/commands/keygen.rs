//! `weir keygen`: makes the key that signs relay modules, and prints the public half for gateways to trust.
//!
//! A relay module is the WebAssembly program that decodes and merges a gateway's messages. A gateway accepts
//! one from central only if a key that it trusts has signed it.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::output::print;
use crate::signing::{DEFAULT_KEY_FILE, SigningKey};

#[derive(clap::Args)]
pub struct Options {
    /// Write the private key to this file, which must not exist yet
    #[arg(long, value_name = "FILE", default_value = DEFAULT_KEY_FILE)]
    out: PathBuf,
}

pub fn run(Options { out }: &Options) -> Result<()> {
    ensure!(
        !out.exists(),
        "{} exists, and gateways may trust it; name another file with --out",
        out.display()
    );
    SigningKey::create_file(out)?;
    eprintln!("The private key is in {}. Put this in each gateway.toml:\n", out.display());
    print(format!("[module]\ntrusted_keys = [\"{}\"]", SigningKey::read(out)?.public_key_hex()))
}
