//! What the gateway has committed, in SQLite: frames, carried state and journal positions.
//!
//! A commit is synced before its frame can be sent, so central never holds what a power cut could
//! make the gateway forget.

mod alarms;
mod commit;
mod delivery;
mod owner;
mod recipes;
mod room;
mod slices;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard};

use anyhow::{Context, Result, bail};
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use commit::{Commit, Made, Run};
pub use delivery::{Backlog, Waiting};
pub use recipes::Recipe;
pub use slices::SliceRecord;

use crate::lock;

/// Each entry takes the schema from the version before it to the next.
const MIGRATIONS: [&str; 2] = [include_str!("schema.sql"), include_str!("schema2.sql")];
const QUARANTINE_KEPT: u32 = 100;

pub struct Spool {
    database: Mutex<Connection>,
    /// Locked after the database.
    heads: Mutex<recipes::Heads>,
    capacity: AtomicU64,
    /// Rises whenever there may be something new to send.
    changes: AtomicU64,
}

impl Spool {
    /// A damaged file is set aside and a new one begun, to be filled from the journal.
    pub fn open(path: &Path, capacity: u64) -> Result<Self> {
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

    /// A copy in memory, as of now.
    pub fn snapshot(&self) -> Result<Self> {
        let mut copy = Connection::open_in_memory()?;
        rusqlite::backup::Backup::new(&self.database(), &mut copy)?.step(-1)?;
        Self::prepare(copy, self.capacity.load(Relaxed))
    }

    fn prepare(mut database: Connection, capacity: u64) -> Result<Self> {
        // Exclusive locking needs no shared-memory file, so the spool opens on a full disk.
        // A commit changes a dozen pages by a few bytes each, so small pages spare the flash. A spool keeps
        // the size that it was made with.
        database.execute_batch(
            "PRAGMA page_size = 1024; PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;
             PRAGMA wal_autocheckpoint = 512; PRAGMA journal_size_limit = 2000000;",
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
        let Some(due) = MIGRATIONS.get(version..) else {
            bail!("it was written by a newer gateway; upgrade this one")
        };
        if !due.is_empty() {
            let transaction = database.transaction()?;
            due.iter().try_for_each(|migration| transaction.execute_batch(migration))?;
            transaction.pragma_update(None, "user_version", MIGRATIONS.len())?;
            transaction.commit()?;
        }
        Ok(Self {
            database: Mutex::new(database),
            heads: Mutex::default(),
            capacity: capacity.into(),
            changes: 0.into(),
        })
    }

    pub fn set_capacity(&self, capacity: u64) {
        self.capacity.store(capacity, Relaxed);
    }

    pub fn changes(&self) -> u64 {
        self.changes.load(Relaxed)
    }

    pub fn size(&self) -> Result<u64> {
        room::usage(&self.database())
    }

    pub fn setting<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        let bytes: Option<Vec<u8>> = self
            .database()
            .query_row("SELECT value FROM setting WHERE key = ?", [key], |row| row.get(0))
            .optional()?;
        bytes
            .map(|bytes| {
                ciborium::from_reader(&bytes[..])
                    .with_context(|| format!("the spool's setting {key} is unreadable"))
            })
            .transpose()
    }

    pub fn set_setting(&self, key: &str, value: &impl Serialize) -> Result<()> {
        let mut bytes = Vec::new();
        ciborium::into_writer(value, &mut bytes)?;
        self.database().execute("INSERT OR REPLACE INTO setting VALUES (?, ?)", params![key, bytes])?;
        Ok(())
    }

    /// Keeps a message that no module could take, for whoever looks into it.
    pub fn quarantine(
        &self,
        stream: &str,
        arrival: i64,
        topic: &str,
        payload: &[u8],
        cause: &str,
    ) -> Result<()> {
        let database = self.database();
        database.execute(
            "INSERT INTO quarantine VALUES (NULL, ?, ?, ?, ?, ?)",
            params![stream, arrival, topic, payload, cause],
        )?;
        database.execute("DELETE FROM quarantine WHERE id <= last_insert_rowid() - ?", [QUARANTINE_KEPT])?;
        Ok(())
    }

    fn database(&self) -> MutexGuard<'_, Connection> {
        lock(&self.database)
    }

    fn write<T>(&self, change: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let mut database = self.database();
        let transaction = database.transaction()?;
        let outcome = change(&transaction)?;
        transaction.commit()?;
        self.changes.fetch_add(1, Relaxed);
        Ok(outcome)
    }
}

/// Whether an error of the journal or the spool means that the disk is full.
pub fn is_disk_full(error: &anyhow::Error) -> bool {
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
