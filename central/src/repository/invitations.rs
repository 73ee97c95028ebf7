//! The invitations with which boxes enrol. A used one stays for a time, so that its holder can be told why it fails.

use anyhow::Result;
use weir_mqtt::tls::Fingerprint;

use crate::database::{FromRow, Reader, Row, Transaction, params};
use crate::model::StoredInvitation;

impl FromRow for StoredInvitation {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(serde_json::from_str(&row.get::<String>(0)?)?)
    }
}

pub(crate) fn all(db: &Reader) -> Result<Vec<StoredInvitation>> {
    db.all(&format!("SELECT content FROM {} ORDER BY channel", db.table_or_empty("invitation")), [])
}

pub(crate) fn find(db: &Reader, channel: &str) -> Result<Option<StoredInvitation>> {
    db.first("SELECT content FROM invitation WHERE channel = ?", [channel])
}

/// Returns the channel of the invitation that has this certificate.
pub(super) fn channel_of(db: &Reader, fingerprint: &Fingerprint) -> Result<Option<String>> {
    db.first("SELECT channel FROM invitation WHERE fingerprint = ?", [fingerprint])
}

pub(crate) fn add(
    tx: &Transaction<'_>,
    invitation: &StoredInvitation,
    fingerprint: Option<Fingerprint>,
) -> Result<()> {
    let values = params![invitation.channel, fingerprint, serde_json::to_string(invitation)?];
    tx.run("INSERT INTO invitation VALUES (?, ?, ?)", values)
}

pub(crate) fn update(tx: &Transaction<'_>, invitation: &StoredInvitation) -> Result<()> {
    let values = params![serde_json::to_string(invitation)?, invitation.channel];
    tx.run("UPDATE invitation SET content = ? WHERE channel = ?", values)
}

/// Deletes the invitations that pass a test.
pub(crate) fn remove_if(tx: &Transaction<'_>, is_unwanted: impl Fn(&StoredInvitation) -> bool) -> Result<()> {
    for invitation in all(tx)?.iter().filter(|invitation| is_unwanted(invitation)) {
        tx.run("DELETE FROM invitation WHERE channel = ?", [&invitation.channel])?;
    }
    Ok(())
}
