//! Subqueries in expressions. A subquery is run, and its call is replaced by an expression that is made of its rows.
//!
//! One that is not correlated is replaced before its plan is prepared, so that it can narrow what is read as a literal
//! would. A correlated one runs for each row, with that row's values in the place of its outer references.

use std::collections::BTreeMap;

use super::Executor;
use super::membership::compares_with_any;
use crate::error::{Result, invalid};
use crate::expr::{Expr, Op};
use crate::plan::{Lookup, Plan, Subquery, SubqueryUsage};
use crate::value::{Scalar, Truth, Value};

/// The most terms that a correlated subquery's results are remembered with.
const MAX_REMEMBERED_TERMS: usize = 50_000;

impl Executor<'_> {
    /// Replaces the calls of subqueries that do not depend on the plan's rows.
    pub(super) fn resolve_subqueries(&self, plan: &mut Plan) -> Result<()> {
        if self.subqueries.is_empty() {
            return Ok(());
        }
        let mut outcome = Ok(());
        plan.rewrite(&mut |part| {
            if let Expr::Call(Op::Subquery { index, operands }, arguments) = part
                && let (operands, outer) = arguments.split_at(*operands)
                && outer.iter().all(|value| matches!(value, Expr::Constant(_)))
                && outcome.is_ok()
            {
                let outer = outer.iter().map(|value| value.eval(&[]).into_owned()).collect();
                outcome = (self.subquery_result(&self.subqueries[*index], operands, outer))
                    .and_then(|result| {
                        self.meter.hold(result.size() * size_of::<Expr>())?;
                        Ok(result)
                    })
                    .map(|result| *part = result);
            }
        });
        outcome
    }

    /// Runs a subquery with these values for its outer references. `operands` stand before IN or ANY.
    fn subquery_result(&self, subquery: &Subquery, operands: &[Expr], outer: Vec<Value>) -> Result<Expr> {
        let outer: Vec<_> = subquery.outer.iter().copied().zip(outer).collect();
        let rows = self.collect(subquery.plan.with_outer_values(&outer))?;
        let certain = rows.iter().filter(|row| row.certain).count();
        Ok(match subquery.usage {
            SubqueryUsage::Exists => {
                Expr::Constant(Truth { yes: !rows.is_empty(), no: certain == 0, null: false }.into())
            }
            SubqueryUsage::Value if certain > 1 => {
                return invalid(
                    "a subquery that stands for one value has several rows; aggregate them, or add LIMIT 1",
                );
            }
            SubqueryUsage::Value => {
                let candidates = rows.iter().filter(|row| row.certain || certain == 0);
                let value =
                    candidates.map(|row| row.values[0].clone()).reduce(|any, value| any.either(&value));
                Expr::Constant(value.unwrap_or(Value::NULL).or_null(certain == 0))
            }
            SubqueryUsage::Any(comparison) => compares_with_any(operands, comparison, rows, self.meter)?,
        })
    }
}

/// Runs the correlated subqueries of a plan, and remembers their results for outer values that come again.
pub struct Lookups<'a> {
    executor: &'a Executor<'a>,
    lookups: &'a [Lookup],
    /// By the lookup's slot and the outer values.
    results: BTreeMap<(usize, Vec<Scalar>), Expr>,
    remembered_terms: usize,
}

impl<'a> Lookups<'a> {
    pub fn new(executor: &'a Executor<'a>, lookups: &'a [Lookup]) -> Self {
        Self { executor, lookups, results: BTreeMap::new(), remembered_terms: 0 }
    }

    /// Writes the results for one row into its slots.
    pub fn fill(&mut self, slots: &mut [Value]) -> Result<()> {
        for Lookup { slot, subquery, arguments, operands } in self.lookups {
            let (operands, outer) = arguments.split_at(*operands);
            let outer: Vec<_> = outer.iter().map(|value| value.eval(slots).into_owned()).collect();
            let key =
                outer.iter().map(Value::only_scalar).collect::<Option<Vec<_>>>().map(|outer| (*slot, outer));
            if let Some(result) = key.as_ref().and_then(|key| self.results.get(key)) {
                slots[*slot] = result.eval(slots).into_owned();
                continue;
            }
            let result =
                self.executor.subquery_result(&self.executor.subqueries[*subquery], operands, outer)?;
            slots[*slot] = result.eval(slots).into_owned();
            if let Some(key) = key {
                if self.remembered_terms > MAX_REMEMBERED_TERMS {
                    self.results.clear();
                    self.remembered_terms = 0;
                }
                self.remembered_terms += result.size() + arguments.len();
                self.results.insert(key, result);
            }
        }
        Ok(())
    }
}
