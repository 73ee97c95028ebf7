//! Routes that import and remove static tables: small tables of reference data, which SQL joins to streams.

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use serde_json::{Value, json};

use super::AppState;
use super::reply::{Reply, parse_json};
use crate::api::TableRequest;
use crate::features::queries::static_tables::{self, PreparedTable};
use crate::runtime::run_blocking;

/// Replaces any table of this name, and answers with the number of rows.
pub async fn import(State(app): AppState, Path(name): Path<String>, body: Bytes) -> Reply<Json<Value>> {
    // Tens of megabytes take long to parse, so neither an async thread nor the writer does it.
    let content = run_blocking(move || Ok(parse_json::<TableRequest>(&body))).await??;
    let table = run_blocking(move || PreparedTable::new(&name, &content)).await?;
    let rows = app.writer.write(move |tx| static_tables::import(tx, &table)).await?;
    Ok(Json(json!({ "rows": rows })))
}

pub async fn remove(State(app): AppState, Path(name): Path<String>) -> Reply<StatusCode> {
    app.writer.write(move |tx| static_tables::remove(tx, &name)).await?;
    Ok(StatusCode::NO_CONTENT)
}
