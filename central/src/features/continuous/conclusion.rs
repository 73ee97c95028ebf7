//! Decides what comes of a window's answer: to wait for missing readings, to try again, or to publish a result.
//!
//! A continuous query is answered for one window of time after another. Readings can arrive late, so an answer
//! that is not *complete* is held back until the query's delay has passed, and one that changes after it was
//! published goes out again as a new *revision*. Gateways merge readings lossily, so an answer's values are
//! intervals, and the query's *precision* is the width that they should stay within. A query's *actions* are its
//! webhook and its own MQTT topic.

use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use ring::digest::{SHA256, digest};
use weir_cdm::time::{Time, TimeExt, from_nanos, rfc3339};
use weir_mqtt::Publication;
use weir_query::Report;

use super::planning::Job;
use super::sharpening;
use crate::api::PublishedResult;
use crate::database::{Reader, Transaction};
use crate::features::webhooks;
use crate::model::continuous::{QueryDefinition, StoredContinuousQuery};
use crate::model::{ResultRevision, StoredResult};
use crate::repository::{continuous, results, windows};

const MAX_RESULT_BYTES: usize = 1 << 20;
/// A query that names no delay waits this long, or one window if that is longer, for a window to be complete.
const MIN_DEFAULT_DELAY: Duration = Duration::from_secs(120);
const MIN_RETRY_DELAY: Duration = Duration::from_secs(60);

/// Records a window's answer, or the reason why it has none. Returns the messages to be published.
/// Does nothing if the query has been dropped or replaced since the job was planned.
pub fn conclude(
    tx: &Transaction<'_>,
    job: &Job,
    outcome: Result<Report, String>,
    now: Time,
) -> Result<Vec<Publication>> {
    let Job { query, window } = job;
    let name = &query.name;
    let Some(current) = continuous::all(tx)?.into_iter().find(|current| current.is_same_query(query)) else {
        return Ok(Vec::new());
    };
    if query.definition.latest && is_outdated(tx, query, window, now)? {
        windows::clear_due(tx, name, window.end)?;
        windows::wake_oldest(tx, name)?;
        return Ok(Vec::new());
    }
    let outcome = outcome.and_then(|report| Ok((content_digest(&report)?, report)));
    continuous::set_error(tx, name, outcome.as_ref().err().map(String::as_str))?;
    let (digest, report) = match outcome {
        Ok(answered) => answered,
        Err(error) => {
            retry_later(tx, name, window, &error, now)?;
            return Ok(Vec::new());
        }
    };

    let answer = &report.answer;
    let last = results::last_revision(tx, name, window.end)?;
    let deadline = window.end.plus(max_delay(&query.definition));
    if answer.complete {
        windows::clear_due(tx, name, window.end)?;
        sharpening::take_result(tx, &current, window.start, answer, now)?;
        windows::wake_oldest(tx, name)?;
    } else if last.is_none() && now < deadline {
        windows::set_due(tx, name, window.end, deadline)?;
        return Ok(Vec::new());
    } else {
        // The window is published as it is, and is not due again until something changes.
        windows::set_dormant(tx, name, window.end)?;
    }
    if last.as_ref().is_some_and(|last| last.digest == digest) {
        return Ok(Vec::new());
    }

    let revision = ResultRevision {
        revision: last.as_ref().map_or(0, |last| last.revision + 1),
        digest,
        has_rows: !answer.rows.is_empty(),
    };
    let result = store_result(tx, query, window, &report, &revision)?;
    let mut messages = Vec::new();
    if !query.is_temporary() {
        messages.push(Publication::new(format!("results/{name}"), result.text.clone()));
    }
    // Actions are triggered by rows, and again if a revision takes the rows back.
    if revision.has_rows || last.is_some_and(|last| last.has_rows) {
        messages.extend(trigger_actions(tx, &query.definition, &result)?);
    }
    Ok(messages)
}

/// Returns whether a later window has been published, or is past its own deadline.
fn is_outdated(db: &Reader, query: &StoredContinuousQuery, window: &Range<Time>, now: Time) -> Result<bool> {
    let next_end = window.end.saturating_add(query.definition.step_nanos());
    Ok(now >= next_end.plus(max_delay(&query.definition)) || results::has_later(db, &query.name, window.end)?)
}

/// Queues a result for the query's webhook, and returns the message for the query's own topic, if it has either.
fn trigger_actions(
    tx: &Transaction<'_>,
    query: &QueryDefinition,
    result: &StoredResult,
) -> Result<Option<Publication>> {
    if let Some(webhook) = &query.webhook {
        webhooks::queue(tx, webhook, &result.text)?;
    }
    Ok(query.topic.clone().map(|topic| Publication::new(topic, result.text.clone())))
}

/// Returns a hash of the parts of an answer in which a change calls for a new revision. Fails if they are too large.
fn content_digest(Report { answer, filled, .. }: &Report) -> Result<Vec<u8>, String> {
    let mut content =
        serde_json::to_vec(&(&answer.rows, &answer.possible, answer.complete)).unwrap_or_default();
    // Without filled rows the hash is that of the first release, so that an upgrade revises no window.
    if !filled.is_empty() {
        content.extend(serde_json::to_vec(filled).unwrap_or_default());
    }
    if content.len() > MAX_RESULT_BYTES {
        return Err(format!(
            "a result is over the limit of {MAX_RESULT_BYTES} bytes; aggregate more, or add a LIMIT"
        ));
    }
    Ok(digest(&SHA256, &content).as_ref().to_vec())
}

/// Returns how long after its end a window is published even if it is not complete.
fn max_delay(query: &QueryDefinition) -> Duration {
    match query.delay {
        Some(delay) => delay.duration(),
        None => from_nanos(query.min_window_nanos()).max(MIN_DEFAULT_DELAY),
    }
}

fn retry_later(tx: &Transaction<'_>, name: &str, window: &Range<Time>, error: &str, now: Time) -> Result<()> {
    tracing::warn!("continuous query {name} cannot answer its window to {}: {error}", rfc3339(window.end));
    // The wait grows with the window's age, so that lasting failures do not pile up work.
    windows::set_failed(tx, name, window.end, now.plus(now.since(window.end).max(MIN_RETRY_DELAY)))?;
    windows::wake_oldest(tx, name)
}

fn store_result(
    tx: &Transaction<'_>,
    query: &StoredContinuousQuery,
    window: &Range<Time>,
    report: &Report,
    revision: &ResultRevision,
) -> Result<StoredResult> {
    // The latest sizing says nothing of an older window that has another length.
    let sizing = query.sizes.latest.filter(|sizing| sizing.window.nanos() == window.end - window.start);
    results::add(tx, &query.name, window.end, revision, |id| {
        Ok(serde_json::to_string(&PublishedResult {
            query: &query.name,
            id,
            from: rfc3339(window.start),
            to: rfc3339(window.end),
            revision: revision.revision,
            precise: query.definition.precision.map(|width| report.answer.is_within(width)),
            sizing: sizing.map(Into::into),
            report,
        })?)
    })
}
