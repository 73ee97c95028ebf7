//! The values that a client sends apart from its statement, for `$1`, `$2` and so on.

/// The value of a parameter. It stands in the statement as a literal would, and is never read as SQL.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Parameter {
    /// SQL's NULL.
    Null,
    /// Text, or a value of any type in the spelling of a literal in quotes. Its place decides its type.
    Text(String),
    /// A number in decimal digits, perhaps with a sign and an exponent.
    Number(String),
    /// True or false.
    Boolean(bool),
    /// An instant in RFC 3339, or in any other spelling of a `TIMESTAMPTZ` literal.
    Time(String),
    /// What a wall clock shows, in the spelling of a `TIMESTAMP` literal.
    LocalTime(String),
    /// A day, as in `2024-05-01`.
    Date(String),
    /// A length of time, in the spelling of an `INTERVAL` literal.
    Interval(String),
    /// An array, as in `device = ANY($1)`.
    List(Vec<Parameter>),
}
