//! The parts of a plan whose result in one row depends on other rows: window functions and gap filling.

use std::ops::Range;

use weir_cdm::time::Time;

use super::{Aggregate, SortKey};
use crate::bucket::Bucketing;
use crate::expr::Expr;
use crate::number::Number;

/// A function with its OVER clause.
#[derive(Clone, PartialEq)]
pub struct WindowCall {
    pub name: String,
    pub function: WindowFunction,
    pub window: Window,
}

#[derive(Clone, Default, PartialEq)]
pub struct Window {
    pub partition: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub frame: Frame,
}

/// The rows around the current one that an aggregate takes. Each end is a distance from the current row in the
/// window's order, which is negative before it, or `None` for the end of the partition.
#[derive(Clone, Default, PartialEq)]
pub struct Frame {
    /// Whether the distances count rows. Otherwise they are differences of the ORDER BY value.
    pub counts_rows: bool,
    pub start: Option<Number>,
    pub end: Option<Number>,
}

#[derive(Clone, PartialEq)]
pub enum WindowFunction {
    RowNumber,
    Rank,
    DenseRank,
    /// `lag` and `lead`: the value in the row that is `rows` further on, or `default` if there is none.
    Shifted {
        value: Expr,
        rows: i64,
        default: Expr,
    },
    FirstValue(Expr),
    LastValue(Expr),
    Aggregate(Aggregate),
    /// `locf`: the latest value that is not NULL, up to the current row.
    CarriedForward(Expr),
    /// `interpolate`: the value, or else the point on the straight line between the nearest values on either side.
    Interpolated(Expr),
}

/// What `time_bucket_gapfill` adds: a group for each bucket that has none.
#[derive(Clone)]
pub struct GapFill {
    pub bucketing: Bucketing,
    /// The times whose buckets are filled. At an open end, filling stops at the outermost bucket that has a row.
    pub range: Range<Time>,
    /// The conditions of the query's own WHERE, which narrow `range`. In them, the slot `bucket` stands for the time that
    /// is put in buckets. There are none if the call has given a range.
    pub conditions: Vec<Expr>,
    /// The slot of the key that is the bucket.
    pub bucket: usize,
    /// The slots of the other keys. Each combination of their values is filled on its own.
    pub series: Vec<usize>,
    /// The slot of `filled()`.
    pub filled: usize,
}

impl WindowCall {
    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        use WindowFunction::*;
        let arguments = match &mut self.function {
            RowNumber | Rank | DenseRank => Vec::new(),
            Shifted { value, default, .. } => vec![value, default],
            FirstValue(value) | LastValue(value) | CarriedForward(value) | Interpolated(value) => vec![value],
            Aggregate(aggregate) => aggregate.exprs_mut().collect(),
        };
        let Window { partition, order, .. } = &mut self.window;
        arguments.into_iter().chain(partition).chain(order.iter_mut().map(|sort| &mut sort.expr))
    }
}
