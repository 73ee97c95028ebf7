//! The route that answers one SQL query, as JSON or CSV.
//!
//! A request with `within` asks for a drill-down, which fetches raw readings from gateways until no interval
//! is wider than that. It spends their bytes, so it needs a POST and the admin token.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};

use super::guard::Role;
use super::reply::{HttpError, JsonBody, Reply};
use super::{AppState, Handles};
use crate::api::{Answered, Format, QueryRequest};

pub async fn from_url(
    State(app): AppState,
    request: Result<Query<QueryRequest>, QueryRejection>,
) -> Reply<Response> {
    let Query(request) = request.map_err(|rejection| HttpError::bad_request(rejection.body_text()))?;
    if request.within.is_some() {
        return Err(HttpError::bad_request("`within` spends uplink bytes, so it needs a POST"));
    }
    answer(&app, request).await
}

pub async fn from_body(
    State(app): AppState,
    Extension(role): Extension<Role>,
    body: JsonBody<QueryRequest>,
) -> Reply<Response> {
    let request = body.parse()?;
    role.require(if request.within.is_some() { Role::Admin } else { Role::Reader })?;
    answer(&app, request).await
}

async fn answer(app: &Handles, request: QueryRequest) -> Reply<Response> {
    let (answer, drill_down) = match request.within {
        Some(within) => {
            let (answer, report) = app.drill_down.answer(&request.sql, within).await?;
            (answer, Some(report))
        }
        None => (app.queries.answer(&request.sql, |_| {}).await?, None),
    };
    Ok(match request.format {
        Format::Json => Json(Answered { answer: &answer, drill_down }).into_response(),
        Format::Csv => {
            let complete = if answer.complete { "true" } else { "false" };
            let headers = [("content-type", "text/csv; charset=utf-8"), ("weir-complete", complete)];
            (headers, answer.to_csv()).into_response()
        }
    })
}
