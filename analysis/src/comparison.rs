//! Compares a whole merged run with a lossless run of the same messages, measure by measure.
//!
//! A *run* is the frames made from one file. Merging replaces successive readings of a series (one measure of
//! one device) by an *item*, which keeps only their count and range; a *block* is a series' items in one
//! period. The lossless run supplies the true readings, from which each measure's worst error and spread are
//! found.

use std::collections::BTreeMap;

use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::frame::Kind;
use weir_query::source::StoredBlock;

use crate::accuracy::{BlockItems, MeasureAccuracy};
use crate::memory_store::{ALL_TIME, MemoryStore, unit_size};
use crate::{AnalysisError, Result};

/// The spread of a measure is judged from at most this many readings of each series.
const MAX_SAMPLES_PER_SERIES: usize = 1_000;

/// One measure, over all devices.
#[derive(Default)]
pub struct MeasureComparison<'a> {
    pub name: &'a str,
    pub unit: Option<&'a str>,
    /// Whether some of its readings are numbers, rather than flags or text, so that a tolerance applies.
    pub numeric: bool,
    pub accuracy: MeasureAccuracy,
    /// The width of the middle 98% of its readings, or of all its readings if that width is 0.
    pub spread: f64,
    samples: Vec<f64>,
}

/// A true reading, whose value is `units` × 10^`exponent`.
#[derive(Clone, Copy)]
struct Reading {
    units: i128,
    exponent: i32,
}

/// Returns the measures in the order in which they first appear. Both runs must have the same cuts.
pub fn compare_measures<'a>(
    merged: &'a MemoryStore,
    lossless: &MemoryStore,
) -> Result<Vec<MeasureComparison<'a>>> {
    let mut measures = Vec::new();
    let mut index_by_name = BTreeMap::new();
    for series in 0..merged.catalogue.series_count() {
        let info = merged.catalogue.series(series);
        let count = lossless.reading_count(series);
        if merged.reading_count(series) != count {
            return Err(AnalysisError::ReadingsDiffer { measure: info.measure.into() });
        }
        let index = *index_by_name.entry(info.measure).or_insert_with(|| {
            measures.push(MeasureComparison {
                name: info.measure,
                unit: info.unit,
                ..MeasureComparison::default()
            });
            measures.len() - 1
        });
        let measure = &mut measures[index];
        let mut true_readings = readings(lossless, series);
        for (_, block) in merged.blocks(series, ALL_TIME) {
            measure.numeric |= matches!(block.kind, Kind::Gauge | Kind::Counter(_));
            let accuracy = &mut measure.accuracy;
            accuracy.readings += u64::from(block.summary.total.count);
            accuracy.items += block.items.len() as u64;
            if !info.text {
                accuracy.worst_error = accuracy.worst_error.max(worst_error(block, &mut true_readings));
            }
        }
        if !info.text {
            let samples = readings(lossless, series).step_by(count as usize / MAX_SAMPLES_PER_SERIES + 1);
            measure
                .samples
                .extend(samples.map(|reading| reading.units as f64 * 10_f64.powi(reading.exponent)));
        }
    }
    for measure in &mut measures {
        measure.spread = spread(&mut measure.samples);
    }
    Ok(measures)
}

fn readings(lossless: &MemoryStore, series: u32) -> impl Iterator<Item = Reading> {
    lossless.blocks(series, ALL_TIME).flat_map(|(_, block)| {
        let exponent = block.summary.exponent;
        BlockItems::lossless_readings(&block.items).map(move |units| Reading { units, exponent })
    })
}

/// Returns the block's worst error in the measure's own unit, and takes its readings from `true_readings`.
fn worst_error(block: &StoredBlock, true_readings: &mut impl Iterator<Item = Reading>) -> f64 {
    let exponent = block.summary.exponent;
    let in_block_units = true_readings.map(|reading| {
        if reading.exponent == exponent {
            Some(reading.units)
        } else {
            Decimal::new(reading.units, reading.exponent).to_units(exponent, Rounding::Nearest)
        }
    });
    BlockItems::from(block).worst_error_units(in_block_units) * unit_size(block)
}

fn spread(samples: &mut [f64]) -> f64 {
    if samples.is_empty() {
        return 0.0;
    }
    samples.sort_unstable_by(f64::total_cmp);
    let width_without = |outliers: usize| samples[samples.len() - 1 - outliers] - samples[outliers];
    let middle = width_without(samples.len() / 100);
    if middle > 0.0 { middle } else { width_without(0) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::test_data::{merged_and_lossless, noisy_records, records};

    #[test]
    fn the_worst_error_stays_within_the_tolerance() {
        let (merged, lossless) = merged_and_lossless("tolerance = { level = 2 }", &noisy_records());
        let measures = compare_measures(&merged, &lossless).unwrap();
        let [level] = &measures[..] else { panic!("the file has one measure") };
        assert!(level.numeric && level.name == "level");
        assert_eq!(level.accuracy.readings, 600);
        assert!(level.accuracy.items < 600);
        assert!(0.0 < level.accuracy.worst_error && level.accuracy.worst_error <= 2.0);
        assert_eq!(compare_measures(&lossless, &lossless).unwrap()[0].accuracy.worst_error, 0.0);
    }

    #[test]
    fn runs_of_different_readings_are_refused() {
        let (merged, _) = merged_and_lossless("", &records([1.0; 3]));
        let (_, lossless) = merged_and_lossless("", &records([1.0; 4]));
        assert!(matches!(compare_measures(&merged, &lossless), Err(AnalysisError::ReadingsDiffer { .. })));
    }

    #[test]
    fn the_spread_ignores_outliers_unless_there_is_nothing_else() {
        let mut samples = [5.0; 100];
        samples[0] = 1_000.0;
        assert_eq!(spread(&mut samples), 995.0);
        samples[..10].fill(3.0);
        assert_eq!(spread(&mut samples), 2.0);
        assert_eq!(spread(&mut []), 0.0);
    }
}
