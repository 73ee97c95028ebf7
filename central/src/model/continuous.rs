//! What is stored of a continuous query: a query that is answered for one window of time after another.
//!
//! The logic is in `features::continuous`. These types are stored as JSON, by field name, so a
//! renamed field needs `#[serde(rename)]`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use weir_cdm::decimal::Decimal;
use weir_cdm::time::{MINUTE, Time, TimeExt};
use weir_cdm::units::Span;

/// Begins the name of a temporary query, which lasts only as long as one client follows it.
pub(crate) const TEMPORARY_PREFIX: &str = "follow-";

/// A continuous query as its user defined it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct QueryDefinition {
    pub sql: String,
    #[serde(default)]
    pub window: Window,
    /// For an automatic window: the limit on its answers' average distance from the whole history's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_distance: Option<Decimal>,
    /// How far apart windows end, if they are to overlap.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub slide: Option<Span>,
    /// How long after its end a window is answered even if it is not complete.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delay: Option<Span>,
    /// The width that the intervals in its answers should stay within.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub precision: Option<Decimal>,
    /// Whether gateways watch its condition and report each crossing at once. An alarm has no windows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub alarm: bool,
    /// Whether only the latest window is answered, so that old readings cause no results.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub latest: bool,
    /// An MQTT topic for the results that have rows, besides `results/<name>`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub topic: Option<String>,
    /// The name of a webhook to call for the results that have rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub webhook: Option<String>,
}

impl QueryDefinition {
    /// Returns how far apart windows end. They end on the multiples of this step.
    pub fn step_nanos(&self) -> i64 {
        match (self.slide, self.window) {
            (Some(step), _) | (None, Window::Fixed(step)) => step.nanos(),
            (None, Window::Auto) => MINUTE,
        }
    }

    /// Returns the length of a fixed window, or the least that an automatic one can have.
    pub(crate) fn min_window_nanos(&self) -> i64 {
        match self.window {
            Window::Fixed(length) => length.nanos(),
            Window::Auto => self.step_nanos(),
        }
    }

    /// Returns whether the query asks anything of gateways, which the controller then has to arrange.
    pub(crate) fn steers(&self) -> bool {
        self.delay.is_some() || self.precision.is_some() || self.alarm
    }
}

/// The length of a query's windows, written as a length of time or as `"auto"`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Window {
    Fixed(Span),
    /// Central finds the shortest window whose answers stay near those of the whole history.
    Auto,
}

impl Default for Window {
    fn default() -> Self {
        Self::Fixed(Span::from_nanos(MINUTE))
    }
}

impl std::str::FromStr for Window {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("auto") {
            return Ok(Self::Auto);
        }
        text.parse().map(Self::Fixed).map_err(|error| format!("{error}, or \"auto\""))
    }
}

impl TryFrom<String> for Window {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Window> for String {
    fn from(window: Window) -> Self {
        match window {
            Window::Fixed(length) => length.to_string(),
            Window::Auto => "auto".into(),
        }
    }
}

/// A registered continuous query, and how far it has come.
#[derive(Clone, Debug)]
pub struct StoredContinuousQuery {
    pub name: String,
    pub definition: QueryDefinition,
    /// The end of the first window that has not yet come due.
    pub next_end: Time,
    /// Why its last window could not be answered.
    pub error: Option<String>,
    pub sizes: WindowSizes,
    pub(crate) sharpening: Sharpening,
}

impl StoredContinuousQuery {
    /// Returns whether both have the same name and definition, so that neither has replaced the other.
    pub(crate) fn is_same_query(&self, other: &Self) -> bool {
        self.name == other.name && self.definition == other.definition
    }

    /// Returns whether the query lasts only as long as one client follows it.
    pub(crate) fn is_temporary(&self) -> bool {
        self.name.starts_with(TEMPORARY_PREFIX)
    }

    /// Returns the length of the window that ends at `end`. An automatic window is one step long until it is sized.
    pub(crate) fn window_nanos(&self, end: Time) -> i64 {
        if let Window::Fixed(length) = self.definition.window {
            return length.nanos();
        }
        let lengths = &self.sizes.lengths;
        match lengths.iter().rfind(|(first_end, _)| *first_end <= end).or(lengths.first()) {
            Some((_, length)) => length.nanos(),
            None => self.definition.step_nanos(),
        }
    }

    /// Returns the greatest length of any window that may yet be revised.
    pub(crate) fn max_window_nanos(&self) -> i64 {
        let lengths = self.sizes.lengths.iter().map(|(_, length)| length.nanos());
        lengths.fold(self.window_nanos(Time::MAX), i64::max)
    }
}

/// The lengths that an automatic window has had, and when it is next sized.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WindowSizes {
    pub latest: Option<StoredSizing>,
    /// Why the last attempt to size the window failed.
    pub error: Option<String>,
    #[serde(rename = "next")]
    pub(crate) next_sizing: Time,
    /// Pairs of the end of the first window that has a length, and that length. The oldest is first.
    pub(crate) lengths: Vec<(Time, Span)>,
}

/// The outcome of sizing an automatic window.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredSizing {
    pub window: Span,
    /// The average distance from the whole history's answer, in the worst group and column.
    pub distance: Option<f64>,
    /// Whether that is less than the query's `max_distance`. If not, the window is as long as it may be.
    pub met: bool,
    /// The most rows that such a window held of late.
    pub window_rows: u64,
    pub history_rows: u64,
    /// The share of the history's rows that the query can do without.
    pub memory_saved: f64,
}

/// Feedback from a query's results to the controller: how often to halve tolerances beyond what the
/// query's precision implies. Sums and percentages can miss a precision that each reading meets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Sharpening {
    /// At most [`Self::MAX_HALVINGS`], or one more to say that even those were not enough.
    pub halvings: u8,
    /// Windows that begin earlier say nothing of the tolerances that are in force.
    pub since: Time,
    /// How many results in a row would have met the precision with two halvings fewer.
    pub narrow_results: u8,
}

impl Sharpening {
    pub(crate) const MAX_HALVINGS: u8 = 8;
    /// The time allowed for new tolerances to reach the gateways.
    const ORDER_LATENCY: Duration = Duration::from_secs(2);

    /// Returns the state just after tolerances have been ordered with this many halvings.
    pub fn new(halvings: u8, now: Time) -> Self {
        Self { halvings, since: now.plus(Self::ORDER_LATENCY), narrow_results: 0 }
    }
}
