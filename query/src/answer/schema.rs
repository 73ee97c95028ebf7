//! The JSON Schema of a cell, for central's OpenAPI document.
//!
//! The module `json` serialises cells by hand. The types here are never built: they state the forms that
//! it writes, and their doc comments become the document's descriptions.

#![expect(dead_code, reason = "only the schemas of these types are used")]

use schemars::JsonSchema;
use serde_json::Number;

/// One value of an answer: null, a truth value, a text, or bounds on what is not known exactly.
#[derive(JsonSchema)]
#[schemars(untagged, rename = "Cell")]
pub(super) enum CellJson {
    Null,
    Bool(bool),
    Text(String),
    Number(Interval),
    Time(TimeInterval),
    OneOf {
        /// The true text is one of these.
        one_of: Vec<String>,
    },
}

/// The true answer is from low to high. Numbers have every digit, so read large integers with care.
#[derive(JsonSchema)]
pub(super) struct Interval {
    /// The best estimate.
    value: Number,
    /// Null if there is no lower bound.
    low: Option<Number>,
    /// Null if there is no upper bound.
    high: Option<Number>,
}

/// A time that is not known exactly, in RFC 3339. The true time is from low to high.
#[derive(JsonSchema)]
pub(super) struct TimeInterval {
    /// The best estimate.
    value: String,
    /// Null if there is no lower bound.
    low: Option<String>,
    /// Null if there is no upper bound.
    high: Option<String>,
}
