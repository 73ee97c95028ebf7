//! Passwords and tokens, which come from files or the environment and never print.

use std::fmt;
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};

use crate::SetupError;

/// `{ file = "path" }` or `{ env = "NAME" }` in a config file.
#[derive(Clone, Debug, PartialEq, Eq, serde::Deserialize)]
#[serde(
    untagged,
    deny_unknown_fields,
    expecting = "a secret is not written here; use { file = \"path\" } or { env = \"NAME\" }"
)]
pub enum SecretSource {
    File { file: PathBuf },
    Env { env: String },
}

impl SecretSource {
    /// Reads the secret, without surrounding white space. A relative path starts at `folder`.
    pub fn read(&self, folder: &Path) -> Result<Secret, SetupError> {
        let (text, place) = match self {
            Self::File { file } => {
                let path = folder.join(file);
                (
                    std::fs::read_to_string(&path).map_err(|error| error.to_string()),
                    format!("the file {}", path.display()),
                )
            }
            Self::Env { env } => (
                std::env::var(env).map_err(|_| "it is not set".into()),
                format!("the environment variable {env}"),
            ),
        };
        let text = text.map_err(|cause| SetupError(format!("cannot read a secret from {place}: {cause}")))?;
        match text.trim_start_matches('\u{feff}').trim() {
            "" => Err(SetupError(format!("the secret in {place} is empty"))),
            secret => Ok(Secret::new(secret)),
        }
    }
}

/// A password or a token. Its `Debug` form hides the text.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Returns whether `offered` is the secret. It compares digests, so that its timing reveals nothing.
    pub fn matches(&self, offered: &str) -> bool {
        digest(&SHA256, self.0.as_bytes()).as_ref() == digest(&SHA256, offered.as_bytes()).as_ref()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("<secret>")
    }
}
