//! One way to run SQL on either engine.

mod client;
pub mod dialect;
mod months;
mod session;
pub mod sqlite;
mod value;
mod wire;

use std::cell::RefCell;
use std::ops::ControlFlow;

use anyhow::{Context, Result, anyhow};

pub use session::Session;
pub(crate) use value::params;
pub use value::{Bind, FromRow, Params, Row, Value};

use super::is_retryable;
use super::schema::APPLICATION_ID as WEIR;
use super::{FailureKind, Tables};

pub enum Engine {
    Sqlite(rusqlite::Connection),
    Postgres(Box<RefCell<Session>>),
}

/// PostgreSQL's advisory locks, which last until the transaction ends. SQLite has one writer anyway.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lock {
    /// Every writer but ingest takes this first.
    Turn,
    /// For changing the roll of centrals, and as `InRound` for keeping it as it is.
    Roll,
    InRound,
    /// Everything that is stored of the gateways with this hash.
    Gateway(i32),
    Schema,
}

impl Lock {
    /// The first half of the key of a term's lock, which a connection holds for life. The view `centrals` has it too.
    pub const TERMS: i32 = WEIR + 2;

    pub fn gateway(id: &str) -> Self {
        Self::Gateway(crc32fast::hash(id.as_bytes()) as i32 & i32::MAX)
    }

    fn key(self) -> (i32, i32) {
        match self {
            Self::Turn => (WEIR, 0),
            Self::Schema => (WEIR, 1),
            Self::Roll | Self::InRound => (WEIR, 2),
            Self::Gateway(hash) => (WEIR + 1, hash),
        }
    }

    fn statement(self) -> String {
        format!(
            "SELECT pg_advisory_xact_lock{}{:?};",
            if self == Self::InRound { "_shared" } else { "" },
            self.key()
        )
    }
}

/// Rolls back unless it is committed.
pub struct Transaction<'a>(Option<&'a Engine>);

impl Transaction<'_> {
    pub fn commit(mut self) -> Result<()> {
        match self.0.context("the transaction has ended")? {
            Engine::Sqlite(database) => database.execute_batch("COMMIT")?,
            Engine::Postgres(session) => session.borrow_mut().commit()?,
        }
        self.0 = None;
        Ok(())
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        match self.0 {
            // This fails where SQLite has rolled back by itself.
            Some(Engine::Sqlite(database)) => drop(database.execute_batch("ROLLBACK")),
            Some(Engine::Postgres(session)) => session.borrow_mut().roll_back(),
            None => {}
        }
    }
}

impl Tables {
    /// Whether other centrals may be writing too.
    pub fn is_shared(&self) -> bool {
        matches!(self.engine, Engine::Postgres(_))
    }

    /// Rises each time that the connection has to be made again.
    pub fn connection(&self) -> u64 {
        match &self.engine {
            Engine::Sqlite(_) => 0,
            Engine::Postgres(session) => session.borrow().number,
        }
    }

    /// Inside [`Store::write`](super::Store::write): keeps ingest from this gateway until the end.
    pub fn lock_gateway(&self, id: &str) -> Result<()> {
        if self.is_shared() { self.batch(&Lock::gateway(id).statement()) } else { Ok(()) }
    }

    /// Inside [`Store::write`](super::Store::write): undoes just this change if it fails. A panic counts as a
    /// failure, so that input which overflows a sum costs no other input its transaction.
    pub fn attempt<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        const UNDO: &str = "ROLLBACK TO attempt; RELEASE attempt";
        self.run("SAVEPOINT attempt", [])?;
        let outcome = weir_service::catch_panic(change)
            .unwrap_or_else(|| Err(anyhow!("it broke an assumption of central's, which the log names")))
            .and_then(|outcome| self.run("RELEASE attempt", []).map(|_| outcome));
        let Err(error) = outcome else { return outcome };
        let undone = match &self.engine {
            Engine::Sqlite(_) => self.batch(UNDO),
            Engine::Postgres(session) => session.borrow_mut().undo(UNDO),
        };
        Err(if is_retryable(&error) { error } else { undone.err().unwrap_or(error) })
    }

    /// Returns why the latest read failed, and forgets it. The query engine passes on only an error's text.
    pub fn take_read_failure(&self) -> Option<FailureKind> {
        self.read_failure.take()
    }

    /// Whether the connection leads to a PostgreSQL server that takes no writes.
    pub fn is_read_only(&self) -> bool {
        matches!(&self.engine, Engine::Postgres(session) if session.borrow().is_read_only)
    }

    /// Locks are always taken in their order, so that no two writers wait for each other.
    pub(super) fn begin_writing(&self, mut locks: Vec<Lock>) -> Result<Transaction<'_>> {
        locks.sort();
        locks.dedup();
        let statements: String = locks.iter().map(|lock| lock.statement()).collect();
        if let Engine::Postgres(session) = &self.engine
            && locks.contains(&Lock::Schema)
        {
            // The lock is held by another central's migration for as long as that takes.
            let transaction = self.begin("", "BEGIN ISOLATION LEVEL READ COMMITTED")?;
            session.borrow_mut().allow_migration()?;
            self.batch(&statements)?;
            return Ok(transaction);
        }
        self.begin("BEGIN IMMEDIATE", &format!("BEGIN ISOLATION LEVEL READ COMMITTED; {statements}"))
    }

    pub(super) fn begin_reading(&self) -> Result<Transaction<'_>> {
        self.begin("BEGIN", "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    }

    fn begin(&self, in_sqlite: &str, in_postgres: &str) -> Result<Transaction<'_>> {
        match &self.engine {
            Engine::Sqlite(database) => database.execute_batch(in_sqlite)?,
            Engine::Postgres(session) => session.borrow_mut().begin(in_postgres)?,
        }
        Ok(Transaction(Some(&self.engine)))
    }

    /// Takes a lock out of its order, and so without waiting. Says whether that worked.
    pub(super) fn try_lock(&self, lock: Lock) -> Result<bool> {
        let sql = "SELECT pg_try_advisory_xact_lock(CAST(? AS INT), CAST(? AS INT))";
        Ok(!self.is_shared() || self.first(sql, <[i32; 2]>::from(lock.key()))? == Some((true,)))
    }

    /// Statements without parameters.
    pub(super) fn batch(&self, sql: &str) -> Result<()> {
        match &self.engine {
            Engine::Sqlite(database) => Ok(database.execute_batch(sql)?),
            Engine::Postgres(session) => session.borrow_mut().batch(sql),
        }
    }

    /// Gives the number of rows changed.
    pub(super) fn run(&self, sql: &str, values: impl Params) -> Result<usize> {
        match &self.engine {
            Engine::Sqlite(database) => sqlite::run(database, sql, &values.values()?),
            Engine::Postgres(session) => session.borrow_mut().run(sql, &values.values()?),
        }
    }

    /// Runs an INSERT of one row, and gives the id that the row got.
    pub(super) fn insert(&self, sql: &str, values: impl Params) -> Result<i64> {
        match &self.engine {
            Engine::Sqlite(database) => self.run(sql, values).map(|_| database.last_insert_rowid()),
            Engine::Postgres(_) => {
                let row = self.first::<(i64,)>(&format!("{sql} RETURNING id"), values)?;
                Ok(row.context("nothing was inserted")?.0)
            }
        }
    }

    /// Inserts a whole row. This is the fast way for many, and the only one into a table `BY MONTH`.
    pub(super) fn append(&self, table: &str, row: Vec<Value<'_>>) -> Result<()> {
        match &self.engine {
            Engine::Sqlite(database) => {
                let sql = ["INSERT INTO ", table, " VALUES (?", &",?".repeat(row.len() - 1), ")"].concat();
                sqlite::run(database, &sql, &row).map(drop)
            }
            Engine::Postgres(session) => session.borrow_mut().append(table, row),
        }
    }

    /// `visit` may run other statements. PostgreSQL's rows are all in memory at once.
    pub(super) fn each(
        &self,
        sql: &str,
        values: impl Params,
        visit: impl FnMut(&Row<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        self.visit_rows(sql, values, visit).inspect_err(|error| self.read_failure.set(FailureKind::of(error)))
    }

    fn visit_rows(
        &self,
        sql: &str,
        values: impl Params,
        mut visit: impl FnMut(&Row<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let rows = match &self.engine {
            Engine::Sqlite(database) => return sqlite::each(database, sql, &values.values()?, visit),
            Engine::Postgres(session) => session.borrow_mut().query(sql, &values.values()?)?,
        };
        for row in &rows {
            if visit(&Row::Postgres(row))?.is_break() {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn all<T: FromRow>(&self, sql: &str, values: impl Params) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, values, |row| {
            rows.push(T::from_row(row)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(rows)
    }

    pub(super) fn first<T: FromRow>(&self, sql: &str, values: impl Params) -> Result<Option<T>> {
        Ok(self.all(sql, values)?.into_iter().next())
    }

    /// The id that `find` gives, after running `insert` if there is none.
    pub(super) fn find_or_insert(&self, find: &str, insert: &str, values: &[&dyn Bind]) -> Result<i64> {
        if let Some((id,)) = self.first(find, values)? {
            return Ok(id);
        }
        // Another central may have been quicker.
        self.run(&format!("{insert} ON CONFLICT DO NOTHING"), values)?;
        Ok(self.first::<(i64,)>(find, values)?.context("a new row cannot be found")?.0)
    }
}
