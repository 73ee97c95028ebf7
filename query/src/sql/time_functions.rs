//! Binds the functions of times: buckets, fields and zones.
//!
//! `TIMESTAMP '...'`, `DATE '...'` and `current_date` are instants in UTC, except where a local time or a date is
//! asked for, as before `AT TIME ZONE`. The `wanted` type carries that request down to them.

use sqlparser::ast;
use weir_cdm::decimal::Rounding;
use weir_cdm::time::{DAY, HOUR, MINUTE, SECOND};

use super::bind::Binder;
use super::literals::{
    fixed_text, fixed_width, interval_text, parse_calendar_unit, parse_width, parse_zone, quoted,
};
use super::scalars::{number, whole_quotient};
use super::typed::TypedExpr;
use crate::bucket::{Bucketing, Width};
use crate::error::{Result, invalid};
use crate::expr::calendar::TimeField;
use crate::expr::{Expr, Op, TextFunction};
use crate::format::{CalendarInterval, TimeFormat};
use crate::number::Number;
use crate::rounding::Direction;
use crate::value::{Type, Value};

/// Returns the start of the bucket that holds a time, on the time's own clock.
pub fn truncated(time: Expr, width: Width) -> Expr {
    Expr::call(Op::Bucket(Bucketing { width, zone: None }), vec![time])
}

/// Returns the type of a date that the statement spells out, or of `current_date`.
pub fn type_of_fixed_date(wanted: Option<Type>) -> Type {
    if matches!(wanted, Some(Type::Date | Type::LocalTime)) { Type::Date } else { Type::Time }
}

impl Binder {
    pub(super) fn time_function(
        &mut self,
        name: &str,
        arguments: &[&ast::Expr],
        wanted: Option<Type>,
    ) -> Result<Option<TypedExpr>> {
        Ok(Some(match (name, arguments) {
            ("now" | "current_timestamp", []) => TypedExpr::constant(Value::number(self.now), Type::Time),
            ("localtimestamp", []) => TypedExpr::constant(Value::number(self.now), Type::LocalTime),
            ("current_date", []) => TypedExpr::constant(
                Value::number(weir_cdm::time::floor(self.now, DAY)),
                type_of_fixed_date(wanted),
            ),
            ("date", [time]) => TypedExpr { expr: self.date_of(time)?, kind: Type::Date },
            ("time_bucket" | "date_trunc", [width, time, zone @ ..]) if zone.len() <= 1 => {
                let width = match name {
                    "time_bucket" => self.width(width)?,
                    _ => parse_calendar_unit(fixed_text(width, "unit", "day")?)?,
                };
                let zone =
                    zone.first().map(|zone| parse_zone(fixed_text(zone, "zone", "UTC")?)).transpose()?;
                let TypedExpr { expr, kind } = self.bind_time(time, wanted)?;
                let is_instant = zone.is_some() || (kind == Type::Date && name == "date_trunc");
                let kind = match kind {
                    _ if is_instant => Type::Time,
                    Type::Date if width.nominal_nanos() % DAY != 0 => Type::LocalTime,
                    kind => kind,
                };
                TypedExpr::call(Op::Bucket(Bucketing { width, zone }), vec![expr], kind)
            }
            ("date_bin", [width, time, origin]) => {
                let width = self.width(width)?;
                if let Width::Months(_) = width {
                    return invalid("date_bin takes no months or years; use time_bucket or date_trunc");
                }
                let TypedExpr { expr, kind } = self.bind_time(time, wanted)?;
                let kind = if kind == Type::LocalTime { kind } else { Type::Time };
                let origin = self.constant(origin, kind)?.to_integer(Rounding::Down);
                TypedExpr { expr: truncated(expr, Width::from_origin(width.nominal_nanos(), origin)), kind }
            }
            ("date_part", [field, time]) => self.extract(fixed_text(field, "field", "epoch")?, time)?,
            ("timezone", [zone, time]) => self.at_time_zone(time, zone)?,
            ("make_date", [_, _, _]) | ("make_timestamp", [_, _, _, _, _, _]) => {
                let fields = arguments.iter().map(|field| self.bind_as(field, Type::Number));
                let mut fields: Vec<_> = fields.collect::<Result<_>>()?;
                fields.resize(6, number(0_i64));
                let has_null = fields.contains(&Expr::Constant(Value::NULL));
                let expr = Expr::call(Op::Text(TextFunction::MakeTime), fields);
                if !has_null && expr == Expr::Constant(Value::NULL) {
                    return invalid(format!("a field of {name} is out of range"));
                }
                TypedExpr { expr, kind: if name == "make_date" { Type::Date } else { Type::LocalTime } }
            }
            ("to_timestamp", [seconds]) => {
                let nanos =
                    Expr::call(Op::Multiply, vec![self.bind_as(seconds, Type::Number)?, number(SECOND)]);
                TypedExpr::call(Op::Round(0, Direction::Down), vec![nanos], Type::Time)
            }
            ("to_timestamp" | "to_date", [text, pattern]) => {
                let format = TimeFormat::for_parsing(fixed_text(pattern, "pattern", "YYYY")?)?;
                let time = Expr::call(
                    Op::Text(TextFunction::ParseTime(format)),
                    vec![self.bind_as(text, Type::Text)?],
                );
                if quoted(text).is_some() && quoted(pattern).is_some() && time == Expr::Constant(Value::NULL)
                {
                    return invalid(format!("{text} is not a time of the pattern {pattern}"));
                }
                match name {
                    "to_date" => {
                        TypedExpr { expr: truncated(time, Width::Nanoseconds(DAY)), kind: Type::Date }
                    }
                    _ => TypedExpr { expr: time, kind: Type::Time },
                }
            }
            _ => return Ok(None),
        }))
    }

    /// Binds the width of a bucket.
    pub fn width(&mut self, width: &ast::Expr) -> Result<Width> {
        match (width, quoted(width)) {
            (_, Some(text)) => parse_width(text),
            (ast::Expr::Interval(interval), _) => parse_width(&interval_text(interval)?),
            (ast::Expr::Cast { expr, data_type: ast::DataType::Interval { .. }, .. }, _)
                if quoted(expr).is_some() =>
            {
                self.width(expr)
            }
            _ => fixed_width(self.constant(width, Type::Duration)?.to_integer(Rounding::Nearest)),
        }
    }

    /// Binds an instant, a local time or a date.
    fn bind_time(&mut self, time: &ast::Expr, wanted: Option<Type>) -> Result<TypedExpr> {
        let is_local = wanted == Some(Type::LocalTime) && !matches!(time, ast::Expr::Value(_));
        self.bind_on_calendar(time, if is_local { Type::LocalTime } else { Type::Time })
    }

    /// Binds an instant, a local time or a date. What could be read as several of them is read as `hint`.
    pub(super) fn bind_on_calendar(&mut self, time: &ast::Expr, hint: Type) -> Result<TypedExpr> {
        let typed = self.bind(time, Some(hint))?;
        if !typed.kind.is_on_calendar() {
            return invalid(format!("{time} is of type {}, where time is needed", typed.kind.name()));
        }
        Ok(typed)
    }

    fn date_of(&mut self, time: &ast::Expr) -> Result<Expr> {
        Ok(self.cast(time, &ast::DataType::Date, Some(Type::Date))?.expr)
    }

    pub(super) fn at_time_zone(&mut self, time: &ast::Expr, zone: &ast::Expr) -> Result<TypedExpr> {
        let zone = parse_zone(fixed_text(zone, "zone", "UTC")?)?;
        let TypedExpr { expr, kind } = self.bind_time(time, Some(Type::LocalTime))?;
        Ok(match kind {
            Type::LocalTime => TypedExpr::call(Op::FromLocal(zone), vec![expr], Type::Time),
            _ => TypedExpr::call(Op::ToLocal(zone), vec![expr], Type::LocalTime),
        })
    }

    pub(super) fn extract(&mut self, name: &str, source: &ast::Expr) -> Result<TypedExpr> {
        let lower = name.to_lowercase();
        let (singular, factor) = match lower.trim_end_matches('s') {
            "millisecond" => ("second", 1000_i64),
            "microsecond" => ("second", 1_000_000),
            other => (other, 1),
        };
        let Some((_, field)) = TimeField::NAMES.into_iter().find(|(known, _)| *known == singular) else {
            let known = TimeField::NAMES.map(|(name, _)| name).join(", ");
            return invalid(format!(
                "'{name}' is not a field of a time; use {known}, milliseconds or microseconds"
            ));
        };
        let is_of_clock =
            matches!(field, TimeField::Epoch | TimeField::Hour | TimeField::Minute | TimeField::Second);
        let expr = match super::intervals::literal(source) {
            Some(interval) => field_of_literal(field, interval),
            None => match self.bind(source, Some(Type::Time))? {
                TypedExpr { expr, kind: Type::Duration } => field_of_duration(field, expr),
                TypedExpr { expr, kind }
                    if kind.is_on_calendar() || (kind == Type::TimeOfDay && is_of_clock) =>
                {
                    Some(Expr::call(Op::Extract(field), vec![expr]))
                }
                _ => None,
            },
        };
        let Some(expr) = expr else {
            return invalid(format!("{source} has no field {lower}; extract it from a time"));
        };
        let expr = if factor == 1 { expr } else { Expr::call(Op::Multiply, vec![expr, number(factor)]) };
        Ok(TypedExpr { expr, kind: Type::Number })
    }
}

/// Returns a field of a computed length of time, which is whole days and less than a day besides.
fn field_of_duration(field: TimeField, nanos: Expr) -> Option<Expr> {
    let within = |nanos, cycle: i64| Expr::call(Op::Remainder, vec![nanos, number(cycle)]);
    let seconds = |nanos| Expr::call(Op::Extract(TimeField::Epoch), vec![nanos]);
    Some(match field {
        TimeField::Epoch => seconds(nanos),
        TimeField::Year | TimeField::Month => Expr::call(Op::Multiply, vec![nanos, number(0_i64)]),
        TimeField::Day => whole_quotient(nanos, number(DAY)),
        TimeField::Hour => whole_quotient(within(nanos, DAY), number(HOUR)),
        TimeField::Minute => whole_quotient(within(nanos, HOUR), number(MINUTE)),
        TimeField::Second => seconds(within(nanos, MINUTE)),
        _ => return None,
    })
}

/// Returns a field of an INTERVAL as it is written. For `epoch`, a year has 365.25 days and a month has 30.
fn field_of_literal(field: TimeField, interval: CalendarInterval) -> Option<Expr> {
    let CalendarInterval { months, days, nanos } = interval;
    Some(match field {
        TimeField::Epoch => {
            let hours = i128::from(months / 12) * 8766 + i128::from(months % 12) * 720;
            let of_months = &Number::from(hours) * &3600_i64.into();
            number(&of_months + &Number::new(interval.nanos_besides_months(), -9))
        }
        TimeField::Year => number(months / 12),
        TimeField::Quarter => number(months % 12 / 3 + 1),
        TimeField::Month => number(months % 12),
        TimeField::Day => number(days),
        TimeField::Hour => number(nanos / HOUR),
        _ => return field_of_duration(field, number(nanos)),
    })
}
