//! Converts between text and numbers, times and lengths of time, in PostgreSQL's spellings.

mod intervals;
mod numbers;
mod times;

pub use intervals::CalendarInterval;
use jiff::fmt::temporal::Pieces;
pub use numbers::NumberFormat;
pub use times::TimeFormat;
use weir_cdm::decimal::Rounding;
use weir_cdm::time::{DAY, HOUR, MINUTE, SECOND};

use crate::civil::{civil, nanos, nanos_of_civil};
use crate::number::Number;
use crate::value::Type;

/// Returns a value as a cast to text spells it, or `None` for a time outside the calendar.
pub fn print(number: &Number, kind: Type) -> Option<String> {
    let time = || civil(nanos(number)?);
    Some(match kind {
        Type::Time => format!("{} {}+00", time()?.date(), time()?.time()),
        Type::LocalTime => format!("{} {}", time()?.date(), time()?.time()),
        Type::Date => time()?.date().to_string(),
        Type::TimeOfDay => time()?.time().to_string(),
        Type::Duration => print_duration(number.to_integer(Rounding::Nearest)),
        Type::Number | Type::Text | Type::Boolean => number.to_string(),
    })
}

fn print_duration(nanos: i128) -> String {
    let sign = if nanos < 0 { "-" } else { "" };
    let part = |of: i64, unit: i64| nanos.unsigned_abs() % of as u128 / unit as u128;
    let fraction = format!(".{:09}", part(SECOND, 1));
    let fraction = fraction.trim_end_matches('0').trim_end_matches('.');
    let clock = format!(
        "{sign}{:02}:{:02}:{:02}{fraction}",
        part(DAY, HOUR),
        part(HOUR, MINUTE),
        part(MINUTE, SECOND)
    );
    let days = nanos / i128::from(DAY);
    let unit = if days == 1 { "day" } else { "days" };
    match (days, part(DAY, 1)) {
        (0, _) => clock,
        (_, 0) => format!("{days} {unit}"),
        _ => format!("{days} {unit} {clock}"),
    }
}

/// Reads a date with an optional time of day. An offset is ignored, as in PostgreSQL.
pub fn parse_local_time(text: &str) -> Option<i128> {
    let pieces = Pieces::parse(text.trim().trim_end_matches("UTC").trim_end()).ok()?;
    Some(nanos_of_civil(pieces.date().to_datetime(pieces.time().unwrap_or_default())))
}

/// Reads `HH:MM[:SS[.fraction]]` as nanoseconds since midnight. `24:00` is the end of the day.
pub fn parse_time_of_day(text: &str) -> Option<i128> {
    intervals::parse_clock(text.trim()).filter(|nanos| *nanos <= DAY.into())
}
