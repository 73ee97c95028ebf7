//! Divides a query's aggregates among *passes* over its streams, one for each distinct FILTER.
//!
//! A pass reads as if its FILTER were a part of WHERE, so a condition on time narrows its window or selects buckets,
//! and one on dimensions selects devices. It is therefore as exact, and as cheap, as a query with that WHERE. All
//! passes feed the same groups, but only the first, which has no FILTER, looks for every group that may exist.

use super::arrange::split_conjunctions;
use super::{ALL_TIME, Aggregate, Function, Join, Plan, Side};
use crate::error::{Result, invalid, unsupported};
use crate::expr::{Expr, Op};
use crate::value::{Value, ValueSet};

/// One reading of the query's streams.
pub struct Pass {
    /// The plan's sides, with the FILTER placed in them, and with only the measures that this pass needs.
    pub sides: Vec<Side>,
    pub join: Option<Join>,
    /// The indices of the aggregates that the pass feeds.
    pub aggregates: Vec<usize>,
    pub is_filtered: bool,
}

impl Aggregate {
    /// Returns an aggregate of one argument, without a FILTER.
    pub fn new(name: &str, function: Function, argument: Expr) -> Self {
        Self { name: name.into(), function, argument, second: None, filter: None }
    }

    /// Returns the one or two arguments.
    pub fn arguments(&self) -> impl Iterator<Item = &Expr> {
        std::iter::once(&self.argument).chain(&self.second)
    }

    /// Returns the arguments and the FILTER.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        self.arguments().chain(&self.filter)
    }

    /// Returns the arguments and the FILTER.
    pub fn exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        std::iter::once(&mut self.argument).chain(&mut self.second).chain(&mut self.filter)
    }

    /// Turns an argument of the form `CASE WHEN condition THEN x END` into `x`, and adds the condition to the FILTER.
    /// The two mean the same, because aggregates skip NULL.
    pub fn move_cases_to_filter(&mut self) {
        let mut conditions: Vec<_> = self.filter.take().into_iter().collect();
        for argument in self.exprs_mut() {
            while let Expr::Call(Op::Case, parts) = argument
                && let [condition, result, Expr::Constant(otherwise)] = &parts[..]
                && otherwise.is_null()
            {
                conditions.push(condition.clone());
                *argument = result.clone();
            }
        }
        self.filter =
            if conditions.len() > 1 { Some(Expr::call(Op::And, conditions)) } else { conditions.pop() };
    }

    /// Fails if nothing is known of an argument's value, unless the aggregate only counts or picks values.
    pub fn check_known(&self, value: &Value) -> Result<()> {
        let takes_unknown =
            matches!(self.function, Function::Count | Function::Distinct | Function::First | Function::Last);
        if matches!(value.known, ValueSet::Any) && !takes_unknown {
            return invalid(format!(
                "the argument of {} comes from text that is too long or has too many possible values; round a number \
                 before it becomes text, or take its low() or high()",
                self.name
            ));
        }
        Ok(())
    }

    /// Returns the argument as an expression that is NULL in the rows that the FILTER rejects.
    pub fn filtered_argument(&self) -> Expr {
        let argument = self.argument.clone();
        match &self.filter {
            Some(filter) => Expr::call(Op::Case, vec![filter.clone(), argument, Expr::Constant(Value::NULL)]),
            None => argument,
        }
    }
}

impl Plan {
    /// Returns the passes of an arranged plan. The first has the aggregates without a FILTER, which may be none.
    pub fn passes(&self) -> Vec<Pass> {
        let mut filters = vec![None];
        for aggregate in &self.aggregates {
            if !filters.contains(&aggregate.filter.as_ref()) {
                filters.push(aggregate.filter.as_ref());
            }
        }
        filters.into_iter().map(|filter| self.pass(filter)).collect()
    }

    fn pass(&self, filter: Option<&Expr>) -> Pass {
        let has_filter = |index: &usize| self.aggregates[*index].filter.as_ref() == filter;
        let aggregates: Vec<_> = (0..self.aggregates.len()).filter(has_filter).collect();
        let mut sides = self.sides.clone();
        // With one side, no condition is placed in the join.
        let unused =
            || Join { lag_nanos: 0..=0, equal: Vec::new(), pair_filter: Vec::new(), window: ALL_TIME };
        let mut join = self.join.clone().unwrap_or_else(unused);
        let terms = split_conjunctions(filter.into_iter().cloned().collect());
        for condition in terms.into_iter().flat_map(|term| self.solve_for_time(term)) {
            self.place(condition, &mut sides, &mut join);
        }
        self.move_filter_to_buckets(&mut sides[0]);
        if self.grouped {
            let arguments = aggregates.iter().flat_map(|index| self.aggregates[*index].arguments());
            let read: Vec<_> = arguments.chain(&join.pair_filter).flat_map(Expr::slots).collect();
            for side in &mut sides {
                let keys = side.keys.iter().map(|key| &self.keys[*key]);
                let deciding: Vec<_> = side.row_filter.iter().chain(keys).flat_map(Expr::slots).collect();
                side.measures.retain(|slot| deciding.contains(slot) || read.contains(slot));
                side.deciding =
                    side.measures.iter().copied().filter(|slot| deciding.contains(slot)).collect();
            }
        }
        Pass { sides, join: self.join.is_some().then_some(join), aggregates, is_filtered: filter.is_some() }
    }

    /// Refuses an aggregate over time whose FILTER uses `time` other than in a window or by buckets. A value that is
    /// held over time has no single time to filter by.
    pub(super) fn check_filters(&self) -> Result<()> {
        for pass in self.passes().iter().filter(|pass| pass.is_filtered) {
            let side = &pass.sides[0];
            let mut aggregates = pass.aggregates.iter().map(|index| &self.aggregates[*index]);
            if let Some(aggregate) =
                aggregates.find(|found| matches!(found.function, Function::OverTime { .. }))
                && side.row_filter.iter().any(|expr| expr.reads(&mut |slot| Some(slot) == side.time))
            {
                return unsupported(
                    format!("{} with this use of time in FILTER", aggregate.name),
                    "filter on one range of time, or by buckets or fields of the time",
                );
            }
        }
        Ok(())
    }
}
