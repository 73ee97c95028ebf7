//! Routes that list, add, try out and remove webhooks: the named URLs to which alarms and results are posted.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use weir_service::now;

use super::AppState;
use super::reply::{HttpError, JsonBody, Reply};
use crate::api::{WebhookRequest, WebhookStatus};
use crate::features::{alarms, webhooks};
use crate::repository;
use crate::runtime::{self, run_blocking};

/// Leaves out the URLs and headers, which may hold secrets.
pub async fn list(State(app): AppState) -> Reply<Json<Vec<WebhookStatus>>> {
    let webhooks = app.readers.read(|store| repository::webhooks::all(store)).await?;
    Ok(Json(webhooks.into_iter().map(Into::into).collect()))
}

/// Adds a webhook, or replaces the settings of the one with this name.
pub async fn add(
    State(app): AppState,
    Path(name): Path<String>,
    body: JsonBody<WebhookRequest>,
) -> Reply<StatusCode> {
    let (request, sample) = (body.parse()?, alarms::test_event(now())?);
    app.writer.write(move |tx| webhooks::register(tx, &name, request, &sample)).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn remove(State(app): AppState, Path(name): Path<String>) -> Reply<StatusCode> {
    app.writer.write(move |tx| webhooks::remove(tx, &name)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Sends a made-up alarm at once, ahead of any calls that wait, and answers 502 if the webhook does not take it.
pub async fn test(State(app): AppState, Path(name): Path<String>) -> Reply<StatusCode> {
    let event = alarms::test_event(now())?;
    let call = app
        .readers
        .read(move |store| webhooks::single_call(store, &name, &serde_json::to_string(&event)?))
        .await?;
    match run_blocking(move || Ok(runtime::webhooks::post(&runtime::webhooks::default_agent(), &call)))
        .await?
    {
        Ok(()) => Ok(StatusCode::NO_CONTENT),
        Err(failure) => {
            Err(HttpError::new(StatusCode::BAD_GATEWAY, format!("the call failed: {}", failure.cause)))
        }
    }
}
