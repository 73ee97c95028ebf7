//! Webhooks: what is sent to them, when a call is made, and when it is given up. The runtime makes the HTTP calls.
//!
//! Each webhook's calls are made in their order, so only its oldest call can be due.

mod formats;
mod settings;
mod template;

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use ring::digest::{SHA256, digest};
use weir_cdm::time::{Time, TimeExt};

pub(crate) use settings::{Post, prepare, register, remove};

use crate::database::{Reader, Transaction};
use crate::model::{WebhookCall, WebhookSettings, bad_request};
use crate::repository::webhooks;

/// With waits that double from 1 s to about an hour, a call is given up after about a day.
const MAX_ATTEMPTS: u32 = 32;
const MAX_BACKOFF_DOUBLINGS: u32 = 12;

/// Why a call has failed.
pub(crate) struct CallFailure {
    pub cause: String,
    /// Whether the same call would fail again. It is then given up, so that it holds up no later alarm.
    pub is_final: bool,
}

fn find(db: &Reader, name: &str) -> Result<(String, WebhookSettings)> {
    match webhooks::find(db, name)? {
        Some(found) => Ok(found),
        None => bad_request!("there is no webhook {name:?}; an admin registers one with `weir webhook add`"),
    }
}

/// Fails unless there is a webhook with this name.
pub(crate) fn require(db: &Reader, name: &str) -> Result<()> {
    find(db, name).map(drop)
}

fn idempotency_key(body: &str) -> String {
    hex::encode(&digest(&SHA256, body.as_bytes()).as_ref()[..16])
}

/// Queues a call with an alarm or a result in Weir's own JSON. A gateway's config file may name a webhook that does not
/// exist, which is only logged.
pub(crate) fn queue(tx: &Transaction<'_>, name: &str, body: &str) -> Result<()> {
    if webhooks::find(tx, name)?.is_none() {
        tracing::error!("an alarm cannot be sent to the webhook {name:?}, as there is none of that name");
        return Ok(());
    }
    webhooks::add_call(tx, name, &idempotency_key(body), body)
}

/// Returns a call that is made once, and is not queued.
pub(crate) fn single_call(db: &Reader, name: &str, body: &str) -> Result<WebhookCall> {
    let (url, settings) = find(db, name)?;
    let key = idempotency_key(body);
    Ok(WebhookCall {
        number: 0,
        webhook: name.into(),
        url,
        settings,
        key,
        body: body.into(),
        attempts: 0,
        not_before: 0,
    })
}

/// Returns when a call is next due, leaving out the calls under way to the `busy` webhooks. `None` if no call waits.
pub(crate) fn next_deadline(db: &Reader, busy: &HashSet<String>) -> Result<Option<Time>> {
    let oldest_calls = webhooks::due_calls(db, Time::MAX)?;
    Ok(oldest_calls.iter().filter(|call| !busy.contains(&call.webhook)).map(|call| call.not_before).min())
}

/// Records the outcome of a call. A failed one is made again with exponential backoff, or given up.
pub(crate) fn record_attempt(
    tx: &Transaction<'_>,
    call: &WebhookCall,
    outcome: Result<(), CallFailure>,
    now: Time,
) -> Result<()> {
    let Err(CallFailure { cause: error, is_final }) = outcome else {
        return webhooks::settle_call(tx, call, None, None);
    };
    let backoff = Duration::from_secs(1 << call.attempts.min(MAX_BACKOFF_DOUBLINGS));
    let retry = (!is_final && call.attempts + 1 < MAX_ATTEMPTS).then(|| now.plus(backoff));
    let consequence = if retry.is_some() { "it will be called again" } else { "this call is given up" };
    tracing::warn!("webhook {} failed: {error}; {consequence}", call.webhook);
    webhooks::settle_call(tx, call, Some(&error), retry)
}
