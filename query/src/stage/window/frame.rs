//! Finds the rows that are certainly in a row's frame, and those that may be.

use std::cmp::Ordering;
use std::ops::Range;

use weir_cdm::decimal::Rounding;

use crate::number::Number;
use crate::plan::{Frame, compare_by};
use crate::stage::ranking::{Ranking, SortValue};
use crate::value::Scalar;

/// The frame of one row, as indices into its partition's ranking. The ranges say nothing about that row itself.
#[derive(Clone, PartialEq)]
pub struct FrameRows {
    /// The rows that are in the frame if they exist. It lies within `possible`.
    pub sure: Range<usize>,
    /// The rows that may be in the frame.
    pub possible: Range<usize>,
    current: usize,
    /// The row itself, if it is certainly in its own frame.
    pub own: Option<usize>,
    /// Whether it is in doubt if the row itself is in the frame.
    is_own_in_doubt: bool,
}

/// Where the rows pass some distance from the current one: the first that may be past it, and the first from which all
/// certainly are.
struct Edge {
    possibly: usize,
    certainly: usize,
}

impl FrameRows {
    pub fn of<T>(ranking: &Ranking<'_, T>, frame: &Frame, current: usize) -> Self {
        let edge = |distance: &Option<Number>, is_past: fn(Ordering) -> bool, unbounded: usize| match distance
        {
            None => Edge { possibly: unbounded, certainly: unbounded },
            Some(rows) if frame.counts_rows => {
                edge_by_rows(ranking, current, rows.to_integer(Rounding::Down), is_past)
            }
            Some(distance) => edge_by_value(ranking, current, distance, is_past),
        };
        let start = edge(&frame.start, Ordering::is_ge, 0);
        let end = edge(&frame.end, Ordering::is_gt, ranking.entries.len());
        let possible = start.possibly..end.certainly.max(start.possibly);
        let sure = if start.certainly < end.possibly {
            start.certainly..end.possibly
        } else {
            possible.start..possible.start
        };
        let has_own = frame.start.iter().all(|start| start.sign().is_le())
            && frame.end.iter().all(|end| end.sign().is_ge());
        // No distance moves a NULL key, so a row that has one is in its own range.
        let key = ranking.entries[current].key.first().filter(|_| !frame.counts_rows);
        let has_own = has_own || key.is_some_and(|key| key.is_exact() && key.may_be_null());
        let is_own_in_doubt = !has_own && key.is_some_and(SortValue::may_be_null);
        Self { sure, possible, current, own: has_own.then_some(current), is_own_in_doubt }
    }

    /// Returns the rows of a range that may be in the frame: those before the current one, that one, and those after it.
    pub fn within(&self, range: Range<usize>) -> [Range<usize>; 3] {
        let [before, after] =
            self.others(self.possible.start.max(range.start)..self.possible.end.min(range.end));
        let own = self.own.or(self.is_own_in_doubt.then_some(self.current)).filter(|own| range.contains(own));
        [before, own.map_or(0..0, |own| own..own + 1), after]
    }

    /// Returns the parts of a range before and after the current row.
    pub fn others(&self, range: Range<usize>) -> [Range<usize>; 2] {
        [range.start..range.end.min(self.current), range.start.max(self.current + 1)..range.end]
    }

    /// Returns the rows other than `own` in ranges, each with whether it is `sure`.
    pub fn parts(&self) -> impl Iterator<Item = (Range<usize>, bool)> {
        let Self { sure, possible, .. } = self;
        let parts =
            [(possible.start..sure.start, false), (sure.clone(), true), (sure.end..possible.end, false)];
        let parts =
            parts.into_iter().flat_map(|(range, is_sure)| self.others(range).map(|range| (range, is_sure)));
        let in_doubt = self.is_own_in_doubt.then_some((self.current..self.current + 1, false));
        parts.chain(in_doubt).filter(|(range, _)| !range.is_empty())
    }
}

fn edge_by_rows<T>(
    ranking: &Ranking<'_, T>,
    current: usize,
    rows: i128,
    is_past: fn(Ordering) -> bool,
) -> Edge {
    // The most that the position of `to` can exceed that of `from`. It is negative if `to` certainly comes first.
    let most_ahead = |from: usize, to: usize| {
        let (start, end) = (ranking.span(from).start, ranking.span(to).end);
        if to < start { -1 - ranking.certain_in(end..start) as i128 } else { (end - 1 - start) as i128 }
    };
    Edge {
        possibly: ranking.first_where(|other| is_past(most_ahead(current, other).cmp(&rows))),
        certainly: ranking.first_where(|other| is_past((-most_ahead(other, current)).cmp(&rows))),
    }
}

fn edge_by_value<T>(
    ranking: &Ranking<'_, T>,
    current: usize,
    distance: &Number,
    is_past: fn(Ordering) -> bool,
) -> Edge {
    let order = ranking.order;
    // A distance other than zero is allowed only with one term.
    let moved = |key: &Scalar| match key {
        Scalar::Number(key) if order[0].descending => Scalar::Number(key - distance),
        Scalar::Number(key) => Scalar::Number(key + distance),
        other => other.clone(),
    };
    let own = &ranking.entries[current];
    let earliest: Vec<_> = own.earliest().map(moved).collect();
    let latest: Vec<_> = own.latest().map(moved).collect();
    let mut edge = Edge {
        possibly: ranking
            .first_where(|other| is_past(compare_by(order, ranking.latest_up_to(other).latest(), &earliest))),
        certainly: ranking.first_where(|other| {
            is_past(compare_by(order, ranking.earliest_from(other).earliest(), &latest))
        }),
    };
    // The order of readings may be known although their times overlap. A NULL key is not moved by any distance.
    let span = ranking.span(current);
    if !own.key.iter().any(SortValue::may_be_null) {
        if is_past(Number::ZERO.cmp(distance)) {
            edge.certainly = edge.certainly.min(span.end);
        } else {
            edge.possibly = edge.possibly.max(span.start);
        }
    }
    edge
}
