//! Alarms at central: storing those that gateways send, and publishing each once.
//!
//! A gateway raises an alarm when a reading passes a limit, and clears it when the series is back.
//! The rule comes from a stream's policy, or from a continuous query that is marked as an alarm.

use anyhow::{Result, anyhow};
use weir_cdm::alarm::Alarm;
use weir_cdm::time::Time;
use weir_cdm::topic::check_name;
use weir_mqtt::Publication;

use crate::api::{AlarmEvent, Alarms};
use crate::database::{Reader, Transaction};
use crate::features::continuous::trigger_actions;
use crate::model::{ResultRevision, StoredAlarm};
use crate::repository::{alarms, continuous, results, sources};

/// Stores an alarm that a gateway has sent, unless it is stored already.
pub(crate) fn record(
    tx: &Transaction<'_>,
    gateway: &str,
    stream: &str,
    alarm: &Alarm,
    now: Time,
) -> Result<()> {
    check_name("a stream's name", stream).map_err(|error| anyhow!(error))?;
    // The name becomes a level of a topic.
    check_name("an alarm's name", &alarm.name).map_err(|error| anyhow!(error))?;
    alarms::add(tx, sources::find_or_add(tx, gateway, stream)?, alarm, now)
}

/// Marks a batch of the oldest unpublished alarms as published, and returns the messages to send for them.
/// A query's alarm is also stored as a result of that query, and goes to its topic and webhook.
pub fn publish(tx: &Transaction<'_>) -> Result<Vec<Publication>> {
    let queries = continuous::all(tx)?;
    let mut messages = Vec::new();
    for event in to_events(alarms::take_unpublished(tx)?)? {
        let text = serde_json::to_string(&event)?;
        messages.push(Publication::new(format!("results/{}", event.alarm), text.clone()));
        if let Some(query) = queries.iter().find(|query| query.definition.alarm && query.name == event.alarm)
        {
            // A result is keyed by the end of its window, and an alarm has none. No real window ends
            // before 1970, so the alarm's negated id serves as a key.
            let revision = ResultRevision { revision: 0, digest: Vec::new(), has_rows: true };
            let result = results::add(tx, &query.name, -event.id, &revision, |_| Ok(text.clone()))?;
            messages.extend(trigger_actions(tx, &query.definition, &result)?);
        }
    }
    Ok(messages)
}

/// Returns the alarms that are raised now, and the latest events.
pub(crate) fn status(db: &Reader) -> Result<Alarms> {
    Ok(Alarms { raised: to_events(alarms::raised(db)?)?, latest: to_events(alarms::latest(db)?)? })
}

fn to_events(stored: Vec<StoredAlarm>) -> Result<Vec<AlarmEvent>> {
    stored.into_iter().map(|alarm| Ok(alarm.try_into()?)).collect()
}
