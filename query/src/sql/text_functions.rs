//! Binds the functions that take or make text.

use sqlparser::ast::{self, BinaryOperator};
use weir_cdm::time::DAY;

use super::bind::Binder;
use super::literals::{fixed_text, quoted};
use super::scalars::{number, whole_quotient};
use super::time_functions::truncated;
use super::typed::TypedExpr;
use crate::error::{Result, unsupported};
use crate::expr::{Expr, Op, TextFunction};
use crate::format::{NumberFormat, TimeFormat};
use crate::regex::Regex;
use crate::rounding::Direction;
use crate::value::{Scalar, Type, Value};

pub fn text_call(function: TextFunction, arguments: Vec<Expr>) -> TypedExpr {
    let kind = match function {
        TextFunction::Length | TextFunction::Position => Type::Number,
        TextFunction::StartsWith => Type::Boolean,
        TextFunction::Parse(kind) => kind,
        _ => Type::Text,
    };
    TypedExpr::call(Op::Text(function), arguments, kind)
}

fn text(text: &str) -> Expr {
    Expr::Constant(Value::text(text))
}

impl Binder {
    pub(super) fn text_function(
        &mut self,
        name: &str,
        arguments: &[&ast::Expr],
    ) -> Result<Option<TypedExpr>> {
        use Type::{Number, Text};
        let (function, types): (_, &[Type]) = match (name, arguments) {
            ("concat" | "concat_ws", [_, ..]) => {
                return self.concat(name == "concat_ws", arguments).map(Some);
            }
            ("to_char", [value, pattern]) => return self.format(value, fixed_text(pattern, "pattern", "9")?),
            ("lower", [_]) => (TextFunction::Lower, &[Text]),
            ("upper", [_]) => (TextFunction::Upper, &[Text]),
            ("length" | "char_length", [_]) => (TextFunction::Length, &[Text]),
            ("btrim" | "ltrim" | "rtrim", [_] | [_, _]) => {
                (TextFunction::Trim { start: name != "rtrim", end: name != "ltrim" }, &[Text, Text])
            }
            ("lpad" | "rpad", [_, _] | [_, _, _]) => {
                (TextFunction::Pad { start: name == "lpad" }, &[Text, Number, Text])
            }
            ("replace", [_, _, _]) => (TextFunction::Replace, &[Text, Text, Text]),
            ("left", [_, _]) => (TextFunction::Left, &[Text, Number]),
            ("right", [_, _]) => (TextFunction::Right, &[Text, Number]),
            ("split_part", [_, _, _]) => (TextFunction::SplitPart, &[Text, Text, Number]),
            ("strpos", [_, _]) => (TextFunction::Position, &[Text, Text]),
            ("starts_with", [_, _]) => (TextFunction::StartsWith, &[Text, Text]),
            _ => return Ok(None),
        };
        let operands = arguments.iter().zip(types).map(|(argument, kind)| self.bind_as(argument, *kind));
        let mut operands: Vec<_> = operands.collect::<Result<_>>()?;
        // Only the characters to trim or to pad with may be left out.
        operands.resize(types.len(), text(" "));
        Ok(Some(text_call(function, operands)))
    }

    pub(super) fn substring(
        &mut self,
        whole: &ast::Expr,
        from: Option<&ast::Expr>,
        count: Option<&ast::Expr>,
    ) -> Result<TypedExpr> {
        if from.and_then(quoted).is_some() && count.is_none() {
            return unsupported("substring with a pattern", "give a position, or use split_part");
        }
        let mut operands = vec![self.bind_as(whole, Type::Text)?];
        operands.push(from.map_or_else(|| Ok(number(1_i64)), |from| self.bind_as(from, Type::Number))?);
        operands.extend(count.map(|count| self.bind_as(count, Type::Number)).transpose()?);
        Ok(text_call(TextFunction::Substring, operands))
    }

    fn concat(&mut self, has_separator: bool, arguments: &[&ast::Expr]) -> Result<TypedExpr> {
        let mut operands = if has_separator { Vec::new() } else { vec![text("")] };
        for argument in arguments {
            let typed = self.bind_for_text(argument)?;
            // Here PostgreSQL spells a condition `t` or `f`.
            operands.push(match typed.kind {
                Type::Boolean => text_call(TextFunction::Left, vec![as_text(typed), number(1_i64)]).expr,
                _ => as_text(typed),
            });
        }
        Ok(text_call(TextFunction::Join, operands))
    }

    /// Binds an expression that will become text. A name that has both numbers and text gives its text.
    pub(super) fn bind_for_text(&mut self, expr: &ast::Expr) -> Result<TypedExpr> {
        let mut inner = expr;
        while let ast::Expr::Nested(nested) = inner {
            inner = nested;
        }
        let wanted = match inner {
            ast::Expr::Identifier(_)
            | ast::Expr::CompoundIdentifier(_)
            | ast::Expr::Value(_)
            | ast::Expr::Case { .. } => Type::Text,
            ast::Expr::Function(function)
                if function.name.to_string().eq_ignore_ascii_case("current_date") =>
            {
                Type::Date
            }
            ast::Expr::Function(_) => Type::Text,
            _ => Type::Date,
        };
        self.bind(expr, Some(wanted))
    }

    /// Binds `to_char`. The value is first rounded to what the pattern shows, so that its texts can be listed.
    fn format(&mut self, value: &ast::Expr, pattern: &str) -> Result<Option<TypedExpr>> {
        let TypedExpr { expr, kind } = self.bind(value, None)?;
        let (function, rounded) = match kind {
            Type::Number => {
                let format = NumberFormat::new(pattern)?;
                let round = Op::Round(-(format.decimals() as i32), Direction::Nearest);
                (TextFunction::PrintNumber(format), Expr::call(round, vec![expr]))
            }
            Type::Time | Type::LocalTime | Type::Date | Type::TimeOfDay => {
                let format = TimeFormat::new(pattern, kind != Type::LocalTime)?;
                let rounded = truncated(expr, format.step());
                (TextFunction::PrintTime(format), rounded)
            }
            Type::Duration => {
                let format = TimeFormat::for_durations(pattern)?;
                let step = number(format.step().nominal_nanos());
                let mut rounded = Expr::call(Op::Multiply, vec![whole_quotient(expr, step.clone()), step]);
                // PostgreSQL keeps the days of such a difference apart from its hours.
                if !format.shows_days() && self.is_difference_of_times(value)? {
                    rounded = Expr::call(Op::Remainder, vec![rounded, number(DAY)]);
                }
                (TextFunction::PrintDuration(format), rounded)
            }
            Type::Text | Type::Boolean => return Ok(None),
        };
        Ok(Some(text_call(function, vec![rounded])))
    }

    fn is_difference_of_times(&mut self, expr: &ast::Expr) -> Result<bool> {
        match expr {
            ast::Expr::Nested(inner) => self.is_difference_of_times(inner),
            ast::Expr::BinaryOp { left, op: BinaryOperator::Minus, .. } => {
                Ok(self.bind(left, Some(Type::Time))?.kind.is_on_calendar())
            }
            _ => Ok(false),
        }
    }

    /// Binds one of the operators `~`, `~*`, `!~` and `!~*`.
    pub(super) fn regex_match(
        &mut self,
        text: &ast::Expr,
        op: &BinaryOperator,
        pattern: &ast::Expr,
    ) -> Result<TypedExpr> {
        use BinaryOperator::{PGRegexIMatch, PGRegexNotIMatch, PGRegexNotMatch};
        let text = self.bind_as(text, Type::Text)?;
        let fixed = match self.bind_as(pattern, Type::Text)? {
            Expr::Constant(value) => value.only_scalar(),
            _ => None,
        };
        let regex = match fixed {
            Some(Scalar::Text(pattern)) => {
                Regex::new(&pattern, matches!(op, PGRegexIMatch | PGRegexNotIMatch))?
            }
            Some(_) => return Ok(TypedExpr::constant(Value::NULL, Type::Boolean)),
            None => {
                return unsupported("a regular expression that is not fixed", "write it in single quotes");
            }
        };
        let is_computed = !(matches!(text, Expr::Slot(_)) && self.statement.is_simple);
        let test = Op::Text(TextFunction::Matches { regex, is_computed });
        self.count_nodes(test.weight())?;
        let test = Expr::call(test, vec![text]);
        let is_negated = matches!(op, PGRegexNotMatch | PGRegexNotIMatch);
        let expr = if is_negated { Expr::call(Op::Not, vec![test]) } else { test };
        Ok(TypedExpr { expr, kind: Type::Boolean })
    }
}

/// Casts to text. A number that was rounded to some decimals shows them all, as a `NUMERIC` does in PostgreSQL.
pub fn as_text(TypedExpr { expr, kind }: TypedExpr) -> Expr {
    let function = match (expr.undeclared(), kind) {
        (_, Type::Text) => return expr,
        (Expr::Call(Op::Round(place @ ..0, _), _), Type::Number) => {
            TextFunction::PrintNumber(NumberFormat::with_decimals(place.unsigned_abs() as usize))
        }
        _ => TextFunction::Print(kind),
    };
    text_call(function, vec![expr]).expr
}
