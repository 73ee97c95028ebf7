//! A small HTTP server that stands in for the user's own system in a scenario. Central calls it as a webhook,
//! and it prints each result.

use std::net::Ipv4Addr;

use anyhow::Result;
use axum::http::StatusCode;
use serde::Deserialize;
use weir_query::Report;

use crate::output::{escape_controls, print};

#[derive(Deserialize)]
struct Call {
    query: String,
    to: String,
    revision: u32,
}

/// Starts the server, which runs until the program ends, and returns its URL.
pub async fn start() -> Result<String> {
    let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}/", listener.local_addr()?);
    let take = async |body: String| {
        if show(&body).is_ok() { StatusCode::NO_CONTENT } else { StatusCode::BAD_REQUEST }
    };
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/", axum::routing::post(take))).into_future(),
    );
    Ok(url)
}

fn show(body: &str) -> Result<()> {
    let Call { query, to, revision } = serde_json::from_str(body)?;
    let report = Report::from_json(body)?;
    print(format!(
        "\nThe webhook is called for {}, up to {}, revision {revision}:\n{} ",
        escape_controls(&query),
        escape_controls(&to),
        report.to_table()
    ))
}
