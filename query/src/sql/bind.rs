//! Binds expressions: resolves the names in a syntax tree, and checks and infers types. A name becomes a *slot*,
//! the index under which the running query keeps the current value of a column, group key or aggregate.

use sqlparser::ast::{self, BinaryOperator, DataType, Ident, UnaryOperator};
use weir_cdm::decimal::Decimal;
use weir_cdm::time::Time;

use super::literals::{interval_text, like_pattern, literal, parse_duration, parse_time, quoted, type_of};
use super::parse::too_deep;
use super::scope::{Name, Scope};
use super::typed::TypedExpr;
use crate::error::{QueryError, Result, invalid, unsupported};
use crate::expr::{Comparison, Expr, Op};
use crate::plan::Aggregate;
use crate::value::{Truth, Type, Value};

/// The state of binding one query.
pub struct Binder {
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
const MAX_DEPTH: usize = 64;
/// The most nodes in a query. BETWEEN, IN and aliases repeat an operand, which nesting would multiply.
const MAX_NODES: usize = 100_000;
/// Completes the message "... is not supported; ".
pub const SEE_THE_MANUAL: &str = "docs/queries.md lists the SQL that is";

impl Binder {
    pub fn new(now: Time) -> Self {
        let aggregates = Vec::new();
        let aliases = Vec::new();
        Self { scope: Scope::default(), now, aggregates, aliases, no_aggregates_in: None, depth: 0, nodes: 0 }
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
        typed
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
            Sql::Value(value) => literal(&value.value, wanted),
            Sql::TypedString(typed) => literal(&typed.value.value, Some(type_of(&typed.data_type)?)),
            Sql::Cast {
                kind: ast::CastKind::Cast | ast::CastKind::DoubleColon,
                expr,
                data_type,
                format: None,
            } => self.cast(expr, data_type),
            Sql::Interval(interval) => Ok(TypedExpr::constant(
                Value::number(parse_duration(&interval_text(interval)?)?),
                Type::Duration,
            )),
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
            Sql::BinaryOp { left, op, right } => self.binary(left, op, right),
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
                let pattern = like_pattern(pattern, escape_char.as_ref(), matches!(expr, Sql::ILike { .. }))?;
                Ok(negated_if(*negated, Expr::call(Op::Like(pattern), vec![self.bind_as(text, Type::Text)?])))
            }
            Sql::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref(), wanted)
            }
            Sql::Subquery(_) | Sql::InSubquery { .. } | Sql::Exists { .. } => {
                unsupported("a subquery", "run it first, or join a static table")
            }
            Sql::AtTimeZone { .. } => {
                unsupported("AT TIME ZONE", "give time_bucket the zone as a third argument")
            }
            _ => unsupported(format!("the expression {expr}"), SEE_THE_MANUAL),
        }
    }

    /// Binds a name to an alias of the select list where those are allowed, or else to a column.
    fn name(&mut self, parts: &[Ident], wanted: Option<Type>) -> Result<TypedExpr> {
        if self.no_aggregates_in.is_none()
            && let Some((_, typed)) =
                Name::new(parts).select(self.aliases.iter().collect(), |alias| &alias.0)?.first()
        {
            let typed = typed.clone();
            self.count_nodes(typed.expr.size())?;
            return Ok(typed);
        }
        self.scope.column(parts, wanted)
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

    fn is_null(&mut self, expr: &ast::Expr) -> Result<Expr> {
        let tests = self.bind_all_types(expr)?.into_iter().map(|form| Expr::call(Op::IsNull, vec![form]));
        Ok(Expr::call(Op::And, tests.collect()))
    }

    fn cast(&mut self, expr: &ast::Expr, to: &DataType) -> Result<TypedExpr> {
        let kind = type_of(to)?;
        if *to == DataType::Date && !matches!(expr, ast::Expr::Value(_)) {
            return unsupported("a cast to DATE", "write date_trunc('day', time)");
        }
        Ok(TypedExpr { expr: self.bind_as(expr, kind)?, kind })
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

    fn binary(&mut self, left: &ast::Expr, op: &BinaryOperator, right: &ast::Expr) -> Result<TypedExpr> {
        let comparison = match op {
            BinaryOperator::Plus => return self.arithmetic(left, Op::Add, right),
            BinaryOperator::Minus => return self.arithmetic(left, Op::Subtract, right),
            BinaryOperator::Multiply => return self.arithmetic(left, Op::Multiply, right),
            BinaryOperator::Divide => return self.arithmetic(left, Op::Divide, right),
            BinaryOperator::Eq => Comparison::EQUAL,
            BinaryOperator::NotEq => Comparison::UNEQUAL,
            BinaryOperator::Lt => Comparison::LESS,
            BinaryOperator::LtEq => Comparison::AT_MOST,
            BinaryOperator::Gt => Comparison::GREATER,
            BinaryOperator::GtEq => Comparison::AT_LEAST,
            _ => return unsupported(format!("the operator {op}"), "use + - * / = <> < <= > >= AND OR NOT"),
        };
        Ok(TypedExpr { expr: self.compare(left, comparison, right)?, kind: Type::Boolean })
    }

    fn arithmetic(&mut self, left: &ast::Expr, op: Op, right: &ast::Expr) -> Result<TypedExpr> {
        let first = self.bind(left, quoted(left).map(|_| Type::Time))?;
        let moves_a_time =
            first.kind == Type::Time && quoted(right).is_some_and(|text| parse_time(text).is_err());
        let second = self.bind(
            right,
            Some(if moves_a_time { Type::Duration } else { first.kind }).filter(|_| quoted(right).is_some()),
        )?;
        let kind = match (first.kind, &op, second.kind) {
            (Type::Number, _, Type::Number) | (Type::Duration, Op::Divide, Type::Duration) => Type::Number,
            (Type::Time, Op::Add | Op::Subtract, Type::Duration) | (Type::Duration, Op::Add, Type::Time) => {
                Type::Time
            }
            (Type::Time, Op::Subtract, Type::Time)
            | (Type::Duration, Op::Add | Op::Subtract, Type::Duration)
            | (Type::Duration, Op::Multiply | Op::Divide, Type::Number)
            | (Type::Number, Op::Multiply, Type::Duration) => Type::Duration,
            (one, _, other) => {
                return invalid(format!(
                    "there is no such arithmetic on {left} ({}) and {right} ({}); use numbers, or a time and an INTERVAL",
                    one.name(),
                    other.name()
                ));
            }
        };
        Ok(TypedExpr::call(op, vec![first.expr, second.expr], kind))
    }

    /// Binds a comparison. A literal takes the type of the other side, and so does a name that has two types.
    pub fn compare(&mut self, left: &ast::Expr, comparison: Comparison, right: &ast::Expr) -> Result<Expr> {
        if matches!(left, ast::Expr::Value(_)) && !matches!(right, ast::Expr::Value(_)) {
            return self.compare(right, comparison.flipped(), left);
        }
        let mut first = self
            .bind(left, quoted(right).filter(|text| text.parse::<Decimal>().is_err()).map(|_| Type::Text))?;
        if first.kind == Type::Text
            && quoted(right).is_some_and(|text| parse_time(text).is_ok())
            && is_name(left)
        {
            first = Some(self.bind(left, None)?).filter(|own| own.kind == Type::Time).unwrap_or(first);
        }
        let second = self.bind(right, Some(first.kind))?;
        if comparison.less != comparison.greater && [first.kind, second.kind].contains(&Type::Text) {
            self.refuse_to_order_by_text(left, right)?;
            self.refuse_to_order_by_text(right, left)?;
        }
        if first.kind != second.kind && is_name(left) {
            first = self.bind(left, Some(second.kind))?;
        }
        if first.kind != second.kind {
            return invalid(format!(
                "{left} ({}) cannot be compared with {right} ({}); put text and times in single quotes",
                first.kind.name(),
                second.kind.name()
            ));
        }
        Ok(Expr::call(Op::Compare(comparison), vec![first.expr, second.expr]))
    }

    /// Fails if `side` is a number by itself, unless the text that it is compared with is in quotes. A number may
    /// stand for its text in a test of equality, as an id does, but the order of texts is not that of numbers.
    fn refuse_to_order_by_text(&mut self, side: &ast::Expr, text: &ast::Expr) -> Result<()> {
        if quoted(text).is_some() {
            return Ok(());
        }
        let own = self.bind(side, None)?;
        if own.kind != Type::Number || own.expr == Expr::Constant(Value::NULL) {
            return Ok(());
        }
        invalid(format!(
            "{text} (text) cannot be compared with {side} (number) by size, since as text 10 comes before 9; a static \
             table's column is text if any cell is not a number, so correct those cells and import it again, or else \
             compare as text, with a number in single quotes or ::text after a column"
        ))
    }

    /// Binds expressions that must share a type, which is that of the first that is not NULL.
    pub fn bind_same_type(
        &mut self,
        exprs: &[&ast::Expr],
        wanted: Option<Type>,
    ) -> Result<(Vec<Expr>, Type)> {
        let mut bound = Vec::new();
        let mut kind = None;
        for expr in exprs {
            bound.push(match kind {
                Some(kind) => self.bind_as(expr, kind)?,
                None => {
                    let typed = self.bind(expr, wanted)?;
                    kind = (typed.expr != Expr::Constant(Value::NULL)).then_some(typed.kind);
                    typed.expr
                }
            });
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

fn is_name(expr: &ast::Expr) -> bool {
    matches!(expr, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_))
}
