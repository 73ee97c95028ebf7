//! Reading the store. A function that only reads takes a [`Reader`].

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::ControlFlow;

use anyhow::Result;

use super::backend::Backend;
use super::failure::FailureKind;
use super::row::{FromRow, Row};
use super::value::Params;

/// The reading half of a connection. Both a store and a transaction dereference to it.
///
/// Outside a transaction, each statement sees the store as it is at that moment.
pub struct Reader {
    pub(super) backend: Box<dyn Backend>,
    /// For each table that an earlier version's store lacks, a subquery that has its columns and no rows.
    pub(super) empty_tables: BTreeMap<String, String>,
    /// See [`Reader::v1_suffix`].
    pub(super) v1_suffix: Option<&'static str>,
    read_failure: Cell<Option<FailureKind>>,
    may_have_missed_messages: Cell<bool>,
}

impl Reader {
    pub(super) fn new(backend: Box<dyn Backend>) -> Self {
        Self {
            backend,
            empty_tables: BTreeMap::new(),
            v1_suffix: None,
            read_failure: Cell::new(None),
            may_have_missed_messages: Cell::new(false),
        }
    }

    /// Gives `visit` each row of a query's result, until it breaks. `visit` may run other statements.
    pub(crate) fn each(
        &self,
        sql: &str,
        params: impl Params,
        mut visit: impl FnMut(&Row<'_>) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let outcome = params.values().and_then(|values| self.backend.query(sql, &values, &mut visit));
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
    pub(crate) fn is_read_only(&self) -> bool {
        self.backend.is_read_only()
    }

    /// Records whether the central that reads through this connection may have missed gateways' messages.
    /// A central knows of its own trouble sooner than its presence lock or its lease shows it.
    pub(crate) fn set_may_have_missed_messages(&self, may_have_missed_messages: bool) {
        self.may_have_missed_messages.set(may_have_missed_messages);
    }

    /// Returns whether all that gateways say would reach a central. If not, a gateway that the store
    /// has as online may have gone offline unnoticed.
    pub(crate) fn is_central_listening(&self) -> Result<bool> {
        if self.may_have_missed_messages.get() {
            return Ok(false);
        }
        self.backend.is_central_present().inspect_err(|error| self.read_failure.set(FailureKind::of(error)))
    }
}
