//! Static tables: fixed facts, such as sites or limits, that users import and queries join to streams.

use serde::{Deserialize, Serialize};
use weir_cdm::decimal::Decimal;

use crate::timestamp::parse_timestamp;
use crate::value::{Truth, Type, Value};

/// A table of fixed facts. Cells keep their text, so that a column of numbers can still be compared with a
/// dimension.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StaticTable {
    /// The name by which queries refer to the table.
    pub name: String,
    /// The columns, in the order of each row's cells.
    pub columns: Vec<StaticColumn>,
    /// The text of each cell, row by row. `None` is NULL.
    pub rows: Vec<Vec<Option<String>>>,
}

/// A column of a [`StaticTable`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StaticColumn {
    /// The name from the header, trimmed.
    pub name: String,
    /// The type as which queries read the cells.
    pub kind: StaticKind,
}

/// The type of a static column, as inferred from its cells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StaticKind {
    /// Decimal numbers without leading zeros.
    Number,
    /// `true` and `false`, in any case.
    Boolean,
    /// Instants, in any spelling that an SQL literal may have.
    Time,
    /// Anything else, and columns whose cells are all empty.
    Text,
}

/// Why text cannot be made into a [`StaticTable`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StaticTableError {
    /// The header is empty.
    #[error("the table has no columns; its first line must name them")]
    NoColumns,
    /// The column at this position, counted from 1, has an empty name.
    #[error("column {0} has no name; name it in the first line")]
    Unnamed(usize),
    /// Two columns have this name.
    #[error("two columns are named \"{0}\"; rename one")]
    Repeated(String),
    /// A row has more or fewer cells than the header.
    #[error("row {row} has {cells} cells and the header has {columns}; make them agree")]
    Ragged {
        /// The row's number, counted from 1 after the header.
        row: usize,
        /// How many cells the row has.
        cells: usize,
        /// How many cells the header has.
        columns: usize,
    },
}

impl StaticTable {
    /// Builds a table from a header and rows of text. Cells are trimmed, and empty ones are NULL. Each column
    /// takes the first [`StaticKind`] that fits all its cells.
    pub fn from_text(name: &str, header: &[String], rows: &[Vec<String>]) -> Result<Self, StaticTableError> {
        if header.is_empty() {
            return Err(StaticTableError::NoColumns);
        }
        if let Some(row) = rows.iter().position(|row| row.len() != header.len()) {
            return Err(StaticTableError::Ragged {
                row: row + 1,
                cells: rows[row].len(),
                columns: header.len(),
            });
        }
        let cell = |text: &String| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let rows: Vec<Vec<_>> = rows.iter().map(|row| row.iter().map(cell).collect()).collect();
        let mut columns: Vec<StaticColumn> = Vec::new();
        for (index, name) in header.iter().enumerate() {
            let name = cell(name).ok_or(StaticTableError::Unnamed(index + 1))?;
            if columns.iter().any(|column| column.name == name) {
                return Err(StaticTableError::Repeated(name));
            }
            let cells = || rows.iter().filter_map(|row| row[index].as_deref());
            let kind = [StaticKind::Number, StaticKind::Boolean, StaticKind::Time].into_iter().find(|kind| {
                cells().next().is_some() && cells().all(|text| !parse_cell(text, kind.sql_type()).is_null())
            });
            columns.push(StaticColumn { name, kind: kind.unwrap_or(StaticKind::Text) });
        }
        Ok(Self { name: name.into(), columns, rows })
    }

    /// Returns a cell read as the type `kind`, or NULL if it is empty or not of that type.
    pub(crate) fn value(&self, row: usize, column: usize, kind: Type) -> Value {
        self.rows[row]
            .get(column)
            .and_then(Option::as_deref)
            .map_or(Value::NULL, |text| parse_cell(text, kind))
    }
}

impl StaticKind {
    pub(crate) fn sql_type(self) -> Type {
        match self {
            Self::Number => Type::Number,
            Self::Boolean => Type::Boolean,
            Self::Time => Type::Time,
            Self::Text => Type::Text,
        }
    }
}

/// Parses a cell. Returns NULL if the text is not of the type.
fn parse_cell(text: &str, kind: Type) -> Value {
    // A code such as 007 would lose its zeros as a number.
    let padded = matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]);
    let value = match kind {
        Type::Number => text.parse::<Decimal>().ok().filter(|_| !padded).map(Value::number),
        Type::Boolean => text.to_lowercase().parse().ok().map(|holds| Truth::of(holds).into()),
        Type::Time => parse_timestamp(text).map(Value::number),
        Type::Text | Type::Duration | Type::LocalTime | Type::Date | Type::TimeOfDay => {
            Some(Value::text(text))
        }
    };
    value.unwrap_or(Value::NULL)
}
