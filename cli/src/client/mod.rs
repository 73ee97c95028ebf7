//! Clients of the running system: of central over HTTP, and of any broker over MQTT.
//!
//! This file has what the two kinds share, which is the options for TLS and the reading of secrets.

pub mod broker;
pub mod central;
pub mod listener;
pub mod orders;
pub mod publisher;
pub mod requests;

use std::path::{Path, PathBuf};

use anyhow::Result;
use weir_mqtt::{Secret, SecretSource};

#[derive(Clone, Default, clap::Args)]
struct TlsOptions {
    /// Trust the certificate authority in this PEM file
    #[arg(long, value_name = "FILE", help_heading = "TLS")]
    ca: Option<PathBuf>,
    /// Present the client certificate in this PEM file
    #[arg(long, value_name = "FILE", requires = "cert_key", help_heading = "TLS")]
    cert: Option<PathBuf>,
    /// Read the client certificate's private key from this PEM file
    #[arg(long, value_name = "FILE", requires = "cert", help_heading = "TLS")]
    cert_key: Option<PathBuf>,
}

/// Returns the secret in `file` if one is named, or else in the environment `variable` if that is set.
fn read_secret(file: Option<&PathBuf>, variable: &str) -> Result<Option<Secret>> {
    let source = match file {
        Some(file) => SecretSource::File { file: file.clone() },
        None if std::env::var_os(variable).is_some() => SecretSource::Env { env: variable.into() },
        None => return Ok(None),
    };
    Ok(Some(source.read(Path::new(""))?))
}
