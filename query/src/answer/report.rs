//! What a statement's result says beyond the cells of an [`Answer`]: the types of its columns, which rows were filled
//! in, and notices on how to read it.

use serde::{Deserialize, Serialize};

use super::{Answer, Cell};
use crate::column_type::ColumnType;
use crate::source::Missing;

/// An answer with the remarks on it. As JSON it is the answer's object, with up to two more fields.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[non_exhaustive]
pub struct Report {
    /// The columns and the rows.
    #[serde(flatten)]
    pub answer: Answer,
    /// Rising indices of the rows that gap filling has added or completed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub filled: Vec<usize>,
    /// Sentences for people on how to read the rows. Their wording may change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<String>,
}

/// A column of a result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Column {
    /// The column's name.
    pub name: String,
    /// The type of its cells.
    pub kind: ColumnType,
}

/// A row of a result that is streamed.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Row {
    /// One cell for each column.
    pub cells: Vec<Cell>,
    /// Whether the row is certainly in the true answer.
    pub certain: bool,
    /// Whether gap filling has added or completed the row.
    pub filled: bool,
}

/// What is known of a streamed result once its last row has gone.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Summary {
    /// As [`Answer::complete`].
    pub complete: bool,
    /// As [`Answer::missing`].
    pub missing: Vec<Missing>,
    /// As [`Report::notices`].
    pub notices: Vec<String>,
}

impl Report {
    /// Parses a report from its JSON text, keeping every digit.
    pub fn from_json(text: &str) -> serde_json::Result<Self> {
        // The fields are read in two passes, because a flattened answer would lose the digits of its numbers.
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Remarks {
            filled: Vec<usize>,
            notices: Vec<String>,
        }
        let Remarks { filled, notices } = serde_json::from_str(text)?;
        Ok(Self { answer: Answer::from_json(text)?, filled, notices })
    }
}

impl From<Answer> for Report {
    fn from(answer: Answer) -> Self {
        Self { answer, filled: Vec::new(), notices: Vec::new() }
    }
}
