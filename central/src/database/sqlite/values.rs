//! Conversions between [`Value`] and SQLite's values.

use anyhow::Result;
use rusqlite::types::{Assign, Null, ValueRef};

use crate::database::value::{Value, ValueType};

impl rusqlite::ToSql for Value<'_> {
    #[inline]
    fn to_sql(&self, parameter: Assign<'_>) -> rusqlite::Result<()> {
        match self {
            Self::Null(_) => Null.to_sql(parameter),
            Self::Integer(number) => number.to_sql(parameter),
            // SQLite's integers end at 64 bits, so a larger one is stored as text.
            Self::Wide(number) => match i64::try_from(*number) {
                Ok(narrow) => narrow.to_sql(parameter),
                Err(_) => number.to_string().to_sql(parameter),
            },
            Self::Real(number) => number.to_sql(parameter),
            Self::Text(text) => text.to_sql(parameter),
            Self::Blob(bytes) => bytes.to_sql(parameter),
            Self::Integers(list) => serde_json::Value::from(&list[..]).to_string().to_sql(parameter),
        }
    }
}

impl<'a> Value<'a> {
    #[inline]
    pub(in crate::database) fn from_sqlite(value: ValueRef<'a>) -> Result<Self> {
        Ok(match value {
            ValueRef::Null => Self::Null(ValueType::Integer),
            ValueRef::Integer(number) => Self::Integer(number),
            ValueRef::Real(number) => Self::Real(number),
            ValueRef::Text(text) => Self::Text(str::from_utf8(text)?.into()),
            ValueRef::Blob(bytes) => Self::Blob(bytes.into()),
        })
    }
}
