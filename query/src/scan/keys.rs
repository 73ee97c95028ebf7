//! Numbers the groups of GROUP BY, and evaluates their keys.
//!
//! Stored readings are known only within bounds, so a key may have several possible values for one row. A finite
//! set of them, such as the results of `floor`, can be listed, but a range of numbers cannot, and grouping by one is
//! an error.

use std::collections::BTreeMap;
use std::rc::Rc;

use weir_cdm::time::Time;

use crate::error::{Result, invalid};
use crate::expr::{Expr, MAX_OUTCOMES};
use crate::number::Number;
use crate::options::ResourceMeter;
use crate::plan::{Plan, Side};
use crate::value::{Scalar, Value};

/// Gives each distinct key a number, from 0 in the order of first use.
#[derive(Default)]
pub struct Keys {
    numbers: BTreeMap<Rc<[Scalar]>, usize>,
    keys: Vec<Rc<[Scalar]>>,
}

impl Keys {
    const BYTES_PER_ENTRY: usize = 80;

    /// Returns the key's number. A new key counts towards the limits on rows and memory.
    pub fn intern(&mut self, key: Vec<Scalar>, meter: &ResourceMeter<'_>) -> Result<usize> {
        if let Some(number) = self.number(&key) {
            return Ok(number);
        }
        meter.check_rows(self.keys.len() + 1)?;
        meter.hold(Self::BYTES_PER_ENTRY + key.iter().map(Scalar::bytes).sum::<usize>())?;
        let key: Rc<[Scalar]> = key.into();
        self.numbers.insert(key.clone(), self.keys.len());
        self.keys.push(key);
        Ok(self.keys.len() - 1)
    }

    /// Returns the key's number, if it has one yet.
    pub fn number(&self, key: &[Scalar]) -> Option<usize> {
        self.numbers.get(key).copied()
    }

    pub fn key(&self, number: usize) -> &[Scalar] {
        &self.keys[number]
    }

    pub fn into_sorted(self) -> impl Iterator<Item = (Rc<[Scalar]>, usize)> {
        self.numbers.into_iter()
    }
}

/// Returns every value that a key may have for a row. Fails if it is known only as a range of numbers.
pub fn scalars(plan: &Plan, key: &Expr, slots: &[Value]) -> Result<Vec<Scalar>> {
    let listed = key.eval(slots).scalars().or_else(|| key.possible_values(slots));
    let listed = listed.or_else(|| plan.with_grids(key).possible_values(slots));
    listed.map_or_else(|| only_a_range(plan, key), Ok)
}

/// Returns every combination of values that some keys may have for a row.
pub fn possible_keys(
    plan: &Plan,
    keys: &[Expr],
    slots: &[Value],
    meter: &ResourceMeter<'_>,
) -> Result<Vec<Vec<Scalar>>> {
    let mut combinations = vec![Vec::with_capacity(keys.len())];
    for key in keys {
        let values = scalars(plan, key, slots)?;
        meter.check_rows(combinations.len().saturating_mul(values.len()))?;
        let known = combinations.len();
        for _ in 1..values.len() {
            combinations.extend_from_within(..known);
        }
        for (index, combination) in combinations.iter_mut().enumerate() {
            combination.push(values[index / known].clone());
        }
    }
    Ok(combinations)
}

/// Estimates the share of some merged rows that has each of a key's possible values. The shares add up to 1. A key
/// that is a step function is tried at points spread evenly over its operands, and other keys are shared equally.
pub fn shares(key: &Expr, scalars: &[Scalar], slots: &[Value]) -> Vec<f64> {
    const SAMPLES: i128 = 10;
    /// A value that no sample gives is still possible.
    const LEAST_WEIGHT: f64 = 0.01;
    let mut weights = vec![LEAST_WEIGHT; scalars.len()];
    let is_stepped = || matches!(key, Expr::Call(..)) && key.eval(slots).interval().is_some();
    if (2..=SAMPLES as usize).contains(&scalars.len()) && is_stepped() {
        let operands = key.slots();
        let mut sample = slots.to_vec();
        for index in 0..SAMPLES {
            let fraction = Number::new(100 * (2 * index + 1) / (2 * SAMPLES), -2);
            for &slot in &operands {
                if let Some(band) =
                    slots[slot].interval().filter(|band| band.low.is_finite() && band.high.is_finite())
                {
                    sample[slot] = Value::number(&band.low + &(&(&band.high - &band.low) * &fraction));
                }
            }
            for scalar in key.eval(&sample).scalars().unwrap_or_default() {
                if let Some(position) = scalars.iter().position(|possible| *possible == scalar) {
                    weights[position] += 1.0;
                }
            }
        }
    }
    let total: f64 = weights.iter().sum();
    weights.iter().map(|weight| weight / total).collect()
}

/// Returns the values of the side's [`Side::bucket_keys`] in the bucket that begins at `start`.
pub fn of_bucket(plan: &Plan, side: &Side, start: Time, slots: &[Value]) -> Result<Vec<Scalar>> {
    let Some(buckets) = &side.bucket else { return Ok(Vec::new()) };
    let key = |position: &usize| &plan.keys[side.keys[*position]];
    if buckets.is_plain() {
        return Ok(vec![Scalar::Number(start.into())]);
    }
    let slots = buckets.slots_at(start, slots);
    buckets.keys.iter().map(|position| only_scalar(plan, key(position), &slots)).collect()
}

/// Returns the value of a key that must have exactly one.
pub fn only_scalar(plan: &Plan, key: &Expr, slots: &[Value]) -> Result<Scalar> {
    <[Scalar; 1]>::try_from(scalars(plan, key, slots)?)
        .map_or_else(|_| only_a_range(plan, key), |[scalar]| Ok(scalar))
}

fn only_a_range<T>(plan: &Plan, key: &Expr) -> Result<T> {
    invalid(format!(
        "{} is known only to lie in an interval, so rows cannot be grouped by it; group by time_bucket('1m', time), \
         a dimension, a state, a condition such as flow > 10, or steps such as floor(flow / 10) that leave a reading \
         at most {MAX_OUTCOMES} possible values; in place of DISTINCT or UNION, write DISTINCT ON or UNION ALL",
        plan.show(key)
    ))
}
