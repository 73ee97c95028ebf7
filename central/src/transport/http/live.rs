//! The fleet's status as server-sent events. It is read from the store, where other centrals write too.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Problem;
use super::recent::Recent;
use super::routes::{Reply, Shared, status};
use crate::service::Central;

const MOST_WATCHERS: usize = 100;
const INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Watchers {
    places: Arc<Semaphore>,
    status: Recent<Option<Arc<str>>>,
}

impl Default for Watchers {
    fn default() -> Self {
        Self { places: Arc::new(Semaphore::new(MOST_WATCHERS)), status: Recent::default() }
    }
}

pub(super) async fn watch(
    State(central): Shared,
    Extension(all): Extension<Arc<Watchers>>,
) -> Reply<Response> {
    let place = all.places.clone().try_acquire_owned().map_err(|_| {
        Problem(StatusCode::SERVICE_UNAVAILABLE, format!("{MOST_WATCHERS} clients watch the fleet already"))
    })?;
    let events =
        futures_util::stream::unfold(Watcher { central, all, sent: None, _place: place }, Watcher::next);
    // Without the header, nginx holds events back.
    Ok(([("x-accel-buffering", "no")], Sse::new(events).keep_alive(KeepAlive::default())).into_response())
}

struct Watcher {
    central: Arc<Central>,
    all: Arc<Watchers>,
    sent: Option<Arc<str>>,
    _place: OwnedSemaphorePermit,
}

impl Watcher {
    /// Ends if the store cannot be read, so that nobody takes old news for current.
    async fn next(mut self) -> Option<(Result<Event, Infallible>, Self)> {
        loop {
            if self.sent.is_some() {
                tokio::time::sleep(INTERVAL).await;
            }
            let read = async {
                let fleet = status(State(self.central.clone())).await.ok()?;
                Some(serde_json::to_string(&fleet.0).ok()?.into())
            };
            let text = self.all.status.get(INTERVAL / 2, read).await?;
            if self.sent.replace(text.clone()).as_ref() != Some(&text) {
                return Some((Ok(Event::default().data(text)), self));
            }
        }
    }
}
