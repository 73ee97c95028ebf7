//! The rows of both answers in one form, and when a cell of Weir's holds a true value.

use std::fmt;

/// A true value. A time or a length of time is its number of seconds, and a condition is `true` or `false` as text.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Value {
    Null,
    Number(f64),
    Text(String),
}

/// The values that a cell of Weir's answer allows.
#[derive(Clone, Debug, PartialEq)]
pub enum Cell {
    Null,
    Number { low: f64, estimate: f64, high: f64, is_point: bool },
    OneOf(Vec<String>),
}

#[derive(Clone, Debug)]
pub struct Row {
    pub cells: Vec<Cell>,
    pub certain: bool,
}

/// Returns how far PostgreSQL may be from the truth: it rounds quotients to 16 digits, and works out correlations in
/// binary floating point.
pub fn rounding_error(number: f64) -> f64 {
    1e-9 + 1e-14 * number.abs()
}

impl Cell {
    pub fn holds(&self, value: &Value) -> bool {
        match (self, value) {
            (Self::Null, Value::Null) => true,
            (Self::Number { low, high, .. }, Value::Number(number)) => {
                (low - rounding_error(*low)..=high + rounding_error(*high)).contains(number)
            }
            (Self::OneOf(texts), Value::Text(text)) => texts.contains(text),
            _ => false,
        }
    }

    pub fn is_point(&self) -> bool {
        match self {
            Self::Null => true,
            Self::Number { is_point, .. } => *is_point,
            Self::OneOf(texts) => texts.len() == 1,
        }
    }

    pub fn is_estimate_inside(&self) -> bool {
        match self {
            Self::Number { low, estimate, high, .. } => (low..=high).contains(&estimate),
            Self::Null | Self::OneOf(_) => true,
        }
    }

    /// Returns `None` unless the cell is a number.
    pub fn width(&self) -> Option<f64> {
        match self {
            Self::Number { low, high, .. } => Some(high - low),
            Self::Null | Self::OneOf(_) => None,
        }
    }
}

impl Row {
    /// `hides_nulls` lets any cell stand for NULL as well.
    pub fn holds(&self, values: &[Value], hides_nulls: bool) -> bool {
        let holds =
            |(cell, value): (&Cell, &Value)| cell.holds(value) || (hides_nulls && *value == Value::Null);
        self.cells.len() == values.len() && self.cells.iter().zip(values).all(holds)
    }
}

impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => write!(out, "NULL"),
            Self::Number(number) => write!(out, "{number}"),
            Self::Text(text) => write!(out, "'{text}'"),
        }
    }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |cell: &Cell| match cell {
            Cell::Null => "NULL".into(),
            Cell::Number { low, is_point: true, .. } => low.to_string(),
            Cell::Number { low, high, .. } => format!("[{low}, {high}]"),
            Cell::OneOf(texts) => format!("'{}'", texts.join("'|'")),
        };
        let cells: Vec<_> = self.cells.iter().map(text).collect();
        write!(out, "({}){}", cells.join(", "), if self.certain { "" } else { "?" })
    }
}

pub fn spell(values: &[Value]) -> String {
    format!("({})", values.iter().map(Value::to_string).collect::<Vec<_>>().join(", "))
}
