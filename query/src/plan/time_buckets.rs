//! Finds the buckets of time within which a query's keys and conditions on time are constant.
//!
//! `time::date`, `extract(hour FROM time)` and `floor(extract(epoch FROM time) / 300)` each change only at the
//! edges of some [`Bucketing`]. A scan divides time at all those edges, and evaluates such a key or condition once
//! for each bucket, at its start. Totals can then answer the periods that lie within one bucket.

use std::ops::Range;

use jiff::tz::TimeZone;
use weir_cdm::decimal::Rounding;
use weir_cdm::time::{DAY, HOUR, MINUTE, SECOND, Time};

use super::{ALL_TIME, Field, Plan, Side};
use crate::bucket::{Bucketing, Width};
use crate::expr::calendar::TimeField;
use crate::expr::{Expr, Op, all_hold};
use crate::number::Number;
use crate::rounding::Direction;
use crate::value::Value;

/// How one side's time is divided.
#[derive(Clone, Default)]
pub struct TimeBuckets {
    /// The positions, in the side's keys, of those that depend on a row only through its bucket.
    pub keys: Vec<usize>,
    /// The conditions that read only the time, and that hold for a whole bucket or for none of it.
    pub filter: Vec<Expr>,
    /// Time is divided at the edges of each of these.
    pub bucketings: Vec<Bucketing>,
    /// The largest parts of the keys and the filter that read only the time.
    terms: Vec<Expr>,
    is_plain: bool,
    /// The slot of the time.
    time: usize,
}

impl TimeBuckets {
    /// Returns whether the only key is a plain `time_bucket`, whose value is the bucket's start, and there is no filter.
    pub fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// Returns the bucket that holds a time. The buckets tile all time. Neighbours in which the terms are equal are
    /// joined, up to the next whole minute, hour or day, so that fewer periods are cut.
    pub fn around(&self, time: Time) -> Range<Time> {
        let mut bucket = self.between_edges(time);
        let finest =
            self.bucketings.iter().map(|bucketing| bucketing.width.nominal_nanos()).min().unwrap_or(DAY);
        let limit = [MINUTE, HOUR, DAY].into_iter().find(|limit| finest < *limit);
        let Some(limit) = limit.filter(|_| finest >= SECOND && !self.is_plain()) else { return bucket };
        // The bucket's start decides its limits, so that every time in it gets the same answer.
        let limits = Bucketing { width: Width::Nanoseconds(limit), zone: None }.around(bucket.start);
        let terms = self.terms_at(time);
        while bucket.start > limits.start {
            let earlier = self.between_edges(bucket.start - 1).start;
            if earlier < limits.start || self.terms_at(earlier) != terms {
                break;
            }
            bucket.start = earlier;
        }
        while bucket.end < limits.end && self.terms_at(bucket.end) == terms {
            bucket.end = self.between_edges(bucket.end).end;
        }
        bucket
    }

    fn between_edges(&self, time: Time) -> Range<Time> {
        let buckets = self.bucketings.iter().map(|bucketing| bucketing.around(time));
        buckets.fold(ALL_TIME, |all, one| all.start.max(one.start)..all.end.min(one.end))
    }

    /// Returns whether rows at two times have the same keys, and the same outcome of the filter.
    pub fn are_alike(&self, one: Time, other: Time) -> bool {
        !self.is_plain() && self.terms_at(one) == self.terms_at(other)
    }

    /// Returns whether rows at this time pass the filter.
    pub fn selects(&self, time: Time) -> bool {
        self.filter.is_empty() || all_hold(&self.filter, &self.slots_at(time, &[])).yes
    }

    /// Returns a copy of the slots in which the time is set.
    pub fn slots_at(&self, time: Time, slots: &[Value]) -> Vec<Value> {
        let mut slots = slots.to_vec();
        slots.resize(slots.len().max(self.time + 1), Value::ANY);
        slots[self.time] = Value::number(time);
        slots
    }

    fn terms_at(&self, time: Time) -> Vec<Value> {
        let slots = self.slots_at(time, &[]);
        self.terms.iter().map(|term| term.eval(&slots).into_owned()).collect()
    }

    fn absorb(&mut self, other: Self) {
        self.time = other.time;
        for bucketing in other.bucketings {
            if !self.bucketings.contains(&bucketing) {
                self.bucketings.push(bucketing);
            }
        }
        self.terms.extend(other.terms);
    }
}

impl Side {
    /// Returns the positions in `keys` of the keys that depend on a row only through its bucket of time.
    pub fn bucket_keys(&self) -> &[usize] {
        self.bucket.as_ref().map_or(&[], |buckets| &buckets.keys)
    }

    /// Returns the conditions that are tested once for each bucket of time. They are not in `row_filter`.
    pub fn bucket_filter(&self) -> &[Expr] {
        self.bucket.as_ref().map_or(&[], |buckets| &buckets.filter)
    }
}

/// An expression whose value is `(t - origin) / unit`, where `t` is the time on the clock of a zone.
struct Clock {
    zone: Option<TimeZone>,
    origin: Number,
    unit: Number,
}

impl Plan {
    /// Gives each side its buckets, and finds whether its other keys differ between a device's rows.
    pub(super) fn find_time_buckets(&mut self) {
        for index in 0..self.sides.len() {
            let mut buckets = TimeBuckets::default();
            for (position, key) in self.sides[index].keys.clone().into_iter().enumerate() {
                if !self.varies(&self.keys[key]) {
                    continue;
                }
                match self.buckets_of(&self.keys[key]) {
                    Some(found) => {
                        buckets.absorb(found);
                        buckets.keys.push(position);
                    }
                    None => self.sides[index].keys_vary = true,
                }
            }
            buckets.is_plain = match (&buckets.keys[..], &buckets.terms[..]) {
                ([position], [term @ Expr::Call(Op::Bucket(_), time)]) => {
                    matches!(time[0], Expr::Slot(_)) && self.keys[self.sides[index].keys[*position]] == *term
                }
                _ => false,
            };
            let mut side = std::mem::take(&mut self.sides[index]);
            side.bucket = (!buckets.terms.is_empty()).then_some(buckets);
            self.move_filter_to_buckets(&mut side);
            self.sides[index] = side;
        }
    }

    /// Moves the conditions that are constant within buckets of time from the side's `row_filter` to its buckets.
    pub(super) fn move_filter_to_buckets(&self, side: &mut Side) {
        if !self.grouped || self.join.is_some() {
            return;
        }
        // Finer buckets than minutes would cost more than testing the rows does.
        let is_coarse = |found: &TimeBuckets| {
            found.bucketings.iter().all(|bucketing| bucketing.width.nominal_nanos() >= MINUTE)
        };
        for condition in std::mem::take(&mut side.row_filter) {
            let is_decided = self.reads_only_time(&condition) && !condition.divides();
            match self.buckets_of(&condition).filter(|found| is_decided && is_coarse(found)) {
                Some(found) => {
                    let buckets = side.bucket.get_or_insert_default();
                    buckets.absorb(found);
                    buckets.filter.push(condition);
                    buckets.is_plain = false;
                }
                None => side.row_filter.push(condition),
            }
        }
    }

    fn reads_only_time(&self, expr: &Expr) -> bool {
        self.varies(expr) && !expr.reads(&mut |slot| self.slots[slot].field != Field::Time)
    }

    /// Returns buckets within which an expression is constant for each device, or `None` if there are none.
    fn buckets_of(&self, expr: &Expr) -> Option<TimeBuckets> {
        let mut buckets = TimeBuckets::default();
        if self.reads_only_time(expr) {
            buckets.time = *expr.slots().first()?;
            buckets.terms.push(expr.clone());
            find_edges(expr, &mut buckets.bucketings)?;
            return Some(buckets);
        }
        let Expr::Call(_, arguments) = expr else { return None };
        for argument in arguments.iter().filter(|argument| self.varies(argument)) {
            buckets.absorb(self.buckets_of(argument)?);
        }
        Some(buckets)
    }
}

/// Adds the bucketings at whose edges an expression of the time may change. Returns `None` if it changes elsewhere.
fn find_edges(expr: &Expr, found: &mut Vec<Bucketing>) -> Option<()> {
    let (op, arguments) = match expr {
        Expr::Constant(_) => return Some(()),
        Expr::Slot(_) => return None,
        Expr::Call(op, arguments) => (op, arguments),
    };
    if let Some(bucketings) = edges_of_step(op, arguments) {
        found.extend(bucketings);
        return Some(());
    }
    arguments.iter().try_for_each(|argument| find_edges(argument, found))
}

/// Returns the edges of a step function that is applied directly to a [`Clock`].
fn edges_of_step(op: &Op, arguments: &[Expr]) -> Option<Vec<Bucketing>> {
    if let (Op::Compare(comparison), [Expr::Call(Op::Extract(TimeField::TimeOfDay), time), limit]) =
        (op, arguments)
    {
        let Clock { zone, origin, .. } = clock(&time[0]).filter(|clock| clock.unit == Number::ONE)?;
        let at = whole(&(&origin + constant(limit)?))?;
        // The outcome changes at midnight, on reaching the limit or on passing it.
        let edges = [
            Some(whole(&origin)?),
            (comparison.less != comparison.equal).then_some(at),
            (comparison.equal != comparison.greater).then_some(at + 1),
        ];
        let edges = edges.into_iter().flatten();
        return Some(
            edges
                .map(|edge| Bucketing { width: Width::from_origin(DAY, edge), zone: zone.clone() })
                .collect(),
        );
    }
    let Clock { zone, origin, unit } = clock(arguments.first()?)?;
    let origin = whole(&origin)?;
    let width = match op {
        Op::Bucket(own) if own.zone.is_some() => {
            return (zone.is_none() && origin == 0)
                .then(|| vec![own.clone()])
                .filter(|_| unit == Number::ONE);
        }
        Op::Bucket(own) if unit == Number::ONE => own.width.delayed(origin),
        Op::Extract(field) if unit == Number::ONE => field.step()?.delayed(origin),
        Op::Round(place, direction @ (Direction::Down | Direction::Up)) => {
            let width = Width::checked_nanos(whole(&(&unit * &Number::new(1, *place)))?)?;
            Width::from_origin(width, origin + i128::from(*direction == Direction::Up))
        }
        _ => return None,
    };
    Some(vec![Bucketing { width, zone }])
}

fn clock(expr: &Expr) -> Option<Clock> {
    let (op, arguments) = match expr {
        Expr::Slot(_) => return Some(Clock { zone: None, origin: Number::ZERO, unit: Number::ONE }),
        Expr::Constant(_) => return None,
        Expr::Call(op, arguments) => (op, arguments),
    };
    let Clock { zone, origin, unit } = clock(arguments.first()?)?;
    let operand = || constant(arguments.get(1)?);
    let factor = || operand().filter(|factor| factor.sign().is_gt());
    Some(match op {
        Op::Declare(_) => Clock { zone, origin, unit },
        Op::ToLocal(local) if matches!(arguments[0], Expr::Slot(_)) => {
            Clock { zone: Some(local.clone()), origin, unit }
        }
        Op::Extract(TimeField::Epoch) => Clock { zone, origin, unit: &unit * &SECOND.into() },
        Op::Add => Clock { zone, origin: &origin - &(operand()? * &unit), unit },
        Op::Subtract => Clock { zone, origin: &origin + &(operand()? * &unit), unit },
        Op::Divide => Clock { zone, origin, unit: &unit * factor()? },
        Op::Multiply => {
            let quotient = unit.divide(factor()?);
            (quotient.low == quotient.high).then_some(Clock { zone, origin, unit: quotient.low })?
        }
        _ => return None,
    })
}

/// Returns the number that an expression is, if it is an exact constant.
pub(super) fn constant(expr: &Expr) -> Option<&Number> {
    let Expr::Constant(value) = expr else { return None };
    value.interval().filter(|_| value.is_settled()).map(|interval| &interval.low)
}

/// Returns a number that is whole and in the range of times.
fn whole(number: &Number) -> Option<i128> {
    let whole = number.to_time(Rounding::Down);
    (*number == whole.into()).then_some(whole.into())
}
