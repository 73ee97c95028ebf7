//! Translates FROM, and resolves the names of columns.

use anyhow::{Context, Result, bail, ensure};
use pgwire::api::Type;
use sqlparser::ast::{JoinConstraint, JoinOperator, ObjectName, TableAlias, TableFactor, TableWithJoins};

use super::super::definitions::{self, PRIVATE_SCHEMA, Table};
use super::super::failure;
use super::{Column, Relation, Translator, Typed, last_part, name_of, parts_of, unsupported};
use crate::transport::postgres::diagnostic::SqlState;

/// A table of FROM with its text in SQLite.
type Source = (String, Relation);

impl Translator {
    /// Adds the tables to the current scope, and returns the text of each.
    pub(super) fn tables(&mut self, tables: &[TableWithJoins]) -> Result<Vec<String>> {
        let mut texts = Vec::new();
        for table in tables {
            let sql = self.joins(table)?;
            // In SQLite a comma binds as tightly as JOIN, which matters to a join that keeps its right side.
            let keeps_right = table.joins.iter().any(|join| {
                use JoinOperator::{FullOuter, Right, RightOuter};
                matches!(join.join_operator, Right(_) | RightOuter(_) | FullOuter(_))
            });
            texts.push(if keeps_right { format!("({sql})") } else { sql });
        }
        Ok(texts)
    }

    fn joins(&mut self, table: &TableWithJoins) -> Result<String> {
        let first = self.scope()?.relations.len();
        let mut sql = self.factor(&table.relation)?;
        for join in &table.joins {
            let (operator, constraint) = match &join.join_operator {
                JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => {
                    ("JOIN", on)
                }
                JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => ("LEFT JOIN", on),
                JoinOperator::Right(on) | JoinOperator::RightOuter(on) => ("RIGHT JOIN", on),
                JoinOperator::FullOuter(on) => ("FULL JOIN", on),
                _ => return unsupported(join),
            };
            let right = self.scope()?.relations.len();
            let relation = self.factor(&join.relation)?;
            let condition = match constraint {
                JoinConstraint::On(condition) => self.expr_as(condition, &Type::BOOL)?.sql,
                JoinConstraint::Using(names) if matches!(operator, "JOIN" | "LEFT JOIN") => {
                    let (left, right) = self.scope()?.relations[first..].split_at_mut(right - first);
                    using(left, right, names)?
                }
                JoinConstraint::None => "true".to_owned(),
                _ => return unsupported(join),
            };
            sql += &format!(" {operator} {relation} ON {condition}");
        }
        Ok(sql)
    }

    fn factor(&mut self, factor: &TableFactor) -> Result<String> {
        let stored = self.new_alias();
        let ((sql, mut relation), alias) = match factor {
            TableFactor::Table { name, alias, args: None, sample: None, .. } => {
                (self.table(name, &stored)?, alias)
            }
            TableFactor::Table { name, alias, args: Some(_), .. } if last_part(name) == "pg_get_keywords" => {
                let keywords =
                    definitions::table(PRIVATE_SCHEMA, "keywords").context("no table of keywords")?;
                (catalog_table(keywords, &stored), alias)
            }
            TableFactor::Table { name, alias, args: Some(arguments), with_ordinality, .. } => {
                let arguments = self.arguments(&arguments.args)?;
                (self.function_table(&last_part(name), arguments, alias, *with_ordinality, &stored)?, alias)
            }
            TableFactor::Function { name, args, alias, .. } => {
                let arguments = self.arguments(args)?;
                (self.function_table(&last_part(name), arguments, alias, false, &stored)?, alias)
            }
            TableFactor::UNNEST { alias, array_exprs, with_ordinality, .. } => {
                let arguments = self.exprs(array_exprs)?;
                (self.function_table("unnest", arguments, alias, *with_ordinality, &stored)?, alias)
            }
            TableFactor::Derived { lateral: true, .. } => return unsupported("a LATERAL subquery"),
            TableFactor::Derived { subquery, alias, .. } => {
                // The subquery sees outer queries, but not the tables beside it.
                let beside = std::mem::take(&mut self.scope()?.relations);
                let rows = self.nested(|this| this.query(subquery))?;
                self.scope()?.relations = beside;
                let relation = Relation { name: String::new(), columns: rows.columns_as(&stored) };
                ((format!("({})", rows.sql), relation), alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                return Ok(format!("({})", self.nested(|this| this.joins(table_with_joins))?));
            }
            _ => return unsupported(factor),
        };
        if let Some(alias) = alias {
            relation.name = name_of(&alias.name);
            for (column, new) in relation.columns.iter_mut().zip(&alias.columns) {
                column.name = name_of(&new.name);
            }
        }
        self.scope()?.relations.push(relation);
        Ok(format!("{sql} AS {stored}"))
    }

    fn table(&mut self, name: &ObjectName, stored: &str) -> Result<Source> {
        let parts = parts_of(name);
        let found = match parts.as_slice() {
            [name] => {
                if let Some(table) = self.with_tables.iter().rfind(|table| table.name == *name) {
                    let relation = Relation { name: name.clone(), columns: table.rows.columns_as(stored) };
                    let (sql, work_bytes) = (table.rows.sql.clone(), table.work_bytes);
                    self.spend(work_bytes)?;
                    return Ok((sql, relation));
                }
                definitions::table("pg_catalog", name)
            }
            [.., schema, name] if schema != PRIVATE_SCHEMA => definitions::table(schema, name),
            _ => None,
        };
        let table = found.ok_or_else(|| {
            let message = format!(
                "relation \"{}\" does not exist in Weir's system catalog, and a query of the catalog cannot also \
                 read streams or static tables",
                parts.join(".")
            );
            failure(SqlState::UNDEFINED_TABLE, message)
        })?;
        Ok(catalog_table(table, stored))
    }

    /// A function in FROM is a table of one column, which has the table's name.
    fn function_table(
        &mut self,
        function: &str,
        arguments: Vec<Typed>,
        alias: &Option<TableAlias>,
        with_ordinality: bool,
        stored: &str,
    ) -> Result<Source> {
        let (array, kind) = self.call_for_rows(function, arguments)?;
        let name = alias.as_ref().map_or(function.to_owned(), |alias| name_of(&alias.name));
        let mut columns = vec![Column::new(&name, Typed::new(format!("{stored}.value"), kind))];
        if with_ordinality {
            columns.push(Column::new("ordinality", Typed::new(format!("({stored}.key + 1)"), Type::INT8)));
        }
        Ok((format!("json_each({array})"), Relation { name, columns }))
    }

    /// Finds a column in the innermost scope that has it.
    pub(super) fn column(&mut self, table: Option<&str>, name: &str) -> Result<Typed> {
        for scope in self.scopes.iter_mut().rev() {
            let mut found = visible(&scope.relations, table).filter(|column| column.name == name);
            if let Some(column) = found.next() {
                ensure!(found.next().is_none(), "column reference \"{name}\" is ambiguous; name its table");
                scope.read.insert(column.value.sql.clone());
                return Ok(column.value.clone());
            }
        }
        let qualifier = table.map(|table| format!("{table}.")).unwrap_or_default();
        Err(failure(SqlState::UNDEFINED_COLUMN, format!("column \"{qualifier}{name}\" does not exist")))
    }

    /// Returns the columns of `*` or `table.*`.
    pub(super) fn wildcard(&mut self, table: Option<&str>) -> Result<Vec<Column>> {
        let scope = self.scope()?;
        let columns: Vec<_> = visible(&scope.relations, table).cloned().collect();
        ensure!(!columns.is_empty(), "FROM has no table for {}", table.unwrap_or("*"));
        scope.read.extend(columns.iter().map(|column| column.value.sql.clone()));
        self.spend(columns.iter().map(|column| column.name.len() + column.value.sql.len()).sum())?;
        Ok(columns)
    }
}

fn visible<'a>(relations: &'a [Relation], table: Option<&'a str>) -> impl Iterator<Item = &'a Column> {
    (relations.iter())
        .filter(move |relation| table.is_none_or(|table| relation.name == table))
        .flat_map(|relation| &relation.columns)
        .filter(move |column| table.is_some() || !column.merged)
}

fn catalog_table(table: &Table, stored: &str) -> Source {
    let columns = (table.columns.iter())
        .map(|(name, kind)| Column::new(*name, Typed::new(format!("{stored}.[{name}]"), kind.clone())));
    (table.stored_name.clone(), Relation { name: table.name.to_owned(), columns: columns.collect() })
}

/// Returns the condition of USING, and merges the right side's columns into the left's.
fn using(left: &[Relation], right: &mut [Relation], names: &[ObjectName]) -> Result<String> {
    let mut equalities = Vec::new();
    for name in names.iter().map(last_part) {
        let first = visible(left, None).find(|column| column.name == name);
        let second =
            right.iter_mut().flat_map(|relation| &mut relation.columns).find(|column| column.name == name);
        let (Some(first), Some(second)) = (first, second) else {
            bail!("column \"{name}\" of USING does not exist in both tables");
        };
        second.merged = true;
        equalities.push(format!("{} = {}", first.value.sql, second.value.sql));
    }
    Ok(equalities.join(" AND "))
}
