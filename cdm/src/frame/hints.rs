//! Hints say what values and timing to expect, so that a packed (compressed) frame codes only what differs.
//!
//! They travel in the *catalogue*, the list of names that a stream's frames build up, and a frame is packed
//! against the latest hints among the entries that it may use. A *series* is one measure of one device, a
//! *block* is its readings in one period, and a *row* is a device's readings at one time. A wrong hint costs
//! bytes and nothing else.

use serde::{Deserialize, Serialize};

use crate::decimal::Decimal;
use crate::policy::Tolerance;
use crate::time::{MICROSECOND, MILLISECOND, MINUTE, SECOND, Time};

/// The units in which times are packed, in nanoseconds.
pub const TICKS: [i64; 7] =
    [1, MICROSECOND, MILLISECOND, 10 * MILLISECOND, 100 * MILLISECOND, SECOND, MINUTE];

/// The stream's period, and a time from which watermarks are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PeriodHint {
    /// The instant from which watermarks are counted in periods.
    pub origin: Time,
    /// The period's length in nanoseconds.
    pub period: i64,
}

/// How a measure is configured. Its key on the wire is `rule`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MeasureHint {
    /// The measure's id.
    pub measure: u32,
    /// The configured tolerance, before any coarseness.
    pub tolerance: Tolerance,
    /// The values that no item straddles, rising.
    pub thresholds: Vec<Decimal>,
    /// The states that a text measure has had.
    pub words: Vec<String>,
}

impl MeasureHint {
    /// The most `words` in one hint.
    pub const MAX_WORDS: usize = 32;
}

/// When a device's rows usually come. Its key on the wire is `pace`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TimingHint {
    /// The device's id.
    pub device: u32,
    /// The usual number of rows in one period.
    pub rows: u32,
    /// The bit length of the usual difference from `rows`.
    pub rows_bits: u8,
    /// The index in [`TICKS`] of the unit of `offset` and `spacing`.
    pub tick: u8,
    /// The ticks from a period's start to its first row.
    pub offset: u64,
    /// The bit length of the usual difference from `offset`.
    pub offset_bits: u8,
    /// The ticks from one row to the next.
    pub spacing: u64,
    /// The bit length of the usual difference from `spacing`.
    pub spacing_bits: u8,
}

/// What a series' blocks usually look like. Its key on the wire is `habit`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeriesHint {
    /// The series' id.
    pub series: u32,
    /// The usual [`Kind::number`](super::Kind::number).
    pub kind: u8,
    /// The usual exponent. The bit lengths and the lattice below count units of `10^exponent`.
    pub exponent: i32,
    /// Whether blocks are usually rounded.
    pub rounded: bool,
    /// The usual minimum.
    pub base: Decimal,
    /// The bit length of the minimum's usual difference from `base`, or 0 if that is not known.
    pub drift_bits: u8,
    /// The bit length of the usual difference between the extremes, where they differ.
    pub spread_bits: u8,
    /// From 0, if the values are usually all equal, to 7, if each leaves the tolerance of the last.
    pub activity: u8,
    /// The step between values, or 1.
    pub lattice: u64,
}

impl SeriesHint {
    /// Returns the activity, from 1 to 7, of `readings` values that are not all equal and that leave
    /// their tolerance `moves` times.
    pub fn activity(moves: u64, readings: u64) -> u8 {
        const PERCENTAGES: [u64; 6] = [1, 4, 12, 30, 55, 80];
        1 + PERCENTAGES.partition_point(|share| share * readings.saturating_sub(1) < 100 * moves) as u8
    }
}

/// Returns the index of the coarsest of [`TICKS`] that divides every offset.
pub fn coarsest_tick(offsets: impl Iterator<Item = i64>) -> usize {
    offsets.fold(TICKS.len() - 1, |mut tick, offset| {
        while offset % TICKS[tick] != 0 {
            tick -= 1;
        }
        tick
    })
}
