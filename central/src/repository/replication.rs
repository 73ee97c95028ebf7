//! How far a PostgreSQL server has come in its write-ahead log (WAL), which shows whether a replica has all that its
//! primary has committed. These statements are not for an SQLite store.

use anyhow::{Context, Result};

use crate::database::{FromRow, Reader, Row};

/// A primary and its streaming replicas have the same identity, and no other database has.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Identity {
    pub cluster: i64,
    pub database: i64,
}

#[derive(Clone, Copy)]
pub(crate) struct WalPosition {
    pub identity: Identity,
    pub is_replica: bool,
    /// Each promotion begins a new timeline. Positions on different ones cannot be compared.
    pub timeline: i64,
    /// How much a primary has flushed, or a replica has replayed.
    pub bytes: i64,
}

impl FromRow for WalPosition {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        let identity = Identity { cluster: row.get(0)?, database: row.get(1)? };
        Ok(Self { identity, is_replica: row.get(2)?, timeline: row.get(3)?, bytes: row.get(4)? })
    }
}

pub(crate) fn wal_position(db: &Reader) -> Result<WalPosition> {
    // The name of a WAL file begins with its timeline. A replica shows the timeline that it receives only to privileged
    // roles. Its control file has the timeline too, but some minutes later.
    let sql = "SELECT system_identifier, CAST(pg_database.oid AS bigint), is_replica,
                   CASE WHEN is_replica THEN coalesce(
                       (SELECT nullif(received_tli, 0) FROM pg_stat_wal_receiver),
                       greatest((pg_control_checkpoint()).timeline_id, (pg_control_recovery()).min_recovery_end_timeline)
                   ) ELSE CAST(CAST('x' || left(pg_walfile_name(pg_current_wal_flush_lsn()), 8) AS bit(32)) AS bigint) END,
                   CAST(CASE WHEN is_replica THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_flush_lsn() END
                       - CAST('0/0' AS pg_lsn) AS bigint)
               FROM pg_control_system(), pg_is_in_recovery() AS is_replica, pg_database
               WHERE datname = current_database()";
    db.first(sql, [])?.context("the server does not show its position")
}
