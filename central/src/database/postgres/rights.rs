//! Carries the right to read the store over to the tables that a migration adds.
//!
//! A grant covers only the tables that exist when it is made. So a role that was made for `weir query --db` or
//! `weir backup` would otherwise stop working when the store is migrated.

use anyhow::Result;

use super::Postgres;
use crate::database::backend::Backend;
use crate::database::row::Row;

/// Selects the schema's objects from `pg_class`. A partition is read with the rights on its root.
const IN_SCHEMA: &str = "relnamespace = CAST('weir' AS regnamespace) AND NOT relispartition";

impl Postgres {
    /// Runs statements, and lets each role that could read every table before also read all that they create.
    pub(super) fn batch_keeping_readers(&self, sql: &str) -> Result<()> {
        let readers = self.readers_of_every_table()?;
        let before = self.readable_objects()?;
        self.batch(sql)?;
        let added: Vec<String> = (self.readable_objects()?.into_iter())
            .filter(|object| before.iter().all(|old| old.id != object.id))
            .map(|object| object.name)
            .collect();
        if readers.is_empty() || added.is_empty() {
            return Ok(());
        }
        self.batch(&format!("GRANT SELECT ON {} TO {}", added.join(", "), readers.join(", ")))
    }

    /// The names are quoted as SQL needs them.
    fn readers_of_every_table(&self) -> Result<Vec<String>> {
        let sql = format!(
            "WITH tables AS (SELECT oid, relacl FROM pg_class WHERE {IN_SCHEMA} AND relkind IN ('r', 'p'))
             SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END
             FROM tables, aclexplode(relacl) WHERE privilege_type = 'SELECT'
             GROUP BY grantee HAVING count(DISTINCT oid) = (SELECT count(*) FROM tables)"
        );
        self.rows(&sql, &[])?.iter().map(|row| Row::Postgres(row).get(0)).collect()
    }

    fn readable_objects(&self) -> Result<Vec<Object>> {
        let sql = format!(
            "SELECT CAST(oid AS bigint), CAST(CAST(oid AS regclass) AS text)
             FROM pg_class WHERE {IN_SCHEMA} AND relkind IN ('r', 'p', 'v', 'S')"
        );
        let object = |row| Ok(Object { id: Row::Postgres(row).get(0)?, name: Row::Postgres(row).get(1)? });
        let rows = self.rows(&sql, &[])?;
        rows.iter().map(object).collect()
    }
}

/// A table, a view or a sequence.
struct Object {
    /// Stays the same when the object is renamed.
    id: i64,
    /// Quoted as SQL needs it.
    name: String,
}
