//! Reads literals: numbers, times, lengths of time, patterns, bucket widths and zones.

use jiff::tz::{TimeZone, TimeZoneDatabase};
use sqlparser::ast::{self, DataType};
use weir_cdm::decimal::Decimal;
use weir_cdm::time::{DAY, HOUR, MILLISECOND, MINUTE, SECOND};
use weir_cdm::units::Span;

use super::typed::TypedExpr;
use crate::bucket::Width;
use crate::error::{QueryError, Result, invalid, unsupported};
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

/// Returns a duration in nanoseconds, which may be negative.
pub fn parse_duration(text: &str) -> Result<i64> {
    let (sign, size) = text.trim().strip_prefix('-').map_or((1, text), |size| (-1, size));
    Ok(sign * size.parse::<Span>().map_err(QueryError::Invalid)?.nanos())
}

/// Parses the first argument of `time_bucket`: a number of months or years, or a fixed duration.
pub fn parse_width(text: &str) -> Result<Width> {
    let lower = text.trim().to_lowercase();
    let (count, unit) = lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(0));
    let months = match unit.trim().trim_end_matches('s') {
        "mo" | "mon" | "month" => 1,
        "y" | "year" => 12,
        _ => return fixed_width(parse_duration(text)?.into()),
    };
    match count.parse::<i32>().ok().and_then(|count| count.checked_mul(months)) {
        Some(months @ 1..=1200) => Ok(Width::Months(months)),
        _ => invalid(format!("a bucket of '{text}' is not from 1 month to 100 years wide")),
    }
}

pub fn fixed_width(nanoseconds: i128) -> Result<Width> {
    match i64::try_from(nanoseconds) {
        Ok(width) if 0 < width && width <= 36_525 * DAY => Ok(Width::Nanoseconds(width)),
        _ => invalid("a bucket must be wider than zero and at most 100 years; write its width as in '5m'"),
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

/// Returns the text of a literal in single quotes, or `None` for any other expression.
pub fn quoted(expr: &ast::Expr) -> Option<&str> {
    let ast::Expr::Value(value) = expr else { return None };
    if let ast::Value::SingleQuotedString(text) = &value.value { Some(text) } else { None }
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

pub fn like_pattern(pattern: &ast::Expr, escape: Option<&ast::Value>, ignore_case: bool) -> Result<Pattern> {
    let Some(text) = quoted(pattern) else {
        return unsupported("a LIKE pattern that is not a literal", "write it in single quotes");
    };
    let escape = match escape {
        None => Some('\\'),
        Some(ast::Value::SingleQuotedString(sign)) if sign.chars().count() <= 1 => sign.chars().next(),
        Some(other) => return invalid(format!("ESCAPE {other} must be one character in single quotes")),
    };
    Pattern::new(text, escape, ignore_case)
        .map_or_else(|| invalid(format!("the pattern '{text}' ends in its escape character; double it")), Ok)
}

pub fn type_of(data_type: &DataType) -> Result<Type> {
    use ast::ExactNumberInfo::None as Unlimited;
    Ok(match data_type {
        DataType::Timestamp(None, _) | DataType::Date | DataType::Datetime(None) => Type::Time,
        DataType::Interval { fields: None, precision: None } => Type::Duration,
        DataType::Text | DataType::Varchar(None) => Type::Text,
        DataType::Boolean | DataType::Bool => Type::Boolean,
        DataType::Numeric(Unlimited) | DataType::Decimal(Unlimited) | DataType::Float(Unlimited) => {
            Type::Number
        }
        DataType::DoublePrecision | DataType::Float8 | DataType::Real => Type::Number,
        _ => {
            return unsupported(
                format!("the type {data_type}"),
                "use NUMERIC, TEXT, TIMESTAMP, INTERVAL or BOOLEAN",
            );
        }
    })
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
        (ast::Value::SingleQuotedString(text), _) => (Value::text(text), Type::Text),
        _ => return unsupported(format!("the literal {value}"), "write a number, or text in single quotes"),
    };
    Ok(TypedExpr::constant(value, kind))
}
