//! Finds the coarsest sieve under which a query's answers stay near those over whole windows.
//!
//! A sieve of `k` keeps one in every `k` of each device's rows in a window.

use serde::Serialize;
use weir_cdm::units::Span;
use weir_query::sizing::{Choice, RawReadings, SieveResults, Windows, largest_sieve};

use super::curves::DistanceCurves;
use crate::Result;

/// The parameters of a search.
pub struct SieveSearch {
    pub window: Span,
    /// The time between the ends of successive windows.
    pub slide: Span,
    /// The coarsest sieve to try.
    pub max_k: usize,
    /// The greatest acceptable average distance from the answer over a whole window.
    pub max_distance: f64,
}

#[derive(Serialize)]
pub struct SieveStudy {
    pub sql: String,
    pub window: Span,
    pub slide: Span,
    /// The coarsest sieve that is near enough.
    pub k: usize,
    /// The coarsest sieve that is near enough along with every finer one. Curves need not be monotonic.
    pub safe_k: usize,
    /// For k = 1, 2, 3 and so on, how many rows are kept in all windows together.
    pub rows: Vec<u64>,
    #[serde(flatten)]
    pub curves: DistanceCurves,
    #[serde(skip)]
    pub max_k: usize,
}

impl SieveSearch {
    /// Returns the windows that are sieved, or an error if the slide does not suit the window.
    pub fn windows(&self) -> Result<Windows> {
        Ok(Windows::new(self.window.nanos(), self.slide.nanos())?)
    }

    /// Tries each sieve on `readings`, which have to be those that `sql` selects.
    pub fn run(&self, sql: &str, readings: &RawReadings) -> Result<SieveStudy> {
        let Self { window, slide, max_k, max_distance } = *self;
        let SieveResults { curves, kept } = readings.sieve(self.windows()?, max_k);
        let mut curves =
            DistanceCurves::new(curves, max_distance, |curve| largest_sieve(curve, max_distance).best)?;
        curves.curves.sort_by_key(|curve| curve.best);
        let Choice { best, safe } = largest_sieve(&curves.distances, max_distance);
        Ok(SieveStudy { sql: sql.into(), window, slide, k: best, safe_k: safe, rows: kept, curves, max_k })
    }
}

impl SieveStudy {
    pub fn rows_kept(&self, k: usize) -> u64 {
        self.rows[k - 1]
    }

    pub fn percent_kept(&self, k: usize) -> f64 {
        100.0 * self.rows_kept(k) as f64 / self.rows_kept(1) as f64
    }
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::MINUTE;
    use weir_relay::files::Record;

    use super::*;
    use crate::test_data::{START, merged_and_lossless, noisy_records, records};

    fn study(records: &[Record]) -> SieveStudy {
        let sql = "SELECT avg(level) FROM tank";
        let (_, store) = merged_and_lossless("", records);
        let readings = RawReadings::read(sql, &store, &weir_query::Options::new(START), false).unwrap();
        let minute = Span::from_nanos(MINUTE);
        SieveSearch { window: minute, slide: minute, max_k: 10, max_distance: 0.001 }
            .run(sql, &readings)
            .unwrap()
    }

    #[test]
    fn a_constant_allows_the_coarsest_sieve_and_noise_allows_none() {
        let constant = study(&records([4.0; 600]));
        assert_eq!((constant.k, constant.safe_k, constant.percent_kept(10)), (10, 10, 10.0));
        let noisy = study(&noisy_records());
        assert_eq!((noisy.k, noisy.rows_kept(1)), (1, 600));
    }
}
