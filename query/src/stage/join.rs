//! Inner and outer joins of rows of intervals.
//!
//! A pair that may meet the join's conditions is a possible row. In an outer join, so is a row with NULLs for a partner
//! that may not exist.

use super::Executor;
use super::from::{EachRow, Multiplicity};
use super::held_rows::HeldRows;
use super::range_search::RangeSearch;
use crate::aggregate::Existence;
use crate::error::Result;
use crate::expr::{Expr, all_hold};
use crate::plan::{Input, SortKey};
use crate::value::{Truth, Value};

/// Returns whether a row has a partner, judged by one set of `others` and the truth of the join's conditions.
fn existence(others: Multiplicity, truth: Truth) -> Existence {
    if others.volume.sure > 0 && truth.is_certain() { Existence::Certain } else { Existence::Possible }
}

/// Passes on rows with NULL in the slots of their partner, unless they certainly have one.
fn without_partner(
    rows: Multiplicity,
    partner: Existence,
    absent: &[usize],
    slots: &mut [Value],
    each: EachRow<'_>,
) -> Result<bool> {
    if partner == Existence::Certain {
        return Ok(true);
    }
    for slot in absent {
        slots[*slot] = Value::NULL;
    }
    each(slots, Multiplicity { volume: rows.volume.doubted_if(partner == Existence::Possible), ..rows })
}

impl Executor<'_> {
    /// Joins `input` to the `earlier` tables. One side is held in memory, and the other streams past it.
    pub(super) fn join(
        &self,
        earlier: &[Input],
        input: &Input,
        slots: &mut [Value],
        each: EachRow<'_>,
    ) -> Result<bool> {
        // The sides are numbered 0 for the left and 1 for the right.
        let (held_side, streamed_side) = if input.holds_left { (0, 1) } else { (1, 0) };
        let read = |side: usize, slots: &mut [Value], each: EachRow<'_>| match side {
            0 => self.joined_rows(earlier, slots, each),
            _ => self.input_rows(input, slots, each),
        };
        let slots_of = [earlier.iter().flat_map(|input| input.slots.clone()).collect(), input.slots.clone()];
        let equal = input.equal_sides();
        let keeps_unmatched = [input.link.kind.keeps_left(), input.link.kind.keeps_right()];

        let search = RangeSearch::best(input, &slots_of[held_side]);
        let order: Vec<_> = search.iter().map(|search| SortKey::ascending(Expr::Slot(search.slot))).collect();
        let held = HeldRows::new(&slots_of[held_side], &equal[held_side], &order, self.meter, |each| {
            read(held_side, slots, each)
        })?;

        let goes_on = read(streamed_side, slots, &mut |slots, rows| {
            let mut partner = Existence::None;
            for bucket in held.buckets_for(&equal[streamed_side], slots) {
                let all = 0..bucket.entries.len();
                let mut ranges = Vec::new();
                match &search {
                    Some(search) => search.narrow(bucket, all, slots, &mut ranges),
                    None => ranges.push(all),
                }
                for other in ranges.into_iter().flatten().map(|index| &bucket.entries[index].row) {
                    self.meter.step()?;
                    held.load(&other.values, slots);
                    let truth = all_hold(&input.link.on, slots);
                    if !truth.yes {
                        continue;
                    }
                    partner = partner.max(existence(other.rows, truth));
                    other.partner.set(other.partner.get().max(existence(rows, truth)));
                    if !each(slots, rows.paired_with(other.rows)?.passing(truth))? {
                        return Ok(false);
                    }
                }
            }
            Ok(!keeps_unmatched[streamed_side] || without_partner(rows, partner, held.slots, slots, each)?)
        })?;
        if goes_on && keeps_unmatched[held_side] {
            for row in held.all() {
                self.meter.step()?;
                held.load(&row.values, slots);
                if !without_partner(row.rows, row.partner.get(), &slots_of[streamed_side], slots, each)? {
                    return Ok(false);
                }
            }
        }
        Ok(goes_on)
    }

    /// Joins a LATERAL subquery, which runs for each row of the `earlier` tables.
    pub(super) fn lateral_join(
        &self,
        earlier: &[Input],
        input: &Input,
        slots: &mut [Value],
        each: EachRow<'_>,
    ) -> Result<bool> {
        self.joined_rows(earlier, slots, &mut |slots, rows| {
            let mut partner = Existence::None;
            let goes_on = self.input_rows(input, slots, &mut |slots, others| {
                let truth = all_hold(&input.link.on, slots);
                if !truth.yes {
                    return Ok(true);
                }
                partner = partner.max(existence(others, truth));
                each(slots, rows.paired_with(others)?.passing(truth))
            })?;
            Ok(goes_on
                && (!input.link.kind.keeps_left()
                    || without_partner(rows, partner, &input.slots, slots, each)?))
        })
    }
}
