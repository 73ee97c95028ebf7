//! One row of a query's result, and its conversion into Rust types.

use anyhow::Result;

use super::value::{FromValue, Value};

/// A row as its database's client library returns it. This is an enum, and not a trait, so that the
/// reading of a column is inlined into scans.
pub(crate) enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a tokio_postgres::Row),
}

impl Row<'_> {
    /// Returns a column's value. Columns count from 0.
    #[inline]
    pub(super) fn value(&self, column: usize) -> Result<Value<'_>> {
        match self {
            Self::Sqlite(row) => Value::from_sqlite(row.get_ref(column)?),
            Self::Postgres(row) => Ok(row.try_get(column)?),
        }
    }

    /// Returns a column's value as a `T`. Columns count from 0.
    #[inline]
    pub(crate) fn get<T: FromValue>(&self, column: usize) -> Result<T> {
        T::from_value(self.value(column)?)
    }
}

/// A type that a row can be read as: a single value, a pair, or a record that a repository defines.
pub(crate) trait FromRow: Sized {
    fn from_row(row: &Row<'_>) -> Result<Self>;
}

impl<T: FromValue> FromRow for T {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        row.get(0)
    }
}

impl<A: FromValue, B: FromValue> FromRow for (A, B) {
    fn from_row(row: &Row<'_>) -> Result<Self> {
        Ok((row.get(0)?, row.get(1)?))
    }
}
