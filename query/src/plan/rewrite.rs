//! Visits and rewrites the expressions of a plan before it is prepared.

use std::collections::BTreeSet;

use super::{DerivedRows, JoinKind, Plan, Relation};
use crate::expr::{Expr, Op};
use crate::value::Value;

impl Expr {
    /// Calls `change` on each part of the expression, from the leaves up, and folds calls whose arguments have become
    /// constants.
    pub fn rewrite(&mut self, change: &mut impl FnMut(&mut Self)) {
        if let Self::Call(op, arguments) = self {
            arguments.iter_mut().for_each(|argument| argument.rewrite(change));
            *self = Self::call(op.clone(), std::mem::take(arguments));
        }
        change(self);
    }

    /// Returns the expression with another in the place of each slot.
    pub fn with_slots(&self, mut replacement: impl FnMut(usize) -> Self) -> Self {
        let mut expr = self.clone();
        expr.rewrite(&mut |part| {
            if let Self::Slot(slot) = part {
                *part = replacement(*slot);
            }
        });
        expr
    }
}

impl Plan {
    /// Returns the expressions that are evaluated on the rows of FROM, up to and including the grouping.
    pub fn row_exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let of_tables = self.relations.iter_mut().flat_map(|relation| {
            let Relation::Derived(derived) = relation else { return Vec::new() };
            match &mut derived.rows {
                DerivedRows::Series(arguments) => arguments.iter_mut().collect(),
                DerivedRows::Plans(_) => derived.lateral.iter_mut().map(|(_, value)| value).collect(),
            }
        });
        let of_joins = self.links.iter_mut().flat_map(|link| {
            let nearest = if let JoinKind::AsOf(nearest) = &mut link.kind { Some(nearest) } else { None };
            link.on.iter_mut().chain(nearest)
        });
        (of_tables.chain(of_joins).chain(&mut self.conditions))
            .chain(self.row_lookups.iter_mut().flat_map(|lookup| &mut lookup.arguments))
            .chain(self.gap_fill.iter_mut().flat_map(|gap_fill| &mut gap_fill.conditions))
            .chain(&mut self.keys)
            .chain(self.aggregates.iter_mut().flat_map(|aggregate| aggregate.exprs_mut()))
            .chain(&mut self.pick_time)
    }

    /// Returns the expressions that are evaluated on the groups, or on the rows if there are no groups.
    pub fn result_exprs_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        (self.result_lookups.iter_mut().flat_map(|lookup| &mut lookup.arguments))
            .chain(&mut self.having)
            .chain(self.windows.iter_mut().flat_map(|call| call.exprs_mut()))
            .chain(self.outputs.iter_mut().map(|output| &mut output.expr))
            .chain(&mut self.distinct_on)
            .chain(self.order.iter_mut().map(|sort| &mut sort.expr))
    }

    /// Applies [`Expr::rewrite`] to every expression of this plan, but not to those of its derived tables.
    pub fn rewrite(&mut self, change: &mut impl FnMut(&mut Expr)) {
        self.row_exprs_mut().for_each(|expr| expr.rewrite(change));
        self.result_exprs_mut().for_each(|expr| expr.rewrite(change));
    }

    fn rewrite_with_derived(&mut self, change: &mut impl FnMut(&mut Expr)) {
        self.rewrite(change);
        self.derived_plans_mut().for_each(|plan| plan.rewrite_with_derived(change));
    }

    /// Returns the plans that give the rows of the derived tables in FROM.
    pub(super) fn derived_plans_mut(&mut self) -> impl Iterator<Item = &mut Self> {
        self.relations.iter_mut().flat_map(|relation| match relation {
            Relation::Derived(derived) => derived.plans_mut(),
            _ => &mut [],
        })
    }

    /// Returns the slots that any expression reads.
    pub fn slots_read(&mut self) -> BTreeSet<usize> {
        let mut slots: BTreeSet<_> = self.row_exprs_mut().flat_map(|expr| expr.slots()).collect();
        slots.extend(self.result_exprs_mut().flat_map(|expr| expr.slots()));
        slots
    }

    /// Returns the number of each [`Op::Outer`] in the plan and its derived tables.
    pub fn outer_references(&mut self) -> BTreeSet<usize> {
        let mut numbers = BTreeSet::new();
        self.rewrite_with_derived(&mut |part| {
            if let Expr::Call(Op::Outer(number), _) = part {
                numbers.insert(*number);
            }
        });
        numbers
    }

    /// Returns the plan with these values in the place of its references to enclosing queries.
    pub fn with_outer_values(&self, values: &[(usize, Value)]) -> Self {
        let mut plan = self.clone();
        plan.rewrite_with_derived(&mut |part| {
            if let Expr::Call(Op::Outer(number), _) = part
                && let Some((_, value)) = values.iter().find(|(own, _)| own == number)
            {
                *part = Expr::Constant(value.clone());
            }
        });
        plan
    }
}
