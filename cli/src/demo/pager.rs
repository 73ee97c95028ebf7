//! The far end of a scenario's webhook, which prints what it is told.

use std::net::Ipv4Addr;

use anyhow::Result;
use axum::http::StatusCode;
use serde::Deserialize;
use weir_query::Answer;

use crate::output::{print, tame};

#[derive(Deserialize)]
struct Call {
    query: String,
    to: String,
    revision: u32,
}

/// Serves for as long as the program runs, and gives its URL.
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
    let (Call { query, to, revision }, answer) = (serde_json::from_str(body)?, Answer::from_json(body)?);
    print(format!(
        "\nThe webhook is called for {}, up to {}, revision {revision}:\n{} ",
        tame(&query),
        tame(&to),
        answer.to_table()
    ))
}
