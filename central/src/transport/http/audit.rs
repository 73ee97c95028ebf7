//! The audit log: middleware that records each change by an admin, and the route that lists the records.
//!
//! A record is stored before its change is tried, so no change is ever made without one.

use axum::Json;
use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Query, Request, State};
use axum::http::Method;
use axum::middleware::Next;
use axum::response::Response;
use percent_encoding::percent_decode_str;
use weir_cdm::time::rfc3339;
use weir_service::now;

use super::AppState;
use super::reply::{HttpError, Reply};
use crate::api::{AuditEntry, AuditQuery, USER_HEADER};
use crate::model::AuditRecord;
use crate::repository::audit;

/// The bodies of these routes hold secrets or bulk data.
const UNRECORDED_BODIES: [&str; 3] = ["/api/v1/webhooks", "/api/v1/modules", "/api/v1/tables"];
const MAX_BUFFERED_BYTES: usize = 2 << 20;
/// A command's JSON fits whole.
const MAX_RECORDED_BYTES: usize = 20_000;
const MAX_USER_BYTES: usize = 100;
const DEFAULT_LIMIT: u32 = 100;
const MAX_LIMIT: u32 = 10_000;

pub async fn record(State(app): AppState, request: Request, next: Next) -> Reply<Response> {
    if [Method::GET, Method::HEAD].contains(request.method()) {
        return Ok(next.run(request).await);
    }
    let (head, mut body) = request.into_parts();
    let path = head.uri.path();
    let mut details = None;
    if !body.is_end_stream() && !UNRECORDED_BODIES.iter().any(|prefix| path.starts_with(prefix)) {
        let bytes = to_bytes(body, MAX_BUFFERED_BYTES).await.map_err(|error| {
            HttpError::new(
                axum::http::StatusCode::PAYLOAD_TOO_LARGE,
                format!("cannot read the request: {error}"),
            )
        })?;
        details = Some(String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_RECORDED_BYTES)]).into_owned());
        body = Body::from(bytes);
    }
    let user = head
        .headers
        .get(USER_HEADER)
        .and_then(|user| user.to_str().ok())
        .filter(|user| user.len() <= MAX_USER_BYTES);
    let mut record = AuditRecord {
        time: now(),
        via: "http".into(),
        user: user.map(|user| percent_decode_str(user).decode_utf8_lossy().into()),
        action: format!("{} {path}", head.method),
        details,
        outcome: None,
    };
    let before = record.clone();
    let id = app.writer.write(move |tx| audit::add(tx, &before)).await?;
    let response = next.run(Request::from_parts(head, body)).await;
    let status = response.status();
    record.outcome = Some(if status.is_success() { "done".into() } else { format!("failed with {status}") });
    if let Err(error) = app.writer.write(move |tx| audit::update(tx, id, &record)).await {
        tracing::error!("cannot record the outcome of a change in the audit log: {error:#}");
    }
    Ok(response)
}

/// Returns the latest entries, newest first.
pub async fn list(State(app): AppState, Query(query): Query<AuditQuery>) -> Reply<Json<Vec<AuditEntry>>> {
    let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
    if !(1..=MAX_LIMIT).contains(&limit) {
        return Err(HttpError::bad_request(format!("limit must be from 1 to {MAX_LIMIT}")));
    }
    let records =
        app.readers.read(move |store| audit::latest(store, query.before.unwrap_or(i64::MAX), limit)).await?;
    let entries =
        records.into_iter().map(|(id, AuditRecord { time, via, user, action, details, outcome })| {
            AuditEntry { id, time: rfc3339(time), via, user, action, details, outcome }
        });
    Ok(Json(entries.collect()))
}
