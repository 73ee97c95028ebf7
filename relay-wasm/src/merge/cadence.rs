//! How evenly a group's rows are spaced.

use weir_cdm::frame::{TICKS, bit_length, coarsest_tick};
use weir_cdm::time::Time;

/// The first rows tell as much as all would.
const SAMPLE: usize = 48;

pub(crate) struct Cadence {
    /// An index into [`TICKS`].
    pub tick: usize,
    /// The median gap between rows, or 0 if there is one row.
    pub spacing: i64,
    /// The mean difference of the gaps from that.
    pub jitter: i64,
}

impl Cadence {
    pub fn new(times: &[Time], period_start: Time) -> Self {
        let times = &times[..times.len().min(SAMPLE + 1)];
        let mut gaps = [0; SAMPLE];
        let gaps = &mut gaps[..times.len() - 1];
        gaps.iter_mut().zip(times.windows(2)).for_each(|(gap, pair)| *gap = pair[1] - pair[0]);
        let spacing = if gaps.is_empty() { 0 } else { *gaps.select_nth_unstable((gaps.len() - 1) / 2).1 };
        let jitter = gaps.iter().map(|gap| (gap - spacing).abs()).sum::<i64>() / gaps.len().max(1) as i64;
        Self { tick: coarsest_tick(times.iter().map(|time| time - period_start)), spacing, jitter }
    }

    /// About how many bits one more row's time takes in a packed frame.
    pub fn stamp_bits(&self) -> f32 {
        match 8 * self.jitter / TICKS[self.tick] {
            eighths @ 0..8 => eighths as f32 * 0.3,
            eighths => bit_length(eighths as u128) as f32 - 1.5,
        }
    }
}
