//! Decides which stage reads a plan's tables.
//!
//! The *first stage* (`scan`) works on stored items and totals, and is both faster and tighter. It takes one or two
//! streams and any static tables, in inner joins or with a static table on the right of a left join. Anything else goes to the *second stage*, in which each table is an
//! [`super::Input`] of plain rows.

use std::ops::Range;

use weir_cdm::time::Time;

use super::arrange::split_conjunctions;
use super::time_range::times_that_may_pass;
use super::{ALL_TIME, Field, Function, JoinKind, Link, Lookup, Plan, Relation, Slot};
use crate::bucket::Width;
use crate::error::{Result, unsupported};
use crate::expr::{Expr, Op, all_hold};
use crate::value::{Type, Value};

impl Plan {
    /// Completes a bound plan, so that it has either `sides` or `inputs`. `window` is the caller's, which narrows the times of
    /// the streams.
    pub fn prepare(&mut self, window: Option<Range<Time>>) -> Result<()> {
        let window = window.unwrap_or(ALL_TIME);
        let window = if self.reaches_back { ALL_TIME.start..window.end } else { window };
        self.simplify_joins();
        self.extract_lookups()?;
        if let Some(gap_fill) = &mut self.gap_fill {
            let slots = vec![Value::ANY; self.slots.len()];
            let selected =
                times_that_may_pass(&split_conjunctions(gap_fill.conditions.clone()), gap_fill.bucket, slots);
            for Range { start, end } in [selected, window.clone()] {
                gap_fill.range = gap_fill.range.start.max(start)..gap_fill.range.end.min(end);
            }
        }
        if self.can_list_items_directly()
            && let Relation::Items(table) = &self.relations[0]
        {
            self.relations[0] = Relation::Stream(table.clone());
            self.lists_items = true;
        }
        let needs_single_readings = self.groups_by_single_times() || self.counts_distinct_times();
        if self.fits_first_stage() && !needs_single_readings && !self.joins_only_by_buckets(&window) {
            return self.arrange(window);
        }
        self.lists_items = false;
        self.form_inputs(&window)
    }

    /// Sets [`Plan::reaches_back`] here and in the plans of its tables.
    pub(super) fn reach_back(&mut self) {
        self.reaches_back = true;
        self.derived_plans_mut().for_each(Self::reach_back);
    }

    /// Lets a subquery reach back before the caller's window wherever it has a condition on time of its own.
    pub fn honour_own_times(&mut self) {
        if self.conditions.iter().any(|condition| self.reads_time(condition)) {
            self.reach_back();
        } else {
            self.derived_plans_mut().for_each(Self::honour_own_times);
        }
    }

    pub(super) fn reads_time(&self, expr: &Expr) -> bool {
        expr.reads(&mut |slot| self.slots[slot].kind == Type::Time)
    }

    /// Makes a left join an inner one if WHERE rejects its unmatched rows anyway. Then moves the conditions of inner
    /// joins to WHERE, where that means the same.
    fn simplify_joins(&mut self) {
        let mut of_joins = Vec::new();
        for relation in 0..self.links.len() {
            let is_movable = !self.is_before_right_join(relation);
            let unmatched = self.slots.iter().map(|slot| match slot.is_column_of(relation) {
                true => Value::NULL,
                false => Value::ANY,
            });
            let link = &mut self.links[relation];
            if link.kind == JoinKind::Left && !all_hold(&self.conditions, &unmatched.collect::<Vec<_>>()).yes
            {
                link.kind = JoinKind::Inner;
            }
            link.on = split_conjunctions(std::mem::take(&mut link.on));
            if link.kind == JoinKind::Inner && is_movable {
                of_joins.append(&mut link.on);
            }
        }
        of_joins.append(&mut self.conditions);
        self.conditions = split_conjunctions(of_joins);
    }

    /// Returns whether a later join may add rows in which the relation's columns are NULL.
    pub(super) fn is_before_right_join(&self, relation: usize) -> bool {
        self.links[relation + 1..].iter().any(|link| link.kind.keeps_right())
    }

    /// Replaces each call of a correlated subquery with a slot that a [`Lookup`] fills.
    fn extract_lookups(&mut self) -> Result<()> {
        let mut slots = std::mem::take(&mut self.slots);
        let mut extract = |expr: &mut Expr, lookups: &mut Vec<Lookup>| {
            expr.rewrite(&mut |part| {
                if let Expr::Call(Op::Subquery { index, operands }, arguments) = part
                    && arguments[*operands..].iter().any(|value| !value.slots().is_empty())
                {
                    let (slot, name) = (slots.len(), format!("subquery {}", *index + 1));
                    lookups.push(Lookup {
                        slot,
                        subquery: *index,
                        operands: *operands,
                        arguments: std::mem::take(arguments),
                    });
                    slots.push(Slot { relation: 0, name, field: Field::Lookup, kind: Type::Number });
                    *part = Expr::Slot(slot);
                }
            })
        };
        let [mut of_rows, mut of_results] = [Vec::new(), Vec::new()];
        self.row_exprs_mut().for_each(|expr| extract(expr, &mut of_rows));
        self.result_exprs_mut().for_each(|expr| extract(expr, &mut of_results));
        (self.slots, self.row_lookups, self.result_lookups) = (slots, of_rows, of_results);

        let reads_window =
            |expr: &Expr| expr.reads(&mut |slot| matches!(self.slots[slot].field, Field::Window(_)));
        if self.result_lookups.iter().flat_map(|lookup| &lookup.arguments).any(reads_window) {
            return unsupported(
                "a window function before IN and a correlated subquery",
                "select it in a subquery first",
            );
        }
        if self.links.iter().flat_map(|link| &link.on).any(|condition| self.reads_lookup(condition)) {
            return unsupported("a correlated subquery in ON of an outer join", "use JOIN LATERAL");
        }
        Ok(())
    }

    pub fn reads_lookup(&self, expr: &Expr) -> bool {
        expr.reads(&mut |slot| self.slots[slot].field == Field::Lookup)
    }

    /// Returns whether the plan only lists `items(t)`, and the first stage would divide them by the same measures.
    fn can_list_items_directly(&mut self) -> bool {
        if !matches!(self.relations[..], [Relation::Items(_)]) || self.grouped || !self.row_lookups.is_empty()
        {
            return false;
        }
        let read = self.slots_read();
        let mut measures = (0..self.slots.len()).filter(|slot| self.slots[*slot].is_measure()).peekable();
        measures.peek().is_some()
            && measures.all(|slot| read.contains(&slot))
            && !self.conditions.iter().any(|condition| self.reads_item_column(condition))
    }

    pub(super) fn reads_item_column(&self, expr: &Expr) -> bool {
        expr.reads(&mut |slot| self.slots[slot].field.is_of_items())
    }

    /// Returns whether the relation is a static table in a left join that is decided once for each device.
    fn is_lookup_table(&self, relation: usize) -> bool {
        let Link { kind, on } = &self.links[relation];
        *kind == JoinKind::Left
            && matches!(self.relations[relation], Relation::Static(_))
            && on.iter().all(|condition| self.is_of_device(condition))
    }

    fn count_streams(&self) -> usize {
        self.relations.iter().filter(|relation| matches!(relation, Relation::Stream(_))).count()
    }

    /// Returns whether each reading of an item would be in a group of its own, as in `GROUP BY time`, and the
    /// aggregates need nothing of the first stage.
    fn groups_by_single_times(&self) -> bool {
        let needs_first_stage = |function: &Function| {
            function.has_own_scan()
                || (matches!(function, Function::First | Function::Last) && self.pick_time.is_none())
        };
        self.count_streams() == 1
            && self.keys.iter().any(|key| self.follows_time(key))
            && !self.aggregates.iter().any(|aggregate| needs_first_stage(&aggregate.function))
    }

    /// Returns whether the plan only counts, and among other things the distinct times or short buckets of one stream.
    /// The first stage sees one range of times for an item, which may span many of them.
    fn counts_distinct_times(&self) -> bool {
        const SHORT_BUCKET_NANOS: i64 = 3_600_000_000_000;
        let is_fine = |expr: &Expr| match expr.undeclared() {
            Expr::Call(Op::Bucket(bucketing), arguments) => {
                matches!(bucketing.width, Width::Nanoseconds(..SHORT_BUCKET_NANOS))
                    && self.follows_time(&arguments[0])
            }
            other => self.follows_time(other),
        };
        let mut aggregates = self.aggregates.iter();
        self.count_streams() == 1
            && aggregates
                .clone()
                .all(|aggregate| matches!(aggregate.function, Function::Count | Function::Distinct))
            && aggregates
                .any(|aggregate| aggregate.function == Function::Distinct && is_fine(&aggregate.argument))
    }

    /// Returns whether the expression changes with every instant of a stream's time.
    fn follows_time(&self, expr: &Expr) -> bool {
        match expr {
            Expr::Slot(slot) => self.slots[*slot].field == Field::Time,
            Expr::Call(Op::Compare(_) | Op::IsNull | Op::Text(_), _) | Expr::Constant(_) => false,
            Expr::Call(op, arguments) => {
                !op.is_step() && arguments.iter().any(|argument| self.follows_time(argument))
            }
        }
    }

    /// Returns whether two streams are joined on equal buckets of time, without the window that the first stage needs.
    fn joins_only_by_buckets(&self, window: &Range<Time>) -> bool {
        let second = self.relations.iter().rposition(|relation| matches!(relation, Relation::Stream(_)));
        let mut equalities = self.conditions.iter().filter_map(|condition| self.equated(second?, condition));
        self.count_streams() == 2
            && equalities
                .any(|pair| pair.iter().all(|side| self.reads_time(side) && !self.follows_time(side)))
            && !self.slots.iter().any(|slot| slot.field.is_of_items())
            && self.clone().arrange(window.clone()).is_err()
    }

    fn fits_first_stage(&self) -> bool {
        let streams = self.count_streams();
        let most_streams = match (self.grouped, self.lists_items) {
            // The first stage says why it refuses to list the items of more than two.
            (false, true) => usize::MAX,
            (false, false) => 1,
            (true, _) => 2,
        };
        let is_stored_time =
            |time: &Expr| matches!(time, Expr::Slot(slot) if self.slots[*slot].field == Field::Time);
        let is_stored = |relation: &Relation| matches!(relation, Relation::Stream(_) | Relation::Static(_));
        self.relations.is_empty()
            || (streams <= most_streams
                && self.relations.iter().all(is_stored)
                && (0..self.links.len()).all(|relation| {
                    self.links[relation].kind == JoinKind::Inner
                        || (streams <= 1 && self.is_lookup_table(relation))
                })
                && self.row_lookups.is_empty()
                && self.pick_time.iter().all(is_stored_time))
    }

    /// Returns whether each of the plan's rows is one row of its FROM, so that an enclosing query may add its own
    /// conditions to it.
    pub fn is_projection(&self) -> bool {
        !self.grouped
            && self.windows.is_empty()
            && self.distinct_on.is_empty()
            && self.limit.is_none()
            && self.offset == 0
    }
}
