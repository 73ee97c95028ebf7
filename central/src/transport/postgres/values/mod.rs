//! The values of results and parameters, in PostgreSQL's text and binary formats.

pub mod array;
mod decode;
mod encode;
mod numeric;
#[cfg(test)]
mod tests;
mod time;

use pgwire::api::Type;
use pgwire::messages::data::{FORMAT_CODE_BINARY, FORMAT_CODE_TEXT, FieldDescription, RowDescription};
use weir_query::{Cell, Column, ColumnType};

pub use decode::{parameter, parameter_bytes};
pub use encode::{data_row, text};

use super::diagnostic::{Result, refuse};
use super::types;

/// The most columns of a result, which is the same as in PostgreSQL.
const MAX_COLUMNS: usize = 1_664;

/// A cell of a result. The type of its column decides how it is sent.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Boolean(bool),
    /// Text, a number in decimal digits, a time in RFC 3339, a duration in seconds, or an array's literal.
    Text(String),
}

impl Value {
    /// Returns about how much memory the value takes.
    pub fn bytes(&self) -> usize {
        size_of::<Self>() + if let Self::Text(text) = self { text.len() } else { 0 }
    }
}

/// Keeps only a cell's estimate, or the first of its choices.
impl From<Cell> for Value {
    fn from(cell: Cell) -> Self {
        match cell {
            Cell::Null => Self::Null,
            Cell::Bool(truth) => Self::Boolean(truth),
            Cell::Text(text) => Self::Text(text),
            Cell::Number(bounds) => Self::Text(bounds.value.to_string()),
            Cell::Time(bounds) => Self::Text(bounds.value),
            Cell::OneOf(choices) => choices.into_iter().next().map_or(Self::Null, Self::Text),
        }
    }
}

/// A column of a result.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub kind: Type,
}

impl From<&Column> for Field {
    fn from(column: &Column) -> Self {
        Self { name: column.name.clone(), kind: postgres_type(column.kind) }
    }
}

/// Fails if a result has more columns than a client can take.
pub fn check_columns(fields: &[Field]) -> Result<()> {
    if fields.len() > MAX_COLUMNS {
        refuse!(TOO_MANY_COLUMNS, "a result may have {MAX_COLUMNS} columns; name the ones that you need");
    }
    Ok(())
}

pub fn postgres_type(kind: ColumnType) -> Type {
    match kind {
        ColumnType::Float => Type::FLOAT8,
        ColumnType::Integer => Type::INT8,
        ColumnType::Decimal => Type::NUMERIC,
        ColumnType::Boolean => Type::BOOL,
        ColumnType::Time => Type::TIMESTAMPTZ,
        ColumnType::LocalTime => Type::TIMESTAMP,
        ColumnType::Date => Type::DATE,
        ColumnType::Duration => Type::INTERVAL,
        _ => Type::TEXT,
    }
}

fn is_number(kind: &Type) -> bool {
    matches!(
        *kind,
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID | Type::FLOAT4 | Type::FLOAT8 | Type::NUMERIC
    )
}

/// Returns whether a type's binary form is the same as its text.
fn is_text(kind: &Type) -> bool {
    matches!(
        *kind,
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::CHAR | Type::UNKNOWN | Type::JSON
    )
}

/// Returns whether the values of one type can be sent as another without losing their meaning.
pub fn can_send_as(actual: &Type, promised: &Type) -> bool {
    let holds_fractions = matches!(*promised, Type::FLOAT8 | Type::NUMERIC);
    actual == promised || is_text(promised) || (is_number(actual) && holds_fractions)
}

/// Reads any of PostgreSQL's spellings of true and false.
pub fn parse_boolean(text: &str) -> Option<bool> {
    let is_any = |words: [&str; 6]| words.iter().any(|word| text.trim().eq_ignore_ascii_case(word));
    if is_any(["true", "t", "yes", "y", "on", "1"]) {
        Some(true)
    } else {
        is_any(["false", "f", "no", "n", "off", "0"]).then_some(false)
    }
}

/// Which of a list of values are in binary. The default is none.
#[derive(Clone, Debug, Default)]
pub struct Formats(Vec<bool>);

impl Formats {
    pub fn all_binary() -> Self {
        Self(vec![true])
    }

    /// Takes the codes of a Bind message: none for text throughout, one for all values, or one for each.
    pub fn new(codes: &[i16]) -> Result<Self> {
        if let Some(code) = codes.iter().find(|code| ![FORMAT_CODE_TEXT, FORMAT_CODE_BINARY].contains(code)) {
            refuse!(PROTOCOL_VIOLATION, "there is no format {code}");
        }
        Ok(Self(codes.iter().map(|code| *code == FORMAT_CODE_BINARY).collect()))
    }

    /// Fails unless the formats fit a list of `count` values.
    pub fn check_count(&self, count: usize) -> Result<()> {
        if self.0.len() > 1 && self.0.len() != count {
            refuse!(PROTOCOL_VIOLATION, "Bind has {} formats for {count} values", self.0.len());
        }
        Ok(())
    }

    pub fn is_binary(&self, index: usize) -> bool {
        self.0.get(index).or(self.0.first()) == Some(&true)
    }
}

pub fn row_description(fields: &[Field], formats: &Formats) -> RowDescription {
    let descriptions = fields.iter().enumerate().map(|(index, Field { name, kind })| {
        let size = types::length(kind);
        let (table, column, modifier) = (0, 0, -1);
        let name = encode::without_nul(name).into_owned();
        FieldDescription::new(
            name,
            table,
            column,
            kind.oid(),
            size,
            modifier,
            formats.is_binary(index).into(),
        )
    });
    RowDescription::new(descriptions.collect())
}
