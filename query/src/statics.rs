//! Tables of fixed facts, such as sites or limits, which queries join to streams.

use serde::{Deserialize, Serialize};
use weir_cdm::decimal::Decimal;

use crate::sql::literals::parse_time;
use crate::value::{Truth, Type, Value};

/// Cells keep their text, so that a column of numbers can still be compared with a dimension.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StaticTable {
    pub name: String,
    pub columns: Vec<StaticColumn>,
    pub rows: Vec<Vec<Option<String>>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StaticColumn {
    pub name: String,
    pub kind: StaticKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StaticKind {
    Number,
    Boolean,
    Time,
    Text,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StaticTableError {
    #[error("the table has no columns; its first line must name them")]
    NoColumns,
    #[error("column {0} has no name; name it in the first line")]
    Unnamed(usize),
    #[error("two columns are named \"{0}\"; rename one")]
    Repeated(String),
    #[error("row {row} has {cells} cells and the header has {columns}; make them agree")]
    Ragged { row: usize, cells: usize, columns: usize },
}

impl StaticTable {
    /// Gives each column the first kind that all its cells have. Cells are trimmed, and empty ones are NULL.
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
                cells().next().is_some() && cells().all(|text| !read(text, kind.sql_type()).is_null())
            });
            columns.push(StaticColumn { name, kind: kind.unwrap_or(StaticKind::Text) });
        }
        Ok(Self { name: name.into(), columns, rows })
    }

    pub(crate) fn value(&self, row: usize, column: usize, kind: Type) -> Value {
        self.rows[row].get(column).and_then(Option::as_deref).map_or(Value::NULL, |text| read(text, kind))
    }
}

impl StaticKind {
    pub(crate) fn sql_type(self) -> Type {
        match self {
            Self::Number => Type::Number,
            Self::Boolean => Type::Truth,
            Self::Time => Type::Time,
            Self::Text => Type::Text,
        }
    }
}

/// NULL if the text is not of the type.
fn read(text: &str, kind: Type) -> Value {
    // A code such as 007 would lose its zeros as a number.
    let padded = matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]);
    let value = match kind {
        Type::Number => text.parse::<Decimal>().ok().filter(|_| !padded).map(Value::number),
        Type::Truth => text.to_lowercase().parse().ok().map(|holds| Truth::of(holds).into()),
        Type::Time => parse_time(text).ok().map(Value::number),
        Type::Text | Type::Span => Some(Value::text(text)),
    };
    value.unwrap_or(Value::NULL)
}
