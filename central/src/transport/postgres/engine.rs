//! Describes and runs a session's queries, on the readings or on the system catalog, and gives their rows in batches.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use pgwire::api::Type;
use weir_query::{Column, Options, Parameter, QueryError, Row, RowReceiver, Statement};

use super::diagnostic::{Diagnostic, Result, SqlState};
use super::remarks::Remarks;
use super::system_catalog::{self, CatalogQuery, Identity};
use super::values::{Field, Value, postgres_type};
use crate::database::FailureKind;
use crate::features::queries::Snapshot;
use crate::model::BadRequest;
use crate::runtime::readers::{Engine, OutOfTime, Panicked};
use crate::runtime::streaming::{BatchSender, Batches, Stalled, StreamRunner, Terms};

/// A batch is sent once its rows take this much memory.
const BATCH_BYTES: usize = 128 << 10;

/// A part of a result.
#[derive(Default)]
pub struct Batch {
    /// The result's columns. Only the first batch has them.
    pub fields: Vec<Field>,
    pub rows: Vec<Vec<Value>>,
    /// `Some` in the last batch.
    pub notices: Option<Vec<Diagnostic>>,
}

/// What a statement takes and returns.
#[derive(Clone, Default)]
pub struct Description {
    pub parameters: Vec<Type>,
    pub fields: Vec<Field>,
}

/// A query with all that it needs of its session.
pub struct Request {
    pub sql: Arc<str>,
    pub parameters: Vec<Parameter>,
    pub identity: Identity,
    pub statement_timeout: Option<Duration>,
}

impl Request {
    /// Starts the query.
    pub fn run(self, runner: &Arc<StreamRunner>) -> Batches<Batch> {
        self.start(runner, true, |request, engine, sender| {
            let mut batcher =
                Batcher { engine, sender, batch: Batch::default(), bytes: 0, remarks: Remarks::default() };
            if system_catalog::is_system_query(&request.sql) {
                request.run_on_catalog(&mut batcher)?;
                return Ok(Batch { notices: Some(Vec::new()), ..batcher.batch });
            }
            let statement = Statement::postgres(&request.sql, &request.parameters);
            let summary =
                on_snapshot(engine, |snapshot, options| snapshot.stream(&statement, &options, &mut batcher))?;
            let notices = batcher.remarks.notices(summary.complete, &summary.missing, &summary.notices);
            Ok(Batch { notices: Some(notices), ..batcher.batch })
        })
    }

    /// Starts to check the query, without reading any readings. The only batch is its description.
    pub fn describe(self, runner: &Arc<StreamRunner>) -> Batches<Description> {
        self.start(runner, false, |request, engine, _| {
            if system_catalog::is_system_query(&request.sql) {
                let query = CatalogQuery::new(&request.sql).map_err(catalog_error)?;
                return Ok(Description {
                    parameters: query.parameter_types().to_vec(),
                    fields: query.fields(),
                });
            }
            let statement = Statement::postgres(&request.sql, &request.parameters);
            let description =
                on_snapshot(engine, |snapshot, options| statement.describe(snapshot, &options))?;
            Ok(Description {
                parameters: description.parameters.into_iter().map(postgres_type).collect(),
                fields: description.columns.iter().map(Field::from).collect(),
            })
        })
    }

    fn start<B: Send + 'static>(
        self,
        runner: &Arc<StreamRunner>,
        is_counted: bool,
        work: fn(&Self, &Engine<'_>, &BatchSender<B>) -> anyhow::Result<B>,
    ) -> Batches<B> {
        let lower_limit = self.statement_timeout.filter(|timeout| *timeout < runner.max_time());
        let terms = Terms { max_time: lower_limit.unwrap_or(runner.max_time()), is_counted };
        let request = Arc::new(self);
        runner.start(terms, move |engine, sender| {
            work(&request, engine, sender).map_err(|error| match lower_limit {
                Some(timeout) if error.is::<OutOfTime>() => {
                    let message = format!("the query ran past statement_timeout, {timeout:?}");
                    refusal(Diagnostic::error(SqlState::QUERY_CANCELED, message))
                }
                _ => error,
            })
        })
    }

    /// The rows go out in batches like any others, so that a large result that nobody takes counts as a waiting query.
    fn run_on_catalog(&self, batcher: &mut Batcher<'_>) -> anyhow::Result<()> {
        let engine = batcher.engine;
        let cancelled = engine.cancellation();
        let query = CatalogQuery::new(&self.sql).map_err(catalog_error)?;
        let mut tables = Vec::new();
        if query.lists_tables() {
            tables = engine.run(|snapshot, _| Ok(system_catalog::table_schemas(snapshot)?))?;
        }
        let rows = (query.run(&self.parameters, &tables, &self.identity, &cancelled))
            .map_err(|error| if cancelled() { engine.out_of_time() } else { catalog_error(error) })?;
        batcher.batch.fields = query.fields();
        // This breaks off only once nobody listens.
        let _ = rows.into_iter().try_for_each(|row| batcher.push(row));
        Ok(())
    }
}

/// Gives a catalog query's error its SQLSTATE.
fn catalog_error(error: anyhow::Error) -> anyhow::Error {
    if error.is::<Panicked>() {
        return error;
    }
    let known = error
        .downcast_ref::<Diagnostic>()
        .cloned()
        .or_else(|| error.downcast_ref::<QueryError>().map(Into::into));
    refusal(known.unwrap_or_else(|| {
        Diagnostic::error(SqlState::SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION, format!("{error:#}"))
    }))
}

/// Does what [`Engine::run`] does, and keeps the SQLSTATE of a failure that is the query's own fault.
fn on_snapshot<T>(
    engine: &Engine<'_>,
    work: impl FnOnce(&Snapshot<'_>, Options<'_>) -> Result<T, QueryError>,
) -> anyhow::Result<T> {
    let outcome = engine.run(|snapshot, options| match work(snapshot, options) {
        Err(error) if error.is_users_fault() && !matches!(error, QueryError::Cancelled) => Ok(Err(error)),
        outcome => outcome.map(Ok),
    });
    outcome?.map_err(|error| refusal((&error).into()))
}

/// Marks an error as the query's own, so that it is not held against the replica.
fn refusal(diagnostic: Diagnostic) -> anyhow::Error {
    anyhow::Error::new(diagnostic).context(BadRequest("the query is refused".into()))
}

/// Returns what the client is told of a query's failure, and logs a failure that is not the client's.
pub fn diagnose(error: &anyhow::Error) -> Diagnostic {
    if let Some(diagnostic) = error.downcast_ref::<Diagnostic>() {
        return diagnostic.clone();
    }
    if error.is::<OutOfTime>() || error.is::<Stalled>() {
        return Diagnostic::error(SqlState::QUERY_CANCELED, format!("{error:#}"));
    }
    tracing::error!("a query failed: {error:#}");
    let code = match FailureKind::of(error) {
        Some(FailureKind::Transient) => SqlState::INSUFFICIENT_RESOURCES,
        Some(FailureKind::BadData) => SqlState::DATA_EXCEPTION,
        Some(FailureKind::Full) => SqlState::DISK_FULL,
        Some(FailureKind::Unreadable) => SqlState::IO_ERROR,
        None => SqlState::INTERNAL_ERROR,
    };
    Diagnostic::error(code, format!("{error:#}"))
}

/// Gathers the engine's rows into batches.
struct Batcher<'a> {
    engine: &'a Engine<'a>,
    sender: &'a BatchSender<Batch>,
    batch: Batch,
    bytes: usize,
    remarks: Remarks,
}

impl Batcher<'_> {
    /// Adds a row, and sends the batch if it is full. Returns `Break` if the query has been cancelled.
    fn push(&mut self, values: Vec<Value>) -> ControlFlow<()> {
        self.bytes += size_of::<Vec<Value>>() + values.iter().map(Value::bytes).sum::<usize>();
        self.batch.rows.push(values);
        if self.bytes < BATCH_BYTES {
            return ControlFlow::Continue(());
        }
        self.bytes = 0;
        self.sender.send(self.engine, std::mem::take(&mut self.batch))
    }
}

impl RowReceiver for Batcher<'_> {
    fn columns(&mut self, columns: &[Column]) {
        self.batch.fields = columns.iter().map(Field::from).collect();
        self.remarks = Remarks::new(columns);
    }

    fn row(&mut self, row: Row) -> ControlFlow<()> {
        self.remarks.observe(&row);
        // The cells' own vector is several times as large, and collecting could keep it.
        let mut values = Vec::with_capacity(row.cells.len());
        values.extend(row.cells.into_iter().map(Value::from));
        self.push(values)
    }
}
