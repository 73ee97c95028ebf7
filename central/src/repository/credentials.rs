//! The certificates and datagram keys that central has issued, each known by its SHA-256 fingerprint.
//!
//! Gateways' are stored here. The look-ups also cover those of [`subscribers`] and [`invitations`].

use anyhow::Result;
use weir_cdm::time::Time;
use weir_mqtt::tls::Fingerprint;

use super::{controller, gateways, invitations, subscribers};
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

/// Revokes a gateway with all its credentials and invitations, and requests a round of the controller. Fails if there is
/// no such gateway.
pub fn revoke(tx: &Transaction<'_>, gateway: &str, now: Time) -> Result<()> {
    gateways::require(tx, gateway)?;
    gateways::set_state(tx, gateway, GatewayState::Revoked, now)?;
    controller::request_round(tx)?;
    invitations::remove_if(tx, |invitation| invitation.gateway == gateway)?;
    revoke_keys(tx, gateway)
}

/// Revokes a gateway's credentials, and leaves its state as it is.
pub(crate) fn revoke_keys(tx: &Transaction<'_>, gateway: &str) -> Result<()> {
    tx.run("UPDATE credential SET revoked = 1 WHERE gateway = ?", [gateway])
}

/// Returns whether a gateway has ever had a credential.
pub(crate) fn has_any(db: &Reader, gateway: &str) -> Result<bool> {
    db.exists("SELECT 1 FROM credential WHERE gateway = ? LIMIT 1", [gateway])
}

/// Returns whether a gateway has a credential that is not revoked.
pub fn has_valid(db: &Reader, gateway: &str) -> Result<bool> {
    db.exists("SELECT 1 FROM credential WHERE gateway = ? AND revoked = 0 LIMIT 1", [gateway])
}

/// Returns whether any gateway has had this credential.
pub(crate) fn exists(db: &Reader, fingerprint: &Fingerprint) -> Result<bool> {
    db.exists("SELECT 1 FROM credential WHERE fingerprint = ?", [fingerprint])
}

/// Returns whom a credential belongs to, or `None` if the credential is unknown or revoked.
pub(crate) fn holder(db: &Reader, fingerprint: &Fingerprint) -> Result<Option<Holder>> {
    match db.first("SELECT gateway FROM credential WHERE fingerprint = ? AND revoked = 0", [fingerprint])? {
        Some(gateway) => Ok(Some(Holder::Gateway(gateway))),
        None => match subscribers::holder(db, fingerprint)? {
            Some(subscriber) => Ok(Some(Holder::Subscriber(subscriber))),
            None => Ok(invitations::channel_of(db, fingerprint)?.map(Holder::Invitation)),
        },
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
