//! Binds FROM and its joins: finds each table (a *relation*), and resolves the names in the joins' conditions.
//! All joins are inner, so their conditions simply add to WHERE.

use sqlparser::ast::{self, Ident, JoinConstraint, JoinOperator};

use super::bind::Binder;
use super::clauses::{plain_select, plain_table};
use super::parse::Statement;
use super::scope::{Name, find_relation};
use crate::error::{Result, invalid, unsupported};
use crate::expr::{Comparison, Expr};
use crate::source::DataSource;
use crate::value::Type;

const MAX_TABLES: usize = 8;

/// Returns the tables that a statement reads, as it spells them.
pub fn table_names(statement: &Statement) -> Result<Vec<String>> {
    let query = match statement {
        Statement::Select(query) | Statement::Explain(query) => query,
        Statement::Describe(name) => return Ok(vec![Name::of_object(name).text]),
        Statement::ShowTables => return Ok(Vec::new()),
    };
    let mut names = Vec::new();
    for (factor, _) in factors(plain_select(query)?)? {
        names.push(Name::of_object(plain_table(factor)?.0).text);
    }
    Ok(names)
}

/// Returns each table of FROM with the constraint of its join. Refuses joins that are not inner.
fn factors(select: &ast::Select) -> Result<Vec<(&ast::TableFactor, &JoinConstraint)>> {
    const INNER: &str = "only inner joins are: write JOIN ... ON";
    let mut factors = Vec::new();
    for table in &select.from {
        factors.push((&table.relation, &JoinConstraint::None));
        for join in &table.joins {
            use JoinOperator::*;
            factors.push(match &join.join_operator {
                Join(constraint) | Inner(constraint) | CrossJoin(constraint) if !join.global => {
                    (&join.relation, constraint)
                }
                Left(_) | LeftOuter(_) => return unsupported("LEFT JOIN", INNER),
                Right(_) | RightOuter(_) => return unsupported("RIGHT JOIN", INNER),
                FullOuter(_) => return unsupported("FULL JOIN", INNER),
                _ => return unsupported(join.to_string().trim(), INNER),
            });
        }
    }
    if factors.len() > MAX_TABLES {
        return invalid(format!("a query may join at most {MAX_TABLES} tables"));
    }
    Ok(factors)
}

impl Binder {
    /// Brings the tables into scope, and returns the conditions of their joins.
    pub fn tables(&mut self, select: &ast::Select, source: &dyn DataSource) -> Result<Vec<Expr>> {
        let mut conditions = Vec::new();
        for (factor, constraint) in factors(select)? {
            let (name, alias) = plain_table(factor)?;
            let relation = find_relation(name, source)?;
            let alias = alias.map_or(relation.name(), |alias| &alias.value).to_owned();
            if self.scope.relations.iter().any(|(known, _)| *known == alias) {
                return invalid(format!(
                    "\"{alias}\" stands twice in FROM; give each an alias, as in {alias} AS a"
                ));
            }
            let earlier = match constraint {
                JoinConstraint::Using(columns) => {
                    columns.iter().map(|column| self.shared_column(column)).collect()
                }
                _ => Ok(Vec::new()),
            }?;
            self.scope.relations.push((alias.clone(), relation));
            for (owner, column) in earlier {
                let [left, right] = [&owner, &alias].map(|table| {
                    ast::Expr::CompoundIdentifier(vec![Ident::with_quote('"', table), column.clone()])
                });
                conditions.push(self.compare(&left, Comparison::EQUAL, &right)?);
            }
            match constraint {
                JoinConstraint::On(condition) => conditions.push(self.bind_as(condition, Type::Boolean)?),
                JoinConstraint::Natural => return unsupported("NATURAL JOIN", "name the columns with USING"),
                // USING was turned into equalities above, and a join without a constraint adds no condition.
                JoinConstraint::Using(_) | JoinConstraint::None => {}
            }
        }
        Ok(conditions)
    }

    /// Marks a column of USING as shared. Returns the alias of the earlier table that has it, and its name.
    fn shared_column(&mut self, column: &ast::ObjectName) -> Result<(String, Ident)> {
        let [ast::ObjectNamePart::Identifier(name)] = &column.0[..] else {
            return invalid(format!("USING ({column}) must name a column without its table"));
        };
        let slot = self.scope.lookup(std::slice::from_ref(name))?.swap_remove(0);
        self.scope.shared.push(slot.name);
        Ok((self.scope.relations[slot.relation].0.clone(), name.clone()))
    }
}
