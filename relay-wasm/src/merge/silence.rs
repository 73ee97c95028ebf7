//! Finds the gaps in a series' readings that are silences, at which an item ends unless the policy sets `max_gap`.
//!
//! An item is successive readings that are sent as a count and a range, so it would hide a silence inside it. A gap
//! is a silence if it is an outlier among the series' gaps in the period. The limit is several spacings for regular
//! readings, and grows with their scatter, so that the long gaps of irregular readings end no items. A gap that takes
//! much of the period is a silence however scattered the others are, as a period has room for only a few of those.

use weir_cdm::frame::{TICKS, TimingHint};
use weir_cdm::time::Time;

/// A silence is longer than this many of the longest usual gap,
const SPACINGS: i64 = 3;
/// plus this many times the difference between the longest and the shortest usual gap.
const SCATTERS: i64 = 6;
/// With fewer gaps than this, they cannot show which of them is unusual.
const MIN_GAPS: usize = 3;
/// A gap of several median gaps is also a silence if it is longer than the period divided by this.
const PERIOD_DIVISOR: i64 = 4;

/// The range of a series' usual gaps, in nanoseconds.
#[derive(Clone, Copy)]
pub(crate) struct UsualGaps {
    shortest_nanos: i64,
    longest_nanos: i64,
}

impl UsualGaps {
    /// Returns the gaps that a device has had in earlier periods, or `None` if its hint has no spacing.
    pub fn from_hint(hint: &TimingHint) -> Option<Self> {
        let nanos = |ticks: u64| (ticks as i64).saturating_mul(TICKS[usize::from(hint.tick)]);
        let scatter = (1 << hint.spacing_bits.min(61)) - 1;
        (hint.spacing > 0).then(|| Self {
            shortest_nanos: nanos(hint.spacing.saturating_sub(scatter)),
            longest_nanos: nanos(hint.spacing + scatter),
        })
    }

    /// Leaves out the shortest quarter of the gaps, and as many of the longest as may be silences. Long gaps that
    /// are more common than that, as between bursts of readings, are part of the series' pattern.
    fn from_gaps(gaps: &mut [i64]) -> Self {
        let count = gaps.len();
        let max_silences = count.div_ceil(4).min(3 + count / 32);
        let (shorter, &mut longest_nanos, _) = gaps.select_nth_unstable(count - 1 - max_silences);
        Self { shortest_nanos: *shorter.select_nth_unstable(count / 4).1, longest_nanos }
    }

    fn limit_nanos(self) -> i64 {
        let scatter = self.longest_nanos - self.shortest_nanos;
        self.longest_nanos.saturating_mul(SPACINGS).saturating_add(scatter.saturating_mul(SCATTERS))
    }
}

/// Looks for silences in one list of times after another, and reuses its buffer.
pub(super) struct SilenceFinder {
    period_nanos: i64,
    gaps: Vec<i64>,
}

impl SilenceFinder {
    pub fn new(period_nanos: i64) -> Self {
        Self { period_nanos, gaps: Vec::new() }
    }

    /// Returns the longest gap that is no silence, or `None` if there is no silence between the rising `times`.
    /// `earlier` serves where there are too few times to judge by.
    pub fn limit_nanos(
        &mut self,
        times: impl Iterator<Item = Time> + Clone,
        earlier: Option<UsualGaps>,
    ) -> Option<i64> {
        let gaps = times.clone().zip(times.skip(1)).map(|(before, after)| after - before);
        self.gaps.clear();
        // Readings with the same time say nothing about the spacing.
        self.gaps.extend(gaps.filter(|&gap| gap > 0));
        let longest = *self.gaps.iter().max()?;
        let has_enough_gaps = self.gaps.len() >= MIN_GAPS;
        if has_enough_gaps && self.gaps.iter().all(|gap| gap.saturating_mul(SPACINGS) >= longest) {
            // This is the common case, and needs no selection.
            return None;
        }
        let middle = (self.gaps.len() - 1) / 2;
        let median = *self.gaps.select_nth_unstable(middle).1;
        let by_period = median.saturating_mul(SPACINGS).max(self.period_nanos / PERIOD_DIVISOR);
        let usual = if has_enough_gaps { Some(UsualGaps::from_gaps(&mut self.gaps)) } else { earlier };
        let limit = usual.map_or(by_period, |usual| usual.limit_nanos().min(by_period));
        (limit < longest).then_some(limit)
    }
}
