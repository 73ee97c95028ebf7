//! The spool is the SQLite database of all that the gateway has committed.
//!
//! It holds each frame until central has acknowledged it, and afterwards while there is room. With the
//! frames it holds how far each stream has come in its journal, the checkpoints from which slices can be
//! replayed, unsent alarms, and a few settings. A commit is synced before its frame can be sent, so
//! central never holds what a power cut could make the gateway forget.
//!
//! A run is the part of a stream's journal that one start of the gateway wrote, in which messages have
//! positions from 0. A slice is the range of a run's positions that one frame covers.

mod alarms;
mod catalogues;
mod checkpoints;
mod commit;
mod delivery;
mod eviction;
mod frames;
mod inheritance;
mod owner;
mod slices;
mod tombstones;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result, bail};
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};
use serde::Serialize;
use serde::de::DeserializeOwned;
use weir_cdm::time::Time;

pub(crate) use alarms::PendingAlarm;
pub use checkpoints::Checkpoint;
pub(crate) use checkpoints::DecoderCheckpoint;
pub(crate) use commit::{Commit, Run};
pub use delivery::PendingFrame;
pub(crate) use delivery::{AckedRange, ROW_BYTES, Reconciled, RefusedFrame, WaitingFrames};
pub(crate) use frames::EncodedFrame;
pub(crate) use slices::SliceRecord;

use crate::lock;

/// The spool's name in the data folder.
pub(crate) const FILE_NAME: &str = "spool.db";
/// Each entry takes the schema from the version before it to the next.
const MIGRATIONS: [&str; 2] = [include_str!("schema.sql"), include_str!("schema2.sql")];
const MAX_QUARANTINED_MESSAGES: u32 = 100;

/// The database. Its methods block on a lock and on the disk, so async code must not call them.
pub struct Spool {
    database: Mutex<Connection>,
    /// Locked after the database.
    latest_checkpoints: Mutex<checkpoints::LatestCheckpoints>,
    /// The bytes of frames beyond which a commit evicts some.
    capacity: AtomicU64,
    changes: AtomicU64,
    /// The ids of the waiting frames that were sent without asking for an answer.
    unconfirmed: Mutex<BTreeSet<i64>>,
}

impl Spool {
    /// Opens or creates a spool. A damaged file is set aside and a new one begun, to be filled from the journal.
    pub(crate) fn open(path: &Path, capacity: u64) -> Result<Self> {
        let attempt = || Self::prepare(Connection::open(path)?, capacity);
        let opened = match attempt() {
            Err(error) if is_damage(&error) => {
                let aside = path.with_extension("damaged");
                tracing::error!(
                    "{} is damaged ({error}); it is set aside as {}",
                    path.display(),
                    aside.display()
                );
                std::fs::rename(path, &aside)?;
                let _ = std::fs::rename(path.with_extension("db-wal"), path.with_extension("damaged-wal"));
                attempt()
            }
            outcome => outcome,
        };
        opened.with_context(|| format!("cannot open the spool {}", path.display()))
    }

    pub fn in_memory(capacity: u64) -> Result<Self> {
        Self::prepare(Connection::open_in_memory()?, capacity)
    }

    /// Returns a copy in memory of the spool as it is now.
    pub fn snapshot(&self) -> Result<Self> {
        let mut copy = Connection::open_in_memory()?;
        rusqlite::backup::Backup::new(&self.database(), &mut copy)?.step(-1)?;
        Self::prepare(copy, self.capacity.load(Relaxed))
    }

    /// Configures a database, checks its integrity, and brings its schema up to date.
    fn prepare(mut database: Connection, capacity: u64) -> Result<Self> {
        // Exclusive locking needs no shared-memory file, so the spool opens on a full disk.
        // A commit changes a dozen pages by a few bytes each, so small pages spare the flash. A spool keeps
        // the size that it was made with.
        database.execute_batch(
            "PRAGMA page_size = 512; PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA wal_autocheckpoint = 1024; PRAGMA journal_size_limit = 2000000;",
        )?;
        database.set_prepared_statement_cache_capacity(64);
        let verdict: String = database.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(rusqlite::Error::SqliteFailure(
                rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_CORRUPT),
                Some(verdict),
            )
            .into());
        }
        let version: usize = database.query_row("PRAGMA user_version", [], |row| row.get(0))?;
        let Some(migrations) = MIGRATIONS.get(version..) else {
            bail!("it was written by a newer gateway; upgrade this one")
        };
        if !migrations.is_empty() {
            let transaction = database.transaction()?;
            for migration in migrations {
                transaction.execute_batch(migration)?;
            }
            transaction.pragma_update(None, "user_version", MIGRATIONS.len())?;
            transaction.commit()?;
        }
        Ok(Self {
            database: Mutex::new(database),
            latest_checkpoints: Mutex::default(),
            capacity: capacity.into(),
            changes: 0.into(),
            unconfirmed: Mutex::default(),
        })
    }

    /// Grows the write-ahead log to the size at which it begins again. Otherwise each sync until then also writes the
    /// file system's records of a longer file. A failure, as on a full disk, costs only that.
    pub(crate) fn preallocate_log(&self) {
        let grown = self.database().execute_batch(
            "INSERT OR REPLACE INTO setting VALUES ('filler', zeroblob(550000));
             DELETE FROM setting WHERE key = 'filler';
             PRAGMA wal_checkpoint(RESTART);",
        );
        if let Err(error) = grown {
            tracing::debug!("cannot preallocate the spool's log: {error}");
        }
    }

    pub(crate) fn set_capacity(&self, capacity: u64) {
        self.capacity.store(capacity, Relaxed);
    }

    /// Returns a counter that rises whenever frames or alarms may have changed. While it stays the same,
    /// a caller need not query them again.
    pub(crate) fn changes(&self) -> u64 {
        self.changes.load(Relaxed)
    }

    /// Returns the bytes that count toward the capacity.
    pub fn size(&self) -> Result<u64> {
        eviction::used_bytes(&self.database())
    }

    /// Returns the value stored under `key`. Settings are CBOR, so a struct's field names are stored too.
    pub(crate) fn setting<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let bytes: Option<Vec<u8>> = self
            .database()
            .query_row("SELECT value FROM setting WHERE key = ?", [key], |row| row.get(0))
            .optional()?;
        let Some(bytes) = bytes else { return Ok(None) };
        let value = ciborium::from_reader(&bytes[..])
            .with_context(|| format!("the spool's setting {key} is unreadable"))?;
        Ok(Some(value))
    }

    pub(crate) fn set_setting(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let mut bytes = Vec::new();
        ciborium::into_writer(value, &mut bytes)?;
        self.database().execute("INSERT OR REPLACE INTO setting VALUES (?, ?)", params![key, bytes])?;
        Ok(())
    }

    /// Keeps a message that no module could take, for an operator to examine. Only the latest are kept.
    pub(crate) fn quarantine(
        &self,
        stream: &str,
        arrival: Time,
        topic: &str,
        payload: &[u8],
        cause: &str,
    ) -> Result<()> {
        let database = self.database();
        database.execute(
            "INSERT INTO quarantine VALUES (NULL, ?, ?, ?, ?, ?)",
            params![stream, arrival, topic, payload, cause],
        )?;
        database.execute(
            "DELETE FROM quarantine WHERE id <= last_insert_rowid() - ?",
            [MAX_QUARANTINED_MESSAGES],
        )?;
        Ok(())
    }

    /// Makes every later write fail, as on a broken disk.
    #[cfg(test)]
    pub(crate) fn refuse_writes(&self) {
        self.database().pragma_update(None, "query_only", true).unwrap();
    }

    #[cfg(test)]
    pub(crate) fn count_rows(&self, table: &str) -> u32 {
        self.database().query_row(&format!("SELECT count(*) FROM {table}"), [], |row| row.get(0)).unwrap()
    }

    fn database(&self) -> MutexGuard<'_, Connection> {
        lock(&self.database)
    }

    /// Runs `change` in one transaction, and counts it in [`Self::changes`].
    fn write<T>(&self, change: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let mut database = self.database();
        let transaction = database.transaction()?;
        let outcome = change(&transaction)?;
        transaction.commit()?;
        self.changes.fetch_add(1, Relaxed);
        Ok(outcome)
    }
}

/// Returns whether an error of the journal or the spool means that the disk is full.
pub(crate) fn is_disk_full(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let code = cause.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
        let kind = cause.downcast_ref().map(std::io::Error::kind);
        code == Some(ErrorCode::DiskFull) || kind == Some(std::io::ErrorKind::StorageFull)
    })
}

fn is_damage(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code);
    matches!(code, Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}
