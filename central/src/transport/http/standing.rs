//! Routes for static tables, webhooks, continuous queries and their results.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::sync::watch;
use weir_query::sizing::History;
use weir_service::now;

use super::routes::{Reply, Shared, bad_request, json};
use crate::api::{ContinuousQuery, ContinuousStatus, TableRequest, WebhookRequest, WebhookStatus, Window};
use crate::continuous::{self, TEMPORARY};
use crate::service::Central;
use crate::{Refusal, refuse};

const MOST_FOLLOWERS: usize = 100;
/// How often a follower makes sure that its query is still there.
const CHECK_INTERVAL: std::time::Duration = std::time::Duration::from_secs(30);
const REMOVAL_RETRY: std::time::Duration = std::time::Duration::from_secs(5);
const RESULTS_PER_READ: usize = 64;

pub(super) async fn import_table(
    State(central): Shared,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<Json<Value>> {
    let content: TableRequest = json(&body)?;
    Ok(Json(json!({"rows": central.write(move |tables| tables.import_table(&name, &content)).await?})))
}

pub(super) async fn drop_table(State(central): Shared, Path(name): Path<String>) -> Reply<StatusCode> {
    central.write(move |tables| tables.drop_table(&name)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn webhooks(State(central): Shared) -> Reply<Json<Vec<WebhookStatus>>> {
    let rows = central.readers.read(|store| store.webhooks()).await?;
    Ok(Json(rows.into_iter().map(|(name, waiting, error)| WebhookStatus { name, waiting, error }).collect()))
}

pub(super) async fn add_webhook(
    State(central): Shared,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    let WebhookRequest { url } = json(&body)?;
    weir_cdm::topic::check_name("a webhook's name", &name).map_err(bad_request)?;
    if !url
        .parse::<axum::http::Uri>()
        .is_ok_and(|uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some())
    {
        return Err(bad_request("a webhook's URL begins with http:// or https://"));
    }
    central.write(move |tables| tables.add_webhook(&name, &url)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn drop_webhook(State(central): Shared, Path(name): Path<String>) -> Reply<StatusCode> {
    let remove = move |tables: &crate::store::Tables| {
        if let Some(user) =
            tables.standing()?.iter().find(|query| query.definition.webhook.as_ref() == Some(&name))
        {
            refuse!("the continuous query {} calls it; drop that first", user.name);
        }
        if tables.remove_webhook(&name)? { Ok(()) } else { refuse!("there is no webhook {name:?}") }
    };
    central.write(remove).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub(super) async fn queries(State(central): Shared) -> Reply<Json<Vec<ContinuousStatus>>> {
    let queries = central
        .readers
        .read(|store| store.standing())
        .await?
        .into_iter()
        .filter(|query| !query.name.starts_with(TEMPORARY));
    Ok(Json(
        queries
            .map(|query| ContinuousStatus {
                name: query.name,
                definition: query.definition,
                sizing: query.sizes.latest,
                error: query.error.or(query.sizes.error),
            })
            .collect(),
    ))
}

/// The query is tried on an empty window first, so that a mistake is the caller's to see.
async fn register(central: &Arc<Central>, name: String, query: ContinuousQuery) -> anyhow::Result<()> {
    central.queries.answer(&query.sql, |options| options.window = Some(0..0)).await?;
    if query.window == Window::Auto {
        let sql = query.sql.clone();
        let check = central.queries.readers.run(central.queries.max_time, move |source, options| {
            History::extent(&sql, source, &weir_query::Options { window: Some(0..0), ..options })
        });
        check.await?;
    }
    central.write(move |tables| continuous::register(tables, &name, &query, now())).await
}

pub(super) async fn add_query(
    State(central): Shared,
    Path(name): Path<String>,
    body: Bytes,
) -> Reply<StatusCode> {
    if name.starts_with(TEMPORARY) {
        return Err(bad_request(format!(
            "names that begin with {TEMPORARY} are kept for `weir query --follow`"
        )));
    }
    register(&central, name, json(&body)?).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn unknown(name: &str) -> anyhow::Error {
    Refusal(format!("there is no continuous query {name:?}; `weir continuous list` shows them")).into()
}

pub(super) async fn drop_query(State(central): Shared, Path(name): Path<String>) -> Reply<StatusCode> {
    central
        .write(move |tables| if tables.remove_standing(&name)? { Ok(()) } else { Err(unknown(&name)) })
        .await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Begins with the newest result or, after `Last-Event-ID`, with all that came since.
pub(super) async fn results(
    State(central): Shared,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Reply<Response> {
    let (seen, wanted) =
        (headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok()), name.clone());
    let newest = central.readers.read(move |store| {
        if store.standing()?.iter().any(|query| query.name == wanted) {
            store.before_newest_result(&wanted)
        } else {
            Err(unknown(&wanted))
        }
    });
    let after = newest.await?;
    Ok(Follower::new(&central, name, seen.unwrap_or(after))?.into_response())
}

/// A query that lasts as long as the response.
pub(super) async fn follow(State(central): Shared, body: Bytes) -> Reply<Response> {
    let query: ContinuousQuery = json(&body)?;
    if query.topic.is_some() || query.webhook.is_some() || query.alarm {
        return Err(bad_request("an alarm, or a query with actions, has to be registered under a name"));
    }
    let mut follower =
        Follower::new(&central, continuous::temporary_name(central.name, fastrand::u64(..)), 0)?;
    follower.owns_query = true;
    register(&central, follower.name.clone(), query).await?;
    Ok(follower.into_response())
}

struct Follower {
    central: Arc<Central>,
    name: String,
    after: i64,
    ready: VecDeque<(i64, String)>,
    news: watch::Receiver<()>,
    owns_query: bool,
}

impl Follower {
    fn new(central: &Arc<Central>, name: String, after: i64) -> Reply<Self> {
        if central.results.receiver_count() >= MOST_FOLLOWERS {
            return Err(bad_request(format!(
                "{MOST_FOLLOWERS} clients follow results already; subscribe to results/ over MQTT"
            )));
        }
        Ok(Self {
            central: central.clone(),
            name,
            after,
            ready: VecDeque::new(),
            news: central.results.subscribe(),
            owns_query: false,
        })
    }

    async fn next(mut self) -> Option<(Result<Event, Infallible>, Self)> {
        loop {
            if let Some((id, text)) = self.ready.pop_front() {
                self.after = id;
                return Some((Ok(Event::default().id(id.to_string()).data(text)), self));
            }
            let (name, after) = (self.name.clone(), self.after);
            self.news.mark_unchanged();
            self.ready = self
                .central
                .readers
                .read(move |store| store.results_after(&name, after, RESULTS_PER_READ))
                .await
                .ok()?
                .into();
            if self.ready.is_empty()
                && tokio::time::timeout(CHECK_INTERVAL, self.news.changed()).await.is_err()
            {
                let queries = self.central.readers.read(|store| store.standing()).await.ok()?;
                queries.iter().find(|query| query.name == self.name)?;
            }
        }
    }

    fn into_response(self) -> Response {
        Sse::new(futures_util::stream::unfold(self, Self::next))
            .keep_alive(KeepAlive::default())
            .into_response()
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if self.owns_query {
            tokio::spawn(remove_followed(self.central.clone(), self.name.clone(), self.news.clone()));
        }
    }
}

/// Tries until the store is well, as nothing else would end the query. Until then it counts as a follower.
async fn remove_followed(central: Arc<Central>, name: String, _place: watch::Receiver<()>) {
    loop {
        let name = name.clone();
        if central.write(move |tables| tables.remove_standing(&name)).await.is_ok() {
            return;
        }
        tokio::time::sleep(REMOVAL_RETRY).await;
    }
}
