//! Routes that import and remove static tables: small tables of reference data, which SQL joins to streams.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;

use super::AppState;
use super::reply::{JsonBody, Reply};
use crate::api::{ImportedTable, TableRequest};
use crate::features::queries::static_tables::{self, PreparedTable};
use crate::runtime::run_blocking;

/// Replaces any table of this name, and answers with the number of rows.
pub async fn import(
    State(app): AppState,
    Path(name): Path<String>,
    body: JsonBody<TableRequest>,
) -> Reply<Json<ImportedTable>> {
    // Tens of megabytes take long to parse, so neither an async thread nor the writer does it.
    let content = run_blocking(move || Ok(body.parse())).await??;
    let table = run_blocking(move || PreparedTable::new(&name, &content)).await?;
    let rows = app.writer.write(move |tx| static_tables::import(tx, &table)).await?;
    Ok(Json(ImportedTable { rows }))
}

pub async fn remove(State(app): AppState, Path(name): Path<String>) -> Reply<StatusCode> {
    app.writer.write(move |tx| static_tables::remove(tx, &name)).await?;
    Ok(StatusCode::NO_CONTENT)
}
