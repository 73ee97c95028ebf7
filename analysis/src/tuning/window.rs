//! Finds the shortest window over which a query's answers stay near those over the whole history.
//!
//! The query is answered once every *slide*. The windows that are tried are whole multiples of the slide,
//! and a window's *size* is that multiple.

use serde::Serialize;
use weir_cdm::time::{DAY, Time};
use weir_cdm::units::Span;
use weir_query::sizing::{Choice, History, smallest_window};
use weir_query::source::DataSource;

use super::curves::DistanceCurves;
use super::round_spans;
use crate::{AnalysisError, Result};

/// The default slide divides the history into at most this many steps. A continuous query's window may be
/// that many slides long, so it can use every size that is tried.
const MAX_DEFAULT_STEPS: i64 = 1_000;
/// A little less than the longest [`Span`].
const MAX_WINDOW_NANOS: i64 = 36_000 * DAY;

#[derive(Serialize)]
pub struct WindowStudy {
    pub sql: String,
    pub slide: Span,
    /// The shortest window that is near enough.
    pub window: Span,
    /// The shortest window that is near enough along with every longer one. Curves need not be monotonic.
    pub safe_window: Span,
    /// The most rows that `window` ever holds.
    pub window_rows: u64,
    pub history_rows: u64,
    #[serde(flatten)]
    pub curves: DistanceCurves,
}

impl WindowStudy {
    /// A window is near enough if its answers are, on average, less than `max_distance` from those over
    /// the whole history. Without a `slide`, one is chosen to suit the length of the history.
    pub fn new(
        sql: &str,
        source: &dyn DataSource,
        max_distance: f64,
        slide: Option<Span>,
        now: Time,
    ) -> Result<Self> {
        let options = weir_query::Options::new(now);
        let times = History::extent(sql, source, &options)?.ok_or(AnalysisError::NoReadings)?;
        let history_nanos = times.end.saturating_sub(times.start);
        let slide = slide.unwrap_or_else(|| default_slide(history_nanos));
        if history_nanos.saturating_add(slide.nanos().saturating_mul(2)) >= MAX_WINDOW_NANOS {
            return Err(AnalysisError::WindowTooLong);
        }
        let history = History::read(sql, source, &options, (times, slide.nanos()), usize::MAX)?;
        let choose = |curve: &[f64]| smallest_window(curve, max_distance).best;
        let mut curves = DistanceCurves::new(history.curves(), max_distance, choose)?;
        curves.curves.sort_by_key(|curve| std::cmp::Reverse(curve.best));
        let Choice { best, safe } = smallest_window(&curves.distances, max_distance);
        Ok(Self {
            sql: sql.into(),
            slide,
            window: window_of_size(slide, best),
            safe_window: window_of_size(slide, safe),
            window_rows: history.rows_in_window(best),
            history_rows: history.rows(),
            curves,
        })
    }

    /// Returns how many slides make up `window`.
    pub fn size_of(&self, window: Span) -> usize {
        (window.nanos() / self.slide.nanos()) as usize
    }

    /// Returns the share of the history's rows that the chosen window holds at most, in percent.
    pub fn percent_held(&self) -> f64 {
        100.0 * self.window_rows as f64 / self.history_rows as f64
    }
}

/// Returns the length of a window of `size` slides.
pub fn window_of_size(slide: Span, size: usize) -> Span {
    Span::from_nanos(slide.nanos() * size as i64)
}

fn default_slide(history_nanos: i64) -> Span {
    // The history may begin and end in the middle of a step, which adds two.
    let is_long_enough = |slide: &Span| history_nanos / slide.nanos() + 2 <= MAX_DEFAULT_STEPS;
    round_spans().find(is_long_enough).unwrap_or(Span::from_nanos(DAY))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_data::{START, merged_and_lossless, noisy_records};

    #[test]
    fn a_tighter_limit_needs_a_longer_window() {
        let (_, store) = merged_and_lossless("", &noisy_records());
        let study = |max_distance| {
            WindowStudy::new("SELECT avg(level) FROM tank", &store, max_distance, None, START).unwrap()
        };
        let loose = study(10.0);
        assert_eq!((loose.slide.to_string(), loose.size_of(loose.window)), ("1s".into(), 1));
        assert_eq!((loose.window_rows, loose.history_rows), (1, 600));
        let tight = study(0.2);
        assert!(loose.window < tight.window && tight.window <= tight.safe_window);
    }

    #[test]
    fn a_query_that_selects_nothing_is_an_error() {
        let (_, store) = merged_and_lossless("", &noisy_records());
        let study =
            WindowStudy::new("SELECT avg(level) FROM tank WHERE device = 'b'", &store, 1.0, None, START);
        assert!(matches!(study, Err(AnalysisError::NoReadings)));
    }
}
