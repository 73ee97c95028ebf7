//! What the store keeps of a *sink*, which passes stored readings on to another system, its *target*.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use weir_cdm::frame::Slice;
use weir_cdm::ranges::Ranges;
use weir_cdm::time::Time;

/// How a sink writes its messages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SinkFormat {
    #[default]
    Json,
    /// InfluxDB's line protocol.
    Influx,
}

/// What a sink sends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SinkMode {
    /// Every reading.
    #[default]
    Readings,
    /// The readings whose value differs from the one before.
    Changes,
    /// The newest value of each series.
    Latest,
    /// The count, sum, minimum, maximum and mean of each period.
    Totals,
}

impl SinkFormat {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Json => "json",
            Self::Influx => "influx",
        }
    }
}

impl SinkMode {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Readings => "readings",
            Self::Changes => "changes",
            Self::Latest => "latest",
            Self::Totals => "totals",
        }
    }
}

/// The part of a sink's config that every central can show. It holds no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SinkDefinition {
    pub streams: Vec<String>,
    /// The target's URL without credentials or a query. `None` for central's own broker.
    pub target: Option<String>,
    pub format: SinkFormat,
    pub send: SinkMode,
    pub topic: Option<String>,
}

/// A row of the table `sink`.
pub(crate) struct StoredSink {
    pub name: String,
    pub definition: SinkDefinition,
    pub progress: SinkProgress,
}

/// How a sink has fared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SinkProgress {
    pub counts: SinkCounts,
    pub last_sent: Option<Time>,
    /// Why the last attempt failed.
    pub error: Option<String>,
    pub failing_since: Option<Time>,
    /// Why something was last refused for good.
    pub last_refusal: Option<String>,
    /// The newest watermark of the frames that the sink has skipped, because it started from now.
    pub skipped_until: Option<Time>,
}

/// What became of the readings that a sink has come to. A period's totals of one series count as one reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SinkCounts {
    pub sent: u64,
    /// Readings whose value may be further from the truth than the policy's tolerance.
    pub coarse: u64,
    /// Readings that came after a newer one of their series had been sent.
    pub late: u64,
    pub refused: u64,
    /// Devices' messages whose readings retention had taken.
    pub expired: u64,
    /// Devices' messages whose readings had been deleted.
    pub deleted: u64,
}

impl AddAssign for SinkCounts {
    fn add_assign(&mut self, more: Self) {
        self.sent = self.sent.saturating_add(more.sent);
        self.coarse = self.coarse.saturating_add(more.coarse);
        self.late = self.late.saturating_add(more.late);
        self.refused = self.refused.saturating_add(more.refused);
        self.expired = self.expired.saturating_add(more.expired);
        self.deleted = self.deleted.saturating_add(more.deleted);
    }
}

/// How far a sink has come with one source, which is one stream at one gateway.
///
/// It names positions in the gateway's journal rather than the store's ids. So it does not depend on the order in which
/// slices are stored or committed, and it stays true when they are replaced, refined, compacted or merged.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SinkCursor {
    /// For each run, the *half positions* that are sent. The position `p` is `2p` and `2p + 1`, and the end of a run
    /// at `p` is `2p` alone. A run that a restored gateway continues is thus told from one that has ended.
    pub sent: BTreeMap<u32, Ranges>,
    /// For each run, the position below which gaps are no longer waited for.
    pub waived: BTreeMap<u32, u64>,
    /// Where to go on in a slice that did not fit in one batch.
    pub resume: Option<RowAddress>,
    /// Since when stored slices have been held back, with nothing else to send.
    pub waiting_since: Option<Time>,
}

/// A row of a stored slice. A slice's rows are sent in the order of these addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RowAddress {
    pub slice: i64,
    pub period_start: Time,
    pub device: i64,
    pub row: u32,
}

/// Where a slice starts in its gateway's journal. That orders readings which have the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct JournalPlace {
    pub run: u32,
    pub position: u64,
}

impl From<Slice> for JournalPlace {
    fn from(slice: Slice) -> Self {
        Self { run: slice.run, position: slice.start }
    }
}

/// When a value that a sink sends holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Moment {
    pub time: Time,
    /// How many of the device's rows with the same time come before this one.
    pub repeat: u32,
    /// For totals, the length of the period that starts at `time`.
    pub period_nanos: Option<i64>,
}

/// A value that a sink sends. Numbers are decimal text, so that no digit is lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum SinkValue {
    Number(String),
    Flag(bool),
    Text(String),
    /// A verbatim payload that is not text, in hexadecimal.
    Binary(String),
    Totals(Box<SinkTotals>),
    /// The number of readings of text in a period.
    TextCount(u64),
}

/// The totals of a series of numbers over one period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SinkTotals {
    pub count: u64,
    pub sum: String,
    pub min: String,
    pub max: String,
    /// `None` if the sum is beyond the range of floating point.
    pub mean: Option<String>,
}

/// The newest value that a sink has sent of a series.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CurrentValue {
    pub moment: Moment,
    /// `None` for totals, which are of all slices.
    pub place: Option<JournalPlace>,
    pub value: SinkValue,
    /// Whether the value may be further from the truth than the policy's tolerance.
    pub is_coarse: bool,
}

/// A device's current values, by measure.
pub(crate) type CurrentValues = BTreeMap<String, CurrentValue>;
