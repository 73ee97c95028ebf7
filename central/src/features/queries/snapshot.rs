//! The store at one instant, as the query engine's [`DataSource`] of tables, readings and completeness.
//!
//! Each stream is a table, fed by one *source* at each gateway that has the stream. Readings are stored merged: a
//! *group* is one device's readings in one period of time, with exact totals and approximate values for each of
//! its *series* (measures). Readings may also be late or lost, so the engine asks what is `missing` from a window
//! of time, which depends in part on whether each gateway is online.

use std::cell::RefCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;

use anyhow::Result;
use weir_cdm::frame::Period;
use weir_cdm::policy::Policy;
use weir_cdm::time::Time;
use weir_query::source::{
    BlockSummary, CounterPolicy, DataSource, Device, Missing, SourceError, StoredGroup, Subject, Subtotal,
    SubtotalRequest, Table, TimedGroup, Visitor,
};
use weir_query::{Options, QueryError, Report, RowReceiver, Statement, Summary};

use super::{completeness, deletions};
use crate::database::{ReadTransaction, Reader, Store};
use crate::model::{GatewayRow, GatewayState};
use crate::repository::readings::Scanner;
use crate::repository::{deletion, gateways, series, sources, static_tables};

/// The store at one instant. Ingest goes on meanwhile.
pub struct Snapshot<'a> {
    db: &'a Reader,
    scanner: Scanner<'a>,
    now: Time,
    /// Whether a central would hear a gateway go offline.
    is_central_listening: bool,
    /// Whether the store is a replica that may lack what central has acknowledged.
    may_lag: bool,
    /// By source id, the running policies that counters have needed so far. `None` if central cannot read it.
    policies: RefCell<HashMap<i64, Option<Policy>>>,
    /// `None` if the snapshot lives in its caller's transaction.
    _transaction: Option<ReadTransaction<'a>>,
}

impl<'a> Snapshot<'a> {
    /// Begins a read transaction. Until the snapshot is dropped, every read on `store` sees the same instant.
    pub fn open(store: &'a Store, now: Time) -> Result<Self> {
        let transaction = store.begin_read()?;
        Ok(Self { _transaction: Some(transaction), ..Self::in_transaction(store, now)? })
    }

    /// Returns a view of the store inside a transaction that the caller has begun.
    pub(crate) fn in_transaction(db: &'a Reader, now: Time) -> Result<Self> {
        Ok(Self {
            db,
            scanner: Scanner::new(db),
            now,
            is_central_listening: db.is_central_listening()?,
            may_lag: db.may_lag()?,
            policies: RefCell::default(),
            _transaction: None,
        })
    }

    /// Answers a query.
    pub fn answer(&self, sql: &str, options: &Options<'_>) -> Result<Report, QueryError> {
        let mut report = Statement::new(sql).report(self, options)?;
        self.allow_for_lag(&mut report.answer.complete, &mut report.answer.missing);
        Ok(report)
    }

    /// Passes a statement's rows to `receiver` as they are produced.
    pub fn stream(
        &self,
        statement: &Statement<'_>,
        options: &Options<'_>,
        receiver: &mut dyn RowReceiver,
    ) -> Result<Summary, QueryError> {
        let mut summary = statement.stream(self, options, receiver)?;
        self.allow_for_lag(&mut summary.complete, &mut summary.missing);
        Ok(summary)
    }

    /// Returns the columns of a static table, without building its rows.
    pub(crate) fn static_columns(&self, name: &str) -> Result<Vec<weir_query::StaticColumn>, SourceError> {
        static_tables::columns(self.db, name).map_err(source_error)
    }

    /// On a replica that may lag, no answer is complete: the replica may not even know of the gateway or the import whose
    /// readings it lacks.
    fn allow_for_lag(&self, is_complete: &mut bool, missing: &mut Vec<Missing>) {
        if self.may_lag {
            *is_complete = false;
            missing.push(completeness::missing_from_replica());
        }
    }

    /// Returns the gateway as offline if it is stored as online, but no central would hear it go.
    pub(crate) fn with_known_state(&self, gateway: GatewayRow) -> GatewayRow {
        if gateway.state == GatewayState::Online && !self.is_central_listening {
            return GatewayRow { state: GatewayState::Offline, since: None, ..gateway };
        }
        gateway
    }

    fn read_counter_policy(&self, device: i64, measure: &str) -> Result<Option<CounterPolicy>> {
        let source = self.scanner.source_of_device(device)?;
        let mut policies = self.policies.borrow_mut();
        let policy = match policies.entry(source) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                let text = sources::running_policy(self.db, source)?;
                unknown.insert(text.and_then(|text| Policy::from_toml(&text).ok()))
            }
        };
        Ok(policy.as_ref().and_then(|policy| CounterPolicy::of(policy, measure)))
    }

    fn read_missing(&self, stream: &str, window: &Range<Time>) -> Result<Vec<Missing>> {
        let mut missing = Vec::new();
        let cleared_sources = deletion::cleared_sources(self.db, Some(stream))?;
        for source in sources::of_stream(self.db, stream)? {
            let gateway = self.with_known_state(gateways::require(self.db, &source.gateway)?);
            let cleared = cleared_sources.get(&source.id);
            if deletions::is_gone(&gateway, stream, cleared) {
                continue;
            }
            let (spans, losses) = deletions::spans_and_losses(self.db, &gateway, &source, cleared)?;
            missing.extend(completeness::missing(&gateway, stream, &spans, &losses, window, self.now));
        }
        Ok(missing)
    }
}

fn source_error(error: anyhow::Error) -> SourceError {
    SourceError(format!("cannot read the store: {error:#}"))
}

impl DataSource for Snapshot<'_> {
    fn tables(&self) -> Result<Vec<Table>, SourceError> {
        series::streams(self.db).map_err(source_error)
    }

    fn devices(&self, table: &str) -> Result<Vec<Device>, SourceError> {
        self.scanner.devices(table).map_err(source_error)
    }

    fn totals(
        &self,
        series: i64,
        window: Range<Time>,
        visit: Visitor<'_, BlockSummary>,
    ) -> Result<(), SourceError> {
        self.scanner.totals(series, window, visit).map_err(source_error)
    }

    fn row_counts(
        &self,
        device: i64,
        window: Range<Time>,
        visit: Visitor<'_, (Period, u32)>,
    ) -> Result<(), SourceError> {
        self.scanner.row_counts(device, window, visit).map_err(source_error)
    }

    fn groups(
        &self,
        device: i64,
        series: &[i64],
        window: Range<Time>,
        visit: Visitor<'_, StoredGroup>,
    ) -> Result<(), SourceError> {
        self.timed_groups(device, series, window, &mut |timed| visit(timed.group))
    }

    fn timed_groups(
        &self,
        device: i64,
        series: &[i64],
        window: Range<Time>,
        visit: Visitor<'_, TimedGroup>,
    ) -> Result<(), SourceError> {
        self.scanner.groups(device, series, window, visit).map_err(source_error)
    }

    fn subtotals(
        &self,
        request: &SubtotalRequest<'_>,
        visit: Visitor<'_, Subtotal>,
    ) -> Result<(), SourceError> {
        self.scanner.subtotals(request, visit).map_err(source_error)
    }

    fn latest_end(&self, subject: Subject, before: Time) -> Result<Option<Time>, SourceError> {
        self.scanner.latest_end(subject, before).map_err(source_error)
    }

    fn counter_policy(&self, device: i64, measure: &str) -> Result<Option<CounterPolicy>, SourceError> {
        self.read_counter_policy(device, measure).map_err(source_error)
    }

    fn static_tables(&self) -> Result<Vec<String>, SourceError> {
        static_tables::names(self.db).map_err(source_error)
    }

    fn static_table(&self, name: &str) -> Result<weir_query::StaticTable, SourceError> {
        static_tables::content(self.db, name).map_err(source_error)
    }

    fn deleted(&self, table: &str, window: Range<Time>) -> Result<Vec<Missing>, SourceError> {
        deletions::gaps(self.db, table, &window).map_err(source_error)
    }

    fn missing(&self, table: &str, window: Range<Time>) -> Result<Vec<Missing>, SourceError> {
        self.read_missing(table, &window).map_err(source_error)
    }
}
