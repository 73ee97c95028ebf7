//! The PostgreSQL backend, for a store that several centrals can share.
//!
//! Weir's tables are in the schema `weir`. A [`Session`] holds the connection, and makes it again
//! when it breaks.

mod client;
mod dialect;
mod locks;
mod partitions;
mod rights;
mod server;
mod session;
mod space;
mod wire;

use std::cell::{Cell, RefCell};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use weir_mqtt::Secret;

pub(super) use server::{Server, url_without_password};

use self::session::Session;
use self::space::GUARD_TABLE;
use super::backend::{Backend, Contents, Lock, PresenceLock, RowVisitor};
use super::given::Given;
use super::row::Row;
use super::value::{FromValue, Value};

/// The tables and views that only PostgreSQL has. They belong to version 1 of the schema.
const CLUSTER_SCHEMA: &str = include_str!("v1.sql");
/// The same for version 2: a copy of the totals that SQL can read, and views of it.
const TOTALS_SCHEMA: &str = include_str!("v2.sql");
/// How many rows of a large result are fetched at a time.
const CURSOR_BATCH_ROWS: usize = 500;

pub(super) struct Postgres {
    session: RefCell<Session>,
    /// Whether the store is known to have the [`GUARD_TABLE`], which version 1 lacks.
    has_guard_table: Cell<bool>,
}

impl Postgres {
    /// Connects to a server. Relative paths of certificates in `url` start at `folder`.
    pub(super) fn open(url: &Secret, password: Option<&Secret>, folder: &Path) -> Result<Self> {
        let session = Session::open(Server::new(url, password, folder)?)?;
        Ok(Self { session: RefCell::new(session), has_guard_table: Cell::new(false) })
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

    fn query_for(
        &self,
        given: &Given,
        sql: &str,
        visit: &mut dyn FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()> {
        let array = |column: &Vec<Value<'_>>| format!("?::{}[]", column[0].value_type().in_postgres());
        let arrays: Vec<_> = given.columns.iter().map(array).collect();
        let sql = given.define(&format!("SELECT * FROM unnest({}) WITH ORDINALITY", arrays.join(", ")), sql);
        let rows = self.session.borrow_mut().query_with_arrays(&sql, &given.columns)?;
        rows.iter().try_for_each(|row| visit(&Row::Postgres(row)))
    }

    fn next_ids(&self, table: &str, count: usize) -> Result<Vec<i64>> {
        let sql = format!("SELECT nextval('{table}_id_seq') FROM generate_series(1, ?) ORDER BY 1");
        self.rows(&sql, &[Value::Integer(count as i64)])?
            .iter()
            .map(|row| Row::Postgres(row).get(0))
            .collect()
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
        let mut sql = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY".to_owned();
        if self.has_guard_table.get() || self.exists(GUARD_TABLE)? {
            self.has_guard_table.set(true);
            // LOCK takes no snapshot. The first query does.
            sql += &format!("; LOCK TABLE ONLY {GUARD_TABLE} IN ACCESS SHARE MODE");
        }
        self.session.borrow_mut().begin(&sql)
    }

    fn begin_write(&self, locks: &[Lock]) -> Result<()> {
        let statements = locks::statements(locks);
        self.session.borrow_mut().begin(&format!("BEGIN ISOLATION LEVEL READ COMMITTED; {statements}"))
    }

    fn lock(&self, lock: Lock) -> Result<()> {
        self.batch(&locks::statements(&[lock]))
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
        self.lock(Lock::Schema)?;
        self.batch(&format!("SET LOCAL lock_timeout = {}", space::TABLE_LOCK_TIMEOUT.as_millis()))
    }

    fn migrate_to(&self, version: usize, sql: &str) -> Result<()> {
        let mut sql = dialect::translate_schema(sql);
        if version == 1 {
            // CREATE SCHEMA takes a right that the owner of an existing schema need not have.
            if self.rows("SELECT 1 FROM pg_namespace WHERE nspname = 'weir'", &[])?.is_empty() {
                self.batch("CREATE SCHEMA weir")?;
            }
            sql += CLUSTER_SCHEMA;
        } else if version == 2 {
            sql += &dialect::translate_schema(TOTALS_SCHEMA);
        }
        self.batch_keeping_readers(&sql)?;
        self.batch(&format!("UPDATE weir_store SET version = {version}"))
    }

    fn finish_migration(&self) -> Result<()> {
        // Replacing the view keeps the rights that users have granted on it, and the views that they have built on it.
        self.batch("CREATE OR REPLACE VIEW totals AS SELECT * FROM totals_v2")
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

    fn allow_long_statements(&self) -> Result<()> {
        self.session.borrow_mut().allow_migration()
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

    fn drop_empty_partitions(&self, patience: Duration) -> Result<bool> {
        self.drop_partitions(patience)
    }

    fn reclaim_space(&self, is_exclusive: bool) -> Result<()> {
        self.vacuum(is_exclusive)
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
