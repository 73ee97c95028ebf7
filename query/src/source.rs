//! What the engine needs of a store. All calls on one source see one snapshot.

use std::ops::{ControlFlow, Range};

use serde::{Deserialize, Serialize};
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{self, Item, Kind, Period, Presence, Stamp, Total};
use weir_cdm::policy::{Detail, Policy, Resets};
use weir_cdm::time::Time;

use crate::statics::StaticTable;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SourceError(pub String);

pub type Visitor<'a, T> = &'a mut dyn FnMut(T) -> ControlFlow<()>;

/// The scans give what overlaps the window, by rising start of period and then by slice.
/// Several slices may hold readings of one period, and periods may differ in length.
pub trait Source {
    fn tables(&self) -> Result<Vec<Table>, SourceError>;

    fn devices(&self, table: &str) -> Result<Vec<Device>, SourceError>;

    /// A series' totals, without the cost of reading items.
    fn totals(
        &self,
        series: i64,
        window: Range<Time>,
        visit: Visitor<'_, Summary>,
    ) -> Result<(), SourceError>;

    /// A device's counts of rows, without the cost of reading times.
    fn row_counts(
        &self,
        device: i64,
        window: Range<Time>,
        visit: Visitor<'_, (Period, u32)>,
    ) -> Result<(), SourceError>;

    /// A device's rows, each group with the blocks that it has of `series`.
    fn groups(
        &self,
        device: i64,
        series: &[i64],
        window: Range<Time>,
        visit: Visitor<'_, Group>,
    ) -> Result<(), SourceError>;

    /// What a table lacks within the window, from any gateway.
    fn missing(&self, table: &str, window: Range<Time>) -> Result<Vec<Missing>, SourceError>;

    /// What the policy in force at a device's gateway says about a counter. `None` if the store does
    /// not have the policy, or if the measure is no counter in it.
    fn counter_policy(&self, _device: i64, _measure: &str) -> Result<Option<CounterPolicy>, SourceError> {
        Ok(None)
    }

    /// The names of the static tables.
    fn static_tables(&self) -> Result<Vec<String>, SourceError> {
        Ok(Vec::new())
    }

    /// One of those that [`Source::static_tables`] names.
    fn static_table(&self, name: &str) -> Result<StaticTable, SourceError> {
        Err(SourceError(format!("it holds no static table \"{name}\"")))
    }
}

/// A stream. Beside these columns it has `time` and `gateway`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Table {
    pub name: String,
    pub dimensions: Vec<String>,
    /// One name may stand twice: once for its numbers and once for its text.
    pub measures: Vec<Measure>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Measure {
    pub name: String,
    pub text: bool,
    pub unit: Option<String>,
}

/// One set of dimension values at one gateway. A dimension that it lacks is NULL.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    pub id: i64,
    pub gateway: String,
    pub dimensions: Vec<(String, String)>,
    pub series: Vec<Series>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    pub id: i64,
    pub measure: String,
    pub text: bool,
}

/// How the falls of one counter are judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterPolicy {
    pub(crate) rollover: Option<Decimal>,
    pub(crate) resets: Resets,
}

impl CounterPolicy {
    /// `None` if the policy does not make the measure a counter.
    pub fn of(policy: &Policy, measure: &str) -> Option<Self> {
        let rollover = policy.counters.get(measure)?.rollover;
        Some(Self { rollover, resets: policy.resets.get(measure).copied().unwrap_or_default() })
    }
}

/// The total of one block. The fields are those of [`weir_cdm::frame::Block`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub period: Period,
    pub exponent: i32,
    pub rounded: bool,
    pub total: Total,
}

/// A stored [`weir_cdm::frame::Group`].
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    /// The store's id for the slice that it came in.
    pub slice: i64,
    pub period: Period,
    pub rows: u32,
    pub clock: Vec<Stamp>,
    pub blocks: Vec<Block>,
}

/// A stored [`weir_cdm::frame::Block`], under the store's id for its series.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub series: i64,
    pub summary: Summary,
    pub kind: Kind,
    pub rows: Presence,
    /// True as a gateway sent it. Retention may forget in which rows the readings are: `rows` then
    /// names no rows, and the series may have several such blocks, in any order. A counter's `rows` may
    /// instead hold the milliseconds from the period's start to its first and to its last reading.
    pub placed: bool,
    pub detail: Detail,
    pub items: Vec<Item>,
    pub item_sums: Vec<i128>,
    pub thresholds: Vec<Decimal>,
}

impl Block {
    pub fn as_sent(series: i64, period: Period, block: frame::Block) -> Self {
        let frame::Block {
            kind, rows, exponent, rounded, total, detail, items, item_sums, thresholds, ..
        } = block;
        let summary = Summary { period, exponent, rounded, total };
        Self { series, summary, kind, rows, placed: true, detail, items, item_sums, thresholds }
    }
}

/// Readings that a gateway has, or had, and the store has not.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Missing {
    pub gateway: String,
    pub stream: String,
    pub state: MissingState,
    pub kind: MissingKind,
    /// RFC 3339. An open end is null.
    pub from: Option<String>,
    pub to: Option<String>,
    /// For people. Its wording may change.
    pub cause: String,
}

impl Missing {
    /// Returns whether any of the readings may lie strictly between the two ends of `times`.
    pub(crate) fn lies_between(&self, times: &Range<Time>) -> bool {
        let instant =
            |text: &Option<String>| Some(text.as_ref()?.parse::<jiff::Timestamp>().ok()?.as_nanosecond());
        instant(&self.to).is_none_or(|to| to > times.start.into())
            && instant(&self.from).is_none_or(|from| from < times.end.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MissingState {
    /// They may yet arrive, so the answer is not complete.
    Outstanding,
    /// They never will.
    Lost,
}

/// Why readings are missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MissingKind {
    /// They wait for the end of a period.
    Uncut,
    /// Their frames are on their way.
    Backlog,
    /// They wait in the journal of a gateway under load.
    Lagging,
    /// The gateway is away, or has yet to report.
    Offline,
    /// Some were left out under load, and the others are stored.
    Thinned,
    Dropped,
    /// The gateway was not listening to its devices, so readings may have been missed.
    Unobserved,
    /// One that a later release tells of.
    #[serde(other)]
    Other,
}
