//! The file that holds a precompiled module, and its signature.
//!
//! The sandbox is in the compiled code, which cannot be checked afterwards. So precompiled code is trusted as the
//! program is, and the file carries a signature that is checked each time it is loaded.
//!
//! | Bytes | Content |
//! |---|---|
//! | Any | Wasmtime's code. It comes first so that wasmtime can map the file into memory |
//! | 32 | The [runtime](Target::runtime) that it is for, padded with spaces |
//! | 64 | An Ed25519 signature over `weir precompiled 1`, a zero byte, and the SHA-256 of all the bytes above |
//! | 18 | `weir precompiled 1` |

use std::io::{Read, Seek, SeekFrom};

use anyhow::{Context, Result, ensure};
use ring::signature::Ed25519KeyPair;

use crate::{Target, is_signed_by_any, sha256};

const MAGIC: &[u8; 18] = b"weir precompiled 1";
const RUNTIME_BYTES: usize = 32;
const SIGNATURE_BYTES: usize = 64;
const TRAILER_BYTES: usize = RUNTIME_BYTES + SIGNATURE_BYTES + MAGIC.len();

/// Returns whether these bytes end as a precompiled module does.
pub fn is_precompiled(file: &[u8]) -> bool {
    file.ends_with(MAGIC)
}

/// Returns the file for `code`, which has to be what [`Target::precompile`] made for `target`.
pub fn sign(code: Vec<u8>, target: Target, key: &Ed25519KeyPair) -> Vec<u8> {
    let mut file = code;
    file.extend(format!("{:RUNTIME_BYTES$}", target.runtime()).into_bytes());
    let digest = sha256(file.as_slice()).expect("reading from memory cannot fail");
    file.extend(key.sign(&signed_text(&digest)).as_ref());
    file.extend(MAGIC);
    file
}

/// Fails unless `file` is whole, is for `target`, and is signed by one of the Ed25519 keys in `trusted`.
pub fn verify(mut file: impl Read + Seek, target: Target, trusted: &[[u8; 32]]) -> Result<()> {
    let not_precompiled = || {
        format!(
            "it is not a whole precompiled module, and this gateway has no compiler; `weir deploy` and \
             `weir module pack --target {target}` make one"
        )
    };
    let mut trailer = [0; TRAILER_BYTES];
    let code_bytes = file.seek(SeekFrom::End(-(TRAILER_BYTES as i64))).ok().with_context(not_precompiled)?;
    file.read_exact(&mut trailer)?;
    ensure!(is_precompiled(&trailer), not_precompiled());
    let (runtime, rest) = trailer.split_at(RUNTIME_BYTES);

    file.rewind()?;
    let text = signed_text(&sha256(file.take(code_bytes + RUNTIME_BYTES as u64))?);
    ensure!(
        is_signed_by_any(trusted, &text, &rest[..SIGNATURE_BYTES]),
        "it is damaged, or is not signed by any of the gateway's module.trusted_keys"
    );
    let runtime = String::from_utf8_lossy(runtime.trim_ascii_end());
    ensure!(
        runtime == target.runtime(),
        "it is compiled for {runtime}, and this gateway runs {}; compile it again with `--target {target}`, \
         by the `weir` of the gateway's release",
        target.runtime()
    );
    Ok(())
}

fn signed_text(digest: &[u8; 32]) -> Vec<u8> {
    [MAGIC.as_slice(), b"\0", digest].concat()
}

#[cfg(test)]
mod tests {
    use std::io::Cursor;

    use ring::signature::KeyPair;

    use super::*;

    fn key(seed: u8) -> Ed25519KeyPair {
        Ed25519KeyPair::from_seed_unchecked(&[seed; 32]).unwrap()
    }

    fn refusal(file: &[u8], target: Target) -> Option<String> {
        let trusted = [key(1).public_key().as_ref().try_into().unwrap()];
        verify(Cursor::new(file), target, &trusted).err().map(|error| error.to_string())
    }

    #[test]
    fn only_a_whole_file_from_a_trusted_key_for_this_target_passes() {
        let file = sign(b"code".to_vec(), Target::Pulley32, &key(1));
        assert_eq!(refusal(&file, Target::Pulley32), None);
        assert!(refusal(&file, Target::Aarch64).unwrap().contains("compiled for pulley32"));
        let strangers = sign(b"code".to_vec(), Target::Pulley32, &key(2));
        assert!(refusal(&strangers, Target::Pulley32).unwrap().contains("not signed"));
        for at in 0..file.len() {
            let mut damaged = file.clone();
            damaged[at] ^= 1;
            assert!(refusal(&damaged, Target::Pulley32).is_some(), "a change of byte {at}");
            assert!(refusal(&file[..at], Target::Pulley32).is_some(), "the first {at} bytes");
        }
    }
}
