//! `lag`, `lead`, `first_value` and `last_value`, which pick one row of a frame. If it is in doubt which, the result
//! covers each that may be picked.

use std::cell::LazyCell;
use std::ops::Range;

use super::Partition;
use super::frame::FrameRows;
use super::range_tree::RangeTree;
use crate::error::Result;
use crate::expr::Expr;
use crate::number::Number;
use crate::plan::Frame;
use crate::value::Value;

/// The rows that may be picked for one row.
struct Pick {
    candidates: [Range<usize>; 3],
    /// The row that gives the estimate, if it is a candidate.
    likeliest: Option<usize>,
    /// The result if no row is picked. It is `None` if one certainly is.
    fallback: Option<Value>,
}

fn widen(union: &mut Option<Value>, other: &Option<Value>) {
    if let Some(other) = other {
        *union = Some(union.as_ref().map_or_else(|| other.clone(), |union| union.either(other)));
    }
}

impl Partition<'_> {
    /// Returns, for each row, the union of the expression's values in the rows that may be picked for it.
    fn picked(&self, expr: &Expr, pick: impl Fn(usize) -> Pick) -> Result<Vec<Value>> {
        let value = |index| Some(self.value(expr, index).into_owned());
        let unions = LazyCell::new(|| RangeTree::new(self.len(), value, widen));
        self.map(|index| {
            let Pick { candidates, likeliest, fallback } = pick(index);
            let likeliest = likeliest.filter(|row| candidates.iter().any(|range| range.contains(row)));
            let mut union = likeliest.and_then(value);
            for range in candidates {
                match range.len() {
                    0 => {}
                    1 if Some(range.start) == likeliest => {}
                    _ => widen(&mut union, &unions.of(range)),
                }
            }
            widen(&mut union, &fallback);
            Ok(union.unwrap_or(Value::NULL))
        })
    }

    /// `lag` and `lead`: picks the row that is `rows` further on.
    pub(super) fn shifted(&self, value: &Expr, rows: i64, default: &Expr) -> Result<Vec<Value>> {
        if rows == 0 {
            return self.map(|index| Ok(self.value(value, index).into_owned()));
        }
        let distance = Some(Number::from(rows));
        let frame = Frame { counts_rows: true, start: distance.clone(), end: distance };
        self.picked(value, |index| {
            let Range { start, end } = self.ranking.span(index);
            let certain_rows = self.ranking.certain_in(if rows < 0 { 0..start } else { end..self.len() });
            let may_have_none = (certain_rows as u64) < rows.unsigned_abs();
            Pick {
                candidates: FrameRows::of(self.ranking, &frame, index).within(0..self.len()),
                likeliest: index.checked_add_signed(rows as isize),
                fallback: may_have_none.then(|| self.value(default, index).into_owned()),
            }
        })
    }

    pub(super) fn first_values(&self, value: &Expr, frame: &Frame) -> Result<Vec<Value>> {
        self.picked(value, |index| {
            let rows = FrameRows::of(self.ranking, frame, index);
            let others = rows.others(rows.sure.clone());
            let certain = others.into_iter().find_map(|range| self.ranking.first_certain(range));
            let certain = certain.into_iter().chain(rows.own).min();
            let candidates = rows.within(0..certain.map_or(self.len(), |row| self.ranking.span(row).end));
            let likeliest = candidates.iter().find_map(|range| range.clone().next());
            Pick { candidates, likeliest, fallback: certain.is_none().then_some(Value::NULL) }
        })
    }

    pub(super) fn last_values(&self, value: &Expr, frame: &Frame) -> Result<Vec<Value>> {
        self.picked(value, |index| {
            let rows = FrameRows::of(self.ranking, frame, index);
            let others = rows.others(rows.sure.clone());
            let certain = others.into_iter().rev().find_map(|range| self.ranking.last_certain(range));
            let certain = certain.max(rows.own);
            let candidates = rows.within(certain.map_or(0, |row| self.ranking.span(row).start)..self.len());
            let likeliest = candidates.iter().rev().find_map(|range| range.clone().next_back());
            Pick { candidates, likeliest, fallback: certain.is_none().then_some(Value::NULL) }
        })
    }
}
