//! The certificates and datagram keys that central has issued, each known by its SHA-256 fingerprint.
//!
//! Gateways' are stored here. The look-ups also cover those of [`subscribers`].

use anyhow::Result;
use weir_cdm::time::Time;
use weir_mqtt::tls::Fingerprint;

use super::{controller, gateways, subscribers};
use crate::database::{FromRow, Reader, Row, Transaction, params};
use crate::model::{Credential, GatewayState, Holder};

impl FromRow for Credential {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { holder: Holder::Gateway(row.get(0)?), fingerprint: row.get(1)?, revoked: row.get(2)? })
    }
}

/// Stores a credential, and adds its gateway if that is new. A revoked gateway is let back in, but its
/// old credentials stay revoked.
pub(crate) fn add(tx: &Transaction<'_>, gateway: &str, fingerprint: &Fingerprint) -> Result<()> {
    gateways::add(tx, gateway, GatewayState::Offline)?;
    tx.run("UPDATE gateway SET state = 'offline' WHERE id = ? AND state = 'revoked'", [gateway])?;
    tx.run("INSERT INTO credential VALUES (?, ?, 0)", params![fingerprint, gateway])
}

/// Revokes a gateway and all its credentials, and requests a round of the controller. Fails if there is
/// no such gateway.
pub fn revoke(tx: &Transaction<'_>, gateway: &str, now: Time) -> Result<()> {
    gateways::require(tx, gateway)?;
    gateways::set_state(tx, gateway, GatewayState::Revoked, now)?;
    controller::request_round(tx)?;
    tx.run("UPDATE credential SET revoked = 1 WHERE gateway = ?", [gateway])
}

/// Returns whom a credential belongs to, or `None` if the credential is unknown or revoked.
pub(crate) fn holder(db: &Reader, fingerprint: &Fingerprint) -> Result<Option<Holder>> {
    match db.first("SELECT gateway FROM credential WHERE fingerprint = ? AND revoked = 0", [fingerprint])? {
        Some(gateway) => Ok(Some(Holder::Gateway(gateway))),
        None => Ok(subscribers::holder(db, fingerprint)?.map(Holder::Subscriber)),
    }
}

/// Returns every credential, revoked or not. Gateways' come first, sorted by gateway.
pub(crate) fn all(db: &Reader) -> Result<Vec<Credential>> {
    let mut credentials: Vec<Credential> =
        db.all("SELECT gateway, fingerprint, revoked FROM credential ORDER BY gateway", [])?;
    credentials.extend(subscribers::credentials(db)?);
    Ok(credentials)
}

/// Returns the number of revoked credentials. It never falls, so a change shows a new revocation.
pub(crate) fn count_revoked(db: &Reader) -> Result<u64> {
    let sql = "SELECT (SELECT count(*) FROM credential WHERE revoked = 1) \
               + (SELECT count(*) FROM subscriber WHERE revoked = 1)";
    Ok(db.first(sql, [])?.unwrap_or(0))
}
