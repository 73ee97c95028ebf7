//! Opening the store, and beginning transactions on it.

use std::ops::Deref;

use anyhow::{Context, Result, bail, ensure};

use super::backend::{Backend, Lock, PresenceLock};
use super::location::Location;
use super::postgres::Postgres;
use super::reader::Reader;
use super::schema;
use super::sqlite::Sqlite;
use super::transaction::{ReadTransaction, Transaction};

/// The name of the SQLite store in central's data folder.
pub(crate) const FILE_NAME: &str = "weir.db";

/// One connection to the store. It reads as a [`Reader`], and writes only through a [`Transaction`].
pub struct Store {
    reader: Reader,
}

impl Deref for Store {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        &self.reader
    }
}

impl Store {
    /// Opens a store, creating it if there is none, and gives it this version's tables. If it has readings of version 1,
    /// it takes no write but [`Store::write_migration`]. The repository's [`Store::open`] finishes the job.
    pub(crate) fn open_for_migration(location: &Location) -> Result<Self> {
        let open = || -> Result<Self> {
            let mut store = Self { reader: connect(location, true)? };
            schema::migrate(&store)?;
            store.backend.enable_concurrent_reads()?;
            store.read_version()?;
            Ok(store)
        };
        open().with_context(|| format!("cannot open the store {location}"))
    }

    /// Makes a store of version 1, and fills it.
    #[cfg(test)]
    pub(crate) fn create_v1(
        location: &Location,
        fill: impl FnOnce(&Transaction<'_>) -> Result<()>,
    ) -> Result<()> {
        let store = Self { reader: connect(location, true)? };
        store.backend.enable_concurrent_reads()?;
        store.write(|tx| tx.backend.migrate_to(1, schema::MIGRATIONS[0]).and_then(|()| fill(tx)))
    }

    /// Returns whether the store was of an earlier version, or partly migrated, when it was opened.
    pub fn needs_migration(&self) -> bool {
        self.v1_suffix().is_some()
    }

    /// Looks again at which tables the store has its readings in.
    pub(crate) fn read_version(&mut self) -> Result<()> {
        schema::accept_without_migration(&mut self.reader)
    }

    /// Opens a store that must exist, and leaves it at the version that it has. Unless that is the latest, it
    /// cannot be written.
    pub fn open_existing(location: impl Into<Location>) -> Result<Self> {
        let location = location.into();
        if matches!(&location, Location::File(path) if !path.is_file()) {
            bail!(
                "there is no store at {location}; `weir simulate --db` and `weir ingest` make one, and central keeps its own as {FILE_NAME} in its data_dir"
            );
        }
        let open = || -> Result<Self> {
            let mut reader = connect(&location, false)?;
            schema::accept_without_migration(&mut reader)?;
            Ok(Self { reader })
        };
        open().with_context(|| format!("cannot open the store {location}"))
    }

    /// Returns an empty SQLite store in memory.
    pub fn in_memory() -> Result<Self> {
        Ok(Self { reader: schema::in_memory()? })
    }

    /// Shows other processes that a central is listening, until the lock is dropped. Returns `None` if a
    /// reader is testing the lock at this moment. On PostgreSQL the lock is empty, as a lease does its job.
    pub(crate) fn lock_presence(&self) -> Result<Option<PresenceLock>> {
        self.backend.lock_presence()
    }

    /// Makes all reads on this connection see the store at one instant, until the result is dropped.
    pub(crate) fn begin_read(&self) -> Result<ReadTransaction<'_>> {
        ReadTransaction::begin(&self.reader)
    }

    /// Runs `change` in a transaction, which is committed if it succeeds and rolled back otherwise.
    /// Among all the centrals on the store, one such transaction runs at a time.
    pub fn write<T>(&self, change: impl FnOnce(&Transaction<'_>) -> Result<T>) -> Result<T> {
        self.write_holding(vec![Lock::Writer], change)
    }

    /// Runs a transaction that stores what these gateways have sent. On PostgreSQL it locks only them,
    /// so other centrals can store other gateways' messages meanwhile.
    pub fn write_for<'a, T>(
        &self,
        gateways: impl IntoIterator<Item = &'a str>,
        change: impl FnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        self.write_holding(gateways.into_iter().map(Lock::gateway).collect(), change)
    }

    /// Does what [`Store::write_for`] does for the import of a file, and keeps streams' columns from being deleted.
    pub fn write_import<T>(
        &self,
        gateway: &str,
        change: impl FnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        self.write_holding(vec![Lock::Import, Lock::gateway(gateway)], change)
    }

    /// Does what [`Store::write_for`] does, and holds off every resynchronisation of the cluster, so no
    /// central joins or leaves until the transaction has ended.
    pub(crate) fn write_with_stable_membership<'a, T>(
        &self,
        gateways: impl IntoIterator<Item = &'a str>,
        change: impl FnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        let locks = gateways.into_iter().map(Lock::gateway).chain([Lock::KeepMembership]);
        self.write_holding(locks.collect(), change)
    }

    /// Runs `change` in a transaction that holds exactly these locks.
    pub(crate) fn write_holding<T>(
        &self,
        locks: Vec<Lock>,
        change: impl FnOnce(&Transaction<'_>) -> Result<T>,
    ) -> Result<T> {
        ensure!(
            !self.needs_migration(),
            "the store is of an earlier release, and cannot be written until it is migrated; `weir compact` does that"
        );
        let tx = Transaction::begin(&self.reader, locks)?;
        let outcome = change(&tx)?;
        tx.commit()?;
        Ok(outcome)
    }

    /// Runs one step of a migration from version 1, while no other program does. Returns `None` if another has ended the
    /// migration.
    pub(crate) fn write_migration<T>(
        &self,
        mut step: impl FnMut(&Transaction<'_>) -> Result<T>,
    ) -> Result<Option<T>> {
        schema::in_migration(&self.reader, |tx| tx.has_v1_tables()?.then(|| step(tx)).transpose())
    }
}

fn connect(location: &Location, may_create_file: bool) -> Result<Reader> {
    let backend: Box<dyn Backend> = match location {
        Location::File(path) => Box::new(Sqlite::open(path, may_create_file)?),
        Location::Postgres { url, password, folder } => {
            Box::new(Postgres::open(url, password.as_ref(), folder)?)
        }
    };
    Ok(Reader::new(backend))
}
