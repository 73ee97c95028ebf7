//! The store's schema: creating and migrating it, and listing its tables.
//!
//! Each version is an SQL file in this folder, which takes the schema there from the version before.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use tokio_postgres::error::SqlState;

use super::backend::Contents;
use super::failure::is_lock_timeout;
use super::reader::Reader;
use super::row::{FromRow, Row};
use super::sqlite::Sqlite;
use super::transaction::Transaction;

/// The files of versions 1, 2 and so on.
pub(super) const MIGRATIONS: [&str; 2] = [include_str!("v1.sql"), include_str!("v2.sql")];
const LATEST_VERSION: usize = MIGRATIONS.len();
const PAUSE_FOR_READERS: Duration = Duration::from_secs(5);
/// How far version 1's readings are copied. A store has this table only while it has those, and it has at most one row.
const CURSOR_TABLE: &str = "CREATE TABLE migration (
    source BIGINT, period BIGINT, slice BIGINT, span BIGINT, copied_groups BIGINT, copied_blocks BIGINT, lost_readings BIGINT
)";

/// A table of the latest schema.
pub(super) struct Table {
    pub name: String,
    pub columns: Vec<Column>,
}

pub(super) struct Column {
    name: String,
    sqlite_type: String,
    is_in_primary_key: bool,
}

impl FromRow for Column {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok(Self { name: row.get(0)?, sqlite_type: row.get(1)?, is_in_primary_key: row.get(2)? })
    }
}

impl Table {
    /// Returns whether the table has an `id` column that numbers itself.
    pub(super) fn has_generated_id(&self) -> bool {
        let is_id = |column: &Column| column.name == "id" && column.sqlite_type == "INTEGER";
        self.columns.iter().any(|column| is_id(column) && column.is_in_primary_key)
    }
}

/// Returns the tables of the latest schema, sorted by name. It reads them from a new store in memory.
pub(super) fn tables() -> Result<Vec<Table>> {
    let db = in_memory()?;
    let names =
        "SELECT name FROM sqlite_schema WHERE type = 'table' AND name != 'sqlite_sequence' ORDER BY name";
    let mut tables = Vec::new();
    for name in db.all::<String>(names, [])? {
        let columns = db.all("SELECT name, type, pk FROM pragma_table_info(?) ORDER BY cid", [&name])?;
        tables.push(Table { name, columns });
    }
    Ok(tables)
}

/// Returns a connection to a new SQLite database in memory, which has the latest schema.
pub(super) fn in_memory() -> Result<Reader> {
    let db = Reader::new(Box::new(Sqlite::in_memory()?));
    migrate(&db)?;
    Ok(db)
}

/// Brings the tables of an empty database or an older store to the latest version, in one transaction. A store of
/// version 1 then still has its readings in the old tables, and the repository has to copy them.
pub(super) fn migrate(db: &Reader) -> Result<()> {
    if version(db)? == LATEST_VERSION {
        return Ok(());
    }
    in_migration(db, add_tables)
}

/// Runs `step` in a transaction, while no other program migrates the store. If it needs a table that somebody is reading,
/// it is tried again after a pause, so that other readers do not queue behind it all that time.
pub(super) fn in_migration<T>(db: &Reader, mut step: impl FnMut(&Transaction<'_>) -> Result<T>) -> Result<T> {
    loop {
        let tx = Transaction::begin(db, Vec::new())?;
        tx.backend.prepare_migration()?;
        match step(&tx) {
            Err(error) if is_lock_timeout(&error) => drop(tx),
            outcome => return outcome.and_then(|outcome| tx.commit().map(|()| outcome)),
        }
        tracing::warn!("the migration waits for another session's transaction that is using Weir's tables");
        std::thread::sleep(PAUSE_FOR_READERS);
    }
}

fn add_tables(tx: &Transaction<'_>) -> Result<()> {
    // Another central may have migrated the store while this one waited.
    let found = version(tx)?;
    ensure!(
        found != 1 || !tx.is_central_running()?,
        "a central of an earlier release is running on it, and could not go on once it is migrated; stop every central \
         on this store, and try again"
    );
    for next in found + 1..=LATEST_VERSION {
        tx.backend.migrate_to(next, MIGRATIONS[next - 1])?;
    }
    match found {
        0 => drop_v1_tables(tx),
        1 => tx.batch(CURSOR_TABLE),
        _ => Ok(()),
    }
}

fn drop_v1_tables(tx: &Transaction<'_>) -> Result<()> {
    tx.backend.finish_migration()?;
    tx.batch("DROP TABLE sequence_v1; DROP TABLE total_v1")
}

impl Transaction<'_> {
    /// Ends a migration from version 1, whose readings must all have been copied.
    pub(crate) fn drop_v1_tables(&self) -> Result<()> {
        drop_v1_tables(self).map_err(|error| {
            let code = error.downcast_ref().and_then(tokio_postgres::Error::code);
            if code != Some(&SqlState::DEPENDENT_OBJECTS_STILL_EXIST) {
                return error;
            }
            error.context(
                "its readings are copied, but objects that are not Weir's depend on the old tables; drop them or base \
                 them on the view `totals`, and open the store again",
            )
        })?;
        self.batch("DROP TABLE migration")
    }
}

impl Reader {
    /// Returns whether a migration from version 1 has begun and not ended, as of this moment.
    pub(crate) fn has_v1_tables(&self) -> Result<bool> {
        Ok(self.backend.table_names()?.iter().any(|name| name == "total_v1"))
    }
}

/// Checks that a store is Weir's, finds where its readings are, and has the tables that its version lacks read as empty.
pub(super) fn accept_without_migration(db: &mut Reader) -> Result<()> {
    let version = version(db)?;
    ensure!(version > 0, "Weir has stored nothing in this database");
    if version == LATEST_VERSION {
        db.v1_suffix = db.has_v1_tables()?.then_some("_v1");
        return Ok(());
    }
    db.v1_suffix = Some("");
    let present = db.backend.table_names()?;
    for table in tables()?.into_iter().filter(|table| !present.contains(&table.name)) {
        let null = |column: &Column| {
            format!("CAST(NULL AS {}) AS {}", db.backend.column_type(&column.sqlite_type), column.name)
        };
        let nulls: Vec<String> = table.columns.iter().map(null).collect();
        let subquery = format!("(SELECT {} WHERE false) AS {}", nulls.join(", "), table.name);
        db.empty_tables.insert(table.name, subquery);
    }
    Ok(())
}

/// Returns the version of the store's schema, or 0 for a database that is still empty.
fn version(db: &Reader) -> Result<usize> {
    match db.backend.contents()? {
        Contents::Empty => Ok(0),
        Contents::OtherProgram => bail!("it is another program's database; choose another"),
        Contents::Weir { version } if version > LATEST_VERSION => {
            bail!("it has version {version}, which a newer Weir wrote; upgrade this one")
        }
        Contents::Weir { version } => Ok(version),
    }
}
