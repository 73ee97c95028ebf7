//! Everything that central keeps, in SQLite. No other module writes SQL.

mod ageing;
mod blob;
mod catalogues;
mod coverage;
mod fleet;
mod orders;
mod read;
mod readings;
mod standing;
mod statics;

use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rusqlite::{Connection, OpenFlags};

pub use coverage::{Loss, Span, StoredSlice};
pub use fleet::{GatewayRow, SourceRow};
pub use orders::Deployment;
pub use read::Snapshot;
pub use standing::{Call, Standing};

/// Each entry takes the schema from the version before it to the next.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];
/// "Weir" in ASCII, which marks a database as ours.
const APPLICATION_ID: i32 = 0x5765_6972;
/// The store's name in central's data folder.
pub const FILE_NAME: &str = "weir.db";

/// One connection to the store.
pub struct Store(Tables);

/// The store's content, as seen inside or outside a transaction.
pub struct Tables(Connection);

impl Deref for Store {
    type Target = Tables;

    fn deref(&self) -> &Tables {
        &self.0
    }
}

impl Store {
    /// Creates the store if there is none, and brings it up to this version.
    pub fn open(path: &Path) -> Result<Self> {
        let opened = Connection::open(path).map_err(anyhow::Error::from).and_then(Self::prepare);
        opened.with_context(|| format!("cannot open the store {}", path.display()))
    }

    /// As [`Store::open`], for a store that has to be there.
    pub fn open_existing(path: &Path) -> Result<Self> {
        if !path.is_file() {
            bail!(
                "there is no store at {}; `weir simulate --db` and `weir ingest` make one, and central keeps its own as {FILE_NAME} in its data_dir",
                path.display()
            );
        }
        let flags = OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_CREATE);
        let opened =
            Connection::open_with_flags(path, flags).map_err(anyhow::Error::from).and_then(Self::prepare);
        opened.with_context(|| format!("cannot open the store {}", path.display()))
    }

    pub fn in_memory() -> Result<Self> {
        Self::prepare(Connection::open_in_memory()?)
    }

    /// A copy in memory, as of now.
    pub fn copy(&self) -> Result<Self> {
        let mut copy = Connection::open_in_memory()?;
        rusqlite::backup::Backup::new(&self.0.0, &mut copy)?.step(-1)?;
        Self::prepare(copy)
    }

    fn prepare(database: Connection) -> Result<Self> {
        database.busy_timeout(Duration::from_secs(30))?;
        database.set_prepared_statement_cache_capacity(96);
        let store = Self(Tables(database));
        let up_to_date = store.version()? == MIGRATIONS.len();
        // FULL, because a gateway may forget a frame once it is acknowledged.
        store.0.0.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -32000;",
        )?;
        if !up_to_date {
            store.write(|tables| {
                MIGRATIONS[store.version()?..]
                    .iter()
                    .try_for_each(|migration| tables.0.execute_batch(migration))?;
                tables.0.pragma_update(None, "application_id", APPLICATION_ID)?;
                Ok(tables.0.pragma_update(None, "user_version", MIGRATIONS.len())?)
            })?;
        }
        Ok(store)
    }

    fn version(&self) -> Result<usize> {
        let facts = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id, pragma_user_version";
        match self.0.0.query_row(facts, [], |row| <(i32, usize, u32)>::try_from(row))? {
            (APPLICATION_ID, version, _) if version <= MIGRATIONS.len() => Ok(version),
            (APPLICATION_ID, version, _) => {
                bail!("it has version {version}, which a newer Weir wrote; upgrade this one")
            }
            (0, 0, 0) => Ok(0),
            _ => bail!("it is another program's database; choose another file"),
        }
    }

    /// Makes all of the changes or none.
    pub fn write<T>(&self, change: impl FnOnce(&Tables) -> Result<T>) -> Result<T> {
        let transaction =
            rusqlite::Transaction::new_unchecked(&self.0.0, rusqlite::TransactionBehavior::Immediate)?;
        let outcome = change(&self.0)?;
        transaction.commit()?;
        Ok(outcome)
    }
}

impl Tables {
    /// Inside [`Store::write`]: undoes just this change if it fails.
    pub fn attempt<T>(&self, change: impl FnOnce() -> Result<T>) -> Result<T> {
        self.run("SAVEPOINT attempt", [])?;
        let outcome = change();
        if outcome.is_err() {
            self.run("ROLLBACK TO attempt", [])?;
        }
        self.run("RELEASE attempt", [])?;
        outcome
    }

    /// Whether an error is the database's, so that the same input may succeed later.
    pub fn is_to_blame(error: &anyhow::Error) -> bool {
        matches!(error.downcast_ref(), Some(rusqlite::Error::SqliteFailure(..)))
    }

    fn run(&self, sql: &str, values: impl rusqlite::Params) -> Result<usize> {
        Ok(self.0.prepare_cached(sql)?.execute(values)?)
    }

    fn all<T>(&self, sql: &str, values: impl rusqlite::Params) -> Result<Vec<T>>
    where
        T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
    {
        Ok(self.0.prepare_cached(sql)?.query_map(values, |row| row.try_into())?.collect::<Result<_, _>>()?)
    }

    fn first<T>(&self, sql: &str, values: impl rusqlite::Params) -> Result<Option<T>>
    where
        T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>,
    {
        Ok(self.all(sql, values)?.into_iter().next())
    }

    /// The id that `find` gives, after running `insert` if there is none.
    fn find_or_insert(&self, find: &str, insert: &str, values: &[&dyn rusqlite::ToSql]) -> Result<i64> {
        match self.first::<(i64,)>(find, values)? {
            Some((id,)) => Ok(id),
            None => Ok(self.0.prepare_cached(insert)?.insert(values)?),
        }
    }
}
