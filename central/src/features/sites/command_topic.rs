//! Takes commands on a topic of central's broker, and publishes what comes of them.
//!
//! MQTT may deliver a message twice, or hours after it was sent. So each has an id, and the time from which it expires.

use std::time::Duration;

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use weir_cdm::time::{Time, TimeExt};
use weir_cdm::topic::check_name;
use weir_mqtt::{Publication, Secret};

use super::requests::{add_command, status};
use crate::api::{CommandRequest, RequestStatus};
use crate::database::{Reader, Transaction};
use crate::model::{AuditRecord, BadRequest, bad_request};
use crate::repository::{audit, requests};

const RESULTS_TOPIC: &str = "results/commands";
/// How far a sender's clock may be ahead of central's.
const MAX_TIME_AHEAD: Duration = Duration::from_secs(60);
const MAX_MESSAGE_BYTES: usize = 64 << 10;

/// The settings of the topic.
#[derive(Clone)]
pub struct CommandTopic {
    /// `None` if central has no tokens, so that every client is an admin.
    pub admin_token: Option<Secret>,
}

/// A [`CommandRequest`] with two more keys.
#[derive(Deserialize)]
struct Envelope {
    token: Option<String>,
    time: Option<String>,
    #[serde(flatten)]
    command: Map<String, Value>,
}

impl CommandTopic {
    /// Stores the command in a message, and returns its state at each gateway.
    pub(crate) fn take(
        &self,
        tx: &Transaction<'_>,
        message: &Publication,
        now: Time,
    ) -> Result<Vec<RequestStatus>> {
        if message.retain || message.replay || message.payload.len() > MAX_MESSAGE_BYTES {
            bad_request!("a command must not be retained, and may have {MAX_MESSAGE_BYTES} bytes");
        }
        let wrong_json = |error| BadRequest(format!("the command's JSON is wrong: {error}"));
        let Envelope { token, time, command } =
            serde_json::from_slice(&message.payload).map_err(wrong_json)?;
        if self.admin_token.as_ref().is_some_and(|admin| !admin.matches(token.as_deref().unwrap_or_default()))
        {
            bad_request!("this needs the admin token, under the key token");
        }
        let details = serde_json::to_string(&command)?;
        let command: CommandRequest = serde_json::from_value(command.into()).map_err(wrong_json)?;
        let (Some(time), Some(_)) = (time, &command.id) else {
            bad_request!("a command over MQTT needs an id, and the time at which it was sent");
        };
        let sent = time
            .parse::<jiff::Timestamp>()
            .map_err(|error| BadRequest(format!("its time is wrong: {error}")))?;
        let sent = Time::try_from(sent.as_nanosecond()).unwrap_or(Time::MAX);
        if sent.since(now) > MAX_TIME_AHEAD {
            bad_request!("its time is ahead of central's clock");
        }
        let statuses = add_command(tx, &command, sent.min(now), true, now)?;
        let (via, action) = ("mqtt".into(), format!("PUBLISH {}", message.topic));
        audit::add(
            tx,
            &AuditRecord {
                time: now,
                via,
                user: None,
                action,
                details: Some(details),
                outcome: Some("done".into()),
            },
        )?;
        Ok(statuses)
    }

    /// Returns the message that tells a command's sender of its state at one gateway.
    pub(crate) fn result(status: &RequestStatus) -> Result<Publication> {
        let topic = format!("{RESULTS_TOPIC}/{}", status.id.as_deref().unwrap_or_default());
        Ok(Publication::new(topic, serde_json::to_string(status)?))
    }

    /// Returns the message that tells the sender of `message` why nothing was stored.
    pub(crate) fn refusal(message: &Publication, cause: &str) -> Publication {
        let sent: Value = serde_json::from_slice(&message.payload).unwrap_or_default();
        let id = sent["id"].as_str().filter(|id| check_name("", id).is_ok());
        let topic = id.map_or(RESULTS_TOPIC.into(), |id| format!("{RESULTS_TOPIC}/{id}"));
        Publication::new(topic, json!({ "id": id, "state": "refused", "cause": cause }).to_string())
    }
}

/// Returns when [`announce_outcomes`] next has anything to publish, which may be in the past.
pub(crate) fn next_announcement(db: &Reader) -> Result<Option<Time>> {
    let owed = requests::owed(db)?;
    Ok(owed
        .iter()
        .map(|request| if request.outcome.is_some() { request.created } else { request.expires })
        .min())
}

/// Returns a message for each command from the topic that has ended since the last call.
pub(crate) fn announce_outcomes(tx: &Transaction<'_>, now: Time) -> Result<Vec<Publication>> {
    let mut messages = Vec::new();
    for request in requests::owed(tx)?.iter().filter(|request| request.outcome_at(now).is_some()) {
        requests::settle(tx, request.id)?;
        messages.push(CommandTopic::result(&status(request, now))?);
    }
    Ok(messages)
}
