//! Cuts the portions that one group's runs take of a measure's items, keeping what the totals say.

use weir_cdm::frame::Item;
use weir_cdm::policy::Detail;

use super::selector::Run;
use super::sheet::{Column, Place};
use crate::aggregate::portion::{Parent, Piece, Portion, Volume};
use crate::source::Block;

/// What is worked out once for a block of bands, however many groups share it.
pub struct Outline {
    /// The sum of all readings at their bands' low ends, and at their high ends.
    reach: [i128; 2],
    /// How many items could hold the block's minimum, and its maximum.
    touching: [usize; 2],
}

struct Share {
    block: usize,
    item: Option<usize>,
    volume: Volume,
}

fn touches(block: &Block, item: &Item) -> [bool; 2] {
    [item.low <= block.summary.total.min, item.high >= block.summary.total.max]
}

impl Outline {
    pub fn new(block: &Block) -> Self {
        let mut outline = Self { reach: [0; 2], touching: [0; 2] };
        for item in &block.items {
            for (end, bound) in [item.low, item.high].into_iter().enumerate() {
                outline.reach[end] =
                    outline.reach[end].saturating_add(bound.saturating_mul(item.count.into()));
                outline.touching[end] += usize::from(touches(block, item)[end]);
            }
        }
        outline
    }
}

/// Each portion comes with whether it is a whole item or block whose total is known.
pub fn portions(column: &Column<'_>, outlines: &[Outline], rows: u32, runs: &[Run]) -> Vec<(Portion, bool)> {
    let mut portions = Vec::new();
    for shares in shares(column, rows, runs).chunk_by(|left, right| left.block == right.block) {
        let (block, outline) = (column.blocks[shares[0].block], &outlines[shares[0].block]);
        let mut banded = Portion::default();
        let mut wholly_in = [0; 2];
        for &Share { item, volume, .. } in shares {
            if let Some(total) = block.total_of(item) {
                portions.push((
                    Portion::of_total(block.scale(), &total, volume),
                    volume.sure == total.count.into(),
                ));
                continue;
            }
            banded.pieces.push(Piece { value: block.band(item), volume });
            if let Some(item) =
                item.map(|item| &block.items[item]).filter(|item| volume.sure == item.count.into())
            {
                wholly_in
                    .iter_mut()
                    .zip(touches(block, item))
                    .for_each(|(count, touches)| *count += usize::from(touches));
            }
        }
        if banded.pieces.is_empty() {
            continue;
        }
        let total = &block.summary.total;
        if block.detail != Detail::Raw {
            let bands = banded.pieces.iter().map(|piece| piece.value.clone()).collect();
            let holds = [0, 1].map(|end| wholly_in[end] == outline.touching[end]);
            banded.parent = Some(Parent::new(block.scale(), total, outline.reach, holds, bands));
        }
        let whole = banded.volume().sure == total.count.into();
        portions.push((banded, whole));
    }
    portions
}

fn shares(column: &Column<'_>, rows: u32, runs: &[Run]) -> Vec<Share> {
    let mut shares: Vec<Share> = Vec::new();
    for run in runs {
        match (column.place(run.rows.start), shares.last_mut()) {
            (Place::Absent, _) => {}
            (Place::Scattered, _) => return scattered(column, rows, runs.iter().map(|run| run.volume).sum()),
            (Place::In { block, item }, Some(last)) if (last.block, last.item) == (block, item) => {
                last.volume += run.volume
            }
            (Place::In { block, item }, _) => shares.push(Share { block, item, volume: run.volume }),
        }
    }
    shares
}

/// A block's readings may be in any rows, but no more of them can be left out than rows are.
fn scattered(column: &Column<'_>, rows: u32, selected: Volume) -> Vec<Share> {
    let share = |(index, block): (usize, &&Block)| {
        let count = i128::from(block.summary.total.count);
        let sure = (count - (i128::from(rows) - selected.sure)).clamp(0, count);
        let maybe = (count.min(selected.most()) - sure).max(0);
        let expected =
            (count as f64 * selected.mean() / f64::from(rows) - sure as f64).clamp(0.0, maybe as f64);
        Share { block: index, item: None, volume: Volume { sure, maybe, expected } }
    };
    column.blocks.iter().enumerate().map(share).collect()
}
