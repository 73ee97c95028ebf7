//! Uploaded WebAssembly modules, and the deployments that order gateways to run them.
//!
//! A module is either a relay, which merges a gateway's readings, or a decoder, which reads payloads for the relay.
//! It is stored deflated, as it is sent, under its SHA-256 digest. A gateway's deployments are numbered by
//! version, and the earlier ones are kept for rolling back.

use anyhow::Result;
use weir_cdm::control::{Digest, MODULE_CHUNK_BYTES, ModuleOffer};

use crate::database::{FromRow, Reader, Row, Transaction, params};
use crate::model::Deployment;

impl FromRow for Deployment {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let digest: Option<[u8; 32]> = row.get(2)?;
        let size: Option<u64> = row.get(3)?;
        let signature: Option<Vec<u8>> = row.get(4)?;
        let module = match (digest, size, signature) {
            (Some(digest), Some(size), Some(signature)) => {
                Some(ModuleOffer { digest: digest.into(), size, signature: signature.into() })
            }
            // The deployment names no module, and so orders the gateway back to its own.
            _ => None,
        };
        Ok(Self { version: row.get(0)?, previous: row.get(1)?, module, decoder: row.get(5)? })
    }
}

/// Stores a module, unless it is stored already.
pub(crate) fn add_module(tx: &Transaction<'_>, digest: &Digest, deflated: &[u8]) -> Result<()> {
    tx.run("INSERT INTO module VALUES (?, ?) ON CONFLICT DO NOTHING", params![**digest, deflated])
}

/// Returns the deflated size of a module in bytes, or `None` if it has not been uploaded.
pub(crate) fn module_size(db: &Reader, digest: &Digest) -> Result<Option<u64>> {
    db.first("SELECT length(deflated) FROM module WHERE digest = ?", [**digest])
}

/// Returns up to [`MODULE_CHUNK_BYTES`] of a deflated module from `offset` on, or `None` if the module
/// has not been uploaded.
pub(crate) fn module_chunk(db: &Reader, digest: &Digest, offset: u32) -> Result<Option<Vec<u8>>> {
    db.first(
        "SELECT substr(deflated, CAST(? + 1 AS INT), CAST(? AS INT)) FROM module WHERE digest = ?",
        params![offset, MODULE_CHUNK_BYTES, **digest],
    )
}

/// Returns the end of a query, from FROM on, over the deployments of the gateway `?1`.
fn of_gateway(db: &Reader) -> String {
    let decoders = db.table_or_empty("decoder_deployment");
    format!(
        "FROM deployment LEFT JOIN {decoders} USING (gateway, version) LEFT JOIN module ON digest = module
         WHERE gateway = ?1"
    )
}

const SELECT: &str = "SELECT version, previous, digest, length(deflated), signature, decoder";

pub(crate) fn find(db: &Reader, gateway: &str, version: u64) -> Result<Option<Deployment>> {
    db.first(&format!("{SELECT} {} AND version = ?2", of_gateway(db)), params![gateway, version])
}

/// Returns a gateway's latest deployment of its relay, and that of each decoder, by version.
pub(crate) fn latest(db: &Reader, gateway: &str) -> Result<Vec<Deployment>> {
    let from = of_gateway(db);
    let sql = format!(
        "{SELECT} {from} AND version IN (SELECT max(version) {from} GROUP BY decoder) ORDER BY version"
    );
    db.all(&sql, params![gateway])
}

pub(crate) fn add(tx: &Transaction<'_>, gateway: &str, deployment: &Deployment) -> Result<()> {
    let digest = deployment.module.as_ref().map(|offer| *offer.digest);
    let signature = deployment.module.as_ref().map(|offer| offer.signature.as_slice());
    tx.run(
        "INSERT INTO deployment VALUES (?, ?, ?, ?, ?)",
        params![gateway, deployment.version, digest, signature, deployment.previous],
    )?;
    match &deployment.decoder {
        Some(name) => tx.run(
            "INSERT INTO decoder_deployment VALUES (?, ?, ?)",
            params![gateway, deployment.version, name],
        ),
        None => Ok(()),
    }
}
