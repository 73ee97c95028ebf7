//! The HTTP API.

mod apps;
mod catalogue;
mod guard;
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
use weir_service::http::{Limits, serve};

use super::Central;
use crate::Refusal;
use crate::api::Failure;
use crate::config::Config;
use crate::store::FailureKind;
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
        tasks.spawn(serve(self.listener, self.tls, routes, Limits::default()));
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
        let status = match FailureKind::of(&error) {
            Some(FailureKind::Transient) => StatusCode::SERVICE_UNAVAILABLE,
            Some(FailureKind::BadData) => StatusCode::BAD_REQUEST,
            Some(FailureKind::Full) => StatusCode::INSUFFICIENT_STORAGE,
            Some(FailureKind::Unreadable) | None => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, format!("{error:#}"))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(Failure { error: self.1 })).into_response()
    }
}
