//! Routes for the controller, which steers gateways within their byte budgets: its state and decisions,
//! and the budgets and pins that constrain it.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use weir_cdm::units::Budget;
use weir_service::now;

use super::reply::{JsonBody, Reply};
use super::{AppState, Handles};
use crate::api::{BudgetRequest, Controller, Decision};
use crate::features::controller;
use crate::repository;

pub async fn status(State(app): AppState) -> Reply<Json<Controller>> {
    let read = app.readers.read(|store| {
        let _snapshot = store.begin_read()?;
        controller::status(store, now())
    });
    Ok(Json(read.await?))
}

/// Returns the controller's latest decisions about one gateway, newest first.
pub async fn decisions(State(app): AppState, Path(gateway): Path<String>) -> Reply<Json<Vec<Decision>>> {
    let read = app.readers.read(move |store| {
        repository::gateways::require(store, &gateway)?;
        repository::controller::decisions(store, Some(&gateway))
    });
    Ok(Json(read.await?.into_iter().map(Into::into).collect()))
}

/// Sets one gateway's budget. With no gateway in the path it sets the pool, which the gateways without a
/// budget of their own share.
pub async fn set_budget(
    State(app): AppState,
    gateway: Option<Path<String>>,
    body: JsonBody<BudgetRequest>,
) -> Reply<StatusCode> {
    store_budget(&app, gateway, Some(body.parse()?.budget)).await
}

/// Removes one gateway's budget or, with no gateway in the path, the pool.
pub async fn remove_budget(State(app): AppState, gateway: Option<Path<String>>) -> Reply<StatusCode> {
    store_budget(&app, gateway, None).await
}

async fn store_budget(
    app: &Handles,
    gateway: Option<Path<String>>,
    budget: Option<Budget>,
) -> Reply<StatusCode> {
    let gateway = gateway.map(|Path(gateway)| gateway);
    app.writer.write(move |tx| controller::set_budget(tx, gateway.as_deref(), budget, now())).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pins (PUT) or unpins (DELETE) a stream's policy. The controller leaves a pinned policy as it is.
pub async fn pin(
    State(app): AppState,
    method: Method,
    Path((gateway, stream)): Path<(String, String)>,
) -> Reply<StatusCode> {
    app.writer.write(move |tx| controller::set_pinned(tx, &gateway, &stream, method == Method::PUT)).await?;
    Ok(StatusCode::NO_CONTENT)
}
