//! Parses dates and times in the many spellings of devices and spreadsheets, and resolves them to instants.
//! What the text leaves open, such as its zone or unit, can be set in the policy, the stream's settings.

mod spelling;

use jiff::civil::{self, DateTime};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};
use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::policy::{DateOrder, Policy, TimeUnit};
use weir_cdm::time::{DAY, MILLISECOND, Time};

use self::spelling::offset;
pub use self::spelling::{WrittenTime, has_dotted_date, is_clock, on_date, read, read_formatted};

/// A policy's way of reading times: its `time_zone`, `time_unit` and `time_format`.
#[derive(Clone, Debug)]
pub struct TimeParser {
    zone: TimeZone,
    unit: Option<TimeUnit>,
    format: Option<String>,
}

impl Default for TimeParser {
    fn default() -> Self {
        Self { zone: TimeZone::UTC, unit: None, format: None }
    }
}

impl TimeParser {
    pub fn new(policy: &Policy) -> Result<Self, String> {
        let zone = match policy.time_zone.as_deref().map(str::trim) {
            None => TimeZone::UTC,
            Some(name) => zone(name).ok_or_else(|| {
                format!("time_zone is \"{name}\"; write a name such as \"Europe/Berlin\" or an offset such as \"+05:30\"")
            })?,
        };
        let parser = Self { zone, unit: policy.time_unit, format: policy.time_format.clone() };
        if let Some(format) = &parser.format {
            let example =
                BrokenDownTime::from(&Timestamp::UNIX_EPOCH.to_zoned(TimeZone::UTC)).to_string(format);
            if example.ok().and_then(|text| parser.formatted(&text)).is_none() {
                return Err(format!(
                    "time_format is \"{format}\"; write a pattern that has a whole date, such as \"%d/%m/%Y %H:%M:%S\""
                ));
            }
        }
        Ok(parser)
    }

    /// Returns this parser with another zone for the times that name none.
    pub fn with_zone(self, zone: TimeZone) -> Self {
        Self { zone, ..self }
    }

    /// Returns this parser with another `time_unit`.
    pub fn with_unit(self, unit: TimeUnit) -> Self {
        Self { unit: Some(unit), ..self }
    }

    /// Parses the text with the policy's `time_format`. Returns `None` if there is none or it does not fit.
    pub fn formatted(&self, text: &str) -> Option<WrittenTime> {
        read_formatted(self.format.as_ref()?, text)
    }

    /// Returns the instant of a written time, or `None` if that is out of range. Of the two instants in an
    /// hour that the clocks repeat, this picks the one closer to `near`.
    pub fn resolve(&self, written: WrittenTime, near: Time) -> Option<Time> {
        let local = written.date.to_datetime(written.clock.unwrap_or(civil::Time::midnight()));
        let at = |offset: Offset| Time::try_from(offset.to_timestamp(local).ok()?.as_nanosecond()).ok();
        if let Some(offset) = written.offset {
            return at(offset);
        }
        match self.zone.to_ambiguous_timestamp(local).offset() {
            AmbiguousOffset::Unambiguous { offset } | AmbiguousOffset::Gap { before: offset, .. } => {
                at(offset)
            }
            AmbiguousOffset::Fold { before, after } => {
                [at(after)?, at(before)?].into_iter().min_by_key(|time| time.abs_diff(near))
            }
        }
    }

    /// Returns whether the zone's clocks jump over this time.
    pub fn is_skipped(&self, written: WrittenTime) -> bool {
        let (Some(clock), None) = (written.clock, written.offset) else { return false };
        let local = written.date.to_datetime(clock);
        matches!(self.zone.to_ambiguous_timestamp(local).offset(), AmbiguousOffset::Gap { .. })
    }

    /// Returns the local time that a count stands for, or `None` unless the unit is a spreadsheet's days.
    pub fn local_count(&self, count: Decimal) -> Option<WrittenTime> {
        (self.unit == Some(TimeUnit::SpreadsheetDays)).then(|| spreadsheet_time(count))?
    }

    /// Converts a count from the epoch. If the policy gives no unit, the number of digits decides it, which
    /// is unambiguous for every time from 1973 on.
    pub fn epoch(&self, count: Decimal, near: Time) -> Option<Time> {
        let exponent = match (self.unit, count.magnitude().unwrap_or(0)) {
            (Some(TimeUnit::SpreadsheetDays), _) => return self.resolve(spreadsheet_time(count)?, near),
            (Some(TimeUnit::Seconds), _) | (None, ..=11) => -9,
            (Some(TimeUnit::Milliseconds), _) | (None, 12..=14) => -6,
            (Some(TimeUnit::Microseconds), _) | (None, 15..=17) => -3,
            (Some(TimeUnit::Nanoseconds), _) | (None, 18..) => 0,
        };
        count.to_units(exponent, Rounding::Down)?.try_into().ok()
    }

    /// Reads a device's time. Returns `None` unless the text has a date and a time of day with one meaning.
    pub fn instant(&self, text: &str, near: Time) -> Option<Time> {
        let text = text.trim();
        let written = match (self.formatted(text), text.parse()) {
            (Some(written), _) => written,
            (None, Ok(count)) => return self.epoch(count, near),
            (None, Err(_)) => read(text, has_dotted_date(text).then_some(DateOrder::DayFirst))?,
        };
        written.clock.and_then(|_| self.resolve(written, near))
    }
}

/// Returns the zone that an IANA name or an offset stands for.
pub fn zone(name: &str) -> Option<TimeZone> {
    // The bundled zone rules are used, never the host's, so that every gateway and browser agrees.
    offset(name).map(TimeZone::fixed).or_else(|| TimeZoneDatabase::bundled().get(name).ok())
}

/// Converts a spreadsheet's count of days. It rounds to the millisecond, since the fraction is not exact.
fn spreadsheet_time(days: Decimal) -> Option<WrittenTime> {
    const DAYS_BEFORE_1970: i128 = 25_569;
    const SCALE: i128 = 1_000_000_000_000;
    let scaled = days.to_units(-12, Rounding::Nearest)?.checked_sub(DAYS_BEFORE_1970 * SCALE)?;
    let millis = scaled.checked_mul((DAY / MILLISECOND).into())?.checked_add(SCALE / 2)?.div_euclid(SCALE);
    let since_1970 = SignedDuration::from_millis(millis.try_into().ok()?);
    let local: DateTime = Offset::UTC.to_datetime(Timestamp::from_duration(since_1970).ok()?);
    Some(WrittenTime { date: local.date(), clock: Some(local.time()), offset: None })
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::rfc3339;

    use super::*;

    fn parser(keys: &str) -> TimeParser {
        TimeParser::new(&Policy::from_toml(&format!("name = 'a'\ntopic = 'a'\n{keys}")).unwrap()).unwrap()
    }

    #[test]
    fn the_usual_spellings_give_one_instant() {
        for text in [
            "2024-01-31T13:05:00Z",
            "2024-01-31 13:05",
            "20240131T130500Z",
            "2024-01-31T18:35:00+0530",
            "2024-01-31 14:05:00 +0100 CET",
            "2024/1/31 1:05:00 PM",
            "31.01.2024 13:05:00,000",
            "31-Jan-24 13:05 UTC",
            "January 31st, 2024 at 8:05 am GMT-5",
            "Wed, 31 Jan 2024 13:05:00 GMT",
            "Wed Jan 31 13:05:00 2024",
            "1706706300",
            "1.7067063e12",
        ] {
            let time = TimeParser::default().instant(text, 0).map(rfc3339);
            assert_eq!(time.as_deref(), Some("2024-01-31T13:05:00Z"), "{text}");
        }
    }

    #[test]
    fn what_is_not_one_whole_instant_is_refused() {
        for text in
            ["2024-01-31", "13:05:00", "01/02/2024 13:05", "2024-02-30 10:00", "2024-01-31 10:00 CST", "1e30"]
        {
            assert_eq!(TimeParser::default().instant(text, 0), None, "{text}");
        }
    }

    #[test]
    fn hour_24_is_the_midnight_that_ends_its_day() {
        for (keys, text) in [
            ("", "2024-12-31T24:00:00Z"),
            ("", "2024-12-31 24:00"),
            ("", "20241231T240000Z"),
            ("", "31.12.24 24:00:00,000"),
            ("time_format = '%d%m%y %H%M'", "311224 2400"),
        ] {
            let time = parser(keys).instant(text, 0).map(rfc3339);
            assert_eq!(time.as_deref(), Some("2025-01-01T00:00:00Z"), "{text}");
        }
        let time = parser("time_zone = 'Europe/Berlin'").instant("2024-02-24 24:00", 0).map(rfc3339);
        assert_eq!(time.as_deref(), Some("2024-02-24T23:00:00Z"));
        for text in ["2024-12-31 24:01", "2024-12-31 24:00:00.5", "2024-12-31 25:00", "2024-24-01 00:00"] {
            assert_eq!(TimeParser::default().instant(text, 0), None, "{text}");
        }
    }

    #[test]
    fn a_repeated_hour_is_settled_by_the_nearest_known_time() {
        let berlin = parser("time_zone = 'Europe/Berlin'");
        for utc in ["2025-10-26T00:30:00Z", "2025-10-26T01:30:00Z"] {
            let time = berlin.instant(utc, 0).unwrap();
            assert_eq!(berlin.instant("2025-10-26 02:30:00", time + MILLISECOND), Some(time));
        }
    }

    #[test]
    fn a_declared_unit_or_format_is_used() {
        for (keys, text) in [
            ("time_unit = 'spreadsheet'\ntime_zone = '+01:00'", "45322.5868055556"),
            ("time_format = '%m%d%Y %H%M'", "01312024 1305"),
            ("time_unit = 'ms'", "1706706300000"),
        ] {
            assert_eq!(parser(keys).instant(text, 0).map(rfc3339).as_deref(), Some("2024-01-31T13:05:00Z"));
        }
    }
}
