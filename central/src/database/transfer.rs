//! Copying one store into another, on either backend: a backup, a restore or a move.
//!
//! The copy covers whichever tables the schema has, so a new table needs no change here. The repository completes it, as
//! `Store::fill_from`.

use anyhow::{Result, ensure};
use weir_cdm::time::Time;

use super::reader::Reader;
use super::schema::{self, Table};
use super::store::Store;
use super::transaction::Transaction;

impl Store {
    /// Closes an SQLite store and leaves it as one file, which can be read where it cannot be written.
    pub fn seal(self) -> Result<()> {
        self.backend.seal()
    }
}

impl Reader {
    /// Fails if any table has a row.
    pub fn ensure_empty(&self) -> Result<()> {
        for Table { name, .. } in schema::tables()? {
            ensure!(
                !self.exists(&format!("SELECT 1 FROM {} LIMIT 1", self.table_or_empty(&name)), [])?,
                "it holds data already, and nothing is overwritten; choose an empty one"
            );
        }
        Ok(())
    }

    /// Returns the number of rows in all the tables but those that are `skipped`.
    pub(crate) fn count_rows(&self, skipped: &[&str]) -> Result<u64> {
        let mut rows = 0;
        for Table { name, .. } in tables_but(skipped)? {
            rows += self
                .first::<u64>(&format!("SELECT count(*) FROM {}", self.table_or_empty(&name)), [])?
                .unwrap_or(0);
        }
        Ok(rows)
    }

    /// Gives the statements in the rest of this transaction the time to read a whole table.
    pub(crate) fn allow_long_statements(&self) -> Result<()> {
        self.backend.allow_long_statements()
    }
}

impl Transaction<'_> {
    /// Fills this store, which must be empty, with all the tables of another but those that are `skipped`. Calls
    /// `progress` for each row, and returns their number.
    pub(crate) fn copy_tables(
        &self,
        from: &Reader,
        skipped: &[&str],
        now: Time,
        progress: &impl Fn(),
    ) -> Result<u64> {
        self.ensure_empty()?;
        let mut rows = 0;
        for table in tables_but(skipped)? {
            rows += copy_table(from, self, &table, progress)?;
        }
        // No central hears the gateways on behalf of the copy, so its answers must not count as complete.
        self.run("UPDATE gateway SET state = 'offline', since = ? WHERE state = 'online'", [now])?;
        Ok(rows)
    }
}

fn tables_but(skipped: &[&str]) -> Result<Vec<Table>> {
    Ok(schema::tables()?.into_iter().filter(|table| !skipped.contains(&table.name.as_str())).collect())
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
