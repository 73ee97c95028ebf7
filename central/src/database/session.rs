//! The engine for several centrals: a connection to PostgreSQL, made again when it breaks.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::task::block_in_place;
use tokio_postgres::Statement;
use tokio_postgres::error::{Severity, SqlState};
use tokio_postgres::types::ToSql;

use super::client::{Calls, Client, TimedOut};
use super::dialect;
use super::months::Partition;
use super::value::Value;
use crate::store::location::Server;
use crate::store::{FailureKind, StoreError};

/// Each statement is written for an index, which statistics of a young table would talk the planner
/// out of. A commit has to be durable, because a gateway may forget a frame once it is acknowledged.
const SETTINGS: &str =
    "SET search_path = weir; SET enable_seqscan = off; SET jit = off; SET client_min_messages = error;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";
const MOST_APPENDED_BYTES: usize = 4 << 20;
/// For each statement of a migration, which may have to index a large table.
const MIGRATION_TIMEOUT: Duration = Duration::from_secs(3_600);

#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    InTransaction,
    /// The server would answer COMMIT by rolling back, and call that a success.
    Failed,
}

pub struct Session {
    server: Server,
    client: Option<Client>,
    /// How often it has connected.
    pub number: u64,
    /// Whether the server took no writes when the connection was made, as a replica does not.
    pub is_read_only: bool,
    state: State,
    /// How long the server may work on one statement, its waits for locks included.
    statement_timeout: Duration,
    statements: HashMap<String, Statement>,
    /// For each table, the columns of the rows that are yet to be sent.
    appended: BTreeMap<String, Vec<Vec<Value<'static>>>>,
    appended_bytes: usize,
    tables: HashMap<String, Target>,
}

/// A table that rows are appended to.
struct Target {
    insert: Statement,
    /// The column that it is partitioned by.
    period: Option<usize>,
    partitions: Vec<Partition>,
}

impl Session {
    pub fn open(server: Server) -> Result<Self> {
        let mut session = Self {
            statement_timeout: server.reply_timeout,
            server,
            is_read_only: false,
            client: None,
            number: 0,
            state: State::Idle,
            statements: HashMap::new(),
            appended: BTreeMap::new(),
            appended_bytes: 0,
            tables: HashMap::new(),
        };
        let encoding = session.query("SELECT current_setting('server_encoding')", &[])?;
        let encoding: &str = encoding[0].get(0);
        ensure!(encoding == "UTF8", "its encoding is {encoding}; create the database with ENCODING 'UTF8'");
        Ok(session)
    }

    pub fn run(&mut self, sql: &str, values: &[Value<'_>]) -> Result<usize> {
        self.call(false, |session| {
            let statement = session.prepared(sql, values)?;
            Ok(session.client()?.execute(&statement, &references(values))? as usize)
        })
    }

    pub fn query(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Vec<tokio_postgres::Row>> {
        self.call(sql.starts_with("SELECT"), |session| {
            let statement = session.prepared(sql, values)?;
            session.client()?.query(&statement, &references(values))
        })
    }

    pub fn batch(&mut self, sql: &str) -> Result<()> {
        self.call(false, |session| session.client()?.batch(sql))
    }

    pub fn begin(&mut self, sql: &str) -> Result<()> {
        ensure!(self.state == State::Idle, "a transaction cannot begin inside another");
        let begun = self.call(true, |session| session.client()?.batch(sql));
        self.state = State::InTransaction;
        begun.inspect_err(|_| self.roll_back())
    }

    /// Gives the statements in the rest of this transaction the time that a migration needs.
    pub fn allow_migration(&mut self) -> Result<()> {
        self.statement_timeout = MIGRATION_TIMEOUT;
        self.batch(&format!("SET LOCAL statement_timeout = {}", MIGRATION_TIMEOUT.as_millis()))
    }

    pub fn commit(&mut self) -> Result<()> {
        ensure!(self.state == State::InTransaction, "a statement failed, so nothing was committed");
        self.batch("COMMIT")?;
        self.end_transaction();
        Ok(())
    }

    pub fn roll_back(&mut self) {
        if self.undo("ROLLBACK").is_err() {
            self.disconnect();
        }
        self.end_transaction();
    }

    fn end_transaction(&mut self) {
        self.state = State::Idle;
        self.statement_timeout = self.server.reply_timeout;
    }

    pub fn undo(&mut self, sql: &str) -> Result<()> {
        self.appended.clear();
        self.appended_bytes = 0;
        self.tables.values_mut().for_each(|table| table.partitions.clear());
        self.batch(sql)?;
        self.state = State::InTransaction;
        Ok(())
    }

    /// Rows go to the server together, before the next statement.
    pub fn append(&mut self, table: &str, row: Vec<Value<'_>>) -> Result<()> {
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
        if self.state == State::Idle || self.appended_bytes > MOST_APPENDED_BYTES {
            self.flush()
        } else {
            Ok(())
        }
    }

    fn flush(&mut self) -> Result<()> {
        self.call(false, |_| Ok(()))
    }

    /// What is `repeatable` is tried once more if an idle connection turns out to have broken.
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

    fn client(&mut self) -> Result<Calls<'_>> {
        // The server's own limit comes first, so that it stops its work and the connection survives.
        let limit = self.statement_timeout + self.statement_timeout / 4;
        if self.client.is_none() && self.state == State::Idle {
            let client = Client::connect(&self.server)?;
            let (calls, milliseconds) = (client.within(limit), self.statement_timeout.as_millis());
            calls.batch(&format!("SET statement_timeout = {milliseconds}; {SETTINGS}"))?;
            self.is_read_only =
                calls.is_true("SELECT current_setting('transaction_read_only') = 'on'", &[])?;
            self.number += 1;
            self.client = Some(client);
        }
        let client = self.client.as_ref();
        Ok(client
            .with_context(|| StoreError::transient("the connection to the database broke"))?
            .within(limit))
    }

    fn disconnect(&mut self) {
        if let Some(client) = self.client.take() {
            block_in_place(|| client.close());
        }
        self.statements.clear();
        self.tables.clear();
    }

    fn prepared(&mut self, sql: &str, values: &[Value<'_>]) -> Result<Statement> {
        if let Some(statement) = self.statements.get(sql) {
            return Ok(statement.clone());
        }
        let types: Vec<_> = values.iter().map(|value| value.kind().in_postgres()).collect();
        let statement = self.client()?.prepare(&dialect::statement_for_postgres(sql), &types)?;
        self.statements.insert(sql.into(), statement.clone());
        Ok(statement)
    }

    fn send_appended(&mut self) -> Result<()> {
        self.appended_bytes = 0;
        for (table, columns) in std::mem::take(&mut self.appended) {
            let known = self.tables.remove(&table);
            let client = self.client()?;
            let mut target = known.map_or_else(|| Target::find(&client, &table), Ok)?;
            for value in target.period.map_or(&[][..], |column| &columns[column]) {
                if let Value::Integer(period) = value
                    && !target.partitions.iter().any(|partition| partition.periods.contains(period))
                {
                    let partition = Partition::holding(*period)?;
                    partition.ensure(&client, &table)?;
                    target.partitions.push(partition);
                }
            }
            client.execute(&target.insert, &references(&columns))?;
            self.tables.insert(table, target);
        }
        Ok(())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.disconnect();
    }
}

impl Target {
    fn find(client: &Calls<'_>, table: &str) -> Result<Self> {
        let select = client.prepare(&format!("SELECT * FROM {table}"), &[])?;
        let columns = select.columns();
        let arrays: Vec<_> = columns
            .iter()
            .zip(1..)
            .map(|(column, number)| format!("${number}::{}[]", column.type_()))
            .collect();
        let kind = "SELECT relkind = 'p' FROM pg_class WHERE oid = to_regclass($1)";
        let partitioned = client.is_true(kind, &[&table])?;
        Ok(Self {
            insert: client
                .prepare(&format!("INSERT INTO {table} SELECT * FROM unnest({})", arrays.join(", ")), &[])?,
            period: columns.iter().position(|column| partitioned && column.name() == "period"),
            partitions: Vec::new(),
        })
    }
}

fn references<T: ToSql + Sync>(values: &[T]) -> Vec<&(dyn ToSql + Sync)> {
    values.iter().map(|value| value as _).collect()
}

/// Whether the connection is of no more use. One that is read-only may lead to a replica, where a
/// new one would reach the primary.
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
