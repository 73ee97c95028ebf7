//! What the binder remembers: of the whole statement, of the SELECT that it is in, and of the queries around that.

use std::ops::Range;

use sqlparser::ast;
use weir_cdm::time::Time;

use super::scope::Scope;
use super::tables::Tables;
use super::typed::TypedExpr;
use crate::error::{QueryError, Result, invalid};
use crate::expr::Expr;
use crate::plan::{Aggregate, Derived, Subquery, WindowCall};
use crate::value::Type;

/// The most tables and subqueries in a statement, where a query of WITH counts each time that it is used. It also bounds
/// how deeply plans are nested, which are run by recursion.
const MAX_QUERY_PARTS: usize = 64;
const MAX_PARAMETERS: usize = u16::MAX as usize;

/// Whose conventions a statement follows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Client {
    /// A simple listing of a stream gives its items, and a column is named by its text.
    Weir,
    /// A stream's rows are always its readings, and columns are named as PostgreSQL names them.
    Postgres,
}

/// The part of the binder's state that lasts for the whole statement.
pub struct StatementState {
    pub tables: Tables,
    pub client: Client,
    /// As [`super::BoundStatement::is_simple`].
    pub is_simple: bool,
    /// Whether a stream's name stands for its items.
    pub lists_items: bool,
    /// The queries of WITH that are in scope, the innermost last, each with how many parts it has.
    pub definitions: Vec<(Derived, usize)>,
    /// The queries around the one that is being bound, the outermost first.
    pub enclosing: Vec<Enclosing>,
    /// What each [`crate::expr::Op::Outer`] stands for: a [`SelectState::number`], and an expression of that query.
    pub outer_references: Vec<(usize, Expr)>,
    pub subqueries: Vec<Subquery>,
    pub parts: usize,
    /// The number of inner queries that have been begun.
    pub inner_queries: usize,
    pub parameters: Vec<Option<Type>>,
}

/// What the expressions of one SELECT have left to be put in its plan, besides slots and aggregates.
#[derive(Default)]
pub struct SelectState {
    /// Tells the query from the others of the statement. The outermost is 0.
    pub number: usize,
    pub named_windows: Vec<ast::NamedWindowDefinition>,
    pub windows: Vec<WindowCall>,
    pub gap_fill: Option<GapFillCall>,
    /// As [`crate::plan::Plan::pick_time`].
    pub pick_time: Option<Expr>,
    pub is_in_having: bool,
}

/// A call of `time_bucket_gapfill`.
#[derive(PartialEq)]
pub struct GapFillCall {
    pub bucket: Expr,
    pub range: Range<Time>,
}

/// The state of a query whose binding waits for that of a query inside it.
pub struct Enclosing {
    pub scope: Scope,
    pub aggregates: Vec<Aggregate>,
    pub aliases: Vec<(String, TypedExpr)>,
    pub no_aggregates_in: Option<&'static str>,
    pub select: SelectState,
    pub columns: Visibility,
}

/// Whether an inner query may read the columns of the one directly around it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visibility {
    Visible,
    Hidden,
}

impl StatementState {
    pub fn count_parts(&mut self, parts: usize) -> Result<()> {
        self.parts += parts;
        if self.parts > MAX_QUERY_PARTS {
            return Err(QueryError::Limit {
                limit: MAX_QUERY_PARTS,
                unit: "tables and subqueries",
                remedy: "divide it",
            });
        }
        Ok(())
    }

    /// Notes the type that a parameter such as `$1` needs, if its place tells, and returns the type that it has there.
    pub fn note_parameter(&mut self, name: &str, wanted: Option<Type>) -> Result<Type> {
        let Some(number @ 1..=MAX_PARAMETERS) = name.strip_prefix('$').and_then(|number| number.parse().ok())
        else {
            return invalid(format!("{name} is not a parameter; write $1, $2 and so on"));
        };
        self.parameters.resize(self.parameters.len().max(number), None);
        let kind = wanted.or(self.parameters[number - 1]).unwrap_or(Type::Text);
        self.parameters[number - 1] = Some(kind);
        Ok(kind)
    }
}
