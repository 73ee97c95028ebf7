//! The route that answers one SQL query, as JSON or CSV.
//!
//! A request with `within` asks for a drill-down, which fetches raw readings from gateways until no interval
//! is wider than that. It spends their bytes, so it needs a POST and the admin token.

use axum::extract::rejection::QueryRejection;
use axum::extract::{Query, State};
use axum::response::{AppendHeaders, IntoResponse, Response};
use axum::{Extension, Json};
use weir_query::Report;

use super::reply::{HttpError, JsonBody, Reply};
use super::{AppState, Handles};
use crate::api::{Answered, Format, QueryRequest};
use crate::transport::tokens::Role;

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
    let (report, drill_down) = match request.within {
        Some(within) => {
            let (report, outcome) = app.drill_down.answer(&request.sql, within).await?;
            (report, Some(outcome))
        }
        None => (app.queries.answer(&request.sql, |_| {}).await?, None),
    };
    Ok(match request.format {
        Format::Json => Json(Answered { report: &report, drill_down }).into_response(),
        Format::Csv => csv_response(&report),
    })
}

/// CSV has no place for remarks, so they go into headers.
fn csv_response(report: &Report) -> Response {
    let complete = if report.answer.complete { "true" } else { "false" };
    let headers = [("content-type", "text/csv; charset=utf-8"), ("weir-complete", complete)];
    let notices = report.notices.iter().map(|notice| ("weir-notice", header_text(notice)));
    (headers, AppendHeaders(notices), report.to_csv()).into_response()
}

/// Escapes all but printable ASCII, as a notice may quote names that devices chose.
fn header_text(text: &str) -> String {
    let escape = |character: char| match character {
        ' '..='~' => character.to_string(),
        _ => character.escape_default().to_string(),
    };
    text.chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_notice_of_a_csv_answer_is_one_header_of_printable_text() {
        let text = r#"{"columns":["a"],"rows":[],"complete":true,"notices":["Süd\r\nx: \"y\"","two"]}"#;
        let response = csv_response(&Report::from_json(text).unwrap());
        let notices: Vec<_> = response.headers().get_all("weir-notice").iter().collect();
        assert_eq!(notices, [r#"S\u{fc}d\r\nx: "y""#, "two"]);
    }
}
