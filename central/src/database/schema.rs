//! Making a store's tables, and bringing them up to this version.

use anyhow::{Result, bail, ensure};

use super::Tables;
use super::sql::{Lock, dialect};

/// Each entry takes the schema from the version before it to the next: first what both engines
/// have, then what only PostgreSQL has.
const MIGRATIONS: [(&str, &str); 2] =
    [(include_str!("schema.sql"), include_str!("postgres.sql")), (include_str!("schema2.sql"), "")];
/// "Weir" in ASCII, which marks a database as ours.
pub const APPLICATION_ID: i32 = 0x5765_6972;

impl Tables {
    pub(super) fn migrate(&self) -> Result<()> {
        let latest = MIGRATIONS.len();
        if self.version()? == latest {
            return Ok(());
        }
        let transaction = self.begin_writing(vec![Lock::Schema])?;
        let version = self.version()?;
        // Creating it takes a right that the owner of an existing one need not have.
        if self.is_shared()
            && self.first::<(i64,)>("SELECT 1 FROM pg_namespace WHERE nspname = 'weir'", [])?.is_none()
        {
            self.batch("CREATE SCHEMA weir")?;
        }
        for (common, postgres) in &MIGRATIONS[version..] {
            self.batch(&if self.is_shared() {
                dialect::schema_for_postgres(common) + postgres
            } else {
                dialect::schema_for_sqlite(common)
            })?;
        }
        self.batch(&if self.is_shared() {
            format!("UPDATE weir_store SET version = {latest}")
        } else {
            format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {latest}")
        })?;
        transaction.commit()
    }

    /// Checks that the store is Weir's, and leaves it at its version.
    pub(super) fn accept_as_it_is(&mut self) -> Result<()> {
        let version = self.version()?;
        ensure!(version > 0, "Weir has stored nothing in this database");
        if version < MIGRATIONS.len() {
            self.note_absent_tables()?;
        }
        Ok(())
    }

    /// 0 for a database that is still empty.
    fn version(&self) -> Result<usize> {
        let (is_ours, is_empty, version) = if self.is_shared() {
            let tables =
                self.all::<(String,)>("SELECT tablename FROM pg_tables WHERE schemaname = 'weir'", [])?;
            let is_ours = tables.iter().any(|(name,)| name == "weir_store");
            let version = if is_ours { self.first("SELECT version FROM weir_store", [])? } else { None };
            (is_ours, tables.is_empty(), version.map_or(0, |(version,)| version))
        } else {
            let facts = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
            let (id, version, tables) = self.first::<(i32, usize, u32)>(facts, [])?.unwrap_or_default();
            (id == APPLICATION_ID, (id, version, tables) == (0, 0, 0), version)
        };
        ensure!(is_ours || is_empty, "it is another program's database; choose another");
        if version > MIGRATIONS.len() {
            bail!("it has version {version}, which a newer Weir wrote; upgrade this one");
        }
        Ok(version)
    }
}
