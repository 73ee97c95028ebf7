//! Routes that list, add and remove webhooks: the named URLs to which continuous queries may post results.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{StatusCode, Uri};

use super::AppState;
use super::reply::{HttpError, JsonBody, Reply};
use crate::api::{WebhookRequest, WebhookStatus};
use crate::model::bad_request;
use crate::repository;

/// Leaves out the URLs, which may hold secrets.
pub async fn list(State(app): AppState) -> Reply<Json<Vec<WebhookStatus>>> {
    let webhooks = app.readers.read(|store| repository::webhooks::all(store)).await?;
    Ok(Json(webhooks.into_iter().map(Into::into).collect()))
}

/// Adds a webhook, or changes the URL of the one with this name.
pub async fn add(
    State(app): AppState,
    Path(name): Path<String>,
    body: JsonBody<WebhookRequest>,
) -> Reply<StatusCode> {
    let WebhookRequest { url } = body.parse()?;
    weir_cdm::topic::check_name("a webhook's name", &name).map_err(HttpError::bad_request)?;
    let is_http = |uri: Uri| matches!(uri.scheme_str(), Some("http" | "https")) && uri.host().is_some();
    if !url.parse().is_ok_and(is_http) {
        return Err(HttpError::bad_request("a webhook's URL begins with http:// or https://"));
    }
    app.writer.write(move |tx| repository::webhooks::add(tx, &name, &url)).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Removes a webhook and its waiting calls, unless a continuous query still uses it.
pub async fn remove(State(app): AppState, Path(name): Path<String>) -> Reply<StatusCode> {
    let removal = app.writer.write(move |tx| {
        let queries = repository::continuous::all(tx)?;
        if let Some(user) = queries.iter().find(|query| query.definition.webhook.as_ref() == Some(&name)) {
            bad_request!("the continuous query {} calls it; drop that first", user.name);
        }
        if !repository::webhooks::remove(tx, &name)? {
            bad_request!("there is no webhook {name:?}");
        }
        Ok(())
    });
    removal.await?;
    Ok(StatusCode::NO_CONTENT)
}
