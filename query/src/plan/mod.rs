//! The plan of a query: its names are resolved, and each condition is put where it is cheapest to test.
//!
//! `sql` builds a plan, [`Plan::prepare`] decides how its tables are read, and `stage` runs it. Expressions refer to
//! columns, group keys and aggregates by their index in [`Plan::slots`].
//!
//! A *stream* is a table of readings, whose *dimensions* tell devices apart and whose *measures* hold the values.
//! Successive readings are stored merged into *items*.

mod arrange;
mod batches;
mod columns;
mod derived;
mod explain;
mod grid;
mod implied;
mod inputs;
mod number_types;
mod order;
mod passes;
mod prepare;
mod pushdown;
mod relation;
mod rewrite;
mod shortcuts;
mod time_buckets;
mod time_conditions;
mod time_range;
mod window;

use std::ops::{Range, RangeInclusive};

pub use batches::Batches;
pub use derived::{Derived, DerivedColumn, DerivedRows, JoinKind, Link, Lookup, Subquery, SubqueryUsage};
pub use explain::Steps;
pub use inputs::Input;
pub use order::{SortKey, compare_by};
pub use passes::Pass;
pub use relation::{Field, Relation, Slot};
pub use shortcuts::{Goal, Shortcuts};
pub use time_buckets::TimeBuckets;
use weir_cdm::time::Time;
pub use window::{Frame, GapFill, Window, WindowCall, WindowFunction};

use crate::counter::CounterMetric;
use crate::expr::Expr;
use crate::number::Number;
use crate::value::Type;

pub const ALL_TIME: Range<Time> = Time::MIN..Time::MAX;

/// One SELECT. Its fields are in the order in which they are applied.
#[derive(Clone, Default)]
pub struct Plan {
    /// The tables of FROM, in order.
    pub relations: Vec<Relation>,
    /// The name by which the query refers to each relation.
    pub aliases: Vec<String>,
    /// How each relation is joined.
    pub links: Vec<Link>,
    /// Whether a listing has a row for each item of its streams, rather than one for each reading.
    pub lists_items: bool,
    /// Whether the query has chosen the times of its streams itself, so that they may lie before the caller's window.
    pub reaches_back: bool,
    pub slots: Vec<Slot>,
    /// If the first stage reads the tables: one side, or two for a join of streams.
    pub sides: Vec<Side>,
    pub join: Option<Join>,
    /// If the second stage reads the tables: one input for each.
    pub inputs: Vec<Input>,
    /// The correlated subqueries that conditions, keys and aggregates read.
    pub row_lookups: Vec<Lookup>,
    /// The conditions of WHERE, as far as they have not been placed in the sides or the inputs.
    pub conditions: Vec<Expr>,
    /// Whether rows are grouped. If so, nothing after the aggregates reads the tables' columns.
    pub grouped: bool,
    /// The expressions of GROUP BY.
    pub keys: Vec<Expr>,
    pub aggregates: Vec<Aggregate>,
    /// The time by which `first` and `last` pick. In the first stage it can only be the stream's, and may be left out.
    pub pick_time: Option<Expr>,
    /// The correlated subqueries that the later steps read.
    pub result_lookups: Vec<Lookup>,
    pub having: Option<Expr>,
    pub gap_fill: Option<GapFill>,
    pub windows: Vec<WindowCall>,
    pub outputs: Vec<Output>,
    /// Of the rows with equal values of these, only the first is kept.
    pub distinct_on: Vec<Expr>,
    pub order: Vec<SortKey>,
    pub limit: Option<usize>,
    pub offset: usize,
}

/// One input of the query: a stream with the static tables that are joined to it.
#[derive(Clone, Default)]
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
    /// The buckets of time, with the keys and the conditions that are constant within each.
    pub bucket: Option<TimeBuckets>,
    /// Whether some key other than those of the buckets differs between a device's rows.
    pub keys_vary: bool,
}

/// A closed range, perhaps infinite, that holds a measure in every row that passes the filter.
#[derive(Clone)]
pub struct MeasureBounds {
    pub slot: usize,
    pub low: Number,
    pub high: Number,
}

/// The conditions of a join of two streams.
#[derive(Clone)]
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
    /// The second argument, which only a [`Function::Pair`] has.
    pub second: Option<Expr>,
    /// The condition of FILTER.
    pub filter: Option<Expr>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Function {
    Count,
    Distinct,
    Sum,
    Avg,
    Min,
    Max,
    MinText,
    MaxText,
    JoinText(Joining),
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
    /// A statistic of pairs, of which the first argument is y and the second is x.
    Pair(PairStatistic),
    Counter(CounterMetric),
    /// The number of readings that differ from the previous reading of their series.
    Changes,
    /// The sum or the mean over time. Each reading of the slot `measure` holds until the next, but for at
    /// most `hold_nanos`, or for one period if that is `None`.
    OverTime {
        measure: usize,
        hold_nanos: Option<i64>,
        mean: bool,
    },
}

/// How `string_agg` joins its texts.
#[derive(Clone, Debug, PartialEq)]
pub struct Joining {
    pub separator: String,
    pub distinct: bool,
    pub descending: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PairStatistic {
    Correlation,
    /// The covariance of a sample or else of a population.
    Covariance {
        sample: bool,
    },
    Slope,
    Intercept,
    /// The coefficient of determination, which is the square of the correlation.
    Determination,
}

/// A column of the select list.
#[derive(Clone)]
pub struct Output {
    pub name: String,
    pub expr: Expr,
    pub kind: Type,
}

impl Function {
    /// Returns whether a period's total answers the function for the whole period.
    pub fn is_totalled(&self) -> bool {
        matches!(self, Self::Count | Self::Sum | Self::Avg | Self::Min | Self::Max)
    }

    /// Returns whether the function depends on the order of the readings and on some outside the window, and so
    /// has a scan of its own.
    pub fn has_own_scan(&self) -> bool {
        matches!(self, Self::Counter(_) | Self::Changes | Self::OverTime { .. })
    }

    /// Returns whether the result is always a whole number.
    pub fn is_count(&self) -> bool {
        match self {
            Self::Counter(metric) => *metric != CounterMetric::Increase,
            other => matches!(other, Self::Count | Self::Distinct | Self::Changes),
        }
    }

    /// Returns whether the function looks at values as they are, which need not be numbers.
    pub fn takes_any_type(&self) -> bool {
        matches!(self, Self::First | Self::Last | Self::JoinText(_)) || self.ignores_repeats()
    }

    /// Returns whether the function takes text, and depends only on which values occur.
    fn ignores_repeats(&self) -> bool {
        match self {
            Self::JoinText(joining) => joining.distinct,
            _ => matches!(self, Self::Distinct | Self::MinText | Self::MaxText),
        }
    }
}

impl Plan {
    /// Returns an expression that reads the slot, which is added if it is new.
    pub fn read(&mut self, slot: Slot) -> Expr {
        Expr::Slot(self.slots.iter().position(|known| *known == slot).unwrap_or_else(|| {
            self.slots.push(slot);
            self.slots.len() - 1
        }))
    }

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
            && self.passes().iter().all(|pass| pass.sides[0].row_filter.is_empty())
            && !side.keys_vary
            && self.aggregates.iter().all(|aggregate| self.is_totalled(aggregate))
    }

    /// Returns whether a period's totals answer an aggregate of all its rows.
    fn is_totalled(&self, Aggregate { function, argument, .. }: &Aggregate) -> bool {
        match self.bare_measure(argument) {
            Some(_) => function.is_totalled(),
            None => (function.is_totalled() || function.ignores_repeats()) && !self.varies(argument),
        }
    }
}
