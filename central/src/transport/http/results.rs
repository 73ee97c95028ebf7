//! Routes that stream a continuous query's results as server-sent events. Such a client is a follower.
//!
//! Results are read from the store, so a follower gets them from whichever central it is connected to.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Extension;
use axum::extract::{Path, State};
use axum::http::HeaderMap;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use super::continuous::{register, unknown_query};
use super::reply::{HttpError, JsonBody, Reply};
use super::{AppState, Handles};
use crate::api::ContinuousQuery;
use crate::database::Reader;
use crate::features::continuous::temporary_name;
use crate::model::StoredResult;
use crate::repository;
use crate::runtime::changes::Subscription;
use crate::runtime::writer::Writer;

const MAX_FOLLOWERS: usize = 100;
/// After this long without a new result of any query, a follower checks that its query still exists.
const EXISTENCE_CHECK_INTERVAL: Duration = Duration::from_secs(30);
const REMOVAL_RETRY_DELAY: Duration = Duration::from_secs(5);
const MAX_RESULTS_PER_READ: usize = 64;

/// Holds one permit for each client that may follow.
#[derive(Clone)]
pub struct FollowerLimit(Arc<Semaphore>);

impl Default for FollowerLimit {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_FOLLOWERS)))
    }
}

/// Follows a registered query from its newest result or, with `Last-Event-ID`, from the result after that one.
pub async fn follow_registered(
    State(app): AppState,
    Extension(limit): Extension<FollowerLimit>,
    Path(name): Path<String>,
    headers: HeaderMap,
) -> Reply<Response> {
    let last_seen = headers.get("last-event-id").and_then(|id| id.to_str().ok()?.parse().ok());
    let query = name.clone();
    let read = app.readers.read(move |store| {
        if !query_exists(store, &query)? {
            return Err(unknown_query(&query));
        }
        repository::results::id_before_newest(store, &query)
    });
    let before_newest = read.await?;
    Ok(Follower::new(app, limit, name, last_seen.unwrap_or(before_newest))?.into_response())
}

/// Registers a temporary query and follows it. The query is removed when the response ends.
pub async fn follow_temporary(
    State(app): AppState,
    Extension(limit): Extension<FollowerLimit>,
    body: JsonBody<ContinuousQuery>,
) -> Reply<Response> {
    let query = body.parse()?;
    if query.topic.is_some() || query.webhook.is_some() || query.alarm {
        return Err(HttpError::bad_request(
            "an alarm, or a query with actions, has to be registered under a name",
        ));
    }
    let name = temporary_name(app.central_name, fastrand::u64(..));
    // The follower owns the query before it exists, so a client that leaves meanwhile leaves nothing behind.
    let mut follower = Follower::new(app.clone(), limit, name.clone(), 0)?;
    follower.owns_query = true;
    register(&app, name, query).await?;
    Ok(follower.into_response())
}

fn query_exists(db: &Reader, name: &str) -> Result<bool> {
    Ok(repository::continuous::all(db)?.iter().any(|query| query.name == name))
}

/// One client's stream of results.
struct Follower {
    app: Arc<Handles>,
    query: String,
    /// The id of the last result that the client has.
    last_sent: i64,
    /// Results that have been read and not yet sent.
    unsent: VecDeque<StoredResult>,
    new_results: Subscription,
    /// Whether the query is temporary, and is removed when this is dropped.
    owns_query: bool,
    permit: Arc<OwnedSemaphorePermit>,
}

impl Follower {
    fn new(app: Arc<Handles>, limit: FollowerLimit, query: String, last_sent: i64) -> Reply<Self> {
        let permit = limit.0.try_acquire_owned().map_err(|_| {
            HttpError::bad_request(format!(
                "{MAX_FOLLOWERS} clients follow results already; subscribe to results/ over MQTT"
            ))
        })?;
        Ok(Self {
            new_results: app.new_results.subscribe(),
            app,
            query,
            last_sent,
            unsent: VecDeque::new(),
            owns_query: false,
            permit: Arc::new(permit),
        })
    }

    /// Waits for the next result. The stream ends if the query is gone or the store cannot be read.
    async fn next(mut self) -> Option<(Result<Event, Infallible>, Self)> {
        loop {
            if let Some(StoredResult { id, text }) = self.unsent.pop_front() {
                self.last_sent = id;
                return Some((Ok(Event::default().id(id.to_string()).data(text)), self));
            }
            self.new_results.mark_seen();
            let query = self.query.clone();
            let last_sent = self.last_sent;
            let readers = &self.app.readers;
            let read = readers.read(move |store| {
                repository::results::after(store, &query, last_sent, MAX_RESULTS_PER_READ)
            });
            self.unsent = read.await.ok()?.into();
            if self.unsent.is_empty()
                && timeout(EXISTENCE_CHECK_INTERVAL, self.new_results.changed()).await.is_err()
            {
                let query = self.query.clone();
                if !readers.read(move |store| query_exists(store, &query)).await.ok()? {
                    return None;
                }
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
            tokio::spawn(remove_temporary(self.app.writer.clone(), self.query.clone(), self.permit.clone()));
        }
    }
}

/// Removes a temporary query, and tries again while the store fails, as nothing else would end the query
/// while this central runs. Until then the query keeps its follower's permit.
async fn remove_temporary(writer: Writer, query: String, _permit: Arc<OwnedSemaphorePermit>) {
    while !writer.has_stopped() {
        let query = query.clone();
        if writer.write(move |tx| repository::continuous::remove(tx, &query)).await.is_ok() {
            return;
        }
        sleep(REMOVAL_RETRY_DELAY).await;
    }
}
