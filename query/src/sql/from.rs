//! Binds FROM and its joins: finds each table (a *relation*), and resolves the names in the joins' conditions.

use std::collections::BTreeSet;

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, Ident, JoinConstraint, JoinOperator, TableFactor};

use super::bind::Binder;
use super::clauses::{SEE_THE_MANUAL, plain_table, refuse};
use super::nesting::{derive, rename_columns};
use super::scope::{Name, parts_of};
use super::state::Visibility;
use super::tables::stream_argument;
use super::typed::TypedExpr;
use crate::error::{Result, invalid, unsupported};
use crate::expr::{Comparison, Expr, Op};
use crate::plan::{Derived, DerivedColumn, DerivedRows, JoinKind, Link, Relation};
use crate::value::{Type, Value};

const MAX_TABLES: usize = 8;

impl Binder {
    /// Brings the tables into scope, and returns how each is joined.
    pub fn tables(&mut self, select: &ast::Select) -> Result<Vec<Link>> {
        if select.from.iter().map(|table| 1 + table.joins.len()).sum::<usize>() > MAX_TABLES {
            return invalid(format!("a query may join at most {MAX_TABLES} tables"));
        }
        let mut links = Vec::new();
        for (position, table) in select.from.iter().enumerate() {
            links.push(self.join(&table.relation, JoinKind::Inner, &JoinConstraint::None)?);
            for join in &table.joins {
                use JoinOperator::*;
                let (kind, constraint) = match &join.join_operator {
                    _ if join.global => return unsupported("GLOBAL JOIN", SEE_THE_MANUAL),
                    Join(constraint) | Inner(constraint) | CrossJoin(constraint) => {
                        (JoinKind::Inner, constraint)
                    }
                    Left(constraint) | LeftOuter(constraint) | AsOf { constraint, .. } => {
                        (JoinKind::Left, constraint)
                    }
                    Right(constraint) | RightOuter(constraint) => (JoinKind::Right, constraint),
                    FullOuter(constraint) => (JoinKind::Full, constraint),
                    _ => return unsupported(join.to_string().trim(), SEE_THE_MANUAL),
                };
                if kind.keeps_right() && position > 0 {
                    return unsupported("a RIGHT or FULL JOIN after a comma", "put it first in FROM");
                }
                let mut link = self.join(&join.relation, kind, constraint)?;
                if let AsOf { match_condition, .. } = &join.join_operator {
                    link.kind = JoinKind::AsOf(self.match_condition(match_condition)?);
                }
                let is_lateral = matches!(self.scope.relations.last(), Some((_, Relation::Derived(table))) if !table.lateral.is_empty());
                refuse(&[(
                    is_lateral && !matches!(link.kind, JoinKind::Inner | JoinKind::Left),
                    "LATERAL in this join",
                )])?;
                links.push(link);
            }
        }
        Ok(links)
    }

    fn join(&mut self, factor: &TableFactor, kind: JoinKind, constraint: &JoinConstraint) -> Result<Link> {
        let (alias, relation) = self.relation(factor)?;
        if self.scope.relations.iter().any(|(known, _)| *known == alias) {
            return invalid(format!(
                "\"{alias}\" stands twice in FROM; give each an alias, as in {alias} AS a"
            ));
        }
        let shared = match constraint {
            JoinConstraint::Using(columns) => {
                columns.iter().map(|column| self.earlier_owner(column)).collect()
            }
            _ => Ok(Vec::new()),
        }?;
        self.scope.relations.push((alias.clone(), relation));
        let mut on = Vec::new();
        for (owner, column) in shared {
            on.push(self.share_column(&owner, &alias, &column, &kind)?);
        }
        match constraint {
            JoinConstraint::On(condition) => on.push(self.bind_as(condition, Type::Boolean)?),
            JoinConstraint::Natural => return unsupported("NATURAL JOIN", "name the columns with USING"),
            // USING was turned into equalities above, and a join without a constraint adds no condition.
            JoinConstraint::Using(_) | JoinConstraint::None => {}
        }
        Ok(Link { kind, on })
    }

    /// Returns the alias of the earlier table that has a column of USING, and the column's name.
    fn earlier_owner(&self, column: &ast::ObjectName) -> Result<(String, Ident)> {
        let [ast::ObjectNamePart::Identifier(name)] = &column.0[..] else {
            return invalid(format!("USING ({column}) must name a column without its table"));
        };
        let slot = self.scope.lookup(std::slice::from_ref(name))?.swap_remove(0);
        Ok((self.scope.relations[slot.relation].0.clone(), name.clone()))
    }

    /// Makes a column of USING one that needs no qualifier, and returns its equality.
    fn share_column(&mut self, owner: &str, joined: &str, column: &Ident, kind: &JoinKind) -> Result<Expr> {
        let qualified = |table: &str| vec![Ident::with_quote('"', table), column.clone()];
        let name = self.scope.lookup(&qualified(owner))?.swap_remove(0).name;
        let own = self.scope.lookup(&qualified(joined))?.swap_remove(0);
        self.scope.shared.push((own.relation, own.name));
        let [left, right] = [owner, joined].map(|table| ast::Expr::CompoundIdentifier(qualified(table)));
        let merged = self.scope.merged.get(&name).cloned();
        if merged.is_none() && !kind.keeps_right() {
            return self.compare(&left, Comparison::EQUAL, &right);
        }
        // The earlier table may have no row, so the column is that of whichever table has one.
        let left = merged.map_or_else(|| self.bind(&left, None), Ok)?;
        let pair = vec![left.expr, self.bind_as(&right, left.kind)?];
        self.scope.merged.insert(name, TypedExpr::call(Op::Coalesce, pair.clone(), left.kind));
        Ok(Expr::call(Op::Compare(Comparison::EQUAL), pair))
    }

    /// Binds MATCH_CONDITION as a comparison whose second operand is the one that reads the last table.
    fn match_condition(&mut self, condition: &ast::Expr) -> Result<Expr> {
        let joined = self.scope.relations.len() - 1;
        if let Expr::Call(Op::Compare(comparison), mut pair) = self.bind_as(condition, Type::Boolean)?
            && comparison.less != comparison.greater
        {
            let reads_joined = |operand: &Expr| -> Vec<bool> {
                let slots = operand.slots().into_iter();
                Vec::from_iter(
                    slots.map(|slot| self.scope.slots[slot].relation == joined).collect::<BTreeSet<_>>(),
                )
            };
            match (&reads_joined(&pair[0])[..], &reads_joined(&pair[1])[..]) {
                ([false], [true]) => return Ok(Expr::Call(Op::Compare(comparison), pair)),
                ([true], [false]) => {
                    pair.reverse();
                    return Ok(Expr::Call(Op::Compare(comparison.flipped()), pair));
                }
                _ => {}
            }
        }
        invalid(format!(
            "MATCH_CONDITION ({condition}) must compare a column of each side, as in a.time >= b.time"
        ))
    }

    /// Returns a table of FROM with the name by which the query refers to it.
    fn relation(&mut self, factor: &TableFactor) -> Result<(String, Relation)> {
        let (mut relation, alias) = match factor {
            TableFactor::Derived { lateral, subquery, alias } => {
                let columns = if *lateral { Visibility::Visible } else { Visibility::Hidden };
                let mut plan = self.nested(columns, |binder| binder.query(subquery))?;
                let mut lateral = self.outer_values(&mut plan);
                // References to queries further out are replaced before this one runs.
                lateral.retain(
                    |(number, value)| !matches!(value, Expr::Call(Op::Outer(same), _) if same == number),
                );
                if !lateral.is_empty() {
                    plan.honour_own_times();
                }
                let name = format!("subquery {}", self.scope.relations.len() + 1);
                (Relation::Derived(Derived { lateral, ..derive(&name, vec![plan])? }), alias.as_ref())
            }
            _ => {
                let (name, arguments, alias) = plain_table(factor)?;
                self.statement.count_parts(1)?;
                match arguments {
                    Some(arguments) => (self.table_function(name, arguments, alias)?, alias),
                    None => (self.named_table(name)?, alias),
                }
            }
        };
        match (&mut relation, alias) {
            (Relation::Derived(derived), Some(alias)) => rename_columns(derived, alias)?,
            _ => refuse(&[(
                alias.is_some_and(|alias| !alias.columns.is_empty()),
                "renaming a stored table's columns",
            )])?,
        }
        Ok((alias.map_or(relation.name(), |alias| &alias.name.value).to_owned(), relation))
    }

    /// A query of WITH hides a stored table of the same name.
    fn named_table(&mut self, name: &ast::ObjectName) -> Result<Relation> {
        let defined = self.statement.definitions.iter().collect();
        let Some((derived, parts)) =
            Name::of_object(name).select(defined, |(derived, _)| &derived.name)?.pop().cloned()
        else {
            return self.statement.tables.find(&parts_of(name));
        };
        self.statement.count_parts(parts)?;
        Ok(Relation::Derived(derived))
    }

    fn table_function(
        &mut self,
        name: &ast::ObjectName,
        arguments: &[FunctionArg],
        alias: Option<&ast::TableAlias>,
    ) -> Result<Relation> {
        let function = Name::of_object(name).text.to_lowercase();
        if function == "generate_series" {
            return self.series(arguments, alias.map_or(&function, |alias| &alias.name.value));
        }
        let Some(stream) = stream_argument(name, arguments) else {
            return unsupported(
                format!("this call of {name} in FROM"),
                "write readings(pump), items(pump) or generate_series(1, 9)",
            );
        };
        match self.statement.tables.find(&stream)? {
            Relation::Stream(table) if function == "items" => Ok(Relation::Items(table)),
            stream @ Relation::Stream(_) => Ok(stream),
            other => invalid(format!(
                "{function}() takes a stream, and \"{}\" is a static table; name it alone",
                other.name()
            )),
        }
    }

    fn series(&mut self, arguments: &[FunctionArg], name: &str) -> Result<Relation> {
        const USAGE: &str =
            "write generate_series(1, 10), or with two times and a fixed step such as INTERVAL '1 hour'";
        let plain = |argument| match argument {
            &FunctionArg::Unnamed(FunctionArgExpr::Expr(ref expr)) => Some(expr),
            _ => None,
        };
        let arguments: Vec<_> = arguments.iter().map(plain).collect::<Option<_>>().unwrap_or_default();
        let ([start, stop] | [start, stop, _]) = arguments[..] else { return invalid(USAGE) };
        // The arguments cannot read the columns of other tables.
        let (arguments, kind) = self.nested(Visibility::Hidden, |binder| {
            binder.no_aggregates_in = Some("FROM");
            let step = match arguments.get(2) {
                Some(step) => binder.bind(step, super::literals::quoted(step).map(|_| Type::Duration))?,
                None => TypedExpr::constant(Value::number(1_i64), Type::Number),
            };
            let kind = match step.kind {
                Type::Number => Type::Number,
                Type::Duration => Type::Time,
                _ => return invalid(USAGE),
            };
            Ok(([binder.bind_as(start, kind)?, binder.bind_as(stop, kind)?, step.expr], kind))
        })?;
        let column =
            DerivedColumn { name: name.into(), kind, column_type: kind.into(), divides: false, grid: None };
        let rows = DerivedRows::Series(arguments.into());
        Ok(Relation::Derived(Derived { name: name.into(), columns: vec![column], rows, lateral: Vec::new() }))
    }
}
