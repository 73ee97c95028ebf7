//! Narrows an integral or a mean over time by the stored totals of blocks.
//!
//! A block's sum says how far its readings together lie from the ends of their bands. That distance moves their
//! weighted sum most if it falls to the readings that are in force longest, each up to the width of its band. For evenly
//! spaced readings this leaves almost no doubt, and a missing reading adds only the doubt of the time that it leaves.

use std::collections::BTreeMap;
use std::rc::Rc;

use weir_cdm::policy::Detail;
use weir_cdm::time::Time;

use super::group_view::{MeasureColumn, Place};
use super::selector::RowRun;
use super::shares::BandSummary;
use crate::aggregate::Accumulators;
use crate::aggregate::portion::{ParentTotal, Piece, Portion, Volume};
use crate::error::Result;
use crate::interval::Interval;
use crate::number::Number;

/// What a block's total says about its readings when they are weighted by nanoseconds.
pub struct HeldTotal {
    parent: ParentTotal,
    /// The total applies only before this time, as it is not known how long the group's last reading is in force.
    until: Time,
}

/// The item that some held readings are in.
#[derive(Clone)]
pub struct HeldItem {
    total: Rc<HeldTotal>,
    band: Interval,
}

/// The total of each block of a column, where it tells more than the items do.
pub struct HeldTotals(Vec<Option<Rc<HeldTotal>>>);

/// Gathers the stretches of time in which readings of one block are in force, so that its total applies to them all.
#[derive(Default)]
pub struct HeldPortions {
    total: Option<Rc<HeldTotal>>,
    by_group: BTreeMap<usize, Portion>,
}

/// For each time that a reading may last until the next, the sum of the widths of such readings' bands.
type WidthsByGap = BTreeMap<i128, Number>;

/// Returns the most that `slack` can come to when each reading's share of it is weighted by nanoseconds.
fn weighted_slack(mut slack: Number, widths: &WidthsByGap) -> Number {
    let mut weighted = Number::ZERO;
    for (gap, width) in widths.iter().rev() {
        let share = width.min(&slack).clone();
        weighted += &(&share * &(*gap).into());
        slack = &slack - &share;
    }
    weighted
}

impl HeldTotals {
    /// The column must be placed, and `runs` must have all the rows of its stored group, in order.
    pub fn new(column: &MeasureColumn<'_>, runs: &[RowRun]) -> Self {
        let mut widths = vec![WidthsByGap::new(); column.blocks.len()];
        // The block, the band's width and the earliest time of the last reading so far.
        let mut last: Option<(usize, Number, Time)> = None;
        for run in runs {
            let Place::In { block, item } = column.place(run.rows.start) else { continue };
            let timed = run.timed();
            if let Some((block, width, time)) = &last {
                let gap = i128::from(timed.first_row().times.last) - i128::from(*time);
                *widths[*block].entry(gap.max(0)).or_default() += width;
            }
            let band = column.blocks[block].band(item);
            let width = &band.high - &band.low;
            let rows = timed.progression();
            *widths[block].entry(rows.step + rows.width).or_default() += &(&width * &(rows.count - 1).into());
            last = Some((block, width, timed.last_row().times.first));
        }
        let until = last.map(|(_, _, time)| time);
        let totals = column.blocks.iter().zip(&widths).map(|(block, widths)| {
            let until = until.filter(|_| block.detail != Detail::Raw)?;
            let mut parent = BandSummary::new(block).parent(block);
            parent.slack = parent.slack.map(|slack| weighted_slack(slack, widths));
            Some(Rc::new(HeldTotal { parent, until }))
        });
        Self(totals.collect())
    }

    pub fn item(&self, column: &MeasureColumn<'_>, row: u32) -> Option<HeldItem> {
        let Place::In { block, item } = column.place(row) else { return None };
        Some(HeldItem { total: self.0[block].clone()?, band: column.blocks[block].band(item) })
    }
}

impl PartialEq for HeldItem {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.total, &other.total) && self.band == other.band
    }
}

impl HeldItem {
    /// Returns an item that covers all of these, if they are of one block whose total applies up to `end`.
    pub fn common<'a>(mut items: impl Iterator<Item = Option<&'a Self>>, end: Time) -> Option<Self> {
        let first = items.next()?.filter(|item| end <= item.total.until)?;
        items.all(|item| item == Some(first)).then(|| first.clone())
    }
}

impl HeldPortions {
    /// Returns whether the portions so far must be flushed before a stretch of this item is added.
    pub fn is_of_other_block(&self, item: &HeldItem) -> bool {
        self.total.as_ref().is_some_and(|total| !Rc::ptr_eq(total, &item.total))
    }

    /// Adds `length` nanoseconds in which a reading of the item, known to lie in `value`, is in force.
    pub fn add(&mut self, group: usize, item: HeldItem, value: Interval, length: Volume) {
        let portion = self.by_group.entry(group).or_default();
        portion.pieces.push(Piece { value, volume: length });
        portion.parent.get_or_insert_with(|| item.total.parent.clone()).bands.push(item.band);
        self.total = Some(item.total);
    }

    /// Feeds the portions to the aggregate, and forgets them.
    pub fn flush(&mut self, accumulators: &mut Accumulators<'_>, aggregate: usize) -> Result<()> {
        let by_group = std::mem::take(self).by_group;
        by_group.iter().try_for_each(|(group, portion)| accumulators.add(*group, aggregate, portion))
    }
}
