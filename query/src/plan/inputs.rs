//! Turns each table of FROM into an [`Input`] of the second stage: plans of its own that give only the columns that are
//! needed, and that apply as many of the query's conditions as they can.

use std::collections::BTreeSet;
use std::ops::Range;

use weir_cdm::time::Time;

use super::{Aggregate, DerivedRows, Field, Function, JoinKind, Link, Output, Plan, Relation, Slot, SortKey};
use crate::error::{Result, invalid};
use crate::expr::{Comparison, Expr, Op};
use crate::value::{Type, Value};

/// A table of FROM, and how its rows are joined to those of the tables before it.
#[derive(Clone)]
pub struct Input {
    pub rows: DerivedRows,
    /// The slot that takes each of the first columns of `rows`.
    pub slots: Vec<usize>,
    /// Whether a last column says how many equal rows each one stands for.
    pub is_counted: bool,
    /// As [`super::Derived::lateral`].
    pub lateral: Vec<(usize, Expr)>,
    pub link: Link,
    /// The equalities among the link's conditions by which rows can be looked up. The first expression of each reads
    /// the earlier tables, and the second reads this one.
    pub equal: Vec<[Expr; 2]>,
    /// Whether the earlier tables' rows are held in memory while this one's stream past, and not the other way round.
    pub holds_left: bool,
}

impl Input {
    /// Returns the left operands of [`Input::equal`], and then the right ones.
    pub fn equal_sides(&self) -> [Vec<&Expr>; 2] {
        [0, 1].map(|side| self.equal.iter().map(|pair| &pair[side]).collect())
    }
}

impl Plan {
    /// Fills in `inputs`, and leaves in `conditions` only those that have to be tested after all the joins.
    pub(super) fn form_inputs(&mut self, window: &Range<Time>) -> Result<()> {
        if let Some(aggregate) = self.aggregates.iter().find(|aggregate| aggregate.function.has_own_scan()) {
            return invalid(format!(
                "{} needs the readings of one stream in their order; work it out in a subquery of its own, and join that",
                aggregate.name
            ));
        }
        let relations = 0..self.relations.len();
        let mut filters: Vec<_> =
            relations.clone().map(|relation| self.implied_filters(relation, window)).collect();
        let edges: Vec<_> = relations.clone().map(|relation| self.as_of_edge(relation, window)).collect();
        let reaches_back: Vec<_> =
            relations.clone().map(|relation| self.reaches_back || self.is_joined_by_time(relation)).collect();
        self.distribute_conditions(&mut filters);
        let read = self.slots_read();
        for (relation, (filters, edge)) in filters.into_iter().zip(edges).enumerate() {
            let mut input = self.input(relation, &read, &filters);
            if let DerivedRows::Plans(plans) = &mut input.rows {
                if reaches_back[relation] {
                    plans.iter_mut().for_each(Self::reach_back);
                }
                if let Some(edge) = edge {
                    *plans = edge.divide(plans.swap_remove(0));
                }
            }
            self.inputs.push(input);
        }
        Ok(())
    }

    /// Moves each condition to the earliest place where it means the same: into a table's `filters`, or into a join.
    fn distribute_conditions(&mut self, filters: &mut [Vec<Expr>]) {
        for condition in std::mem::take(&mut self.conditions) {
            let last = self.relations_read(&condition).last().copied().unwrap_or(0);
            let kind = &self.links[last].kind;
            if self.reads_lookup(&condition) || kind.keeps_left() || self.is_before_right_join(last) {
                self.conditions.push(condition);
            } else if self.can_filter(last, &condition) {
                filters[last].push(condition);
            } else if *kind == JoinKind::Inner {
                self.links[last].on.push(condition);
            } else {
                self.conditions.push(condition);
            }
        }
        for (relation, filters) in filters.iter_mut().enumerate() {
            if !self.links[relation].kind.keeps_right() {
                let on = std::mem::take(&mut self.links[relation].on);
                let (own, others): (Vec<_>, _) =
                    on.into_iter().partition(|term| self.can_filter(relation, term));
                filters.extend(own);
                self.links[relation].on = others;
            }
        }
    }

    pub(super) fn relations_read(&self, expr: &Expr) -> BTreeSet<usize> {
        expr.slots().into_iter().map(|slot| self.slots[slot].relation).collect()
    }

    pub(super) fn reads_only(&self, relation: usize, expr: &Expr) -> bool {
        !expr.reads(&mut |slot| !self.slots[slot].is_column_of(relation))
    }

    /// Returns whether the relation's own plans can apply a condition.
    pub(super) fn can_filter(&self, relation: usize, condition: &Expr) -> bool {
        self.reads_only(relation, condition)
            && match &self.relations[relation] {
                Relation::Stream(_) | Relation::Static(_) => true,
                Relation::Items(_) => !self.reads_item_column(condition),
                Relation::Derived(derived) => {
                    let takes = |plan: &Self| plan.takes_filter(condition, |slot| self.column_index(slot));
                    !derived.plans().is_empty() && derived.plans().iter().all(takes)
                }
            }
    }

    /// If a condition equates an expression over earlier tables with one over this relation, returns the two.
    pub(super) fn equated<'e>(&self, relation: usize, condition: &'e Expr) -> Option<[&'e Expr; 2]> {
        let Expr::Call(Op::Compare(Comparison::EQUAL), pair) = condition else { return None };
        [[&pair[0], &pair[1]], [&pair[1], &pair[0]]].into_iter().find(|[earlier, own]| {
            self.relations_read(earlier).last().is_some_and(|last| *last < relation)
                && self.relations_read(own) == BTreeSet::from([relation])
        })
    }

    fn input(&self, relation: usize, read: &BTreeSet<usize>, filters: &[Expr]) -> Input {
        let slots: Vec<_> =
            read.iter().copied().filter(|slot| self.slots[*slot].is_column_of(relation)).collect();
        let link = self.links[relation].clone();
        let is_as_of = matches!(link.kind, JoinKind::AsOf(_));
        let mut lateral = Vec::new();
        let mut is_counted = false;
        let rows = if let Relation::Derived(derived) = &self.relations[relation] {
            lateral.clone_from(&derived.lateral);
            let mut derived = derived.clone();
            derived.plans_mut().iter_mut().for_each(|plan| self.narrow_derived(plan, &slots, filters));
            derived.rows
        } else {
            let mut plan = self.listing(relation, &slots, filters);
            is_counted = !is_as_of && plan.count_equal_rows();
            DerivedRows::Plans(vec![plan])
        };
        // Times are often known only within bounds, so they are searched for in order instead.
        let equal = link.on.iter().filter_map(|condition| self.equated(relation, condition));
        let equal =
            equal.filter(|[_, own]| !self.reads_time(own)).map(|pair| pair.map(Expr::clone)).collect();
        let holds_left = !is_as_of
            && lateral.is_empty()
            && self.relations[relation].has_many_rows()
            && !self.relations[..relation].iter().any(Relation::has_many_rows);
        Input { rows, slots, is_counted, lateral, link, equal, holds_left }
    }

    /// Makes a derived table's plan give only the columns in these slots, and apply the filters.
    fn narrow_derived(&self, plan: &mut Plan, slots: &[usize], filters: &[Expr]) {
        filters.iter().for_each(|filter| plan.add_filter(filter, |slot| self.column_index(slot)));
        plan.outputs = slots.iter().map(|slot| plan.outputs[self.column_index(*slot)].clone()).collect();
    }

    /// Returns which of a derived table's columns the slot is.
    fn column_index(&self, slot: usize) -> usize {
        match self.slots[slot].field {
            Field::Column(index) => index,
            _ => unreachable!("a derived table has no other columns"),
        }
    }

    /// Returns a plan of the first stage that lists these slots of a stored table.
    fn listing(&self, relation: usize, slots: &[usize], filters: &[Expr]) -> Plan {
        let mut plan = Plan {
            aliases: vec![self.aliases[relation].clone()],
            links: vec![Link::default()],
            ..Plan::default()
        };
        let own = |plan: &mut Plan, slot: &Slot| plan.read(Slot { relation: 0, ..slot.clone() });
        let mut columns: Vec<_> = slots.iter().map(|slot| self.slots[*slot].clone()).collect();
        match &self.relations[relation] {
            table @ Relation::Items(stream) => {
                // Items end where any measure's do, so it matters which measures the query names.
                let is_measure = |slot: &&Slot| slot.relation == relation && slot.is_measure();
                let all = table.columns(relation);
                let named = if self.slots.iter().any(|slot| is_measure(&slot)) { &self.slots } else { &all };
                columns.extend(named.iter().filter(is_measure).cloned());
                plan.relations.push(Relation::Stream(stream.clone()));
                plan.lists_items = true;
            }
            table => plan.relations.push(table.clone()),
        }
        for slot in &columns {
            let expr = own(&mut plan, slot);
            plan.outputs.push(Output { name: slot.name.clone(), expr, kind: slot.kind });
        }
        for filter in filters {
            let condition = filter.with_slots(|slot| own(&mut plan, &self.slots[slot]));
            plan.conditions.push(condition);
        }
        plan
    }

    /// If a listing of readings has only devices' columns, makes it give each row once with its count, which totals can
    /// answer. Returns whether it did.
    fn count_equal_rows(&mut self) -> bool {
        let lists_readings = matches!(self.relations[0], Relation::Stream(_)) && !self.lists_items;
        if !lists_readings || self.outputs.iter().any(|output| self.varies(&output.expr)) {
            return false;
        }
        for (index, Output { name, expr, kind }) in std::mem::take(&mut self.outputs).into_iter().enumerate()
        {
            self.keys.push(expr);
            let expr = self.read(Slot { relation: 0, name: name.clone(), field: Field::Key(index), kind });
            self.outputs.push(Output { name, expr, kind });
        }
        let (name, kind) = (String::from("count"), Type::Number);
        self.aggregates.push(Aggregate::new(&name, Function::Count, Expr::Constant(Value::number(1_i64))));
        let expr = self.read(Slot { relation: 0, name: name.clone(), field: Field::Aggregate(0), kind });
        self.outputs.push(Output { name, expr, kind });
        self.grouped = true;
        true
    }

    /// Makes a listing of readings keep only each device's latest row, or else its earliest.
    pub(super) fn keep_one_row_of_each_device(&mut self, latest: bool) {
        let columns = self.relations[0].columns(0);
        for slot in columns.iter().filter(|slot| slot.is_of_device()) {
            let key = self.read(slot.clone());
            self.distinct_on.push(key.clone());
            self.order.push(SortKey::ascending(key));
        }
        let time = self.read(Slot::time(0));
        self.order.push(SortKey { expr: time, descending: latest, nulls_first: false });
    }
}
