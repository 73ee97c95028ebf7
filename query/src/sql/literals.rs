//! Reads literals: numbers, times, lengths of time, patterns, bucket widths, zones and the signs of comparisons.

use jiff::tz::{TimeZone, TimeZoneDatabase};
use sqlparser::ast;
use weir_cdm::decimal::Decimal;
use weir_cdm::time::{DAY, HOUR, MILLISECOND, MINUTE, SECOND};
use weir_cdm::units::Span;

use super::typed::TypedExpr;
use crate::bucket::Width;
use crate::error::{QueryError, Result, invalid, unsupported};
use crate::expr::{Comparison, parse_text};
use crate::format::CalendarInterval;
use crate::like::Pattern;
use crate::timestamp::parse_timestamp;
use crate::value::{Truth, Type, Value};

/// Returns nanoseconds since the epoch. A time without an offset is in UTC.
pub fn parse_time(text: &str) -> Result<i128> {
    match parse_timestamp(text) {
        Some(nanos) => Ok(nanos),
        None => invalid(format!(
            "'{text}' is not a time; write it as in '2024-05-01T12:00:00Z', '2024-05-01 14:00:00+02:00' or '2024-05-01'"
        )),
    }
}

/// Completes a message about an interval that has months, where a fixed length of time is needed.
pub const MONTHS_STAND_ALONE: &str =
    "has no fixed length, as months differ; add it directly to a time, or write it in days";

/// Returns a duration in nanoseconds, which may be negative.
pub fn parse_duration(text: &str) -> Result<i64> {
    match CalendarInterval::parse(text) {
        Some(interval) if interval.months != 0 => invalid(format!("'{text}' {MONTHS_STAND_ALONE}")),
        interval => match interval.and_then(CalendarInterval::fixed_nanos) {
            Some(nanos) => Ok(nanos),
            None => Ok(text.parse::<Span>().map_err(QueryError::Invalid)?.nanos()),
        },
    }
}

/// Parses the first argument of `time_bucket`: a number of months or years, or a fixed duration.
pub fn parse_width(text: &str) -> Result<Width> {
    match CalendarInterval::parse(text) {
        Some(CalendarInterval { months: months @ 1..=1200, days: 0, nanos: 0 }) => {
            Ok(Width::Months(months as i32))
        }
        Some(interval) if interval.months != 0 => {
            invalid(format!("a bucket of '{text}' is not whole months, from 1 month to 100 years wide"))
        }
        _ => fixed_width(parse_duration(text)?.into()),
    }
}

/// Returns buckets of a fixed width. Whole weeks are counted from Monday 3 January 2000, as in TimescaleDB.
pub fn fixed_width(nanoseconds: i128) -> Result<Width> {
    const FIRST_MONDAY_OF_2000: i64 = 10_959 * DAY;
    match Width::checked_nanos(nanoseconds) {
        Some(width) if width % (7 * DAY) == 0 => Ok(Width::from_origin(width, FIRST_MONDAY_OF_2000.into())),
        Some(width) => Ok(Width::Nanoseconds(width)),
        None => invalid("a bucket must be wider than zero and at most 100 years; write its width as in '5m'"),
    }
}

/// Parses the first argument of `date_trunc`.
pub fn parse_calendar_unit(text: &str) -> Result<Width> {
    Ok(match text.to_lowercase().trim_end_matches('s') {
        "millisecond" => Width::Nanoseconds(MILLISECOND),
        "second" => Width::Nanoseconds(SECOND),
        "minute" => Width::Nanoseconds(MINUTE),
        "hour" => Width::Nanoseconds(HOUR),
        "day" => Width::Nanoseconds(DAY),
        "week" => Width::Week,
        "month" => Width::Months(1),
        "quarter" => Width::Months(3),
        "year" => Width::Months(12),
        _ => {
            return invalid(format!(
                "'{text}' is not a unit; use millisecond, second, minute, hour, day, week, month, quarter or year"
            ));
        }
    })
}

/// Looks a zone up in the bundled database, so that every machine makes the same buckets.
pub fn parse_zone(name: &str) -> Result<TimeZone> {
    match TimeZoneDatabase::bundled().get(name) {
        Ok(zone) if !zone.is_unknown() => Ok(zone),
        _ => invalid(format!("'{name}' is not a time zone; use an IANA name such as 'Europe/Berlin'")),
    }
}

/// Returns whether the expression is a parameter, such as `$1`, of a statement that is only described.
pub fn is_placeholder(expr: &ast::Expr) -> bool {
    matches!(expr, ast::Expr::Value(value) if matches!(value.value, ast::Value::Placeholder(_)))
}

/// Returns the text of a literal in single quotes, or `None` for any other expression.
pub fn quoted(expr: &ast::Expr) -> Option<&str> {
    let ast::Expr::Value(value) = expr else { return None };
    if let ast::Value::SingleQuotedString(text) = &value.value { Some(text) } else { None }
}

/// Returns the text of an argument that must be a literal, such as a unit or a zone. A parameter that has no value
/// yet stands for `sample`.
pub fn fixed_text<'a>(expr: &'a ast::Expr, what: &str, sample: &'a str) -> Result<&'a str> {
    match (expr, quoted(expr)) {
        (_, Some(text)) => Ok(text),
        _ if is_placeholder(expr) => Ok(sample),
        (
            ast::Expr::Nested(inner)
            | ast::Expr::Cast {
                expr: inner,
                data_type: ast::DataType::Text | ast::DataType::Varchar(None),
                ..
            },
            _,
        ) => fixed_text(inner, what, sample),
        _ => invalid(format!(
            "the {what} must be fixed text in single quotes, such as '{sample}', and not {expr}"
        )),
    }
}

/// Returns the amount and the unit of an INTERVAL as one text, such as `5 minutes`.
pub fn interval_text(interval: &ast::Interval) -> Result<String> {
    let amount = match &*interval.value {
        ast::Expr::Value(value) if matches!(value.value, ast::Value::Number(..)) => Some(value.to_string()),
        other => quoted(other).map(str::to_owned),
    };
    let plain = interval.last_field.is_none()
        && interval.leading_precision.or(interval.fractional_seconds_precision).is_none();
    match (amount.filter(|_| plain), &interval.leading_field) {
        (Some(amount), Some(unit)) => Ok(format!("{amount} {unit}")),
        (Some(amount), None) => Ok(amount),
        (None, _) => unsupported(interval.to_string(), "write it as in INTERVAL '5 minutes'"),
    }
}

pub fn like_pattern(text: &str, escape: Option<&ast::Value>, ignore_case: bool) -> Result<Pattern> {
    let escape = match escape {
        None => Some('\\'),
        Some(ast::Value::SingleQuotedString(sign)) if sign.chars().count() <= 1 => sign.chars().next(),
        Some(other) => return invalid(format!("ESCAPE {other} must be one character in single quotes")),
    };
    Pattern::new(text, escape, ignore_case)
        .map_or_else(|| invalid(format!("the pattern '{text}' ends in its escape character; double it")), Ok)
}

/// Binds a literal, as the `wanted` type if it can be read as that.
pub fn literal(value: &ast::Value, wanted: Option<Type>) -> Result<TypedExpr> {
    let number = |text: &str| match text.trim().parse::<Decimal>() {
        Ok(number) => Ok(TypedExpr::constant(Value::number(number), Type::Number)),
        Err(cause) => invalid(format!("'{text}' is {cause}; a number is needed there")),
    };
    let (value, kind) = match (value, wanted) {
        (ast::Value::Null, _) => (Value::NULL, wanted.unwrap_or(Type::Number)),
        (ast::Value::Boolean(holds), Some(Type::Number)) => (Value::number(i64::from(*holds)), Type::Number),
        (ast::Value::Boolean(holds), _) => (Truth::of(*holds).into(), Type::Boolean),
        (ast::Value::Number(text, _), Some(Type::Text)) => (Value::text(text), Type::Text),
        (ast::Value::Number(text, _), _) | (ast::Value::SingleQuotedString(text), Some(Type::Number)) => {
            return number(text);
        }
        (ast::Value::SingleQuotedString(text), Some(Type::Time)) => {
            (Value::number(parse_time(text)?), Type::Time)
        }
        (ast::Value::SingleQuotedString(text), Some(Type::Duration)) => {
            (Value::number(parse_duration(text)?), Type::Duration)
        }
        (
            ast::Value::SingleQuotedString(text),
            Some(kind @ (Type::LocalTime | Type::Date | Type::TimeOfDay)),
        ) => {
            let Some(value) = parse_text(text, kind) else {
                let example = if kind == Type::TimeOfDay { "14:30" } else { "2024-05-01" };
                return invalid(format!("'{text}' is not a {}; write it as in '{example}'", kind.name()));
            };
            (value, kind)
        }
        (ast::Value::SingleQuotedString(text), _) => (Value::text(text), Type::Text),
        _ => return unsupported(format!("the literal {value}"), "write a number, or text in single quotes"),
    };
    Ok(TypedExpr::constant(value, kind))
}

pub fn is_make_interval(function: &ast::Function) -> bool {
    function.name.to_string().eq_ignore_ascii_case("make_interval")
}

pub fn comparison_of(op: &ast::BinaryOperator) -> Result<Comparison> {
    Ok(match op {
        ast::BinaryOperator::Eq => Comparison::EQUAL,
        ast::BinaryOperator::NotEq => Comparison::UNEQUAL,
        ast::BinaryOperator::Lt => Comparison::LESS,
        ast::BinaryOperator::LtEq => Comparison::AT_MOST,
        ast::BinaryOperator::Gt => Comparison::GREATER,
        ast::BinaryOperator::GtEq => Comparison::AT_LEAST,
        _ => {
            return unsupported(format!("the operator {op}"), "use + - * / % ^ || = <> < <= > >= AND OR NOT");
        }
    })
}

pub fn is_name(expr: &ast::Expr) -> bool {
    matches!(expr, ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_))
}
