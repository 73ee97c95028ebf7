//! The released names of public items that have been renamed, so that programs that use them still compile.
//!
//! Each module here is re-exported by the crate's module of the same name.

use crate::frame::{CatalogueView, Grid, MeasureHint, PeriodHint, SeriesHint, TimingHint};
use crate::policy::Policy;
use crate::units::{Budget, Span};

pub(crate) mod billing {
    /// The released name of [`CONNECTION_BYTES`](crate::billing::CONNECTION_BYTES).
    #[deprecated(note = "use `CONNECTION_BYTES`")]
    pub const CONNECTION: u64 = crate::billing::CONNECTION_BYTES;
}

pub(crate) mod frame {
    /// The released name of [`WidthLimit`](crate::frame::WidthLimit).
    #[deprecated(note = "use `WidthLimit`")]
    pub type Allowance = crate::frame::WidthLimit;

    /// The released name of [`CatalogueView`](crate::frame::CatalogueView).
    #[deprecated(note = "use `CatalogueView`")]
    pub type Edition<'a> = crate::frame::CatalogueView<'a>;

    /// The released name of [`SeriesHint`](crate::frame::SeriesHint).
    #[deprecated(note = "use `SeriesHint`")]
    pub type Habit = crate::frame::SeriesHint;

    /// The released name of [`TimingHint`](crate::frame::TimingHint).
    #[deprecated(note = "use `TimingHint`")]
    pub type Pace = crate::frame::TimingHint;

    /// The released name of [`MeasureHint`](crate::frame::MeasureHint).
    #[deprecated(note = "use `MeasureHint`")]
    pub type Rule = crate::frame::MeasureHint;

    /// The released name of [`PeriodHint`](crate::frame::PeriodHint).
    #[deprecated(note = "use `PeriodHint`")]
    pub type Timing = crate::frame::PeriodHint;
}

impl<'a> CatalogueView<'a> {
    /// The released name of [`Self::period_hint`].
    #[deprecated(note = "use `period_hint`")]
    pub fn timing(&self) -> Option<&'a PeriodHint> {
        self.period_hint()
    }

    /// The released name of [`Self::measure_hint`].
    #[deprecated(note = "use `measure_hint`")]
    pub fn rule(&self, measure: u32) -> Option<&'a MeasureHint> {
        self.measure_hint(measure)
    }

    /// The released name of [`Self::timing_hint`].
    #[deprecated(note = "use `timing_hint`")]
    pub fn pace(&self, device: u32) -> Option<&'a TimingHint> {
        self.timing_hint(device)
    }

    /// The released name of [`Self::series_hint`].
    #[deprecated(note = "use `series_hint`")]
    pub fn habit(&self, series: u32) -> Option<&'a SeriesHint> {
        self.series_hint(series)
    }
}

impl Budget {
    /// The released name of [`Self::MIN_GATEWAY_BYTES`].
    #[deprecated(note = "use `MIN_GATEWAY_BYTES`")]
    pub const SMALLEST_FOR_A_GATEWAY: u64 = Self::MIN_GATEWAY_BYTES;
}

impl Grid {
    /// The released name of [`Self::MAX_OVERLAP`].
    #[deprecated(note = "use `MAX_OVERLAP`")]
    pub const MOST_OVERLAP: u8 = Self::MAX_OVERLAP;
}

impl MeasureHint {
    /// The released name of [`Self::MAX_WORDS`].
    #[deprecated(note = "use `MAX_WORDS`")]
    pub const MOST_WORDS: usize = Self::MAX_WORDS;
}

impl Policy {
    /// The released name of [`Self::MIN_PERIOD`].
    #[deprecated(note = "use `MIN_PERIOD`")]
    pub const SHORTEST_PERIOD: Span = Self::MIN_PERIOD;

    /// The released name of [`Self::MAX_PERIOD`].
    #[deprecated(note = "use `MAX_PERIOD`")]
    pub const LONGEST_PERIOD: Span = Self::MAX_PERIOD;

    /// The released name of [`Self::MAX_SERIES`].
    #[deprecated(note = "use `MAX_SERIES`")]
    pub const MOST_SERIES: u32 = Self::MAX_SERIES;

    /// The released name of [`Self::MAX_THRESHOLDS`].
    #[deprecated(note = "use `MAX_THRESHOLDS`")]
    pub const MOST_THRESHOLDS: usize = Self::MAX_THRESHOLDS;

    /// The released name of [`Self::MAX_ALARMS`].
    #[deprecated(note = "use `MAX_ALARMS`")]
    pub const MOST_ALARMS: usize = Self::MAX_ALARMS;
}
