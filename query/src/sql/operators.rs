//! Binds arithmetic, `IS DISTINCT FROM`, and comparisons with `ANY` or `ALL` of an array.

use sqlparser::ast::{self, BinaryOperator, DataType};
use weir_cdm::time::DAY;

use super::bind::Binder;
use super::casts::is_integer;
use super::intervals::has_months;
use super::literals::{comparison_of, fixed_text, is_placeholder, parse_time, quoted};
use super::scalars::{number, whole_quotient};
use super::text_functions::{as_text, text_call};
use super::typed::TypedExpr;
use crate::column_type::ColumnType;
use crate::error::{Result, invalid, unsupported};
use crate::expr::calendar::TimeField;
use crate::expr::{Comparison, Expr, Op, TextFunction};
use crate::rounding::Direction;
use crate::value::Type;

/// Each cast of an array is repeated for each of its elements.
const MAX_ARRAY_CASTS: usize = 2;

impl Binder {
    pub(super) fn binary(
        &mut self,
        left: &ast::Expr,
        op: &BinaryOperator,
        right: &ast::Expr,
        wanted: Option<Type>,
    ) -> Result<TypedExpr> {
        let op = match op {
            BinaryOperator::Plus => Op::Add,
            BinaryOperator::Minus => Op::Subtract,
            BinaryOperator::Multiply => Op::Multiply,
            BinaryOperator::Divide => Op::Divide,
            BinaryOperator::Modulo => Op::Remainder,
            // The parser gives `^` the name that it has in other dialects.
            BinaryOperator::BitwiseXor | BinaryOperator::PGExp => {
                self.count_nodes(Op::Power.weight())?;
                Op::Power
            }
            BinaryOperator::PGRegexMatch
            | BinaryOperator::PGRegexIMatch
            | BinaryOperator::PGRegexNotMatch
            | BinaryOperator::PGRegexNotIMatch => return self.regex_match(left, op, right),
            BinaryOperator::StringConcat => {
                let operands = vec![as_text(self.bind_for_text(left)?), as_text(self.bind_for_text(right)?)];
                return Ok(text_call(TextFunction::Append, operands));
            }
            _ => {
                return Ok(TypedExpr {
                    expr: self.compare(left, comparison_of(op)?, right)?,
                    kind: Type::Boolean,
                });
            }
        };
        // Only the wish for a local time is passed on, as it decides what a plain TIMESTAMP means.
        let wanted = wanted.filter(|kind| *kind == Type::LocalTime);
        match op {
            Op::Add | Op::Subtract if has_months(right) == Some(true) => {
                self.add_months(left, op, right, wanted)
            }
            Op::Add if has_months(left) == Some(true) => self.add_months(right, op, left, wanted),
            _ => self.arithmetic(left, op, right, wanted),
        }
    }

    fn add_months(
        &mut self,
        time: &ast::Expr,
        op: Op,
        interval: &ast::Expr,
        wanted: Option<Type>,
    ) -> Result<TypedExpr> {
        let TypedExpr { expr, kind } = self.bind(time, wanted.or(Some(Type::Time)))?;
        if !kind.is_on_calendar() {
            return invalid(format!(
                "months can only be added to a time, and {time} is of type {}",
                kind.name()
            ));
        }
        let [months, nanos] = self.interval_parts(interval, 0)?;
        let moved =
            Expr::call(Op::AddMonths, vec![expr, Expr::call(op.clone(), vec![number(0_i64), months])]);
        Ok(TypedExpr::call(op, vec![moved, nanos], if kind == Type::Time { kind } else { Type::LocalTime }))
    }

    fn arithmetic(
        &mut self,
        left: &ast::Expr,
        op: Op,
        right: &ast::Expr,
        wanted: Option<Type>,
    ) -> Result<TypedExpr> {
        use Type::{Date, Duration, LocalTime, Number, Time, TimeOfDay};
        let hint = quoted(left).map(|_| Time).or(wanted).or(is_placeholder(left).then_some(Number));
        let mut first = self.bind(left, hint)?;
        let hint = match quoted(right) {
            None if is_placeholder(right) => {
                Some(if first.kind.is_on_calendar() { Duration } else { Number })
            }
            Some(text) if first.kind.is_on_calendar() && parse_time(text).is_err() => Some(Duration),
            Some(_) => Some(first.kind),
            None if first.kind == Number && op == Op::Add && is_fixed_date(right) => Some(Date),
            None => Some(first.kind).filter(|kind| *kind == Date).or(wanted),
        };
        let second = self.bind(right, hint)?;
        if first.kind == Time
            && matches!(second.kind, Number | Date | TimeOfDay)
            && matches!(first.expr, Expr::Constant(_))
        {
            first = self.bind(left, Some(Date))?;
        }
        let days = |count| {
            Expr::call(
                Op::Multiply,
                vec![Expr::call(Op::Round(0, Direction::Nearest), vec![count]), number(DAY)],
            )
        };
        let (a, b) = (first.expr, second.expr);
        let kind = match (first.kind, &op, second.kind) {
            (Number, Op::Divide, Number) if divides_integers(left, right) => {
                return Ok(TypedExpr::call(
                    Op::Declare(ColumnType::Integer),
                    vec![whole_quotient(a, b)],
                    Number,
                ));
            }
            (Number, _, Number) | (Duration, Op::Divide, Duration) => Number,
            (Date, Op::Add | Op::Subtract, Number) => return Ok(TypedExpr::call(op, vec![a, days(b)], Date)),
            (Number, Op::Add, Date) => return Ok(TypedExpr::call(op, vec![b, days(a)], Date)),
            (Date, Op::Subtract, Date) => {
                let days = whole_quotient(Expr::call(op, vec![a, b]), number(DAY));
                return Ok(TypedExpr::call(Op::Declare(ColumnType::Integer), vec![days], Number));
            }
            (TimeOfDay, Op::Add | Op::Subtract, Duration) | (Duration, Op::Add, TimeOfDay) => {
                return Ok(TypedExpr::call(
                    Op::Extract(TimeField::TimeOfDay),
                    vec![Expr::call(op, vec![a, b])],
                    TimeOfDay,
                ));
            }
            (Time, Op::Add | Op::Subtract, Duration) | (Duration, Op::Add, Time) => Time,
            (LocalTime | Date, Op::Add | Op::Subtract, Duration)
            | (Duration, Op::Add, LocalTime | Date)
            | (Date, Op::Add, TimeOfDay) => LocalTime,
            (Time | LocalTime | Date, Op::Subtract, Time | LocalTime | Date)
            | (TimeOfDay, Op::Subtract, TimeOfDay)
            | (Duration, Op::Add | Op::Subtract, Duration)
            | (Duration, Op::Multiply | Op::Divide, Number)
            | (Number, Op::Multiply, Duration) => Duration,
            (one, _, other) => {
                return invalid(format!(
                    "there is no such arithmetic on {left} ({}) and {right} ({}); use numbers, or a time and an INTERVAL",
                    one.name(),
                    other.name()
                ));
            }
        };
        Ok(TypedExpr::call(op, vec![a, b], kind))
    }

    /// Binds `IS NOT DISTINCT FROM`, for which two NULLs are equal.
    pub(super) fn is_same(&mut self, left: &ast::Expr, right: &ast::Expr) -> Result<Expr> {
        let equal = self.compare(left, Comparison::EQUAL, right)?;
        let both_null = Expr::call(Op::And, vec![self.is_null(left)?, self.is_null(right)?]);
        Ok(Expr::call(Op::Coalesce, vec![equal, both_null]))
    }

    /// Compares a value with each element of an array, and joins the results with `joint`, which is AND or OR.
    pub(super) fn compare_with_array(
        &mut self,
        left: &ast::Expr,
        op: &BinaryOperator,
        array: &ast::Expr,
        joint: Op,
    ) -> Result<Expr> {
        let comparison = comparison_of(op)?;
        let elements = elements(array, 0)?;
        let tests = elements.iter().map(|element| self.compare(left, comparison, element));
        let tests = tests.collect::<Result<_>>()?;
        Ok(Expr::call(joint, tests))
    }
}

fn is_fixed_date(expr: &ast::Expr) -> bool {
    match expr {
        ast::Expr::TypedString(typed) => typed.data_type == DataType::Date,
        ast::Expr::Cast { data_type, .. } => *data_type == DataType::Date,
        ast::Expr::Function(function) => function.name.to_string().eq_ignore_ascii_case("current_date"),
        _ => false,
    }
}

/// Returns whether a division drops its fraction: both sides are integers, and one has been cast to an integer.
fn divides_integers(left: &ast::Expr, right: &ast::Expr) -> bool {
    /// Returns whether an integer has a cast in it, or `None` if the expression is not visibly an integer.
    fn has_cast(expr: &ast::Expr) -> Option<bool> {
        use BinaryOperator::{Divide, Minus, Modulo, Multiply, Plus};
        match expr {
            ast::Expr::Cast { data_type, .. } => is_integer(data_type).then_some(true),
            ast::Expr::Nested(inner) | ast::Expr::UnaryOp { expr: inner, .. } => has_cast(inner),
            ast::Expr::BinaryOp { left, op: op @ (Plus | Minus | Multiply | Modulo | Divide), right } => {
                Some(has_cast(left)? | has_cast(right)?).filter(|has_cast| *has_cast || *op != Divide)
            }
            ast::Expr::Value(value) => match &value.value {
                // A parameter's number includes its sign.
                ast::Value::Number(digits, _) if digits.parse::<i128>().is_ok() => Some(false),
                _ => None,
            },
            _ => None,
        }
    }
    has_cast(left).zip(has_cast(right)).is_some_and(|(left, right)| left || right)
}

/// Returns the elements of `ARRAY[...]` or of `'{...}'`. `casts` counts the casts around it.
fn elements(array: &ast::Expr, casts: usize) -> Result<Vec<ast::Expr>> {
    match array {
        ast::Expr::Array(array) => Ok(array.elem.clone()),
        ast::Expr::Nested(inner) => elements(inner, casts),
        ast::Expr::Cast {
            kind,
            expr,
            data_type: DataType::Array(ast::ArrayElemTypeDef::SquareBracket(element, _)),
            ..
        } => {
            if casts == MAX_ARRAY_CASTS {
                return unsupported(format!("an array with over {MAX_ARRAY_CASTS} casts"), "cast it once");
            }
            let cast = |expr| ast::Expr::Cast {
                kind: kind.clone(),
                expr: Box::new(expr),
                data_type: (**element).clone(),
                format: None,
            };
            Ok(elements(expr, casts + 1)?.into_iter().map(cast).collect())
        }
        ast::Expr::Value(value) if value.value == ast::Value::Null => Ok(vec![array.clone()]),
        // A parameter that is only described is given the type of its elements.
        _ if is_placeholder(array) => Ok(vec![array.clone()]),
        _ => {
            let text = fixed_text(array, "array", "{}")?;
            let Some(values) = parse_array(text) else {
                return invalid(format!(
                    "'{text}' is not an array; write it as in '{{a,b}}' or ARRAY['a', 'b']"
                ));
            };
            Ok(values.into_iter().map(ast::Expr::value).collect())
        }
    }
}

/// Reads an array of one dimension, such as `{a, "b c", NULL}`.
fn parse_array(text: &str) -> Option<Vec<ast::Value>> {
    let mut rest = text.trim().strip_prefix('{')?.strip_suffix('}')?.trim_start();
    let mut values = Vec::new();
    while !rest.is_empty() {
        let is_quoted = rest.starts_with('"');
        let mut characters = rest[usize::from(is_quoted)..].chars();
        let mut element = String::new();
        loop {
            rest = characters.as_str();
            match (characters.next(), is_quoted) {
                (Some('\\'), _) => element.push(characters.next()?),
                (Some('"'), true) => {
                    rest = characters.as_str().trim_start();
                    break;
                }
                (None | Some(','), false) if !element.is_empty() => break,
                (None, _) | (Some(',' | '"' | '{' | '}'), false) => return None,
                (Some(character), _) => element.push(character),
            }
        }
        values.push(match element.trim_end() {
            _ if is_quoted => ast::Value::SingleQuotedString(element),
            bare if bare.eq_ignore_ascii_case("null") => ast::Value::Null,
            bare => ast::Value::SingleQuotedString(bare.into()),
        });
        if !rest.is_empty() {
            rest = Some(rest.strip_prefix(',')?.trim_start()).filter(|rest| !rest.is_empty())?;
        }
    }
    Some(values)
}
