//! The plan of a query: its names are resolved, and each condition is put where it is cheapest to test.
//!
//! `sql` builds a plan, [`Plan::arrange`] places its conditions, and `scan` runs it. Expressions refer to
//! columns, group keys and aggregates by their index in [`Plan::slots`].
//!
//! A *stream* is a table of readings, whose *dimensions* tell devices apart and whose *measures* hold the values.
//! Successive readings are stored merged into *items*, and a query that does not group lists those.

mod arrange;
mod explain;
mod shortcuts;

use std::ops::{Range, RangeInclusive};

pub use shortcuts::{Goal, Shortcuts};
use weir_cdm::time::Time;

use crate::bucket::Bucketing;
use crate::counter::CounterMetric;
use crate::expr::Expr;
use crate::number::Number;
use crate::source::Table;
use crate::statics::StaticTable;
use crate::value::Type;

pub const ALL_TIME: Range<Time> = Time::MIN..Time::MAX;

pub struct Plan {
    /// The tables of FROM, in order.
    pub relations: Vec<Relation>,
    /// The name by which the query refers to each relation.
    pub aliases: Vec<String>,
    pub slots: Vec<Slot>,
    /// One side, or two for a join of streams.
    pub sides: Vec<Side>,
    pub join: Option<Join>,
    /// Whether rows are grouped. If so, the outputs, HAVING and ORDER BY read only keys and aggregates.
    pub grouped: bool,
    /// The expressions of GROUP BY.
    pub keys: Vec<Expr>,
    pub aggregates: Vec<Aggregate>,
    pub having: Option<Expr>,
    pub outputs: Vec<Output>,
    pub order: Vec<SortKey>,
    pub limit: Option<usize>,
    pub offset: usize,
}

pub enum Relation {
    Stream(Table),
    Static(StaticTable),
}

/// A value that expressions read: a column of a relation, or a group's key or aggregate.
#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    /// The index of the column's relation. It is 0 for a key or an aggregate.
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
    /// The value of the plan's key at this index.
    Key(usize),
    /// The result of the plan's aggregate at this index.
    Aggregate(usize),
}

/// One input of the query: a stream with the static tables that are joined to it.
#[derive(Default)]
pub struct Side {
    /// The stream's name, or `None` if the query has only static tables.
    pub stream: Option<String>,
    /// Indices of the plan's relations, with the stream first.
    pub relations: Vec<usize>,
    /// The times that the query selects.
    pub window: Range<Time>,
    /// Conditions on dimensions and static columns.
    pub device_filter: Vec<Expr>,
    /// Conditions that must be tested for each row.
    pub row_filter: Vec<Expr>,
    /// What `row_filter` implies about the measures of the rows that pass it.
    pub bounds: Vec<MeasureBounds>,
    /// The slots that the query reads of this side.
    pub slots: Vec<usize>,
    /// The measures among `slots`.
    pub measures: Vec<usize>,
    /// The measures that decide whether a row counts, and in which group.
    pub deciding: Vec<usize>,
    /// The slot of the `time` column, if the query reads it.
    pub time: Option<usize>,
    /// The indices of the plan's keys that read this side.
    pub keys: Vec<usize>,
    /// The position in `keys` of the key that is a bucket of time, and its buckets.
    pub bucket: Option<(usize, Bucketing)>,
    /// Whether some key other than the bucket differs between a device's rows.
    pub keys_vary: bool,
}

/// A closed range, perhaps infinite, that holds a measure in every row that passes the filter.
pub struct MeasureBounds {
    pub slot: usize,
    pub low: Number,
    pub high: Number,
}

/// The conditions of a join of two streams.
pub struct Join {
    /// The range allowed for the second side's time minus the first's.
    pub lag_nanos: RangeInclusive<i128>,
    /// Dimensions and static columns that must be equal: the first side's, and the second's.
    pub equal: Vec<[Expr; 2]>,
    /// The other conditions, which are tested for each pair of items.
    pub pair_filter: Vec<Expr>,
    /// Where the later reading of a pair must lie.
    pub window: Range<Time>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Aggregate {
    pub name: String,
    pub function: Function,
    pub argument: Expr,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Function {
    Count,
    Distinct,
    Sum,
    Avg,
    Min,
    Max,
    /// The percentile at `fraction`, from 0 to 1. With `interpolate`, it lies between the two nearest
    /// readings.
    Percentile {
        fraction: Number,
        interpolate: bool,
    },
    /// The variance of a sample or else of a population. With `root`, the standard deviation.
    Variance {
        sample: bool,
        root: bool,
    },
    First,
    Last,
    Counter(CounterMetric),
    /// The sum or the mean over time. Each reading of the slot `measure` holds until the next, but for at
    /// most `hold_nanos`, or for one period if that is `None`.
    OverTime {
        measure: usize,
        hold_nanos: Option<i64>,
        mean: bool,
    },
}

/// A column of the select list.
pub struct Output {
    pub name: String,
    pub expr: Expr,
    pub kind: Type,
}

/// A term of ORDER BY.
pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

impl Relation {
    pub fn name(&self) -> &str {
        match self {
            Self::Stream(table) => &table.name,
            Self::Static(table) => &table.name,
        }
    }
}

impl Field {
    /// Returns whether the column describes a listed item rather than a row.
    pub fn is_of_items(self) -> bool {
        matches!(self, Self::LastTime | Self::Readings)
    }
}

impl Slot {
    pub fn is_measure(&self) -> bool {
        self.field == Field::Measure
    }

    pub fn is_aggregate(&self) -> bool {
        matches!(self.field, Field::Aggregate(_))
    }

    /// Returns whether the value differs between the rows of one device.
    pub fn varies(&self) -> bool {
        matches!(self.field, Field::Time | Field::Measure)
    }
}

impl Function {
    /// Returns whether a period's total answers the function for the whole period.
    pub fn is_totalled(&self) -> bool {
        matches!(self, Self::Count | Self::Sum | Self::Avg | Self::Min | Self::Max)
    }

    /// Returns whether the function depends on the order of the readings and on some outside the window, and so
    /// has a scan of its own.
    pub fn has_own_scan(&self) -> bool {
        matches!(self, Self::Counter(_) | Self::OverTime { .. })
    }
}

impl Plan {
    /// Returns whether the expression's value may differ between the rows of one device.
    pub fn varies(&self, expr: &Expr) -> bool {
        expr.reads(&mut |slot| self.slots[slot].varies())
    }

    /// Returns the slot if the expression is just a measure.
    pub fn bare_measure(&self, expr: &Expr) -> Option<usize> {
        if let Expr::Slot(slot) = expr { self.slots[*slot].is_measure().then_some(*slot) } else { None }
    }

    /// Returns whether whole periods can be answered without reading their items.
    pub fn totals_suffice(&self) -> bool {
        let [side] = &self.sides[..] else { return false };
        self.grouped
            && side.row_filter.is_empty()
            && !side.keys_vary
            && self.aggregates.iter().all(|aggregate| self.is_totalled(aggregate))
    }

    /// Returns whether a period's totals answer an aggregate of all its rows.
    fn is_totalled(&self, Aggregate { function, argument, .. }: &Aggregate) -> bool {
        match self.bare_measure(argument) {
            Some(_) => function.is_totalled(),
            None => (function.is_totalled() || *function == Function::Distinct) && !self.varies(argument),
        }
    }

    /// Returns whether an output's digits may never end, because it or an aggregate in it divides or takes a
    /// root.
    pub fn divides(&self, expr: &Expr) -> bool {
        expr.divides()
            || expr.reads(&mut |slot| {
                let Field::Aggregate(index) = self.slots[slot].field else { return false };
                let Aggregate { function, argument, .. } = &self.aggregates[index];
                argument.divides()
                    || matches!(
                        function,
                        Function::Avg | Function::Variance { .. } | Function::OverTime { mean: true, .. }
                    )
            })
    }
}
