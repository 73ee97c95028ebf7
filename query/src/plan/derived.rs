//! The parts of a plan that combine several queries: tables that are made by a query, the joins between tables, and
//! subqueries in expressions.

use super::Plan;
use super::grid::Grid;
use crate::column_type::ColumnType;
use crate::expr::{Comparison, Expr};
use crate::value::Type;

/// A table whose rows are worked out: a subquery in FROM, a query of WITH, a union, VALUES or a series.
#[derive(Clone)]
pub struct Derived {
    pub name: String,
    pub columns: Vec<DerivedColumn>,
    pub rows: DerivedRows,
    /// For a LATERAL subquery, the number of each [`crate::expr::Op::Outer`] in it, and the expression over the
    /// earlier tables that it stands for.
    pub lateral: Vec<(usize, Expr)>,
}

#[derive(Clone)]
pub struct DerivedColumn {
    pub name: String,
    pub kind: Type,
    pub column_type: ColumnType,
    /// Whether the digits of its values may never end.
    pub divides: bool,
    pub grid: Option<Grid>,
}

#[derive(Clone)]
pub enum DerivedRows {
    /// The rows of all these plans, one after another.
    Plans(Vec<Plan>),
    /// `generate_series` with its start, stop and step.
    Series(Box<[Expr; 3]>),
}

/// How a table of FROM is joined to those before it. The first table counts as an inner join.
#[derive(Clone, Default)]
pub struct Link {
    pub kind: JoinKind,
    pub on: Vec<Expr>,
}

#[derive(Clone, Default, PartialEq)]
pub enum JoinKind {
    #[default]
    Inner,
    Left,
    Right,
    Full,
    /// A left join with only the nearest of the rows that pass this comparison, whose first operand reads the earlier
    /// tables and whose second reads the joined one.
    AsOf(Expr),
}

/// A subquery in an expression. [`crate::expr::Op::Subquery`] calls it by its index among those of the statement.
pub struct Subquery {
    pub plan: Plan,
    pub usage: SubqueryUsage,
    /// The numbers of the [`crate::expr::Op::Outer`] in the plan, in the order in which a call gives their values.
    pub outer: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SubqueryUsage {
    /// The value of its only row.
    Value,
    Exists,
    /// Whether the call's operands compare in this way with one of its rows. IN is the case of equality.
    Any(Comparison),
}

/// A call of a correlated subquery, which has to run for each row and leaves its result in a slot.
#[derive(Clone)]
pub struct Lookup {
    pub slot: usize,
    pub subquery: usize,
    /// The arguments of the [`crate::expr::Op::Subquery`], which begin with its `operands`.
    pub arguments: Vec<Expr>,
    pub operands: usize,
}

impl JoinKind {
    /// Returns whether rows of the earlier tables are kept if they have no partner.
    pub fn keeps_left(&self) -> bool {
        matches!(self, Self::Left | Self::Full | Self::AsOf(_))
    }

    /// Returns whether rows of the joined table are kept if they have no partner.
    pub fn keeps_right(&self) -> bool {
        matches!(self, Self::Right | Self::Full)
    }
}

impl Derived {
    pub fn plans(&self) -> &[Plan] {
        match &self.rows {
            DerivedRows::Plans(plans) => plans,
            DerivedRows::Series(_) => &[],
        }
    }

    pub fn plans_mut(&mut self) -> &mut [Plan] {
        match &mut self.rows {
            DerivedRows::Plans(plans) => plans,
            DerivedRows::Series(_) => &mut [],
        }
    }
}
