//! Byte budgets for a metered uplink: an amount for each day or month, and the calendar windows that
//! follow.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use jiff::ToSpan;
use jiff::tz::Offset;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Size;
use crate::serde_util::from_text_or_number;
use crate::time::{self, DAY, Time};

/// The bytes allowed in each day or month.
///
/// Written `"500kB/day"`, `"20MB/month"`, or `"20MB/month from 15"` for a plan that renews on the 15th.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    /// The bytes allowed in each window.
    pub bytes: u64,
    /// When a new window begins.
    pub renewal: Renewal,
}

/// When a budget renews, which is always at midnight, UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renewal {
    /// Every day.
    Daily,
    /// On this day of the month, from 1 to 28.
    Monthly(i8),
}

impl Budget {
    const MAX_BYTES: u64 = 1 << 53;

    /// The smallest budget of a gateway. Less would hardly pay for connecting.
    pub const MIN_GATEWAY_BYTES: u64 = 20_000;

    /// Fails, with a message for the user, if the budget is below [`Budget::MIN_GATEWAY_BYTES`].
    pub fn check_for_a_gateway(self) -> Result<(), String> {
        if self.bytes < Self::MIN_GATEWAY_BYTES {
            return Err(format!("{self} would hardly pay for connecting; give 20kB at least"));
        }
        Ok(())
    }

    /// Returns the day or month that holds an instant.
    pub fn window(self, now: Time) -> Range<Time> {
        let midnight = time::floor(now, DAY);
        let Renewal::Monthly(day) = self.renewal else { return midnight..midnight.saturating_add(DAY) };
        let stamp = jiff::Timestamp::from_nanosecond(now.into()).expect("every i64 is in jiff's range");
        let today = Offset::UTC.to_datetime(stamp).date();
        let months_back: i8 = if today.day() < day { 1 } else { 0 };
        let renewed = today.first_of_month() + (day - 1).days() - months_back.months();
        let instant =
            |date: jiff::civil::Date| midnight.saturating_add(i64::from((date - today).get_days()) * DAY);
        instant(renewed)..instant(renewed + 1.month())
    }

    /// Returns the usual length of a window in nanoseconds, with 30 days to a month.
    pub fn length(self) -> i64 {
        if self.renewal == Renewal::Daily { DAY } else { 30 * DAY }
    }

    /// Returns the bytes that accrue in `nanos` nanoseconds at an even rate.
    pub fn over(self, nanos: i64) -> u64 {
        (u128::from(self.bytes) * nanos.max(0) as u128 / self.length() as u128).min(Self::MAX_BYTES.into())
            as u64
    }

    /// Returns the budget as text for people, rounded to three digits, such as `1.50 MB a day`.
    pub fn rounded(self) -> String {
        format!("{} a {}", Size(self.bytes), if self.renewal == Renewal::Daily { "day" } else { "month" })
    }
}

impl FromStr for Budget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let invalid = || {
            format!(
                "\"{text}\" is not a budget; write it as in \"500kB/day\", \"20MB/month\" or \"20MB/month from 15\""
            )
        };
        let lower = text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        let (size, time) = ["/", " per ", " a ", " each ", " every "]
            .iter()
            .find_map(|mark| lower.split_once(mark))
            .or_else(|| lower.rsplit_once(' '))
            .ok_or_else(invalid)?;
        let (unit, day) = time.split_once(" from ").map_or((time, None), |(unit, day)| (unit, Some(day)));
        let renewal = match (unit.trim(), day) {
            ("d" | "day" | "daily", None) => Renewal::Daily,
            ("mo" | "month" | "monthly", None) => Renewal::Monthly(1),
            ("mo" | "month" | "monthly", Some(day)) => {
                match day.trim_start_matches("the ").trim_end_matches(char::is_alphabetic).parse() {
                    Ok(day @ 1..=28) => Renewal::Monthly(day),
                    _ => return Err(format!("in \"{text}\", a month can begin on day 1 to 28")),
                }
            }
            _ => return Err(invalid()),
        };
        match size.parse::<Size>().map_err(|_| invalid())?.0 {
            bytes @ 1..=Self::MAX_BYTES => Ok(Self { bytes, renewal }),
            _ => Err(format!("in \"{text}\", the size must be from 1 byte to 9,000 TB")),
        }
    }
}

impl fmt::Display for Budget {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(1_000_000_000, "GB"), (1_000_000, "MB"), (1_000, "kB")];
        let (size, unit) =
            units.into_iter().find(|(size, _)| self.bytes.is_multiple_of(*size)).unwrap_or((1, "B"));
        write!(out, "{}{unit}", self.bytes / size)?;
        match self.renewal {
            Renewal::Daily => out.write_str("/day"),
            Renewal::Monthly(1) => out.write_str("/month"),
            Renewal::Monthly(day) => write!(out, "/month from {day}"),
        }
    }
}

impl Serialize for Budget {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Budget {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_text_or_number(deserializer, "a budget such as \"20MB/month\"", str::parse)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn budgets_take_the_usual_spellings() {
        for text in ["20MB/month", "20 MB a month", " 20 mb / Month ", "20MB per month", "20 MB monthly"] {
            assert_eq!(text.parse::<Budget>().unwrap().to_string(), "20MB/month", "{text}");
        }
        assert_eq!(
            "1.5MB/month from the 15th".parse::<Budget>().unwrap().to_string(),
            "1500kB/month from 15"
        );
        for text in
            ["", "20MB", "20MB/week", "20MB/m", "0/day", "1,5MB/day", "1MB/month from 31", "1MB/day from 2"]
        {
            assert!(text.parse::<Budget>().is_err(), "{text}");
        }
    }

    #[test]
    fn windows_follow_the_calendar() {
        let window = |budget: &str, now: &str| {
            let now = now.parse::<jiff::Timestamp>().unwrap().as_nanosecond() as Time;
            let window = budget.parse::<Budget>().unwrap().window(now);
            [window.start, window.end].map(|time| time::rfc3339(time).replace("T00:00:00Z", ""))
        };
        assert_eq!(window("1MB/day", "2028-02-28T23:59:59Z"), ["2028-02-28", "2028-02-29"]);
        assert_eq!(window("1MB/month", "2028-02-29T10:00:00Z"), ["2028-02-01", "2028-03-01"]);
        assert_eq!(window("1MB/month from 15", "2027-01-14T23:00:00Z"), ["2026-12-15", "2027-01-15"]);
        assert_eq!(window("1MB/month from 15", "2027-01-15T00:00:00Z"), ["2027-01-15", "2027-02-15"]);
    }
}
