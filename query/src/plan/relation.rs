//! The tables of a query, and the *slots* under which a running query keeps the values of their columns and of whatever
//! it computes from several rows.

use std::rc::Rc;

use super::Derived;
use crate::source::Table;
use crate::statics::StaticTable;
use crate::value::Type;

/// A table of FROM.
#[derive(Clone)]
pub enum Relation {
    /// A stream's readings, or its items in a plan that [lists them](super::Plan::lists_items).
    Stream(Table),
    /// `items(t)`, whose rows are items wherever it stands.
    Items(Table),
    Static(Rc<StaticTable>),
    Derived(Derived),
}

/// A value that expressions read.
#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    /// The index of the column's relation. It is 0 if the field [is computed](Field::is_computed).
    pub relation: usize,
    pub name: String,
    pub field: Field,
    pub kind: Type,
}

/// Where a slot's value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Time,
    Gateway,
    Dimension,
    Measure,
    /// The column `last_time` of a listed item: the time of its last reading.
    LastTime,
    /// The column `readings` of a listed item: how many readings it stands for.
    Readings,
    /// The column of a static table at this index.
    Static(usize),
    /// The column of a derived table at this index.
    Column(usize),
    /// The value of the plan's key at this index.
    Key(usize),
    /// The result of the plan's aggregate at this index.
    Aggregate(usize),
    /// The result of the plan's window function at this index.
    Window(usize),
    /// The result of a correlated subquery.
    Lookup,
    /// Whether gap filling has added or completed the row.
    Filled,
}

impl Relation {
    pub fn name(&self) -> &str {
        match self {
            Self::Stream(table) | Self::Items(table) => &table.name,
            Self::Static(table) => &table.name,
            Self::Derived(table) => &table.name,
        }
    }

    pub fn stream(&self) -> Option<&Table> {
        if let Self::Stream(table) | Self::Items(table) = self { Some(table) } else { None }
    }

    /// Returns whether the table is a stream, or is made from one.
    pub(super) fn reads_stream(&self) -> bool {
        match self {
            Self::Derived(derived) => {
                derived.plans().iter().flat_map(|plan| &plan.relations).any(Self::reads_stream)
            }
            stored => stored.stream().is_some(),
        }
    }

    /// Returns whether the table may have a row for each reading.
    pub(super) fn has_many_rows(&self) -> bool {
        match self {
            Self::Stream(_) | Self::Items(_) => true,
            Self::Static(_) => false,
            Self::Derived(derived) => derived.plans().iter().any(|plan| {
                let is_reduced = plan.grouped || plan.limit.is_some() || !plan.distinct_on.is_empty();
                !is_reduced && plan.relations.iter().any(Self::has_many_rows)
            }),
        }
    }

    /// Returns the columns in the order of `*`, as slots of the relation at index `relation`. A stream's begin with
    /// `time`, and its measures may occur twice, as numbers and as text.
    pub fn columns(&self, relation: usize) -> Vec<Slot> {
        let slot = |name: &str, field, kind| Slot { relation, name: name.into(), field, kind };
        match self {
            Self::Static(table) => (table.columns.iter().enumerate())
                .map(|(index, column)| slot(&column.name, Field::Static(index), column.kind.sql_type()))
                .collect(),
            Self::Derived(table) => (table.columns.iter().enumerate())
                .map(|(index, column)| slot(&column.name, Field::Column(index), column.kind))
                .collect(),
            Self::Stream(table) | Self::Items(table) => {
                let mut slots = vec![Slot::time(relation), slot("gateway", Field::Gateway, Type::Text)];
                slots.extend(table.dimensions.iter().map(|name| slot(name, Field::Dimension, Type::Text)));
                slots.extend(table.measures.iter().map(|measure| {
                    slot(&measure.name, Field::Measure, if measure.text { Type::Text } else { Type::Number })
                }));
                let of_items = [
                    slot("last_time", Field::LastTime, Type::Time),
                    slot("readings", Field::Readings, Type::Number),
                ];
                for column in of_items {
                    if slots.iter().all(|own| own.name != column.name) {
                        slots.push(column);
                    }
                }
                slots
            }
        }
    }
}

impl Field {
    /// Returns whether the column describes a listed item rather than a row.
    pub fn is_of_items(self) -> bool {
        matches!(self, Self::LastTime | Self::Readings)
    }

    /// Returns whether the plan works the value out, rather than reading it from a table.
    pub fn is_computed(self) -> bool {
        matches!(self, Self::Key(_) | Self::Aggregate(_) | Self::Window(_) | Self::Lookup | Self::Filled)
    }
}

impl Slot {
    /// Returns the column `time` of the stream at this index.
    pub fn time(relation: usize) -> Self {
        Self { relation, name: "time".into(), field: Field::Time, kind: Type::Time }
    }

    pub fn is_measure(&self) -> bool {
        self.field == Field::Measure
    }

    pub fn is_aggregate(&self) -> bool {
        matches!(self.field, Field::Aggregate(_))
    }

    pub fn is_column_of(&self, relation: usize) -> bool {
        self.relation == relation && !self.field.is_computed()
    }

    /// Returns whether the slot is a column of a stream whose value differs between the rows of one device.
    pub fn varies(&self) -> bool {
        matches!(self.field, Field::Time | Field::Measure)
    }

    /// Returns whether the slot is a column of a device, or of a static table that is joined to it.
    pub fn is_of_device(&self) -> bool {
        matches!(self.field, Field::Gateway | Field::Dimension | Field::Static(_))
    }
}
