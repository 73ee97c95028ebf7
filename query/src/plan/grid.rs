//! The grids on which the values of a step function lie. A row of a subquery has only an interval for each column, and
//! the column's grid tells which values in it are possible, so that the query around it can group by them.

use crate::bucket::Bucketing;
use crate::expr::{Expr, Op};
use crate::number::Number;
use crate::rounding::Direction;
use crate::value::Value;

#[derive(Clone, PartialEq)]
pub enum Grid {
    /// The multiples of a number above zero.
    Multiples(Number),
    /// The starts of buckets of time.
    Buckets(Bucketing),
}

impl Grid {
    /// Returns the grid of an expression's values, if they have one. `of_slot` gives that of each slot.
    pub(super) fn of(expr: &Expr, of_slot: &dyn Fn(usize) -> Option<Self>) -> Option<Self> {
        match expr {
            Expr::Slot(slot) => of_slot(*slot),
            Expr::Call(Op::Declare(_), inner) => Self::of(&inner[0], of_slot),
            Expr::Call(Op::Bucket(bucketing), _) => Some(Self::Buckets(bucketing.clone())),
            Expr::Call(Op::Round(place, _), _) => Some(Self::Multiples(Number::new(1, *place))),
            Expr::Call(Op::Multiply, pair) => {
                let ([steps, Expr::Constant(factor)] | [Expr::Constant(factor), steps]) = &pair[..] else {
                    return None;
                };
                let factor = factor.interval().filter(|factor| factor.is_point() && !factor.holds_zero())?;
                let Self::Multiples(step) = Self::of(steps, of_slot)? else { return None };
                Some(Self::Multiples(&step * &factor.low.abs()))
            }
            _ => None,
        }
    }

    /// Returns a step function that leaves a value on the grid as it is.
    pub(super) fn around(self, value: Expr) -> Expr {
        match self {
            Self::Buckets(bucketing) => Expr::call(Op::Bucket(bucketing), vec![value]),
            Self::Multiples(step) => {
                let step = Expr::Constant(Value::number(step));
                let steps = Expr::call(Op::Divide, vec![value, step.clone()]);
                Expr::call(
                    Op::Multiply,
                    vec![Expr::call(Op::Round(0, Direction::Nearest), vec![steps]), step],
                )
            }
        }
    }
}
