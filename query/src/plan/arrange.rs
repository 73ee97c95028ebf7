//! Places each condition and GROUP BY key of a query where it is cheapest to apply. A condition becomes part of
//! a time window, a filter on devices, a filter on rows, or a condition of the join.
//!
//! The tables of FROM, the *relations*, are first divided into *sides*: each is one stream of readings with the
//! static tables joined to it, so a join of streams has two. A *slot* is a column, key or aggregate that
//! expressions read by its index.

use std::ops::{Range, RangeInclusive};

use weir_cdm::decimal::Rounding;
use weir_cdm::time::Time;

use super::time_range::times_that_may_pass;
use super::{ALL_TIME, Field, Function, Join, JoinKind, MeasureBounds, Plan, Relation, Side, Slot};
use crate::error::{Result, invalid, unsupported};
use crate::expr::{Comparison, Expr, Op};
use crate::number::Number;
use crate::value::Value;

/// Stands for an open end. It is beyond any difference of two times, and far from overflowing.
const UNBOUNDED_NANOS: i128 = 1 << 70;

/// The expression `factors[0] × first side's time + factors[1] × second side's time + constant`.
#[derive(Default)]
struct TimeSum {
    factors: [i32; 2],
    constant: Number,
}

impl Plan {
    /// Forms the plan's sides, and places its conditions and keys in them. `window` narrows the query's own time filter.
    pub(super) fn arrange(&mut self, window: Range<Time>) -> Result<()> {
        let conditions = std::mem::take(&mut self.conditions);
        self.check_item_columns(&conditions)?;
        self.form_sides(&conditions)?;
        let mut join = Join {
            lag_nanos: -UNBOUNDED_NANOS..=UNBOUNDED_NANOS,
            equal: Vec::new(),
            pair_filter: Vec::new(),
            window,
        };
        let mut sides = self.sides.clone();
        for condition in conditions {
            for condition in self.solve_for_time(condition) {
                self.place(condition, &mut sides, &mut join);
            }
        }
        sides.iter_mut().for_each(|side| self.narrow_by_inexact_times(side));
        self.sides = sides;
        if let [side] = &mut self.sides[..] {
            narrow(&mut side.window, join.window.start.into()..=i128::from(join.window.end) - 1);
        } else {
            self.finish_join(join)?;
        }
        self.place_keys()?;
        self.collect_slots();
        self.check_filters()?;
        self.check_over_time()
    }

    /// Narrows the window by the row filters that compare the time with one that is known only within bounds, as the
    /// result of a subquery may be. They remain filters.
    fn narrow_by_inexact_times(&self, side: &mut Side) {
        let Some(relation) = side.stream.as_ref().map(|_| side.relations[0]) else { return };
        let Some(time) = self.slots.iter().position(|slot| *slot == Slot::time(relation)) else { return };
        let filters = side.row_filter.iter().filter(|filter| filter.slots() == [time] && filter.divides());
        let filters: Vec<_> = filters.cloned().collect();
        if !filters.is_empty() {
            let Range { start, end } =
                times_that_may_pass(&filters, time, vec![Value::ANY; self.slots.len()]);
            side.window = side.window.start.max(start)..side.window.end.min(end);
        }
    }

    /// Refuses `last_time` and `readings` in conditions, keys and aggregates.
    fn check_item_columns(&self, conditions: &[Expr]) -> Result<()> {
        let arguments = self.aggregates.iter().flat_map(|aggregate| aggregate.exprs());
        let mut slots = conditions.iter().chain(&self.keys).chain(arguments).flat_map(Expr::slots);
        match slots.find(|slot| self.slots[*slot].field.is_of_items()) {
            Some(slot) => invalid(format!(
                "\"{}\" describes a listed item, and can only be selected or ordered by; use count(*) or time",
                self.slots[slot].name
            )),
            None => Ok(()),
        }
    }

    /// Makes a side for each stream. A static table joins the side that a condition ties it to, or the first. Those
    /// of left joins come last, in their order, as their conditions may read any table before them.
    fn form_sides(&mut self, conditions: &[Expr]) -> Result<()> {
        for (index, relation) in self.relations.iter().enumerate() {
            if let Relation::Stream(table) = relation {
                let stream = Some(table.name.clone());
                self.sides.push(Side { stream, relations: vec![index], window: ALL_TIME, ..Side::default() });
            }
        }
        match self.sides.len() {
            0 => self.sides.push(Side { window: ALL_TIME, ..Side::default() }),
            // Each stream already has its side.
            1 | 2 => {}
            _ => return unsupported("a join of more than two streams", "join two, and any static tables"),
        }
        let ties: Vec<Vec<usize>> = (conditions.iter().filter(|condition| !self.varies(condition)))
            .map(|condition| condition.slots().into_iter().map(|slot| self.slots[slot].relation).collect())
            .collect();
        let (inner, left): (Vec<_>, Vec<_>) =
            (0..self.relations.len()).partition(|relation| self.links[*relation].kind == JoinKind::Inner);
        loop {
            let mut loose = inner.iter().copied().filter(|relation| self.side_of(*relation).is_none());
            let Some(first) = loose.clone().next() else {
                self.sides[0].relations.extend(left);
                return Ok(());
            };
            let tied = loose.find_map(|relation| {
                let mut partners = ties.iter().filter(|tie| tie.contains(&relation)).flatten();
                Some((relation, partners.find_map(|partner| self.side_of(*partner))?))
            });
            let (relation, side) = tied.unwrap_or((first, 0));
            self.sides[side].relations.push(relation);
        }
    }

    fn side_of(&self, relation: usize) -> Option<usize> {
        self.sides.iter().position(|side| side.relations.contains(&relation))
    }

    /// Returns the only side that an expression reads: 0 if it reads neither, and `None` if it reads both.
    fn only_side_of(&self, expr: &Expr) -> Option<usize> {
        let reads = |side| expr.reads(&mut |slot| self.side_of(self.slots[slot].relation) == Some(side));
        match (reads(0), reads(1)) {
            (true, true) => None,
            (false, true) => Some(1),
            (_, false) => Some(0),
        }
    }

    /// Adds one condition to a window, to the join or to a filter.
    pub(super) fn place(&self, condition: Expr, sides: &mut [Side], join: &mut Join) {
        if let Some((factors, range)) = self.time_range(&condition) {
            let reversed = -range.end()..=-range.start();
            let meet = |lag_nanos: &RangeInclusive<i128>, range: RangeInclusive<i128>| {
                *lag_nanos.start().max(range.start())..=*lag_nanos.end().min(range.end())
            };
            match factors {
                [1, 0] => return narrow(&mut sides[0].window, range),
                [-1, 0] => return narrow(&mut sides[0].window, reversed),
                [0, 1] => return narrow(&mut sides[1].window, range),
                [0, -1] => return narrow(&mut sides[1].window, reversed),
                [-1, 1] => return join.lag_nanos = meet(&join.lag_nanos, range),
                [1, -1] => return join.lag_nanos = meet(&join.lag_nanos, reversed),
                // Neither one side's time nor the difference of the two, so it is placed as a filter below.
                _ => {}
            }
        }
        // A quotient is not known to its last digit, so it may leave even a device in doubt.
        match (self.only_side_of(&condition), self.varies(&condition) || condition.divides()) {
            (Some(side), false) => sides[side].device_filter.push(condition),
            (Some(side), true) => {
                let bounds = self.measure_bounds(&condition);
                sides[side].bounds.extend(bounds);
                sides[side].row_filter.push(condition);
            }
            (None, varies) => match &condition {
                Expr::Call(Op::Compare(Comparison::EQUAL), pair)
                    if !varies && pair.iter().all(|end| self.only_side_of(end).is_some()) =>
                {
                    let (first, second) =
                        if self.only_side_of(&pair[0]) == Some(1) { (1, 0) } else { (0, 1) };
                    join.equal.push([pair[first].clone(), pair[second].clone()]);
                }
                _ => join.pair_filter.push(condition),
            },
        }
    }

    /// If a condition only confines a sum of multiples of the sides' times, returns the two factors and the
    /// range of that sum.
    fn time_range(&self, condition: &Expr) -> Option<([i32; 2], RangeInclusive<i128>)> {
        let Expr::Call(Op::Compare(comparison), pair) = condition else { return None };
        let mut left = &pair[0];
        let mut right = &pair[1];
        let mut comparison = *comparison;
        if matches!(right, Expr::Call(Op::Abs, _)) {
            std::mem::swap(&mut left, &mut right);
            comparison = comparison.flipped();
        }
        let mut sum = TimeSum::default();
        if let Expr::Call(Op::Abs, inner) = left {
            let mut limit = TimeSum::default();
            self.add_term(&mut sum, &inner[0], 1)?;
            self.add_term(&mut limit, right, 1)?;
            let below = solve(comparison, &(&limit.constant - &sum.constant))?;
            let above = solve(comparison.flipped(), &-&(&limit.constant + &sum.constant))?;
            let bounded = comparison.less && limit.factors == [0, 0];
            return bounded.then(|| (sum.factors, *above.start()..=*below.end()));
        }
        self.add_term(&mut sum, left, 1)?;
        self.add_term(&mut sum, right, -1)?;
        Some((sum.factors, solve(comparison, &-&sum.constant)?))
    }

    /// Adds `sign × term` to the sum. Returns `None` if the term is not a sum of times and constants.
    fn add_term(&self, sum: &mut TimeSum, term: &Expr, sign: i32) -> Option<()> {
        match term {
            Expr::Constant(value) if value.is_settled() => {
                sum.constant += &(&value.interval()?.low * &Number::from(i64::from(sign)));
            }
            Expr::Slot(slot) if self.slots[*slot].field == Field::Time => {
                sum.factors[self.only_side_of(term)?] += sign
            }
            Expr::Call(op @ (Op::Add | Op::Subtract), pair) => {
                self.add_term(sum, &pair[0], sign)?;
                self.add_term(sum, &pair[1], if *op == Op::Add { sign } else { -sign })?;
            }
            _ => return None,
        }
        Some(())
    }

    /// Returns the bounds that a condition of the form `measure <comparison> constant` puts on the measure.
    fn measure_bounds(&self, condition: &Expr) -> Option<MeasureBounds> {
        let Expr::Call(Op::Compare(comparison), pair) = condition else { return None };
        let slot = self.bare_measure(&pair[0])?;
        let Expr::Constant(limit) = &pair[1] else { return None };
        let limit = limit.interval()?;
        let low = if comparison.less { Number::NEG_INFINITY } else { limit.low.clone() };
        let high = if comparison.greater { Number::INFINITY } else { limit.high.clone() };
        Some(MeasureBounds { slot, low, high })
    }

    /// Checks that the join has a bounded lag, and narrows each side's window to the times that can have a
    /// partner.
    fn finish_join(&mut self, join: Join) -> Result<()> {
        let least = *join.lag_nanos.start();
        let most = *join.lag_nanos.end();
        if least <= -UNBOUNDED_NANOS || most >= UNBOUNDED_NANOS {
            return invalid(
                "a join of two streams needs a window; add a condition such as \
                 b.time BETWEEN a.time - INTERVAL '5s' AND a.time + INTERVAL '5s'",
            );
        }
        let in_order = |function: &Function| {
            matches!(function, Function::First | Function::Last) || function.has_own_scan()
        };
        if let Some(aggregate) = self.aggregates.iter().find(|aggregate| in_order(&aggregate.function)) {
            return unsupported(format!("{} over a join of streams", aggregate.name), "ask it of one stream");
        }
        let ends = |window: &Range<Time>| (i128::from(window.start), i128::from(window.end) - 1);
        let (start, last) = ends(&join.window);
        narrow(&mut self.sides[0].window, start - most.max(0)..=last);
        narrow(&mut self.sides[1].window, start + least.min(0)..=last);
        let (first_start, first_last) = ends(&self.sides[0].window);
        let (second_start, second_last) = ends(&self.sides[1].window);
        narrow(&mut self.sides[0].window, second_start - most..=second_last - least);
        narrow(&mut self.sides[1].window, first_start + least..=first_last + most);
        self.join = Some(join);
        Ok(())
    }

    /// Assigns each key to the side that it reads, and finds each side's bucket of time.
    fn place_keys(&mut self) -> Result<()> {
        for (index, key) in self.keys.iter().enumerate() {
            let Some(side_index) = self.only_side_of(key) else {
                return unsupported(
                    "grouping by an expression over both streams",
                    "group by columns of each",
                );
            };
            self.sides[side_index].keys.push(index);
        }
        self.find_time_buckets();
        Ok(())
    }

    /// Lists in each side the slots that the query reads of it.
    fn collect_slots(&mut self) {
        let mut read = self.slots_read();
        let exprs = (self.sides.iter().flat_map(|side| side.device_filter.iter().chain(&side.row_filter)))
            .chain(self.join.iter().flat_map(|join| join.equal.iter().flatten().chain(&join.pair_filter)))
            .chain(self.sides.iter().flat_map(Side::bucket_filter));
        read.extend(exprs.flat_map(Expr::slots));
        for side in &mut self.sides {
            let keys = side.keys.iter().map(|key| &self.keys[*key]);
            let deciding: Vec<_> = side.row_filter.iter().chain(keys).flat_map(Expr::slots).collect();
            for (index, slot) in self.slots.iter().enumerate() {
                if !read.contains(&index)
                    || slot.field.is_computed()
                    || !side.relations.contains(&slot.relation)
                {
                    continue;
                }
                side.slots.push(index);
                if slot.is_measure() {
                    side.measures.push(index);
                    if deciding.contains(&index) {
                        side.deciding.push(index);
                    }
                }
                if slot.field == Field::Time && side.time.is_none() {
                    side.time = Some(index);
                }
            }
        }
    }

    /// Refuses an aggregate over time if the query uses `time` other than in its window and bucket. A value
    /// that is held over time has no single time to filter or group by.
    fn check_over_time(&self) -> Result<()> {
        let side = &self.sides[0];
        let keys = self
            .keys
            .iter()
            .enumerate()
            .filter(|(index, _)| !side.bucket_keys().contains(index))
            .map(|(_, key)| key);
        let reads_time =
            side.row_filter.iter().chain(keys).any(|expr| expr.reads(&mut |slot| Some(slot) == side.time));
        match self.aggregates.iter().find(|aggregate| matches!(aggregate.function, Function::OverTime { .. }))
        {
            Some(aggregate) if reads_time => unsupported(
                format!("{} with this use of time", aggregate.name),
                "filter on one range of time, and group or filter by buckets or fields of the time",
            ),
            _ => Ok(()),
        }
    }
}

/// Replaces each AND with its terms, keeping their order.
pub(super) fn split_conjunctions(mut pending: Vec<Expr>) -> Vec<Expr> {
    let mut conditions = Vec::new();
    while let Some(condition) = pending.pop() {
        match condition {
            Expr::Call(Op::And, terms) => pending.extend(terms),
            other => conditions.push(other),
        }
    }
    conditions.reverse();
    conditions
}

/// Returns the integers `n` for which `n <comparison> limit` holds, or `None` if they are not one range.
fn solve(comparison: Comparison, limit: &Number) -> Option<RangeInclusive<i128>> {
    let [floor, ceiling] = [Rounding::Down, Rounding::Up]
        .map(|way| limit.to_integer(way).clamp(2 - UNBOUNDED_NANOS, UNBOUNDED_NANOS - 2));
    match comparison {
        Comparison::EQUAL => Some(ceiling..=floor),
        Comparison::LESS => Some(-UNBOUNDED_NANOS..=ceiling - 1),
        Comparison::AT_MOST => Some(-UNBOUNDED_NANOS..=floor),
        Comparison::GREATER => Some(floor + 1..=UNBOUNDED_NANOS),
        Comparison::AT_LEAST => Some(ceiling..=UNBOUNDED_NANOS),
        _ => None,
    }
}

/// Intersects a window with an inclusive range of nanoseconds.
fn narrow(window: &mut Range<Time>, to: RangeInclusive<i128>) {
    let stored = |time: i128| time.clamp(Time::MIN.into(), Time::MAX.into()) as Time;
    *window = window.start.max(stored(*to.start()))..window.end.min(stored(to.end() + 1));
}
