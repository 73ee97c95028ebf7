//! What can be said of a plan's columns before it runs.

use super::grid::Grid;
use super::number_types::column_type;
use super::{Aggregate, DerivedColumn, Field, Function, Output, Plan, Relation, WindowFunction};
use crate::column_type::ColumnType;
use crate::expr::Expr;
use crate::number::Number;
use crate::value::Type;

/// How a slot's values come about.
enum Source<'a> {
    Stored,
    Count,
    Column(&'a DerivedColumn),
    /// They are values of this expression.
    Copy(&'a Expr),
    Aggregate(&'a Aggregate),
    /// They may be any quotient.
    Other,
}

impl Plan {
    /// Describes the output at this index.
    pub fn derived_column(&self, index: usize) -> DerivedColumn {
        let Output { name, expr, kind } = &self.outputs[index];
        let column_type = column_type(expr, *kind, &|slot| self.number_type(slot));
        let is_whole = column_type == ColumnType::Integer;
        let grid = self.grid(expr).or_else(|| is_whole.then_some(Grid::Multiples(Number::ONE)));
        DerivedColumn { name: name.clone(), kind: *kind, column_type, divides: self.divides(expr), grid }
    }

    fn grid(&self, expr: &Expr) -> Option<Grid> {
        Grid::of(expr, &|slot| match self.source(slot) {
            Source::Column(column) => column.grid.clone(),
            Source::Copy(expr) => self.grid(expr),
            _ => None,
        })
    }

    /// Returns an expression with the same value, in which each slot that has a grid is a step function again.
    pub fn with_grids(&self, expr: &Expr) -> Expr {
        expr.with_slots(|slot| match self.grid(&Expr::Slot(slot)) {
            Some(grid) => grid.around(Expr::Slot(slot)),
            None => Expr::Slot(slot),
        })
    }

    fn source(&self, slot: usize) -> Source<'_> {
        let slot = &self.slots[slot];
        match slot.field {
            Field::Readings => Source::Count,
            Field::Column(index) => match &self.relations[slot.relation] {
                Relation::Derived(table) => Source::Column(&table.columns[index]),
                _ => Source::Stored,
            },
            Field::Key(index) => Source::Copy(&self.keys[index]),
            Field::Aggregate(index) => Source::Aggregate(&self.aggregates[index]),
            Field::Window(index) => match &self.windows[index].function {
                WindowFunction::RowNumber | WindowFunction::Rank | WindowFunction::DenseRank => Source::Count,
                WindowFunction::Shifted { value, default: Expr::Constant(default), .. }
                    if default.is_null() =>
                {
                    Source::Copy(value)
                }
                WindowFunction::FirstValue(value)
                | WindowFunction::LastValue(value)
                | WindowFunction::CarriedForward(value) => Source::Copy(value),
                WindowFunction::Aggregate(aggregate) => Source::Aggregate(aggregate),
                WindowFunction::Shifted { .. } | WindowFunction::Interpolated(_) => Source::Other,
            },
            Field::Lookup => Source::Other,
            _ => Source::Stored,
        }
    }

    /// Returns the type of a slot, provided that it is a number.
    fn number_type(&self, slot: usize) -> ColumnType {
        let of = |expr| column_type(expr, Type::Number, &|slot| self.number_type(slot));
        match self.source(slot) {
            Source::Count => ColumnType::Integer,
            Source::Column(column) => column.column_type,
            Source::Copy(expr) => of(expr),
            Source::Aggregate(Aggregate { function, .. }) if function.is_count() => ColumnType::Integer,
            Source::Aggregate(Aggregate {
                function: Function::Sum | Function::Min | Function::Max | Function::First | Function::Last,
                argument,
                ..
            }) => of(argument),
            Source::Aggregate(_) | Source::Stored | Source::Other => ColumnType::Float,
        }
    }

    /// Returns whether an expression's digits may never end, because something in it divides or takes a root.
    pub fn divides(&self, expr: &Expr) -> bool {
        expr.divides()
            || expr.reads(&mut |slot| match self.source(slot) {
                Source::Stored | Source::Count => false,
                Source::Column(column) => column.divides,
                Source::Copy(expr) => self.divides(expr),
                Source::Aggregate(Aggregate { function, argument, .. }) => {
                    use Function::*;
                    matches!(function, Avg | Variance { .. } | Pair(_) | OverTime { mean: true, .. })
                        || self.divides(argument)
                }
                Source::Other => true,
            })
    }
}
