//! Numbers the groups of a query by their keys.

use std::collections::BTreeMap;
use std::rc::Rc;

use crate::error::{Result, invalid};
use crate::expr::Expr;
use crate::options::Meter;
use crate::plan::Plan;
use crate::value::{Part, Value};

#[derive(Default)]
pub struct Keys {
    numbers: BTreeMap<Rc<[Part]>, usize>,
    keys: Vec<Rc<[Part]>>,
}

impl Keys {
    const BYTES_PER_ENTRY: usize = 80;

    pub fn intern(&mut self, key: Vec<Part>, meter: &Meter<'_>) -> Result<usize> {
        if let Some(number) = self.numbers.get(&key[..]) {
            return Ok(*number);
        }
        meter.check_rows(self.keys.len() + 1)?;
        meter.hold(Self::BYTES_PER_ENTRY + size_of_val(&key[..]))?;
        let key: Rc<[Part]> = key.into();
        self.numbers.insert(key.clone(), self.keys.len());
        self.keys.push(key);
        Ok(self.keys.len() - 1)
    }

    pub fn key(&self, number: usize) -> &[Part] {
        &self.keys[number]
    }

    pub fn into_sorted(self) -> impl Iterator<Item = (Rc<[Part]>, usize)> {
        self.numbers.into_iter()
    }
}

/// Every group that a key may put a row in.
pub fn parts(plan: &Plan, key: &Expr, slots: &[Value]) -> Result<Vec<Part>> {
    key.eval(slots).parts().map_or_else(|| only_a_range(plan, key), Ok)
}

pub fn only_part(plan: &Plan, key: &Expr, slots: &[Value]) -> Result<Part> {
    <[Part; 1]>::try_from(parts(plan, key, slots)?)
        .map_or_else(|_| only_a_range(plan, key), |[part]| Ok(part))
}

fn only_a_range<T>(plan: &Plan, key: &Expr) -> Result<T> {
    invalid(format!(
        "{} is known only to lie in an interval, so rows cannot be grouped by it; group by time_bucket('1m', time), \
         a dimension, a state or a condition such as flow > 10",
        plan.show(key)
    ))
}
