//! `/api/v1/live`: the fleet's status as server-sent events, with a new event whenever it changes.

use std::convert::Infallible;
use std::sync::Arc;

use axum::Extension;
use axum::extract::State;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::AppState;
use super::reply::{HttpError, Reply};
use crate::runtime::status_feed::LatestStatus;

const MAX_WATCHERS: usize = 100;

/// Holds one permit for each client that may watch.
#[derive(Clone)]
pub struct WatcherLimit(Arc<Semaphore>);

impl Default for WatcherLimit {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_WATCHERS)))
    }
}

pub async fn watch(State(app): AppState, Extension(limit): Extension<WatcherLimit>) -> Reply<Response> {
    let permit = limit
        .0
        .try_acquire_owned()
        .map_err(|_| HttpError::unavailable(format!("{MAX_WATCHERS} clients watch the fleet already")))?;
    let mut updates = app.status_feed.subscribe();
    // The first event is the status as it is now.
    updates.mark_changed();
    let events = futures_util::stream::unfold(Watcher { updates, _permit: permit }, Watcher::next);
    // Without the header, nginx buffers the events.
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response())
}

/// One client's stream of events.
struct Watcher {
    updates: watch::Receiver<LatestStatus>,
    _permit: OwnedSemaphorePermit,
}

impl Watcher {
    /// Waits for the next event. The stream ends if the store cannot be read, so that no client takes an
    /// old status for the current one.
    async fn next(mut self) -> Option<(Result<Event, Infallible>, Self)> {
        loop {
            self.updates.changed().await.ok()?;
            let status = self.updates.borrow_and_update().clone();
            match status {
                LatestStatus::Pending => {}
                LatestStatus::Json(text) => return Some((Ok(Event::default().data(text)), self)),
                LatestStatus::Unavailable => return None,
            }
        }
    }
}
