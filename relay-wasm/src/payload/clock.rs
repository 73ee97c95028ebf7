//! Judges devices' clocks, each message against its own arrival and nothing else.

use std::collections::BTreeMap;

use weir_cdm::policy::{Policy, TimeSource};
use weir_cdm::time::{HOUR, MINUTE, Time};

use super::text::{self, Raw};
use super::timestamp::Calendar;

/// What a payload says about the time of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stamp {
    At(Time),
    Missing,
    Unusable,
}

impl From<Option<Time>> for Stamp {
    fn from(time: Option<Time>) -> Self {
        time.map_or(Self::Unusable, Self::At)
    }
}

pub struct Clock {
    calendar: Calendar,
    source: TimeSource,
    earliest: Time,
    most_ahead: i64,
    /// Topics whose latest times all looked like another zone's.
    suspects: BTreeMap<String, Streak>,
}

struct Streak {
    half_hours: i64,
    first_arrival: Time,
    first_lead: i64,
    length: u32,
    reported: bool,
}

impl Clock {
    const STEADY_AFTER: u32 = 5;
    const MOST_SUSPECTS: usize = 256;

    pub fn new(policy: &Policy) -> Result<Self, String> {
        Ok(Self {
            calendar: Calendar::new(policy)?,
            source: policy.time_source,
            earliest: policy.earliest_time.0,
            most_ahead: policy.max_time_ahead.nanos(),
            suspects: BTreeMap::new(),
        })
    }

    pub fn read(&self, value: Raw<'_>, arrival: Time) -> Stamp {
        match value {
            Raw::Number(count) => self.calendar.epoch(count, arrival).into(),
            Raw::Text(text) => match self.calendar.instant(text, arrival) {
                None if text::keyword(text) == Some(Raw::Absent) => Stamp::Missing,
                time => time.into(),
            },
            Raw::Absent => Stamp::Missing,
            Raw::Flag(_) | Raw::Refused => Stamp::Unusable,
        }
    }

    /// The stamp as far as it can be believed.
    pub fn check(&self, stamp: Stamp, arrival: Time) -> Stamp {
        match stamp {
            _ if self.source == TimeSource::Arrival => Stamp::Missing,
            Stamp::At(time) if time < self.earliest || time > arrival.saturating_add(self.most_ahead) => {
                Stamp::Unusable
            }
            _ => stamp,
        }
    }

    /// Advice, once, for a topic whose clock keeps pace with ours but is a time zone away.
    pub fn watch(&mut self, topic: &str, time: Time, arrival: Time) -> Option<String> {
        let lead = time.saturating_sub(arrival);
        let Some(half_hours) = zone_shift(lead).filter(|_| self.source == TimeSource::Payload) else {
            self.suspects.remove(topic);
            return None;
        };
        let fresh =
            Streak { half_hours, first_arrival: arrival, first_lead: lead, length: 0, reported: false };
        let is_full = self.suspects.len() == Self::MOST_SUSPECTS;
        match self.suspects.get_mut(topic) {
            Some(streak) if streak.half_hours == half_hours => {}
            Some(streak) => *streak = fresh,
            None if is_full => return None,
            None => drop(self.suspects.insert(topic.into(), fresh)),
        }
        let streak = self.suspects.get_mut(topic).filter(|streak| !streak.reported)?;
        streak.length = streak.length.saturating_add(1);
        // A backlog also passes through whole hours, but its times run faster than its arrivals.
        let keeps_pace = lead.abs_diff(streak.first_lead) <= arrival.abs_diff(streak.first_arrival) / 2;
        streak.reported = streak.length >= Self::STEADY_AFTER && keeps_pace;
        streak.reported.then(|| {
            let (hours, half) = (half_hours.abs() / 2, if half_hours % 2 == 0 { "" } else { ".5" });
            let side = if half_hours > 0 { "ahead of" } else { "behind" };
            format!(
                "this device's times are steadily {hours}{half} h {side} the gateway's; if it writes local time, set time_zone"
            )
        })
    }
}

/// The lead in half hours, if it is about what a time zone would cause.
fn zone_shift(lead: i64) -> Option<i64> {
    const HALF_HOUR: i64 = HOUR / 2;
    if !(50 * MINUTE..15 * HOUR).contains(&lead.saturating_abs()) {
        return None;
    }
    let half_hours = (lead + HALF_HOUR / 2).div_euclid(HALF_HOUR);
    ((lead - half_hours * HALF_HOUR).abs() <= 2 * MINUTE).then_some(half_hours)
}
