//! The as-of join, which gives each row the nearest of its partners in one direction, or NULLs if it has none.
//!
//! If it is in doubt which partner is the nearest, the joined columns cover all that may be.

use super::Executor;
use super::from::{EachRow, Multiplicity};
use super::held_rows::HeldRows;
use super::range_search::RangeSearch;
use super::ranking::SortValue;
use super::row::Row;
use crate::error::Result;
use crate::expr::{Expr, Op, all_hold};
use crate::plan::{Input, SortKey};
use crate::value::Value;

impl Executor<'_> {
    /// `nearest` compares an expression over the `earlier` tables with one over `input`.
    pub(super) fn as_of_join(
        &self,
        earlier: &[Input],
        input: &Input,
        nearest: &Expr,
        slots: &mut [Value],
        each: EachRow<'_>,
    ) -> Result<bool> {
        let Expr::Call(Op::Compare(comparison), pair) = nearest else {
            unreachable!("the binder accepts only a comparison that reads both sides")
        };
        // In this order the rows that pass the comparison come first, and the nearest is the last of them.
        let order = [SortKey { expr: pair[1].clone(), descending: comparison.less, nulls_first: false }];
        let sort = &order[0];
        let [left, right] = input.equal_sides();
        let search = match pair[1] {
            Expr::Slot(slot) => RangeSearch::of_slot(input, &input.slots, slot),
            _ => None,
        };
        let held = HeldRows::new(&input.slots, &right, &order, self.meter, |each| {
            self.input_rows(input, slots, each)
        })?;

        self.joined_rows(earlier, slots, &mut |slots, rows| {
            let own = pair[0].eval(slots).into_owned();
            let buckets = if own.is_null() { Vec::new() } else { held.buckets_for(&left, slots) };
            let own = SortValue::new(sort, &own)?;
            let mut partner: Option<Row> = None;
            for bucket in buckets {
                let mut index = bucket.first_where(|index| {
                    sort.compare(bucket.earliest_from(index).key[0].earliest(), own.latest()).is_gt()
                });
                // The rows before this index are certainly further away than one that certainly is a partner.
                let mut first_candidate = 0;
                while index > first_candidate {
                    self.meter.step()?;
                    index -= 1;
                    let entry = &bucket.entries[index];
                    held.load(&entry.row.values, slots);
                    let truth = all_hold(input.link.on.iter().chain([nearest]), slots);
                    if !truth.yes {
                        // ON may limit how far away a partner can be.
                        if search
                            .as_ref()
                            .is_some_and(|search| !search.test(bucket, &(0..index + 1), slots).yes)
                        {
                            break;
                        }
                        continue;
                    }
                    let candidate = Row::new(
                        entry.row.values.to_vec(),
                        entry.certain && truth.is_certain(),
                        entry.row.rows.filled,
                    );
                    if candidate.certain {
                        first_candidate = first_candidate.max(bucket.span(index).start);
                    }
                    match &mut partner {
                        Some(partner) => partner.absorb(&candidate),
                        None => partner = Some(candidate),
                    }
                }
            }
            for (column, slot) in input.slots.iter().enumerate() {
                slots[*slot] = match &partner {
                    Some(partner) => partner.values[column].clone().or_null(!partner.certain),
                    None => Value::NULL,
                };
            }
            each(
                slots,
                Multiplicity { filled: rows.filled || partner.is_some_and(|partner| partner.filled), ..rows },
            )
        })
    }
}
