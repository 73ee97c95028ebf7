//! The types that a client is told of, which are finer than the engine's own.

use crate::value::Type;

/// The type of a column or a parameter, for a client that needs to know it before the first row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ColumnType {
    /// A number.
    Float,
    /// A number whose true value is whole, such as a count. Its estimate need not be.
    Integer,
    /// A number that the statement has cast to `NUMERIC`, to keep all its digits.
    Decimal,
    /// Text.
    Text,
    /// A condition.
    Boolean,
    /// An instant. Its cells are in RFC 3339, in UTC.
    Time,
    /// What a wall clock shows. Its cells are as `2024-05-01T12:00:00`, with no offset.
    LocalTime,
    /// A day of the calendar. Its cells begin as `2024-05-01`.
    Date,
    /// A length of time. Its cells are numbers of seconds.
    Duration,
}

impl From<Type> for ColumnType {
    fn from(kind: Type) -> Self {
        match kind {
            Type::Number => Self::Float,
            Type::Text | Type::TimeOfDay => Self::Text,
            Type::Boolean => Self::Boolean,
            Type::Time => Self::Time,
            Type::LocalTime => Self::LocalTime,
            Type::Date => Self::Date,
            Type::Duration => Self::Duration,
        }
    }
}
