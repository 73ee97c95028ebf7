//! The connection to central's store, which is an SQLite file or a PostgreSQL database.
//!
//! This layer runs SQL, and knows nothing of what the rows mean: the statements are in
//! [`repository`](crate::repository). A [`Store`] is one connection. By itself it is a [`Reader`].
//! Writing takes a [`Transaction`], which only [`Store::write`] and its siblings make. All that
//! differs between the two databases is behind the trait `Backend`.
//!
//! **To add a table**, put it in the next version's file in `schema/`. Write the types INTEGER, REAL,
//! TEXT, BLOB and WIDE (128 bits) in capitals. `id INTEGER PRIMARY KEY` numbers itself, and a flag is
//! an INTEGER. Both backends, backups and restores then have the table. PostgreSQL cannot index text
//! of over 2 kB, and reserves words such as `end`, `from`, `to`, `window`, `user`, `order` and `limit`.
//!
//! **To add a statement**, write a function in a repository. Mark parameters with `?` or `?1`, pass
//! them with `params!`, and keep to the SQL that both databases have:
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
//! A statement for many rows reads them from the table `given`; see [`Given`].
//!
//! **Concurrent writers.** Among all the centrals on a store, one [`Store::write`] runs at a time. On
//! PostgreSQL, ingest goes on beside it under [`Store::write_for`], so neither may write a column
//! that the other changes.

mod backend;
mod bulk;
mod failure;
mod given;
mod location;
mod postgres;
mod reader;
mod row;
mod schema;
mod space;
mod sqlite;
mod store;
#[cfg(test)]
mod tests;
mod transaction;
mod transfer;
mod value;

pub(crate) use backend::{Lock, PresenceLock};
pub use failure::is_retryable;
pub(crate) use failure::{FailureKind, StoreError};
pub(crate) use given::Given;
pub use location::Location;
pub(crate) use reader::Freshness;
pub use reader::Reader;
pub(crate) use row::{FromRow, Row};
pub(crate) use store::FILE_NAME;
pub use store::Store;
pub(crate) use transaction::ReadTransaction;
pub use transaction::Transaction;
pub(crate) use value::{Bind, Integers, Params, params};

/// "Weir" in ASCII. It marks an SQLite file as Weir's, and sets Weir's locks apart on PostgreSQL.
const APPLICATION_ID: i32 = 0x5765_6972;
