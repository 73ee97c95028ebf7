//! The Ed25519 key with which modules are signed, and the file that holds it.
//!
//! A module is a WebAssembly program that decodes or merges a gateway's messages. Gateways check the
//! signature before they run one that central sends.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use ring::rand::SecureRandom;
use ring::signature::{Ed25519KeyPair, KeyPair};
use weir_cdm::control::signed_text;
use weir_central::features::credentials::write_private;
use weir_engine::{Target, precompiled};
use weir_gateway::host;
use weir_mqtt::SecretSource;

pub const DEFAULT_KEY_FILE: &str = "weir-deploy.key";
/// A key file is this prefix, which names the format's version, and then the key's seed in hex.
const KEY_PREFIX: &str = "weir-ed25519-1:";

pub struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    /// Writes a new random key to a file that only its owner can read.
    pub fn create_file(path: &Path) -> Result<()> {
        let mut seed = [0; 32];
        ring::rand::SystemRandom::new()
            .fill(&mut seed)
            .map_err(|_| anyhow!("the system gives no random numbers"))?;
        write_private(path, &format!("{KEY_PREFIX}{}\n", hex::encode(seed)))
    }

    pub fn read(path: &Path) -> Result<Self> {
        let text = SecretSource::File { file: path.into() }
            .read(Path::new(""))
            .context("a module has to be signed; name a key from `weir keygen` with --key")?;
        let seed = text.expose().strip_prefix(KEY_PREFIX).and_then(|seed| hex::decode(seed).ok());
        seed.and_then(|seed| Ed25519KeyPair::from_seed_unchecked(&seed).ok())
            .map(Self)
            .with_context(|| format!("{} is not a key from `weir keygen`", path.display()))
    }

    pub fn public_key_hex(&self) -> String {
        hex::encode(self.0.public_key())
    }

    /// Compiles a component for small gateways of one target, and returns the signed file that they load.
    pub fn precompile(&self, component: &[u8], target: Target) -> Result<Vec<u8>> {
        let code = target
            .precompile(component)
            .with_context(|| format!("cannot compile the module for {target}"))?;
        Ok(precompiled::sign(code, target, &self.0))
    }

    /// Returns the signature of a module's digest, in hex.
    pub fn sign(&self, module: &[u8]) -> String {
        hex::encode(self.0.sign(&signed_text(&host::digest(module))))
    }
}
