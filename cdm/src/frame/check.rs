//! Validates the headers, catalogue entries and single values of everything that is decoded.
//!
//! Frames come from the network, so these bounds are what keeps later arithmetic from overflowing. A *slice* is
//! the range of the gateway's message log that a frame covers, and its *coarseness* is a factor on its
//! tolerances. *Catalogue entries* name a frame's ids, or are *hints* of typical values that help compression.
//! `check_groups` builds on these checks to validate the readings.

use super::error::*;
use super::hints::{MeasureHint, TICKS};
use super::model::*;
use crate::decimal::Decimal;
use crate::policy::{Policy, RESERVED_COLUMNS, Tolerance};
use crate::time::MILLISECOND;

/// Every journal position, count of ticks and length of a period in nanoseconds is below this.
const UPPER_BOUND: u64 = 1 << 62;

pub(super) fn slice(slice: &Slice) -> Result<(), FrameError> {
    ensure(slice.start < UPPER_BOUND && slice.length < UPPER_BOUND, "its slice is out of range")
}

pub(super) fn header(header: &Header) -> Result<(), FrameError> {
    slice(&header.slice)?;
    ensure(header.watermark % MILLISECOND == 0, "its watermark is not whole milliseconds")?;
    let positive = |factor: Decimal| factor.is_valid() && factor > Decimal::ZERO;
    ensure(header.coarseness.is_none_or(positive), "its coarseness is out of range")
}

pub(super) fn entry(entry: &Entry) -> Result<(), FrameError> {
    let short = |text: &String| text.len() <= MAX_TEXT_BYTES;
    let valid = match entry {
        Entry::Stream { name } => short(name),
        Entry::Device { dimensions } => {
            dimensions.len() <= MAX_DIMENSIONS
                && dimensions.is_sorted_by(|left, right| left.0 < right.0)
                && dimensions.iter().all(|(name, value)| short(name) && short(value))
                && !dimensions.iter().any(|(name, _)| RESERVED_COLUMNS.contains(&name.as_str()))
        }
        Entry::Measure { name, unit, .. } => short(name) && unit.iter().all(short),
        Entry::Series { .. } => true,
        Entry::Timing(hint) => (1..UPPER_BOUND as i64).contains(&hint.period),
        Entry::Rule(hint) => {
            is_tolerance(&hint.tolerance)
                && are_thresholds(&hint.thresholds)
                && hint.words.len() <= MeasureHint::MAX_WORDS
                && hint.words.iter().all(short)
        }
        Entry::Pace(hint) => {
            usize::from(hint.tick) < TICKS.len() && hint.offset.max(hint.spacing) < UPPER_BOUND
        }
        Entry::Habit(hint) => {
            hint.kind < 4
                && hint.activity < 8
                && hint.lattice > 0
                && is_exponent(hint.exponent)
                && hint.base.is_valid()
        }
    };
    ensure(valid, "a catalogue entry is out of range")
}

/// Returns whether neither part is negative, and the relative part is below 100%.
pub(super) fn is_tolerance(tolerance: &Tolerance) -> bool {
    [tolerance.absolute, tolerance.relative].iter().all(|part| part.is_valid() && part.mantissa() >= 0)
        && tolerance.relative < Decimal::ONE
}

/// Returns whether the thresholds are valid, few enough and strictly rising.
pub(super) fn are_thresholds(thresholds: &[Decimal]) -> bool {
    thresholds.len() <= Policy::MAX_THRESHOLDS
        && thresholds.iter().all(|threshold| threshold.is_valid())
        && thresholds.is_sorted_by(|left, right| left < right)
}

pub(super) fn is_exponent(exponent: i32) -> bool {
    (-MAX_EXPONENT..=MAX_EXPONENT).contains(&exponent)
}

pub(super) fn is_value(value: i128) -> bool {
    -MAX_VALUE < value && value < MAX_VALUE
}

pub(super) fn period(Period { start, length }: Period) -> Result<(), FrameError> {
    ensure(
        (1..UPPER_BOUND as i64).contains(&length)
            && start % length == 0
            && start.checked_add(length).is_some(),
        "a period is not aligned or out of range",
    )
}
