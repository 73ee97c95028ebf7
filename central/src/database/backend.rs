//! The [`Backend`] trait, which lists everything that SQLite and PostgreSQL do differently.

use std::fs::File;
use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;

use super::given::Given;
use super::row::Row;
use super::value::Value;

/// Is given each row of a query's result, and may end the query early.
pub(super) type RowVisitor<'a> = &'a mut dyn FnMut(&Row<'_>) -> Result<ControlFlow<()>>;

/// A lock that a write transaction holds until it ends.
///
/// Only PostgreSQL takes these, as advisory locks. SQLite has one writer at a time anyway. Locks are
/// taken in the order of the variants, so that no two writers wait for each other.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lock {
    /// Held by every writer except ingest and the renewal of a lease.
    Writer,
    /// Held to change which centrals are members of the cluster.
    ChangeMembership,
    /// The shared form of `ChangeMembership`: many may hold it, and the membership stays as it is.
    KeepMembership,
    /// Held to delete what gateways share, which an import may be using.
    NoImports,
    /// The shared form of `NoImports`, which every import of a file holds.
    Import,
    /// Covers everything that is stored of the gateways whose ids have this hash.
    Gateway(i32),
    /// Held to add a dimension or a measure, or to change a unit. Gateways share those rows, so two centrals that wrote
    /// them in different orders would otherwise wait for each other.
    ///
    /// Nobody takes it while a file is being imported. The import, or a writer that waits for one of its rows, would
    /// hold it for minutes, and stop every central that meets any new column.
    Columns,
    /// Held to migrate the schema or to add a partition.
    Schema,
}

impl Lock {
    pub(crate) fn gateway(id: &str) -> Self {
        Self::Gateway(crc32fast::hash(id.as_bytes()) as i32 & i32::MAX)
    }
}

/// Tells other processes that a central is listening to its gateways, for as long as it is held.
///
/// It is a lock on a file beside an SQLite store, so it ends with its process however that ends.
pub(crate) struct PresenceLock {
    /// `None` for a store that needs no such file.
    pub(super) _file: Option<File>,
}

/// Whose tables a database holds.
pub(super) enum Contents {
    Empty,
    Weir { version: usize },
    OtherProgram,
}

/// One connection to a database. Statements are in SQLite's dialect, and a backend translates them.
pub(super) trait Backend: Send {
    // Statements.

    /// Runs statements that have no parameters.
    fn batch(&self, sql: &str) -> Result<()>;

    /// Runs a statement, and returns the number of rows that it changed.
    fn execute(&self, sql: &str, values: &[Value<'_>]) -> Result<usize>;

    /// Runs a query. `visit` may run other statements on this connection.
    fn query(&self, sql: &str, values: &[Value<'_>], visit: RowVisitor<'_>) -> Result<()>;

    /// Runs a statement that reads the table `given`, which has at least one row, and visits all its result.
    fn query_for(
        &self,
        given: &Given,
        sql: &str,
        visit: &mut dyn FnMut(&Row<'_>) -> Result<()>,
    ) -> Result<()>;

    /// Returns rising ids, which `table` has never had, for `count` rows. They must be inserted before this is called again.
    fn next_ids(&self, table: &str, count: usize) -> Result<Vec<i64>>;

    /// Runs an INSERT of one row, and returns the `id` that the row got.
    fn insert(&self, sql: &str, values: &[Value<'_>]) -> Result<i64>;

    /// Inserts a whole row. The backend may hold it back until the next statement.
    fn append(&self, table: &str, row: Vec<Value<'_>>) -> Result<()>;

    /// Returns whether [`Backend::query`] reads rows one by one, and not all into memory first.
    fn streams_rows(&self) -> bool;

    /// Returns the operator and right side of a test for membership in the list that a parameter holds.
    fn in_list_sql(&self, parameter: &str) -> String;

    /// Returns an SQL expression whose value differs between transactions that are open at once.
    fn transaction_id_sql(&self) -> &'static str;

    // Transactions. A `begin_` method that fails leaves no transaction open.

    /// Begins a transaction that only reads, and sees the store at one instant.
    fn begin_read(&self) -> Result<()>;

    /// Begins a transaction that writes, and takes `locks` in the order given.
    fn begin_write(&self, locks: &[Lock]) -> Result<()>;

    /// Waits for one more lock.
    fn lock(&self, lock: Lock) -> Result<()>;

    /// Takes a lock if it is free, and returns whether it was.
    fn try_lock(&self, lock: Lock) -> Result<bool>;

    fn commit(&self) -> Result<()>;

    fn roll_back(&self);

    /// Undoes all that followed a savepoint, and releases it. The transaction stays usable.
    fn roll_back_to(&self, savepoint: &str) -> Result<()>;

    // The schema.

    fn contents(&self) -> Result<Contents>;

    fn table_names(&self) -> Result<Vec<String>>;

    /// Returns this database's name for a column type, given SQLite's name for it.
    fn column_type(&self, sqlite_type: &str) -> String;

    /// Inside a write transaction: waits for any other central's migration, and keeps others out.
    fn prepare_migration(&self) -> Result<()>;

    /// Takes the schema to `version` from the one before. `sql` is that version's file in `schema/`.
    fn migrate_to(&self, version: usize, sql: &str) -> Result<()>;

    /// Ends the migration to version 2, in the transaction that then drops the tables of version 1's readings. After this,
    /// nothing of Weir's own depends on those tables.
    fn finish_migration(&self) -> Result<()>;

    /// Lets reads go on while another connection writes. A transaction must not be open.
    fn enable_concurrent_reads(&self) -> Result<()>;

    // Copying a store.

    /// Inside a transaction: runs a query whose result may be too large for memory.
    fn query_large(&self, sql: &str, visit: &mut dyn FnMut(&Row<'_>) -> Result<()>) -> Result<()>;

    /// Inside a transaction: gives its further statements as much time as those of a migration have.
    fn allow_long_statements(&self) -> Result<()>;

    /// Returns a query for the state of the counter that numbers a table's rows.
    fn id_counter_sql(&self, table: &str) -> String;

    /// Makes a table number its next row `id + 1`.
    fn set_last_id(&self, table: &str, id: i64) -> Result<()>;

    /// Leaves the store in a form that can be read where it cannot be written.
    fn seal(&self) -> Result<()>;

    // Free space. A transaction must not be open.

    /// Returns false if some remain, because a lock was not to be had within `patience`.
    fn drop_empty_partitions(&self, patience: Duration) -> Result<bool>;

    /// Returns free space to the file system. Only if `is_exclusive` may it keep others out for long.
    fn reclaim_space(&self, is_exclusive: bool) -> Result<()>;

    // Other users of the store.

    /// Returns whether the store is PostgreSQL, the only kind that several centrals can share.
    fn is_on_postgres(&self) -> bool;

    /// Returns a number that rises each time that the connection is made again.
    fn connection_number(&self) -> u64;

    /// Returns whether the connection leads to a server that takes no writes, such as a replica.
    fn is_read_only(&self) -> bool;

    /// Returns `None` if another process holds the lock at this moment.
    fn lock_presence(&self) -> Result<Option<PresenceLock>>;

    /// Returns whether every gateway is owned by a central that is alive.
    fn is_central_present(&self) -> Result<bool>;
}
