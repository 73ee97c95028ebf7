//! Published pages: the answers of chosen queries, for people with no token.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Serialize;
use weir_cdm::time::{self, SECOND, rfc3339};
use weir_query::Answer;
use weir_query::source::{MissingKind, MissingState};
use weir_service::now;

use super::Problem;
use super::recent::Recent;
use super::routes::{Reply, Shared, bad_request, json};
use crate::api::Page;
use crate::refuse;
use crate::service::{Central, lock};

const LARGEST_ANSWER: usize = 1 << 20;
const LIFE: Duration = Duration::from_secs(10);
/// How long a visitor may wait for other pages' queries.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// However many visitors come, they cause one query at a time, and one for each page in [`LIFE`].
#[derive(Default)]
pub(super) struct Answers {
    by_name: Mutex<HashMap<String, Arc<Kept>>>,
    turn: tokio::sync::Mutex<()>,
}

struct Kept {
    page: Page,
    body: Recent<Option<Bytes>>,
}

impl Answers {
    /// What is kept for a page is forgotten when the page changes, which another central may have done.
    fn of(&self, name: &str, page: Option<Page>) -> Option<Arc<Kept>> {
        let mut by_name = lock(&self.by_name);
        let (known, page) = (by_name.remove(name), page?);
        let kept = known
            .filter(|kept| kept.page == page)
            .unwrap_or_else(|| Arc::new(Kept { page, body: Recent::default() }));
        by_name.insert(name.into(), kept.clone());
        Some(kept)
    }
}

#[derive(Serialize)]
pub(super) struct Listed {
    name: String,
    #[serde(flatten)]
    page: Page,
}

/// It leaves out the SQL and `missing`, which name tables and gateways.
#[derive(Serialize)]
struct Public<'a> {
    title: &'a str,
    description: &'a str,
    chart: bool,
    answered: String,
    lost: bool,
    unobserved: bool,
    answer: Answer,
}

async fn render(central: &Central, page: &Page) -> Result<Bytes> {
    let mut answer = central.queries.answer(&page.sql, |_| {}).await?;
    let missing = std::mem::take(&mut answer.missing);
    let unobserved = missing.iter().any(|missing| missing.kind == MissingKind::Unobserved);
    let lost = missing
        .iter()
        .any(|missing| missing.state == MissingState::Lost && missing.kind != MissingKind::Unobserved);
    let Page { title, description, chart, .. } = page;
    let answered = rfc3339(time::floor(now(), SECOND));
    let body = serde_json::to_vec(&Public {
        title,
        description,
        chart: *chart,
        answered,
        lost,
        unobserved,
        answer,
    })?;
    if body.len() > LARGEST_ANSWER {
        refuse!("a page may hold {} MiB; ask for fewer rows or wider buckets", LARGEST_ANSWER >> 20);
    }
    Ok(body.into())
}

pub(super) async fn show(
    State(central): Shared,
    Extension(answers): Extension<Arc<Answers>>,
    Path(name): Path<String>,
) -> Reply<Response> {
    let unavailable =
        || Problem(StatusCode::SERVICE_UNAVAILABLE, "this page cannot be shown just now".into());
    let log = |error: &anyhow::Error| tracing::warn!("cannot answer the page {name:?}: {error:#}");
    let wanted = name.clone();
    let page = central.anonymous.read(move |store| store.page(&wanted)).await.inspect_err(log);
    let kept = answers
        .of(&name, page.map_err(|_| unavailable())?)
        .ok_or_else(|| Problem(StatusCode::NOT_FOUND, "no page is published under this name".into()))?;
    let make = async {
        let _turn = answers.turn.lock().await;
        render(&central, &kept.page).await.inspect_err(log).ok()
    };
    let body = tokio::time::timeout(MAX_WAIT + central.queries.max_time, kept.body.get(LIFE, make)).await;
    let body = body.ok().flatten().ok_or_else(unavailable)?;
    Ok(([(header::CONTENT_TYPE, "application/json")], body).into_response())
}

pub(super) async fn list(State(central): Shared) -> Reply<Json<Vec<Listed>>> {
    let pages = central.readers.read(|store| store.pages()).await?;
    Ok(Json(pages.into_iter().map(|(name, page)| Listed { name, page }).collect()))
}

/// The page is answered first, so that a mistake is the caller's to see.
pub(super) async fn publish(
    State(central): Shared,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let page: Page = json(&body)?;
    weir_cdm::topic::check_name("a page's name", &name).map_err(bad_request)?;
    if page.title.trim().is_empty() {
        return Err(bad_request("a page needs a title"));
    }
    render(&central, &page).await?;
    central.write(move |tables| tables.publish_page(&name, &page)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn withdraw(
    State(central): Shared,
    Extension(answers): Extension<Arc<Answers>>,
    Path(name): Path<String>,
) -> Reply<StatusCode> {
    lock(&answers.by_name).remove(&name);
    central.write(move |tables| tables.withdraw_page(&name)).await?;
    Ok(StatusCode::NO_CONTENT)
}
