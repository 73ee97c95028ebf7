//! Everything that central keeps, in SQLite or PostgreSQL. No other module writes SQL.
//!
//! **To add a table**, put it in the next version's schema file, with the types INTEGER, REAL, TEXT, BLOB and WIDE
//! (128 bits) in capitals. `id INTEGER PRIMARY KEY` numbers itself. A flag is an INTEGER. Both
//! engines, backups and restores then have it. PostgreSQL cannot index text of over 2 kB, and
//! reserves words such as `end`, `from`, `to`, `window`, `user`, `order` and `limit`.
//!
//! **To add a query**, write a method of [`Tables`] with `run`, `insert`, `all` or `first`, `?` or `?1`
//! for parameters, and `super::sql::params!`. Keep to the SQL that both engines have:
//!
//! | Write | Not |
//! |---|---|
//! | `ON CONFLICT DO NOTHING` | `INSERT OR IGNORE` |
//! | `ON CONFLICT (key) DO UPDATE SET a = t.a + excluded.a` | `INSERT OR REPLACE` |
//! | `INSERT INTO t (a) VALUES (?)` | `NULL` for the id |
//! | `flag = 1`, `a IS DISTINCT FROM b` | `flag`, `a IS NOT b` |
//! | `CASE`, `coalesce(sum(a), 0)`, `ORDER BY id` | `min(a, b)`, `total(a)`, `rowid`, `LIMIT -1` |
//! | Every selected column aggregated or grouped; an alias for each subquery in FROM | |
//!
//! **Writers.** [`Store::write`] runs one at a time among all centrals. On PostgreSQL, ingest goes on
//! beside it under [`Store::write_for`], so leave to each the columns that the other changes.

mod absent;
mod ageing;
mod alarms;
mod blob;
mod catalogues;
mod centrals;
mod compaction;
mod coverage;
mod failure;
mod fleet;
mod links;
mod location;
mod orders;
mod overlap;
mod pages;
mod pieces;
mod presence;
mod read;
mod readings;
mod scans;
mod schema;
mod sql;
mod standing;
mod statics;
mod steering;
mod transfer;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Deref;

use anyhow::{Context, Result, bail};
use rusqlite::{Connection, OpenFlags};

pub use centrals::{Move, Roll};
pub use coverage::{Loss, LossKind, Span, StoredSlice};
pub use failure::{FailureKind, StoreError, is_retryable};
pub use fleet::{GatewayRow, SourceRow};
pub use location::Location;
pub use orders::Deployment;
pub use pieces::Assembly;
pub use presence::Presence;
pub use read::Snapshot;
pub use standing::{Call, Standing};

use location::Server;
use sql::{Engine, Lock, Session};

/// The store's name in central's data folder.
pub const FILE_NAME: &str = "weir.db";

/// One connection to the store.
pub struct Store(Tables);

/// The store's content, as seen inside or outside a transaction.
pub struct Tables {
    engine: Engine,
    /// The tables that an earlier version's store lacks, each with its columns as NULLs.
    absent: BTreeMap<String, String>,
    read_failure: Cell<Option<FailureKind>>,
    /// Set while the central that reads through this connection is not hearing its gateways.
    is_out_of_touch: Cell<bool>,
}

impl Tables {
    fn new(engine: Engine) -> Self {
        Self {
            engine,
            absent: BTreeMap::new(),
            read_failure: Cell::new(None),
            is_out_of_touch: Cell::new(false),
        }
    }
}

impl Deref for Store {
    type Target = Tables;

    fn deref(&self) -> &Tables {
        &self.0
    }
}

impl Store {
    /// Creates the store if there is none, and brings it up to this version.
    pub fn open(location: impl Into<Location>) -> Result<Self> {
        Self::connect(&location.into(), true)
    }

    /// Opens a store that has to be there, and leaves it at its version.
    pub fn open_existing(location: impl Into<Location>) -> Result<Self> {
        let location = location.into();
        if matches!(&location, Location::File(path) if !path.is_file()) {
            bail!(
                "there is no store at {location}; `weir simulate --db` and `weir ingest` make one, and central keeps its own as {FILE_NAME} in its data_dir"
            );
        }
        Self::connect(&location, false)
    }

    pub fn in_memory() -> Result<Self> {
        let tables = Tables::new(sqlite(Connection::open_in_memory()?)?);
        tables.migrate().map(|()| Self(tables))
    }

    fn connect(location: &Location, create: bool) -> Result<Self> {
        let connect = || -> Result<Self> {
            let engine = match location {
                Location::File(path) => {
                    let mut flags = OpenFlags::default();
                    flags.set(OpenFlags::SQLITE_OPEN_CREATE, create);
                    sqlite(Connection::open_with_flags(path, flags)?)?
                }
                Location::Postgres { url, password, folder } => {
                    let session = Session::open(Server::new(url, password.as_ref(), folder)?)?;
                    Engine::Postgres(Box::new(RefCell::new(session)))
                }
            };
            let mut tables = Tables::new(engine);
            if !create {
                tables.accept_as_it_is()?;
                return Ok(Self(tables));
            }
            tables.migrate()?;
            if !tables.is_shared() {
                tables.batch("PRAGMA journal_mode = WAL")?;
            }
            Ok(Self(tables))
        };
        connect().with_context(|| format!("cannot open the store {location}"))
    }

    /// Makes all of the changes or none.
    pub fn write<T>(&self, change: impl FnOnce(&Tables) -> Result<T>) -> Result<T> {
        self.write_holding(vec![Lock::Turn], change)
    }

    /// As [`Store::write`], for what these gateways have sent. Others' can be stored meanwhile.
    pub fn write_for<'a, T>(
        &self,
        gateways: impl IntoIterator<Item = &'a str>,
        change: impl FnOnce(&Tables) -> Result<T>,
    ) -> Result<T> {
        self.write_holding(gateways.into_iter().map(Lock::gateway).collect(), change)
    }

    fn write_holding<T>(&self, locks: Vec<Lock>, change: impl FnOnce(&Tables) -> Result<T>) -> Result<T> {
        let transaction = self.begin_writing(locks)?;
        let outcome = change(&self.0)?;
        transaction.commit()?;
        Ok(outcome)
    }
}

fn sqlite(database: Connection) -> Result<Engine> {
    sql::sqlite::tune(&database)?;
    Ok(Engine::Sqlite(database))
}
