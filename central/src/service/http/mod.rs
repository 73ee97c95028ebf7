//! The HTTP API.

mod apps;
mod catalogue;
mod guard;
mod listener;
mod live;
mod metrics;
mod pages;
mod recent;
mod routes;
mod standing;
mod steering;

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Result;
use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use weir_mqtt::tls::TlsServer;

use super::Central;
use crate::Refusal;
use crate::api::Failure;
use crate::config::Config;
use guard::Guard;

/// Settings that have been read and checked, and the port.
pub struct Plan {
    listener: TcpListener,
    tls: Option<TlsServer>,
    guard: Guard,
}

impl Plan {
    pub async fn new(config: &Config) -> Result<Self> {
        let guard = Guard::new(config)?;
        let tls = config.http_tls.as_ref().map(|files| files.server(&config.folder)).transpose()?;
        if tls.is_none() && !config.http.ip().is_loopback() {
            tracing::warn!(
                "tokens reach {} unencrypted; set [http_tls], or put a TLS proxy in front",
                config.http
            );
        }
        Ok(Self { listener: weir_mqtt::bind(config.http, "http").await?, tls, guard })
    }

    pub(super) fn start(self, central: &Arc<Central>, tasks: &mut JoinSet<()>) -> Result<SocketAddr> {
        let address = self.listener.local_addr()?;
        tracing::info!("serving http{}://{address}", if self.tls.is_some() { "s" } else { "" });
        let routes = routes::all(central.clone(), self.guard);
        let listener = listener::Greeter::new(self.listener, self.tls);
        tasks.spawn(async move { drop(axum::serve(listener, routes).await) });
        Ok(address)
    }
}

/// Any failure, as JSON with a fitting status.
pub(super) struct Problem(StatusCode, String);

impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        if error.is::<Refusal>() {
            return Self(StatusCode::BAD_REQUEST, format!("{error:#}"));
        }
        tracing::error!("a request failed: {error:#}");
        Self(StatusCode::INTERNAL_SERVER_ERROR, format!("{error:#}"))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(Failure { error: self.1 })).into_response()
    }
}
