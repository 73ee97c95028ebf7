//! Returns space to the file system, by dropping empty partitions and by vacuuming.
//!
//! Dropping a table disregards snapshots: one that still sees the deleted rows would lose them without an error. So
//! every read transaction locks the [`GUARD_TABLE`] before it takes its snapshot, and a drop needs that table for
//! itself. A replica replays the drop's lock, so its readers are protected in the same way.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio_postgres::error::SqlState;

use super::Postgres;
use crate::database::backend::Backend;
use crate::database::failure::is_lock_timeout;
use crate::database::row::Row;
use crate::database::value::Value;

/// One table stands for all the partitioned ones, so that a reader need not know which those are.
pub(super) const GUARD_TABLE: &str = "chunk";
/// The server has room for only so many locks, so a transaction drops no more partitions than this.
const MAX_DROPS_PER_COMMIT: usize = 32;
/// How long a command waits for the locks of a drop.
const COMMAND_PATIENCE: Duration = Duration::from_secs(3);
/// How long to wait for a table that somebody is reading, as every new reader queues behind that wait. It is longer than
/// the second after which the server cancels an autovacuum that is in the way.
pub(super) const TABLE_LOCK_TIMEOUT: Duration = Duration::from_secs(2);
/// A table is not rewritten to gain fewer bytes than this.
const MIN_DEAD_BYTES: i64 = 64 << 10;

/// A table that holds rows itself. Both names are quoted as SQL needs them.
struct Table {
    name: String,
    /// The table of the schema that this is a partition of, by age and month.
    root: Option<String>,
}

impl Postgres {
    fn tables(&self) -> Result<Vec<Table>> {
        // Only the catalogue is read, as the functions on partitions would lock them.
        let sql = "SELECT CAST(CAST(pg_class.oid AS regclass) AS text), CAST(CAST(age.inhparent AS regclass) AS text)
                   FROM pg_class
                   LEFT JOIN pg_inherits AS month ON month.inhrelid = pg_class.oid
                   LEFT JOIN pg_inherits AS age ON age.inhrelid = month.inhparent
                   WHERE relnamespace = CAST('weir' AS regnamespace) AND relkind = 'r' ORDER BY 2, 1";
        let table = |row| Ok(Table { name: Row::Postgres(row).get(0)?, root: Row::Postgres(row).get(1)? });
        let rows = self.rows(sql, &[])?;
        rows.iter().map(table).collect()
    }

    fn is_empty(&self, table: &Table) -> Result<bool> {
        Ok(!self.session.borrow_mut().finds_row(&format!("SELECT 1 FROM {} LIMIT 1", table.name))?)
    }

    /// See [`Backend::drop_empty_partitions`].
    pub(super) fn drop_partitions(&self, patience: Duration) -> Result<bool> {
        let attempt = || -> Result<()> {
            let mut empty = Vec::new();
            for table in self.tables()? {
                if table.root.is_some() && self.is_empty(&table)? {
                    empty.push(table);
                }
            }
            for partitions in empty.chunks(MAX_DROPS_PER_COMMIT) {
                self.begin_write(&[])?;
                self.drop_if_still_empty(partitions, patience).inspect_err(|_| self.roll_back())?;
            }
            Ok(())
        };
        // A table is undefined if another central has just dropped it.
        let races =
            [SqlState::LOCK_NOT_AVAILABLE, SqlState::T_R_DEADLOCK_DETECTED, SqlState::UNDEFINED_TABLE];
        let is_race = |error: &anyhow::Error| {
            let state = error.downcast_ref().and_then(tokio_postgres::Error::code);
            state.is_some_and(|state| races.contains(state))
        };
        match attempt() {
            Err(error) if is_race(&error) => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Commits the transaction if it succeeds.
    fn drop_if_still_empty(&self, partitions: &[Table], patience: Duration) -> Result<()> {
        let mut roots: Vec<&str> = partitions.iter().filter_map(|table| table.root.as_deref()).collect();
        roots.dedup();
        // A commit keeps its locks while it waits for a standby, and no harm comes of losing this one. A lock_timeout of 0
        // would mean no limit.
        self.batch(&format!(
            "SET LOCAL synchronous_commit = local; SET LOCAL lock_timeout = {};
             LOCK TABLE ONLY {GUARD_TABLE}, ONLY {} IN ACCESS EXCLUSIVE MODE",
            patience.as_millis().max(1),
            roots.join(", ONLY ")
        ))?;
        for partition in partitions {
            if self.is_empty(partition)? {
                self.batch(&format!("DROP TABLE {}", partition.name))?;
            }
        }
        self.commit()
    }

    /// See [`Backend::reclaim_space`].
    pub(super) fn vacuum(&self, is_exclusive: bool) -> Result<()> {
        self.drop_partitions(COMMAND_PATIENCE)?;
        let tables = self.tables()?;
        self.session.borrow_mut().set_long_statements(true)?;
        let mut may_rewrite = is_exclusive;
        let vacuumed = tables.iter().try_for_each(|table| {
            if may_rewrite && (table.name == "recent" || self.has_much_dead_space(table)?) {
                may_rewrite = self.rewrite_unless_in_use(table)?;
            }
            // This passes over the pages that have not changed since the last time.
            match self.batch(&format!("VACUUM (ANALYZE) {}", table.name)) {
                Err(_) if table.root.is_some() && !self.exists(&table.name)? => Ok(()),
                outcome => outcome.with_context(|| format!("cannot vacuum {}", table.name)),
            }
        });
        vacuumed.and(self.session.borrow_mut().set_long_statements(false))
    }

    /// Returns whether it could rewrite the table without its dead space.
    fn rewrite_unless_in_use(&self, table: &Table) -> Result<bool> {
        self.batch(&format!("SET lock_timeout = {}", TABLE_LOCK_TIMEOUT.as_millis()))?;
        let rewritten = self.batch(&format!("VACUUM FULL {}", table.name));
        self.batch("RESET lock_timeout")?;
        match rewritten {
            Err(error) if is_lock_timeout(&error) => {
                tracing::warn!(
                    "another session is using the table {}, so free space stays in the store",
                    table.name
                );
                Ok(false)
            }
            outcome => outcome.map(|()| true),
        }
    }

    pub(super) fn exists(&self, table: &str) -> Result<bool> {
        Ok(self.first("SELECT to_regclass(?) IS NOT NULL", &[Value::Text(table.into())])? == Some(true))
    }

    /// Measures the rows, because the server's statistics forget dead space once it has been vacuumed. Much is a tenth of
    /// the table, or indexes of twice the size of the rows.
    fn has_much_dead_space(&self, table: &Table) -> Result<bool> {
        let name = &table.name;
        self.session.borrow_mut().finds_row(&format!(
            "SELECT 1 FROM (SELECT coalesce(sum(pg_column_size(live.*) + 8), 0) AS bytes FROM {name} AS live) AS used
             WHERE pg_table_size('{name}') > bytes * 1.1 + {MIN_DEAD_BYTES}
                OR pg_indexes_size('{name}') > bytes * 2 + {MIN_DEAD_BYTES}"
        ))
    }
}
