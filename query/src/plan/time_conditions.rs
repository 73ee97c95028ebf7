//! Rewrites a comparison of a function of the time into comparisons of the time itself, which narrow the window.
//! `time::date = '2024-05-01'`, `extract(epoch FROM time) >= 1714521600` and a comparison of a local time all
//! select one range of time.

use weir_cdm::decimal::Rounding;
use weir_cdm::time::SECOND;

use super::time_buckets::constant;
use super::{Field, Plan};
use crate::civil::{civil, nanos};
use crate::expr::calendar::{TimeField, instant_at, local_at};
use crate::expr::{Comparison, Expr, Op};
use crate::number::Number;
use crate::value::Value;

impl Plan {
    /// Returns conditions that together equal the given one.
    pub(super) fn solve_for_time(&self, condition: Expr) -> Vec<Expr> {
        self.solved(&condition).unwrap_or_else(|| vec![condition])
    }

    fn solved(&self, condition: &Expr) -> Option<Vec<Expr>> {
        let Expr::Call(Op::Compare(comparison), pair) = condition else { return None };
        let (function, comparison, limit) = match (constant(&pair[0]), constant(&pair[1])) {
            (None, Some(limit)) => (&pair[0], *comparison, limit),
            (Some(limit), None) => (&pair[1], comparison.flipped(), limit),
            _ => return None,
        };
        let (function, limit) = match function {
            _ if comparison == Comparison::UNEQUAL => return None,
            Expr::Call(Op::Extract(TimeField::Epoch), time) => (&time[0], limit * &SECOND.into()),
            Expr::Call(..) => (function, limit.clone()),
            _ => return None,
        };
        // These are the least whole values that are at least the limit, and that are above it.
        let at_least = nanos(&limit.round(0, Rounding::Up))?;
        let above = nanos(&limit)? + 1;
        let start = (!comparison.less)
            .then_some((Comparison::AT_LEAST, if comparison.equal { at_least } else { above }));
        let end = (!comparison.greater)
            .then_some((Comparison::LESS, if comparison.equal { above } else { at_least }));
        let solve = |(comparison, value)| {
            let (slot, time) = self.first_time_reaching(function, value)?;
            let time = Expr::Constant(Value::number(Number::from(time)));
            Some(Expr::Call(Op::Compare(comparison), vec![Expr::Slot(slot), time]))
        };
        start.into_iter().chain(end).map(solve).collect()
    }

    /// Returns the slot of the time, and the time before which the expression is below `value` and from which it
    /// is not. Returns `None` if no such time is known.
    fn first_time_reaching(&self, expr: &Expr, value: i128) -> Option<(usize, i128)> {
        match expr {
            Expr::Slot(slot) if self.slots[*slot].field == Field::Time => Some((*slot, value)),
            Expr::Call(Op::Bucket(bucketing), time) => {
                let bucket = bucketing.around_any(value)?;
                self.first_time_reaching(&time[0], if bucket.start == value { value } else { bucket.end })
            }
            Expr::Call(Op::ToLocal(zone), time) => {
                // The clock passes a local time more than once, or never, if it is changed around that time.
                let instant = instant_at(zone, value)?;
                let local = civil(value)?;
                let is_plain =
                    !zone.to_ambiguous_timestamp(local).is_ambiguous() && local_at(zone, instant)? == value;
                is_plain.then(|| self.first_time_reaching(&time[0], instant))?
            }
            _ => None,
        }
    }
}
