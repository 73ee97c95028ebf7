//! Finds the devices that pass a side's filter, each with the static rows that join it.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::Context;
use crate::error::Result;
use crate::expr::{Comparison, Expr, Op, all_hold};
use crate::plan::{Field, Relation, Side, Slot};
use crate::source::Device;
use crate::statics::StaticTable;
use crate::value::{Part, Type, Value};

#[derive(Clone)]
pub struct Member {
    pub device: Option<Rc<Device>>,
    /// Its place in the order of gateway and dimensions, which breaks ties in time.
    pub rank: usize,
    /// A value for each of the side's slots. Those that vary by row are unknown.
    facts: Vec<Value>,
}

impl Member {
    pub fn load(&self, side: &Side, slots: &mut [Value]) {
        for (slot, fact) in side.slots.iter().zip(&self.facts) {
            slots[*slot] = fact.clone();
        }
    }

    pub fn series(&self, measure: &Slot) -> Option<i64> {
        let mut all = self.device.as_ref()?.series.iter();
        all.find(|series| series.measure == measure.name && series.text == (measure.kind == Type::Text))
            .map(|series| series.id)
    }
}

impl Context<'_> {
    pub(super) fn members(&self, side: &Side) -> Result<Vec<Member>> {
        let mut members = match &side.stream {
            Some(stream) => self.devices(side, stream)?,
            None => vec![Member { device: None, rank: 0, facts: vec![Value::ANY; side.slots.len()] }],
        };
        let mut slots = vec![Value::ANY; self.plan.slots.len()];
        members.retain(|member| passes(side, member, &mut slots));
        for (position, relation) in side.relations.iter().enumerate() {
            if let Relation::Static(table) = &self.plan.relations[*relation] {
                members = self.join_static(side, &members, position, table)?;
            }
        }
        members.iter_mut().enumerate().for_each(|(rank, member)| member.rank = rank);
        Ok(members)
    }

    fn devices(&self, side: &Side, stream: &str) -> Result<Vec<Member>> {
        let mut devices = self.source.devices(stream)?;
        devices.sort_by(|left, right| {
            (&left.gateway, &left.dimensions).cmp(&(&right.gateway, &right.dimensions))
        });
        let member = |device: Device| {
            let facts = side.slots.iter().map(|slot| &self.plan.slots[*slot]).map(|slot| match slot.field {
                Field::Gateway => Value::text(&device.gateway),
                Field::Dimension => (device.dimensions.iter().find(|(name, _)| *name == slot.name))
                    .map_or(Value::NULL, |(_, value)| Value::text(value)),
                _ => Value::ANY,
            });
            Member { facts: facts.collect(), device: Some(Rc::new(device)), rank: 0 }
        };
        Ok(devices.into_iter().map(member).collect())
    }

    /// Joins the side's relation at `position` to members that have those before it.
    fn join_static(
        &self,
        side: &Side,
        members: &[Member],
        position: usize,
        table: &StaticTable,
    ) -> Result<Vec<Member>> {
        let value = |slot: usize, row: usize| match &self.plan.slots[slot] {
            Slot { relation, field: Field::Static(column), kind, .. }
                if *relation == side.relations[position] =>
            {
                Some(table.value(row, *column, *kind))
            }
            _ => None,
        };
        let link = self.link(side, position);
        let mut index: BTreeMap<Option<Vec<Part>>, Vec<usize>> = BTreeMap::new();
        for row in 0..table.rows.len() {
            self.meter.step()?;
            index.entry(link.and_then(|(slot, _)| value(slot, row)?.parts())).or_default().push(row);
        }
        let (mut joined, mut slots) = (Vec::new(), vec![Value::ANY; self.plan.slots.len()]);
        for member in members {
            member.load(side, &mut slots);
            let key = link.and_then(|(_, known)| known.eval(&slots).parts());
            for row in index.get(&key).into_iter().flatten() {
                self.meter.step()?;
                let mut member = member.clone();
                for (fact, slot) in member.facts.iter_mut().zip(&side.slots) {
                    if let Some(value) = value(*slot, *row) {
                        *fact = value;
                    }
                }
                if passes(side, &member, &mut slots) {
                    self.meter.hold(size_of::<Member>() + size_of_val(&member.facts[..]))?;
                    joined.push(member);
                }
            }
        }
        Ok(joined)
    }

    /// A column of the relation at `position` that must equal something known before it is joined.
    fn link<'s>(&self, side: &'s Side, position: usize) -> Option<(usize, &'s Expr)> {
        let relation_of = |slot: usize| self.plan.slots[slot].relation;
        side.device_filter.iter().find_map(|condition| {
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

/// Whether some row of the member could pass, whatever is still unknown.
fn passes(side: &Side, member: &Member, slots: &mut [Value]) -> bool {
    member.load(side, slots);
    all_hold(side.device_filter.iter().chain(&side.row_filter), slots).yes
}
