//! Binds queries that are made of other queries: WITH, UNION, VALUES, and subqueries with their references to the
//! queries around them.

use sqlparser::ast::{self, Ident, SetExpr, SetOperator, SetQuantifier};

use super::bind::Binder;
use super::clauses::{ResultClauses, SEE_THE_MANUAL, refuse, result_clauses};
use super::state::{Enclosing, Visibility};
use super::typed::TypedExpr;
use crate::error::{QueryError, Result, invalid, unsupported};
use crate::expr::{Comparison, Expr, Op};
use crate::plan::{Derived, DerivedColumn, DerivedRows, Output, Plan, Subquery, SubqueryUsage};
use crate::value::{Type, Value};

impl Binder {
    pub fn query(&mut self, query: &ast::Query) -> Result<Plan> {
        let clauses = result_clauses(query)?;
        let defined_before = self.statement.definitions.len();
        if let Some(with) = &query.with {
            refuse(&[(with.recursive, "WITH RECURSIVE")])?;
            with.cte_tables.iter().try_for_each(|table| self.define(table, defined_before))?;
        }
        let plan = self.body(&query.body, clauses);
        self.statement.definitions.truncate(defined_before);
        plan
    }

    /// Binds a query of WITH, and brings its name into scope. Those of the same WITH begin at index `first`.
    fn define(&mut self, table: &ast::Cte, first: usize) -> Result<()> {
        let name = &table.alias.name.value;
        if self.statement.definitions[first..].iter().any(|(known, _)| known.name == *name) {
            return invalid(format!("WITH defines \"{name}\" twice; rename one"));
        }
        let parts_before = self.statement.parts;
        let plan = self.nested(Visibility::Hidden, |binder| binder.query(&table.query))?;
        let mut derived = derive(name, vec![plan])?;
        rename_columns(&mut derived, &table.alias)?;
        // Its parts count where it is used.
        let parts = std::mem::replace(&mut self.statement.parts, parts_before) - parts_before;
        self.statement.definitions.push((derived, parts));
        Ok(())
    }

    fn body(&mut self, body: &SetExpr, clauses: ResultClauses<'_>) -> Result<Plan> {
        let (name, plans, is_distinct) = match body {
            SetExpr::Select(select) => return self.select(select, clauses),
            SetExpr::Query(query) => {
                ("query", vec![self.nested(Visibility::Hidden, |binder| binder.query(query))?], false)
            }
            SetExpr::Values(values) => ("values", self.values(&values.rows)?, false),
            SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, .. } => {
                ("union", self.branches(body, *set_quantifier)?, *set_quantifier != SetQuantifier::All)
            }
            SetExpr::SetOperation { op, .. } => {
                return unsupported(op.to_string(), "use EXISTS or NOT EXISTS");
            }
            _ => return unsupported("a query that is not a SELECT", SEE_THE_MANUAL),
        };
        self.select_all(derive(name, plans)?, is_distinct, clauses)
    }

    /// Binds the queries of a chain of unions that have the same quantifier, without recursing along the chain.
    fn branches(&mut self, mut rest: &SetExpr, quantifier: SetQuantifier) -> Result<Vec<Plan>> {
        let is_plain =
            matches!(quantifier, SetQuantifier::All | SetQuantifier::Distinct | SetQuantifier::None);
        refuse(&[(!is_plain, "UNION BY NAME")])?;
        let mut branches = Vec::new();
        while let SetExpr::SetOperation { op: SetOperator::Union, set_quantifier, left, right } = rest
            && *set_quantifier == quantifier
        {
            branches.push(&**right);
            rest = left;
        }
        branches.push(rest);
        let bind =
            |branch| self.nested(Visibility::Hidden, |binder| binder.body(branch, ResultClauses::default()));
        branches.into_iter().rev().map(bind).collect()
    }

    /// Returns a plan for each row. A literal takes the type that its column has in the first.
    fn values(&mut self, rows: &[Vec<ast::Expr>]) -> Result<Vec<Plan>> {
        self.no_aggregates_in = Some("VALUES");
        let mut plans: Vec<Plan> = Vec::new();
        for row in rows {
            let mut outputs = Vec::new();
            for (index, cell) in row.iter().enumerate() {
                let first =
                    plans.first().and_then(|first| first.outputs.get(index)).filter(|first| !is_null(first));
                let TypedExpr { expr, kind } = self.bind(cell, first.map(|first| first.kind))?;
                outputs.push(Output { name: format!("column{}", index + 1), expr, kind });
            }
            plans.push(Plan { outputs, ..Plan::default() });
        }
        self.no_aggregates_in = None;
        Ok(plans)
    }

    /// Binds an inner query with a state of its own.
    pub fn nested<T>(&mut self, columns: Visibility, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        use std::mem::take;
        self.statement.count_parts(1)?;
        self.statement.enclosing.push(Enclosing {
            scope: take(&mut self.scope),
            aggregates: take(&mut self.aggregates),
            aliases: take(&mut self.aliases),
            no_aggregates_in: self.no_aggregates_in.take(),
            select: take(&mut self.select),
            columns,
        });
        self.statement.inner_queries += 1;
        self.select.number = self.statement.inner_queries;
        let bound = bind(self);
        let outer = self.statement.enclosing.pop().expect("it was pushed above");
        (self.scope, self.aggregates, self.aliases) = (outer.scope, outer.aggregates, outer.aliases);
        (self.no_aggregates_in, self.select) = (outer.no_aggregates_in, outer.select);
        bound
    }

    /// Binds a name to a column of the nearest enclosing query that has it. Returns `None` if none has.
    pub fn outer_column(&mut self, parts: &[Ident], wanted: Option<Type>) -> Result<Option<TypedExpr>> {
        let statement = &mut self.statement;
        for outer in statement.enclosing.iter_mut().rev() {
            if outer.columns == Visibility::Hidden || !outer.scope.has_column(parts) {
                continue;
            }
            let TypedExpr { expr, kind } = outer.scope.column(parts, wanted)?;
            let (reference, known) = ((outer.select.number, expr), &mut statement.outer_references);
            let number = known.iter().position(|known| *known == reference).unwrap_or_else(|| {
                known.push(reference);
                known.len() - 1
            });
            return Ok(Some(TypedExpr { expr: Expr::call(Op::Outer(number), Vec::new()), kind }));
        }
        Ok(None)
    }

    /// Returns the references of an inner plan to this query and those around it, each with what it stands for here.
    pub fn outer_values(&self, inner: &mut Plan) -> Vec<(usize, Expr)> {
        let encloses =
            |query: usize| self.statement.enclosing.iter().any(|outer| outer.select.number == query);
        let value = |number: usize| match &self.statement.outer_references[number] {
            (query, expr) if *query == self.select.number => Some((number, expr.clone())),
            (query, _) if encloses(*query) => Some((number, Expr::call(Op::Outer(number), Vec::new()))),
            // It refers to a query inside, from a LATERAL subquery there.
            _ => None,
        };
        inner.outer_references().into_iter().filter_map(value).collect()
    }

    /// Binds a subquery in an expression. `operand` is what stands before IN or ANY.
    pub fn subquery(
        &mut self,
        query: &ast::Query,
        usage: SubqueryUsage,
        operand: Option<&ast::Expr>,
    ) -> Result<TypedExpr> {
        let mut plan = self.nested(Visibility::Visible, |binder| binder.query(query))?;
        let operands = match operand {
            Some(ast::Expr::Tuple(parts)) if usage == SubqueryUsage::Any(Comparison::EQUAL) => &parts[..],
            _ => operand.map(std::slice::from_ref).unwrap_or_default(),
        };
        let kind = match (usage, &plan.outputs[..]) {
            (SubqueryUsage::Exists, _) => Type::Boolean,
            (SubqueryUsage::Value, [only]) => only.kind,
            (SubqueryUsage::Any(_), outputs) if outputs.len() == operands.len() => Type::Boolean,
            _ if operands.len() > 1 => {
                return invalid(format!("({query}) must select a column for each value before IN"));
            }
            _ => return invalid(format!("({query}) must select one column to stand in an expression")),
        };
        plan.honour_own_times();
        // One certain row decides EXISTS, and two show that there is no single value.
        match usage {
            SubqueryUsage::Exists if plan.limit.is_none() => {
                (plan.limit, plan.outputs) = (Some(1), Vec::new())
            }
            SubqueryUsage::Value if plan.limit.is_none() => plan.limit = Some(2),
            _ => {}
        }
        let operands =
            operands.iter().zip(&plan.outputs).map(|(operand, output)| self.bind_as(operand, output.kind));
        let operands: Vec<_> = operands.collect::<Result<_>>()?;
        let op = Op::Subquery { index: self.statement.subqueries.len(), operands: operands.len() };
        let (outer, values): (Vec<_>, Vec<_>) = self.outer_values(&mut plan).into_iter().unzip();
        self.statement.subqueries.push(Subquery { plan, usage, outer });
        Ok(TypedExpr::call(op, [operands, values].concat(), kind))
    }
}

fn is_null(output: &Output) -> bool {
    output.expr == Expr::Constant(Value::NULL)
}

/// Returns the table that has the rows of all the plans. Its columns are named as those of the first.
pub fn derive(name: &str, plans: Vec<Plan>) -> Result<Derived> {
    let width = plans.first().map_or(0, |first| first.outputs.len());
    if let Some(other) = plans.iter().find(|plan| plan.outputs.len() != width) {
        return invalid(format!(
            "the parts of a {name} have {width} and {} columns; make them agree",
            other.outputs.len()
        ));
    }
    let column = |index: usize| {
        let name = plans[0].outputs[index].name.clone();
        // A bare NULL fits any type.
        let typed = plans.iter().filter(|plan| !is_null(&plan.outputs[index]));
        let mut all = typed.map(|plan| plan.derived_column(index));
        let mut column =
            DerivedColumn { name, ..all.next().unwrap_or_else(|| plans[0].derived_column(index)) };
        for other in all {
            if other.kind != column.kind {
                let (name, [one, other]) = (&column.name, [column.kind, other.kind].map(Type::name));
                return Err(QueryError::Invalid(format!(
                    "\"{name}\" is {one} in one row and {other} in another; cast one"
                )));
            }
            column.divides |= other.divides;
            column.grid = column.grid.filter(|grid| other.grid.as_ref() == Some(grid));
            if other.column_type != column.column_type {
                column.column_type = column.kind.into();
            }
        }
        Ok(column)
    };
    let columns = (0..width).map(column).collect::<Result<_>>()?;
    Ok(Derived { name: name.into(), columns, rows: DerivedRows::Plans(plans), lateral: Vec::new() })
}

/// Gives a table's first columns the names that follow its alias, as in `t (a, b)`.
pub fn rename_columns(derived: &mut Derived, alias: &ast::TableAlias) -> Result<()> {
    refuse(&[(alias.columns.iter().any(|column| column.data_type.is_some()), "a type in a table's alias")])?;
    if alias.columns.len() > derived.columns.len() {
        return invalid(format!("{alias} names more columns than the {} that it has", derived.columns.len()));
    }
    for (column, new) in derived.columns.iter_mut().zip(&alias.columns) {
        column.name.clone_from(&new.name.value);
    }
    Ok(())
}
