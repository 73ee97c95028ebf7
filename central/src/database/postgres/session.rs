//! A connection to PostgreSQL that is made again when it breaks, though never inside a transaction.
//!
//! The session tracks the state of the transaction, caches prepared statements, and buffers appended
//! rows so that they reach the server in bulk.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::task::block_in_place;
use tokio_postgres::Statement;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::ToSql;

use super::client::{Client, TimedClient, TimedOut};
use super::dialect;
use super::partitions::Partition;
use super::server::Server;
use crate::database::failure::{FailureKind, StoreError};
use crate::database::value::Value;

/// The settings of each new connection. Sequential scans are off because every statement is written
/// for an index, which the planner would pass over while a table is still small. A commit has to be
/// durable, because a gateway may forget a frame once it is acknowledged.
const SETTINGS: &str =
    "SET search_path = weir; SET enable_seqscan = off; SET jit = off; SET client_min_messages = warning;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
/// A transaction that has written nothing does not wait for a synchronous standby. Yet it may have found frames stored,
/// by a commit that never reached the standby, and they are then acknowledged. Locking a row is a write that holds up
/// nobody, and the standby confirms it only after all that came before.
const COMMIT: &str = "SELECT FROM weir_store
    WHERE txid_current_if_assigned() IS NULL AND current_setting('synchronous_standby_names') != '' FOR KEY SHARE;
    COMMIT";
/// Buffered rows are sent once they take this much memory.
const MAX_APPENDED_BYTES: usize = 4 << 20;
/// The limit on each statement of a migration, which may have to index a large table.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(3_600);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    InTransaction,
    /// A statement of the transaction has failed. The server would answer COMMIT by rolling back, and
    /// report success.
    Failed,
}

pub(super) struct Session {
    server: Server,
    /// `None` until the first statement, and after the connection has broken.
    client: Option<Client>,
    /// How many times the session has connected.
    pub connection_number: u64,
    /// Whether the server refused writes when the connection was made, as a replica does.
    pub is_read_only: bool,
    state: State,
    /// How long the server may work on one statement, its waits for locks included.
    statement_timeout: Duration,
    /// Prepared statements, by their SQL.
    statements: HashMap<String, Statement>,
    /// For each table, the columns of the rows that are yet to be sent.
    appended: BTreeMap<String, Vec<Vec<Value<'static>>>>,
    appended_bytes: usize,
    append_targets: HashMap<String, AppendTarget>,
    cursors_declared: u64,
}

/// What the session has learnt of a table that rows are appended to.
struct AppendTarget {
    /// Inserts many rows, given as one array for each column.
    insert: Statement,
    /// The indexes of the columns `aged` and `period`, if the table is partitioned.
    partition_columns: Option<(usize, usize)>,
    /// The partitions that this transaction has made sure of. Once it ends, any connection may drop them.
    partitions: Vec<Partition>,
}

impl Session {
    pub(super) fn open(server: Server) -> Result<Self> {
        let mut session = Self {
            statement_timeout: server.reply_timeout,
            server,
            is_read_only: false,
            client: None,
            connection_number: 0,
            state: State::Idle,
            statements: HashMap::new(),
            appended: BTreeMap::new(),
            appended_bytes: 0,
            append_targets: HashMap::new(),
            cursors_declared: 0,
        };
        let encoding = session.query("SELECT current_setting('server_encoding')", &[])?;
        let encoding: &str = encoding[0].get(0);
        ensure!(encoding == "UTF8", "its encoding is {encoding}; create the database with ENCODING 'UTF8'");
        Ok(session)
    }

    /// Runs a statement, and returns the number of rows that it changed.
    pub(super) fn execute(&mut self, sql: &str, values: &[Value<'_>]) -> Result<usize> {
        self.call(false, |session| {
            let statement = session.prepared(sql, values)?;
            Ok(session.client()?.execute(&statement, &references(values))? as usize)
        })
    }

    pub(super) fn query(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Vec<tokio_postgres::Row>> {
        self.call(sql.starts_with("SELECT"), |session| {
            let statement = session.prepared(sql, values)?;
            session.client()?.query(&statement, &references(values))
        })
    }

    /// Runs a statement whose parameters are arrays, and which casts each to its type.
    pub(super) fn query_with_arrays(
        &mut self,
        sql: &str,
        arrays: &[Vec<Value<'_>>],
    ) -> Result<Vec<tokio_postgres::Row>> {
        self.call(false, |session| {
            let statement = session.prepared(sql, &[])?;
            session.client()?.query(&statement, &references(arrays))
        })
    }

    pub(super) fn batch(&mut self, sql: &str) -> Result<()> {
        self.call(false, |session| session.client()?.batch(sql))
    }

    /// Runs a query that is not worth preparing, and returns whether it gave a row.
    pub(super) fn finds_row(&mut self, sql: &str) -> Result<bool> {
        self.call(true, |session| session.client()?.finds_row(sql))
    }

    /// Returns a name that no cursor of this session has had.
    pub(super) fn new_cursor_name(&mut self) -> String {
        self.cursors_declared += 1;
        format!("cursor_{}", self.cursors_declared)
    }

    /// Runs `sql`, which begins a transaction. If that fails, no transaction is left open.
    pub(super) fn begin(&mut self, sql: &str) -> Result<()> {
        ensure!(self.state == State::Idle, "a transaction cannot begin inside another");
        let begun = self.call(true, |session| session.client()?.batch(sql));
        self.state = State::InTransaction;
        begun.inspect_err(|_| self.roll_back())
    }

    /// Gives the statements in the rest of this transaction the time that a migration needs.
    pub(super) fn allow_migration(&mut self) -> Result<()> {
        self.statement_timeout = MIGRATION_TIMEOUT;
        self.batch(&format!("SET LOCAL statement_timeout = {}", MIGRATION_TIMEOUT.as_millis()))
    }

    /// Outside a transaction: gives statements the time that a migration needs, or their usual time again.
    pub(super) fn set_long_statements(&mut self, are_long: bool) -> Result<()> {
        self.statement_timeout = if are_long { MIGRATION_TIMEOUT } else { self.server.reply_timeout };
        self.batch(&format!("SET statement_timeout = {}", self.statement_timeout.as_millis()))
    }

    /// After a failure, the transaction may have been committed all the same.
    pub(super) fn commit(&mut self) -> Result<()> {
        ensure!(self.state == State::InTransaction, "a statement failed, so nothing was committed");
        self.call(false, |session| session.client()?.commit(COMMIT))?;
        self.end_transaction();
        Ok(())
    }

    pub(super) fn roll_back(&mut self) {
        if self.undo("ROLLBACK").is_err() {
            self.disconnect();
        }
        self.end_transaction();
    }

    fn end_transaction(&mut self) {
        self.state = State::Idle;
        self.statement_timeout = self.server.reply_timeout;
        self.forget_partitions();
    }

    fn forget_partitions(&mut self) {
        self.append_targets.values_mut().for_each(|table| table.partitions.clear());
    }

    /// Runs `sql`, which rolls back the transaction or a part of it, and forgets the buffered rows.
    pub(super) fn undo(&mut self, sql: &str) -> Result<()> {
        self.appended.clear();
        self.appended_bytes = 0;
        // The rollback may remove partitions that the transaction created.
        self.forget_partitions();
        self.batch(sql)?;
        self.state = State::InTransaction;
        Ok(())
    }

    /// Buffers a row. Buffered rows go to the server together, before the next statement.
    pub(super) fn append(&mut self, table: &str, row: Vec<Value<'_>>) -> Result<()> {
        let columns = self.appended.entry(table.into()).or_insert_with(|| vec![Vec::new(); row.len()]);
        for (column, value) in columns.iter_mut().zip(row) {
            self.appended_bytes += size_of::<Value<'_>>()
                + match &value {
                    Value::Text(text) => text.len(),
                    Value::Blob(bytes) => bytes.len(),
                    _ => 0,
                };
            column.push(value.into_owned());
        }
        if self.state == State::Idle || self.appended_bytes > MAX_APPENDED_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.call(false, |_| Ok(()))
    }

    /// Sends the buffered rows, and runs `action`. Outside a transaction, an action that is `repeatable`
    /// is tried once more on a new connection if the old one turns out to have broken.
    fn call<T>(&mut self, repeatable: bool, action: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        // The client runs a runtime of its own, which cannot be done on an async thread.
        block_in_place(|| {
            let may_repeat = repeatable && self.state == State::Idle && self.client.is_some();
            let outcome = self.send_appended().and_then(|()| action(self));
            let Err(error) = &outcome else { return outcome };
            if self.state == State::InTransaction {
                self.state = State::Failed;
            }
            if is_fatal(error) {
                self.disconnect();
                if may_repeat && !error.is::<TimedOut>() {
                    return self.call(false, action);
                }
            }
            outcome
        })
    }

    /// Returns the client, after connecting if there is no connection and no transaction is open.
    fn client(&mut self) -> Result<TimedClient<'_>> {
        // The server's own limit comes first, so that it stops its work and the connection survives.
        let limit = self.statement_timeout + self.statement_timeout / 4;
        if self.client.is_none() && self.state == State::Idle {
            let client = Client::connect(&self.server)?;
            let timed = client.with_timeout(limit);
            let milliseconds = self.statement_timeout.as_millis();
            timed.batch(&format!("SET statement_timeout = {milliseconds}; {SETTINGS}"))?;
            self.is_read_only =
                timed.is_true("SELECT current_setting('transaction_read_only') = 'on'", &[])?;
            self.connection_number += 1;
            self.client = Some(client);
        }
        let client = self.client.as_ref();
        Ok(client
            .with_context(|| StoreError::transient("the connection to the database broke"))?
            .with_timeout(limit))
    }

    fn disconnect(&mut self) {
        if let Some(client) = self.client.take() {
            block_in_place(|| client.close());
        }
        self.statements.clear();
        self.append_targets.clear();
    }

    fn prepared(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let types: Vec<_> = values.iter().map(|value| value.value_type().in_postgres()).collect();
        let statement = self.client()?.prepare(&dialect::translate_statement(sql), &types)?;
        self.statements.insert(sql.into(), statement.clone());
        Ok(statement)
    }

    /// Inserts the buffered rows with one statement for each table, creating the partitions that they need.
    fn send_appended(&mut self) -> Result<()> {
        self.appended_bytes = 0;
        for (table, columns) in std::mem::take(&mut self.appended) {
            let known = self.append_targets.remove(&table);
            let client = self.client()?;
            let mut target = known.map_or_else(|| AppendTarget::find(&client, &table), Ok)?;
            target.ensure_partitions(&client, &table, &columns)?;
            client.execute(&target.insert, &references(&columns))?;
            self.append_targets.insert(table, target);
        }
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.disconnect();
    }
}

impl AppendTarget {
    fn find(client: &TimedClient<'_>, table: &str) -> Result<Self> {
        let select = client.prepare(&format!("SELECT * FROM {table}"), &[])?;
        let columns = select.columns();
        let arrays: Vec<_> = columns
            .iter()
            .zip(1..)
            .map(|(column, number)| format!("${number}::{}[]", column.type_()))
            .collect();
        let kind = "SELECT relkind = 'p' FROM pg_class WHERE oid = to_regclass($1)";
        let partitioned = client.is_true(kind, &[&table])?;
        let position = |name: &str| columns.iter().position(|column| partitioned && column.name() == name);
        Ok(Self {
            insert: client
                .prepare(&format!("INSERT INTO {table} SELECT * FROM unnest({})", arrays.join(", ")), &[])?,
            partition_columns: position("aged").zip(position("period")),
            partitions: Vec::new(),
        })
    }

    fn ensure_partitions(
        &mut self,
        client: &TimedClient<'_>,
        table: &str,
        columns: &[Vec<Value<'_>>],
    ) -> Result<()> {
        let Some((aged, period)) = self.partition_columns else { return Ok(()) };
        for key in columns[aged].iter().zip(&columns[period]) {
            if let (&Value::Integer(aged), &Value::Integer(period)) = key
                && !self.partitions.iter().any(|partition| partition.holds(aged, period))
            {
                let partition = Partition::holding(aged, period)?;
                partition.ensure(client, table)?;
                self.partitions.push(partition);
            }
        }
        Ok(())
    }
}

fn references<T: ToSql + Sync>(values: &[T]) -> Vec<&(dyn ToSql + Sync)> {
    values.iter().map(|value| value as _).collect()
}

/// Returns whether an error makes the connection useless. A connection that refuses a write counts,
/// because it may lead to a replica where a new one would reach the primary.
fn is_fatal(error: &anyhow::Error) -> bool {
    let Some(cause) = error.downcast_ref::<tokio_postgres::Error>() else { return error.is::<TimedOut>() };
    match cause.as_db_error() {
        Some(refusal) => {
            refusal.parsed_severity() != Some(Severity::Error)
                || *refusal.code() == SqlState::READ_ONLY_SQL_TRANSACTION
        }
        None => FailureKind::of(error) == Some(FailureKind::Transient),
    }
}
