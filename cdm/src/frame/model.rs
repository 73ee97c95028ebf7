//! What a frame says, whichever way it is encoded.

use serde::{Deserialize, Serialize};

use super::hints::{Habit, Pace, Rule, Timing};
use crate::decimal::Decimal;
use crate::ledger::Ledger;
use crate::policy::{Detail, Tolerance};
use crate::time::Time;

/// A stretch of one run's journal. With the gateway and the stream it names a frame's content.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slice {
    /// A random number, drawn each time that a stream's journal is opened.
    pub run: u32,
    /// The index of the slice's first journal record in its run. Below 2^62.
    pub start: u64,
    /// How many records it covers: messages, and the marks that ask for a cut. Below 2^62.
    pub length: u64,
    /// The run ends here, with no readings held back.
    pub last: bool,
}

impl Slice {
    /// The positions by which the slice is acknowledged. A run's end takes one of its own,
    /// because a last slice may have no records.
    pub fn positions(&self) -> std::ops::Range<u64> {
        self.start..self.start + self.length + u64::from(self.last)
    }

    /// Of two slices with one start, the one with the higher rank replaces the other.
    pub fn rank(&self) -> (u64, bool) {
        (self.length, !self.last)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Frame {
    pub header: Header,
    /// Sorted by device and then by the period's start, with no pair twice.
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Header {
    pub slice: Slice,
    /// The catalogue that the frame's ids belong to. Usually equal to the slice's run.
    pub generation: u32,
    /// What this frame adds to that catalogue. The frame uses no entry beyond these.
    pub additions: Additions,
    /// Every reading that had arrived by this time, and is timed before it, is in this slice or
    /// an earlier one. Whole milliseconds.
    pub watermark: Time,
    /// The frame holds only some of the slice's series, and does not stand for the slice.
    pub revision: bool,
    pub ledger: Ledger,
    /// The factor by which the configured tolerances were multiplied.
    pub coarseness: Option<Decimal>,
}

/// The rows of one device that fall in one period, sorted stably by time and numbered from 0.
#[derive(Clone, Debug, PartialEq)]
pub struct Group {
    pub device: u32,
    pub period: Period,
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
    pub start: Time,
    pub length: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub row: u32,
    pub time: Time,
}

/// The readings of one series in a group. Its values count units of `10^exponent`.
#[derive(Clone, Debug, PartialEq)]
pub struct Block {
    pub series: u32,
    pub kind: Kind,
    pub rows: Presence,
    pub exponent: i32,
    /// Some readings had finer digits, so each is known only to half a unit.
    pub rounded: bool,
    pub total: Total,
    pub detail: Detail,
    /// Successive readings, covering the whole block. With `Totals` there is one, from the
    /// total's minimum to its maximum.
    pub items: Vec<Item>,
    /// With `Exact`, each item's sum. Otherwise empty.
    pub item_sums: Vec<i128>,
    /// In each item, all readings are on one side of each of these, or all are equal to it.
    /// Rising. Unless the block is rounded, an item's bounds are on that side too.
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
    All,
    /// Rising, and fewer than all.
    Rows(Vec<u32>),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Gauge,
    /// Booleans as 1 and 0. No item holds both, unless the detail is `Totals`.
    Flag,
    Counter(Counter),
    /// Text. Values are indices into the words, and no item holds two, unless the detail is `Totals`.
    State(Vec<String>),
}

/// What a counter did over a block, in the block's units. The increase and the falls are the gateway's
/// own tally, from the readings that it remembered. Queries judge the falls anew.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    pub first: i128,
    pub last: i128,
    /// The growth since the reading before the block, or since `first` if there was none.
    /// A reading that comes after a later one was sent adds nothing: that one covered its growth.
    pub increase: i128,
    /// Falls taken as a new start from zero.
    pub resets: u32,
    /// Falls taken as a wrap at the policy's `rollover`.
    pub rollovers: u32,
    /// Falls that were undone at once, and add nothing to `increase`.
    pub glitches: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Total {
    pub count: u32,
    pub sum: i128,
    pub min: i128,
    pub max: i128,
}

/// `count` successive readings, each from `low` to `high`. Values are below 10^28 in size.
///
/// With `Exact` and `Raw` both ends are reached. With `Bounded` they lie within the total's
/// extremes, and their middle, which may fall on half a unit, is within tolerance of every reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item {
    pub count: u32,
    pub low: i128,
    pub high: i128,
}

/// Stands in for slices that a gateway had to give up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tombstone {
    pub slice: Slice,
    /// The lost readings were timed, or else arrived, from here up to and including `to`.
    pub from: Time,
    pub to: Time,
    pub ledger: Ledger,
}

/// Entries to append to a catalogue, the first of which has the index `first`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Additions {
    pub first: u32,
    pub entries: Vec<Entry>,
}

/// Devices, measures and series are each numbered from 0 in their order in the catalogue.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Entry {
    /// Always the first entry.
    Stream {
        name: String,
    },
    /// One set of dimension values, sorted by name.
    Device {
        dimensions: Vec<(String, String)>,
    },
    Measure {
        name: String,
        text: bool,
        unit: Option<String>,
    },
    Series {
        device: u32,
        measure: u32,
    },
    /// This and the following are hints. They make packed frames smaller and say nothing about readings.
    Timing(Timing),
    Rule(Rule),
    Pace(Pace),
    Habit(Habit),
}

impl Additions {
    /// The catalogue's length once these are in it.
    pub fn end(&self) -> u32 {
        self.first.saturating_add(self.entries.len() as u32)
    }
}

impl Presence {
    /// The row of a block's reading.
    pub fn row(&self, reading: u32) -> u32 {
        match self {
            Self::All => reading,
            Self::Rows(rows) => rows[reading as usize],
        }
    }
}

impl Block {
    /// Each item's first and last row.
    pub fn item_rows(&self) -> impl Iterator<Item = (u32, u32)> {
        self.items.iter().scan(0, |next, item| {
            let first = std::mem::replace(next, *next + item.count);
            Some((self.rows.row(first), self.rows.row(*next - 1)))
        })
    }

    /// Keeps the total and any counter record, and gives up the items.
    pub fn coarsen_to_totals(&mut self) {
        let Total { count, min, max, .. } = self.total;
        self.detail = Detail::Totals;
        self.items = vec![Item { count, low: min, high: max }];
        self.item_sums = Vec::new();
        self.thresholds = Vec::new();
        self.overlap = 0;
    }

    /// The least and greatest sum that the items allow, given that both extremes are reached.
    pub(super) fn sum_bounds(&self) -> (i128, i128) {
        let Total { min, max, .. } = self.total;
        let (mut least, mut greatest, mut up_to_max, mut down_to_min) = (0, 0, max - min, max - min);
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
    /// The least and greatest sum of its readings, if both ends are reached.
    pub(super) fn sum_bounds(&self) -> (i128, i128) {
        let others = i128::from(self.count) - 1;
        (self.high + others * self.low, self.low + others * self.high)
    }
}

impl Group {
    /// The time of a row, if the clock has it.
    pub fn time(&self, row: u32) -> Option<Time> {
        self.clock.binary_search_by_key(&row, |stamp| stamp.row).ok().map(|index| self.clock[index].time)
    }

    /// For each row, whether the clock has to hold its time.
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
    /// Gives up all items, and the times that only they needed.
    pub fn coarsen_to_totals(&mut self) {
        for group in &mut self.groups {
            group.blocks.iter_mut().for_each(Block::coarsen_to_totals);
            let required = group.required_stamps();
            group.clock.retain(|stamp| required[stamp.row as usize]);
        }
    }
}
