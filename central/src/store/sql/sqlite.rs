//! The engine for one central: a file, or memory.

use std::ops::ControlFlow;
use std::time::Duration;

use anyhow::Result;
use rusqlite::Connection;
use rusqlite::types::{ToSqlOutput, ValueRef};

use super::value::{Kind, Row, Value};

impl rusqlite::ToSql for Value<'_> {
    #[inline]
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(match self {
            Self::Null(_) => rusqlite::types::Null.into(),
            Self::Integer(number) => (*number).into(),
            Self::Wide(number) => {
                i64::try_from(*number).map_or_else(|_| number.to_string().into(), Into::into)
            }
            Self::Real(number) => (*number).into(),
            Self::Text(text) => text.as_ref().into(),
            Self::Blob(bytes) => bytes.as_ref().into(),
        })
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
