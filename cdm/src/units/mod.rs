//! Lengths of time and amounts of bytes or CPU, in the spellings that people use.

mod budget;

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer};

pub use self::budget::{Budget, Renewal};
use crate::decimal::{Decimal, Rounding};
use crate::serde_util::from_text_or_number;
use crate::time::{DAY, HOUR, MICROSECOND, MILLISECOND, MINUTE, SECOND};

/// A length of time from zero to 100 years: `"90s"`, `"1h 30m"`, `"5 minutes"`, `"PT5M"`, `"00:05:00"`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(i64);

/// Each unit in nanoseconds, with its spellings. The first spelling is the one that is printed.
const SPAN_UNITS: [(i64, &[&str]); 8] = [
    (7 * DAY, &["w", "wk", "wks", "week", "weeks"]),
    (DAY, &["d", "day", "days"]),
    (HOUR, &["h", "hr", "hrs", "hour", "hours"]),
    (MINUTE, &["m", "min", "mins", "minute", "minutes"]),
    (SECOND, &["s", "sec", "secs", "second", "seconds"]),
    (MILLISECOND, &["ms", "msec", "millis", "millisecond", "milliseconds"]),
    (MICROSECOND, &["us", "µs", "μs", "usec", "microsecond", "microseconds"]),
    (1, &["ns", "nanosecond", "nanoseconds"]),
];

impl Span {
    const MAX_NANOS: i64 = 36_525 * DAY;

    /// Returns a span of `nanos` nanoseconds. Panics if that is negative or over 100 years.
    pub const fn from_nanos(nanos: i64) -> Self {
        assert!(0 <= nanos && nanos <= Self::MAX_NANOS);
        Self(nanos)
    }

    /// Returns the length in nanoseconds.
    pub const fn nanos(self) -> i64 {
        self.0
    }

    /// Returns the length as a `Duration`.
    pub const fn duration(self) -> std::time::Duration {
        std::time::Duration::from_nanos(self.0 as u64)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || {
            format!(
                "\"{text}\" is not a length of time; write a number and a unit, as in \"500ms\", \"30s\", \"5m\", \"1h\" or \"7d\""
            )
        };
        let lower = normalise_span(&text.trim().to_lowercase());
        if lower == "0" {
            return Ok(Self(0));
        }
        let mut rest = lower.as_str();
        let mut total = 0;
        loop {
            let Quantity { number, unit, after } = split_quantity(rest).ok_or_else(invalid)?;
            let (size, _) = SPAN_UNITS.iter().find(|(_, names)| names.contains(&unit)).ok_or_else(invalid)?;
            total += whole_product(number, *size).ok_or_else(invalid)?;
            if total > Self::MAX_NANOS.into() {
                return Err(format!("\"{text}\" is longer than 100 years"));
            }
            if after.is_empty() {
                return Ok(Self(total as i64));
            }
            rest = after.trim_start_matches([',', ' ']).trim_start_matches("and ");
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match SPAN_UNITS[1..].iter().find(|(size, _)| self.0 >= *size && self.0 % size == 0) {
            Some((size, names)) => write!(out, "{}{}", self.0 / size, names[0]),
            None => out.write_str("0s"),
        }
    }
}

impl serde::Serialize for Span {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text_or_number(deserializer, "a length of time such as \"30s\"", str::parse)
    }
}

/// An amount of bytes: `4096`, `"500kB"`, `"1.5 GiB"`. It prints to three digits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || format!("\"{text}\" is not a size; write it as in \"500kB\", \"64MB\" or \"1GiB\"");
        let lower = text.trim().to_lowercase().replace("bytes", "byte").replace('_', "");
        let Some(Quantity { number, unit, after: "" }) = split_quantity(&lower) else {
            return Err(invalid());
        };
        let size: i64 = match unit {
            "" | "b" | "byte" => 1,
            "k" | "kb" | "kbyte" | "kilobyte" => 1_000,
            "m" | "mb" | "mbyte" | "megabyte" => 1_000_000,
            "g" | "gb" | "gbyte" | "gigabyte" => 1_000_000_000,
            "t" | "tb" | "tbyte" | "terabyte" => 1_000_000_000_000,
            "ki" | "kib" | "kibibyte" => 1 << 10,
            "mi" | "mib" | "mebibyte" => 1 << 20,
            "gi" | "gib" | "gibibyte" => 1 << 30,
            "ti" | "tib" | "tebibyte" => 1 << 40,
            _ => return Err(invalid()),
        };
        whole_product(number, size).map(|bytes| Self(bytes as u64)).ok_or_else(invalid)
    }
}

impl fmt::Display for Size {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut amount = self.0 as f64;
        let mut unit = "B";
        for larger in ["kB", "MB", "GB", "TB"] {
            if amount >= 999.5 {
                amount /= 1000.0;
                unit = larger;
            }
        }
        let decimals = if unit == "B" || amount >= 99.95 {
            0
        } else if amount >= 9.995 {
            1
        } else {
            2
        };
        out.pad(&format!("{amount:.decimals$} {unit}"))
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text_or_number(deserializer, "a size such as \"64MB\"", str::parse)
    }
}

/// An amount of CPU: `0.5` or `"50%"` for half of one core.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cores(pub f64);

impl FromStr for Cores {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lower = text.trim().to_lowercase();
        let (number, scale) = lower.strip_suffix('%').map_or((lower.as_str(), 1.0), |number| (number, 0.01));
        match number.trim_end_matches("cores").trim_end_matches("core").trim().parse::<f64>() {
            Ok(number) if (0.01..=1_024.0).contains(&(number * scale)) => Ok(Self(number * scale)),
            _ => Err(format!(
                "\"{text}\" is not an amount of CPU; write \"50%\" or 0.5 for half of one core, and 1% at least"
            )),
        }
    }
}

impl<'de> Deserialize<'de> for Cores {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text_or_number(deserializer, "an amount of CPU such as \"50%\"", str::parse)
    }
}

/// Rewrites `hh:mm:ss` and ISO 8601 durations as numbers with units. Months and years have no fixed
/// length, so they are left to fail in the parser.
fn normalise_span(text: &str) -> String {
    if let [hours, minutes, seconds] = text.split(':').collect::<Vec<_>>()[..] {
        return format!("{hours}h {minutes}m {seconds}s");
    }
    let Some(iso) = text.strip_prefix('p') else { return text.into() };
    let (days, clock) = iso.split_once('t').unwrap_or((iso, ""));
    if days.contains('m') { text.into() } else { format!("{days}{clock}") }
}

/// A number and its unit at the start of some text.
struct Quantity<'a> {
    number: Decimal,
    unit: &'a str,
    /// The text after the unit.
    after: &'a str,
}

/// Splits off a leading number and the word after it. Returns `None` if there is no number.
fn split_quantity(text: &str) -> Option<Quantity<'_>> {
    let (number, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let rest = rest.trim_start();
    let (unit, rest) = rest.split_at(rest.find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len()));
    Some(Quantity { number: number.parse().ok()?, unit, after: rest.trim_start() })
}

/// Returns `number × size` rounded to a whole number, or `None` if that is above `i64::MAX`.
fn whole_product(number: Decimal, size: i64) -> Option<i128> {
    Decimal::new(number.mantissa().checked_mul(size.into())?, number.exponent())
        .to_units(0, Rounding::Nearest)
        .filter(|&product| product <= i64::MAX.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spans_take_the_usual_spellings() {
        for text in [
            "90s",
            "1m30s",
            "1.5 min",
            " 1 Minute 30 seconds ",
            "90000ms",
            "PT1M30S",
            "00:01:30",
            "1 min and 30 s",
        ] {
            assert_eq!(text.parse(), Ok(Span(90 * SECOND)), "{text}");
        }
        assert_eq!(Span(90 * SECOND).to_string(), "90s");
        for text in ["", "60", "-1s", "1 month", "P1M", "1:30", "s", "1,5s", "99999999w"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn sizes_take_the_usual_spellings() {
        assert_eq!("1.5 MB".parse(), Ok(Size(1_500_000)));
        assert_eq!("2KiB".parse(), Ok(Size(2048)));
        assert_eq!("3 Megabytes".parse(), Ok(Size(3_000_000)));
        assert_eq!("512".parse(), Ok(Size(512)));
        assert!("5 parsecs".parse::<Size>().is_err());
        assert_eq!(Size(1_234_567).to_string(), "1.23 MB");
    }
}
