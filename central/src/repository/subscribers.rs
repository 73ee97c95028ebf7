//! The certificates of programs that may only subscribe. A revoked one keeps its row.

use anyhow::{Result, ensure};
use weir_mqtt::tls::Fingerprint;

use crate::database::{FromRow, Reader, Row, Transaction, params};
use crate::model::{Credential, Holder, Subscriber};

const COLUMNS: &str = "name, common_name, filters, revoked";

impl FromRow for Subscriber {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let filters = row.get::<String>(2)?.lines().map(String::from).collect();
        Ok(Self { name: row.get(0)?, common_name: row.get(1)?, filters, revoked: row.get(3)? })
    }
}

/// Stores a subscriber, whose filters must have no line ends.
pub(crate) fn add(tx: &Transaction<'_>, subscriber: &Subscriber, fingerprint: &Fingerprint) -> Result<()> {
    let Subscriber { name, common_name, filters, revoked } = subscriber;
    tx.run(
        "INSERT INTO subscriber VALUES (?, ?, ?, ?, ?)",
        params![fingerprint, name, common_name, filters.join("\n"), revoked],
    )
}

/// Revokes a subscriber's certificate. Fails if no subscriber has ever had this name.
pub fn revoke(tx: &Transaction<'_>, name: &str) -> Result<()> {
    let rows = tx.run_counted("UPDATE subscriber SET revoked = 1 WHERE name = ?", [name])?;
    ensure!(rows > 0, "there is no subscriber {name:?}; `weir subscriber list` shows them");
    Ok(())
}

/// Returns every subscriber, sorted by name. Of those with one name, the revoked ones come last.
pub fn all(db: &Reader) -> Result<Vec<Subscriber>> {
    let table = db.table_or_empty("subscriber");
    db.all(&format!("SELECT {COLUMNS} FROM {table} ORDER BY name, revoked, common_name"), [])
}

/// Returns the subscriber that has a certificate, or `None` if the certificate is unknown or revoked.
pub(super) fn holder(db: &Reader, fingerprint: &Fingerprint) -> Result<Option<Subscriber>> {
    db.first(
        &format!("SELECT {COLUMNS} FROM subscriber WHERE fingerprint = ? AND revoked = 0"),
        [fingerprint],
    )
}

/// Returns every subscriber's certificate, revoked or not.
pub(super) fn credentials(db: &Reader) -> Result<Vec<Credential>> {
    let rows: Vec<CredentialRow> = db.all(&format!("SELECT {COLUMNS}, fingerprint FROM subscriber"), [])?;
    Ok(rows.into_iter().map(|row| row.0).collect())
}

struct CredentialRow(Credential);

impl FromRow for CredentialRow {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let subscriber = Subscriber::from_row(row)?;
        let revoked = subscriber.revoked;
        Ok(Self(Credential { holder: Holder::Subscriber(subscriber), fingerprint: row.get(4)?, revoked }))
    }
}
