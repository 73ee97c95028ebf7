//! Publishes stored alarms, and tells their webhooks: once that an alarm is raised, and once that it is cleared.
//!
//! An *incident* records which webhooks have been told of a raised alarm. Exactly those are told of its end, whatever
//! has become of the rule, and however the alarm ends.

use anyhow::Result;
use weir_cdm::time::{DAY, Time, TimeExt, rfc3339};
use weir_cdm::topic::check_name;
use weir_mqtt::Publication;

use super::events::{is_muted, summary, to_event};
use crate::api::{AcknowledgeRequest, Acknowledgement, AlarmEvent, MuteRequest};
use crate::database::{Reader, Transaction};
use crate::features::{targets, webhooks};
use crate::model::continuous::StoredContinuousQuery;
use crate::model::{
    ALL_GATEWAYS, BadRequest, Incident, Mute, NamedRule, ResultRevision, StoredAlarm, WebhookFormat,
    bad_request, selects,
};
use crate::repository::{self, alarm_rules, alarms, continuous, incidents, results, sites};

const MAX_NOTE_BYTES: usize = 1_000;
const MAX_MUTE_NANOS: i64 = 366 * DAY;

/// Marks a batch of the oldest unpublished alarms as published, queues their webhook calls, and returns the messages to
/// send for them. A query's alarm is also stored as a result of that query.
pub fn publish(tx: &Transaction<'_>, now: Time) -> Result<Vec<Publication>> {
    let (queries, rules, mutes) = (continuous::all(tx)?, alarm_rules::all(tx)?, alarm_rules::mutes(tx, now)?);
    let mut messages = Vec::new();
    for stored in alarms::take_unpublished(tx)? {
        let mut event = to_event(&stored, Some(&sites::profile(tx, &stored.gateway)?))?;
        let query = queries.iter().find(|query| query.definition.alarm && query.name == event.alarm);
        let receivers = receivers(&stored, &event, &rules, query);
        let incident = incidents::find(tx, &event.key)?;
        let was_sent =
            incident.as_ref().is_some_and(|incident| raising(incident).is_ok_and(|raising| !raising.late));
        if event.raised {
            raise(tx, &event, query.is_some(), incident, receivers, is_muted(&event, &mutes))?;
        } else if let Some(incident) = incident {
            continue_from(&mut event, &raising(&incident)?);
            notify(tx, &incident.notified, &event)?;
            incidents::remove(tx, &event.key)?;
        } else {
            // The first release has raised the alarm, and kept no incident.
            notify(tx, &receivers, &event)?;
        }
        let text = serde_json::to_string(&event)?;
        messages.push(Publication::new(format!("results/{}", event.alarm), text.clone()));
        if let Some(query) = query {
            // A result is keyed by the end of its window, and an alarm has none. No real window ends
            // before 1970, so the alarm's negated id serves as a key.
            let revision = ResultRevision { revision: 0, digest: Vec::new(), has_rows: true };
            results::add(tx, &query.name, -event.id, &revision, |_| Ok(text.clone()))?;
            let topic = query.definition.topic.clone().filter(|_| !event.late || (was_sent && !event.raised));
            messages.extend(topic.map(|topic| Publication::new(topic, text)));
        }
    }
    Ok(messages)
}

/// Returns the webhooks that the alarm's policy, rule and query name.
fn receivers(
    stored: &StoredAlarm,
    event: &AlarmEvent,
    rules: &[NamedRule],
    query: Option<&StoredContinuousQuery>,
) -> Vec<String> {
    let mut names = Vec::new();
    if !event.late || stored.details.send_late {
        names.extend(stored.details.webhooks.iter().cloned());
    }
    for NamedRule { rule, .. } in rules.iter().filter(|named| named.name == event.alarm) {
        let is_its_rule =
            rule.kind() == event.kind && rule.stream.as_deref().unwrap_or_default() == event.stream;
        if is_its_rule && (!event.late || rule.send_late) {
            names.extend(rule.webhooks.iter().cloned());
        }
    }
    names.extend(query.filter(|_| !event.late).and_then(|query| query.definition.webhook.clone()));
    names.sort();
    names.dedup();
    names
}

/// Begins an incident. If one is open, as when a gateway has lost its state and raises the alarm again, it goes on.
fn raise(
    tx: &Transaction<'_>,
    event: &AlarmEvent,
    is_of_query: bool,
    open: Option<Incident>,
    mut receivers: Vec<String>,
    is_muted: bool,
) -> Result<()> {
    let mut incident = open.filter(|open| !open.notified.is_empty()).unwrap_or_default();
    if incident.notified.is_empty() {
        incident.event = serde_json::to_string(event)?;
    }
    incident.is_of_query = is_of_query;
    receivers.retain(|name| !incident.notified.contains(name));
    if is_muted {
        incident.held_back = receivers;
    } else {
        notify(tx, &receivers, &raising(&incident)?)?;
        incident.notified.extend(receivers);
        incident.held_back.clear();
    }
    incidents::set(tx, &event.key, event.id, &incident)
}

fn raising(incident: &Incident) -> Result<AlarmEvent> {
    Ok(serde_json::from_str(&incident.event)?)
}

/// Gives a clearing what its receivers need to match it with the raising.
fn continue_from(clearing: &mut AlarmEvent, raising: &AlarmEvent) {
    clearing.labels.clone_from(&raising.labels);
    clearing.since = Some(raising.received.clone());
}

fn notify(tx: &Transaction<'_>, names: &[String], event: &AlarmEvent) -> Result<()> {
    let body = serde_json::to_string(event)?;
    names.iter().try_for_each(|name| webhooks::queue(tx, name, &body))
}

/// Returns those of the webhooks whose format passes a test.
fn with_format(
    db: &Reader,
    names: &[String],
    is_wanted: impl Fn(WebhookFormat) -> bool,
) -> Result<Vec<String>> {
    let all = repository::webhooks::all(db)?.into_iter();
    Ok(all
        .filter(|known| names.contains(&known.name) && is_wanted(known.format))
        .map(|known| known.name)
        .collect())
}

/// Returns the raised alarms that a mute has held back and no longer covers, with their incidents.
fn unmuted(db: &Reader, now: Time) -> Result<Vec<(AlarmEvent, Incident)>> {
    let mut waiting = incidents::all(db)?;
    waiting.retain(|_, incident| !incident.held_back.is_empty());
    if waiting.is_empty() {
        return Ok(Vec::new());
    }
    let raised = super::status(db, now)?.raised.into_iter().filter(|event| !event.muted);
    Ok(raised.filter_map(|event| waiting.remove(&event.key).map(|incident| (event, incident))).collect())
}

/// Returns whether [`follow_up`] has anything to do.
pub(crate) fn needs_follow_up(db: &Reader, now: Time) -> Result<bool> {
    Ok(!incidents::abandoned(db)?.is_empty() || !unmuted(db, now)?.is_empty())
}

/// Sends the alarms that are still raised when their mutes end, and ends the incidents whose alarms nothing will clear.
pub fn follow_up(tx: &Transaction<'_>, now: Time) -> Result<()> {
    for (event, mut incident) in unmuted(tx, now)? {
        notify(tx, &incident.held_back, &raising(&incident)?)?;
        incident.notified.append(&mut incident.held_back);
        incidents::set(tx, &event.key, event.id, &incident)?;
    }
    for (key, incident) in incidents::abandoned(tx)? {
        let raising = raising(&incident)?;
        let mut event =
            AlarmEvent { raised: false, time: rfc3339(now), received: rfc3339(now), ..raising.clone() };
        continue_from(&mut event, &raising);
        event.summary = summary(&event, "it is no longer watched");
        // In the first release, each message of a query's alarm has a reading behind it, and programs may rely on that.
        let is_told = |format| !incident.is_of_query || format != WebhookFormat::Json;
        notify(tx, &with_format(tx, &incident.notified, is_told)?, &event)?;
        incidents::remove(tx, &key)?;
    }
    Ok(())
}

/// Acknowledges raised alarms, and returns them. PagerDuty is told, and no other webhook.
pub fn acknowledge(tx: &Transaction<'_>, request: &AcknowledgeRequest, now: Time) -> Result<Vec<AlarmEvent>> {
    if request.note.len() > MAX_NOTE_BYTES {
        bad_request!("a note may have {MAX_NOTE_BYTES} bytes");
    }
    let mut events = super::status(tx, now)?.raised;
    events.retain(|event| {
        let is_selected = |target: &String| selects(target, &event.gateway, &event.labels);
        (event.alarm == request.alarm || event.id.to_string() == request.alarm)
            && (request.to.is_empty() || request.to.iter().any(is_selected))
    });
    if events.is_empty() {
        bad_request!(
            "no alarm with the name or id {:?} is raised there; `weir alarms` lists them",
            request.alarm
        );
    }
    for event in &mut events {
        let mut incident = incidents::find(tx, &event.key)?.unwrap_or_default();
        if incident.event.is_empty() {
            incident.event = serde_json::to_string(event)?;
        }
        event.acknowledged = Some(Acknowledgement { time: rfc3339(now), note: request.note.clone() });
        if incident.acknowledged.replace((now, request.note.clone())).is_none() {
            notify(
                tx,
                &with_format(tx, &incident.notified, |format| format == WebhookFormat::Pagerduty)?,
                event,
            )?;
        }
        incident.held_back.clear();
        incidents::set(tx, &event.key, event.id, &incident)?;
    }
    Ok(events)
}

/// Mutes alarms for a time, or ends such a mute.
pub fn mute(tx: &Transaction<'_>, request: &MuteRequest, now: Time) -> Result<()> {
    let alarm = request.alarm.clone().unwrap_or_default();
    if request.alarm.is_some() {
        check_name("an alarm's name", &alarm).map_err(BadRequest)?;
    }
    let Some(duration) = request.duration else {
        let mut ended = alarm_rules::mutes(tx, now)?;
        ended.retain(|mute| {
            mute.alarm == alarm && (request.to.is_empty() || request.to.contains(&mute.target))
        });
        if ended.is_empty() {
            bad_request!("there is no such mute; `weir alarms` lists them");
        }
        return ended
            .into_iter()
            .try_for_each(|mute| alarm_rules::set_mute(tx, &Mute { until: now, ..mute }, now));
    };
    if !(1..=MAX_MUTE_NANOS).contains(&duration.nanos()) {
        bad_request!("a mute lasts for more than no time, and for a year at most");
    }
    let chosen = if request.to.is_empty() { vec![ALL_GATEWAYS.into()] } else { request.to.clone() };
    targets::check(tx, &chosen)?;
    for target in chosen {
        if target != ALL_GATEWAYS && targets::resolve(tx, std::slice::from_ref(&target))?.is_empty() {
            bad_request!("no gateway matches {target:?}; `weir gateway list` shows them");
        }
        alarm_rules::set_mute(
            tx,
            &Mute { alarm: alarm.clone(), target, until: now.plus(duration.duration()) },
            now,
        )?;
    }
    Ok(())
}
