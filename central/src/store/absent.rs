//! Reading an earlier version's store where PostgreSQL refuses temporary tables, as on a replica.

use anyhow::Result;
use tokio_postgres::error::SqlState;

use super::sql::{Engine, dialect};
use super::{Store, Tables};

/// Whether PostgreSQL has refused a statement as read-only, or for lack of a right.
pub(super) fn is_refusal_to_create(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(tokio_postgres::Error::code);
    matches!(code, Some(&SqlState::READ_ONLY_SQL_TRANSACTION | &SqlState::INSUFFICIENT_PRIVILEGE))
}

impl Tables {
    /// Makes this connection read each table that the store lacks as an empty one.
    pub(super) fn substitute_absent_tables(&self) -> Result<()> {
        let Engine::Postgres(session) = &self.engine else { return Ok(()) };
        // This fails if the right that is lacking is the one to read the store's version.
        self.batch("SELECT version FROM weir_store")?;
        let present =
            self.all::<(String,)>("SELECT tablename FROM pg_tables WHERE schemaname = 'weir'", [])?;
        let columns = "SELECT known.name, group_concat('CAST(NULL AS ' || field.type || ') AS ' || field.name, ', ' ORDER BY cid)
                       FROM sqlite_schema AS known, pragma_table_info(known.name) AS field
                       WHERE known.type = 'table' AND known.name != 'sqlite_sequence' GROUP BY 1";
        for (table, columns) in Store::in_memory()?.all::<(String, String)>(columns, [])? {
            if present.iter().all(|(name,)| *name != table) {
                let columns = dialect::schema_for_postgres(&columns).replace(" COLLATE \"C\"", "");
                session.borrow_mut().substitutes.push((table, format!("SELECT {columns} WHERE false")));
            }
        }
        Ok(())
    }
}
