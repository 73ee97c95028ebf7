//! Reads the file in which `weir gateway add` gives a gateway its key for the datagram link.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use serde::Deserialize;
use weir_cdm::settings;
use weir_datagram::ClientConfig;

use crate::config::Config;

const USUAL_NAME: &str = "datagram.key";

#[derive(Deserialize)]
struct KeyFile {
    gateway: String,
    private_key: String,
    central_public_key: String,
}

/// Returns the default settings of a session with the gateway's key and central's.
pub(super) fn read(config: &Config) -> Result<ClientConfig> {
    let id = &config.id;
    let remedy = format!("`weir gateway add {id} --datagram-only` on central issues one");
    let path = path(config)
        .with_context(|| format!("transport = \"udp\" needs a key file in uplink.datagram.key; {remedy}"))?;
    let shown = path.display();
    let bytes = std::fs::read(&path)
        .map_err(|error| anyhow!("cannot read the datagram key {shown}: {error}; {remedy}"))?;
    // The parser's error is left out, because it would quote the secret.
    let (gateway, session) =
        parse(&bytes).with_context(|| format!("{shown} is not a datagram key; {remedy}"))?;
    // Central would store this gateway's readings under the other's id.
    ensure!(
        gateway == *id,
        "the datagram key {shown} was issued to {gateway:?}, and this gateway is {id:?}; {remedy}"
    );
    Ok(session)
}

/// Returns `uplink.datagram.key`, or else the file beside the key of the gateway's certificate.
fn path(config: &Config) -> Option<PathBuf> {
    let beside = |key: &Path| key.with_file_name(USUAL_NAME);
    let usual = config.uplink.tls.as_ref().and_then(|tls| tls.key.as_deref()).map(beside);
    Some(config.folder.join(config.uplink.datagram.key.clone().or(usual)?))
}

fn parse(bytes: &[u8]) -> Option<(String, ClientConfig)> {
    let file: KeyFile = settings::parse(&settings::file_text(bytes).ok()?).ok()?;
    let session = ClientConfig::new(file.private_key.parse().ok()?, file.central_public_key.parse().ok()?);
    Some((file.gateway, session))
}
