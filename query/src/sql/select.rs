//! Binds a whole SELECT, clause by clause: resolves its names, checks its types and builds its plan.
//!
//! A *relation* is a table in FROM. Bound expressions read *slots*, which are numbered places for the values of
//! columns, group keys and aggregates. The conditions of WHERE and ON are kept apart until [`Plan::arrange`]
//! decides where each is cheapest to test: as a time window, on devices, on rows or in the join.

use sqlparser::ast::{
    self, GroupByExpr, LimitClause, OrderByKind, SelectItem, SelectItemQualifiedWildcardKind,
};
use weir_cdm::decimal::Rounding;

use super::bind::{Binder, SEE_THE_MANUAL};
use super::clauses::{plain_select, plain_wildcard, refuse};
use super::scope::Name;
use super::typed::TypedExpr;
use crate::error::{QueryError, Result, invalid, unsupported};
use crate::expr::Expr;
use crate::options::Options;
use crate::plan::{Field, Output, Plan, Relation, Slot, SortKey};
use crate::source::{DataSource, Measure};
use crate::value::Type;

const MAX_COLUMNS: usize = 2000;

/// Returns the plan of a query, ready to run.
pub fn plan(query: &ast::Query, source: &dyn DataSource, options: &Options<'_>) -> Result<Plan> {
    let (mut plan, conditions) = bind(query, source, options)?;
    plan.arrange(conditions, options.window.clone())?;
    Ok(plan)
}

/// Returns a plan that can still be changed, and the conditions that [`Plan::arrange`] has yet to place in
/// it.
pub fn bind(query: &ast::Query, source: &dyn DataSource, options: &Options<'_>) -> Result<(Plan, Vec<Expr>)> {
    let select = plain_select(query)?;
    let mut binder = Binder::new(options.now);
    binder.no_aggregates_in = Some("WHERE or ON");
    let mut conditions = binder.tables(select, source)?;
    conditions
        .extend(select.selection.as_ref().map(|filter| binder.bind_as(filter, Type::Boolean)).transpose()?);

    binder.no_aggregates_in = None;
    let columns = binder.select_list(&select.projection)?;
    binder.no_aggregates_in = Some("GROUP BY");
    let mut keys = binder.group_by(&select.group_by, &columns)?;
    binder.no_aggregates_in = None;
    // From here on, an expression may use the names of the selected columns.
    binder.aliases = columns.clone();
    let mut having =
        select.having.as_ref().map(|having| binder.bind_as(having, Type::Boolean)).transpose()?;
    let mut order = binder.order_by(query.order_by.as_ref(), &columns)?;
    let (limit, offset) = binder.limit(query.limit_clause.as_ref())?;

    let mut grouped = !keys.is_empty() || !binder.aggregates.is_empty() || having.is_some();
    if select.distinct.is_some() {
        refuse(&[(grouped, "SELECT DISTINCT together with aggregates or GROUP BY")])?;
        keys = columns.iter().map(|(_, typed)| typed.clone()).collect();
        grouped = true;
    }
    if !grouped && order.is_empty() {
        order.extend(binder.order_of_arrival());
    }
    let mut outputs: Vec<_> =
        columns.into_iter().map(|(name, TypedExpr { expr, kind })| Output { name, expr, kind }).collect();
    if grouped {
        let exprs = outputs.iter_mut().map(|output| &mut output.expr);
        for expr in exprs.chain(&mut having).chain(order.iter_mut().map(|sort| &mut sort.expr)) {
            binder.rewrite_over_groups(expr, &keys)?;
        }
    }
    let (table_aliases, relations) = binder.scope.relations.into_iter().unzip();
    let plan = Plan {
        aliases: table_aliases,
        relations,
        slots: binder.scope.slots,
        // `Plan::arrange` fills in these two: how each stream is scanned, and how two streams are joined.
        sides: Vec::new(),
        join: None,
        grouped,
        keys: keys.into_iter().map(|key| key.expr).collect(),
        aggregates: binder.aggregates,
        having,
        outputs,
        order,
        limit,
        offset,
    };
    Ok((plan, conditions))
}

impl Binder {
    /// Returns the name and the expression of each selected column.
    fn select_list(&mut self, items: &[SelectItem]) -> Result<Vec<(String, TypedExpr)>> {
        let mut columns = Vec::new();
        for item in items {
            match item {
                SelectItem::ExprWithAlias { expr, alias } => {
                    columns.push((alias.value.clone(), self.bind(expr, None)?))
                }
                SelectItem::UnnamedExpr(expr) => {
                    let typed = self.bind(expr, None)?;
                    let name = match (expr, &typed.expr) {
                        (ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_), Expr::Slot(slot)) => {
                            self.scope.slots[*slot].name.clone()
                        }
                        _ => expr.to_string(),
                    };
                    columns.push((name, typed));
                }
                SelectItem::Wildcard(options) if !self.scope.relations.is_empty() => {
                    plain_wildcard(options)?;
                    for relation in 0..self.scope.relations.len() {
                        self.expand(relation, &mut columns);
                    }
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    plain_wildcard(options)?;
                    let name = Name::of_object(name);
                    let Some(relation) = self.scope.relation(&name)? else {
                        let known = self.scope.relations.iter().map(|(alias, _)| alias.clone()).collect();
                        return Err(QueryError::UnknownTable { name: name.text, known });
                    };
                    self.expand(relation, &mut columns);
                }
                _ => return invalid(format!("{item} needs a table; add FROM")),
            }
            if columns.len() > MAX_COLUMNS {
                return Err(QueryError::Limit {
                    limit: MAX_COLUMNS,
                    unit: "columns",
                    remedy: "name those you need",
                });
            }
        }
        Ok(columns)
    }

    /// Adds the columns that `*` selects of a relation.
    fn expand(&mut self, relation: usize, columns: &mut Vec<(String, TypedExpr)>) {
        for slot in self.scope.columns(relation).into_iter().take(MAX_COLUMNS + 1) {
            let name = match &self.scope.relations[..] {
                [_] => slot.name.clone(),
                several => format!("{}.{}", several[relation].0, slot.name),
            };
            columns.push((name, self.scope.slot(slot)));
        }
    }

    fn group_by(
        &mut self,
        group_by: &GroupByExpr,
        columns: &[(String, TypedExpr)],
    ) -> Result<Vec<TypedExpr>> {
        let exprs = match group_by {
            GroupByExpr::Expressions(exprs, modifiers) if modifiers.is_empty() => exprs,
            _ => return unsupported(group_by.to_string(), "list the columns"),
        };
        let mut keys = Vec::new();
        for expr in exprs {
            let aggregated =
                |typed: &TypedExpr| typed.expr.reads(&mut |slot| self.scope.slots[slot].is_aggregate());
            let key = match selected_column(expr, columns)? {
                Some(column) if !aggregated(column) => column.clone(),
                Some(_) if matches!(expr, ast::Expr::Value(_)) => {
                    return invalid(format!(
                        "GROUP BY {expr} names an aggregate; group by the other columns"
                    ));
                }
                _ => self.bind(expr, None)?,
            };
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
        Ok(keys)
    }

    fn order_by(
        &mut self,
        order_by: Option<&ast::OrderBy>,
        columns: &[(String, TypedExpr)],
    ) -> Result<Vec<SortKey>> {
        let terms = match order_by {
            None => return Ok(Vec::new()),
            Some(ast::OrderBy { kind: OrderByKind::Expressions(terms), interpolate: None }) => terms,
            Some(other) => return unsupported(other.to_string(), SEE_THE_MANUAL),
        };
        let mut order: Vec<SortKey> = Vec::new();
        for ast::OrderByExpr { expr, options, with_fill } in terms {
            refuse(&[(with_fill.is_some(), "WITH FILL")])?;
            let expr = match selected_column(expr, columns)? {
                Some(column) => column.expr.clone(),
                None => self.bind(expr, None)?.expr,
            };
            let descending = options.asc == Some(false);
            if order.iter().all(|sort| sort.expr != expr) {
                order.push(SortKey {
                    expr,
                    descending,
                    nulls_first: options.nulls_first.unwrap_or(descending),
                });
            }
        }
        Ok(order)
    }

    /// Returns the order by time if the only table is a verbatim stream, whose rows are listed as they arrived.
    /// The store has them by device, and in the order in which their frames were delivered.
    fn order_of_arrival(&mut self) -> Option<SortKey> {
        let [(_, Relation::Stream(table))] = &self.scope.relations[..] else { return None };
        if table.measures.is_empty() || !table.measures.iter().all(Measure::is_payload) {
            return None;
        }
        let time = self.scope.columns(0).into_iter().find(|slot| slot.field == Field::Time)?;
        Some(SortKey { expr: self.scope.slot(time).expr, descending: false, nulls_first: false })
    }

    /// Returns the LIMIT, if there is one, and the OFFSET.
    fn limit(&mut self, clause: Option<&LimitClause>) -> Result<(Option<usize>, usize)> {
        let (limit, offset) = match clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => return unsupported(other.to_string().trim(), "write LIMIT and OFFSET"),
        };
        let mut count = |expr: &ast::Expr| {
            let number = self.constant(expr, Type::Number)?;
            if number.sign().is_lt() || number != number.round(0, Rounding::Down) {
                return invalid(format!("LIMIT and OFFSET take whole numbers from 0 up, not {number}"));
            }
            Ok(usize::try_from(number.to_integer(Rounding::Down)).unwrap_or(usize::MAX))
        };
        Ok((limit.map(&mut count).transpose()?, offset.map(&mut count).transpose()?.unwrap_or(0)))
    }

    /// Rewrites an expression to read only a group's keys and aggregates. Fails if it needs any other column.
    fn rewrite_over_groups(&mut self, expr: &mut Expr, keys: &[TypedExpr]) -> Result<()> {
        if let Some(index) = keys.iter().position(|key| key.expr == *expr) {
            let slot = Slot {
                // A key belongs to no one table, so this is a placeholder.
                relation: 0,
                name: format!("key {}", index + 1),
                field: Field::Key(index),
                kind: keys[index].kind,
            };
            *expr = self.scope.slot(slot).expr;
            return Ok(());
        }
        match expr {
            Expr::Slot(slot) if !self.scope.slots[*slot].is_aggregate() => invalid(format!(
                "\"{0}\" has many values in a group; add it to GROUP BY, or aggregate it as in last({0})",
                self.scope.slots[*slot].name
            )),
            Expr::Call(_, arguments) => {
                arguments.iter_mut().try_for_each(|argument| self.rewrite_over_groups(argument, keys))
            }
            // Constants and aggregates already have one value for each group.
            _ => Ok(()),
        }
    }
}

/// Returns the column of the select list that a position or a bare name stands for, if any.
fn selected_column<'a>(
    expr: &ast::Expr,
    columns: &'a [(String, TypedExpr)],
) -> Result<Option<&'a TypedExpr>> {
    match expr {
        ast::Expr::Value(value) => {
            match value
                .to_string()
                .parse::<usize>()
                .ok()
                .and_then(|position| columns.get(position.checked_sub(1)?))
            {
                Some((_, column)) => Ok(Some(column)),
                None => invalid(format!(
                    "{value} is not a position in the select list; write a column, or a number from 1 to {}",
                    columns.len()
                )),
            }
        }
        ast::Expr::Identifier(name) => {
            let found =
                Name::new(std::slice::from_ref(name)).select(columns.iter().collect(), |column| &column.0)?;
            if found.windows(2).any(|pair| pair[0].1 != pair[1].1) {
                return invalid(format!(
                    "two columns are named {name}; use a position, or give them aliases"
                ));
            }
            Ok(found.first().map(|column| &column.1))
        }
        _ => Ok(None),
    }
}
