//! Translates queries: WITH, set operations, the clauses of SELECT, and the order and the limit.

use anyhow::{Context, Result, ensure};
use pgwire::api::Type;
use sqlparser::ast::{
    AccessExpr, Cte, Distinct, Expr, GroupByExpr, LimitClause, OrderByExpr, OrderByKind, Query, Select,
    SelectItem, SelectItemQualifiedWildcardKind, SetExpr, SetOperator, SetQuantifier, Value, Values,
};

use super::super::types;
use super::{Column, Rows, Scope, Translator, WithTable, last_part, name_of, unsupported};

impl Translator {
    pub(super) fn query(&mut self, query: &Query) -> Result<Rows> {
        if !query.locks.is_empty() {
            return unsupported("FOR UPDATE or FOR SHARE");
        }
        let outer_tables = self.with_tables.len();
        let mut definitions = Vec::new();
        if let Some(with) = &query.with {
            for table in &with.cte_tables {
                definitions.push(self.nested(|this| this.with_table(table, with.recursive))?);
            }
        }
        let with = clause("WITH RECURSIVE", &definitions);
        let order = match query.order_by.as_ref().map(|order| &order.kind) {
            None => &[][..],
            Some(OrderByKind::Expressions(keys)) => keys,
            Some(OrderByKind::All(_)) => return unsupported("ORDER BY ALL"),
        };
        let Rows { sql, columns } = self.body(&query.body, order)?;
        let sql = format!("{with} {sql} {}", self.limit(query)?);
        self.with_tables.truncate(outer_tables);
        self.spend(sql.len())?;
        Ok(Rows { sql, columns })
    }

    fn with_table(&mut self, table: &Cte, recursive: bool) -> Result<String> {
        let (alias, work_before) = (self.new_alias(), self.work_bytes);
        let define = |mut columns: Vec<(String, Type)>, work_bytes| {
            for ((name, _), new) in columns.iter_mut().zip(&table.alias.columns) {
                *name = name_of(&new.name);
            }
            WithTable {
                name: name_of(&table.alias.name),
                rows: Rows { sql: alias.clone(), columns },
                work_bytes,
            }
        };
        // The first part of a recursive table gives the columns that the second part reads.
        if let (true, SetExpr::SetOperation { left, .. }) = (recursive, &*table.query.body) {
            let columns = self.body(left, &[])?.columns;
            self.with_tables.push(define(columns, 0));
        }
        let rows = self.query(&table.query)?;
        self.with_tables.push(define(rows.columns, self.work_bytes - work_before));
        Ok(format!("{alias} AS ({})", rows.sql))
    }

    /// There is always an OFFSET, because it stops SQLite from copying a subquery's expressions into each place
    /// that reads them, which can take exponential time.
    fn limit(&mut self, query: &Query) -> Result<String> {
        let (mut limit, offset) = match &query.limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, .. }) => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => return unsupported(other),
        };
        let one = Expr::value(Value::Number("1".into(), false));
        match &query.fetch {
            Some(fetch) if fetch.with_ties || fetch.percent => return unsupported(fetch),
            Some(fetch) => limit = Some(fetch.quantity.as_ref().unwrap_or(&one)),
            None => {}
        }
        let mut count = |count: Option<&Expr>, default: &str| -> Result<String> {
            let Some(count) = count else { return Ok(default.to_owned()) };
            Ok(format!("coalesce({}, {default})", self.expr_as(count, &Type::INT8)?.sql))
        };
        Ok(format!("LIMIT {} OFFSET {}", count(limit, "-1")?, count(offset, "0")?))
    }

    fn body(&mut self, body: &SetExpr, order: &[OrderByExpr]) -> Result<Rows> {
        let mut rows = match body {
            SetExpr::Select(select) => return self.nested(|this| this.select(select, order)),
            SetExpr::Query(query) => enclose(self.nested(|this| this.query(query))?),
            SetExpr::Values(values) => self.values(values)?,
            SetExpr::SetOperation { op, set_quantifier, left, right } => {
                let operator = match (op, set_quantifier) {
                    (SetOperator::Union, SetQuantifier::All) => "UNION ALL",
                    (SetOperator::Union, SetQuantifier::None | SetQuantifier::Distinct) => "UNION",
                    (SetOperator::Except, SetQuantifier::None | SetQuantifier::Distinct) => "EXCEPT",
                    (SetOperator::Intersect, SetQuantifier::None | SetQuantifier::Distinct) => "INTERSECT",
                    _ => return unsupported(format!("{op} {set_quantifier}")),
                };
                self.nested(|this| this.set_operation(left, operator, right))?
            }
            other => return unsupported(other),
        };
        let mut keys = Vec::new();
        for key in order {
            let index = output_index(&key.expr, rows.columns.iter().map(|(name, _)| name))?.context(
                "ORDER BY after UNION takes only the names or the numbers of the result's columns",
            )?;
            keys.push(format!("{} {}", index + 1, direction(key)));
        }
        rows.sql += &clause("ORDER BY", &keys);
        Ok(rows)
    }

    fn set_operation(&mut self, left: &SetExpr, operator: &str, right: &SetExpr) -> Result<Rows> {
        let Rows { sql, mut columns } = self.body(left, &[])?;
        let mut second = self.body(right, &[])?;
        // SQLite gives every set operator the same precedence.
        if matches!(right, SetExpr::SetOperation { .. }) {
            second = enclose(second);
        }
        ensure!(
            columns.len() == second.columns.len(),
            "both sides of {operator} need the same number of columns"
        );
        for ((_, kind), (_, other)) in columns.iter_mut().zip(&second.columns) {
            if *other != Type::UNKNOWN {
                *kind = types::common([&*kind, other]);
            }
        }
        Ok(Rows { sql: format!("{sql} {operator} {}", second.sql), columns })
    }

    fn values(&mut self, values: &Values) -> Result<Rows> {
        let width = values.rows.first().map_or(0, Vec::len);
        ensure!(values.rows.iter().all(|row| row.len() == width), "the rows of VALUES need the same length");
        let mut rows = vec![Vec::new(); values.rows.len()];
        let (mut columns, mut outputs) = (Vec::new(), Vec::new());
        for index in 0..width {
            let cells = self.exprs(values.rows.iter().map(|row| &row[index]))?;
            let (cells, kind) = self.unify(cells)?;
            for (row, cell) in rows.iter_mut().zip(cells) {
                row.push(cell.sql);
            }
            columns.push((format!("column{}", index + 1), kind));
            outputs.push(format!("meter(column{}) AS c{index}", index + 1));
        }
        let rows: Vec<_> = rows.iter().map(|row| format!("({})", row.join(", "))).collect();
        Ok(Rows { sql: format!("SELECT {} FROM (VALUES {})", outputs.join(", "), rows.join(", ")), columns })
    }

    fn select(&mut self, select: &Select, order: &[OrderByExpr]) -> Result<Rows> {
        let distinct = match &select.distinct {
            _ if select.into.is_some() => return unsupported("SELECT INTO"),
            None => "",
            Some(Distinct::Distinct) => "DISTINCT",
            Some(Distinct::On(_)) => return unsupported("DISTINCT ON"),
        };
        let set_alias = self.new_alias();
        self.scopes.push(Scope { set_alias, ..Scope::default() });
        let mut tables = self.tables(&select.from)?;
        let outputs = self.projection(&select.projection)?;
        let mut conditions = Vec::from_iter(self.condition(select.selection.as_ref())?);
        let groups = self.groups(&select.group_by, &outputs)?;
        let having = Vec::from_iter(self.condition(select.having.as_ref())?);
        let mut keys = Vec::new();
        for key in order {
            let value = match output_index(&key.expr, outputs.iter().map(|column| &column.name))? {
                Some(index) => (index + 1).to_string(),
                None => self.expr(&key.expr)?.metered(),
            };
            keys.push(format!("{value} {}", direction(key)));
        }
        let Scope { read, keeps_rows, sets, set_alias, .. } = self.scopes.pop().unwrap_or_default();
        if !sets.is_empty() {
            let lengths: Vec<_> =
                sets.iter().map(|set| format!("coalesce(json_array_length({set}), 0)")).collect();
            tables.push(format!("json_each(series(1, max(0, {}), 1)) AS {set_alias}", lengths.join(", ")));
        }
        if (keeps_rows || !groups.is_empty()) && !read.is_empty() {
            conditions.push(format!("meter(true, {})", Vec::from_iter(read).join(", ")));
        }
        let list: Vec<_> = (outputs.iter().enumerate())
            .map(|(index, column)| format!("{} AS c{index}", column.value.metered()))
            .collect();
        let condition = (!conditions.is_empty()).then(|| conditions.join(" AND "));
        let clauses = [
            clause(&format!("SELECT {distinct}"), &list),
            clause("FROM", &tables),
            clause("WHERE", condition.as_slice()),
            clause("GROUP BY", &groups),
            clause("HAVING", &having),
            clause("ORDER BY", &keys),
        ];
        let columns = outputs.into_iter().map(|column| (column.name, column.value.kind)).collect();
        Ok(Rows { sql: clauses.concat(), columns })
    }

    pub(super) fn condition(&mut self, condition: Option<&Expr>) -> Result<Option<String>> {
        condition.map(|condition| Ok(self.expr_as(condition, &Type::BOOL)?.sql)).transpose()
    }

    fn projection(&mut self, items: &[SelectItem]) -> Result<Vec<Column>> {
        let mut outputs = Vec::new();
        for item in items {
            match item {
                SelectItem::UnnamedExpr(expr) => {
                    let name = column_name(expr).unwrap_or_else(|| fallback_name(expr));
                    outputs.push(Column::new(name, self.expr(expr)?));
                }
                SelectItem::ExprWithAlias { expr, alias } => {
                    outputs.push(Column::new(name_of(alias), self.expr(expr)?));
                }
                SelectItem::Wildcard(_) => outputs.extend(self.wildcard(None)?),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
                    outputs.extend(self.wildcard(Some(&last_part(name)))?);
                }
                SelectItem::QualifiedWildcard(..) => return unsupported(item),
            }
        }
        Ok(outputs)
    }

    /// In GROUP BY, unlike ORDER BY, a column of FROM hides a column of the result.
    fn groups(&mut self, groups: &GroupByExpr, outputs: &[Column]) -> Result<Vec<String>> {
        let GroupByExpr::Expressions(groups, _) = groups else { return unsupported(groups) };
        let mut keys = Vec::new();
        for group in groups {
            let is_input =
                matches!(group, Expr::Identifier(name) if self.column(None, &name_of(name)).is_ok());
            let key = match output_index(group, outputs.iter().map(|column| &column.name))? {
                Some(index) if !is_input => outputs[index].value.clone(),
                _ => self.expr(group)?,
            };
            self.spend(key.sql.len())?;
            keys.push(key.metered());
        }
        Ok(keys)
    }
}

/// Returns a clause with its list, or nothing if the list is empty.
pub(super) fn clause(keyword: &str, list: &[String]) -> String {
    if list.is_empty() { String::new() } else { format!(" {keyword} {}", list.join(", ")) }
}

/// PostgreSQL sorts NULL as the greatest value, and SQLite as the least.
pub(super) fn direction(key: &OrderByExpr) -> String {
    let descending = key.options.asc == Some(false);
    let nulls = if key.options.nulls_first.unwrap_or(descending) { "FIRST" } else { "LAST" };
    format!("{} NULLS {nulls}", if descending { "DESC" } else { "ASC" })
}

fn enclose(rows: Rows) -> Rows {
    Rows { sql: format!("SELECT * FROM ({})", rows.sql), ..rows }
}

/// Returns the index of the result's column that a key names or numbers.
fn output_index<'a>(
    key: &Expr,
    mut names: impl ExactSizeIterator<Item = &'a String>,
) -> Result<Option<usize>> {
    match key {
        Expr::Identifier(ident) => Ok(names.position(|name| *name == name_of(ident))),
        Expr::Value(literal) if matches!(literal.value, Value::Number(..)) => {
            let position = literal.to_string().parse::<usize>().unwrap_or(0);
            ensure!((1..=names.len()).contains(&position), "position {literal} is not in the select list");
            Ok(Some(position - 1))
        }
        _ => Ok(None),
    }
}

/// Returns the name that PostgreSQL takes from a column or a function in the expression.
fn column_name(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Identifier(name) => Some(name_of(name)),
        Expr::CompoundIdentifier(parts) => parts.last().map(name_of),
        Expr::CompoundFieldAccess { root, access_chain } => {
            let field = access_chain.iter().rev().find_map(|access| match access {
                AccessExpr::Dot(field) => column_name(field),
                AccessExpr::Subscript(_) => None,
            });
            field.or_else(|| column_name(root))
        }
        Expr::Function(function) => Some(last_part(&function.name)),
        Expr::Nested(expr) | Expr::Cast { expr, .. } | Expr::Collate { expr, .. } => column_name(expr),
        Expr::Case { else_result, .. } => column_name(else_result.as_ref()?),
        Expr::Subquery(query) => match query.body.as_select()?.projection.first()? {
            SelectItem::UnnamedExpr(expr) => column_name(expr),
            SelectItem::ExprWithAlias { alias, .. } => Some(name_of(alias)),
            _ => None,
        },
        Expr::Array(_) => Some("array".into()),
        Expr::Exists { negated: false, .. } => Some("exists".into()),
        Expr::Substring { shorthand, .. } => Some(if *shorthand { "substr" } else { "substring" }.into()),
        Expr::Position { .. } => Some("position".into()),
        Expr::Trim { trim_where, .. } => Some(super::expr::trim_function(trim_where.as_ref()).into()),
        _ => None,
    }
}

fn fallback_name(expr: &Expr) -> String {
    match expr {
        Expr::Nested(expr) => fallback_name(expr),
        Expr::Cast { data_type, .. } => types::by_name(&data_type.to_string())
            .map(|kind| kind.name().trim_start_matches('_').to_owned())
            .unwrap_or_default(),
        Expr::Case { .. } => "case".into(),
        _ => "?column?".into(),
    }
}
