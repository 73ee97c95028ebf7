//! How WebAssembly modules are compiled for each kind of gateway, and how compiled ones are signed.
//!
//! A small gateway has no compiler, so it is sent its modules *precompiled*. Wasmtime loads such code only under
//! the settings that it was compiled with. The gateway, its build script and `weir deploy` therefore all take their
//! settings from a [`Target`]. [`precompiled`] has the format of the file that is sent.

pub mod precompiled;
mod target;

use std::io::{self, Read};

use ring::digest::{Context, SHA256};
use ring::signature::{ED25519, UnparsedPublicKey};

pub use target::{COMPACT_RESERVATION, Target};

/// Returns the SHA-256 digest of all that `source` has, without holding it in memory.
pub fn sha256(mut source: impl Read) -> io::Result<[u8; 32]> {
    let mut context = Context::new(&SHA256);
    let mut buffer = [0; 16 << 10];
    loop {
        match source.read(&mut buffer)? {
            0 => return Ok(context.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")),
            length => context.update(&buffer[..length]),
        }
    }
}

/// Returns whether one of these Ed25519 keys has made `signature` over `text`.
pub fn is_signed_by_any(keys: &[[u8; 32]], text: &[u8], signature: &[u8]) -> bool {
    keys.iter().any(|key| UnparsedPublicKey::new(&ED25519, key).verify(text, signature).is_ok())
}

/// Converts wasmtime's error, keeping the text of its causes.
pub fn to_anyhow(error: wasmtime::Error) -> anyhow::Error {
    anyhow::anyhow!("{error:#}")
}
