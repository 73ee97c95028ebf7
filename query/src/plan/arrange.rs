//! Sorts a query's conditions and keys by what they need: a window, a device, a row or a pair.

use std::ops::{Range, RangeInclusive};

use weir_cdm::decimal::Rounding;
use weir_cdm::time::Time;

use super::{ALL_TIME, Field, Function, Join, Plan, Relation, Side};
use crate::error::{Result, invalid, unsupported};
use crate::expr::{Comparison, Expr, Op};
use crate::number::Number;

/// Beyond any difference of two times, and far from overflowing.
const FAR: i128 = 1 << 70;

/// A sum of multiples of the two sides' times, and a constant.
#[derive(Default)]
struct Linear {
    factors: [i32; 2],
    constant: Number,
}

impl Plan {
    pub fn arrange(&mut self, conditions: Vec<Expr>, window: Option<Range<Time>>) -> Result<()> {
        let conditions = split_conjunctions(conditions);
        self.check_item_columns(&conditions)?;
        self.form_sides(&conditions)?;
        let window = window.unwrap_or(ALL_TIME);
        let mut join = Join { lag: -FAR..=FAR, equal: Vec::new(), pair_filter: Vec::new(), window };
        for condition in conditions {
            self.place(condition, &mut join);
        }
        if let [side] = &mut self.sides[..] {
            narrow(&mut side.window, join.window.start.into()..=i128::from(join.window.end) - 1);
        } else {
            self.finish_join(join)?;
        }
        self.place_keys()?;
        self.collect_slots();
        self.check_over_time()
    }

    fn check_item_columns(&self, conditions: &[Expr]) -> Result<()> {
        let arguments = self.aggregates.iter().map(|aggregate| &aggregate.argument);
        let mut slots = conditions.iter().chain(&self.keys).chain(arguments).flat_map(Expr::slots);
        match slots.find(|slot| self.slots[*slot].field.is_of_items()) {
            Some(slot) => invalid(format!(
                "\"{}\" describes a listed item, and can only be selected or ordered by; use count(*) or time",
                self.slots[slot].name
            )),
            None => Ok(()),
        }
    }

    /// Each static table goes with the stream to which a condition ties it, or else with the first.
    fn form_sides(&mut self, conditions: &[Expr]) -> Result<()> {
        for (index, relation) in self.relations.iter().enumerate() {
            if let Relation::Stream(table) = relation {
                let stream = Some(table.name.clone());
                self.sides.push(Side { stream, relations: vec![index], window: ALL_TIME, ..Side::default() });
            }
        }
        match self.sides.len() {
            0 => self.sides.push(Side { window: ALL_TIME, ..Side::default() }),
            1 | 2 => {}
            _ => return unsupported("a join of more than two streams", "join two, and any static tables"),
        }
        let ties: Vec<Vec<usize>> = (conditions.iter().filter(|condition| !self.varies(condition)))
            .map(|condition| condition.slots().into_iter().map(|slot| self.slots[slot].relation).collect())
            .collect();
        loop {
            let mut loose = (0..self.relations.len()).filter(|relation| self.side_of(*relation).is_none());
            let Some(first) = loose.clone().next() else { return Ok(()) };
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

    /// The one side that an expression reads, or nothing if it reads both.
    fn home(&self, expr: &Expr) -> Option<usize> {
        let reads = |side| expr.reads(&mut |slot| self.side_of(self.slots[slot].relation) == Some(side));
        (!(reads(0) && reads(1))).then(|| usize::from(reads(1)))
    }

    fn place(&mut self, condition: Expr, join: &mut Join) {
        if let Some((factors, range)) = self.time_range(&condition) {
            let reversed = -range.end()..=-range.start();
            let meet = |lag: &RangeInclusive<i128>, range: RangeInclusive<i128>| {
                *lag.start().max(range.start())..=*lag.end().min(range.end())
            };
            match factors {
                [1, 0] => return narrow(&mut self.sides[0].window, range),
                [-1, 0] => return narrow(&mut self.sides[0].window, reversed),
                [0, 1] => return narrow(&mut self.sides[1].window, range),
                [0, -1] => return narrow(&mut self.sides[1].window, reversed),
                [-1, 1] => return join.lag = meet(&join.lag, range),
                [1, -1] => return join.lag = meet(&join.lag, reversed),
                _ => {}
            }
        }
        // A quotient is not known to its last digit, so it may leave even a device in doubt.
        match (self.home(&condition), self.varies(&condition) || condition.divides()) {
            (Some(side), false) => self.sides[side].device_filter.push(condition),
            (Some(side), true) => {
                let bounds = self.measure_bounds(&condition);
                self.sides[side].bounds.extend(bounds);
                self.sides[side].row_filter.push(condition);
            }
            (None, varies) => match &condition {
                Expr::Call(Op::Compare(Comparison::EQUAL), pair)
                    if !varies && pair.iter().all(|end| self.home(end).is_some()) =>
                {
                    let first = usize::from(self.home(&pair[0]) == Some(1));
                    join.equal.push([pair[first].clone(), pair[1 - first].clone()]);
                }
                _ => join.pair_filter.push(condition),
            },
        }
    }

    /// The range to which a condition confines a sum of the sides' times, if it does just that.
    fn time_range(&self, condition: &Expr) -> Option<([i32; 2], RangeInclusive<i128>)> {
        let Expr::Call(Op::Compare(comparison), pair) = condition else { return None };
        let (mut left, mut right, mut comparison) = (&pair[0], &pair[1], *comparison);
        if matches!(right, Expr::Call(Op::Abs, _)) {
            (left, right, comparison) = (right, left, comparison.flipped());
        }
        let mut sum = Linear::default();
        if let Expr::Call(Op::Abs, inner) = left {
            let mut limit = Linear::default();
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

    fn add_term(&self, sum: &mut Linear, term: &Expr, sign: i32) -> Option<()> {
        match term {
            Expr::Constant(value) if value.is_settled() => {
                sum.constant += &(&value.interval()?.low * &Number::from(i64::from(sign)));
            }
            Expr::Slot(slot) if self.slots[*slot].field == Field::Time => {
                sum.factors[self.home(term)?] += sign
            }
            Expr::Call(op @ (Op::Add | Op::Subtract), pair) => {
                self.add_term(sum, &pair[0], sign)?;
                self.add_term(sum, &pair[1], if *op == Op::Add { sign } else { -sign })?;
            }
            _ => return None,
        }
        Some(())
    }

    fn measure_bounds(&self, condition: &Expr) -> Option<(usize, Number, Number)> {
        let Expr::Call(Op::Compare(comparison), pair) = condition else { return None };
        let (slot, Expr::Constant(limit)) = (self.bare_measure(&pair[0])?, &pair[1]) else { return None };
        let limit = limit.interval()?;
        let low = if comparison.less { Number::NEG_INFINITY } else { limit.low.clone() };
        Some((slot, low, if comparison.greater { Number::INFINITY } else { limit.high.clone() }))
    }

    fn finish_join(&mut self, join: Join) -> Result<()> {
        let (least, most) = (*join.lag.start(), *join.lag.end());
        if least <= -FAR || most >= FAR {
            return invalid(
                "a join of two streams needs a window; add a condition such as \
                 b.time BETWEEN a.time - INTERVAL '5s' AND a.time + INTERVAL '5s'",
            );
        }
        let in_order = |function: &Function| {
            matches!(
                function,
                Function::First | Function::Last | Function::Counter(_) | Function::OverTime { .. }
            )
        };
        if let Some(aggregate) = self.aggregates.iter().find(|aggregate| in_order(&aggregate.function)) {
            return unsupported(format!("{} over a join of streams", aggregate.name), "ask it of one stream");
        }
        let ends = |window: &Range<Time>| (i128::from(window.start), i128::from(window.end) - 1);
        let (start, last) = ends(&join.window);
        narrow(&mut self.sides[0].window, start - most.max(0)..=last);
        narrow(&mut self.sides[1].window, start + least.min(0)..=last);
        let [first, second] = [0, 1].map(|side| ends(&self.sides[side].window));
        narrow(&mut self.sides[0].window, second.0 - most..=second.1 - least);
        narrow(&mut self.sides[1].window, first.0 + least..=first.1 + most);
        self.join = Some(join);
        Ok(())
    }

    fn place_keys(&mut self) -> Result<()> {
        for (index, key) in self.keys.iter().enumerate() {
            let Some(home) = self.home(key) else {
                return unsupported(
                    "grouping by an expression over both streams",
                    "group by columns of each",
                );
            };
            let varies = self.varies(key);
            let side = &mut self.sides[home];
            match key {
                Expr::Call(Op::Bucket(bucketing), time)
                    if side.bucket.is_none() && matches!(time[0], Expr::Slot(_)) && varies =>
                {
                    side.bucket = Some((side.keys.len(), bucketing.clone()));
                }
                _ => side.keys_vary |= varies,
            }
            side.keys.push(index);
        }
        Ok(())
    }

    fn collect_slots(&mut self) {
        let mut read = vec![false; self.slots.len()];
        let exprs = (self.sides.iter().flat_map(|side| side.device_filter.iter().chain(&side.row_filter)))
            .chain(self.join.iter().flat_map(|join| join.equal.iter().flatten().chain(&join.pair_filter)))
            .chain(&self.keys)
            .chain(self.aggregates.iter().map(|aggregate| &aggregate.argument))
            .chain(self.outputs.iter().map(|output| &output.expr))
            .chain(self.order.iter().map(|sort| &sort.expr));
        exprs.flat_map(Expr::slots).for_each(|slot| read[slot] = true);
        for side in &mut self.sides {
            let keys = side.keys.iter().map(|key| &self.keys[*key]);
            let deciding: Vec<_> = side.row_filter.iter().chain(keys).flat_map(Expr::slots).collect();
            for (index, slot) in self.slots.iter().enumerate() {
                let derived = matches!(slot.field, Field::Key(_) | Field::Aggregate(_));
                if !read[index] || derived || !side.relations.contains(&slot.relation) {
                    continue;
                }
                side.slots.push(index);
                side.measures.extend(slot.is_measure().then_some(index));
                side.deciding.extend((slot.is_measure() && deciding.contains(&index)).then_some(index));
                side.time = side.time.or((slot.field == Field::Time).then_some(index));
            }
        }
    }

    /// A value that is held over time has no one time of its own to filter or group by.
    fn check_over_time(&self) -> Result<()> {
        let side = &self.sides[0];
        let bucket = side.bucket.as_ref().map(|(position, _)| *position);
        let keys =
            self.keys.iter().enumerate().filter(|(index, _)| Some(*index) != bucket).map(|(_, key)| key);
        let reads_time =
            side.row_filter.iter().chain(keys).any(|expr| expr.reads(&mut |slot| Some(slot) == side.time));
        match self.aggregates.iter().find(|aggregate| matches!(aggregate.function, Function::OverTime { .. }))
        {
            Some(aggregate) if reads_time => unsupported(
                format!("{} with this use of time", aggregate.name),
                "filter on one range of time, and group by one time_bucket",
            ),
            _ => Ok(()),
        }
    }
}

fn split_conjunctions(mut pending: Vec<Expr>) -> Vec<Expr> {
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

/// The whole numbers that compare so with `limit`, if they are one range.
fn solve(comparison: Comparison, limit: &Number) -> Option<RangeInclusive<i128>> {
    let [floor, ceiling] =
        [Rounding::Down, Rounding::Up].map(|way| limit.to_integer(way).clamp(2 - FAR, FAR - 2));
    match comparison {
        Comparison::EQUAL => Some(ceiling..=floor),
        Comparison::LESS => Some(-FAR..=ceiling - 1),
        Comparison::AT_MOST => Some(-FAR..=floor),
        Comparison::GREATER => Some(floor + 1..=FAR),
        Comparison::AT_LEAST => Some(ceiling..=FAR),
        _ => None,
    }
}

fn narrow(window: &mut Range<Time>, to: RangeInclusive<i128>) {
    let stored = |time: i128| time.clamp(Time::MIN.into(), Time::MAX.into()) as Time;
    *window = window.start.max(stored(*to.start()))..window.end.min(stored(to.end() + 1));
}
