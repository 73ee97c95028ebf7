//! The input of a statement for many rows at once.
//!
//! Such a statement has no parameters. It reads the table `given`, which has the caller's columns and then `place`, the
//! row's number from 1. PostgreSQL runs it once, on arrays. SQLite has no round trips to save, and runs it for each row.
//! So the rows must not depend on each other: no two may change the same row of a table, and the statement may sort
//! only by `place` first, and may not aggregate across them.

use anyhow::Result;

use super::value::{Params, Value};

/// The rows of the table `given`.
pub(crate) struct Given {
    /// The names of the columns, with commas between them.
    pub(super) names: &'static str,
    /// It is empty while there are no rows.
    pub(super) columns: Vec<Vec<Value<'static>>>,
}

impl Given {
    pub(crate) fn new(names: &'static str) -> Self {
        Self { names, columns: Vec::new() }
    }

    pub(crate) fn push(&mut self, row: impl Params) -> Result<()> {
        let values = row.values()?;
        self.columns.resize_with(values.len(), Vec::new);
        self.columns.iter_mut().zip(values).for_each(|(column, value)| column.push(value.into_owned()));
        Ok(())
    }

    pub(super) fn row_count(&self) -> usize {
        self.columns.first().map_or(0, Vec::len)
    }

    /// Returns `sql` with a clause before it that defines `given` as the query `rows`.
    pub(super) fn define(&self, rows: &str, sql: &str) -> String {
        format!("WITH given ({}, place) AS ({rows}) {sql}", self.names)
    }

    /// Returns the rows with these indexes.
    pub(super) fn select(&self, indexes: &[usize]) -> Self {
        let pick =
            |column: &Vec<Value<'static>>| indexes.iter().map(|&index| column[index].clone()).collect();
        Self { names: self.names, columns: self.columns.iter().map(pick).collect() }
    }
}
