//! Routes that list, register and remove continuous queries, which central answers once for each window of time.

use anyhow::Result;
use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use weir_query::Options;
use weir_query::sizing::History;
use weir_service::now;

use super::reply::{HttpError, JsonBody, Reply};
use super::{AppState, Handles};
use crate::api::{ContinuousQuery, ContinuousStatus};
use crate::database::Transaction;
use crate::features::continuous;
use crate::model::BadRequest;
use crate::model::continuous::{QueryDefinition, TEMPORARY_PREFIX, Window};
use crate::repository;

/// Leaves out the temporary queries of `weir query --follow`.
pub async fn list(State(app): AppState) -> Reply<Json<Vec<ContinuousStatus>>> {
    let queries = app.readers.read(|store| repository::continuous::all(store)).await?;
    Ok(Json(queries.into_iter().filter(|query| !query.is_temporary()).map(Into::into).collect()))
}

/// Registers a query, which replaces any other of this name.
pub async fn add(
    State(app): AppState,
    Path(name): Path<String>,
    body: JsonBody<ContinuousQuery>,
) -> Reply<StatusCode> {
    if name.starts_with(TEMPORARY_PREFIX) {
        return Err(HttpError::bad_request(format!(
            "names that begin with {TEMPORARY_PREFIX} are kept for `weir query --follow`"
        )));
    }
    register(&app, name, body.parse()?).await?;
    Ok(StatusCode::NO_CONTENT)
}

pub async fn remove(State(app): AppState, Path(name): Path<String>) -> Reply<StatusCode> {
    let removal = app.writer.change_fleet(move |tx| {
        if repository::continuous::remove(tx, &name)? { Ok(()) } else { Err(unknown_query(&name)) }
    });
    removal.await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Stores a query, after trying it on an empty window so that the client sees any mistake in its SQL.
pub async fn register(app: &Handles, name: String, query: ContinuousQuery) -> Result<()> {
    let definition = QueryDefinition::from(query);
    // An alarm may be added before its measures have reported, and registering it checks the rest.
    if !definition.alarm {
        app.queries.answer(&definition.sql, |options| options.window = Some(0..0)).await?;
    }
    if definition.window == Window::Auto {
        // An automatic window needs a query whose history can be measured.
        let sql = definition.sql.clone();
        let check = app.queries.servers.primary.run_engine(app.queries.max_time, move |source, options| {
            History::extent(&sql, source, &Options { window: Some(0..0), ..options })
        });
        check.await?;
    }
    let is_temporary = name.starts_with(TEMPORARY_PREFIX);
    let store = move |tx: &Transaction<'_>| continuous::register(tx, &name, &definition, now());
    if is_temporary { app.writer.write(store).await } else { app.writer.change_fleet(store).await }
}

pub fn unknown_query(name: &str) -> anyhow::Error {
    BadRequest(format!("there is no continuous query {name:?}; `weir continuous list` shows them")).into()
}
