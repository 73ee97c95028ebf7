//! Numbers the groups of GROUP BY, and evaluates their keys.
//!
//! Stored readings are known only within bounds, so a key may have several possible values for one row. A finite
//! set of them can be listed, but a range of numbers cannot, and grouping by one is an error.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::error::{Result, invalid};
use crate::expr::Expr;
use crate::options::ResourceMeter;
use crate::plan::Plan;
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
        meter.hold(Self::BYTES_PER_ENTRY + size_of_val(&key[..]))?;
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
    key.eval(slots).scalars().map_or_else(|| only_a_range(plan, key), Ok)
}

/// Returns the value of a key that must have exactly one.
pub fn only_scalar(plan: &Plan, key: &Expr, slots: &[Value]) -> Result<Scalar> {
    <[Scalar; 1]>::try_from(scalars(plan, key, slots)?)
        .map_or_else(|_| only_a_range(plan, key), |[scalar]| Ok(scalar))
}

fn only_a_range<T>(plan: &Plan, key: &Expr) -> Result<T> {
    invalid(format!(
        "{} is known only to lie in an interval, so rows cannot be grouped by it; group by time_bucket('1m', time), \
         a dimension, a state or a condition such as flow > 10",
        plan.show(key)
    ))
}
