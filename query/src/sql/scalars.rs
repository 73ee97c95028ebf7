//! Binds scalar functions: those of numbers and of any type here, and the others through [`super::time_functions`]
//! and [`super::text_functions`]. Each returns `None` for a call that fits no known form.

use sqlparser::ast::{self, CeilFloorKind, DateTimeField};
use weir_cdm::decimal::Rounding;

use super::bind::Binder;
use super::clauses::SEE_THE_MANUAL;
use super::literals::quoted;
use super::typed::TypedExpr;
use crate::column_type::ColumnType;
use crate::error::{Result, invalid, unsupported};
use crate::expr::{Comparison, Expr, Op};
use crate::number::Number;
use crate::rounding::Direction;
use crate::value::{Type, Value};

/// The name of each scalar function, with an example for error messages.
pub const SCALARS: &[(&str, &str)] = &[
    ("abs", "abs(flow)"),
    ("btrim", "btrim(device) or btrim(device, '0')"),
    ("ceil", "ceil(flow)"),
    ("ceiling", "ceiling(flow)"),
    ("char_length", "char_length(device)"),
    ("coalesce", "coalesce(flow, 0)"),
    ("concat", "concat(gateway, '/', device)"),
    ("concat_ws", "concat_ws('/', gateway, device)"),
    ("current_date", "current_date"),
    ("current_timestamp", "current_timestamp"),
    ("date", "date(time)"),
    ("date_bin", "date_bin('15 minutes', time, '2024-01-01')"),
    ("date_part", "date_part('hour', time)"),
    ("date_trunc", "date_trunc('day', time) or date_trunc('day', time, 'Europe/Berlin')"),
    ("div", "div(flow, 5)"),
    ("exp", "exp(flow)"),
    ("floor", "floor(flow)"),
    ("greatest", "greatest(flow, 0)"),
    ("high", "high(avg(flow)), on a number, a time or a condition"),
    ("least", "least(flow, 100)"),
    ("left", "left(device, 2)"),
    ("length", "length(device)"),
    ("ln", "ln(flow)"),
    ("localtimestamp", "localtimestamp"),
    ("log", "log(flow) or log(2, flow)"),
    ("log10", "log10(flow)"),
    ("low", "low(avg(flow)), on a number, a time or a condition"),
    ("lower", "lower(device)"),
    ("lpad", "lpad(device, 5) or lpad(device, 5, '0')"),
    ("ltrim", "ltrim(device) or ltrim(device, '0')"),
    ("make_date", "make_date(2024, 5, 1)"),
    ("make_interval", "make_interval(days => 3)"),
    ("make_timestamp", "make_timestamp(2024, 5, 1, 14, 30, 0)"),
    ("mod", "mod(flow, 5)"),
    ("now", "now()"),
    ("nullif", "nullif(flow, 0)"),
    ("pi", "pi()"),
    ("pow", "pow(flow, 2)"),
    ("power", "power(flow, 2)"),
    ("replace", "replace(device, 'p', 'pump ')"),
    ("right", "right(device, 2)"),
    ("round", "round(flow) or round(flow, 2)"),
    ("rpad", "rpad(device, 5) or rpad(device, 5, '.')"),
    ("rtrim", "rtrim(device) or rtrim(device, '0')"),
    ("sign", "sign(flow)"),
    ("split_part", "split_part(device, '-', 1)"),
    ("sqrt", "sqrt(flow)"),
    ("starts_with", "starts_with(device, 'p')"),
    ("strpos", "strpos(device, '-')"),
    ("time_bucket", "time_bucket('5m', time) or time_bucket('1d', time, 'Europe/Berlin')"),
    ("timezone", "timezone('Europe/Berlin', time)"),
    ("to_char", "to_char(time, 'YYYY-MM-DD') or to_char(avg(flow), 'FM990.0')"),
    ("to_date", "to_date('01.05.2024', 'DD.MM.YYYY')"),
    ("to_timestamp", "to_timestamp(1714521600) or to_timestamp('01.05.2024', 'DD.MM.YYYY')"),
    ("trunc", "trunc(flow) or trunc(flow, 2)"),
    ("upper", "upper(device)"),
    ("width_bucket", "width_bucket(flow, 0, 100, 10)"),
];

/// Returns an expression that is always this number.
pub fn number(number: impl Into<Number>) -> Expr {
    Expr::Constant(Value::number(number))
}

/// Returns the quotient without its fraction.
pub fn whole_quotient(dividend: Expr, divisor: Expr) -> Expr {
    Expr::call(Op::Round(0, Direction::TowardsZero), vec![Expr::call(Op::Divide, vec![dividend, divisor])])
}

impl Binder {
    pub(super) fn scalar(
        &mut self,
        name: &str,
        arguments: &[&ast::Expr],
        wanted: Option<Type>,
    ) -> Result<Option<TypedExpr>> {
        if let Some(typed) = self.function_of_any_type(name, arguments, wanted)? {
            return Ok(Some(typed));
        }
        if let Some(expr) = self.number_function(name, arguments)? {
            return Ok(Some(TypedExpr { expr, kind: Type::Number }));
        }
        if let Some(typed) = self.time_function(name, arguments, wanted)? {
            return Ok(Some(typed));
        }
        self.text_function(name, arguments)
    }

    /// Binds the functions for which SQL has a syntax of their own, such as `extract(hour FROM time)`.
    pub(super) fn special_form(&mut self, expr: &ast::Expr) -> Result<TypedExpr> {
        use ast::Expr as Sql;
        const PLAIN: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        let typed = match expr {
            Sql::Floor { expr, field } if *field == PLAIN => self.scalar("floor", &[expr], None)?,
            Sql::Ceil { expr, field } if *field == PLAIN => self.scalar("ceil", &[expr], None)?,
            Sql::Extract { field, expr, .. } => {
                Some(self.extract(field.to_string().trim_matches('\''), expr)?)
            }
            Sql::AtTimeZone { timestamp, time_zone } => Some(self.at_time_zone(timestamp, time_zone)?),
            Sql::Position { expr, r#in } => self.text_function("strpos", &[r#in, expr])?,
            Sql::Substring { expr, substring_from, substring_for, .. } => {
                Some(self.substring(expr, substring_from.as_deref(), substring_for.as_deref())?)
            }
            Sql::Trim { expr, trim_where, trim_what, trim_characters: None } => {
                let name = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "ltrim",
                    Some(ast::TrimWhereField::Trailing) => "rtrim",
                    Some(ast::TrimWhereField::Both) | None => "btrim",
                };
                let arguments: Vec<_> = [&**expr].into_iter().chain(trim_what.as_deref()).collect();
                self.text_function(name, &arguments)?
            }
            _ => None,
        };
        typed.map_or_else(|| unsupported(format!("the expression {expr}"), SEE_THE_MANUAL), Ok)
    }

    fn function_of_any_type(
        &mut self,
        name: &str,
        arguments: &[&ast::Expr],
        wanted: Option<Type>,
    ) -> Result<Option<TypedExpr>> {
        // Numbers that were read as text would be ordered as text.
        let hint = wanted.filter(|kind| !matches!(kind, Type::Text | Type::Boolean));
        Ok(Some(match (name, arguments) {
            ("coalesce", [_, ..]) => {
                let (arguments, kind) = self.bind_same_type(arguments, wanted)?;
                TypedExpr::call(Op::Coalesce, arguments, kind)
            }
            ("greatest" | "least", [_, ..]) => {
                // Literals come last, and those in quotes last of all, so that they take the type of the others.
                let mut arguments = arguments.to_vec();
                arguments.sort_by_key(|argument| {
                    (matches!(argument, ast::Expr::Value(_)), quoted(argument).is_some())
                });
                let (arguments, kind) = self.bind_same_type(&arguments, hint)?;
                TypedExpr::call(if name == "least" { Op::Least } else { Op::Greatest }, arguments, kind)
            }
            ("nullif", [value, other]) => {
                let equal = self.compare(value, Comparison::EQUAL, other)?;
                let TypedExpr { expr, kind } = self.bind(value, wanted)?;
                TypedExpr::call(Op::Case, vec![equal, Expr::Constant(Value::NULL), expr], kind)
            }
            ("low" | "high", [argument]) => match self.bind(argument, hint)? {
                TypedExpr { kind: Type::Text, .. } => return Ok(None),
                TypedExpr { expr, kind } => {
                    TypedExpr::call(if name == "low" { Op::Low } else { Op::High }, vec![expr], kind)
                }
            },
            ("abs", [argument]) => match self.bind(argument, Some(Type::Number))? {
                TypedExpr { expr, kind: kind @ (Type::Number | Type::Duration) } => {
                    TypedExpr::call(Op::Abs, vec![expr], kind)
                }
                _ => return Ok(None),
            },
            _ => return Ok(None),
        }))
    }

    fn number_function(&mut self, name: &str, arguments: &[&ast::Expr]) -> Result<Option<Expr>> {
        let op = match (name, arguments) {
            ("pi", []) => return Ok(Some(number(Number::new(3_141_592_653_589_793, -15)))),
            ("sqrt", [_]) => Op::Root,
            ("sign", [_]) => Op::Sign,
            ("exp", [_]) => Op::Exp,
            ("ln", [_]) => Op::Ln,
            ("log", [_] | [_, _]) | ("log10", [_]) => Op::Log,
            ("power" | "pow", [_, _]) => Op::Power,
            ("mod", [_, _]) => Op::Remainder,
            ("div", [dividend, divisor]) => {
                let quotient = whole_quotient(
                    self.bind_as(dividend, Type::Number)?,
                    self.bind_as(divisor, Type::Number)?,
                );
                return Ok(Some(Expr::call(Op::Declare(ColumnType::Integer), vec![quotient])));
            }
            ("floor", [_]) => Op::Round(0, Direction::Down),
            ("ceil" | "ceiling", [_]) => Op::Round(0, Direction::Up),
            ("round" | "trunc", [argument, digits @ ..]) if digits.len() <= 1 => {
                let digits = digits.first().map(|digits| self.constant(digits, Type::Number)).transpose()?;
                let place =
                    -digits.unwrap_or_default().to_integer(Rounding::Nearest).clamp(-1000, 1000) as i32;
                let direction = if name == "round" { Direction::Nearest } else { Direction::TowardsZero };
                return Ok(Some(Expr::call(
                    Op::Round(place, direction),
                    vec![self.bind_as(argument, Type::Number)?],
                )));
            }
            ("width_bucket", [_, _, _, _]) => Op::WidthBucket,
            _ => return Ok(None),
        };
        self.count_nodes(op.weight())?;
        let mut operands: Vec<_> =
            arguments.iter().map(|argument| self.bind_as(argument, Type::Number)).collect::<Result<_>>()?;
        if op == Op::Log && operands.len() == 1 {
            operands.insert(0, number(10_i64));
        }
        if let (Op::WidthBucket, [_, start @ Expr::Constant(bound), end, _]) = (&op, &operands[..])
            && start == end
            && !bound.is_null()
        {
            return invalid(
                "the two bounds of width_bucket must differ, as in width_bucket(flow, 0, 100, 10)",
            );
        }
        Ok(Some(Expr::call(op, operands)))
    }
}
