//! Carries a query's conditions across a join of the second stage, so that a joined table is read only for the devices
//! and the times that can have a partner.

use std::ops::Range;

use weir_cdm::time::Time;

use super::time_range::{any_time_in, null_may_pass, times_in_doubt, times_that_may_pass};
use super::{ALL_TIME, Field, JoinKind, Plan, Relation, Slot};
use crate::expr::{Comparison, Expr, Op};
use crate::value::{Type, Value};

/// A time that divides the stream of an as-of join. Beyond it, every row passes the join's comparison with every
/// row of the earlier tables, so only each device's nearest one can be chosen.
pub struct AsOfEdge {
    time: Time,
    /// Whether the join looks for an earlier row, so that "beyond" is before.
    looks_back: bool,
}

impl AsOfEdge {
    /// Divides a listing of the stream in two, which together have every row that the join may choose.
    pub fn divide(&self, mut near: Plan) -> Vec<Plan> {
        let time = near.read(Slot::time(0));
        let mut far = near.clone();
        let [before, after] =
            [Comparison::LESS, Comparison::AT_LEAST].map(|side| compare(&time, side, self.time));
        let (to_far, to_near) = if self.looks_back { (before, after) } else { (after, before) };
        near.conditions.push(to_near);
        far.conditions.push(to_far);
        far.keep_one_row_of_each_device(self.looks_back);
        vec![far, near]
    }
}

fn compare(time: &Expr, comparison: Comparison, limit: Time) -> Expr {
    Expr::call(Op::Compare(comparison), vec![time.clone(), Expr::Constant(Value::number(limit))])
}

impl Plan {
    /// Returns the conditions among which are those that join the relation to the earlier ones.
    fn ties(&self, relation: usize) -> Vec<Expr> {
        let link = &self.links[relation];
        // The conditions of an inner join are in WHERE by now.
        let mut ties = if link.kind == JoinKind::Inner { self.conditions.clone() } else { link.on.clone() };
        if let JoinKind::AsOf(nearest) = &link.kind {
            ties.push(nearest.clone());
        }
        ties
    }

    /// Returns whether the relation has single readings, whose times a join ties to those of an earlier stream.
    pub(super) fn is_joined_by_time(&self, relation: usize) -> bool {
        let is_tie = |tie: &Expr| {
            let times = tie.slots().into_iter().filter(|slot| self.slots[*slot].kind == Type::Time);
            let relations: Vec<_> = times.map(|slot| self.slots[slot].relation).collect();
            relations.contains(&relation)
                && relations.iter().any(|other| *other < relation && self.relations[*other].reads_stream())
        };
        self.relations[relation].has_many_rows()
            && !self.links[relation].kind.keeps_right()
            && self.ties(relation).iter().any(is_tie)
    }

    /// Returns conditions on the relation alone, which its rows must meet to have a partner that passes WHERE.
    pub(super) fn implied_filters(&self, relation: usize, window: &Range<Time>) -> Vec<Expr> {
        if relation == 0 || self.links.iter().any(|link| link.kind.keeps_right()) {
            return Vec::new();
        }
        let mut ties = self.ties(relation);
        let mut filters = Vec::new();
        for [earlier, own] in ties.iter().filter_map(|tie| self.equated(relation, tie)) {
            if let Expr::Slot(slot) = earlier
                && self.slots[*slot].kind == Type::Text
            {
                let on_that_alone = self.conditions.iter().filter(|condition| condition.slots() == [*slot]);
                filters.extend(on_that_alone.map(|condition| condition.with_slots(|_| own.clone())));
            }
        }
        ties.retain(|tie| self.relations_read(tie).len() > 1);
        let slots = self.selected_times_before(relation, window);
        for time in self.time_slots().filter(|slot| self.slots[*slot].relation == relation) {
            if null_may_pass(&ties, time, slots.clone()) {
                continue;
            }
            let Range { start, end } = times_that_may_pass(&ties, time, slots.clone());
            let time = Expr::Slot(time);
            filters.extend((start > ALL_TIME.start).then(|| compare(&time, Comparison::AT_LEAST, start)));
            filters.extend((end < ALL_TIME.end).then(|| compare(&time, Comparison::LESS, end)));
        }
        // Filtering items by time would cut them.
        let has_items = matches!(self.relations[relation], Relation::Items(_));
        filters.retain(|filter| !has_items && self.can_filter(relation, filter));
        filters
    }

    /// Returns `None` unless the relation is a stream in an as-of join by its time, and WHERE limits how far away the
    /// earlier tables' times can be.
    pub(super) fn as_of_edge(&self, relation: usize, window: &Range<Time>) -> Option<AsOfEdge> {
        let link = &self.links[relation];
        let JoinKind::AsOf(nearest @ Expr::Call(Op::Compare(comparison), pair)) = &link.kind else {
            return None;
        };
        let Expr::Slot(time) = pair[1] else { return None };
        let varies_here = |expr: &Expr| {
            expr.reads(&mut |slot| self.slots[slot].is_column_of(relation) && self.slots[slot].varies())
        };
        let chooses_by_time_alone =
            link.on.iter().all(|term| self.reads_only(relation, term) || !varies_here(term));
        if !matches!(self.relations[relation], Relation::Stream(_))
            || self.slots[time].field != Field::Time
            || !chooses_by_time_alone
            || nearest.reads_bounds()
            || self.links.iter().any(|link| link.kind.keeps_right())
        {
            return None;
        }
        let doubt =
            times_in_doubt(std::slice::from_ref(nearest), time, self.selected_times_before(relation, window));
        let looks_back = comparison.greater;
        let time = if looks_back { doubt.start } else { doubt.end };
        (ALL_TIME.start < time && time < ALL_TIME.end).then_some(AsOfEdge { time, looks_back })
    }

    fn time_slots(&self) -> impl Iterator<Item = usize> {
        (0..self.slots.len())
            .filter(|slot| self.slots[*slot].kind == Type::Time && !self.slots[*slot].field.is_computed())
    }

    /// Returns a value for each slot: for a time of the tables before this one, the range that WHERE and the caller's
    /// window leave it.
    fn selected_times_before(&self, relation: usize, window: &Range<Time>) -> Vec<Value> {
        let mut slots = vec![Value::ANY; self.slots.len()];
        for time in self.time_slots().filter(|slot| self.slots[*slot].relation < relation) {
            let mut range = times_that_may_pass(&self.conditions, time, slots.clone());
            if self.slots[time].field == Field::Time && !self.is_joined_by_time(self.slots[time].relation) {
                range = range.start.max(window.start)..range.end.min(window.end);
            }
            if !range.is_empty() && range != ALL_TIME {
                let is_of_first_stream =
                    self.slots[time].field == Field::Time && self.slots[time].relation == 0;
                let may_be_null = !is_of_first_stream && null_may_pass(&self.conditions, time, slots.clone());
                slots[time] = any_time_in(&range).or_null(may_be_null);
            }
        }
        slots
    }
}
