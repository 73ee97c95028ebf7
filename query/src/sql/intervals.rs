//! Binds intervals that have months. A month has no fixed length, so such an interval is not a value of its own: it
//! is taken apart where it is added to a time.

use sqlparser::ast::{self, BinaryOperator, DataType, FunctionArg, FunctionArgExpr, UnaryOperator};
use weir_cdm::time::{DAY, HOUR, MINUTE, SECOND};

use super::bind::{Binder, MAX_DEPTH};
use super::literals::{MONTHS_STAND_ALONE, interval_text, is_make_interval, quoted};
use super::parse::too_deep;
use super::scalars::number;
use super::typed::TypedExpr;
use crate::error::{Result, invalid};
use crate::expr::{Expr, Op};
use crate::format::CalendarInterval;
use crate::value::Type;

/// The parameters of `make_interval`, each with its unit in months and in nanoseconds.
const PARAMETERS: [(&str, i64, i64); 7] = [
    ("years", 12, 0),
    ("months", 1, 0),
    ("weeks", 0, 7 * DAY),
    ("days", 0, DAY),
    ("hours", 0, HOUR),
    ("mins", 0, MINUTE),
    ("secs", 0, SECOND),
];

/// The months of an interval, and its nanoseconds besides.
pub type Parts = [Expr; 2];

/// Returns the interval that an expression spells, if it is a literal of that type.
pub fn literal(expr: &ast::Expr) -> Option<CalendarInterval> {
    match expr {
        ast::Expr::Interval(interval) => CalendarInterval::parse(&interval_text(interval).ok()?),
        ast::Expr::Cast { expr, data_type: DataType::Interval { fields: None, precision: None }, .. } => {
            CalendarInterval::parse(quoted(expr)?)
        }
        _ => None,
    }
}

/// Returns whether an interval may have months, or `None` if the expression is not visibly an interval.
pub fn has_months(expr: &ast::Expr) -> Option<bool> {
    match expr {
        ast::Expr::Nested(inner) | ast::Expr::UnaryOp { expr: inner, .. } => has_months(inner),
        ast::Expr::BinaryOp { left, op: BinaryOperator::Plus | BinaryOperator::Minus, right } => {
            Some(has_months(right)? | has_months(left)?)
        }
        ast::Expr::BinaryOp { left, op: BinaryOperator::Multiply, right } => {
            has_months(right).or_else(|| has_months(left))
        }
        ast::Expr::Function(function) if is_make_interval(function) => {
            Some(arguments_of(function)?.iter().any(|(_, (_, months, _))| *months != 0))
        }
        ast::Expr::Value(_) => {
            CalendarInterval::parse(quoted(expr)?).map(|interval| interval.months != 0).filter(|has| *has)
        }
        _ => literal(expr).map(|interval| interval.months != 0),
    }
}

type Parameter = (&'static str, i64, i64);

/// Pairs each argument of `make_interval` with its parameter.
fn arguments_of(function: &ast::Function) -> Option<Vec<(&ast::Expr, Parameter)>> {
    let ast::FunctionArguments::List(list) = &function.args else { return None };
    let is_plain = list.clauses.is_empty() && list.duplicate_treatment.is_none();
    if !is_plain || function.filter.is_some() || function.over.is_some() || !function.within_group.is_empty()
    {
        return None;
    }
    (list.args.iter().enumerate())
        .map(|(position, argument)| match argument {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some((expr, *PARAMETERS.get(position)?)),
            FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), .. } => {
                Some((expr, PARAMETERS.into_iter().find(|(own, ..)| name.value.eq_ignore_ascii_case(own))?))
            }
            _ => None,
        })
        .collect()
}

impl Binder {
    /// Binds a `make_interval` that stands by itself, and so must have no months.
    pub(super) fn make_interval(&mut self, function: &ast::Function) -> Result<TypedExpr> {
        let [months, nanos] = self.parts_of_call(function)?;
        if months != number(0_i64) {
            return invalid(format!("{function} {MONTHS_STAND_ALONE}"));
        }
        Ok(TypedExpr { expr: nanos, kind: Type::Duration })
    }

    fn parts_of_call(&mut self, function: &ast::Function) -> Result<Parts> {
        let Some(arguments) = arguments_of(function) else {
            return invalid(
                "make_interval takes years, months, weeks, days, hours, mins and secs, as in make_interval(days => 3)",
            );
        };
        let mut parts = [number(0_i64), number(0_i64)];
        for (argument, (_, months, nanos)) in arguments {
            let amount =
                Expr::call(Op::Multiply, vec![self.bind_as(argument, Type::Number)?, number(months + nanos)]);
            let part = &mut parts[usize::from(months == 0)];
            *part = Expr::call(Op::Add, vec![part.clone(), amount]);
        }
        Ok(parts)
    }

    /// Takes an interval apart. `depth` counts the operators around it.
    pub(super) fn interval_parts(&mut self, expr: &ast::Expr, depth: usize) -> Result<Parts> {
        if depth == MAX_DEPTH {
            return Err(too_deep(MAX_DEPTH));
        }
        let each = |op: Op, [months, nanos]: Parts, [other_months, other_nanos]: Parts| {
            [Expr::call(op.clone(), vec![months, other_months]), Expr::call(op, vec![nanos, other_nanos])]
        };
        if let Some(interval) = literal(expr).or_else(|| CalendarInterval::parse(quoted(expr)?)) {
            return Ok([number(interval.months), number(interval.nanos_besides_months())]);
        }
        match expr {
            ast::Expr::Nested(inner) | ast::Expr::UnaryOp { op: UnaryOperator::Plus, expr: inner } => {
                self.interval_parts(inner, depth + 1)
            }
            ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => Ok(each(
                Op::Multiply,
                self.interval_parts(expr, depth + 1)?,
                [number(-1_i64), number(-1_i64)],
            )),
            ast::Expr::BinaryOp { left, op: op @ (BinaryOperator::Plus | BinaryOperator::Minus), right } => {
                let op = if *op == BinaryOperator::Plus { Op::Add } else { Op::Subtract };
                Ok(each(op, self.interval_parts(left, depth + 1)?, self.interval_parts(right, depth + 1)?))
            }
            ast::Expr::BinaryOp { left, op: BinaryOperator::Multiply, right } => {
                let (interval, factor) =
                    if has_months(right).is_some() { (right, left) } else { (left, right) };
                let factor = self.bind_as(factor, Type::Number)?;
                self.count_nodes(factor.size())?;
                Ok(each(Op::Multiply, self.interval_parts(interval, depth + 1)?, [factor.clone(), factor]))
            }
            ast::Expr::Function(function) if is_make_interval(function) => self.parts_of_call(function),
            _ => Ok([number(0_i64), self.bind_as(expr, Type::Duration)?]),
        }
    }
}
