//! Moves a condition of a query into the plan of one of its derived tables, so that less is read.

use super::{Field, Plan};
use crate::expr::{Expr, Op};

/// The most terms that a condition may gain by being moved. A column may use an inner one several times, so along a chain
/// of subqueries the size could grow exponentially.
const MAX_GROWN_TERMS: usize = 1000;

impl Plan {
    /// Returns whether the plan can apply a condition on its outputs to the rows of its FROM. `output_of` gives the index
    /// of the output that each of the condition's slots stands for.
    pub(super) fn takes_filter(&self, filter: &Expr, output_of: impl Fn(usize) -> usize) -> bool {
        if !self.is_projection() && (filter.slots().is_empty() || filter.reads_bounds()) {
            return false;
        }
        let mut added_terms = 0;
        let is_refused = filter.reads(&mut |slot| {
            let Some(source) = self.before_grouping(output_of(slot)) else { return true };
            added_terms += source.size() - 1;
            false
        });
        !is_refused && (added_terms == 0 || filter.size() + added_terms <= MAX_GROWN_TERMS)
    }

    /// Applies a condition that the plan [takes](Self::takes_filter).
    pub(super) fn add_filter(&mut self, filter: &Expr, output_of: impl Fn(usize) -> usize) {
        let source = |slot| self.before_grouping(output_of(slot)).expect("the plan takes the filter").clone();
        let condition = filter.with_slots(source);
        self.conditions.push(condition);
        // A row whose key is in doubt is a possible row of several groups, not all of which need pass.
        if self.grouped {
            let on_keys = filter.with_slots(|slot| self.outputs[output_of(slot)].expr.clone());
            self.having =
                Some(Expr::call(Op::And, self.having.take().into_iter().chain([on_keys]).collect()));
        }
    }

    /// Returns an output as an expression over the rows of FROM, if the rows with one value of it have no effect on those
    /// with another.
    fn before_grouping(&self, output: usize) -> Option<&Expr> {
        let expr = &self.outputs[output].expr;
        if self.is_projection() {
            return Some(expr);
        }
        let keeps_rows_apart = self.wanted_rows() == (0..usize::MAX)
            && self.gap_fill.is_none()
            && self.windows.iter().all(|call| call.window.partition.contains(expr))
            && (self.distinct_on.is_empty() || self.distinct_on.contains(expr));
        let source = match expr {
            Expr::Slot(slot) if let Field::Key(index) = self.slots[*slot].field => &self.keys[index],
            _ if self.grouped => return None,
            _ => expr,
        };
        let is_of_time = || source.slots().iter().all(|slot| self.slots[*slot].field == Field::Time);
        (keeps_rows_apart && (self.is_of_device(source) || (self.grouped && is_of_time()))).then_some(source)
    }
}
