//! Binds expressions: resolves the names in a syntax tree, and checks and infers types. A name becomes a *slot*,
//! the index under which the running query keeps the current value of a column, group key or aggregate.

use sqlparser::ast::{self, BinaryOperator, Ident, UnaryOperator};
use weir_cdm::time::Time;

use super::literals::{
    comparison_of, interval_text, is_make_interval, is_name, literal, parse_duration, quoted,
};
use super::parse::too_deep;
use super::scope::{Name, Scope};
use super::state::{SelectState, StatementState};
use super::typed::TypedExpr;
use crate::error::{QueryError, Result, invalid};
use crate::expr::{Comparison, Expr, Op};
use crate::number::Number;
use crate::plan::{Aggregate, SubqueryUsage};
use crate::value::{Truth, Type, Value};

/// The state of binding a statement. Most fields are those of the query that is being bound at the moment.
pub struct Binder {
    pub statement: StatementState,
    pub select: SelectState,
    pub scope: Scope,
    pub now: Time,
    /// The distinct aggregates met so far.
    pub aggregates: Vec<Aggregate>,
    /// Names of the select list, which HAVING and ORDER BY may use outside aggregates.
    pub aliases: Vec<(String, TypedExpr)>,
    /// The name of the clause being bound, if aggregates are not allowed in it.
    pub no_aggregates_in: Option<&'static str>,
    depth: usize,
    nodes: usize,
}

/// The greatest depth of an expression, which is evaluated by recursion. A chain of AND or OR is one level.
pub const MAX_DEPTH: usize = 64;
/// The most nodes in a query. BETWEEN, IN and aliases repeat an operand, which nesting would multiply.
const MAX_NODES: usize = 100_000;
/// Fixed text counts towards [`MAX_NODES`] by its length, as a few calls of `replace` can make a megabyte of it.
const TEXT_BYTES_PER_NODE: usize = 1024;

impl Binder {
    pub fn new(now: Time, statement: StatementState) -> Self {
        let (select, scope, aggregates, aliases) = Default::default();
        Self {
            statement,
            select,
            scope,
            now,
            aggregates,
            aliases,
            no_aggregates_in: None,
            depth: 0,
            nodes: 0,
        }
    }

    /// Binds an expression. `wanted` is only a hint, for what could be read in two ways, such as a quoted
    /// literal.
    pub fn bind(&mut self, expr: &ast::Expr, wanted: Option<Type>) -> Result<TypedExpr> {
        self.count_nodes(1)?;
        if self.depth == MAX_DEPTH {
            return Err(too_deep(MAX_DEPTH));
        }
        self.depth += 1;
        let typed = self.bind_node(expr, wanted);
        self.depth -= 1;
        if let Ok(TypedExpr { expr: Expr::Constant(value), .. }) = &typed {
            self.count_nodes(value.bytes() / TEXT_BYTES_PER_NODE)?;
        }
        typed
    }

    /// Returns whether the expression that is being bound is not part of another.
    pub fn is_outermost(&self) -> bool {
        self.depth == 1
    }

    pub fn count_nodes(&mut self, nodes: usize) -> Result<()> {
        self.nodes += nodes;
        if self.nodes > MAX_NODES {
            return Err(QueryError::Limit { limit: MAX_NODES, unit: "terms", remedy: "simplify it" });
        }
        Ok(())
    }

    /// Binds an expression that must have the type `kind`. Flags are stored as numbers, so a number converts
    /// to a condition that is true unless it is zero, and a condition converts to 1 or 0.
    pub fn bind_as(&mut self, expr: &ast::Expr, kind: Type) -> Result<Expr> {
        let typed = self.bind(expr, Some(kind))?;
        match (typed.kind, kind) {
            (found, _) if found == kind => Ok(typed.expr),
            (found, Type::Time | Type::LocalTime) if found.is_on_calendar() => Ok(typed.expr),
            (Type::Number, Type::Boolean) => Ok(Expr::call(
                Op::Compare(Comparison::UNEQUAL),
                vec![typed.expr, Expr::Constant(Value::number(0_i64))],
            )),
            (Type::Boolean, Type::Number) => {
                self.count_nodes(typed.expr.size())?;
                let [one, zero] = [1_i64, 0].map(|number| Expr::Constant(Value::number(number)));
                let fails = Expr::call(Op::Not, vec![typed.expr.clone()]);
                let known = Expr::call(Op::Not, vec![Expr::call(Op::IsNull, vec![fails])]);
                Ok(Expr::call(Op::Case, vec![typed.expr, one, known, zero, Expr::Constant(Value::NULL)]))
            }
            (found, _) => {
                invalid(format!("{expr} is of type {}, where {} is needed", found.name(), kind.name()))
            }
        }
    }

    fn bind_node(&mut self, expr: &ast::Expr, wanted: Option<Type>) -> Result<TypedExpr> {
        use ast::Expr as Sql;
        let truth = |expr| TypedExpr { expr, kind: Type::Boolean };
        let negated_if =
            |negated: bool, expr| truth(if negated { Expr::call(Op::Not, vec![expr]) } else { expr });
        match expr {
            Sql::Nested(inner) => self.bind(inner, wanted),
            Sql::Identifier(name) => self.name(std::slice::from_ref(name), wanted),
            Sql::CompoundIdentifier(parts) => self.name(parts, wanted),
            Sql::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) => {
                self.placeholder(name, wanted)
            }
            Sql::Value(value) => literal(&value.value, wanted),
            Sql::TypedString(typed) => self.cast(&Sql::Value(typed.value.clone()), &typed.data_type, wanted),
            Sql::Cast {
                kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
                expr,
                data_type,
                format: None,
            } => self.cast(expr, data_type, wanted),
            Sql::Interval(interval) => Ok(TypedExpr::constant(
                Value::number(parse_duration(&interval_text(interval)?)?),
                Type::Duration,
            )),
            Sql::Function(function) if is_make_interval(function) => self.make_interval(function),
            Sql::Function(function) => self.function(function, wanted),
            Sql::UnaryOp { op: UnaryOperator::Not, expr } => {
                Ok(negated_if(true, self.bind_as(expr, Type::Boolean)?))
            }
            Sql::UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                self.signed(*op, expr)
            }
            Sql::BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                self.chain(expr, op).map(truth)
            }
            Sql::BinaryOp { left, op, right } => self.binary(left, op, right, wanted),
            Sql::IsDistinctFrom(left, right) => Ok(negated_if(true, self.is_same(left, right)?)),
            Sql::IsNotDistinctFrom(left, right) => self.is_same(left, right).map(truth),
            Sql::AnyOp { left, compare_op, right, .. } if let Sql::Subquery(query) = &**right => {
                self.subquery(query, SubqueryUsage::Any(comparison_of(compare_op)?), Some(left))
            }
            Sql::AllOp { left, compare_op, right } if let Sql::Subquery(query) = &**right => {
                let fails = SubqueryUsage::Any(comparison_of(compare_op)?.negated());
                Ok(negated_if(true, self.subquery(query, fails, Some(left))?.expr))
            }
            Sql::AnyOp { left, compare_op, right, .. } => {
                self.compare_with_array(left, compare_op, right, Op::Or).map(truth)
            }
            Sql::AllOp { left, compare_op, right } => {
                self.compare_with_array(left, compare_op, right, Op::And).map(truth)
            }
            Sql::IsNull(inner) => self.is_null(inner).map(truth),
            Sql::IsNotNull(inner) => Ok(negated_if(true, self.is_null(inner)?)),
            Sql::IsTrue(inner) | Sql::IsNotTrue(inner) | Sql::IsFalse(inner) | Sql::IsNotFalse(inner) => {
                let test = negated_if(
                    matches!(expr, Sql::IsFalse(_) | Sql::IsNotFalse(_)),
                    self.bind_as(inner, Type::Boolean)?,
                );
                let known =
                    Expr::call(Op::Coalesce, vec![test.expr, Expr::Constant(Truth::of(false).into())]);
                Ok(negated_if(matches!(expr, Sql::IsNotTrue(_) | Sql::IsNotFalse(_)), known))
            }
            Sql::Between { expr, negated, low, high } => {
                let ends = vec![
                    self.compare(expr, Comparison::AT_LEAST, low)?,
                    self.compare(expr, Comparison::AT_MOST, high)?,
                ];
                Ok(negated_if(*negated, Expr::call(Op::And, ends)))
            }
            Sql::InList { expr, list, negated } => {
                let tests = list.iter().map(|entry| self.compare(expr, Comparison::EQUAL, entry));
                Ok(negated_if(*negated, Expr::call(Op::Or, tests.collect::<Result<_>>()?)))
            }
            Sql::Like { negated, any: false, expr: text, pattern, escape_char }
            | Sql::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                let ignore_case = matches!(expr, Sql::ILike { .. });
                Ok(negated_if(*negated, self.like(text, pattern, escape_char.as_ref(), ignore_case)?))
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref(), wanted)
            }
            Sql::Subquery(query) => self.subquery(query, SubqueryUsage::Value, None),
            Sql::Exists { subquery, negated } => {
                Ok(negated_if(*negated, self.subquery(subquery, SubqueryUsage::Exists, None)?.expr))
            }
            Sql::InSubquery { expr, subquery, negated } => Ok(negated_if(
                *negated,
                self.subquery(subquery, SubqueryUsage::Any(Comparison::EQUAL), Some(expr))?.expr,
            )),
            _ => self.special_form(expr),
        }
    }

    /// Binds a name to an alias of the select list where those are allowed, or else to a column of this query or of one
    /// around it.
    fn name(&mut self, parts: &[Ident], wanted: Option<Type>) -> Result<TypedExpr> {
        if self.no_aggregates_in.is_none()
            && let Some((_, typed)) =
                Name::new(parts).select(self.aliases.iter().collect(), |alias| &alias.0)?.first()
        {
            let typed = typed.clone();
            self.count_nodes(typed.expr.size())?;
            return Ok(typed);
        }
        if !self.statement.enclosing.is_empty()
            && !self.scope.has_column(parts)
            && let Some(outer) = self.outer_column(parts, wanted)?
        {
            return Ok(outer);
        }
        let column = self.scope.column(parts, wanted)?;
        self.count_nodes(column.expr.size() - 1)?;
        Ok(column)
    }

    /// Binds a parameter of a statement that is only described. It gets some value of its type.
    fn placeholder(&mut self, name: &str, wanted: Option<Type>) -> Result<TypedExpr> {
        let kind = self.statement.note_parameter(name, wanted)?;
        let value = match kind {
            Type::Text => Value::text("1"),
            Type::Boolean => Truth::of(true).into(),
            Type::Duration => Value::number(weir_cdm::time::DAY),
            // A whole number would make a column that is worked out from it look whole too.
            Type::Number => Value::number(Number::HALF),
            _ => Value::number(0_i64),
        };
        Ok(TypedExpr::constant(value, kind))
    }

    /// Returns two expressions for a measure that has both numbers and text, and otherwise one.
    pub fn bind_all_types(&mut self, expr: &ast::Expr) -> Result<Vec<Expr>> {
        let mut forms = vec![self.bind(expr, None)?.expr];
        if is_name(expr) {
            forms.push(self.bind(expr, Some(Type::Text))?.expr);
        }
        let is_measure =
            |form: &Expr| matches!(form, Expr::Slot(slot) if self.scope.slots[*slot].is_measure());
        forms.dedup();
        forms.truncate(if forms.iter().all(is_measure) { 2 } else { 1 });
        Ok(forms)
    }

    pub fn is_null(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let tests = self.bind_all_types(expr)?.into_iter().map(|form| Expr::call(Op::IsNull, vec![form]));
        Ok(Expr::call(Op::And, tests.collect()))
    }

    fn signed(&mut self, op: UnaryOperator, expr: &ast::Expr) -> Result<TypedExpr> {
        let TypedExpr { expr: size, kind } = self.bind(expr, Some(Type::Number))?;
        if !matches!(kind, Type::Number | Type::Duration) {
            return invalid(format!("{expr} is of type {}, which has no sign", kind.name()));
        }
        let op = if op == UnaryOperator::Minus { Op::Subtract } else { Op::Add };
        Ok(TypedExpr::call(op, vec![Expr::Constant(Value::number(0_i64)), size], kind))
    }

    /// Binds a chain of ANDs or of ORs as a single call, without recursing along the chain.
    fn chain(&mut self, mut rest: &ast::Expr, joint: &BinaryOperator) -> Result<Expr> {
        let mut terms = Vec::new();
        while let ast::Expr::BinaryOp { left, op, right } = rest
            && op == joint
        {
            terms.push(&**right);
            rest = left;
        }
        terms.push(rest);
        let terms =
            terms.into_iter().rev().map(|term| self.bind_as(term, Type::Boolean)).collect::<Result<_>>()?;
        Ok(Expr::call(if *joint == BinaryOperator::And { Op::And } else { Op::Or }, terms))
    }

    /// Binds expressions that must share a type, which is that of the first that is not NULL. As in PostgreSQL, a date
    /// gives way to a local time, and both give way to an instant.
    pub fn bind_same_type(
        &mut self,
        exprs: &[&ast::Expr],
        wanted: Option<Type>,
    ) -> Result<(Vec<Expr>, Type)> {
        // A literal number would be read as text, which must not decide the type of the others.
        let is_number = |expr: &ast::Expr| matches!(expr, ast::Expr::Value(value) if matches!(value.value, ast::Value::Number(..)));
        let wanted = match exprs.iter().find(|expr| !matches!(expr, ast::Expr::Value(_))) {
            Some(other)
                if wanted == Some(Type::Text)
                    && exprs.iter().take_while(|expr| *expr != other).any(|expr| is_number(expr)) =>
            {
                Some(self.bind(other, wanted)?.kind)
            }
            _ => wanted,
        };
        let mut bound = Vec::new();
        let mut kind: Option<Type> = None;
        for expr in exprs {
            bound.push(match kind {
                Some(common) if common.is_on_calendar() && !matches!(expr, ast::Expr::Value(_)) => {
                    let hint = if common == Type::Date { Type::LocalTime } else { common };
                    let typed = self.bind_on_calendar(expr, hint)?;
                    if common == Type::Date || typed.kind == Type::Time {
                        kind = Some(typed.kind);
                    }
                    typed.expr
                }
                Some(kind) => self.bind_as(expr, kind)?,
                None => {
                    let typed = self.bind(expr, wanted)?;
                    let is_cast = typed.kind.is_on_calendar() && Some(typed.kind) != wanted;
                    kind = (is_cast || typed.expr != Expr::Constant(Value::NULL)).then_some(typed.kind);
                    typed.expr
                }
            });
        }
        // Text that was read as a local time has lost its offset.
        for (expr, bound) in exprs.iter().zip(&mut bound) {
            if kind == Some(Type::Time) && quoted(expr).is_some() {
                *bound = self.bind_as(expr, Type::Time)?;
            }
        }
        Ok((bound, kind.or(wanted).unwrap_or(Type::Number)))
    }

    fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        branches: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
        wanted: Option<Type>,
    ) -> Result<TypedExpr> {
        let results: Vec<_> = branches.iter().map(|branch| &branch.result).chain(otherwise).collect();
        let (results, kind) = self.bind_same_type(&results, wanted)?;
        let mut results = results.into_iter();
        let mut arguments = Vec::new();
        for (branch, result) in branches.iter().zip(&mut results) {
            arguments.push(match operand {
                Some(operand) => self.compare(operand, Comparison::EQUAL, &branch.condition)?,
                None => self.bind_as(&branch.condition, Type::Boolean)?,
            });
            arguments.push(result);
        }
        arguments.push(results.next().unwrap_or(Expr::Constant(Value::NULL)));
        Ok(TypedExpr::call(Op::Case, arguments, kind))
    }
}
