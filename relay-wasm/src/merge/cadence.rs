//! Measures how evenly one device's rows (its readings at one instant) are spaced in one period.
//!
//! A packed frame, the compressed form of a gateway's message to the server, spends fewer bits on a time the
//! more predictable it is. Merging weighs that cost when it chooses which rows' times to send. The same
//! figures teach the relay the device's usual timing, which later frames are encoded against.

use weir_cdm::frame::{TICKS, bit_length, coarsest_tick};
use weir_cdm::time::Time;

/// How many gaps are measured. The first ones tell as much as all would.
const SAMPLE_GAPS: usize = 48;

/// The timing of a device's rows in one period, judged from the first of them.
pub(crate) struct Cadence {
    /// The coarsest unit of time that divides the sampled rows' offsets in the period, as an index into
    /// [`TICKS`], the units in which a frame can count time.
    pub tick: usize,
    /// The median gap between rows, or 0 if there is one row.
    pub spacing_nanos: i64,
    /// The mean distance of the gaps from their median.
    pub jitter_nanos: i64,
}

impl Cadence {
    /// `times` must be sorted and not empty.
    pub fn new(times: &[Time], period_start: Time) -> Self {
        let times = &times[..times.len().min(SAMPLE_GAPS + 1)];
        let mut gaps = [0; SAMPLE_GAPS];
        let gaps = &mut gaps[..times.len() - 1];
        for (gap, pair) in gaps.iter_mut().zip(times.windows(2)) {
            *gap = pair[1] - pair[0];
        }
        let spacing_nanos =
            if gaps.is_empty() { 0 } else { *gaps.select_nth_unstable((gaps.len() - 1) / 2).1 };
        let jitter_nanos =
            gaps.iter().map(|gap| (gap - spacing_nanos).abs()).sum::<i64>() / gaps.len().max(1) as i64;
        Self {
            tick: coarsest_tick(times.iter().map(|time| time - period_start)),
            spacing_nanos,
            jitter_nanos,
        }
    }

    /// Returns about how many bits one more row's time takes in a packed frame.
    pub fn stamp_bits(&self) -> f32 {
        // The jitter is measured in eighths of a tick. Below one tick the estimate is proportional to it, and
        // from there on it grows by a bit for each doubling.
        match 8 * self.jitter_nanos / TICKS[self.tick] {
            eighths @ 0..8 => eighths as f32 * 0.3,
            eighths => bit_length(eighths as u128) as f32 - 1.5,
        }
    }
}
