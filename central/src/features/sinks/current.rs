//! Chooses which records to send, by the newest value that a sink has sent of each series, its *current* value.
//!
//! Many subscribers take the last message that they got as the present state. So an older reading is either not sent,
//! or is followed by the current value again. Devices with the same dimensions at different gateways, *namesakes*, may
//! share a topic, as they do when a gateway is replaced. The newest value of any of them is then the current one.

use std::collections::{BTreeMap, HashMap, HashSet};

use weir_cdm::time::{DAY, Time};

use super::record::{Field, Record};
use crate::model::{CurrentValue, CurrentValues, JournalPlace, Moment, SinkMode};
use crate::repository::sinks::Namesake;

/// A time further ahead of central's clock than this, which no time zone explains, comes from a clock that is wrong.
const MAX_CLOCK_LEAD_NANOS: i64 = DAY;

/// Returns the time after which a value gives way to any from before. Otherwise it would stay current until its time.
pub(super) fn latest_plausible(now: Time) -> Time {
    now.saturating_add(MAX_CLOCK_LEAD_NANOS)
}

/// The current values of the devices of one batch.
pub(super) struct Current {
    pub values: BTreeMap<i64, CurrentValues>,
    namesakes: HashMap<i64, Namesake>,
    /// The source's runs, oldest first.
    runs: Vec<u32>,
    latest_plausible: Time,
    /// The number of readings that were older than their series' current value.
    pub late: u64,
}

impl Current {
    pub fn new(
        values: BTreeMap<i64, CurrentValues>,
        namesakes: Vec<Namesake>,
        runs: Vec<u32>,
        now: Time,
    ) -> Self {
        let latest_plausible = latest_plausible(now);
        let namesakes = (namesakes.into_iter())
            .filter(|namesake| newest_time(&namesake.values) <= Some(latest_plausible))
            .map(|namesake| (namesake.of_device, namesake))
            .collect();
        Self { values, namesakes, runs, latest_plausible, late: 0 }
    }

    /// Takes in records that are sorted by time, and returns those of their values that the mode sends. For
    /// [`SinkMode::Latest`] those are the values that became current.
    pub fn select(&mut self, mode: SinkMode, mut records: Vec<Record>) -> Vec<Record> {
        // Of two readings with the same time, the newer is the one that reached the gateway later.
        let recency = |CurrentValue { moment, place, .. }: &CurrentValue| {
            let rank =
                |place: JournalPlace| (self.runs.iter().position(|run| *run == place.run), place.position);
            (moment.time, place.map(rank))
        };
        for Record { device, moment, place, fields, .. } in &mut records {
            let values = self.values.entry(*device).or_default();
            let is_plausible = |moment: &Moment| moment.time <= self.latest_plausible;
            fields.retain(|Field { measure, value, is_coarse, .. }| {
                let new = CurrentValue {
                    moment: *moment,
                    place: *place,
                    value: value.clone(),
                    is_coarse: *is_coarse,
                };
                let Some(current) = values.get_mut(measure) else {
                    values.insert(measure.clone(), new);
                    return true;
                };
                let has_clock_been_set = is_plausible(&new.moment) && !is_plausible(&current.moment);
                if recency(&new) < recency(current) && !has_clock_been_set {
                    self.late += u64::from(mode != SinkMode::Latest);
                    return matches!(mode, SinkMode::Readings | SinkMode::Totals);
                }
                if mode == SinkMode::Latest && new == *current {
                    return false;
                }
                let has_changed = new.value != current.value || new.is_coarse != current.is_coarse;
                *current = new;
                has_changed || mode != SinkMode::Changes
            });
        }
        records.retain(|record| !record.fields.is_empty());
        records
    }

    /// Returns records with the current values of the series of which `sent` ends with an older value.
    pub fn corrections(&self, mode: SinkMode, sent: &[Record]) -> Vec<Record> {
        let mut last_sent = BTreeMap::<(i64, &str), &Record>::new();
        for record in sent {
            last_sent.extend(record.fields.iter().map(|field| ((record.device, &*field.measure), record)));
        }
        let mut by_moment = BTreeMap::<_, Vec<Field>>::new();
        for ((device, measure), last) in last_sent {
            let own = self.values.get(&device).and_then(|values| Some((values.get(measure)?, None)));
            let other = (self.namesakes.get(&device))
                .and_then(|namesake| Some((namesake.values.get(measure)?, Some(&namesake.gateway))));
            let newest = other.into_iter().chain(own).max_by_key(|(current, _)| current.moment.time);
            let is_newer = |(current, gateway): &(&CurrentValue, Option<&String>)| {
                // The last change that was sent is the device's own current value, though that may have a later time.
                if mode == SinkMode::Changes && gateway.is_none() {
                    return false;
                }
                let has_won_tie = current.moment.time == last.moment.time
                    && gateway.is_none()
                    && current.place != last.place;
                current.moment.time > last.moment.time || has_won_tie
            };
            if let Some((current, gateway)) = newest.filter(is_newer) {
                by_moment
                    .entry((current.moment, device, gateway))
                    .or_default()
                    .push(repeat(measure, current));
            }
        }
        let record = |((moment, device, gateway), fields): ((Moment, i64, Option<&String>), _)| Record {
            device,
            other_gateway: gateway.cloned(),
            moment,
            place: None,
            fields,
        };
        by_moment.into_iter().map(record).collect()
    }

    /// Returns the current values of a device, oldest first. All are repeats but those of the `updated` measures.
    pub fn of_device(&self, device: i64, updated: &HashSet<&str>) -> Vec<Record> {
        let mut by_moment = BTreeMap::<Moment, Vec<Field>>::new();
        for (measure, current) in self.values.get(&device).into_iter().flatten() {
            let field = Field { is_repeat: !updated.contains(measure.as_str()), ..repeat(measure, current) };
            by_moment.entry(current.moment).or_default().push(field);
        }
        let record = |(moment, fields)| Record { device, other_gateway: None, moment, place: None, fields };
        by_moment.into_iter().map(record).collect()
    }

    /// Returns whether a namesake has a newer value than any of the device's own.
    pub fn is_superseded(&self, device: i64) -> bool {
        self.namesakes.get(&device).and_then(|namesake| newest_time(&namesake.values))
            > self.values.get(&device).and_then(newest_time)
    }
}

fn newest_time(values: &CurrentValues) -> Option<Time> {
    values.values().map(|current| current.moment.time).max()
}

fn repeat(measure: &str, CurrentValue { value, is_coarse, .. }: &CurrentValue) -> Field {
    Field { measure: measure.into(), value: value.clone(), is_coarse: *is_coarse, is_repeat: true }
}
