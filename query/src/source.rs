//! The interface between the engine and a store of readings: the [`DataSource`] trait and the records that it
//! returns. The crate's documentation explains groups, blocks, totals and items.

mod subtotal;

use std::ops::{ControlFlow, Range};

use serde::{Deserialize, Serialize};
pub use subtotal::{Subject, Subtotal, SubtotalRequest};
use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{self, Item, Jitter, Kind, Period, Presence, Stamp, Total};
use weir_cdm::policy::{Detail, Policy, Resets};
use weir_cdm::time::Time;

#[allow(deprecated, reason = "keeps the earlier paths")]
pub use crate::deprecated::{Block, Group, Source, Summary};
use crate::statics::StaticTable;

/// A failure to read the store, with a message for the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SourceError(pub String);

/// Takes the records of a scan one by one, and returns `Break` to end the scan early.
pub type Visitor<'a, T> = &'a mut dyn FnMut(T) -> ControlFlow<()>;

/// A read-only view of a store. All calls on one source must see the same snapshot.
///
/// The scans (`totals`, `row_counts`, `groups` and `timed_groups`) visit every record whose period overlaps the
/// window, ordered by the start of the period and then by slice. Several slices may hold readings of one period,
/// and periods may differ in length.
pub trait DataSource {
    /// Returns every stream, with its columns.
    fn tables(&self) -> Result<Vec<Table>, SourceError>;

    /// Returns the devices of a stream, from all gateways and in any order.
    fn devices(&self, table: &str) -> Result<Vec<Device>, SourceError>;

    /// Visits the total of each block of a series, without the cost of reading items.
    fn totals(
        &self,
        series: i64,
        window: Range<Time>,
        visit: Visitor<'_, BlockSummary>,
    ) -> Result<(), SourceError>;

    /// Visits the period and the number of rows of each group of a device, without the cost of reading times.
    fn row_counts(
        &self,
        device: i64,
        window: Range<Time>,
        visit: Visitor<'_, (Period, u32)>,
    ) -> Result<(), SourceError>;

    /// Visits the groups of a device, each with its blocks of the listed `series`.
    fn groups(
        &self,
        device: i64,
        series: &[i64],
        window: Range<Time>,
        visit: Visitor<'_, StoredGroup>,
    ) -> Result<(), SourceError>;

    /// Visits the same groups as [`DataSource::groups`], each with the bound on the times that its clock lacks.
    /// The engine reads groups through this method. By default no group has a bound.
    fn timed_groups(
        &self,
        device: i64,
        series: &[i64],
        window: Range<Time>,
        visit: Visitor<'_, TimedGroup>,
    ) -> Result<(), SourceError> {
        let timing = Timing { jitter: Jitter::UNKNOWN, reference: None };
        self.groups(device, series, window, &mut |group| visit(TimedGroup { group, timing: timing.clone() }))
    }

    /// Visits sums over the blocks and groups that overlap the request's window, in any order.
    ///
    /// Each block of a listed series, and each group of a listed device, is in exactly one [`Subtotal`]. A source may
    /// add up those that lie wholly in the window and in the same bucket. It may also add up any that have the
    /// same period. Every other has a subtotal of its own. By default nothing is added up.
    fn subtotals(
        &self,
        request: &SubtotalRequest<'_>,
        visit: Visitor<'_, Subtotal>,
    ) -> Result<(), SourceError> {
        subtotal::of_each_period(self, request, visit)
    }

    /// Returns a time by which every group of the subject has ended, of those that start before `before`. `None`
    /// says that there is no such group.
    ///
    /// The engine looks for the latest readings from this time backwards, so a time later than necessary costs
    /// only speed. By default it is the end of all time.
    fn latest_end(&self, _subject: Subject, _before: Time) -> Result<Option<Time>, SourceError> {
        Ok(Some(Time::MAX))
    }

    /// Returns the readings that a stream lacks within the window, from any gateway.
    fn missing(&self, table: &str, window: Range<Time>) -> Result<Vec<Missing>, SourceError>;

    /// Returns the gaps that deletions have left in a stream within the window. They matter only to counters, whose
    /// growth is reckoned across them.
    fn deleted(&self, _table: &str, _window: Range<Time>) -> Result<Vec<Missing>, SourceError> {
        Ok(Vec::new())
    }

    /// Returns what the policy in force at a device's gateway says about a counter. Returns `None` if the
    /// store does not have the policy, or if the measure is not a counter in it.
    fn counter_policy(&self, _device: i64, _measure: &str) -> Result<Option<CounterPolicy>, SourceError> {
        Ok(None)
    }

    /// Returns the names of the static tables.
    fn static_tables(&self) -> Result<Vec<String>, SourceError> {
        Ok(Vec::new())
    }

    /// Returns a table that [`DataSource::static_tables`] lists.
    fn static_table(&self, name: &str) -> Result<StaticTable, SourceError> {
        Err(SourceError(format!("it holds no static table \"{name}\"")))
    }
}

/// A stream as an SQL table. Beside the columns listed here, it has `time` and `gateway`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Table {
    /// The stream's name.
    pub name: String,
    /// The names of the text columns that tell devices apart.
    pub dimensions: Vec<String>,
    /// The columns of readings. A name may occur twice: once for its numbers and once for its text.
    pub measures: Vec<Measure>,
}

/// A column of readings.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Measure {
    /// The column's name.
    pub name: String,
    /// Whether the readings are text rather than numbers.
    pub text: bool,
    /// The unit of the readings, if the stream declares one.
    pub unit: Option<String>,
}

impl Measure {
    /// The names of the text measures in which a verbatim stream has its payloads.
    pub const PAYLOAD_NAMES: [&'static str; 2] =
        [weir_cdm::policy::PAYLOAD_MEASURE, weir_cdm::policy::PAYLOAD_HEX_MEASURE];

    pub(crate) fn is_payload(&self) -> bool {
        self.text && Self::PAYLOAD_NAMES.contains(&self.name.as_str())
    }
}

/// One set of dimension values at one gateway.
#[derive(Clone, Debug, PartialEq)]
pub struct Device {
    /// The store's id, which the scans take.
    pub id: i64,
    /// The name of the gateway that reports the device.
    pub gateway: String,
    /// Pairs of a dimension's name and its value. A dimension that is not listed is NULL.
    pub dimensions: Vec<(String, String)>,
    /// The measures of which the device has readings.
    pub series: Vec<Series>,
}

/// One measure of one device.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    /// The store's id, which the scans take.
    pub id: i64,
    /// The measure's name.
    pub measure: String,
    /// Whether the readings are text rather than numbers.
    pub text: bool,
}

/// The settings that decide whether a fall of a counter is a reset, a wrap or a glitch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CounterPolicy {
    /// The value at which the counter wraps to zero, if it does.
    pub(crate) rollover: Option<Decimal>,
    pub(crate) resets: Resets,
}

impl CounterPolicy {
    /// Returns the policy's settings for a measure, or `None` if the policy does not make it a counter.
    pub fn of(policy: &Policy, measure: &str) -> Option<Self> {
        let rollover = policy.counters.get(measure)?.rollover;
        Some(Self { rollover, resets: policy.resets.get(measure).copied().unwrap_or_default() })
    }
}

/// The total of one block, with what is needed to interpret it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BlockSummary {
    /// The period of the block's group.
    pub period: Period,
    /// The block's values are integers in units of `10^exponent`.
    pub exponent: i32,
    /// Whether readings were rounded to that unit, so that each may be off by half of one.
    pub rounded: bool,
    /// The count, sum, minimum and maximum of the readings.
    pub total: Total,
}

/// One device's rows in one period and one slice: the stored form of a [`weir_cdm::frame::Group`].
#[derive(Clone, Debug, PartialEq)]
pub struct StoredGroup {
    /// The store's id for the slice that the group came in.
    pub slice: i64,
    /// The period that holds the times of all the rows.
    pub period: Period,
    /// The number of rows.
    pub rows: u32,
    /// The times of some of the rows, by rising row. Any other row lies between its neighbours here.
    pub clock: Vec<Stamp>,
    /// The readings. A series may have several blocks, or none.
    pub blocks: Vec<StoredBlock>,
}

/// A stored group with its [`Timing`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct TimedGroup {
    /// The readings and the clock.
    pub group: StoredGroup,
    /// The bound on the times that the clock lacks.
    pub timing: Timing,
}

/// A jitter with the stamps that it refers to, its *reference*.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// The most by which a row differs from even spacing between the reference's stamps.
    pub jitter: Jitter,
    /// Some of the clock's stamps, or `None` for all of them. A clock that gains stamps keeps its earlier ones
    /// here, because a jitter that is restated for other stamps has to be wider.
    pub reference: Option<Vec<Stamp>>,
}

/// Readings of one series in one group: the stored form of a [`weir_cdm::frame::Block`].
#[derive(Clone, Debug, PartialEq)]
pub struct StoredBlock {
    /// The store's id for the series.
    pub series: i64,
    /// The total of the readings, and their unit.
    pub summary: BlockSummary,
    /// Whether the series is a gauge, a counter, a flag or a state, with the data of that kind.
    pub kind: Kind,
    /// Which of the group's rows have a reading, if the block is `placed`.
    pub rows: Presence,
    /// Whether `rows` says which rows the readings are in, as it does in every block that a gateway sends.
    ///
    /// Retention may forget that. `rows` then names no rows, and the series may have several unplaced blocks,
    /// in any order. An unplaced counter's `rows` may instead hold the milliseconds from the period's start
    /// to its first and to its last reading.
    pub placed: bool,
    /// How much the items tell about the readings.
    pub detail: Detail,
    /// Successive readings merged into a count and a band, in the order of the rows.
    pub items: Vec<Item>,
    /// The sum of each item's readings, or empty if the block has no such sums.
    pub item_sums: Vec<i128>,
    /// The values that no item's readings straddle, so that a comparison with one is certain.
    pub thresholds: Vec<Decimal>,
}

impl StoredBlock {
    /// Converts a block of a frame, under the store's id for its series and with its group's period.
    pub fn as_sent(series: i64, period: Period, block: frame::Block) -> Self {
        let frame::Block {
            kind, rows, exponent, rounded, total, detail, items, item_sums, thresholds, ..
        } = block;
        let summary = BlockSummary { period, exponent, rounded, total };
        Self { series, summary, kind, rows, placed: true, detail, items, item_sums, thresholds }
    }
}

/// Readings that a gateway has, or had, and that the store lacks.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Missing {
    /// The name of the gateway.
    pub gateway: String,
    /// The name of the stream.
    pub stream: String,
    /// Whether the readings may still arrive.
    pub state: MissingState,
    /// Why the readings are missing.
    pub kind: MissingKind,
    /// The start of the time affected, in RFC 3339, or `None` (null) if it is open.
    #[cfg_attr(feature = "schema", schemars(extend("format" = "date-time")))]
    pub from: Option<String>,
    /// The end of the time affected, in RFC 3339, or `None` (null) if it is open.
    #[cfg_attr(feature = "schema", schemars(extend("format" = "date-time")))]
    pub to: Option<String>,
    /// An explanation for people. Its wording may change.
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

/// Whether missing readings may still arrive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum MissingState {
    /// The readings may yet arrive, so the answer is not complete.
    Outstanding,
    /// The readings will never arrive.
    Lost,
}

/// Why readings are missing. Later releases may add kinds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub enum MissingKind {
    /// The gateway holds the readings until their period ends.
    Uncut,
    /// The readings are in frames that have not been delivered yet.
    Backlog,
    /// The readings wait in the journal of a gateway under load.
    Lagging,
    /// The gateway is disconnected, or has yet to report.
    Offline,
    /// Some readings were left out under load, and the others are stored.
    Thinned,
    /// The readings were discarded before they reached the store.
    Dropped,
    /// The gateway was not listening to its devices, so readings may have been missed.
    Unobserved,
    /// A cause that was added by a later release.
    #[serde(other)]
    Other,
}
