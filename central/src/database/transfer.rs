//! Copying one store into another, on either backend: a backup, a restore or a move.
//!
//! The copy covers whichever tables the schema has, so a new table needs no change here.

use anyhow::{Result, ensure};
use weir_cdm::time::Time;

use super::reader::Reader;
use super::schema::{self, Table};
use super::store::Store;
use super::transaction::Transaction;

impl Store {
    /// Fills this store, which must be empty, with all of `other` as it is at one instant. A failure
    /// leaves it empty. `other` may be in use. Calls `progress` for each row, and returns their number.
    pub fn fill_from(&self, other: &Store, now: Time, progress: impl Fn()) -> Result<u64> {
        let tables = schema::tables()?;
        let _snapshot = other.begin_read()?;
        self.write(|tx| {
            for Table { name, .. } in &tables {
                ensure!(
                    !tx.exists(&format!("SELECT 1 FROM {name} LIMIT 1"), [])?,
                    "it holds data already, and nothing is overwritten; choose an empty one"
                );
            }
            let mut rows = 0;
            for table in &tables {
                rows += copy_table(other, tx, table, &progress)?;
            }
            crate::repository::readings::period_totals::rebuild(tx)?;
            // No central hears the gateways on behalf of the copy, so its answers must not count as complete.
            tx.run("UPDATE gateway SET state = 'offline', since = ? WHERE state = 'online'", [now])?;
            Ok(rows)
        })
    }

    /// Closes an SQLite store and leaves it as one file, which can be read where it cannot be written.
    pub fn seal(self) -> Result<()> {
        self.backend.seal()
    }

    /// Returns a copy of the store in memory.
    pub fn copy(&self) -> Result<Self> {
        let copy = Self::in_memory()?;
        copy.fill_from(self, 0, || {})?;
        Ok(copy)
    }
}

/// Copies a table's rows and its id counter, and returns the number of rows.
fn copy_table(from: &Reader, to: &Transaction<'_>, table: &Table, progress: &impl Fn()) -> Result<u64> {
    // The store of an earlier release lacks some tables.
    if from.empty_tables.contains_key(&table.name) {
        return Ok(0);
    }
    let mut rows = 0;
    let select = format!("SELECT * FROM {}", table.name);
    from.backend.query_large(&select, &mut |row| {
        rows += 1;
        progress();
        let values = (0..table.columns.len()).map(|column| row.value(column));
        to.append(&table.name, values.collect::<Result<_>>()?)
    })?;
    if table.has_generated_id() {
        to.backend.set_last_id(&table.name, last_id(from, &table.name)?)?;
    }
    Ok(rows)
}

/// Returns the highest id that a table ever gave out. The ids of slices and results must not be reused,
/// even if their rows were deleted.
fn last_id(db: &Reader, table: &str) -> Result<i64> {
    let counter = db.backend.id_counter_sql(table);
    let ids = db.all::<i64>(&format!("{counter} UNION ALL SELECT coalesce(max(id), 0) FROM {table}"), [])?;
    Ok(ids.into_iter().max().unwrap_or(0))
}
