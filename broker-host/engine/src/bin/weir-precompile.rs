//! Precompiles the built-in relay for the gateway's build script: `weir-precompile TARGET COMPONENT OUT`.
//!
//! `OUT` gets the SHA-256 of the code, and then the code compressed with zstd.

use std::io::Write;
use std::{env, fs};

use anyhow::{Result, bail};
use weir_engine::{Target, sha256};

const COMPRESSION_LEVEL: i32 = 19;
/// A window of 4 MiB, which is the memory that a gateway needs to unpack the code.
const WINDOW_LOG: u32 = 22;

fn main() -> Result<()> {
    let [_, target, component, out] = &env::args().collect::<Vec<_>>()[..] else {
        bail!("usage: weir-precompile TARGET COMPONENT OUT")
    };
    let target: Target = target.parse().map_err(anyhow::Error::msg)?;
    let code = target.precompile_built_in(&fs::read(component)?)?;
    let mut encoder = zstd::Encoder::new(sha256(code.as_slice())?.to_vec(), COMPRESSION_LEVEL)?;
    encoder.window_log(WINDOW_LOG)?;
    encoder.write_all(&code)?;
    Ok(fs::write(out, encoder.finish()?)?)
}
