//! Turns the rows that one group of GROUP BY selects into [`Portion`]s, the input of the aggregates.
//!
//! A measure's readings in one period are stored as a *block*: their total (count, sum, minimum and maximum),
//! and *items* that each stand for successive readings by a count and a *band* of values. A query may select
//! only some of an item's readings, its *share*. Each portion keeps what the total of its item or block says
//! about it, which often bounds a sum or an extreme better than the bands do.

use weir_cdm::frame::Item;
use weir_cdm::policy::Detail;

use super::group_view::{MeasureColumn, Place};
use super::selector::RowRun;
use crate::aggregate::portion::{ParentTotal, Piece, Portion, Volume};
use crate::source::StoredBlock;

/// Facts about a block's bands that are worked out once, however many groups share the block.
pub struct BandSummary {
    /// The sum of all readings at their bands' low ends, and at their high ends.
    band_sums: [i128; 2],
    /// How many items could hold the block's minimum, and its maximum.
    touching: [usize; 2],
}

/// The readings that a group selects of one item, or of the whole block if `item` is `None`.
struct ItemShare {
    block: usize,
    item: Option<usize>,
    volume: Volume,
}

/// Returns whether the item could hold the block's minimum, and its maximum.
fn touches(block: &StoredBlock, item: &Item) -> [bool; 2] {
    [item.low <= block.summary.total.min, item.high >= block.summary.total.max]
}

impl BandSummary {
    pub fn new(block: &StoredBlock) -> Self {
        let mut band_summary = Self { band_sums: [0; 2], touching: [0; 2] };
        for item in &block.items {
            for (end, bound) in [item.low, item.high].into_iter().enumerate() {
                band_summary.band_sums[end] =
                    band_summary.band_sums[end].saturating_add(bound.saturating_mul(item.count.into()));
                if touches(block, item)[end] {
                    band_summary.touching[end] += 1;
                }
            }
        }
        band_summary
    }

    /// Returns what the block's total says about the sum of any of its readings. It has no bands yet.
    pub fn parent(&self, block: &StoredBlock) -> ParentTotal {
        let holds_extremes = [false; 2];
        ParentTotal::new(block.scale(), &block.summary.total, self.band_sums, holds_extremes, Vec::new())
    }
}

/// Returns the portions that the runs select, each with whether it is a whole item or block whose total is
/// known. `rows` is the number of rows in the stored group.
pub fn portions(
    column: &MeasureColumn<'_>,
    band_summaries: &[BandSummary],
    rows: u32,
    runs: &[RowRun],
) -> Vec<(Portion, bool)> {
    let mut portions = Vec::new();
    for shares in shares(column, rows, runs).chunk_by(|left, right| left.block == right.block) {
        let block = column.blocks[shares[0].block];
        let band_summary = &band_summaries[shares[0].block];
        // The items without a sum of their own make one portion, whose parent is the block.
        let mut banded = Portion::default();
        // How many wholly selected items could hold the block's minimum, and its maximum.
        let mut wholly_in = [0; 2];
        for &ItemShare { item, volume, .. } in shares {
            if let Some(total) = block.total_of(item) {
                portions.push((
                    Portion::of_total(block.scale(), total.into(), volume),
                    volume.sure == total.count.into(),
                ));
                continue;
            }
            banded.pieces.push(Piece { value: block.band(item), volume });
            if let Some(item) =
                item.map(|item| &block.items[item]).filter(|item| volume.sure == item.count.into())
            {
                for (count, touches) in wholly_in.iter_mut().zip(touches(block, item)) {
                    if touches {
                        *count += 1;
                    }
                }
            }
        }
        if banded.pieces.is_empty() {
            continue;
        }
        let total = &block.summary.total;
        if block.detail != Detail::Raw {
            let bands = banded.pieces.iter().map(|piece| piece.value.clone()).collect();
            let holds = [0, 1].map(|end| wholly_in[end] == band_summary.touching[end]);
            banded.parent =
                Some(ParentTotal::new(block.scale(), total, band_summary.band_sums, holds, bands));
        }
        let whole = banded.volume().sure == total.count.into();
        portions.push((banded, whole));
    }
    portions
}

/// Adds up the volume that the runs select of each item.
fn shares(column: &MeasureColumn<'_>, rows: u32, runs: &[RowRun]) -> Vec<ItemShare> {
    let mut shares: Vec<ItemShare> = Vec::new();
    for run in runs {
        match (column.place(run.rows.start), shares.last_mut()) {
            // Rows without a reading add nothing to an aggregate of the measure.
            (Place::Absent, _) => {}
            (Place::Scattered, _) => return scattered(column, rows, runs.iter().map(|run| run.volume).sum()),
            (Place::In { block, item }, Some(last)) if (last.block, last.item) == (block, item) => {
                last.volume += run.volume
            }
            (Place::In { block, item }, _) => shares.push(ItemShare { block, item, volume: run.volume }),
        }
    }
    shares
}

/// Returns the share of each block whose readings may be in any rows. No more of a block's readings can be
/// left out than there are rows left out.
fn scattered(column: &MeasureColumn<'_>, rows: u32, selected: Volume) -> Vec<ItemShare> {
    let share = |(index, block): (usize, &&StoredBlock)| {
        let count = i128::from(block.summary.total.count);
        let sure = (count - (i128::from(rows) - selected.sure)).clamp(0, count);
        let maybe = (count.min(selected.most()) - sure).max(0);
        let expected =
            (count as f64 * selected.mean() / f64::from(rows) - sure as f64).clamp(0.0, maybe as f64);
        ItemShare { block: index, item: None, volume: Volume { sure, maybe, expected } }
    };
    column.blocks.iter().enumerate().map(share).collect()
}
