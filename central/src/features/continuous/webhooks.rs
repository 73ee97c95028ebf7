//! When to call a webhook with a query's result, and when to give up. The runtime makes the HTTP calls.
//!
//! Each webhook's calls are made in their order, so only its oldest call can be due.

use std::collections::HashSet;
use std::time::Duration;

use anyhow::Result;
use weir_cdm::time::{Time, TimeExt};

use crate::database::{Reader, Transaction};
use crate::model::WebhookCall;
use crate::repository::webhooks;

/// With waits that double from 1 s to about an hour, a call is given up after about a day.
const MAX_ATTEMPTS: u32 = 32;
const MAX_BACKOFF_DOUBLINGS: u32 = 12;

/// Returns when a call is next due, leaving out the calls under way to the `busy` webhooks. `None` if no call waits.
pub(crate) fn next_deadline(db: &Reader, busy: &HashSet<String>) -> Result<Option<Time>> {
    let oldest_calls = webhooks::due_calls(db, Time::MAX)?;
    Ok(oldest_calls.iter().filter(|call| !busy.contains(&call.webhook)).map(|call| call.not_before).min())
}

/// Records the outcome of a call. A failed one is made again with exponential backoff, or given up.
pub(crate) fn record_attempt(
    tx: &Transaction<'_>,
    call: &WebhookCall,
    outcome: Result<(), String>,
    now: Time,
) -> Result<()> {
    let Err(error) = outcome else { return webhooks::settle_call(tx, call, None, None) };
    let backoff = Duration::from_secs(1 << call.attempts.min(MAX_BACKOFF_DOUBLINGS));
    let retry = (call.attempts + 1 < MAX_ATTEMPTS).then(|| now.plus(backoff));
    let consequence = if retry.is_some() { "it will be called again" } else { "this call is given up" };
    tracing::warn!("webhook {} failed: {error}; {consequence}", call.webhook);
    webhooks::settle_call(tx, call, Some(&error), retry)
}
