//! Transactions. A function that writes takes a [`Transaction`], so it cannot be called outside one.
//!
//! That a [`Reader`] runs no SQL that writes is a convention, which neither the types nor the database
//! enforce. A statement that writes and returns rows belongs in [`Transaction::run_returning`].

use std::ops::Deref;

use anyhow::{Context, Result, anyhow};

use super::backend::Lock;
use super::failure::is_retryable;
use super::reader::Reader;
use super::row::FromRow;
use super::value::{Bind, Params, Value};

/// While this lives, all reads on its connection see the store at one instant. Others go on writing.
pub(crate) struct ReadTransaction<'a> {
    reader: &'a Reader,
}

impl<'a> ReadTransaction<'a> {
    pub(super) fn begin(reader: &'a Reader) -> Result<Self> {
        reader.backend.begin_read()?;
        Ok(Self { reader })
    }
}

impl Drop for ReadTransaction<'_> {
    fn drop(&mut self) {
        self.reader.backend.roll_back();
    }
}

/// An open write transaction, which also reads. Dropping it without a commit rolls it back.
pub struct Transaction<'a> {
    reader: &'a Reader,
    is_committed: bool,
}

impl Deref for Transaction<'_> {
    type Target = Reader;

    fn deref(&self) -> &Reader {
        self.reader
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.is_committed {
            self.backend.roll_back();
        }
    }
}

impl<'a> Transaction<'a> {
    /// Takes the locks in their fixed order, so that no two writers wait for each other.
    pub(super) fn begin(reader: &'a Reader, mut locks: Vec<Lock>) -> Result<Self> {
        locks.sort();
        locks.dedup();
        reader.backend.begin_write(&locks)?;
        Ok(Self { reader, is_committed: false })
    }

    pub(super) fn commit(mut self) -> Result<()> {
        self.backend.commit()?;
        self.is_committed = true;
        Ok(())
    }

    /// Waits for one more lock, which must come after those that are held in the order of [`Lock`].
    pub(crate) fn lock(&self, lock: Lock) -> Result<()> {
        self.for_statement().lock(lock)
    }

    /// Keeps every central from ingesting this gateway's messages until the transaction ends.
    pub(crate) fn lock_gateway(&self, id: &str) -> Result<()> {
        self.lock(Lock::gateway(id))
    }

    /// Takes the lock of [`Transaction::lock_gateway`] if it is free, and returns whether it was. As this
    /// never waits, gateways may be locked in any order.
    pub(crate) fn try_lock_gateway(&self, id: &str) -> Result<bool> {
        self.backend.try_lock(Lock::gateway(id))
    }

    /// Keeps imports from beginning until the transaction ends, unless one is running. Returns whether none is.
    pub(crate) fn try_lock_out_imports(&self) -> Result<bool> {
        self.backend.try_lock(Lock::NoImports)
    }

    /// Runs `change` under a savepoint: if it fails, only its own writes are undone. A panic counts as a
    /// failure, so that input which overflows a sum costs no other input its transaction.
    pub fn attempt<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        self.run("SAVEPOINT attempt", [])?;
        let outcome = weir_service::catch_panic(change)
            .unwrap_or_else(|| Err(anyhow!("it broke an assumption of central's, which the log names")))
            .and_then(|outcome| self.run("RELEASE attempt", []).map(|()| outcome));
        let Err(error) = outcome else { return outcome };
        match self.backend.roll_back_to("attempt") {
            // The caller must not take a broken transaction for bad input, and go on with it.
            Err(undo_error) if !is_retryable(&error) => Err(undo_error),
            _ => Err(error),
        }
    }

    /// Runs statements that have no parameters.
    pub(crate) fn batch(&self, sql: &str) -> Result<()> {
        self.for_statement().batch(sql)
    }

    /// Runs one statement.
    pub(crate) fn run(&self, sql: &str, params: impl Params) -> Result<()> {
        self.run_counted(sql, params).map(drop)
    }

    /// Runs one statement, and returns the number of rows that it changed.
    pub(crate) fn run_counted(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.for_statement().execute(sql, &params.values()?)
    }

    /// Runs a statement that has a RETURNING clause, and returns its rows in no fixed order.
    pub(crate) fn run_returning<T: FromRow>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.all(sql, params)
    }

    /// Runs an INSERT of one row, and returns the id that the row got.
    pub(crate) fn insert(&self, sql: &str, params: impl Params) -> Result<i64> {
        self.for_statement().insert(sql, &params.values()?)
    }

    /// Returns rising ids for `count` rows of a table whose id is AUTOINCREMENT. Append them before asking for more.
    pub(crate) fn next_ids(&self, table: &str, count: usize) -> Result<Vec<i64>> {
        if count == 0 { Ok(Vec::new()) } else { self.for_statement().next_ids(table, count) }
    }

    /// Inserts a whole row. This is the fast way to insert many, and the only way into a `PARTITIONED` table.
    pub(crate) fn append(&self, table: &str, row: Vec<Value<'_>>) -> Result<()> {
        self.backend.append(table, row)
    }

    /// Returns the id that the query `find` selects, after running `insert` if it selects none.
    pub(crate) fn find_or_insert(&self, find: &str, insert: &str, params: &[&dyn Bind]) -> Result<i64> {
        if let Some(id) = self.first(find, params)? {
            return Ok(id);
        }
        // Another central may insert the same row first.
        self.run(&format!("{insert} ON CONFLICT DO NOTHING"), params)?;
        self.first(find, params)?.context("a new row cannot be found")
    }

    /// Returns an SQL expression whose value differs between transactions that are open at once.
    pub(crate) fn id_sql(&self) -> &'static str {
        self.backend.transaction_id_sql()
    }
}
