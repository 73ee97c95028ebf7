//! Binds a whole SELECT, clause by clause: resolves its names, checks its types and builds its plan.
//!
//! A *relation* is a table in FROM. Bound expressions read *slots*, which are numbered places for the values of
//! columns, group keys and aggregates. The conditions of WHERE and ON are kept apart until [`Plan::prepare`]
//! decides where each is cheapest to test: as a time window, on devices, on rows or in the join.

use sqlparser::ast::{self, GroupByExpr, OrderByKind, SelectItem, SelectItemQualifiedWildcardKind};
use weir_cdm::decimal::Rounding;

use super::bind::Binder;
use super::clauses::{ResultClauses, SEE_THE_MANUAL, check_select, plain_wildcard, sort_key};
use super::column_names::postgres_name;
use super::scope::{Name, parts_of, without_schema};
use super::state::Client;
use super::typed::TypedExpr;
use crate::error::{QueryError, Result, invalid, unsupported};
use crate::expr::Expr;
use crate::plan::{Derived, Field, Function, Link, Output, Plan, Relation, Slot, SortKey};
use crate::source::Measure;
use crate::value::Type;

const MAX_COLUMNS: usize = 2000;

type Columns = Vec<(String, TypedExpr)>;

impl Binder {
    pub fn select(&mut self, select: &ast::Select, clauses: ResultClauses<'_>) -> Result<Plan> {
        check_select(select)?;
        self.select.named_windows.clone_from(&select.named_window);
        self.scope.has_item_columns = self.statement.lists_items;
        self.no_aggregates_in = Some("WHERE or ON");
        let mut plan = Plan { links: self.tables(select)?, ..Plan::default() };
        self.scope.merge_only_table();
        plan.conditions
            .extend(select.selection.as_ref().map(|filter| self.bind_as(filter, Type::Boolean)).transpose()?);

        self.no_aggregates_in = None;
        let columns = self.select_list(&select.projection)?;
        self.no_aggregates_in = Some("GROUP BY");
        let keys = self.group_by(&select.group_by, &columns)?;
        self.no_aggregates_in = None;
        // From here on, an expression may use the names of the selected columns.
        self.aliases = columns.clone();
        self.select.is_in_having = true;
        plan.having = select.having.as_ref().map(|having| self.bind_as(having, Type::Boolean)).transpose()?;
        self.select.is_in_having = false;
        if plan.having.iter().any(|having| self.reads_other_rows(having)) {
            return invalid(
                "HAVING comes before window functions and gap filling; select them in a subquery, and filter that",
            );
        }
        if let Some(ast::Distinct::On(keys)) = &select.distinct {
            plan.distinct_on =
                keys.iter().map(|key| self.column_or_expression(key, &columns)).collect::<Result<_>>()?;
        }
        self.finish(plan, columns, keys, select.distinct == Some(ast::Distinct::Distinct), clauses)
    }

    /// Binds `SELECT *` or `SELECT DISTINCT *` of a table.
    pub fn select_all(
        &mut self,
        table: Derived,
        is_distinct: bool,
        clauses: ResultClauses<'_>,
    ) -> Result<Plan> {
        self.scope.relations.push((table.name.clone(), Relation::Derived(table)));
        let mut columns = Vec::new();
        self.expand(0, &mut columns);
        self.finish(
            Plan { links: vec![Link::default()], ..Plan::default() },
            columns,
            Vec::new(),
            is_distinct,
            clauses,
        )
    }

    /// Binds ORDER BY and LIMIT, and moves everything that has been bound into the plan.
    fn finish(
        &mut self,
        mut plan: Plan,
        columns: Columns,
        mut keys: Vec<TypedExpr>,
        is_distinct: bool,
        clauses: ResultClauses<'_>,
    ) -> Result<Plan> {
        plan.order = self.order_by(clauses.order_by, &columns)?;
        plan.limit = clauses.limit.map(|limit| self.row_count(limit)).transpose()?;
        plan.offset = clauses.offset.map(|offset| self.row_count(offset)).transpose()?.unwrap_or(0);
        let leading = plan.order.iter().take_while(|sort| plan.distinct_on.contains(&sort.expr)).count();
        if leading < plan.order.len()
            && plan.distinct_on.iter().any(|key| plan.order[..leading].iter().all(|sort| sort.expr != *key))
        {
            return invalid("ORDER BY must begin with the expressions of DISTINCT ON");
        }
        plan.gap_fill = self.gap_fill(&keys, &plan.conditions)?;
        plan.grouped = !keys.is_empty() || !self.aggregates.is_empty() || plan.having.is_some();
        // Groups differ in their keys, so with all of those selected there is nothing to remove.
        let selects_keys =
            plan.grouped && keys.iter().all(|key| columns.iter().any(|(_, typed)| typed.expr == key.expr));
        let is_distinct = is_distinct && !selects_keys;
        if is_distinct && (plan.grouped || !self.select.windows.is_empty()) {
            plan.distinct_on = columns.iter().map(|(_, typed)| typed.expr.clone()).collect();
        } else if is_distinct {
            keys = columns.iter().map(|(_, typed)| typed.clone()).collect();
            plan.grouped = true;
        }
        if !plan.grouped && plan.order.is_empty() && self.is_outermost_query() && plan.distinct_on.is_empty()
        {
            plan.order.extend(self.order_of_arrival());
        }
        plan.pick_time = self.pick_time()?;
        plan.windows = std::mem::take(&mut self.select.windows);
        plan.outputs =
            columns.into_iter().map(|(name, TypedExpr { expr, kind })| Output { name, expr, kind }).collect();
        if plan.grouped {
            plan.result_exprs_mut().try_for_each(|expr| self.rewrite_over_groups(expr, &keys))?;
        }
        plan.keys = keys.into_iter().map(|key| key.expr).collect();
        plan.aggregates = std::mem::take(&mut self.aggregates);
        plan.lists_items = self.statement.lists_items;
        Ok(std::mem::take(&mut self.scope).into_plan(plan))
    }

    fn is_outermost_query(&self) -> bool {
        self.statement.enclosing.is_empty()
    }

    fn reads_other_rows(&self, expr: &Expr) -> bool {
        expr.reads(&mut |slot| matches!(self.scope.slots[slot].field, Field::Window(_) | Field::Filled))
    }

    /// Notes the time by which a call of `first` or `last` picks its row.
    pub fn pick_by(&mut self, time: &ast::Expr) -> Result<()> {
        let TypedExpr { expr, kind } = self.bind(time, None)?;
        if !kind.is_on_calendar() {
            return invalid(format!(
                "first and last pick by a time, which {time} is not; write them as in first(flow, time)"
            ));
        }
        if self.select.pick_time.replace(expr.clone()).is_some_and(|known| known != expr) {
            return unsupported("first and last by different times in one query", "use a subquery for each");
        }
        Ok(())
    }

    /// Returns [`Plan::pick_time`]. Unless a call has named it, it is the column `time`.
    fn pick_time(&mut self) -> Result<Option<Expr>> {
        let picks = self
            .aggregates
            .iter()
            .any(|aggregate| matches!(aggregate.function, Function::First | Function::Last));
        if picks && self.select.pick_time.is_none() && !self.statement.is_simple {
            let time = ast::Ident::new("time");
            if self.scope.lookup(std::slice::from_ref(&time)).is_err() {
                return invalid(
                    "first and last need to be told the time to pick by here, as in last(p.flow, p.time)",
                );
            }
            self.aliases.clear();
            self.pick_by(&ast::Expr::Identifier(time))?;
        }
        Ok(self.select.pick_time.take())
    }

    /// Returns whether columns are named as PostgreSQL names them, which makes them easy to refer to.
    fn has_postgres_names(&self) -> bool {
        self.statement.client == Client::Postgres || !self.is_outermost_query()
    }

    /// Returns the name and the expression of each selected column.
    fn select_list(&mut self, items: &[SelectItem]) -> Result<Columns> {
        let mut columns = Vec::new();
        for item in items {
            match item {
                SelectItem::ExprWithAlias { expr, alias } => {
                    let is_folded = self.statement.client == Client::Postgres && alias.quote_style.is_none();
                    let name = if is_folded { alias.value.to_lowercase() } else { alias.value.clone() };
                    columns.push((name, self.bind(expr, None)?));
                }
                SelectItem::UnnamedExpr(expr) => {
                    let typed = self.bind(expr, None)?;
                    let column = match expr {
                        ast::Expr::Identifier(name) => self.scope.lookup(std::slice::from_ref(name)).ok(),
                        ast::Expr::CompoundIdentifier(parts) => self.scope.lookup(parts).ok(),
                        _ => None,
                    };
                    let name = match column {
                        Some(mut found) => found.swap_remove(0).name,
                        None if self.has_postgres_names() => postgres_name(expr),
                        None => expr.to_string(),
                    };
                    columns.push((name, typed));
                }
                SelectItem::Wildcard(options) if !self.scope.relations.is_empty() => {
                    plain_wildcard(options)?;
                    for relation in 0..self.scope.relations.len() {
                        let first = columns.len();
                        self.expand(relation, &mut columns);
                        if self.has_postgres_names() {
                            let own = columns.split_off(first).into_iter();
                            columns.extend(own.filter_map(|(name, typed)| {
                                self.scope.once_for_using(relation, name, typed)
                            }));
                        }
                    }
                }
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
                    plain_wildcard(options)?;
                    let name = Name::new(without_schema(&parts_of(name)));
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
    fn expand(&mut self, relation: usize, columns: &mut Columns) {
        let mut all = self.scope.columns(relation);
        all.truncate(MAX_COLUMNS + 1);
        // A PostgreSQL client expects the columns that the catalog lists, where a measure with numbers and text is one.
        if self.statement.client == Client::Postgres && self.is_outermost_query() {
            let numbers: Vec<_> =
                all.iter().filter(|slot| slot.is_measure() && slot.kind == Type::Number).cloned().collect();
            all.retain(|slot| {
                slot.kind != Type::Text || !numbers.contains(&Slot { kind: Type::Number, ..slot.clone() })
            });
        }
        for slot in all {
            let name = match &self.scope.relations[..] {
                several @ [_, _, ..] if !self.has_postgres_names() => {
                    format!("{}.{}", several[relation].0, slot.name)
                }
                _ => slot.name.clone(),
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
                |typed: &TypedExpr| typed.expr.reads(&mut |slot| self.scope.slots[slot].field.is_computed());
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
        for term in terms {
            let sort = sort_key(term, self.column_or_expression(&term.expr, columns)?)?;
            if order.iter().all(|known| known.expr != sort.expr) {
                order.push(sort);
            }
        }
        Ok(order)
    }

    fn column_or_expression(&mut self, expr: &ast::Expr, columns: &[(String, TypedExpr)]) -> Result<Expr> {
        match selected_column(expr, columns)? {
            Some(column) => Ok(column.expr.clone()),
            None => Ok(self.bind(expr, None)?.expr),
        }
    }

    /// Returns the order by time if the only table is a verbatim stream, whose rows are listed as they arrived.
    /// The store has them by device, and in the order in which their frames were delivered.
    fn order_of_arrival(&mut self) -> Option<SortKey> {
        let [(_, Relation::Stream(table))] = &self.scope.relations[..] else { return None };
        if table.measures.is_empty() || !table.measures.iter().all(Measure::is_payload) {
            return None;
        }
        Some(SortKey::ascending(self.scope.slot(Slot::time(0)).expr))
    }

    fn row_count(&mut self, expr: &ast::Expr) -> Result<usize> {
        let number = self.constant(expr, Type::Number)?;
        if number.sign().is_lt() || number != number.round(0, Rounding::Down) {
            return invalid(format!("LIMIT and OFFSET take whole numbers from 0 up, not {number}"));
        }
        Ok(usize::try_from(number.to_integer(Rounding::Down)).unwrap_or(usize::MAX))
    }

    /// Returns the slot that has a group's value of the key at this index.
    pub fn key_slot(&mut self, index: usize, keys: &[TypedExpr]) -> usize {
        // A key belongs to no one table, so its relation is a placeholder.
        let slot = Slot {
            relation: 0,
            name: format!("key {}", index + 1),
            field: Field::Key(index),
            kind: keys[index].kind,
        };
        self.scope.slot(slot).expr.slots()[0]
    }

    /// Rewrites an expression to read only a group's keys and aggregates. Fails if it needs any other column.
    fn rewrite_over_groups(&mut self, expr: &mut Expr, keys: &[TypedExpr]) -> Result<()> {
        if let Some(index) = keys.iter().position(|key| key.expr == *expr || key.expr.undeclared() == expr) {
            *expr = Expr::Slot(self.key_slot(index, keys));
            return Ok(());
        }
        match expr {
            Expr::Slot(slot) if !self.scope.slots[*slot].field.is_computed() => invalid(format!(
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
