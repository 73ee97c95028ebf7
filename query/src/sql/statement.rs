//! Binds a whole statement.

use std::ops::ControlFlow;

use sqlparser::ast::{self, JoinOperator, SetExpr, TableFactor, visit_expressions};

use super::bind::Binder;
use super::parse::{Statement, parse};
use super::state::{Client, StatementState};
use super::tables::Tables;
use crate::error::Result;
use crate::options::Options;
use crate::plan::{Plan, Subquery};
use crate::source::DataSource;
use crate::value::Type;

/// A statement whose names and types are resolved.
pub struct BoundStatement {
    /// The outermost query, which has yet to be prepared.
    pub plan: Plan,
    pub subqueries: Vec<Subquery>,
    /// The type that each parameter needs, if the statement has any that were not given.
    pub parameters: Vec<Type>,
    /// Whether it is one SELECT of stored tables in inner joins, without window functions or DISTINCT ON.
    pub is_simple: bool,
}

pub fn bind(
    query: &ast::Query,
    tables: Tables,
    client: Client,
    options: &Options<'_>,
) -> Result<BoundStatement> {
    let is_simple = is_simple(query);
    let statement = StatementState {
        tables,
        client,
        is_simple,
        lists_items: is_simple && client == Client::Weir,
        definitions: Vec::new(),
        enclosing: Vec::new(),
        outer_references: Vec::new(),
        subqueries: Vec::new(),
        parts: 0,
        inner_queries: 0,
        parameters: Vec::new(),
    };
    let mut binder = Binder::new(options.now, statement);
    let plan = binder.query(query)?;
    let StatementState { subqueries, parameters, .. } = binder.statement;
    let parameters = parameters.into_iter().map(|kind| kind.unwrap_or(Type::Text)).collect();
    Ok(BoundStatement { plan, subqueries, parameters, is_simple })
}

/// Binds a statement of Weir's own clients. Returns `None` unless it is a query.
pub fn bind_select(
    sql: &str,
    source: &dyn DataSource,
    options: &Options<'_>,
) -> Result<Option<BoundStatement>> {
    let statement = parse(sql, Some(&[]), &options.limits)?;
    let Statement::Select(query) = &statement else { return Ok(None) };
    bind(query, Tables::load(&statement, source)?, Client::Weir, options).map(Some)
}

fn is_simple(query: &ast::Query) -> bool {
    let SetExpr::Select(select) = &*query.body else { return false };
    let is_stored = |factor: &TableFactor| matches!(factor, TableFactor::Table { args: None, .. });
    let is_inner = |join: &ast::Join| {
        matches!(
            join.join_operator,
            JoinOperator::Join(_) | JoinOperator::Inner(_) | JoinOperator::CrossJoin(_)
        )
    };
    let looks_at_other_rows = visit_expressions(query, |expr| match expr {
        ast::Expr::Function(ast::Function { over: Some(_), .. })
        | ast::Expr::Subquery(_)
        | ast::Expr::InSubquery { .. }
        | ast::Expr::Exists { .. } => ControlFlow::Break(()),
        _ => ControlFlow::Continue(()),
    });
    query.with.is_none()
        && !matches!(select.distinct, Some(ast::Distinct::On(_)))
        && select.from.iter().all(|table| {
            is_stored(&table.relation)
                && table.joins.iter().all(|join| is_stored(&join.relation) && is_inner(join))
        })
        && looks_at_other_rows.is_continue()
}
