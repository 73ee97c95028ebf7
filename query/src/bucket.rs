//! The *buckets* of `time_bucket` and `date_trunc`: the successive ranges of time by which a query groups its
//! rows. They have a fixed width or follow the calendar, on the clock of any time zone.

use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::{Offset, TimeZone};
use jiff::{SignedDuration, Timestamp};
use weir_cdm::time::{DAY, SECOND, Time};

/// A way to divide time into buckets.
#[derive(Clone, Debug, PartialEq)]
pub struct Bucketing {
    pub width: Width,
    /// The zone whose local time is divided. `None` is UTC.
    pub zone: Option<TimeZone>,
}

/// The width of a bucket. Buckets are counted from the start of 1970 on the local clock, except weeks, which are
/// counted from its first Monday, 5 January. No width is zero or over 100 years.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Width {
    Nanoseconds(i64),
    /// Buckets of `width` nanoseconds, one of which begins `origin` nanoseconds into 1970. The origin is above zero
    /// and below the width.
    Shifted {
        width: i64,
        origin: i64,
    },
    /// A week that begins on Monday.
    Week,
    Months(i32),
}

impl Bucketing {
    /// Like [`Self::around`], but also for times that cannot be stored. Returns `None` for such a time if there is a
    /// zone, or if its bucket is not within the years of the calendar.
    pub fn around_any(&self, time: i128) -> Option<Range<i128>> {
        match Time::try_from(time) {
            Ok(stored) if stored < Time::MAX => {
                let bucket = self.around(stored);
                Some(bucket.start.into()..bucket.end.into())
            }
            _ => {
                let margin =
                    if let Width::Months(_) = self.width { self.width.nominal_nanos().into() } else { 0 };
                let years =
                    Timestamp::MIN.as_nanosecond() + 2 * margin..=Timestamp::MAX.as_nanosecond() - margin;
                (self.zone.is_none() && years.contains(&time)).then(|| self.width.around(time))
            }
        }
    }

    /// Returns the bucket that holds `time`: the longest range around it in which the zone's clock stays in
    /// one bucket of local time. A change of the zone's offset may lengthen or shorten it.
    pub fn around(&self, time: Time) -> Range<Time> {
        let time = i128::from(time);
        // The work is done in `i128`, as a bucket may reach beyond the times that can be stored in a `Time`.
        // This clamps an end of the bucket to that range.
        let stored = |time: i128| time.clamp(Time::MIN.into(), Time::MAX.into()) as Time;
        let Some(zone) = &self.zone else {
            let bucket = self.width.around(time);
            return stored(bucket.start)..stored(bucket.end);
        };
        let offset = |time| i128::from(zone.to_offset(instant(time)).seconds()) * i128::from(SECOND);
        let local = self.width.around(time + offset(time));
        let inside = |time| local.contains(&(time + offset(time)));

        // Move the start back through the changes of offset, until one of them leaves the local bucket.
        let mut start = local.start - offset(time);
        // Transitions fall on whole seconds, and the search is for those strictly before.
        let next_second = time - time.rem_euclid(SECOND.into()) + i128::from(SECOND);
        for change in zone.preceding(instant(next_second)).map(|change| change.timestamp().as_nanosecond()) {
            if change < start {
                break;
            }
            if !inside(change - 1) {
                start = change;
                break;
            }
            start = local.start - offset(change - 1);
        }
        // Move the end forward in the same way.
        let mut end = local.end - offset(time);
        let this_second = instant(next_second - i128::from(SECOND));
        for change in zone.following(this_second).map(|change| change.timestamp().as_nanosecond()) {
            if change > end {
                break;
            }
            if !inside(change) {
                end = change;
                break;
            }
            end = local.end - offset(change);
        }
        stored(start.min(time))..stored(end.max(time + 1))
    }
}

impl Width {
    /// Returns a number of nanoseconds if it is allowed as a width.
    pub fn checked_nanos(nanos: i128) -> Option<i64> {
        i64::try_from(nanos).ok().filter(|width| (1..=36_525 * DAY).contains(width))
    }

    /// Returns buckets of `width` nanoseconds, one of which begins at `origin`.
    pub fn from_origin(width: i64, origin: i128) -> Self {
        match origin.rem_euclid(width.into()) as i64 {
            0 => Self::Nanoseconds(width),
            origin if (width, origin) == (7 * DAY, 4 * DAY) => Self::Week,
            origin => Self::Shifted { width, origin },
        }
    }

    /// Returns buckets whose edges include all the edges of these, moved later by `delay` nanoseconds.
    pub fn delayed(self, delay: i128) -> Self {
        match self {
            _ if delay == 0 => self,
            Self::Nanoseconds(width) => Self::from_origin(width, delay),
            Self::Shifted { width, origin } => Self::from_origin(width, delay + i128::from(origin)),
            Self::Week => Self::from_origin(7 * DAY, delay + i128::from(4 * DAY)),
            Self::Months(_) => Self::from_origin(DAY, delay),
        }
    }

    /// Returns the width, with months of 31 days.
    pub fn nominal_nanos(self) -> i64 {
        match self {
            Self::Nanoseconds(width) | Self::Shifted { width, .. } => width,
            Self::Week => 7 * DAY,
            Self::Months(months) => i64::from(months) * 31 * DAY,
        }
    }

    /// Returns the bucket around a local time, in nanoseconds on the local clock.
    fn around(self, local: i128) -> Range<i128> {
        let fixed = |width: i64, origin: i64| {
            let start = local - (local - i128::from(origin)).rem_euclid(width.into());
            start..start + i128::from(width)
        };
        match self {
            Self::Nanoseconds(width) => fixed(width, 0),
            Self::Shifted { width, origin } => fixed(width, origin),
            // 1970 began on a Thursday.
            Self::Week => fixed(7 * DAY, 4 * DAY),
            Self::Months(months) => {
                let date = Offset::UTC.to_datetime(instant(fixed(DAY, 0).start));
                let month = (i32::from(date.year()) - 1970) * 12 + i32::from(date.month()) - 1;
                let first = month - month.rem_euclid(months);
                month_start(first)..month_start(first + months)
            }
        }
    }
}

/// Returns the start, in nanoseconds, of a month that is counted from January 1970.
fn month_start(month: i32) -> i128 {
    let date = Date::new(1970 + month.div_euclid(12) as i16, month.rem_euclid(12) as i8 + 1, 1)
        .expect("a century either side of a stored time is a date");
    SignedDuration::as_nanos(&date.duration_since(Date::constant(1970, 1, 1)))
}

fn instant(time: i128) -> Timestamp {
    Timestamp::from_nanosecond(time).expect("a century either side of a stored time is an instant")
}

#[cfg(test)]
mod tests {
    use weir_cdm::time::{HOUR, MINUTE, rfc3339};

    use super::*;

    fn at(text: &str) -> Time {
        text.parse::<Timestamp>().unwrap().as_nanosecond() as Time
    }

    #[test]
    fn days_and_months_follow_the_zone() {
        let around = |width, time| {
            let bucket = Bucketing { width, zone: TimeZone::get("Europe/Berlin").ok() }.around(at(time));
            format!("{} {}", rfc3339(bucket.start), rfc3339(bucket.end))
        };
        assert_eq!(
            around(Width::Nanoseconds(DAY), "2024-03-31T12:00Z"),
            "2024-03-30T23:00:00Z 2024-03-31T22:00:00Z"
        );
        assert_eq!(
            around(Width::Months(1), "2024-09-30T22:00Z"),
            "2024-09-30T22:00:00Z 2024-10-31T23:00:00Z"
        );
        assert_eq!(around(Width::Week, "2024-07-07T12:00Z"), "2024-06-30T22:00:00Z 2024-07-07T22:00:00Z");
    }

    #[test]
    fn buckets_tile_the_axis_through_clock_changes() {
        for zone in ["Europe/Berlin", "Australia/Lord_Howe", "America/Sao_Paulo", "Pacific/Apia"] {
            for width in [25 * MINUTE, HOUR, 2 * HOUR, DAY] {
                let bucketing =
                    Bucketing { width: Width::Nanoseconds(width), zone: TimeZone::get(zone).ok() };
                let mut bucket = bucketing.around(at("2011-09-01T00:00Z"));
                while bucket.end < at("2012-04-10T00:00Z") {
                    assert_eq!(bucketing.around(bucket.end - 1), bucket, "{zone}");
                    let next = bucketing.around(bucket.end);
                    assert_eq!(next.start, bucket.end, "{zone}");
                    bucket = next;
                }
                assert!(bucketing.around(Time::MIN).contains(&Time::MIN));
                assert_eq!(bucketing.around(Time::MAX).end, Time::MAX);
            }
        }
    }
}
