//! Times, dates and intervals as PostgreSQL has them: in microseconds, and counted from the year 2000.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, date};

const EPOCH: DateTime = date(2000, 1, 1).at(0, 0, 0, 0);
const MICROS_PER_SECOND: u64 = 1_000_000;
const MICROS_PER_DAY: i64 = 86_400_000_000;

/// Parses a date, a wall-clock time or an instant in UTC. It drops nanoseconds, so a time stays within its bucket.
pub fn parse(text: &str) -> Option<DateTime> {
    let time: DateTime = text.trim_end_matches('Z').parse().ok()?;
    time.with().nanosecond(0).build().ok()
}

pub fn to_micros(time: DateTime) -> i64 {
    time.duration_since(EPOCH).as_micros() as i64
}

pub fn to_days(time: DateTime) -> i32 {
    to_micros(time).div_euclid(MICROS_PER_DAY) as i32
}

/// Returns `None` beyond the years -9999 to 9999, and so for PostgreSQL's infinities.
pub fn from_micros(micros: i64) -> Option<DateTime> {
    EPOCH.checked_add(SignedDuration::from_micros(micros)).ok()
}

pub fn from_days(days: i32) -> Option<Date> {
    Some(from_micros(i64::from(days).checked_mul(MICROS_PER_DAY)?)?.date())
}

/// Splits a duration into whole days and the remaining microseconds, which have the same sign.
pub fn split_days(micros: i64) -> (i32, i64) {
    ((micros / MICROS_PER_DAY) as i32, micros % MICROS_PER_DAY)
}

pub fn date_text(date: Date) -> String {
    with_date(date, "")
}

pub fn timestamp_text(time: DateTime, offset: &str) -> String {
    let micros = to_micros(time).rem_euclid(MICROS_PER_DAY).unsigned_abs();
    with_date(time.date(), &format!(" {}{offset}", clock_text(micros)))
}

/// Returns the date followed by `rest`. PostgreSQL has no year 0, and puts the era last.
fn with_date(date: Date, rest: &str) -> String {
    let (year, era) = if date.year() > 0 { (date.year(), "") } else { (1 - date.year(), " BC") };
    format!("{year:04}-{:02}-{:02}{rest}{era}", date.month(), date.day())
}

/// Returns a duration as PostgreSQL prints the difference of two times, such as `2 days 01:30:00`.
pub fn interval_text(micros: i64) -> String {
    let (days, micros) = split_days(micros);
    let clock = format!("{}{}", if micros < 0 { "-" } else { "" }, clock_text(micros.unsigned_abs()));
    let unit = if days == 1 { "day" } else { "days" };
    match (days, micros) {
        (0, _) => clock,
        (_, 0) => format!("{days} {unit}"),
        _ => format!("{days} {unit} {clock}"),
    }
}

/// Returns the text of an INTERVAL literal with these parts.
pub fn interval_literal(months: i32, days: i32, micros: i64) -> String {
    let mut parts = Vec::new();
    if months != 0 {
        parts.push(format!("{months} months"));
    }
    if days != 0 {
        parts.push(format!("{days} days"));
    }
    if micros != 0 || parts.is_empty() {
        let (sign, micros) = (if micros < 0 { "-" } else { "" }, micros.unsigned_abs());
        parts.push(format!("{sign}{}{} seconds", micros / MICROS_PER_SECOND, fraction_text(micros)));
    }
    parts.join(" ")
}

pub fn clock_text(micros: u64) -> String {
    let seconds = micros / MICROS_PER_SECOND;
    format!("{:02}:{:02}:{:02}{}", seconds / 3_600, seconds / 60 % 60, seconds % 60, fraction_text(micros))
}

/// Returns the fraction of a second with its point, or nothing for a whole second.
fn fraction_text(micros: u64) -> String {
    match micros % MICROS_PER_SECOND {
        0 => String::new(),
        fraction => format!(".{fraction:06}").trim_end_matches('0').into(),
    }
}
