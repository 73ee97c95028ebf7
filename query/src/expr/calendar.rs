//! Fields of times, changes of zone and the addition of months, over intervals of time.
//!
//! Instants, local times and dates are all nanoseconds since the start of 1970 on their own clock. None of these
//! functions is monotone, so each looks for the jumps that lie between the ends of its operand.

use jiff::Span;
use jiff::civil::{Date, DateTime};
use jiff::tz::{Offset, TimeZone};
use weir_cdm::decimal::Rounding;
use weir_cdm::time::{DAY, HOUR, MINUTE, SECOND};

use crate::bucket::{Bucketing, Width};
use crate::civil::{civil, instant, nanos, nanos_of_civil};
use crate::interval::Interval;
use crate::number::Number;
use crate::rounding::Direction;
use crate::value::Value;

const DAY_NANOS: i128 = DAY as i128;

/// What `extract` takes from a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeField {
    Epoch,
    Year,
    IsoYear,
    Quarter,
    Month,
    Week,
    Day,
    DayOfYear,
    DayOfWeek,
    IsoDayOfWeek,
    Hour,
    Minute,
    /// The seconds of the minute, with their fraction.
    Second,
    /// The nanoseconds since midnight.
    TimeOfDay,
}

impl TimeField {
    pub const NAMES: [(&str, Self); 13] = [
        ("epoch", Self::Epoch),
        ("year", Self::Year),
        ("isoyear", Self::IsoYear),
        ("quarter", Self::Quarter),
        ("month", Self::Month),
        ("week", Self::Week),
        ("day", Self::Day),
        ("doy", Self::DayOfYear),
        ("dow", Self::DayOfWeek),
        ("isodow", Self::IsoDayOfWeek),
        ("hour", Self::Hour),
        ("minute", Self::Minute),
        ("second", Self::Second),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, field)| *field == self).map_or("time of day", |(name, _)| name)
    }

    /// Returns the buckets within which the field is constant, or `None` if it changes all the time.
    pub fn step(self) -> Option<Width> {
        Some(match self {
            Self::Epoch | Self::Second | Self::TimeOfDay => return None,
            Self::Year => Width::Months(12),
            Self::Quarter => Width::Months(3),
            Self::Month => Width::Months(1),
            Self::IsoYear | Self::Week => Width::Week,
            Self::Day | Self::DayOfYear | Self::DayOfWeek | Self::IsoDayOfWeek => Width::Nanoseconds(DAY),
            Self::Hour => Width::Nanoseconds(HOUR),
            Self::Minute => Width::Nanoseconds(MINUTE),
        })
    }

    /// Returns the field of a time, and a number for the cycle within which the field never decreases.
    fn at(self, time: i128) -> Option<(Number, i128)> {
        let within = |cycle: i64, unit: i64| {
            (time.rem_euclid(cycle.into()) / i128::from(unit), time.div_euclid(cycle.into()))
        };
        // 1970 began on a Thursday.
        let weekday = |days_into_week: i128| {
            let day = time.div_euclid(DAY_NANOS) + days_into_week;
            (day.rem_euclid(7), day.div_euclid(7))
        };
        let of_date = |field: fn(DateTime) -> (i16, i32)| {
            civil(time).map(field).map(|(value, cycle)| (i128::from(value), i128::from(cycle)))
        };
        let (value, cycle) = match self {
            Self::Epoch => return Some((Number::new(time, -9), 0)),
            Self::Second => return Some((Number::new(within(MINUTE, 1).0, -9), within(MINUTE, 1).1)),
            Self::TimeOfDay => within(DAY, 1),
            Self::Hour => within(DAY, HOUR),
            Self::Minute => within(HOUR, MINUTE),
            Self::DayOfWeek => weekday(4),
            Self::IsoDayOfWeek => (weekday(3).0 + 1, weekday(3).1),
            Self::Year => of_date(|at| (at.year(), 0))?,
            Self::IsoYear => of_date(|at| (at.date().iso_week_date().year(), 0))?,
            Self::Quarter => of_date(|at| ((i16::from(at.month()) + 2) / 3, at.year().into()))?,
            Self::Month => of_date(|at| (at.month().into(), at.year().into()))?,
            Self::DayOfYear => of_date(|at| (at.day_of_year(), at.year().into()))?,
            Self::Day => of_date(|at| (at.day().into(), i32::from(at.year()) * 12 + i32::from(at.month())))?,
            Self::Week => of_date(|at| {
                let week = at.date().iso_week_date();
                (week.week().into(), week.year().into())
            })?,
        };
        Some((value.into(), cycle))
    }

    /// Returns the least and the greatest value of the field.
    fn range(self) -> (Number, Number) {
        let (least, greatest) = match self {
            Self::Epoch | Self::Year | Self::IsoYear => return (Number::NEG_INFINITY, Number::INFINITY),
            Self::Quarter => (1, 4),
            Self::Month => (1, 12),
            Self::Week => (1, 53),
            Self::Day => (1, 31),
            Self::DayOfYear => (1, 366),
            Self::DayOfWeek => (0, 6),
            Self::IsoDayOfWeek => (1, 7),
            Self::Hour => (0, 23),
            Self::Minute => (0, 59),
            Self::Second => (0, 60),
            Self::TimeOfDay => (0_i64, DAY - 1),
        };
        (least.into(), greatest.into())
    }

    pub fn of(self, time: &Interval) -> Value {
        if self == Self::Epoch {
            return time.map(|end| end * &Number::new(1, -9)).into();
        }
        let at = |end: &Number| self.at(nanos(end)?);
        let estimate = at(&time.estimate).map(|(value, _)| value);
        if time.is_point() {
            return estimate.map_or(Value::NULL, Value::number);
        }
        let (low, high) = match (at(&time.low), at(&time.high)) {
            (Some((low, cycle)), Some((high, last_cycle))) if cycle == last_cycle => (low, high),
            _ => self.range(),
        };
        Interval::new(low, estimate.unwrap_or_default(), high).into()
    }
}

/// Makes an interval of the results for an operand's ends and estimate. `None` is a time outside the calendar.
fn of_ends(is_point: bool, low: Option<i128>, estimate: Option<i128>, high: Option<i128>) -> Value {
    if is_point && estimate.is_none() {
        return Value::NULL;
    }
    let low = low.map_or(Number::NEG_INFINITY, Number::from);
    let high = high.map_or(Number::INFINITY, Number::from);
    Interval::new(low, estimate.unwrap_or(0).into(), high).into()
}

/// Returns the start of the bucket that holds a time.
pub fn bucket_start(bucketing: &Bucketing, time: &Interval) -> Value {
    let start = |end: &Number| Some(bucketing.around_any(nanos(end)?)?.start);
    let estimate = start(&time.estimate);
    let [low, high] = if time.is_point() { [estimate; 2] } else { [&time.low, &time.high].map(start) };
    of_ends(time.is_point(), low, estimate, high)
}

fn offset_nanos(offset: Offset) -> i128 {
    i128::from(offset.seconds()) * i128::from(SECOND)
}

/// Returns what the zone's clock shows at an instant.
pub fn local_at(zone: &TimeZone, time: i128) -> Option<i128> {
    Some(time + offset_nanos(zone.to_offset(instant(time.div_euclid(SECOND.into()) * i128::from(SECOND))?)))
}

/// Returns the instant at which the zone's clock shows a time. If the clock skips or repeats that time, it is the
/// later of the two candidates, as in PostgreSQL.
pub fn instant_at(zone: &TimeZone, local: i128) -> Option<i128> {
    Some(zone.to_ambiguous_timestamp(civil(local)?).later().ok()?.as_nanosecond())
}

/// Converts instants to local times if `to_local` is set, and otherwise local times to instants.
pub fn convert(zone: &TimeZone, time: &Interval, to_local: bool) -> Value {
    let convert = |time: i128| if to_local { local_at(zone, time) } else { instant_at(zone, time) };
    let [low, estimate, high] = [&time.low, &time.estimate, &time.high].map(nanos);
    let inside = low.unwrap_or(i128::MIN)..=high.unwrap_or(i128::MAX);
    // An offset is less than a day, so only a jump within two days of an end can reach beyond that end's result.
    let candidates = |end: i128| {
        let changes =
            instant(end - 3 * DAY_NANOS).filter(|_| !time.is_point()).map(|from| zone.following(from));
        let jumps = (changes.into_iter().flatten())
            .map(|change| {
                change.timestamp().as_nanosecond() + if to_local { 0 } else { offset_nanos(change.offset()) }
            })
            .take_while(|jump| *jump <= end + 3 * DAY_NANOS);
        let times = jumps.flat_map(|jump| [jump - 1, jump]).filter(|time| inside.contains(time));
        times.chain([end]).map(convert).collect::<Option<Vec<_>>>()
    };
    let low = low.and_then(candidates).and_then(|results| results.into_iter().min());
    let high = high.and_then(candidates).and_then(|results| results.into_iter().max());
    of_ends(time.is_point(), low, estimate.and_then(convert), high)
}

/// Returns the time that has these fields, if there is one. As in PostgreSQL, `24:00` and a 60th second carry over.
pub fn make_time([year, month, day, hour, minute]: [i128; 5], seconds: &Number) -> Option<i128> {
    let date = Date::new(year.try_into().ok()?, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    let nanos = (seconds * &SECOND.into()).to_integer(Rounding::Nearest);
    let is_valid = year > 0 && hour >= 0 && (0..60).contains(&minute) && (0..=MINUTE.into()).contains(&nanos);
    let clock = is_valid.then(|| (hour * 60 + minute) * i128::from(MINUTE) + nanos)?;
    (clock <= DAY_NANOS).then(|| nanos_of_civil(date.into()) + clock)
}

/// Adds months to a time. A day that the month lacks becomes its last, and a fraction of a month is of 30 days.
pub fn add_months(time: &Interval, months: &Interval) -> Value {
    let add = |time: &Number, months: &Number| {
        let whole = Direction::TowardsZero.round(months, 0);
        let span = Span::new().try_months(i64::try_from(whole.to_integer(Rounding::Down)).ok()?).ok()?;
        let moved = nanos_of_civil(civil(nanos(time)?)?.checked_add(span).ok()?);
        Some(moved + (&(months - &whole) * &(30 * DAY).into()).to_integer(Rounding::Nearest))
    };
    let estimate = add(&time.estimate, &months.estimate);
    // Several days may become the last of a month, so a time on a later day may end up earlier on that day.
    let day = |time: &Number| nanos(time).map(|time| time.div_euclid(DAY_NANOS));
    let slack = |end: &Number| match nanos(end).and_then(civil) {
        _ if !months.is_point() => 4 * DAY_NANOS,
        Some(end) if end.day() >= 28 && day(&time.low) != day(&time.high) => DAY_NANOS,
        _ => 0,
    };
    let low = add(&time.low, &months.low).map(|low| low - slack(&time.low));
    let high = add(&time.high, &months.high).map(|high| high + slack(&time.high));
    of_ends(time.is_point() && months.is_point(), low, estimate, high)
}
