//! Reading an earlier version's store as it is. It may be a backup, a replica or an older central's.
//!
//! Later versions only add tables, so a read names each of those through [`Tables::table_or_empty`].

use anyhow::Result;

use super::sql::dialect;
use super::{Store, Tables};

impl Tables {
    /// Finds the tables of this version that the store lacks.
    pub(super) fn note_absent_tables(&mut self) -> Result<()> {
        let names = if self.is_shared() {
            "SELECT tablename FROM pg_tables WHERE schemaname = 'weir'"
        } else {
            "SELECT name FROM sqlite_schema"
        };
        let present = self.all::<(String,)>(names, [])?;
        let columns = "SELECT known.name, group_concat('CAST(NULL AS ' || field.type || ') AS ' || field.name, ', ' ORDER BY cid)
                       FROM sqlite_schema AS known, pragma_table_info(known.name) AS field
                       WHERE known.type = 'table' AND known.name != 'sqlite_sequence' GROUP BY 1";
        for (table, mut columns) in Store::in_memory()?.all::<(String, String)>(columns, [])? {
            if present.iter().any(|(name,)| *name == table) {
                continue;
            }
            if self.is_shared() {
                columns = dialect::schema_for_postgres(&columns).replace(" COLLATE \"C\"", "");
            }
            self.absent.insert(table, columns);
        }
        Ok(())
    }

    /// Returns what to write after FROM or JOIN: the table, or an empty one if the store lacks it.
    pub(super) fn table_or_empty(&self, table: &str) -> String {
        match self.absent.get(table) {
            Some(columns) => format!("(SELECT {columns} WHERE false) AS {table}"),
            None => table.into(),
        }
    }
}
