//! Parses dates and times in the many spellings of devices and spreadsheets, and resolves them to instants.
//! What the text leaves open, such as its zone or unit, can be set in the policy, the stream's settings.

use jiff::civil::{self, Date, DateTime};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};
use jiff::{SignedDuration, Timestamp};
use weir_cdm::decimal::{Decimal, Rounding};
use weir_cdm::policy::{DateOrder, Policy, TimeUnit};
use weir_cdm::time::{DAY, MILLISECOND, Time};

/// A time as it was written, which may lack the time of day or the zone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WrittenTime {
    pub date: Date,
    /// The time of day.
    pub clock: Option<civil::Time>,
    pub offset: Option<Offset>,
}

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
            // The bundled zone rules are used, never the host's, so that every gateway and browser agrees.
            Some(name) => offset(name).map(TimeZone::fixed).or_else(|| TimeZoneDatabase::bundled().get(name).ok()).ok_or_else(|| {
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

    /// Parses the text with the policy's `time_format`. Returns `None` if there is none or it does not fit.
    pub fn formatted(&self, text: &str) -> Option<WrittenTime> {
        let parts = BrokenDownTime::parse(self.format.as_ref()?, text).ok()?;
        let clock = parts.hour().and_then(|_| parts.to_time().ok());
        Some(WrittenTime { date: parts.to_date().ok()?, clock, offset: parts.offset() })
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

    /// Returns whether the zone's clocks show this time twice.
    pub fn is_repeated(&self, written: WrittenTime) -> bool {
        let (Some(clock), None) = (written.clock, written.offset) else { return false };
        let local = written.date.to_datetime(clock);
        matches!(self.zone.to_ambiguous_timestamp(local).offset(), AmbiguousOffset::Fold { .. })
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

/// Returns whether the date is written as in `31.01.2024`, a style that always puts the day first.
pub fn has_dotted_date(text: &str) -> bool {
    text.split(' ').next().is_some_and(|date| date.matches('.').count() >= 2)
}

/// Reads a date, and a time and zone after it. A date that could be read in several orders needs `order`.
pub fn read(text: &str, order: Option<DateOrder>) -> Option<WrittenTime> {
    if let Ok(pieces) = Pieces::parse(text)
        && (pieces.offset().is_some() || pieces.time_zone_annotation().is_none())
    {
        return Some(WrittenTime {
            date: pieces.date(),
            clock: pieces.time(),
            offset: pieces.to_numeric_offset(),
        });
    }
    let Some(colon) = text.find(':') else {
        return Some(WrittenTime { date: date(text, order)?, clock: None, offset: None });
    };
    let day = text[..colon].trim_end_matches(|c: char| c.is_ascii_digit());
    let (clock, rest) = clock(&text[day.len()..])?;
    let day = day.strip_suffix('T').unwrap_or(day);
    // C's asctime puts the year last.
    if rest.len() == 4 && digits::<i16>(rest).is_some() {
        return Some(WrittenTime {
            date: date(&format!("{day} {rest}"), order)?,
            clock: Some(clock),
            offset: None,
        });
    }
    // Go follows an offset with the zone's abbreviation, which adds nothing.
    let zone = if rest.starts_with(['+', '-']) { rest.split(' ').next()? } else { rest };
    let offset = if zone.is_empty() { None } else { Some(offset(zone)?) };
    Some(WrittenTime { date: date(day, order)?, clock: Some(clock), offset })
}

/// Reads a time of day from the start of the text, and returns it with the text that follows.
pub fn clock(text: &str) -> Option<(civil::Time, &str)> {
    let (numbers, rest) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && !":.,".contains(c)).unwrap_or(text.len()));
    let (whole, fraction) = numbers.split_once(['.', ',']).unwrap_or((numbers, "0"));
    let mut parts = whole.split(':').map(digits::<i8>);
    let mut hour = parts.next()??;
    let minute = parts.next()??;
    let second = parts.next();
    // `12:30.5` is what a spreadsheet leaves of a time after hiding its hour.
    if parts.next().is_some() || (second.is_none() && whole != numbers) {
        return None;
    }
    let nanos = digits(&format!("{fraction:0<9.9}"))?;
    let mut rest = rest.trim_start();
    for (word, start) in [("am", 0), ("pm", 12), ("a.m.", 0), ("p.m.", 12)] {
        if let Some((found, after)) = rest.split_at_checked(word.len())
            && found.eq_ignore_ascii_case(word)
            && (1..=12).contains(&hour)
        {
            hour = hour % 12 + start;
            rest = after.trim_start();
        }
    }
    Some((civil::Time::new(hour, minute, second.unwrap_or(Some(0))?, nanos).ok()?, rest))
}

/// Reads a date, in numbers or with an English month's name. Weekdays and endings such as `st` are ignored.
fn date(text: &str, order: Option<DateOrder>) -> Option<Date> {
    const MONTHS: [&str; 12] = [
        "january",
        "february",
        "march",
        "april",
        "may",
        "june",
        "july",
        "august",
        "september",
        "october",
        "november",
        "december",
    ];
    const WEEKDAYS: [&str; 7] =
        ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
    let lower = text.to_lowercase();
    let mut numbers = Vec::new();
    let mut named_month = None;
    for word in
        lower.split(|c: char| c.is_whitespace() || "-/.,_年月日".contains(c)).filter(|word| !word.is_empty())
    {
        let begins = |name: &&str| word.len() >= 3 && name.starts_with(word);
        if let Some(index) = MONTHS.iter().position(begins) {
            if named_month.replace(index as i8 + 1).is_some() {
                return None;
            }
        } else if !WEEKDAYS.iter().any(begins) && word != "at" {
            numbers
                .push(["st", "nd", "rd", "th"].iter().find_map(|end| word.strip_suffix(end)).unwrap_or(word));
        }
    }
    let (year, month, day) = match (named_month, &numbers[..], order) {
        (Some(month), &[year, day], _) if year.len() == 4 || order == Some(DateOrder::YearFirst) => {
            (year, month, day)
        }
        (Some(month), &[day, year], _) => (year, month, day),
        (None, &[all], _) if all.len() == 8 && all.is_ascii() => (&all[..4], digits(&all[4..6])?, &all[6..]),
        (None, &[year, month, day], _) if year.len() == 4 => (year, digits(month)?, day),
        (None, &[year, month, day], Some(DateOrder::YearFirst))
        | (None, &[day, month, year], Some(DateOrder::DayFirst))
        | (None, &[month, day, year], Some(DateOrder::MonthFirst)) => (year, digits(month)?, day),
        _ => return None,
    };
    let year = match (year.len(), digits::<i16>(year)?) {
        (4, year) => year,
        (2, year @ 69..) => 1900 + year,
        (2, year) => 2000 + year,
        _ => return None,
    };
    Date::new(year, month, digits(day)?).ok()
}

/// Reads an offset such as `Z`, `UTC`, `+05:30`, `-0700` or `GMT+1`. Abbreviations such as `CST` are
/// refused, because they stand for several zones.
fn offset(text: &str) -> Option<Offset> {
    let upper = text.to_ascii_uppercase();
    let shift = ["UTC", "GMT", "Z"].iter().find_map(|name| upper.strip_prefix(name)).unwrap_or(&upper).trim();
    if shift.is_empty() {
        return (!text.is_empty()).then_some(Offset::UTC);
    }
    let size = shift.strip_prefix(['+', '-'])?;
    let (hours, minutes) = match size.split_once(':') {
        None if size.len() == 4 => size.split_at_checked(2)?,
        parts => parts.unwrap_or((size, "0")),
    };
    let minutes = digits::<u8>(minutes).filter(|&minutes| minutes < 60)?;
    let seconds = (i32::from(digits::<u8>(hours)?) * 60 + i32::from(minutes)) * 60;
    Offset::from_seconds(if shift.starts_with('-') { -seconds } else { seconds }).ok()
}

/// Parses a number that consists of ASCII digits only, with no sign.
fn digits<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.bytes().all(|byte| byte.is_ascii_digit()).then(|| text.parse().ok())?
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
