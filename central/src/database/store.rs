//! Opening the store, and beginning transactions on it.

use std::ops::Deref;

use anyhow::{Context, Result, bail};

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
    /// Opens a store, creating it if there is none, and migrates it to this version's schema.
    pub fn open(location: impl Into<Location>) -> Result<Self> {
        let location = location.into();
        let open = || -> Result<Self> {
            let reader = connect(&location, true)?;
            schema::migrate(&reader)?;
            reader.backend.enable_concurrent_reads()?;
            Ok(Self { reader })
        };
        open().with_context(|| format!("cannot open the store {location}"))
    }

    /// Opens a store that must exist, and leaves its schema at the version that it has.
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
        let tx = Transaction::begin(&self.reader, locks)?;
        let outcome = change(&tx)?;
        tx.commit()?;
        Ok(outcome)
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
