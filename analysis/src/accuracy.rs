//! How far merged readings are from the true ones.
//!
//! The relay merges successive readings of a series into *items*, each with a count and a lower and an
//! upper bound. A *block* is the items of one series in one period. Its values are integers, in *units* of
//! 10^exponent. One value stands for all the readings of an item, and a reading's error is its distance
//! from that value.

use std::collections::BTreeMap;

use weir_cdm::decimal::Decimal;
use weir_cdm::frame::{self, Catalogue, Frame, Item};
use weir_cdm::policy::Detail;
use weir_query::source;

use crate::{AnalysisError, Result};

/// The items of a block, whether it is still in a frame or already in a store.
#[derive(Clone, Copy)]
pub struct BlockItems<'a> {
    detail: Detail,
    items: &'a [Item],
    item_sums: &'a [i128],
    /// Whether some readings had digits finer than a unit.
    rounded: bool,
}

impl<'a> From<&'a frame::Block> for BlockItems<'a> {
    fn from(block: &'a frame::Block) -> Self {
        Self {
            detail: block.detail,
            items: &block.items,
            item_sums: &block.item_sums,
            rounded: block.rounded,
        }
    }
}

impl<'a> From<&'a source::StoredBlock> for BlockItems<'a> {
    fn from(block: &'a source::StoredBlock) -> Self {
        let rounded = block.summary.rounded;
        Self { detail: block.detail, items: &block.items, item_sums: &block.item_sums, rounded }
    }
}

impl BlockItems<'_> {
    /// Returns the value that stands for an item's readings, in units above the item's lower bound. That
    /// value is their mean if the block has each item's sum, and otherwise the middle of the bounds.
    pub fn estimate_above_low(self, index: usize) -> f64 {
        let item = self.items[index];
        match self.detail {
            Detail::Exact => {
                (self.item_sums[index] - item.low * i128::from(item.count)) as f64 / f64::from(item.count)
            }
            _ => (item.high - item.low) as f64 / 2.0,
        }
    }

    /// Returns the block's worst error, in units. Digits that were rounded away add half a unit.
    ///
    /// It takes as many true `readings` as the block holds. `None` is a reading that is too large to be
    /// written in the block's units, and counts as the largest error possible.
    pub(crate) fn worst_error_units(self, mut readings: impl Iterator<Item = Option<i128>>) -> f64 {
        let mut worst = 0.0_f64;
        for (index, item) in self.items.iter().enumerate() {
            let estimate = self.estimate_above_low(index);
            for reading in readings.by_ref().take(item.count as usize) {
                let error = match reading {
                    Some(units) => ((units - item.low) as f64 - estimate).abs(),
                    None => f64::MAX,
                };
                worst = worst.max(error);
            }
        }
        if self.rounded { worst + 0.5 } else { worst }
    }

    /// Returns each reading of a lossless block, in units. All readings of such an item are equal.
    pub(crate) fn lossless_readings(items: &[Item]) -> impl Iterator<Item = i128> {
        items.iter().flat_map(|item| std::iter::repeat_n(item.low, item.count as usize))
    }
}

/// Finds each measure's worst error, by comparing a run's frames with their true readings one at a time.
#[derive(Default)]
pub struct AccuracyMeter {
    catalogue: Catalogue,
    pub measures: BTreeMap<String, MeasureAccuracy>,
    /// How many frames had readings, but only as totals.
    pub totals_only_frames: u64,
    /// The longest period in any frame. A budget can make periods longer than the policy's.
    pub longest_period_nanos: i64,
}

#[derive(Clone, Copy, Default)]
pub struct MeasureAccuracy {
    pub readings: u64,
    pub items: u64,
    /// In the measure's own unit. It is 0 for text.
    pub worst_error: f64,
}

impl AccuracyMeter {
    /// Adds the run's next frame. `unmerged` is the frame of the same messages with nothing merged.
    pub fn add_frame(&mut self, frame: &[u8], unmerged: &Frame) -> Result<()> {
        let frame = Frame::decode(frame, &mut self.catalogue)?;
        let has_blocks = blocks(&frame).next().is_some();
        if has_blocks && blocks(&frame).all(|block| block.detail == Detail::Totals) {
            self.totals_only_frames += 1;
        }
        for group in &frame.groups {
            self.longest_period_nanos = self.longest_period_nanos.max(group.period.length);
        }
        if !blocks(&frame).map(|block| block.total).eq(blocks(unmerged).map(|block| block.total)) {
            return Err(AnalysisError::TotalsDiffer);
        }
        for (block, unmerged_block) in blocks(&frame).zip(blocks(unmerged)) {
            let series = self.catalogue.series(block.series);
            let measure = self.measures.entry(series.measure.into()).or_default();
            measure.readings += u64::from(block.total.count);
            measure.items += block.items.len() as u64;
            if !series.text {
                measure.worst_error = measure.worst_error.max(worst_error(block, unmerged_block));
            }
        }
        Ok(())
    }
}

pub(crate) fn blocks(frame: &Frame) -> impl Iterator<Item = &frame::Block> {
    frame.groups.iter().flat_map(|group| &group.blocks)
}

fn worst_error(block: &frame::Block, unmerged: &frame::Block) -> f64 {
    let readings = BlockItems::lossless_readings(&unmerged.items).map(Some);
    let units = BlockItems::from(block).worst_error_units(readings);
    // Scaling in decimal keeps 3 units of 0.1 from being printed as 0.30000000000000004.
    let units = Decimal::from_f64(units).unwrap_or_default();
    Decimal::new(units.mantissa(), units.exponent() + block.exponent).to_f64()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::direct_run::DirectRun;
    use crate::test_data::{policy, records};

    fn only_frame(keys: &str, levels: [f64; 3]) -> Vec<u8> {
        DirectRun::new(&policy(keys), &records(levels), 1).unwrap().frames.remove(0)
    }

    fn unmerged(levels: [f64; 3]) -> Frame {
        Frame::decode(&only_frame("detail = \"raw\"", levels), &mut Catalogue::default()).unwrap()
    }

    #[test]
    fn an_error_is_measured_from_the_middle_of_an_item_or_from_its_mean() {
        let items = [Item { count: 3, low: 10, high: 16 }];
        let bounded = BlockItems { detail: Detail::Bounded, items: &items, item_sums: &[], rounded: false };
        let worst = |block: BlockItems<'_>| block.worst_error_units([10, 10, 16].map(Some).into_iter());
        assert_eq!(worst(bounded), 3.0);
        assert_eq!(worst(BlockItems { rounded: true, ..bounded }), 3.5);
        assert_eq!(worst(BlockItems { detail: Detail::Exact, item_sums: &[36], ..bounded }), 4.0);
        assert_eq!(bounded.worst_error_units([None].into_iter()), f64::MAX);
    }

    #[test]
    fn totals_alone_are_off_by_half_the_range() {
        let levels = [1.1, 1.2, 1.7];
        let mut meter = AccuracyMeter::default();
        meter.add_frame(&only_frame("detail = \"totals\"", levels), &unmerged(levels)).unwrap();
        let level = meter.measures["level"];
        assert_eq!((level.readings, level.items, level.worst_error), (3, 1, 0.3));
        assert_eq!((meter.totals_only_frames, meter.longest_period_nanos), (1, weir_cdm::time::MINUTE));
    }

    #[test]
    fn frames_of_other_readings_are_refused() {
        let added =
            AccuracyMeter::default().add_frame(&only_frame("", [1.1, 1.2, 1.7]), &unmerged([1.1, 1.2, 1.8]));
        assert!(matches!(added, Err(AnalysisError::TotalsDiffer)));
    }
}
