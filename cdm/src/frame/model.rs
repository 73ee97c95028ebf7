//! The content of a frame, whichever way it is encoded.
//!
//! A gateway logs raw messages in a *journal*, and saves bytes by merging successive readings, each to within a
//! *tolerance*. A [`Frame`] covers one [`Slice`] of that journal. It has a [`Group`] for each device and
//! period, and each group has a [`Block`] for each series (one measure of one device). A block holds an exact
//! [`Total`], and [`Item`]s that only bound its readings. Names are replaced by ids into a *catalogue*, a list
//! that frames extend as they go.

use serde::{Deserialize, Serialize};

use super::error::MAX_TEXT_BYTES;
use super::hints::{MeasureHint, PeriodHint, SeriesHint, TimingHint};
use crate::decimal::Decimal;
use crate::ledger::Ledger;
use crate::policy::{Detail, Tolerance};
use crate::time::Time;

/// A range of records in one run of a journal. With the gateway and the stream it names a frame's
/// content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    /// The run's id: a random number, drawn each time that a stream's journal is opened.
    pub run: u32,
    /// The index of the slice's first journal record in its run. Below 2^62.
    pub start: u64,
    /// How many records it covers: messages, and the marks that ask for a cut. Below 2^62.
    pub length: u64,
    /// Whether the run ends here, with no readings held back.
    pub last: bool,
}

impl Slice {
    /// Returns the positions by which the slice is acknowledged. A run's end takes one of its own,
    /// because a last slice may have no records.
    pub fn positions(&self) -> std::ops::Range<u64> {
        let end = self.start + self.length;
        self.start..if self.last { end + 1 } else { end }
    }

    /// Returns the slice's rank. Of two slices with one start, the higher rank replaces the lower.
    pub fn rank(&self) -> (u64, bool) {
        (self.length, !self.last)
    }
}

/// The merged readings of one slice, which a gateway sends as one message.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Frame {
    /// What the frame covers, and how it was made.
    pub header: Header,
    /// Sorted by device and then by the period's start, with no pair twice.
    pub groups: Vec<Group>,
}

/// Everything in a frame but its readings.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    /// The part of the journal that the frame covers.
    pub slice: Slice,
    /// The catalogue that the frame's ids belong to. Usually equal to the slice's run.
    pub generation: u32,
    /// What this frame adds to that catalogue. The frame uses no entry beyond these.
    pub additions: Additions,
    /// Every reading that had arrived by this time, and is timed before it, is in this slice or
    /// an earlier one. Whole milliseconds.
    pub watermark: Time,
    /// Whether the frame holds only some of the slice's series, and so does not stand for the slice.
    pub revision: bool,
    /// What became of the slice's messages.
    pub ledger: Ledger,
    /// The factor by which the configured tolerances were multiplied.
    pub coarseness: Option<Decimal>,
}

/// The rows of one device that fall in one period, sorted stably by time and numbered from 0.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    /// The device's id in the catalogue.
    pub device: u32,
    /// The period that holds every row's time.
    pub period: Period,
    /// The number of rows. A row is a device's readings at one time.
    pub rows: u32,
    /// The times that are known, by rising row: at least those of the first and last row of the
    /// group, of each block and of each item.
    pub clock: Vec<Stamp>,
    /// Sorted by series. A series has several blocks, over successive rows, only where its
    /// values differ too much in size to share an exponent, or around a counter's falls.
    pub blocks: Vec<Block>,
}

/// From `start`, a multiple of `length`, up to but not including `start + length`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period {
    /// The first instant.
    pub start: Time,
    /// The length in nanoseconds.
    pub length: i64,
}

/// The time of one row of a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The row's number in its group.
    pub row: u32,
    /// The row's time.
    pub time: Time,
}

/// The readings of one series in a group. Its values count units of `10^exponent`.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    /// The series' id in the catalogue.
    pub series: u32,
    /// What the values stand for.
    pub kind: Kind,
    /// The group's rows in which the series has a reading.
    pub rows: Presence,
    /// The power of ten that is the block's unit.
    pub exponent: i32,
    /// Whether some readings had finer digits, so that each is known only to half a unit.
    pub rounded: bool,
    /// The count, sum and extremes of the readings.
    pub total: Total,
    /// How much the items say about single readings.
    pub detail: Detail,
    /// Successive readings, covering the whole block. With `Totals` there is one, from the
    /// total's minimum to its maximum.
    pub items: Vec<Item>,
    /// With `Exact`, each item's sum. Otherwise empty.
    pub item_sums: Vec<i128>,
    /// Rising values that no item straddles: its readings are all on one side of each, or all equal to
    /// it. Unless the block is rounded, the item's bounds are on that side too.
    pub thresholds: Vec<Decimal>,
    /// The tolerance in force, coarseness included.
    pub tolerance: Tolerance,
    /// Every value of the block is the total's minimum plus a multiple of this. It is 1 if all are equal.
    pub lattice: i128,
    /// Which [`Grid`](super::Grid) the items' bands were taken from. It only helps to pack them, and
    /// is 0 unless there are several items with `Bounded`.
    pub overlap: u8,
}

/// The rows of its group in which a series has a reading.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Presence {
    /// Every row.
    All,
    /// These rows, which are rising and fewer than all.
    Rows(Vec<u32>),
}

/// What a block's values stand for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// A measured number that may rise and fall.
    Gauge,
    /// Booleans as 1 and 0. No item holds both, unless the detail is `Totals`.
    Flag,
    /// A running count, such as a meter's.
    Counter(Counter),
    /// Text. Values are indices into the words, and no item holds two, unless the detail is `Totals`.
    State(Vec<String>),
}

/// What a counter did over a block, in the block's units. The increase and the falls are the gateway's
/// own tally, from the readings that it remembered. Queries judge the falls anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    /// The block's first reading.
    pub first: i128,
    /// The block's last reading.
    pub last: i128,
    /// The growth since the reading before the block, or since `first` if there was none.
    /// A reading that comes after a later one was sent adds nothing, since the later one
    /// covered its growth.
    pub increase: i128,
    /// Falls taken as a new start from zero.
    pub resets: u32,
    /// Falls taken as a wrap at the policy's `rollover`.
    pub rollovers: u32,
    /// Falls that were undone at once, and add nothing to `increase`.
    pub glitches: u32,
}

/// The exact aggregates of a block's readings, in the block's units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Total {
    /// The number of readings.
    pub count: u32,
    /// The sum of the readings.
    pub sum: i128,
    /// The smallest reading.
    pub min: i128,
    /// The largest reading.
    pub max: i128,
}

/// `count` successive readings, each from `low` to `high`. Values are below 10^28 in size.
///
/// With `Exact` and `Raw` both ends are reached. With `Bounded` they lie within the total's
/// extremes, and their middle, which may fall on half a unit, is within tolerance of every reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    /// The number of readings.
    pub count: u32,
    /// No reading is below this.
    pub low: i128,
    /// No reading is above this.
    pub high: i128,
}

/// A message that stands in for slices that a gateway has lost or evicted, so that they are accounted
/// for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tombstone {
    /// The journal positions that are lost.
    pub slice: Slice,
    /// The earliest time of the lost readings, or of their arrival where their times are not known.
    pub from: Time,
    /// The latest such time, inclusive.
    pub to: Time,
    /// What became of the lost messages.
    pub ledger: Ledger,
}

/// Entries to append to a catalogue.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Additions {
    /// The index that the first entry has in the catalogue.
    pub first: u32,
    /// The entries, in order.
    pub entries: Vec<Entry>,
}

/// One entry of a catalogue. Devices, measures and series are each numbered from 0 in their order there.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entry {
    /// The stream, which is always the first entry.
    Stream {
        /// The stream's name.
        name: String,
    },
    /// A device, which is one set of dimension values.
    Device {
        /// Names and values, sorted by name.
        dimensions: Vec<(String, String)>,
    },
    /// A quantity that devices report.
    Measure {
        /// The measure's name.
        name: String,
        /// Whether its readings are text rather than numbers.
        text: bool,
        /// Its unit, if it has one.
        unit: Option<String>,
    },
    /// One measure of one device.
    Series {
        /// The device's id.
        device: u32,
        /// The measure's id.
        measure: u32,
    },
    /// A hint about the stream. Hints make packed frames smaller, and say nothing about readings.
    Timing(PeriodHint),
    /// A hint about a measure.
    Rule(MeasureHint),
    /// A hint about a device's times.
    Pace(TimingHint),
    /// A hint about a series' values.
    Habit(SeriesHint),
}

impl Additions {
    /// Returns the catalogue's length once these entries are in it.
    pub fn end(&self) -> u32 {
        self.first.saturating_add(self.entries.len() as u32)
    }
}

impl Presence {
    /// Returns the group's row that holds the block's reading number `reading`.
    pub fn row(&self, reading: u32) -> u32 {
        match self {
            Self::All => reading,
            Self::Rows(rows) => rows[reading as usize],
        }
    }
}

impl Block {
    /// Returns each item's first and last row.
    pub fn item_rows(&self) -> impl Iterator<Item = (u32, u32)> {
        self.items.iter().scan(0, |next, item| {
            let first = std::mem::replace(next, *next + item.count);
            Some((self.rows.row(first), self.rows.row(*next - 1)))
        })
    }

    /// Replaces the items by one that spans the block. The total and any counter record are kept.
    pub fn coarsen_to_totals(&mut self) {
        let Total { count, min, max, .. } = self.total;
        self.detail = Detail::Totals;
        self.items = vec![Item { count, low: min, high: max }];
        self.item_sums = Vec::new();
        self.thresholds = Vec::new();
        self.overlap = 0;
    }

    /// Returns the least and greatest sum that the items allow, given that both extremes are reached.
    pub(super) fn sum_bounds(&self) -> (i128, i128) {
        let Total { min, max, .. } = self.total;
        let mut least = 0;
        let mut greatest = 0;
        let mut up_to_max = max - min;
        let mut down_to_min = max - min;
        for item in &self.items {
            // The limits on values and readings rule out overflow, and checking for it is slow.
            least += item.low.wrapping_mul(item.count.into());
            greatest += item.high.wrapping_mul(item.count.into());
            if item.high == max {
                up_to_max = up_to_max.min(max - item.low);
            }
            if item.low == min {
                down_to_min = down_to_min.min(item.high - min);
            }
        }
        (least + up_to_max, greatest - down_to_min)
    }
}

impl Item {
    /// Returns the least and greatest sum of its readings, if both ends are reached.
    pub(super) fn sum_bounds(&self) -> (i128, i128) {
        let others = i128::from(self.count) - 1;
        (self.high + others * self.low, self.low + others * self.high)
    }
}

impl Group {
    /// Returns the time of a row, or `None` if the row has no timestamp.
    pub fn time(&self, row: u32) -> Option<Time> {
        self.clock.binary_search_by_key(&row, |stamp| stamp.row).ok().map(|index| self.clock[index].time)
    }

    /// Returns the words of all its state blocks, in order.
    pub(super) fn words(&self) -> impl Iterator<Item = &String> {
        self.blocks.iter().flat_map(|block| match &block.kind {
            Kind::State(words) => &words[..],
            _ => &[],
        })
    }

    /// Returns the same words as [`Group::words`].
    pub(super) fn words_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.blocks.iter_mut().flat_map(|block| match &mut block.kind {
            Kind::State(words) => &mut words[..],
            _ => &mut [],
        })
    }

    /// Returns whether any of its words is too long for a frame of version 1.
    pub(super) fn has_long_word(&self) -> bool {
        self.words().any(|word| word.len() > MAX_TEXT_BYTES)
    }

    /// Returns for each row whether [`Group::clock`] must hold its time.
    pub fn required_stamps(&self) -> Vec<bool> {
        let mut required = vec![false; self.rows as usize];
        for (first, last) in self.blocks.iter().flat_map(Block::item_rows).chain([(0, self.rows - 1)]) {
            required[first as usize] = true;
            required[last as usize] = true;
        }
        required
    }
}

impl Frame {
    /// Reduces every block to its total, and drops the timestamps that only its items needed.
    pub fn coarsen_to_totals(&mut self) {
        for group in &mut self.groups {
            group.blocks.iter_mut().for_each(Block::coarsen_to_totals);
            let required = group.required_stamps();
            group.clock.retain(|stamp| required[stamp.row as usize]);
        }
    }
}

impl Kind {
    pub(super) const GAUGE: u8 = 0;
    pub(super) const FLAG: u8 = 1;
    pub(super) const COUNTER: u8 = 2;
    pub(super) const STATE: u8 = 3;

    /// Returns the number that stands for the kind in hints and packed frames.
    pub fn number(&self) -> u8 {
        match self {
            Self::Gauge => Self::GAUGE,
            Self::Flag => Self::FLAG,
            Self::Counter(_) => Self::COUNTER,
            Self::State(_) => Self::STATE,
        }
    }
}

/// The kind of a message, and as much of it as can be read with no catalogue.
#[derive(Clone, Debug, PartialEq)]
pub enum Envelope {
    /// A frame, whose groups need the catalogue.
    Frame {
        /// The part of the journal that the frame covers.
        slice: Slice,
        /// The catalogue that the frame's ids belong to.
        generation: u32,
    },
    /// A notice of lost slices.
    Tombstone(Tombstone),
    /// Catalogue entries that are sent on their own.
    Catalogue {
        /// The catalogue that the entries belong to.
        generation: u32,
        /// The entries.
        additions: Additions,
    },
}

/// Whether the receiver of a chained frame is asked to answer it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ack {
    /// The receiver answers now, for this frame and for those around it.
    AtOnce,
    /// The answer to a later frame will do.
    Lazy,
}
