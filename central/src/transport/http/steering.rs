//! Routes for budgets, pins, alarms and what the controller has to say.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{Method, StatusCode};
use weir_service::now;

use super::routes::{Reply, Shared, json};
use crate::api::{Alarms, BudgetRequest, Controller, Decision};
use crate::hub;

pub(super) async fn controller(State(central): Shared) -> Reply<Json<Controller>> {
    let read = central
        .readers
        .read(|store| store.snapshot(now()).and_then(|_snapshot| hub::controller(store, now())));
    Ok(Json(read.await?))
}

pub(super) async fn decisions(
    State(central): Shared,
    Path(gateway): Path<String>,
) -> Reply<Json<Vec<Decision>>> {
    Ok(Json(
        central.readers.read(move |store| store.decisions(Some(&store.known_gateway(&gateway)?.id))).await?,
    ))
}

pub(super) async fn alarms(State(central): Shared) -> Reply<Json<Alarms>> {
    let read = central
        .readers
        .read(|store| Ok(Alarms { raised: store.alarms(true)?, latest: store.alarms(false)? }));
    Ok(Json(read.await?))
}

/// A PUT or a DELETE, for the pool or for one gateway.
pub(super) async fn budget(
    State(central): Shared,
    method: Method,
    gateway: Option<Path<String>>,
    body: Bytes,
) -> Reply<StatusCode> {
    let budget = (method == Method::PUT)
        .then(|| json::<BudgetRequest>(&body))
        .transpose()?
        .map(|request| request.budget);
    let gateway = gateway.map(|Path(gateway)| gateway);
    central.with_hub(move |hub| hub.set_budget(gateway.as_deref(), budget, now())).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// A PUT or a DELETE.
pub(super) async fn pin(
    State(central): Shared,
    method: Method,
    Path((gateway, stream)): Path<(String, String)>,
) -> Reply<StatusCode> {
    central.with_hub(move |hub| hub.set_pinned(&gateway, &stream, method == Method::PUT)).await?;
    Ok(StatusCode::NO_CONTENT)
}
