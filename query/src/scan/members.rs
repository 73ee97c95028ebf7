//! Finds the *members* of a side of the query: the devices that may pass its filters, each with the rows of
//! static (imported) tables that join it. A *side* is one stream with its static tables and conditions; a join
//! of two streams has two.
//!
//! No readings are read here. The filters are tested with every *slot* (a column, by its index in the plan)
//! that is not yet known set to "any value", so a member is dropped only if none of its rows could pass.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Context;
use crate::error::Result;
use crate::expr::{Comparison, Expr, Op, all_hold};
use crate::plan::{Field, Relation, Side, Slot};
use crate::source::Device;
use crate::statics::StaticTable;
use crate::value::{Scalar, Type, Value};

/// A device with one row of each static table that is joined to it. A device that matches several rows makes
/// several members.
#[derive(Clone)]
pub struct Member {
    /// `None` if the query has only static tables.
    pub device: Option<Rc<Device>>,
    /// The member's place in the order of gateway and dimensions, which breaks ties in time.
    pub rank: usize,
    /// A value for each of the side's slots. Slots that vary by row hold [`Value::ANY`].
    fixed_values: Vec<Value>,
}

impl Member {
    /// Writes the member's dimensions and static columns into the slots.
    pub fn load(&self, side: &Side, slots: &mut [Value]) {
        for (slot, fixed_value) in side.slots.iter().zip(&self.fixed_values) {
            slots[*slot] = fixed_value.clone();
        }
    }

    /// Returns the id of the device's series of a measure, if it has one.
    pub fn series(&self, measure: &Slot) -> Option<i64> {
        let mut all = self.device.as_ref()?.series.iter();
        all.find(|series| series.measure == measure.name && series.text == (measure.kind == Type::Text))
            .map(|series| series.id)
    }
}

impl Context<'_> {
    /// Returns the members that may have rows that pass the side's filters, by rising rank.
    pub(super) fn members(&self, side: &Side) -> Result<Vec<Member>> {
        let mut members = match &side.stream {
            Some(stream) => self.devices(side, stream)?,
            None => vec![Member { device: None, rank: 0, fixed_values: vec![Value::ANY; side.slots.len()] }],
        };
        let mut slots = vec![Value::ANY; self.plan.slots.len()];
        members.retain(|member| passes(side, member, &mut slots));
        for (position, relation) in side.relations.iter().enumerate() {
            if let Relation::Static(table) = &self.plan.relations[*relation] {
                members = self.join_static(side, &members, position, table)?;
            }
        }
        for (rank, member) in members.iter_mut().enumerate() {
            member.rank = rank;
        }
        Ok(members)
    }

    fn devices(&self, side: &Side, stream: &str) -> Result<Vec<Member>> {
        let mut devices = self.source.devices(stream)?;
        devices.sort_by(|left, right| {
            (&left.gateway, &left.dimensions).cmp(&(&right.gateway, &right.dimensions))
        });
        let member = |device: Device| {
            let fixed_values =
                side.slots.iter().map(|slot| &self.plan.slots[*slot]).map(|slot| match slot.field {
                    Field::Gateway => Value::text(&device.gateway),
                    Field::Dimension => (device.dimensions.iter().find(|(name, _)| *name == slot.name))
                        .map_or(Value::NULL, |(_, value)| Value::text(value)),
                    _ => Value::ANY,
                });
            Member { fixed_values: fixed_values.collect(), device: Some(Rc::new(device)), rank: 0 }
        };
        Ok(devices.into_iter().map(member).collect())
    }

    /// Joins the static table at `position` in the side's relations to members that already have the
    /// relations before it. It uses an index if there is an equality to join on, and otherwise tries every
    /// row.
    fn join_static(
        &self,
        side: &Side,
        members: &[Member],
        position: usize,
        table: &StaticTable,
    ) -> Result<Vec<Member>> {
        // A `row` of `None` is the row of NULLs that a left join gives to a member without a partner.
        let value = |slot: usize, row: Option<usize>| match &self.plan.slots[slot] {
            Slot { relation, field: Field::Static(column), kind, .. }
                if *relation == side.relations[position] =>
            {
                Some(row.map_or(Value::NULL, |row| table.value(row, *column, *kind)))
            }
            _ => None,
        };
        let link = &self.plan.links[side.relations[position]];
        let keeps_unmatched = link.kind.keeps_left();
        let equality =
            self.equality(side, position, if keeps_unmatched { &link.on } else { &side.device_filter });
        let mut index: BTreeMap<Option<Vec<Scalar>>, Vec<usize>> = BTreeMap::new();
        for row in 0..table.rows.len() {
            self.meter.step()?;
            index
                .entry(equality.and_then(|(slot, _)| value(slot, Some(row))?.scalars()))
                .or_default()
                .push(row);
        }
        let mut joined = Vec::new();
        let mut slots = vec![Value::ANY; self.plan.slots.len()];
        for member in members {
            member.load(side, &mut slots);
            let key = equality.and_then(|(_, known)| known.eval(&slots).scalars());
            let mut has_partner = false;
            for row in index.get(&key).into_iter().flatten().map(|row| Some(*row)).chain([None]) {
                if row.is_none() && (has_partner || !keeps_unmatched) {
                    break;
                }
                self.meter.step()?;
                let mut member = member.clone();
                for (fixed_value, slot) in member.fixed_values.iter_mut().zip(&side.slots) {
                    if let Some(value) = value(*slot, row) {
                        *fixed_value = value;
                    }
                }
                member.load(side, &mut slots);
                if row.is_some() && !all_hold(&link.on, &slots).yes {
                    continue;
                }
                has_partner = true;
                if passes(side, &member, &mut slots) {
                    self.meter.hold(size_of::<Member>() + size_of_val(&member.fixed_values[..]))?;
                    joined.push(member);
                }
            }
        }
        Ok(joined)
    }

    /// Finds an equality to join on among the conditions: a column of the relation at `position`, and an expression over earlier
    /// relations that it must equal.
    fn equality<'s>(
        &self,
        side: &Side,
        position: usize,
        conditions: &'s [Expr],
    ) -> Option<(usize, &'s Expr)> {
        let relation_of = |slot: usize| self.plan.slots[slot].relation;
        conditions.iter().find_map(|condition| {
            let Expr::Call(Op::Compare(Comparison::EQUAL), pair) = condition else { return None };
            [(&pair[0], &pair[1]), (&pair[1], &pair[0])].into_iter().find_map(|(own, known)| match own {
                Expr::Slot(slot) if relation_of(*slot) == side.relations[position] => {
                    let unknown =
                        known.reads(&mut |slot| !side.relations[..position].contains(&relation_of(slot)));
                    (!unknown).then_some((*slot, known))
                }
                _ => None,
            })
        })
    }
}

/// Returns whether some row of the member could pass the side's filters, whatever is still unknown.
pub(super) fn passes(side: &Side, member: &Member, slots: &mut [Value]) -> bool {
    member.load(side, slots);
    all_hold(side.device_filter.iter().chain(&side.row_filter), slots).yes
}
