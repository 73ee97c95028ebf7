//! Reads the text of a date and time, without yet choosing a zone for it.

use jiff::civil::{self, Date};
use jiff::fmt::strtime::BrokenDownTime;
use jiff::fmt::temporal::Pieces;
use jiff::tz::Offset;
use weir_cdm::policy::DateOrder;

/// A time as it was written, which may lack the time of day or the zone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct WrittenTime {
    pub date: Date,
    /// The time of day.
    pub clock: Option<civil::Time>,
    pub offset: Option<Offset>,
}

/// Returns whether the date is written as in `31.01.2024`, a style that nearly always puts the day first.
pub fn has_dotted_date(text: &str) -> bool {
    text.split(' ').next().is_some_and(|date| date.matches('.').count() >= 2)
}

/// Reads a date, and a time and zone after it. A date that could be read in several orders needs `order`.
pub fn read(text: &str, order: Option<DateOrder>) -> Option<WrittenTime> {
    allowing_hour_24(text, |text| read_within_day(text, order))
}

/// Reads a time with a `strftime` pattern that has a whole date.
pub fn read_formatted(format: &str, text: &str) -> Option<WrittenTime> {
    allowing_hour_24(text, |text| {
        let parts = BrokenDownTime::parse(format, text).ok()?;
        let clock = parts.hour().and_then(|_| parts.to_time().ok());
        Some(WrittenTime { date: parts.to_date().ok()?, clock, offset: parts.offset() })
    })
}

/// Extends `parse` to `24:00`, the end of a day, in whatever spelling `parse` reads. The hour is the only part of
/// a time in which 24 is wrong and 00 is right, so a `24` whose replacement makes the text readable is the hour.
fn allowing_hour_24(text: &str, parse: impl Fn(&str) -> Option<WrittenTime>) -> Option<WrittenTime> {
    /// A year, a day and an hour may each have a 24.
    const MAX_PLACES: usize = 4;
    parse(text).or_else(|| {
        let mut places = text.match_indices("24").take(MAX_PLACES);
        let written = places.find_map(|(at, _)| parse(&format!("{}00{}", &text[..at], &text[at + 2..])))?;
        let is_midnight = written.clock == Some(civil::Time::midnight());
        is_midnight.then_some(WrittenTime { date: written.date.tomorrow().ok()?, ..written })
    })
}

/// Reads a time of day, and any zone after it, as a time on `date`.
pub fn on_date(date: Date, text: &str) -> Option<WrittenTime> {
    let written = read(&format!("2000-01-01 {text}"), None).filter(|written| written.clock.is_some())?;
    let date = if written.date.day() == 1 { date } else { date.tomorrow().ok()? };
    Some(WrittenTime { date, ..written })
}

/// Returns whether the text begins with a time of day.
pub fn is_clock(text: &str) -> bool {
    clock(text).is_some() || text.starts_with("24:00")
}

fn read_within_day(text: &str, order: Option<DateOrder>) -> Option<WrittenTime> {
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
fn clock(text: &str) -> Option<(civil::Time, &str)> {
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
pub fn offset(text: &str) -> Option<Offset> {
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
