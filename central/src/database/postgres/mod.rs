//! The PostgreSQL backend, for a store that several centrals can share.
//!
//! Weir's tables are in the schema `weir`. A [`Session`] holds the connection, and makes it again
//! when it breaks.

mod client;
mod dialect;
mod locks;
mod partitions;
mod server;
mod session;
mod wire;

use std::cell::RefCell;
use std::path::Path;

use anyhow::{Context, Result};
use weir_mqtt::Secret;

pub(super) use server::url_without_password;

use self::server::Server;
use self::session::Session;
use super::backend::{Backend, Contents, Lock, PresenceLock, RowVisitor};
use super::row::Row;
use super::value::{FromValue, Value};

/// The tables and views that only PostgreSQL has. They belong to version 1 of the schema.
const CLUSTER_SCHEMA: &str = include_str!("v1.sql");
/// How many rows of a large result are fetched at a time.
const CURSOR_BATCH_ROWS: usize = 500;

pub(super) struct Postgres {
    session: RefCell<Session>,
}

impl Postgres {
    /// Connects to a server. Relative paths of certificates in `url` start at `folder`.
    pub(super) fn open(url: &Secret, password: Option<&Secret>, folder: &Path) -> Result<Self> {
        let session = Session::open(Server::new(url, password, folder)?)?;
        Ok(Self { session: RefCell::new(session) })
    }

    /// Returns a query's whole result. The session is then free for other statements while it is read.
    fn rows(&self, sql: &str, values: &[Value<'_>]) -> Result<Vec<tokio_postgres::Row>> {
        self.session.borrow_mut().query(sql, values)
    }

    /// Returns the first column of a query's first row.
    fn first<T: FromValue>(&self, sql: &str, values: &[Value<'_>]) -> Result<Option<T>> {
        self.rows(sql, values)?.first().map(|row| Row::Postgres(row).get(0)).transpose()
    }
}

impl Backend for Postgres {
    fn batch(&self, sql: &str) -> Result<()> {
        self.session.borrow_mut().batch(sql)
    }

    fn execute(&self, sql: &str, values: &[Value<'_>]) -> Result<usize> {
        self.session.borrow_mut().execute(sql, values)
    }

    fn query(&self, sql: &str, values: &[Value<'_>], visit: RowVisitor<'_>) -> Result<()> {
        for row in &self.rows(sql, values)? {
            if visit(&Row::Postgres(row))?.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn insert(&self, sql: &str, values: &[Value<'_>]) -> Result<i64> {
        self.first(&format!("{sql} RETURNING id"), values)?.context("nothing was inserted")
    }

    fn append(&self, table: &str, row: Vec<Value<'_>>) -> Result<()> {
        self.session.borrow_mut().append(table, row)
    }

    fn streams_rows(&self) -> bool {
        false
    }

    fn in_list_sql(&self, parameter: &str) -> String {
        format!("= ANY({parameter})")
    }

    fn transaction_id_sql(&self) -> &'static str {
        "txid_current()"
    }

    fn begin_read(&self) -> Result<()> {
        self.session.borrow_mut().begin("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
    }

    fn begin_write(&self, locks: &[Lock]) -> Result<()> {
        let statements: String = locks.iter().copied().map(locks::statement).collect();
        self.session.borrow_mut().begin(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; {statements}"))
    }

    fn lock(&self, lock: Lock) -> Result<()> {
        self.batch(&locks::statement(lock))
    }

    fn try_lock(&self, lock: Lock) -> Result<bool> {
        let (class, id) = locks::key(lock);
        let sql = "SELECT pg_try_advisory_xact_lock(CAST(? AS INT), CAST(? AS INT))";
        Ok(self.first(sql, &[Value::Integer(class.into()), Value::Integer(id.into())])? == Some(true))
    }

    fn commit(&self) -> Result<()> {
        self.session.borrow_mut().commit()
    }

    fn roll_back(&self) {
        self.session.borrow_mut().roll_back();
    }

    fn roll_back_to(&self, savepoint: &str) -> Result<()> {
        self.session.borrow_mut().undo(&format!("ROLLBACK TO {savepoint}; RELEASE {savepoint}"))
    }

    fn contents(&self) -> Result<Contents> {
        let tables = self.table_names()?;
        if tables.is_empty() {
            return Ok(Contents::Empty);
        }
        if !tables.iter().any(|name| name == "weir_store") {
            return Ok(Contents::OtherProgram);
        }
        let version = self.first("SELECT version FROM weir_store", &[])?.unwrap_or(0);
        Ok(Contents::Weir { version })
    }

    fn table_names(&self) -> Result<Vec<String>> {
        let rows = self.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'weir'", &[])?;
        rows.iter().map(|row| Row::Postgres(row).get(0)).collect()
    }

    fn column_type(&self, sqlite_type: &str) -> String {
        dialect::translate_type(sqlite_type)
    }

    fn prepare_migration(&self) -> Result<()> {
        // The time limit is raised first, as another central holds the lock for all of its migration.
        self.session.borrow_mut().allow_migration()?;
        self.lock(Lock::Schema)
    }

    fn migrate_to(&self, version: usize, sql: &str) -> Result<()> {
        let mut sql = dialect::translate_schema(sql);
        if version == 1 {
            // CREATE SCHEMA takes a right that the owner of an existing schema need not have.
            if self.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'weir'", &[])?.is_empty() {
                self.batch("CREATE SCHEMA weir")?;
            }
            sql += CLUSTER_SCHEMA;
        }
        self.batch(&sql)?;
        self.batch(&format!("UPDATE weir_store SET version = {version}"))
    }

    fn finish_migration(&self) -> Result<()> {
        // TODO(pushdown): replace the view instead.
        self.batch("DROP VIEW totals")
    }

    /// PostgreSQL's readers never wait for its writers.
    fn enable_concurrent_reads(&self) -> Result<()> {
        Ok(())
    }

    fn query_large(&self, sql: &str, visit: &mut dyn FnMut(&Row<'_>) -> Result<()>) -> Result<()> {
        // Prepared statements are cached by their text, and a FETCH keeps the columns that it was
        // prepared with. So each query's cursor has a name of its own.
        let cursor = self.session.borrow_mut().new_cursor_name();
        self.batch(&format!("DECLARE {cursor} NO SCROLL CURSOR FOR {sql}"))?;
        loop {
            let rows = self.rows(&format!("FETCH {CURSOR_BATCH_ROWS} FROM {cursor}"), &[])?;
            for row in &rows {
                visit(&Row::Postgres(row))?;
            }
            if rows.len() < CURSOR_BATCH_ROWS {
                return self.batch(&format!("CLOSE {cursor}"));
            }
        }
    }

    fn id_counter_sql(&self, table: &str) -> String {
        format!("SELECT last_value - CAST(NOT is_called AS INT) FROM {table}_id_seq")
    }

    fn set_last_id(&self, table: &str, id: i64) -> Result<()> {
        self.batch(&format!("SELECT setval('{table}_id_seq', {}, false)", id + 1))
    }

    /// A server has no side files to fold in.
    fn seal(&self) -> Result<()> {
        Ok(())
    }

    fn is_on_postgres(&self) -> bool {
        true
    }

    fn connection_number(&self) -> u64 {
        self.session.borrow().connection_number
    }

    fn is_read_only(&self) -> bool {
        self.session.borrow().is_read_only
    }

    /// A central shows its presence by its lease in the table `central`, so this lock holds nothing.
    fn lock_presence(&self) -> Result<Option<PresenceLock>> {
        Ok(Some(PresenceLock { _file: None }))
    }

    fn is_central_present(&self) -> Result<bool> {
        Ok(self.first("SELECT coalesce(bool_and(alive), false) FROM centrals", &[])? == Some(true))
    }
}
