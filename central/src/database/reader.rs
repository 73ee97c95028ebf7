//! Reading the store. A function that only reads takes a [`Reader`].

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;

use super::backend::Backend;
use super::failure::FailureKind;
use super::row::{FromRow, Row};
use super::value::Params;

/// What a connection has been told of how its server compares with the primary.
#[derive(Clone, Copy)]
pub(crate) enum Freshness {
    /// Nothing. The server may be the primary itself.
    Unchecked,
    /// It has all that the primary had a moment ago. Centrals' locks show only on the primary, so it was asked for them.
    CaughtUp {
        is_central_listening: bool,
    },
    MayLag,
}

/// The reading half of a connection. Both a store and a transaction dereference to it.
///
/// Outside a transaction, each statement sees the store as it is at that moment.
pub struct Reader {
    pub(super) backend: Box<dyn Backend>,
    /// For each table that an earlier version's store lacks, a subquery that has its columns and no rows.
    pub(super) empty_tables: BTreeMap<String, String>,
    /// See [`Reader::v1_suffix`].
    pub(super) v1_suffix: Option<&'static str>,
    pub(super) read_failure: Cell<Option<FailureKind>>,
    statements_run: Cell<u64>,
    may_have_missed_messages: Cell<bool>,
    freshness: Cell<Freshness>,
}

impl Reader {
    pub(super) fn new(backend: Box<dyn Backend>) -> Self {
        Self {
            backend,
            empty_tables: BTreeMap::new(),
            v1_suffix: None,
            read_failure: Cell::new(None),
            statements_run: Cell::new(0),
            may_have_missed_messages: Cell::new(false),
            freshness: Cell::new(Freshness::Unchecked),
        }
    }

    /// Returns how many statements have been run on this connection. One for many rows counts once. Appended rows do not
    /// count, as they go with the next statement, and nor do the beginning and the end of a transaction.
    pub fn statements_run(&self) -> u64 {
        self.statements_run.get()
    }

    /// Counts a statement, and returns the backend to run it.
    pub(super) fn for_statement(&self) -> &dyn Backend {
        self.statements_run.set(self.statements_run.get() + 1);
        &*self.backend
    }

    /// Gives `visit` each row of a query's result, until it breaks. `visit` may run other statements.
    pub(crate) fn each(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let outcome = params.values().and_then(|values| self.for_statement().query(sql, &values, &mut visit));
        outcome.inspect_err(|error| self.read_failure.set(FailureKind::of(error)))
    }

    /// Returns all the rows of a query's result.
    pub(crate) fn all<T: FromRow>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        self.each(sql, params, |row| {
            rows.push(T::from_row(row)?);
            Ok(ControlFlow::Continue(()))
        })?;
        Ok(rows)
    }

    /// Returns the first row of a query's result. The others are read too, so the query should limit them.
    pub(crate) fn first<T: FromRow>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        Ok(self.all(sql, params)?.into_iter().next())
    }

    /// Returns whether a query that selects an integer finds any row.
    pub(crate) fn exists(&self, sql: &str, params: impl Params) -> Result<bool> {
        Ok(self.first::<i64>(sql, params)?.is_some())
    }

    /// Returns whether [`Reader::each`] reads rows one by one. If not, a long scan has to ask for pages.
    pub(crate) fn streams_rows(&self) -> bool {
        self.backend.streams_rows()
    }

    /// Returns what to write after FROM or JOIN: the table's name, or an empty table if the store lacks it.
    ///
    /// A backup, a replica or an older central's store is read without being migrated. Later versions
    /// of the schema only add tables, so a query names each of those tables through this method.
    pub(crate) fn table_or_empty<'a>(&'a self, table: &'a str) -> &'a str {
        self.empty_tables.get(table).map_or(table, String::as_str)
    }

    /// Returns what to write after a column to test whether its value is in a list. The `parameter`, such as `?1`, takes
    /// an [`Integers`](super::Integers).
    pub(crate) fn in_list(&self, parameter: &str) -> String {
        self.backend.in_list_sql(parameter)
    }

    /// If the store has its readings in the tables of version 1, returns what the names of those end with: nothing
    /// before its migration has begun, and `_v1` after that.
    pub(crate) fn v1_suffix(&self) -> Option<&'static str> {
        self.v1_suffix
    }

    /// Returns whether the store is PostgreSQL, the only kind that several centrals can share.
    pub(crate) fn is_on_postgres(&self) -> bool {
        self.backend.is_on_postgres()
    }

    /// Returns why the latest failed read failed, and forgets it. The query engine passes on only an
    /// error's text, so its caller asks here for the kind.
    pub(crate) fn take_read_failure(&self) -> Option<FailureKind> {
        self.read_failure.take()
    }

    /// Returns a number that rises each time that the connection has to be made again.
    pub(crate) fn connection_number(&self) -> u64 {
        self.backend.connection_number()
    }

    /// Returns whether the connection leads to a PostgreSQL server that takes no writes.
    pub fn is_read_only(&self) -> bool {
        self.backend.is_read_only()
    }

    /// Records whether the central that reads through this connection may have missed gateways' messages.
    /// A central knows of its own trouble sooner than its presence lock or its lease shows it.
    pub(crate) fn set_may_have_missed_messages(&self, may_have_missed_messages: bool) {
        self.may_have_missed_messages.set(may_have_missed_messages);
    }

    pub(crate) fn set_freshness(&self, freshness: Freshness) {
        self.freshness.set(freshness);
    }

    /// Returns whether the server is a replica that may lack what its primary has committed.
    pub(crate) fn may_lag(&self) -> Result<bool> {
        Ok(match self.freshness.get() {
            Freshness::Unchecked => {
                self.is_read_only() && self.first("SELECT pg_is_in_recovery()", [])? == Some(true)
            }
            Freshness::CaughtUp { .. } => false,
            Freshness::MayLag => true,
        })
    }

    /// Returns whether any central is at work on the store.
    pub fn is_central_running(&self) -> Result<bool> {
        if self.is_on_postgres() {
            return self.exists("SELECT term FROM centrals WHERE alive LIMIT 1", []);
        }
        self.backend.is_central_present()
    }

    /// Returns the bytes that the store's tables and indexes take, with their free space.
    pub fn size_in_bytes(&self) -> Result<u64> {
        let sql = if self.is_on_postgres() {
            "SELECT coalesce(sum(pg_total_relation_size(oid)), 0) FROM pg_class
             WHERE relnamespace = CAST('weir' AS regnamespace) AND relkind = 'r'"
        } else {
            "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        };
        Ok(self.first(sql, [])?.unwrap_or(0))
    }

    /// Returns whether all that gateways say would reach a central. If not, a gateway that the store
    /// has as online may have gone offline unnoticed.
    pub(crate) fn is_central_listening(&self) -> Result<bool> {
        if self.may_have_missed_messages.get() {
            return Ok(false);
        }
        let is_listening = match self.freshness.get() {
            Freshness::Unchecked => self.backend.is_central_present(),
            Freshness::CaughtUp { is_central_listening } => Ok(is_central_listening),
            Freshness::MayLag => Ok(false),
        };
        is_listening.inspect_err(|error| self.read_failure.set(FailureKind::of(error)))
    }
}
