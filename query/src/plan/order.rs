//! The terms of ORDER BY, and the order that they put values in.

use std::cmp::Ordering;
use std::ops::Range;

use super::Plan;
use crate::expr::Expr;
use crate::value::Scalar;

/// A term of ORDER BY.
#[derive(Clone, PartialEq)]
pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

impl SortKey {
    pub fn ascending(expr: Expr) -> Self {
        Self { expr, descending: false, nulls_first: false }
    }

    pub fn compare(&self, left: &Scalar, right: &Scalar) -> Ordering {
        let has_null = matches!((left, right), (Scalar::Null, _) | (_, Scalar::Null));
        let reversed = if has_null { self.nulls_first } else { self.descending };
        if reversed { right.cmp(left) } else { left.cmp(right) }
    }
}

/// Compares two keys, each of which has a value for every term.
pub fn compare_by<'l, 'r>(
    order: &[SortKey],
    left: impl IntoIterator<Item = &'l Scalar>,
    right: impl IntoIterator<Item = &'r Scalar>,
) -> Ordering {
    let terms = order.iter().zip(left.into_iter().zip(right));
    terms
        .map(|(sort, (left, right))| sort.compare(left, right))
        .find(|ordering| ordering.is_ne())
        .unwrap_or(Ordering::Equal)
}

impl Plan {
    /// Returns the positions, from 0, of the rows that LIMIT and OFFSET keep.
    pub fn wanted_rows(&self) -> Range<usize> {
        self.offset..self.limit.map_or(usize::MAX, |limit| limit.saturating_add(self.offset))
    }

    /// If only the first rows by some term of ORDER BY matter, either in all or for each key of DISTINCT ON, returns that
    /// term's index.
    pub fn deciding_term(&self) -> Option<usize> {
        let keeps_few = self.limit.is_some() || !self.distinct_on.is_empty();
        let term = self.order.iter().position(|sort| !self.distinct_on.contains(&sort.expr));
        term.filter(|_| keeps_few && self.windows.is_empty())
    }
}
