//! The tokens with which clients of HTTP and of the SQL port authenticate, and the role that each gives.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Serialize;
use weir_mqtt::{Secret, SecretSource};

use crate::config::Config;

const MIN_TOKEN_BYTES: usize = 16;

/// What a client may do. Each role includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Anyone,
    Reader,
    Admin,
}

/// The configured tokens. Without an admin token, every client is an admin.
#[derive(Clone)]
pub struct Guard {
    read: Option<Secret>,
    admin: Option<Secret>,
}

impl Guard {
    /// Reads the tokens from the files or variables that the config names.
    pub fn new(config: &Config) -> Result<Self> {
        let read = |source: &Option<SecretSource>| -> Result<_> {
            let token = source.as_ref().map(|source| source.read(&config.folder)).transpose()?;
            ensure!(
                token.as_ref().is_none_or(|token| token.expose().len() >= MIN_TOKEN_BYTES),
                "a token needs at least {MIN_TOKEN_BYTES} characters; `openssl rand -hex 32` makes one"
            );
            Ok(token)
        };
        Ok(Self { read: read(&config.tokens.read)?, admin: read(&config.tokens.admin)? })
    }

    /// Returns whether clients need no token.
    pub fn is_open(&self) -> bool {
        self.admin.is_none()
    }

    /// Returns the role of a client that has offered this token, or none.
    pub fn role(&self, offered: Option<&str>) -> Role {
        let is_offered = |token: &Option<Secret>| match (token, offered) {
            (Some(token), Some(offered)) => token.matches(offered.trim()),
            _ => false,
        };
        if self.is_open() || is_offered(&self.admin) {
            Role::Admin
        } else if is_offered(&self.read) {
            Role::Reader
        } else {
            Role::Anyone
        }
    }
}
