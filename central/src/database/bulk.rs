//! Running statements for many rows at once. [`Given`] holds the rows, and its module has the rules.

use anyhow::{Context, Result};

use super::backend::Lock;
use super::failure::FailureKind;
use super::given::Given;
use super::reader::Reader;
use super::row::FromRow;
use super::transaction::Transaction;

impl Reader {
    /// Returns the result of a query that reads `given`. If that has no rows, nothing is run.
    pub(crate) fn all_for<T: FromRow>(&self, given: &Given, sql: &str) -> Result<Vec<T>> {
        let mut rows = Vec::new();
        if given.row_count() > 0 {
            let outcome = self.for_statement().query_for(given, sql, &mut |row| {
                rows.push(T::from_row(row)?);
                Ok(())
            });
            outcome.inspect_err(|error| self.read_failure.set(FailureKind::of(error)))?;
        }
        Ok(rows)
    }

    /// Returns for each given row the id that the subquery `find` selects, if it selects one.
    pub(crate) fn find_for(&self, given: &Given, find: &str) -> Result<Vec<Option<i64>>> {
        self.all_for(given, &format!("SELECT ({find}) FROM given ORDER BY place"))
    }
}

impl Transaction<'_> {
    /// Runs a statement that reads `given`. If that has no rows, nothing is run.
    pub(crate) fn run_for(&self, given: &Given, sql: &str) -> Result<()> {
        self.run_returning_for::<i64>(given, sql).map(drop)
    }

    /// As [`Transaction::run_for`], and returns the rows of its RETURNING clause in no fixed order.
    pub(crate) fn run_returning_for<T: FromRow>(&self, given: &Given, sql: &str) -> Result<Vec<T>> {
        self.all_for(given, sql)
    }

    /// Returns for each given row the id that the subquery `find` selects. The rows for which it selects none are first
    /// inserted, in their order and under `lock`, into `table`, which has columns of the same names.
    pub(crate) fn find_or_insert_for(
        &self,
        given: &Given,
        find: &str,
        table: &str,
        lock: Option<Lock>,
    ) -> Result<Vec<i64>> {
        let mut ids = self.find_for(given, find)?;
        let missing: Vec<usize> = (0..ids.len()).filter(|&index| ids[index].is_none()).collect();
        if !missing.is_empty() {
            lock.map_or(Ok(()), |lock| self.lock(lock))?;
            // Another central may insert the same row first. SQLite's grammar needs the WHERE.
            let names = given.names;
            let insert = format!(
                "INSERT INTO {table} ({names}) SELECT {names} FROM given WHERE true ORDER BY place ON CONFLICT DO NOTHING"
            );
            self.run_for(&given.select(&missing), &insert)?;
            ids = self.find_for(given, find)?;
        }
        ids.into_iter().collect::<Option<_>>().context("a new row cannot be found")
    }
}
