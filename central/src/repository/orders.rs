//! The wanted state: policies and modules that gateways are to run.

use anyhow::Result;
use weir_cdm::control::{Digest, MODULE_CHUNK_BYTES, ModuleOffer};

use super::Tables;
use super::sql::params;

#[derive(Clone, Debug, PartialEq)]
pub struct Deployment {
    pub version: u64,
    /// Nothing stands for the built-in module.
    pub module: Option<ModuleOffer>,
    /// The version that a rollback returns to.
    pub previous: Option<u64>,
}

impl Tables {
    pub fn set_wanted_policy(&self, source: i64, version: u64, text: Option<&str>) -> Result<()> {
        self.run(
            "UPDATE source SET wanted_version = ?, wanted_policy = ? WHERE id = ?",
            params![version, text, source],
        )
        .map(drop)
    }

    pub fn set_running_policy(&self, source: i64, text: &str) -> Result<()> {
        self.run("UPDATE source SET running_policy = ? WHERE id = ?", params![text, source])?;
        self.nudge()
    }

    pub fn add_module(&self, digest: &Digest, deflated: &[u8]) -> Result<()> {
        self.run("INSERT INTO module VALUES (?, ?) ON CONFLICT DO NOTHING", params![**digest, deflated])
            .map(drop)
    }

    pub fn module_size(&self, digest: &Digest) -> Result<Option<u64>> {
        Ok(self
            .first("SELECT length(deflated) FROM module WHERE digest = ?", [**digest])?
            .map(|(size,)| size))
    }

    pub fn module_chunk(&self, digest: &Digest, offset: u32) -> Result<Option<Vec<u8>>> {
        let chunk = self.first(
            "SELECT substr(deflated, CAST(? + 1 AS INT), CAST(? AS INT)) FROM module WHERE digest = ?",
            params![offset, MODULE_CHUNK_BYTES, **digest],
        )?;
        Ok(chunk.map(|(bytes,)| bytes))
    }

    /// The gateway's deployment of this version or, with none given, its latest.
    pub fn deployment(&self, gateway: &str, version: Option<u64>) -> Result<Option<Deployment>> {
        let sql = "SELECT version, previous, digest, length(deflated), signature FROM deployment LEFT JOIN module ON digest = module
                   WHERE gateway = ?1 AND (?2 IS NULL OR version = ?2) ORDER BY version DESC LIMIT 1";
        let row = self.first::<(_, _, Option<[u8; 32]>, Option<u64>, Option<Vec<u8>>)>(
            sql,
            params![gateway, version],
        )?;
        Ok(row.map(|(version, previous, digest, size, signature)| {
            let module = digest.zip(size).zip(signature).map(|((digest, size), signature)| ModuleOffer {
                digest: digest.into(),
                size,
                signature: signature.into(),
            });
            Deployment { version, module, previous }
        }))
    }

    pub fn add_deployment(
        &self,
        gateway: &str,
        Deployment { version, module, previous }: &Deployment,
    ) -> Result<()> {
        let (digest, signature) =
            module.as_ref().map(|offer| (*offer.digest, offer.signature.as_slice())).unzip();
        self.run(
            "INSERT INTO deployment VALUES (?, ?, ?, ?, ?)",
            params![gateway, version, digest, signature, previous],
        )
        .map(drop)
    }
}
