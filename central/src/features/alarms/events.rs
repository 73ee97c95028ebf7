//! Puts stored alarms into the JSON that is listed, published and sent to webhooks.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::value::{RawValue, to_raw_value};
use weir_cdm::alarm::{Alarm, Comparison, Details, Limit, Scalar};
use weir_cdm::decimal::Decimal;
use weir_cdm::time::{Time, rfc3339};

use crate::api::{Acknowledgement, AlarmEvent, Alarms, MuteStatus};
use crate::database::Reader;
use crate::model::{Mute, Profile, StoredAlarm, selects};
use crate::repository::{alarm_rules, alarms, incidents, sites};

/// Returns the alarms that are raised now, the latest events and the mutes.
pub fn status(db: &Reader, now: Time) -> Result<Alarms> {
    let profiles = sites::profiles(db)?;
    let to_events = |stored: Vec<StoredAlarm>| -> Result<Vec<_>> {
        stored.iter().map(|alarm| to_event(alarm, profiles.get(&alarm.gateway))).collect()
    };
    let (mutes, incidents) = (alarm_rules::mutes(db, now)?, incidents::all(db)?);
    let mut raised = to_events(alarms::raised(db)?)?;
    for event in &mut raised {
        event.muted = is_muted(event, &mutes);
        let acknowledged = incidents.get(&event.key).and_then(|incident| incident.acknowledged.clone());
        event.acknowledged = acknowledged.map(|(time, note)| Acknowledgement { time: rfc3339(time), note });
    }
    let mutes = mutes.into_iter().map(|Mute { alarm, target, until }| MuteStatus {
        alarm: Some(alarm).filter(|name| !name.is_empty()),
        target,
        until: rfc3339(until),
    });
    Ok(Alarms { raised, latest: to_events(alarms::latest(db)?)?, mutes: mutes.collect() })
}

pub(super) fn is_muted(event: &AlarmEvent, mutes: &[Mute]) -> bool {
    mutes.iter().any(|mute| {
        (mute.alarm.is_empty() || mute.alarm == event.alarm)
            && selects(&mute.target, &event.gateway, &event.labels)
    })
}

pub(super) fn to_event(stored: &StoredAlarm, profile: Option<&Profile>) -> Result<AlarmEvent> {
    let StoredAlarm { alarm, details, .. } = stored;
    let to_json = |value: &Scalar| match value {
        Scalar::Number(number) => RawValue::from_string(number.to_string()),
        Scalar::Text(text) => to_raw_value(text),
    };
    let values = details.values.iter().map(|(name, value)| Ok((name.clone(), to_json(value)?)));
    let device_name = |profile: &Profile| {
        alarm.dimensions.iter().find_map(|(_, value)| profile.device_names.get(value)).cloned()
    };
    let mut event = AlarmEvent {
        alarm: alarm.name.clone(),
        id: stored.id,
        raised: alarm.raised,
        gateway: stored.gateway.clone(),
        stream: stored.stream.clone(),
        dimensions: alarm.dimensions.iter().cloned().collect(),
        measure: alarm.measure.clone(),
        limit: alarm.limit.to_string(),
        value: to_json(&Scalar::Number(alarm.value))?,
        time: rfc3339(alarm.time),
        received: rfc3339(stored.received),
        suppressed: alarm.suppressed,
        kind: stored.finding.as_ref().map(|finding| finding.kind).unwrap_or_default(),
        key: stored.key.clone(),
        summary: String::new(),
        late: details.is_late,
        values: values.collect::<Result<BTreeMap<_, _>>>()?,
        labels: profile.map(|profile| profile.labels.clone()).unwrap_or_default(),
        gateway_name: profile.and_then(|profile| profile.name.clone()),
        device_name: profile.and_then(device_name),
        since: None,
        acknowledged: None,
        muted: false,
    };
    event.summary = summary(&event, &cause(stored));
    Ok(event)
}

fn cause(StoredAlarm { alarm, details, finding, .. }: &StoredAlarm) -> String {
    if let Some(finding) = finding {
        return finding.description.clone();
    }
    if details.values.is_empty() {
        return format!("{} is {} (limit {})", alarm.measure, alarm.value, alarm.limit);
    }
    let values: Vec<_> = details.values.iter().map(|(name, value)| format!("{name} is {value}")).collect();
    format!("{} (condition {})", values.join(", "), alarm.measure)
}

/// Returns the sentence that says what has happened where.
pub(super) fn summary(event: &AlarmEvent, cause: &str) -> String {
    let named = |name: &Option<String>| name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
    let stream = if event.stream.is_empty() { String::new() } else { format!(" {}", event.stream) };
    let device: String = event.dimensions.iter().map(|(name, value)| format!(" {name}={value}")).collect();
    let place = format!(
        "{}{}{stream}{device}{}",
        event.gateway,
        named(&event.gateway_name),
        named(&event.device_name)
    );
    let state = if event.raised { "raised" } else { "cleared" };
    let late = if event.late { ", late," } else { "" };
    format!("{} {state}{late} at {place}: {cause}", event.alarm)
}

/// Returns a made-up alarm, with which a webhook is tried out.
pub(crate) fn test_event(now: Time) -> Result<AlarmEvent> {
    let alarm = Alarm {
        name: "weir-test".into(),
        measure: "flow".into(),
        dimensions: vec![("device".into(), "test".into())],
        limit: Limit(Comparison::Above, Decimal::ZERO),
        raised: true,
        time: now,
        value: Decimal::ONE,
        suppressed: 0,
    };
    let (key, gateway, stream) = (format!("test-{now}"), "test".into(), "test".into());
    let stored = StoredAlarm {
        id: 0,
        key,
        gateway,
        stream,
        received: now,
        alarm,
        details: Details::default(),
        finding: None,
    };
    let mut event = to_event(&stored, None)?;
    event.summary = "This is a test of a webhook of Weir. Nothing is wrong.".into();
    Ok(event)
}
