//! Routes for the controller, which steers gateways within their byte budgets: its state and decisions,
//! the budgets and pins that constrain it, and the alarms that gateways have raised.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use weir_service::now;

use super::AppState;
use super::reply::{Reply, parse_json};
use crate::api::{Alarms, BudgetRequest, Controller, Decision};
use crate::features::{alarms, controller};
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

pub async fn alarms(State(app): AppState) -> Reply<Json<Alarms>> {
    Ok(Json(app.readers.read(|store| alarms::status(store)).await?))
}

/// Sets (PUT) or removes (DELETE) one gateway's budget. With no gateway in the path it is the pool, which
/// the gateways without a budget of their own share.
pub async fn budget(
    State(app): AppState,
    method: Method,
    gateway: Option<Path<String>>,
    body: Bytes,
) -> Reply<StatusCode> {
    let budget = if method == Method::PUT { Some(parse_json::<BudgetRequest>(&body)?.budget) } else { None };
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
