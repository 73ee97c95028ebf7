//! What a query gives back.

mod cell;
mod json;
mod text;

pub use cell::{Bounds, Cell};
use serde::{Deserialize, Serialize};
use weir_cdm::decimal::{Decimal, Rounding};

use crate::number::Number;
use crate::source::{Missing, MissingState};

/// It keeps every digit only as JSON text: a `serde_json::Value` would round its numbers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Cell>>,
    /// No readings that matter to the query are still outstanding.
    pub complete: bool,
    /// Rising indices of the rows that may not be in the true answer. The others certainly are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub possible: Vec<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<Missing>,
    /// With [`crate::Options::within`], the blocks whose raw detail would narrow the cells that are wider.
    #[serde(skip)]
    pub too_wide: Vec<Wanted>,
}

/// The blocks of one series in one slice, by the store's ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Wanted {
    pub slice: i64,
    pub series: i64,
}

impl Answer {
    pub(crate) fn new(columns: Vec<String>, rows: Vec<Vec<Cell>>, missing: Vec<Missing>) -> Self {
        let complete = missing.iter().all(|missing| missing.state != MissingState::Outstanding);
        Self { columns, rows, complete, possible: Vec::new(), missing, too_wide: Vec::new() }
    }

    pub fn from_json(text: &str) -> serde_json::Result<Self> {
        serde_json::from_str(text)
    }

    pub fn is_certain(&self, row: usize) -> bool {
        self.possible.binary_search(&row).is_err()
    }

    /// The greatest `high - low` of any cell, rounded up, with times in seconds. Nothing if some cell
    /// is unbounded or one of several words.
    pub fn widest(&self) -> Option<Decimal> {
        let widest = self
            .rows
            .iter()
            .flatten()
            .try_fold(Number::ZERO, |widest, cell| Some(widest.max(cell.width()?)))?;
        Some(widest.to_decimal(Rounding::Up))
    }

    /// Whether no cell is wider than `width`.
    pub fn is_within(&self, width: Decimal) -> bool {
        self.widest().is_some_and(|widest| widest <= width)
    }
}
