//! A query with its names resolved and each condition put where it is cheapest to test.

mod arrange;
mod explain;

use std::ops::{Range, RangeInclusive};

use weir_cdm::time::Time;

use crate::bucket::Bucketing;
use crate::counter::Metric;
use crate::expr::Expr;
use crate::number::Number;
use crate::source::Table;
use crate::statics::StaticTable;
use crate::value::Type;

pub const ALL_TIME: Range<Time> = Time::MIN..Time::MAX;

pub struct Plan {
    pub relations: Vec<Relation>,
    pub aliases: Vec<String>,
    pub slots: Vec<Slot>,
    /// One, or two for a join of streams.
    pub sides: Vec<Side>,
    pub join: Option<Join>,
    /// The outputs, HAVING and ORDER BY then read only keys and aggregates.
    pub grouped: bool,
    pub keys: Vec<Expr>,
    pub aggregates: Vec<Aggregate>,
    pub having: Option<Expr>,
    pub outputs: Vec<Output>,
    pub order: Vec<Sort>,
    pub limit: Option<usize>,
    pub offset: usize,
}

pub enum Relation {
    Stream(Table),
    Static(StaticTable),
}

/// Something that expressions read.
#[derive(Clone, Debug, PartialEq)]
pub struct Slot {
    pub relation: usize,
    pub name: String,
    pub field: Field,
    pub kind: Type,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    Time,
    Gateway,
    Dimension,
    Measure,
    /// Of an item: the time of its last reading.
    LastTime,
    /// Of an item: its volume.
    Readings,
    Static(usize),
    Key(usize),
    Aggregate(usize),
}

/// A stream with the static tables that are joined to it.
#[derive(Default)]
pub struct Side {
    /// The stream's name. A query may have static tables alone.
    pub stream: Option<String>,
    /// The stream's relation first.
    pub relations: Vec<usize>,
    pub window: Range<Time>,
    /// Conditions on dimensions and static columns.
    pub device_filter: Vec<Expr>,
    pub row_filter: Vec<Expr>,
    /// What `row_filter` implies about the measures of the rows that pass it.
    pub bounds: Vec<(usize, Number, Number)>,
    /// The slots that the query reads of this side.
    pub slots: Vec<usize>,
    pub measures: Vec<usize>,
    /// Those of `measures` that decide whether a row counts, and in which group.
    pub deciding: Vec<usize>,
    pub time: Option<usize>,
    /// Indices of the plan's keys.
    pub keys: Vec<usize>,
    /// Which of `keys` is a bucket of the time.
    pub bucket: Option<(usize, Bucketing)>,
    /// Some key other than the bucket differs between a device's rows.
    pub keys_vary: bool,
}

pub struct Join {
    /// The second side's time minus the first's.
    pub lag: RangeInclusive<i128>,
    /// Dimensions and static columns that must be equal: the first side's, and the second's.
    pub equal: Vec<[Expr; 2]>,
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
    /// With `between`, interpolated between the two nearest readings.
    Percentile {
        fraction: Number,
        between: bool,
    },
    Spread {
        sample: bool,
        root: bool,
    },
    First,
    Last,
    Counter(Metric),
    /// The sum or mean over time, each reading of `measure` standing for at most `hold`.
    OverTime {
        measure: usize,
        hold: Option<i64>,
        mean: bool,
    },
}

pub struct Output {
    pub name: String,
    pub expr: Expr,
    pub kind: Type,
}

pub struct Sort {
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

    /// Whether it differs between the rows of one device.
    pub fn varies(&self) -> bool {
        matches!(self.field, Field::Time | Field::Measure)
    }
}

impl Function {
    /// Whether a period's total answers it for the whole period.
    pub fn is_totalled(&self) -> bool {
        matches!(self, Self::Count | Self::Sum | Self::Avg | Self::Min | Self::Max)
    }
}

impl Plan {
    pub fn varies(&self, expr: &Expr) -> bool {
        expr.reads(&mut |slot| self.slots[slot].varies())
    }

    /// The slot, if the expression is nothing but a measure.
    pub fn bare_measure(&self, expr: &Expr) -> Option<usize> {
        if let Expr::Slot(slot) = expr { self.slots[*slot].is_measure().then_some(*slot) } else { None }
    }

    /// Whether whole periods can be answered without reading their items.
    pub fn totals_suffice(&self) -> bool {
        let [side] = &self.sides[..] else { return false };
        self.grouped
            && side.row_filter.is_empty()
            && !side.keys_vary
            && self.aggregates.iter().all(|Aggregate { function, argument, .. }| {
                match self.bare_measure(argument) {
                    Some(_) => function.is_totalled(),
                    None => {
                        (function.is_totalled() || *function == Function::Distinct) && !self.varies(argument)
                    }
                }
            })
    }

    /// Whether an output's digits may never end.
    pub fn divides(&self, expr: &Expr) -> bool {
        expr.divides()
            || expr.reads(&mut |slot| {
                let Field::Aggregate(index) = self.slots[slot].field else { return false };
                let Aggregate { function, argument, .. } = &self.aggregates[index];
                argument.divides()
                    || matches!(
                        function,
                        Function::Avg | Function::Spread { .. } | Function::OverTime { mean: true, .. }
                    )
            })
    }
}
