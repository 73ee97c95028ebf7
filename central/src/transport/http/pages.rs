//! Routes for published pages. A page shows the answer of one query, which an admin has chosen, to anybody.
//!
//! Visitors need no token, so their cost is bounded: however many come, they cause one query at a time,
//! and at most one for each page in [`MAX_ANSWER_AGE`].

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use schemars::JsonSchema;
use serde::Serialize;
use weir_cdm::time::{self, SECOND, rfc3339};
use weir_query::Report;
use weir_query::source::{MissingKind, MissingState};
use weir_service::{lock, now};

use super::AppState;
use super::cache::Cached;
use super::reply::{HttpError, JsonBody, Reply};
use crate::api::Page;
use crate::model::bad_request;
use crate::repository;
use crate::runtime::queries::QueryRunner;

const MAX_ANSWER_BYTES: usize = 1 << 20;
const MAX_ANSWER_AGE: Duration = Duration::from_secs(10);
/// How long a visitor may wait for other pages' queries.
const MAX_TURN_WAIT: Duration = Duration::from_secs(30);

/// The pages' latest responses.
#[derive(Default)]
pub struct PageCache {
    by_name: Mutex<HashMap<String, Arc<CachedPage>>>,
    /// Held while a page's query runs.
    query_turn: tokio::sync::Mutex<()>,
}

struct CachedPage {
    page: Page,
    /// The response, or `None` if the query failed. A failure is cached too.
    body: Cached<Option<Bytes>>,
}

impl PageCache {
    /// Returns the entry for a page as it is now stored, or `None` if there is no such page. The old entry is
    /// dropped if the page has changed, which another central may have done.
    fn entry(&self, name: &str, stored: Option<Page>) -> Option<Arc<CachedPage>> {
        let mut by_name = lock(&self.by_name);
        let old = by_name.remove(name);
        let page = stored?;
        let entry = match old {
            Some(old) if old.page == page => old,
            _ => Arc::new(CachedPage { page, body: Cached::default() }),
        };
        by_name.insert(name.into(), entry.clone());
        Some(entry)
    }
}

/// A published page, as an item of the list.
#[derive(Serialize, JsonSchema)]
pub struct NamedPage {
    name: String,
    #[serde(flatten)]
    page: Page,
}

/// What a visitor is sent. It leaves out the SQL and the answer's `missing` and `notices`, which name tables and
/// gateways.
#[derive(Serialize, JsonSchema)]
pub struct PublicPage<'a> {
    title: &'a str,
    description: &'a str,
    chart: bool,
    /// When the query was answered, in RFC 3339.
    #[schemars(extend("format" = "date-time"))]
    answered: String,
    /// Whether readings that the query covers are lost.
    lost: bool,
    /// Whether the query covers a time in which a gateway was not listening to its devices.
    unobserved: bool,
    #[schemars(with = "crate::api::Answered<'static>")]
    answer: Report,
}

/// Answers a page's query, and returns the JSON for its visitors.
async fn render(queries: &QueryRunner, page: &Page) -> Result<Bytes> {
    let mut report = queries.answer(&page.sql, |_| {}).await?;
    report.notices.clear();
    let missing = std::mem::take(&mut report.answer.missing);
    let unobserved = missing.iter().any(|missing| missing.kind == MissingKind::Unobserved);
    let lost = missing
        .iter()
        .any(|missing| missing.state == MissingState::Lost && missing.kind != MissingKind::Unobserved);
    let body = serde_json::to_vec(&PublicPage {
        title: &page.title,
        description: &page.description,
        chart: page.chart,
        answered: rfc3339(time::floor(now(), SECOND)),
        lost,
        unobserved,
        answer: report,
    })?;
    if body.len() > MAX_ANSWER_BYTES {
        bad_request!("a page may hold {} MiB; ask for fewer rows or wider buckets", MAX_ANSWER_BYTES >> 20);
    }
    Ok(body.into())
}

/// Serves a page to a visitor. The cause of a failure goes only to the log, as it may name tables.
pub async fn show(
    State(app): AppState,
    Extension(cache): Extension<Arc<PageCache>>,
    Path(name): Path<String>,
) -> Reply<Response> {
    let unavailable = || HttpError::unavailable("this page cannot be shown just now");
    let log = |error: &anyhow::Error| tracing::warn!("cannot answer the page {name:?}: {error:#}");
    let wanted = name.clone();
    let read = app.anonymous_readers.read(move |store| repository::pages::find(store, &wanted));
    let stored = read.await.inspect_err(log).map_err(|_| unavailable())?;
    let entry = cache
        .entry(&name, stored.map(Page::from))
        .ok_or_else(|| HttpError::not_found("no page is published under this name"))?;
    let compute = async {
        let _turn = cache.query_turn.lock().await;
        render(&app.queries, &entry.page).await.inspect_err(log).ok()
    };
    let max_wait = MAX_TURN_WAIT + app.queries.max_time;
    let Ok(Some(body)) = tokio::time::timeout(max_wait, entry.body.get(MAX_ANSWER_AGE, compute)).await else {
        return Err(unavailable());
    };
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

pub async fn list(State(app): AppState) -> Reply<Json<Vec<NamedPage>>> {
    let pages = app.readers.read(|store| repository::pages::all(store)).await?;
    Ok(Json(pages.into_iter().map(|(name, page)| NamedPage { name, page: page.into() }).collect()))
}

/// Stores a page, after answering its query once so that the admin sees any mistake.
pub async fn publish(
    State(app): AppState,
    Path(name): Path<String>,
    body: JsonBody<Page>,
) -> Reply<StatusCode> {
    let page = body.parse()?;
    weir_cdm::topic::check_name("a page's name", &name).map_err(HttpError::bad_request)?;
    if page.title.trim().is_empty() {
        return Err(HttpError::bad_request("a page needs a title"));
    }
    render(&app.queries, &page).await?;
    app.writer.write(move |tx| repository::pages::put(tx, &name, &page.into())).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn withdraw(
    State(app): AppState,
    Extension(cache): Extension<Arc<PageCache>>,
    Path(name): Path<String>,
) -> Reply<StatusCode> {
    lock(&cache.by_name).remove(&name);
    let removal = app.writer.write(move |tx| {
        if !repository::pages::remove(tx, &name)? {
            bad_request!("there is no page {name:?}");
        }
        Ok(())
    });
    removal.await?;
    Ok(StatusCode::NO_CONTENT)
}
