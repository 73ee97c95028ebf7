//! The result of a query, and its forms as JSON, CSV and a table for a terminal.

mod cell;
mod json;
mod report;
#[cfg(feature = "schema")]
mod schema;
mod text;

pub use cell::{Bounds, Cell};
pub use report::{Column, Report, Row, Summary};
use serde::{Deserialize, Serialize};
use weir_cdm::decimal::{Decimal, Rounding};

use crate::number::Number;
use crate::source::{Missing, MissingState};

/// The result of a query.
///
/// Serialise it straight to JSON text: a `serde_json::Value` would round its numbers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Answer {
    /// The names of the columns.
    pub columns: Vec<String>,
    /// The rows, each with one cell for each column.
    #[cfg_attr(feature = "schema", schemars(with = "Vec<Vec<schema::CellJson>>"))]
    pub rows: Vec<Vec<Cell>>,
    /// Whether no readings that matter to the query are still outstanding.
    pub complete: bool,
    /// Rising indices of the rows that may not be in the true answer. The others certainly are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub possible: Vec<usize>,
    /// The outstanding and the lost readings that could matter to the query.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<Missing>,
    /// If [`crate::Options::within`] is set, the blocks whose raw detail would narrow the cells that are
    /// wider.
    #[serde(skip)]
    pub too_wide: Vec<WantedBlock>,
}

/// Names the blocks of one series in one slice, whose raw detail would narrow an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WantedBlock {
    /// The store's id for the slice.
    pub slice: i64,
    /// The store's id for the series.
    pub series: i64,
}

impl Answer {
    pub(crate) fn new(columns: Vec<String>, rows: Vec<Vec<Cell>>, missing: Vec<Missing>) -> Self {
        let complete = missing.iter().all(|missing| missing.state != MissingState::Outstanding);
        Self { columns, rows, complete, possible: Vec::new(), missing, too_wide: Vec::new() }
    }

    /// Parses an answer from its JSON text, keeping every digit.
    pub fn from_json(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    /// Returns whether the row at this index is certainly in the true answer.
    pub fn is_certain(&self, row: usize) -> bool {
        self.possible.binary_search(&row).is_err()
    }

    /// Returns the greatest `high - low` of any cell, rounded up, with times in seconds. Returns `None` if
    /// some cell is unbounded or one of several texts.
    pub fn widest(&self) -> Option<Decimal> {
        let widest = self
            .rows
            .iter()
            .flatten()
            .try_fold(Number::ZERO, |widest, cell| Some(widest.max(cell.width()?)))?;
        Some(widest.to_decimal(Rounding::Up))
    }

    /// Returns whether no cell is wider than `width`.
    pub fn is_within(&self, width: Decimal) -> bool {
        self.widest().is_some_and(|widest| widest <= width)
    }
}
