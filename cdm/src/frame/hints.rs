//! Catalogue entries that say what to expect, so that a packed frame spells out only what differs.
//!
//! A frame is packed against the latest hints among the entries that it may use. A wrong hint costs
//! bytes and nothing else.

use serde::{Deserialize, Serialize};

use super::model::Kind;
use crate::decimal::Decimal;
use crate::policy::Tolerance;
use crate::time::{MICROSECOND, MILLISECOND, MINUTE, SECOND, Time};

/// The units in which times are packed.
pub const TICKS: [i64; 7] =
    [1, MICROSECOND, MILLISECOND, 10 * MILLISECOND, 100 * MILLISECOND, SECOND, MINUTE];

/// The stream's period, and a time from which watermarks are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    pub origin: Time,
    pub period: i64,
}

/// How a measure is configured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    pub measure: u32,
    pub tolerance: Tolerance,
    pub thresholds: Vec<Decimal>,
    /// States that it has had.
    pub words: Vec<String>,
}

impl Rule {
    pub const MOST_WORDS: usize = 32;
}

/// When a device's rows usually come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pace {
    pub device: u32,
    /// In one period.
    pub rows: u32,
    /// The bits of the usual difference from `rows`.
    pub rows_bits: u8,
    /// An index into [`TICKS`], in which the rest is counted.
    pub tick: u8,
    /// From a period's start to its first row.
    pub offset: u64,
    /// The bits of the usual difference from `offset`.
    pub offset_bits: u8,
    /// From one row to the next.
    pub spacing: u64,
    /// The bits of the usual difference from `spacing`.
    pub spacing_bits: u8,
}

/// What a series' blocks usually look like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Habit {
    pub series: u32,
    /// As [`Kind::number`] gives it.
    pub kind: u8,
    pub exponent: i32,
    pub rounded: bool,
    /// The minimum. The rest counts units of `10^exponent`.
    pub base: Decimal,
    /// The bits of the minimum's usual difference from `base`, or 0 if that is not known.
    pub drift_bits: u8,
    /// The bits of the usual difference between the extremes, where they differ.
    pub spread_bits: u8,
    /// From 0, if the values are usually all equal, to 7, if each leaves the tolerance of the last.
    pub activity: u8,
    /// The step between values, or 1.
    pub lattice: u64,
}

impl Habit {
    /// The activity of values that are not all equal, and leave their tolerance `moves` times.
    pub fn activity(moves: u64, readings: u64) -> u8 {
        const PERCENTAGES: [u64; 6] = [1, 4, 12, 30, 55, 80];
        1 + PERCENTAGES.partition_point(|share| share * readings.saturating_sub(1) < 100 * moves) as u8
    }
}

impl Kind {
    pub fn number(&self) -> u8 {
        match self {
            Self::Gauge => 0,
            Self::Flag => 1,
            Self::Counter(_) => 2,
            Self::State(_) => 3,
        }
    }
}

/// How many bits a number has, leading zeros aside.
pub fn bit_length(number: u128) -> u32 {
    u128::BITS - number.leading_zeros()
}

/// About how many bits that many decimal digits take.
pub fn digits_to_bits(digits: i32) -> i32 {
    (digits * 3402 + 512) >> 10
}

/// The greatest common divisor, with 0 as the neutral element.
pub fn gcd(mut left: u64, mut right: u64) -> u64 {
    while left != 0 {
        (left, right) = (right % left, left);
    }
    right
}

/// The index of the coarsest of [`TICKS`] that divides every offset.
pub fn coarsest_tick(offsets: impl Iterator<Item = i64>) -> usize {
    offsets.fold(TICKS.len() - 1, |mut tick, offset| {
        while offset % TICKS[tick] != 0 {
            tick -= 1;
        }
        tick
    })
}
