//! One store into another, on either engine: a backup, a restore or a move.
//!
//! The tables are whichever the schema has, so a new one needs nothing here.

use std::ops::ControlFlow;

use anyhow::{Result, ensure};
use weir_cdm::time::Time;

use super::sql::{Row, params};
use super::{Store, Tables};

const ROWS_AT_ONCE: u64 = 500;

struct Table {
    name: String,
    columns: usize,
    /// It has an `id` that numbers itself.
    numbered: bool,
}

fn tables() -> Result<Vec<Table>> {
    let sql = "SELECT name, (SELECT count(*) FROM pragma_table_info(known.name)),
               EXISTS (SELECT 1 FROM pragma_table_info(known.name) WHERE name = 'id' AND type = 'INTEGER' AND pk)
               FROM sqlite_schema AS known WHERE type = 'table' AND name != 'sqlite_sequence' ORDER BY name";
    let rows = Store::in_memory()?.all(sql, [])?;
    Ok(rows.into_iter().map(|(name, columns, numbered)| Table { name, columns, numbered }).collect())
}

impl Store {
    /// Fills this store, which has to be empty, with all of `other` as of one instant, or else with
    /// nothing. `other` may be in use. Gives the number of rows, and tells `progress` of each.
    pub fn fill_from(&self, other: &Store, now: Time, progress: impl Fn()) -> Result<u64> {
        let (tables, _snapshot) = (tables()?, other.begin_reading()?);
        self.write(|store| {
            for Table { name, .. } in &tables {
                let row = store.first::<(i64,)>(&format!("SELECT 1 FROM {name} LIMIT 1"), [])?;
                ensure!(
                    row.is_none(),
                    "it holds data already, and nothing is overwritten; choose an empty one"
                );
            }
            let mut rows = 0;
            for table in &tables {
                other.each_row_of(&table.name, |row| {
                    rows += 1;
                    progress();
                    store.append(
                        &table.name,
                        (0..table.columns).map(|cell| row.value(cell)).collect::<Result<_>>()?,
                    )
                })?;
                if table.numbered {
                    store.set_last_id(&table.name, other.last_id(&table.name)?)?;
                }
            }
            // Nobody is listening to them here, so their answers cannot be complete.
            store.set_all_offline(now)?;
            Ok(rows)
        })
    }

    /// Leaves an SQLite store as one file, which can be read where it cannot be written.
    pub fn seal(self) -> Result<()> {
        self.batch("PRAGMA journal_mode = DELETE")
    }

    /// A copy in memory, as of now.
    pub fn copy(&self) -> Result<Self> {
        let copy = Self::in_memory()?;
        copy.fill_from(self, 0, || {}).map(|_| copy)
    }
}

impl Tables {
    fn each_row_of(&self, table: &str, mut visit: impl FnMut(&Row<'_>) -> Result<()>) -> Result<()> {
        let mut read = |sql: &str| {
            let mut rows = 0;
            self.each(sql, [], |row| {
                rows += 1;
                visit(row).map(ControlFlow::Continue)
            })
            .map(|()| rows)
        };
        let select = format!("SELECT * FROM {}", self.table_or_empty(table));
        if !self.is_shared() {
            return read(&select).map(drop);
        }
        self.batch(&format!("DECLARE all_{table} NO SCROLL CURSOR FOR {select}"))?;
        while read(&format!("FETCH {ROWS_AT_ONCE} FROM all_{table}"))? == ROWS_AT_ONCE {}
        self.batch(&format!("CLOSE all_{table}"))
    }

    /// The highest id that was ever given, as the ids of slices and results must not come again.
    fn last_id(&self, table: &str) -> Result<i64> {
        let counter = if self.is_shared() {
            format!("SELECT last_value - CAST(NOT is_called AS INT) FROM {table}_id_seq")
        } else {
            format!("SELECT seq FROM sqlite_sequence WHERE name = '{table}'")
        };
        let ids = self.all(&format!("{counter} UNION ALL SELECT coalesce(max(id), 0) FROM {table}"), [])?;
        Ok(ids.into_iter().map(|(id,)| id).max().unwrap_or(0))
    }

    fn set_last_id(&self, table: &str, id: i64) -> Result<()> {
        if self.is_shared() {
            return self.batch(&format!("SELECT setval('{table}_id_seq', {}, false)", id + 1));
        }
        self.run("DELETE FROM sqlite_sequence WHERE name = ?", [table])?;
        self.run("INSERT INTO sqlite_sequence VALUES (?, ?)", params![table, id]).map(drop)
    }
}
