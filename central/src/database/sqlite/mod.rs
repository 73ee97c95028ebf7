//! The SQLite backend, for a store in a file or in memory that serves one central.
//!
//! A write transaction locks the whole database, so the finer [`Lock`]s need nothing here.

mod values;

use std::fs::{File, TryLockError};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rusqlite::{Connection, OpenFlags};

use super::APPLICATION_ID;
use super::backend::{Backend, Contents, Lock, PresenceLock, RowVisitor};
use super::given::Given;
use super::row::Row;
use super::value::Value;

const MAX_CACHED_STATEMENTS: usize = 192;
/// How long a statement waits for another connection's write to end.
const BUSY_TIMEOUT: Duration = Duration::from_secs(30);
/// How long truncating the log waits for readers before it gives up. No other connection can write meanwhile.
const CHECKPOINT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct Sqlite {
    connection: Connection,
}

impl Sqlite {
    pub(super) fn open(path: &Path, may_create: bool) -> Result<Self> {
        let mut flags = OpenFlags::default();
        flags.set(OpenFlags::SQLITE_OPEN_CREATE, may_create);
        Self::configure(Connection::open_with_flags(path, flags)?)
    }

    pub(super) fn in_memory() -> Result<Self> {
        Self::configure(Connection::open_in_memory()?)
    }

    fn configure(connection: Connection) -> Result<Self> {
        connection.set_prepared_statement_cache_capacity(MAX_CACHED_STATEMENTS);
        connection.busy_timeout(BUSY_TIMEOUT)?;
        // Every commit is synced, because a gateway may forget a frame once it is acknowledged.
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA cache_size = -32000;")?;
        Ok(Self { connection })
    }

    /// Returns the file that a listening central locks. A store in memory has none, and needs none,
    /// because only its own central reads it.
    fn presence_path(&self) -> Option<PathBuf> {
        let path = self.connection.path().filter(|path| !path.is_empty())?;
        Some(format!("{path}-central").into())
    }
}

/// Replaces the words that the schema files have beyond SQLite's dialect.
fn translate_schema(sql: &str) -> String {
    // With any type but BLOB, SQLite would make floats of the long numbers that it is given as text.
    sql.replace(" WIDE", " BLOB").replace(" BY MONTH", " WITHOUT ROWID").replace(" PARTITIONED", "")
}

impl Backend for Sqlite {
    fn batch(&self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(sql)?)
    }

    fn execute(&self, sql: &str, values: &[Value<'_>]) -> Result<usize> {
        Ok(self.connection.prepare_cached(sql)?.execute(rusqlite::params_from_iter(values))?)
    }

    fn query(&self, sql: &str, values: &[Value<'_>], visit: RowVisitor<'_>) -> Result<()> {
        let mut statement = self.connection.prepare_cached(sql)?;
        let mut rows = statement.query(rusqlite::params_from_iter(values))?;
        while let Some(row) = rows.next()? {
            if visit(&Row::Sqlite(row))?.is_break() {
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
        let sql = given.define(&format!("VALUES (?{})", ", ?".repeat(given.columns.len())), sql);
        let mut statement = self.connection.prepare_cached(&sql)?;
        for index in 0..given.row_count() {
            let place = Value::Integer(index as i64 + 1);
            let values = given.columns.iter().map(|column| &column[index]).chain([&place]);
            let mut rows = statement.query(rusqlite::params_from_iter(values))?;
            while let Some(row) = rows.next()? {
                visit(&Row::Sqlite(row))?;
            }
        }
        Ok(())
    }

    fn next_ids(&self, table: &str, count: usize) -> Result<Vec<i64>> {
        // Inserting a row moves the counter past its id.
        let mut last_id: i64 = 0;
        self.query(&self.id_counter_sql(table), &[], &mut |row| {
            last_id = row.get(0)?;
            Ok(ControlFlow::Continue(()))
        })?;
        Ok((last_id + 1..).take(count).collect())
    }

    fn insert(&self, sql: &str, values: &[Value<'_>]) -> Result<i64> {
        self.execute(sql, values)?;
        Ok(self.connection.last_insert_rowid())
    }

    fn append(&self, table: &str, row: Vec<Value<'_>>) -> Result<()> {
        let sql = ["INSERT INTO ", table, " VALUES (?", &",?".repeat(row.len() - 1), ")"].concat();
        self.execute(&sql, &row).map(drop)
    }

    fn streams_rows(&self) -> bool {
        true
    }

    fn in_list_sql(&self, parameter: &str) -> String {
        format!("IN (SELECT value FROM json_each({parameter}))")
    }

    fn transaction_id_sql(&self) -> &'static str {
        "0"
    }

    fn begin_read(&self) -> Result<()> {
        self.batch("BEGIN")
    }

    fn begin_write(&self, _locks: &[Lock]) -> Result<()> {
        self.batch("BEGIN IMMEDIATE")
    }

    fn lock(&self, _lock: Lock) -> Result<()> {
        Ok(())
    }

    fn try_lock(&self, _lock: Lock) -> Result<bool> {
        Ok(true)
    }

    fn commit(&self) -> Result<()> {
        self.batch("COMMIT")
    }

    fn roll_back(&self) {
        // This fails if SQLite has already rolled back by itself.
        let _ = self.batch("ROLLBACK");
    }

    fn roll_back_to(&self, savepoint: &str) -> Result<()> {
        self.batch(&format!("ROLLBACK TO {savepoint}; RELEASE {savepoint}"))
    }

    fn contents(&self) -> Result<Contents> {
        let sql = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                   FROM pragma_application_id, pragma_user_version";
        let mut contents = Contents::Empty;
        self.query(sql, &[], &mut |row| {
            let application_id: i32 = row.get(0)?;
            let version: usize = row.get(1)?;
            let schema_objects: u32 = row.get(2)?;
            if application_id == APPLICATION_ID {
                contents = Contents::Weir { version };
            } else if application_id != 0 || version != 0 || schema_objects != 0 {
                contents = Contents::OtherProgram;
            }
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(contents)
    }

    fn table_names(&self) -> Result<Vec<String>> {
        let mut statement = self.connection.prepare("SELECT name FROM sqlite_schema")?;
        let names = statement.query_map([], |row| row.get(0))?;
        Ok(names.collect::<Result<_, _>>()?)
    }

    fn column_type(&self, sqlite_type: &str) -> String {
        sqlite_type.into()
    }

    fn prepare_migration(&self) -> Result<()> {
        Ok(())
    }

    fn migrate_to(&self, version: usize, sql: &str) -> Result<()> {
        self.batch(&translate_schema(sql))?;
        self.batch(&format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {version}"))
    }

    /// An SQLite store has no views of Weir's.
    fn finish_migration(&self) -> Result<()> {
        Ok(())
    }

    fn enable_concurrent_reads(&self) -> Result<()> {
        self.batch("PRAGMA journal_mode = WAL")
    }

    fn query_large(&self, sql: &str, visit: &mut dyn FnMut(&Row<'_>) -> Result<()>) -> Result<()> {
        self.query(sql, &[], &mut |row| visit(row).map(ControlFlow::Continue))
    }

    fn allow_long_statements(&self) -> Result<()> {
        Ok(())
    }

    fn id_counter_sql(&self, table: &str) -> String {
        format!("SELECT seq FROM sqlite_sequence WHERE name = '{table}'")
    }

    fn set_last_id(&self, table: &str, id: i64) -> Result<()> {
        let name = Value::Text(table.into());
        self.execute("DELETE FROM sqlite_sequence WHERE name = ?", std::slice::from_ref(&name))?;
        self.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", &[name, Value::Integer(id)]).map(drop)
    }

    fn seal(&self) -> Result<()> {
        self.batch("PRAGMA journal_mode = DELETE")
    }

    fn drop_empty_partitions(&self, _patience: Duration) -> Result<bool> {
        Ok(true)
    }

    fn reclaim_space(&self, is_exclusive: bool) -> Result<()> {
        // VACUUM copies the whole store, which is worth doing once a fiftieth of its pages are free.
        let is_worthwhile =
            "SELECT freelist_count * 50 >= page_count FROM pragma_freelist_count, pragma_page_count";
        if is_exclusive && self.connection.query_row(is_worthwhile, [], |row| row.get(0))? {
            self.batch("VACUUM")?;
        }
        self.connection.busy_timeout(CHECKPOINT_TIMEOUT)?;
        let truncated = self.batch("PRAGMA wal_checkpoint(TRUNCATE)");
        self.connection.busy_timeout(BUSY_TIMEOUT)?;
        truncated
    }

    fn is_on_postgres(&self) -> bool {
        false
    }

    fn connection_number(&self) -> u64 {
        0
    }

    fn is_read_only(&self) -> bool {
        false
    }

    fn lock_presence(&self) -> Result<Option<PresenceLock>> {
        let Some(path) = self.presence_path() else { return Ok(Some(PresenceLock { _file: None })) };
        let file = File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        match file.try_lock() {
            Ok(()) => Ok(Some(PresenceLock { _file: Some(file) })),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {}", path.display())),
        }
    }

    fn is_central_present(&self) -> Result<bool> {
        let Some(path) = self.presence_path() else { return Ok(true) };
        let Ok(file) = File::open(path) else { return Ok(false) };
        Ok(matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }
}
