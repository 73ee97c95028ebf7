//! The engine for one central: a file, or memory.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;
use rusqlite::Connection;
use rusqlite::types::{Assign, Null, ValueRef};

use super::value::{Kind, Row, Value};

impl rusqlite::ToSql for Value<'_> {
    #[inline]
    fn to_sql(&self, parameter: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Null(_) => Null.to_sql(parameter),
            Self::Integer(number) => number.to_sql(parameter),
            Self::Wide(number) => match i64::try_from(*number) {
                Ok(narrow) => narrow.to_sql(parameter),
                Err(_) => number.to_string().to_sql(parameter),
            },
            Self::Real(number) => number.to_sql(parameter),
            Self::Text(text) => text.to_sql(parameter),
            Self::Blob(bytes) => bytes.to_sql(parameter),
        }
    }
}

#[inline]
pub fn read(value: ValueRef<'_>) -> Result<Value<'_>> {
    Ok(match value {
        ValueRef::Null => Value::Null(Kind::Integer),
        ValueRef::Integer(number) => Value::Integer(number),
        ValueRef::Real(number) => Value::Real(number),
        ValueRef::Text(text) => Value::Text(str::from_utf8(text)?.into()),
        ValueRef::Blob(bytes) => Value::Blob(bytes.into()),
    })
}

pub fn tune(database: &Connection) -> Result<()> {
    database.set_prepared_statement_cache_capacity(192);
    database.busy_timeout(Duration::from_secs(30))?;
    // FULL, because a gateway may forget a frame once it is acknowledged.
    Ok(database.execute_batch("PRAGMA synchronous = FULL; PRAGMA cache_size = -32000;")?)
}

pub fn run(database: &Connection, sql: &str, values: &[Value<'_>]) -> Result<usize> {
    Ok(database.prepare_cached(sql)?.execute(rusqlite::params_from_iter(values))?)
}

pub fn each(
    database: &Connection,
    sql: &str,
    values: &[Value<'_>],
    mut visit: impl FnMut(&Row<'_>) -> Result<ControlFlow<()>>,
) -> Result<()> {
    let mut statement = database.prepare_cached(sql)?;
    let mut rows = statement.query(rusqlite::params_from_iter(values))?;
    while let Some(row) = rows.next()?
        && visit(&Row::Sqlite(row))?.is_continue()
    {}
    Ok(())
}
