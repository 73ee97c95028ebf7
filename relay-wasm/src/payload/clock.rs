//! Reads the times in payloads, and checks that they are plausible, since devices' clocks are often wrong. A
//! row of readings whose time is unusable takes its message's arrival at the gateway instead. Whether a time
//! is used depends only on the policy (the stream's settings) and on that arrival, never on other messages.
//! This also warns of devices that seem to write local time.

use std::collections::BTreeMap;
use std::time::Duration;

use weir_cdm::cause::Cause;
use weir_cdm::policy::{Policy, TimeSource};
use weir_cdm::time::{HOUR, MINUTE, Time, TimeExt, from_nanos};

use super::text::{self, Raw};
use super::timestamp::TimeParser;

/// What a payload says about the time of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RowTime {
    At(Time),
    /// There is no time, so the row takes its message's arrival.
    Missing,
    /// The time is unreadable or implausible. The row takes the arrival, and is counted as retimed.
    Unusable,
}

impl From<Option<Time>> for RowTime {
    fn from(time: Option<Time>) -> Self {
        time.map_or(Self::Unusable, Self::At)
    }
}

/// A policy's rules for the times in payloads.
pub struct TimeChecker {
    parser: TimeParser,
    source: TimeSource,
    /// An earlier time is implausible.
    earliest: Time,
    /// A time further ahead of its arrival than this is implausible.
    max_ahead: Duration,
    /// The topics whose latest times all looked like another zone's.
    suspects: BTreeMap<String, Streak>,
}

/// Successive messages on a topic whose times were ahead of their arrivals by about one zone offset.
struct Streak {
    /// That offset. It is negative if the times are behind.
    half_hours: i64,
    first_arrival: Time,
    /// The first message's time minus its arrival.
    first_lead_nanos: i64,
    /// The number of messages.
    length: u32,
    reported: bool,
}

impl TimeChecker {
    /// How many messages a streak needs before it is reported.
    const MIN_STREAK_MESSAGES: u32 = 5;
    const MAX_SUSPECTS: usize = 256;

    pub fn new(policy: &Policy) -> Result<Self, String> {
        Ok(Self {
            parser: TimeParser::new(policy)?,
            source: policy.time_source,
            earliest: policy.earliest_time.0,
            max_ahead: from_nanos(policy.max_time_ahead.nanos()),
            suspects: BTreeMap::new(),
        })
    }

    /// Reads a value as a time, without checking it. `arrival` settles an hour that the clocks repeat.
    pub fn read(&self, value: Raw<'_>, arrival: Time) -> RowTime {
        match value {
            Raw::Number(count) => self.parser.epoch(count, arrival).into(),
            Raw::Text(text) | Raw::State(text) => match self.parser.instant(text, arrival) {
                None if text::keyword(text) == Some(Raw::Absent) => RowTime::Missing,
                time => time.into(),
            },
            Raw::Absent => RowTime::Missing,
            Raw::Flag(_) | Raw::Refused | Raw::LeftOut(..) => RowTime::Unusable,
        }
    }

    /// Returns `Unusable` for an implausible time, `Missing` if the policy goes by arrival, and otherwise
    /// `stamp`.
    pub fn check(&self, stamp: RowTime, arrival: Time) -> RowTime {
        match stamp {
            _ if self.source == TimeSource::Arrival => RowTime::Missing,
            RowTime::At(time) if time < self.earliest || time > arrival.plus(self.max_ahead) => {
                RowTime::Unusable
            }
            _ => stamp,
        }
    }

    /// Returns why a row with this stamp, which [`TimeChecker::check`] finds unusable, takes the arrival.
    pub fn cause_of_retiming(&self, stamp: RowTime) -> Cause {
        match stamp {
            RowTime::At(time) if time < self.earliest => Cause::TimeTooEarly,
            RowTime::At(_) => Cause::TimeAhead,
            _ => Cause::UnreadableTime,
        }
    }

    /// Returns advice, once in each streak, if the topic's clock keeps pace with the gateway's but is a time
    /// zone away from it.
    pub fn watch_for_zone_offset(&mut self, topic: &str, time: Time, arrival: Time) -> Option<String> {
        let lead_nanos = time.saturating_sub(arrival);
        let Some(half_hours) = zone_shift(lead_nanos).filter(|_| self.source == TimeSource::Payload) else {
            self.suspects.remove(topic);
            return None;
        };
        let fresh = Streak {
            half_hours,
            first_arrival: arrival,
            first_lead_nanos: lead_nanos,
            length: 0,
            reported: false,
        };
        let is_full = self.suspects.len() == Self::MAX_SUSPECTS;
        match self.suspects.get_mut(topic) {
            // The same offset as before continues the topic's streak.
            Some(streak) if streak.half_hours == half_hours => {}
            Some(streak) => *streak = fresh,
            None if is_full => return None,
            None => {
                self.suspects.insert(topic.into(), fresh);
            }
        }
        let streak = self.suspects.get_mut(topic).filter(|streak| !streak.reported)?;
        streak.length = streak.length.saturating_add(1);
        // A backlog also passes through whole hours, but its times run faster than its arrivals.
        let keeps_pace =
            lead_nanos.abs_diff(streak.first_lead_nanos) <= arrival.abs_diff(streak.first_arrival) / 2;
        streak.reported = streak.length >= Self::MIN_STREAK_MESSAGES && keeps_pace;
        streak.reported.then(|| {
            let hours = half_hours.abs() / 2;
            let half = if half_hours % 2 == 0 { "" } else { ".5" };
            let side = if half_hours > 0 { "ahead of" } else { "behind" };
            format!(
                "this device's times are steadily {hours}{half} h {side} the gateway's; if it writes local time, set time_zone"
            )
        })
    }
}

/// Returns a time's lead over its arrival in half hours, if it is about what a time zone would cause.
fn zone_shift(lead_nanos: i64) -> Option<i64> {
    const HALF_HOUR: i64 = HOUR / 2;
    if !(50 * MINUTE..15 * HOUR).contains(&lead_nanos.saturating_abs()) {
        return None;
    }
    let half_hours = (lead_nanos + HALF_HOUR / 2).div_euclid(HALF_HOUR);
    ((lead_nanos - half_hours * HALF_HOUR).abs() <= 2 * MINUTE).then_some(half_hours)
}
